"""The disk cache. It is disposable: whatever is missing or damaged is made again.

Emitted text is a real file named by its hash, so that tracebacks, debuggers and Numba's own cache work. Blueprints in
front of it spare a new process the compiler; they are used only if their tests pass, so they cannot be stale.
"""

import atexit
import dataclasses
import functools
import hashlib
import importlib.util
import itertools
import json
import os
import shutil
import sys
import tempfile
import types
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from adjoin.compiler.variant import Blueprint, Test
from adjoin.runtime import jit

MOST_BLUEPRINTS = 16  # for one function and method


def directory() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return _usable(os.environ.get("ADJOIN_CACHE_DIR") or os.path.join(home, "adjoin"))


@functools.cache
def _usable(wanted: str) -> Path:
    """The cache holds code, so it must be this user's own. Failing that, it lasts only for this process."""
    try:
        Path(wanted).mkdir(0o700, parents=True, exist_ok=True)
        if os.access(wanted, os.W_OK) and (not hasattr(os, "getuid") or os.stat(wanted).st_uid == os.getuid()):
            return Path(wanted)
    except OSError:
        pass
    scratch = tempfile.mkdtemp(prefix="adjoin-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    return Path(scratch)


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@functools.cache
def _versions() -> str:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    return _hash(hashlib.sha256(b"".join(sources)).hexdigest(), jit.digest(), np.__version__, sys.version, __debug__)


def write_whole(path: Path, text: str) -> None:
    """No reader sees the file until it is complete."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.{id(text)}")
    try:
        partial.write_text(text, encoding="utf-8", newline="\n")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _stored(key: object) -> list[Path]:
    """Newest first."""
    folder = directory() / "blueprints" / _hash(key, _versions())
    return sorted(folder.glob("*.json"), key=lambda path: path.stat().st_mtime, reverse=True)


def blueprints(key: object) -> Iterator[Blueprint]:
    try:
        paths = _stored(key)
    except OSError:
        return
    for path in paths:
        try:
            if _hash(text := path.read_text(encoding="utf-8")) == path.stem:
                fields = json.loads(text)
                yield Blueprint(**fields | {"tests": [Test(**test) for test in fields["tests"]]})
        except (OSError, ValueError):
            continue


def store(key: object, plan: Blueprint) -> None:
    folder, text = directory() / "blueprints" / _hash(key, _versions()), json.dumps(dataclasses.asdict(plan))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / f"{_hash(text)}.json", text)
        for path in _stored(key)[MOST_BLUEPRINTS:]:
            path.unlink()
    except OSError:
        pass  # another process is tidying the same folder, or the disk is full: the next one compiles again


def load(text: str, externals: Mapping[str, object]) -> types.ModuleType:
    """Import emitted text. The same text with other externals is another module."""
    stem = f"adjoin_{_hash(text, jit.digest())}"
    for name in (f"{stem}_{number}" if number else stem for number in itertools.count()):
        if (module := sys.modules.get(name)) is None:
            break
        if all(getattr(module, key) is thing for key, thing in externals.items()):
            return module
    path = directory() / "modules" / f"{name}.py"
    if not path.is_file() or path.read_bytes() != text.encode():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, text)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(externals)
    exec(compile(text, path, "exec"), vars(module))
    return module

"""The disk cache. It is disposable: whatever is missing or damaged is made again.

Emitted text is a real file named by its hash, so that tracebacks and debuggers work. Blueprints in
front of it spare a new process the compiler; they are used only if their tests pass, so they cannot be stale.
"""

import atexit
import contextlib
import dataclasses
import functools
import hashlib
import importlib.util
import itertools
import json
import linecache
import os
import re
import shutil
import stat
import sys
import tempfile
import types
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from adjoin.compiler.variant import Blueprint, Test
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.stored import IN_CACHE, digest, write_whole

MOST_BLUEPRINTS = 16  # for one function and method
PARTS = "blueprints", "modules", "modules/__pycache__"
# A leading dot marks a file that is not yet whole.
OWN_FILE = re.compile(
    r"blueprints/[0-9a-f]{24}/\.?[0-9a-f]{24}\.json[.\w]*|modules/(__pycache__/)?\.?adjoin_[0-9a-f]{24}[._].+"
)


def _wanted() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.abspath(os.path.expanduser(os.environ.get("ADJOIN_CACHE_DIR") or os.path.join(home, "adjoin"))))


def directory() -> Path:
    return _usable(_wanted())


def _objection(root: Path) -> str | None:
    """The cache holds code, so nobody else may be able to change it."""
    for folder in filter(os.path.exists, [root, *(root / part for part in PARTS)]):
        status = os.stat(folder)
        if os.name == "posix" and status.st_uid != os.getuid():
            return f"{folder} belongs to another user"
        if os.name == "posix" and status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return f"other users can write to {folder} (chmod go-w stops that)"
        if not stat.S_ISDIR(status.st_mode) or not os.access(folder, os.W_OK | os.X_OK):
            return f"{folder} is not a folder that can be written to"
    return None


def _make(root: Path) -> None:
    for folder in (root, *(root / part for part in PARTS)):
        folder.mkdir(0o700, parents=True, exist_ok=True)


@functools.cache
def _usable(wanted: Path) -> Path:
    """Failing that, a folder that lasts only for this process."""
    try:
        if not _objection(wanted):
            _make(wanted)
        # Again, since another user may have made it first.
        if not (objection := _objection(wanted)):
            return wanted
    except OSError as error:
        objection = f"{wanted} cannot be made: {error.strerror}"
    cure = "Set ADJOIN_CACHE_DIR to a folder of your own."
    warnings.warn(f"adjoin keeps nothing for later runs, since {objection}. {cure}", RuntimeWarning, stacklevel=1)
    scratch, owner = tempfile.mkdtemp(prefix="adjoin-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(scratch, True) if os.getpid() == owner else None)  # not in a fork
    return Path(scratch)


def _files(root: Path) -> dict[Path, int]:
    """What adjoin has put there, with the sizes."""
    sizes = {}
    for path in (path for part in PARTS[:2] for path in (root / part).rglob("*")):
        if OWN_FILE.fullmatch(path.relative_to(root).as_posix()):
            with contextlib.suppress(FileNotFoundError):  # another process is tidying up
                sizes[path] = path.lstat().st_size
    return sizes


def _amount(sizes: Mapping[Path, int]) -> str:
    count = sum(path.suffix == ".py" for path in sizes)
    return f"{count} module{'s' * (count != 1)}, {sum(sizes.values()) / 1e6:.2f} MB"


def summary() -> str:
    """The folder, and how much is in it."""
    root = _wanted()
    lines = [f"{root}: {_amount(_files(root))}"]
    if objection := _objection(root):
        lines.append(f"It is not used, since {objection}.")
    return "\n".join(lines)


def clear() -> str:
    """Remove what adjoin has put in the folder, and nothing else. Says what was removed."""
    root = _wanted()
    sizes = _files(root)
    for path in sizes:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise AdjoinError(f"cannot remove {path}: {error.strerror}") from None
    for folder in (root / "blueprints").glob("[0-9a-f]" * 24):
        with contextlib.suppress(OSError):  # it is not empty
            folder.rmdir()
    return f"Removed {_amount(sizes)} from {root}"


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@functools.cache
def _versions() -> str:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    return _hash(hashlib.sha256(b"".join(sources)).hexdigest(), digest(), np.__version__, sys.version, __debug__)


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
        _make(directory())
        folder.mkdir(0o700, exist_ok=True)
        write_whole(folder / f"{_hash(text)}.json", text.encode())
        for path in _stored(key)[MOST_BLUEPRINTS:]:
            path.unlink()
    except OSError:
        pass  # another process is tidying the same folder, or the disk is full: the next one compiles again


def load(text: str, externals: Mapping[str, object]) -> types.ModuleType:
    """Import emitted text. The same text with other externals is another module."""
    stem = f"adjoin_{_hash(text, digest())}"
    for name in (f"{stem}_{number}" if number else stem for number in itertools.count()):
        if (module := sys.modules.get(name)) is None:
            break
        if all(getattr(module, key) is thing for key, thing in externals.items()):
            return module
    path = directory() / "modules" / f"{name}.py"
    code = compile(text, path, "exec")
    try:
        if not path.is_file() or path.read_bytes() != text.encode():
            _make(directory())
            write_whole(path, text.encode())
    except OSError:  # the disk is full, say: tracebacks still get the text
        linecache.cache[str(path)] = len(text), None, text.splitlines(keepends=True), str(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(externals, **{IN_CACHE: True})
    try:
        exec(code, vars(module))
    except BaseException:  # half a module must not serve the next call, as after Ctrl-C
        del sys.modules[name]
        raise
    return module

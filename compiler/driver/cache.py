"""The disk cache. It is disposable: whatever is missing or damaged is made again.

Emitted text is a real file named by its hash, so that tracebacks and debuggers work. Blueprints in
front of it spare a new process the compiler; they are used only if their tests pass, so they cannot be stale.
"""

import atexit
import contextlib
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
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from adjoin.compiler.driver import eviction
from adjoin.compiler.signature.variant import Blueprint, Span, Test
from adjoin.runtime.codegen.stored import FOLDER, Folder, digest, write_whole
from adjoin.runtime.errors import AdjoinError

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


def _files(root: Path) -> dict[str, os.stat_result]:
    """What adjoin has put there. There may be so many that `Path` would be too slow."""
    found = {}
    for folder, _, names in (each for part in PARTS[:2] for each in os.walk(root / part)):
        below = Path(folder).relative_to(root).as_posix()
        for path in (os.path.join(folder, name) for name in names if OWN_FILE.fullmatch(f"{below}/{name}")):
            with contextlib.suppress(FileNotFoundError):  # another process is tidying up
                found[path] = os.lstat(path)
    return found


@functools.cache
def _budget(root: Path) -> eviction.Budget:
    return eviction.Budget(lambda: _files(root))


def _amount(files: eviction.Files) -> str:
    count = sum(path.endswith(".py") for path in files)
    return f"{count} module{'s' if count != 1 else ''}, {sum(status.st_size for status in files.values()) / 1e6:.2f} MB"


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
    files = _files(root)
    for path in files:
        try:
            Path(path).unlink(missing_ok=True)
        except OSError as error:
            raise AdjoinError(f"cannot remove {path}: {error.strerror}") from None
    for folder in (root / "blueprints").glob("[0-9a-f]" * 24):
        with contextlib.suppress(OSError):  # it is not empty
            folder.rmdir()
    return f"Removed {_amount(files)} from {root}"


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@functools.cache
def _versions() -> str:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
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
                tests, spans = [Test(*test) for test in fields["tests"]], [Span(*span) for span in fields["spans"]]
                yield Blueprint(**fields | {"tests": tests, "spans": spans})
        except (OSError, ValueError):
            continue


def note_use(key: object, plan: Blueprint) -> None:
    eviction.note_use(_place(key, plan)[0])


def _place(key: object, plan: Blueprint) -> tuple[Path, str]:
    """The file of a blueprint, and its text."""
    text = json.dumps(vars(plan))
    return directory() / "blueprints" / _hash(key, _versions()) / f"{_hash(text)}.json", text


def store(key: object, plan: Blueprint) -> None:
    file, text = _place(key, plan)
    try:
        _make(directory())
        file.parent.mkdir(0o700, exist_ok=True)
        write_whole(file, text.encode())
        _budget(directory()).spend(len(text))
        for path in _stored(key)[MOST_BLUEPRINTS:]:
            path.unlink()
    except OSError:
        pass  # another process is tidying the same folder, or the disk is full: the next one compiles again


def remembered(key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, or gave to an earlier process."""
    path = directory() / "modules" / "__pycache__" / f"adjoin_{_hash(key, _versions())}.bin"
    with contextlib.suppress(OSError):
        checksum, _, data = path.read_bytes().partition(b" ")
        if checksum == hashlib.sha256(data).hexdigest().encode():
            eviction.note_use(path)
            return data
    data = make()
    with contextlib.suppress(OSError):  # the disk is full, or the folder was cleared: the next process makes it again
        write_whole(path, b" ".join([hashlib.sha256(data).hexdigest().encode(), data]))
        _budget(directory()).spend(len(data))
    return data


def load(text: str, externals: Mapping[str, object]) -> types.ModuleType:
    """Import emitted text. The same text with other externals is another module."""
    stem = f"adjoin_{_hash(text, digest())}"
    for name in (f"{stem}_{number}" if number else stem for number in itertools.count()):
        if (module := sys.modules.get(name)) is None:
            break
        if all(getattr(module, key) is thing for key, thing in externals.items()):
            return module
    path = directory() / "modules" / f"{name}.py"
    code, budget, written = compile(text, path, "exec"), _budget(directory()), False
    with contextlib.suppress(OSError):
        if not path.is_file() or path.read_bytes() != text.encode():
            _make(directory())
            write_whole(path, text.encode())
            written = True
    # Tracebacks get the text even if the disk is full, or the file is evicted.
    linecache.cache[str(path)] = len(text), None, text.splitlines(keepends=True), str(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    folder = Folder(path.parent / "__pycache__", True, eviction.note_use, budget.spend)
    vars(module).update(externals, **{FOLDER: folder})
    try:
        exec(code, vars(module))
    except BaseException:  # half a module must not serve the next call, as after Ctrl-C
        del sys.modules[name]
        if written:
            path.unlink(missing_ok=True)
        raise
    eviction.note_use(path)
    if written:
        budget.spend(len(text))
    return module

"""Keeps the machine code of emitted functions on disk. What cannot be read or written is compiled again.

Numba's own files will not do. They have no checksum, so a damaged one may be run; and they are numbered through an
index, so two processes that compile at once can give one's code the other's signature.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import secrets
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching

FOLDER = "__adjoin_folder__"  # the global that has the `Folder` of an emitted module
# Numba's settings that bear on machine code.
SETTINGS = """
    BOUNDSCHECK CPU_FEATURES CPU_NAME DEBUGINFO_DEFAULT DEBUG_JIT DEBUG_NRT DEBUG_NRT_STACK_LIMIT DISABLE_INTEL_SVML
    ENABLE_AVX ENABLE_PROFILING EXTEND_VARIABLE_LIFETIMES JIT_COVERAGE LLVM_REFPRUNE_FLAGS LLVM_REFPRUNE_PASS
    LOOP_VECTORIZE NRT_STATS OPT SLP_VECTORIZE USING_SVML
""".split()


def has_threads() -> bool:
    return bool(numba.config.NUMBA_NUM_THREADS > 1)


@functools.cache
def digest() -> str:
    """Changes whenever the machine code for the same emitted text could."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(sources + f"{numba.__version__} {np.__version__} {has_threads()}".encode()).hexdigest()


def _settings() -> list[object]:
    """As the next compilation will have them."""
    numba.config.reload_config()
    return [llvmlite.__version__, *(getattr(numba.config, name) for name in SETTINGS)]


def write_whole(path: Path, data: bytes, access: tuple[int, os.stat_result] | None = None) -> None:
    """No reader sees the file until it is complete. `access` has its mode, and a status with its owner and group."""
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(8)}")
    try:
        if access:
            partial.touch(0o600, exist_ok=False)
        partial.write_bytes(data)
        if access:
            _grant(partial, *access)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _grant(path: Path, mode: int, like: os.stat_result) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # only root can give a file away
            os.chown(path, like.st_uid, -1)
        with contextlib.suppress(OSError):
            os.chown(path, -1, like.st_gid)
        if path.stat().st_gid != like.st_gid:
            mode &= ~0o070  # which was meant for another group
    path.chmod(mode)


@dataclass(frozen=True)
class Folder:
    """Where a module keeps its machine code. One that is `shared` serves many, and is told of reads and writes."""

    path: Path
    shared: bool = False
    note_use: Callable[[Path], None] = lambda path: None
    spend: Callable[[int], None] = lambda size: None


@dataclass(frozen=True)
class File:
    """Of one function and signature. Its seal covers the code, and the `key` of all that the code was made from."""

    folder: Folder
    name: str
    key: bytes

    def _seal(self, data: bytes) -> bytes:
        return hashlib.sha256(self.key + data).digest()

    def read(self) -> Any:
        """None if it is missing, damaged or out of date."""
        path = self.folder.path / self.name
        with contextlib.suppress(OSError):
            data = path.read_bytes()
            if data[:32] == self._seal(data[32:]):
                self.folder.note_use(path)
                return pickle.loads(data[32:])
        return None

    def write(self, code: object) -> None:
        data = pickle.dumps(code)
        with contextlib.suppress(OSError):
            write_whole(self.folder.path / self.name, self._seal(data) + data)
            self.folder.spend(len(data))


def _beside(function: Any) -> Folder | None:
    """Where Numba would keep the code of an emitted file."""
    if Path(function.__code__.co_filename).is_file():
        with contextlib.suppress(OSError, RuntimeError):  # the latter if Numba finds no folder that it can write to
            return Folder(Path(caching.CompileResultCacheImpl(function).locator.get_cache_path()))
    return None


def file_for(function: Any, contents: str, kind: object) -> File | None:
    """`kind` tells apart the machine codes of one function."""
    scope = function.__globals__
    if FOLDER not in scope:
        scope[FOLDER] = _beside(function)
    if (folder := scope[FOLDER]) is None:
        return None
    kind = repr((kind, sys.version, _settings()))
    key = hashlib.sha256(f"{contents} {digest()} {kind}".encode())
    if folder.shared:
        return File(folder, f"adjoin_{key.hexdigest()[:24]}.nbc", key.digest())
    # Nothing evicts these, so a function's new code takes the place of its old.
    place = hashlib.sha256(f"{function.__qualname__} {kind}".encode()).hexdigest()[:16]
    return File(folder, f"{Path(function.__code__.co_filename).stem[:40]}.{place}.nbc", key.digest())

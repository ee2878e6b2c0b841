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
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

IN_CACHE = "__in_adjoin_cache__"  # a global of the modules that the decorator keeps: it is told of each file's size
# Numba's settings that bear on machine code. Its own key has the processor's name and features as well.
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
    return hashlib.sha256(sources + f"{numba.__version__} {has_threads()}".encode()).hexdigest()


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


class _InCache(caching.InTreeCacheLocator):
    """The cache's own folder is private and can be cleared, which NUMBA_CACHE_DIR may not be."""

    @classmethod
    def from_function(cls, function: Any, file: str) -> Any:
        return cls(function, file) if IN_CACHE in function.__globals__ else None

    def ensure_cache_path(self) -> None:
        """Only the cache makes its folders, so that they are private."""


class _Entries(caching.CompileResultCacheImpl):
    _locator_classes = [_InCache, *caching.CompileResultCacheImpl._locator_classes]


class _Files:
    """One file for each function and signature. Its seal covers the code and all that the code was made from."""

    def __init__(self, function: Any, locator: Any) -> None:
        self.stem = Path(locator.get_cache_path(), Path(function.__code__.co_filename).stem[:40])
        self.owner = function.__module__, function.__qualname__, sys.version
        self.sources = locator.get_source_stamp(), function.__code__.co_firstlineno, digest()
        self.spend = function.__globals__.get(IN_CACHE)

    def path(self, key: Any) -> Path:
        name = hashlib.sha256(repr((self.owner, key[:2], _settings())).encode()).hexdigest()[:16]
        return Path(f"{self.stem}.{name}.nbc")

    def seal(self, key: Any, code: bytes) -> bytes:
        return hashlib.sha256(repr((self.owner, self.sources, key, _settings())).encode() + code).digest()

    def load(self, key: Any) -> Any:
        data = self.path(key).read_bytes()
        return pickle.loads(data[32:]) if data[:32] == self.seal(key, data[32:]) else None

    def save(self, key: Any, reduced: Any) -> None:
        code = serialize.dumps(reduced)
        write_whole(self.path(key), self.seal(key, code) + code)
        if self.spend:
            self.spend(len(code))


class _Cache(caching.FunctionCache):
    _impl_class = _Entries

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Files(function, self._impl.locator)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Machine code needs Numba's allocator, but not its compiler, which is slow to set up."""
        rtsys.initialize(context)
        with contextlib.suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):
            self._save_overload(signature, result)


def cache_for(function: Callable[..., Any]) -> Any:
    # Loading cached code imports its module by name.
    if function.__module__ in sys.modules and Path(function.__code__.co_filename).is_file():
        with contextlib.suppress(OSError, RuntimeError):  # the latter if Numba finds no folder that it can write to
            return _Cache(function)
    return caching.NullCache()

"""Keeps the cache within its size, by removing what was least recently used.

No lock is needed. Files are only ever replaced whole or removed, and a process that misses one makes it again.
"""

import contextlib
import os
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

from adjoin.compiler.signature.request import checked_memory
from adjoin.runtime.errors import AdjoinError

USUAL_LIMIT = 10**9
SLACK = 0.1  # the share of the limit that is made free, so that not every write is followed by a count
Files = Mapping[str, os.stat_result]


def limit() -> int:
    given = os.environ.get("ADJOIN_CACHE_SIZE")
    try:
        return checked_memory(given or None) or USUAL_LIMIT
    except AdjoinError:
        message = f'ADJOIN_CACHE_SIZE is ignored: it must be a size such as "500MB", not {given!r}'
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return USUAL_LIMIT


def note_use(path: Path) -> None:
    """Reading sets the time of access only on some disks. The other time, which orders blueprints, is left."""
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


class Budget:
    """Of one folder, whose `files` are slow to list."""

    def __init__(self, files: Callable[[], Files]) -> None:
        self.files = files
        self.room = 0.0  # how much this process may write before it counts again

    def spend(self, size: int) -> None:
        """After a file was written."""
        self.room -= size
        if self.room < 0:
            most = limit()
            # Other processes write too, so the count does not hold for long.
            self.room = min(most - _trim(self.files(), most), most * SLACK)


def _trim(files: Files, most: int) -> int:
    """Gives the size that is left."""
    if (total := sum(status.st_size for status in files.values())) <= most:
        return total
    for path in sorted(files, key=lambda path: files[path].st_atime_ns):
        if total <= most * (1 - SLACK):
            break
        total -= files[path].st_size
        with contextlib.suppress(OSError):  # it is gone, or its folder has other blueprints
            os.unlink(path)
            if path.endswith(".json"):
                os.rmdir(os.path.dirname(path))
    return total

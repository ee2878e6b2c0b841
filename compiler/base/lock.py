"""One thread compiles at a time, with the interpreter's settings changed to suit it."""

import contextlib
import os
import sys
from collections.abc import Iterator

from numba.core.compiler_lock import global_compiler_lock

from adjoin import collector

STACK_FRAMES = 12_000  # the front end uses some twenty for each level of the user's nesting
LOCK = global_compiler_lock  # either compiler may call the other, so two locks could each wait for the other
_users_limits: list[int] = []

if os.name == "posix":
    # A child has none of the other threads, so it could never finish what one of them was compiling.
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Room for the front end's recursion, and no collections."""
    with LOCK, collector.paused():
        _users_limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_users_limits[-1], STACK_FRAMES))
        try:
            yield
        finally:
            sys.setrecursionlimit(_users_limits[-1])
            _users_limits.pop()


def recursion_limit() -> int:
    """The user's own, also while another thread compiles."""
    return min([*_users_limits[:1], sys.getrecursionlimit()])

"""Runs the user's code for a limited time, and only while it needs no compiler."""

import contextlib
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np
from numba.core import event

from adjoin.compiler.base.lock import LOCK
from adjoin.runtime.structures import is_trusted

COMPILING = "numba:compiler_lock"  # the event of taking the lock that adjoin shares with Numba


class Abandoned(BaseException):
    """It is no Exception, so that the user's handlers let it pass."""


class _NoCompiling(event.Listener):  # type: ignore[misc]
    def __init__(self) -> None:
        self.thread = threading.get_ident()

    def on_start(self, _: object) -> None:
        if threading.get_ident() == self.thread:
            raise Abandoned

    def on_end(self, _: object) -> None:
        pass


def within(seconds: float, function: Callable[..., Any], *args: Any) -> Any:
    """Call it with no warnings. Once its time is up, it is Abandoned at its next line that is not a library's."""
    end = time.perf_counter() + seconds

    def on_line(frame: FrameType, kind: str, _: object) -> Any:
        if kind == "line" and time.perf_counter() > end:
            raise Abandoned
        return on_line

    def on_call(frame: FrameType, kind: str, _: object) -> Any:
        module = sys.modules.get(frame.f_globals.get("__name__", ""))
        return None if module is not None and is_trusted(module) else on_line

    # The lock keeps two threads from each putting back the other's filters.
    with LOCK, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), _watching(on_call):
        return function(*args)


@contextlib.contextmanager
def _watching(hook: Callable[..., Any]) -> Iterator[None]:
    before = sys.gettrace()
    sys.settrace(hook)
    try:
        with event.install_listener(COMPILING, _NoCompiling()):
            yield
    finally:
        sys.settrace(before)

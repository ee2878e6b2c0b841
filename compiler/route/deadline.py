"""Runs the user's code for a limited time, and only while it needs no compiler."""

import functools
import sys
import time
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from adjoin.compiler.base.lock import compiling
from adjoin.runtime.structures import is_trusted

# Machine code that Numba has already made is reached without any of its Python.
COMPILERS = "numba.", "adjoin.compiler.driver.", "adjoin.compiler.route.router"
IMPORTERS = "importlib._bootstrap", "_frozen_importlib"  # one module, which importlib renames
MARKERS = "numba.misc.special"  # `prange` and the like


class Abandoned(BaseException):
    """It is no Exception, so that the user's handlers let it pass."""


def within(seconds: float, function: Callable[..., Any], *args: Any) -> Any:
    """Call it with no warnings. It is Abandoned as it enters a compiler, or at a line of its own once its time is up.

    So no library is ever left half way through its own work. An import is finished first, whatever it runs.
    """
    end, is_importing = time.perf_counter() + seconds, False

    @functools.cache
    def is_a_library(name: str) -> bool:
        return name in sys.modules and is_trusted(sys.modules[name])

    def in_import(frame: FrameType, kind: str, _: object) -> Any:
        nonlocal is_importing
        is_importing = kind != "return"
        return in_import

    def on_line(frame: FrameType, kind: str, _: object) -> Any:
        if kind == "line" and time.perf_counter() > end:
            raise Abandoned
        return on_line

    def on_call(frame: FrameType, kind: str, _: object) -> Any:
        if is_importing:
            return None
        if (name := str(frame.f_globals.get("__name__"))) in IMPORTERS:
            return in_import(frame, kind, None)
        if name.startswith(COMPILERS) and name != MARKERS:
            raise Abandoned
        return None if is_a_library(name) else on_line

    # With the lock, two threads cannot put back each other's filters. With no collection, no finaliser is abandoned.
    with compiling(), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        before = sys.gettrace()
        sys.settrace(on_call)
        try:
            return function(*args)
        finally:
            sys.settrace(before)

"""Where a recorded run is, as the user sees it: the stack without adjoin's own frames."""

import inspect
import itertools
import linecache
import os
import sys
from types import CodeType, FrameType, TracebackType
from typing import Any

from adjoin.compiler.base.errors import Site

Stack = tuple[tuple[CodeType, int], ...]  # each frame's code and instruction, innermost first
RECORDER = os.path.dirname(__file__) + os.sep
GENERATED = "<adjoin "  # how the names of the files that adjoin makes up begin
OWN = os.path.dirname(os.path.dirname(__file__)) + os.sep, GENERATED


def stack(outermost: FrameType | None) -> Stack:
    """Cheap, since it is taken long before anyone knows whether a message will need it."""
    found, frame = [], sys._getframe(1)
    while frame is not outermost and frame.f_back is not None:
        found.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(found)


def site_of(frames: Stack) -> Site | None:
    site = None
    for code, instruction in reversed(frames):
        if not code.co_filename.startswith(OWN):
            line = next(itertools.islice(code.co_positions(), instruction // 2, None))[0] or code.co_firstlineno
            site = Site(code.co_filename, line, linecache.getline(code.co_filename, line).strip(), code.co_name, site)
    return site


def without_recorder(entry: TracebackType | None) -> TracebackType | None:
    """A traceback as a plain call would have left it."""
    kept = []
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith((RECORDER, GENERATED)):
            kept.append(entry)
        entry = entry.tb_next
    for earlier, later in itertools.zip_longest(kept, kept[1:]):
        earlier.tb_next = later
    return kept[0] if kept else None


def definition_site(function: Any) -> Site | None:
    while not hasattr(function := inspect.unwrap(function), "__code__") and hasattr(function, "func"):
        function = function.func
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return site_of(((code, 0),)) if code else None

"""Puts the user's own lines into the traceback of an exception that leaves emitted code."""

import sys
import traceback
import types
from collections.abc import Iterator, Mapping, Sequence

Calls = tuple[tuple[str, int, str], ...]  # the file, line and function of each, outermost first
_NO_GLOBALS: dict[str, object] = {}


class Origins:
    """What the lines of the calling module were written for. Its compiled functions run inside `with` this."""

    def __init__(self, lines: Mapping[Calls, Sequence[int]]) -> None:
        name = sys._getframe(1).f_code.co_filename
        self._calls = {(name, line): calls for calls, numbers in lines.items() for line in numbers}

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, entry: types.TracebackType | None) -> None:
        last, calls = None, None
        while entry is not None:
            found = self._calls.get((entry.tb_frame.f_code.co_filename, entry.tb_lineno))
            if found is not None and calls in (None, found):
                last, calls = entry, found
            entry = entry.tb_next
        if last is not None and calls is not None:
            for file, line, function in reversed(calls):
                last.tb_next = types.TracebackType(last.tb_next, _frame(file, line, function), 0, line)


def users_calls(error: BaseException) -> traceback.StackSummary:
    """The entries of its traceback that `Origins` added."""
    entries = traceback.walk_tb(error.__traceback__)
    return traceback.StackSummary.extract((frame, line) for frame, line in entries if frame.f_globals is _NO_GLOBALS)


def _idle() -> Iterator[None]:
    yield


def _frame(file: str, line: int, function: str) -> types.FrameType:
    """A generator that never starts has a frame with no caller, and no columns for a traceback to underline."""
    code = _idle.__code__.replace(co_filename=file, co_firstlineno=line, co_name=function, co_qualname=function)
    frame: types.FrameType = types.FunctionType(code, _NO_GLOBALS)().gi_frame
    return frame

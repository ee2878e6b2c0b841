"""Tells the code that Numba would compile from Python's own. `numba_calls` and `numba_typing` give it its meaning."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from adjoin.compiler.frontend.state.values import Frame

if TYPE_CHECKING:
    from adjoin.compiler.frontend.state.tracer import Tracer


class NumbaFrame(Frame):
    """The frame of a function that Numba would compile, or of the library's beneath one."""


def in_numba(t: "Tracer") -> bool:
    return isinstance(t.frame, NumbaFrame)


def is_typed_by_numba(t: "Tracer") -> bool:
    """The library is written for NumPy's rules, wherever it is called from."""
    return in_numba(t) and not t.frame.library


@contextmanager
def calling(t: "Tracer", numba: bool) -> Iterator[None]:
    """The functions that are called in this context are Numba's, or else Python's."""
    if numba == in_numba(t):
        yield
        return
    kind = NumbaFrame if numba else Frame
    frame = t.new_frame(kind(**vars(t.frame)), parent=None)
    try:
        with t.within(frame):
            yield
    finally:
        t.state.pop(frame, None)

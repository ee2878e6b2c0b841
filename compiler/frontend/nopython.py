"""Tells the code that Numba would compile from Python's own. `jitted` and `numba_typing` give it its meaning."""

from typing import TYPE_CHECKING

from adjoin.compiler.frontend.values import Frame

if TYPE_CHECKING:
    from adjoin.compiler.frontend.tracer import Tracer


class NumbaFrame(Frame):
    """The frame of a function that Numba would compile, or of the library's beneath one."""


def in_numba(t: "Tracer") -> bool:
    return isinstance(t.frame, NumbaFrame)

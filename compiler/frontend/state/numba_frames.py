"""Tells the code that Numba would compile from Python's own. `numba_calls` and `numba_typing` give it its meaning."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.state.values import Frame, number
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.nodes import Value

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


def absolute_index(t: "Tracer", container: Any, index: Any) -> Any:
    """What a subscript means that may be in a stencil's kernel."""
    centre = t.numba.centre
    if centre is None or t.frame.syntax is not centre.kernel or not any(container is x for x in centre.arrays):
        return index
    offsets = index if isinstance(index, tuple) else (index,)
    if len(offsets) != len(centre.index):
        raise Unsupported("a relative index in a stencil needs an offset for each axis")
    for offset, (low, high) in zip(offsets, centre.reach or ()):
        if not isinstance(offset, int) or not low <= offset <= high:
            raise Unsupported("how far this stencil reaches is not known", "Give it a neighborhood.")

    def moved(offset: Any, position: Value) -> Any:
        if isinstance(offset, slice):  # Numba drops the step
            return slice(moved(offset.start, position), moved(offset.stop, position))
        return number(t.b.linear(affine(position) + affine(t.integer(offset))), True)

    return tuple(map(moved, offsets, centre.index))

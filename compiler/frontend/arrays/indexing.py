"""Subscripts of arrays. Integers and slices make views; the library's `gather` and `scatter` take index arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adjoin.compiler.analysis.alias import written_arrays
from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.arrays import arithmetic, layout
from adjoin.compiler.frontend.state import array_classes
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array, Range, is_list, is_number, number, type_of
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.builder import Index, identity
from adjoin.compiler.ir.contents import surely_apart
from adjoin.compiler.ir.nodes import ONE, ZERO, Barrier, Call, Launch, Recur, Value, View, constant
from adjoin.compiler.ir.types import BOOL
from adjoin.compiler.library.base import common
from adjoin.compiler.library.numpy import selection
from adjoin.runtime.ordering import TRUE_PLACES

RECENT = 200  # operations, among which a mask's earlier use is looked for


@dataclass
class _Subscript:
    """A view, in which `axes` are still to be indexed by `arrays`. Their axes come first in the result if `apart`."""

    view: Array
    axes: list[int] = field(default_factory=list)
    arrays: list[Any] = field(default_factory=list)
    apart: bool = False
    masked: bool = False  # whether one mask gave all of the arrays
    element: bool = False  # whether a result without axes is a number


def position(t: Tracer, index: Any, extent: Value, what: str = "index is out of bounds") -> Value:
    """An integer index, checked and not negative."""
    b, value = t.b, t.integer(index)
    if t.cuda.thread is None:  # a kernel is as unchecked as Numba leaves it
        t.check(IndexError, what, b.apply("ge", value, extent))
        t.check(IndexError, what, b.apply("lt", value, b.linear(-affine(extent))))
    return b.apply("wrap", value, extent)


def span(t: Tracer, cut: slice, extent: Value) -> tuple[Value, Value, Value]:
    """The first index, the number of elements and the step of a slice."""
    b = t.b
    step = ONE if cut.step is None else t.integer(cut.step)
    if step is ZERO:
        t.fail(ValueError, "slice step cannot be zero")
    backward = b.proves(-affine(step))
    if not backward:
        t.check(ValueError, "a slice's step that is not a constant must be positive", b.apply("lt", step, ONE))

    def bound(given: Any, default: Affine, inward: str) -> Value:
        """Clamped on one side only: past the other, the slice is empty anyway."""
        if given is None:
            return b.linear(default)
        index = t.integer(given)
        if not t.extents.is_never_negative(affine(index)):
            index = b.apply("wrap", index, extent)
        room = affine(index) - default if inward == "max" else default - affine(index)
        return index if t.extents.is_never_negative(room) else b.apply(inward, index, b.linear(default))

    size = affine(extent)
    if backward:
        start, stop = bound(cut.start, size - 1, "min"), bound(cut.stop, affine(-1), "max")
        distance, stride = affine(start) - affine(stop), b.linear(-affine(step))
    else:
        start, stop = bound(cut.start, affine(0), "max"), bound(cut.stop, size, "min")
        distance, stride = affine(stop) - affine(start), step
    return start, b.apply("max", b.apply("floordiv", b.linear(distance + affine(stride) - 1), stride), ZERO), step


def _components(t: Tracer, array: Array, index: Any) -> list[Any]:
    """One entry for each axis, and None for each new one. An ellipsis is left in, since it parts index arrays."""
    items = []
    for item in index if isinstance(index, tuple) else (index,):
        item = item if item is None else t.definite(item)
        if isinstance(item, (tuple, Range)) or is_list(item):
            item = t.call(selection.index_array, item)
        if (is_number(item) or isinstance(item, Array) and not item.ndim) and type_of(item).element is BOOL:
            raise Unsupported("a single boolean is used as an index", "Write int(...) for 0 or 1.")
        items.append(item)
    used = sum(x.ndim if isinstance(x, Array) and x.dtype == bool else x is not None and x is not ... for x in items)
    ellipses = [k for k, item in enumerate(items) if item is ...]
    if used > array.ndim or len(ellipses) > 1:
        t.fail(IndexError, "too many indices for array")
    split = ellipses[0] + 1 if ellipses else len(items)
    return [*items[:split], *[slice(None)] * (array.ndim - used), *items[split:]]


def _resolve(t: Tracer, array: Array, index: Any) -> _Subscript:
    if _mask(array, index) and array.ndim > 1 and array.ir.type.contiguous and index.ir.type.contiguous:
        _check_mask(t, index, t.shape(array))
        size = [t.b.product(t.shape(array))]
        array, index = Array(t.b.reshape(array.ir, size)), Array(t.b.reshape(index.ir, size))
    items, extents = _components(t, array, index), t.shape(array)
    advanced = any(isinstance(item, Array) for item in items)
    origin, shape, moves = list[Index](), list[Index](), list[tuple[int, ...]]()
    result, places = _Subscript(array), list[int]()

    def keep(start: Index, count: Index, step: int) -> None:
        moves.append(tuple(step * x for x in identity(array.ndim)[len(origin)]))
        origin.append(start)
        shape.append(count)

    def pick(indices: Any, place: int) -> None:
        result.axes.append(len(shape))
        result.arrays.append(indices)
        places.append(place)
        keep(0, extents[len(origin)], 1)

    for place, item in enumerate(items):
        if item is None:
            shape.append(1)
            moves.append((0,) * array.ndim)
        elif isinstance(item, slice):
            start, count, step = span(t, item, extents[len(origin)])
            keep(start, count, t.static(number(step, True)))
        elif isinstance(item, Array) and item.dtype == bool:
            _check_mask(t, item, extents[len(origin) :])
            for each in _listed_before(t, item) or t.call(np.nonzero, item):
                pick(each, place)
        elif isinstance(item, Array) and item.dtype.kind not in "iu":
            t.fail(IndexError, "arrays used as indices must be of integer or boolean type")
        elif item is not ...:
            pick(item, place) if advanced else origin.append(position(t, item, extents[len(origin)]))
    result.view = layout.make_view(t, array, origin, shape, moves)
    result.apart = bool(places) and len(set(places)) != places[-1] - places[0] + 1
    result.masked = len(set(places)) == 1 and type_of(items[places[0]]).element is BOOL
    result.element = (advanced or not shape) and not any(item is ... for item in items)
    return result


def _check_mask(t: Tracer, mask: Array, extents: Sequence[Value]) -> None:
    for own, extent in zip(t.shape(mask), extents):
        if not t.extents.are_equal(own, extent):
            t.check(IndexError, "boolean index did not match indexed array", t.b.apply("ne", own, extent))


def _listed_before(t: Tracer, mask: Array) -> list[Array]:
    """Where a vector is true, if this block has found that and it still holds. Then `x[m]` and `y[m]` have one size."""
    written = list[Value]()
    for op in reversed(t.b.block.ops[-RECENT:]):
        if isinstance(op, Call) and op.callee.name == TRUE_PLACES and op.args[0] is mask.ir:
            holds = all(surely_apart(array, each) for array in op.args for each in written)
            return [Array(op.args[1])] if holds else []
        for inner in op.walk():
            if isinstance(inner, (Recur, Barrier, Launch)) or isinstance(inner, Call) and not inner.callee.recipe:
                return []
            written += written_arrays(inner)
    return []


def _mask(array: Array, index: Any) -> bool:
    return isinstance(index, Array) and index.dtype == bool and index.ndim == array.ndim


def get(t: Tracer, array: Array, index: Any) -> Any:
    found = _resolve(t, array, index)
    if found.axes:
        picked = t.call(selection.gather, found.view, tuple(found.axes), tuple(found.arrays), found.apart, found.masked)
        if found.element and not picked.ndim:
            return number(t.b.load(picked.ir, []), False)
        # NumPy puts the indexed axes outermost in memory, wherever they stand in the result.
        return picked if picked.ndim < 2 or found.apart or found.axes[0] == 0 else Array(picked.ir, "?")
    return array_classes.element(t, found.view) if found.element else found.view


def put(t: Tracer, array: Array, index: Any, value: Any, combine: Any = None) -> None:
    """With `combine`, a ufunc, each element is combined with the value as often as it is named: `ufunc.at`."""
    value = arithmetic.operand(t, value)
    _check_writable(t, array)
    if combine is None and is_number(value) and array.dtype.kind in "iu" and not t.frame.library:
        value = t.call(common.in_range, value, array.dtype)
    if _mask(array, index) and is_number(value) and combine is None:
        t.call(selection.fill_where, array, index, value)
        return
    found = _resolve(t, array, index)
    if found.axes:
        axes, arrays = tuple(found.axes), tuple(found.arrays)
        t.call(selection.scatter, found.view, axes, arrays, found.apart, found.masked, value, combine)
    else:
        assign(t, found.view, value if combine is None else t.call(combine, found.view, value))


def _check_writable(t: Tracer, array: Array) -> None:
    """A broadcast or a sliding window names elements more than once, and NumPy makes it read-only."""
    moves = array.ir.op.moves if isinstance(array.ir.op, View) else ()
    long = [move for move, extent in zip(moves, t.shape(array)) if extent is not ONE]
    if len(set(long)) < len(long) or not all(map(any, long)):
        t.fail(ValueError, "assignment destination is read-only")


def assign(t: Tracer, target: Array, value: Any) -> None:
    """`target[...] = value`. All of the value is read before any of the target is written."""
    b, element, shape = t.b, target.ir.type.element, t.shape(target)
    _check_writable(t, target)
    if type_of(value).is_complex and not element.is_complex:
        raise Unsupported("a complex value is stored in a real array", "Take its real part first.")
    if not isinstance(value, Array):
        stored = t.scalar(value, element)
        return b.nest(shape, lambda index: b.store(target.ir, index, stored))
    if value.ir is target.ir:
        return
    if (extra := value.ndim - target.ndim) > 0:
        for extent in t.shape(value)[:extra]:
            t.check(ValueError, layout.MISMATCH, b.apply("ne", extent, constant(1)))
        value = layout.make_view(t, value, [0] * value.ndim, t.shape(value)[extra:], identity(value.ndim)[extra:])
    source = layout.stretch(t, value, shape).ir
    copy = b.map(shape, lambda index: b.cast(b.load(source, index), element))
    b.nest(shape, lambda index: b.store(target.ir, index, b.load(copy, index)))

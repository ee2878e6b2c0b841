"""Broadcasting, views and reshaping, and the memory order that NumPy would give each array.

Every buffer here is in C order whatever NumPy's would be. The order matters only for whether `reshape` shares memory.
"""

from collections.abc import Sequence

from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Index, Moves, identity
from adjoin.compiler.ir.nodes import ONE, TRUE, ZERO, Const, Copied, Value, View
from adjoin.compiler.ir.types import INT

MISMATCH = "operands could not be broadcast together"


def _is_one(t: Tracer, extent: Value, other: Value) -> bool:
    """Whether `extent` is 1 where it meets `other`, as it was in the example."""
    return extent is ONE or t.extents.hint(other) != 1 and t.extents.are_equal(extent, ONE)


def broadcast_shapes(t: Tracer, shapes: Sequence[Sequence[Value]]) -> list[Value]:
    b, result = t.b, [ONE] * max(map(len, shapes), default=0)
    merged: list[Value] = list(result)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(merged) - len(shape)):
            other = merged[axis]
            if other is ONE or extent is not ONE and (t.extents.are_equal(other, extent) or _is_one(t, other, extent)):
                merged[axis] = extent
            elif not _is_one(t, extent, other):
                t.check(
                    ValueError,
                    MISMATCH,
                    b.apply("ne", other, extent),
                    b.apply("ne", other, ONE),
                    b.apply("ne", extent, ONE),
                )
                known = next((each for each in (other, extent) if isinstance(each, Const)), None)
                merged[axis] = known or b.apply("select", b.apply("eq", other, ONE), extent, other)
    return [t.extents.resolve(extent) for extent in merged]


def stretch(t: Tracer, array: Array, shape: Sequence[Value], checked: bool = False) -> Array:
    """`checked` says that `shape` came from `broadcast_shapes`."""
    b, own = t.b, t.shape(array)
    skipped = len(shape) - len(own)
    if skipped < 0:
        t.fail(ValueError, MISMATCH)
    steps: list[Value] = []
    for extent, wanted in zip(own, shape[skipped:]):
        if t.extents.are_equal(extent, wanted) or _is_one(t, extent, wanted):
            steps.append(ONE if t.extents.resolve(extent) is not ONE or wanted is ONE else ZERO)
        else:
            if not checked:
                t.check(ValueError, MISMATCH, b.apply("ne", extent, wanted), b.apply("ne", extent, ONE))
            steps.append(b.cast(b.apply("ne", extent, ONE), INT))
    if all(isinstance(step, Const) for step in steps):
        moves = [[0] * len(own)] * skipped + [
            [x * (step is ONE) for x in row] for row, step in zip(identity(len(own)), steps)
        ]
        return Array(
            b.view(array.ir, [0] * len(own), shape, moves), array.order if skipped == 0 and ZERO not in steps else "?"
        )
    pairs = list(enumerate(steps, skipped))
    return Array(b.map(shape, lambda at: b.load(array.ir, [b.apply("mul", at[k], step) for k, step in pairs])), "?")


def combined_order(arrays: Sequence[Array], rank: int) -> str:
    """The order of a ufunc's result. Arrays with one long axis have no say."""
    orders = {array.order.upper() for array in arrays if sum(extent is not ONE for extent in array.ir.shape) > 1}
    whole = all(array.ndim == rank and ONE not in array.ir.shape for array in arrays if array.order == "F")
    return "C" if orders <= {"C"} else "F" if orders == {"F"} and whole else "?"


def _is_dense(base: Sequence[Value], shape: Sequence[Value], moves: Moves) -> bool:
    """Whether this view of a C-ordered array is C-ordered and has no gaps."""
    long = [(list(move), extent) for move, extent in zip(moves, shape) if extent is not ONE]
    axes = [axis for axis, extent in enumerate(base) if extent is not ONE][-len(long) :] if long else []
    units = [list(identity(len(base))[axis]) for axis in axes]
    return [move for move, _ in long] == units and all(
        extent is base[axis] for (_, extent), axis in zip(long[1:], axes[1:])
    )


def make_view(t: Tracer, array: Array, origin: Sequence[Index], shape: Sequence[Index], moves: Moves) -> Array:
    extents, base = [t.extents.resolve(t.b.linear(extent)) for extent in shape], t.shape(array)
    result = t.b.view(array.ir, origin, extents, moves)
    if array.order == "F":
        base, moves = base[::-1], [move[::-1] for move in moves]
    if array.order in "CF" and _is_dense(base, extents, moves):
        return Array(result, "C")
    if array.order in "CF" and _is_dense(base, extents[::-1], moves[::-1]):
        return Array(result, "F")
    axes = [[abs(step) > 0 for step in move] for move, extent in zip(moves, extents) if extent is not ONE]
    ordered = array.order != "?" and all(sum(axis) == 1 for axis in axes) and axes == sorted(axes, reverse=True)
    return Array(result, "c" if ordered else "?")


def is_c_ordered(t: Tracer, array: Array) -> bool:
    t.inputs.interface.sees_order = True
    if isinstance(op := array.ir.op, View) and op.args[0].type.contiguous:
        base = [t.extents.resolve(extent) for extent in op.args[0].shape]
        return array.order == "C" and _is_dense(base, t.shape(array), op.moves)
    return array.order == "C" and array.ir.type.contiguous


def reshape(t: Tracer, array: Array, shape: Sequence[Value]) -> Array:
    b, own = t.b, t.shape(array)
    long = [axis for axis, extent in enumerate(own) if extent is not ONE]
    if [own[axis] for axis in long] == [extent for extent in shape if extent is not ONE]:
        # Only axes of length 1 come and go, which any layout allows.
        rows = iter(identity(len(own))[axis] for axis in long)
        return make_view(
            t, array, [0] * len(own), shape, [(0,) * len(own) if each is ONE else next(rows) for each in shape]
        )
    if is_c_ordered(t, array):
        return Array(b.reshape(array.ir, shape))
    copy = b.map(own, lambda index: b.load(array.ir, index), array.dtype)
    shared: Value = TRUE
    if array.order == "F" and len(shape) == 1:
        longer = sum((affine(b.cast(b.apply("gt", extent, ONE), INT)) for extent in own), affine(0))
        shared = b.apply("le", b.linear(longer), ONE)
    b.add(
        Copied("whether this reshaped array shares memory with its source depends on its strides"),
        [copy, array.ir, shared],
    )
    return Array(b.reshape(copy, shape))

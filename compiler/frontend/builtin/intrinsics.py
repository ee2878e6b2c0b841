"""The meaning of the operations in `library.base.core`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.arrays import arithmetic, indexing, layout
from adjoin.compiler.frontend.python import calls, containers, iteration
from adjoin.compiler.frontend.state import control, dynamic_lists, integers, unions, widening
from adjoin.compiler.frontend.state.contexts import Settings
from adjoin.compiler.frontend.state.merge import Merger
from adjoin.compiler.frontend.state.natives import native, native_method
from adjoin.compiler.frontend.state.numba_frames import in_numba
from adjoin.compiler.frontend.state.templates import holes
from adjoin.compiler.frontend.state.tracer import Hooks, Tracer
from adjoin.compiler.frontend.state.values import (
    Array,
    Choice,
    Items,
    Key,
    Object,
    Range,
    as_dtype,
    is_list,
    is_number,
    is_static,
    number,
    promotable,
    type_of,
)
from adjoin.compiler.ir.builder import Builder, identity
from adjoin.compiler.ir.nodes import ZERO, Call, Callee, Copied, Value, View, constant, filler
from adjoin.compiler.ir.types import scalar_type
from adjoin.compiler.library.base import core
from adjoin.compiler.passes.stages import Stages
from adjoin.runtime.ordering import SORT_ORDER


def _integers(t: Tracer, values: Any) -> list[Value]:
    return [t.integer(value) for value in iteration.items(t, values)]


@native(core.build)
def _build(t: Tracer, shape: Any, element: Any, dtype: Any = None) -> Array:
    dtype = None if dtype is None else as_dtype(dtype)

    def compute(index: Sequence[Value]) -> Value:
        value = calls.call(t, element, tuple(number(i, True) for i in index))
        return t.scalar(value, None if dtype is None else scalar_type(dtype))

    return Array(arithmetic.fill(t, _integers(t, shape), compute, dtype))


@native(core.allocate)
def _allocate(t: Tracer, shape: Any, dtype: Any, zeroed: bool = False) -> Array:
    return Array(t.b.alloc(_integers(t, shape), as_dtype(dtype), zeroed))


def _index(t: Tracer, array: Array, index: Any) -> list[Value]:
    found = _integers(t, index)
    assert len(found) == array.ndim, f"{len(found)} indices for {array.ndim} axes"
    return found


@native(core.table)
def _table(t: Tracer, numbers: Any) -> Any:
    array = t.b.alloc(numbers.shape, numbers.dtype, zeroed=True)
    for index in np.argwhere(numbers).tolist():
        t.b.store(array, index, constant(numbers[tuple(index)], array.type.element))
    return Array(array, "C")


@native(core.at)
def _at(t: Tracer, array: Array, index: Any) -> Any:
    return number(t.b.load(array.ir, _index(t, array, index)), False)


@native(core.put)
def _put(t: Tracer, array: Array, index: Any, value: Any, add: bool = False) -> None:
    t.b.store(array.ir, _index(t, array, index), t.scalar(value, array.ir.type.element), add)


@native(core.indices)
def _indices(t: Tracer, shape: Any) -> Any:
    return iteration.lazy(t, "indices", *(Range(0, extent, 1, True) for extent in iteration.items(t, shape)))


@native(core.view)
def _view(t: Tracer, array: Array, origin: Any, shape: Any, moves: Any) -> Array:
    return layout.make_view(t, array, _index(t, array, origin), _integers(t, shape), t.static(moves))


@native(core.reshaped)
def _reshaped(t: Tracer, array: Array, shape: Any) -> Array:
    return layout.reshape(t, array, _integers(t, shape))


@native(core.stretched)
def _stretched(t: Tracer, array: Any, shape: Any) -> Array:
    extents = _integers(t, shape)
    if isinstance(array := arithmetic.operand(t, array), Array):
        return layout.stretch(t, array, extents)
    return Array(t.b.map(extents, lambda _: t.scalar(array)))


@native(np.broadcast_shapes)
def _broadcast_shapes(t: Tracer, *shapes: Any) -> tuple[Any, ...]:
    given = [_integers(t, (shape,) if is_number(shape) else shape) for shape in shapes]
    return tuple(number(extent, True) for extent in layout.broadcast_shapes(t, given))


@native(core.elementwise)
def _elementwise(t: Tracer, function: Any, *operands: Any, dtype: Any = None) -> Any:
    given = [arithmetic.operand(t, each) for each in operands]
    return arithmetic.elementwise(
        t, functools.partial(calls.call, t, function), given, dtype if dtype is None else as_dtype(dtype)
    )


@native(core.primitive)
def _primitive(t: Tracer, name: str, *numbers: Any) -> Any:
    shared = numbers[1:] if name == "select" else numbers
    type = scalar_type(_result_type(t, *shared))
    values = [t.scalar(each, scalar_type(bool)) for each in numbers[: len(numbers) - len(shared)]]
    return number(t.b.apply(name, *values, *(t.scalar(each, type) for each in shared)), False)


@native(core.convert)
def convert(t: Tracer, value: Any, dtype: Any) -> Any:
    weak = any(dtype is kind for kind in (bool, int, float, complex))
    if dtype is int and is_number(value) and not in_numba(t):
        return integers.of_number(t, value)
    return number(t.scalar(value, scalar_type(as_dtype(dtype))), weak)


@native(core.dtype_of)
def _dtype_of(t: Tracer, value: Any) -> np.dtype[Any]:
    value = arithmetic.operand(t, value)
    widening.observe_dtype(t, value)
    return type_of(value).dtype


@native(core.is_complex)
def _is_complex(t: Tracer, value: Any) -> Any:
    return widening.agreed(t, lambda x: type_of(x).is_complex, arithmetic.operand(t, value))


@native(core.common_dtype)
def _common_dtype(t: Tracer, values: Any) -> Any:
    def promoted(dtype: np.dtype[Any], value: Any) -> Any:
        return widening.agreed(t, lambda x: np.promote_types(dtype, type_of(x).dtype), arithmetic.operand(t, value))

    found: Any = np.dtype(bool)
    # Those of one type go first, since they may settle the matter.
    for value in sorted(iteration.items(t, values), key=lambda x: isinstance(x, (Choice, widening.Widened))):
        found = unions.spread(t, (found, value), promoted)
    return found


@native(np.result_type)
def _native_result_type(t: Tracer, *values: Any) -> np.dtype[Any]:
    return _result_type(t, *values)


def _result_type(t: Tracer, *values: Any) -> np.dtype[Any]:
    def promoted(*given: Any) -> np.dtype[Any]:
        return np.result_type(*(promotable(x) if is_number(x) or isinstance(x, Array) else as_dtype(x) for x in given))

    found: np.dtype[Any] = widening.agreed(t, promoted, *map(t.definite, values))
    return found


@native(core.static)
def _static(t: Tracer, value: Any) -> Any:
    return t.static(value)


@native(core.has_extent)
def _has_extent(t: Tracer, extent: Any, wanted: int) -> Any:
    value = t.integer(extent)
    if t.extents.hint(value) == wanted:
        return t.extents.fix(value) == wanted
    return t.extents.fix(t.b.apply("eq", value, constant(wanted)))


@native(core.exceeds)
def _exceeds(t: Tracer, extent: Any, bound: int) -> Any:
    return t.extents.exceeds(t.integer(extent), bound)


@native(core.is_static)
def _is_static(t: Tracer, value: Any) -> bool:
    return is_static(value)


@native(core.on_device)
def _on_device(t: Tracer) -> bool:
    return t.settings.stages.device


@native(core.in_loop)
def _in_loop(t: Tracer) -> bool:
    return any(block.params for block in t.b.block.outward() if block.parent is not None)


@native(core.highest_order)
def _highest_order(t: Tracer) -> int:
    return t.derivative.order


@native(core.is_sized)
def _is_sized(t: Tracer, sequence: Any) -> bool:
    return isinstance(sequence, tuple) or is_list(sequence) and isinstance(t.peek(sequence, Key.ITEMS), Items)


@native(core.specimen)
def _specimen(t: Tracer, thing: Object) -> Any:
    vector = dynamic_lists.fitting(t, containers.items_of(t, thing))
    blank = (filler(hole.type) for hole in holes(vector.element))
    exists = t.b.apply("gt", vector.length, ZERO)
    first = control.branch(
        t,
        exists,
        lambda: dynamic_lists.get(t, vector, 0),
        lambda: Merger(t, -1, 0).build(vector.element, blank, t.state),
    )
    return unions.common(t, first)


@native(core.same_extent)
def _same_extent(t: Tracer, first: Any, second: Any, message: str) -> Any:
    one, other = t.integer(first), t.integer(second)
    if not t.extents.are_equal(one, other):
        t.check(ValueError, message, t.b.apply("ne", one, other))
    return second if is_static(second) else number(t.extents.resolve(one), True)


@native(core.is_c_ordered)
def _is_c_ordered(t: Tracer, array: Array) -> bool:
    return layout.is_c_ordered(t, array)


@native(core.unit_axis)
def _unit_axis(t: Tracer, array: Array) -> int | None:
    op = array.ir.op
    base, moves = (op.args[0], op.moves) if isinstance(op, View) else (array.ir, identity(array.ndim))
    units = identity(len(base.shape))
    fits = base.type.contiguous and units and units[-1] in moves and len(set(moves) & set(units)) == len(moves)
    return moves.index(units[-1]) if fits else None


@native(core.laid_out_like)
def _laid_out_like(t: Tracer, new: Array, array: Any) -> Array:
    return Array(new.ir, layout.combined_order([array], new.ndim) if isinstance(array, Array) else "C")


@native(core.maybe_shared)
def _maybe_shared(t: Tracer, copy: Array, source: Array, reason: str, when: Any = True) -> Array:
    t.b.add(Copied(reason), [copy.ir, source.ir, t.scalar(when)])
    return copy


@native(core.refuse)
def _refuse(t: Tracer, reason: str, cure: str = "") -> None:
    raise Unsupported(reason, cure)


@native_method(np.ufunc, "at")
def _ufunc_at(t: Tracer, ufunc: np.ufunc, array: Array, index: Any, value: Any) -> None:
    indexing.put(t, array, index, value, ufunc)


@native(core.invoke)
def invoke(t: Tracer, routine: core.Routine, inputs: Any, outputs: Any, **traits: Any) -> tuple[Any, ...]:
    jvp, vjp, series = (
        rule and _traced(rule, t.settings.stages) for rule in (routine.jvp, routine.vjp, routine.series)
    )
    params = routine.host[0].split(", ") if routine.host else []
    callee = Callee(routine.name, params, routine.host[1:], jvp=jvp, vjp=vjp, series=series, **traits)
    if not traits:
        rules = routine.jvp, routine.vjp, routine.series
        callee.recipe = repr((routine.name, routine.host, [rule and rule.__qualname__ for rule in rules]))
    args = [each.ir if isinstance(each, Array) else t.scalar(each) for each in (*inputs, *outputs)]
    if t.b.hides_comparisons and routine.name == SORT_ORDER and args[0].type.inexact:
        rows = args[0]
        args[0] = t.b.map(rows.shape, lambda index: t.b.apply("stop", t.b.load(rows, index)))
    op = t.b.add(Call(callee, len(outputs)), args, map(scalar_type, routine.returns))
    return tuple(number(result, False) for result in op.results)


def _traced(rule: Callable[..., Any], stages: Stages) -> Callable[..., list[Value | None]]:
    """A library function as a rule on IR values."""

    def abstract(value: Any) -> Any:
        if not isinstance(value, Value):
            return tuple(map(abstract, value)) if isinstance(value, (tuple, list)) else value
        return Array(value, "C" if value.type.contiguous else "?") if value.type.is_array else number(value, False)

    def run(b: Builder, *groups: Sequence[Any]) -> list[Value | None]:
        t = Tracer(b, Hooks(calls.call), Settings(stages))
        found = calls.call(t, rule, *map(abstract, groups))
        # A rule does not write to what it is given, so it cannot tell a copy from a view.
        for block in {op.block for op in b.block.walk() if isinstance(op, Copied)}:
            block.ops = [op for op in block.ops if not isinstance(op, Copied)]
        return [None if each is None else each.ir if isinstance(each, Array) else t.scalar(each) for each in found]

    return run

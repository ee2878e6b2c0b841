"""`@numba.guvectorize`: a kernel that fills the last axes of its outputs, in a loop over the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numba
import numpy as np
from numba.np import numpy_support
from numba.np.ufunc.gufunc import GUFunc

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.arrays import arithmetic, indexing, layout
from adjoin.compiler.frontend.python import calls, numba_calls, numba_typing, python_calls
from adjoin.compiler.frontend.state.natives import Native, native_method
from adjoin.compiler.frontend.state.numba_frames import calling, in_numba
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array, kind_of, number
from adjoin.compiler.ir.nodes import ONE, ZERO, Value
from adjoin.compiler.ir.types import INT
from adjoin.compiler.library.numba import gufuncs

Names = tuple[str, ...]


@dataclass(frozen=True)
class Operand:
    """`core` names its last axes. The kernel takes one that has none as an array of one element, or as a number."""

    value: Any
    core: Names
    dtype: np.dtype[Any]
    as_array: bool

    def outer(self, t: Tracer) -> list[Value]:
        return t.shape(self.value)[: self.value.ndim - len(self.core)] if isinstance(self.value, Array) else []


@native_method(GUFunc, "__call__")
def _call(t: Tracer, function: GUFunc, /, *args: Any, **keywords: Any) -> Any:
    if python_calls.is_involved(t, *args):
        return python_calls.call(t, function, args, keywords)
    if function.gufunc_builder.targetoptions.get("forceobj"):
        raise Unsupported(f"{function.__name__} is a gufunc in object mode, which is not supported")
    return _apply(t, function, *args, **keywords)


def _apply(t: Tracer, function: GUFunc, /, *args: Any, out: Any = None, axis: Any = None, **others: Any) -> Any:
    kernel = numba_calls.python_function(t, function)
    for name in others:
        raise Unsupported(f"the keyword {name!r} of {kind_of(function)} is not supported")
    cores, output_cores = function.gufunc_builder.sin, function.gufunc_builder.sout
    inputs = [arithmetic.operand(t, each) for each in args[: len(cores)]]
    given = [*args[len(cores) :], *(out if isinstance(out, tuple) else () if out is None else [out])]
    given += [None] * (len(output_cores) - len(given))
    if len(inputs) < len(cores) or len(given) > len(output_cores) or not function._frozen and None in given:
        t.fail(TypeError, f"{kind_of(function)} is given the wrong number of arguments")
    if not all(each is None or isinstance(each, Array) for each in given):
        raise Unsupported(f"the outputs of {kind_of(function)} must be arrays")
    kinds = _loop(t, function, inputs, given)
    operands = [
        _operand(t, value, core, kind, axis)
        for value, core, kind in zip([*inputs, *given], cores + output_cores, kinds)
    ]
    extents = _core_extents(t, operands)
    shape = layout.broadcast_shapes(t, [each.outer(t) for each in operands])
    sources = [replace(x, value=numba_typing.converted(t, x.value, x.dtype)) for x in operands[: len(inputs)]]
    wanted = operands[len(inputs) :]
    targets = [_target(t, each, [*shape, *(extents[name] for name in each.core)], sources) for each in wanted]

    def visit(t: Tracer, index: tuple[Any, ...]) -> None:
        parts = [_part(t, each, shape, index) for each in (*sources, *targets)]
        with calling(t, numba=True):
            calls.call(t, kernel, *parts)

    calls.call(t, gufuncs.for_each_index, Native(visit), tuple(number(extent, True) for extent in shape))
    for own, target in zip(wanted, targets):
        if own.value is not None and own.value is not target.value:
            indexing.assign(t, own.value, target.value)
    if in_numba(t):
        return None
    results = [_result(t, target, axis) if own is None else own for own, target in zip(given, targets)]
    return results[0] if len(results) == 1 else tuple(results)


def _loop(t: Tracer, function: GUFunc, inputs: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Any]:
    """The type of each of the kernel's arguments."""
    if not function._frozen:  # it is compiled for whatever it is given
        numbers = [numba.from_dtype(numba_typing.dtype_of(each)) for each in (*inputs, *outputs)]
        return [*numbers[: len(inputs)], *(each[:] for each in numbers[len(inputs) :])]
    dtypes = numba_calls.declared_loop(t, function, inputs, outputs)
    declared = (each.args for each in function.gufunc_builder._sigs)
    return next(kinds for kinds in declared if list(map(_dtype, kinds)) == dtypes)  # type: ignore[no-any-return]


def _dtype(kind: Any) -> Any:
    return numpy_support.as_dtype(kind.dtype if isinstance(kind, numba.types.Array) else kind)


def _operand(t: Tracer, value: Any, core: Names, kind: Any, axis: Any) -> Operand:
    if value is not None and (value.ndim if isinstance(value, Array) else 0) < len(core):
        t.fail(ValueError, "an operand does not have enough dimensions for the gufunc's core")
    if axis is not None and len(core) > 1:
        t.fail(TypeError, "axis can only be used with a single shared core dimension")
    if axis is not None and core and value is not None:
        value = calls.call(t, np.moveaxis, value, axis, -1)
    return Operand(value, core, _dtype(kind), isinstance(kind, numba.types.Array))


def _require_equal(t: Tracer, one: Value, other: Value, message: str) -> None:
    if not t.extents.are_equal(one, other):
        t.check(ValueError, message, t.b.apply("ne", one, other))


def _core_extents(t: Tracer, operands: Sequence[Operand]) -> dict[str, Value]:
    extents = dict[str, Value]()
    for each in operands:
        if each.core and each.value is not None:
            for name, extent in zip(each.core, t.shape(each.value)[-len(each.core) :]):
                message = f"the operands of a gufunc differ in its core dimension {name}"
                _require_equal(t, extents.setdefault(name, extent), extent, message)
    return extents


def _target(t: Tracer, output: Operand, shape: Sequence[Value], sources: Sequence[Operand]) -> Operand:
    """What the kernel writes to. NumPy gives it a copy of an output that has another type or overlaps an input."""
    inputs = [each.value for each in sources]
    if (given := output.value) is None:
        is_c = all(x.order in "Cc" for x in inputs if isinstance(x, Array) and x.ndim > 1)
        new = Array(t.b.alloc(shape, output.dtype, True), "C" if is_c or len(shape) < 2 else "?")
        return replace(output, value=new)
    if given.ndim != len(shape):
        t.fail(ValueError, "an output of a gufunc cannot be broadcast")
    for pair in zip(t.shape(given), shape):
        _require_equal(t, *pair, "an output of a gufunc cannot be broadcast")
    if given.dtype != output.dtype or not in_numba(t) and numba_typing.may_overlap(given, inputs):
        return replace(output, value=calls.call(t, np.array, given, output.dtype))
    return output


def _part(t: Tracer, operand: Operand, shape: Sequence[Value], index: Sequence[Any]) -> Any:
    """A view and not a broadcast copy, since a kernel may write to its inputs too."""
    if not isinstance(operand.value, Array):
        return calls.call(t, np.full, 1, operand.value, operand.dtype) if operand.as_array else operand.value
    outer, place = operand.outer(t), list[Any]()
    for extent, wanted, i in zip(outer, shape[len(shape) - len(outer) :], index[len(shape) - len(outer) :]):
        step: Value
        if t.extents.are_equal(extent, wanted):
            step = ONE
        elif t.extents.are_equal(extent, ONE):
            step = ZERO
        else:
            step = t.b.cast(t.b.apply("ne", extent, ONE), INT)
        place.append(number(t.b.apply("mul", t.integer(i), step), True))
    new_axis = [None] if operand.as_array and not operand.core else []
    return indexing.get(t, operand.value, (*place, *new_axis))


def _result(t: Tracer, target: Operand, axis: Any) -> Any:
    if axis is not None and target.core:
        return calls.call(t, np.moveaxis, target.value, -1, axis)
    return target.value if target.value.ndim else indexing.get(t, target.value, ())

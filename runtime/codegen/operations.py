"""The operations that make up nearly all of emitted code, each with its result's type and its LLVM IR.

Numba is slow to look an operation up, and to load the tables that it looks in. The types and the arithmetic here are
Numba's own, for the operands that emitted code has. Indices are in range and not negative, and a step is not zero.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np import ufunc_db
from numba.np.numpy_support import as_dtype, from_dtype

from adjoin.runtime.codegen.native import NATIVE, WORD, ArrayFields, Codegen, call_c, packed

INT, FLOAT, BOOL = types.int64, types.float64, types.boolean
ARITHMETIC = {operator.add: "add", operator.sub: "sub", operator.mul: "mul", operator.truediv: "div"}
BITWISE = {operator.and_: "and_", operator.or_: "or_", operator.xor: "xor"}
COMPARISONS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}
STEPS, ITERATOR = types.range_state64_type, types.range_iter64_type
OVERLOADED = np.logaddexp, np.logaddexp2  # Numba's lowering of these needs its tables of types
MOST_SQUARINGS = 16  # for a larger exponent, Numba calls `pow`


class Operation(NamedTuple):
    """Operands are cast to the signature's types before `codegen` gets them."""

    signature: Any
    codegen: Codegen


def _simple(signature: Any, build: Callable[..., Any]) -> Operation:
    """`build` takes the builder and the operands."""
    return Operation(signature, lambda context, builder, signature, args: build(builder, *args))


def _numbas(function: Any, signature: Any) -> Operation:
    return Operation(
        signature, lambda context, builder, _, args: context.get_function(function, signature)(builder, args)
    )


def find(callee: Any, kinds: Sequence[Any]) -> Operation | None:
    """Of a function, an operator, or one of the names that Numba's IR has for the parts of a loop."""
    if (native := getattr(callee, NATIVE, None)) is not None:
        plain = [types.unliteral(kind) for kind in kinds]
        return Operation(native.result(*plain)(*plain), native.codegen)
    if callee in (operator.getitem, operator.setitem):
        return _access(callee, *kinds)
    if callee in (range, "getiter", "iternext"):
        return _loop(callee, list(kinds))
    if not kinds or not all(isinstance(kind, (types.Number, types.Boolean)) for kind in kinds):
        return None
    if isinstance(callee, np.ufunc):
        return _ufunc(callee, kinds)
    return _unary(callee, *kinds) if len(kinds) == 1 else _binary(callee, *kinds) if len(kinds) == 2 else None


def _unary(callee: Any, kind: Any) -> Operation | None:
    is_real = isinstance(kind, types.Float)
    if isinstance(callee, types.Type) or (callee, kind) in ((bool, BOOL), (float, INT)):
        target = {bool: BOOL, float: FLOAT}.get(callee, callee)
        return _simple(target(target), lambda builder, x: x)
    if (callee, kind) == (operator.not_, BOOL):
        return _simple(kind(kind), ir.IRBuilder.not_)
    if callee is operator.neg and (is_real or kind == INT):
        return _simple(kind(kind), ir.IRBuilder.fneg if is_real else ir.IRBuilder.neg)
    if callee is operator.neg and isinstance(kind, types.Complex) or (callee, kind) == (abs, INT):
        return _numbas(callee, kind(kind))
    if callee is abs and is_real:
        return _simple(kind(kind), lambda builder, x: call_c(builder, f"llvm.fabs.{x.type.intrinsic_name}", x.type, x))
    return None


def _binary(callee: Any, left: Any, right: Any) -> Operation | None:
    if callee is operator.pow and isinstance(left, types.Float) and right == INT:
        return Operation(left(left, INT), _power)
    kind: Any = FLOAT if {left, right} == {INT, FLOAT} else left if left == right else None
    is_real, name, symbol = isinstance(kind, types.Float), ARITHMETIC.get(callee), COMPARISONS.get(callee)
    if is_real and name:
        return _simple(kind(kind, kind), getattr(ir.IRBuilder, f"f{name}"))
    if kind == INT and name and name != "div":
        return _simple(INT(INT, INT), lambda builder, x, y: getattr(builder, name)(x, y, flags=["nsw"]))
    if symbol and (is_real or kind == INT):
        real = ir.IRBuilder.fcmp_unordered if symbol == "!=" else ir.IRBuilder.fcmp_ordered
        compare = real if is_real else ir.IRBuilder.icmp_signed
        return _simple(BOOL(kind, kind), lambda builder, x, y: compare(builder, symbol, x, y))
    if kind in (INT, BOOL) and callee in BITWISE:
        return _simple(kind(kind, kind), getattr(ir.IRBuilder, BITWISE[callee]))
    if (is_real or kind == INT) and callee in (operator.floordiv, operator.mod) or is_real and callee is operator.pow:
        return _numbas(callee, kind(kind, kind))
    if isinstance(kind, types.Complex) and name:
        return _numbas(callee, kind(kind, kind))
    if symbol in ("==", "!=") and (kind == BOOL or isinstance(kind, types.Complex)):
        return _numbas(callee, BOOL(kind, kind))
    return None


def _power(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    """By repeated squaring, for which Numba would compile a loop."""
    base, exponent = args
    if not isinstance(exponent, ir.Constant) or not 0 <= exponent.constant < 1 << MOST_SQUARINGS:
        return context.get_function(operator.pow, signature)(builder, args)
    result = None
    for bit in range(exponent.constant.bit_length()):
        base = builder.fmul(base, base) if bit else base
        if exponent.constant >> bit & 1:
            result = base if result is None else builder.fmul(result, base)
    return base.type(1.0) if result is None else result


def _ufunc(ufunc: np.ufunc, kinds: Sequence[Any]) -> Operation | None:
    if (
        ufunc in OVERLOADED
        or ufunc.nout != 1
        or not all(isinstance(kind, (types.Float, types.Complex)) for kind in kinds)
    ):
        return None
    if ufunc is np.hypot and list(kinds) == [FLOAT, FLOAT] and sys.platform != "win32":  # Numba would compile Python
        return _simple(FLOAT(*kinds), lambda builder, x, y: call_c(builder, "hypot", x.type, x, y))
    inputs = "".join(as_dtype(kind).char for kind in kinds)
    loop = next((each for each in ufunc.types if each.startswith(f"{inputs}->")), None)
    if loop is None or ufunc not in ufunc_db.get_ufuncs() or loop not in ufunc_db.get_ufunc_info(ufunc):
        return None
    return Operation(from_dtype(np.dtype(loop[-1]))(*kinds), ufunc_db.get_ufunc_info(ufunc)[loop])


def _access(callee: Any, array: Any, index: Any, value: Any = None) -> Operation | None:
    if isinstance(array, types.UniTuple) and index == INT and callee is operator.getitem:
        return Operation(array.dtype(array, index), _item)
    indices = list(index) if isinstance(index, types.BaseTuple) else [index]
    if not isinstance(array, types.Array) or indices != [INT] * array.ndim:
        return None
    if callee is operator.getitem:
        return Operation(array.dtype(array, index), load)
    is_number = isinstance(value, (types.Number, types.Boolean))
    return Operation(types.none(array, index, array.dtype), store) if is_number and array.mutable else None


def _item(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    if isinstance(args[1], ir.Constant) and 0 <= args[1].constant < signature.args[0].count:
        return builder.extract_value(args[0], args[1].constant)
    return context.get_function(operator.getitem, signature)(builder, args)


def _address(context: Any, builder: Any, kind: Any, value: Any, index: Any) -> Any:
    array = ArrayFields(builder, value)
    indices = [index] if index.type == WORD else [builder.extract_value(index, k) for k in range(kind.ndim)]
    if kind.layout != "C" or not indices:
        return cgutils.get_item_pointer(context, builder, kind, array, indices)
    offset, shape = indices[0], array.shape if indices[1:] else None
    for axis, position in enumerate(indices[1:], 1):
        rows = builder.mul(offset, builder.extract_value(shape, axis), flags=["nsw"])
        offset = builder.add(rows, position, flags=["nsw"])
    return builder.gep(array.data, [offset], inbounds=True)


def load(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    kind, address = signature.return_type, _address(context, builder, signature.args[0], *args)
    if isinstance(kind, types.Boolean):
        return cgutils.is_not_null(builder, builder.load(address))
    return context.unpack_value(builder, kind, address) if isinstance(kind, types.Complex) else builder.load(address)


def store(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> None:
    kind, address = signature.args[2], _address(context, builder, signature.args[0], *args[:2])
    if isinstance(kind, (types.Boolean, types.Complex)):
        context.pack_value(builder, kind, args[2], address)
    else:
        builder.store(args[2], address)


def _loop(callee: Any, kinds: list[Any]) -> Operation | None:
    if callee is range:
        return Operation(STEPS(*kinds), steps) if kinds == [INT] * len(kinds) else None
    if callee == "getiter":
        return Operation(ITERATOR(STEPS), _iterator) if kinds == [STEPS] else None
    return Operation(types.Pair(INT, BOOL)(ITERATOR), _next) if kinds == [ITERATOR] else None


def steps(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    bounds = args if args[1:] else [WORD(0), *args]
    return packed(builder, context.get_value_type(STEPS), [*bounds, WORD(1)][:3])


def _iterator(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    """It has the place of the next index, the stop and the step. Numba's would count the iterations first."""
    start, stop, step = (builder.extract_value(args[0], k) for k in range(3))
    return packed(builder, context.get_value_type(ITERATOR), [cgutils.alloca_once_value(builder, start), stop, step])


def _next(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    place, stop, step = (builder.extract_value(args[0], k) for k in range(3))
    index = builder.load(place)
    builder.store(builder.add(index, step, flags=["nsw"]), place)
    if isinstance(step, ir.Constant):
        goes_on = builder.icmp_signed("<" if step.constant > 0 else ">", index, stop)
    else:
        sides = (builder.icmp_signed(symbol, index, stop) for symbol in "<>")
        goes_on = builder.select(builder.icmp_signed(">", step, WORD(0)), *sides)
    return packed(builder, ir.LiteralStructType([WORD, goes_on.type]), [index, goes_on])

"""Scalar functions of emitted code. In the interpreter each is NumPy's or SciPy's; compiled, it is overridden."""

import importlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from adjoin.runtime.codegen.native import UNMASKED, WORD, Codegen, call_c, helper, native, relax
from adjoin.runtime.maths import elementary, series

DOUBLE = ir.DoubleType()


def _same(first: Any, *rest: Any) -> Any:
    return first


def _select(comparison: str) -> Codegen:
    """Chooses the first of two integers where it compares in this way with the second."""

    def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        compare = builder.icmp_signed if signature.return_type.signed else builder.icmp_unsigned
        return builder.select(compare(comparison, *args), *args)

    return codegen


def _chain(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    kind = signature.return_type
    zero = context.get_constant_null(kind)
    if getattr(context.active_code_library, UNMASKED, False):
        is_real = isinstance(kind, types.Float)
        return builder.fmul(*args) if is_real else context.get_function(operator.mul, signature)(builder, args)
    if isinstance(kind, types.Float):
        # Masking the factors, not the product, leaves the product free to fuse with the sum that follows.
        factors = [builder.select(builder.fcmp_ordered("==", x, zero), zero, y) for x, y in (args[::-1], args)]
        for factor in factors if getattr(builder, "is_tight", True) else ():
            # In scalar code a branch is then chosen, which keeps the test out of a recurrence's chain of operations.
            weights = ["branch_weights", *map(ir.IntType(32), (1, 2000))]
            factor.set_metadata("prof", builder.module.add_metadata(weights))
        return builder.fmul(*factors)
    equal = context.get_function(operator.eq, types.boolean(kind, kind))
    vanishes = builder.or_(*(equal(builder, [arg, zero]) for arg in args))
    return builder.select(vanishes, zero, context.get_function(operator.mul, signature)(builder, args))


@native(_same, _chain)
def chain(derivative: Any, partial: Any) -> Any:
    """`derivative * partial`, but zero times anything is zero: an infinity or a NaN that has no effect does no harm."""
    if derivative == 0:
        return derivative
    return derivative * partial if partial != 0 else partial


@native(_same, _select(">"))
def larger(a: int, b: int) -> int:
    return max(a, b)


@native(_same, _select("<"))
def smaller(a: int, b: int) -> int:
    return min(a, b)


def _wrap(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    return builder.select(cgutils.is_neg_int(builder, args[0]), builder.add(*args), args[0])


@native(_same, _wrap)
def wrap(index: int, size: int) -> int:
    """A negative index counts from the end."""
    return index + size if index < 0 else index


def _truncate(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    x, limit = args[0], args[0].type(2.0**63)
    fits = builder.and_(builder.fcmp_ordered("<", x, limit), builder.fcmp_ordered(">", x, builder.fneg(limit)))
    return builder.select(fits, builder.fptosi(x, WORD), WORD(-(2**63)))


@native(lambda x: types.int64, _truncate)
def truncate(x: Any) -> int:
    """`int(x)`; as in NumPy, what does not fit becomes the most negative integer."""
    return int(x) if abs(x) < 2.0**63 else -(2**63)


def _whole(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    large = builder.fcmp_ordered(">=", args[0], args[0].type(2.0**63))
    return builder.select(large, WORD(2**62), _truncate(context, builder, signature, args))


@native(lambda x: types.int64, _whole)
def whole(x: Any) -> int:
    """`int(x)`. What does not fit keeps its sign and stays beyond any size, as the end of a range or a slice must."""
    return 2**62 if x >= 2.0**63 else truncate(x)


def _shift(left: bool) -> Codegen:
    def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        bits, count = args
        within = builder.icmp_unsigned("<", count, WORD(64))
        if left:
            return builder.select(within, builder.shl(bits, count), WORD(0))
        return builder.ashr(bits, builder.select(within, count, WORD(63)))

    return codegen


@native(_same, _shift(left=True))
def left_shift(bits: int, count: int) -> Any:
    """As NumPy's, which shifts all bits out. Numba's takes the count modulo 64."""
    return np.left_shift(bits, count)


@native(_same, _shift(left=False))
def right_shift(bits: int, count: int) -> Any:
    return np.right_shift(bits, count)


def _intrinsic(name: str) -> Codegen:
    return lambda context, builder, signature, args: call_c(
        builder, f"llvm.{name}.{args[0].type.intrinsic_name}", args[0].type, *args
    )


@native(_same, _intrinsic("maximum"))
def maximum(a: Any, b: Any) -> Any:
    return np.maximum(a, b)


@native(_same, _intrinsic("minimum"))
def minimum(a: Any, b: Any) -> Any:
    return np.minimum(a, b)


def _join(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    number = context.make_complex(builder, signature.return_type)
    number.real, number.imag = args
    return number._getvalue()


@native(lambda real, imag: types.complex64 if real == types.float32 else types.complex128, _join)
def join(real: Any, imag: Any) -> Any:
    """A complex number of the precision of its parts."""
    return np.result_type(real, np.complex64).type(complex(real, imag))


def _in_double(build: Callable[..., Any]) -> Codegen:
    def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        wide = [context.cast(builder, arg, kind, types.float64) for arg, kind in zip(args, signature.args)]
        return context.cast(builder, build(context, builder, *wide), types.float64, signature.return_type)

    return codegen


def _libm(name: str) -> Callable[..., Any]:
    return lambda context, builder, *args: elementary.libm(builder, name, *args)


def _inline(build: Callable[[elementary.Real], elementary.Real]) -> Callable[..., Any]:
    """A hot loop gets a copy, so that it can be vectorised. Other code shares one."""

    def call(context: Any, builder: Any, x: Any) -> Any:
        def body(builder: Any, x: Any) -> Any:
            result = build(elementary.Real(builder, x)).value
            if context.fastmath:
                relax(builder.function)
            return result

        is_hot = getattr(builder, "is_hot", True)
        name = f"{build.__name__}.{is_hot}.{bool(context.fastmath)}"
        attribute = "alwaysinline" if is_hot else "noinline"
        return builder.call(helper(builder.module, name, ir.FunctionType(DOUBLE, [DOUBLE]), body, attribute), [x])

    return call


def _elementary(ufunc: np.ufunc, build: Callable[..., Any]) -> Callable[..., Any]:
    """Complex arguments are left to Numba."""

    def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        if isinstance(signature.return_type, types.Complex):
            return context.get_function(ufunc, signature)(builder, args)
        return _in_double(build)(context, builder, signature, args)

    return native(_same, codegen)(lambda x: ufunc(x))


def _special(name: str, build: Callable[..., Any]) -> Callable[..., Any]:
    """SciPy is slow to import, so the interpreter's version waits for its first call."""
    return native(_same, _in_double(build))(
        lambda *args: getattr(importlib.import_module("scipy.special"), name)(*args)
    )


def _compiled(function: Callable[..., float]) -> Callable[..., Any]:
    def build(context: Any, builder: Any, *args: Any) -> Any:
        return context.get_function(function, types.float64(*[types.float64] * len(args)))(builder, args)

    return build


def on_doubles(function: Callable[..., Any]) -> Callable[..., Any]:
    """A routine of float64 numbers, which NumPy can also run on arrays, for arguments of either precision."""

    def interpreted(*args: Any) -> Any:
        with np.errstate(all="ignore"):
            result = function(*[np.asarray(x, np.float64)[()] for x in args])
        return result.astype(np.result_type(*args, 1.0))[()]

    return native(_same, _in_double(_compiled(function)))(interpreted)


# The overrides for the CPU.
exp = _elementary(np.exp, _inline(elementary.exp))
log = _elementary(np.log, _inline(elementary.log))
sin = _elementary(np.sin, _inline(elementary.sin))
cos = _elementary(np.cos, _inline(elementary.cos))
tanh = _elementary(np.tanh, _inline(elementary.tanh))


@native(_same, _in_double(_inline(elementary.sech2)))
def sech2(x: Any) -> Any:
    """The slope of tanh, right to the last digits also where tanh rounds to 1."""
    small = np.exp(-2 * abs(x))
    return 4 * small / (1 + small) ** 2


cbrt = _elementary(np.cbrt, _libm("cbrt"))
expit = _special("expit", _inline(elementary.expit))
erf = _special("erf", _libm("erf"))
erfc = _special("erfc", _libm("erfc"))
gamma = _special("gamma", _libm("tgamma"))
lgamma = _special("gammaln", _libm("lgamma"))
digamma = _special("psi", _compiled(series.digamma))
zeta = _special("zeta", _compiled(series.zeta))

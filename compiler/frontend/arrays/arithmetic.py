"""Operators and ufuncs on numbers and arrays, with NumPy's promotion rules and broadcasting."""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.arrays import layout
from adjoin.compiler.frontend.state import control, integers, widening
from adjoin.compiler.frontend.state.tracer import Diverges, Tracer
from adjoin.compiler.frontend.state.values import (
    Array,
    Number,
    Object,
    is_list,
    is_number,
    is_weak,
    kind_of,
    number,
    type_of,
)
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.fold import is_never_negative
from adjoin.compiler.ir.nodes import FALSE, ONE, TRUE, ZERO, Value, filler
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.types import BOOL, FLOAT, INT, Type, scalar_type
from adjoin.compiler.library.base.registry import KERNELS
from adjoin.compiler.library.numpy.flat_iterator import FlatIterator
from adjoin.runtime.errors import AdjoinError

Kernel = Callable[..., Value]

# The primitive of each ufunc for booleans, integers, reals and complex numbers. "=" is the identity.
_TABLE = {
    np.add: "or add add add",
    np.subtract: "- sub sub sub",
    np.multiply: "and mul mul mul",
    np.true_divide: "- - div div",
    np.floor_divide: "- floordiv floordiv -",
    np.remainder: "- mod mod -",
    np.fmod: "- - fmod -",
    np.power: "- pow pow pow",
    np.negative: "- neg neg neg",
    np.positive: "- = = =",
    np.absolute: "= abs abs modulus",
    np.fabs: "- - abs -",
    np.conjugate: "= = = conj",
    np.maximum: "or max maximum -",
    np.minimum: "and min minimum -",
    np.sign: "- sign sign -",
    np.equal: "eq eq eq eq",
    np.not_equal: "ne ne ne ne",
    np.less: "lt lt lt -",
    np.less_equal: "le le le -",
    np.greater: "gt gt gt -",
    np.greater_equal: "ge ge ge -",
    np.bitwise_and: "and bitand - -",
    np.bitwise_or: "or bitor - -",
    np.bitwise_xor: "ne bitxor - -",
    np.invert: "not invert - -",
    np.left_shift: "- lshift - -",
    np.right_shift: "- rshift - -",
    np.isnan: "false false isnan isnan",
    np.isinf: "false false isinf isinf",
    np.isfinite: "true true isfinite isfinite",
    **{getattr(np, name): f"= = {name} -" for name in ("floor", "ceil", "trunc", "rint")},
    **{
        getattr(np, name): f"- - {name} -" for name in "cbrt hypot arctan2 copysign nextafter logaddexp signbit".split()
    },
    **{
        getattr(np, name): f"- - {name} {name}"
        for name in "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh".split()
        + "arcsin arccos arctan arcsinh arccosh arctanh".split()
    },
}
PRIMITIVE_NAMES = {ufunc: dict(zip("bifc", row.split())) for ufunc, row in _TABLE.items()}
PREDICATES = np.isnan, np.isinf, np.isfinite, np.signbit
SPECIAL: dict[str, Kernel] = {
    "=": lambda b, x: x,
    "true": lambda b, x: TRUE,
    "false": lambda b, x: FALSE,
    "modulus": lambda b, z: b.apply("hypot", b.apply("real", z), b.apply("imag", z)),
}
OPERATORS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.true_divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "neg": np.negative,
    "pos": np.positive,
    "invert": np.invert,
    "abs": np.absolute,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def has_kernel(ufunc: np.ufunc) -> bool:
    return ufunc in PRIMITIVE_NAMES or ufunc in KERNELS


def operand(t: Tracer, value: Any) -> Any:
    """A number or an array."""
    value = t.definite(value)
    if isinstance(value, tuple) or is_list(value) or isinstance(value, Object) and value.cls is FlatIterator:
        return t.call(np.asarray, value)
    if not (is_number(value) or isinstance(value, Array)):
        raise Unsupported(f"{kind_of(value)} cannot be computed with")
    return value


def elementwise(t: Tracer, function: Callable[..., Any], operands: Sequence[Any], dtype: Any = None) -> Any:
    b, arrays = t.b, [each for each in operands if isinstance(each, Array)]
    shape = layout.broadcast_shapes(t, [t.shape(array) for array in arrays])
    wide = [layout.stretch(t, each, shape, checked=True) if isinstance(each, Array) else each for each in operands]

    def element(index: Sequence[Value]) -> Value:
        result = function(
            *(number(b.load(each.ir, index), False) if isinstance(each, Array) else each for each in wide)
        )
        return t.scalar(result, None if dtype is None else scalar_type(dtype))

    if not shape:
        return number(element([]), False)
    return Array(fill(t, shape, element, dtype), layout.combined_order(arrays, len(shape)))


def fill(t: Tracer, shape: Sequence[Value], element: Callable[[list[Value]], Value], dtype: Any) -> Value:
    def guarded(index: list[Value]) -> Value:
        try:
            return element(index)
        except Diverges:
            return filler(scalar_type(dtype or float))

    state = dict(t.state)
    result = t.b.map(shape, guarded, dtype)
    t.state = state
    return result


def resolve(ufunc: np.ufunc, operands: Sequence[Any]) -> list[Type]:
    """The types that a ufunc computes in, for its inputs and then its outputs."""
    strong = any(not is_weak(each) for each in operands)
    kinds = {"i": int, "f": float, "c": complex}
    given = [
        kinds.get(type_of(x).dtype.kind, np.dtype(bool)) if is_weak(x) and strong else type_of(x).dtype
        for x in operands
    ]
    try:
        dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    except TypeError as error:
        raise Unsupported(f"NumPy rejects this: {error}") from None
    if np.float16 in dtypes and ufunc not in PREDICATES:
        raise Unsupported(f"NumPy computes {ufunc.__name__} of this type in float16", "Convert it with astype(float).")
    return [scalar_type(np.dtype(np.float32) if dtype == np.float16 else dtype) for dtype in dtypes]


def _working_kind(ufunc: np.ufunc, weak: bool, operands: Sequence[Any]) -> widening.Kind | None:
    """What an operation computes in. If it is `weak`, it leaves Python's numbers Python's."""
    weak = weak and all(map(is_weak, operands))
    try:
        type = resolve(ufunc, operands)[0]
    except Unsupported:
        return None
    return INT if weak and not type.inexact else type, weak


def apply_ufunc(t: Tracer, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    operands = [operand(t, each) for each in operands]
    if widening.joins_of(operands):
        kind = functools.partial(_working_kind, ufunc, False)
        return widening.computed(t, ufunc, operands, kind, functools.partial(apply_ufunc, t, ufunc))
    types = resolve(ufunc, operands)
    name = PRIMITIVE_NAMES.get(ufunc, {}).get(types[0].dtype.kind.replace("u", "i"), "-")
    if name == "-" and ufunc not in KERNELS or ufunc.nout > 1:
        raise Unsupported(f"{ufunc.__name__} is not supported for {types[0]}")
    if name in integers.COMPARISONS and types[0].is_integer:
        return elementwise(t, lambda x, y: Number(integers.compare(t, name, x, y), False), operands, bool)
    if not all(map(is_weak, operands)):
        integers.meet_numpy(t, name, operands, types)

    def compute(*numbers: Any) -> Any:
        values = [t.scalar(each, type) for each, type in zip(numbers, types)]
        if name == "-":
            return t.call(KERNELS[ufunc], *(number(value, False) for value in values))
        if name == "pow" and types[0].dtype.kind == "i":
            negative = t.b.apply("lt", t.b.cast(values[1], INT), ZERO)
            t.check(ValueError, "Integers to negative integer powers are not allowed", negative)
        if name == "mul" and types[0] is INT:
            return Number(integers.wrapped(t, name, values), False)
        return Number(_primitive(t.b, name, values), False)

    return elementwise(t, compute, operands, types[-1].dtype)


def _primitive(b: Builder, name: str, values: list[Value]) -> Value:
    if name in SPECIAL:
        return SPECIAL[name](b, *values)
    if values[0].type is BOOL and PRIMITIVES[name].spelling[0] in "<>":
        values = [b.cast(value, INT) for value in values]
    return b.apply(name, *values)


def operate(t: Tracer, name: str, operands: Sequence[Any]) -> Any:
    """An operator, by its name in `operator`. Among Python's own numbers it follows Python."""
    operands = [operand(t, each) for each in operands]
    if widening.joins_of(operands):
        kind = functools.partial(_working_kind, OPERATORS[name], True)
        return widening.computed(t, OPERATORS[name], operands, kind, functools.partial(operate, t, name))
    if not all(map(is_weak, operands)):
        return apply_ufunc(t, OPERATORS[name], operands)
    if not any(isinstance(each, Number) for each in operands):
        with contextlib.suppress(ArithmeticError, ValueError):
            return getattr(operator, f"__{name}__")(*operands)
    if name not in ("and", "or", "xor", "eq", "ne"):
        operands = [number(t.scalar(each, INT), True) if type_of(each) is BOOL else each for each in operands]
    if name == "pow" and all(type_of(each) is INT for each in operands) and _crosses_zero(t, operands[1]):
        base, exponent = operands
        return control.branch(
            t,
            t.b.apply("lt", t.scalar(exponent), ZERO),
            lambda: operate(t, name, [number(t.scalar(base, FLOAT), True), exponent]),
            lambda: operate(t, name, operands),
        )
    if all(type_of(each) is INT for each in operands):
        operands = _checked_integers(t, name, operands)
    elif name == "pow":
        _refuse_complex_root(t, *operands)
    elif name in integers.COMPARISONS and (found := integers.compare_with_float(t, name, operands)) is not None:
        return number(found, True)
    if all(type_of(each) is INT for each in operands) and (result := integers.operate(t, name, operands)) is not None:
        return result
    return number(t.scalar(apply_ufunc(t, OPERATORS[name], operands)), True)


def _crosses_zero(t: Tracer, exponent: Any) -> bool:
    """Whether it runs from a known negative number on, as in `range(-3, 3)`. Then the power's type depends on it."""
    if not isinstance(exponent, Number) or isinstance(exponent, integers.Wide) or not integers.is_checked(t):
        return False
    form = affine(exponent.ir)
    return t.b.proves(form + 2**10) and not t.b.proves(form) and not t.b.proves(-form - 1)


def _checked_integers(t: Tracer, name: str, operands: list[Any]) -> list[Any]:
    """Raises where Python does. The base of a negative power becomes a float."""
    b = t.b
    if name in ("floordiv", "mod") and (isinstance(operands[1], Number) or operands[1] == 0):
        t.check(ZeroDivisionError, "integer division or modulo by zero", _is_zero(b, t.scalar(operands[1])))
    elif name in ("lshift", "rshift"):
        t.check(ValueError, "negative shift count", b.apply("lt", t.scalar(operands[1]), ZERO))
    elif name == "pow" and not b.proves(exponent := t.scalar(operands[1])):
        if b.proves(-affine(exponent)) or operands[0] == -1:
            return [number(t.scalar(operands[0], FLOAT), True), operands[1]]
        reason = "an integer is raised to a negative power: write the base as a float"
        t.check(AdjoinError, reason, b.apply("lt", exponent, ZERO))
    return operands


def _refuse_complex_root(t: Tracer, base: Any, exponent: Any) -> None:
    """A fractional power of a negative number is complex in Python, and NaN in NumPy and Numba."""
    if type_of(exponent) is not FLOAT or type_of(base).is_complex or not integers.is_checked(t):
        return
    b, x, y = t.b, t.scalar(base, FLOAT), t.scalar(exponent)
    if not is_never_negative(x):
        reason = "this power of a negative number is complex. Write the base as complex(x), or use np.power for NaN."
        t.check(AdjoinError, reason, b.apply("gt", y, b.apply("floor", y)), b.apply("lt", x, filler(FLOAT)))


def _is_zero(b: Builder, value: Value) -> Value:
    return b.apply("lt", value, ONE) if b.proves(value) else b.apply("eq", value, ZERO)

"""Operators and ufuncs on numbers and arrays, with NumPy's promotion rules and broadcasting."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.frontend import calls, layout
from adjoin.compiler.frontend.tracer import Diverges, Tracer
from adjoin.compiler.frontend.values import Array, Number, Object, is_list, is_number, is_weak, kind_of, number, type_of
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import FALSE, ONE, TRUE, ZERO, Value, constant, filler
from adjoin.compiler.ir.types import BOOL, FLOAT, INT, Type, scalar_type
from adjoin.compiler.library.flat_iterator import FlatIterator
from adjoin.compiler.library.registry import KERNELS
from adjoin.compiler.rules.scalar import PRIMITIVES
from adjoin.compiler.site import Unsupported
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
        return calls.call(t, np.asarray, value)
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
    return [scalar_type(np.dtype(np.float32) if dtype == np.float16 else dtype) for dtype in dtypes]


def apply_ufunc(t: Tracer, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    operands = [operand(t, each) for each in operands]
    types = resolve(ufunc, operands)
    name = PRIMITIVE_NAMES.get(ufunc, {}).get(types[0].dtype.kind, "-")
    if name == "-" and ufunc not in KERNELS or ufunc.nout > 1:
        raise Unsupported(f"{ufunc.__name__} is not supported for {types[0]}")

    if ufunc is np.invert and type_of(operands[0]).dtype.kind == "u":
        raise Unsupported(
            "integers have 64 bits here, so ~ of an unsigned array would be negative",
            "Subtract from its largest value.",
        )

    def compute(*numbers: Any) -> Any:
        values = [t.scalar(each, type) for each, type in zip(numbers, types)]
        if name == "-":
            return calls.call(t, KERNELS[ufunc], *(number(value, False) for value in values))
        if name == "pow" and types[0] is INT:
            t.check(ValueError, "Integers to negative integer powers are not allowed", t.b.apply("lt", values[1], ZERO))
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
    if not all(map(is_weak, operands)):
        return apply_ufunc(t, OPERATORS[name], operands)
    if not any(isinstance(each, Number) for each in operands):
        try:
            result = getattr(operator, f"__{name}__")(*operands)
            if not isinstance(result, complex) or any(isinstance(each, complex) for each in operands):
                return constant(result).value if type(result) is int else result
        except ArithmeticError:
            pass
    if name not in ("and", "or", "xor", "eq", "ne"):
        operands = [Number(t.scalar(each, INT), True) if type_of(each) is BOOL else each for each in operands]
    if all(type_of(each) is INT for each in operands):
        right = t.scalar(operands[-1])
        if name in ("floordiv", "mod"):
            t.check(ZeroDivisionError, "integer division or modulo by zero", _is_zero(t.b, right))
        elif name == "pow" and not t.b.proves(right):
            base = t.scalar(operands[0])
            if t.b.proves(-affine(right)) or base is constant(-1):
                operands[0] = Number(t.b.cast(base, FLOAT), True)
            else:
                t.check(
                    AdjoinError,
                    "an integer is raised to a negative power: write the base as a float",
                    t.b.apply("lt", right, ZERO),
                )
    return number(t.scalar(apply_ufunc(t, OPERATORS[name], operands)), True)


def _is_zero(b: Builder, value: Value) -> Value:
    return b.apply("lt", value, ONE) if b.proves(value) else b.apply("eq", value, ZERO)

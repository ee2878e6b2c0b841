"""Ufuncs and their methods, with NumPy's protocols for classes that override or wrap them."""

import functools
import gc
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.library.base.registry import KERNELS
from adjoin.compiler.record import operations
from adjoin.compiler.record.compiled import compiled
from adjoin.compiler.record.natives.numpy.conversion import as_array, store
from adjoin.compiler.record.operations import PLAIN, bare, is_complex, is_inexact, is_tracked
from adjoin.compiler.record.python.calls import MISSING, bound, callee, lookup, unknown
from adjoin.compiler.record.python.operators import BINARY, UNARY, noted, noted_unary
from adjoin.compiler.record.python.reach import is_inert
from adjoin.compiler.record.registry import Handler, claims, handles
from adjoin.compiler.record.state import ACTIVE, Recording
from adjoin.compiler.record.tape.sweeps import chain

ndarray = np.ndarray
OPERATORS: dict[Any, str] = {
    **{np.add: "add", np.subtract: "sub", np.multiply: "mul", np.true_divide: "truediv", np.power: "pow"},
    **{np.remainder: "mod", np.floor_divide: "floordiv", np.matmul: "matmul"},
    **{np.left_shift: "lshift", np.right_shift: "rshift"},
    **{np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor"},
    **{np.less: "lt", np.less_equal: "le", np.greater: "gt", np.greater_equal: "ge"},
    **{np.equal: "eq", np.not_equal: "ne"},
    **{np.negative: "neg", np.positive: "pos", np.absolute: "abs", np.invert: "invert"},
}
RENAMED = {
    "fabs": "abs",
    "conjugate": "conj",
    "gammaln": "lgamma",
    "psi": "digamma",
    "float_power": "pow",
    "_zeta": "zeta",
}
REAL_ONLY = "sign", "maximum", "minimum", "rint", "lgamma"  # the library has their kernels for complex numbers
# What computes the same from whole arrays, and is recorded for the derivative. These kernels have no branch.
FORMULAS: dict[Any, Any] = {
    ufunc: KERNELS[ufunc] for ufunc in (np.square, np.reciprocal, np.radians, np.deg2rad, np.degrees, np.rad2deg)
} | {
    np.vecdot: lambda a, b: np.sum(np.conj(a) * b, axis=-1),
    np.matvec: lambda a, b: np.matmul(a, b[..., None])[..., 0],
    np.vecmat: lambda a, b: np.matmul(np.conj(a)[..., None, :], b)[..., 0, :],
    np._core.umath.clip: lambda x, low, high: np.where(low == high, high, np.minimum(np.maximum(x, low), high)),  # type: ignore[attr-defined]
}
USUAL_UFUNC = vars(ndarray)["__array_ufunc__"]


@functools.cache
def primitive_of(ufunc: np.ufunc) -> str | None:
    homes = [sys.modules.get(name) for name in ("numpy", "scipy.special._ufuncs")]
    name = RENAMED.get(ufunc.__name__, ufunc.__name__)
    return name if name in PRIMITIVES and any(getattr(x, ufunc.__name__, None) is ufunc for x in homes) else None


def _calls_python(ufunc: np.ufunc) -> bool:
    """Whether it is from `np.frompyfunc`."""
    return ufunc.ntypes == 1 and ufunc.__name__.endswith("(vectorized)")


@claims
def _ufunc(function: Any) -> Handler | None:
    if type(function) is not np.ufunc:
        return None

    def call(*args: Any, **keywords: Any) -> Any:
        if not keywords and len(args) == function.nin:
            for x in args:
                if type(x) not in PLAIN or type(x) is ndarray and x.dtype.kind in "OV":
                    break
            else:
                return _computed(ACTIVE.tape, function, args, {})
        return apply(function, "__call__", args, keywords)

    return call


for _name in ("__call__", "reduce", "accumulate", "reduceat", "outer", "at"):
    handles(vars(np.ufunc)[_name])(lambda ufunc, /, *args, _name=_name, **keywords: apply(ufunc, _name, args, keywords))


def apply(ufunc: np.ufunc, method: str, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if not _calls_python(ufunc) and is_inert(ACTIVE.tape, [*args, *keywords.values()]):
        return getattr(ufunc, method)(*args, **keywords)
    inputs, keywords = _normalised(ufunc, method, args, keywords)
    overriding = _overriding([*inputs, *keywords.get("out", ()), keywords.get("where")])
    for each in overriding:
        if (override := lookup(type(each), "__array_ufunc__")) is None:
            break
        if (result := bound(override, each)(ufunc, method, *inputs, **keywords)) is not NotImplemented:
            return result
    if overriding:
        raise TypeError(f"operand type(s) all returned NotImplemented from __array_ufunc__({ufunc!r}, {method!r})")
    return _own(ufunc, method, inputs, keywords)


@handles(USUAL_UFUNC)
def _usual(array: Any, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
    return (
        NotImplemented if _overriding([*inputs, *keywords.get("out", ())]) else apply(ufunc, method, inputs, keywords)
    )


def _normalised(
    ufunc: np.ufunc, method: str, args: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """The inputs, and all else by keyword, with `out` as a tuple or absent."""
    count = {"reduce": 1, "accumulate": 1, "reduceat": 2, "at": 3}.get(method, ufunc.nin)
    keywords = dict(keywords)
    if method in ("__call__", "outer"):
        keywords |= {"out": tuple(args[count:])} if args[count:] else {}
    else:
        args = [*args, *(keywords.pop(name) for name in ("array", "indices") if name in keywords)]
        keywords |= zip(("axis", "dtype", "out", "keepdims", "initial", "where"), args[count:])
    out = keywords.pop("out", None)
    out = out if isinstance(out, tuple) else (out,)
    if any(each is not None and each is not ... for each in out):
        keywords["out"] = out
    elif out[0] is ...:
        keywords["as_array"] = True
    if keywords.get("initial") is np._NoValue:
        del keywords["initial"]
    return tuple(args[:count]), keywords


def _overriding(operands: Sequence[Any]) -> list[Any]:
    """One of each class, subclasses first."""
    found: list[Any] = []
    for each in operands:
        if lookup(type(each), "__array_ufunc__") not in (MISSING, USUAL_UFUNC) and type(each) not in map(type, found):
            position = next((k for k, other in enumerate(found) if isinstance(each, type(other))), len(found))
            found.insert(position, each)
    return found


def _own(ufunc: np.ufunc, method: str, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """NumPy's own implementation."""
    tape, outs, wants_array = ACTIVE.tape, keywords.pop("out", ()), keywords.pop("as_array", False)
    if method == "at":
        return _at(tape, ufunc, *inputs)
    operands, where = [as_array(x) for x in inputs], True
    if method == "outer":
        operands[0] = (
            np.asarray(operands[0])[(..., *[None] * np.ndim(operands[1]))] if np.ndim(operands[0]) else operands[0]
        )
    if method in ("__call__", "outer"):
        where, casting = keywords.pop("where", True), keywords.pop("casting", "same_kind")
        options = {key: x for key, x in keywords.items() if x is not None and key != "subok"}
        with np.errstate(**({} if where is True else {"all": "ignore"})):  # type: ignore[arg-type]
            result = _computed(tape, ufunc, operands, options | ({"casting": casting} if "dtype" in options else {}))
    else:
        casting, result = "unsafe", _reduced(tape, ufunc, method, operands, keywords)
    results = list(result) if ufunc.nout > 1 else [result]
    for k, (result, out) in enumerate(zip(results, outs or [None] * len(results))):
        context = (ufunc, (*inputs, *outs), k) if method == "__call__" else None
        if out is not None:
            callee(np.copyto)(bare(out), result, casting, where)
            results[k] = _wrapped(out, out, context, False) if type(out) is not ndarray else out
            continue
        wrapper = (
            _wrapper(inputs[:1] if method.startswith(("red", "acc")) else inputs)
            if keywords.get("subok", True)
            else None
        )
        if wrapper is not None or wants_array:
            result = callee(np.asarray)(result)
            results[k] = (
                result if wrapper is None else _wrapped(wrapper, result, context, not (result.ndim or wants_array))
            )
    return tuple(results) if ufunc.nout > 1 else results[0]


def _wrapper(inputs: Sequence[Any]) -> Any:
    """The input whose `__array_wrap__` makes the result, if it is not a plain array's."""
    wrapping = [x for x in inputs if type(x) not in PLAIN and not np.isscalar(x) and hasattr(type(x), "__array_wrap__")]
    best = max(wrapping, key=_priority, default=None)
    return None if best is None or _priority(best) < 0 and ndarray in map(type, inputs) else best


def _priority(value: Any) -> float:
    return float(getattr(value, "__array_priority__", 0.0))


def _wrapped(wrapper: Any, array: Any, context: Any, is_scalar: bool) -> Any:
    wrap = lookup(type(wrapper), "__array_wrap__")
    count = getattr(getattr(wrap, "__code__", None), "co_argcount", 4)  # NumPy still serves older signatures
    return bound(wrap, wrapper)(*(array, context, is_scalar)[: count - 1 if count > 1 else 3])


@handles(ndarray.__array_wrap__)
def _usual_wrap(owner: Any, array: Any, context: Any = None, return_scalar: Any = None, /) -> Any:
    result = ndarray.__array_wrap__(owner, array, context, bool(return_scalar))
    return result if isinstance(result, ndarray) else operations.item(ACTIVE.tape, bare(array), ())


def _computed(tape: Recording, ufunc: np.ufunc, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Of numbers and plain arrays."""
    is_constant = True
    for x in operands:
        if type(x) is ndarray and x.dtype.kind == "O":
            return _on_objects(ufunc, operands)
        is_constant = is_constant and not is_tracked(tape, x)
    if _calls_python(ufunc):
        return _on_objects(ufunc, operands)
    if is_constant:
        return ufunc(*operands, **keywords)
    if (name := OPERATORS.get(ufunc)) is not None and "axes" not in keywords:
        result = ufunc(*operands, **keywords)
        return (
            noted_unary(tape, name, operands[0], result)
            if name in UNARY
            else noted(tape, name, operands[0], operands[1], result)
        )
    if ufunc in FORMULAS and "axes" not in keywords and "axis" not in keywords:
        return operations.grafted(tape, ufunc(*operands, **keywords), callee(FORMULAS[ufunc])(*operands))
    name = primitive_of(ufunc)
    if name is not None and not (name in REAL_ONLY and any(map(is_complex, operands))):
        result = ufunc(*operands, **keywords)
        if name == "conj" and not is_complex(result):
            return tape.copied(operands[0], result)
        return operations.elementwise(tape, name, operands, result) if is_inexact(result) else result
    if ufunc in KERNELS or ufunc in (np.modf, np.frexp, np.divmod, np.vecdot):
        return compiled(ufunc, operands, keywords)
    return unknown(ufunc)(*operands, **keywords)


def _on_objects(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """NumPy applies Python's operator, or calls the method of the ufunc's name."""
    arrays = [callee(np.asarray)(x, object) for x in operands]
    if ufunc is np.matmul:
        return callee(_product_of_objects)(*arrays)
    name = OPERATORS.get(ufunc, "")
    function: Any = BINARY.get(name) or UNARY.get(name) or _for_objects(ufunc)
    if function is None:
        return unknown(ufunc)(*operands)
    result = np.frompyfunc(function, ufunc.nin, ufunc.nout)(*arrays)
    return np.asarray(result, bool)[()] if name in ("lt", "le", "gt", "ge", "eq", "ne") else result


def _for_objects(ufunc: np.ufunc) -> Any:
    if _calls_python(ufunc):
        return callee(next(x for x in gc.get_referents(ufunc) if callable(x)))
    formulas = {np.square: KERNELS[np.square], np.maximum: max, np.minimum: min}
    if ufunc in formulas:
        return callee(formulas[ufunc])
    if primitive_of(ufunc) and "O->O" in ufunc.types:
        return lambda x: callee(callee(getattr)(x, ufunc.__name__))()
    return None


def _product_of_objects(a: Any, b: Any) -> Any:
    return (a * b).sum(-1) if b.ndim == 1 else (a[..., None] * (b if a.ndim == 1 else b[..., None, :, :])).sum(-2)


def _reduced(tape: Recording, ufunc: np.ufunc, method: str, operands: list[Any], keywords: dict[str, Any]) -> Any:
    array = operands[0] = callee(np.asarray)(operands[0])
    initial = keywords.get("initial")
    if array.dtype.hasobject:
        function = BINARY.get(OPERATORS.get(ufunc, "")) or _for_objects(ufunc)
        if function is None or not array.size:
            return unknown(vars(np.ufunc)[method])(ufunc, *operands, **keywords)
        return getattr(np.frompyfunc(function, 2, 1, identity=None), method)(*operands, **keywords)
    if not (tape.holds(array) or is_tracked(tape, initial)):
        return getattr(ufunc, method)(*operands, **keywords)
    if tape.nests and ufunc in (np.maximum, np.minimum) and method == "reduce" and array.size:
        extreme = compiled(ufunc, operands, {"axis": keywords.get("axis", 0), "keepdims": True}, method)
        tape.edges.compared(tape, array, extreme, is_order=False)
    if ufunc is not np.add or method != "reduce" or initial is not None or keywords.get("where", True) is not True:
        return compiled(
            ufunc, operands, {key: x for key, x in keywords.items() if x is not None or key == "axis"}, method
        )
    result = ufunc.reduce(array, **keywords)
    return operations.summed(tape, array, keywords.get("axis", 0), result) if is_inexact(result) else result


def _at(tape: Recording, ufunc: np.ufunc, array: Any, key: Any, *other: Any) -> None:
    target, operands = bare(array), [as_array(x) for x in other]
    if ufunc in (np.add, np.subtract) and is_inexact(target):
        value = operands[0] if ufunc is np.add else UNARY["neg"](operands[0])
        tape.will_write(target)
        np.add.at(target, key, value)
        tape.added(target, operations.kept_key(key), value)
        return
    places = np.arange(target.size).reshape(target.shape)[key]
    operands = [np.broadcast_to(callee(np.asarray)(x), np.shape(places)) for x in operands]
    for index, place in np.ndenumerate(places):
        at = np.unravel_index(place, target.shape)
        items = [operations.item(tape, x, i) for x, i in ((target, at), *((x, index) for x in operands))]
        store(target, at, _computed(tape, ufunc, items, {}))


def _primitive(name: str, function: Any) -> None:
    handles(function)(lambda *args: operations.elementwise(ACTIVE.tape, name, args, function(*args)))


_primitive("chain", chain)
for _name, _each in PRIMITIVES.items():  # as the partial derivatives call them
    if _each.cost > 1 and isinstance(_each.evaluate, types.FunctionType):
        _primitive(_name, _each.evaluate)

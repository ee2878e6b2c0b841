"""Numba's types for the operators and the library calls in a function that it compiles.

Operands are converted to the types that Numba's typing context picks, so that NumPy's rules then give the same. A weak
number stands for one of 64 bits here, and for those the two agree on most things, so Numba need not be asked.
"""

import functools
import operator
import types
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError
from numba.core.registry import cpu_target
from numba.np import numpy_support

from adjoin.compiler.frontend.arrays import arithmetic
from adjoin.compiler.frontend.python import calls, operators
from adjoin.compiler.frontend.state import structured, typed_items, unions
from adjoin.compiler.frontend.state.numba_frames import is_typed_by_numba
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    Array,
    Items,
    Key,
    Object,
    is_list,
    is_number,
    is_static,
    number,
    type_of,
)
from adjoin.compiler.ir.contents import surely_apart
from adjoin.compiler.ir.types import scalar_type
from adjoin.compiler.library.base.registry import lookup
from adjoin.compiler.library.numba import conversions

Dtype = np.dtype[Any]
WIDE = {np.dtype(np.int64), np.dtype(np.float64), np.dtype(np.complex128)}
PYTHONS = {*WIDE, np.dtype(bool)}
COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge"


@functools.cache
def context() -> Any:
    cpu_target.target_context.refresh()
    return cpu_target.typing_context


def is_numeric(value: Any) -> bool:
    return is_number(value) or isinstance(value, Array)


def dtype_of(value: Any) -> Dtype:
    return type_of(value).dtype


def numba_type(t: Tracer, value: Any) -> Any:
    """None if it is not known."""
    if is_numeric(value):
        return _type_like(value, dtype_of(value))
    if isinstance(value, tuple):
        items = [numba_type(t, item) for item in value]
        return None if None in items else numba.types.BaseTuple.from_types(items, type(value))
    if isinstance(value, Object) and (own := getattr(value.actual, "_numba_type_", None)) is not None:
        return own  # of a jitclass or a typed container from outside
    if structured.is_structured(value):
        record, rank = numba.from_dtype(t.peek(value, "_dtype")), t.peek(value, "_ndim")
        return record if rank is UNBOUND else numba.types.Array(record, rank, "A")
    if is_list(value) and typed_items.item_type(t, value) not in (None, typed_items.UNDECLARED):
        return numba.types.ListType(typed_items.item_type(t, value))
    if is_list(value):
        held = t.peek(value, Key.ITEMS)
        kinds = [numba_type(t, item) for item in held] if isinstance(held, Items) else []
        element = context().unify_types(*kinds) if kinds and None not in kinds else None
        container = numba.types.List if typed_items.item_type(t, value) is None else numba.types.ListType
        return None if element is None else container(element)
    try:
        if isinstance(value, types.FunctionType):
            context().refresh()  # its overload may be new
            return context().resolve_value_type(value)
        return numba.typeof(value) if is_static(value) else None
    except (ValueError, NumbaError):
        return None


def _type_like(value: Any, dtype: Dtype) -> Any:
    element = numba.from_dtype(dtype)
    if not isinstance(value, Array):
        return element
    return numba.types.Array(element, value.ndim, value.order if value.order in "CF" else "A")


def as_dtype(kind: Any) -> Dtype | None:
    """For the type of a number, which may be optional."""
    kind = kind.type if isinstance(kind, numba.types.Optional) else kind
    is_scalar = isinstance(kind, (numba.types.Number, numba.types.Boolean))
    return numpy_support.as_dtype(numba.types.unliteral(kind)) if is_scalar else None


def converted(t: Tracer, value: Any, dtype: Dtype, weak: bool = True) -> Any:
    """A number is `weak` only if Python has its type."""
    if not isinstance(value, Array):
        return number(t.scalar(value, scalar_type(dtype)), weak and dtype in PYTHONS)
    return value if value.dtype == dtype else arithmetic.elementwise(t, lambda x: x, [value], dtype)


def as_type(t: Tracer, value: Any, kind: Any) -> Any:
    """The numbers in a value, as Numba casts them to a type."""
    if isinstance(value, tuple) and isinstance(kind, numba.types.BaseTuple) and len(kind) == len(value):
        return tuple.__new__(type(value), [as_type(t, *pair) for pair in zip(value, kind)])
    dtype = as_dtype(kind)
    return converted(t, value, dtype) if is_number(value) and dtype is not None else value


def as_declared(t: Tracer, name: str, value: Any) -> Any:
    """What a variable of the current function holds when it is given this value."""
    types = t.numba.locals.get(t.frame.syntax) if t.frame.syntax else None
    if not types or name not in types or not is_typed_by_numba(t):
        return value
    return unions.spread(t, (value,), lambda option: as_type(t, option, types[name]))


@functools.cache
def _signature(function: Any, args: tuple[Any, ...], keywords: tuple[tuple[str, Any], ...] = ()) -> Any:
    """None for a call that Numba rejects. `function` may be a pair of a type and the name of its method."""
    try:
        if isinstance(function, tuple):
            callee = context().resolve_getattr(*function)
        else:
            callee = context().resolve_value_type(function)
        return callee and context().resolve_function_type(callee, args, dict(keywords))
    except (NumbaError, TypeError, KeyError):
        return None


def loop_of(ufunc: Any, dtypes: Sequence[Dtype]) -> list[Dtype] | None:
    """The types that a ufunc computes in, for its inputs and then its outputs."""
    loop = numpy_support.ufunc_find_matching_loop(ufunc, [numba.from_dtype(dtype) for dtype in dtypes])
    return None if loop is None else [numpy_support.as_dtype(kind) for kind in (*loop.inputs, *loop.outputs)]


def _for_loop(t: Tracer, operands: Sequence[Any], dtypes: Sequence[Dtype]) -> list[Any]:
    """An array is left as it is if NumPy would promote it alike."""
    common = np.result_type(*(dtype_of(x) if isinstance(x, Array) else dtype for x, dtype in zip(operands, dtypes)))
    return [
        x if isinstance(x, Array) and common == dtype else converted(t, x, dtype, weak=False)
        for x, dtype in zip(operands, dtypes)
    ]


# Operators


def _scalar_types(name: str, dtypes: Sequence[Dtype]) -> list[Dtype] | None:
    """As `loop_of`, for an operator on numbers."""
    found = _signature(getattr(operator, f"__{name}__"), tuple(map(numba.from_dtype, dtypes)))
    if found is None:
        return None
    *given, result = (numpy_support.as_dtype(kind) for kind in (*found.args, found.return_type))
    return [*given, result] if name in COMPARISONS else [result] * (len(given) + 1)


def _apply(t: Tracer, name: str, operands: Sequence[Any]) -> Any:
    return operators.binary(t, name, *operands) if operands[1:] else operators.unary(t, name, *operands)


def _on_numbers(t: Tracer, name: str, operands: Sequence[Any]) -> Any:
    dtypes = [dtype_of(x) for x in operands]
    if not WIDE.issuperset(dtypes) and (wanted := _scalar_types(name, dtypes)):
        dtypes = wanted[:-1]
    whole = all(dtype == np.int64 for dtype in dtypes)
    # Python's own numbers raise where they are divided by zero, and their powers may be complex.
    quiet = name in ("floordiv", "mod") and t.frame.actual in t.inputs.never_raising
    weak = not quiet and (whole or name != "pow" and np.dtype(bool) not in dtypes)
    operands = [converted(t, x, dtype, weak) for x, dtype in zip(operands, dtypes)]
    if whole and name == "pow" and not t.b.proves(t.scalar(operands[1])):
        return calls.call(t, conversions.integer_power, *operands)
    if whole and is_static(tuple(operands)) and name in ("add", "sub", "mul", "neg", "lshift", "pow"):
        with np.errstate(over="ignore"):
            return int(arithmetic.OPERATORS[name](*map(np.int64, operands)))
    result = _apply(t, name, operands)
    return converted(t, result, dtype_of(result))


def fused(t: Tracer, name: str, operands: Sequence[tuple[Any, Dtype | None]]) -> tuple[Any, Dtype | None]:
    """An operator whose result may be the operand of another. Each value comes with the type that `settled` gives it.

    Numba makes one loop of a whole array expression. Inside it, integers are as wide as its numbers would be.
    """
    values = [value for value, _ in operands]
    if name == "matmul" or not all(map(is_numeric, values)):
        return _apply(t, name, [settled(t, *each) for each in operands]), None
    if all(map(is_number, values)):
        return _on_numbers(t, name, values), None
    declared = [dtype_of(value) if dtype is None else dtype for value, dtype in operands]
    if (loop := loop_of(arithmetic.OPERATORS[name], declared)) is None:
        return _apply(t, name, [settled(t, *each) for each in operands]), None
    inner, dtypes = loop, [dtype_of(x) for x in values]
    if loop[0].kind in "biu" and not WIDE.issuperset(dtypes):
        inner = _scalar_types(name, dtypes) or loop
    return _apply(t, name, _for_loop(t, values, inner[:-1])), loop[-1]


def settled(t: Tracer, value: Any, dtype: Dtype | None) -> Any:
    return value if dtype is None else converted(t, value, dtype)


def operate(t: Tracer, name: str, *operands: Any) -> Any:
    return settled(t, *fused(t, name, [(each, None) for each in operands]))


def may_overlap(out: Any, inputs: Sequence[Any]) -> bool:
    """Whether a ufunc could read an element that it has written. NumPy makes a copy then, and Numba does not."""
    if not isinstance(out, Array) or not out.ndim:
        return False
    return any(isinstance(x, Array) and x != out and not surely_apart(out.ir, x.ir) for x in inputs)


def in_place(t: Tracer, name: str, target: Any, value: Any) -> Any:
    if is_number(target):
        return operate(t, name, target, value)
    if not isinstance(target, Array) or not is_numeric(value) or name == "matmul":
        return operators.in_place(t, name, target, value)
    ufunc = arithmetic.OPERATORS[name]
    if may_overlap(target, [value]):
        return calls.call(t, conversions.in_order, ufunc, target, target, value)
    if is_number(value) and (loop := loop_of(ufunc, [target.dtype, dtype_of(value)])):
        # NumPy would refuse to cast a signed result back.
        value = converted(
            t, value, target.dtype if loop[1].kind in "iu" and target.dtype.kind == "u" else loop[1], False
        )
    return operators.in_place(t, name, target, value)


# Calls


class Call:
    """A call of `owner`, or of its attribute `name`. It has an effect on the functions and methods of the library."""

    def __init__(self, t: Tracer, owner: Any, name: str | None) -> None:
        self.t, self.question = t, list[Any]()
        self.dtypes = {dtype_of(owner)} if is_numeric(owner) else set()
        self.has_arrays = isinstance(owner, Array)
        self.function: Any = None
        self.dtype: Dtype | None = None  # of a ufunc's result
        if name is not None and is_numeric(owner):
            self.function = numba_type(t, owner), name
        elif name is None or isinstance(owner, types.ModuleType):
            function = owner if name is None else getattr(owner, name, None)
            if isinstance(function, np.ufunc) or lookup(function) is not None:
                self.function = function

    def inputs(self, operands: Sequence[tuple[Any, Dtype | None]]) -> list[Any]:
        """The arguments of a ufunc, as `fused` takes them. It is part of the array expression that they come from."""
        t, count = self.t, self.function.nin
        values = [value for value, _ in operands]
        if len(values) < count or not all(map(is_numeric, values)):
            return [settled(t, *each) for each in operands]
        declared = [dtype_of(value) if dtype is None else dtype for value, dtype in operands]
        if values[count:]:
            values = [settled(t, *each) for each in operands]
        elif loop := loop_of(self.function, declared):
            self.dtype = loop[-1]
        loop = loop_of(self.function, [dtype_of(x) for x in values[:count]])
        return [*_for_loop(t, values[:count], loop), *values[count:]] if loop else values

    def arguments(self, args: list[Any], keywords: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        t, given = self.t, [*args, *keywords.values()]
        self.dtypes |= {dtype_of(x) for x in given if is_numeric(x)}
        self.has_arrays |= any(isinstance(x, Array) for x in given)
        is_mixed = len(self.dtypes) > 1 and (self.function is min or self.function is max)
        if self.function is None or PYTHONS.issuperset(self.dtypes) and not is_mixed:
            return args, keywords
        kinds, named = [numba_type(t, x) for x in args], {key: numba_type(t, x) for key, x in keywords.items()}
        if None not in (*kinds, *named.values()):
            self.question = [self.function, tuple(kinds), tuple(named.items())]
        return [self._strong(x) for x in args], {key: self._strong(x) for key, x in keywords.items()}

    def _strong(self, value: Any) -> Any:
        """A constant integer may be an axis or a size, and is left alone unless it could take a narrow type."""
        if not is_number(value) or type(value) is bool:
            return value
        if type(value) is int and not any(dtype.kind in "iu" for dtype in self.dtypes - WIDE):
            return value
        return converted(self.t, value, dtype_of(value), weak=False)

    def result(self, value: Any) -> Any:
        if self.function is np.diag and isinstance(value, Array) and value.ndim == 1:  # NumPy's is a view
            return calls.call(self.t, np.copy, value)
        if self.dtype is not None and is_numeric(value):
            return converted(self.t, value, self.dtype, weak=False)
        # To answer, Numba compiles the function, which is not worth it for one that only moves elements about.
        moved = self.has_arrays and isinstance(value, Array) and self.dtypes - {np.dtype(np.int64)} == {value.dtype}
        if not self.question or moved or not is_numeric(value) or (found := _signature(*self.question)) is None:
            return value
        if isinstance(value, Array) and isinstance(found.return_type, numba.types.Array):
            return converted(self.t, value, numpy_support.as_dtype(found.return_type.dtype))
        return as_type(self.t, value, found.return_type)

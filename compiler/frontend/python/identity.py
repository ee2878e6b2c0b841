"""`is`, `id` and `hash`, and the `==` of objects whose class the user has given none."""

import dataclasses
import functools
import operator
import types
from typing import Any

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.arrays.exposure import stands_in
from adjoin.compiler.frontend.python import attributes, calls, operators, python_calls
from adjoin.compiler.frontend.state import control, object_ids, standins, unions
from adjoin.compiler.frontend.state.heap_objects import Retrace
from adjoin.compiler.frontend.state.natives import Native, native
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    Array,
    Bound,
    Choice,
    Closure,
    Maybe,
    Number,
    Object,
    Opaque,
    is_number,
    is_static,
    is_weak,
    kind_of,
    number,
    type_of,
)
from adjoin.compiler.ir.contents import surely_apart
from adjoin.compiler.ir.nodes import ONE, View
from adjoin.compiler.ir.types import BOOL
from adjoin.compiler.library.python import builtins
from adjoin.compiler.signature.interface import Origin
from adjoin.runtime.errors import AdjoinError

UNKNOWN, CURE = "whether these two are the same object is not known", "Compare indices or values instead."
COMPARISONS = "eq", "lt", "le", "gt", "ge"


def is_instance(value: Any) -> bool:
    """Of one of the user's classes."""
    return isinstance(value, Object) and attributes.has_user_class(value) and not standins.is_model(value)


def is_method(bound: Bound) -> bool:
    """And not a partial application."""
    if len(bound.args) != 1 or bound.keywords or not isinstance(bound.function, types.FunctionType):
        return False
    owner = bound.args[0] if isinstance(bound.args[0], type) else attributes.class_of(bound.args[0])
    return bound.function.__qualname__.split(".")[-2:-1] in ([base.__name__] for base in owner.__mro__)


def is_known_by_address(value: Any) -> bool:
    """Whether Python hashes it, or a part of it, by where it is in memory."""
    if isinstance(value, Maybe):
        return is_known_by_address(value.value)
    if isinstance(value, (tuple, Choice)):
        return any(map(is_known_by_address, value.options if isinstance(value, Choice) else value))
    return is_instance(value) and value.cls.__hash__ is object.__hash__ and value.cls.__eq__ is object.__eq__


def may_repeat(t: Tracer, value: Array | Object) -> bool:
    """Whether it may be another object each time that the code comes here."""
    block = value.ir.block if isinstance(value, Array) and not isinstance(value.ir.op, View) else t.b.block
    return any(each.params for each in block.outward() if each.parent is not None)


def for_cases(t: Tracer, run: Any, left: Any, right: Any) -> Any:
    """`run(left, right)` for each case of the first operand that has several. UNBOUND if neither has."""
    side = left if isinstance(left, (Choice, Maybe)) else right

    def given(case: Any) -> Any:
        return run(case, right) if side is left else run(left, case)

    if isinstance(side, Choice):
        return control.for_options(t, side, given)
    if isinstance(side, Maybe):
        found = control.branch(t, side.present, lambda: given(side.value), lambda: given(None))
        return t.known(found, TypeError, "")
    return UNBOUND


@native(operator.is_)
def identical(t: Tracer, left: Any, right: Any) -> Any:
    for this, other in ((left, right), (right, left)):
        if isinstance(this, Maybe) and other is None:
            return number(t.b.apply("not", this.present), True)
    if (found := for_cases(t, functools.partial(identical, t), left, right)) is not UNBOUND:
        return found
    if left is right:
        return True
    if (isinstance(left, Opaque) or isinstance(right, Opaque)) and left is not None and right is not None:
        return python_calls.apply(t, operator.is_, left, right, guess=python_calls.FLAG)
    for this, other in ((left, right), (right, left)):
        if isinstance(this, Number) and isinstance(other, bool):
            return this.weak and type_of(this) is BOOL and operators.binary(t, "eq", this, other)
    if is_static((left, right)):
        return False
    if is_number(left) and is_number(right) or isinstance(left, tuple) and isinstance(right, tuple):
        raise Unsupported(UNKNOWN, CURE)
    if type(left) is not type(right) or isinstance(left, Closure) and left.syntax is not right.syntax:
        return False
    if isinstance(left, Object):
        return _same_object(t, left, right)
    if isinstance(left, Array) and (known := same_array(t, left, right)) is not None:
        return known
    raise Unsupported(UNKNOWN, CURE)


@native(operator.is_not)
def _not_identical(t: Tracer, left: Any, right: Any) -> Any:
    return number(t.b.apply("not", operators.truth(t, identical(t, left, right))), True)


def outside(t: Tracer, thing: Object) -> list[Object]:
    """The objects from outside that this may be."""
    return [each for each in t.inputs.objects if each.tokens & thing.tokens]


def _same_object(t: Tracer, left: Object, right: Object) -> Any:
    if left.cls is not right.cls:
        return False
    ours, theirs = outside(t, left), outside(t, right)
    first = t.inputs.first_names(dict.fromkeys([*ours, *theirs])) if ours and theirs else {}
    if not left.tokens & right.tokens and not any(first[one] is first[other] for one in ours for other in theirs):
        return False
    if left.origin and right.origin:
        return True
    return operators.binary(t, "eq", number_of(t, left), number_of(t, right))


def number_of(t: Tracer, thing: Object) -> Any:
    if thing.cls not in t.heap.numbered:
        t.heap.numbered.append(thing.cls)
        raise Retrace
    if (found := object_ids.of(t, thing)) is None or isinstance(found, Maybe):
        raise Unsupported(UNKNOWN, CURE)
    return t.known(found, TypeError, "")


def same_array(t: Tracer, left: Array, right: Array) -> bool | None:
    """None if only a run could tell."""
    if left is right:
        return True
    if left.ndim != right.ndim:
        return False
    one, other = left.ir, right.ir
    if one is other or stands_in(t, one) or stands_in(t, other):
        return None
    if one in t.inputs.leaves and other in t.inputs.leaves:
        first = t.inputs.first_names([one, other])
        return first[one] is first[other]
    # A view is a new object, unlike what it was taken from.
    is_view = isinstance(max(one, other, key=lambda value: value.serial).op, View)
    return False if is_view or surely_apart(one, other) else None


@native(builtins.matches)
@unions.distributed
def matches(t: Tracer, left: Any, right: Any) -> Any:
    if (found := for_cases(t, functools.partial(matches, t), left, right)) is not UNBOUND:
        return found

    def equal() -> Any:
        return number(operators.truth(t, operators.binary(t, "eq", left, right)), True)

    if left is right:
        return True
    if isinstance(left, Opaque) or isinstance(right, Opaque):
        return python_calls.apply(t, operator.contains, (left,), right, guess=python_calls.FLAG)
    if is_number(left) and is_number(right):
        _refuse_two_nans(t, left, right)
    elif isinstance(left, Array) and isinstance(right, Array):
        if known := same_array(t, left, right):
            return True
        if known is None:  # it makes no difference to arrays of one number
            t.check(AdjoinError, f"{UNKNOWN}. {CURE}", t.b.apply("ne", t.b.product(t.shape(left)), ONE))
    elif is_instance(left) and is_instance(right):
        return control.branch(t, operators.truth(t, identical(t, left, right)), lambda: True, equal)
    return equal()


def _refuse_two_nans(t: Tracer, *numbers: Any) -> None:
    """A NaN is found among items only as the very same object, and compiled numbers are no objects."""
    kinds = {(type_of(each), is_weak(each)) for each in numbers}
    if len(kinds) == 1 and type_of(numbers[0]).inexact and not is_static(numbers):
        reason = "this compares NaN with NaN among items, where Python asks whether they are one object. Use np.isnan."
        t.check(AdjoinError, reason, *(t.b.apply("ne", t.scalar(each), t.scalar(each)) for each in numbers))


def generated_comparison(t: Tracer, value: Any, name: str) -> Any:
    """The method that `dataclass` wrote for an operator, bound to this value, or UNBOUND."""
    if name not in COMPARISONS or not is_instance(value):
        return UNBOUND
    owner = next(base for base in value.cls.__mro__ if f"__{name}__" in vars(base))
    if "__dataclass_fields__" not in vars(owner):
        return UNBOUND

    def compare(t: Tracer, other: Any) -> Any:
        if attributes.class_of(other) is not value.cls:
            return NotImplemented
        names = [field.name for field in dataclasses.fields(owner) if field.compare]
        ours, theirs = (tuple(attributes.get(t, side, each) for each in names) for side in (value, other))
        return calls.call(t, builtins.compare_sequences, getattr(operator, name), ours, theirs)

    return Native(compare)


def default_equality(t: Tracer, left: Any, right: Any) -> Any:
    """`left == right` for objects and functions, once the user's methods have declined. UNBOUND for other values."""
    sides = left, right
    if any(isinstance(side, Array) or standins.is_model(side) for side in sides):
        return UNBOUND
    classes = {attributes.class_of(side) for side in sides}
    if classes == {types.SimpleNamespace}:
        return calls.call(t, builtins.equal_dicts, *(t.new(dict, t.contents(side)) for side in sides))
    if all(issubclass(cls, dict) for cls in classes):
        return calls.call(t, builtins.equal_dicts, left, right) if dict in classes else UNBOUND
    if classes == {Bound}:
        if not all(map(is_method, sides)):
            return UNBOUND
        return left.function is right.function and identical(t, left.args[0], right.args[0])
    if any(map(is_instance, sides)) or classes & {Closure, types.SimpleNamespace, dict}:
        return identical(t, left, right)
    return UNBOUND


@native(id)
def _id(t: Tracer, value: Any) -> Any:
    if (found := for_cases(t, lambda case, _: _id(t, case), value, None)) is not UNBOUND:
        return found
    if isinstance(value, Object):
        return _address(t, value)
    if isinstance(value, Array):
        return _array_number(t, value)
    if isinstance(value, Opaque) or is_static(value) and not is_number(value) and not isinstance(value, (tuple, str)):
        return python_calls.apply(t, id, value, guess=python_calls.COUNT)
    raise Unsupported(f"{kind_of(value)} has no address in compiled code", CURE)


def _address(t: Tracer, thing: Object) -> Any:
    """An object from outside has its real one, since tables of those may have been made outside too."""
    if thing.origin is None:
        own = found = t.integer(number_of(t, thing))
        for each in outside(t, thing):
            t.inputs.first_names(outside(t, thing))
            is_this = t.b.apply("eq", own, t.integer(number_of(t, each)))
            found = t.b.apply("select", is_this, t.integer(_address(t, each)), found)
        return number(found, True)
    path = f"__import__('builtins').id({thing.origin.path})"
    return t.inputs.capture(id(thing.actual), Origin(path, f"{thing.origin.name}_id", thing.origin.captured))


def _array_number(t: Tracer, array: Array) -> int:
    """An array has no number at run time. So it must be known to differ from each that was asked about, or to be it."""
    if may_repeat(t, array):
        raise Unsupported("an array that may be another in each iteration has no address in compiled code", CURE)
    addresses = t.heap.arrays(t).addresses
    for other, found in addresses:
        if (known := same_array(t, array, other)) is None:
            raise Unsupported(UNKNOWN, CURE)
        if known:
            return found
    addresses.append((array, found := -1 - len(addresses)))
    return found


def own_hash(t: Tracer, value: Any) -> Any:
    """The `__hash__` that the user wrote, or UNBOUND."""
    return attributes.of_class(t, value, "__hash__") if is_instance(value) else UNBOUND


@native(hash)
def _hash(t: Tracer, value: Any) -> Any:
    if is_instance(value) and value.cls.__hash__ is None:
        t.fail(TypeError, f"unhashable type: {value.cls.__name__!r}")
    if (method := own_hash(t, value)) is not UNBOUND:
        return calls.call(t, method)
    if all(isinstance(each, int) for each in (value if isinstance(value, tuple) else [value])):
        return hash(value)
    return python_calls.apply(t, hash, value, guess=python_calls.COUNT)

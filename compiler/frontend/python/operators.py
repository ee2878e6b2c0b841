"""What Python's operators mean for each kind of abstract value."""

import enum
import functools
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from adjoin.compiler.base.code import template
from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.arrays import arithmetic, float_errors, indexing
from adjoin.compiler.frontend.python import (
    attributes,
    calls,
    containers,
    cuda,
    identity,
    iteration,
    numba_calls,
    python_calls,
    sets,
    text,
)
from adjoin.compiler.frontend.state import array_classes, control, standins, unions
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    Array,
    Choice,
    Given,
    Kernel,
    Key,
    Maybe,
    Number,
    Object,
    Opaque,
    Range,
    Text,
    is_dict,
    is_list,
    is_number,
    is_static,
    is_weak,
    kind_of,
    number,
    type_of,
)
from adjoin.compiler.ir.nodes import FALSE, ONE, TRUE, ZERO, Value, constant
from adjoin.compiler.ir.types import BOOL
from adjoin.compiler.library.python import builtins, queues

MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def special(t: Tracer, value: Any, name: str) -> Any:
    """The user's `__name__` method of a value, or UNBOUND."""
    if not attributes.has_user_class(value):
        return UNBOUND
    method = attributes.of_class(t, value, f"__{name}__")
    return identity.generated_comparison(t, value, name) if method is UNBOUND else method


def _for_options(t: Tracer, operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if isinstance(left, Choice):
        return control.for_options(t, left, lambda option: operation(option, right))
    return control.for_options(t, right, lambda option: operation(left, option))


def truth(t: Tracer, value: Any) -> Value:
    b = t.b
    if isinstance(value, Maybe):
        return b.apply("and", value.present, truth(t, value.value))
    if isinstance(value, Choice):
        return t.scalar(control.for_options(t, value, lambda option: number(truth(t, option), True)), BOOL)
    if isinstance(value, Number):
        return t.scalar(value, BOOL)
    if isinstance(value, Array):
        t.check(ValueError, "The truth value of an array is ambiguous", b.apply("ne", b.product(t.shape(value)), ONE))
        return b.cast(b.load(value.ir, [0] * value.ndim), BOOL)
    for name in ("bool", "len"):
        if (method := special(t, value, name)) is not UNBOUND:
            return truth(t, calls.call(t, method))
    if (
        isinstance(value, Range)
        or isinstance(value, Object)
        and issubclass(value.cls, (list, dict, containers.DictView))
    ):
        return b.apply("gt", t.integer(calls.call(t, len, value)), ZERO)
    if isinstance(value, Given):
        return constant(not t.inputs.is_among(value, [""]), BOOL)
    if isinstance(value, (Opaque, Text)):
        return t.scalar(python_calls.apply(t, bool, value, guess=python_calls.FLAG))
    return TRUE if value else FALSE


@unions.distributed
def unary(t: Tracer, name: str, value: Any) -> Any:
    if isinstance(value, Opaque):
        return python_calls.apply(t, getattr(operator, f"__{name}__"), value)
    if (result := numba_calls.operated(t, name, value)) is not UNBOUND:
        return result
    method = special(t, value, name)
    return arithmetic.operate(t, name, [value]) if method is UNBOUND else calls.call(t, method)


def _overloaded(t: Tracer, name: str, left: Any, right: Any) -> Any:
    """What the user's methods give, asked in Python's order, or NotImplemented."""
    reflected, (base, cls) = MIRRORED.get(name, f"r{name}"), map(attributes.class_of, (left, right))
    attempts = [(left, right, name), (right, left, reflected)]
    if cls is not base and issubclass(cls, base):
        if name in MIRRORED or getattr(cls, f"__{reflected}__", None) is not getattr(base, f"__{reflected}__", None):
            attempts.reverse()
    for this, other, wanted in attempts:
        negated = wanted == "ne" and isinstance(this, Object) and special(t, this, "ne") is UNBOUND
        if (method := special(t, this, "eq" if negated else wanted)) is UNBOUND:
            continue
        if this is right and _numpy_goes_first(left, right):
            reason = f"NumPy would turn {kind_of(right)} into an array here, and not hand the operation to it"
            raise Unsupported(reason, f"Put it on the left, or set __array_ufunc__ = None in {cls.__name__}.")
        if (result := calls.call(t, method, other)) is not NotImplemented:
            return number(t.b.apply("not", truth(t, result)), True) if negated else result
    return NotImplemented


def _numpy_goes_first(left: Any, right: Any) -> bool:
    """One of NumPy's numbers does give way to an object that it cannot read as an array."""
    cls = attributes.class_of(right)
    if standins.is_model(right) or not (isinstance(left, Array) or is_number(left) and not is_weak(left)):
        return False
    if hasattr(cls, "__array_ufunc__"):
        return cls.__array_ufunc__ is not None
    like_array = hasattr(cls, "__array__") or hasattr(cls, "__len__") and hasattr(cls, "__getitem__")
    return getattr(cls, "__array_priority__", 0) <= 0 and (like_array or isinstance(left, Array))


@unions.distributed
def binary(t: Tracer, name: str, left: Any, right: Any) -> Any:
    if isinstance(left, Choice) or isinstance(right, Choice):
        return _for_options(t, lambda a, b: binary(t, name, a, b), left, right)
    if name in ("eq", "ne") and left is not None and right is not None:
        if (found := identity.for_cases(t, functools.partial(binary, t, name), left, right)) is not UNBOUND:
            return found
    if (result := numba_calls.operated(t, name, left, right)) is not UNBOUND:
        return result
    if (result := _overloaded(t, name, left, right)) is not NotImplemented:
        return result
    if name == "divmod":
        return binary(t, "floordiv", left, right), binary(t, "mod", left, right)
    formats = isinstance(left, (str, Text)) and name == "mod"
    if not formats and (isinstance(left, Opaque) or isinstance(right, Opaque)):
        return python_calls.apply(t, getattr(operator, f"__{name}__"), left, right)
    if name == "matmul":
        return calls.call(t, np.matmul, left, right)
    sides = left, right
    numeric = [is_number(side) or isinstance(side, (Array, Maybe)) for side in sides]
    if name in ("eq", "ne") and any(side is None or isinstance(side, str) for side in sides):
        return _equal_to_constant(t, name, *(sides if left is None or isinstance(left, str) else sides[::-1]))
    if name in ("eq", "ne") and (equal := identity.default_equality(t, left, right)) is not UNBOUND:
        return equal if name == "eq" else number(t.b.apply("not", truth(t, equal)), True)
    if (
        all(numeric)
        or any(isinstance(side, Array) or side is None for side in sides)
        and not isinstance(left, (str, Text))
    ):
        return float_errors.after_operator(t, name, sides, arithmetic.operate(t, name, sides))
    if is_static(sides):
        with t.folding():
            return getattr(operator, f"__{name}__")(left, right)
    if any(isinstance(side, (str, Text)) for side in sides) and name in ("add", "mod", "mul"):
        code = template({"add": "{} + {}", "mod": "{} % {}", "mul": "{} * {}"}[name])
        return text.make(t, code, sides)
    if name == "or" and is_dict(left) and is_dict(right):
        counts = left.cls is Counter and right.cls is Counter
        if counts or left.cls is dict and right.cls in (dict, Counter):
            return calls.call(t, queues.larger_counts if counts else builtins.dict_union, left, right)
    if name in MIRRORED and (views := [containers.viewed_keys(t, side) for side in sides]) != [None, None]:
        members = [side if keys is None else keys for side, keys in zip(sides, views)]
        if all(keys is not None or isinstance(side, frozenset) for side, keys in zip(sides, views)):
            return binary(t, name, *map(frozenset, t.static(tuple(members))))
    sequences = [isinstance(side, tuple) or is_list(side) for side in sides]
    if all(sequences) and name in MIRRORED:
        kinds = {(is_list(side), containers.is_deque(t, side)) for side in sides}
        if len(kinds) > 1 and name in ("eq", "ne"):
            return name == "ne"
        return calls.call(t, builtins.compare_sequences, getattr(operator, name), left, right)
    if any(containers.is_deque(t, side) for side in sides):
        raise Unsupported("this operator is not supported for a deque", "Make a list of it first.")
    if all(sequences) and name == "add":
        return left + right if isinstance(left, tuple) else calls.call(t, builtins.join_lists, left, right)
    if any(sequences) and any(numeric):
        items, count = sides if sequences[0] else sides[::-1]
        if name == "mul" and not type_of(count).inexact:
            return (
                items * t.static(count)
                if isinstance(items, tuple)
                else calls.call(t, builtins.repeat_list, items, count)
            )
        if name not in ("eq", "ne") and is_number(count) and (is_weak(count) or name == "mul"):
            t.fail(TypeError, f"unsupported operand types: {kind_of(left)} and {kind_of(right)}")
        return name == "ne" if name in ("eq", "ne") and is_weak(count) else arithmetic.operate(t, name, sides)
    raise Unsupported(f"this operator is not supported between {kind_of(left)} and {kind_of(right)}")


def _equal_to_constant(t: Tracer, name: str, fixed: Any, value: Any) -> Any:
    if isinstance(value, Given) and type(fixed) is str:
        return t.inputs.is_among(value, [fixed]) == (name == "eq")
    if isinstance(value, Text) and fixed is not None:
        return python_calls.apply(t, getattr(operator, name), value, fixed, guess=python_calls.FLAG)
    if isinstance(value, Array):
        raise Unsupported(f"{kind_of(value)} is compared with {fixed!r}")
    if isinstance(value, Maybe):
        equal = t.b.apply(
            "select", value.present, truth(t, binary(t, "eq", value.value, fixed)), constant(fixed is None, BOOL)
        )
        return number(equal if name == "eq" else t.b.apply("not", equal), True)
    return (is_static(value) and value == fixed) == (name == "eq")


@unions.distributed
def in_place(t: Tracer, name: str, target: Any, value: Any) -> Any:
    """`target op= value`: the result is assigned to the target."""
    target = t.definite(target)
    sets.notice(t, target, [value])
    if isinstance(target, Opaque):
        return python_calls.apply(t, getattr(operator, f"__i{name}__"), target, value)
    if (result := numba_calls.operated(t, f"i{name}", target, value)) is not UNBOUND:
        return result
    if (method := special(t, target, f"i{name}")) is not UNBOUND:
        if (result := calls.call(t, method, value)) is not NotImplemented:
            return result
    if isinstance(target, frozenset):
        sets.need_real(t)
    if (
        is_list(target)
        and not isinstance(value, Array)
        and name in ("add", "mul")
        and not (name == "add" and is_number(value))
    ):
        if name == "mul":
            repeated = binary(t, name, target, value)
            t.write(target, Key.ITEMS, containers.items_of(t, repeated))
            return target
        calls.call(t, builtins.extend, target, iteration.to_list(t, value))
        return target
    if is_dict(target):
        if name != "or" or target.cls is Counter:
            raise Unsupported(f"this operator is not supported for {kind_of(target)}", "Use its update method.")
        calls.call(t, builtins.dict_update, target, value)
        return target
    result = binary(t, name, target, value)
    if not isinstance(target, Array):
        return result
    if not np.can_cast(type_of(result).dtype, target.ir.type.element.dtype, "same_kind"):
        t.fail(TypeError, f"Cannot cast the result from {type_of(result).dtype} to {target.dtype}")
    indexing.assign(t, target, result)
    return target


def contains(t: Tracer, container: Any, item: Any) -> Any:
    if isinstance(container, Choice) or isinstance(item, Choice):
        return _for_options(t, functools.partial(contains, t), container, item)
    if (result := numba_calls.operated(t, "contains", container, item)) is not UNBOUND:
        return result
    sets.notice(t, container, [item])
    if isinstance(item, Given) and isinstance(container, (tuple, frozenset)):
        if all(type(each) is str for each in container):
            return t.inputs.is_among(item, container)
    if isinstance(container, (Opaque, Given)) or isinstance(item, (Opaque, Text)) and is_static(container):
        return python_calls.apply(t, operator.contains, container, item, guess=python_calls.FLAG)
    if isinstance(item, Opaque) and is_dict(container):
        return contains(t, container, python_calls.constant_of(t, item))
    if is_dict(container):
        return containers.has_key(t, container, item)
    if (method := special(t, container, "contains")) is not UNBOUND:
        return number(truth(t, calls.call(t, method, item)), True)
    if is_static((container, item)):
        with t.folding():
            return item in container
    if isinstance(container, str):
        return python_calls.apply(t, operator.contains, container, item, guess=python_calls.FLAG)
    return calls.call(t, builtins.contains, tuple(container) if isinstance(container, frozenset) else container, item)


def _as_index(t: Tracer, container: Any, index: Opaque) -> Any:
    found = (
        python_calls.apply(t, np.asarray, index) if isinstance(container, Array) else python_calls.constant_of(t, index)
    )
    if isinstance(found, Opaque):
        raise Unsupported("this index is not made of integers")
    return found


@unions.distributed
def get_item(t: Tracer, container: Any, index: Any) -> Any:
    if isinstance(container, Choice) or isinstance(index, Choice):
        return _for_options(t, functools.partial(get_item, t), container, index)
    container = t.definite(container)
    if isinstance(container, Opaque):
        return python_calls.apply(t, operator.getitem, container, index)
    if isinstance(index, Opaque):
        return get_item(t, container, _as_index(t, container, index))
    if (result := numba_calls.operated(t, "getitem", container, index)) is not UNBOUND:
        return result
    if isinstance(container, Array):
        return indexing.get(t, container, index)
    if isinstance(container, Kernel):
        return cuda.configured(t, container, index)
    if (method := special(t, container, "getitem")) is not UNBOUND:
        return calls.call(t, method, index)
    if (implementation := calls.subscripter(container)) is not None:
        return calls.call(t, implementation, container, index)
    if is_number(container):
        array = array_classes.note_view(t, container, calls.call(t, np.asarray, container))
        return indexing.get(t, array, index)
    if isinstance(container, (str, range, enum.EnumType, numba.types.Type, np.dtype)) and is_static(index):
        with t.folding():
            return container[index]
    return containers.get(t, container, index)


@unions.distributed
def set_item(t: Tracer, container: Any, index: Any, value: Any) -> None:
    container = t.definite(container)
    if isinstance(index, Choice):
        control.for_options(t, index, lambda option: set_item(t, container, option, value))
    elif isinstance(container, Opaque):
        python_calls.apply(t, operator.setitem, container, index, value, guess=python_calls.UNUSED)
    elif isinstance(index, Opaque):
        set_item(t, container, _as_index(t, container, index), value)
    elif numba_calls.operated(t, "setitem", container, index, value) is not UNBOUND:
        return
    elif isinstance(container, Array) and isinstance(value, Opaque):
        indexing.put(t, container, index, python_calls.apply(t, np.asarray, value))
    elif isinstance(container, Array):
        indexing.put(t, container, index, value)
    elif (method := special(t, container, "setitem")) is not UNBOUND:
        calls.call(t, method, index, value)
    else:
        containers.put(t, container, index, value)

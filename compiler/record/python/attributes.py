"""Getting, setting and deleting attributes, with the properties, descriptors and special methods that this runs."""

import collections
import functools
import types
import weakref
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from adjoin.compiler.record.operations import is_inexact, is_tracked, renewed
from adjoin.compiler.record.python.calls import IMMUTABLE_TYPE, MISSING, bound, callee, lookup, unknown
from adjoin.compiler.record.python.reach import is_cython_view, is_library_class, reaches
from adjoin.compiler.record.python.unknown import CYTHON_FUNCTIONS, is_written_in_c
from adjoin.compiler.record.registry import ATTRIBUTES, handles, harmless
from adjoin.compiler.record.state import ACTIVE, IDLE

Getter = Callable[[Any, str], Any]
# Descriptors that compute nothing.
PASSIVE = frozenset(
    [
        FunctionType,
        classmethod,
        staticmethod,
        types.MethodDescriptorType,
        types.WrapperDescriptorType,
        types.ClassMethodDescriptorType,
        type(vars(collections.namedtuple("Pair", "first"))["first"]),
        type(functools.cache(len)),
        type(np.sum),
    ]
)
FIELDS = types.GetSetDescriptorType, types.MemberDescriptorType
harmless(*(vars(cls)["__get__"] for cls in PASSIVE))


def attribute(owner: Any, name: str) -> Any:
    try:
        getter = ACTIVE.tape.getters[type(owner)][name]
    except KeyError:
        getter = _getter(type(owner), name)
    return getter(owner, name)


def method(owner: Any, name: str) -> Any:
    """`callee(attribute(owner, name))`. A C class has no other methods than its own, which spares most of that."""
    tape, cls = ACTIVE.tape, type(owner)
    if cls is types.ModuleType:
        return callee(getattr(owner, name))
    if (handler := tape.methods.get((cls, name))) is None:
        member = lookup(cls, name) if cls.__flags__ & IMMUTABLE_TYPE and not cls.__dictoffset__ else None
        is_own = type(member) is types.MethodDescriptorType and tape is not IDLE
        handler = tape.methods[cls, name] = is_own and callee(member)
    return MethodType(handler, owner) if handler else callee(attribute(owner, name))


def _getter(cls: type, name: str) -> Getter:
    if ACTIVE.tape is IDLE:
        return getattr
    getter = _fixed_getter(cls, name, len(ATTRIBUTES)) if cls.__flags__ & IMMUTABLE_TYPE else _new_getter(cls, name)
    ACTIVE.tape.getters.setdefault(cls, {})[name] = getter
    return getter


@functools.lru_cache(maxsize=4096)
def _fixed_getter(cls: type, name: str, registered: int) -> Getter:
    return _new_getter(cls, name)


def _new_getter(cls: type, name: str) -> Getter:
    usual, fallback = lookup(cls, "__getattribute__"), lookup(cls, "__getattr__")
    getter: Getter
    if not hasattr(usual, "__objclass__"):
        getter = lambda owner, name: bound(usual, owner)(name)  # noqa: E731
    else:
        getter = _native_getter(cls, name) or (getattr if fallback is MISSING else usual)
    return getter if fallback is MISSING else functools.partial(_or_else, getter, fallback)


def _or_else(getter: Getter, fallback: Any, owner: Any, name: str) -> Any:
    try:
        return getter(owner, name)
    except AttributeError:
        pass
    return bound(fallback, owner)(name)


def _native_getter(cls: type, name: str) -> Getter | None:
    """None where CPython's own way computes nothing."""
    if issubclass(cls, type):
        return _of_class
    if cls is super:
        return _of_super
    if cls in weakref.ProxyTypes:
        return lambda owner, name: attribute(owner.__repr__.__self__, name)
    member = lookup(cls, name)
    usual = lookup(cls, "__getattribute__")
    if member is MISSING and not is_library_class(getattr(usual, "__objclass__", object)):
        return unknown(usual)
    if type(member) is property and member.fget is not None:
        return lambda owner, _: callee(member.fget)(owner)
    if not _is_active(member):
        return None
    return functools.partial(_described if _is_data(member) else _own_or_described, member)


def _is_active(member: Any) -> bool:
    if type(member) in FIELDS:
        return id(member) in ATTRIBUTES or _has_native_fields(member.__objclass__)
    is_passive = type(member) in PASSIVE or type(member).__name__ in CYTHON_FUNCTIONS
    return not is_passive and lookup(type(member), "__get__") is not MISSING


def _has_native_fields(cls: type) -> bool:
    return is_written_in_c(cls) and cls.__module__ not in ("builtins", "numpy", "collections", "functools")


def _is_data(member: Any) -> bool:
    return lookup(type(member), "__set__") is not MISSING or lookup(type(member), "__delete__") is not MISSING


def _described(member: Any, owner: Any, name: str = "", cls: type | None = None) -> Any:
    return callee(lookup(type(member), "__get__"))(member, owner, cls or type(owner))


def _own_or_described(member: Any, owner: Any, name: str) -> Any:
    own = object.__getattribute__(owner, "__dict__") if type(owner).__dictoffset__ else {}
    return own[name] if name in own else _described(member, owner)


def _of_class(cls: type, name: str) -> Any:
    meta, own = lookup(type(cls), name), lookup(cls, name)
    if _is_active(meta) and (own is MISSING or _is_data(meta)):
        return _described(meta, cls)
    if _is_active(own) and not _is_data(meta):
        return _described(own, None, name, cls)
    return type.__getattribute__(cls, name)


def _of_super(proxy: Any, name: str) -> Any:
    owner, cls = proxy.__self__, proxy.__self_class__
    for base in cls.__mro__[cls.__mro__.index(proxy.__thisclass__) + 1 :] if cls and name != "__class__" else ():
        if name in vars(base):
            if _is_active(member := vars(base)[name]):
                return _described(member, None if owner is cls else owner, name, cls)
            break
    return getattr(proxy, name)


@handles(*(vars(cls)["__getattribute__"] for cls in (object, type, dict, list, tuple, float)))
def _generic_get(owner: Any, name: str) -> Any:
    return (_native_getter(type(owner), name) or object.__getattribute__)(owner, name)


@handles(vars(property)["__get__"])
def _property_get(member: Any, owner: Any, cls: Any = None) -> Any:
    getter = vars(property)["fget"].__get__(member)
    return property.__get__(member, owner, cls) if owner is None or getter is None else callee(getter)(owner)


@handles(vars(property)["__set__"])
def _property_set(member: Any, owner: Any, value: Any) -> None:
    setter = vars(property)["fset"].__get__(member)
    property.__set__(member, owner, value) if setter is None else callee(setter)(owner, value)


@handles(*(vars(cls)["__get__"] for cls in FIELDS))
def _field_get(member: Any, owner: Any, cls: Any = None) -> Any:
    if owner is not None and id(member) in ATTRIBUTES:
        return ATTRIBUTES[id(member)][1](owner)
    value, tape = member.__get__(owner, cls), ACTIVE.tape
    if id(owner) not in tape.holders:
        return value
    numbers = np.asarray(value) if is_cython_view(value) else value
    if is_inexact(numbers) and not is_tracked(tape, numbers):
        reason = f"the result depends on differentiated data through {member.__qualname__}, which native code keeps"
        if not isinstance(numbers, np.ndarray):
            return tape.lose(renewed(value), reason)
        tape.lose(numbers, reason)
    return value


@handles(*(vars(cls)["__set__"] for cls in FIELDS))
def _field_set(member: Any, owner: Any, value: Any) -> None:
    member.__set__(owner, value)
    if _has_native_fields(member.__objclass__) and reaches(ACTIVE.tape, value):
        if member.__get__(owner) is not value:
            ACTIVE.tape.holders[id(owner)] = owner


def set_attribute(owner: Any, name: str, value: Any) -> None:
    tape, cls = ACTIVE.tape, type(owner)
    if (setter := tape.setters.get((cls, name))) is None:
        usual = lookup(cls, "__setattr__")
        is_plain = usual is vars(object)["__setattr__"] and not _is_settable(lookup(cls, name))
        setter = setattr if is_plain or tape is IDLE else lambda owner, name, value: bound(usual, owner)(name, value)
        if tape is not IDLE:
            tape.setters[cls, name] = setter
    setter(owner, name, value)


def _is_settable(member: Any) -> bool:
    if type(member) in FIELDS:
        return member.__objclass__ is np.ndarray or _has_native_fields(member.__objclass__)
    return lookup(type(member), "__set__") is not MISSING


@handles(vars(object)["__setattr__"])
def _generic_set(owner: Any, name: str, value: Any) -> None:
    member = lookup(type(owner), name)
    if not _is_settable(member):
        object.__setattr__(owner, name, value)
    elif getattr(member, "__objclass__", None) is np.ndarray:
        callee(set_on_array)(owner, member, value)
    else:
        callee(lookup(type(member), "__set__"))(member, owner, value)


def set_on_array(array: Any, member: Any, value: Any) -> None:
    """Such as `shape` and `flat`. NumPy's family has the handler."""
    member.__set__(array, value)


@handles(vars(type)["__setattr__"])
def _class_set(cls: type, name: str, value: Any) -> None:
    if _is_settable(member := lookup(type(cls), name)):
        callee(lookup(type(member), "__set__"))(member, cls, value)
    else:
        type.__setattr__(cls, name, value)
    ACTIVE.tape.getters.clear()
    ACTIVE.tape.setters.clear()


@handles(getattr)
def _getattr(owner: Any, name: str, /, *default: Any) -> Any:
    try:
        return attribute(owner, name) if isinstance(name, str) else getattr(owner, name)
    except AttributeError:
        if not default:
            raise
    return default[0]


@handles(hasattr)
def _hasattr(owner: Any, name: str, /) -> bool:
    """It runs a property, which may keep what it computes."""
    if isinstance(owner, np.ndarray) and hasattr(np.ndarray, name) or name.startswith("__array"):
        return hasattr(owner, name)
    return _getattr(owner, name, MISSING) is not MISSING


handles(setattr)(set_attribute)

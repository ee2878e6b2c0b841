"""Finds what recorded code calls in place of a callable: its twin, a handler, or the callable itself."""

import functools
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from adjoin.compiler.record import natives
from adjoin.compiler.record.python.reach import is_inert, is_library_class
from adjoin.compiler.record.python.twins import is_rewritten, twin
from adjoin.compiler.record.python.unknown import IMMUTABLE_TYPE as IMMUTABLE_TYPE
from adjoin.compiler.record.python.unknown import Unknown, acts_outside, definer, note_effect, passes_files_on
from adjoin.compiler.record.registry import CLAIMS, HANDLERS, STAND_INS, Handler, handles, unread
from adjoin.compiler.record.state import ACTIVE, IDLE
from adjoin.runtime.structures import is_trusted

MISSING: Any = object()
NATIVE_ROUTINES = BuiltinFunctionType, type(str.join), type(str.__add__), np.ufunc, type(np.sum)

_lasting: dict[int, tuple[Any, Handler, int]] = {}  # each with the number of registrations that there were


def lookup(cls: type, name: str) -> Any:
    """A member as the class defines or inherits it."""
    for base in cls.__mro__:
        if name in (members := base.__dict__):
            return members[name]
    return MISSING


def bound(member: Any, owner: Any) -> Any:
    """What recorded code calls in place of a special method that was looked up in the owner's class."""
    if type(member) is FunctionType or hasattr(member, "__objclass__"):
        return MethodType(callee(member), owner) if owner is not None else functools.partial(callee(member), None)
    get = lookup(type(member), "__get__")
    return callee(member if get is MISSING else callee(get)(member, owner, type(owner)))


def special(value: Any, *names: str) -> Any:
    """The first of these special methods that it has, bound and recorded, if that is Python code of the user's."""
    cls = type(value)
    if not cls.__flags__ & IMMUTABLE_TYPE and not is_library_class(cls):
        for name in names:
            if (member := lookup(cls, name)) is not MISSING:
                return bound(member, value) if type(member) is FunctionType else None
    return None


@unread
def callee(function: Any) -> Any:
    tape = ACTIVE.tape
    if (found := tape.callees.get(id(function))) is not None:
        return found[1]
    cls = type(function)
    if tape is IDLE or not callable(function):
        return function
    if cls is MethodType:
        return MethodType(callee(function.__func__), function.__self__)
    if cls is BuiltinFunctionType or cls is MethodWrapperType:
        if (descriptor := _unbound(function)) is not None:
            handler = callee(descriptor)
            return function if handler is descriptor else MethodType(handler, function.__self__)
    handler = _resolved(function)
    if cls is FunctionType or isinstance(function, type) or type(handler) is not MethodType and _is_named(function):
        tape.callees[id(function)] = function, handler  # other objects must be free to die when they would
    return handler


def _is_named(function: Any) -> bool:
    return lookup(type(function), "__getattr__") is MISSING and hasattr(function, "__name__")


def _unbound(method: Any) -> Any:
    """The descriptor of a C method that is bound to an instance."""
    owner = method.__self__
    if owner is None or isinstance(owner, ModuleType):
        return None
    if type(method) is MethodWrapperType:
        return vars(method.__objclass__).get(method.__name__)
    members = (vars(base).get(method.__name__) for base in type(owner).__mro__)
    found = next((each for each in members if hasattr(each, "__objclass__")), None)
    return found if found is not None and found.__get__(owner) == method else None


def _resolved(function: Any) -> Handler:
    natives.load()
    if (handler := CLAIMS[0](function)) is not None:  # the user's own rules come first
        return handler
    registered = len(HANDLERS) + len(STAND_INS) + len(CLAIMS)
    if (found := _lasting.get(id(function))) is not None and found[2] == registered:
        return found[1]
    handler = _handler(function)
    if _is_lasting(function):
        _lasting[id(function)] = function, handler, registered
    return handler


def _is_lasting(function: Any) -> bool:
    """A library's function or class, which stays as it is from one recording to the next."""
    if type(function) is FunctionType:
        return _is_library_function(function) and "<" not in function.__code__.co_qualname
    if isinstance(function, type):
        return bool(function.__flags__ & IMMUTABLE_TYPE)
    return type(function) in NATIVE_ROUTINES and is_trusted(definer(function))


def _handler(function: Any) -> Handler:
    if id(function) in HANDLERS:
        return HANDLERS[id(function)][1]
    if id(function) in STAND_INS:
        return unless_inert(function, lambda: callee(STAND_INS[id(function)][1]))
    for claim in CLAIMS[1:]:
        if (handler := claim(function)) is not None:
            return handler
    return usual(function)


@unread
def usual(function: Any) -> Handler:
    """What is called in place of a callable that nothing is registered for."""
    if type(function) is FunctionType:
        if not _is_library_function(function):
            return read(function)
        return unless_inert(function, lambda: read(function), is_read=True)
    call = lookup(type(function), "__call__")
    if isinstance(function, type) and call is vars(type)["__call__"]:
        is_native = function.__flags__ & IMMUTABLE_TYPE
        return unknown(function) if is_native else functools.partial(construct, function)
    if not hasattr(call, "__objclass__") or id(call) in HANDLERS or id(call) in STAND_INS:
        handler: Handler = bound(call, function)
        return handler
    return unknown(function)


def _is_library_function(function: FunctionType) -> bool:
    """One that can meet the user's data and code only through its arguments. A wrapper takes another's module."""
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    has_closure = function.__code__.co_freevars not in ((), ("__class__",))
    file = function.__code__.co_filename
    is_generated = file.startswith("<") and not file.startswith("<frozen ")  # its defaults may be anything
    if module is None or has_closure or is_generated:
        return False
    return is_trusted(module) and not module.__name__.startswith("adjoin.")


def unless_inert(function: Any, handler: Callable[[], Handler], is_read: bool = False) -> Handler:
    """The handler is found only once a call could meet differentiated data."""
    found, has_effects = functools.cache(handler), acts_outside(function)
    passes_on = has_effects and passes_files_on(function)

    def call(*args: Any, **keywords: Any) -> Any:
        tape = ACTIVE.tape
        if passes_on and tape.fed:
            tape.has_leaked = True
        if tape is IDLE or is_inert(tape, args) and (not keywords or is_inert(tape, keywords.values())):
            if has_effects:
                note_effect(tape)
            return function(*args, **keywords)
        if is_read:  # the handler may be from an earlier recording
            tape.recorded[function.__code__] = None
        return found()(*args, **keywords)

    return call


@unread
def read(function: FunctionType) -> Handler:
    """The function's own text, recorded, whatever is registered for it."""
    if is_rewritten(function.__code__):
        return function
    ACTIVE.tape.recorded[function.__code__] = None
    found = twin(function)
    return unknown(function, found) if isinstance(found, str) else found


@unread
def unknown(function: Any, why: str = "") -> Handler:
    return Unknown(function, callee, why)


@handles(vars(type)["__call__"])
def construct(cls: type, /, *args: Any, **keywords: Any) -> Any:
    """What calling a class does."""
    if cls.__flags__ & IMMUTABLE_TYPE:
        return callee(cls)(*args, **keywords)
    made = callee(cls.__new__)(cls, *args, **keywords)
    if cls in type(made).__mro__ and (init := lookup(type(made), "__init__")) is not vars(object)["__init__"]:
        if (result := bound(init, made)(*args, **keywords)) is not None:
            raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return made

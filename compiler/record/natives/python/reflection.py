"""Code that is made as the program runs, frames, and the protocols by which C code calls back."""

import ast
import builtins
import inspect
import sys
import typing
import weakref
from types import CodeType, FrameType
from typing import Any

from adjoin.compiler.record.finalizers import record_destructor
from adjoin.compiler.record.natives.numpy.conversion import FROM_TEXT, TEXT_CURE
from adjoin.compiler.record.python import hooks
from adjoin.compiler.record.python.calls import callee, lookup, special, unknown
from adjoin.compiler.record.python.reach import holds
from adjoin.compiler.record.python.twins import rewritten
from adjoin.compiler.record.registry import claims, handles, harmless, reads
from adjoin.compiler.record.sites import RECORDER
from adjoin.compiler.record.state import ACTIVE
from adjoin.runtime.structures import is_trusted


@handles(builtins.__build_class__)
def _class_statement(*args: Any, **keywords: Any) -> Any:
    """The body is rewritten with the code around it."""
    return builtins.__build_class__(*args, metaclass=hooks.ClassMaker(**keywords))


harmless(type.__new__)


@handles(type)
def _type(value: Any, /, *parts: Any, **keywords: Any) -> Any:
    if not parts:
        return type(value)
    bases, members = parts
    members = {"__module__": _frame().f_globals.get("__name__"), **members}  # or it is taken from this frame
    return hooks.ClassMaker(**keywords)(value, bases, members)


@claims
def _with_destructor(function: Any) -> None:
    if isinstance(function, type):
        record_destructor(function)


@reads(vars(FrameType)["f_back"])
def _caller(frame: FrameType) -> Any:
    """As in a plain call."""
    found = frame.f_back
    while found is not None and found.f_code.co_filename.startswith(RECORDER):
        found = found.f_back
    return found


@handles(sys._getframe, inspect.currentframe)
def _frame(depth: int = 0, /) -> Any:
    frame = sys._getframe()
    for _ in range(depth + 1):
        if (frame := _caller(frame)) is None:
            raise ValueError("call stack is not deep enough")
    return frame


@handles(inspect.stack)
def _stack(context: int = 1) -> list[inspect.FrameInfo]:
    return [each for each in inspect.stack(context) if not each.filename.startswith(RECORDER)]


@handles(compile)
def _compile(source: Any, *args: Any, **keywords: Any) -> Any:
    code = compile(source, *args, **keywords)
    if holds(ACTIVE.tape, source):
        _lose_constants(code)
    return code


def _lose_constants(value: Any) -> None:
    if isinstance(value, (float, complex)):
        ACTIVE.tape.lose(value, FROM_TEXT, TEXT_CURE)
    elif isinstance(value, ast.AST):
        _lose_constants(tuple(each.value for each in ast.walk(value) if isinstance(each, ast.Constant)))
    elif isinstance(value, (CodeType, tuple, frozenset)):
        for each in value.co_consts if isinstance(value, CodeType) else value:
            _lose_constants(each)


class _Names:
    """A mapping that serves as a scope, whose own methods are recorded."""

    def __init__(self, names: Any) -> None:
        self.names = names

    def __getitem__(self, name: str) -> Any:
        return hooks.item(self.names, name)

    def __setitem__(self, name: str, value: Any) -> None:
        hooks.set_item(self.names, name, value)

    def __delitem__(self, name: str) -> None:
        del self.names[name]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.names, name)


def _evaluating(native: Any) -> None:
    @handles(native)
    def run(source: Any, space: Any = None, names: Any = None, /, **keywords: Any) -> Any:
        if space is None:
            frame = _frame()
            space, names = frame.f_globals, frame.f_locals if names is None else names
        code = source
        if not isinstance(source, CodeType):
            text = source.lstrip(" \t") if native is eval and isinstance(source, str) else source
            code = _compile(text, "<string>", native.__name__)
        if isinstance(found := rewritten(code), str):
            return unknown(native, found)(source, space, names, **keywords)
        if native is eval and holds(ACTIVE.tape, source):  # even as an integer
            return unknown(eval, "its text spells differentiated numbers")(found, space, names)
        is_computed = hasattr(getattr(type(names), "__getitem__", None), "__code__")
        return native(found, space, _Names(names) if is_computed else names, **keywords)


_evaluating(eval)
_evaluating(exec)


@handles(isinstance)
def _isinstance(value: Any, kind: Any, /) -> bool:
    """A protocol asks for each of its attributes, and a property may keep what it computes."""
    if type(kind) is type(typing.Protocol) and getattr(kind, "_is_runtime_protocol", False):
        for name in {*vars(kind), *inspect.get_annotations(kind)}:
            if not name.startswith("_"):
                callee(hasattr)(value, name)
    return isinstance(value, kind)


@handles(weakref.ref)
def _weak_reference(value: Any, callback: Any = None, /) -> Any:
    is_housekeeping = inspect.isroutine(callback) and is_trusted(callback)
    return weakref.ref(value, callback if is_housekeeping else callee(callback))


handles(weakref.finalize)(
    lambda value, func, /, *args, **keywords: weakref.finalize(value, callee(func), *args, **keywords)
)


@handles(object.__reduce_ex__)
def _reduced(value: Any, protocol: int) -> Any:
    """What `copy` takes an object apart with."""
    if lookup(type(value), "__reduce__") is not vars(object)["__reduce__"]:
        return hooks.method(value, "__reduce__")()
    parts = list(object.__reduce_ex__(value, protocol))
    if protocol >= 2 and hasattr(type(value), "__getnewargs__") and not hasattr(type(value), "__getnewargs_ex__"):
        parts[1] = type(value), *hooks.method(value, "__getnewargs__")()
    if parts[2:] and (own := special(value, "__getstate__")):
        parts[2] = own()
    return tuple(parts)


handles(float.__getnewargs__)(lambda x: (callee(float.__float__)(x),))
handles(vars(complex)["__getnewargs__"])(lambda z: (hooks.attribute(z, "real"), hooks.attribute(z, "imag")))

"""Describes all that the machine code of an emitted function is made from, and nothing else.

That is its bytecode, constants and options, and those of the routines that are compiled into it. It is not any name of
the module's own, nor a line number, nor a message, nor more of a linked function than its result's type: `linking`
supplies those when the code is loaded.
"""

import builtins
import hashlib
from types import CodeType, FunctionType, ModuleType
from typing import Any

from numba import types

from adjoin.runtime.codegen.native import NATIVE

LINKED = "linked"  # an attribute of the emitted functions that are called by address
PACKAGES = {"adjoin", "builtins", "cmath", "math", "numba", "numpy"}  # whose versions are part of every key


class Contents:
    """Functions with the same `key` have their `things`, which links refer to, in the same order."""

    def __init__(self, function: Any) -> None:
        self.things: list[Any] = [function]
        self.is_complete = True  # whether the key covers everything, so that the code may be stored
        parts = []
        for thing in self.things:  # which grows meanwhile
            parts.append(self._body(thing) if thing is function else self._thing(thing))
        self.key = hashlib.sha256(repr(parts).encode()).hexdigest()

    def position(self, thing: Any) -> int:
        """Among the things. One that the key knows nothing of keeps the code from being stored."""
        self.is_complete &= thing in self.things
        return self._added(thing)

    def _added(self, thing: Any) -> int:
        if thing not in self.things:
            self.things.append(thing)
        return self.things.index(thing)

    def _thing(self, thing: Any) -> object:
        if isinstance(thing, type):
            return "exception"
        if hasattr(thing, LINKED):
            return getattr(thing, LINKED), thing.__annotations__.get("return")
        return self._body(thing)

    def _body(self, function: Any) -> object:
        code = function.__code__
        self.is_complete &= not code.co_freevars and not any(isinstance(x, CodeType) for x in code.co_consts)
        constants = [str if isinstance(each, str) else each for each in code.co_consts]
        names = [self._name(name, function.__globals__) for name in code.co_names]
        options = {name: value for name, value in vars(function).items() if name != NATIVE}
        return code.co_code, code.co_argcount, constants, names, options, function.__annotations__

    def _name(self, name: str, scope: dict[str, Any]) -> object:
        """Of a global, or of an attribute."""
        value = scope.get(name, vars(builtins).get(name))
        if _is_emitted(value) or isinstance(value, type) and issubclass(value, BaseException):
            return self._added(value)
        if value is None or isinstance(value, (types.Type, int, float, complex)):
            return name, value
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        own = getattr(value, "__name__", None)
        self.is_complete &= own is not None and str(home).partition(".")[0] in PACKAGES
        return name, home, own


def _is_emitted(value: Any) -> bool:
    return isinstance(value, FunctionType) and (hasattr(value, LINKED) or hasattr(value, "exact"))

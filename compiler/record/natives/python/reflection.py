"""Code that is made as the program runs, and frames."""

import builtins
import inspect
import sys
from types import CodeType, FrameType
from typing import Any

from adjoin.compiler.record.natives.numpy.conversion import FROM_TEXT, TEXT_CURE
from adjoin.compiler.record.python import hooks
from adjoin.compiler.record.python.calls import unknown
from adjoin.compiler.record.python.reach import holds
from adjoin.compiler.record.python.twins import rewritten
from adjoin.compiler.record.registry import handles, harmless, reads
from adjoin.compiler.record.sites import RECORDER
from adjoin.compiler.record.state import ACTIVE

harmless(builtins.__build_class__)  # the body is rewritten with the code around it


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
    if isinstance(code, CodeType) and holds(ACTIVE.tape, source):
        _lose_constants(code)
    return code


def _lose_constants(value: Any) -> None:
    if isinstance(value, (float, complex)):
        ACTIVE.tape.lose(value, FROM_TEXT, TEXT_CURE)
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
        if native is eval and holds(ACTIVE.tape, source):
            return unknown(eval, "its text spells differentiated numbers")(source, space, names)
        code = source
        if not isinstance(source, CodeType):
            text = source.lstrip(" \t") if native is eval and isinstance(source, str) else source
            code = _compile(text, "<string>", native.__name__)
        if isinstance(found := rewritten(code), str):
            return unknown(native, found)(source, space, names, **keywords)
        is_computed = hasattr(getattr(type(names), "__getitem__", None), "__code__")
        return native(found, space, _Names(names) if is_computed else names, **keywords)


_evaluating(eval)
_evaluating(exec)

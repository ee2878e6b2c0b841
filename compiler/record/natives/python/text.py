"""Text that spells differentiated numbers. It is followed by identity, until code that is not recorded is given it."""

import json
import pprint
import re
from typing import Any

import numpy as np

from adjoin.compiler.record.python import hooks
from adjoin.compiler.record.python.calls import IMMUTABLE_TYPE, callee, lookup, special, unknown
from adjoin.compiler.record.python.iteration import iterate
from adjoin.compiler.record.python.reach import (
    MOST_NEAR,
    holds,
    is_inert,
    is_library_class,
    note_spelled,
    note_text,
    reaches,
    spells,
)
from adjoin.compiler.record.registry import HANDLERS, handles
from adjoin.compiler.record.state import ACTIVE

_native: Any
_class: Any


def _is_spelled(value: Any) -> bool:
    tape = ACTIVE.tape
    if type(value) is str:
        return spells(tape, value)
    if type(value) is tuple and len(value) < MOST_NEAR:
        return any(map(_is_spelled, value))
    return not is_inert(tape, [value]) and reaches(tape, value)


class _Shown:
    """Takes the place of an object of the user's in a template, so that what the template asks of it is recorded."""

    def __init__(self, value: Any) -> None:
        self.__value = value

    def __repr__(self) -> Any:
        return (special(self.__value, "__repr__") or self.__value.__repr__)()

    def __str__(self) -> Any:
        if lookup(type(self.__value), "__str__") is vars(object)["__str__"]:
            return repr(self)
        return (special(self.__value, "__str__") or self.__value.__str__)()

    def __format__(self, spec: str) -> Any:
        if lookup(type(self.__value), "__format__") is vars(object)["__format__"] and not spec:
            return str(self)
        return (special(self.__value, "__format__") or self.__value.__format__)(spec)

    def __getattr__(self, name: str) -> Any:
        return _shown(hooks.attribute(self.__value, name))

    def __getitem__(self, key: Any) -> Any:
        return _shown(hooks.item(self.__value, key))


def _shown(value: Any) -> Any:
    cls = type(value)
    if cls in (list, tuple, dict):  # its own text is made in C
        for each in value.values() if cls is dict else value:
            if own := special(each, "__repr__"):
                own()
    is_plain = cls.__flags__ & IMMUTABLE_TYPE or is_library_class(cls) or issubclass(cls, (str, type, np.ndarray))
    return value if is_plain else _Shown(value)


def _speller(native: Any, shown: slice = slice(0)) -> None:
    """The arguments that are `shown` are only asked for their text."""

    @handles(native)
    def spell(*args: Any, **keywords: Any) -> Any:
        if not any(map(_is_spelled, (*args, *keywords.values()))):
            return native(*args, **keywords)
        given = list(args)
        given[shown] = map(_shown, args[shown])
        return note_spelled(ACTIVE.tape, native(*given, **keywords))


for _native in (str, repr, format, ascii):
    _speller(_native, slice(1))
_speller(str.format, slice(1, None))
for _native in (
    bytes,
    bytearray,
    str.__new__,
    str.format_map,
    bytes.__mod__,
    memoryview.tobytes,
    json.dumps,
    pprint.pformat,
):
    _speller(_native)
for _native in (float.__repr__, float.__format__, float.hex, complex.__repr__, complex.__format__):
    _speller(_native)
for _native in (np.array2string, np.array_repr, np.array_str, np.format_float_positional, np.format_float_scientific):
    _speller(_native)
for _class in (list, tuple, dict, set, frozenset, BaseException):
    _speller(_class.__repr__)
_speller(BaseException.__str__)


@handles(str.__mod__)
def _interpolated(template: str, values: Any) -> Any:
    if not _is_spelled((template, values)):
        return str.__mod__(template, values)
    if re.search("%[^sr%]", template):  # which may ask for numbers
        is_plain = all(_shown(x) is x for x in (values if isinstance(values, tuple) else [values]))
        return note_spelled(ACTIVE.tape, (str.__mod__ if is_plain else unknown(str.__mod__))(template, values))
    values = tuple(map(_shown, values if isinstance(values, tuple) else [values]))
    return note_spelled(ACTIVE.tape, str.__mod__(template, values))


@handles(str.join)
def _join(separator: str, pieces: Any, /) -> Any:
    text, tape = str.join(separator, pieces := list(iterate(pieces))), ACTIVE.tape
    return text if tape.holders.keys().isdisjoint(map(id, pieces)) else note_spelled(tape, text)


def _editing(native: Any) -> None:
    @handles(native)
    def edit(*args: Any, **keywords: Any) -> Any:
        result, tape = native(*args, **keywords), ACTIVE.tape
        return result if tape.holders.keys().isdisjoint(map(id, args)) else note_spelled(tape, result)


QUESTIONS = "is", "starts", "ends", "find", "rfind", "index", "rindex", "count", "_"
for _class in (str, bytes):
    for _name, _native in vars(_class).items():
        gives_text = not _name.startswith(QUESTIONS) or _name in ("__add__", "__mul__", "__rmul__", "__getitem__")
        if gives_text and hasattr(_native, "__objclass__") and id(_native) not in HANDLERS:
            _editing(_native)


def _matching(native: Any) -> None:
    @handles(native)
    def match(*args: Any, **keywords: Any) -> Any:
        if ACTIVE.tape.holders:
            for each in (*args, *keywords.values()):
                if id(each) in ACTIVE.tape.holders:
                    note_text(ACTIVE.tape, each)
        return native(*args, **keywords)


for _name in "match fullmatch search findall finditer split".split():
    _matching(getattr(re, _name))
    _matching(getattr(re.Pattern, _name))


def _substituting(native: Any) -> None:
    @handles(native)
    def substitute(pattern: Any, repl: Any, string: Any, *args: Any, **keywords: Any) -> Any:
        pieces = [repl, string]

        def replace(match: Any) -> Any:
            pieces.append(callee(repl)(match))
            return pieces[-1]

        result = native(pattern, replace if callable(repl) else repl, string, *args, **keywords)
        is_spelled = any(isinstance(x, str) and holds(ACTIVE.tape, x) for x in pieces)
        return note_spelled(ACTIVE.tape, result) if is_spelled else result


for _native in (re.sub, re.subn, re.Pattern.sub, re.Pattern.subn):
    _substituting(_native)

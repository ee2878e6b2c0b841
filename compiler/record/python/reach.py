"""Whether a call could meet differentiated data, by what its arguments hold."""

import contextlib
import functools
import gc
import io
import itertools
import os
import re
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from adjoin.compiler.record.operations import NUMBERS, bare
from adjoin.compiler.record.state import Recording
from adjoin.compiler.record.tape.memory import operands_of
from adjoin.runtime.structures import is_trusted

ndarray = np.ndarray
ATOMS = frozenset([bool, int, type(None), type(...), range, np.ufunc, np.bool_, np.int64, np.int32, re.Pattern])
TEXTS = str, bytes, bytearray
DIGITS = re.compile(r"\d[\da-fx.]*", re.IGNORECASE)
MOST_NEAR = 400  # objects, in which a library's own is searched before its code is read instead
MOST_FAR = 200_000
LEAVES = types.ModuleType, types.CodeType, types.FrameType, np.dtype, np.ufunc, re.Pattern, *TEXTS, int, float, complex
# For classes of libraries, a short way to all in them that could be, or could be given, differentiated data.
CONTENTS: dict[type, Callable[[Any], Iterable[Any]]] = {}


@functools.lru_cache(maxsize=4096)
def _is_library_class(cls: type) -> bool:
    return all(map(is_trusted, cls.__mro__))


is_library_class: Callable[[Any], bool] = _is_library_class


def holds(tape: Recording, value: Any) -> bool:
    """Whether this very object has differentiated numbers, in any form.

    Whoever asks of a text may take it apart unseen, so from then on its digits are recognised in any other.
    """
    cls = type(value)
    if issubclass(cls, ndarray):
        return tape.holds(value) or value.dtype.kind in "SU" and _has_text(tape) and holds(tape, str(value.tolist()))
    if issubclass(cls, str):
        if id(value) in tape.holders:
            note_text(tape, value)
            return True
        return _has_text(tape) and (spells(tape, value) or tape.has_leaked or os.path.basename(value) in tape.fed)
    if issubclass(cls, (bytes, bytearray)):
        return tape.has_bytes or _has_text(tape) and holds(tape, value.decode("latin-1")) or _holds_memory(tape, value)
    if issubclass(cls, (memoryview, np.void)):
        return _holds_memory(tape, value)
    if _has_text(tape) and issubclass(cls, io.IOBase) and (tape.has_leaked or file_name(value) in tape.fed):
        return True
    return id(value) in tape.numbers or id(value) in tape.holders


def spells(tape: Recording, text: str) -> bool:
    return id(text) in tape.holders or bool(tape.digits) and not tape.digits.isdisjoint(DIGITS.findall(text))


def file_name(stream: Any) -> str | None:
    name = getattr(stream, "name", None)
    return os.path.basename(name) if isinstance(name, (str, os.PathLike)) else None


def _has_text(tape: Recording) -> bool:
    return tape.has_leaked or tape.has_bytes or bool(tape.digits)


def _holds_memory(tape: Recording, value: Any) -> bool:
    if isinstance(value, bytes):
        return False
    array = np.asarray(value)
    # To ask the tape of memory that it has never seen would keep a bytearray from being resized.
    is_known = not isinstance(value, bytearray) or any(np.may_share_memory(array, x) for x in tape._spanned.values())
    return is_known and tape.holds(array)


def note_spelled(tape: Recording, text: Any) -> Any:
    """New text or bytes that were made of differentiated data. Most are only shown, so identity is enough."""
    if isinstance(text, str):
        if DIGITS.search(text):
            tape.holders[id(text)] = text
    elif isinstance(text, (bytes, bytearray)):
        tape.has_bytes, tape.holders[id(text)] = True, text
    elif type(text) in (list, tuple):
        for each in text:
            note_spelled(tape, each)
    return text


def note_text(tape: Recording, text: Any) -> Any:
    """Likewise, where it may be copied unseen. Numbers that are parsed from the same digits are lost."""
    if isinstance(text, str):
        tape.digits.update(DIGITS.findall(text))
    return note_spelled(tape, text)


def is_inert(tape: Recording, values: Iterable[Any]) -> bool:
    """Whether a library may be given these unseen: it meets no differentiated data, and no code of the user's."""
    for value in values:
        cls = type(value)
        if cls in ATOMS:
            continue
        if cls in NUMBERS:
            if id(value) in tape.numbers:
                return False
        elif cls is ndarray and not value.dtype.hasobject:
            if not _is_constant(tape, value):
                return False
        elif cls is str:
            if holds(tape, value):
                return False
        elif cls is slice:
            if not is_inert(tape, (value.start, value.stop, value.step)):
                return False
        elif id(value) in tape.busy or not _is_inert_object(tape, value):
            return False
    return True


def _is_constant(tape: Recording, array: Any) -> bool:
    if (buffer := tape.buffer(array)) is None:
        return array.dtype.kind not in "SU" or not holds(tape, array)
    if buffer.node is None and buffer.readers:  # it may be written to
        tape.detach(buffer)
    return buffer.node is None


def _is_inert_object(tape: Recording, value: Any) -> bool:
    if type(value) in (tuple, list) and len(value) > 20 and NUMBERS.issuperset(map(type, value)):
        return tape.numbers.keys().isdisjoint(map(id, value))
    for count, each in enumerate(reachable([value])):
        cls = type(each)
        if cls in ATOMS or cls is tuple or cls is list or cls is dict:
            is_foreign = False
        elif isinstance(each, (types.FunctionType, types.ModuleType)):
            is_foreign = not is_trusted(each)
        else:
            is_foreign = not is_library_class(each if isinstance(each, type) else cls)
        is_tracked = not _is_constant(tape, bare(each)) if isinstance(each, ndarray) else holds(tape, each)
        if is_foreign or is_tracked or count > MOST_NEAR:
            if type(value) not in (tuple, list, dict, slice):  # whose ids are soon used again
                tape.busy.add(id(value))
            return False
    return True


def reaches(tape: Recording, *roots: Any) -> bool:
    return any(count > MOST_FAR or holds(tape, each) for count, each in enumerate(reachable(roots)))


def may_read(tape: Recording, *roots: Any) -> bool:
    """Whether running them could meet differentiated data, even in a global variable that some method names. Slow."""
    return any(holds(tape, each) for each in itertools.islice(reachable(roots, _with_methods), MOST_FAR))


def reachable(roots: Iterable[Any], referents: Callable[[Any], Iterable[Any]] | None = None) -> Iterator[Any]:
    """Each object once, nearest first. Of a function's globals, only those count that its code names."""
    found, referents = list(roots), referents or _referents
    seen = set(map(id, found))
    for each in found:
        yield each
        for other in referents(each):
            if id(other) not in seen:
                seen.add(id(other))
                found.append(other)


def _with_methods(value: Any) -> Iterable[Any]:
    if not issubclass(type(value), type):
        return _referents(value)
    return [x for base in value.__mro__ if not is_library_class(base) for x in vars(base).values()]


def _referents(value: Any) -> Iterable[Any]:
    cls: Any = type(value)
    if cls is tuple or cls is list:
        return value  # type: ignore[no-any-return]
    if cls in ATOMS or cls in NUMBERS or issubclass(cls, LEAVES):
        return ()
    if cls in CONTENTS:
        return CONTENTS[cls](value)
    if issubclass(cls, ndarray):
        array = bare(value)
        elements = array.ravel().tolist() if array.dtype.hasobject else []
        return elements if cls is ndarray else [*elements, *gc.get_referents(value)]
    if cls is np.flatiter:
        return [value.base]
    if cls is np.nditer:
        return operands_of(value)
    if cls is np.broadcast:
        return [value.iters]
    if cls is types.FunctionType:
        variables = [x for _, _, x in named_globals(value)]
        return [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__, *variables]
    if issubclass(cls, type):
        if is_library_class(value):
            return ()
        bases = (base for base in value.__mro__ if not is_library_class(base))
        return [x for base in bases for name, x in vars(base).items() if _is_state(name, x)]
    if cls is types.GeneratorType:
        return [each for each in gc.get_referents(value) if each is not getattr(value.gi_frame, "f_globals", None)]
    if is_cython_view(value):
        return [np.asarray(value)]
    if cls.__module__ == "logging":
        return ()
    return [*gc.get_referents(value), *_views(value, cls)] if _cython_fields(cls) else gc.get_referents(value)


def is_cython_view(value: Any) -> bool:
    return type(value).__name__ == "_memoryviewslice"


@functools.lru_cache(maxsize=4096)
def _cython_fields(cls: Any) -> list[Any]:
    bases = (vars(base) for base in cls.__mro__ if not is_trusted(base))
    members = (x for base in bases if "__pyx_vtable__" in base or "__reduce_cython__" in base for x in base.values())
    return [x for x in members if type(x) is types.GetSetDescriptorType]


def _views(value: Any, cls: Any) -> Iterator[Any]:
    """The garbage collector does not know of the arrays that a Cython object keeps typed views of."""
    for field in _cython_fields(cls):
        with contextlib.suppress(Exception):  # it may not have been set
            if is_cython_view(found := field.__get__(value)):
                yield found.base if isinstance(found.base, ndarray) else np.asarray(found)


def _is_state(name: str, member: Any) -> bool:
    return not (name.startswith("__") or name == "_abc_impl" or hasattr(type(member), "__get__"))


@functools.lru_cache(maxsize=4096)
def _names(code: types.CodeType) -> frozenset[str]:
    return frozenset(code.co_names).union(*(_names(x) for x in code.co_consts if isinstance(x, types.CodeType)))


def named_globals(function: types.FunctionType) -> list[tuple[dict[str, Any], str, Any]]:
    """Each with its namespace and its name. The attributes that it names of the user's modules count too."""
    if is_trusted(function) and function.__globals__.get("__name__") == function.__module__:
        return []
    names, found, spaces = _names(function.__code__), [], [function.__globals__]
    for space in spaces:
        for name in names & space.keys():
            found.append((space, name, value := space[name]))
            if type(value) is types.ModuleType and not is_trusted(value) and all(x is not vars(value) for x in spaces):
                spaces.append(vars(value))
    return found

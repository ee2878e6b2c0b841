"""Iteration, which makes new numbers of an array's elements, and runs special methods from C."""

import collections
import gc
import itertools
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from adjoin.compiler.record import operations
from adjoin.compiler.record.python.calls import MISSING, bound, callee, lookup, unknown
from adjoin.compiler.record.python.reach import note_text
from adjoin.compiler.record.python.twins import is_rewritten
from adjoin.compiler.record.registry import handles, unread
from adjoin.compiler.record.sites import OWN
from adjoin.compiler.record.state import ACTIVE, IDLE

_CONTAINERS: list[Any] = [
    [],
    (),
    {},
    {}.keys(),
    {}.values(),
    {}.items(),
    set(),
    frozenset(),
    "",
    "é",
    b"",
    range(0),
    range(1 << 64),
]
_SAMPLES: list[Any] = [*_CONTAINERS, collections.deque(), collections.OrderedDict(), collections.OrderedDict().items()]
# These hand on objects that exist already. Those that wrap others were given iterators that are safe.
SAFE = frozenset(
    [
        *map(type, _SAMPLES),
        *(type(iter(each)) for each in _SAMPLES),
        *(type(reversed(each)) for each in _SAMPLES if hasattr(each, "__reversed__")),
        *(each for each in vars(itertools).values() if isinstance(each, type)),
        *(zip, enumerate, map, filter, type(iter(int, 0))),
        *(collections.defaultdict, types.MappingProxyType, type(collections.OrderedDict().keys())),
        type(collections.OrderedDict().values()),
    ]
)
CALLING = map, filter, itertools.starmap
PLAIN = SAFE - {str, *CALLING}
EARLIER = "it began before the derivative did"


@unread
def iterate(iterable: Any) -> Any:
    """The iterable, or one with the same items, that native code may go through."""
    cls = type(iterable)
    if cls in PLAIN or (tape := ACTIVE.tape) is IDLE:
        return iterable
    if cls is str and id(iterable) in tape.holders:
        note_text(tape, iterable)
    if cls in CALLING and any(map(_is_unrecorded, gc.get_referents(iterable))):
        return _Steps(unknown(cls.__next__, EARLIER), iterable)
    if cls in SAFE:
        return iterable
    if cls is np.ndarray:
        return elements(iterable) if iterable.ndim and iterable.dtype.kind in "fc" else iterable
    if cls is types.GeneratorType:
        return iterable if _is_seen(iterable.gi_code) else _Steps(unknown(cls.__next__, EARLIER), iterable)
    if (start := lookup(cls, "__iter__")) is MISSING:
        is_sequence = type(lookup(cls, "__getitem__")) is types.FunctionType
        return _by_position(iterable) if is_sequence else iterable
    if getattr(start, "__objclass__", None) in SAFE:
        return iterable
    iterator = bound(start, iterable)()
    if type(iterator) in SAFE or type(iterator) is types.GeneratorType or not hasattr(iterator, "__next__"):
        return iterate(iterator) if iterator is not iterable else iterable
    return _Steps(callee(lookup(type(iterator), "__next__")), iterator)


def _is_seen(code: types.CodeType) -> bool:
    return is_rewritten(code) or code.co_filename.startswith(OWN)


def _is_unrecorded(function: Any) -> bool:
    return type(function) is types.FunctionType and not _is_seen(function.__code__)


class _Steps:
    def __init__(self, step: Any, iterator: Any) -> None:
        self.step, self.iterator = step, iterator

    def __iter__(self) -> "_Steps":
        return self

    def __next__(self) -> Any:
        return self.step(self.iterator)

    def __getattr__(self, name: str) -> Any:
        """`yield from` asks for `send`, `throw` and `close`."""
        return callee(getattr(self.iterator, name))


def elements(array: Any) -> Iterator[Any]:
    """It may be written to on the way."""
    position = 0
    while position < len(array):
        yield operations.item(ACTIVE.tape, array, position)
        position += 1


def _by_position(sequence: Any) -> Iterator[Any]:
    get = bound(lookup(type(sequence), "__getitem__"), sequence)
    for position in itertools.count():
        try:
            found = get(position)
        except (IndexError, StopIteration):
            return
        yield found


@handles(vars(np.ndarray)["__iter__"])
def _array_iterator(array: Any) -> Iterator[Any]:
    """NumPy asks a subclass for each item."""
    if type(lookup(type(array), "__getitem__")) is types.FunctionType and array.ndim:
        return itertools.islice(_by_position(array), len(array))
    is_flat = array.ndim == 1 and array.dtype.kind in "fc"
    return elements(operations.bare(array)) if is_flat else (each for each in np.ndarray.__iter__(array))


def unpacked(value: Any, pattern: tuple[Any, ...]) -> Iterable[Any]:
    """For nested targets. If the items are too few or too many, Python will say so."""
    items = iterate(value)
    if not any(type(each) is tuple for each in pattern):
        return items  # type: ignore[no-any-return]
    found = list(items if "*" in pattern else itertools.islice(items, len(pattern) + 1))
    star = pattern.index("*") if "*" in pattern else len(pattern)
    for k, inner in enumerate(pattern):
        if type(inner) is tuple and len(found) >= len(pattern) - (star < len(pattern)):
            position = k if k < star else k - len(pattern)
            found[position] = unpacked(found[position], inner)
    return found


def each_unpacked(iterable: Any, pattern: tuple[Any, ...]) -> Iterator[Any]:
    if any(type(each) is tuple for each in pattern):
        return (unpacked(each, pattern) for each in iterate(iterable))
    return map(iterate, iterate(iterable))


def repeated(value: Any, count: int) -> tuple[Any, ...]:
    return (value,) * count


@unread
def mapping(value: Any) -> Any:
    """For `**`, which goes by `keys` unless it is given a dict that is iterated as dicts are."""
    cls = type(value)
    if lookup(cls, "__iter__") is vars(dict)["__iter__"] or (keys := lookup(cls, "keys")) is MISSING:
        return value
    get = bound(lookup(cls, "__getitem__"), value)
    return {key: get(key) for key in iterate(bound(keys, value)())}


@handles(iter)
def _iter(source: Any, /, *sentinel: Any) -> Any:
    if sentinel:
        return iter(callee(source), *sentinel)
    iterator = iter(iterate(source))
    return iterator.iterator if type(iterator) is _Steps else iterator


@handles(next)
def _next(iterator: Any, /, *default: Any) -> Any:
    cls = type(iterator)
    if cls in SAFE or cls is types.GeneratorType:
        return next(iterate(iterator), *default)
    step = lookup(cls, "__next__")
    return next(iterator if step is MISSING else _Steps(callee(step), iterator), *default)


@handles(types.GeneratorType.__next__)
def _advance(generator: Any) -> Any:
    return next(iterate(generator))


@handles(types.GeneratorType.send)
def _send(generator: Any, value: Any) -> Any:
    if iterate(generator) is generator:
        return generator.send(value)
    return unknown(types.GeneratorType.send, EARLIER)(generator, value)


@handles(reversed)
def _reversed(sequence: Any) -> Any:
    cls = type(sequence)
    if cls in SAFE or lookup(cls, "__getitem__") is MISSING and lookup(cls, "__reversed__") is MISSING:
        return (each for each in reversed(sequence)) if cls in (tuple, str) else reversed(sequence)
    if (own := lookup(cls, "__reversed__")) is not MISSING:
        return bound(own, sequence)()
    get = bound(lookup(cls, "__getitem__"), sequence)
    return map(get, range(len(sequence) - 1, -1, -1))

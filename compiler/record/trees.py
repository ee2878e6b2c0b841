"""The real numbers and arrays in an argument or a result, by their paths, and structures with others in their place."""

import collections
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from adjoin.compiler.record.operations import bare, is_inexact
from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.registry import unread
from adjoin.runtime import structures
from adjoin.runtime.errors import AdjoinError

Path = tuple[Any, ...]


class Labelled(NamedTuple):
    """For a class whose numbers come with labels."""

    parts: Callable[[Any], dict[Any, Any]]  # its arrays, by key
    assembled: Callable[[Any, dict[Any, Any]], Any]  # a new object like one, with other arrays
    aligned: Callable[[Any, Any], Any] = lambda value, like: value  # in another's order. Raises LookupError


LABELLED: dict[type, Labelled] = {}


def _labelled(value: Any) -> Labelled | None:
    if isinstance(value, np.ndarray):
        return Labelled(_fields, _with_fields) if value.dtype.names else None
    return next((LABELLED[base] for base in type(value).__mro__ if base in LABELLED), None)


def _fields(array: Any) -> dict[Any, Any]:
    return {name: np.asarray(array)[name] for name in array.dtype.names}


def _with_fields(like: Any, fields: dict[Any, Any]) -> Any:
    made = np.zeros_like(like)
    for name, field in fields.items():
        if field is not None:
            np.asarray(made)[name] = field
    return made


def children(value: Any) -> dict[Any, Any] | None:
    if is_inexact(value) or value is None or isinstance(value, (int, str)):
        return None
    if isinstance(value, dict):
        return dict(dict.items(value))
    if isinstance(value, (list, tuple, collections.deque)):
        return dict(zip(getattr(value, "_fields", range(len(value))), value))
    if kind := _labelled(value):
        found: dict[Any, Any] = callee(kind.parts)(value)
        return found
    return structures.children(value)


def _walk(value: Any, path: Path, around: tuple[int, ...]) -> Iterator[tuple[Path, Any]]:
    """A structure that is met inside itself counts as a leaf there."""
    if id(value) in around or (entries := children(value)) is None:
        yield path, value
    else:
        for key, child in entries.items():
            yield from _walk(child, (*path, key), (*around, id(value)))


@unread
def all_leaves(value: Any) -> dict[Path, Any]:
    return {(): value} if is_inexact(value) else dict(_walk(value, (), ()))


@unread
def leaves(value: Any) -> dict[Path, Any]:
    return {path: leaf for path, leaf in all_leaves(value).items() if is_inexact(leaf)}


@unread
def replaced(value: Any, new: Mapping[Path, Any], is_derivative: bool = False) -> Any:
    """Only the structures that lead to a new leaf are copied. In a derivative, all other leaves are None."""
    if () in new:
        return new[()]
    entries = children(value) if new or is_derivative and isinstance(value, (tuple, list, dict)) else None
    if entries is None:
        return None if is_derivative else value
    below: dict[Any, dict[Path, Any]] = {}
    for path, leaf in new.items():
        below.setdefault(path[0], {})[path[1:]] = leaf
    entries = {key: replaced(x, below.get(key, {}), is_derivative) for key, x in entries.items()}
    if isinstance(value, tuple):
        return tuple.__new__(type(value), entries.values())
    if isinstance(value, (dict, list, collections.deque)):
        made = copy.copy(value)
        base: Any = next(cls for cls in (dict, list, collections.deque) if isinstance(value, cls))
        for key, child in entries.items():
            base.__setitem__(made, key, child)
        return made
    if kind := _labelled(value):
        return callee(kind.assembled)(value, entries)
    cls: Any = structures.class_of(value)
    made = object.__new__(cls) if structures.is_instance(value) and cls.__module__ != "types" else cls()
    for key, child in entries.items():
        object.__setattr__(made, key, child)
    return made


@unread
def part(value: Any, like: Any, path: Path) -> Any:
    """What a tangent or a cotangent has where the structure `like` has this path. Raises LookupError."""
    for key in path:
        if isinstance(value, (tuple, list)) and isinstance(like, (tuple, list)) and len(value) != len(like):
            raise LookupError(key)
        if (kind := _labelled(like)) and _labelled(value):
            if type(like) is not type(value) and not isinstance(like, (type(value), np.ndarray)):
                raise LookupError(key)
            value = callee(kind.aligned)(value, like)
        entries, expected = children(value), children(like) or {}
        if entries is None and _labelled(like) and isinstance(value, np.ndarray):  # the numbers, without their labels
            entries = dict(zip(expected, [value] if value.shape == np.shape(expected[key]) else value.T))
        elif isinstance(value, (tuple, list)) and isinstance(like, (tuple, list)):
            entries = dict(zip(expected, value))
        value, like = (entries or {})[key], expected[key]
    return _numbers(value, like)


def _numbers(seed: Any, like: Any) -> Any:
    """Of a tangent or a cotangent whose class may say more than its memory does."""
    if type(seed) is np.ndarray or not isinstance(seed, np.ndarray):
        return seed
    if isinstance(seed, np.ma.MaskedArray):
        is_alike = seed.shape == np.shape(like) and not np.any(seed.mask & ~np.ma.getmaskarray(like))
        return bare(callee(seed.filled)(0)) if is_alike else seed
    for name in ("unit", "units"):
        if hasattr(seed, name) and hasattr(like, name) and getattr(seed, name) != getattr(like, name):
            given, wanted = getattr(seed, name), getattr(like, name)
            raise AdjoinError(f"a derivative is given in {given}, for numbers that are in {wanted}.\nConvert it.")
    return bare(seed)


def is_scalar(value: Any) -> bool:
    """Whether it is one real number, with or without labels."""
    if is_labelled(value) and getattr(value, "ndim", None) == 0:
        found = list(all_leaves(value).values())
        return len(found) == 1 and is_scalar(found[0])
    return is_inexact(value) and not np.ndim(value) and not np.iscomplexobj(value)


def is_labelled(value: Any) -> bool:
    return _labelled(value) is not None


def blocks(value: Any, new: Mapping[Path, Any]) -> Any:
    """As a derivative, for leaves of other shapes. Labels do not fit those, and give way to a dict or an array."""
    if () in new or not new or (entries := children(value)) is None:
        return new.get(())
    below = {key: {path[1:]: x for path, x in new.items() if path[0] == key} for key in entries}
    found = {key: blocks(entries[key], part) for key, part in below.items()}
    if is_labelled(value):
        return found if len(found) > 1 else next(iter(found.values()))
    return replaced(value, {(key,): x for key, x in found.items()})

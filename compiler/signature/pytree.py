"""The leaves of a structure by their paths, and its real ones as one vector."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from adjoin.compiler.library.python.flatten import joined, split
from adjoin.runtime import structures
from adjoin.runtime.foreign import unmasked
from adjoin.runtime.placement import derived, is_array, on_host

T = TypeVar("T")
Path = tuple[Any, ...]  # keys, positions and the names of fields


def leaves(value: Any, wanted: Callable[[Any], bool] = structures.is_real) -> dict[Path, Any]:
    """An array that is there twice counts twice, as it does in a gradient."""

    def walk(value: Any, path: Path, around: tuple[int, ...]) -> Iterator[tuple[Path, Any]]:
        if wanted(value):
            yield path, value
        elif id(value) not in around:
            for key, child in (structures.children(value) or {}).items():
                yield from walk(child, (*path, key), (*around, id(value)))

    return dict(walk(value, (), ()))


def replaced(value: Any, new: Mapping[Path, Any]) -> Any:
    """Only the structures that lead to a new leaf are copied."""
    if () in new or not new:
        return new.get((), value)
    below: dict[Any, dict[Path, Any]] = {}
    for path, leaf in new.items():
        below.setdefault(path[0], {})[path[1:]] = leaf
    children = {key: replaced(x, below.get(key, {})) for key, x in (structures.children(value) or {}).items()}
    if isinstance(value, tuple):
        return tuple.__new__(type(value), children.values())
    result = structures.blank(value)
    for key, child in children.items():
        structures.set_child(result, key, child)
    return result


def as_real(value: Any) -> Any:
    """Integers that are differentiated directly, or that stand in lists among floats, are taken as real."""
    if isinstance(value, (int, np.integer)) and not isinstance(value, bool):
        return float(value) if isinstance(value, int) else np.float64(value)
    if structures.numbers_in(value):
        return structures.as_floats(value)
    if is_array(value) and value.dtype.kind in "iu":
        return derived(value, lambda _, x: x.astype(np.float64))
    lists = leaves(value, structures.is_real_list).items()
    return replaced(value, {path: structures.as_floats(x) for path, x in lists if leaves(x, _is_whole)})


def _is_whole(value: Any) -> bool:
    return isinstance(value, (int, np.integer))


def vector_of(numbers: Sequence[Any]) -> NDArray[np.float64]:
    vector: NDArray[np.float64] = joined(tuple(on_host(unmasked(x, "a part of this structure")) for x in numbers))
    return vector


def unflatten(like: T, vector: ArrayLike) -> T:
    """A structure like the first, whose real leaves hold the numbers of the vector."""
    old, vector = leaves(like), unmasked(vector, "this vector")
    result: T = replaced(like, dict(zip(old, map(_like, old.values(), split(vector, tuple(old.values()))))))
    return result


def _like(leaf: Any, numbers: NDArray[Any]) -> Any:
    def filled(xp: Any, old: Any) -> Any:
        new = xp.empty_like(old)  # in the same memory order
        new[...] = xp.asarray(numbers)
        return new

    return derived(leaf, filled) if is_array(leaf) else type(leaf)(numbers[()])


def flatten(x: T) -> tuple[NDArray[np.float64], Callable[[ArrayLike], T]]:
    """Turn a structure into one vector, as an optimiser wants it.

    A gradient flattens in the same order as its argument. Both functions can be called in differentiated code.

    Parameters
    ----------
    x
        Numbers and arrays, in any tuples, lists, dicts and instances.

    Returns
    -------
    vector, unflatten
        The real numbers as float64, and a function that builds the structure from such a vector.

    Examples
    --------
    >>> vector, unflatten = adjoin.flatten({"k": 1.0, "u": np.array([2.0, 3.0])})
    >>> unflatten(2 * vector)
    {'k': 2.0, 'u': array([4., 6.])}
    """
    real = leaves(x := as_real(x))
    vector = vector_of(list(real.values()))
    return vector, functools.partial(unflatten, unflatten(x, vector))

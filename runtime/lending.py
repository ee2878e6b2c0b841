"""The copies that the interpreter is given, made so that it cannot tell them from the originals."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from adjoin.runtime.structures import children, set_child, span


def mirrored(arrays: Mapping[int, Any]) -> dict[int, Any]:
    """Copies of those that overlap, by the same keys, which overlap alike. Those that coincide become one array."""
    copies = dict[int, Any]()
    for keys in _overlapping(arrays):
        flat, places = span([arrays[key] for key in keys])
        memory, made = np.empty_like(flat), dict[Any, Any]()
        for key, place in zip(keys, places):
            view = arrays[key]
            if place not in made:
                made[place] = np.lib.stride_tricks.as_strided(memory[place[0] :], view.shape, view.strides)
                made[place][...] = view
            copies[key] = made[place]
    return copies


def _overlapping(arrays: Mapping[int, Any]) -> list[list[int]]:
    """The keys of each group of arrays whose ranges of addresses meet."""
    groups, end = list[list[int]](), 0
    for (low, high), key in sorted((byte_bounds(array), key) for key, array in arrays.items() if array.size):
        if low >= end:
            groups.append([])
        groups[-1].append(key)
        end = max(end, high)
    return [group for group in groups if len(group) > 1]


def contents(structure: Any) -> dict[Any, Any]:
    return dict(enumerate(structure)) if isinstance(structure, deque) else children(structure) or {}


def empty(structure: Any) -> None:
    if isinstance(structure, (list, deque, dict)):
        structure.clear()
        return
    for name in contents(structure):
        object.__delattr__(structure, name)


def refill(structure: Any, source: Any) -> None:
    """Give an empty list, dict or instance the contents of another."""
    if isinstance(structure, (list, deque)):
        structure.extend(source)
        return
    for key, child in contents(source).items():
        set_child(structure, key, child)

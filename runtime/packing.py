"""Turns a long typed list or dict of Numba's into a few arrays, so that one compiled function serves any length."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def joined(items: Iterable[Any], dtype: str) -> NDArray[Any]:
    """The elements of these arrays or lists of numbers, one after another."""
    rows = (item.ravel() if isinstance(item, np.ndarray) else np.fromiter(item, dtype) for item in items)
    return np.concatenate([np.zeros(0, dtype), *rows])


def places(items: Iterable[Any], rank: int) -> NDArray[np.int64]:
    """A row for each item: where it starts in `joined`, and then its shape."""
    rows, start = [], 0
    for item in items:
        shape = item.shape if isinstance(item, np.ndarray) else (len(item),)
        rows.append((start, *shape))
        start += math.prod(shape)
    return np.array(rows, np.int64).reshape(len(rows), 1 + rank)


def key_order(entries: Iterable[int]) -> NDArray[np.int64]:
    """The positions of a dict's keys, from the least key to the greatest."""
    return np.argsort(np.fromiter(entries, np.int64))

"""Numbers and arrays as one real vector, for `adjoin.flatten`. This runs as it is, and is traced too."""

import math
from typing import Any

import numpy as np


def joined(leaves: tuple[Any, ...]) -> Any:
    """A complex leaf gives its real parts, and then its imaginary ones."""
    parts: tuple[Any, ...] = (np.zeros(0),)
    for leaf in leaves:
        flat = np.ravel(leaf)
        parts += (flat.real, flat.imag) if np.iscomplexobj(flat) else (flat,)
    return np.concatenate(parts).astype(np.float64)


def split(vector: Any, leaves: tuple[Any, ...]) -> tuple[Any, ...]:
    """The inverse of `joined`: an array with the shape of each leaf."""
    vector, needed = np.asarray(vector), 0
    for leaf in leaves:
        needed += math.prod(np.shape(leaf)) * (2 if np.iscomplexobj(leaf) else 1)
    if vector.ndim != 1 or vector.size != needed or np.iscomplexobj(vector):
        raise ValueError(f"unflatten needs a real vector of {needed} numbers, not {vector.dtype} {vector.shape}")
    pieces: tuple[Any, ...] = ()
    start = 0
    for leaf in leaves:
        size = math.prod(np.shape(leaf))
        piece, start = vector[start : start + size], start + size
        if np.iscomplexobj(leaf):
            piece, start = piece + 1j * vector[start : start + size], start + size
        pieces += (piece.reshape(np.shape(leaf)),)
    return pieces


def reals_in(value: Any) -> tuple[Any, ...]:
    """The real and complex numbers and arrays in a result, in order."""
    found: tuple[Any, ...] = ()
    if isinstance(value, dict):
        for key in value:
            found += reals_in(value[key])
    elif isinstance(value, (tuple, list)):
        for item in value:
            found += reals_in(item)
    elif isinstance(value, np.ndarray):
        found = (value,) if value.dtype.kind in "fc" else ()
    elif isinstance(value, (float, complex, np.inexact)):
        found = (value,)
    elif value is not None and not isinstance(value, (int, str, np.generic)):
        raise TypeError("the result is not made of numbers and arrays")
    return found

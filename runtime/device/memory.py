"""`runtime.codegen.arrays` and the tape's arena, on device memory. CuPy's pool keeps freed memory for the next call."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from adjoin.runtime.codegen.arrays import Shape
from adjoin.runtime.device.machine import allocating, current
from adjoin.runtime.tape import Tape, counted


@allocating
def empty(shape: Shape, dtype: DTypeLike = np.float64) -> Any:
    return current().xp.empty(shape, dtype)


@allocating
def zeros(shape: Shape, dtype: DTypeLike = np.float64) -> Any:
    return current().xp.zeros(shape, dtype)


def nothing(shape: Shape, dtype: DTypeLike = np.float64) -> Any:
    """Stands in for an array on a path where it is never used."""
    return empty(shape, dtype)


def reserve(tape: Tape, shape: Shape, dtype: DTypeLike = np.float64) -> Any:
    """It lives for as long as the tape refers to it."""
    return empty(counted(tape, shape, dtype), dtype)


def reserve_zeros(tape: Tape, shape: Shape, dtype: DTypeLike = np.float64) -> Any:
    return zeros(counted(tape, shape, dtype), dtype)


def view(base: Any, origin: Shape, shape: Shape, *moves: Shape) -> Any:
    """The view that starts at `base[origin]`; one step along its axis k adds `moves[k]` to the index in `base`."""
    if 0 in shape:
        return empty(shape, base.dtype)
    corner = base[(*(slice(start, None) for start in origin), ...)]
    strides = [int(sum(step * stride for step, stride in zip(move, base.strides))) for move in moves]
    return current().xp.lib.stride_tricks.as_strided(corner, shape, strides)

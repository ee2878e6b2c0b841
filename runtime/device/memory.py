"""`runtime.codegen.arrays` and the tape's arena, on device memory. CuPy's pool keeps freed memory for the next call."""

from operator import mul
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from adjoin.runtime.codegen import arrays
from adjoin.runtime.codegen.arrays import Shape
from adjoin.runtime.device.machine import Gpu, allocating, current, queue, thread
from adjoin.runtime.tape import Tape, counted


@allocating
def empty(shape: Shape, dtype: DTypeLike = np.float64) -> Any:
    array = current().xp.empty(shape, dtype)
    if (recording := thread.recording) is not None:
        recording.allocate(array.nbytes)
    return array


def zeros(shape: Shape, dtype: DTypeLike = np.float64) -> Any:
    array = empty(shape, dtype)
    clear(array)
    return array


def clear(array: Any) -> None:
    if type(array) is np.ndarray or array._c_contiguous:
        queue(current().clear, array)
    else:
        _assign(array, 0)


def copy_to(source: Any, target: Any) -> None:
    """Both are of one shape and type, and they do not overlap."""
    if type(target) is np.ndarray or source._c_contiguous and target._c_contiguous:
        queue(current().copy, source, target)
    else:
        _assign(target, source)


def _assign(target: Any, source: Any) -> None:
    target[...] = source
    _note_unseen_work()


def reshape(base: Any, shape: Shape) -> Any:
    if type(base) is not np.ndarray and not base._c_contiguous:  # CuPy may make a copy
        _note_unseen_work()
    return base.reshape(shape)


def _note_unseen_work() -> None:
    """Of a kernel of CuPy's, which a recording does not see."""
    if (recording := thread.recording) is not None:
        recording.give_up()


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
    machine, strides = current(), base.strides
    if not isinstance(machine, Gpu):
        return arrays.view(base, origin, shape, *moves)
    steps = [sum(map(mul, move, strides)) for move in moves]
    return machine.view(base, int(sum(map(mul, origin, strides))), shape, steps)

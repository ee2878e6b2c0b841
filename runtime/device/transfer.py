"""Between device memory, the host, and the kinds of array that users have."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adjoin.runtime.device.machine import allocating, current, thread
from adjoin.runtime.device.memory import copy_to, empty
from adjoin.runtime.placement import is_device_array, is_numba_array


@allocating
def to_device(array: Any) -> Any:
    """A C-ordered copy of a host array."""
    return current().xp.array(array, order="C")


def resident(array: Any) -> Any:
    """Any array as device memory, which is a copy only if it is not there yet."""
    if is_device_array(array):
        return current().adopt(array)
    return array if current().xp is np else to_device(array)


def to_host(array: Any) -> NDArray[Any]:
    """A copy, once the work that is queued has been done."""
    machine = current()
    return machine.download(machine.adopt(array)) if is_device_array(array) else np.array(array)


def fetch(cell: Any) -> Any:
    """The NumPy scalar in an array of one element."""
    if type(cell) is np.ndarray:
        return cell.flat[0]
    found = to_host(cell)
    if (recording := thread.recording) is not None:
        recording.reads.append((cell, found.tobytes()))
    return found.flat[0]


@allocating
def cell(value: Any) -> Any:
    """An array of shape (1,) that holds a host number."""
    filled = current().xp.full((1,), value, np.result_type(value))
    if thread.recording is None:
        return filled
    copy = empty((1,), filled.dtype)  # a graph has no step that fills, so it copies from one that nothing changes
    copy_to(filled, copy)
    return copy


@allocating
def derived(array: Any, make: Callable[[Any, Any], Any]) -> Any:
    """`make(xp, memory)` of a user's device array, as the same kind of array."""
    machine = current()
    result = make(machine.xp, machine.adopt(array))
    return machine.as_numba(result) if is_numba_array(array) else result

"""Lets compiled code read arrays that are mapped from files, or are read-only, where they are."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray


class _Memory:
    """An array's memory, said to be writable. It keeps the array alive."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array
        interface = array.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def for_reading(array: NDArray[Any]) -> NDArray[Any]:
    """A plain array, for code that never writes to it or hands it out. To Numba, a read-only one is another type."""
    return np.asarray(array if array.flags.writeable else _Memory(array))


def is_immutable(value: Any) -> bool:
    """Whether it is an array over bytes, or over a file that is mapped for reading.

    The flag alone does not tell: its owner may set it again, and other views of the memory have flags of their own.
    """
    if not isinstance(value, np.ndarray):
        return False
    while isinstance(value, (np.ndarray, memoryview)):
        value = value.base if isinstance(value, np.ndarray) else value.obj
    return type(value) is bytes or isinstance(value, mmap.mmap) and memoryview(value).readonly

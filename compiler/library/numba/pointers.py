"""Pointers to the elements of arrays, as callbacks take them."""

from typing import Any

import numba
import numpy as np

from adjoin.compiler.library.base.common import as_shape, size_of
from adjoin.compiler.library.base.core import allocate, refuse
from adjoin.compiler.library.base.registry import attribute, implements
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.numpy.addresses import order_of


class Pointer(Model):
    """Stands for `array.ctypes` too, and for the address in that."""

    def __init__(self, elements: Any) -> None:
        self._elements = elements

    @property
    def data(self) -> Any:
        return self

    def data_as(self, kind: Any) -> Any:
        """The callback's own signature says how it is read."""
        return self

    def __getitem__(self, index: Any) -> Any:
        return self._elements[_not_negative(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._elements[_not_negative(index)] = value


def _not_negative(index: Any) -> Any:
    if index < 0:
        raise IndexError("this is before the array that the pointer is to")
    return index


@attribute("ctypes")
def pointer_to(array: Any) -> Any:
    return Pointer((array if order_of(array) == "C" else array.T).reshape(-1))


def require_type(pointer: Any, kind: Any) -> None:
    if pointer._elements.dtype != allocate((0,), kind).dtype:
        refuse("this reads the bytes of an array as numbers of another type", "Convert the array with astype.")


@implements(numba.carray)
def carray(ptr: Any, shape: Any, dtype: Any = None) -> Any:
    if not isinstance(ptr, Pointer):
        refuse("what this pointer points to is not known", "Pass an array's `.ctypes`.")
    if dtype is not None:
        require_type(ptr, dtype)
    extents = as_shape(shape)
    return ptr._elements[: size_of(extents)].reshape(extents)


@implements(numba.farray)
def farray(ptr: Any, shape: Any, dtype: Any = None) -> Any:
    return np.transpose(carray(ptr, as_shape(shape)[::-1], dtype))

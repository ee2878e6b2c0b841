"""Pointers to the elements of arrays, as callbacks take them."""

from typing import Any

import numba
import numpy as np

from adjoin.compiler.library.base.common import as_shape, size_of
from adjoin.compiler.library.base.core import allocate, intrinsic, refuse
from adjoin.compiler.library.base.registry import attribute, implements
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.numpy.addresses import order_of


class Address(Model):
    """Stands for `array.ctypes`, and for what is made of that. Only a callback's signature says how it is read."""

    def __init__(self, elements: Any) -> None:
        self._elements = elements

    @property
    def data(self) -> Any:
        return self

    @intrinsic
    def data_as(self, kind: Any) -> Any:
        """The same address. It is not traced, since `kind` is an object of the interpreter's."""


class Pointer(Address):
    def __getitem__(self, index: Any) -> Any:
        return self._elements[_not_negative(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._elements[_not_negative(index)] = value


def _not_negative(index: Any) -> Any:
    if index < 0:
        raise IndexError("this is before the array that the pointer is to")
    return index


@attribute("ctypes")
def address_of(array: Any) -> Any:
    return Address((array if order_of(array) == "C" else array.T).reshape(-1))


def typed(address: Any, kind: Any) -> Any:
    if address._elements.dtype != allocate((0,), kind).dtype:
        refuse("this reads the bytes of an array as numbers of another type", "Convert the array with astype.")
    return Pointer(address._elements)


@implements(numba.carray)
def carray(ptr: Any, shape: Any, dtype: Any = None) -> Any:
    if isinstance(ptr, Address) and dtype is not None:
        ptr = typed(ptr, dtype)
    if not isinstance(ptr, Pointer):
        refuse("what this pointer points to is not known", "Pass an array's `.ctypes`, and give the dtype.")
    extents = as_shape(shape)
    return ptr._elements[: size_of(extents)].reshape(extents)


@implements(numba.farray)
def farray(ptr: Any, shape: Any, dtype: Any = None) -> Any:
    return np.transpose(carray(ptr, as_shape(shape)[::-1], dtype))

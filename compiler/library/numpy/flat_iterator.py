"""What an array's `.flat` gives: an iterator over its elements in C order, which can also be indexed."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import size_of
from adjoin.compiler.library.base.core import at, is_c_ordered, primitive
from adjoin.compiler.library.base.registry import attribute
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.numpy.selection import index_array


def _unravelled(places: Any, shape: Any) -> Any:
    """For one position in C order or an array of them, which are in range and not negative."""
    return tuple([places // max(size_of(shape[k + 1 :]), 1) % max(extent, 1) for k, extent in enumerate(shape)])


class FlatIterator(Model):
    def __init__(self, array: Any) -> None:
        self._array = np.atleast_1d(array)
        if array.ndim > 1 and is_c_ordered(array):
            self._array = array.ravel()
        self._started = False
        self._elements = self._from_the_start()

    def _real_class(self) -> Any:
        return np.flatiter

    def _from_the_start(self) -> Any:
        a = self._array
        return iter(a) if a.ndim == 1 else (at(a, _unravelled(k, a.shape)) for k in range(a.size))

    def _rewind(self) -> None:
        """A subscript does this, in NumPy."""
        if self._started:
            self._started = False
            self._elements = self._from_the_start()

    def _subscript(self, key: Any) -> Any:
        """The array's subscript for one of `.flat`."""
        a, size = self._array, self._array.size
        if isinstance(key, tuple) and len(key) == 1:
            key = key[0]
        if isinstance(key, tuple) or key is None:
            raise IndexError("a flat iterator has one dimension")
        if a.ndim == 1:
            return key
        if isinstance(key, (int, np.integer)):
            if not -size <= int(key) < size:
                raise IndexError("index is out of bounds")
            return _unravelled(primitive("wrap", int(key), size), a.shape)
        return _unravelled(np.arange(size)[key if key is ... or isinstance(key, slice) else index_array(key)], a.shape)

    def __iter__(self) -> Any:
        self._started = True
        return self._elements

    def __len__(self) -> Any:
        return self._array.size

    def __array__(self) -> Any:
        return self._array.ravel()

    def copy(self) -> Any:
        return self._array.flatten()

    def __getitem__(self, key: Any) -> Any:
        self._rewind()
        return self._array[self._subscript(key)].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        self._rewind()
        subscript = self._subscript(key)
        if np.isscalar(value) or np.isscalar(key):
            self._array[subscript] = value
        elif np.size(value):
            # The values are not broadcast: they are repeated, or cut short.
            self._array[subscript] = np.resize(np.asarray(value), self._array[subscript].shape)

    def __eq__(self, other: Any) -> Any:
        return self.__array__() == other

    def __ne__(self, other: Any) -> Any:
        return self.__array__() != other

    def __lt__(self, other: Any) -> Any:
        return self.__array__() < other

    def __le__(self, other: Any) -> Any:
        return self.__array__() <= other

    def __gt__(self, other: Any) -> Any:
        return self.__array__() > other

    def __ge__(self, other: Any) -> Any:
        return self.__array__() >= other


@attribute("flat")
def flat(a: Any) -> Any:
    return FlatIterator(np.asarray(a))

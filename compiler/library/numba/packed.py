"""Long typed lists and dicts from outside that are only read, in the arrays that `runtime.packing` makes of them."""

from typing import Any, NoReturn

from numba import typed

from adjoin.compiler.library.base.common import size_of
from adjoin.compiler.library.base.core import intrinsic, reshaped, view
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.numba.records import in_numba


@intrinsic
def unpack() -> NoReturn:  # type: ignore[empty-body]
    """Starts the trace again, with each item of these containers as an input of its own."""


class Packed(Model):
    _is_sequence = True

    def _real_class(self) -> Any:
        return typed.List

    def _get_attribute(self, name: str) -> Any:
        unpack()

    def __setitem__(self, index: Any, value: Any) -> None:
        unpack()

    def __delitem__(self, index: Any) -> None:
        unpack()

    def __len__(self) -> int:
        raise NotImplementedError

    def __bool__(self) -> bool:
        return len(self) > 0


class Numbers(Packed):
    def __init__(self, elements: Any) -> None:
        self._elements = elements

    def __len__(self) -> int:
        return len(self._elements)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            unpack()
        return self._elements[index] if in_numba() else self._elements[index].item()


class Rows(Packed):
    """A list of arrays or, with `_holds_lists`, of lists of numbers."""

    _elements: Any
    _places: Any
    _rank: int
    _holds_lists: bool

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            unpack()
        place = self._places[index]
        shape = tuple([max(int(place[axis]), 0) for axis in tuple(range(1, self._rank + 1))])
        row = reshaped(view(self._elements, (place[0],), (size_of(shape),), ((1,),)), shape)
        return Numbers(row) if self._holds_lists else row


class Table(Packed):
    """A dict from integers to numbers, which is searched by bisection."""

    _keys: Any
    _values: Any
    _order: Any

    def _real_class(self) -> Any:
        return typed.Dict

    def _position(self, key: Any) -> Any:
        """-1 if there is no such key."""
        low, high = 0, len(self._order)
        while low < high:
            middle = (low + high) // 2
            if self._keys[self._order[middle]] < key:
                low = middle + 1
            else:
                high = middle
        return self._order[low] if low < len(self._order) and self._keys[self._order[low]] == key else -1

    def __len__(self) -> int:
        return len(self._order)

    def __contains__(self, key: Any) -> Any:
        return self._position(key) >= 0

    def __getitem__(self, key: Any) -> Any:
        if (position := self._position(key)) < 0:
            raise KeyError("the dict has no such key")
        return self.values()[position]

    def get(self, key: Any, default: Any = None) -> Any:
        position = self._position(key)
        return self.values()[position] if position >= 0 else default

    def __iter__(self) -> Any:
        return iter(self.keys())

    def keys(self) -> Any:
        return Numbers(self._keys)

    def values(self) -> Any:
        return Numbers(self._values)

    def items(self) -> Any:
        return zip(self.keys(), self.values())

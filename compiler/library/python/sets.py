"""A set of instances, as a list in which none occurs twice. A long one also has a hash table."""

from typing import Any

from adjoin.compiler.library.base.core import intrinsic, is_sized, refuse
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.python.builtins import matches

SHORT = 16  # members that are searched one by one
MODULUS = 2**31 - 1


@intrinsic
def hash_code(item: Any) -> Any:
    """An integer that equal members share: an instance's number, and zero for all else."""


def _code(item: Any) -> Any:
    """Instances are numbered in sequence, so their codes are scattered."""
    if not isinstance(item, tuple):
        return hash_code(item) % MODULUS * 1_327_217_885 % MODULUS
    code = 0
    for part in item:
        code = (code * 48_271 + _code(part)) % MODULUS
    return code


def _members(other: Any) -> Any:
    if not isinstance(other, (Members, frozenset)):
        refuse("a set of instances can be combined only with another such set", "Use its methods.")
    return other


class Members(Model):
    """`_slots` has positions in `items`, or -1, and is probed linearly. A position may be out of date."""

    def __init__(self, iterable: Any) -> None:
        self.items: list[Any] = []
        self._slots: list[int] = []
        self._used = 0
        self.update(iterable)

    def _real_class(self) -> Any:
        return set

    def __len__(self) -> Any:
        return len(self.items)

    def __bool__(self) -> Any:
        return len(self.items) > 0

    def __iter__(self) -> Any:
        return iter(self.items)

    def __contains__(self, item: Any) -> Any:
        return self._position(item) >= 0

    def _position(self, item: Any) -> Any:
        """-1 if it is no member."""
        if is_sized(self.items) or len(self._slots) == 0:
            return self._searched(item)
        return self._probed(item)

    def _searched(self, item: Any) -> Any:
        for position, each in enumerate(self.items):
            if matches(each, item):
                return position
        return -1

    def _probed(self, item: Any) -> Any:
        slot = _code(item) % len(self._slots)
        while (position := self._slots[slot]) >= 0:
            if position < len(self.items) and matches(self.items[position], item):
                break
            slot = (slot + 1) % len(self._slots)
        return position

    def _enter(self, position: Any) -> None:
        """Puts the member that has come to this position in the table, which is made anew when half full."""
        if is_sized(self.items) or len(self.items) <= SHORT and len(self._slots) == 0:
            return
        first, stop = position, position + 1
        if 2 * self._used >= len(self._slots):
            self._slots, self._used = [-1] * (4 * len(self.items) + 1), 0
            first, stop = 0, len(self.items)
        for k in range(first, stop):
            slot = _code(self.items[k]) % len(self._slots)
            while self._slots[slot] >= 0 and self._slots[slot] != k:
                slot = (slot + 1) % len(self._slots)
            self._slots[slot] = k
            self._used += 1

    def add(self, item: Any, /) -> None:
        if item not in self:
            self.items.append(item)
            self._enter(len(self.items) - 1)

    def discard(self, item: Any, /) -> None:
        if (position := self._position(item)) >= 0:
            last = self.items.pop()
            if position < len(self.items):
                self.items[position] = last
                self._enter(position)

    def remove(self, item: Any, /) -> None:
        if item not in self:
            raise KeyError("the set has no such member")
        self.discard(item)

    def pop(self) -> Any:
        if len(self.items) == 0:
            raise KeyError("pop from an empty set")
        return self.items.pop()

    def clear(self) -> None:
        self.items.clear()

    def copy(self) -> Any:
        return Members(self.items)

    def update(self, *others: Any) -> None:
        for other in others:
            for item in list(other):
                self.add(item)

    def difference_update(self, other: Any, /) -> None:
        for item in list(other):
            self.discard(item)

    def union(self, *others: Any) -> Any:
        result = self.copy()
        result.update(*others)
        return result

    def intersection(self, other: Any, /) -> Any:
        return Members([item for item in other if item in self])

    def difference(self, other: Any, /) -> Any:
        others = Members(other)
        return Members([item for item in self.items if item not in others])

    def isdisjoint(self, other: Any, /) -> Any:
        return not any(item in self for item in other)

    def issubset(self, other: Any, /) -> Any:
        return not self.difference(other)

    def issuperset(self, other: Any, /) -> Any:
        return all(item in self for item in other)

    def __or__(self, other: Any) -> Any:
        return self.union(_members(other))

    def __and__(self, other: Any) -> Any:
        return self.intersection(_members(other))

    def __sub__(self, other: Any) -> Any:
        return self.difference(_members(other))

    def __ior__(self, other: Any) -> Any:
        self.update(_members(other))
        return self

    def __isub__(self, other: Any) -> Any:
        self.difference_update(_members(other))
        return self

    def __iand__(self, other: Any) -> Any:
        self.difference_update(self - other)
        return self

    def __le__(self, other: Any) -> Any:
        return self.issubset(_members(other))

    def __ge__(self, other: Any) -> Any:
        return self.issuperset(_members(other))

    def __eq__(self, other: Any) -> Any:
        return self <= other and self >= other

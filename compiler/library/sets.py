"""A set of instances, as a list in which none occurs twice."""

from typing import Any

from adjoin.compiler.library.core import refuse
from adjoin.compiler.library.models import Model


def _members(other: Any) -> Any:
    if not isinstance(other, (Members, frozenset)):
        refuse("a set of instances can be combined only with another such set", "Use its methods.")
    return other


class Members(Model):
    def __init__(self, iterable: Any) -> None:
        self.items: list[Any] = []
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
        return item in self.items

    def add(self, item: Any, /) -> None:
        if item not in self.items:
            self.items.append(item)

    def discard(self, item: Any, /) -> None:
        if item in self.items:
            self.items.remove(item)

    def remove(self, item: Any, /) -> None:
        if item not in self.items:
            raise KeyError("the set has no such member")
        self.items.remove(item)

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
        return Members([item for item in other if item in self.items])

    def difference(self, other: Any, /) -> Any:
        others = list(other)
        return Members([item for item in self.items if item not in others])

    def isdisjoint(self, other: Any, /) -> Any:
        return not any(item in self.items for item in other)

    def issubset(self, other: Any, /) -> Any:
        return not self.difference(other)

    def issuperset(self, other: Any, /) -> Any:
        return all(item in self.items for item in other)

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

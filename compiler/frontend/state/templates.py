"""Templates: what several abstract values have in common, with holes for the IR values in which they differ."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from adjoin.compiler.frontend.state.values import Conflict, Object, same
from adjoin.compiler.ir.nodes import Value
from adjoin.compiler.ir.types import BOOL, INT, Type, array_type


@dataclass(frozen=True)
class Empty:
    """No value has been seen yet."""


@dataclass(frozen=True, eq=False)
class Fixed:
    """Always this value. `state` has its objects' contents."""

    value: Any
    state: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and same(self.value, other.value)


@dataclass(frozen=True)
class Hole:
    """A number or an array. `shape` has the extents that never change.

    `kinds` and `joins` are those of a widened number. A `counter` is a Python integer that stays far from overflow.
    """

    type: Type
    weak: bool = False
    order: str = "C"
    shape: tuple[Value | None, ...] = ()
    kinds: frozenset[tuple[Type, bool]] = frozenset()
    joins: frozenset[Any] = frozenset()
    counter: bool = False


@dataclass(frozen=True)
class Group:
    """An immutable composite."""

    kind: Hashable
    parts: tuple["Template", ...]


@dataclass(frozen=True)
class Copy:
    """One of several objects of a class."""

    like: Object = field(compare=False)
    tokens: frozenset[int]
    entries: dict[Hashable, "Template"]


@dataclass(frozen=True)
class Option:
    inner: "Template"
    absent: Any


@dataclass(frozen=True)
class Among:
    """Values of different `sorts`, told apart by an integer."""

    options: tuple["Template", ...]
    sorts: tuple[Any, ...]


@dataclass(frozen=True)
class Column:
    """The contents of a list whose length varies. A `two_ended` one also has the place where it starts."""

    element: "Template"
    two_ended: bool = False


@dataclass(frozen=True)
class Clash:
    """Values with nothing in common. `grows` marks a number that became an array, or a sum of instances."""

    conflict: Conflict
    grows: bool = False


Template = Empty | Fixed | Hole | Group | Copy | Option | Among | Column | Clash
EMPTY = Empty()


def holes(template: Template) -> list[Hole]:
    match template:
        case Hole():
            return [template]
        case Group():
            return [hole for part in template.parts for hole in holes(part)]
        case Copy():
            return [hole for part in template.entries.values() for hole in holes(part)]
        case Option():
            return [Hole(BOOL), *holes(template.inner)]
        case Among():
            return [Hole(INT), *(hole for option in template.options for hole in holes(option))]
        case Column():
            counts = [Hole(INT), Hole(INT)] if template.two_ended else [Hole(INT)]
            return [*counts, *(Hole(column_type(hole), shape=(None,)) for hole in holes(template.element))]
    return []


def column_type(hole: Hole) -> Type:
    """A list keeps its arrays as the integers that box them."""
    return array_type(INT.dtype if hole.type.is_array else hole.type.dtype, 1)

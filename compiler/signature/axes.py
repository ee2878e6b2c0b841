"""What `in_axes` and `out_axes` say of each part of a structure. Both paths of `vmap` read them here."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any

from adjoin.compiler.signature.pytree import Path
from adjoin.runtime.errors import AdjoinError

Axes = tuple[tuple[Path, int | None], ...]  # the axis of all that lies below each path
Children = Callable[[Any], dict[Any, Any] | None]  # a structure's entries, or None for a leaf
KEYWORDS: Axes = (((), 0),)

NO_BATCH = "vmap has no array to map over.\nGive an axis for at least one in in_axes."
NO_MEMBERS = "this batch is empty, so vmap cannot tell the shape of a result"
UNEQUAL_SIZES = "the arrays that vmap maps over differ in length along their mapped axes"
UNEQUAL_RESULTS = "the members of this batch give results of different shapes, which vmap cannot stack"
NOT_SHARED = "out_axes is None for a result that differs among the members"


def frozen(given: Any, children: Children, name: str, path: Path = ()) -> Axes:
    """From what the user wrote: an integer, None, or a structure of them."""
    if given is None or isinstance(given, numbers.Integral) and not isinstance(given, bool):
        return ((path, None if given is None else int(given)),)
    if (entries := children(given)) is None:
        raise AdjoinError(f"{name} must be an integer, None or a structure of them, and it holds {given!r}")
    return tuple(pair for key, child in entries.items() for pair in frozen(child, children, name, (*path, key)))


def covered(
    value: Any, axes: Axes, children: Children, name: str, path: Path = ()
) -> Iterator[tuple[Path, Any, int | None]]:
    """Each part of a structure that has one axis, with its path and that axis."""
    below = {steps: axis for steps, axis in axes if steps[: len(path)] == path}
    if path in below:
        yield path, value, below[path]
        return
    entries, keys = children(value) or {}, {steps[len(path)] for steps in below}
    if keys != entries.keys():
        has, wanted = (", ".join(sorted(map(repr, each))) or "none" for each in (keys, entries))
        raise AdjoinError(f"{name}{spelled(path)} has the entries {has}, but what it describes has {wanted}")
    for key, child in entries.items():
        yield from covered(child, axes, children, name, (*path, key))


def leaves_below(value: Any, children: Children, path: Path) -> Iterator[tuple[Path, Any]]:
    if (entries := children(value)) is None:
        yield path, value
    else:
        for key, child in entries.items():
            yield from leaves_below(child, children, (*path, key))


def mapped(value: Any, axes: Axes, children: Children) -> Iterator[tuple[Path, Any, int]]:
    """The leaves of the arguments that have an axis. What is shared is not looked into."""
    for place, part, axis in covered(value, axes, children, "in_axes"):
        if axis is not None:
            yield from ((path, leaf, axis) for path, leaf in leaves_below(part, children, place))


def of_results(value: Any, axes: Axes, children: Children) -> Iterator[tuple[Path, Any, int | None]]:
    for place, part, axis in covered(value, axes, children, "out_axes"):
        yield from ((path, leaf, axis) for path, leaf in leaves_below(part, children, place))


def checked(axis: int, rank: int, what: str) -> int:
    """An axis of an array with so many, counted from the front."""
    if not -rank <= axis < rank:
        cure = "Give another." if rank else "Give it None in in_axes, if the members share it."
        raise AdjoinError(f"{what} has no axis {axis} for vmap.\n{cure}")
    return axis % rank


def argument(path: Path) -> str:
    return f"argument {path[0]!r}{spelled(path[1:])}"


def spelled(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path)

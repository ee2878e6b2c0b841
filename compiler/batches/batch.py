"""Takes the arguments of a `vmap` apart into members, and puts their results together.

A `vmap` of a `vmap` is one batch, with a *level* for each. This is plain NumPy code, so the recorded path reads it.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoin.compiler.signature import axes, pytree
from adjoin.compiler.signature.pytree import Path
from adjoin.runtime import entry, structures
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.foreign import unmasked
from adjoin.runtime.placement import is_array

Call = tuple[tuple[Any, ...], dict[str, Any]]  # the arguments by position and by name


class Level(NamedTuple):
    in_axes: axes.Axes
    out_axes: axes.Axes


def children(value: Any) -> dict[Any, Any] | None:
    """An array is a leaf, even if it has fields."""
    return None if is_array(value) or callable(value) and not hasattr(value, "__dict__") else structures.children(value)


def is_numeric(value: Any) -> bool:
    return is_array(value) or isinstance(value, (int, float, complex, np.number, np.bool_))


def numbers_of(result: Any) -> dict[Path, Any]:
    """The leaves of one member's result that are stacked."""
    found = dict(axes.leaves_below(result, children, ()))
    for path, leaf in found.items():
        if not (is_numeric(leaf) or leaf is None or isinstance(leaf, str)):
            what = f"result{axes.spelled(path)} is {entry.describe(leaf)}"
            raise AdjoinError(f"{what}, which vmap cannot stack.\nReturn numbers and NumPy arrays.")
    return {path: leaf for path, leaf in found.items() if is_numeric(leaf)}


class Batch:
    """Each mapped array is among the `stacks`, with a leading axis for each level: of length 1 where it is shared."""

    def __init__(self, levels: Sequence[Level], call: Call) -> None:
        self.levels, self.call = levels, call
        self.stacks: dict[Path, Any] = {}
        self.shape = tuple([self._add(depth, level.in_axes) for depth, level in enumerate(levels)])
        self.count = math.prod(self.shape)

    def _add(self, depth: int, in_axes: axes.Axes) -> int:
        """Gives the length of the level."""
        found = [((0, *path), x, axis) for path, x, axis in axes.mapped(self.call[0], in_axes, children)]
        found += [((1, *path), x, axis) for path, x, axis in axes.mapped(self.call[1], axes.KEYWORDS, children)]
        moved = {}
        for path, leaf, axis in found:
            what = axes.argument(path[1:])
            if is_numeric(leaf):
                stack = self.stacks[path] if path in self.stacks else _with_axes(unmasked(leaf, what), depth)
                moved[path] = np.moveaxis(stack, depth + axes.checked(axis, stack.ndim - depth, what), depth)
            elif not (leaf is None or isinstance(leaf, str) or callable(leaf)):
                cure = "Convert it, or give it None in in_axes."
                raise AdjoinError(f"{what} is {entry.describe(leaf)}, and vmap maps over NumPy arrays.\n{cure}")
        lengths = {axes.argument(path[1:]): stack.shape[depth] for path, stack in moved.items()}
        if not lengths:
            raise AdjoinError(axes.NO_BATCH)
        if min(lengths.values()) != max(lengths.values()):
            raise ValueError(f"{axes.UNEQUAL_SIZES}: {', '.join([f'{x} has {n}' for x, n in lengths.items()])}")
        if not max(lengths.values()):
            raise ValueError(axes.NO_MEMBERS)
        self.stacks = {path: np.expand_dims(stack, depth) for path, stack in self.stacks.items()} | moved
        return int(max(lengths.values()))

    def index(self, k: int) -> tuple[int, ...]:
        return tuple([int(i) for i in np.unravel_index(k, self.shape)]) if self.shape[1:] else (k,)

    def member(self, k: int) -> Call:
        index = self.index(k)
        parts = {path: x[tuple([i % n for i, n in zip(index, x.shape)])] for path, x in self.stacks.items()}
        found: Call = pytree.replaced(self.call, parts)
        return found

    def result(self, like: Any, stacks: dict[Path, Any]) -> Any:
        """`like` is one member's result. Each of the stacks has a row for each member."""
        found = {path: stack.reshape(self.shape + stack.shape[1:]) for path, stack in stacks.items()}
        for depth in reversed(range(len(self.levels))):
            for path, _, axis in axes.of_results(like, self.levels[depth].out_axes, children):
                if path in found:
                    found[path] = _placed(found[path], depth, axis, f"result{axes.spelled(path)}")
        return pytree.replaced(like, found)


def _with_axes(leaf: Any, count: int) -> Any:
    return (leaf if is_array(leaf) else np.asarray(leaf))[(None,) * count + (...,)]


def _placed(stack: Any, depth: int, axis: int | None, what: str) -> Any:
    """Moves the axis of the last level that is left among those of the result."""
    if axis is not None:
        return np.moveaxis(stack, depth, depth + axes.checked(axis, stack.ndim - depth, what))
    first = np.take(stack, [0], depth)
    if np.any((stack != first) & (stack == stack)):
        raise AdjoinError(f"{axes.NOT_SHARED}: {what}")
    return np.squeeze(first, depth)[()]

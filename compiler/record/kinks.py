"""Finds kinks that move with differentiated data. A rule on a fixed mesh misses what they add to a second derivative.

Where a function is continuous, its tangent jumps only at such a kink. So the search needs no knowledge of what made it.
It assumes that the mesh resolves the rest of the function, and leaves jumps of the function itself to the caller.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.registry import unread
from adjoin.compiler.record.state import ACTIVE, plain
from adjoin.compiler.record.tape.edges import STEP, move
from adjoin.compiler.record.tape.sweeps import Sweep

Function = Callable[[float], Any]
STENCIL = np.array([1, -8, 28, -56, 70, -56, 28, -8, 1])  # an eighth difference: small if smooth, and at least a jump
HALVINGS = 24
LEAST = 1e-4  # beside the function's size
NOISE = 1e-12
ALONE = 1e3  # a jump beside the changes next to it


class _Lanes:
    """The values of recorded functions, and their tangents along a random move of one derivative's inputs."""

    def __init__(self, inputs: list[int]) -> None:
        self.tape, self.swept = ACTIVE.tape, max(inputs) + 1
        self.sweep = Sweep(self.tape.entries, careful=True, is_recorded=False)
        self.sweep.derivatives = {node: move(np.asarray(self.tape.inputs[node]), k) for k, node in enumerate(inputs)}
        self.known: dict[tuple[Function, float], Any] = {}

    def at(self, function: Function, points: Any) -> Any:
        """The values and the tangents, each with a row for each point."""
        for x in points.tolist():
            if (function, x) not in self.known:
                self.known[function, x] = self._evaluate(function, x)
        return np.stack(np.broadcast_arrays(*[self.known[function, x] for x in points.tolist()]), 1)

    def _evaluate(self, function: Function, x: float) -> Any:
        try:
            value = callee(_vector)(function, x)
        except ArithmeticError:  # at a singular point, which the rule has no need of
            return np.full((2, 1), np.nan)
        node, stop = self.tape.node(value), len(self.tape.entries)
        plain(self.sweep.forward, [(each, ()) for each in range(self.swept, stop)])
        self.swept = stop
        return np.stack(np.broadcast_arrays(value, self.sweep.derivatives.get(node, 0.0)))


def _vector(function: Function, x: float) -> Any:
    return np.array(function(x)).flatten()


def _points(low: float, high: float) -> Any:
    return np.linspace(low, high, STENCIL.size)


def _breaks(is_rough: Callable[[Any], Any], low: float, high: float, halvings: int) -> Iterator[Any]:
    """Each bracket that stays rough when it is halved, with the elements that are."""
    points = _points(low, high)
    if not (found := is_rough(points)).any():
        return
    if not halvings:
        yield low, high, found
        return
    for half in itertools.pairwise(points[:: STENCIL.size // 2].tolist()):
        yield from _breaks(is_rough, half[0], half[1], halvings - 1)


def _has_kink(lanes: _Lanes, function: Function, integral: Function | None, mesh: Any, order: int) -> bool:
    """Whether the tangent jumps where the value does not, or at order 3 its slope, and so on."""
    steps, length = list(itertools.pairwise(mesh)), mesh[-1] - mesh[0]
    sizes = _sizes(lanes.at(function, np.concatenate([_points(*step) for step in steps])))
    if integral is not None:  # at rest, the function is only noise
        sizes = np.maximum(sizes, _sizes(lanes.at(integral, mesh)) / length)
    size = np.maximum(sizes[1], STEP * LEAST * sizes[0])

    def is_rough(points: Any) -> Any:
        tangents, width = lanes.at(function, points)[1], (points[-1] - points[0]) / length
        return abs(STENCIL @ tangents) > LEAST * np.maximum(size, abs(tangents).max(0)) * width ** (order - 2)

    for start, stop in steps:
        for low, high, breaks in _breaks(is_rough, start, stop, HALVINGS // (order - 1)):
            reach = min(1e-3 * (stop - start), low - mesh[0], mesh[-1] - high)
            values, tangents = lanes.at(function, _points(low, high))
            if reach == 0:  # an end may be singular, and then the tangent changes at every point
                changes = np.sort(abs(np.diff(tangents, axis=0)), 0)
                breaks &= changes[-1] > ALONE * changes[-2]
            elif order == 2:  # with no bend, this is a jump whose height happens to be zero
                breaks &= abs(STENCIL @ lanes.at(function, _points(low - reach, high + reach))[0]) > NOISE * sizes[0]
            if (breaks & (abs(STENCIL @ values) <= LEAST * sizes[0])).any():
                return True
    return False


def _sizes(lanes: Any) -> Any:
    return np.where(np.isfinite(lanes), abs(lanes), 0).max(1)


@unread
def has_moving_kink(function: Function, mesh: Any, integral: Function | None = None) -> bool:
    """Whether one matters: it moves with the inputs of two derivatives, or of three if it is a kink of the slope."""
    tape, edges, mesh = ACTIVE.tape, ACTIVE.tape.edges, np.unique(mesh)
    if len(tape.running) < 2 or mesh.size < 2:
        return False
    count, branch = len(edges.found), edges.branch
    try:
        with np.errstate(all="ignore"):
            for order in range(2, len(tape.running) + 1):
                spare = len(tape.running) - order
                for inputs in reversed(tape.running):
                    spare -= not _has_kink(_Lanes(inputs), function, integral, mesh, order)
                    if spare < 0:
                        break
                else:
                    return True
        return False
    finally:  # the result depends on none of these calls
        edges.found[count:], edges.branch = [], branch

"""Finds kinks that move with differentiated data. A rule on a fixed mesh misses what they add to a second derivative.

Where a function is continuous, its tangent jumps only at such a kink. So the search needs no knowledge of what made it.
It assumes that the mesh resolves the rest of the function, and leaves jumps of the function itself to the caller.
The same search finds where a mesh needs points because only the derivatives jump, as at a dose that is still zero.
"""

import contextlib
import functools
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
BRACKET = 1e-9  # around a jump, beside the whole span
MOST_POINTS, POINTS_PER_STEP = 5000, 100  # of a search, since noise jumps everywhere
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


@contextlib.contextmanager
def _probing() -> Iterator[None]:
    """For calls on which the result does not depend."""
    edges = ACTIVE.tape.edges
    count, branch = len(edges.found), edges.branch
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        edges.found[count:], edges.branch = [], branch


@unread
def has_moving_kink(function: Function, mesh: Any, integral: Function | None = None) -> bool:
    """Whether one matters: it moves with the inputs of two derivatives, or of three if it is a kink of the slope."""
    tape, mesh = ACTIVE.tape, np.unique(mesh)
    if len(tape.running) < 2 or mesh.size < 2:
        return False
    with _probing():
        for order in range(2, len(tape.running) + 1):
            spare = len(tape.running) - order
            for inputs in reversed(tape.running):
                spare -= not _has_kink(_Lanes(inputs), function, integral, mesh, order)
                if spare < 0:
                    break
            else:
                return True
    return False


def _partials(slope: Callable[[float, Any], Any], path: Function, old: int, t: float) -> dict[Any, Any]:
    """Of a random sum of the slope's elements, in the state and in each of the first `old` nodes."""
    tape, state = ACTIVE.tape, callee(_vector)(path, t)
    state_node, start = tape.node(state), len(tape.entries)
    try:
        value = callee(_vector)(functools.partial(slope, t), state)
    except ArithmeticError:
        return {}
    sweep = Sweep(tape.entries, careful=True, is_recorded=False)
    if (node := tape.node(value)) is not None:
        sweep.add(node, np.random.default_rng(0).uniform(1, 2, value.shape))
        plain(sweep.reverse, start, len(tape.entries))
    found = {"state": sweep.derivatives.pop(state_node)} if state_node in sweep.derivatives else {}
    return found | {k: x for k, x in sweep.derivatives.items() if k in range(old) and not isinstance(x, dict)}


def _finest(is_rough: Callable[[Any], Any], low: float, high: float, least: float) -> list[float]:
    """The ends of each rough bracket that has no rough half, or is no wider than `least`."""
    if not is_rough(points := _points(low, high)):
        return []
    middle = points[STENCIL.size // 2].item()
    halves = [(low, middle), (middle, high)] if high - low > least else []
    return [t for start, stop in halves for t in _finest(is_rough, start, stop, least)] or [low, high]


@unread
def breaks_of_partials(slope: Callable[[float, Any], Any], path: Function, mesh: Any) -> list[float] | None:
    """The times that the mesh lacks around each jump or kink of the slope's partial derivatives. None if too many."""
    partials = functools.cache(functools.partial(_partials, slope, path, len(ACTIVE.tape.entries)))
    steps, bracket = list(itertools.pairwise(np.unique(mesh).tolist())), BRACKET * np.ptp(mesh)
    sizes: dict[Any, Any] = {}

    def is_spent() -> bool:
        return partials.cache_info().currsize > MOST_POINTS + POINTS_PER_STEP * len(steps)

    def is_rough(points: Any) -> Any:
        rows = [] if is_spent() else [partials(t) for t in points.tolist()]
        found = np.False_
        for key in {key for row in rows for key in row}:
            values = np.reshape(np.broadcast_arrays(*[row.get(key, 0.0) for row in rows]), (len(rows), -1))
            size = sizes[key] = np.maximum(sizes.get(key, 0.0), _sizes(values[None])[0])
            found |= (abs(STENCIL @ values) > LEAST * size + NOISE * size.max(initial=0)).any()
        return found

    with _probing():
        rough = [step for step in steps if step[1] - step[0] > bracket and is_rough(_points(*step))]
        times = {t for low, high in rough for t in _finest(is_rough, low, high, bracket)}
    return None if is_spent() else sorted(times - set(mesh.tolist()))

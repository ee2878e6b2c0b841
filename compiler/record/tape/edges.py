"""Places where differentiated data was on the edge of a branch or at a singular point.

Most are part of the function's structure, as a zero in a sparse matrix is. A sweep of finite changes tells those from
the events: the ones that a small move of the inputs would alter. `runtime.singular` says what is done about events.
"""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoin.compiler.record.sites import Stack
from adjoin.compiler.record.tape.entries import Node
from adjoin.compiler.record.tape.memory import Tape
from adjoin.compiler.record.tape.sweeps import Sweep, schedule
from adjoin.runtime.singular import SEARCH, TIE, TINY

STEP = 1e-4  # relative, and large enough to leave any tolerance
CLOSE = 1e-4  # the relative gap between the sides of a comparison, below which a search may have closed in
NOISE = 1e-13
FINE = 10  # a rounding is fine if a small move of the inputs crosses so many of its steps
SEARCH_LENGTH, SEARCH_PAUSE = 4, 64  # so many close calls in a row, with at most so many comparisons between two


class Edge(NamedTuple):
    """It is crossed if the difference of the two nodes changes by more than `gap`, which is NaN for other elements.

    Where it `is_tie` is not, it counts only as a step of a search. With no nodes it always counts.
    """

    nodes: tuple[Node, Node]
    gap: Any
    is_tie: Any
    stack: Stack
    position: int  # on the tape
    serial: int  # among the comparisons
    kind: str = TIE

    @property
    def place(self) -> tuple[int, ...]:
        """The hash of code takes as long as it is."""
        return tuple([instruction + id(code) for code, instruction in self.stack])


class Edges:
    def __init__(self) -> None:
        self.found: list[Edge] = []
        self._serial = 0
        self.branch: Stack | None = None  # where a single number was first ordered or rounded, for Python to act on

    def note(self, tape: Tape, a: Any, b: Any, gap: Any, is_tie: Any = True, kind: str = TIE) -> None:
        nodes = tape.node(a), tape.node(b)
        self.found.append(Edge(nodes, gap, is_tie, tape.stack(), len(tape.entries), self._serial, kind))

    def note_always(self, tape: Tape) -> None:
        """For a number that may have been recognised by its hash or its bytes."""
        self.note(tape, None, None, 0.0)

    def rounded(self, tape: Tape, x: Any, step: Any = 1.0) -> None:
        """To a multiple of the step. The result is a constant, but a memo may know the number by it if that is fine."""
        gap = FINE * abs(step)
        if self.branch is None and type(x) is not np.ndarray and id(x) in tape.numbers:
            self.branch = tape.stack()
        if type(x) is not np.ndarray:
            if id(x) in tape.numbers and np.any(gap < STEP * max(abs(x), 1)) and abs(x) < math.inf:
                self.note(tape, x, None, gap)
        elif x.dtype.kind in "fc" and tape.holds(x):
            if np.count_nonzero(is_fine := (gap < STEP * np.maximum(abs(x), 1)) & np.isfinite(x)):
                self.note(tape, x, None, np.where(is_fine, gap, np.nan))

    def compared(self, tape: Tape, a: Any, b: Any, is_order: bool) -> None:
        """Numbers or arrays, of which at least one is tracked."""
        self._serial += 1
        if a is b:
            return
        if self.branch is None and is_order and type(a) is not np.ndarray and type(b) is not np.ndarray:
            self.branch = tape.stack()
        if type(a) is np.ndarray or type(b) is np.ndarray:
            self._compared_arrays(tape, a, b, is_order)
        elif a == b:
            if abs(a) < math.inf:
                self.note(tape, a, b, NOISE * abs(a))
        elif is_order and (larger := max(abs(a), abs(b))) < 1e300 and (larger <= CLOSE or abs(a - b) <= CLOSE * larger):
            is_inside = larger <= TINY and (abs(a) < abs(b)) == (id(a) in tape.numbers)
            self.note(tape, a, b, abs(a - b) + NOISE * larger, is_inside)

    def _compared_arrays(self, tape: Tape, a: Any, b: Any, is_order: bool) -> None:
        if not is_order:
            if np.count_nonzero(equal := a == b):
                self.note(tape, a, b, np.where(equal & np.isfinite(a), NOISE * abs(a), np.nan))
            return
        with np.errstate(all="ignore"):
            gap, left = abs(a - b), abs(a)
            if np.count_nonzero(close := gap <= CLOSE * (left + 1)):
                larger = np.maximum(left, right := abs(b))
                close &= ((gap <= CLOSE * larger) | (larger <= CLOSE)) & np.isfinite(gap)
                if np.count_nonzero(close):
                    inside = (larger <= TINY) & ((left < right) if _is_tracked(tape, a) else (right < left))
                    self.note(tape, a, b, np.where(close, gap + NOISE * larger, np.nan), (gap == 0) | inside)

    def at(self, tape: Tape, x: Any, point: float) -> None:
        """The function has a kink or an infinite slope where `abs(x)` is this."""
        if type(x) is not np.ndarray:
            if abs(x) == point:
                self.note(tape, x, None, NOISE * point)
        elif np.count_nonzero(there := x == 0 if point == 0 else abs(x) == point):
            self.note(tape, x, None, np.where(there, NOISE * point, np.nan))

    def events(self, tape: Tape, inputs: dict[int, Any]) -> list[tuple[str, Edge]]:
        """`inputs` has the value of each node that may move."""
        places = Counter(edge.place for edge in self.found)
        edges = [edge for edge in self.found if places[edge.place] >= SEARCH_LENGTH or np.count_nonzero(edge.is_tie)]
        if not edges:
            return []
        found = changes(tape, inputs, [x for edge in edges for x in edge.nodes])
        with np.errstate(all="ignore"):
            crossed = [(edge, _crossed(edge, found)) for edge in edges]
        ties = [(edge.kind, edge) for edge, mask in crossed if np.count_nonzero(mask & edge.is_tie)]
        return ties + _searches([(edge, mask) for edge, mask in crossed if np.count_nonzero(mask)])


def changes(tape: Tape, inputs: dict[int, Any], nodes: Sequence[Node]) -> dict[Node, Any]:
    """How far these nodes move when the inputs do, a little. Those that stay may be left out."""
    sweep = Sweep(tape.entries, careful=True, is_recorded=False)
    stop = max((node + 1 for node in nodes if node is not None), default=0)
    moves = {node: move(np.asarray(value), k) for k, (node, value) in enumerate(inputs.items())}
    with np.errstate(all="ignore"):
        sweep.forward(schedule(tape.entries, 0, stop, nodes), moves)
    return sweep.derivatives


def _is_tracked(tape: Tape, x: Any) -> bool:
    return tape.holds(x) if type(x) is np.ndarray else id(x) in tape.numbers


def move(x: Any, seed: int) -> Any:
    size = abs(x)
    return (_direction(x.shape, x.dtype.kind == "c", seed) * np.where((size > 0) & (size < np.inf), size, 1))[()]


@functools.lru_cache(maxsize=64)
def _direction(shape: tuple[int, ...], is_complex: bool, seed: int) -> Any:
    rng = np.random.default_rng(seed)
    steps = rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape)
    return STEP * (steps + 1j * rng.uniform(0.5, 1, shape) if is_complex else steps)


def _crossed(edge: Edge, changes: dict[Node, Any]) -> Any:
    if edge.nodes == (None, None):
        return np.True_
    a, b = (changes.get(node, 0.0) for node in edge.nodes)
    return np.logical_not(abs(a - b) <= edge.gap + 1e-7 * (abs(a) + abs(b))) & (edge.gap == edge.gap)


def _searches(crossed: Sequence[tuple[Edge, Any]]) -> list[tuple[str, Edge]]:
    """A search compares the same element again and again, and each time it is a close call."""
    streaks: dict[tuple[int, ...], tuple[int, Any]] = {}
    found = {}
    for edge, mask in crossed:
        serial, lengths = streaks.get(edge.place, (0, np.zeros(0)))
        goes_on = edge.serial - serial <= SEARCH_PAUSE and lengths.shape == mask.shape
        lengths = np.where(mask & ~np.asarray(edge.is_tie), 1 + (lengths if goes_on else 0), 0)
        streaks[edge.place] = edge.serial, lengths
        if lengths.max() >= SEARCH_LENGTH:
            found[edge.place] = SEARCH, edge
    return list(found.values())

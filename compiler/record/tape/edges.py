"""Places where differentiated data was on the edge of a branch or at a singular point.

Most are part of the function's structure, as a zero in a sparse matrix is. A sweep of finite changes tells those from
the events: the ones that a small move of the inputs would alter. `runtime.singular` says what is done about events.
"""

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


class Edges:
    def __init__(self) -> None:
        self.found: list[Edge] = []
        self._serial = 0

    def note(self, tape: Tape, a: Any, b: Any, gap: Any, is_tie: Any = True) -> None:
        nodes = tape.node(a), tape.node(b)
        self.found.append(Edge(nodes, gap, is_tie, tape.stack(), len(tape.entries), self._serial))

    def note_always(self, tape: Tape) -> None:
        """For a number that may have been recognised by its hash or its bytes."""
        self.note(tape, None, None, 0.0)

    def compared(self, tape: Tape, a: Any, b: Any, is_order: bool) -> None:
        """Numbers or arrays, of which at least one is tracked."""
        self._serial += 1
        if a is b:
            return
        if type(a) is not np.ndarray and type(b) is not np.ndarray:
            if a != b and not (is_order and _may_be_close(a, b)):
                return
        with np.errstate(all="ignore"):
            gap, left, right = abs(np.subtract(a, b, dtype=np.result_type(a, b, 0.0))), abs(a), abs(b)
            larger = np.maximum(left, right)
            close = (gap <= CLOSE * larger) | (larger <= CLOSE) if is_order else gap == 0
            if (close := close & np.isfinite(gap)).any():
                inside = (left < right) if _is_tracked(tape, a) else (right < left)
                self.note(
                    tape, a, b, np.where(close, gap + 1e-13 * larger, np.nan), (gap == 0) | inside & (larger <= TINY)
                )

    def at(self, tape: Tape, x: Any, point: float) -> None:
        """The function has a kink or an infinite slope where `abs(x)` is this."""
        if type(x) is not np.ndarray:
            if abs(x) == point:
                self.note(tape, x, None, 1e-13 * point)
        elif (there := x == 0 if point == 0 else abs(x) == point).any():
            self.note(tape, x, None, np.where(there, 1e-13 * point, np.nan))

    def events(self, tape: Tape, inputs: dict[int, Any]) -> list[tuple[str, Edge]]:
        """`inputs` has the value of each node that may move."""
        if not self.found:
            return []
        sweep, rng = Sweep(tape.entries, careful=True, is_recorded=False), np.random.default_rng(0)
        steps = schedule(tape.entries, 0, len(tape.entries), [x for edge in self.found for x in edge.nodes])
        moves = {node: _move(rng, np.asarray(value)) for node, value in inputs.items()}
        with np.errstate(all="ignore"):
            for step in steps:
                sweep.forward([step], finite=True)
                if step[0] in moves:
                    sweep.derivatives[step[0]] = moves[step[0]]
            crossed = [(edge, _crossed(edge, sweep)) for edge in self.found]
        ties = [(TIE, edge) for edge, mask in crossed if (mask & edge.is_tie).any()]
        return ties + _searches([(edge, mask) for edge, mask in crossed if mask.any()])


def _is_tracked(tape: Tape, x: Any) -> bool:
    return tape.holds(x) if type(x) is np.ndarray else id(x) in tape.numbers


def _may_be_close(a: Any, b: Any) -> bool:
    larger = max(abs(a), abs(b))
    return bool(larger <= CLOSE or larger < 1e300 and abs(a - b) <= CLOSE * larger)


def _move(rng: np.random.Generator, x: Any) -> Any:
    steps = rng.uniform(0.5, 1, x.shape) * rng.choice([-1, 1], x.shape)
    steps = steps + 1j * rng.uniform(0.5, 1, x.shape) if x.dtype.kind == "c" else steps
    return STEP * steps * np.where((abs(x) > 0) & np.isfinite(x), abs(x), 1)


def _crossed(edge: Edge, sweep: Sweep) -> Any:
    if edge.nodes == (None, None):
        return np.True_
    a, b = (sweep.derivatives.get(node, 0.0) for node in edge.nodes)
    return ~(abs(a - b) <= edge.gap + 1e-7 * (abs(a) + abs(b))) & ~np.isnan(edge.gap)


def _searches(crossed: Sequence[tuple[Edge, Any]]) -> list[tuple[str, Edge]]:
    """A search compares the same element again and again, and each time it is a close call."""
    streaks: dict[Stack, tuple[int, Any]] = {}
    found = {}
    for edge, mask in crossed:
        serial, lengths = streaks.get(edge.stack, (0, np.zeros(0)))
        goes_on = edge.serial - serial <= SEARCH_PAUSE and lengths.shape == mask.shape
        lengths = np.where(mask & ~np.asarray(edge.is_tie), 1 + (lengths if goes_on else 0), 0)
        streaks[edge.stack] = edge.serial, lengths
        if lengths.max() >= SEARCH_LENGTH:
            found[edge.stack] = SEARCH, edge
    return list(found.values())

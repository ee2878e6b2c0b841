"""Finds the line at which a NaN or an infinity that reaches a recorded result, or its gradient, first appears."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.base.errors import describe
from adjoin.compiler.derive.nan_origin import CURE
from adjoin.compiler.record import natives
from adjoin.compiler.record.operations import bare
from adjoin.compiler.record.runs import Run, record
from adjoin.compiler.record.sites import Stack, site_of
from adjoin.compiler.record.state import Recording
from adjoin.compiler.record.tape.entries import Entry, Node
from adjoin.compiler.record.tape.sweeps import Sweep

Origin = tuple[int, str]  # a node, and what appears there


def _fault(value: Any) -> str:
    if not isinstance(value, (float, complex, np.inexact, np.ndarray)) or np.isfinite(bare(value)).all():
        return ""
    return "NaN" if np.isnan(bare(value)).any() else "an infinity"


class _Tape(Recording):
    """It knows where each entry was made, and for each value that is not finite, where that began."""

    def __init__(self, backend: str) -> None:
        super().__init__(backend=backend)
        self.stacks: dict[int, Stack] = {}
        self.origins: dict[Node, Origin] = {}

    def _note(self, node: int, value: Any = None) -> None:
        """An entry with no value of its own, such as an assignment, passes on what it is given."""
        self.stacks[node], fault = self.stack(), _fault(value)
        earlier = next((self.origins[x] for x in self.entries[node].inputs if x in self.origins), None)
        if fault or earlier and value is None:
            self.origins[node] = earlier or (node, fault)
        else:
            self.origins.pop(node, None)

    def append(self, entry: Entry) -> int:
        self._note(node := super().append(entry))
        return node

    def define(self, value: Any, entry: Entry) -> Any:
        node = len(self.entries)
        super().define(value, entry)
        for each in range(node, len(self.entries)):
            self._note(each, value)
        return value

    def define_number(self, value: Any, entry: Entry) -> Any:
        super().define_number(value, entry)
        self._note(len(self.entries) - 1, value)
        return value


def blame(function: Callable[..., Sequence[Any]], points: Sequence[Any], backend: str) -> str:
    """The line and a cure. `function` and `points` are as `record` takes them."""
    natives.load()
    run = record(function, points, tape := _Tape(backend))
    part, origin = "the value", next((tape.origins[x] for x in run.outputs if x in tape.origins), None)
    if not any(map(_fault, run.values)):
        part, origin = "the reverse sweep", _in_reverse(run)
    if origin is None or (site := site_of(tape.stacks.get(origin[0], ()))) is None:
        return "It does not begin in a line that differentiated data passes through."
    return describe(site, f"{origin[1]} first appears in {part} of this line", CURE)


def _in_reverse(run: Run) -> Origin | None:
    entries, origins = run.tape.entries, dict[Node, Origin]()
    sweep, rng = Sweep(entries, careful=True, is_recorded=False), np.random.default_rng(0)
    for node, value in zip(run.outputs, run.values):
        if node is not None:
            sweep.add(node, rng.uniform(1, 2, np.shape(value)) * np.ones_like(bare(value)))
    for node in range(run.stop - 1, run.start - 1, -1):
        if node in sweep.derivatives:
            sweep.reverse(node, node + 1)
            for each in entries[node].inputs:
                if fault := _fault(sweep.derivatives.get(each)):
                    origins.setdefault(each, origins.get(node, (node, fault)))
    return next((origins[node] for node in run.inputs if node in origins), None)

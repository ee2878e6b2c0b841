"""One recorded run of a function from numbers and arrays to others, and its derivatives.

A run inside another uses a stretch of the same tape, and its sweeps are recorded too. That gives every order.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.record import operations, sites
from adjoin.compiler.record.finalizers import finalizers_recorded
from adjoin.compiler.record.operations import bare, is_inexact
from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.registry import unread
from adjoin.compiler.record.state import ACTIVE, Recording, active, is_recording, plain
from adjoin.compiler.record.tape.entries import Lost, Node
from adjoin.compiler.record.tape.sweeps import Sweep, has_nan, schedule


class Run:
    """`values` has the results as they were when it ended, and `points` the inputs as they were when it began."""

    def __init__(self, tape: Recording, points: Sequence[Any]) -> None:
        self.tape, self.points = tape, points
        self.inputs: list[int] = []
        self.outputs: list[Node] = []
        self.values: Sequence[Any] = ()
        self.start = self.stop = 0
        self._steps: list[tuple[int, list[Node]]] | None = None

    def pullback(self, cotangents: Sequence[Any]) -> list[Any]:
        """The gradient in each input. Either may be None, for zero."""
        found: list[Any] = callee(_swept)(self, _reverse, cotangents, self.inputs)
        return found

    def pushforward(self, tangents: Sequence[Any]) -> list[Any]:
        """The tangent of each result. Either may be None, for zero."""
        if self._steps is None:
            steps = schedule(self.tape.entries, self.start, self.stop, self.outputs)
            if any(type(self.tape.entries[node]) is Lost for node, _ in steps):
                self._require_nothing_lost()
            self._steps = steps
        found: list[Any] = callee(_swept)(self, _forward, tangents, self.outputs)
        return found

    def _require_nothing_lost(self) -> None:
        """Only a reverse sweep tells whether the very elements that were lost affect the results."""
        rng = np.random.default_rng(0)
        weights = [rng.uniform(1, 2, np.shape(x)) * (1 + 1j if np.iscomplexobj(x) else 1) for x in self.values]
        plain(_swept, self, _reverse, weights, self.inputs, is_recording())


for _method in (Run.pullback, Run.pushforward):
    unread(_method)


def _reverse(run: Run, sweep: Sweep, cotangents: Sequence[Any]) -> None:
    for node, cotangent in zip(run.outputs, cotangents):
        if node is not None and cotangent is not None:
            sweep.add(node, cotangent)
    sweep.reverse(run.start, run.stop)


def _forward(run: Run, sweep: Sweep, tangents: Sequence[Any]) -> None:
    for node, tangent in zip(run.inputs, tangents):
        if tangent is not None:
            sweep.derivatives[node] = tangent
    sweep.forward(run._steps or [])


def _swept(
    run: Run, direction: Callable[..., None], seeds: Sequence[Any], wanted: Sequence[Node], is_strict: bool = False
) -> list[Any]:
    with np.errstate(all="ignore"):
        for careful in (False, True):
            sweep = Sweep(run.tape.entries, careful, is_strict or is_recording())
            direction(run, sweep, seeds)
            found = [sweep.derivatives.get(node) for node in wanted]
            if sweep.refusal is None and not has_nan(found):
                break
    if sweep.refusal is not None:
        raise sweep.refusal
    return found


@unread
def record(function: Callable[..., Sequence[Any]], points: Sequence[Any], tape: Recording | None = None) -> Run:
    """`function` is given a copy of each point, and is not itself read: it calls what is through `callee`."""
    if is_recording():
        ACTIVE.tape.nests = True
        return _run(ACTIVE.tape, function, points)
    tape = tape or Recording()
    tape.outermost = sys._getframe()
    try:
        with active(tape), finalizers_recorded(tape):
            run = _run(tape, function, points)
    except Exception as error:
        error.__traceback__ = sites.without_recorder(error.__traceback__)
        if tape.refusal is None or error is tape.refusal:
            raise
    finally:
        tape.close()
    if tape.refusal is not None:  # the function has caught it
        raise tape.refusal
    return run


def _run(tape: Recording, function: Callable[..., Sequence[Any]], points: Sequence[Any]) -> Run:
    run, copies = Run(tape, points), []
    for point in points:
        run.inputs.append(operations.input_node(tape, point))
    run.start = len(tape.entries)
    for point, node in zip(points, run.inputs):
        copies.append(operations.fresh(tape, point, node))
    tape.running.append(run.inputs)
    try:
        run.values = function(*copies)
    finally:
        tape.running.pop()
    run.outputs = [tape.node(bare(x)) if is_inexact(x) else None for x in run.values]
    run.stop = len(tape.entries)
    return run


@unread
def zeros_like(value: Any) -> Any:
    return np.zeros(value.shape, value.dtype) if isinstance(value, np.ndarray) else type(value)(0)


def typed(derivative: Any, like: Any) -> Any:
    """A new number or array of the same type, but with no class of its own."""
    if derivative is None:
        return zeros_like(like)
    if not np.iscomplexobj(like):
        derivative = derivative.real
    if isinstance(like, np.ndarray):
        return np.array(derivative, like.dtype, order="C")
    derivative = derivative[()] if type(derivative) is np.ndarray else derivative
    return (
        type(like)(derivative)
        if isinstance(like, np.generic)
        else complex(derivative)
        if isinstance(like, complex)
        else float(derivative)
    )

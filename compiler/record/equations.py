"""Derivatives of what a native routine has computed, from a linear map or from the equation that it has solved."""

import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.record import runs
from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.operations import bare, is_complex
from adjoin.compiler.record.python.calls import unknown, usual
from adjoin.compiler.record.registry import unread
from adjoin.compiler.record.state import ACTIVE, plain
from adjoin.compiler.record.tape.entries import Entry, Lost
from adjoin.compiler.record.tape.sweeps import Sweep
from adjoin.runtime.singular import GAP

Map = Callable[[Any], Any]


class Linear(Entry):
    """A constant linear map of an array. Neither it nor its adjoint is recorded, or changes its argument."""

    __slots__ = ("apply", "adjoint", "reals")

    def __init__(self, source: int, apply: Map, adjoint: Map, reals: tuple[bool, bool]) -> None:
        self.inputs, self.apply, self.adjoint, self.reals = (source,), apply, adjoint, reals

    def forward(self, sweep: Sweep) -> Any:
        return linear(self.apply, self.adjoint, np.asarray(sweep.get(self.inputs[0])), is_real=self.reals[1])

    def reverse(self, cotangent: Any, sweep: Sweep) -> None:
        sweep.add(self.inputs[0], linear(self.adjoint, self.apply, np.asarray(cotangent), is_real=self.reals[0]))


@unread
def linear(apply: Map, adjoint: Map, x: Any, value: Any = None, is_real: bool = False) -> Any:
    """`apply(x)`, unless that is known to be the new array `value`."""
    tape, x = ACTIVE.tape, bare(x)
    if value is None:
        value = plain(apply, x)
        value = np.array(value.real if is_real else value)
    if (node := tape.node(x)) is None:
        return value
    return tape.define(value, Linear(node, apply, adjoint, (not is_complex(x), not is_complex(value))))


@unread
def constant(x: Any) -> Any:
    return np.array(x, order="K")


@unread
def orders() -> range:
    """One for each derivative that is being taken."""
    return range(sum(frame.f_code is runs._run.__code__ for frame, _ in traceback.walk_stack(None)))


def settled(value: Any, step: Map) -> Any:
    """A fixed point of a step of Newton's method, whose Jacobian may be frozen: each makes one more order right."""
    x = value = constant(value)
    for _ in orders():
        x = graft(constant(value), step(x))
    return x


def solved(value: Any, residual: Map, solve: Map, adjoint: Map) -> Any:
    """A root. `solve` inverts the residual's Jacobian there, and is not called before a sweep needs it."""
    return settled(value, lambda x: x - linear(solve, adjoint, residual(x), np.zeros(x.shape, x.dtype)))


@unread
def lost(value: Any, reason: str) -> Any:
    return ACTIVE.tape.lose(np.array(value), reason)


class Basis(Entry):
    """Columns that a routine was free to turn into each other, where `mixes`. If that matters, the result is lost."""

    __slots__ = ("columns", "mixes", "depth")

    def __init__(self, source: int, choice: int, columns: Any, mixes: Any) -> None:
        self.inputs, self.columns, self.mixes, self.depth = (source, choice), columns, mixes, len(orders())

    def forward(self, sweep: Sweep) -> Any:
        return sweep.get(self.inputs[0])

    def reverse(self, cotangent: Any, sweep: Sweep) -> None:
        sweep.add(self.inputs[0], cotangent)
        # An outer sweep also meets what the inner one has made of the columns, before this entry.
        if len(orders()) >= self.depth - 1 and plain(self._matters, cotangent):
            sweep.add(self.inputs[1], 1.0)

    def _matters(self, cotangent: Any) -> Any:
        turn, size = self.columns.conj().mT @ cotangent, (abs(self.columns).mT @ abs(cotangent)).max()
        return (abs(turn - turn.conj().mT) * self.mixes > np.finfo(self.columns.dtype).eps ** 0.5 * size).any()


@unread
def arbitrary(columns: Any, mixes: Any) -> Any:
    """On the diagonal, `mixes` stands for the phase of a complex column."""
    tape = ACTIVE.tape
    if not np.any(mixes & ~np.eye(columns.shape[-1], dtype=bool) | mixes & is_complex(columns)):
        return columns
    if (node := tape.node(columns)) is None:
        return columns
    reason = "the result depends on the choice of a basis or a phase, which is arbitrary"
    choice = tape.append(Lost((), tape.stack(), reason, "Use what does not depend on it, such as a projector."))
    return tape.define(constant(columns), Basis(node, choice, constant(columns), mixes))


@unread
def assume_fixed(x: Any, where: Any, tolerance: Any) -> None:
    """The derivative has to be confirmed if these elements change with the inputs."""
    ACTIVE.tape.edges.note(ACTIVE.tape, x, None, np.where(where, tolerance, np.nan), kind=GAP)


@unread
def state_of(native: Any, *state: Any) -> Any:
    """Notes or recalls the differentiated data that an object was made of. It is the object itself if unknown."""
    if state:
        ACTIVE.tape.holders[id(native)] = native, state
    held = ACTIVE.tape.holders.get(id(native))
    return held[1] if type(held) is tuple else held


@unread
def followed(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """A stand-in leaves the call to the function's own text."""
    return usual(function)(*args, **keywords)


@unread
def opaque(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """A stand-in gives up: what the call computes is lost."""
    return unknown(function, "adjoin has no rule for it with such arguments")(*args, **keywords)


@unread
def confirm() -> None:
    """The derivative is taken to be the limit of those at nearby points."""
    ACTIVE.tape.edges.note_always(ACTIVE.tape)

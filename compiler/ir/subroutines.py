"""Functions in the IR: a subroutine, its summary, and the operations that call one or mark where one could be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from adjoin.compiler.base.errors import Site
from adjoin.compiler.ir.nodes import Call, Callee, Function, Linear, Op, Reshape, Scalar, Value, View

Positions = tuple[int, ...]


@dataclass(frozen=True)
class Summary:
    """All that a caller knows of a subroutine. Positions count its parameters and then its results.

    `depends` pairs each real input with the outputs that may be computed from it. An output is a result, or a parameter
    that is written.
    """

    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    depends: tuple[tuple[int, int], ...] = ()
    raises: bool = False
    raises_own: bool = False  # an exception that the user wrote


@dataclass(eq=False)
class Subroutine(Callee):
    """A function that is compiled once for all of its calls. It returns only numbers, and keeps no reference.

    No array that it writes overlaps another that it is given, and nor do two arrays of real numbers.

    `key` names its content, and `part` tells apart the two halves of a pair, each of which has the other's function as
    its `partner`. `sources` says what a version is given: for each parameter, a position among the values that it was
    asked for with, and an axis if only that extent is meant. Its last results are counts of `events`.
    """

    function: Function = field(default_factory=lambda: Function(""))
    summary: Summary = Summary()
    key: tuple[object, ...] = ()
    part: int = 0
    partner: Function | None = None
    sources: Sequence[tuple[int, int | None]] = ()
    events: Sequence[tuple[str, Sequence[Site]]] = ()
    is_finished: bool = False  # then no transform may follow

    def arguments(self, values: Sequence[Value]) -> list[Value]:
        return [values[k] if axis is None else values[k].shape[axis] for k, axis in self.sources]


@dataclass(eq=False)
class Invoke(Call):
    """Calls a subroutine, which may read and write its arguments in place."""

    repeats = True  # it stands for loops
    callee: Subroutine

    @property
    def inputs(self) -> list[Value]:
        reads = self.callee.summary.reads
        return [arg for k, arg in enumerate(self.args) if k in reads or not arg.type.is_array]

    @property
    def filled(self) -> list[Value]:
        return [self.args[k] for k in self.callee.summary.writes]


@dataclass(eq=False)
class Sweep(Op):
    """Runs its block. While a subroutine's forward and reverse halves are one function, each is a Sweep."""


@dataclass(eq=False)
class ReverseSweep(Sweep):
    """Like a Pullback it may run again, so what it leaves in the forward half's shadows matters."""

    repeats = True


@dataclass(eq=False)
class Enter(Op):
    """Marks where an inlined call of `function` starts. That knows the arguments by these `names`."""

    pure = True
    function: str
    names: tuple[str, ...]


@dataclass(eq=False)
class Leave(Op):
    """Marks where the call ends. The marks are only advice, and a pass drops them unless it says otherwise."""

    pure = True


def is_indexing(op: Op | None) -> bool:
    """Whether it is arithmetic on integers, or a view. Both sides of a call compute those, so that both know them."""
    if isinstance(op, Scalar):
        return not op.result.type.inexact and not any(arg.type.inexact for arg in op.args)
    return isinstance(op, (Linear, View, Reshape))


def subroutines(function: Function) -> list[Subroutine]:
    """Those that it calls, directly or not, each once and before its callers."""
    found: dict[Subroutine, None] = {}

    def search(caller: Function) -> None:
        for op in caller.body.walk():
            if isinstance(op, Invoke) and op.callee not in found:
                search(op.callee.function)
                found[op.callee] = None

    search(function)
    return list(found)


def all_ops(function: Function) -> Iterator[Op]:
    """Its own operations, and those of its subroutines."""
    for each in (function, *(subroutine.function for subroutine in subroutines(function))):
        yield from each.body.walk()


class Versions(Protocol):
    """Makes what a transform of a caller needs of its subroutines.

    `active` has positions among the parameters and then the results, and `varied` and `overwritten` among the former.
    """

    def counting(self, of: Subroutine, varied: Positions, active: Positions, order: int) -> Subroutine:
        """It also returns the counts of its `events`."""

    def tangent(self, of: Subroutine, active: Positions, order: int) -> Subroutine:
        """It also takes the coefficients of the active parameters, and returns those of the active results."""

    def pair(self, of: Subroutine, active: Positions, overwritten: Positions) -> Sequence[Subroutine]:
        """The forward half, and the reverse half, which returns the cotangents of the active numbers that it took.

        Their `sources` count the parameters, the shadows of the active arrays, and the active results' cotangents.
        """

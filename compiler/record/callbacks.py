"""A call of a solver that runs unrecorded, whose callbacks are afterwards recorded at the points that matter."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.record.operations import bare, is_inexact, is_writable, renewed
from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.python.reach import MOST_FAR, holds, reachable, reaches
from adjoin.compiler.record.registry import unread
from adjoin.compiler.record.snapshots import Snapshot
from adjoin.compiler.record.state import ACTIVE, plain
from adjoin.compiler.record.tape.entries import Like, Lost
from adjoin.compiler.record.tape.memory import RULE_CURE
from adjoin.runtime.errors import AdjoinError


@unread
def lost(value: Any, reason: str, cure: str = RULE_CURE) -> Any:
    """A copy whose real numbers are refused, should they affect the result."""
    if is_inexact(value):
        return ACTIVE.tape.lose(renewed(value), reason, cure)
    if isinstance(value, dict):
        made = type(value).__new__(type(value))
        made.update({key: lost(x, reason, cure) for key, x in value.items()})
        return made
    if type(value) in (tuple, list):
        return type(value)(lost(x, reason, cure) for x in value)
    for each in itertools.islice(reachable([value]), MOST_FAR):
        if isinstance(each, np.ndarray) and not ACTIVE.tape.holds(each):
            _lose(each, reason)
    return value


def _lose(value: Any, reason: str) -> None:
    tape = ACTIVE.tape
    if not isinstance(value, np.ndarray):
        tape.lose(value, reason)
    elif is_inexact(value):
        node = tape.append(Lost(value.shape, tape.stack(), reason, RULE_CURE))
        tape.wrote(bare(value), ..., node, Like(value.shape, False))


@unread
def arguments(function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """By name, with the defaults."""
    bound = inspect.signature(function).bind(*args, **keywords)
    bound.apply_defaults()
    return bound.arguments


class Solve:
    """Made just before the solver is `run`. `roots` are all that it is given."""

    @unread
    def __init__(self, name: str, roots: Sequence[Any]) -> None:
        tape = ACTIVE.tape
        self.name, self.roots = name, roots
        self.before, self.leaves_state = Snapshot(roots), False  # first, since it gives a pandas object new arrays
        self.known = {id(x): x for x in itertools.islice(reachable(roots), MOST_FAR)}
        self.is_reached = len(self.known) == MOST_FAR or any(holds(tape, x) for x in self.known.values())
        arrays = [bare(x) for x in self.known.values() if isinstance(x, np.ndarray) and is_inexact(x)]
        self.arrays = [(x, x.tobytes()) for x in arrays if is_writable(x)]

    @unread
    def run(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """What the callbacks leave in objects is lost, until a recorded call replaces it."""
        tape = ACTIVE.tape
        self._detach()
        try:
            return plain(function, *args, **keywords)
        finally:
            owners = {id(tape.root(x)) for x in self.known.values() if isinstance(x, np.ndarray)}
            new = [x for x in itertools.islice(reachable(self.roots), MOST_FAR) if id(x) not in self.known]
            left = [x for x in new if is_inexact(x) and not (isinstance(x, np.ndarray) and id(tape.root(x)) in owners)]
            left += [x for x, old in self.arrays if x.tobytes() != old]
            self.leaves_state = bool(left)
            for each in left:
                if isinstance(each, np.ndarray) and each.base is None and not each.flags.owndata:
                    each.flags.writeable = False  # the solver has freed that memory, so no snapshot may restore it
            for each in left if self.is_reached else ():
                _lose(each, f"the result depends on what a callback of {self.name} kept from a trial point")

    def _detach(self) -> None:
        for array, _ in self.arrays:
            ACTIVE.tape.will_write(array)

    @unread
    def rewind(self) -> None:
        """The next call of a callback finds no result that an earlier one has cached."""
        if self.leaves_state:
            self.before.restore()
            self._detach()

    @unread
    def aside(self, function: Callable[..., Any], *args: Any) -> Any:
        """Another unrecorded use of the callbacks."""
        self.rewind()
        try:
            with np.errstate(all="ignore"):
                return plain(function, *args)
        finally:
            self.rewind()

    @unread
    def replay(self, function: Callable[..., Any], *args: Any) -> Any:
        """Records a function that uses the callbacks, and leaves their objects as the solver did."""
        after = Snapshot(self.roots)
        self.rewind()
        try:
            return callee(function)(*args)
        except AdjoinError as error:  # which the program must not catch for good
            ACTIVE.tape.refusal = ACTIVE.tape.refusal or error
            raise
        finally:
            after.restore()

    @unread
    def returns_tracked(self, callback: Callable[..., Any], *args: Any) -> bool:
        """A callback may reach differentiated data where no search looks, as through a method's globals."""
        return reaches(ACTIVE.tape, self.replay(callback, *args))

    @unread
    def unknown(self, result: Any) -> Any:
        return lost(result, f"the result depends on an output of {self.name} that has no derivative")

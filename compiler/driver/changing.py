"""Notices the integers, strings, slices and ranges that keep changing, so that each value is not compiled anew.

A variant has them as constants, which gives the best code. After its second value, one is left to run time instead.
Where that is refused, or would leave more to the interpreter, the code needs it as a constant, and it stays one.
"""

import contextlib
import dis
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from adjoin.compiler.signature.request import Request
from adjoin.compiler.signature.variant import Blueprint, follower
from adjoin.runtime.entry import describe
from adjoin.runtime.errors import AdjoinError

if TYPE_CHECKING:
    from adjoin.compiler.backend.derivative import Derivative

MOST_VALUES = 2  # that are compiled as constants


class Draft(NamedTuple):
    """The module for one call of a method, the objects that its tests expect, its externals, and its IR."""

    plan: Blueprint
    expected: list[object]
    externals: dict[str, object]
    derivative: "Derivative"
    seconds: float = 0.0  # that it took


class Changes:
    """What the variants of one function have shown, by path."""

    def __init__(self) -> None:
        self.values: dict[str, set[str]] = {}  # descriptions of the first few
        self.varying = set[str]()
        self.needed = set[str]()  # as constants
        self.obstacles = set[str]()  # what is left to the interpreter, and warned of, even with constants
        self.refusals = set[str]()  # what a run gives even with constants

    def note(self, plan: Blueprint) -> None:
        self.varying.update(plan.varying)
        self.obstacles.update(plan.obstacles, plan.warnings)
        for path, description in plan.constants.items():
            if len(values := self.values.setdefault(path, set())) < MOST_VALUES:
                values.add(description)

    def draft(self, request: Request, arguments: Sequence[Any], make: Callable[[frozenset[str]], Draft]) -> Draft:
        """`make` compiles with the given paths left to run time."""
        unread = _unread(request)
        wanted = (self.varying | set(self._changed(request, arguments))) - self.needed - unread
        if not wanted:
            return make(unread)
        request.effort.is_limited = False  # the function has been compiled before, and refusals here are mere tries
        if (found := self._tried(make, unread | wanted)) is not None:
            return found
        # This raises if the refusal has nothing to do with them.
        best, chosen = make(unread), unread
        self.note(best.plan)
        for path in sorted(wanted):
            if (found := self._tried(make, chosen | {path})) is None:
                self.needed.add(path)
            else:
                best, chosen = found, chosen | {path}
        return best

    def _tried(self, make: Callable[[frozenset[str]], Draft], paths: frozenset[str]) -> Draft | None:
        try:
            draft = make(paths)
        except AdjoinError:
            return None
        plan = draft.plan
        is_general = not plan.needed and plan.constants.keys().isdisjoint(plan.varying)
        return draft if is_general and self.obstacles >= {*plan.obstacles, *plan.warnings} else None

    def _changed(self, request: Request, arguments: Sequence[Any]) -> Iterable[str]:
        for path, values in self.values.items():
            if len(values) == MOST_VALUES and path not in self.needed:
                with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
                    [value] = follower([path], list(request.signature.parameters))(request.function, *arguments)
                    if describe(value) not in values:
                        yield path


def _unread(request: Request) -> frozenset[str]:
    """The parameters that the function's code never mentions."""
    function = getattr(request.function, "__func__", request.function)
    if not inspect.isfunction(function):
        return frozenset()
    code = function.__code__
    unread = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - set(code.co_cellvars)
    for each in dis.get_instructions(code):
        if each.opcode in dis.haslocal:
            unread.difference_update(each.argval if isinstance(each.argval, tuple) else [each.argval])
    return frozenset(unread.intersection(request.signature.parameters))

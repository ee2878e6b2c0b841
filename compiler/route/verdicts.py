"""Remembers which functions could not be compiled whole, and why, in memory and on disk.

A verdict holds for arguments of the same kinds, while each function that the tracer reached has the same code. One that
is stale in another way costs only speed.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

import numpy as np

from adjoin.compiler.driver import cache, relocation
from adjoin.compiler.signature import user_rules
from adjoin.compiler.signature.request import Request
from adjoin.compiler.signature.variant import Blueprint, Test, fingerprint, follower

MOST_VERDICTS = 32
MOST_KINDS = 4  # a function that was refused for so many kinds of argument is not tried for more
MOST_ITEMS, DEEPEST = 12, 2  # of the parts of an argument that count
_all: dict[object, list["_Verdict"]] = {}
user_rules.LISTENERS.append(lambda: [each.clear() for each in _all.values()])  # type: ignore[func-returns-value]


@dataclass(frozen=True)
class _Verdict:
    reason: str
    kinds: str
    follow: Callable[..., tuple[Any, ...]]
    code: tuple[CodeType, ...]


class Verdicts:
    """Those for one request, whose function has this `code`."""

    def __init__(self, request: Request, code: CodeType | None) -> None:
        self.function, self.parameters = request.function, list(request.signature.parameters)
        mode = "vjp" if request.mode in ("grad", "value_and_grad") else request.mode
        self.key, self.code = replace(request, mode=mode, single=True).key(), code
        self.known = _all.setdefault((self.key, code), [])

    def _place(self) -> object:
        return "recorded", self.key, relocation.key_of(self.code), user_rules.summary()

    def in_memory(self, arguments: Sequence[Any]) -> str | None:
        """The reason to record, if there is one."""
        fitting = [x for x in self.known if self._followed(x.follow, arguments) == x.code]
        if not fitting:
            return None
        kinds = _kinds(arguments)
        other = fitting[0].reason if len(fitting) >= MOST_KINDS else None
        return next((each.reason for each in fitting if each.kinds == kinds), other)

    def on_disk(self, arguments: Sequence[Any]) -> str | None:
        for plan in cache.blueprints(self._place()):
            follow = follower([test.path for test in plan.tests], self.parameters)
            if plan.entry != _kinds(arguments) or (code := self._followed(follow, arguments)) is None:
                continue
            is_same = [fingerprint(each) for each in code] == [test.fingerprint for test in plan.tests]
            if is_same and (current := relocation.relocated(plan, code, is_code=False)) is not None:
                cache.note_use(self._place(), plan)
                self._keep(_Verdict(current.text, plan.entry, follow, code))
                return current.text
        return None

    def add(self, arguments: Sequence[Any], reason: str, code: Mapping[str, CodeType]) -> None:
        """On disk it has the form of a blueprint, with the reason for its text and the kinds for its entry."""
        kinds = _kinds(arguments)
        self._keep(_Verdict(reason, kinds, follower(list(code), self.parameters), tuple(code.values())))
        tests = [Test(path, None, fingerprint(each)) for path, each in code.items()]
        plan = Blueprint(reason, kinds, tests, [], {})
        cache.store(self._place(), relocation.anchored(plan, list(code.values()), [kinds, *code]))

    def _keep(self, verdict: _Verdict) -> None:
        self.known[:] = [verdict, *self.known[: MOST_VERDICTS - 1]]

    def _followed(self, follow: Callable[..., tuple[Any, ...]], arguments: Sequence[Any]) -> tuple[Any, ...] | None:
        with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
            return follow(self.function, *arguments)
        return None


def _kinds(arguments: Sequence[Any]) -> str:
    return " ".join(word for each in arguments for word in _words(each, 0))


def _words(value: Any, depth: int) -> Iterator[str]:
    """Sizes count by their order of magnitude, since a large function is compiled only for a long run."""
    if isinstance(value, (bool, str)):
        yield repr(value)[:80]
    elif isinstance(value, int):
        yield f"int{value.bit_length() // 5}"
    elif type(value) is np.ndarray:
        yield f"{value.dtype.char}{value.ndim}.{value.size.bit_length() // 5}"
    else:
        yield type(value).__name__
        if type(value) in (tuple, list, dict) and depth < DEEPEST:
            for item in itertools.islice(value.values() if type(value) is dict else value, MOST_ITEMS):
                yield from _words(item, depth + 1)

"""Runs a variant that calls the interpreter, and has another compiled each time that such a call surprises it."""

import copy
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.signature.request import Observed, Request
from adjoin.compiler.signature.variant import Variant, follower
from adjoin.runtime.borrowed import is_immutable
from adjoin.runtime.errors import AdjoinError, Mismatch
from adjoin.runtime.interpreted import Repeated, Session, Surprise
from adjoin.runtime.placement import is_device_array

MOST_OUTCOMES = 24  # of one call
_warned = set[str]()


def _users_level() -> int:
    """How far out the caller of the derivative is, counted from this function's own."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next((level for level, name in enumerate(modules, 1) if not name.startswith("adjoin.")), 1)


class Recompiler:
    """One call of a method. `recompile(variant, wanted, least)` gives a variant for the outcomes, or for the fewer."""

    def __init__(
        self,
        request: Request,
        arguments: Sequence[Any],
        recompile: Callable[[Variant, Observed, Observed], Variant],
        session: Session,
    ) -> None:
        self.request, self.arguments, self.recompile = request, arguments, recompile
        self.session = session
        self.before: dict[str, Any] = {}  # what compiled code reads, by path, as it was at first

    def run(self, variant: Variant, first: Sequence[Any], fresh: bool) -> Any:
        while True:
            self.before = {path: copy.copy(x) for path, x in self._watched(variant).items()} | self.before
            try:
                found = self.session.run(self._attempt, variant, first, fresh)
                break
            except Surprise as error:
                surprise = error
            except Repeated as error:
                raise AdjoinError("\n".join([*variant.plan.obstacles, str(error)])) from None
            try:
                self._check_unchanged(variant)
                variant, fresh = self._successor(variant, surprise), True
            except BaseException as error:
                self.session.unwind(error)
                raise
        self._check_unchanged(variant)
        for text in (text for text in variant.plan.warnings if text not in _warned):
            _warned.add(text)
            warnings.warn(text, RuntimeWarning, stacklevel=_users_level())
        return found

    def _attempt(self, variant: Variant, first: Sequence[Any], fresh: bool) -> Any:
        request = self.request
        if (captured := variant.enter(request.function, *self.arguments)) is None:
            raise AdjoinError(f"{request.name} reaches a function or a constant that changes while it runs")
        found = variant.run(*first, *self.arguments, *captured)
        if fresh and variant.plan.unsure and request.mode == "vjp":
            # Once it has been handed out, a pullback cannot be compiled again. Rules have no effects.
            found[1]((found[0],) * request.width or found[0])
        return found

    def _successor(self, variant: Variant, surprise: Surprise) -> Variant:
        return self.recompile(variant, *self._lessons(variant, surprise))

    def _lessons(self, variant: Variant, surprise: Surprise) -> tuple[Observed, Observed]:
        """All outcomes so far; and, in case those do not fit together, the ones that this call has had."""
        observed = variant.plan.outcomes()
        if len(known := observed.get(surprise.place, ())) == MOST_OUTCOMES:
            reason = "this gives ever new kinds of value, or keys, and each needs code of its own"
            raise AdjoinError(f"{surprise.place.partition(' ')[0]}: {reason}.\nUse arrays.")
        observed[surprise.place] = (*known, surprise.outcome)
        seen = [*((place, outcome) for place, outcome, _ in self.session.log), (surprise.place, surprise.outcome)]
        own = {place: tuple(dict.fromkeys(x for at, x in seen if at == place)) for place in dict(seen)}
        return observed, observed | own

    def _watched(self, variant: Variant) -> dict[str, Any]:
        if not (paths := variant.plan.watched):
            return {}
        try:
            values = follower(paths, list(self.request.signature.parameters))(self.request.function, *self.arguments)
        except (AttributeError, LookupError, TypeError) as error:
            raise Mismatch(f"this derivative was written for arguments of another structure: {error}") from None
        return {
            path: value for path, value in zip(paths, values) if not (is_device_array(value) or is_immutable(value))
        }

    def _check_unchanged(self, variant: Variant) -> None:
        """The user's code that ran in the interpreter must not have changed what compiled code had read."""
        for path, value in self._watched(variant).items():
            old, new = np.asarray(self.before[path]), np.asarray(value)
            if old.shape != new.shape or old.tobytes() != new.tobytes():
                name = path.rpartition("__globals__")[2].strip("[']")
                reason = f"{name} was changed by code that runs in the interpreter, and is also read by compiled code"
                raise AdjoinError(f"{variant.plan.watcher}: {reason}.\nHave that code return the new value instead.")

"""Runs a variant that calls the interpreter in such a way that the run can be given up, and nothing happens twice.

Changes to objects and random draws are taken back from a snapshot. Prints and logs are left out until no unseen call
follows them. A variant that would do anything else before an unseen call is not run at all.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from adjoin.compiler.driver.recompile import Recompiler
from adjoin.compiler.route.reach import needs_the_compiler
from adjoin.compiler.signature.request import Observed, Request
from adjoin.compiler.signature.variant import Variant
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.interpreted import Session

if TYPE_CHECKING:
    from adjoin.compiler.route.conduct import Conduct

TOO_MANY = "too many of its calls are left to the interpreter, and each needs another compilation"


class _StartOver(Exception):
    """The session has missed a print, and the variant in hand would not."""


class Explorer(Recompiler):
    """`new` has the conduct of the variants that have not finished a run. `variant` is the latest to be run."""

    def __init__(
        self,
        request: Request,
        arguments: Sequence[Any],
        recompile: Callable[[Variant, Observed, Observed], Variant],
        new: Mapping[Variant, "Conduct"],
    ) -> None:
        super().__init__(request, arguments, self._recompile, Session())
        self._compile, self._new = recompile, new
        self._restore: Callable[[], object] | None = None
        self._acting = set[str]()
        self._may_mute = True

    def run(self, variant: Variant, first: Sequence[Any], fresh: bool) -> Any:
        self.variant = variant
        try:
            return self._run_aloud(first, fresh)
        except AdjoinError as error:
            if self._can_go_back():
                self._go_back()
            else:
                error.follows_effects = True
            raise

    def _run_aloud(self, first: Sequence[Any], fresh: bool) -> Any:
        """A muted run that ends, with a result or with the user's exception, is made again."""
        while True:
            try:
                found = super().run(self.variant, first, fresh)
                if not self.session.has_missed:
                    return found
                self._may_mute = False
            except _StartOver:
                pass
            except Exception as error:
                if not self.session.has_missed or type(error) is AdjoinError or not self._can_go_back():
                    raise
                self._may_mute = False
            self._go_back()

    def _attempt(self, variant: Variant, first: Sequence[Any], fresh: bool) -> Any:
        self.variant, session, conduct = variant, self.session, self._new.get(variant)
        session.is_shy = conduct is None and session.is_untouched()
        if conduct is not None and self._can_go_back():
            if conduct.obstacle and not self._is_bound_to_compile:
                raise AdjoinError(conduct.obstacle)
            if self._restore is None:
                from adjoin.compiler.route.undo import restorer  # slow to import

                self._restore = restorer(self.request.function, self.arguments)
            self._acting |= conduct.acting
            session.is_muted = conduct.speaks_early and self._may_mute and not self._is_bound_to_compile
        return super()._attempt(variant, first, fresh)

    def _recompile(self, outdated: Variant, wanted: Observed, least: Observed) -> Variant:
        can_go_back = self._can_go_back()
        if not can_go_back:
            self.request.effort.is_limited = False
        try:
            if self.request.effort.is_spent():
                raise AdjoinError("\n".join([*outdated.plan.obstacles, TOO_MANY]))
            variant = self._compile(outdated, wanted, least)
        except AdjoinError:
            if can_go_back:
                self.session.drop_clean_ups()
            raise
        conduct = self._new.get(variant)
        if self.session.has_missed and not (conduct and (conduct.speaks_early or conduct.obstacle)):
            self.variant = variant
            self.session.drop_clean_ups()
            raise _StartOver
        return variant

    @functools.cached_property
    def _is_bound_to_compile(self) -> bool:
        return needs_the_compiler([self.request.function, *self.arguments])

    def _can_go_back(self) -> bool:
        session = self.session
        if self._restore is None:
            return session.is_untouched()
        return not session.has_spoken and self._acting.isdisjoint(place.partition(" ")[0] for place in session.begun)

    def _go_back(self) -> None:
        if self._restore is not None:
            self._restore()
        self.session, self.before = Session(), {}

"""Runs a variant that calls the interpreter in such a way that the run can be given up, and nothing happens twice.

Changes to objects and random draws are taken back from a snapshot. Prints and logs are left out until no unseen call
follows them. A variant that would do anything else before an unseen call is not run at all.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from adjoin.compiler.driver.recompile import Recompiler
from adjoin.compiler.route.reach import needs_the_compiler
from adjoin.compiler.signature.variant import Variant
from adjoin.runtime.errors import AdjoinError, TapeTooLarge
from adjoin.runtime.interpreted import Session, Surprise

if TYPE_CHECKING:
    from adjoin.compiler.route.conduct import Conduct

TOO_MANY = "{} leaves many calls to the interpreter, and each would need another compilation"
NEW: dict[Variant, "Conduct"] = {}  # the variants that have not finished a run


class _StartOver(Exception):
    """The session has missed a print, and the variant in hand would not."""


class Explorer(Recompiler):
    """`variant` is the latest to be run."""

    variant: Variant
    _restore: Callable[[], object] | None = None
    _acting = frozenset[str]()
    _may_mute = True

    def explore(self, variant: Variant, first: Sequence[Any], fresh: bool) -> Any:
        """A muted run that ends, with a result or with the user's exception, is made again."""
        self.variant = variant
        while True:
            try:
                found = self.run(self.variant, first, fresh)
                if not self.session.has_missed:
                    return found
                self._may_mute = False
            except _StartOver:
                pass
            except Exception as error:
                if isinstance(error, AdjoinError) and not isinstance(error, TapeTooLarge):
                    self._give_up(error)
                    raise
                if not self.session.has_missed:
                    raise
                self._may_mute = False
            self._go_back()

    def _attempt(self, variant: Variant, first: Sequence[Any], fresh: bool) -> Any:
        self.variant, session, conduct = variant, self.session, NEW.get(variant)
        session.is_shy = conduct is None
        if conduct is not None and self._can_go_back():
            if conduct.obstacle and not self._is_bound_to_compile:
                raise AdjoinError(conduct.obstacle)
            if self._restore is None:
                from adjoin.compiler.route.undo import restorer  # slow to import

                self._restore = restorer(self.request.function, self.arguments)
            self._acting |= conduct.acting
            session.is_muted = conduct.speaks_early and self._may_mute and not self._is_bound_to_compile
        return super()._attempt(variant, first, fresh)

    def _successor(self, variant: Variant, surprise: Surprise) -> Variant:
        if not self._can_go_back():
            self.request.effort.is_limited = False
            return super()._successor(variant, surprise)
        self.session.drop_clean_ups()  # a refusal must not run the `finally` blocks of a run that is taken back
        if self.request.effort.is_spent():
            raise AdjoinError("\n".join([TOO_MANY.format(self.request.name), *variant.plan.obstacles]))
        self.variant = super()._successor(variant, surprise)
        conduct = NEW.get(self.variant)
        if self.session.has_missed and not (conduct and (conduct.speaks_early or conduct.obstacle)):
            raise _StartOver
        return self.variant

    @functools.cached_property
    def _is_bound_to_compile(self) -> bool:
        return needs_the_compiler([self.request.function, *self.arguments])

    def _can_go_back(self) -> bool:
        session = self.session
        if self._restore is None:
            return session.is_untouched()
        return not session.has_spoken and self._acting.isdisjoint(place.partition(" ")[0] for place in session.begun)

    def _give_up(self, error: AdjoinError) -> None:
        error.follows_effects = not self._can_go_back()
        if not error.follows_effects:
            self._go_back()

    def _go_back(self) -> None:
        if self._restore is not None:
            self._restore()
        self.session, self.before = Session(), {}

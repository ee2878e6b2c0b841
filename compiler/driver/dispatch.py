"""Finds the variant that fits a call: in memory, then on disk, and failing that by compiling one."""

import contextlib
import functools
import inspect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from adjoin.compiler.base.effort import Effort
from adjoin.compiler.base.lock import LOCK, compiling
from adjoin.compiler.driver import cache, relocation
from adjoin.compiler.driver.changing import Changes, Draft
from adjoin.compiler.driver.recompile import Recompiler
from adjoin.compiler.signature import user_rules
from adjoin.compiler.signature.request import Observed, Request
from adjoin.compiler.signature.variant import Blueprint, Variant, fingerprint, follower, make_variant
from adjoin.runtime.entry import describe
from adjoin.runtime.errors import AdjoinError, Mismatch, TapeTooLarge
from adjoin.runtime.interpreted import Session

MOST_VARIANTS = 32
_variants: dict[object, list[Variant]] = {}
_observed: dict[object, Observed] = {}  # by any method of a function, which gives the others a start
_changes = defaultdict[object, Changes](Changes)  # likewise
user_rules.LISTENERS.append(lambda: [each.clear() for each in _variants.values()])  # type: ignore[func-returns-value]


class Dispatcher:
    """Variants are shared by all functions with the same code: their tests say which they fit."""

    def __init__(self, request: Request, session: Session | None = None) -> None:
        """`session` is that of a call which this one starts again, without repeating its draws."""
        self.request, self.function, self.session = request, request.function, session
        self.parameters = list(request.signature.parameters)
        self.code = code = getattr(inspect.unwrap(getattr(self.function, "func", self.function)), "__code__", None)
        self.observed = _observed.setdefault((request.name, code), {})
        self.changes = _changes[request.name, code]
        self.variants = _variants.setdefault((request.key(), code and code.co_filename), [])

    def __call__(self, arguments: Sequence[Any], *first: Any) -> Any:
        """`arguments` has one entry for each parameter. A tape that would not fit in memory brings in checkpoints."""
        try:
            return self._run(arguments, first)
        except TapeTooLarge as error:
            restart = self._with_checkpoints(error)
        return restart(arguments, *first)

    def _with_checkpoints(self, error: TapeTooLarge) -> "Dispatcher":
        # The other ranks would not start again.
        if self.request.memory is not None or any(variant.plan.communicates for variant in self.variants):
            raise error
        return Dispatcher(replace(self.request, memory=fallback_memory(error.limit), effort=Effort()), error.session)

    def _run(self, arguments: Sequence[Any], first: Sequence[Any]) -> Any:
        for variant in (tried := self.variants[:]):
            try:
                captured = variant.enter(self.function, *arguments)
            except (AttributeError, LookupError, TypeError, ValueError):
                continue
            if captured is not None:
                try:
                    if variant.plan.dynamic:
                        return self._run_variant(variant, arguments, first, fresh=False)
                    if not variant.plan.repeatable:  # a session counts the effects, for a restart to skip
                        return (self.session or Session()).run(variant.run, *first, *arguments, *captured)
                    return variant.run(*first, *arguments, *captured)
                except Mismatch:
                    pass
                except AdjoinError as error:
                    return self._with_constants(variant, error, arguments, first)
        return self._run_another(arguments, first, tried)

    def _place(self) -> object:
        return self.request.key(), relocation.key_of(self.code), user_rules.summary()

    def _run_another(self, arguments: Sequence[Any], first: Sequence[Any], tried: list[Variant]) -> Any:
        """None of the variants that were `tried` fits."""
        for plan in cache.blueprints(self._place()):
            if (revived := self._revive(plan, arguments)) is not None:
                with contextlib.suppress(Mismatch):
                    tried.append(self._keep(revived))
                    cache.note_use(self._place(), plan)
                    return self._first_run(revived, arguments, first)
        with LOCK:
            # What another thread has compiled meanwhile may fit.
            overtaken = not set(self.variants).issubset(tried)
            fresh = None if overtaken else self._keep(self._compile_first(arguments))
        return self._run(arguments, first) if fresh is None else self._first_run(fresh, arguments, first)

    def _first_run(self, variant: Variant, arguments: Sequence[Any], first: Sequence[Any]) -> Any:
        try:
            return self._run_variant(variant, arguments, first, fresh=True)
        except AdjoinError as error:
            return self._with_constants(variant, error, arguments, first)

    def _with_constants(
        self, variant: Variant, error: AdjoinError, arguments: Sequence[Any], first: Sequence[Any]
    ) -> Any:
        """A run may refuse what is right for a constant, as when a power of it does not fit in 64 bits."""
        plan, changes = variant.plan, self.changes
        if isinstance(error, (Mismatch, TapeTooLarge)) or not plan.varying or str(error) in changes.refusals:
            raise error
        try:
            with LOCK:
                exact = self._built(self._draft(arguments, dict(self.observed), frozenset()))
            if not (plan.repeatable or exact.plan.repeatable):  # its effects must not happen twice
                raise error
            found = self._run_variant(exact, arguments, first, fresh=True)
        except AdjoinError as later:
            later.follows_effects |= error.follows_effects
            changes.refusals.add(str(error))
            raise
        if plan.dynamic and not exact.plan.dynamic:  # the interpreter was no help, and each try of it would compile
            changes.needed.update(plan.varying)
            with LOCK:
                self.variants[:] = [each for each in self.variants if changes.needed.isdisjoint(each.plan.varying)]
        self._keep(exact)
        return found

    def _keep(self, variant: Variant, outdated: Variant | None = None) -> Variant:
        with LOCK:
            others = [each for each in self.variants if each is not outdated]
            self.variants[:] = [variant, *others[: MOST_VARIANTS - 1]]
            self.observed.update(variant.plan.outcomes())
            self.changes.note(variant.plan)
        return variant

    def _run_variant(self, variant: Variant, arguments: Sequence[Any], first: Sequence[Any], fresh: bool) -> Any:
        """For its first run, or for any run of one that calls the interpreter."""
        recompile = functools.partial(self._recompile, arguments)
        return Recompiler(self.request, arguments, recompile, self.session or Session()).run(variant, first, fresh)

    def _recompile(self, arguments: Sequence[Any], outdated: Variant, wanted: Observed, least: Observed) -> Variant:
        # With the same constants, the calls that were made so far are known again.
        for observed in [wanted] if wanted == least else [wanted, least]:
            with contextlib.suppress(AdjoinError), LOCK:
                if not (draft := self._draft(arguments, observed, frozenset(outdated.plan.varying))).plan.needed:
                    return self._keep(self._built(draft), outdated)
        return self._keep(self._compile_either(arguments, wanted, least), outdated)

    def _compile_first(self, arguments: Sequence[Any]) -> Variant:
        return self._compile_either(arguments, dict(self.observed), {})

    def _compile_either(self, arguments: Sequence[Any], first: Observed, second: Observed) -> Variant:
        if first != second:
            with contextlib.suppress(AdjoinError):
                return self.compile(arguments, first)
        return self.compile(arguments, second)

    def _revive(self, plan: Blueprint, arguments: Sequence[Any]) -> Variant | None:
        if not self.changes.needed.isdisjoint(plan.varying):
            return None
        paths = [*(test.path for test in plan.tests), *filter(None, plan.externals.values())]
        try:
            found = follower(paths, self.parameters)(self.function, *arguments)
        except (AttributeError, LookupError, TypeError, ValueError):
            return None
        for test, value in zip(plan.tests, found):
            if test.fingerprint != (fingerprint(value) if test.description is None else describe(value)):
                return None
        expected, externals = found[: len(plan.tests)], found[len(plan.tests) :]
        if (current := relocation.relocated(plan, expected)) is None:
            return None
        with LOCK:
            module = cache.load(current.text, dict(zip(plan.externals, externals)))
        return make_variant(current, expected, self.parameters, module)

    def compile(self, arguments: Sequence[Any], observed: Observed | None = None) -> Variant:
        with LOCK:
            make = functools.partial(self._draft, arguments, observed or {})
            return self._built(self.changes.draft(self.request, arguments, make))

    def _draft(self, arguments: Sequence[Any], observed: Observed, varying: frozenset[str]) -> Draft:
        with compiling():
            from adjoin.compiler.driver.generate import blueprint  # LibCST and the passes are slow to import

        return blueprint(replace(self.request, varying=varying), dict(zip(self.parameters, arguments)), observed)

    def _built(self, draft: Draft) -> Variant:
        variant = self._loaded(draft)
        self._store(draft.plan)
        return variant

    def _loaded(self, draft: Draft) -> Variant:
        return make_variant(draft.plan, draft.expected, self.parameters, cache.load(draft.plan.text, draft.externals))

    def _store(self, plan: Blueprint) -> None:
        if plan.portable:
            cache.store(self._place(), plan)


def fallback_memory(free: int) -> int:
    """The bound for a tape that does not fit: a power of two, so that few variants serve."""
    return 1 << (free // 2).bit_length() - 1


def observed_in_a_run(request: Request, arguments: Sequence[Any]) -> Observed:
    """Runs the function, to see what the calls that are left to the interpreter give."""
    dispatcher = Dispatcher(replace(request, mode="vjp", order=1, sparsity=None))
    dispatcher(arguments)
    return dict(dispatcher.observed)

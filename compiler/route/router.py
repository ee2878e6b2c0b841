"""Sends each call of a derivative to compiled code or to the recorded path."""

import contextlib
import functools
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from adjoin.compiler.base.effort import HASTY, LONGEST, Effort
from adjoin.compiler.base.lock import LOCK
from adjoin.compiler.driver.changing import Draft
from adjoin.compiler.driver.dispatch import Dispatcher, observed_in_a_run
from adjoin.compiler.driver.table import Table
from adjoin.compiler.route.exploring import NEW, Explorer
from adjoin.compiler.route.reach import needs_the_compiler
from adjoin.compiler.route.verdicts import Verdicts
from adjoin.compiler.signature.request import Observed, Request
from adjoin.compiler.signature.variant import Variant
from adjoin.runtime.errors import AdjoinError, Mismatch, TapeTooLarge
from adjoin.runtime.interpreted import Session
from adjoin.runtime.singular import MOVING_JUMP

RECORDING = "adjoin.compiler.record.state"  # until it is imported, nothing is being recorded
# What these refuse while code runs, recording would not mend: a wrong tangent or pattern, a point with no derivative.
JUDGES = {f"adjoin.runtime.{name}" for name in ("entry", "jacobians", "mpi", "singular", "sparsity.patterns")}
AFTER_EFFECTS = 'The call had effects by then, so it was not made again. With backend="record" it is made only once.'


class _Known(AdjoinError):
    """A refusal that an earlier call has met."""


def is_recording() -> bool:
    """Whether this thread is inside a recorded call. Another thread may be importing the module just now."""
    ask = getattr(sys.modules.get(RECORDING), "is_recording", None)
    return ask is not None and bool(ask())


def needs_whole(request: Request) -> str:
    """What the request asks for that only compiled code can give, if anything."""
    if request.mode == "taylor":
        return "taylor"
    return "memory=" if request.memory is not None else "the search for a NaN" if request.blame else ""


def refuse_recording(request: Request, what: str) -> None:
    if request.backend == "record":
        raise AdjoinError(
            f'{what} needs {request.name} compiled whole, and backend="record" forbids that.\nUse "auto".'
        )


def source(request: Request, arguments: Sequence[Any]) -> str:
    refuse_recording(request, "source")
    dispatcher = Dispatcher(request)
    if (plan := dispatcher.compile(arguments).plan).dynamic:
        plan = dispatcher.compile(arguments, observed_in_a_run(request, arguments)).plan
    return plan.text


class Router(Dispatcher):
    """A Dispatcher that records where it would refuse, if the back end allows. It checks what it has just compiled."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        is_open = request.backend in ("auto", "python") and "record" not in request.disabled
        self.may_record = is_open and not needs_whole(request)
        self.has_recorded = False

    def __call__(self, arguments: Sequence[Any], *first: Any) -> Any:
        if RECORDING in sys.modules and is_recording():
            return self._record("", arguments, *first)
        try:
            return self._run(arguments, first)
        except TapeTooLarge as error:
            otherwise: Callable[..., Any] = self._with_checkpoints(error)
        except AdjoinError as error:
            if not self._gives_way(error, arguments):
                raise
            otherwise = functools.partial(self._record, str(error))
        return otherwise(arguments, *first)  # out of the handler, so that the user's exceptions have no context

    def _gives_way(self, error: AdjoinError, arguments: Sequence[Any]) -> bool:
        """Whether to record a call that has met this refusal. If it was traced for that, later calls need not be."""
        if isinstance(error, _Known):
            return True
        if not self.may_record or error.is_misuse or _is_judgement(error):
            return False
        if any(x.plan.communicates for x in self.variants) or needs_the_compiler([self.function, *arguments]):
            return False
        if error.follows_effects:
            error.add_note(AFTER_EFFECTS)
            return False
        if (effort := self.request.effort).steps:
            if (effort.is_spent() or effort.longest > LONGEST) and HASTY not in str(error):
                error.args = (f"{error}\n{HASTY}",)
            self.verdicts.add(arguments, str(error), effort.code)
            self._end_effort()
        return True

    @functools.cached_property
    def verdicts(self) -> Verdicts:
        return Verdicts(self.request, self.code)

    @functools.cached_property
    def recorded(self) -> Any:
        from adjoin.compiler.record.methods import Recorded  # slow to import

        return Recorded(self.request)

    def _record(self, reason: str, arguments: Sequence[Any], *first: Any) -> Any:
        if what := needs_whole(self.request):
            if is_recording():
                reason = f"{what} needs the outermost function compiled whole, and that is recorded"
                sys.modules[RECORDING].ACTIVE.tape.refuse(reason, "Its `explain` says why.")
            refuse_recording(self.request, what)
        self.has_recorded = True
        try:
            return self.recorded(arguments, *first)
        except AdjoinError as error:
            if self.may_record and reason and (line := reason.partition("\n")[0]) not in str(error):
                error.add_note(f"{self.request.name} was recorded, since it cannot be compiled whole: {line}")
                if HASTY in reason:
                    error.add_note(HASTY)
            raise

    def run_with_kernel(self, arguments: Sequence[Any]) -> tuple[Any, Variant] | None:
        """The result and its variant, if one in memory fits that `vmap` can call. It raises nothing."""
        for variant in self.variants[:]:
            if variant.plan.kernel is not None and variant not in NEW:
                with contextlib.suppress(Exception):
                    if (captured := variant.enter(self.function, *arguments)) is not None:
                        return variant.run(*arguments, *captured), variant
        return None

    def explain(self, arguments: Sequence[Any]) -> str:
        """For a request in the mode "vjp". A function that calls the interpreter, or is recorded, is run."""
        from adjoin.compiler.driver.generate import explanation  # slow to import

        try:
            self._recall(arguments)
            self._begin(arguments)
            return explanation(self.request, arguments, self._observe)
        except AdjoinError as error:
            if not self._gives_way(error, arguments):
                raise
            reason = str(error)
        return Table(self.recorded.explain(arguments, reason))

    def _observe(self, request: Request, arguments: Sequence[Any]) -> Observed:
        try:
            self._run(arguments, ())
        except TapeTooLarge as error:
            self._with_checkpoints(error)(arguments)
        return dict(self.observed)

    # Before compiling

    def _run_another(self, arguments: Sequence[Any], first: Sequence[Any], tried: list[Variant]) -> Any:
        self._recall(arguments)
        return super()._run_another(arguments, first, tried)

    def _recall(self, arguments: Sequence[Any]) -> None:
        if self.request.backend == "record":
            raise _Known('backend="record" asks for it')
        if self.may_record and (reason := self.verdicts.in_memory(arguments)):
            raise _Known(reason)

    def _compile_first(self, arguments: Sequence[Any]) -> Variant:
        self._begin(arguments)
        return super()._compile_first(arguments)

    def _begin(self, arguments: Sequence[Any]) -> None:
        """Gives the tracer its budget, unless another process has found that of no use."""
        if self.may_record and (reason := self.verdicts.on_disk(arguments)):
            raise _Known(reason)
        is_limited = self.may_record and not needs_the_compiler([self.function, *arguments])
        self.request = replace(self.request, effort=Effort(is_limited))

    # A new variant

    def _draft(self, arguments: Sequence[Any], observed: Observed, varying: frozenset[str]) -> Draft:
        start = time.perf_counter()
        draft = super()._draft(arguments, observed, varying)
        return draft._replace(seconds=time.perf_counter() - start)

    def _built(self, draft: Draft) -> Variant:
        """One that may be given up stays off the disk until it has run."""
        from adjoin.compiler.route.conduct import survey  # slow to import

        if draft.plan.dynamic and not self.may_record:
            return super()._built(draft)
        conduct = survey(draft, self.request)
        if not (draft.plan.dynamic or conduct.is_pure):
            self._end_effort()
            return super()._built(draft)
        NEW[variant := self._loaded(draft)] = conduct
        return variant

    def _run_variant(self, variant: Variant, arguments: Sequence[Any], first: Sequence[Any], fresh: bool) -> Any:
        if variant.plan.dynamic and self.may_record:
            return self._explore(variant, arguments, first, fresh)
        if (conduct := NEW.get(variant)) is None:
            return super()._run_variant(variant, arguments, first, fresh)
        from adjoin.compiler.route.net import Net, Unlike  # slow to import

        run = functools.partial(super()._run_variant, variant, fresh=fresh)
        try:
            return Net(self.request, conduct, run, arguments, first).checked()
        except Unlike:
            self._drop(variant)
            raise
        except AdjoinError:  # that may be a matter of these numbers, so it is no verdict on the function
            self._end_effort()
            raise
        finally:
            self._settle(variant)

    def _explore(self, variant: Variant, arguments: Sequence[Any], first: Sequence[Any], fresh: bool) -> Any:
        explorer = Explorer(self.request, arguments, functools.partial(self._recompile, arguments), Session())
        try:
            found = explorer.explore(variant, first, fresh)
        except AdjoinError as error:
            if not (isinstance(error, (Mismatch, TapeTooLarge)) or _is_judgement(error)):
                self._drop(explorer.variant)
            raise
        self._settle(explorer.variant)
        return found

    def _settle(self, variant: Variant) -> None:
        if NEW.pop(variant, None) is not None:
            self._store(variant.plan)
            self._end_effort()

    def _drop(self, variant: Variant) -> None:
        """If it is new."""
        with LOCK:
            if NEW.pop(variant, None) is not None:
                self.variants[:] = [each for each in self.variants if each is not variant]

    def _end_effort(self) -> None:
        self.request = replace(self.request, effort=Effort())


def _is_judgement(error: AdjoinError) -> bool:
    if MOVING_JUMP in str(error):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return not isinstance(error, Mismatch) and frames[-1].f_globals.get("__name__") in JUDGES

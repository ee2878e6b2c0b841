"""Each kind of derivative as a sequence of transforms and passes. From IR to IR, so that they nest.

`wrt` holds positions among a function's inputs, and `outputs` and `kept` positions among its results.
"""

import contextlib
import math
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from adjoin.compiler.derive.adjoint import Sweeps, gradient, pullback
from adjoin.compiler.derive.batch import batch
from adjoin.compiler.derive.boxed_stack import box_stack
from adjoin.compiler.derive.checkpoints import Budget, finish_plans
from adjoin.compiler.derive.nan_origin import blame, note_parts
from adjoin.compiler.derive.store_or_recompute import NeedsStack, record
from adjoin.compiler.derive.tangent import scaled, tangent
from adjoin.compiler.derive.variation import note_variation
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import Function
from adjoin.compiler.ir.printer import show
from adjoin.compiler.ir.subroutines import subroutines
from adjoin.compiler.ir.verify import verify
from adjoin.compiler.optimise.dead import remove_dead
from adjoin.compiler.passes.order import (
    AFTER,
    AFTER_ON_DEVICE,
    BETWEEN,
    DEAD,
    EARLY_REVERSAL,
    LAST,
    LAST_ON_DEVICE,
    LOWER,
    MARKERS,
    PARALLELISE,
    RECOMPUTE,
    SCALARISE,
    SIMPLIFY,
    Pass,
)
from adjoin.compiler.passes.progress import show_progress
from adjoin.compiler.passes.versions import Maker
from adjoin.compiler.subroutines.store import Store

Positions = Sequence[int]


@dataclass(frozen=True)
class Stages:
    """Each transform takes a function that has been through BEFORE or BETWEEN, and leaves it as it is."""

    disabled: frozenset[str] = frozenset()
    device: bool = False
    memory: int | None = None  # with a bound, long loops are checkpointed
    progress: bool = False
    store: Store = field(default_factory=Store, compare=False)
    thrifty: bool = False  # whether the reverse sweep computes more again, to keep the tape small

    @property
    def versions(self) -> Maker:
        return Maker(self)

    def checked(self, stage: str, function: Function) -> Function:
        if stage in os.environ.get("ADJOIN_SHOW", "").split(","):
            print(f"after {stage}:\n{show(function)}", file=sys.stderr)
        if os.environ.get("ADJOIN_VERIFY"):
            verify(function)
        return function

    def optimise(self, function: Function, passes: Sequence[Pass]) -> Function:
        pruned = None  # the function, as long as it is known to have nothing dead
        for each in passes:
            wanted = each.required or each.name not in self.disabled
            if wanted and each.suits(self.device, self.memory is not None):
                if each is not DEAD or function is not pruned:
                    function = each.run(function)
                function = self.checked(each.name, function)
                pruned = function if each is DEAD else pruned if each.copies else None
        return function

    def forward(self, function: Function, wrt: Positions, outputs: Positions, kept: Positions, order: int) -> Function:
        """Also takes a direction for each of `wrt`. Returns `kept`, then derivatives 1 to `order` of each output."""
        function = note_variation(function, wrt)
        derived, count = tangent(function, wrt, outputs, order, 1, self.versions), len(function.body.yields)
        b, results = Builder.at_end_of(derived.body), derived.body.yields
        derivatives = (scaled(b, x, math.factorial(k % order + 1)) for k, x in enumerate(results[count:]))
        derived.body.yields = [*(results[k] for k in kept), *derivatives]
        return self.checked("tangent", derived)

    def gradient(self, function: Function, wrt: Positions, output: int, kept: Positions, copies: int = 1) -> Function:
        """Returns `kept`, and then the gradient for each of `wrt`."""
        function = box_stack(note_variation(function, wrt))
        merge = EARLY_REVERSAL not in self.disabled and not self.device
        with contextlib.suppress(NeedsStack):
            return self.recorded(gradient(function, wrt, output, kept, merge, self._budget(copies), self.versions))
        return self.recorded(gradient(function, wrt, output, kept, False, self._budget(copies), self.versions))

    def pullback(self, function: Function, wrt: Positions, outputs: Positions) -> Function:
        """Ends in a Pullback, which returns all of the results."""
        function = box_stack(note_variation(function, wrt))
        return self.recorded(pullback(function, wrt, outputs, self._budget(1), self.versions))

    def hvp(self, function: Function, wrt: Positions, output: int, kept: Positions) -> Function:
        """Forward over reverse. Returns `kept`, and then the gradients' tangents."""
        if subroutines(function):  # no transform can follow the halves of a pair, and a Hessian is symmetric
            slope = self.optimise(self.forward(function, wrt, [output], kept, 1), BETWEEN)
            return self.gradient(slope, wrt, len(kept), range(len(kept)))
        first = self.optimise(self.gradient(function, wrt, output, kept, copies=2), BETWEEN)
        return self.forward(first, wrt, range(len(kept), len(kept) + len(wrt)), range(len(kept)), 1)

    def batched(self, function: Function, inputs: int, outputs: int, width: int | None) -> Function:
        """As `derive.batch`. The function must have been through BETWEEN or AFTER."""
        function = self.checked("batch", batch(function, inputs, outputs, width, self.device))
        return self.optimise(function, [SCALARISE, DEAD])

    def finished(self, function: Function, batch: tuple[int, int, int | None] | None) -> Function:
        """Ready for the back end. `batch` has the further arguments of `batched`, if that is wanted."""
        function = self.optimise(function, AFTER)
        if self.device:
            function = self.optimise(function, AFTER_ON_DEVICE)
        if batch:
            function = self.batched(function, *batch)
        function = self.versions.with_finished_callees(self.optimise(function, LAST))
        if self.device:
            function = self.optimise(function, LAST_ON_DEVICE)
        return self.checked("progress", show_progress(function)) if self.progress else function

    def _budget(self, copies: int) -> Budget | None:
        def of_a_segment(function: Function, wrt: Positions, outputs: Positions) -> Function:
            prepared = self.optimise(function, [SIMPLIFY, DEAD, PARALLELISE])
            return self.optimise(replace(self, memory=None).pullback(prepared, wrt, outputs), [DEAD])

        return None if self.memory is None else Budget(self.memory, copies, of_a_segment, self.progress)

    def recorded(self, sweeps: Sweeps) -> Function:
        finish_plans(remove_dead(sweeps.function))
        return self.checked("adjoint", record(sweeps, RECOMPUTE not in self.disabled, self.device, self.thrifty))


@dataclass(frozen=True)
class Blaming(Stages):
    """For derivatives that name the line where a NaN began. The fields are what `derive.nan_origin` takes."""

    inputs: Sequence[str] = ()
    watched: Positions = ()

    def finished(self, function: Function, batch: tuple[int, int, int | None] | None) -> Function:
        plain = self.optimise(function, [DEAD, LOWER, MARKERS, DEAD])
        return super().finished(self.checked("blame", blame(plain, self.inputs, self.watched)), batch)

    def _budget(self, copies: int) -> Budget | None:
        return super()._budget(2 * copies)

    def recorded(self, sweeps: Sweeps) -> Function:
        note_parts(sweeps)
        return super().recorded(sweeps)

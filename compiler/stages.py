"""The order of the passes, and each kind of derivative as a sequence of them. From IR to IR, so that they nest.

`wrt` holds positions among a function's inputs, and `outputs` and `kept` positions among its results.
"""

import contextlib
import math
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from adjoin.compiler.backend.progress import show_progress
from adjoin.compiler.derive.accumulators import widen_accumulators
from adjoin.compiler.derive.adjoint import Sweeps, gradient, pullback
from adjoin.compiler.derive.batch import batch
from adjoin.compiler.derive.blame import blame, note_parts
from adjoin.compiler.derive.checkpoints import Budget, finish_plans
from adjoin.compiler.derive.record import NeedsStack, record
from adjoin.compiler.derive.stack import box_stack
from adjoin.compiler.derive.tangent import scaled, tangent
from adjoin.compiler.device.elect import elect
from adjoin.compiler.device.parallelise import parallelise
from adjoin.compiler.device.pull import pull
from adjoin.compiler.device.spread import spread
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import Function
from adjoin.compiler.ir.printer import show
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.verify import verify
from adjoin.compiler.optimise.buffers import reuse_buffers
from adjoin.compiler.optimise.dead import remove_dead
from adjoin.compiler.optimise.edges import split_edges
from adjoin.compiler.optimise.fuse import fuse, lower_maps
from adjoin.compiler.optimise.hoist import hoist, hoist_allocations
from adjoin.compiler.optimise.integers import simplify_integers
from adjoin.compiler.optimise.jam import jam
from adjoin.compiler.optimise.markers import drop_markers
from adjoin.compiler.optimise.roots import take_roots
from adjoin.compiler.optimise.scratch import elide_copies, localise
from adjoin.compiler.optimise.small import scalarise, unroll
from adjoin.compiler.optimise.states import settle_states
from adjoin.compiler.optimise.stencils import gather, run_forward
from adjoin.compiler.optimise.zeros import skip_zeros

PASSES: dict[str, Callable[[Function], Function]] = {
    "simplify": lambda function: Rewriter().run(function),
    "dead": remove_dead,
    "buffers": reuse_buffers,
    "states": settle_states,
    "fuse": fuse,
    "lower": lower_maps,
    "unroll": unroll,
    "scalarise": scalarise,
    "integers": simplify_integers,
    "hoist": hoist,
    "localise": localise,
    "copies": elide_copies,
    "spread": spread,
    "roots": take_roots,
    "forward": run_forward,
    "edges": split_edges,
    "gather": gather,
    "jam": jam,
    "markers": drop_markers,
    "zeros": skip_zeros,
    "accumulators": widen_accumulators,
    "allocations": hoist_allocations,
    "parallelise": parallelise,
    "pull": pull,
    "elect": elect,
}
BEFORE = (
    "simplify dead buffers fuse lower unroll dead states scalarise integers integers dead elect dead hoist dead "
    "localise parallelise"
)
BETWEEN = "dead fuse lower dead zeros dead hoist dead localise copies dead parallelise"
AFTER = "dead fuse lower markers dead accumulators zeros dead hoist dead localise copies dead"
LAST = "roots spread forward edges gather dead jam dead allocations dead parallelise"
# On a device, stencils are gathered by other means, and each thread needs its own scratch arrays.
AFTER_ON_DEVICE = "parallelise pull dead scalarise dead hoist dead localise dead"
HOST_ONLY, DEVICE_ONLY = (
    ("spread", "forward", "edges", "gather", "jam", "allocations"),
    ("parallelise", "pull", "elect"),
)
# What ADJOIN_DISABLE may name. Without "recompute", the reverse sweep stores every value that it needs.
OPTIONAL = (
    *(name for name in PASSES if name not in ("lower", "markers", "accumulators", "states", *DEVICE_ONLY)),
    "recompute",
    "tails",
)
Positions = Sequence[int]


@dataclass(frozen=True)
class Stages:
    """Each transform takes a function that has been through BEFORE or BETWEEN, and leaves it as it is."""

    disabled: frozenset[str] = frozenset()
    device: bool = False
    memory: int | None = None  # with a bound, long loops are checkpointed
    progress: bool = False

    def checked(self, stage: str, function: Function) -> Function:
        if stage in os.environ.get("ADJOIN_SHOW", "").split(","):
            print(f"after {stage}:\n{show(function)}", file=sys.stderr)
        if os.environ.get("ADJOIN_VERIFY"):
            verify(function)
        return function

    def optimise(self, function: Function, passes: str) -> Function:
        for name in passes.split():
            unsuited = *(HOST_ONLY if self.device else DEVICE_ONLY), "states" if self.memory is None else "jam"
            if name not in unsuited and (name not in self.disabled or name not in OPTIONAL):
                function = self.checked(name, PASSES[name](function))
        return function

    def forward(self, function: Function, wrt: Positions, outputs: Positions, kept: Positions, order: int) -> Function:
        """Also takes a direction for each of `wrt`. Returns `kept`, then derivatives 1 to `order` of each output."""
        derived, count = tangent(function, wrt, outputs, order), len(function.body.yields)
        b, results = Builder.at_end_of(derived.body), derived.body.yields
        derivatives = (scaled(b, x, math.factorial(k % order + 1)) for k, x in enumerate(results[count:]))
        derived.body.yields = [*(results[k] for k in kept), *derivatives]
        return self.checked("tangent", derived)

    def gradient(self, function: Function, wrt: Positions, output: int, kept: Positions, copies: int = 1) -> Function:
        """Returns `kept`, and then the gradient for each of `wrt`."""
        function, merge = box_stack(function), "tails" not in self.disabled and not self.device
        with contextlib.suppress(NeedsStack):
            return self._recorded(gradient(function, wrt, output, kept, merge, self._budget(copies)))
        return self._recorded(gradient(function, wrt, output, kept, False, self._budget(copies)))

    def pullback(self, function: Function, wrt: Positions, outputs: Positions) -> Function:
        """Ends in a Pullback, which returns all of the results."""
        return self._recorded(pullback(box_stack(function), wrt, outputs, self._budget(1)))

    def hvp(self, function: Function, wrt: Positions, output: int, kept: Positions) -> Function:
        """Forward over reverse. Returns `kept`, and then the gradients' tangents."""
        first = self.optimise(self.gradient(function, wrt, output, kept, copies=2), BETWEEN)
        return self.forward(first, wrt, range(len(kept), len(kept) + len(wrt)), range(len(kept)), 1)

    def batched(self, function: Function, inputs: int, outputs: int, width: int | None) -> Function:
        """As `derive.batch`. The function must have been through BETWEEN or AFTER."""
        return self.optimise(
            self.checked("batch", batch(function, inputs, outputs, width, self.device)), "scalarise dead"
        )

    def finished(self, function: Function, batch: tuple[int, int, int | None] | None) -> Function:
        """Ready for the back end. `batch` has the further arguments of `batched`, if that is wanted."""
        function = self.optimise(function, f"{AFTER} {AFTER_ON_DEVICE * self.device}")
        function = self.optimise(self.batched(function, *batch) if batch else function, LAST)
        return self.checked("progress", show_progress(function)) if self.progress else function

    def _budget(self, copies: int) -> Budget | None:
        def of_a_segment(function: Function, wrt: Positions, outputs: Positions) -> Function:
            prepared = self.optimise(function, "simplify dead parallelise")
            return self.optimise(replace(self, memory=None).pullback(prepared, wrt, outputs), "dead")

        return None if self.memory is None else Budget(self.memory, copies, of_a_segment, self.progress)

    def _recorded(self, sweeps: Sweeps) -> Function:
        finish_plans(remove_dead(sweeps.function))
        return self.checked("adjoint", record(sweeps, "recompute" not in self.disabled, self.device))


@dataclass(frozen=True)
class Blaming(Stages):
    """For derivatives that name the line where a NaN began. The fields are what `derive.blame` takes."""

    inputs: Sequence[str] = ()
    watched: Positions = ()

    def finished(self, function: Function, batch: tuple[int, int, int | None] | None) -> Function:
        plain = self.optimise(function, "dead lower markers dead")
        return super().finished(self.checked("blame", blame(plain, self.inputs, self.watched)), batch)

    def _budget(self, copies: int) -> Budget | None:
        return super()._budget(2 * copies)

    def _recorded(self, sweeps: Sweeps) -> Function:
        note_parts(sweeps)
        return super()._recorded(sweeps)

"""From a function and example arguments to the IR of the derivative that a request names."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from adjoin.compiler.backend.derivative import Derivative
from adjoin.compiler.base.errors import Unsupported, describe, refusal
from adjoin.compiler.derive.event_counts import count_events
from adjoin.compiler.derive.sparsity.dependences import dependences
from adjoin.compiler.derive.store_or_recompute import QUICK
from adjoin.compiler.driver import cache
from adjoin.compiler.driver.cost_model import Footprint
from adjoin.compiler.frontend.extensions.trees import checked_result
from adjoin.compiler.frontend.trace import site_of, trace
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import Call, Function, Scalar, Spread, filler
from adjoin.compiler.ir.subroutines import subroutines
from adjoin.compiler.ir.types import FLOAT
from adjoin.compiler.optimise.products import call_blas
from adjoin.compiler.parallel.cpu_threads import has_prange, spread
from adjoin.compiler.passes.order import BEFORE, DEAD, MARKERS, PRODUCTS, SUBROUTINES, THREADS, WHOLE
from adjoin.compiler.passes.stages import Blaming, Stages
from adjoin.compiler.signature.interface import Interface, Slot, slots
from adjoin.compiler.signature.request import SECOND, Request
from adjoin.compiler.subroutines.choice import is_large_program
from adjoin.compiler.subroutines.outline import outline
from adjoin.compiler.subroutines.store import Store
from adjoin.runtime import entry, tape
from adjoin.runtime.codegen import status, threads
from adjoin.runtime.errors import AdjoinError


def derive(request: Request, arguments: Mapping[str, Any], speculative: bool = True) -> Derivative:
    status.next_stage("tracing")
    function, interface = trace(request, arguments, speculative)
    status.next_stage("optimising")
    if request.effort.is_limited:
        operations = Footprint(function, interface.leaves).operations(function.body)
        # No size tells how long a solver runs. But each call of the interpreter would have it traced again.
        operations = math.inf if interface.approximates and not interface.dynamic else operations
        request.effort.weigh(operations, site_of(request.function))
    stages = Stages(request.disabled, interface.on_device, request.memory, request.progress, Store(cache.remembered))
    mode = request.mode
    try:
        interface.result, interface.aux = checked_result(
            interface.result, mode, request.aux, interface.wrt, request.holomorphic
        )
    except Unsupported as error:
        _refuse_at_the_end(function, interface, refusal(interface.return_site, error.reason, error.cure))
    if request.backend == "cpu" and (
        found := {op.site: op.callee.foreign.why for op in interface.rule_calls if op.callee.foreign.why}
    ):
        listed = "\n".join(describe(site and replace(site, caller=None), why) for site, why in found.items())
        raise AdjoinError(
            f'with backend="cpu" no derivative may be interpreted, as here:\n{listed}\nUse backend="auto".'
        )
    active = [k for k, leaf in enumerate(interface.leaves) if leaf.active]
    outputs = [slot.position for slot in slots(interface.result) if slot.type.inexact]
    returned = None if mode in ("grad", "hvp", "hessian") else interface.result
    kept = [slot.position for tree in (returned, interface.aux) for slot in slots(tree)]
    kept = sorted(kept + [variation.which for variation in interface.variations.values()])
    lines = list({(op.site.file, op.site.line): op.site for op in function.body.walk() if op.site}.values())
    moved = active if interface.nudge is None else [*active, interface.nudge]
    traced = function = stages.checked("trace", function)
    if _takes_subroutines(request, interface, function):
        keeps_series = request.memory is not None or request.progress
        function = stages.checked(SUBROUTINES, outline(function, moved, stages.store, keeps_series))
    function = stages.optimise(function, BEFORE)
    if (
        request.backend == "python"
        or THREADS.name in stages.disabled
        or not _wants_threads(function, traced, interface)
    ):
        stages = replace(stages, disabled=stages.disabled | {THREADS.name})
    repeatable = not any(isinstance(op, Call) and op.callee.lasts for op in function.body.walk())
    derivative = Derivative(interface, function, lines, active, outputs, kept, repeatable, request.blame)
    if request.sparsity == "auto":
        derivative.pattern = _pattern(request, derivative, stages)
    if not request.blame:
        order = (2 if mode in SECOND else request.order) + interface.inner_order
        function, derivative.watch = count_events(function, moved, outputs, kept, order, stages.versions)
        function = stages.checked("events", function)
        typical = Footprint(function, interface.leaves).number
        products = replace(PRODUCTS, run=functools.partial(call_blas, typical=typical))
        function = stages.optimise(function, [products if each is PRODUCTS else each for each in WHOLE])
        kept = [*kept, *derivative.watch.results] if derivative.watch else kept
    if request.blame:
        names = [leaf.origin.name if leaf.origin.captured else leaf.origin.path for leaf in interface.leaves]
        tangents = range(len(kept), len(kept) + len(outputs)) if mode == "jvp" else ()
        stages = Blaming(**vars(stages), inputs=names, watched=[*outputs, *tangents])

    def finished(derived: Function, inputs: int = 0, results: int = 0) -> Function:
        batched = request.width or mode in ("jacobian", "hessian")
        return stages.finished(derived, (inputs, results, request.width or None) if batched else None)

    def small(reverse: Callable[[Stages], Function]) -> Function:
        return _with_small_tape(reverse, stages, function, interface)

    status.next_stage("differentiating")
    forward, reverse = _directions(request, derivative) if mode == "jacobian" else (mode != "vjp", mode == "vjp")
    if mode in ("grad", "value_and_grad"):
        derivative.reverse = finished(small(lambda each: each.gradient(function, active, outputs[0], kept)))
    elif mode in ("hvp", "hessian"):
        derivative.forward = finished(stages.hvp(function, active, outputs[0], kept), len(active), len(active))
    elif mode == "value":
        derivative.forward = finished(stages.forward(function, [], [], kept, 1))
    elif forward:
        derived = stages.forward(function, active, outputs, kept, request.order)
        derivative.forward = finished(derived, len(active), len(outputs))
    if reverse:
        derived = small(lambda each: each.pullback(function, active, outputs))
        derivative.reverse = finished(derived, len(outputs), len(active))
    made = filter(None, [derivative.forward, derivative.reverse])
    derivative.few_products = all(Footprint(each, interface.leaves).has_few_products() for each in made)
    return derivative


def _pattern(request: Request, derivative: Derivative, stages: Stages) -> Function:
    interface = derivative.interface
    if interface.on_device:
        raise refusal(site_of(request.function), 'sparsity="auto" is not supported on a GPU', "Give the pattern.")
    constants = [] if interface.nudge is None else [interface.nudge]
    found = dependences(derivative.primal, derivative.active, derivative.outputs, constants, request.mode == "hessian")
    return stages.optimise(stages.checked("pattern", found), [MARKERS, DEAD])


def _takes_subroutines(request: Request, interface: Interface, function: Function) -> bool:
    """Batches, kernels, messages and the search for a NaN's line need to see the whole program."""
    is_batched = request.width or request.mode in ("jacobian", "hessian")
    is_whole = is_batched or request.blame or interface.on_device or interface.communicates
    if request.mode == "hvp" and not is_large_program(function):  # it is quicker forward over reverse
        return False
    return not is_whole and SUBROUTINES not in request.disabled


def _with_small_tape(
    reverse: Callable[[Stages], Function], stages: Stages, primal: Function, interface: Interface
) -> Function:
    """A large tape is worth halving, at the price of computing its exponentials and their kin again."""

    def size(derived: Function) -> float:
        return sum(Footprint(derived, interface.leaves).sizes(derived.body).values())

    usual = reverse(stages)
    if stages.device or stages.memory is not None or stages.progress or subroutines(primal):
        return usual
    if any(isinstance(op, Scalar) and op.name in QUICK for op in primal.body.walk()) and size(usual) > tape.SMALL:
        thrifty = reverse(replace(stages, thrifty=True))
        return thrifty if size(thrifty) <= size(usual) / 2 else usual
    return usual


def _wants_threads(function: Function, traced: Function, interface: Interface) -> bool:
    """Code for threads takes longer to compile and to read, so it waits for a `prange` or for large arguments."""
    if interface.on_device:
        return False
    footprint = Footprint(shared := spread(function), interface.leaves)
    works = [footprint.work(op) for op in shared.body.walk() if isinstance(op, Spread)]
    if subroutines(function):  # which have not been optimised yet, so their loops are judged as they were traced
        works += Footprint(traced, interface.leaves).passes()
    sizes = [np.size(leaf.example) for leaf in interface.leaves if leaf.type.is_array]
    wanted = has_prange(traced.body) or any(x >= threads.LEAST for x in works) or max(sizes, default=0) >= entry.LARGE
    interface.small = bool(works) and not wanted
    return wanted


# CPython maps and unmaps 16 kB each time that its stack crosses the end of a chunk, which deep recursion does all the
# time. A frame this large gets a chunk of 1 MB, whose other half then holds the compiler's frames.
derive.__code__ = derive.__code__.replace(co_stacksize=1 << 16)


def _refuse_at_the_end(function: Function, interface: Interface, error: AdjoinError) -> None:
    """The result may be another once a call that has never run has done so. Then this is not reached."""
    if not any(isinstance(op, Call) and op.callee.foreign and op.callee.foreign.unseen for op in function.body.walk()):
        error.is_misuse = True
        raise error from None
    Builder.at_end_of(function.body).check([], AdjoinError, str(error))
    function.body.yields, interface.result, interface.aux = [filler(FLOAT)], Slot(0, "weak", FLOAT), None


def _directions(request: Request, derivative: Derivative) -> tuple[bool, bool]:
    """Whether a Jacobian may be wanted in forward mode, and whether in reverse."""
    inputs, results = (
        [slot.type for tree in trees for slot in slots(tree) if slot.type.inexact]
        for trees in (derivative.interface.wrt, [derivative.interface.result])
    )
    if request.sparsity is not None or request.holomorphic:
        return True, False
    if not any(x.rank for x in inputs) or any(x.is_complex for x in results):
        return True, False
    return derivative.repeatable and any(x.rank for x in results), True

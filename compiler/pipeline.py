"""The order of the stages, from a function and example arguments to the IR of its derivative."""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from adjoin.compiler.derive.adjoint import Sweeps, gradient, pullback
from adjoin.compiler.derive.record import NeedsStack, record
from adjoin.compiler.derive.tangent import tangent
from adjoin.compiler.frontend.trace import trace
from adjoin.compiler.interface import Interface, Slot, Tree, slots
from adjoin.compiler.ir.nodes import Function
from adjoin.compiler.ir.printer import show
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.verify import verify
from adjoin.compiler.optimise.buffers import reuse_buffers
from adjoin.compiler.optimise.dead import remove_dead
from adjoin.compiler.optimise.fuse import fuse, lower_maps
from adjoin.compiler.optimise.hoist import hoist, hoist_allocations
from adjoin.compiler.optimise.integers import simplify_integers
from adjoin.compiler.optimise.markers import drop_markers
from adjoin.compiler.optimise.scratch import elide_copies, localise
from adjoin.compiler.optimise.small import scalarise, unroll
from adjoin.compiler.optimise.stencils import gather
from adjoin.compiler.optimise.zeros import skip_zeros
from adjoin.compiler.request import Request
from adjoin.compiler.site import refusal

PASSES: dict[str, Callable[[Function], Function]] = {
    "simplify": lambda function: Rewriter().run(function),
    "dead": remove_dead,
    "buffers": reuse_buffers,
    "fuse": fuse,
    "lower": lower_maps,
    "unroll": unroll,
    "scalarise": scalarise,
    "integers": simplify_integers,
    "hoist": hoist,
    "localise": localise,
    "copies": elide_copies,
    "gather": gather,
    "markers": drop_markers,
    "zeros": skip_zeros,
    "allocations": hoist_allocations,
}
BEFORE = "simplify dead buffers fuse lower unroll dead scalarise integers integers dead hoist dead localise"
AFTER = "dead fuse lower markers dead zeros dead hoist dead localise copies gather dead allocations dead"
# What ADJOIN_DISABLE may name. Without "recompute", the reverse sweep stores every value that it needs.
OPTIONAL = (*(name for name in PASSES if name not in ("lower", "markers")), "recompute", "tails")


@dataclass
class Derivative:
    """`function` takes the interface's leaves, and in forward mode then the tangents of the `active` ones.

    It returns the `kept` results, and then the tangents of `outputs` or the gradients of the `active` leaves.
    """

    function: Function
    interface: Interface
    active: list[int]
    outputs: list[int]
    kept: list[int]


def derive(request: Request, arguments: Mapping[str, Any], hopeful: bool = True) -> Derivative:
    def checked(stage: str, function: Function) -> Function:
        if stage in os.environ.get("ADJOIN_SHOW", "").split(","):
            print(f"after {stage}:\n{show(function)}", file=sys.stderr)
        if os.environ.get("ADJOIN_VERIFY"):
            verify(function)
        return function

    def optimise(function: Function, passes: str) -> Function:
        for name in passes.split():
            if name not in request.disabled or name not in OPTIONAL:
                function = checked(name, PASSES[name](function))
        return function

    function, interface = trace(request, arguments, hopeful)
    _check_result(request, interface)
    active = [k for k, leaf in enumerate(interface.leaves) if leaf.active]
    outputs = [slot.position for slot in slots(interface.result) if slot.type.inexact]
    kept = [
        slot.position
        for tree in (None if request.mode == "grad" else interface.result, interface.aux)
        for slot in slots(tree)
    ]
    function = optimise(checked("trace", function), BEFORE)
    if request.mode == "jvp":
        function = checked("tangent", tangent(function, active, outputs))
    else:
        function = checked("adjoint", _reverse(request, function, active, outputs, kept))
    return Derivative(optimise(function, AFTER), interface, active, outputs, kept)


def _reverse(request: Request, function: Function, active: list[int], outputs: list[int], kept: list[int]) -> Function:
    def recorded(sweeps: Sweeps) -> Function:
        remove_dead(sweeps.function)
        return record(sweeps, "recompute" not in request.disabled)

    if request.mode == "vjp":
        return recorded(pullback(function, active, outputs))
    with contextlib.suppress(NeedsStack):
        return recorded(gradient(function, active, outputs[0], kept, merge="tails" not in request.disabled))
    return recorded(gradient(function, active, outputs[0], kept, merge=False))


def _check_result(request: Request, interface: Interface) -> None:
    site, result = interface.return_site, interface.result
    if request.aux:
        if not isinstance(result, Tree) or result.cls is not tuple or len(result.children) != 2:
            raise refusal(site, "with aux=True the function must return a pair: (result, aux)")
        interface.result, interface.aux = result.children.values()
        result = interface.result
    if request.mode in ("grad", "value_and_grad"):
        if isinstance(result, Slot) and not result.type.inexact:
            raise refusal(
                site,
                f"a gradient needs a real result, and this function returns {result.type.dtype}",
                "Return a float.",
            )
        if not isinstance(result, Slot) or result.type.rank or result.type.is_complex:
            what = (
                "nothing"
                if result is None
                else "a complex number"
                if isinstance(result, Slot) and not result.type.rank
                else "more than one number"
            )
            raise refusal(
                site,
                f"a gradient needs a real scalar result, and this function returns {what}",
                "Reduce the result, pass aux=True for a pair, or use vjp or jvp.",
            )

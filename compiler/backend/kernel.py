"""Tells `vmap` how to call a derivative's compiled code without its entry function."""

import re
from collections.abc import Iterator
from typing import Any

from adjoin.compiler.backend.derivative import Derivative
from adjoin.compiler.ir.nodes import Call
from adjoin.compiler.signature.interface import Leaf, Slot, Tree
from adjoin.compiler.signature.request import DIRECT, Request
from adjoin.compiler.signature.variant import KernelPlan


def kernel_plan(request: Request, derivative: Derivative, name: str, taken: list[int]) -> KernelPlan | None:
    """None unless the code may run many times at once, and the entry only hands on numbers and arrays."""
    interface = derivative.interface
    calls = [op.callee for op in derivative.primal.body.walk() if isinstance(op, Call)]
    only_warns = all(callee.name == "warn" for callee in calls if callee.lasts)  # in any order, that does no harm
    is_alone = only_warns and not (interface.dynamic or interface.communicates or derivative.primal.observed)
    is_plain = not (request.memory or request.progress or request.in_place or request.blame or interface.variations)
    if request.mode not in DIRECT or not (is_alone and is_plain):
        return None
    if not taken or any(leaf.opaque or leaf.type.rank == 0 for leaf in interface.leaves):
        return None
    kept, first = derivative.kept, len(derivative.kept) + len(derivative.watch.results if derivative.watch else ())
    value, aux = (_placed(x, {p: k for k, p in enumerate(kept)}) for x in (interface.result, interface.aux))
    wrt = interface.wrt[0] if request.single else Tree(tuple, dict(enumerate(interface.wrt)))
    gradient = _placed(wrt, {p: k for k, p in enumerate(derivative.active, first)})
    result = gradient if request.mode == "grad" else value
    result = {0: result, 1: aux} if request.aux else result
    result = {0: result, 1: gradient} if request.mode == "value_and_grad" else result
    return KernelPlan(
        name=name,
        leaves=[[leaf.origin.path, leaf.type.dtype.name] for leaf in interface.leaves],
        taken=taken,
        written=[k for k, leaf in enumerate(interface.leaves) if leaf.written],
        held=[k for k, leaf in enumerate(interface.leaves) if _is_held(leaf, derivative)],
        results=dict(_paths(result, ())),
    )


def _placed(tree: Any, positions: dict[int, int]) -> Any:
    """Dicts that lead to each slot's position among the results of the compiled code."""
    if isinstance(tree, Tree):
        return {key: _placed(child, positions) for key, child in tree.children.items()}
    return positions.get(tree.position) if isinstance(tree, Slot) else None


def _paths(placed: Any, path: tuple[Any, ...]) -> Iterator[tuple[str, int]]:
    if isinstance(placed, dict):
        for key, child in placed.items():
            yield from _paths(child, (*path, key))
    elif placed is not None:
        yield repr(path), placed


def _is_held(leaf: Leaf, derivative: Derivative) -> bool:
    """Whether the code may rely on the value of a number, and not only on its type."""
    interface = derivative.interface
    if leaf.type.is_array or leaf.type.inexact:
        return False
    is_tested = any(re.search(rf"\b{leaf.name}\b", each) for each in (*interface.assumed, *interface.fixed))
    path = re.compile(rf"(?<![\w.']){re.escape(leaf.origin.path)}(?![\w.\[])")
    return is_tested or any(path.search(guard.origin.path) for guard in interface.guards)

"""Writes the decorator by which `@njit` code can call a public function of an emitted file."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin.compiler.backend.arguments import Arguments, is_of_an_argument
from adjoin.compiler.backend.derivative import Derivative, Kernel
from adjoin.compiler.backend.expressions import tuple_text
from adjoin.compiler.backend.module import Module, quoted
from adjoin.compiler.ir.nodes import Call, Function, Spread
from adjoin.compiler.ir.subroutines import all_ops
from adjoin.compiler.ir.types import array_type
from adjoin.compiler.signature.interface import Slot, Tree, mapped, real_part, slots
from adjoin.runtime.entry import MODERATE

# The path of a part of an argument that a Numba type can tell of
PART = re.compile(r"\w+(\[\d+\]|\.\w+)*")
REFUSED = {"vjp": "a pullback", "taylor": "as many results as its order"}


class _Refused(Exception):
    """What a function gives, if `@njit` code cannot take that."""


def decorator(entry: Arguments, derivative: Derivative, wrt: Any, sweeps: Sequence[Kernel]) -> str:
    """`wrt` is the structure of the gradient, and `sweeps` has the function that computes it, if that is wanted."""
    module = entry.module
    try:
        options = [_structure(module, _result(entry, wrt))]
    except _Refused as refused:
        return f"@{module.use('jittable')}(refused={quoted(str(refused))})"
    if entry.request.mode in ("grad", "value_and_grad") and _can_be_direct(entry, sweeps[0].function):
        options.append(_direct(entry, derivative, wrt, sweeps[0]))
    return f"@{module.use('jittable')}({', '.join(options)})"


def _tuple(*items: Any) -> Tree:
    return Tree(tuple, dict(enumerate(items)))


def _result(entry: Arguments, wrt: Any) -> Any:
    """The structure that the function returns."""
    request, result = entry.request, entry.interface.result
    aux = [entry.interface.aux] if request.aux else []
    if request.mode in REFUSED or request.sparsity is not None:
        raise _Refused(REFUSED.get(request.mode, "a sparse matrix"))
    if entry.interface.variations:
        raise _Refused("a result whose type depends on the path taken")
    if request.mode == "jvp":
        return _tuple(result, real_part(result), *aux)
    if request.mode == "value_and_grad":
        return _tuple(_tuple(result, *aux) if aux else result, wrt)
    if request.mode in ("jacobian", "hessian"):
        rows = wrt if request.mode == "hessian" else real_part(result)
        blocks = mapped(rows, lambda row: mapped(wrt, lambda column: _block(row, column)))
        return _tuple(blocks, *aux) if aux else blocks
    return _tuple(wrt, *aux) if aux else wrt


def _block(row: Slot, column: Slot) -> Slot:
    dtype = np.result_type(row.type.dtype, column.type.dtype)
    return Slot(0, "array", array_type(dtype, (row.type.rank or 0) + (column.type.rank or 0)))


def _structure(module: Module, tree: Any) -> str:
    if tree is None:
        return "None"
    if isinstance(tree, Slot) and tree.kind != "list":
        return module.numba_type(tree.type.dense)
    if not isinstance(tree, Tree) or not issubclass(tree.cls, tuple):
        cls = tree.cls if isinstance(tree, Tree) else list if isinstance(tree, Slot) else type(tree)
        raise _Refused(f"a {'constant ' * (not isinstance(tree, (Tree, Slot)))}{cls.__name__}")
    items = [_structure(module, child) for child in tree.children.values()]
    return tuple_text(items if tree.cls is tuple else [quoted(tree.cls.__name__), *items])


def _can_be_direct(entry: Arguments, function: Function) -> bool:
    """Whether the entry does nothing but test types and shapes, and the sweeps may run twice, on any thread."""
    interface, request = entry.interface, entry.request
    if interface.dynamic or interface.communicates or interface.fixed or interface.written_objects:
        return False
    if interface.sees_order or interface.sees_types or interface.sees_integers or request.memory is not None:
        return False
    if any(isinstance(op, Spread) or isinstance(op, Call) and op.callee.body for op in all_ops(function)):
        return False
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in request.signature.parameters.values()):
        return False
    if any(leaf.written or leaf.type.rank == 0 or isinstance(leaf.example, list) for leaf in interface.leaves):
        return False
    if any(leaf.origin.captured and is_of_an_argument(leaf.origin.path) for leaf in interface.leaves):
        return False
    paths = [*map(entry.source, interface.leaves), *(guard.origin.path for guard in entry.tested())]
    return all(PART.fullmatch(re.sub(r"^__class_of__\((.*)\)$", r"\1", path)) for path in paths)


def _direct(entry: Arguments, derivative: Derivative, wrt: Any, sweeps: Kernel) -> str:
    interface, module, watch = entry.interface, entry.module, derivative.watch
    sources = {leaf.name: entry.source(leaf) for leaf in interface.leaves}
    takes = (f"{quoted(sources[leaf.name])}: {module.numba_type(leaf.type)}" for leaf in interface.leaves)
    first = len(derivative.kept) + (len(watch.results) if watch else 0)
    values = [derivative.kept.index(slot.position) for slot in slots(interface.aux)]
    gradients = [first + derivative.active.index(slot.position) for slot in slots(wrt)]
    if entry.request.mode == "grad":
        results = [*gradients, *values]
    else:
        results = [*(derivative.kept.index(slot.position) for slot in slots(interface.result)), *values, *gradients]
    options = [sweeps.name, f"{{{', '.join(takes)}}}", str(results)]
    if unused := [k for k in range(len(interface.leaves)) if k not in sweeps.leaves]:
        options.append(f"unused={unused}")
    if watch:
        options.append(f"counts={list(range(first - len(watch.events), first))}")
    conditions = [re.sub(r"(?<![.\w])\w+", lambda x: sources.get(x[0], x[0]), each) for each in interface.assumed]
    conditions += [
        f"{-MODERATE} <= {sources[x.name]} < {MODERATE}" for x in interface.leaves if x in interface.moderate
    ]
    if conditions:
        options.append(f"when={quoted(' and '.join(conditions))}")
    if guards := entry.guards():
        options.append(f"fixed=(lambda {', '.join(entry.request.signature.parameters)}: [{', '.join(guards)}])")
    return f"{module.use('Direct')}({', '.join(options)})"

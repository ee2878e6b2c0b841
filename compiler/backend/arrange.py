"""Puts statements where a reader looks for them. Only the order within each block changes.

A value goes to its table where it is computed. The reverse sweep fetches or recomputes it just before it is needed.
Assumes the output of `finish`, for a CPU.
"""

import itertools
from collections.abc import Iterable

from adjoin.compiler.analysis.alias import Memory, read_arrays, written_arrays
from adjoin.compiler.ir.nodes import Alloc, Block, Const, Dim, Linear, Load, Op, Recur, Release, Scalar, Store, Value


def arrange(block: Block, memory: Memory) -> None:
    ops = list(block.walk())
    if not any(isinstance(op, (Recur, Release)) for op in ops):
        _raise_partials(block)
        _raise_stores(block, ops, memory)
        _sink(block, ops, memory)
    for op in block.ops:
        for nested in op.blocks:
            arrange(nested, memory)


def _raise_partials(block: Block) -> None:
    """One that is stored, such as the cosine for a sine, goes beside its operation. Then its operand may change."""
    stored = {op.value for op in block.ops if isinstance(op, Store) and not op.add}
    first, after = dict[object, Op](), dict[Op, list[Op]]()
    for op in block.ops:
        if isinstance(op, Scalar) and op.result.type.inexact:
            operands = [arg for arg in op.args if not isinstance(arg, Const)]
            if len(operands) == 1 and op.result in stored and (earlier := first.get((operands[0], op.site))):
                after.setdefault(earlier, []).append(op)
            else:
                first.update({(each, op.site): op for each in operands if (each, op.site) not in first})
    moved = {op for group in after.values() for op in group}
    block.ops = [each for op in block.ops if op not in moved for each in (op, *after.get(op, ()))]


def _raise_stores(block: Block, ops: list[Op], memory: Memory) -> None:
    """Of the arrays in which this block does nothing but set different elements."""
    stores: dict[Value, list[Store]] = {}
    others = set[Value]()
    for op in ops:
        if isinstance(op, Store) and op.block is block and not op.add and _is_older(op.array, block):
            stores.setdefault(op.array, []).append(op)
        else:
            others.update(read_arrays(op), written_arrays(op))
    touched, after = memory.union(others), dict[Op, list[Store]]()
    for array, group in stores.items():
        if array not in touched and _are_apart(group):
            for store in group:
                source = store.value.op
                if source and source.block is block and all(_is_known(index, block) for index in store.indices):
                    after.setdefault(source, []).append(store)
    if moved := {store for group in after.values() for store in group}:
        forms = {index.op for store in moved for index in store.indices if index.block is block and index.op}
        first = [op for op in block.ops if op in forms]
        early = [store for op in first for store in after.get(op, ())]
        rest = (op for op in block.ops if op not in moved and op not in forms)
        block.ops = [*first, *early, *(each for op in rest for each in (op, *after.get(op, ())))]


def _is_older(array: Value, block: Block) -> bool:
    return isinstance(array.op, Alloc) and array.block is not block


def _is_known(index: Value, block: Block) -> bool:
    """At the start of the block."""
    if index.block is not block or index.op is None:
        return True
    return isinstance(index.op, Linear) and all(x.block is not block or x.op is None for x in index.op.args)


def _are_apart(stores: list[Store]) -> bool:
    """Whether there is only one, or each has a constant of its own on some axis."""
    axes = [set(indices) for indices in zip(*(store.indices for store in stores))]
    return len(stores) == 1 or any(
        len(axis) == len(stores) and all(isinstance(x, Const) for x in axis) for axis in axes
    )


def _sink(block: Block, ops: list[Op], memory: Memory) -> None:
    """What only the reverse sweep uses. An innermost loop keeps its loads ahead of its stores, for speed."""
    written = memory.union({array for op in ops for array in written_arrays(op)})
    has_loops = any(op.repeats for op in ops)
    forward = {value for op in ops if not _is_reverse(op) and not _may_wait(op) for value in op.operands()}
    waiting = dict[Value, Op]()
    for op in reversed(block.ops):
        if not _may_wait(op):
            continue
        settled = not isinstance(op, Load) or has_loops and memory.buffers(op.array).isdisjoint(written)
        if settled and op.result not in forward and (op.result not in block.yields or _is_reverse(block.owner)):
            waiting[op.result] = op
        else:
            forward.update(op.args)
    if not waiting or not any(map(_is_reverse, block.ops)):
        return
    order, places = list[Op](), {op: k for k, op in enumerate(block.ops)}

    def fetch(users: Iterable[Op], before: int) -> None:
        """Place what these need, of the operations that stood before this position."""
        found, pending = list[Op](), [value for user in users for op in user.walk() for value in op.operands()]
        while pending:
            if (op := waiting.get(pending.pop())) is not None and places[op] < before:
                found.append(waiting.pop(op.result))
                pending += op.args
        order.extend(sorted(found, key=places.__getitem__))

    staying = [op for op in block.ops if not op.results or op.result not in waiting]
    for _, (*run,) in itertools.groupby(staying, lambda op: op.site):
        fetch(run, places[run[0]])
        for op in run:
            fetch([op], places[op])
            order.append(op)
    block.ops = order + sorted(waiting.values(), key=places.__getitem__)


def _may_wait(op: Op) -> bool:
    return isinstance(op, (Linear, Dim)) or isinstance(op, (Scalar, Load)) and not _is_reverse(op)


def _is_reverse(op: Op | None) -> bool:
    return op is not None and op.site is not None and op.site.reverse

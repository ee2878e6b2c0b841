"""Chooses the loops that become functions of their own, and finds what Numba is to be told about the rest.

A loop's own function tells LLVM that its arrays do not overlap, keeps Numba's functions small, and is shared by equal
loops.
"""

from collections.abc import Sequence

from adjoin.compiler.analysis.alias import Memory, read_arrays, written_arrays
from adjoin.compiler.analysis.dependence import never_meet, written_groups
from adjoin.compiler.analysis.reductions import additions
from adjoin.compiler.ir.flow import flows, users
from adjoin.compiler.ir.nodes import (
    Alloc,
    Block,
    Box,
    Call,
    Function,
    Load,
    Loop,
    Op,
    Recur,
    Recursion,
    Scalar,
    Spread,
    Store,
    Value,
)
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.subroutines import Invoke

MOST_OPS = 400  # a larger loop gives its inner loops functions instead
FEW_ARRAYS = 3  # LLVM checks so many for overlap at run time, at no cost to speak of


def joined(functions: list[Function]) -> Memory:
    """The memory of a forward and a reverse function as of one: the second takes its arrays from the first's tape."""
    whole = Function("")
    whole.body.ops = [op for function in functions for op in function.body.ops]
    return Memory(whole)


def outlined_loops(function: Function, memory: Memory) -> set[Op]:
    found = set[Op]()

    def search(block: Block) -> None:
        for op in block.ops:
            if (isinstance(op, Spread) or isinstance(op, Loop) and _is_worth_it(op)) and _is_disjoint(op, memory):
                found.add(op)
            else:
                for nested in op.blocks:
                    search(nested)

    search(function.body)
    return found


def _is_worth_it(loop: Loop) -> bool:
    ops = list(loop.body.walk())
    nested = any(op.repeats for op in ops)
    if nested and len(ops) > MOST_OPS:
        return False
    arrays = {array for op in ops for array in (*read_arrays(op), *written_arrays(op))}
    several = len(arrays) > 1 and any(written_arrays(op) for op in ops)
    return several and (nested or loop.block.depth > 0 or len(arrays) > FEW_ARRAYS) or len(ops) > MOST_OPS // 4


def _is_disjoint(loop: Op, memory: Memory) -> bool:
    ops = list(loop.walk())
    if any(result.type.is_array for result in loop.results):
        return False
    if any(isinstance(op, (Recursion, Recur, Box, Invoke)) or isinstance(op, Alloc) and op.tape is None for op in ops):
        return False
    given = [value for value in loop.captures() if value.type.is_array]
    # A reference that the loop takes from a tape or a box is not derived from an argument.
    fetched = [result for op in ops if not op.args or not op.args[0].type.is_array for result in op.results]
    others = [value for value in fetched if value.type.is_array and not value.op.blocks]  # type: ignore[union-attr]
    written = memory.writes(loop)
    return not any(
        memory.may_alias(first, second) and memory.buffers(first) & memory.buffers(second) & written
        for k, first in enumerate(given)
        for second in (*given[:k], *others)
    )


def independent_loops(memory: Memory) -> set[Op]:
    """The innermost loops whose iterations touch different rows of an array, which LLVM cannot see for itself."""
    found = set[Op]()
    for loop in memory.start:
        if isinstance(loop, Loop) and not any(op.repeats or isinstance(op, (Call, Recur)) for op in loop.body.walk()):
            pairs = [
                (store, other)
                for group in written_groups(loop, memory)
                for store in group
                if isinstance(store, Store)
                for other in group
            ]
            if any(a.indices != b.indices for a, b in pairs) and all(never_meet(loop, a, b) for a, b in pairs):
                found.add(loop)
    return found


def exact_ops(memory: Memory, observed: Sequence[Value] = ()) -> set[Op]:
    """The float operations whose last bit may decide a branch, an index or the edge of a domain.

    They must round as Python's do, and alike in both sweeps. What is `observed`, or given to a subroutine, may do so.
    """
    whole, sources, pending = memory.function, dict[Value, list[Value]](), list(observed)
    for source, target in flows(whole):
        sources.setdefault(target, []).append(source)
    for op in whole.body.walk():
        if isinstance(op, Scalar):
            sources[op.result] = op.args
            if PRIMITIVES[op.name].brittle or op.name == "cast" and not op.result.type.inexact:
                pending += op.args
        elif isinstance(op, Load):
            sources[op.result] = list(memory.buffers(op.array))
        elif isinstance(op, (Store, Call)):
            given = [op.value] if isinstance(op, Store) else [*op.inputs, *memory.union(op.inputs)]
            for buffer in memory.union(written_arrays(op)):
                sources.setdefault(buffer, []).extend(given)
            pending += given if isinstance(op, Invoke) else []
    exact = set[Value]()
    while pending:
        if (value := pending.pop()) not in exact and value.type.inexact:
            exact.add(value)
            pending += sources.get(value, ())
    adding = (op for op in whole.body.walk() if isinstance(op, Store) and op.add and memory.buffers(op.array) & exact)
    return {*adding, *(value.op for value in exact if isinstance(value.op, Scalar))}


def sums(function: Function) -> dict[Op, Value]:
    """The additions that only build up a loop's total, each with the operand that is the total so far."""
    uses, found = users(function), dict[Op, Value]()
    for loop in (op for op in function.body.walk() if isinstance(op, Loop)):
        for position, result in enumerate(loop.results):
            found |= (additions(loop, position, uses) or {}) if result.type.dtype.kind == "f" else {}
    return found

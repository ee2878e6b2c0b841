"""Chooses the loops that become functions of their own, and finds what Numba is to be told about the rest.

A loop's own function tells LLVM that its arrays do not overlap, keeps Numba's functions small, and is shared by equal
loops.
"""

from collections import Counter
from collections.abc import Container, Iterable, Sequence

from adjoin.compiler.analysis.alias import Memory, read_arrays, written_arrays
from adjoin.compiler.analysis.dependence import never_meet, written_groups
from adjoin.compiler.analysis.reductions import additions
from adjoin.compiler.ir.flow import flows, users
from adjoin.compiler.ir.nodes import (
    ZERO,
    Access,
    Alloc,
    Block,
    Box,
    Call,
    Const,
    Function,
    Linear,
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
MOST_COPIES = 4  # of a small loop; more share a function
MOST_UNROLLED = 4
FEW_ARRAYS = 3  # LLVM checks so many for overlap at run time, at no cost to speak of


def joined(functions: list[Function]) -> Memory:
    """The memory of a forward and a reverse function as of one: the second takes its arrays from the first's tape."""
    whole = Function("")
    whole.body.ops = [op for function in functions for op in function.body.ops]
    return Memory(whole)


def repeated_forms(functions: Iterable[Function]) -> set[object]:
    """Of the small loops that a module has so often that one function for all of them is shorter."""
    loops = (op for function in functions for op in function.body.walk() if _is_small(op))
    return {form for form, count in Counter(map(_form, loops)).items() if count > MOST_COPIES}


def outlined_loops(function: Function, memory: Memory, repeated: Container[object]) -> tuple[set[Op], set[Op]]:
    """Those that get functions, and those that stay where they are, since marking them independent does as much."""
    found, staying = set[Op](), set[Op]()

    def search(block: Block) -> None:
        for op in block.ops:
            is_repeated = _is_small(op) and _form(op) in repeated
            is_wanted = is_repeated or isinstance(op, Spread) or isinstance(op, Loop) and _is_worth_it(op)
            if not (is_wanted and _is_disjoint(op, memory)):
                for nested in op.blocks:
                    search(nested)
            elif isinstance(op, Loop) and _is_small(op) and not is_repeated and _is_independent(op, memory):
                staying.add(op)
            else:
                found.add(op)

    search(function.body)
    return found, staying


def _is_small(op: Op) -> bool:
    return isinstance(op, Loop) and _is_innermost(op) and sum(1 for _ in op.body.walk()) <= MOST_OPS // 4


def is_unrolled(loop: Loop) -> bool:
    """Whether LLVM is to write out the iterations. They are too few for vectors, and the text is shorter as a loop."""
    is_few = loop.start is ZERO and isinstance(loop.stop, Const) and loop.stop.value <= MOST_UNROLLED
    return is_few and not loop.reverse and not loop.exits and _is_small(loop)


def _form(loop: Op) -> object:
    """Equal for loops that are likely to share a function: they do the same, for lines with the same text."""
    ops = (op for op in loop.body.walk() if not isinstance(op, Linear))
    steps = Counter((type(op), op.attributes(), *(x for x in op.args if isinstance(x, Const))) for op in ops)
    return loop.site and (loop.site.function, loop.site.text), frozenset(steps.items())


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
    loops = (loop for loop in memory.start if isinstance(loop, Loop) and _is_innermost(loop))
    crossing = (loop for loop in loops if any(a.indices != b.indices for a, b in _pairs(loop, memory)))
    return {loop for loop in crossing if _is_independent(loop, memory)}


def _is_innermost(loop: Loop) -> bool:
    return not any(op.repeats or isinstance(op, (Call, Recur)) for op in loop.body.walk())


def _pairs(loop: Loop, memory: Memory) -> list[tuple[Access, Access]]:
    groups = written_groups(loop, memory)
    return [(store, other) for group in groups for store in group if isinstance(store, Store) for other in group]


def _is_independent(loop: Loop, memory: Memory) -> bool:
    return _is_innermost(loop) and all(never_meet(loop, a, b) for a, b in _pairs(loop, memory))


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

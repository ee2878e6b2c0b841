"""Marks the loops whose iterations may run at the same time, on threads of their own.

Assumes that no Map is left. Changes the function in place. Afterwards `parallel` holds exactly for the loops that carry
nothing but reductions, and whose iterations meet in memory only by adding to it. That is proved, but for `prange` and
the threads of a hand-written kernel, where the user's word is taken unless the code plainly breaks it. The reverse of
such a loop has its role: it adds where the forward one read, and has to itself what that one wrote.
"""

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import commutes, written_groups
from adjoin.compiler.analysis.parallel_loops import only_reduces
from adjoin.compiler.ir.flow import flows, reach, users
from adjoin.compiler.ir.nodes import Call, Function, If, Load, Loop, Pop, Push, Recur, Role, Store, Value, applied


def parallelise(function: Function) -> Function:
    memory, uses, handed_on = Memory(function), users(function), list(flows(function))
    for loop in (op for op in memory.start if isinstance(op, Loop)):
        ordered = loop.exits or any(isinstance(op, (Push, Pop, Recur, Call)) for op in loop.walk())
        if ordered or not only_reduces(loop, uses):
            loop.parallel = False
        else:
            promised = loop.role not in (None, Role.LANES)
            loop.parallel = commutes(loop, memory) or promised and keeps_promise(loop, memory, handed_on)
        loop.role = loop.role if loop.parallel else None
    return function


def keeps_promise(loop: Loop, memory: Memory, handed_on: list[tuple[Value, Value]]) -> bool:
    """Not if several iterations store to one place: the adjoint of what is there must go to just one of them."""
    edges = list(handed_on)
    for op in loop.walk():
        edges += [(arg, new) for arg in op.args for new in (*op.results, *(op.body.params if op.blocks else ()))]
        edges += [(op.value, op.array)] if isinstance(op, Store) and loop.body.defines(op.array) else []
        edges += [(arg, new) for arg in op.inputs for new in op.filled] if isinstance(op, Call) else []
    moving = reach([loop.index], edges)

    def singles_out(condition: Value, truth: bool) -> bool:
        if args := applied(condition, "not"):
            return singles_out(args[0], not truth)
        if args := applied(condition, "and" if truth else "or"):
            return any(singles_out(arg, truth) for arg in args)
        return condition in moving and applied(condition, "eq" if truth else "ne") is not None

    def is_alone(store: Store) -> bool:
        arms = (block for block in store.block.outward() if block.depth > loop.body.depth)
        guards = ((x.owner.args[0], x is x.owner.body) for x in arms if isinstance(x.owner, If))
        return not moving.isdisjoint([store.array, *store.indices]) or any(singles_out(*each) for each in guards)

    for group in written_groups(loop, memory):
        is_read = any(isinstance(op, Load) for op in group)
        for store in (op for op in group if isinstance(op, Store)):
            if (is_read or not store.add and store.value.type.inexact) and not is_alone(store):
                return False
    return True

"""Which parallel loops the threads of a kernel share out, and where they may then collide."""

from collections.abc import Iterator, Sequence

import numpy as np

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import never_meet
from adjoin.compiler.analysis.parallel_loops import is_known_before, is_one_kernel, is_wide
from adjoin.compiler.analysis.reductions import Users
from adjoin.compiler.ir.nodes import Access, Block, Load, Loop, Op, Role, Store, Value

ATOMIC = set(map(np.dtype, "float32 float64 complex64 complex128 int32 int64 uint32 uint64".split()))
LONG = 128  # a loop of so many steps is worth sharing among threads
MANY = 16384  # so many threads keep a GPU busy


def kernel_loops(block: Block) -> Iterator[Loop]:
    """The outermost loops that run as a whole on the device."""
    for op in block.ops:
        if isinstance(op, Loop) and is_one_kernel(op):
            yield op
        else:
            for inner in op.blocks:
                yield from kernel_loops(inner)


def collapsed(loop: Loop, memory: Memory) -> list[Loop]:
    """The parallel loops, from this one inward, that can be one: outside the next, each only reads and computes."""
    nest = [loop]
    while nest[-1].body.ops and isinstance(inner := nest[-1].body.ops[-1], Loop) and inner.parallel:
        outer, written = nest[-1], memory.writes(loop)
        reads = all(op.pure or isinstance(op, Load) and not memory.reads(op) & written for op in outer.body.ops[:-1])
        hands_on = {(x, end) for x, _, _, end in inner.carried()} == {
            (param, following) for _, param, following, _ in outer.carried()
        }
        alike = (inner.role is Role.BLOCKS) == (loop.role is Role.BLOCKS) and inner.role is not Role.LANES
        if not (reads and hands_on and alike and all(is_known_before(x, loop) for x in inner.args[:2])):
            break
        nest.append(inner)
    return nest


def conflicts(store: Store, loops: Sequence[Loop], memory: Memory) -> bool:
    """Whether another iteration of one of these parallel loops may store to the same element."""
    return any(
        not never_meet(loop, store, other)
        for loop in loops
        if not loop.body.defines(store.array)
        for other in loop.walk()
        if isinstance(other, Store) and memory.may_alias(other.array, store.array)
    )


def can_share(loop: Loop, memory: Memory) -> bool:
    """Whether the device has the atomics that this parallel loop needs."""
    adds = (op for op in loop.walk() if isinstance(op, Store) and op.add and op.array.type.dtype not in ATOMIC)
    return not any(conflicts(op, [loop], memory) for op in adds)


def runs_in_parallel(op: Op, memory: Memory) -> bool:
    return isinstance(op, Loop) and is_wide(op) and can_share(op, memory)


class Team:
    """The threads of one block. They share out the `nests`, and run all else in step."""

    def __init__(self, blocks: Sequence[Loop], memory: Memory) -> None:
        self.nests = _nests_in(blocks[-1].body, memory)
        own = (nest for nest in self.nests if all(loop.role is Role.THREADS for loop in nest))
        # A nest that has one iteration for each thread, if there is one.
        self.threads = next((nest for nest in own if all(is_known_before(x.stop, blocks[0]) for x in nest)), [])

    def nest_around(self, op: Op | None) -> list[Loop]:
        owners = {block.owner for block in op.block.outward()} if op else set()
        return next((nest for nest in self.nests if nest[0] in owners), [])

    def has_one_each(self, nest: Sequence[Loop]) -> bool:
        """Whether a nest has one iteration for each thread, and the same as in all others that have."""
        return [loop.args[:2] for loop in nest] == [loop.args[:2] for loop in self.threads]

    def own_axes(self, array: Value, users: Users) -> int:
        """How many leading axes of a block's array only tell whose entry it is: no other thread touches that."""

        def is_own(use: Op | None) -> bool:
            nest = self.nest_around(use)
            fits = isinstance(use, Access) and use.indices[: len(nest)] == [loop.index for loop in nest]
            return fits and self.has_one_each(nest)

        return len(self.threads) * all(map(is_own, users.get(array, ())))


def _nests_in(block: Block, memory: Memory) -> list[list[Loop]]:
    nests = []
    for op in block.ops:
        if isinstance(op, Loop) and op.parallel and can_share(op, memory):
            nests.append(collapsed(op, memory))
        else:
            nests += [nest for inner in op.blocks for nest in _nests_in(inner, memory)]
    return nests

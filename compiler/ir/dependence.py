"""Whether different iterations of a loop can touch the same element."""

from adjoin.compiler.ir.affine import affine, differ
from adjoin.compiler.ir.memory import Memory
from adjoin.compiler.ir.nodes import Access, Loop, Store


def written_groups(loop: Loop, memory: Memory) -> list[list[Access]]:
    """For each array that the loop writes and that outlives an iteration: its accesses to what may be that array."""
    accesses = [op for op in loop.walk() if isinstance(op, Access)]

    def is_local(op: Access) -> bool:
        return all(loop.body.defines(buffer) and buffer not in memory.escaping for buffer in memory.buffers(op.array))

    written = dict.fromkeys(op.array for op in accesses if isinstance(op, Store) and not is_local(op))
    return [[op for op in accesses if op.array is array or memory.may_alias(op.array, array)] for array in written]


def never_meet(loop: Loop, first: Access, second: Access) -> bool:
    """Whether the one in some iteration and the other in another are sure to touch different elements."""
    if first.array is not second.array or loop.body.defines(first.array):
        return False
    for one, other in zip(first.indices, second.indices):
        moving = [atom for index in (one, other) for atom in affine(index).atoms if loop.body.defines(atom)]
        if one is other and moving == [loop.index] * 2 or not moving and differ([one], [other]):
            return True
    return False

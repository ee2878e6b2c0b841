"""What threads can share, what can be part of a CUDA kernel, and which loops are worth a launch of their own."""

from collections.abc import Container

from adjoin.compiler.analysis.reductions import Users, additions
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.nodes import (
    Access,
    Alloc,
    Block,
    Check,
    Dim,
    If,
    Linear,
    Loop,
    Op,
    Role,
    Scalar,
    Value,
)

WARP = 32
# The primitives that may combine the iterations' parts in any order, with the runtime's name for each family.
REDUCTIONS = {
    ("add", "sub"): "add",
    ("mul",): "mul",
    ("maximum", "max"): "max",
    ("minimum", "min"): "min",
    ("and",): "and",
    ("or",): "or",
}


def reduction(loop: Loop, position: int, users: Users) -> str | None:
    """How a carried value gathers the iterations' parts, if that is all that it does."""
    return next(
        (name for names, name in REDUCTIONS.items() if additions(loop, position, users, names) is not None), None
    )


def only_reduces(loop: Loop, users: Users) -> bool:
    return all(reduction(loop, k, users) for k in range(len(loop.results)))


def is_closed(region: Op) -> bool:
    """Whether a kernel can do all of this. It has no heap and no references: its arrays are sized before it starts."""
    for op in region.walk():
        if isinstance(op, Alloc):
            if op is region or any(x.block.depth > region.block.depth for n in op.args for x in affine(n).atoms):
                return False
        elif not isinstance(op, (Scalar, Linear, Dim, Access, Check, If, Loop)) or any(
            x.type.is_array for x in op.results
        ):
            return False
    return True


def is_wide(op: Op) -> bool:
    """Whether this is a parallel loop that may have work for many threads."""
    if not isinstance(op, Loop) or not op.parallel or op.role is Role.LANES:
        return False
    trips = (affine(op.stop) - affine(op.start)).constant
    return trips is None or trips > WARP or op.role is not None


def is_series(loop: Loop, users: Users) -> bool:
    """Whether a loop is like the steps of a simulation, and not like a pass over an array, which memory bounds."""
    if loop.parallel or loop.role is Role.LANES:
        return False
    if loop.exits or any(op.repeats for op in loop.body.walk()):
        return True
    trips = (affine(loop.stop) - affine(loop.start)).constant
    return (trips is None or trips > WARP) and not only_reduces(loop, users)


def is_one_kernel(op: Op) -> bool:
    """Whether a region runs as a whole on the device. A serial one around wide loops is left to the host."""
    return (is_wide(op) or not any(map(is_wide, op.walk()))) and is_closed(op)


class Kernels:
    """Tells, for a block, the outermost loop around it that threads are to run, and that so cannot use a stack.

    On a device that is a kernel, and on a CPU a `prange` loop, unless it is one of the `turns` that need no tape.
    """

    def __init__(self, device: bool, turns: Container[Block]) -> None:
        self.device, self.turns = device, turns
        self._found: dict[Block, Loop | None] = {}

    def __getitem__(self, block: Block) -> Loop | None:
        if block not in self._found:
            op = block.owner
            outer = self[op.block] if op else None
            self._found[block] = outer or (op if isinstance(op, Loop) and self._is_one(op) else None)
        return self._found[block]

    def _is_one(self, loop: Loop) -> bool:
        if self.device:
            return is_one_kernel(loop)
        return loop.role is Role.GRID and not loop.exits and loop.body not in self.turns and is_closed(loop)


def loops_around(block: Block, outermost: Op) -> list[Loop]:
    """From `outermost` inward."""
    owners = (each.owner for each in block.outward() if each.depth > outermost.block.depth)
    return [op for op in owners if isinstance(op, Loop)][::-1]


def is_known_before(value: Value, op: Op) -> bool:
    return value.block.depth <= op.block.depth

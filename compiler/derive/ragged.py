"""Sizes the tables of a kernel whose loops run for as long as their data says: a kernel has no stack to grow.

The kernel is first run on copies, just to count. Dead code goes later, and often leaves only integers.
"""

from collections.abc import Mapping, Sequence

from adjoin.compiler.analysis.parallel_loops import is_known_before, loops_around
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Builder, Index
from adjoin.compiler.ir.nodes import ONE, Block, Loop, Store, Value
from adjoin.compiler.ir.rewrite import Rewriter


def thread_loops(block: Block, kernel: Loop) -> list[Loop]:
    """The loops around a block that tell one thread's runs of it from another's.

    One that can end early is run by a single thread, and its range may have no end.
    """
    return [
        x
        for x in loops_around(block, kernel)
        if (x.parallel or x is kernel) and not x.exits and all(is_known_before(n, kernel) for n in x.args[:2])
    ]


def offsets(copier: Rewriter, loops: Sequence[Loop]) -> list[Index]:
    return [affine(copier[loop.index]) - affine(copier[loop.start]) for loop in loops]


def written_arrays(kernel: Loop) -> list[Value]:
    return list(
        dict.fromkeys(x.array for x in kernel.walk() if isinstance(x, Store) and is_known_before(x.array, kernel))
    )


def most_runs(outer: Rewriter, kernel: Loop, blocks: Sequence[Block]) -> dict[Block, Value]:
    """How often any one thread runs each of these blocks."""
    b, loops = outer.b, {block: thread_loops(block, kernel) for block in blocks}
    counts = {block: counter(outer, loops[block]) for block in blocks}
    trial = _Counting(b, loops, counts)
    trial.values = outer.values | {array: b.copy(outer[array]) for array in written_arrays(kernel)}
    trial.step(kernel)
    return {block: b.largest(count) for block, count in counts.items()}


def counter(copier: Rewriter, loops: Sequence[Loop]) -> Value:
    b = copier.b
    array = b.alloc([b.count(copier[loop.start], copier[loop.stop]) for loop in loops], ONE.type.dtype, zeroed=True)
    array.name = "runs"
    return array


class _Counting(Rewriter):
    def __init__(self, b: Builder, loops: Mapping[Block, list[Loop]], counts: Mapping[Block, Value]) -> None:
        super().__init__(b)
        self.loops, self.counts = loops, counts

    def block(self, block: Block) -> list[Value]:
        if block in self.counts:
            self.b.store(self.counts[block], offsets(self, self.loops[block]), ONE, add=True)
        return super().block(block)

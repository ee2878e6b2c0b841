"""The code of one thread of a hand-written kernel, and the base of the passes that rewrite it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.contents import is_buffer, origin, surely_apart
from adjoin.compiler.ir.nodes import ONE, ZERO, Barrier, Block, Load, Loop, Op, Store, Value
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import array_type


@dataclass(frozen=True)
class ThreadCode:
    """The parameters of `body` are the block's index in x, y and z, the thread's, and then the shared arrays."""

    body: Block
    grid: Sequence[Value]
    size: Sequence[Value]

    @property
    def block_index(self) -> list[Value]:
        return self.body.params[:3]

    @property
    def thread_index(self) -> list[Value]:
        return self.body.params[3:6]

    @property
    def shared(self) -> list[Value]:
        return self.body.params[6:]

    def has(self, *kinds: type[Op]) -> bool:
        return any(isinstance(op, kinds) for op in self.body.walk())

    def is_global(self, array: Value) -> bool:
        """Whether it may outlive the launch."""
        root = origin(array)
        return root not in self.shared and not (self.body.defines(root) and is_buffer(root))

    def may_overlap(self, first: Value, second: Value) -> bool:
        pair = origin(first), origin(second)
        if any(x in self.shared for x in pair):  # only an array that the thread chooses can be a shared one too
            chosen = (self.body.defines(x) and x not in self.shared and not is_buffer(x) for x in pair)
            return pair[0] is pair[1] or any(chosen)
        return not surely_apart(*pair)

    def may_change(self, ops: Iterable[Op], load: Load) -> bool:
        """Whether these operations may store to the array that it loads from."""
        stores = (each for op in ops for each in op.walk() if isinstance(each, Store))
        return any(self.may_overlap(store.array, load.array) for store in stores)

    def owners(self, op: Op) -> list[Op]:
        """The loops and branches around an operation, innermost first."""
        return [block.owner for block in op.block.outward() if block.owner and block.depth > self.body.depth]


def declare_shared(body: Block, shape: Sequence[Value], dtype: Any, name: str = "") -> Value:
    array = Value(array_type(dtype, len(shape)), body, name=name)
    array.shape = tuple(shape)
    body.params.append(array)
    return array


def rank_in_block(b: Builder, index: Sequence[Value], size: Sequence[Value]) -> Value:
    """A thread's position in the order in which its block is cut into warps."""
    rank: Value = ZERO
    for position, extent in zip(index[::-1], size[::-1]):
        rank = b.apply("add", b.apply("mul", rank, extent), ZERO if extent is ONE else position)
    return rank


def steering(region: Op) -> list[Value]:
    """What decides whether the block of a branch runs, or how often that of a loop does."""
    if isinstance(region, Loop):
        return [region.start, region.stop, *region.body.yields[len(region.results) :]]
    return region.args


def has_barrier(op: Op) -> bool:
    return any(isinstance(each, Barrier) for each in op.walk())


class ThreadRewriter(Rewriter):
    def __init__(self, b: Builder, code: ThreadCode) -> None:
        super().__init__(b)
        self.code = code

    def rewritten(self, dropped: Value | None = None) -> ThreadCode:
        """The copy is not added to the function. It lacks the shared array that is `dropped`."""
        b, code = self.b, self.code
        with b.inside(repeats=True) as self.body:
            self.bind(code.body.params[:6], [b.index(ZERO, extent) for extent in (*code.grid, *code.size)])
            for array in (each for each in code.shared if each is not dropped):
                self.bind([array], [declare_shared(self.body, array.shape, array.type.dtype)])
            self.prologue()
            self.block(code.body)
        return replace(code, body=self.body)

    def prologue(self) -> None:
        """Adds what each thread does first."""

"""Keeps in double precision the shadows that a reverse sweep adds many terms to, one at a time.

Assumes that no Map is left. In single precision such a sum would lose digits that NumPy's own sums keep. A shadow that
is also assigned to holds no long sum, and one that control flow or a tape hands on is left alone.
"""

from collections.abc import Sequence

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.contents import origin
from adjoin.compiler.ir.nodes import Alloc, Block, Call, Function, Load, Loop, Op, Role, Store, Value
from adjoin.compiler.ir.rewrite import Rewriter

FEW = 16  # so many terms lose nothing


def widen_accumulators(function: Function) -> Function:
    allocations = [op for op in function.body.walk() if isinstance(op, Alloc) and op.result.type.dtype.char in "fF"]
    shadows = {op.result for op in allocations if op.zeroed and op.tape is None}
    if not shadows:
        return function
    memory = Memory(function)
    chosen = {each for each in shadows - memory.escaping if _is_long_sum(each, memory.writers.get(each, ()))}
    return _Widen(chosen).run(function) if chosen else function


def _is_long_sum(buffer: Value, writers: Sequence[Op]) -> bool:
    adding = [op for op in writers if isinstance(op, Store) and op.add and op.site and op.site.reverse]
    return len(adding) == len(writers) and any(_repeats(store, buffer) for store in adding)


def _repeats(store: Store, buffer: Value) -> bool:
    """Whether many iterations of a loop around the store may add to one element."""
    moving = {atom for index in store.indices for atom in affine(index).atoms}
    for block in store.block.outward():
        if block is buffer.block:
            break
        if isinstance(loop := block.owner, Loop) and loop.index not in moving and is_long(loop):
            return True
    return False


def is_long(loop: Loop) -> bool:
    """Whether it may add up many terms one by one. The threads of a block add theirs in pairs."""
    trips = (affine(loop.stop) - affine(loop.start)).constant
    return (trips is None or trips > FEW) and loop.role not in (Role.BLOCKS, Role.THREADS)


class _Widen(Rewriter):
    def __init__(self, chosen: set[Value]) -> None:
        super().__init__()
        self.chosen = chosen

    def _is_wide(self, value: Value) -> bool:
        return value.type.is_array and origin(value) in self.chosen

    def _narrowed(self, old: Value) -> Value:
        """For code that expects the array in its own type."""
        b, array = self.b, self[old]
        if not self._is_wide(old):
            return array
        copy = b.alloc(array.shape, old.type.dtype)
        b.nest(array.shape, lambda index: b.store(copy, index, b.cast(b.load(array, index), old.type.element)))
        return copy

    def rest(self, block: Block, start: int) -> list[Value]:
        super().rest(block, start)
        return [self._narrowed(value) for value in block.yields]

    def block(self, block: Block) -> list[Value]:
        super().block(block)
        return [self._narrowed(value) for value in block.yields]

    def visit(self, op: Op) -> None:
        b = self.b
        if isinstance(op, Alloc) and op.result in self.chosen:
            self.bind(op.results, [b.alloc(self.all(op.args), op.result.type.double.dtype, zeroed=True)])
        elif isinstance(op, Load) and self._is_wide(op.array):
            self.bind(op.results, [b.cast(b.load(self[op.array], self.all(op.indices)), op.result.type)])
        elif isinstance(op, Store) and self._is_wide(op.array):
            b.store(self[op.array], self.all(op.indices), b.cast(self[op.value], op.value.type.double), add=True)
        elif isinstance(op, Call) and any(map(self._is_wide, op.args)):
            self.bind(op.results, self.copy(op, [self._narrowed(arg) for arg in op.args]))
        else:
            super().visit(op)

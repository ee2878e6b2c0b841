"""Gives scratch arrays the shortest life that they need, and spares new arrays a pass of zeros.

Assumes that no Map is left. Afterwards an array that each iteration fills before reading is made in that iteration,
which shows the iterations to be independent; and a new array is not zeroed if its first use adds to all of it.
"""

from adjoin.compiler.ir.nodes import ZERO, Access, Alloc, Block, Function, Loop, Op, Store, Value, users
from adjoin.compiler.ir.rewrite import Rewriter


def localise(function: Function) -> Function:
    moved: dict[Op, list[Op]] = {}  # the allocations to make just before an operation
    stores = set[Op]()
    for array, uses in users(function).items():
        if not isinstance(array.op, Alloc):
            continue
        # A reference that is handed on, or a view, could be kept from one iteration to the next.
        plain = [use for use in uses if isinstance(use, Access)]
        inner = _around(plain) if len(plain) == len(uses) else []
        for block in (*(block for block in inner if block.depth > array.block.depth), array.block):
            first = next((op for op in block.ops if array in op.captures()), None)
            if (
                first
                and (store := _filling_store(first, array))
                and (not store.add or block is array.block and array.op.zeroed)
            ):
                moved.setdefault(first, []).append(array.op)
                stores.add(store)
                break
    return _Localise(moved, stores).run(function) if moved else function


def _around(uses: list[Access]) -> list[Block]:
    """The blocks that hold all of these operations, innermost first."""
    shared = set.intersection(*(set(block.outward()) for block in {use.block for use in uses}))
    return sorted(shared, key=lambda block: -block.depth)


def _filling_store(op: Op, array: Value) -> Store | None:
    """The store by which a nest of loops writes each element of an array once, if it does nothing else to it."""
    store, *others = (each for each in op.walk() if array in each.operands())
    loops = [block.owner for block in store.block.outward() if block.depth > op.block.depth]
    if others or not isinstance(store, Store) or len(loops) != len(array.shape):
        return None
    ranges = {
        loop.index: loop.stop for loop in loops if isinstance(loop, Loop) and not loop.exits and loop.start is ZERO
    }
    return store if len(ranges) == len(loops) and ranges == dict(zip(store.indices, array.shape)) else None


class _Localise(Rewriter):
    def __init__(self, moved: dict[Op, list[Op]], stores: set[Op]) -> None:
        super().__init__()
        self.moved, self.stores = moved, stores
        self.allocations = {op for ops in moved.values() for op in ops}

    def visit(self, op: Op) -> None:
        for alloc in self.moved.get(op, ()):
            assert isinstance(alloc, Alloc)
            self.bind(alloc.results, [self.b.alloc(self.all(alloc.args), alloc.result.type.dtype, tape=alloc.tape)])
        if isinstance(op, Store) and op in self.stores:
            self.b.store(self[op.array], self.all(op.indices), self[op.value])
        elif op not in self.allocations:
            super().visit(op)

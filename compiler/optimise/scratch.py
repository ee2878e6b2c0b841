"""Gives scratch arrays the shortest life that they need, and spares new arrays a pass of zeros or memory of their own.

Assumes that no Map is left. Afterwards an array that each iteration fills before reading is made in that iteration,
which shows the iterations to be independent; and a new array is not zeroed if its first use adds to all of it.
"""

from collections.abc import Mapping

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import ZERO, Access, Alloc, Block, Call, Function, Load, Loop, Op, Store, Value, filler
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
            first = _first_user(block, uses)
            if (
                first
                and (store := _filling_store(first, array, uses))
                and (not store.add or block is array.block and array.op.zeroed)
            ):
                moved.setdefault(first, []).append(array.op)
                stores.add(store)
                break
    return _Localise(moved, stores).run(function) if moved else function


def spare_zeros(function: Function) -> Function:
    """Where the first use of a new vector adds to each element of a stretch, only the two ends are zeroed."""
    stores: dict[Store, Loop] = {}
    for array, uses in users(function).items():
        if isinstance(array.op, Alloc) and array.op.zeroed and len(array.shape) == 1:
            first = _first_user(array.block, uses)
            within = [use for use in uses if _holder(array.block, use) is first]
            if isinstance(first, Loop) and len(within) == 1 and isinstance(store := within[0], Store):
                stores.update({store: first} if _walks_along(store, first) else {})
    return _SpareZeros(stores).run(function) if stores else function


def _walks_along(store: Store, loop: Loop) -> bool:
    is_long = (affine(loop.stop) - affine(loop.start)).constant is None and not loop.exits
    is_next = (affine(store.indices[0]) - affine(loop.index)).constant is not None
    return store.add and store.block is loop.body and is_long and is_next


class _SpareZeros(Rewriter):
    def __init__(self, stores: Mapping[Store, Loop]) -> None:
        super().__init__()
        self.stores, self.arrays = stores, {store.array for store in stores}

    def visit(self, op: Op) -> None:
        if isinstance(op, Alloc) and op.result in self.arrays:
            return self.bind(op.results, [self.b.alloc(self.all(op.args), op.result.type.dtype, tape=op.tape)])
        if isinstance(op, Store) and op in self.stores:
            return self.b.store(self[op.array], self.all(op.indices), self[op.value])
        for store, loop in self.stores.items() if op.repeats else ():
            if loop is op:
                self._zero_ends(loop, store)
        super().visit(op)

    def _zero_ends(self, loop: Loop, store: Store) -> None:
        b, array, shift = self.b, self[store.array], affine(store.indices[0]).offset
        start, stop = (b.apply("max", b.linear(affine(self[bound]) + shift), ZERO) for bound in loop.args[:2])

        def zero(index: Value, _: list[Value]) -> list[Value]:
            b.store(array, [index], filler(array.type.element))
            return []

        b.loop(0, b.apply("min", start, array.shape[0]), [], zero)
        b.loop(stop, array.shape[0], [], zero)


def elide_copies(function: Function) -> Function:
    """A new array takes the place of one that it copies, or of a table that it is made from, at its last use."""
    memory, uses, reused = Memory(function), users(function), dict[Op, Value]()
    for target in uses:
        if not isinstance(target.op, Alloc) or not isinstance(first := _first_user(target.block, uses[target]), Loop):
            continue
        if (store := _filling_store(first, target, uses[target])) and not store.add:
            sources = (op.array for op in first.walk() if isinstance(op, Load) and op.array not in reused.values())
            if source := next((x for x in sources if _makes_way(x, store, first, memory, uses[x])), None):
                reused[target.op] = source
    return _Elide(reused).run(function) if reused else function


def _makes_way(source: Value, store: Store, nest: Op, memory: Memory, uses: list[Op | None]) -> bool:
    """Whether the last use of each element comes just before `store` writes its place in another array."""
    target, old, new = store.array, source.op, store.array.op
    if not isinstance(old, Alloc) or not isinstance(new, Alloc) or new.tape not in (None, old.tape):
        return False
    if (source.block, source.shape, source.type) != (target.block, target.shape, target.type):
        return False
    # One name for two of the user's arrays would mislead whoever reads the code.
    if old.tape is None and not (isinstance(store.value.op, Load) and store.value.op.array is source):
        return False
    if source in memory.escaping or not all(isinstance(use, (Access, Call)) for use in uses):
        return False
    last = [use for use in uses if use and memory.start[use] >= memory.start[nest]]
    return all(
        isinstance(x, Load) and x.indices == store.indices and memory.start[x] < memory.start[store] for x in last
    )


class _Elide(Rewriter):
    def __init__(self, reused: dict[Op, Value]) -> None:
        super().__init__()
        self.heirs = {source: op.result for op, source in reused.items()}

    def visit(self, op: Op) -> None:
        if not isinstance(op, Alloc):
            super().visit(op)
        elif op.result not in self.values:
            line = [op.result]
            while line[-1] in self.heirs:
                line.append(self.heirs[line[-1]])
            assert isinstance(last := line[-1].op, Alloc)
            array = self.b.alloc(self.all(op.args), op.result.type.dtype, op.zeroed, last.tape)
            self.bind(line[::-1], [array] * len(line))


def _around(uses: list[Access]) -> list[Block]:
    """The blocks that hold all of these operations, innermost first."""
    shared = set.intersection(*(set(block.outward()) for block in {use.block for use in uses}))
    return sorted(shared, key=lambda block: -block.depth)


def _holder(block: Block, use: Op | None) -> Op | None:
    """The operation of this block that is the use or has it inside."""
    while use is not None and use.block is not block:
        use = use.block.owner
    return use


def _first_user(block: Block, uses: list[Op | None]) -> Op | None:
    return next(filter(None, (_holder(block, use) for use in uses)), None)


def _filling_store(op: Op, array: Value, uses: list[Op | None]) -> Store | None:
    """The store by which a nest of loops writes each element of an array once, if it does nothing else to it."""
    store, *others = (use for use in uses if use and _holder(op.block, use) is op)
    loops = [block.owner for block in store.block.outward() if block.depth > op.block.depth]
    if others or not isinstance(store, Store) or len(loops) != len(array.shape):
        return None
    by_index = {loop.index: loop for loop in loops if isinstance(loop, Loop)}
    spanning = (index in by_index and by_index.pop(index).spans(n) for index, n in zip(store.indices, array.shape))
    return store if all(spanning) else None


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

"""Makes one pass of several over the same matrix, so that each row comes from memory once.

Assumes a derivative that no transform will see again, whose loops run forward where they can. First an outer product
that is written to a matrix waits for the next pass over that matrix. Then loops over the same rows are merged where no
row needs another's results. So are the loops along a row, and passes over the same vector. Only the order of additions
to memory changes.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from adjoin.compiler.analysis.alias import Buffers, Memory
from adjoin.compiler.analysis.check_order import is_noticed
from adjoin.compiler.analysis.dependence import only_adds
from adjoin.compiler.analysis.matrix_passes import (
    along_rows,
    has_vector,
    is_cheap,
    is_elementwise,
    is_plain,
    matrices,
    moves_with,
)
from adjoin.compiler.analysis.parallel_loops import only_reduces
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import (
    Access,
    Alloc,
    Block,
    Check,
    Function,
    If,
    Linear,
    Load,
    Loop,
    Op,
    Pullback,
    Rewind,
    Store,
    Value,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.optimise.dead import remove_dead

MOST_STREAMS = 12  # arrays of a merged innermost loop: registers and the ways of the cache run out
FARTHEST = 60  # operations between two loops that are merged


def merge_passes(function: Function) -> Function:
    while (passes := _shared_passes(function)) and (delays := _delays(passes, Memory(function))):
        function = remove_dead(_Delay(delays).run(function))
    rows: dict[Loop, set[Value]] = {}
    if passes and (groups := _groups(passes, Memory(function))):
        function = remove_dead((merger := _Merge(groups)).run(function))
        rows = {loop: matrices(outer, [loop]) for outer in merger.made for loop in along_rows(outer)}
    innermost = rows | _vector_passes(function)
    if len(innermost) > 1 and (groups := _groups(innermost, Memory(function))):
        function = remove_dead(_Merge(groups).run(function))
    return function


def _vector_passes(function: Function) -> dict[Loop, set[Value]]:
    """The outermost loops that vector instructions can run, with their arrays. They can run two merged, too."""
    blocks = function.body, *(op.body for op in function.body.ops if isinstance(op, Pullback))
    loops = [op for block in blocks for op in block.ops if isinstance(op, Loop) and is_elementwise(op)]
    uses = users(function) if len(loops) > 1 else None
    return {loop: {op.array for op in _accesses(loop)} for loop in loops if uses and only_reduces(loop, uses)}


def _shared_passes(function: Function) -> dict[Loop, set[Value]]:
    """Each pass with those of its matrices that a product in the same block reads or writes, and not it alone."""
    passes = {op: inner for op in function.body.walk() if isinstance(op, Loop) and (inner := along_rows(op))}
    over: dict[tuple[Block, Value], list[Loop]] = {}
    for loop, inner in passes.items():
        for matrix in matrices(loop, inner):
            over.setdefault((loop.block, matrix), []).append(loop)
    shared = {key for key, loops in over.items() if len(loops) > 1 and any(has_vector(x, passes[x]) for x in loops)}
    found = {x: {matrix for matrix in matrices(x, inner) if (x.block, matrix) in shared} for x, inner in passes.items()}
    return {loop: each for loop, each in found.items() if each}


def _following(op: Op) -> Iterator[Op]:
    """The operations after this one, as far as work may be put off past them."""
    start = op.block.ops.index(op) + 1
    ops = op.block.ops[start : start + FARTHEST]
    kinds = Access, Alloc, Check, If, Loop, Rewind
    return itertools.takewhile(lambda op: all(each.pure or isinstance(each, kinds) for each in op.walk()), ops)


def _from_to(first: Op, last: Op) -> list[Op]:
    ops = first.block.ops
    return ops[ops.index(first) : ops.index(last) + 1]


def _accesses(op: Op) -> list[Access]:
    return [each for each in op.walk() if isinstance(each, Access)]


def _renamed(index: Value, old: Sequence[Loop], new: Sequence[Loop]) -> Affine:
    form = affine(index)
    for before, after in zip(old, new):
        form = form.substitute(before.index, affine(after.index))
    return form


def _tells_apart(first: Access, one: Sequence[Loop], second: Access, other: Sequence[Loop]) -> bool:
    """Whether accesses in two nests of loops meet only in corresponding iterations."""
    pairs = zip(first.indices, second.indices) if first.array is second.array else ()
    alike = [affine(y) for x, y in pairs if _renamed(x, one, other) == affine(y)]
    moving = [[atom for atom in form.atoms if other[0].body.defines(atom)] for form in alike]
    return all([loop.index] in moving for loop in other)


def _has_same_range(one: Loop, other: Loop) -> bool:
    return one.start is other.start and one.stop is other.stop


# Outer products


@dataclass
class _Delayed:
    """The `stores` of one nest go to the start of another's inner loop.

    There, `needed` computes their operands again, but for the numbers that are `saved` for each row.
    """

    stores: list[Access]
    source: tuple[Loop, Loop]
    target: tuple[Loop, Loop]
    needed: list[Op] = field(default_factory=list)
    saved: list[Value] = field(default_factory=list)


def _delays(passes: dict[Loop, set[Value]], memory: Memory) -> list[_Delayed]:
    found, busy = list[_Delayed](), set[Op]()
    for loop, shared in passes.items():
        for matrix in sorted(shared, key=lambda value: value.serial):
            if loop not in busy and (delay := _delay(loop, matrix, passes, memory)) and delay.target[0] not in busy:
                found.append(delay)
                busy.update(_from_to(loop, delay.target[0]))
    return found


def _delay(loop: Loop, matrix: Value, passes: dict[Loop, set[Value]], memory: Memory) -> _Delayed | None:
    def touching(op: Op) -> list[Access]:
        return [each for each in _accesses(op) if memory.may_alias(each.array, matrix)]

    stores, passed = touching(loop), list[Op]([loop])
    for op in _following(loop):
        passed.append(op)
        if touching(op):
            break
    target = passed[-1]
    if target is loop or not isinstance(target, Loop) or matrix not in passes.get(target, ()):
        return None
    inner, other = stores[0].block.owner, touching(target)[0].block.owner
    if not isinstance(inner, Loop) or not isinstance(other, Loop) or inner is loop or other is target:
        return None
    if not _has_same_range(loop, target) or not _has_same_range(inner, other) or is_noticed(stores[0], memory):
        return None
    if not all(isinstance(op, Store) and op.block is inner.body for op in stores):
        return None
    for store, access in itertools.product(stores, touching(target)):
        if access.block is not other.body or not _tells_apart(store, (loop, inner), access, (target, other)):
            return None
    delay = _Delayed(stores, (loop, inner), (target, other))
    return delay if _find_operands(delay, memory, frozenset[Value]().union(*map(memory.writes, passed))) else None


def _find_operands(delay: _Delayed, memory: Memory, written: Buffers) -> bool:
    """Whether the stores' operands follow from numbers for each row, and from vectors that stay as they are."""
    (outer, inner), found = delay.source, set[Op]()
    pending = [arg for store in delay.stores for arg in store.args]
    for value in pending:
        op = value.op
        if value in (outer.index, inner.index, *delay.saved) or not outer.body.defines(value) or op in found:
            continue
        is_steady = isinstance(op, Linear) or isinstance(op, Load) and not memory.reads(op) & written
        if value.block is outer.body and not is_steady:
            delay.saved.append(value)
            continue
        if op is None or not (is_steady or op.pure):
            return False
        if isinstance(op, Load) and moves_with(op, outer) and moves_with(op, inner):
            return False
        found.add(op)
        pending += op.args
    delay.needed = [op for op in outer.body.walk() if op in found]
    return True


class _Delay(Rewriter):
    def __init__(self, delays: list[_Delayed]) -> None:
        super().__init__()
        self.moved = {store for delay in delays for store in delay.stores}
        self.leaving: dict[Op | None, _Delayed] = {delay.source[0]: delay for delay in delays}
        self.arriving: dict[Op | None, _Delayed] = {loop: delay for delay in delays for loop in delay.target}
        self.vectors: dict[Value, Value] = {}  # of the saved numbers
        self.copier = Rewriter(self.b)

    def visit(self, op: Op) -> None:
        if delay := self.leaving.get(op):
            for value in delay.saved:
                self.vectors[value] = vector = self.b.alloc([self.b.count(*self.all(op.args[:2]))], value.type.dtype)
                vector.name = value.name
        if op not in self.moved:
            super().visit(op)

    def block(self, block: Block) -> list[Value]:
        if delay := self.arriving.get(block.owner):
            self._arrive(delay, block.owner is delay.target[1])
        results = super().block(block)
        if delay := self.leaving.get(block.owner):
            for value in delay.saved:
                self.b.store(self.vectors[value], self._row(delay.source[0]), self[value])
        return results

    def _row(self, loop: Loop) -> list[Affine]:
        return [affine(self[loop.index]) - affine(self[loop.start])]

    def _arrive(self, delay: _Delayed, level: int) -> None:
        source, target, copier = delay.source[level], delay.target[level], self.copier
        if not level:
            copier.values = {value: self[value] for value in source.captures()}
            copier.bind(delay.saved, [self.b.load(self.vectors[value], self._row(target)) for value in delay.saved])
        copier.values[source.index] = self[target.index]
        for op in (*delay.needed, *delay.stores):
            if op.block is source.body:
                copier.step(op)


# Loops


@dataclass
class _Group:
    """Loops that become one, in the place of the last. What is `waiting` for the earlier ones comes after that."""

    loops: list[Loop]
    waiting: list[Op] = field(default_factory=list)


def _groups(passes: dict[Loop, set[Value]], memory: Memory) -> list[_Group]:
    groups, taken = list[_Group](), set[Op]()
    for loop in passes:
        if loop not in taken and (group := _group(loop, passes, memory)):
            groups.append(group)
            taken.update(_from_to(loop, group.loops[-1]))
    return groups


def _group(first: Loop, passes: dict[Loop, set[Value]], memory: Memory) -> _Group | None:
    def follows(op: Op, earlier: Sequence[Op]) -> bool:
        """Whether an operation has to come after any of some others."""
        if not {result for each in earlier for result in each.results}.isdisjoint(op.captures()):
            return True
        touched = memory.reads(op) | memory.writes(op)
        return any(memory.writes(each) & touched or memory.reads(each) & memory.writes(op) for each in earlier)

    def can_join(loop: Loop) -> bool:
        if not _has_same_range(first, loop) or follows(loop, waiting):
            return False
        if not along_rows(first) and len({op.array for x in (*loops, loop) for op in _accesses(x)}) > MOST_STREAMS:
            return False
        if not {result for each in loops for result in each.results}.isdisjoint(loop.captures()):
            return False
        return all(
            only_adds([x, y]) or _tells_apart(x, [each], y, [loop])
            for each in loops
            for x, y in itertools.product(_accesses(each), _accesses(loop))
            if (isinstance(x, Store) or isinstance(y, Store)) and memory.may_alias(x.array, y.array)
        )

    loops, waiting, shared, best = [first], list[Op](), set(passes[first]), None
    for op in _following(first):
        if any(is_noticed(each, memory) for earlier in (*loops, *waiting) for each in earlier.walk()):
            break
        if isinstance(op, Loop) and shared & passes.get(op, set()) and can_join(op):
            loops.append(op)
            shared |= passes[op]
            best = _Group(list(loops), list(waiting))
        elif follows(op, [*loops, *waiting]):
            if any(isinstance(each, Check) for each in op.walk()):
                break  # it may guard the next loop
            if along_rows(first) and isinstance(op, Loop) and is_plain(op) and is_cheap(op) and can_join(op):
                loops.append(op)
            else:
                waiting.append(op)
    return best


class _Merge(Rewriter):
    def __init__(self, groups: list[_Group]) -> None:
        super().__init__()
        self.groups: dict[Op, _Group] = {group.loops[-1]: group for group in groups}
        self.later = {op for group in groups for op in (*group.loops, *group.waiting)}
        self.made: list[Loop] = []

    def visit(self, op: Op) -> None:
        if op in self.groups:
            self._merge(self.groups[op])
        elif op not in self.later:
            super().visit(op)

    def _merge(self, group: _Group) -> None:
        b, first = self.b, group.loops[0]
        carried = [each for loop in group.loops for each in loop.carried()]

        def body(index: Value, values: list[Value]) -> list[Value]:
            self.bind([param for _, param, _, _ in carried], values)
            self.bind([loop.index for loop in group.loops], [index] * len(group.loops))
            return [value for loop in group.loops for value in self.block(loop.body)]

        b.site = first.site
        carries = [self.carry(initial, param) for initial, param, _, _ in carried]
        results = b.loop(self[first.start], self[first.stop], carries, body, always=True)
        self.bind([result for *_, result in carried], results)
        self.made += [op for op in b.block.ops[-1:] if isinstance(op, Loop)]
        self.later.difference_update(group.waiting)
        for op in group.waiting:
            self.step(op)

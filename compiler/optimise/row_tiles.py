"""Runs consecutive nests a few rows at a time, so that each finds in the cache what the one before it wrote.

A nest that reads rows ahead of its own lags behind the nest that writes them. An array that only these nests use
shrinks to a window of rows, which is reused in rotation. Assumes a derivative that no transform will see again, and
arrays that are made where they are needed. Each nest keeps the order of its iterations, and only sums are reordered.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import only_adds
from adjoin.compiler.analysis.matrix_passes import only_computes
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.builder import Carry, identity
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import (
    ZERO,
    Access,
    Alloc,
    Block,
    Check,
    Description,
    Function,
    Linear,
    Load,
    Loop,
    Op,
    Rewind,
    Scalar,
    Spread,
    Store,
    Value,
    applied,
    constant,
    filler,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.optimise.hoist import hoist

FEWEST_WINDOWS = 2  # a run that would shrink fewer arrays is left as it is
LONGEST_LAG = 16


def tile_rows(function: Function) -> Function:
    tiler = _Tiler(function)
    return hoist(tiler.run(function)) if tiler.runs else function


@dataclass(eq=False)
class _Nest:
    """`op` is the loop, or the Spread around it. In the tile of row r, it runs its iteration r - lag."""

    op: Op
    loop: Loop
    start: Affine
    stop: Affine
    lag: int = 0

    def __post_init__(self) -> None:
        self.accesses = [op for op in self.loop.walk() if isinstance(op, Access)]

    def row(self, access: Access) -> tuple[int, Affine] | None:
        """The axis along which an access moves with the loop, and its index there less the loop's."""
        for axis, index in enumerate(access.indices):
            rest = affine(index) - affine(self.loop.index)
            if not any(map(self.op.body.defines, rest.atoms)):
                return axis, rest
        return None


def _as_nest(op: Op) -> _Nest | None:
    loop, bounds = op, op.args[:2]
    if isinstance(op, Spread):
        if len(op.body.ops) != 1 or op.args[3:] or set(op.combined) - {"add"}:
            return None
        loop, bounds = op.body.ops[0], op.args[1:3]
        if loop.args[:2] != op.body.params:
            return None
    if not isinstance(loop, Loop) or loop.reverse or loop.exits or not only_computes(loop):
        return None
    return _Nest(op, loop, affine(bounds[0]), affine(bounds[1]))


@dataclass
class _Run:
    """Nests that share their tiles. Of the operations between them, the `late` ones wait for their results."""

    memory: Memory
    nests: list[_Nest] = field(default_factory=list)
    late: list[Op] = field(default_factory=list)
    results: set[Value] = field(default_factory=set)
    cleared: dict[Value, int] = field(default_factory=dict)  # new arrays of zeros, with the lag of their clearing
    windows: dict[Value, int] = field(default_factory=dict)  # arrays that shrink, with the rows that outlive a tile

    def takes(self, op: Op) -> bool:
        """Any other operation is to run before the first nest."""
        waits = not self.results.isdisjoint(op.captures())
        if isinstance(op, (Scalar, Linear)) and waits:
            self.late.append(op)
            self.results.add(op.result)
        elif waits:
            return False
        elif nest := _as_nest(op):
            return self._takes_nest(nest)
        elif isinstance(op, (Load, Check)):
            written = {buffer for nest in self.nests for buffer in self.memory.writes(nest.op)}
            is_seen = isinstance(op, Check) and any(buffer.op is None for buffer in written)
            return not is_seen and written.isdisjoint(self.memory.reads(op))
        return op.pure or isinstance(op, (Alloc, Rewind))

    def _takes_nest(self, nest: _Nest) -> bool:
        first = self.nests[0] if self.nests else nest
        if (nest.start - first.start).terms or (nest.stop - first.stop).terms:
            return False
        for earlier in self.nests:
            for one in earlier.accesses:
                for other in (x for x in nest.accesses if self._must_follow(x, one)):
                    before, after = earlier.row(one), nest.row(other)
                    if one.array is not other.array or not before or not after or before[0] != after[0]:
                        return False
                    if (ahead := (after[1] - before[1]).constant) is None:
                        return False
                    nest.lag = max(nest.lag, earlier.lag + ahead)
        if nest.lag > LONGEST_LAG:
            return False
        self.nests.append(nest)
        self.results.update(nest.op.results)
        return True

    def _must_follow(self, later: Access, earlier: Access) -> bool:
        writes = isinstance(later, Store) or isinstance(earlier, Store)
        return writes and not only_adds([later, earlier]) and self.memory.may_alias(later.array, earlier.array)

    def find_windows(self, uses: dict[Value, list[Op | None]]) -> None:
        """Row r of an array is touched in the tiles of the rows r + delay, with a delay for each access."""
        owners, last = {op: nest for nest in self.nests for op in nest.accesses}, self.nests[-1].op
        for array in dict.fromkeys(op.array for op in owners):
            alloc = array.op
            if not isinstance(alloc, Alloc) or alloc.tape is not None or alloc.block is not last.block:
                continue
            early = [use for use in uses[array] if use and self.memory.start[use] <= self.memory.end[last]]
            delays = [_delay(owners[use], use) if isinstance(use, Access) and use in owners else None for use in early]
            known = [delay for delay in delays if delay is not None]
            if len(known) < len(delays) or len(array.shape) < 2 or (_rows(array) - self.nests[0].stop).terms:
                continue
            if alloc.zeroed:
                self.cleared[array] = min(known)
            if len(early) == len(uses[array]) and max(known) - min(known) <= LONGEST_LAG:
                self.windows[array] = max(known) - min(known)


def _rows(array: Value) -> Affine:
    """As the end of a range, which may be negative."""
    clamped = applied(array.shape[0], "max")
    return affine(clamped[0] if clamped and clamped[1] is ZERO else array.shape[0])


def _delay(nest: _Nest, access: Access) -> int | None:
    row = nest.row(access)
    return nest.lag - row[1].offset if row and row[0] == 0 and not row[1].terms else None


def _runs(block: Block, memory: Memory) -> Iterator[_Run]:
    run = _Run(memory)
    for op in block.ops:
        if not run.takes(op):
            yield run
            run = _Run(memory)
            run.takes(op)
    yield run


class _Tiler(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.runs: dict[Op, _Run] = {}  # by their last nests
        self.postponed, self.slots = set[Op | None](), dict[Value, Value]()
        self._search(function.body, Memory(function), users(function))

    def _search(self, block: Block, memory: Memory, uses: dict[Value, list[Op | None]]) -> None:
        for run in _runs(block, memory):
            if len(run.nests) > 1 and not run.nests[0].start.terms and run.nests[0].stop.terms:
                run.find_windows(uses)
            if len(run.windows) >= FEWEST_WINDOWS:
                last = run.nests[-1].op
                run.late = [op for op in run.late if memory.start[op] < memory.start[last]]
                self.runs[last] = run
                self.postponed |= {*(nest.op for nest in run.nests), *run.late}
                self.postponed |= {array.op for array in (*run.cleared, *run.windows)}
        # A thread's share, or an iteration of a loop that threads may share, is small already.
        for op in block.ops:
            for nested in () if op in self.postponed or isinstance(op, Spread) else op.blocks:
                self._search(nested, memory, uses)

    def visit(self, op: Op) -> None:
        if op in self.runs:
            self._tile(self.runs[op])
        elif op not in self.postponed:
            super().visit(op)

    def copy(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if isinstance(op, Access) and op.array in self.slots:
            args = [args[0], self._slot(op.array, args[1]), *args[2:]]
        return super().copy(op, args)

    def _slot(self, array: Value, row: Value) -> Value:
        if array not in self.slots:
            return row
        slot = self.b.apply("bitand", row, self.b.linear(affine(self.slots[array]) - 1))
        slot.offer_name(Description("slot"))
        return slot

    def _allocate(self, run: _Run) -> Value:
        """Gives the number of rows in a tile."""
        b, kept = self.b, max(run.windows.values())
        row_bytes = Affine()
        for array in run.windows:
            row_bytes += affine(b.product(self.all(array.shape[1:]))) * array.type.dtype.itemsize
        window = b.apply("window", b.linear(row_bytes), constant(kept))
        window.offer_name("window")
        for array in run.cleared | run.windows:
            rows, *rest = self.all(array.shape)
            rows = b.apply("min", rows, window) if array in run.windows else rows
            self.bind([array], [b.alloc([rows, *rest], array.type.dtype)])
        self.slots.update(dict.fromkeys(run.windows, window))
        return b.linear(affine(window) - kept)

    def _tile(self, run: _Run) -> None:
        b, height = self.b, self._allocate(run)
        spans = [(nest.start + nest.lag, nest.stop + nest.lag) for nest in run.nests]
        spans += [(affine(lag), _rows(array) + lag) for array, lag in run.cleared.items()]
        lowest = min(start.offset for start, _ in spans)
        highest = self.form(max((stop for _, stop in spans), key=lambda stop: stop.offset))

        def tile(index: Value, totals: list[Value]) -> list[Value]:
            passed, given, found = b.apply("mul", index, height), iter(totals), list[Value]()
            index.name, passed.name = "tile", "top"

            def rows(start: Affine, stop: Affine, lag: int) -> list[Value]:
                top = affine(passed) + lowest - lag
                first = b.apply("max", b.linear(top), b.linear(self.form(start)))
                end = b.apply("min", b.linear(top + affine(height)), b.linear(self.form(stop)))
                first.offer_name(Description("first_row"))
                end.offer_name(Description("end_row"))
                return [first, end]

            waiting = dict(run.cleared)
            for nest in run.nests:
                b.site = nest.op.site
                for array in [x for x in dict.fromkeys(op.array for op in nest.accesses) if x in waiting]:
                    self._clear(array, *rows(affine(0), _rows(array), waiting.pop(array)))
                found += self._part(nest, rows(nest.start, nest.stop, nest.lag), [next(given) for _ in nest.op.results])
            return found

        results = [result for nest in run.nests for result in nest.op.results]
        initial = [x for nest in run.nests for x in self._initial(nest)]
        count = b.apply("floordiv", b.linear(highest - lowest + affine(height) - 1), height)
        count.offer_name(Description("tiles"))
        self.bind(results, b.loop(0, count, [Carry(x, x.type, end.name) for x, end in zip(initial, results)], tile))
        for op in run.late:
            b.site = op.site
            super().visit(op)

    def _initial(self, nest: _Nest) -> list[Value]:
        return [filler(x.type) for x in nest.op.results] if nest.op is not nest.loop else self.all(nest.loop.args[2:])

    def _part(self, nest: _Nest, bounds: list[Value], totals: list[Value]) -> list[Value]:
        """Some iterations of a nest. Gives what it carries on to the next ones."""
        b, op, loop = self.b, nest.op, nest.loop
        if op is not loop:
            parts = self.copy(op, [self[op.args[0]], *bounds])
            return [b.apply("add", total, part) for total, part in zip(totals, parts)]
        carries = [self.carry(first, param, total) for (first, param, _, _), total in zip(loop.carried(), totals)]
        return b.loop(bounds[0], bounds[1], carries, lambda i, values: self.enter(loop.body, [i, *values]), loop)

    def _clear(self, array: Value, start: Value, stop: Value) -> None:
        b, new = self.b, self[array]

        def clear(i: Value, _: list[Value]) -> list[Value]:
            b.clear(
                b.view(
                    new, [self._slot(array, i), *[0] * len(new.shape[1:])], new.shape[1:], identity(len(new.shape))[1:]
                )
            )
            return []

        b.loop(start, stop, [], clear)

"""Sweeps a few rows of a grid together, each a little behind the one before, where a point waits for its neighbour.

That is the case in a Gauss-Seidel sweep and in dynamic programming. The points of a wave do not depend on each other,
so the processor overlaps them. Assumes a derivative that no transform will see again. Each point reads what it would
have read, and computes the same: nothing but the order of sums differs.
"""

import itertools
from collections.abc import Sequence

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import never_meet, only_adds, written_groups
from adjoin.compiler.analysis.matrix_passes import only_computes
from adjoin.compiler.analysis.reductions import Users, only_sums_within
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import (
    ONE,
    ZERO,
    Access,
    Function,
    Load,
    Loop,
    Op,
    Scalar,
    Store,
    Value,
    constant,
)
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.rewrite import Rewriter

ROWS = 4  # more gain nothing, and may compete for a set of the cache
SHORTEST_WAIT = 5  # in the costs of primitives. A shorter chain is over before the rest of a point's work is
STORING = 1.5  # in the same units: each store of each row is a stream of memory
LONGEST_LAG = 4


def sweep_in_waves(function: Function) -> Function:
    memory, uses, lags = Memory(function), users(function), dict[Op, tuple[Loop, int]]()
    for outer in memory.start:
        if isinstance(outer, Loop) and (inner := _row_loop(outer, uses)) and _pays(outer, inner):
            if lag := _lag(outer, inner, memory):
                lags[outer] = inner, lag
    return _Waves(lags).run(function) if lags else function


def _row_loop(outer: Loop, uses: Users) -> Loop | None:
    """The one loop within, if the rest of the body may as well run once for each of its iterations."""
    inner, *others = [op for op in outer.body.walk() if isinstance(op, Loop)] or [outer]
    if others or inner.block is not outer.body or inner.exits or outer.exits or not only_computes(outer):
        return None
    if any(outer.body.defines(atom) for bound in inner.args[:2] for atom in affine(bound).atoms):
        return None
    within = set(inner.walk())
    if any(isinstance(op, Store) and op not in within for op in outer.walk()):
        return None
    return inner if only_sums_within(outer, [inner], uses) else None


def _steps(loop: Loop, first: Access, second: Access, nest: Loop) -> int | None:
    """How many iterations of a loop of the nest later the second touches what the first does, if it ever does."""
    if first.array is not second.array:
        return None
    for indices in zip(first.indices, second.indices):
        one, other = (affine(index) - affine(loop.index) for index in indices)
        if not any(map(nest.body.defines, one.atoms)) and (gap := (one - other).constant) is not None:
            return -gap if loop.reverse else gap
    return None


def _pays(outer: Loop, inner: Loop) -> bool:
    stores = sum(isinstance(op, Store) for op in inner.walk())
    return _wait(outer, inner) >= max(SHORTEST_WAIT, STORING * stores)


def _wait(outer: Loop, inner: Loop) -> int:
    """The cost of the longest chain from an element that an earlier point of the row stores, to that store."""
    ops, longest = list(inner.body.walk()), 0
    for store in (op for op in ops if isinstance(op, Store)):
        costs: dict[Value, int] = {}
        for op in ops:
            if isinstance(op, Load):
                if _steps(outer, store, op, outer) == 0 and (_steps(inner, store, op, outer) or 0) > 0:
                    costs[op.result] = 0
            elif reached := [costs[arg] for arg in op.args if arg in costs]:
                own = PRIMITIVES[op.name].cost if isinstance(op, Scalar) else 1
                costs.update(dict.fromkeys(op.results, max(reached) + own))
        longest = max(longest, costs.get(store.value, 0))
    return longest


def _lag(outer: Loop, inner: Loop, memory: Memory) -> int | None:
    """How many points each row must stay behind the one before it."""
    lag, within = 1, set(inner.walk())
    for group in written_groups(outer, memory):
        if not within.issuperset(group):
            return None
        for store, other in itertools.product((op for op in group if isinstance(op, Store)), group):
            if only_adds([store, other]) or never_meet(outer, store, other):
                continue
            down, along = (_steps(loop, store, other, outer) for loop in (outer, inner))
            if down is None or along is None:
                return None
            behind = -along if down > 0 else along
            lag = max(lag, behind // abs(down) + 1) if down else lag
    return lag if lag <= LONGEST_LAG else None


class _Waves(Rewriter):
    def __init__(self, lags: dict[Op, tuple[Loop, int]]) -> None:
        super().__init__()
        self.lags, self.columns = lags, dict[Op, Value]()

    def visit(self, op: Op) -> None:
        if op in self.columns:
            self.bind(op.results, self.enter(op.body, [self.columns[op], *self.all(op.args[2:])]))
        elif isinstance(op, Loop) and op in self.lags:
            self.bind(op.results, self._bands(op, *self.lags[op]))
        else:
            super().visit(op)

    def _index(self, loop: Loop, passed: Affine) -> Value:
        """Its index after so many iterations."""
        start, stop = (self.form(affine(bound)) for bound in loop.args[:2])
        return self.b.linear(stop - 1 - passed if loop.reverse else start + passed)

    def _bands(self, outer: Loop, inner: Loop, lag: int) -> list[Value]:
        """A band is a parallelogram of whole waves. The triangles at its two ends are swept row by row."""
        b, ramp = self.b, (ROWS - 1) * lag
        rows, columns = (self.form(affine(loop.stop) - affine(loop.start)) for loop in (outer, inner))

        def one_band(band: Value, totals: list[Value]) -> Sequence[Value]:
            top = affine(band) * ROWS
            height = b.apply("min", b.linear(rows - top), constant(ROWS))
            waves = b.apply("select", b.at_least_zero(rows - top - ROWS), b.count(ramp, columns), ZERO)
            has_waves, band.name = b.apply("gt", waves, ZERO), "band"
            waves.offer_name("waves")

            def point(row: Value, along: Affine, totals: list[Value]) -> Sequence[Value]:
                row.name, self.columns[inner] = "row", self._index(inner, along)
                return self.enter(outer.body, [self._index(outer, top + affine(row)), *totals])

            def one_wave(wave: Value, totals: list[Value]) -> Sequence[Value]:
                wave.name, front = "wave", affine(wave) + ramp
                return b.loop(0, ROWS, totals, lambda row, totals: point(row, front - affine(row) * lag, totals))

            def one_end(end: Value, totals: list[Value]) -> Sequence[Value]:
                def one_row(row: Value, totals: list[Value]) -> Sequence[Value]:
                    def one_point(column: Value, totals: list[Value]) -> Sequence[Value]:
                        column.name = "column"
                        return point(row, affine(column), totals)

                    edge = b.linear(affine(row) * -lag + ramp)
                    first = b.apply("select", is_head, ZERO, b.linear(affine(edge) + affine(waves)))
                    is_cut = b.apply("and", is_head, has_waves)
                    stop = b.apply("select", is_cut, edge, b.linear(columns))
                    return b.loop(first, stop, totals, one_point)

                is_head = b.apply("eq", end, ZERO)
                end.name, is_head.name = "end", "is_head"
                totals = b.loop(0, height, totals, one_row)
                return b.loop(0, b.apply("select", is_head, waves, ZERO), totals, one_wave)

            return b.loop(0, b.apply("select", has_waves, constant(2), ONE), totals, one_end)

        totals = [self.carry(first, param) for first, param, _, _ in outer.carried()]
        return b.loop(0, b.apply("floordiv", b.linear(rows + ROWS - 1), constant(ROWS)), totals, one_band)

"""Takes a kernel's ordered atomics on global memory out of it, so that its threads need not run in turn.

Each thread writes the elements that it would change, and its operands, to its row of a log. A routine then applies
the whole log in parallel, as if row by row. So the order is the same in every run. Extremes whose results are not used
are logged by the kernel itself. Integer additions and exchanges whose results are used are logged by a rehearsal, and
the kernel reads those results from a table. Where a thread may log any number of entries, a rehearsal counts them.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from adjoin.compiler.ir.affine import differ
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.cooperation import Atomic, Warp
from adjoin.compiler.ir.nodes import (
    ONE,
    ZERO,
    Access,
    Barrier,
    Block,
    If,
    Load,
    Loop,
    Op,
    Store,
    Value,
    constant,
    filler,
)
from adjoin.compiler.ir.types import INT, Type
from adjoin.compiler.parallel.atomics import ordered_atomics
from adjoin.compiler.parallel.kernels import call
from adjoin.compiler.parallel.thread_code import ThreadCode, ThreadRewriter, has_barrier, steering

Run = Callable[[ThreadCode], None]  # adds a launch of this code to the function


@dataclass(eq=False)
class _Log:
    """Of the atomics of one name on one array. Its tables have the axes of the grid, and then one of entries."""

    array: Value
    name: str
    sites: list[Atomic]
    is_repeated: bool  # whether a site is in a loop
    counts: Value = field(init=False)
    keys: Value = field(init=False)  # an element's position in C order, from 1; or 0 for no entry
    operands: Value = field(init=False)
    results: Value = field(init=False)

    @property
    def is_extreme(self) -> bool:
        return self.name in ("max", "min")


def launch_with_logs(b: Builder, code: ThreadCode, run: Run) -> bool:
    """False if the kernel needs no log, or its threads would have to run in turn all the same."""
    logs = _logs(code)
    counted, fetched = [log for log in logs if log.is_repeated], [log for log in logs if not log.is_extreme]
    rehearsed = _Slice(code, [site for log in (*counted, *fetched) for site in log.sites], fetched)
    if not logs or not rehearsed.is_possible():
        return False
    threads = [b.apply("mul", code.grid[axis], code.size[axis]) for axis in _axes(code)]
    if counted:
        for log in counted:
            log.counts = _table(b, threads, INT, f"{log.name}_counts", zeroed=True)
        run(_Counting(b, code, counted, rehearsed).rewritten())
    for log in logs:
        shape = [*threads, b.largest(log.counts) if log.is_repeated else constant(len(log.sites))]
        log.keys = _table(b, shape, INT, f"{log.name}_keys", zeroed=True)
        log.operands = _table(b, shape, log.array.type, f"{log.name}_operands", zeroed=True)
    if fetched:
        run(_Logging(b, code, fetched, rehearsed).rewritten())
    for log in fetched:
        _apply_in_order(b, log)
    run(_Logging(b, code, logs).rewritten())
    for log in (each for each in logs if each.is_extreme):
        _apply_extremes(b, log)
    return True


def _axes(code: ThreadCode) -> list[int]:
    return [axis for axis in (2, 1, 0) if not axis or code.grid[axis] is not ONE or code.size[axis] is not ONE]


def _table(b: Builder, shape: Sequence[Value], type: Type, name: str, zeroed: bool = False) -> Value:
    array = b.alloc(shape, type.dtype, zeroed)
    array.name = name
    return array


def _logs(code: ThreadCode) -> list[_Log]:
    """None unless every ordered atomic on global memory can be in one."""
    ops, logs = list(code.body.walk()), list[_Log]()
    used = {value for op in ops for value in op.operands()}
    for array, name in dict.fromkeys((op.array, op.name) for op in ordered_atomics(code) if code.is_global(op.array)):
        sites = [op for op in ops if isinstance(op, Atomic) and (op.array, op.name) == (array, name)]
        loops = [owner for site in sites for owner in code.owners(site) if isinstance(owner, Loop)]
        log = _Log(array, name, sites, bool(loops))
        others = [op for op in ops if isinstance(op, (Access, Atomic)) and op not in sites]
        if code.body.defines(array) or any(_may_meet(code, *pair) for pair in itertools.product(sites, others)):
            return []
        if log.is_extreme and any(site.result in used for site in sites):
            return []
        # A barrier between two entries of a thread would put those of other threads between them.
        first, last = ops.index(sites[0]), ops.index(sites[-1])
        is_parted = any(map(has_barrier, loops)) or any(isinstance(op, Barrier) for op in ops[first:last])
        if not log.is_extreme and (is_parted or array.type.inexact):
            return []
        logs.append(log)
    return logs


def _may_meet(code: ThreadCode, site: Atomic, other: Access | Atomic) -> bool:
    if site.array is not other.array:
        return code.may_overlap(site.array, other.array)
    pairs = zip(site.indices, other.indices)
    return not any(differ([x], [y]) for x, y in pairs if not (code.body.defines(x) or code.body.defines(y)))


def _orders_memory(op: Op) -> bool:
    """Shuffles and votes do not."""
    return op.name == "sync" if isinstance(op, Warp) else isinstance(op, Barrier)


class _Slice:
    """What a rehearsal runs: the code up to the last of its `sites`, but for what needs a `fetched` result."""

    def __init__(self, code: ThreadCode, sites: Sequence[Atomic], fetched: Sequence[_Log]) -> None:
        self.code, self.sites = code, sites
        end = max((code.body.ops.index([site, *code.owners(site)][-1]) + 1 for site in sites), default=0)
        self.top = code.body.ops[:end]
        self.ops = [each for op in self.top for each in op.walk()]
        self.unknown = {site.result for log in fetched for site in log.sites}
        self.skipped = set[Op]()
        while self._grow():
            pass
        kept = [op for op in self.ops if op not in self.skipped]
        self.loaded = [op.array for op in kept if isinstance(op, Load)]
        self.written = list(dict.fromkeys(op.array for op in kept if isinstance(op, (Store, Atomic))))

    def _grow(self) -> bool:
        before, unknown = (len(self.unknown), len(self.skipped)), self.unknown
        spoilt = [op.array for op in self.skipped if isinstance(op, (Store, Atomic))]
        for op in self.ops:
            if isinstance(op, Loop):
                for initial, param, following, result in op.carried():
                    unknown.update([param, result] if initial in unknown or following in unknown else [])
            elif isinstance(op, If):
                unknown.update(end for arm in op.blocks for x, end in zip(arm.yields, op.results) if x in unknown)
            reads_spoilt = isinstance(op, (Load, Atomic)) and any(self.code.may_overlap(op.array, x) for x in spoilt)
            if reads_spoilt or not unknown.isdisjoint(steering(op) if op.blocks else op.args):
                self.skipped.update(op.walk())
                unknown.update(op.results)
        return before != (len(unknown), len(self.skipped))

    def is_read(self, array: Value) -> bool:
        return any(self.code.may_overlap(array, each) for each in self.loaded)

    @property
    def copied(self) -> list[Value]:
        """The global arrays that it both writes and reads."""
        return [array for array in self.written if self.code.is_global(array) and self.is_read(array)]

    def is_possible(self) -> bool:
        code = self.code
        if not self.skipped.isdisjoint(self.sites) or any(map(_orders_memory, self.skipped)):
            return False
        if any(code.body.defines(array) and code.is_global(array) for array in self.written):
            return False
        return not any(x is not y and code.may_overlap(x, y) for x in self.copied for y in self.loaded)


class _WithoutSites(ThreadRewriter):
    """Copies the thread, or only what is `rehearsed` of it, with `site` in place of the atomics of some logs."""

    def __init__(self, b: Builder, code: ThreadCode, logs: Sequence[_Log], rehearsed: _Slice | None = None) -> None:
        super().__init__(b, code)
        self.logs, self.rehearsed = {site: log for log in logs for site in log.sites}, rehearsed
        for array in rehearsed.copied if rehearsed else ():
            self.values[array] = b.copy(array)

    def prologue(self) -> None:
        b, code = self.b, self.code
        blocks = [ZERO if n is ONE else self[index] for index, n in zip(code.block_index, code.grid)]
        threads = [ZERO if n is ONE else self[index] for index, n in zip(code.thread_index, code.size)]
        self.place = [b.apply("add", b.apply("mul", blocks[k], code.size[k]), threads[k]) for k in _axes(code)]

    def site(self, op: Atomic, log: _Log) -> None:
        raise NotImplementedError

    def block(self, block: Block) -> list[Value]:
        for op in self.rehearsed.top if self.rehearsed and block is self.code.body else block.ops:
            self.step(op)
        return self.all(block.yields)

    def visit(self, op: Op) -> None:
        self.values.update((result, filler(result.type)) for result in op.results)
        if isinstance(op, Atomic) and op in self.logs:
            self.site(op, self.logs[op])
        elif not self._is_left_out(op):
            super().visit(op)

    def _is_left_out(self, op: Op) -> bool:
        if self.rehearsed is None:
            return False
        is_seen_outside = isinstance(op, (Store, Atomic)) and self.code.is_global(op.array)
        return op in self.rehearsed.skipped or is_seen_outside and op.args[0] not in self.rehearsed.copied


class _Counting(_WithoutSites):
    def site(self, op: Atomic, log: _Log) -> None:
        self.b.store(log.counts, self.place, ONE, add=True)


class _Logging(_WithoutSites):
    def prologue(self) -> None:
        super().prologue()
        repeated = dict.fromkeys(log for log in self.logs.values() if log.is_repeated)
        self.filled = {log: _table(self.b, [], INT, "logged", zeroed=True) for log in repeated}

    def site(self, op: Atomic, log: _Log) -> None:
        b = self.b
        entry = b.load(self.filled[log], []) if log.is_repeated else constant(log.sites.index(op))
        if log.is_repeated:
            b.store(self.filled[log], [], b.apply("add", entry, ONE))
        if self.rehearsed or log.is_extreme:
            b.store(log.keys, [*self.place, entry], _key(b, self.all(op.indices), log.array.shape))
            b.store(log.operands, [*self.place, entry], self[op.value])
        else:
            self.bind(op.results, [b.load(log.results, [*self.place, entry])])


def _key(b: Builder, indices: Sequence[Value], shape: Sequence[Value]) -> Value:
    position: Value = ZERO
    for index, extent in zip(indices, shape):
        position = b.apply("add", b.apply("mul", position, extent), index)
    return b.apply("add", position, ONE)


def _apply_in_order(b: Builder, log: _Log) -> None:
    log.results = _table(b, log.keys.shape, log.array.type, f"{log.name}_results")
    after = b.alloc(log.array.shape, log.array.type.dtype)
    call(b, "apply_in_order", [log.keys, log.operands, log.array, log.results, after], outputs=2, words=[log.name])
    b.assign(log.array, after)


def _apply_extremes(b: Builder, log: _Log) -> None:
    """Numbers that tie share the derivative equally, and the one that the element held is among them."""
    array, type = log.array, log.array.type.element
    best = _table(b, array.shape, type, "best")
    call(b, "apply_extremes", [log.keys, log.operands, array, best], outputs=1, words=[log.name])
    if not type.inexact:
        return b.assign(array, best)
    ties = _table(b, array.shape, INT, "ties", zeroed=True)
    totals = _table(b, array.shape, type, "tied", zeroed=True)
    flat_best, flat_ties, flat_totals = (b.reshape(x, [b.product(array.shape)]) for x in (best, ties, totals))

    def is_best(value: Value, winner: Value) -> Value:
        return b.apply("eq", b.apply("stop", value), b.apply("stop", winner))

    def gather(entry: list[Value]) -> None:
        key = b.load(log.keys, entry)
        with b.where(b.apply("gt", key, ZERO)):
            place, value = [b.apply("sub", key, ONE)], b.load(log.operands, entry)
            with b.where(is_best(value, b.load(flat_best, place))):
                b.store(flat_ties, place, ONE, add=True)
                b.store(flat_totals, place, value, add=True)

    def share(place: list[Value]) -> None:
        with b.where(b.apply("gt", b.load(ties, place), ZERO)):
            old, winner = b.load(array, place), b.load(best, place)
            stays = is_best(old, winner)
            count = b.apply("add", b.load(ties, place), b.cast(stays, INT))
            total = b.apply("add", b.load(totals, place), b.apply("select", stays, old, filler(type)))
            mean = b.apply("div", total, b.cast(count, type))
            # Sharing is right only to first order. A tie of two numbers has higher derivatives confirmed.
            rival = b.apply("select", b.apply("gt", count, ONE), mean, constant(-math.inf, type))
            b.store(array, place, b.apply("graft", winner, b.apply("maximum", mean, rival)))

    b.nest(log.keys.shape, gather)
    b.nest(array.shape, share)

"""Gives the reverse sweep the forward values that it uses, from the tape or by recomputing them.

Assumes the `Sweeps` of `adjoint`, without dead code. Guarantees a function in which every use is in scope.
A value of a nest of counted loops goes to an array that is sized ahead and indexed by the loops; any other goes on
the tape's stack, at the end of its block, and comes off at the start of that block's mirror.
What threads run uses only arrays. On a device, the host's values all go on the stack.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import is_final
from adjoin.compiler.analysis.parallel_loops import Kernels, is_known_before, loops_around
from adjoin.compiler.base.errors import Site
from adjoin.compiler.derive import ragged
from adjoin.compiler.derive.adjoint import Sweeps
from adjoin.compiler.derive.min_cut import choose
from adjoin.compiler.derive.replay import on_tape
from adjoin.compiler.derive.snapshots import Home, find_homes
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Index
from adjoin.compiler.ir.naming import describe, description
from adjoin.compiler.ir.nodes import (
    TAPE,
    Alloc,
    Block,
    Call,
    Function,
    If,
    Label,
    Load,
    Loop,
    Op,
    Pop,
    Pullback,
    Push,
    Scalar,
    Value,
)
from adjoin.compiler.ir.primitives import COSTLY, PRIMITIVES
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import INT, array_type
from adjoin.compiler.optimise.half_powers import half_exponent
from adjoin.runtime import tape

TRIPS, DEEPEST = 6, 7  # a loop is taken to run so often, in nests up to so deep
MOST_STREAMS = 6  # a block that stores more values of one type puts them in one array
QUICK = "exp", "expit", "log", "tanh", "sech2"  # the costly primitives that have vector code
ROOM = on_tape("make_room", ["size"], "tape.make_room(int(size))")


@dataclass
class _Table:
    """An array on the tape, with an element for each of `values` in each iteration of `loops`.

    A ragged one has one more axis, for the runs of its block in each such iteration.
    """

    array: Value
    loops: list[Loop]
    values: list[Value]

    def with_column(self, entries: Sequence[Index], column: int) -> list[Index]:
        """A shape or an index, with the axis of the values if there are several.

        A loop that can be vectorised keeps the last axis; any other is better off with one stream of memory.
        """
        place = len(entries) - (bool(self.loops) and not self.loops[-1].results)
        return [*entries[:place], *[column] * (len(self.values) > 1), *entries[place:]]


@dataclass
class _Saved:
    """What one forward block stores. If its tables are ragged, `runs` counts the rows that each thread has filled."""

    tables: list[_Table] = field(default_factory=list)
    pushed: list[tuple[Value, Label]] = field(default_factory=list)
    runs: Value | None = None


class NeedsStack(Exception):
    """A block that holds its own reverse would have to use the stack, which the sweep around it is reading."""


def record(sweeps: Sweeps, recompute: bool = True, device: bool = False, thrifty: bool = False) -> Function:
    """Without `recompute`, every value that the reverse sweep uses is stored. If `thrifty`, none of `QUICK` is."""
    function = describe(sweeps.function)
    memory = Memory(function)
    forward = {block for block in sweeps.mirror.values() if block.owner is not None}
    kernels = Kernels(device, sweeps.turns)
    homes = find_homes(sweeps, memory, kernels) if recompute else {}
    memory = Memory(function)

    def is_in_kernel(value: Value) -> bool:
        return kernels[value.block] is not None

    def is_hidden(value: Value) -> bool:
        """Whether the reverse sweep cannot see this value as it is."""
        owner = value.block.owner
        return value.block in forward and not (isinstance(owner, Loop) and value is owner.index)

    def is_repeatable(op: Op) -> bool:
        if isinstance(op, Load):
            return is_final(op, memory) and not is_in_kernel(op.array)
        return op.pure or isinstance(op, If)

    def operands(value: Value) -> list[Value] | None:
        op = value.op
        if op is None or not recompute:
            return None
        if home := homes.get(value):
            return list(filter(is_hidden, [home.array, *(atom for form in home.indices for atom in form.atoms)]))
        if isinstance(op, If):  # such as a kernel's `a[i] if i < n else 0.0`
            again = is_in_kernel(value) and all(map(is_repeatable, op.walk()))
            return list(filter(is_hidden, op.captures())) if again else None
        if not is_repeatable(op):
            return None
        # The slope of tanh comes almost free with tanh itself.
        if isinstance(op, Scalar) and (op in sweeps.primal or op.name == "sech2") and _is_costly(op, thrifty):
            # A device computes faster than it reads, and an index shows which threads can meet.
            if not (_needs_kernel_table(value, kernels) or value.type is INT and is_in_kernel(value)):
                return None
        return [arg for arg in op.args if is_hidden(arg)]

    def cost(value: Value) -> int:
        around = [block for block in value.block.outward() if block in forward]
        depth = sum(block.owner is not None and block.owner.repeats for block in around)
        if value.type.is_array:
            # To keep a reference is to keep its memory, which costs only if the loop made it.
            made = [buffer.type.rank or 0 for buffer in memory.buffers(value) if buffer.block.depth]
            extra = DEEPEST if around[-1].depth > 1 else max(made, default=0)
            return int(TRIPS ** min(depth + extra, DEEPEST) + TRIPS ** min(depth, DEEPEST))
        return int(TRIPS ** min(depth, DEEPEST))

    reverse = (each for op in memory.start if op.blocks and op.body in sweeps.mirror for each in op.walk())
    needed = dict.fromkeys(value for op in reverse for value in op.operands() if is_hidden(value))
    stored, recomputed = choose(needed, operands, cost)
    return _Record(sweeps, sorted(stored, key=lambda value: value.serial), recomputed, homes, memory, kernels).run(
        function
    )


def _is_costly(op: Scalar, thrifty: bool) -> bool:
    """Later passes make some powers cheap, and the remainders that wrap an index around."""
    if thrifty and op.name in QUICK:
        return False
    wraps = op.name == "mod" and op.result.type is INT
    return PRIMITIVES[op.name].cost >= COSTLY and not wraps and not half_exponent(op)


def _counted_nest(block: Block, turns: Container[Block]) -> list[Loop]:
    """The loops around a block, outermost first, whose ranges are all known before the first of them."""
    loops: list[Loop] = []
    for each in block.outward():
        if not isinstance(loop := each.owner, Loop) or loop.exits or each in turns:
            break
        if any(bound.block.depth >= each.depth for inner in loops for bound in inner.args[:2]):
            break
        loops.insert(0, loop)
    return loops


def _needs_kernel_table(value: Value, kernels: Kernels) -> bool:
    kernel = kernels[value.block]
    return kernels.device or kernel is not None and kernel not in _counted_nest(value.block, kernels.turns)


def _name(value: Value) -> str:
    return value.name or description(value)


def _site_of(value: Value) -> Site | None:
    op = value.op or value.block.owner
    return op.site if op else None


class _Record(Rewriter):
    def __init__(
        self,
        sweeps: Sweeps,
        stored: list[Value],
        recomputed: set[Value],
        homes: dict[Value, Home],
        memory: Memory,
        kernels: Kernels,
    ) -> None:
        super().__init__()
        self.mirror, self.turns, self.recomputed, self.homes = sweeps.mirror, sweeps.turns, recomputed, homes
        self.kept, self.device = memory.union(stored), kernels.device
        self.saved: dict[Block, _Saved] = {}
        self.tables: dict[Op | None, list[_Table]] = {}
        groups: dict[tuple[Block, object], list[Value]] = {}
        for value in stored:
            kernel = kernels[value.block] if _needs_kernel_table(value, kernels) else None
            if kernel and self._tabulate_in(kernel, value, memory):
                continue
            if kernels.device or value.type.is_array or not _counted_nest(value.block, self.turns):
                self._push(value)
            else:
                groups.setdefault((value.block, value.type), []).append(value)
        for (block, _), values in groups.items():
            for group in [values] if len(values) > MOST_STREAMS else [[value] for value in values]:
                self._tabulate(loops := _counted_nest(block, self.turns), group, loops[0])

    def _push(self, value: Value) -> None:
        if any(block in self.turns and block.depth for block in value.block.outward()):
            raise NeedsStack
        self.saved.setdefault(value.block, _Saved()).pushed.append((value, Label(value.name)))

    def _tabulate_in(self, kernel: Loop, value: Value, memory: Memory) -> bool:
        """On a device, a value under a branch has its element whether or not that is taken. Threads are last axes."""
        loops, threads = loops_around(value.block, kernel), ragged.thread_loops(value.block, kernel)
        if self.device and all(not loop.exits and is_known_before(x, kernel) for loop in loops for x in loop.args[:2]):
            self._tabulate([*(loop for loop in loops if loop not in threads), *threads], [value], kernel)
            return True
        arrays = [each for each in kernel.captures() if each.type.is_array]
        if any(x is not y and memory.may_alias(x, y) for x in ragged.written_arrays(kernel) for y in arrays):
            return False  # a trial run on copies could take another path
        saved = self.saved.setdefault(value.block, _Saved())
        if saved.runs is None:
            saved.runs = self._outlives(Value(array_type(INT.dtype, len(threads)), kernel.block, name="runs"))
        self._tabulate(threads, [value], kernel)
        return True

    def _tabulate(self, loops: list[Loop], values: list[Value], anchor: Loop) -> None:
        """The table is made just before `anchor`."""
        first, saved = values[0], self.saved.setdefault(values[0].block, _Saved())
        name = _name(first) if len(values) == 1 else anchor.site.function.strip("<_>") if anchor.site else "loop"
        type = array_type(first.type.dtype, len(loops) + (len(values) > 1) + (saved.runs is not None))
        array = Value(type, anchor.block, name=f"{name}_tape" if name else "")
        saved.tables.append(table := _Table(self._outlives(array), loops, values))
        self.tables.setdefault(anchor, []).append(table)

    def _outlives(self, array: Value) -> Value:
        if array.block.depth and array.block not in self.turns:
            self._push(array)
        return array

    def _element(self, table: _Table, column: int, row: list[Value]) -> tuple[Value, list[Index]]:
        return self[table.array], table.with_column(self._with_row(ragged.offsets(self, table.loops), row), column)

    def _with_row(self, threads: Sequence[Index], row: Sequence[Index]) -> list[Index]:
        """A device's threads are quick on elements that are next to each other's, and a CPU's on their own."""
        return [*row, *threads] if self.device else [*threads, *row]

    def _row(self, saved: _Saved, step: int) -> list[Value]:
        """The row of a block's ragged tables to fill next, or with a `step` of -1 to read next."""
        if saved.runs is None:
            return []
        runs, index = self[saved.runs], ragged.offsets(self, saved.tables[0].loops)
        before = self.b.load(runs, index)
        self.b.store(runs, index, after := self.b.linear(affine(before) + step))
        return [before if step > 0 else after]

    def _counters(self, anchor: Op | None) -> dict[Block, Value]:
        blocks = (table.values[0].block for table in self.tables.get(anchor, ()))
        return {block: runs for block in blocks if (runs := self.saved[block].runs) is not None}

    def _ask_for_room(self, turn: Loop) -> None:
        """The tables of one iteration are not on the tape, but those of a simulation may be too large all the same."""
        b, size = self.b, affine(0)
        for table in (table for op in turn.body.walk() for table in self.tables.get(op, ())):
            if len(table.loops) > 1 and all(is_known_before(x, turn) for loop in table.loops for x in loop.args[:2]):
                elements = b.product(b.count(self[loop.start], self[loop.stop]) for loop in table.loops)
                size += affine(elements) * (len(table.values) * table.array.type.dtype.itemsize)
        if size.terms:
            b.branch(b.at_least_zero(size - tape.SMALL), lambda: b.add(Call(ROOM), [b.linear(size)]).results)

    def visit(self, op: Op) -> None:
        rows = {}
        if isinstance(op, Loop) and op.body in self.turns and not op.block.depth:
            self._ask_for_room(op)
        if isinstance(op, Loop) and (counters := self._counters(op)):
            rows = ragged.most_runs(self, op, list(counters))
            self.bind(counters.values(), [ragged.counter(self, ragged.thread_loops(block, op)) for block in counters])
        elif isinstance(op, Loop) and op.body in self.mirror:
            for runs in self._counters(self.mirror[op.body].owner).values():
                self.values[runs] = self.b.copy(self[runs])  # reading must not use up the tape
        for table in self.tables.get(op, ()):
            shape = [self.b.count(self[loop.start], self[loop.stop]) for loop in table.loops]
            row = [*filter(None, [rows.get(table.values[0].block)])]
            extents = table.with_column(self._with_row(shape, row), len(table.values))
            owner = None if op.block.depth and op.block in self.turns else TAPE
            self.bind([table.array], [self.b.alloc(extents, table.array.type.dtype, tape=owner)])
        if isinstance(op, Alloc) and op.result in self.kept:
            self.bind(op.results, [self.b.alloc(self.all(op.args), op.result.type.dtype, op.zeroed, TAPE)])
        else:
            super().visit(op)

    def block(self, block: Block) -> list[Value]:
        if block in self.mirror and not isinstance(block.owner, Pullback):
            self._restore(self.mirror[block], block)
        results = super().block(block)
        saved = self.saved.get(block, _Saved())
        row = self._row(saved, 1)
        for table in saved.tables:
            for column, value in enumerate(table.values):
                self.b.site = _site_of(value)
                self.b.store(*self._element(table, column, row), self[value])
        for value, label in saved.pushed:
            self.b.site = _site_of(value)
            self.b.add(Push(TAPE, label), [self[value]])
        return results

    def _restore(self, forward: Block, reverse: Block) -> None:
        """Bind the forward block's values anew, to what the reverse sweep has in their place."""
        if isinstance(forward.owner, Loop):
            self.bind(forward.params[:1], [self[reverse.params[0]]])
        saved = self.saved.get(forward, _Saved())
        for value, label in reversed(saved.pushed):
            self.bind([value], [self.b.measure(self.b.add(Pop(TAPE, label), [], [value.type]).result)])
        row = self._row(saved, -1)
        for table in saved.tables:
            for column, value in enumerate(table.values):
                self.b.site = _site_of(value)
                self.bind([value], [self.b.load(*self._element(table, column, row))])
        for op in forward.ops:
            if self.recomputed.isdisjoint(op.results):
                continue
            if home := self.homes.get(op.result):
                self.bind(op.results, [self.b.load(self[home.array], list(map(self.form, home.indices)))])
            elif isinstance(op, If):  # a plain copy, since its blocks must not store again
                copier = Rewriter(self.b)
                copier.values = {value: self[value] for value in op.captures()}
                copier.step(op)
                self.bind(op.results, copier.all(op.results))
            else:
                self.step(op)

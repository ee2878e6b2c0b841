"""Builds one kernel: a parallel nest on a grid of threads, or other operations on a single thread.

A nest becomes one loop that the threads stride over. The blocks of a hand-written kernel stay blocks: every thread
runs the code between the inner nests, which they share out, with a barrier wherever two may meet in memory. An addition
is atomic unless no other thread can reach its element. A kernel cannot raise, so a check that fails leaves its number
in a flag.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.parallel_loops import is_known_before, reduction
from adjoin.compiler.analysis.reductions import Users
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Builder, identity
from adjoin.compiler.ir.nodes import (
    ONE,
    ZERO,
    Access,
    Alloc,
    Barrier,
    Block,
    Call,
    Callee,
    Check,
    Description,
    Exit,
    Launch,
    Loop,
    Op,
    Place,
    Role,
    Scalar,
    Store,
    Value,
    constant,
    filler,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import BOOL, INT, Type
from adjoin.compiler.parallel.nests import Team, collapsed, conflicts

MOST_LOCAL, MOST_SHARED = 2048, 40 * 1024  # bytes; block reductions need the rest of the 48 KB that a block has
Step = Callable[[Value, list[Value]], list[Value]]  # from an index and carried values to the next ones


class Touch(NamedTuple):
    """A read or a write of an array that other threads of the block may touch too."""

    array: Value
    writes: bool


def call(
    b: Builder, name: str, args: Sequence[Value], *types: Type, outputs: int = 0, words: Sequence[str] = ()
) -> list[Value]:
    """A function of the device runtime."""
    return [b.measure(result) for result in b.add(Call(Callee(name, words=words), outputs), args, types).results]


@dataclass
class Failures:
    """The checks in a function's kernels. `flag` holds the number, from 1, of one that has failed.

    Kernels rely on the checks of earlier ones, so each does nothing once the flag is set.
    """

    flag: Value | None = None
    checks: list[Check] = field(default_factory=list)
    unread: set[int] = field(default_factory=set)  # the numbers of those that may have run since the host last looked

    def report(self, b: Builder) -> None:
        """The host waits for the flag, and raises the error."""
        if self.flag is None or not self.unread:
            return
        site, [code] = b.site, call(b, "fetch", [self.flag], INT)
        for number in sorted(self.unread):
            check = self.checks[number - 1]
            b.site = check.site
            b.check([b.apply("eq", code, constant(number))], check.error, check.message)
        b.site, self.unread = site, set()


class Kernel(Rewriter):
    """`outside(value)` gives, where the builder is, a value that the operations take from the host."""

    def __init__(
        self, b: Builder, memory: Memory, users: Users, outside: Callable[[Value], Value], failures: Failures
    ) -> None:
        super().__init__(b)
        self.memory, self.users, self.outside, self.failures = memory, users, outside, failures
        self.shared_out: list[Loop] = []  # the loops around this point whose iterations are on different threads
        self.iteration: Value = ZERO  # of the outermost nest
        self.in_step = False  # whether all threads of a block are running this same code
        self.scratch: dict[Op, Value] = {}
        self.spaces: dict[Op, tuple[str, int]] = {}  # where an array lives, and how many leading axes it loses there
        self.flat: dict[Value, Value] = {}
        self.team: Team | None = None
        self.block_size: Value = ONE
        self.thread: Value = ZERO  # its index in the block
        self.written: list[Value] = []  # the arrays that the kernel stores to
        self.unsettled: list[Touch] = []  # since the last barrier

    # Launches

    def serial(self, ops: Sequence[Op], cells: dict[Value, Value]) -> None:
        """The values that have `cells` are left in those."""

        def body() -> None:
            for op in ops:
                self.step(op)
            for value, cell in cells.items():
                self.b.store(cell, [0], self[value])

        self._launch(ops, ONE, ONE, ONE, body)

    def parallel(self, loop: Loop) -> list[Value]:
        """Gives a cell for each of the loop's results."""
        b, nest = self.b, collapsed(loop, self.memory)
        by_blocks = loop.role is Role.BLOCKS
        for bound in (x for each in nest for x in each.args[:2]):
            self.values[bound] = self.outside(bound)
        count = self._count(nest)
        blocks, threads = call(b, "blocks_for" if by_blocks else "grid", [count], INT, INT)
        if by_blocks:
            self.team = team = Team(nest, self.memory)
            threads = b.product(self.outside(x.stop) for x in team.threads) if team.threads else threads
        self.block_size = threads
        names = [reduction(loop, k, self.users) or "" for k in range(len(loop.results))]
        parts = [b.alloc([blocks], result.type.dtype) for result in loop.results]

        def body() -> None:
            self.in_step, self.thread = by_blocks, self._place("cuda.threadIdx.x")
            self.thread.name = Description("thread")
            found = self._strided(nest, Role.BLOCKS if by_blocks else Role.GRID, names)
            block = self._place("cuda.blockIdx.x")
            for part, name, initial, own in zip(parts, names, self.all(loop.args[2:]), found):
                whole = own if by_blocks else call(b, f"block_{name}", [own], own.type)[0]
                first = b.apply("select", b.apply("eq", block, ZERO), initial, neutral(name, own.type))
                self._as_leader(lambda: b.store(part, [block], _combined(b, name, first, whole)))

        self._launch([loop], count, blocks, threads, body)
        cells = [b.alloc([1], result.type.dtype) for result in loop.results]
        for name, part, cell, result in zip(names, parts, cells, loop.results):
            cell.name, part.name = result.name, f"{result.name or 'total'}_parts"
            call(b, "total", [part, cell], outputs=1, words=[name])
        return cells

    def _launch(self, ops: Sequence[Op], count: Value, blocks: Value, threads: Value, body: Callable[[], None]) -> None:
        b, inside = self.b, [each for op in ops for each in op.walk()]
        b.site = site = ops[0].site
        self._place_arrays(ops, count)
        # Numba has no atomics on arrays without axes.
        for array in {op.array for op in inside if isinstance(op, Store) and op.add and not op.indices}:
            if is_known_before(array, ops[0]):
                self.flat[array] = b.reshape(self.outside(array), [1])
        self.written = list(dict.fromkeys(op.array for op in inside if isinstance(op, Store)))
        defined = {result for op in ops for result in op.results}
        with b.inside(repeats=True) as block:
            if self.failures.flag is not None:
                b.branch(b.apply("ne", b.load(self.failures.flag, [0]), ZERO), self._exit)
            for value in (x for op in ops for x in op.captures() if x not in defined):
                self.values[value] = (
                    b.view(self.flat[value], [0], [], []) if value in self.flat else self.outside(value)
                )
            body()
        b.site = site
        b.add(Launch(), [blocks, threads], blocks=[block])

    def _exit(self) -> list[Value]:
        self.b.add(Exit(), [])
        return []

    def _count(self, nest: Sequence[Loop]) -> Value:
        return self.b.product(self.b.count(self[loop.start], self[loop.stop]) for loop in nest)

    def _place(self, name: str) -> Value:
        return self.b.add(Place(name), [], [INT]).result

    def _as_leader(self, work: Callable[[], object]) -> None:
        def then() -> list[Value]:
            work()
            return []

        self.b.branch(self.b.apply("eq", self.thread, ZERO), then)

    def _is_in_step(self, op: Op) -> bool:
        return self.team is not None and not self.team.nest_around(op)

    # Arrays that are made inside

    def _place_arrays(self, ops: Sequence[Op], count: Value) -> None:
        b, room = self.b, MOST_SHARED
        for op in (each for whole in ops for each in whole.walk() if isinstance(each, Alloc)):
            of_block = self._is_in_step(op)
            own_axes = self.team.own_axes(op.result, self.users) if self.team and of_block else 0
            if (own_axes or not of_block) and 0 < _bytes(op, own_axes) <= MOST_LOCAL:
                self.spaces[op] = "local", own_axes
                continue
            if of_block and 0 < _bytes(op) <= room:
                self.spaces[op], room = ("shared", 0), room - _bytes(op)
                continue
            for atom in (atom for extent in op.args for atom in affine(extent).atoms):
                self.values[atom] = self.outside(atom)
            shape = [b.apply("max", b.linear(self.form(affine(extent))), ZERO) for extent in op.args]
            # The last axes tell the threads apart, so that neighbours touch neighbouring memory.
            owners = [count, *([self.block_size] if self.team is not None and not of_block else [])]
            self.scratch[op] = b.alloc([*shape, *owners], op.result.type.dtype)
            self.scratch[op].name = op.result.name

    def _allocate(self, op: Alloc) -> Value:
        b, shape, dtype = self.b, self.all(op.args), op.result.type.dtype
        space, dropped = self.spaces.get(op, ("", 0))
        if op in self.scratch:
            base = self.scratch[op]
            owner = [self.iteration, self.thread][: len(base.shape) - len(shape)]
            array = whole = b.view(base, [*[0] * len(shape), *owner], shape, identity(len(base.shape))[: len(shape)])
        else:
            base = b.alloc(shape[dropped:] or [1], dtype, space=space)
            base.name, rank = op.result.name, len(base.shape)
            array = b.view(base, [0] * rank, shape, [*[[0] * rank] * dropped, *identity(rank)[: len(shape) - dropped]])
            whole = base
        if op.zeroed and self.in_step and not dropped:
            self._clear_together(whole)
            self.unsettled.append(Touch(op.result, True))
        elif op.zeroed:
            b.clear(whole)
        return array

    def _clear_together(self, array: Value) -> None:
        b = self.b

        def clear(flat: Value, _: list[Value]) -> list[Value]:
            b.store(array, _digits(b, flat, array.shape), filler(array.type.element))
            return []

        b.loop(0, b.product(array.shape), [], clear, Loop(role=Role.THREADS, strided=True), always=True)

    # Barriers

    def _touches(self, region: Op) -> list[Touch]:
        """An array that is only read, or that each thread has to itself, needs no barrier."""

        def is_common(array: Value) -> bool:
            return not self._is_own(array) and any(self.memory.may_alias(array, other) for other in self.written)

        touches = dict.fromkeys(
            Touch(op.array, isinstance(op, Store)) for op in region.walk() if isinstance(op, Access)
        )
        cleared = (op.result for op in region.walk() if isinstance(op, Alloc) and op.zeroed)
        return [each for each in (*touches, *(Touch(array, True) for array in cleared)) if is_common(each.array)]

    def _is_own(self, array: Value) -> bool:
        op = array.op
        return op is not None and (self.spaces.get(op, ("", 0))[0] == "local" or not self._is_in_step(op))

    def _settle(self) -> None:
        if self.unsettled:
            self.b.add(Barrier(), [])
        self.unsettled = []

    def block(self, block: Block) -> list[Value]:
        """The next iteration, or the code after a branch, starts with nothing unsettled."""
        before, self.unsettled = self.unsettled, []
        results = super().block(block)
        self._settle()
        self.unsettled = before
        return results

    # Operations

    def _strided(self, nest: list[Loop], role: Role, names: Sequence[str]) -> list[Value]:
        """One loop over a nest, of which each thread or block takes its share. Gives that share of each reduction."""
        b, outermost = self.b, not self.shared_out
        counts = [b.count(self[loop.start], self[loop.stop]) for loop in nest]

        def body(flat: Value, values: list[Value]) -> list[Value]:
            self.iteration = flat if outermost else self.iteration
            for loop, offset in zip(nest, _digits(b, flat, counts)):
                self.bind([loop.index], [b.linear(affine(self[loop.start]) + affine(offset))])
            self.bind(nest[0].body.params[1:], values)
            for outer, inner in zip(nest, nest[1:]):
                for op in outer.body.ops[:-1]:
                    self.step(op)
                self.bind(inner.body.params[1:], self.all(inner.args[2:]))
            self.block(nest[-1].body)
            for inner in reversed(nest):
                self.bind(inner.results, self.all(inner.body.yields))
            b.site = nest[0].site
            return self.all(nest[0].results)

        self.shared_out += nest
        initial = [neutral(name, result.type) for name, result in zip(names, nest[0].results)]
        if role is Role.THREADS and self.team and self.team.has_one_each(nest):
            results = body(self.thread, initial)
        else:
            results = _compensated_loop(b, b.product(counts), names, initial, body, role)
        del self.shared_out[-len(nest) :]
        return results

    def visit(self, op: Op) -> None:
        b = self.b
        if isinstance(op, Alloc):
            self.bind(op.results, [self._allocate(op)])
        elif isinstance(op, Check):
            failures = self.failures
            failures.checks.append(op)
            failures.unread.add(len(failures.checks))

            def fail() -> list[Value]:
                if failures.flag is not None:
                    b.store(failures.flag, [0], constant(len(failures.checks)))
                return self._exit()

            b.branch(b.all_of(self.all(op.args)), fail)
        elif isinstance(op, Scalar) and op.name == "powi":  # Numba would compute it in float64
            base, exponent = self[op.args[0]], affine(op.args[1]).offset
            power = b.power(base, abs(exponent))
            self.bind(op.results, [power if exponent > 0 else b.apply("div", constant(1, base.type), power)])
        elif self.in_step and (isinstance(op, Access) or op.blocks):
            self._together(op)
        elif isinstance(op, Store):
            atomic = op.add and conflicts(op, self.shared_out, self.memory)
            b.store(self[op.array], self.all(op.indices), self[op.value], op.add, atomic)
        else:
            super().visit(op)

    def _together(self, op: Op) -> None:
        """All threads of the block have come to this operation."""
        assert self.team is not None
        touches = self._touches(op)
        pairs = itertools.product(touches, self.unsettled)
        if any((x.writes or y.writes) and self.memory.may_alias(x.array, y.array) for x, y in pairs):
            self._settle()
        if nest := next((nest for nest in self.team.nests if nest[0] is op), None):
            self._share_out(nest)
        elif isinstance(op, Store) or self._is_for_one_thread(op):
            self._as_leader(functools.partial(self._alone, op))
        else:
            super().visit(op)
            touches = [] if op.blocks else touches  # each of its blocks has settled its own
        self.unsettled += touches

    def _is_for_one_thread(self, op: Op) -> bool:
        """Whether it is a loop that only writes, and would otherwise have a barrier for each store."""
        if not isinstance(op, Loop) or op.results or self.team is None:
            return False
        nested = set(op.walk())
        return any(isinstance(x, Store) for x in nested) and nested.isdisjoint(nest[0] for nest in self.team.nests)

    def _alone(self, op: Op) -> None:
        self.in_step = False
        self.visit(op)
        self.in_step = True

    def _share_out(self, nest: list[Loop]) -> None:
        b, loop = self.b, nest[0]
        names = [reduction(loop, k, self.users) or "" for k in range(len(loop.results))]
        self.in_step = False
        found = self._strided(nest, Role.THREADS, names)
        self.in_step = True
        totals = (call(b, f"block_{name}", [own], own.type)[0] for name, own in zip(names, found))
        self.bind(loop.results, [_combined(b, *each) for each in zip(names, self.all(loop.args[2:]), totals)])


def _compensated_loop(
    b: Builder, count: Value, names: Sequence[str], initial: list[Value], body: Step, role: Role
) -> list[Value]:
    """A strided loop. Each sum in single precision is Kahan's, so that its error does not grow with its length."""
    single = [k for k, (name, x) in enumerate(zip(names, initial)) if name == "add" and x.type.dtype.char in "fF"]

    def step(index: Value, values: list[Value]) -> list[Value]:
        totals, errors = values[: len(initial)], values[len(initial) :]
        following = body(index, [initial[k] if k in single else total for k, total in enumerate(totals)])
        for position, k in enumerate(single):
            errors[position].name = Description("rounding")
            term = b.apply("sub", following[k], errors[position])
            totals[k].offer_name(Description("total"))
            following[k] = b.apply("add", totals[k], term)
            error = b.apply("sub", b.apply("sub", following[k], totals[k]), term)
            following.append(b.apply("select", b.apply("isfinite", error), error, initial[k]))
        return following

    carried = [*initial, *(initial[k] for k in single)]
    return b.loop(0, count, carried, step, Loop(role=role, strided=True), always=True)[: len(initial)]


def _bytes(op: Alloc, skipped: int = 0) -> int:
    """The size of an array without its first axes; 0 if that is not a constant."""
    return math.prod(affine(extent).constant or 0 for extent in op.args[skipped:]) * op.result.type.dtype.itemsize


def _digits(b: Builder, flat: Value, extents: Sequence[Value]) -> list[Value]:
    """The index at this position in C order."""
    digits = list[Value]()
    for extent in reversed(extents[1:]):
        rest = b.apply("floordiv", flat, extent)
        digits.insert(0, b.linear(affine(flat) - affine(b.apply("mul", rest, extent))))
        flat = rest
    return [flat, *digits][: len(extents)]


def _combined(b: Builder, name: str, first: Value, second: Value) -> Value:
    return b.apply(f"{name}imum" if name in ("max", "min") and first.type.inexact else name, first, second)


def neutral(name: str, type: Type) -> Value:
    if name in ("max", "min"):
        largest = math.inf if type.inexact else 2**63 - 1
        return constant(largest if name == "min" else -largest - (type is not BOOL and not type.inexact), type)
    return constant(name in ("mul", "and"), type)

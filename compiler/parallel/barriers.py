"""Turns the code of one thread of a hand-written kernel into loops over all of them, which mean the same in any order.

A kernel that needs neither barriers nor shared memory is one nest over the grid. Any other is a nest over its blocks,
with a nest over the threads for each phase between two barriers. The loops and branches around a barrier run once for
the block, and what a thread keeps from one phase to the next is in an array, its home. No Barrier is left, so the
derivative needs no rule for one: it runs the phases backward.
"""

from collections.abc import Callable, Container, Sequence

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Builder, identity
from adjoin.compiler.ir.flow import reach
from adjoin.compiler.ir.nodes import (
    FALSE,
    FOREVER,
    ONE,
    TRUE,
    ZERO,
    Alloc,
    Barrier,
    Block,
    Dim,
    If,
    Linear,
    Load,
    Loop,
    Op,
    Role,
    Scalar,
    Value,
    View,
    constant,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.parallel.lockstep import in_lockstep
from adjoin.compiler.parallel.thread_code import ThreadCode, has_barrier, steering
from adjoin.compiler.parallel.tiles import needs_barriers, without_tile

MOST_UNROLLED = 12
Guard = tuple[Value, bool]  # a condition that not all threads meet, and the truth that it must have
Step = Callable[[list[Value], list[Value]], list[Value]]  # from a place and carried values to the next ones


def spread(b: Builder, code: ThreadCode) -> None:
    for k in reversed(range(len(code.shared))):
        code = without_tile(b, code, code.shared[k], _Phases(b, code).own)
    if code.shared or needs_barriers(code):
        code, endless = in_lockstep(b, code, _Phases(b, code).own)
        return _nest(b, code.grid, Role.BLOCKS, _Phases(b, code, endless).run_block)
    thread, grid, block = code.body, code.grid, code.size
    for op in [op for op in thread.walk() if isinstance(op, Barrier)]:
        op.block.ops.remove(op)

    def one(place: list[Value]) -> None:
        outer = [b.apply("floordiv", i, n) if m is not ONE else ZERO for i, m, n in zip(place, grid, block)]
        # In this form, blockIdx * blockDim + threadIdx simplifies to the loop's index.
        inner = [b.linear(affine(i) - affine(b.apply("mul", k, n))) for i, k, n in zip(place, outer, block)]
        Rewriter(b).enter(thread, [*outer, *inner])

    _nest(b, [b.apply("mul", m, n) for m, n in zip(grid, block)], Role.GRID, one)


def _nest(b: Builder, extents: Sequence[Value], role: Role, body: Callable[[list[Value]], None]) -> None:
    def step(place: list[Value], _: list[Value]) -> list[Value]:
        body(place)
        return []

    _carrying_nest(b, extents, role, [], step)


def _carrying_nest(b: Builder, extents: Sequence[Value], role: Role, initial: list[Value], body: Step) -> list[Value]:
    """x is innermost, as it is among the threads of a warp."""
    site = b.site

    def level(indices: list[Value], carried: list[Value]) -> list[Value]:
        axis = len(extents) - 1 - len(indices)
        if axis < 0:
            carried, b.site = body(indices, carried), site
            return carried
        if axis and extents[axis] is ONE:
            return level([ZERO, *indices], carried)
        return b.loop(0, extents[axis], carried, lambda i, values: level([i, *indices], values), Loop(role=role))

    return level([], initial)


def _steering(thread: Block) -> set[Value]:
    """What decides how often the loops that hold a barrier run."""
    edges, ends = list[tuple[Value, Value]](), list[Value]()
    for op in thread.walk():
        edges += [(result, x) for result in op.results for x in op.operands() if not isinstance(op, Loop)]
        if isinstance(op, Loop):
            for initial, param, following, result in op.carried():
                edges += [(param, initial), (param, following), (result, param)]
            if has_barrier(op):
                ends += steering(op)
    return reach(ends, edges)


class _Phases(Rewriter):
    """`self.values` has what is the same for all threads. An `endless` loop goes on while any thread would."""

    def __init__(self, b: Builder, code: ThreadCode, endless: Container[Op] = ()) -> None:
        super().__init__(b)
        thread, extents = code.body, code.size
        self.code, self.thread, self.extents, self.endless = code, thread, extents, endless
        self.axes = [axis for axis in (2, 1, 0) if not axis or extents[axis] is not ONE]
        self.steering = _steering(thread)
        self.own = set(thread.params[3:6])  # the values that differ from thread to thread
        self.own_ops = set[Op]()
        while True:
            before = len(self.own)
            self._classify(thread, guarded=False)
            if len(self.own) == before:
                break
        self.homes: dict[Value, Value] = {}

    def _classify(self, block: Block, guarded: bool) -> None:
        phase: list[Op] = []
        for op in block.ops:
            phase = [] if has_barrier(op) else [*phase, op]
            if phase:
                if any(self._is_own(each, guarded, phase) for each in op.walk()):
                    self.own_ops.add(op)
                    self.own.update(op.results)
            elif isinstance(op, Loop):
                if is_uneven := op not in self.endless and not self.own.isdisjoint(steering(op)):
                    self.own.update([*op.body.params, *op.results])
                self._classify(op.body, guarded or is_uneven)
                for initial, param, following, result in op.carried():
                    if initial in self.own or following in self.own:
                        self.own.update([param, result])
            elif isinstance(op, If):
                for arm in op.blocks:
                    self._classify(arm, guarded or op.args[0] in self.own)
                    self.own.update(end for x, end in zip(arm.yields, op.results) if self.own & {x, op.args[0]})

    def _is_own(self, op: Op, guarded: bool, phase: Sequence[Op]) -> bool:
        """What is not runs once for the block, ahead of its phase. A load that a loop's range needs does, if it can."""
        if isinstance(op, Load):
            steers = op.result in self.steering
            if guarded and not steers or self.code.may_change(phase if steers else self.thread.ops, op):
                return True
        if isinstance(op, Dim):
            return False
        return not (op.pure or isinstance(op, (Load, If, Loop))) or not self.own.isdisjoint(op.operands())

    def run_block(self, place: list[Value]) -> None:
        shared = self.thread.params[6:]
        self.bind(self.thread.params[:3], place)
        self.bind(shared, [self.b.alloc(array.shape, array.type.dtype) for array in shared])
        self._sequence(self.thread, [], [])

    def _sequence(self, block: Block, guards: list[Guard], targets: Sequence[Value]) -> list[Value]:
        """The block's yields go to `targets`. Gives those that are the same for all threads."""
        phase: list[Op] = []
        for op in block.ops:
            self.b.site = op.site
            if isinstance(op, Alloc):
                self._home(op.result)
            elif op in self.own_ops:
                phase.append(op)
            elif not has_barrier(op):
                self._once(op)
            else:
                if any(value.type.is_array for value in op.results) or not isinstance(op, (Barrier, Loop, If)):
                    raise refusal(op.site, "an array or a recursive call is chosen across a barrier", "Use one array.")
                entering = [(x, param) for x, param, _, _ in op.carried()] if isinstance(op, Loop) else []
                self._phase(phase, guards, entering)
                phase = []
                if op.blocks:
                    self._loop(op, guards) if isinstance(op, Loop) else self._branch(op, guards)
        self._phase(phase, guards, list(zip(block.yields, targets)))
        return [self[x] for x, target in zip(block.yields, targets) if target not in self.own]

    def _once(self, op: Op) -> None:
        if isinstance(op, Dim):
            self.values[op.result] = op.args[0].shape[op.axis]
        else:
            self.step(op)

    def _loop(self, op: Loop, guards: list[Guard]) -> None:
        go = op.body.yields[len(op.results) :]
        if op not in self.endless and not self.own.isdisjoint(steering(op)):
            reason = "this loop holds a barrier, and may run more often in some threads of a block than in others"
            raise refusal(op.site, reason, "Give it the same range in all of them, and guard its body with `if`.")
        shared = [each for each in op.carried() if each[1] not in self.own]
        self.homes.update((end, self.homes[param]) for _, param, _, end in op.carried() if param in self.own)

        def body(index: Value, values: list[Value]) -> list[Value]:
            self.bind([op.index, *(param for _, param, _, _ in shared)], [index, *values])
            following = self._sequence(op.body, guards, op.body.params[1:])
            return [*following, *(self._any([*guards, (x, True)]) if x in self.own else self[x] for x in go)]

        may_unroll = op.stop is FOREVER and go and op not in self.endless
        results = self._unrolled(body, self.all(initial for initial, *_ in shared)) if may_unroll else None
        if results is None:
            self.b.site, carries = op.site, [self.carry(initial, param) for initial, param, _, _ in shared]
            results = self.b.loop(self[op.start], self[op.stop], carries, body, op)
        self.bind([end for *_, end in shared], results)

    def _unrolled(self, body: Callable[[Value, list[Value]], list[Value]], values: list[Value]) -> list[Value] | None:
        """A `while` that constants end, as that of a tree reduction is, then needs no tape."""
        mark, homes = self.b.mark(), dict(self.homes)
        for step in range(MOST_UNROLLED):
            *values, go = body(constant(step), values)
            # What an inner loop or branch made is out of the next step's reach.
            self.homes = {x: home for x, home in self.homes.items() if home.block.depth <= self.b.block.depth}
            if go is FALSE:
                return values
            if go is not TRUE:
                break
        self.b.roll_back(mark)
        self.homes = homes
        return None

    def _branch(self, op: Op, guards: list[Guard]) -> None:
        for result in (each for each in op.results if each in self.own):
            self._home(result)
        if op.args[0] in self.own:
            common = self.steering - self.own
            for arm, truth in zip(op.blocks, (True, False)):
                inner = [*guards, (op.args[0], truth)]
                loads = any(isinstance(x, Load) and x.result in common for x in arm.walk())
                # What the block loads for all its threads may be out of range if none of them gets here.
                self.b.branch(self._any(inner) if loads else TRUE, lambda: self._sequence(arm, inner, op.results))
            return
        first, second = (lambda arm=arm: self._sequence(arm, guards, op.results) for arm in op.blocks)
        self.bind([x for x in op.results if x not in self.own], self.b.branch(self[op.args[0]], first, second))

    def _any(self, guards: list[Guard]) -> Value:
        """Whether any thread of the block meets the guards."""

        def thread(place: list[Value], found: list[Value]) -> list[Value]:
            return [self.b.apply("or", found[0], _Thread(self, place, set()).meets(guards))]

        return _carrying_nest(self.b, self.extents, Role.THREADS, [FALSE], thread)[0]

    def _home(self, value: Value) -> Value:
        if value not in self.homes:
            shape = [*(self.extents[axis] for axis in self.axes), *self.all(value.shape)]
            zeroed = value.op.zeroed if isinstance(value.op, Alloc) else True
            self.homes[value] = self.b.alloc(shape, value.type.dtype, zeroed)
            self.homes[value].name = value.name
        return self.homes[value]

    def _is_cheap(self, value: Value) -> bool:
        """Whether a later phase computes it again, so that indices stay plain functions of the thread's."""
        op = value.op
        if value not in self.own or value in self.thread.params or isinstance(op, (View, Alloc)):
            return True
        return isinstance(op, (Scalar, Linear)) and all(not x.type.inexact and self._is_cheap(x) for x in op.args)

    def _phase(self, ops: Sequence[Op], guards: list[Guard], moves: list[tuple[Value, Value]]) -> None:
        """Each thread that meets the guards runs `ops`, and puts the `moves` in their homes."""
        b, inside = self.b, {each for op in ops for each in op.walk()}
        moves = [(source, target) for source, target in moves if target in self.own]
        later = {x for op in self.thread.walk() if op not in inside for x in op.operands()}
        lasting = [x for op in ops for x in op.results if x in later and not self._is_cheap(x)]
        if any(x.type.is_array for x in lasting):
            raise refusal(ops[0].site, "an array is chosen across a barrier", "Use one array.")
        stores = [(x, self._home(target)) for x, target in (*zip(lasting, lasting), *moves)]

        def run(place: list[Value]) -> None:
            thread = _Thread(self, place, inside)
            b.branch(thread.meets(guards), lambda: thread.work(ops, stores))

        if ops or stores:
            _nest(b, self.extents, Role.THREADS, run)


class _Thread(Rewriter):
    """One thread in the phase that holds the operations `inside`."""

    def __init__(self, phases: _Phases, place: list[Value], inside: set[Op]) -> None:
        super().__init__(phases.b)
        self.phases, self.inside, self.here = phases, inside, [place[axis] for axis in phases.axes]
        self.values = phases.values | dict(zip(phases.code.thread_index, place))

    def need(self, value: Value) -> Value:
        """A value of an earlier phase comes from its home, or is computed again."""
        b, here = self.b, self.here
        if value in self.phases.own and value not in self.values and value.op not in self.inside:
            if (home := self.phases.homes.get(value)) is None:
                assert value.op is not None
                self.bind([value], self.copy(value.op, [self.need(arg) for arg in value.op.args]))
            elif value.type.is_array:
                origin, moves = [*here, *[ZERO] * len(value.shape)], identity(len(home.shape))[len(here) :]
                self.bind([value], [b.view(home, origin, home.shape[len(here) :], moves)])
            else:
                self.bind([value], [b.load(home, here)])
        return self[value]

    def meets(self, guards: list[Guard]) -> Value:
        return self.b.all_of(self.need(x) if truth else self.b.apply("not", self.need(x)) for x, truth in guards)

    def work(self, ops: Sequence[Op], stores: Sequence[tuple[Value, Value]]) -> list[Value]:
        for op in ops:
            for value in op.captures():
                self.need(value)
            self.step(op)
        for value, home in [(self.need(source), home) for source, home in stores]:
            self.b.store(home, self.here, value)
        return []

"""Reverses a long loop in segments, each run again from a saved state, so that only one is on the tape at a time.

The state is what the loop carries, and the arrays from outside that it both writes and reads. The forward sweep copies
it before the loop, which then keeps nothing, or in a `while` loop a few more copies. The reverse sweep works on copies,
as `runtime.schedules` directs, so a pullback can still run again. `replay` keeps calls from being repeated, and
`appends` deals with lists.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from adjoin.compiler.analysis.alias import Memory, read_arrays
from adjoin.compiler.analysis.dependence import commutes
from adjoin.compiler.base.errors import Site
from adjoin.compiler.derive import appends
from adjoin.compiler.derive.loop_state import swapped
from adjoin.compiler.derive.replay import cell, on_tape, start_of_log, write_log
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Builder, identity, zeros_like
from adjoin.compiler.ir.extract import Inliner, extract
from adjoin.compiler.ir.nodes import (
    FOREVER,
    TAPE,
    ZERO,
    Alloc,
    Block,
    Box,
    Call,
    Callee,
    Dim,
    Function,
    If,
    Label,
    Loop,
    Mark,
    Op,
    Pullback,
    Push,
    Release,
    Scalar,
    Unbox,
    Value,
    constant,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.subroutines import Invoke
from adjoin.compiler.ir.types import INT
from adjoin.runtime import schedules

FOLLOWING = Callee("following", ["measured"], ["return schedules.following(measured)"], effects=True, repeatable=True)


def report(b: Builder, site: Site | None, done: Value, total: Value) -> Value:
    """Moves a loop's progress bar, and gives the number of steps at which to do so again."""
    label = f"{'reverse of ' if site.reverse else ''}{site.short}" if site else ""
    callee = on_tape("report", ["done", "total"], f"return progress.report(tape, {label!r}, done, total)")
    return b.add(Call(callee), [done, total], [INT]).result


@dataclass(eq=False)
class Beginning(Callee):
    """Starts a `schedules.Plan`, for these constants."""

    line: str = ""
    memory: int = 0
    period: int = 1
    uneven: bool = False


@dataclass(eq=False)
class Obstacle(Callee):
    """Tells the tape why a loop is not checkpointed, for the case that it grows too large."""

    text: str = ""


@dataclass
class Budget:
    """`memory` is in bytes. A state will be saved `copies` times over, as a later transform adds its tangents."""

    memory: int
    copies: int
    pullback: Callable[[Function, Sequence[int], Sequence[int]], Function]
    progress: bool = False


@dataclass
class Segment:
    """A function from two step numbers, the loop's `scalars` and what it `captures`, to the state after those steps."""

    loop: Loop
    function: Function
    scalars: list[int]  # positions among what the loop carries
    captures: list[Value]
    written: list[Value]
    live: list[Value]  # those of the written arrays that it also reads
    period: int
    columns: dict[Value, Value]  # the initial array of each list that the loop appends to, by its final one
    frames: list[appends.Frames]
    anchors: dict[Label, Value]


def segment_of(loop: Loop, memory: Memory) -> Segment | None:
    """None if the loop is no series of steps, or if it cannot be checkpointed. The tape is then told why."""
    around = (block.owner for block in loop.block.outward() if block.owner and block.owner.repeats)
    outer = [_is_left_whole(op, memory) for op in around]
    if not all(outer) or outer and not _is_simulation(loop, memory) or _repeats_a_simulation(loop, memory):
        return None
    if loop.parallel and not loop.results or _only_copies_frames(loop) or _simulates_each_frame(loop, memory):
        return None
    if found := _obstacle(loop, memory):
        _note_obstacle(loop, *found)
        return None
    b, scalars = Builder(), [k for k, result in enumerate(loop.results) if not result.type.is_array]
    b.block, b.site, place = loop.block, loop.site, start_of_log(loop)
    columns = {loop.results[k]: loop.args[2 + k] for k in appends.columns(loop)}
    copier = appends.Appending(b, place, loop)
    with b.inside(repeats=True) as block:
        first, last = (affine(b.param(INT, name)) for name in ("first", "last"))
        given = {k: b.param(loop.results[k].type, loop.results[k].name) for k in scalars}
        ends = (
            (affine(loop.stop) - last, affine(loop.stop) - first)
            if loop.reverse
            else (affine(loop.start) + first, affine(loop.start) + last)
        )
        copier.box_anchors()
        carried = {k: each for k, each in enumerate(loop.carried()) if each[3] not in columns}
        copier.values = {param: result for _, param, _, result in loop.carried() if result in columns}

        def step(index: Value, values: list[Value]) -> list[Value]:
            copier.bind([loop.index, *(param for _, param, _, _ in carried.values())], [index, *values])
            copier.block(loop.body)
            return copier.all(following for _, _, following, _ in carried.values())

        carries = [copier.carry(x, param, given.get(k)) for k, (x, param, _, _) in carried.items()]
        results = dict(zip(carried, b.loop(*ends, carries, step, Loop(loop.reverse))))
        block.yields = [results[k] for k in scalars]
    function, captures = extract(block)
    own = Memory(function)
    writers, read = own.writers, own.union(x for op in own.start for x in read_arrays(op))
    params = dict(zip(captures, function.body.params[len(block.params) :]))
    written = [x for x in captures if params[x] in writers]
    if any(x is not y and y.type.is_array and memory.may_alias(x, y) for x in written for y in captures):
        _note_obstacle(loop, loop, "it changes an array that it may also reach by another name")
        return None
    if place is not None:
        write_log(loop, place)
    function.body.yields += [params[x] for x in written]
    live, frames = [x for x in written if params[x] in read], list(copier.frames.values())
    return Segment(loop, function, scalars, captures, written, live, _period(loop), columns, frames, copier.anchors)


def _obstacle(loop: Loop, memory: Memory) -> tuple[Op, str] | None:
    """Where and why the loop's state cannot be saved."""
    settled = swapped(loop) | {loop.body.params[1 + k] for k in appends.columns(loop)}
    rebound = [each for each in loop.carried() if each[1].type.is_array and each[1] not in settled]
    for initial, param, following, _ in rebound:
        if param.shape != initial.shape:
            return following.op or loop, f"the size of {param.name or 'an array or a list'} may change between steps"
    if not rebound:
        return appends.obstacle(loop, memory)
    written = [param for _, param, _, _ in rebound if memory.buffers(param) & memory.writers.keys()]  # unlike shadows
    names = " or ".join(dict.fromkeys(param.name for param in written if param.name)) or "a variable"
    return loop, f"it rebinds {names} to arrays that may be changed in place, and that may have other names"


def _note_obstacle(loop: Loop, where: Op, reason: str) -> None:
    line = loop.site.short if loop.site else "a loop"
    place = f" ({where.site.short})" if where.site and where.site.short != line else ""
    text = f"{line} is not checkpointed, since {reason}{place}."
    callee = on_tape("note_obstacle", [], f"tape.obstacles.append({text!r})")
    with Builder.inserting(list(loop.block.outward())[-1], 0, loop.site) as b:
        b.add(Call(Obstacle(**vars(callee), text=text)), [])


def finish_plans(function: Function) -> None:
    """Ends a reverse sweep with the refusal of a bound that is too small, by when all loops have been measured."""
    plans = [op for op in function.body.walk() if isinstance(op, Call) and isinstance(op.callee, Beginning)]
    if plans:
        assert isinstance(plans[0].callee, Beginning)
        has_early = any("early" in op.callee.params for op in plans)
        last = function.body.ops[-1]
        if isinstance(last, Pullback):
            with Builder.before(last) as b:
                b.add(Call(on_tape("leave_to_plans", [], "tape.has_plans = True")), [])
        b = Builder.at_end_of(last.body if isinstance(last, Pullback) else function.body)
        b.add(Call(on_tape("finish", [], f"schedules.finish(tape, {plans[0].callee.memory}, {has_early})")), [])


def _is_left_whole(op: Op, memory: Memory) -> bool:
    """Whether the simulations inside this operation are checkpointed in its place."""
    if _repeats_a_simulation(op, memory):
        return True
    if not isinstance(op, Loop) or op.parallel or op.role is not None:
        return False
    return _simulates_each_frame(op, memory) or _obstacle(op, memory) is not None


def _simulates_each_frame(loop: Loop, memory: Memory) -> bool:
    """Then a state for each of its steps takes about as much as the frames do."""
    inner = (op for op in loop.body.ops if _computes(op) and _is_simulation(op, memory))
    return any(isinstance(op, (Box, Unbox)) for op in loop.body.ops) and any(inner)


def _only_copies_frames(loop: Loop) -> bool:
    return any(isinstance(op, Unbox) for op in loop.walk()) and not _computes(loop)


def _computes(op: Op) -> bool:
    return any(isinstance(each, (Scalar, Call)) and any(x.type.inexact for x in each.args) for each in op.walk())


def _is_simulation(op: Op, memory: Memory) -> bool:
    """Whether this is a loop that changes arrays step by step, or small ones that have become numbers."""
    if not isinstance(op, Loop) or not any(x.repeats for x in op.body.walk()):
        return False
    numbers = {param for param in op.body.params if param.type.inexact and not param.type.is_array}
    inner = (each for x in op.body.ops if x.repeats for each in (x.body if x.blocks else x).walk())
    return any(arg in numbers for each in inner for arg in each.args) or not commutes(op, memory)


def _repeats_a_simulation(op: Op, memory: Memory) -> bool:
    """As a loop over shots or members of an ensemble does. It has no state of its own worth saving."""
    if not isinstance(op, Loop) or op.exits or _is_simulation(op, memory):
        return False
    return any(_is_simulation(each, memory) for each in op.body.walk())


def _period(loop: Loop) -> int:
    """After how many steps the arrays that a loop swaps have their first names again."""
    swaps = swapped(loop)
    following = {param: each for _, param, each, _ in loop.carried() if param in swaps}

    def cycle(first: Value) -> int:
        length, each = 1, following[first]
        while each is not first:
            length, each = length + 1, following[each]
        return length

    return math.lcm(*map(cycle, following))


def _is_uneven(steps: Block) -> bool:
    """Whether some of these steps may put more on the tape than others."""

    def is_fixed(value: Value) -> bool:
        op, loop = value.op, value.block.owner
        if value.block.depth <= 0:
            return True
        if op is None:
            return isinstance(loop, Loop) and value is loop.index and value.block.depth > 1 and is_regular(loop)
        return op.pure and not isinstance(op, Dim) and all(map(is_fixed, op.args))

    def is_regular(op: Op) -> bool:
        if isinstance(op, Loop):
            return not op.exits and is_fixed(op.start) and is_fixed(op.stop)
        return isinstance(op, If) and is_fixed(op.args[0])

    for op in steps.walk():
        if isinstance(op, Invoke) and op.callee.taped:
            return True
        if isinstance(op, (Push, Box)) or isinstance(op, Alloc) and op.tape is not None:
            extents = op.args if isinstance(op, Alloc) else []
            owners = [block.owner for block in op.block.outward() if block.owner]
            if not (all(map(is_fixed, extents)) and all(map(is_regular, owners))):
                return True
    return False


class _KeepsTape(appends.Unanchoring):
    """A segment's tables stay on the tape, whose memory the next segment uses again."""

    def copy(self, op: Op, args: list[Value]) -> Sequence[Value]:
        return Rewriter.copy(self, op, args) if isinstance(op, Alloc) else super().copy(op, args)


class Reversal:
    """The reverse of one loop, built where the builder is. Numbers are kept in cells, to be saved like arrays."""

    def __init__(self, b: Builder, segment: Segment, memory: Memory, budget: Budget) -> None:
        self.b, self.site, self.segment, self.budget, loop = b, b.site, segment, budget, segment.loop
        changing = (x for x in segment.captures if x.type.is_array and memory.overwritten_after(loop, x))
        with Builder.before(loop) as early:  # what no segment reads is dead code
            copied = dict.fromkeys([*segment.written, *changing])
            self.at_start = {x: early.copy(segment.columns.get(x, x)) for x in copied}
        for final in filter(self.at_start.__contains__, segment.columns):
            initial, self.at_start[final] = self.at_start[final], b.alloc(final.shape, final.type.dtype, zeroed=True)
            b.assign(_start(b, self.at_start[final], initial), initial)
        self.cells = [cell(b, loop.args[2 + k]) for k in segment.scalars]
        self.working = {x: b.copy(self.at_start[x]) for x in segment.written}
        self.state = [*self.cells, *(self.working[x] for x in segment.live)]
        top = self.top = list(loop.block.outward())[-1]
        # A list that the steps read is part of the state, whose size is then not known until the loop has ended.
        is_sized = not any(x in segment.columns for x in segment.live)
        self.early = self._save_early() if loop.stop is FOREVER and loop in top.unlooped() and is_sized else []
        self.labels = {op.label for op in segment.function.body.walk() if isinstance(op, Unbox)}

    def _size(self, b: Builder) -> Value:
        state = [*(self.segment.loop.results[k] for k in self.segment.scalars), *self.segment.live]
        sizes = (affine(b.product(x.shape)) * (x.type.dtype.itemsize * self.budget.copies) for x in state)
        return b.linear(sum(sizes, affine(0)))

    def _save_early(self) -> list[Value]:
        """Makes the forward loop save its state whenever that is due. Gives an array of slots for each part."""
        loop, period = self.segment.loop, self.segment.period
        whiles = sum(isinstance(op, Loop) and op.stop is FOREVER for op in self.top.unlooped())
        counting = Callee(
            "early_slots", ["state"], [f"return schedules.early_slots({self.budget.memory // whiles}, state)"]
        )
        placing = Callee("online", ["step", "slots"], [f"return schedules.online(step, slots, {period})"])
        state = [*(loop.body.params[1 + k] for k in self.segment.scalars), *self.segment.live]
        tails = {frames.cursor: frames.tail for frames in self.segment.frames}  # only copies move the cursors
        state = [tails.get(x, x) for x in state]
        with Builder.before(loop) as b:
            count = b.apply("max", b.add(Call(counting), [self._size(b)], [INT]).result, ZERO)
            slots = [b.alloc([count, *x.shape], x.type.dtype, tape=TAPE) for x in state]
            first = b.apply("select", b.apply("eq", count, ZERO), FOREVER, constant(period))
        due = Value(INT, loop.body, name="due")
        with Builder.inserting(loop.body, 0, loop.site) as b:
            step = b.linear(affine(loop.index) - affine(loop.start))

            def save() -> list[Value]:
                slot, following = b.add(Call(placing), [step, count], [INT, INT]).results
                for array, x in zip(slots, state):
                    b.assign(_slot(b, array, slot), x) if x.type.is_array else b.store(array, [slot], x)
                return [following]

            [following] = b.branch(b.apply("eq", step, due), save, lambda: [due])
        loop.carry(first, due, following)
        return slots

    def run(self, steps: Value, finals: dict[int, Value], shadows: dict[Value, Value]) -> dict[int, Value]:
        """Turns the cotangents of the carried numbers, by their positions, into those of their initial values.

        `shadows` has an array for each active capture, even for a number, and is brought back to before the loop too.
        """
        b, segment, count = self.b, self.segment, len(self.cells)
        seeds = {k: cell(b, value) for k, value in finals.items()}
        shadows = shadows | {anchor: zeros_like(b, anchor) for anchor in segment.anchors.values()}
        places = {x: 2 + count + n for n, x in enumerate(segment.captures)}
        # The shadows, by position among the segment's parameters: those of the state, and those that are added to.
        self.replaced = {2 + n: seeds[k] for n, k in enumerate(segment.scalars) if k in seeds}
        outputs = [position - 2 for position in self.replaced]
        for n, x in enumerate(segment.written):
            if x in shadows:
                self.replaced[places[x]] = shadows[x]
                outputs.append(count + n)
        self.summed = {places[x]: shadow for x, shadow in shadows.items() if x not in self.working}
        self.forward = self.budget.pullback(segment.function, [*self.replaced, *self.summed], outputs).body
        pullback = self.forward.ops.pop()
        self.backward, self.ends = pullback.body, pullback.args[:count]
        self.steps, slots = steps, self._begin(steps)
        self.saved = [b.alloc([slots, *x.shape], x.type.dtype) for x in self.state]
        b.loop(0, FOREVER, [ZERO], self._act, Loop(exits=True))
        for final in filter(shadows.__contains__, segment.columns):
            self._shrink(shadows[final])
        return {k: b.load(seed, []) for k, seed in seeds.items()}

    def _shrink(self, final: Value) -> None:
        """Moves the shadow of a list back to where it was before the list grew, which may be the same array."""
        b, initial = self.b, self.segment.columns[final]
        kept = b.copy(_start(b, final, initial))
        b.clear(final)
        b.assign(initial, kept, add=True)

    def _begin(self, steps: Value) -> Value:
        """Gives the number of slots."""
        b, site, early = self.b, self.segment.loop.site, [x.shape[0] for x in self.early[:1]]
        place, memory, period = site.short if site else "", self.budget.memory, self.segment.period
        given = [repr(place), str(memory), str(period), "steps", "state", "tape.size()", *["early"] * len(early)]
        uneven = _is_uneven(self.forward)
        given += ["uneven=True", "tape=tape"] if uneven else ["tape=tape"]
        line = f"return schedules.begin({', '.join(given)})"
        callee = on_tape("begin", ["steps", "state", *["early"] * len(early)], line)
        begin = Call(Beginning(**vars(callee), line=place, memory=memory, period=period, uneven=uneven))
        return b.apply("max", b.add(begin, [steps, self._size(b), *early], [INT]).result, ZERO)

    def _act(self, _: Value, measured: list[Value]) -> list[Value]:
        """One action of the schedule. Gives the size of the tape that it wrote, and whether there are more."""
        b = self.b
        kind, first, last = b.add(Call(FOLLOWING), measured, [INT] * 3).results

        def when(wanted: int, work: Callable[[], list[Value]]) -> None:
            b.branch(b.apply("eq", kind, constant(wanted)), work)

        def taped() -> list[Value]:
            b.add(Mark(TAPE), [], [INT])
            inliner = _KeepsTape(b, self.labels, self.segment.anchors)
            self._steps(self.forward, inliner, first, last)
            self._set(self.cells, inliner.all(self.ends))  # a survey goes on from there
            when(schedules.REVERSE, lambda: self._pull(inliner, first))
            return b.add(Release(TAPE), [], [INT]).results

        when(schedules.RESTORE, lambda: self._set(self.state, [_slot(b, x, first) for x in self.saved]))
        when(schedules.SAVE, lambda: self._set([_slot(b, x, first) for x in self.saved], self.state))
        if self.early:
            when(schedules.FETCH, lambda: self._fetch(first))
        when(schedules.ADVANCE, lambda: self._advance(first, last))
        size = b.branch(b.apply("ge", kind, constant(schedules.MEASURE)), taped, lambda: [ZERO])
        return [*size, b.apply("ne", kind, constant(schedules.DONE))]

    def _steps(self, block: Block, inliner: Inliner, first: Value, last: Value) -> list[Value]:
        captures = (self.working.get(x) or self.at_start.get(x, x) for x in self.segment.captures)
        return inliner.call(block, [first, last, *(self.b.load(x, []) for x in self.cells), *captures])

    def _set(self, targets: Sequence[Value], sources: Sequence[Value]) -> list[Value]:
        for target, source in zip(targets, sources):
            self.b.assign(target, source) if source.type.is_array else self.b.store(target, [], source)
        return []

    def _fetch(self, slot: Value) -> list[Value]:
        b, segment = self.b, self.segment
        initial = [*(segment.loop.args[2 + k] for k in segment.scalars), *(self.at_start[x] for x in segment.live)]
        return b.branch(
            b.apply("lt", slot, ZERO),
            lambda: self._set(self.state, initial),
            lambda: self._set(self.state, [_slot(b, x, slot) for x in self.early]),
        )

    def _advance(self, first: Value, last: Value) -> list[Value]:
        inliner = appends.Unanchoring(self.b, self.labels, self.segment.anchors)
        return self._set(self.cells, self._steps(self.segment.function.body, inliner, first, last))

    def _pull(self, inliner: Inliner, first: Value) -> list[Value]:
        b, pairs = self.b, zip(self.replaced.values(), self.backward.params)
        gradients = inliner.call(self.backward, [x if param.type.is_array else b.load(x, []) for x, param in pairs])
        for (position, shadow), gradient in zip((self.replaced | self.summed).items(), gradients):
            if gradient.type.is_array:
                b.assign(shadow, gradient, add=position in self.summed)
            else:
                b.store(shadow, [], gradient, add=position in self.summed)
        if self.budget.progress:
            report(b, self.site, b.linear(affine(self.steps) - affine(first)), self.steps)
        return []


def _start(b: Builder, column: Value, shorter: Value) -> Value:
    return b.view(column, [ZERO], shorter.shape, identity(1))


def _slot(b: Builder, slots: Value, slot: Value) -> Value:
    return b.view(slots, [slot, *[ZERO] * len(slots.shape[1:])], slots.shape[1:], identity(len(slots.shape))[1:])

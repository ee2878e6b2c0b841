"""Branches and loops over the tracer's state: whatever their code changes becomes a result of the IR operation."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NoReturn

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.parsing.syntax import Changes
from adjoin.compiler.frontend.state import integers
from adjoin.compiler.frontend.state.merge import Merger, Slot, is_mixed
from adjoin.compiler.frontend.state.templates import EMPTY, Clash, Hole, Template, holes
from adjoin.compiler.frontend.state.tracer import Diverges, State, Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    UNUSED,
    Array,
    Choice,
    Frame,
    Key,
    Maybe,
    is_dict,
    is_number,
    same,
    type_of,
)
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Carry
from adjoin.compiler.ir.nodes import FALSE, TRUE, Block, Check, Const, Loop, Value, constant
from adjoin.compiler.ir.types import BOOL
from adjoin.runtime.errors import AdjoinError

MOST_TRACES = 24  # of one loop's body
MOST_UNROLLED = 64
MOST_COPIED_OPS = 800


def branch(
    t: Tracer, condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any], *, exact: bool = False
) -> Any:
    """The value of whichever function runs. With `exact`, numbers of different types are not widened."""
    if isinstance(condition, Const):
        return (then if condition.value else otherwise)()
    if t.inputs.specialise and not t.frame.library and (known := t.extents.fix(condition)) is not None:
        return (then if known else otherwise)()
    b, before, merger, site = t.b, t.state, Merger(t, exact=exact), t.site
    arms: list[tuple[Block, Any, State | None]] = []
    for truth, run in ((True, then), (False, otherwise)):
        t.state, t.site = dict(before), site
        with b.arm(condition, truth) as block:
            try:
                value = run()
                arms.append((block, value, t.state))
            except Diverges:
                arms.append((block, UNUSED, None))
    t.site = site
    (first, a, one), (second, c, other) = arms
    if one is None or other is None:
        return _raising(t, condition, arms)
    templates = {slot: merger.widen(merger.widen(EMPTY, x, one), y, other) for slot, x, y in merger.changed(one, other)}
    result = merger.widen(merger.widen(EMPTY, a, one), c, other)
    for block, value, state in ((first, a, one), (second, c, other)):
        with b.inside(block):
            block.yields = [*merger.flatten_state(templates, state), *merger.flatten(result, value, state)]
    values = iter(b.join(condition, first, second))
    t.state = merger.build_state(templates, values, one)
    return merger.build(result, values, t.state)


def _raising(t: Tracer, condition: Value, arms: list[tuple[Block, Any, State | None]]) -> Any:
    """One arm raises, so the other needs no block of its own."""
    b, raises = t.b, arms[0][2] is None
    (failing, _, _), (rest, value, state) = arms if raises else reversed(arms)
    fails = condition if raises else b.apply("not", condition)
    effects = [op for op in failing.ops if not op.pure]
    if len(effects) == 1 and isinstance(check := effects[0], Check) and not check.args:
        site, b.site = b.site, check.site
        b.check([fails], check.error, check.message)
        b.site = site
    else:
        b.join(fails, failing, Block(b.block))
        b.learn(fails, False)
    b.splice(rest)
    if state is None:
        raise Diverges
    t.state = state
    return value


def for_options(t: Tracer, choice: Choice, run: Callable[[Any], Any]) -> Any:
    """`run` of whichever option it is.

    A union seldom has all of its types on one line, so an option that is refused is refused when it turns up.
    """
    refusals: dict[int, tuple[Unsupported, Any]] = {}

    def option(place: int) -> Any:
        try:
            return run(choice.options[place])
        except Unsupported as error:
            refusals[place] = error, t.site
            if len(refusals) == len(choice.options):
                error, t.site = refusals[0]
                raise error from None
            if not is_mixed(choice) or error.places:
                raise
            t.fail(AdjoinError, f"{error.reason}. {error.cure}".strip())

    def starting(first: int) -> Any:
        if first == len(choice.options) - 1:
            return option(first)
        chosen = t.b.apply("eq", choice.index, constant(first))
        found = branch(t, chosen, lambda: option(first), lambda: starting(first + 1), exact=bool(t.heap.exact_joins))
        return t.known(found, TypeError, "")

    return starting(0)


def flag(t: Tracer, key: Key, frame: Frame) -> Value:
    value = t.state[frame][key]
    return FALSE if value is False else TRUE if value is True else t.scalar(value, BOOL)


def clear_jumps(t: Tracer, frame: Frame) -> None:
    t.state[frame] = {**t.state[frame], Key.SKIP: False, Key.BREAK: False, Key.DONE: False, Key.RESULT: UNUSED}


def unless(t: Tracer, key: Key, frame: Frame, run: Callable[[], object]) -> None:
    """Run this unless one of the frame's jumps has been taken."""

    def guarded() -> None:
        clear_jumps(t, frame)
        run()

    if (taken := flag(t, key, frame)) is FALSE:
        run()
    else:
        branch(t, t.b.apply("not", taken), guarded, lambda: None)


@dataclass
class Body:
    """What a loop runs. `frame` has its `break` flag, and of that frame's variables only the `live` ones are kept.

    `place` tells this loop from others, to remember what it carries. An `eager` one is unrolled if it can be.
    """

    frame: Frame
    live: frozenset[str] | None
    place: Hashable
    eager: bool = False
    changes: Changes = Changes()

    def tidy(self, t: Tracer) -> None:
        if self.live is not None:
            contents = t.state[self.frame]
            t.state[self.frame] = {k: v for k, v in contents.items() if not isinstance(k, str) or k in self.live}


def unrolled(t: Tracer, items: Any, run: Callable[[Any], object], body: Body) -> None:
    def iteration(item: Any) -> None:
        t.b.spend()
        run(item)
        t.set(Key.SKIP, False, body.frame)

    for item in items:
        if flag(t, Key.BREAK, body.frame) is TRUE:
            break
        unless(t, Key.BREAK, body.frame, lambda: iteration(item))


def loop(
    t: Tracer, start: Value, stop: Value, run: Callable[[Value], object], body: Body, kind: Loop, static: bool = False
) -> None:
    """A `static` loop, over items that are known one by one, is unrolled unless that would make much code.

    Any other is unrolled only if it is short, and its body cannot be traced for an unknown index.
    """
    b, trips = t.b, affine(t.b.count(start, stop)).constant

    def unroll(count: int, first: int = 0) -> None:
        steps = (affine(stop) - 1 - step if kind.reverse else affine(start) + step for step in range(first, count))
        unrolled(t, map(b.linear, steps), run, body)

    if trips is not None and (static or trips <= (MOST_UNROLLED // 2 if body.eager else 1)):
        state, site, mark = dict(t.state), t.site, b.mark()
        unroll(min(trips, 1))
        size = sum(1 for op in b.block.ops[mark[0] :] for _ in op.walk())
        if (
            trips < 3
            or size * trips <= MOST_COPIED_OPS
            or t.inputs.specialise
            or t.settings.allows_unions
            and trips <= MOST_UNROLLED
        ):
            return unroll(trips, 1)
        b.roll_back(mark)
        t.state, t.site = state, site
    before, site = dict(t.state), t.site
    try:
        t.hooks.around_loop(t, lambda: _Carried(t, run, body, kind).trace(start, stop))
    except _Peel:
        t.state, t.site = before, site
        reason = "a number becomes an array in this loop, or a dict gets a key, so the loop has to run at least once"
        t.check(AdjoinError, reason, b.apply("le", stop, start))
        unrolled(t, [b.linear(affine(stop) - 1) if kind.reverse else start], run, body)
        rest = (start, b.linear(affine(stop) - 1)) if kind.reverse else (b.linear(affine(start) + 1), stop)
        unless(t, Key.BREAK, body.frame, lambda: loop(t, *rest, run, body, kind, static))
    except Unsupported:
        if trips is None or trips > MOST_UNROLLED and not static:
            raise
        t.state, t.site = before, site
        unroll(trips)


def _carry(hole: Hole, initial: Value) -> Carry:
    """An array that is not there yet has none of the extents that it will have."""
    varying = [axis for axis, extent in enumerate(hole.shape) if extent is None or isinstance(initial, Const)]
    return Carry(initial, hole.type, "", varying)


class _Again(Exception):
    """The body changed something that the loop did not carry."""


class _Peel(Exception):
    """The first iteration has other types than the rest."""


class _Carried:
    """Traces a loop's body again and again, until what it carries has stopped widening.

    It starts from a guess of what is carried, so that one trace mostly does. A wrong guess is taken back.
    """

    def __init__(self, t: Tracer, run: Callable[[Value], object], body: Body, kind: Loop) -> None:
        body.tidy(t)
        self.t, self.run, self.body, self.kind = t, run, body, kind
        self.before, self.site, self.merger = t.state, t.site, Merger(t)
        self.templates: dict[Slot, Template] = {}
        self.guesses: list[Slot] = []
        if (body.place, t.site) not in t.loop_memory and not (t.settings.allows_unions or t.inputs.specialise):
            self._guess()
        # An inner loop starts from what it carried the last time, or nests would take exponential time.
        self.memory = t.loop_memory.setdefault((body.place, t.site), {})
        for owner, contents in self.before.items() if self.memory else ():
            for key, value in contents.items():
                hole = self.memory.get((owner.serial, key))
                if hole and (
                    is_number(value)
                    and not hole.type.is_array
                    or isinstance(value, Array)
                    and hole.type is type_of(value)
                ):
                    start = hole if is_number(value) else self.merger.open(value, self.before)
                    self.templates[owner, key] = self.merger.widen(start, value, self.before)

    def _guess(self) -> None:
        """An integer that is assigned may stay a constant, which later code may need. One that is updated will not."""
        frame, (assigned, updated, leaves) = self.body.frame, self.body.changes
        for key, value in self.before[frame].items():
            if is_number(value):
                is_likely = key in updated or key in assigned and type_of(value).inexact or key is Key.BREAK and leaves
            else:
                is_likely = isinstance(value, Array) and key in assigned
            if is_likely:
                self.guesses.append((frame, key))
                self.templates[frame, key] = self.merger.open(value, self.before)

    def _take_back(self, guesses: list[Slot]) -> NoReturn:
        self.guesses = [slot for slot in self.guesses if slot not in guesses]
        self.templates = {slot: each for slot, each in self.templates.items() if slot in self.guesses}
        raise _Again

    def trace(self, start: Value, stop: Value) -> None:
        t, merger, self.range = self.t, self.merger, (start, stop)
        for _ in range(MOST_TRACES):
            t.serial, t.state, t.site = merger.serial, dict(self.before), self.site
            self.entered, initial = t.state, iter(merger.flatten_state(self.templates, t.state))
            carries = [_carry(hole, next(initial)) for each in self.templates.values() for hole in holes(each)]
            try:
                t.b.site = self.site
                results = t.b.loop(
                    start,
                    stop,
                    carries,
                    self._iteration,
                    Loop(self.kind.reverse, True, self.kind.parallel, self.kind.role),
                    True,
                )
            except _Again:
                continue
            t.state, t.site = merger.build_state(self.templates, iter(results), self.entered), self.site
            self.memory.update(
                {(o.serial, key): each for (o, key), each in self.templates.items() if isinstance(each, Hole)}
            )
            return
        raise Unsupported("the types of this loop's variables do not settle", "Give each one type and structure.")

    def _settles(self, slot: Slot) -> bool:
        """Whether one iteration gives an entry the type that it keeps, where a trace with unions would carry both."""
        before, after = self.t.peek(*slot, self.before), self.t.peek(*slot)
        if is_number(before):
            return isinstance(after, Array)
        return is_dict(slot[0]) and before is UNBOUND and after is not UNBOUND and not isinstance(after, Maybe)

    def _iteration(self, index: Value, params: list[Value]) -> list[Value]:
        t, merger, frame = self.t, self.merger, self.body.frame
        integers.note_index(t, index, *self.range, self.kind.reverse)
        t.state = merger.build_state(self.templates, iter(params), self.entered)
        t.state[frame] = {**t.state[frame], Key.BREAK: False, Key.DONE: False, Key.RESULT: UNUSED}
        head = dict(t.state)
        try:
            self.run(index)
        except (Diverges, Unsupported, AdjoinError) as error:
            if self.guesses:
                self._take_back(self.guesses)
            if isinstance(error, Diverges):
                return [*params, TRUE]
            raise
        t.set(Key.SKIP, False, frame)
        self.body.tidy(t)
        starts = head, self.before
        if wrong := [x for x in self.guesses if any(same(t.peek(*x), t.peek(*x, state)) for state in starts)]:
            self._take_back(wrong)
        self.guesses = []
        widened = dict(self.templates)
        for slot, _, _ in merger.changed(head, t.state):
            if slot not in widened:
                widened[slot] = merger.widen(EMPTY, t.peek(*slot, self.before), self.before)
        for slot, template in widened.items():
            widened[slot] = merger.widen(template, t.peek(*slot), t.state)
        if any(isinstance(each, Clash) and each.grows for each in widened.values()):
            raise _Peel
        if t.settings.allows_unions and any(map(self._settles, widened)):
            raise _Peel
        if widened != self.templates:
            self.templates = widened
            raise _Again
        return [*merger.flatten_state(widened, t.state), t.b.apply("not", flag(t, Key.BREAK, frame))]

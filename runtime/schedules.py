"""Tells a checkpointed loop when to save its state, and its reverse sweep what to do next.

The loop is cut into segments whose tape fits. States between them are kept in slots, and if there are too few, they
are placed as in Griewank and Walther's Revolve, which repeats each segment the fewest times. A `while` loop, whose
length is not known, saves *early* states as it runs, ever further apart; Revolve then works between each two.
Where some steps may keep more than others, a *survey* first measures them all, and the segments are cut to fit.
"""

import bisect
import contextvars
import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from adjoin.runtime.errors import AdjoinError, TapeTooLarge, size_text
from adjoin.runtime.tape import Tape

DONE, RESTORE, SAVE, ADVANCE, MEASURE, REVERSE = range(6)
FETCH = -1  # an early state, or from slot -1 the one before the loop
MOST_SLOTS = 1024
CACHE = 1 << 22  # bytes of tape that the processor may still hold when they are read
EARLY_SHARE = 4  # early states take up to one part in so many of the memory
PADDING = 1024  # bytes by which a segment may be larger than foreseen, as its tables are aligned
PIECES = 4096  # that a survey measures, unless they turn out too large
FEW_STEPS = 256  # with more, a single slot is too slow to advise
Action = tuple[int, int, int]  # a slot, or the first step and the one after the last
Actions = Generator[Action, int, None]
_running: contextvars.ContextVar[Actions] = contextvars.ContextVar("schedule")


def keep(tape: Tape, arrays: Sequence[Any], numbers: Sequence[Any]) -> None:
    """Logs what a call delivered."""
    size = sum(array.nbytes for array in arrays) + 8 * len(numbers)
    tape.make_room(size)
    tape.filled += size
    tape.log.append(([array.copy() for array in arrays], numbers))


def recall(tape: Tape, place: int, arrays: Sequence[Any]) -> Any:
    kept, numbers = tape.log[int(place)]
    for array, contents in zip(arrays, kept):
        array[...] = contents
    return numbers[0] if len(numbers) == 1 else tuple(numbers) or None


def early_slots(memory: int, state: int) -> int:
    """An even number, since every other one is given up at a time."""
    return min(memory // EARLY_SHARE // max(int(state), 1), MOST_SLOTS) // 2 * 2


def online(step: int, slots: int, period: int) -> tuple[int, int]:
    """The slot for the state before this step, and the next step that is due. The first that is due is `period`."""
    position, slots = int(step) // period, int(slots)
    stride = 1 << (position // slots).bit_length()
    return _early_slot(position, slots), (position + stride) * period


def _early_slot(position: int, slots: int) -> int:
    """With the slots full, the stride doubles, and each new state replaces one at an odd multiple of the old stride."""
    while position > slots:
        stride = 1 << ((position - 1) // slots).bit_length()
        position = (2 * position // stride - slots - 1) * stride // 2
    return position - 1


class Shortfall(NamedTuple):
    """The `least` bound for a loop, and a `quick` one, in bytes. Both leave out its early states."""

    least: int
    quick: int
    line: str

    def error(self, memory: int, has_early: bool, obstacles: Sequence[str] = ()) -> AdjoinError:
        least, quick = self.least, self.quick
        if has_early:  # a larger bound would have more of them
            least, quick = (size * EARLY_SHARE // (EARLY_SHARE - 1) + 64 for size in (least, quick))
        reason = f"{self.line}: memory={size_text(memory)} is too small for this loop. It needs {size_text(least)}"
        advice = f", and is far quicker with {size_text(quick)}" if quick > least else ""
        return AdjoinError("\n".join([*obstacles, f"{reason}{advice}."]))


@dataclass
class Plan:
    """For one loop. `state` is the size of one slot, and `taken` that of the tape before the reverse sweep, in bytes.

    A segment's length must be a multiple of the `period` after which the loop's arrays have their first names again.
    With `uneven`, some steps may keep more than others. A bound that is too small is noted on the `tape`, if there is
    one, so that the other loops can say what they need before `finish` refuses it.
    """

    line: str
    memory: int
    period: int
    steps: int
    state: int
    taken: int
    early: int
    uneven: bool = False
    tape: Tape | None = None

    @property
    def slots(self) -> int:
        return max(1, min((self.memory - self.taken) // 2 // max(self.state, 1), self.steps, MOST_SLOTS))

    @property
    def room(self) -> int:
        """For slots and a segment's tape. The state at the start and the one being worked on count too."""
        return self.memory - self.taken - 2 * self.state

    def actions(self) -> Actions:
        """Each is answered with the size of the tape that it wrote."""
        yield DONE, 0, 0
        if self.steps > 0:
            yield SAVE, 0, 0
            yield from self._surveyed() if self.uneven else self._evenly()
        yield DONE, 0, 0

    def _evenly(self) -> Actions:
        first = yield MEASURE, 0, min(self.period, self.steps)
        yield RESTORE, 0, 0
        # The difference leaves out what a segment needs whatever its length.
        each = max((yield MEASURE, 0, min(2 * self.period, self.steps)) - first, 1)
        if not self._fits(first):
            return
        if each < PADDING and self.steps > 2 * self.period:  # which can hide a step, but not sixteen
            yield RESTORE, 0, 0
            periods = min(16, math.ceil(self.steps / self.period) - 1)
            longer = yield MEASURE, 0, min((1 + periods) * self.period, self.steps)
            each = max(each, math.ceil((longer - first) / periods))
        slots = self._slots_beside(first)
        room = self.room - slots * self.state - (first - each)
        for start, end, slot in self._spans():
            length = self.period * max(room // (each + each // 2), 1)
            # Short segments stay in the cache, as far as there is a slot for each. A single one is not run twice.
            if length < end - start:
                length = min(length, self.period * max(math.ceil((end - start) / self.period / slots), CACHE // each))
            yield from self._reverse(range(start, end, length), end, slot, slots)

    def _surveyed(self) -> Actions:
        fixed = yield MEASURE, 0, 0
        length, spans = math.ceil(self.steps / self.period / PIECES), self._spans()
        while True:
            cuts = sorted({*range(0, self.steps, length * self.period), *(end for _, end, _ in spans)})
            yield RESTORE, 0, 0
            sizes = []
            for first, last in itertools.pairwise(cuts):
                sizes.append(max((yield MEASURE, first, last) - fixed, 0))
            spare = self.room - self.state - fixed
            if length == 1 or spare <= 0 or 2 * max(sizes) <= spare:
                break
            length = math.ceil(length / 16)
        if not self._fits(largest := fixed + max(sizes)):
            return
        slots, totals = self._slots_beside(largest), [0, *itertools.accumulate(sizes)]
        room = self.room - slots * self.state - fixed
        for start, end, slot in spans:
            here, stop = (bisect.bisect_left(cuts, step) for step in (start, end))
            whole, starts = totals[stop] - totals[here], []
            most = room if whole <= room else min(room, max(whole // slots, CACHE))
            while here < stop:
                starts.append(cuts[here])
                here = max(bisect.bisect_right(totals, totals[here] + most) - 1, here + 1)
            yield from self._reverse(starts, end, slot, slots)

    def _slots_beside(self, segment: int) -> int:
        return min(self.slots, (self.room - segment) // self.state) if self.state else self.slots

    def _spans(self) -> list[tuple[int, int, int]]:
        """From the last: the steps between two of the early states that are left, and the slot of the first."""
        held, step = {-1: 0}, self.period
        while self.early and step < self.steps:
            slot, following = online(step, self.early, self.period)
            held[slot], step = step, following
        slots = sorted(held, key=held.__getitem__)
        ends = [*(held[slot] for slot in slots[1:]), self.steps]
        return [(held[slot], end, slot) for slot, end in zip(slots, ends)][::-1]

    def _reverse(self, starts: Sequence[int], end: int, early_slot: int, slots: int) -> Actions:
        def step(segment: int) -> int:
            return starts[segment] if segment < len(starts) else end

        if self.early:
            yield FETCH, early_slot, 0
            yield SAVE, 0, 0
        for kind, first, last in revolve(len(starts), slots):
            measured = yield (kind, first, last) if kind in (RESTORE, SAVE) else (kind, step(first), step(last))
            if not self._fits(max(measured - PADDING, 0), slots):
                return

    def _fits(self, segment: int, slots: int = 1) -> bool:
        """Whether there is room for a tape of this size, and no loop has been given up."""
        if slots * self.state + segment > self.room:
            least = self.taken + (2 + slots - self.early) * self.state + segment
            more = self.steps.bit_length() * self.state if self.steps > FEW_STEPS else 0
            shortfall = Shortfall(least, least + 2 * more, self.line)
            if self.tape is None:
                raise shortfall.error(self.memory, bool(self.early))
            other = self.tape.shortfall or shortfall
            self.tape.shortfall = max(shortfall, other)._replace(quick=max(shortfall.quick, other.quick))
        return self.tape is None or self.tape.shortfall is None


def begin(
    line: str,
    memory: int,
    period: int,
    steps: int,
    state: int,
    taken: int,
    early: int = 0,
    uneven: bool = False,
    tape: Tape | None = None,
) -> int:
    """Starts a `Plan`, and gives its number of slots."""
    plan = Plan(line, memory, period, int(steps), int(state), int(taken), int(early), uneven, tape)
    _running.set(actions := plan.actions())
    next(actions)
    return plan.slots


def finish(tape: Tape, memory: int, has_early: bool) -> None:
    """Ends a reverse sweep whose plans were given the tape."""
    if tape.shortfall is not None:
        raise tape.shortfall.error(memory, has_early, tape.obstacles)
    if tape.size() > memory:  # no checkpointed loop has run
        raise TapeTooLarge(tape.size(), memory, tape.obstacles)


def following(measured: int) -> Action:
    """`measured` is the size of the tape that the last action wrote."""
    return _running.get().send(int(measured))


def revolve(count: int, slots: int) -> Iterator[Action]:
    """Reverses `count` segments, given the state before the first in slot 0."""
    held, end = [0], count  # which segment each slot in use is the start of
    while end > 0:
        yield RESTORE, len(held) - 1, 0
        here = held[-1]
        while end - here > 1:
            free = slots - len(held)
            ahead = here + _first_part(end - here, free + 1) if free else end - 1
            yield ADVANCE, here, ahead
            if (here := ahead) < end - 1:
                yield SAVE, len(held), 0
                held.append(here)
        yield REVERSE, here, end
        if held[-1] == (end := here):
            held.pop()


def _first_part(count: int, slots: int) -> int:
    """With so many slots and r repetitions, binomial(slots + r, r) segments can be reversed."""
    repeats = next(r for r in range(1, count + 1) if math.comb(slots + r, r) >= count)
    return max(math.comb(slots + repeats - 2, slots), count - math.comb(slots - 1 + repeats, repeats), 1)

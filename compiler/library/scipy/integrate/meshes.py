"""Step control. It solves the equation with no derivative, to choose the steps and to find the events."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import at, put
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.scipy.integrate.probing import HALVINGS, jump_across, narrowed
from adjoin.compiler.library.scipy.integrate.steppers import EPS, interpolated
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.singular import MOVING_JUMP
from adjoin.runtime.structures import stop_gradient

FAILED, FINISHED, STOPPED, RUNNING = -1, 0, 1, 2  # SciPy's `status`
LOOSEST = 1e-5  # a larger rtol would save little, and leave the derivatives with two digits
SAFETY, LEAST_FACTOR, MOST_FACTOR = 0.9, 0.2, 10.0
DAMPING = 0.04  # of Hairer and Wanner's step control, which spares rejected steps
LANE_SHARE = 0.25  # of a derivative's error, beside that of the solution. It gathers those of all the parameters
MOST_SWITCHES = 4  # to look at in one step. A jump that matters makes its step short, and so is nearly alone in it
SLOPE_JUMPS = (
    f"the right-hand side {MOVING_JUMP}. For a second derivative, a kink counts too. "
    "Stop there, with t_span or a terminal event, and start again with the other formula"
)


class Control(Model):
    """What is asked of the steps. `first_step` is zero if it is free."""

    def __init__(self, start: Any, stop: Any, rtol: Any, atol: Any, first_step: Any, max_step: Any) -> None:
        self.start, self.stop, first_step, self.max_step = stop_gradient((start, stop, first_step, max_step))
        rtol, atol = stop_gradient((np.maximum(rtol, 100 * EPS), atol))
        tighter = np.minimum(LOOSEST / rtol, 1.0)
        self.rtol, self.atol, self.least_rtol = rtol * tighter, atol * tighter, float(np.min(rtol * tighter))
        self.sign, self.span = -1.0 if self.stop < self.start else 1.0, abs(self.stop - self.start)
        self.reach = self.span if self.span < np.inf else 1.0
        self.first_step = first_step if first_step > 0 else 1e-2 * min(self.span, 1 + abs(self.start))

    def weights(self, state: Any, change: Any, h: Any) -> Any:
        """The reciprocal of the error that each number may have. A singular derivative must not stall the solution."""
        n, weights = len(self.rtol), np.empty(len(state))
        share = 0.0 if abs(h) < 1e-12 * (self.reach + abs(self.start)) else LANE_SHARE
        for lane, i in np.ndindex(len(state) // n, n):
            k = lane * n + i
            size = max(abs(at(state, (i,))), abs(at(state, (k,))), abs(at(state, (k,)) + at(change, (k,))))
            allowed = at(self.atol, (i,)) + at(self.rtol, (i,)) * size
            put(weights, (k,), (share if lane else 1.0) / max(allowed, 1e-150))
        return weights


class Events(Model):
    """`gaps(t, y)` has a number for each kind of event. A terminal one may happen only `most` times."""

    def __init__(self, gaps: Any, directions: Any, most: Any) -> None:
        self.gaps, self.directions, self.most = gaps, directions, most

    def fractions(self, t: Any, h: Any, y: Any, terms: Any, old: Any, new: Any) -> Any:
        """Of a step, at which each kind happens. Infinite if it does not."""
        found = np.full(len(old), np.inf)
        for k in range(len(old)):
            rises, falls = old[k] <= 0 <= new[k], old[k] >= 0 >= new[k]
            if rises and self.directions[k] >= 0 or falls and self.directions[k] <= 0:
                found[k] = 0.0 if old[k] == 0 else self._crossing(k, t, h, y, terms, old[k])
        return found

    def _crossing(self, k: Any, t: Any, h: Any, y: Any, terms: Any, old: Any) -> Any:
        def is_past(s: Any) -> Any:
            return stop_gradient(self.gaps(t + s * h, interpolated(y, terms, s))[k]) * np.sign(old) <= 0

        return narrowed(is_past, 0.0, 1.0, 53)[1]


class Mesh(Model):
    """The ends of the steps, the stepper's notes of each, and the events in their order."""

    def __init__(self, times: Any, notes: Any, status: Any, event_times: Any, event_kinds: Any) -> None:
        self.times, self.notes, self.status = times, notes, status
        self.event_times, self.event_kinds = event_times, event_kinds


def _jumps(system: Any, control: Control, t: Any, h: Any, state: Any, terms: Any) -> Any:
    """The error that jumps may cause in a step, whose stages can miss them, and whether one spoils the derivative."""

    def piece_at(s: Any, distance: Any) -> Any:
        return system.piece(distance, t + s * h, interpolated(state, terms, s))

    def lanes_at(s: Any) -> Any:
        return system.lanes(t + s * h, interpolated(state, terms, s))

    low, error, is_moving, last = 0.0, 0.0, False, piece_at(1.0, 0.0)
    for _ in range(MOST_SWITCHES):
        piece = piece_at(low, 0.0)
        if piece == last:
            break
        before, low = narrowed(lambda s: piece_at(s, 0.0) != piece, low, 1.0, HALVINGS)
        jump, moves = jump_across(lanes_at, piece_at, before, low, terms[0] / h)
        rates = jump * control.weights(state, terms[0], h)
        error = max(error, 0.1 * abs(h) * float(np.max(rates)))
        is_moving = is_moving or moves and np.max(rates[: system.size - system.n]) * control.reach > 1
    return error, is_moving


def chosen_mesh(stepper: Any, control: Control, initial: Any, events: Events | None, most_steps: Any) -> Mesh:
    """`initial` is the state at the start. The status is RUNNING if the steps have run out."""
    system, state, sign = stepper.system, initial.copy(), control.sign
    terms, longest = np.zeros((stepper.term_count, system.size)), control.span / stepper.fewest_steps
    t, length, status, was_rejected = control.start, control.first_step, RUNNING, False
    last_error = 1e-4
    times, notes, event_times, event_kinds = [t], [0.0], [t], [0]  # the last three have a filler, for their types
    if events is not None:
        gaps, counts = stop_gradient(events.gaps(t, state[: system.n].copy())), np.zeros(len(events.most))
    while status == RUNNING and len(times) <= most_steps:
        shortest = float(10 * abs(np.nextafter(t, sign * np.inf) - t))
        if was_rejected and length < shortest:
            status = FAILED
            break
        end = t + sign * max(min(length, control.max_step, longest), shortest)
        end = control.stop if sign * (end - control.stop) > 0 else end
        h = end - t
        error = stepper.attempt(t, h, state, terms, control, len(times) == 1)
        if system.piece is not None and error <= 1:
            error_of_jumps, is_moving = _jumps(system, control, t, h, state, terms)
            if abs(h) > 100 * shortest:
                error = max(error, error_of_jumps)
            if is_moving and error <= 1:
                raise AdjoinError(SLOPE_JUMPS)
        factor = SAFETY * max(error, 1e-30) ** (-1 / (stepper.error_order + 1))
        if not error <= 1:
            length, was_rejected = abs(h) * (factor if factor > LEAST_FACTOR else LEAST_FACTOR), True
            continue
        error = max(error, 1e-4)
        factor, last_error = factor * last_error**DAMPING * error ** (0.75 * DAMPING), error
        length, was_rejected = abs(h) * min(factor, 1.0 if was_rejected else MOST_FACTOR), False
        stepper.accept(h, terms, notes)
        times.append(end)
        status = FINISHED if end == control.stop else RUNNING if abs(end) < np.inf else FAILED
        if events is not None:
            y = state[: system.n].copy()
            new_gaps = stop_gradient(events.gaps(end, y + terms[0, : system.n]))
            fractions = events.fractions(t, h, y, terms, gaps, new_gaps)
            gaps[:] = new_gaps
            while status != STOPPED and np.min(fractions) <= 1:
                k = int(np.argmin(fractions))
                event_times.append(float(t + fractions[k] * h))
                event_kinds.append(k)
                fractions[k] = np.inf
                counts[k] += 1
                status = STOPPED if counts[k] >= events.most[k] else status
        state += terms[0]
        t = end
    return Mesh(np.array(times), np.array(notes)[1:], status, np.array(event_times)[1:], np.array(event_kinds)[1:])

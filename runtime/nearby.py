"""Judges a derivative by those at nearby points: whether it is their limit, and if it is not, whether they have one.

The points lie on both sides of the given one, along a random direction, at steps that shrink. Each number of the
derivative is judged by itself. The mean of its two sides tends to the limit, and their difference shows a kink.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[Any]
Mask = NDArray[np.bool_]


class Sample(NamedTuple):
    """A run's values and derivatives, each as one vector, and its counts of events."""

    values: Vector
    derivatives: Vector
    counts: tuple[int, ...]


class Ladder(NamedTuple):
    """The steps, relative to each number's size, and the relative difference that counts as agreement."""

    first: float
    ratio: float
    rungs: int
    tolerance: float


FINE = Ladder(1e-4, 8, 8, 1e-7)
COARSE = Ladder(1e-2, 4, 5, 1e-4)  # for single precision, and for orders at which rounding grows fast
Probe = Callable[[float], Sample | None]  # runs at a step along one direction; None if the function raises there


@dataclass
class Rung:
    """Where the function exists on one side only, that side stands for both."""

    mean: Vector
    split: Vector
    one_sided: Mask
    change: Vector  # of the values, on the side where it is larger
    counts: tuple[int, ...]


def _rung(probe: Probe, here: Sample, step: float) -> Rung | None:
    sides = [side for side in (probe(step), probe(-step)) if side is not None and _is_like(side, here)]
    defined = [side for side in sides if not (np.isnan(side.values) & ~np.isnan(here.values)).any()]
    if not defined:
        return None
    up, down = defined[0], defined[-1]
    lone = np.isnan(up.derivatives) | np.isnan(down.derivatives) | (up is down)
    either = np.where(np.isnan(up.derivatives), down.derivatives, up.derivatives)
    mean = np.where(lone, either, (up.derivatives + down.derivatives) / 2)
    split = np.where(lone, 0, abs(up.derivatives - down.derivatives) / 2)
    change = np.fmax(abs(up.values - here.values), abs(down.values - here.values))
    return Rung(mean, split, lone, change, tuple(map(max, up.counts, down.counts)))


def _is_like(side: Sample, here: Sample) -> bool:
    return side.values.shape == here.values.shape and side.derivatives.shape == here.derivatives.shape


@dataclass
class Verdict:
    """Masks over the derivative's numbers. Those in neither agree with the nearby ones."""

    removable: Mask  # the limit exists and is another number
    unsettled: Mask  # there is a kink or a jump, or no point nearby could be tried
    limits: Vector
    structural: bool = False  # whether the same events happen nearby
    accurate: bool = True
    tried: bool = True  # whether the function could be run at any point nearby


class Judge:
    def __init__(self, here: Sample, sizes: Sequence[int], ladder: Ladder) -> None:
        """`sizes` has the lengths of the arrays that make up the derivative, each of which has a scale of its own."""
        self.here, self.sizes, self.ladder = here, sizes, ladder

    def _scale(self, rung: Rung) -> Vector:
        size = np.where(np.isfinite(rung.mean), abs(rung.mean), 0)
        largest = [part.max(initial=0) for part in np.split(size, np.cumsum(self.sizes)[:-1])]
        return np.repeat(largest, self.sizes)

    def _descend(self, probe: Probe) -> Iterator[tuple[float, Rung]]:
        """Until the steps are too small to leave the shortcut."""
        fewest = None
        for step in self.ladder.first / self.ladder.ratio ** np.arange(self.ladder.rungs, dtype=float):
            if (rung := _rung(probe, self.here, step)) is None:
                continue
            if fewest is not None and fewest != rung.counts == self.here.counts:
                return
            fewest = fewest or rung.counts
            yield step, rung

    def verdict(self, probe: Probe, other: Probe, is_continuous: bool) -> Verdict:
        """`other` goes in another direction. Unless the function `is_continuous`, its values show whether it is."""
        own = self.here.derivatives
        pending, kinked, removable = np.ones(own.shape, bool), np.zeros(own.shape, bool), np.zeros(own.shape, bool)
        rungs: dict[float, Rung] = {}
        last = None
        for step, rung in self._descend(probe):
            scale = self._scale(rung)
            tolerance, miss = self.ladder.tolerance * scale, abs(rung.mean - own)
            pending &= ~(miss <= tolerance)
            if last is not None:
                pending &= ~(np.isfinite(miss) & (2 * miss <= abs(last.mean - own)))
                kinked |= pending & (rung.split > tolerance) & (2 * rung.split > last.split)
                margin = np.where(np.isfinite(own), miss, scale / 10)
                settled = (50 * abs(rung.mean - last.mean) <= margin) & (3 * rung.split <= margin)
                removable |= pending & settled & ~kinked
                pending &= ~(kinked | removable)
                if removable.any() and not is_continuous and self._jumps(last, rung):
                    return Verdict(np.zeros_like(removable), pending | kinked | removable, own)
            rungs[step], last = rung, rung
            if not pending.any():
                break
        if not removable.any():
            structural = last is not None and all(rung.counts == self.here.counts for rung in rungs.values())
            return Verdict(removable, pending | kinked, own, structural, tried=last is not None)
        return self._refined(probe, other, rungs, Verdict(removable, pending | kinked, own))

    def _jumps(self, last: Rung, rung: Rung) -> bool:
        noise = self.ladder.tolerance**1.5 * abs(self.here.values).max(initial=0)
        return not ((2 * rung.change <= last.change) | (rung.change <= noise)).all()

    def _refined(self, probe: Probe, other: Probe, rungs: dict[float, Rung], found: Verdict) -> Verdict:
        """Richardson's extrapolation, from the steps at which it changes least. Rounding favours larger ones."""
        ratio = self.ladder.ratio
        for step in (max(rungs) * ratio, max(rungs) * ratio**2, min(rungs) / ratio):
            if step < 0.2 and (rung := _rung(probe, self.here, step)) and rung.counts == rungs[max(rungs)].counts:
                rungs[step] = rung
        steps = sorted(rungs, reverse=True)
        estimates = [_extrapolated(rungs[a], rungs[b], a / b) for a, b in zip(steps, steps[1:])]
        errors = [abs(a - b) for a, b in zip(estimates, estimates[1:])] or [abs(estimates[0] - rungs[steps[1]].mean)]
        best = int(np.argmin([np.nan_to_num(error[found.removable], nan=np.inf).max() for error in errors]))
        best_pair = min(best + 1, len(estimates) - 1)
        limits, scale = estimates[best_pair], self._scale(rungs[steps[best_pair]])
        # A limit that depends on the direction belongs to a kink.
        across = _rung(other, self.here, steps[best_pair + 1])
        if across is not None:
            margin = np.where(np.isfinite(found.limits), abs(limits - found.limits), scale / 10)
            differs = found.removable & ~(20 * abs(across.mean - limits) <= margin)
            found.removable, found.unsettled = found.removable & ~differs, found.unsettled | differs
        size = np.fmax(scale, rungs[steps[best_pair]].split)  # a limit of zero has no size of its own
        found.accurate = bool((errors[best] <= 100 * self.ladder.tolerance * size)[found.removable].all())
        found.limits = np.where(found.removable, limits, found.limits)
        return found


def _extrapolated(far: Rung, near: Rung, ratio: float) -> Vector:
    shrinks: Vector = np.where(near.one_sided, ratio, ratio**2)
    limit: Vector = near.mean + (near.mean - far.mean) / (shrinks - 1)
    return limit

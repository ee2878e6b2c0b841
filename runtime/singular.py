"""Confirms a derivative whose code met an event: a place where the path's derivative may not be the function's.

Compiled sweeps count such events. While every count is zero, that is all that they cost. Otherwise the same sweeps run
at nearby points, with no effects. Where the derivatives there have a limit and the function has no jump, the limit is
returned. At a kink the path's derivative stands. A search, whose derivative is wrong nearby too, is refused if
differences of the values show that.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from adjoin.runtime import nearby
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.nearby import Sample, Vector

# Differentiated data is on the edge of a branch or at a singular point; eigenvalues coincide; a search has closed in.
TIE, GAP, SEARCH = "tie", "gap", "search"
TINY = 1e-5  # a threshold up to this is a tolerance, and its branch has no width to speak of
DIFFERENCE_STEPS = 1e-3, 1e-4, 1e-2, 1e-5, 1e-6
PATH = "If the derivative of the path taken is meant, give the compared value to adjoin.stop_gradient."
REFUSALS = {
    TIE: "differentiated data takes a shortcut here, and the derivative's limit cannot be found accurately\n{}\n"
    + PATH,
    GAP: "eigenvalues or singular values coincide here, and the result has no derivative that adjoin can find\n{}\n"
    "Break the tie, or use a result that does not depend on the choice of their vectors.",
    SEARCH: "the result of this search depends on differentiated data through comparisons, which have no slope\n{}\n"
    f"Wrap the search in adjoin.custom_root, or use a root finder of scipy.optimize. {PATH}",
}
MOVING_JUMP = "jumps at a place that depends on differentiated data"  # in the refusals of compiled solvers
UNCONFIRMED = (
    "differentiated data takes a shortcut here, and code that sends messages cannot run again to confirm the derivative"
    "\n{}\n" + PATH
)
Run = Callable[[Sequence[Any]], list[Any]]  # from the leaves to all of the results, with no effects


class Seeds(NamedTuple):
    """The tangents that a derivative was given, or its cotangents."""

    arrays: Sequence[Any]
    forward: bool


@dataclasses.dataclass(frozen=True)
class Watch:
    """What is needed to confirm one derivative, of this `order`, in the leaves at the positions `moved`.

    So many `results` come before the derivatives. The function's own are at `values`, and the last are the counts. Each
    of `events` is a count's kind, and then the place and the text of its lines. A function that takes derivatives
    itself has a leaf to `nudge` their points by, and its values are judged too. One that `communicates` cannot run
    again, since the other ranks would not, so its events are refused.
    """

    moved: Sequence[int]
    results: int
    values: Sequence[int]
    events: Sequence[Sequence[str]]
    order: int = 1
    nudge: int | None = None
    communicates: bool = False

    @property
    def nested(self) -> bool:
        return self.nudge is not None

    def confirmed(self, leaves: Sequence[Any], found: list[Any], run: Run, seeds: Seeds) -> tuple[list[Any], bool]:
        """The results, and whether their events are part of the function's structure and do no harm."""
        point = _Point(self, leaves, found[: self.results], found[self.results :], run)
        with np.errstate(all="ignore"):
            return point.confirmed(seeds), point.is_structural

    def counts(self, results: Sequence[Any]) -> tuple[int, ...]:
        return tuple(np.asarray(count).item() for count in results[self.results - len(self.events) : self.results])

    def happened(self, kind: str, counts: Sequence[int]) -> list[Sequence[str]]:
        return [event for event, count in zip(self.events, counts) if count and event[0] == kind]

    def refuse(self, kind: str, counts: Sequence[int]) -> NoReturn:
        lines = [pair for event in self.happened(kind, counts) for pair in zip(event[1::2], event[2::2])]
        (place, text), others = lines[0] if lines else ("", ""), lines[1:]
        shown = "\n".join([f"    {text}", *(f"or at {place}: {text}" for place, text in others)])
        refusal = UNCONFIRMED if self.communicates and kind == TIE else REFUSALS[kind]
        raise AdjoinError(f"{place}: {refusal.format(shown)}")


class _Point:
    """One run that met an event."""

    def __init__(
        self, watch: Watch, leaves: Sequence[Any], results: list[Any], derivatives: list[Any], run: Run
    ) -> None:
        self.watch, self.leaves, self.results, self.derivatives, self.run = watch, leaves, results, derivatives, run
        self.failures: list[Exception] = []
        self.here, self.is_structural = self._sample(results, derivatives), False
        single = any(np.result_type(each).char in "fF" for each in (*derivatives, *self._values(results)))
        self.ladder = nearby.COARSE if single or watch.order > 2 else nearby.FINE

    def _values(self, results: Sequence[Any]) -> list[Any]:
        return [results[k] for k in self.watch.values]

    def _judged(self, results: Sequence[Any], derivatives: Sequence[Any]) -> list[Any]:
        return [*(self._values(results) if self.watch.nested else ()), *derivatives]

    def _sample(self, results: Sequence[Any], derivatives: Sequence[Any]) -> Sample:
        judged = self._judged(results, derivatives)
        return Sample(_vector(self._values(results)), _vector(judged), self.watch.counts(results))

    def _direction(self, seed: int, least: float = 0.0) -> list[Any]:
        """Each number moves in proportion to its size. One of at most `least` moves as its array does, away from 0."""
        rng, direction = np.random.default_rng(seed), []
        for leaf in (np.asarray(self.leaves[k]) for k in self.watch.moved):
            size = np.where(np.isfinite(leaf), abs(leaf), 0)
            largest = size.max(initial=0)
            steps = rng.uniform(0.5, 1, leaf.shape)
            steps = steps + 1j * rng.uniform(0.5, 1, leaf.shape) if leaf.dtype.kind == "c" else steps
            away = np.where(leaf.real < 0, -1, 1) * (largest if largest > least else 1)
            direction.append(steps * np.where(size > least, size * rng.choice([-1, 1], leaf.shape), away))
        return direction

    def _probe(self, direction: Sequence[Any]) -> nearby.Probe:
        @functools.cache
        def probe(step: float) -> Sample | None:
            moved = list(self.leaves)
            for k, along in zip(self.watch.moved, direction):
                shifted = np.asarray(moved[k] + step * along, np.result_type(moved[k]))
                moved[k] = shifted if isinstance(moved[k], np.ndarray) else shifted[()]
            if self.watch.nudge is not None:
                moved[self.watch.nudge] = np.float64(step)
            try:
                found = self.run(moved)
            except Exception as error:  # the function may refuse a point in any way that it likes
                self.failures.append(error)
                return None
            return self._sample(found[: self.watch.results], found[self.watch.results :])

        return probe

    def _escaping_probes(self) -> list[nearby.Probe]:
        """Numbers that are nearly zero need steps larger than themselves to leave a tolerance."""
        first = self.ladder.first
        usual = [self._probe(self._direction(seed)) for seed in (0, 1)]
        sizes = (abs(np.asarray(self.leaves[k])) for k in self.watch.moved)
        if (near := usual[0](first)) is None or near.counts != self.here.counts:
            return usual
        if not any(((size > 0) & (size <= TINY)).any() for size in sizes):
            return usual
        larger = [self._probe(self._direction(seed, TINY)) for seed in (0, 1)]
        far = larger[0](first)
        return larger if far is not None and sum(far.counts) < sum(self.here.counts) else usual

    def confirmed(self, seeds: Seeds) -> list[Any]:
        watch, counts = self.watch, self.here.counts
        if watch.communicates:
            watch.refuse(next(event[0] for event, count in zip(watch.events, counts) if count), counts)
        judged = self._judged(self.results, self.derivatives)
        if watch.happened(TIE, counts) or watch.happened(GAP, counts):
            judged = self._limits(judged)
        derivatives = judged[len(judged) - len(self.derivatives) :]
        if watch.happened(SEARCH, counts) and not self._fits_differences(derivatives, seeds):
            watch.refuse(SEARCH, counts)
        values = dict(zip(watch.values, judged)) if watch.nested else {}
        return [*(values.get(k, result) for k, result in enumerate(self.results)), *derivatives]

    def _limits(self, judged: list[Any]) -> list[Any]:
        watch, counts = self.watch, self.here.counts
        judge = nearby.Judge(self.here, [np.size(each) for each in judged], self.ladder)
        probe, other = self._escaping_probes()
        verdict = judge.verdict(probe, other, is_continuous=watch.nested)
        has_gap = bool(watch.happened(GAP, counts))
        if has_gap and (verdict.unsettled.any() and np.isfinite(self.here.values).all() or not verdict.accurate):
            watch.refuse(GAP, counts)
        # Nearby, the code takes a path that adjoin cannot follow. So this one is a shortcut.
        is_cut_off = not verdict.tried and any(isinstance(error, AdjoinError) for error in self.failures)
        if is_cut_off or not verdict.accurate:
            watch.refuse(TIE, counts)
        doubtful = verdict.unsettled.any() or has_gap or watch.happened(SEARCH, counts)
        self.is_structural = verdict.structural and not doubtful
        return _like(verdict.limits, judged) if verdict.removable.any() else judged

    def _fits_differences(self, derivatives: Sequence[Any], seeds: Seeds) -> bool:
        """Whether some step bears each derivative out. A jump nearby spoils the longer ones, and noise the shorter.

        Two that miss it by the same amount refute it, since a step within a search's tolerance finds no slope either.
        """
        if self.watch.order > 1 or self.watch.nested:
            return False
        values, direction = self._values(self.results), self._direction(0)
        if seeds.forward:
            sizes, direction = direction, _summed(seeds.arrays, direction)
            unit = max(float(np.max(abs(along / size), initial=0)) for along, size in zip(direction, sizes))
            claims, weights = _vector(_summed(derivatives, values)), None
        else:
            terms = (_vector(_summed(derivatives, direction)).conj() * _vector(direction)).real
            unit, claims, weights = 1.0, terms.sum(keepdims=True), _vector(_summed(seeds.arrays, values))
        probe, fits, earlier = self._probe(direction), np.zeros(claims.shape, bool), list[Vector]()
        size = abs(self.here.values if weights is None else weights * self.here.values).max(initial=0)
        least = 1e-4 * abs(claims).max(initial=0) + 10 * self.ladder.tolerance * size * unit
        for step in DIFFERENCE_STEPS if unit else ():
            up, down = probe(step / unit), probe(-step / unit)
            if up is None or down is None or up.values.shape != down.values.shape:
                return True
            slopes = (up.values - down.values) * (unit / 2 / step)
            misses = (slopes if weights is None else (weights.conj() * slopes).real.sum(keepdims=True)) - claims
            fits |= ~(abs(misses) > least)
            if fits.all():
                return True
            if any((~fits & (3 * abs(misses - each) < abs(misses))).any() for each in earlier):
                return False
            earlier.append(misses)
        return not unit


def _vector(arrays: Sequence[Any]) -> Vector:
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)])


def _like(vector: Vector, arrays: Sequence[Any]) -> list[Any]:
    """The inverse of `_vector`."""
    found = []
    for part, like in zip(np.split(vector, np.cumsum([np.size(each) for each in arrays])[:-1]), arrays):
        part = (part if np.iscomplexobj(like) else part.real).reshape(np.shape(like))
        found.append(part.astype(like.dtype) if isinstance(like, np.ndarray) else type(like)(part))
    return found


def _summed(batch: Sequence[Any], likes: Sequence[Any]) -> list[Any]:
    """Over the directions of a batch, which are several arrays for each of `likes`, or the last axis of one."""
    lanes = len(batch) // max(len(likes), 1)
    if len(batch) == len(likes) + 1 and np.ndim(batch[0]) > np.ndim(likes[0]):  # the batch's width comes last
        lanes = 1
    totals = [sum(batch[k * lanes : (k + 1) * lanes]) for k in range(len(likes))]
    return [np.sum(x, axis=-1) if np.ndim(x) > np.ndim(like) else x for x, like in zip(totals, likes)]

"""Confirms a derivative whose code met an event: a place where the path's derivative may not be the function's.

Compiled sweeps count such events. While every count is zero, that is all that they cost. Otherwise the same sweeps run
at nearby points, with no effects. Where the derivatives there have a limit and the function has no jump, the limit is
returned. At a kink the path's derivative stands. A search, whose derivative is wrong nearby too, is refused if
differences of the values show that.
"""

import collections
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from adjoin.runtime import interpreted, nearby
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.nearby import Sample, Vector
from adjoin.runtime.tape import Tape

# Differentiated data is on the edge of a branch or at a singular point; eigenvalues coincide; a search has closed in.
TIE, GAP, SEARCH = "tie", "gap", "search"
TINY = 1e-5  # a threshold up to this is a tolerance, and its branch has no width to speak of
TRUSTED = 2  # times that the same events must have happened nearby, before they are taken for part of the structure
MOST_REMEMBERED = 64
PATH = "If the derivative of the path taken is meant, give the compared value to adjoin.stop_gradient."
REFUSALS = {
    TIE: "differentiated data takes a shortcut here, and the derivative's limit cannot be found accurately\n{}\n"
    + PATH,
    GAP: "eigenvalues or singular values coincide here, and the result has no derivative that adjoin can find\n{}\n"
    "Break the tie, or use a result that does not depend on the choice of their vectors.",
    SEARCH: "the result of this search depends on differentiated data through comparisons, which have no slope\n{}\n"
    f"Use a root finder of scipy.optimize, or end with a Newton step. {PATH}",
}
Sweep = Callable[..., Any]
Run = Callable[[list[Any]], tuple[list[Any], list[Any]]]  # from the leaves to the other results and the derivatives
_probing = contextvars.ContextVar("probing", default=False)


def is_probing() -> bool:
    """Whether this run is at a nearby point, and so must have no effect."""
    return _probing.get()


class _Doubt(NamedTuple):
    """A forward sweep that met an event: its leaves as they were, what it took after them, and its results."""

    leaves: list[Any]
    more: Sequence[Any]
    results: list[Any]


@dataclasses.dataclass(eq=False)
class Watch:
    """Decorates the sweeps of one derivative. Each takes `leaves` first, of which those at `moved` are differentiated.

    A sweep's results begin with the `kept` ones. Others follow up to `results`, of which the last are the counts. Each
    of `events` is a count's kind, and then the place and the text of its lines. The function's own are at `values`.
    `order` is that of the derivative. `nested` says that the values may be derivatives too.
    """

    leaves: int
    moved: Sequence[int]
    kept: int
    results: int
    values: Sequence[int]
    events: Sequence[Sequence[str]]
    written: Sequence[int] = ()
    order: int = 1
    nested: bool = False
    communicates: bool = False  # then it cannot run again, since the other ranks would not

    def __post_init__(self) -> None:
        self._structural = collections.Counter[tuple[int, ...]]()
        self._counts = slice(self.results - len(self.events), self.results)

    # The decorators

    def whole(self, sweep: Sweep) -> Sweep:
        """For a sweep that gives the derivatives after its other results. It may take directions after the leaves."""

        @functools.wraps(sweep, updated=())
        def run(*args: Any) -> Any:
            leaves, more = args[: self.leaves], args[self.leaves :]
            if self.written:  # and so are their tangents
                leaves, more = tuple(self._pristine(leaves)), tuple(map(_copied, more))
            found = _listed(sweep(*args))
            if any(found[self._counts]) and not self._is_structural(found):
                seeds = [each for each in more if not isinstance(each, Tape)]

                def again(moved: list[Any]) -> tuple[list[Any], list[Any]]:
                    with _new_tape(more) as tape:
                        results = _listed(sweep(*moved, *(tape if isinstance(x, Tape) else _copied(x) for x in more)))
                    return results[: self.results], results[self.results :]

                point = _Point(self, leaves, found[: self.results], found[self.results :], again)
                found = point.confirmed(tangents=seeds or None, cotangents=None if seeds else [1.0])
            return _unlisted([*found[: self.kept], *found[self.results :]])

        return run

    def forward(self, sweep: Sweep) -> Sweep:
        """For the first half of a pullback. Both halves are called with the tape, whether or not they use it."""
        self._forward = _taking_tape(sweep)

        @functools.wraps(sweep, updated=())
        def run(*args: Any) -> Any:
            leaves = self._pristine(args)
            found = _listed(self._forward(*args))
            if any(found[self._counts]) and not self._is_structural(found):
                args[-1].doubt = _Doubt(leaves, args[self.leaves : -1], list(map(_copied, found)))
            return _unlisted(found[: self.kept])

        return run

    def reverse(self, sweep: Sweep) -> Sweep:
        reverse = _taking_tape(sweep)

        @functools.wraps(sweep, updated=())
        def run(*args: Any) -> Any:
            found, doubt = reverse(*args), args[-1].doubt
            if doubt is None:
                return found

            def again(moved: list[Any]) -> tuple[list[Any], list[Any]]:
                with _new_tape(args) as tape:
                    return _listed(self._forward(*moved, *doubt.more, tape)), _listed(reverse(*args[:-1], tape))

            point = _Point(self, doubt.leaves, doubt.results, _listed(found), again)
            return _unlisted(point.confirmed(cotangents=args[:-1], tangents=None)[self.results :])

        return run

    def _pristine(self, args: Sequence[Any]) -> list[Any]:
        return [leaf.copy() if k in self.written else leaf for k, leaf in enumerate(args[: self.leaves])]

    def counts(self, results: Sequence[Any]) -> tuple[int, ...]:
        return tuple(map(int, results[self._counts]))

    def _is_structural(self, results: Sequence[Any]) -> bool:
        return self._structural[self.counts(results)] >= TRUSTED

    def note_structural(self, counts: tuple[int, ...]) -> None:
        """Such events, as of each particle with itself, happen wherever the point is."""
        if len(self._structural) >= MOST_REMEMBERED:
            self._structural.clear()
        self._structural[counts] += 1

    def happened(self, kind: str, counts: Sequence[int]) -> list[Sequence[str]]:
        return [event for event, count in zip(self.events, counts) if count and event[0] == kind]

    def refuse(self, kind: str, counts: Sequence[int]) -> NoReturn:
        lines = [pair for event in self.happened(kind, counts) for pair in zip(event[1::2], event[2::2])]
        (place, text), others = lines[0] if lines else ("", ""), lines[1:]
        shown = "\n".join([f"    {text}", *(f"or at {place}: {text}" for place, text in others)])
        raise AdjoinError(f"{place}: {REFUSALS[kind].format(shown)}")


class _Point:
    """One run that met an event."""

    def __init__(
        self, watch: Watch, leaves: Sequence[Any], results: list[Any], derivatives: list[Any], run: Run
    ) -> None:
        self.watch, self.leaves, self.results, self.derivatives, self.run = watch, leaves, results, derivatives, run
        self.here = self._sample(results, derivatives)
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
            if self.watch.communicates:
                return None
            moved = [leaf.copy() if k in self.watch.written else leaf for k, leaf in enumerate(self.leaves)]
            for k, along in zip(self.watch.moved, direction):
                shifted = np.asarray(moved[k] + step * along, np.result_type(moved[k]))
                moved[k] = shifted if isinstance(moved[k], np.ndarray) else shifted[()]
            try:
                return self._sample(*contextvars.copy_context().run(_without_effects, self.run, moved))
            except Exception:  # the function may refuse a point in any way that it likes
                return None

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

    def confirmed(self, tangents: Sequence[Any] | None, cotangents: Sequence[Any] | None) -> list[Any]:
        """All of the results. The derivatives are those along the `tangents`, or else those of the `cotangents`."""
        watch, counts = self.watch, self.here.counts
        judged = self._judged(self.results, self.derivatives)
        with np.errstate(all="ignore"):
            if watch.happened(TIE, counts) or watch.happened(GAP, counts):
                judged = self._limits(judged)
            derivatives = judged[len(judged) - len(self.derivatives) :]
            if watch.happened(SEARCH, counts) and not self._fits_differences(derivatives, tangents, cotangents):
                watch.refuse(SEARCH, counts)
        values = dict(zip(watch.values, judged)) if watch.nested else {}
        return [*(values.get(k, result) for k, result in enumerate(self.results)), *derivatives]

    def _limits(self, judged: list[Any]) -> list[Any]:
        watch, counts = self.watch, self.here.counts
        judge = nearby.Judge(self.here, [np.size(each) for each in judged], self.ladder)
        verdict = judge.verdict(*self._escaping_probes(), is_continuous=watch.nested)  # type: ignore[call-arg]
        has_gap = bool(watch.happened(GAP, counts))
        if has_gap and (verdict.unsettled.any() and np.isfinite(self.here.values).all() or not verdict.accurate):
            watch.refuse(GAP, counts)
        if not verdict.accurate:
            watch.refuse(TIE, counts)
        if verdict.structural and not (verdict.unsettled.any() or has_gap or watch.happened(SEARCH, counts)):
            watch.note_structural(counts)
        return _like(verdict.limits, judged) if verdict.removable.any() else judged

    def _fits_differences(
        self, derivatives: Sequence[Any], tangents: Sequence[Any] | None, cotangents: Sequence[Any] | None
    ) -> bool:
        """The error of a difference falls with its step. That of a wrong derivative does not."""
        if self.watch.order > 1 or self.watch.communicates:
            return False
        values, direction = self._values(self.results), self._direction(0)
        if tangents is not None:
            sizes, direction = direction, _summed(tangents, direction)
            unit = max(float(np.max(abs(along / size), initial=0)) for along, size in zip(direction, sizes))
            claims, weights = _vector(_summed(derivatives, values)), None
        else:
            terms = (_vector(_summed(derivatives, direction)).conj() * _vector(direction)).real
            unit, claims, weights = 1.0, terms.sum(keepdims=True), _vector(_summed(cotangents or (), values))
        probe, misses = self._probe(direction), []
        for step in (1e-2, 1e-3) if unit else ():
            up, down = probe(step / unit), probe(-step / unit)
            if up is None or down is None or up.values.shape != down.values.shape:
                return True
            slopes = (up.values - down.values) * (unit / 2 / step)
            misses.append((slopes if weights is None else (weights.conj() * slopes).real.sum(keepdims=True)) - claims)
        if not misses:
            return True
        size = abs(self.here.values if weights is None else weights * self.here.values).max(initial=0)
        least = 1e-4 * abs(claims).max(initial=0) + 10 * self.ladder.tolerance * size * unit
        return not ((abs(misses[1]) > least) & (3 * abs(misses[0] - misses[1]) < abs(misses[1]))).any()


def _without_effects(run: Run, leaves: list[Any]) -> tuple[list[Any], list[Any]]:
    _probing.set(True)
    if (session := interpreted._session.get(None)) is not None:
        # The interpreter's calls are answered from the log, whose end no run reaches.
        log = [*session.log, ("", (("none",), (), ()), None)]
        interpreted._session.set(interpreted.Session(log, objects=list(session.objects)))
    return run(leaves)


def _new_tape(args: Sequence[Any]) -> Tape:
    return Tape.open(args[-1].limit if args and isinstance(args[-1], Tape) else None)


def _taking_tape(sweep: Sweep) -> Sweep:
    code = getattr(sweep, "py_func", sweep).__code__
    return sweep if "tape" in code.co_varnames[: code.co_argcount] else lambda *args: sweep(*args[:-1])


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [] if results is None else [results]


def _unlisted(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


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

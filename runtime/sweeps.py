"""Runs the sweeps of a derivative, and runs them again in the two rare cases that call for it.

A zero times an infinity counts as zero in a derivative, which costs two tests for each product. So compiled sweeps
first run without them. Only if a NaN comes out are they compiled with the tests, and run again.

Sweeps also count events, at which the path's derivative may not be the function's. `singular` then confirms it.
"""

import collections
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.runtime import interpreted, singular
from adjoin.runtime.codegen import units
from adjoin.runtime.placement import is_device_array
from adjoin.runtime.tape import Tape

Sweep = Callable[..., Any]
Again = Callable[[Sequence[Any], bool], list[Any]]  # all results for these leaves, unmasked or not
TRUSTED = 2  # times that the same events must have happened nearby, before they are taken for part of the structure
MOST_REMEMBERED = 64
SHORT = 4096  # BLAS would share a longer array among its threads


def _versions(sweep: Sweep, unmasked: bool, taped: bool) -> list[Sweep]:
    """A sweep as it is written, and without tests for zero. Each is called with the tape if `taped`, used or not."""
    versions = [sweep, units.unmasked(sweep)] if unmasked else [sweep]
    code = getattr(sweep, "py_func", sweep).__code__
    if taped and "tape" not in code.co_varnames[: code.co_argcount]:
        return [lambda *args, version=version: version(*args[:-1]) for version in versions]
    return versions


@dataclasses.dataclass(eq=False)
class Sweeps:
    """Decorates the sweeps of one derivative, which take its `leaves` first and give its `kept` results first.

    `written` has the positions of the leaves that they change. With `unmasked`, they first run without tests for zero.
    With a `watch`, its results follow the kept ones. For a device, `transfers` take an array to the host and back.
    """

    leaves: int
    kept: int
    written: Sequence[int] = ()
    unmasked: bool = False
    watch: singular.Watch | None = None
    transfers: tuple[Callable[[Any], Any], Callable[[Any], Any]] | None = None

    def __post_init__(self) -> None:
        self._structural = collections.Counter[tuple[int, ...]]()
        self._results = self.watch.results if self.watch else self.kept
        self._counts = slice(self._results - len(self.watch.events if self.watch else ()), self._results)

    def whole(self, sweep: Sweep) -> Sweep:
        """For a sweep that gives the derivatives after its other results. It may take tangents after the leaves."""
        versions = _versions(sweep, self.unmasked, taped=False)
        kept, first, counts = self.kept, self._results, self._counts

        def again(more: Sequence[Any], leaves: Sequence[Any], unmasked: bool) -> list[Any]:
            with _new_tape(more) as tape:
                given = (tape if isinstance(each, Tape) else _copied(each) for each in more)
                return _listed(versions[unmasked](*self._pristine(leaves), *given))

        @functools.wraps(sweep, updated=())
        def run(*args: Any) -> Any:
            before, unmasked = args, self.unmasked
            if self.written:  # and so are their tangents
                before = (*self._pristine(args), *map(_copied, args[self.leaves :]))
            found = versions[unmasked](*args)
            if type(found) is not tuple:
                found = _listed(found)
            if any(found[counts]) or unmasked and _has_nan(found[first:]):
                leaves, more = before[: self.leaves], before[self.leaves :]
                tangents = [each for each in more if not isinstance(each, Tape)]
                seeds = singular.Seeds(tangents, forward=True) if tangents else singular.Seeds([1.0], forward=False)
                found = self._settled(list(found), unmasked, leaves, functools.partial(again, more), seeds)
            if kept < first:
                found = [*found[:kept], *found[first:]]
            return found[0] if len(found) == 1 else found

        vars(run).update(sweeps=self, versions=versions)  # for `vmap`, which calls the machine code itself
        return run

    def counts(self, results: Sequence[Any]) -> Sequence[Any]:
        return results[self._counts]

    def derivatives(self, results: Sequence[Any]) -> Sequence[Any]:
        return results[self._results :]

    def trusts(self, counts: tuple[int, ...]) -> bool:
        """Whether these events need no confirming."""
        return not any(counts) or self._structural[counts] >= TRUSTED

    def forward(self, sweep: Sweep) -> Sweep:
        """For the first half of a pullback, which leaves on the tape what the second needs to run both again."""
        self._forward = versions = _versions(sweep, self.unmasked, taped=True)

        @functools.wraps(sweep, updated=())
        def run(*args: Any) -> Any:
            leaves, unmasked = self._pristine(args), self.unmasked
            found = _listed(versions[unmasked](*args))
            results = list(map(_copied, found)) if any(found[self._counts]) else found  # the caller may change them
            args[-1].start = leaves, args[self.leaves : -1], results, unmasked
            return found[0] if self.kept == 1 else found[: self.kept]

        return run

    def reverse(self, sweep: Sweep) -> Sweep:
        versions = _versions(sweep, self.unmasked, taped=True)

        @functools.wraps(sweep, updated=())
        def run(*args: Any) -> Any:
            leaves, more, results, unmasked = args[-1].start
            found = _listed(versions[unmasked](*args))

            def again(leaves: Sequence[Any], unmasked: bool) -> list[Any]:
                with _new_tape(args) as tape:
                    results = _listed(self._forward[unmasked](*self._pristine(leaves), *more, tape))
                    return [*results, *_listed(versions[unmasked](*args[:-1], tape))]

            if any(results[self._counts]) or unmasked and _has_nan(found):
                seeds = singular.Seeds(args[:-1], forward=False)
                found = self._settled([*results, *found], unmasked, leaves, again, seeds)[self._results :]
            return found[0] if len(found) == 1 else found

        return run

    def _pristine(self, args: Sequence[Any]) -> Sequence[Any]:
        if not self.written:
            return args[: self.leaves]
        return [leaf.copy() if k in self.written else leaf for k, leaf in enumerate(args[: self.leaves])]

    def _settled(
        self, found: list[Any], unmasked: bool, leaves: Sequence[Any], again: Again, seeds: singular.Seeds
    ) -> list[Any]:
        """All of the results, where the first run has given a NaN or met an event."""
        first = self._results

        def repeat(leaves: Sequence[Any]) -> list[Any]:
            return contextvars.copy_context().run(_without_effects, again, leaves, unmasked)

        if unmasked and _has_nan(found[first:]):
            unmasked, hasty = False, found[first:]
            found = [*found[:first], *repeat(leaves)[first:]]
            if _count_nans(found[first:]) < _count_nans(hasty):
                self.unmasked = False  # the next call is likely to need the tests too
        counts = tuple(int(count.item()) if is_device_array(count) else int(count) for count in found[self._counts])
        if self.watch is None or self.trusts(counts):
            return found
        found, is_structural = self._confirmed(self.watch, leaves, found, repeat, seeds)
        if is_structural:  # such events, as of each particle with itself, happen wherever the point is
            if len(self._structural) >= MOST_REMEMBERED:
                self._structural.clear()
            self._structural[counts] += 1
        return found

    def _confirmed(
        self, watch: singular.Watch, leaves: Sequence[Any], found: list[Any], run: singular.Run, seeds: singular.Seeds
    ) -> tuple[list[Any], bool]:
        if self.transfers is None:
            return watch.confirmed(leaves, found, run, seeds)
        to_host, to_device = self.transfers

        def fetched(values: Sequence[Any]) -> list[Any]:
            return [to_host(value) if is_device_array(value) else value for value in values]

        def sent(values: Sequence[Any], likes: Sequence[Any]) -> list[Any]:
            return [to_device(x) if is_device_array(like) else x for x, like in zip(values, likes)]

        seeds = seeds._replace(arrays=fetched(seeds.arrays))
        results, is_structural = watch.confirmed(
            fetched(leaves), fetched(found), lambda moved: fetched(run(sent(moved, leaves))), seeds
        )
        return sent(results, found), is_structural


def _without_effects(again: Again, leaves: Sequence[Any], unmasked: bool) -> list[Any]:
    session = interpreted._session.get(None) or interpreted.Session()
    # The interpreter's calls are answered from the log, whose end no run reaches.
    log = [*session.log, ("", (("none",), (), ()), None)]
    interpreted._session.set(interpreted.Session(log, objects=list(session.objects)))
    return again(leaves, unmasked)


def _has_nan(values: Sequence[Any]) -> bool:
    for value in values:
        if type(value) is np.ndarray:
            value = np.vdot(value, value) if value.size < SHORT else value.min()
        if value != value:
            return True
    return False


def _count_nans(values: Sequence[Any]) -> int:
    return sum(int(np.isnan(value).sum()) for value in values)


def _new_tape(args: Sequence[Any]) -> Tape:
    return Tape.open(args[-1].limit if args and isinstance(args[-1], Tape) else None)


def _copied(value: Any) -> Any:
    if type(value) in (float, int):
        return value
    return value.copy() if isinstance(value, np.ndarray) or is_device_array(value) else value


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [] if results is None else [results]

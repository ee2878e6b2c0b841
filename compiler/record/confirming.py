"""Confirms the derivatives of a run that met an event, as compiled code does: by runs at nearby points.

Those print nothing, and what they change is put back. A function with effects that cannot be undone is refused.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.record.operations import bare
from adjoin.compiler.record.runs import Run, typed
from adjoin.compiler.record.sites import site_of
from adjoin.compiler.record.snapshots import Snapshot
from adjoin.compiler.record.state import Recording
from adjoin.compiler.record.tape.edges import Edge
from adjoin.runtime.singular import GAP, PATH, SEARCH, TIE, Seeds, Watch

KINDS = TIE, GAP, SEARCH
Again = Callable[[Sequence[Any], Recording], Run]


def confirmed(run: Run, again: Again, roots: Sequence[Any], order: int) -> Run:
    """`again` records the function at other points. `roots` are the function and its arguments.

    At order 2, the run's first result is the function's value, and the others are its gradient.
    """
    tape = run.tape
    if not (events := tape.edges.events(tape, tape.inputs)):
        return run
    for _, edge in events:
        if any(edge.position in stretch for stretch in tape.inner):
            _refuse(edge, "and a derivative inside a recorded function cannot be confirmed")
    if tape.effect is not None:
        site = site_of(tape.effect)
        _refuse(
            events[0][1],
            f"and the call at {site.short if site else '?'} cannot be made again to confirm the derivative",
        )
    return _Confirmed(run, events, again, roots, order)


def _refuse(edge: Edge, reason: str) -> NoReturn:
    raise refusal(site_of(edge.stack), f"differentiated data takes a shortcut here, {reason}", PATH)


def _counts(events: Sequence[tuple[str, Edge]]) -> list[int]:
    return [sum(kind == each for each, _ in events) for kind in KINDS]


def _lines(edge: Edge) -> list[str]:
    """The innermost line and the outermost, each with its text."""
    inner = outer = site_of(edge.stack)
    while outer is not None and outer.caller is not None:
        outer = outer.caller
    return [x for site in dict.fromkeys([inner, outer]) if site for x in (site.short, site.quoted)]


class _Confirmed(Run):
    def __init__(
        self, run: Run, events: list[tuple[str, Edge]], again: Again, roots: Sequence[Any], order: int
    ) -> None:
        vars(self).update(vars(run))
        self.run, self.again, self.order = run, again, order
        self.roots = [*roots, *(function for function, _ in run.tape.callees.values())]
        self.points = [np.copy(bare(x)) if isinstance(x, np.ndarray) else x for x in run.points]
        self.own, self.counts = self._own_values(run), _counts(events)
        self.nearby: dict[bytes, tuple[Run, list[int]]] = {}
        first = {kind: edge for kind, edge in reversed(events)}
        described = [[kind, *(_lines(first[kind]) if kind in first else ())] for kind in KINDS]
        self.watch = Watch(range(len(self.points)), len(self.own) + len(KINDS), range(len(self.own)), described, order)
        values = self._own_values(self._at(self.points)[0])
        if not all(np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-9, 0, True) for a, b in zip(values, self.own)):
            _refuse(events[0][1], "and the function gives another value when it is run again to confirm the derivative")

    def _own_values(self, run: Run) -> list[Any]:
        return [np.array(bare(x)) for x in (run.values[:1] if self.order == 2 else run.values)]

    def _at(self, points: Sequence[Any]) -> tuple[Run, list[int]]:
        if (key := b"".join(np.asarray(x).tobytes() for x in points)) not in self.nearby:
            old, snapshot = self.tape, Snapshot([*self.roots, *self.tape.drawn_from.values()])
            tape = Recording(backend=old.backend, reverses=old.reverses)
            tape.is_rerun = True
            try:
                for restore in old.generators.values():
                    restore()
                run = self.again([typed(x, like) for x, like in zip(points, self.run.points)], tape)
                tape.detach_all()
            finally:
                snapshot.restore()
            self.nearby[key] = run, _counts(tape.edges.events(tape, tape.inputs))
        return self.nearby[key]

    def pullback(self, cotangents: Sequence[Any]) -> list[Any]:
        def derive(run: Run) -> list[Any]:
            return list(map(typed, run.pullback(cotangents), self.points))

        return self._confirmed(derive, Seeds(list(map(typed, cotangents, self.own)), forward=False))

    def pushforward(self, tangents: Sequence[Any]) -> list[Any]:
        def derive(run: Run) -> list[Any]:
            return list(map(typed, run.pushforward(tangents), map(bare, run.values)))

        return self._confirmed(derive, Seeds(list(map(typed, tangents, self.points)), forward=True))

    def _confirmed(self, derive: Callable[[Run], list[Any]], seeds: Seeds) -> list[Any]:
        def results(points: Sequence[Any]) -> list[Any]:
            run, counts = self._at(points)
            return [*self._own_values(run), *counts, *derive(run)]

        found, _ = self.watch.confirmed(self.points, [*self.own, *self.counts, *derive(self.run)], results, seeds)
        return found[self.watch.results :]

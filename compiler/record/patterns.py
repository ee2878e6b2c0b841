"""For `sparsity="auto"`: the pattern of a recorded run, from a sweep that carries the nodes of a graph of dependences.

The graph is that of `runtime.sparsity.patterns`. Its nodes travel as real numbers, so that the entries that only move
elements move them too. A single node stands for every element of its array. An entry that is not known here couples
all that it reads with all that it gives.

A tape shows one path, so the pattern is read anew from each. A branch on a differentiated number is refused, and so
is a pattern that grows while the shapes and the integer data stay the same.
"""

import contextlib
import functools
import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.record.runs import Run
from adjoin.compiler.record.sites import definition_site, site_of
from adjoin.compiler.record.state import is_recording
from adjoin.compiler.record.tape import entries
from adjoin.compiler.record.tape.sweeps import Sweep, schedule
from adjoin.compiler.signature import pytree
from adjoin.compiler.signature.request import Request
from adjoin.runtime.sparsity import patterns
from adjoin.runtime.sparsity.assembly import Sparsity

Array = NDArray[Any]
CURE = "Choose with np.where, give the pattern, or write the function so that it compiles whole."
UNSEEN = 'and sparsity="auto" cannot see the other paths of a function that is recorded'


class Patterns:
    """Those of one derivative. It keeps the latest, so that the structure stays and is coloured once."""

    def __init__(self, request: Request) -> None:
        self.function = request.function
        self.latest: tuple[object, Sparsity] | None = None

    def of(self, run: Run, skipped: int, arguments: Sequence[Any]) -> Sparsity:
        """The first results are `skipped`: then the others are a gradient."""
        edges, site = run.tape.edges, definition_site(self.function)
        if is_recording():
            raise refusal(site, "a sparse Jacobian cannot be taken inside differentiated code", "Leave out sparsity.")
        if edges.branch is not None:
            raise refusal(site_of(edges.branch), f"differentiated data decides what happens here, {UNSEEN}", CURE)
        pattern = _pattern(run, skipped)
        found = patterns.as_found(pattern + pattern.T if skipped else pattern)
        key = found.shape, _integer_data([*arguments, *_captured(self.function)])
        if (latest := self.latest) is not None and latest[0] == key:
            if (found.ones() > latest[1].ones()).nnz:
                raise refusal(site, f"this call has entries that earlier ones lacked, {UNSEEN}", CURE)
            return latest[1]
        if latest is not None and latest[1].is_like(found):
            found = latest[1]  # with its colours
        self.latest = key, found
        return found


def _captured(function: Any) -> list[Any]:
    """What the function itself names or is bound to."""
    if isinstance(function, functools.partial):
        return [function.args, function.keywords, *_captured(function.func)]
    if inspect.ismethod(function):
        return [function.__self__, *_captured(function.__func__)]
    if not inspect.isfunction(function):
        return [function]
    with contextlib.suppress(ValueError):  # a variable of its closure is not set yet
        return list(inspect.getclosurevars(function)[:2])
    return []


def _integer_data(values: list[Any]) -> list[Any]:
    leaves = pytree.leaves(values, lambda x: isinstance(x, (int, np.generic, np.ndarray))).values()
    return [(x.shape, x.dtype.kind in "biu" and x.tobytes()) for x in map(np.asarray, leaves)]


def _pattern(run: Run, skipped: int) -> Any:
    steps = schedule(run.tape.entries, run.start, run.stop, run.outputs)
    sizes = [np.size(x) for x in run.points]
    sweep = _Dependences(run.tape.entries, sum(sizes))
    for node, point, own in zip(run.inputs, run.points, np.split(np.arange(1.0, sum(sizes) + 1), np.cumsum(sizes))):
        sweep.derivatives[node] = own.reshape(np.shape(point))
    sweep.spread(steps)
    nodes = (sweep.derivatives.get(node, 0) for node in run.outputs[skipped:])
    outputs = [np.broadcast_to(_whole(x), np.shape(y)) for x, y in zip(nodes, run.values[skipped:])]
    return patterns.of_jacobian(np.concatenate(sweep.rows), sum(sizes), outputs)


def _whole(nodes: Any) -> Array:
    return np.real(np.asarray(nodes)).astype(np.int64)


class _Dependences(Sweep):
    def __init__(self, tape: list[entries.Entry], inputs: int) -> None:
        super().__init__(tape, careful=False, is_recorded=False)
        self.rows, self.count = [np.zeros((inputs + 1, 2), np.int64)], inputs + 1

    def spread(self, steps: Sequence[tuple[int, Sequence[entries.Node]]]) -> None:
        for node, done in steps:
            self.node, entry = node, self.entries[node]
            if not self.derivatives.keys().isdisjoint(entry.inputs):
                self.derivatives[node] = self._nodes(entry)
            for each in done:
                self.derivatives.pop(each, None)

    def _added(self, first: Array, second: Array) -> Array:
        self.rows.append(np.stack([first, second], axis=1))
        self.count += len(first)
        return np.arange(self.count - len(first), self.count)

    def _union(self, first: Any, second: Any) -> Array:
        first, second = np.broadcast_arrays(_whole(first), _whole(second))
        found, is_new = np.array(np.maximum(first, second), float), (first != second) & (first != 0) & (second != 0)
        found[is_new] = self._added(first[is_new], second[is_new])
        return found

    def _scattered(self, totals: Array, places: Array, nodes: Array) -> Array:
        """The flat `totals`, with each of the nodes added at its place."""
        order = np.argsort(places, axis=None, kind="stable")
        places, nodes, totals = places.ravel()[order], _whole(nodes).ravel()[order], np.array(totals, float)
        is_first = np.diff(places, prepend=-1) != 0
        earlier = np.where(is_first, _whole(totals[places]), self.count - 1 + np.arange(len(places)))
        is_last = np.roll(is_first, -1)
        totals[places[is_last]] = self._added(earlier, nodes)[is_last]
        return totals

    def _reduced(self, nodes: Any, shape: entries.Shape, kept: entries.Shape) -> Array:
        places = np.broadcast_to(np.arange(math.prod(kept)).reshape(kept), shape)
        return self._scattered(np.zeros(math.prod(kept)), places, np.broadcast_to(nodes, shape)).reshape(kept)

    def _coupled(self, entry: entries.Entry) -> Array:
        parts = [np.ravel(nodes) for node in entry.inputs if (nodes := self.get(node)) is not None]
        return self._reduced(every := np.concatenate(parts), every.shape, (1,)).reshape(())

    def _nodes(self, entry: entries.Entry) -> Any:
        if isinstance(entry, (entries.Read, entries.Write)):
            return self._of_buffer(entry)
        given = [self.get(node) for node in entry.inputs]
        match entry:
            case entries.Elementwise():
                total = np.zeros(() if entry.likes is None else entry.shape)
                for nodes in given:
                    total = total if nodes is None else self._union(total, nodes)
                return total
            case entries.Copy() | entries.Reshape() | entries.Sum() | entries.Part() if not np.ndim(given[0]):
                return given[0]
            case entries.Copy() | entries.Reshape():
                return entry.forward(self)
            case entries.Sum():
                return self._reduced(given[0], entry.like.shape, entry.kept).reshape(entry.shape)
            case entries.Pack():
                packed = np.zeros(entry.shape)
                packed.reshape(-1)[entry.places] = [0 if nodes is None else nodes for nodes in given]
                return packed
            case entries.Gather():
                parts = (np.broadcast_to(0 if x is None else x, like.shape) for x, like in zip(given, entry.likes))
                return np.concatenate([np.zeros(1), *map(np.ravel, parts)])[entry.index]
            case entries.Product():
                return self._of_product(entry, *(0 if nodes is None else nodes for nodes in given))
        return self._coupled(entry)

    def _of_product(self, entry: entries.Product, left: Any, right: Any) -> Array:
        first, second = (like.shape for like in entry.likes)
        rows = self._reduced(left, first, (*first[:-1], 1))
        columns = self._reduced(right, second, (*second[:-2], 1, *second[1:][-1:]))
        if len(first) == 1 or len(second) == 1:
            rows, columns = rows[..., 0], columns[..., 0, :] if second[1:] else columns[0]
        return self._union(rows, columns)

    def _of_buffer(self, entry: entries.Read | entries.Write) -> Any:
        # Its shadow has its dtype, which must hold a node in each real number.
        dtype = np.dtype(entry.form[1])
        has_room = dtype.kind == "f" and self.count + 4 * math.prod(entry.form[0]) < 2 ** min(np.finfo(dtype).nmant, 60)
        if (
            not has_room
            or entry.layout is not None
            and entry.layout[1] != dtype
            or entries.overlaps_itself(entry.layout)
        ):
            return self._coupled(entry)
        if type(entry) in (entries.Read, entries.Write):
            return entry.forward(self)
        if type(entry) is not entries.Addition:
            return self._coupled(entry)
        nodes, memory = self.get(entry.inputs[1]), self.take_memory(entry.inputs[0], entry.form)
        target = entries.window(memory, entry.layout)
        if nodes is not None and entries.is_basic(entry.key):
            target[entry.key] = self._union(target[entry.key], nodes)
        elif nodes is not None:
            places = np.arange(target.size).reshape(target.shape)[entry.key]
            totals = self._scattered(target.ravel(), places, np.broadcast_to(nodes, places.shape))
            if self.count >= 2 ** min(np.finfo(dtype).nmant, 60):
                self.owned.discard(self.node)
                return self._reduced(totals, totals.shape, (1,)).reshape(())
            target[...] = totals.reshape(target.shape)
        return memory

"""Forward and reverse sweeps over a stretch of a tape.

A derivative is shared freely and never changed, unless the sweep owns it. Then it is the shadow of a buffer, laid out
as that is, which reads and writes of a few elements update in place.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin.compiler.record.registry import unread
from adjoin.compiler.record.tape.entries import Entry, Form, Lost, Node
from adjoin.runtime.errors import AdjoinError


def chain(derivative: Any, partial: Any) -> Any:
    """A product in which zero times anything is zero."""
    if type(derivative) is not np.ndarray and type(partial) is not np.ndarray:
        return derivative * partial if derivative and partial else np.float64(0)
    return np.where((derivative == 0) | (partial == 0), 0, derivative * partial)[()]


def _product(a: Any, b: Any) -> Any:
    if a.ndim > 1 and a.shape[-1] == 1 and b.ndim > 1:  # BLAS is slow at outer products
        return a * b
    return a @ b


def _careful_product(a: Any, b: Any) -> Any:
    """Likewise for matrices."""
    bad_a, bad_b = ~np.isfinite(a), ~np.isfinite(b)
    if not (bad_a.any() or bad_b.any()):
        return a @ b
    spoilt = (bad_a @ is_nonzero(b)) | (is_nonzero(a) @ bad_b)
    return np.where(spoilt, a @ b, np.where(bad_a, 0, a) @ np.where(bad_b, 0, b))[()]


@unread
def is_nonzero(x: Any) -> Any:
    return x != 0


@unread
def has_nan(derivatives: Sequence[Any]) -> bool:
    return any(x is not None and np.count_nonzero(x != x) for x in derivatives)


class Sweep:
    """`careful` products keep an infinity or a NaN that has no effect from spreading, and take longer."""

    def __init__(self, entries: list[Entry], careful: bool, is_recorded: bool) -> None:
        self.entries, self.careful, self.is_recorded = entries, careful, is_recorded
        self.chain = chain if careful else operator.mul
        self.product = _careful_product if careful else _product
        self.derivatives: dict[Node, Any] = {}
        self.owned: set[Node] = set()
        self.node = 0  # whose entry is at work
        self.refusal: AdjoinError | None = None

    def get(self, node: Node) -> Any:
        """The entry that asks may keep it, so the sweep owns it no longer."""
        self.owned.discard(node)
        return self.derivatives.get(node)

    def add(self, node: Node, cotangent: Any) -> None:
        old = self.derivatives.get(node)
        if old is None:
            self.derivatives[node] = cotangent
        elif node in self.owned:
            old += cotangent
        else:
            self.derivatives[node] = old + cotangent

    def memory(self, node: Node, form: Form) -> Any:
        """The shadow of this version of a buffer."""
        if node not in self.owned:
            self.derivatives[node] = _shadow(self.derivatives.get(node), form)
            self.owned.add(node)
        return self.derivatives[node]

    def take_memory(self, before: Node, form: Form) -> Any:
        """The shadow of the version before, for the one at work. Nothing reads that version any more."""
        tangent = self.derivatives.pop(before, None)
        self.owned.add(self.node)
        return tangent if before in self.owned else _shadow(tangent, form)

    def as_memory(self, cotangent: Any, form: Form) -> Any:
        """The shadow of the version at work, which has this cotangent."""
        return cotangent if self.node in self.owned else _shadow(cotangent, form)

    def add_memory(self, node: Node, memory: Any) -> None:
        if (old := self.derivatives.get(node)) is not None:
            memory += old
        self.derivatives[node] = memory
        self.owned.add(node)

    def refuse(self, error: AdjoinError) -> None:
        """A cotangent may be NaN only for want of care, so the caller decides."""
        self.refusal = self.refusal or error

    def reverse(self, start: int, stop: int) -> None:
        derivatives, entries = self.derivatives, self.entries
        for node in range(stop - 1, start - 1, -1):
            if node in derivatives:
                self.node = node
                entries[node].reverse(derivatives.pop(node), self)

    def forward(self, steps: Sequence[tuple[int, Sequence[Node]]], moves: dict[int, Any] | None = None) -> None:
        """`steps` are as `schedule` gives them. With `moves` for some nodes, it finds finite changes: NaN if lost."""
        derivatives, entries = self.derivatives, self.entries
        is_constant = derivatives.keys().isdisjoint
        for node, done in steps:
            self.node, entry = node, entries[node]
            if moves is not None and node in moves:
                derivatives[node] = moves[node]
            elif not is_constant(entry.inputs):
                if (tangent := entry.forward(self) if moves is None else entry.change(self)) is not None:
                    derivatives[node] = tangent
            elif moves is not None and type(entry) is Lost:
                derivatives[node] = np.full(entry.shape, np.nan)
            for each in done:
                derivatives.pop(each, None)


def _shadow(contents: Any, form: Form) -> Any:
    shape, dtype, strides = form
    if strides is None:
        memory = np.zeros(shape, dtype)
    else:
        memory = np.ndarray(shape, dtype, np.zeros(math.prod(shape), dtype), 0, strides)
    if contents is not None:
        memory[...] = contents
    return memory


@unread
def schedule(entries: list[Entry], start: int, stop: int, wanted: Sequence[Node]) -> list[tuple[int, list[Node]]]:
    """The nodes that the wanted ones depend on, in order, each with those that it is the last to need."""
    live, steps = {None, *wanted}, []
    for node in range(stop - 1, start - 1, -1):
        if node in live:
            done = [each for each in entries[node].inputs if each not in live]
            live.update(done)
            steps.append((node, done))
    return steps[::-1]

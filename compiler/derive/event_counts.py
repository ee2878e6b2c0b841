"""Makes a function count the events of `derive.events`, so that its derivative can be confirmed where one happens.

Assumes that no Map is left. The counts are further results. Each loop starts its own from zero, and they are
only ever added up, so that no loop loses its threads or its vector instructions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from adjoin.compiler.base.errors import Site
from adjoin.compiler.derive.activity import Activity
from adjoin.compiler.derive.events import SPECTRA, Event, find_events
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.builder import Builder, Carry
from adjoin.compiler.ir.nodes import (
    ZERO,
    Block,
    Call,
    Description,
    Function,
    If,
    Loop,
    Op,
    Recursion,
    Scalar,
    Value,
    constant,
    filler,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.subroutines import Invoke, Subroutine, Versions
from adjoin.compiler.ir.types import FLOAT, INT, Type

MOST_COUNTS = 4  # of one kind; lines beyond that share them, as do those of an innermost subroutine


def least_gap(order: int) -> float:
    """Below this relative gap, rounding spoils a derivative, since each order divides by the gap once more."""
    return {1: 1e-8, 2: 1e-5}.get(order, 1e-12 ** (1 / order))


@dataclass
class Watch:
    """`results` has the positions of the outputs that were not kept, and then of the counts.

    `events` has the kind and the lines of each count.
    """

    results: list[int]
    events: list[tuple[str, list[Site]]]


def count_events(
    function: Function, wrt: Sequence[int], outputs: Sequence[int], kept: Sequence[int], order: int, versions: Versions
) -> tuple[Function, Watch | None]:
    body = function.body
    counted, events = with_counts(function, wrt, [body.yields[k] for k in outputs], order, versions)
    counts = range(len(body.yields), len(counted.body.yields))
    return counted, Watch([*(k for k in outputs if k not in kept), *counts], events) if events else None


def with_counts(
    function: Function,
    wrt: Sequence[int],
    outputs: Sequence[Value],
    order: int,
    versions: Versions,
    is_called: bool = False,
) -> tuple[Function, list[tuple[str, list[Site]]]]:
    """The function with a further result for each kind of event and its lines. Its subroutines count theirs."""
    activity = Activity(function, [function.body.params[k] for k in wrt], outputs)
    found = find_events(function, activity, order, is_called)
    callees = {}
    for op in function.body.walk():
        if isinstance(op, Invoke):
            varied = tuple(k for k, arg in enumerate(op.args) if activity.varies(arg))
            callees[op] = versions.counting(op.callee, varied, activity.positions([*op.args, *op.results]), order)
    if not found and not callees:
        return function, []
    counter = _Counter(found, callees, order, 1 if is_called and not callees else MOST_COUNTS)
    return counter.run(function), counter.events


class _Counter(Rewriter):
    def __init__(self, found: dict[Op, list[Event]], callees: dict[Invoke, Subroutine], order: int, most: int) -> None:
        super().__init__()
        self.found, self.callees, self.order, self.most = found, callees, order, most
        self.events: list[tuple[str, list[Site]]] = []
        self.lines: dict[str, dict[object, int]] = {}  # the slot of each line, by kind
        self.slots: dict[Op, list[int]] = {}  # of each count that an operation gives
        for op, events in found.items():
            self.slots[op] = [self._slot(event.kind, [op.site] if op.site else []) for event in events]
        for op, callee in callees.items():
            self.slots[op] = [self._slot(kind, sites) for kind, sites in callee.events]
        self.counts: dict[int, Affine] = {}  # since the start of the current block
        self.in_memory: Value | None = None  # a recursion keeps them there

    def _slot(self, kind: str, sites: Sequence[Site]) -> int:
        lines, line = self.lines.setdefault(kind, {}), tuple((site.file, site.line) for site in sites)
        if line not in lines:
            if len(lines) < self.most:
                self.events.append((kind, []))
            own = [k for k, (other, _) in enumerate(self.events) if other == kind]
            lines[line] = own[len(lines) % self.most]
            self.events[lines[line]][1].extend(sites)
        return lines[line]

    def _slots_in(self, region: Op) -> list[int]:
        return [] if self.in_memory else sorted({slot for op in region.walk() for slot in self.slots.get(op, ())})

    def _add(self, slots: Sequence[int], counts: Sequence[Value]) -> None:
        for slot, count in zip(slots, counts, strict=True):
            if self.in_memory:
                self.b.store(self.in_memory, [slot], count, add=True)
            else:
                count.offer_name(Description(f"{self.events[slot][0]}_count"))
                self.counts[slot] = self.counts.get(slot, Affine()) + affine(count)

    def _counted(self, block: Block, slots: Sequence[int], starts: Sequence[Value] = ()) -> list[Value]:
        """Copy a block, and give its counts."""
        outer, self.counts = self.counts, dict(zip(slots, map(affine, starts)))
        self.block(block)
        own, self.counts = self.counts, outer
        return [self.b.linear(own.get(slot, 0)) for slot in slots]

    def rest(self, block: Block, start: int) -> list[Value]:
        results = super().rest(block, start)
        return [*results, *(self.b.linear(self.counts.get(slot, 0)) for slot in range(len(self.events)))]

    def visit(self, op: Op) -> None:
        b, slots = self.b, self._slots_in(op) if op.blocks else []
        if isinstance(op, Recursion) and slots:
            self.in_memory = memory = b.alloc([len(self.events)], INT.dtype, zeroed=True)
            super().visit(op)
            self.in_memory = None
            return self._add(slots, [b.load(memory, [slot]) for slot in slots])
        if isinstance(op, Loop) and slots:
            carries = [Carry(ZERO, INT, f"{self.events[slot][0]}_count") for slot in slots]
            results = self.loop(op, extra=carries, around=lambda starts: self._counted(op.body, slots, starts))
        elif isinstance(op, If) and slots:
            starts = list(map(self._take_total, slots))
            first, second = (self._arm(block, slots, starts) for block in op.blocks)
            results = self.signed(op, b.branch(self[op.args[0]], first, second))
        elif isinstance(op, Invoke):
            slots, callee = self.slots[op], self.callees[op]
            results = b.add(Invoke(callee), self.all(op.args), [x.type for x in callee.function.body.yields]).results
        else:
            super().visit(op)
            for event, slot in zip(self.found.get(op, ()), self.slots.get(op, ())):
                self._add([slot], [b.cast(event.test(self), INT) if event.test else self._small_gaps(op)])
            return
        self.bind(op.results, results[: len(op.results)])
        self._add(slots, results[len(op.results) :])

    def _take_total(self, slot: int) -> Value:
        """A part of the count so far, for a branch to add to: then the other block has nothing to assign."""
        count = self.counts.get(slot, Affine())
        total = next((atom for atom, factor in count.terms if factor == 1 and not isinstance(atom.op, Scalar)), ZERO)
        self.counts[slot] = count - affine(total)
        return total

    def _arm(self, block: Block, slots: Sequence[int], starts: Sequence[Value]) -> Callable[[], list[Value]]:
        def build() -> list[Value]:
            counts = self._counted(block, slots, starts)
            return [*self.all(block.yields), *counts]

        return build

    def _small_gaps(self, op: Op) -> Value:
        """How many pairs of eigenvalues or singular values nearly coincide. The latter also pair with zero."""
        assert isinstance(op, Call)
        b, values = self.b, self[op.filled[SPECTRA[op.callee.name]]]
        has_parts, count = op.callee.name == "geev", values.shape[-1]

        def distance(stack: list[Value], i: Value, j: Value | None) -> Value:
            def of_part(part: list[Value]) -> Value:
                other = filler(values.type.element) if j is None else b.load(values, [*stack, *part, j])
                gap = b.apply("sub", b.load(values, [*stack, *part, i]), other)
                return _size(b, gap)

            return _total(b, values.shape[-2:-1] if has_parts else [], of_part, FLOAT)

        def of_matrix(stack: list[Value]) -> Value:
            size = _total(b, [count], lambda index: distance(stack, index[0], None), FLOAT)
            share = constant(least_gap(self.order), FLOAT)
            least = b.apply("div", b.apply("mul", share, size), b.cast(count, FLOAT))

            def small(i: Value, j: Value | None) -> Value:
                return b.cast(b.apply("within", distance(stack, i, j), least), INT)

            def of_value(index: list[Value]) -> Value:
                [i] = index
                if has_parts:  # they are in no order
                    return _total(b, [i], lambda earlier: small(i, earlier[0]), INT)
                later = b.linear(affine(i) + 1)
                last = small(i, None) if op.callee.name == "gesdd" else ZERO
                return b.branch(b.apply("lt", later, count), lambda: [small(i, later)], lambda: [last])[0]

            return _total(b, [count], of_value, INT)

        return _total(b, values.shape[: -2 if has_parts else -1], of_matrix, INT)


def _size(b: Builder, x: Value) -> Value:
    parts = [b.apply("real", x), b.apply("imag", x)] if x.type.is_complex else [x, filler(x.type)]
    return b.apply("add", *(b.apply("abs", part) for part in parts))


def _total(b: Builder, shape: Sequence[Value], term: Callable[[list[Value]], Value], type: Type) -> Value:
    """The sum of a term over every index of a shape."""

    def level(index: list[Value], total: Value) -> Value:
        if len(index) == len(shape):
            return b.apply("add", total, term(index))
        return b.loop(0, shape[len(index)], [total], lambda i, so_far: [level([*index, i], so_far[0])])[0]

    return level([], filler(type))

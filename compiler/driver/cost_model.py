"""Foresees the size of a derivative's tape, and what checkpointing will cost, from the sizes of example arguments.

Nothing is run. The size is an upper bound: both arms of a branch are counted, and a length that varies counts as its
largest. One that depends on data makes the size unknown.
"""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator

import numpy as np

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import commutes
from adjoin.compiler.analysis.parallel_loops import only_reduces
from adjoin.compiler.base.errors import Site
from adjoin.compiler.derive.checkpoints import FOLLOWING, Beginning, Obstacle
from adjoin.compiler.derive.replay import KEEP
from adjoin.compiler.derive.store_or_recompute import ROOM
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import (
    Alloc,
    Block,
    Box,
    Call,
    Const,
    Dim,
    Function,
    Linear,
    Loop,
    Map,
    Mark,
    Op,
    Pullback,
    Push,
    Recursion,
    Scalar,
    Spread,
    Value,
    constant,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.subroutines import Invoke
from adjoin.compiler.ir.types import INT
from adjoin.compiler.signature.interface import Leaf
from adjoin.runtime import schedules
from adjoin.runtime.errors import AdjoinError, amount_text

Sizes = dict[Site | None, float]  # in bytes; NaN where it is not known
Range = tuple[float, float]  # the least and the greatest value
FEW_PRODUCTS = 2.5  # for each element of a derivative
UNKNOWN: Range = -math.inf, math.inf
# In each argument, so that the extremes are at the corners. A divisor must be positive.
MONOTONE: dict[str, Callable[[float, float], float]] = {
    "min": min,
    "max": max,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
}


class Footprint:
    def __init__(self, function: Function, leaves: list[Leaf]) -> None:
        self.function, self.examples = function, dict(zip(function.body.params, (leaf.example for leaf in leaves)))
        self.known: dict[Value, Const | None] = {}
        self.ranges: dict[Value, Range] = {}

    def number(self, value: Value) -> float:
        """A typical value."""
        found = self._constant(value)
        return math.nan if found is None else float(found.value)

    def _constant(self, value: Value) -> Const | None:
        if value not in self.known:
            self.known[value] = found if isinstance(found := self._evaluated(value), Const) else None
        return self.known[value]

    def _evaluated(self, value: Value) -> Value | None:
        op, loop = value.op, value.block.owner
        if value in self.examples:
            return constant(x, value.type) if np.isscalar(x := self.examples[value]) else None
        if isinstance(op, Dim) and op.args[0] in self.examples:
            example = self.examples[op.args[0]]
            return constant(len(example) if isinstance(example, (list, tuple)) else example.shape[op.axis])
        if op is None and isinstance(loop, Spread):
            return self._constant(loop.args[1 + loop.body.params.index(value)])
        if op is None and isinstance(loop, Loop) and value is loop.index:  # the middle stands for a triangle's rows
            middle = (self.number(loop.start) + self.number(loop.stop) - 1) / 2
            return None if loop.exits or math.isnan(middle) else constant(round(middle))
        if isinstance(op, (Scalar, Linear)):
            args = [found for arg in op.args if (found := self._constant(arg)) is not None]
            return Rewriter(Builder()).copy(op, [*args])[0] if len(args) == len(op.args) else None
        return value

    def work(self, op: Spread) -> float:
        cost, start, stop = map(self.number, op.args[:3])
        return cost * (stop - start)

    def operations(self, block: Block) -> float:
        """About how many a run makes. A loop whose length is not known counts once."""
        return len(block.ops) + sum(self._within(op) for op in block.ops if op.blocks)

    def _within(self, op: Op) -> float:
        if isinstance(op, Loop) and not op.exits:
            times = self.number(op.stop) - self.number(op.start)
        elif isinstance(op, Map):
            times = math.prod(map(self.number, op.args))
        else:
            times = 1
        times = 1 if math.isnan(times) else max(times, 1)
        return times * sum(map(self.operations, op.blocks))

    def runs(self, op: Op) -> float:
        """About how often it runs, or NaN."""
        around = [block.owner for block in op.block.outward() if block.owner and block.owner.repeats]
        if any(isinstance(each, Recursion) or isinstance(each, Loop) and each.exits for each in around):
            return math.nan
        return math.prod(self.number(x.stop) - self.number(x.start) for x in around if isinstance(x, Loop))

    def has_few_products(self) -> bool:
        """Whether to test the factors of each product for zero costs less than to search the results for a NaN."""
        body, ops = self.function.body, list(self.function.body.walk())
        results = body.ops[-1].body.yields if body.ops and isinstance(body.ops[-1], Pullback) else body.yields
        elements = sum(math.prod(map(self.number, x.shape)) for x in results if x.type.is_array)
        products = sum(self.runs(op) for op in ops if isinstance(op, Scalar) and op.name == "chain")
        return products <= FEW_PRODUCTS * elements and not any(isinstance(op, Invoke) for op in ops)

    def passes(self) -> list[float]:
        """The operations of each pass over arrays, in a function that has not been optimised."""
        memory, uses = Memory(self.function), users(self.function)
        loops = [op for op in memory.start if isinstance(op, Loop) and not op.exits and only_reduces(op, uses)]
        maps = [op for op in memory.start if isinstance(op, Map)]
        return [self._within(op) for op in (*maps, *(loop for loop in loops if commutes(loop, memory)))]

    def _of_callee(self, op: Invoke) -> "Footprint":
        inner = Footprint(op.callee.function, [])
        pairs = list(zip(op.callee.function.body.params, op.args))
        pairs += [pair for param, arg in pairs for pair in zip(param.shape, arg.shape)]
        inner.known = {value: self._constant(arg) for value, arg in pairs}
        inner.ranges = {value: self.range(arg) for value, arg in pairs if value.type is INT}
        return inner

    def range(self, value: Value) -> Range:
        if value not in self.ranges:
            low, high = self._range(value)
            self.ranges[value] = UNKNOWN if math.isnan(low) or math.isnan(high) else (low, high)
        return self.ranges[value]

    def _range(self, value: Value) -> Range:
        op, loop = value.op, value.block.owner
        if op is None and isinstance(loop, Spread):  # its parts make up its range
            return self.range(loop.args[1 + loop.body.params.index(value)])
        if op is None and isinstance(loop, Loop) and value is loop.index:
            return self.range(loop.start)[0], self.range(loop.stop)[1] - 1
        if not isinstance(op, (Scalar, Linear)):
            return self.number(value), self.number(value)
        ranges = [self.range(arg) for arg in op.args]
        if all(low == high for low, high in ranges):
            return self.number(value), self.number(value)
        if isinstance(op, Linear):
            terms = [sorted(factor * x for x in each) for factor, each in zip(op.coefficients, ranges)]
            return op.offset + sum(low for low, _ in terms), op.offset + sum(high for _, high in terms)
        if value.type is not INT:
            return UNKNOWN
        if op.name == "select":
            return min(ranges[1][0], ranges[2][0]), max(ranges[1][1], ranges[2][1])
        if op.name == "mod" and ranges[1][0] > 0:
            return 0, ranges[1][1] - 1
        if op.name not in MONOTONE or op.name == "floordiv" and ranges[1][0] <= 0:
            return UNKNOWN
        corners = [MONOTONE[op.name](x, y) for x, y in itertools.product(*ranges)]
        return UNKNOWN if any(map(math.isnan, corners)) else (min(corners), max(corners))

    def most(self, value: Value) -> float:
        high = self.range(value)[1]
        return max(high, 0) if high < math.inf else math.nan

    @functools.cached_property
    def boxed(self) -> frozenset[Value]:
        """The buffers that the back end will put on the tape."""
        boxes = [op for op in self.function.body.walk() if isinstance(op, Box)]
        return Memory(self.function).union(x for op in boxes for x in op.args) if boxes else frozenset()

    def sizes(self, block: Block) -> Sizes:
        """The most that each line puts on the tape, leaving out the segments of checkpointed loops."""
        found: Sizes = collections.defaultdict(float)
        for op in block.ops:
            if isinstance(op, Alloc) and (op.tape is not None or op.result in self.boxed):
                found[op.site] += _padded(self._bytes(op.result))
            elif isinstance(op, Invoke):
                for site, size in self._of_callee(op).sizes(op.callee.function.body).items():
                    found[site] += size
            elif isinstance(op, Call) and op.callee is ROOM:
                found[op.site] += self.most(op.args[0])
            elif isinstance(op, Call) and op.callee.name == KEEP:
                found[op.site] += sum(max(self._bytes(x), 8) for x in op.args)
            elif isinstance(op, (Push, Box)):
                size = sum(8 + 16 * len(x.shape) if x.type.is_array else max(self._bytes(x), 8) for x in op.args)
                found[op.site] += _padded(size) if isinstance(op, Box) else size
            for inner in () if _following(op) else op.blocks:
                for site, size in self.sizes(inner).items():
                    found[site] += size * self._trips(op)
        return found

    def _bytes(self, value: Value) -> float:
        return float(math.prod(map(self.most, value.shape)) * value.type.dtype.itemsize)

    def _trips(self, op: Op) -> float:
        if not isinstance(op, Loop):
            return math.nan if hasattr(op, "label") else 1
        trips = self.range(op.stop)[1] - self.range(op.start)[0]
        return max(trips, 0) if trips < math.inf and not op.exits else math.nan

    def checkpoints(self, taken: float) -> Iterator[str]:
        """A sentence for each loop that is checkpointed, or that cannot be."""
        ops = list(self.function.body.walk())
        yield from (op.callee.text for op in ops if isinstance(op, Call) and isinstance(op.callee, Obstacle))
        begins = (op for op in ops if isinstance(op, Call) and isinstance(op.callee, Beginning))
        for begin, loop in zip(begins, filter(_following, ops)):
            callee, (steps, state) = begin.callee, map(self.number, begin.args[:2])
            assert isinstance(callee, Beginning)
            if callee.uneven or math.isnan(steps + state + taken + self._segment(loop, callee.period)):
                yield f"{callee.line} is checkpointed. How often its steps run again depends on the data."
                continue
            plan = schedules.Plan(callee.line, callee.memory, callee.period, int(steps), int(state), int(taken), 0)
            try:
                factor = self._runs(plan, loop) / max(steps, 1)
            except AdjoinError as error:
                yield str(error)
            else:
                saved = f"{steps:.0f} steps, with up to {plan.slots} states of {amount(state)}"
                yield f"{callee.line} is checkpointed: {saved}. Recomputation factor {factor:.2f}."

    def _segment(self, loop: Op, steps: int) -> float:
        """The tape of so many steps."""
        following, segment = _following(loop), Footprint(self.function, [])
        assert following is not None
        segment.examples = self.examples | dict(zip(following.results[1:], (0, steps)))
        return sum(segment.sizes(next(op.block for op in loop.walk() if isinstance(op, Mark))).values())

    def _runs(self, plan: schedules.Plan, loop: Op) -> int:
        """How many steps are run in all, with the forward sweep's."""
        short, long = (self._segment(loop, k * plan.period) for k in (1, 2))
        actions, runs = plan.actions(), plan.steps
        next(actions)
        kind, first, last = actions.send(0)
        while kind != schedules.DONE:
            steps = (last - first) * (kind >= schedules.ADVANCE)
            runs, size = runs + steps, short + (long - short) * (steps / plan.period - 1)
            kind, first, last = actions.send(int(size) * (kind >= schedules.MEASURE))
        return runs


def _following(op: Op) -> Op | None:
    """The call by which a schedule directs this loop, if one does."""
    ops = op.body.ops if isinstance(op, Loop) else ()
    return next((each for each in ops if isinstance(each, Call) and each.callee is FOLLOWING), None)


def _padded(size: float) -> float:
    return size + -size % 16


def amount(size: float) -> str:
    return "an amount that depends on the data" if math.isnan(size) else amount_text(int(size))

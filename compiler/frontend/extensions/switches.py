"""Makes a function tell which of its smooth pieces it is on, so that a solver can find where it jumps.

Assumes that no Map is left. A *switch* is an operation on real numbers whose result may jump, such as a comparison.
The new function's only result is a sum of their outcomes with whole weights, so it is exact, and stays the same for as
long as no switch flips.
"""

import zlib

from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import Block, Call, Check, Function, Loop, Op, Scalar, Value, constant, filler
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import FLOAT
from adjoin.runtime.ordering import SEARCH_PLACES, SORT_ORDER

STEPS = "lt", "le", "gt", "ge", "signbit", "sign", "floor", "ceil", "trunc", "rint", "floordiv", "whole"
CUTS = "mod", "fmod", "copysign", "arctan2"
KINKS = "abs", "maximum", "minimum"


def piece_number(function: Function, has_kinks: bool) -> Function | None:
    """None if there is no switch. With `has_kinks`, those at which only the slope jumps count too."""
    names, uses = STEPS + CUTS + (KINKS if has_kinks else ()), users(function)

    def is_switch(op: Scalar) -> bool:
        if not op.args[0].type.inexact or op.args[0].type.is_complex:
            return False
        if all(isinstance(use, Check) for use in uses.get(op.result, [op])):
            return False
        return op.name in names or op.name == "cast" and op.result.type.dtype.kind in "iu"

    switches: list[Op] = [op for op in function.body.walk() if isinstance(op, Scalar) and is_switch(op)]
    switches += filter(_compares_reals, function.body.walk())
    return _Numbering(switches).run(function) if switches else None


def _compares_reals(op: Op) -> bool:
    """Whether it is a search or a sort, each of whose positions is a switch."""
    return isinstance(op, Call) and op.callee.name in (SEARCH_PLACES, SORT_ORDER) and op.args[0].type.inexact


class _Numbering(Rewriter):
    def __init__(self, switches: list[Op]) -> None:
        super().__init__()
        self.weights = {op: 1 + zlib.crc32(str(k).encode()) % 9973 for k, op in enumerate(switches)}

    def rest(self, block: Block, start: int) -> list[Value]:
        self.total = self.b.alloc([], FLOAT.dtype, zeroed=True)
        super().rest(block, start)
        return [self.b.load(self.total, [])]

    def visit(self, op: Op) -> None:
        super().visit(op)
        if isinstance(op, Scalar) and op in self.weights:
            self._count(op, self._outcome(op), [])
        elif op in self.weights:
            places = self[op.args[-1]]
            self.b.nest(places.shape, lambda index: self._count(op, self.b.load(places, index), index), parallel=False)

    def _count(self, op: Op, outcome: Value, index: list[Value]) -> None:
        term = self.b.apply("mul", self._weight(op, index), self.b.cast(outcome, FLOAT))
        self.b.store(self.total, [], term, add=True)

    def _weight(self, op: Op, index: list[Value]) -> Value:
        """It differs from one element of an array to the next, so that two which flip opposite ways do not cancel."""
        b, weight = self.b, constant(self.weights[op], FLOAT)
        loops = [block.owner for block in op.block.outward() if isinstance(block.owner, Loop)]
        total: Value = weight
        for depth, position in enumerate([*index[::-1], *(self[loop.index] for loop in loops)]):
            stride = constant(1 + 101 * depth, FLOAT)
            total = b.apply("add", total, b.apply("mul", stride, b.cast(position, FLOAT)))
        return total

    def _outcome(self, op: Scalar) -> Value:
        b, x, y = self.b, self[op.args[0]], self[op.args[-1]]
        match op.name:
            case "mod" | "fmod":
                return b.apply("rint", b.apply("div", b.apply("sub", x, self[op.result]), y))
            case "abs" | "arctan2":
                return b.apply("lt", x, filler(x.type))
            case "copysign":
                return b.apply("signbit", y)
            case "maximum" | "minimum":
                return b.apply("lt", x, y)
        return self[op.result]

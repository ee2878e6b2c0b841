"""Runs the ends of an innermost loop apart from its interior, which can then use vector instructions.

At the ends an index may wrap around, as in `np.roll`, `(i + 1) % n` or `u[i - 1]`, and tests such as `i == 0` may hold.
In the interior each such index is affine and each such test is constant. The iterations keep their order.
"""

from adjoin.compiler.analysis.parallel_loops import only_reduces
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import (
    ONE,
    ZERO,
    Access,
    Const,
    Description,
    Function,
    If,
    Linear,
    Loop,
    Op,
    Scalar,
    Value,
    applied,
    constant,
)
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import BOOL, INT

WIDEST_EDGE, FEWEST_TRIPS = 8, 16
MOST_OPS = 300  # the body is written twice
MOST_OPS_THRICE = 80  # the two ends of a longer body share one copy of it
TESTS = "eq", "ne", "lt", "le", "gt", "ge"


def peel_loops(function: Function) -> Function:
    uses, loops = users(function), (op for op in function.body.walk() if isinstance(op, Loop))
    interiors = {loop: _Interior(loop) for loop in loops if _is_candidate(loop) and only_reduces(loop, uses)}
    interiors = {loop: interior for loop, interior in interiors.items() if interior.limits}
    return _Splitter(interiors).run(function) if interiors else function


def _is_candidate(loop: Loop) -> bool:
    ops, trips = list(loop.body.walk()), (affine(loop.stop) - affine(loop.start)).constant
    if loop.reverse or loop.exits or len(ops) > MOST_OPS or trips is not None and trips < FEWEST_TRIPS:
        return False
    return all(
        isinstance(op, (Scalar, Linear, Access, If)) and not any(x.type.is_array for x in op.results) for op in ops
    )


class _Interior:
    """The iterations in which none of the `limits` is negative, and what is `known` of values there."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.limits, self.known = loop, list[Affine](), dict[Value, Affine | Const]()
        for op in loop.body.walk():
            if isinstance(op, Scalar) and op.args[0].type is INT:
                if op.name in ("wrap", "mod") and not loop.body.defines(op.args[1]):
                    self._unwrap(op)
                elif op.name in TESTS:
                    self._decide(op)

    def _moving(self, form: Affine) -> Affine | None:
        """The form in the interior, if it goes up or down by one in each iteration."""
        for atom in form.atoms:
            if isinstance(known := self.known.get(atom), Affine):
                form = form.substitute(atom, known)
        inner = [atom for atom in form.atoms if self.loop.body.defines(atom)]
        return form if inner == [self.loop.index] and abs(form.coefficient(self.loop.index)) == 1 else None

    def _unwrap(self, op: Scalar) -> None:
        if (index := self._moving(affine(op.args[0]))) is None:
            return
        extent, within = op.args[1], [index] if op.name == "mod" else []
        for atom, factor in index.terms:
            # np.roll takes its shift modulo the extent. Where neither index is out of range, the shift itself will do.
            if factor == -1 and (shift := applied(atom, "mod")) and isinstance(shift[0], Const) and not within:
                if shift[1] is extent or applied(shift[1], "max") == [extent, ONE]:
                    within = [index + affine(atom), index := index + affine(atom) - affine(shift[0])]
        self.known[op.result] = index
        self.limits += [index, *within, *(affine(extent) - 1 - each for each in within)]

    def _decide(self, op: Scalar) -> None:
        loop = self.loop
        if (gap := self._moving(affine(op.args[0]) - affine(op.args[1]))) is None:
            return
        for end, inward in ((affine(loop.start), 1), (affine(loop.stop) - 1, -1)):
            there, sign = gap.substitute(loop.index, end).constant, inward * gap.coefficient(loop.index)
            if there is not None and abs(there) <= WIDEST_EDGE:
                self.known[op.result] = constant(PRIMITIVES[op.name].evaluate(sign, 0), BOOL)
                self.limits.append(gap * sign - 1)
                return


class _Splitter(Rewriter):
    def __init__(self, interiors: dict[Loop, _Interior]) -> None:
        super().__init__()
        self.interiors, self.known = interiors, dict[Value, Affine | Const]()

    def visit(self, op: Op) -> None:
        if isinstance(op, Loop) and op in self.interiors:
            self.bind(op.results, self._split(op, self.interiors[op]))
        elif op.results and (known := self.known.get(op.result)) is not None:
            self.values[op.result] = known if isinstance(known, Const) else self.b.linear(self.form(known))
        else:
            super().visit(op)

    def _split(self, loop: Loop, interior: _Interior) -> list[Value]:
        b, start, stop = self.b, self[loop.start], self[loop.stop]
        low, high = start, stop
        for limit in dict.fromkeys(interior.limits):
            rest = self.form(limit.substitute(loop.index, affine(0)))
            if limit.coefficient(loop.index) > 0:
                low = b.apply("max", low, b.linear(-rest))
            else:
                high = b.apply("min", high, b.linear(rest + 1))
        has_head, has_tail = low is not start, high is not stop
        low = b.apply("min", low, stop) if has_head else start
        high = b.apply("max", high, low) if has_tail else stop
        for bound, name in ((low, "interior_start"), (high, "interior_stop")):
            if isinstance(bound.op, Scalar):
                bound.offer_name(Description(name))

        def run(first: Value, last: Value, values: list[Value], known: dict[Value, Affine | Const]) -> list[Value]:
            self.known = known
            carries = [self.carry(value, param, value) for value, param in zip(values, loop.body.params[1:])]
            results = b.loop(first, last, carries, lambda i, carried: self.enter(loop.body, [i, *carried]), loop)
            self.known = {}
            return results

        def both_ends(end: Value, values: list[Value]) -> list[Value]:
            is_head = b.apply("eq", end, ZERO)
            end.name, is_head.name = "end", "is_head"
            values = run(b.apply("select", is_head, start, high), b.apply("select", is_head, low, stop), values, {})
            return b.branch(is_head, lambda: run(low, high, values, interior.known), lambda: values)

        if has_head and has_tail and sum(1 for _ in loop.body.walk()) > MOST_OPS_THRICE:
            return b.loop(0, 2, [self.carry(first, param) for first, param, _, _ in loop.carried()], both_ends)
        values = run(start, low, self.all(loop.args[2:]), {})
        return run(high, stop, run(low, high, values, interior.known), {})

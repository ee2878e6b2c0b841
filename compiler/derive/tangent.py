"""Forward mode, to any order: computes Taylor coefficients beside each active value. The first is the tangent.

Assumes that no Map is left. The new function takes the old inputs and then coefficients for each of `wrt`; it returns
the old results and then `order` coefficients for each of `outputs`. An array of coefficients is written where its
primal is.
"""

from collections.abc import Callable, Sequence
from typing import Any

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.derive.activity import Activity
from adjoin.compiler.derive.shadows import INERT, Shadowing, rule_for
from adjoin.compiler.derive.taylor import coefficients
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.extract import Inliner, extract, stand_in
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import (
    Alloc,
    Call,
    Const,
    Function,
    If,
    Label,
    Load,
    Loop,
    Op,
    Pop,
    Push,
    Recur,
    Recursion,
    Scalar,
    Store,
    Value,
    constant,
    filler,
)
from adjoin.compiler.ir.rewrite import equate
from adjoin.compiler.ir.subroutines import Invoke, Versions
from adjoin.compiler.optimise.dead import remove_dead
from adjoin.compiler.optimise.fuse import fuse, lower_maps


def tangent(
    function: Function,
    wrt: Sequence[int],
    outputs: Sequence[int],
    order: int = 1,
    given: int = 1,
    versions: Versions | None = None,
    updated: Sequence[int] = (),
) -> Function:
    """`wrt` and `outputs` are positions among the inputs and the results. Each input has `given` coefficients.

    The final contents of the `updated` inputs are outputs too.
    """
    inputs, results = [function.body.params[k] for k in wrt], [function.body.yields[k] for k in outputs]
    activity = Activity(function, inputs, [*results, *(function.body.params[k] for k in updated)])
    transform = _Tangent(function, activity, inputs, order, given, versions)
    derived = transform.run(function)
    derived.body.yields += [each for result in results for each in transform.results(result)]
    return derived


def scaled(b: Builder, value: Value, factor: float) -> Value:
    """A number or an array, times a constant."""
    if factor == 1 or isinstance(value, Const) and value.type.is_array:
        return value
    number = constant(factor, value.type.element)
    if not value.type.is_array:
        return b.apply("mul", number, value)
    return b.map(value.shape, lambda index: b.apply("mul", number, b.load(value, index)))


class _Tangent(Shadowing):
    def __init__(
        self,
        function: Function,
        activity: Activity,
        inputs: list[Value],
        order: int,
        given: int,
        versions: Versions | None,
    ) -> None:
        super().__init__(activity.__contains__, order)
        self.activity, self.inputs, self.given, self.versions = activity, inputs, given, versions
        pops = (op for op in function.body.walk() if isinstance(op, Pop) and op.result in activity)
        self.labels = {op.label: [Label(op.label.name) for _ in range(order)] for op in pops}

    def begin(self, function: Function) -> None:
        given = {value: [self.b.param(value.type) for _ in range(self.given)] for value in self.inputs}
        for value, params in given.items():
            for param in params:
                for axis, extent in enumerate(self[value].shape):
                    equate(self.b, param, axis, extent)
        changing = {*Memory(function).writers, *self.activity.shared}
        for value, params in given.items():
            rest = (
                self._zeros(value) if value in changing else filler(value.type) for _ in range(self.given, self.count)
            )
            self.accompany([value], [*params, *rest])
        super().begin(function)

    def _zeros(self, value: Value) -> Value:
        return self.b.alloc(self[value].shape, value.type.dtype, zeroed=True)

    def results(self, value: Value) -> list[Value]:
        found = self.beside(value)
        return [self._zeros(value) if isinstance(x, Const) and x.type.is_array else x for x in found]

    def visit(self, op: Op) -> None:
        rule_for(TANGENT_RULES, op)(self, op)

    def carry_over(self, op: Op) -> None:
        """Copies the operation. `Shadowing` hands companions on through control flow and views."""
        super().visit(op)

    def scalar(self, op: Scalar) -> None:
        self.carry_over(op)
        if op.result in self.activity:
            args = [[self[arg], *self._if_active(arg)] for arg in op.args]
            self.accompany(op.results, coefficients(self.b, op, args, self[op.result]))

    def load(self, op: Load) -> None:
        self.carry_over(op)
        if op.result in self.activity:
            self.accompany(op.results, [self.b.load(each, self.all(op.indices)) for each in self.beside(op.array)])

    def store(self, op: Store) -> None:
        self.carry_over(op)
        if op.array in self.activity:
            for array, value in zip(self.beside(op.array), self.beside(op.value)):
                self.b.store(array, self.all(op.indices), value, op.add)

    def push(self, op: Push) -> None:
        self.carry_over(op)
        for label, value in zip(self.labels.get(op.label, ()), self.beside(op.args[0])):
            self.b.add(Push(op.tape, label), [value])

    def pop(self, op: Pop) -> None:
        if op.label in self.labels:
            labels = reversed(self.labels[op.label])
            popped = [self.b.add(Pop(op.tape, label), [], [op.result.type]) for label in labels]
            self.accompany(op.results, [self.b.measure(each.result) for each in reversed(popped)])
        self.carry_over(op)

    def _if_active(self, value: Value) -> list[Value]:
        return self.beside(value) if value in self.activity else [filler(value.type)] * self.count

    def call(self, op: Call) -> None:
        self.carry_over(op)
        b, callee = self.b, op.callee
        inputs: list[Sequence[Value | None]] = [self.all(op.inputs)]
        inputs += zip(*([None if isinstance(x, Const) else x for x in self._if_active(arg)] for arg in op.inputs))
        outputs: list[Sequence[Value | None]] = [self.all([*op.filled, *op.results])]
        if callee.jvp is None or not self.activity.touches(op) or not (callee.linked or any(map(any, inputs[1:]))):
            outputs += [[None] * len(op.filled)] * self.count
        elif self.count == 1:
            outputs.append(callee.jvp(b, inputs[0], outputs[0], inputs[1]))
        elif callee.series is not None:
            for k in range(1, self.count + 1):
                outputs.append(callee.series(b, inputs[: k + 1], outputs))
        else:
            outputs += self._integrated(op)
        for position, array in enumerate(op.filled):
            for target, found in zip(self.companions.get(array, ()), outputs[1:]):
                b.clear(target) if (source := found[position]) is None else b.assign(target, source)

    def invoke(self, op: Invoke) -> None:
        if not self.activity.touches(op):
            return self.carry_over(op)
        assert self.versions is not None
        callee = self.versions.tangent(op.callee, self.activity.positions([*op.args, *op.results]), self.count)
        companions = [each for arg in op.args if arg in self.activity for each in self.results(arg)]
        types = [result.type for result in callee.function.body.yields]
        results = self.b.add(Invoke(callee), [*self.all(op.args), *companions], types).results
        self.bind(op.results, results[: len(op.results)])
        self.accompany([result for result in op.results if result in self.activity], results[len(op.results) :])

    def _integrated(self, op: Call) -> list[Sequence[Value | None]]:
        """Integrates y' = jvp(x, y, x'). Where the rule reads y, each round makes one more coefficient right."""
        b, order, active = self.b, self.count, [arg for arg in op.inputs if arg in self.activity]
        filled = [array for array in op.filled if array.type.inexact]
        assert op.callee.jvp is not None
        with b.inside(repeats=True) as block:
            x, y, d_x = ({value: stand_in(b, self[value]) for value in group} for group in (active, filled, active))
            outputs = [y.get(value, self[value]) for value in (*op.filled, *op.results)]
            found = op.callee.jvp(b, [x.get(v, self[v]) for v in op.inputs], outputs, [d_x.get(v) for v in op.inputs])
            block.yields = [found[op.filled.index(array)] or self._zeros(array) for array in filled]
        rule, captured = extract(block)
        rule = lower_maps(fuse(remove_dead(rule)))
        reads_y = not users(rule).keys().isdisjoint(rule.body.params[len(active) : len(active) + len(filled)])
        rule = tangent(rule, range(len(block.params)), range(len(filled)), order - 1, order - 1)
        series = [[self[value], *self.beside(value)] for value in active]
        results = [[self[array], *(self._zeros(array) for _ in range(order))] for array in filled]
        slopes = [[scaled(b, each[k], k) for k in range(1, order + 1)] for each in series]
        given = [[_dense(b, x, each[0]) for x in each[:order]] for each in (*series, *results)]
        given += [[_dense(b, x, each[0]) for x in slope] for slope, each in zip(slopes, series)]

        def improve(*_: object) -> list[Value]:
            args = [*(each[0] for each in given), *captured, *(x for each in given for x in each[1:])]
            new = iter(Inliner(b).call(rule.body, args))
            firsts = [next(new) for _ in filled]
            for first, targets in zip(firsts, results):
                for k, source in enumerate([first, *(next(new) for _ in range(order - 1))], 1):
                    b.assign(targets[k], scaled(b, source, 1 / k))
            return []

        b.loop(0, order if reads_y else 1, [], improve)
        by_array = dict(zip(filled, results))
        return [[by_array[x][k] if x in by_array else None for x in op.filled] for k in range(1, order + 1)]


TANGENT_RULES: dict[type[Op], Callable[[_Tangent, Any], None]] = {
    Scalar: _Tangent.scalar,
    Load: _Tangent.load,
    Store: _Tangent.store,
    Push: _Tangent.push,
    Pop: _Tangent.pop,
    Call: _Tangent.call,
    Invoke: _Tangent.invoke,
    **dict.fromkeys((*INERT, Alloc, Loop, If, Recursion, Recur), _Tangent.carry_over),
}


def _dense(b: Builder, coefficient: Value, like: Value) -> Value:
    """As a contiguous array, if it is an array."""
    if not like.type.is_array:
        return coefficient
    if isinstance(coefficient, Const):
        return b.alloc(like.shape, like.type.dtype, zeroed=True)
    return coefficient if coefficient.type.contiguous else b.copy(coefficient)

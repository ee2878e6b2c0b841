"""Forward mode: computes a tangent beside each active value.

Assumes that no Map is left. The new function takes the old inputs and then a tangent for each of `wrt`; it returns
the old results and then a tangent for each of `outputs`. A tangent array is written where its primal is.
"""

from collections.abc import Sequence

from adjoin.compiler.derive.activity import Activity
from adjoin.compiler.derive.partials import partial
from adjoin.compiler.derive.shadows import Shadowing
from adjoin.compiler.ir.nodes import Call, Function, Load, Op, Scalar, Store, Value, filler
from adjoin.compiler.ir.rewrite import equate


def tangent(function: Function, wrt: Sequence[int], outputs: Sequence[int]) -> Function:
    """`wrt` and `outputs` are positions among the inputs and the results."""
    params = function.body.params
    inputs, results = [params[k] for k in wrt], [function.body.yields[k] for k in outputs]
    observed = [params[k] for k in wrt if k in function.observed]
    transform = _Tangent(Activity(function, inputs, [*results, *observed]), inputs)
    derived = transform.run(function)
    derived.observed |= {len(params) + inputs.index(param) for param in observed}
    derived.body.yields += map(transform.result, results)
    return derived


class _Tangent(Shadowing):
    def __init__(self, activity: Activity, inputs: list[Value]) -> None:
        super().__init__(activity.__contains__)
        self.activity, self.inputs = activity, inputs

    def begin(self, function: Function) -> None:
        self.accompany(self.inputs, [self.b.param(value.type) for value in self.inputs])
        for value in self.inputs:
            for axis, extent in enumerate(self[value].shape):
                equate(self.b, self.companions[value], axis, extent)
        super().begin(function)

    def result(self, value: Value) -> Value:
        if value.type.is_array and value not in self.companions:
            return self.b.alloc(self[value].shape, value.type.dtype, zeroed=True)
        return self.companion(value)

    def visit(self, op: Op) -> None:
        super().visit(op)
        b = self.b
        if isinstance(op, Scalar) and op.result in self.activity:
            total: Value = filler(op.result.type)
            for position, arg in enumerate(op.args):
                if arg in self.activity and (rule := partial(b, op, position, self.all(op.args), self[op.result])):
                    total = b.apply("add", total, rule.forward(b, self.companion(arg)))
            self.accompany(op.results, [total])
        elif isinstance(op, Load) and op.result in self.activity:
            self.accompany(op.results, [b.load(self.companion(op.array), self.all(op.indices))])
        elif isinstance(op, Store) and op.array in self.activity:
            b.store(self.companion(op.array), self.all(op.indices), self.companion(op.value), op.add)
        elif isinstance(op, Call):
            self._call_rule(op)

    def _call_rule(self, op: Call) -> None:
        outputs = [*op.filled, *op.results]
        tangents: Sequence[Value | None] = [None] * len(outputs)
        if op.callee.jvp is not None and self.activity.touches(op):
            given = [self.companion(arg) if arg in self.activity else None for arg in op.inputs]
            tangents = op.callee.jvp(self.b, self.all(op.inputs), self.all(outputs), given)
        for output, found in zip(outputs, tangents, strict=True):
            if output not in self.activity:
                continue
            if not output.type.is_array:
                self.accompany([output], [found or filler(output.type)])
            elif found is None:
                self.b.clear(self.companion(output))
            else:
                self.b.assign(self.companion(output), found)

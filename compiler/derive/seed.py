"""Runs a Pullback at once, in the function that it ends, for a gradient that is wanted only once."""

from collections.abc import Sequence

from adjoin.compiler.ir.nodes import Function, Op, Pullback, Value, constant
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import Type


def seeded(function: Function, kept: Sequence[int], unit: bool) -> Function:
    """The new function returns the `kept` results and then the gradients.

    With `unit` the one cotangent is 1; otherwise the cotangents are further inputs.
    """
    transform = _Seed(unit)
    derived = transform.run(function)
    pullback = function.body.ops[-1]
    derived.body.yields = transform.all([*(pullback.args[k] for k in kept), *pullback.body.yields])
    return derived


class _Seed(Rewriter):
    def __init__(self, unit: bool) -> None:
        super().__init__()
        self.unit = unit

    def begin(self, function: Function) -> None:
        params = function.body.ops[-1].body.params
        self.bind(params, [self._one(each.type) if self.unit else self.b.param(each.type) for each in params])

    def _one(self, type: Type) -> Value:
        if not type.is_array:
            return constant(1, type)
        seed = self.b.alloc([], type.dtype)
        self.b.store(seed, [], constant(1, type.element))
        return seed

    def visit(self, op: Op) -> None:
        if isinstance(op, Pullback):
            self.block(op.body)
        else:
            super().visit(op)

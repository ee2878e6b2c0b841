"""Writes powers such as `r2 ** -1.5` with a square root, which is many times quicker and can be vectorised.

Assumes a derivative that no transform will see again: that of the product would be NaN at zero.
"""

from adjoin.compiler.ir.nodes import Const, Function, Op, Scalar, constant
from adjoin.compiler.ir.rewrite import Rewriter

HIGHEST = 4  # each factor may cost half a unit in the last place


def half_exponent(op: Op) -> float | None:
    if isinstance(op, Scalar) and op.name == "pow" and op.result.type.dtype.kind == "f":
        if isinstance(y := op.args[1], Const) and abs(y.value) < HIGHEST and y.value % 1 == 0.5:
            return float(y.value)
    return None


def take_roots(function: Function) -> Function:
    return _Roots().run(function) if any(map(half_exponent, function.body.walk())) else function


class _Roots(Rewriter):
    def visit(self, op: Op) -> None:
        if (exponent := half_exponent(op)) is None:
            return super().visit(op)
        b, x = self.b, self[op.args[0]]
        power = b.apply("mul", b.apply("sqrt", x), b.apply("powi", x, constant(abs(exponent) // 1)))
        power = b.apply("abs", power)  # for -0.0
        self.bind(op.results, [power if exponent > 0 else b.apply("div", constant(1, x.type), power)])

"""Answers the primitive `varies`: whether a number depends on the inputs that a derivative is about to be taken in.

Where it does, the answer becomes a constant. Otherwise the question stays, for the derivatives that are taken of this
one, and `optimise.markers` answers no at the end.
"""

from collections.abc import Sequence

from adjoin.compiler.derive.activity import Activity
from adjoin.compiler.ir.nodes import TRUE, Function, Op, Scalar
from adjoin.compiler.ir.rewrite import Rewriter


def note_variation(function: Function, wrt: Sequence[int]) -> Function:
    questions = [op for op in function.body.walk() if isinstance(op, Scalar) and op.name == "varies"]
    if not questions:
        return function
    activity = Activity(function, [function.body.params[k] for k in wrt], None)
    return _Answers({op for op in questions if activity.varies(op.args[0])}).run(function)


class _Answers(Rewriter):
    def __init__(self, affirmed: set[Op]) -> None:
        super().__init__()
        self.affirmed = affirmed

    def visit(self, op: Op) -> None:
        if op in self.affirmed:
            self.bind(op.results, [TRUE])
        else:
            super().visit(op)

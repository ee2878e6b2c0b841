"""Drops `stop`, `graft`, `varies` and ties, which mean something only to a derivative. So no transform may follow."""

from typing import TypeGuard

from adjoin.compiler.ir.nodes import FALSE, TIE, Call, Function, Op, Scalar
from adjoin.compiler.ir.rewrite import Rewriter


def drop_markers(function: Function) -> Function:
    return (
        _Drop().run(function)
        if any(_is_stop(op) or _is_question(op) or _is_tie(op) for op in function.body.walk())
        else function
    )


def _is_stop(op: Op) -> bool:
    return isinstance(op, Scalar) and op.name in ("stop", "graft")


def _is_question(op: Op) -> bool:
    return isinstance(op, Scalar) and op.name == "varies"


def _is_tie(op: Op) -> TypeGuard[Call]:
    return isinstance(op, Call) and op.callee.name == TIE


class _Drop(Rewriter):
    def visit(self, op: Op) -> None:
        if _is_stop(op):
            self.bind(op.results, self.all(op.args[:1]))
        elif _is_question(op):
            self.bind(op.results, [FALSE])
        elif _is_tie(op):
            for target, source in zip(op.filled, op.inputs[len(op.inputs) - op.outputs :]):
                self.b.assign(self[target], self[source])
        else:
            super().visit(op)

"""Drops `stop` and `graft`, which mean something only to a derivative. So no transform may follow."""

from adjoin.compiler.ir.nodes import Function, Op, Scalar
from adjoin.compiler.ir.rewrite import Rewriter


def drop_markers(function: Function) -> Function:
    return _Drop().run(function)


class _Drop(Rewriter):
    def visit(self, op: Op) -> None:
        if isinstance(op, Scalar) and op.name in ("stop", "graft"):
            self.bind(op.results, self.all(op.args[:1]))
        else:
            super().visit(op)

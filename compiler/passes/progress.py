"""Makes each outermost series of steps report how far it has come, for `progress=True`.

Assumes an optimised function. The runtime says at which step it wants to hear again, so a short step stays short.
"""

from adjoin.compiler.analysis.parallel_loops import is_series
from adjoin.compiler.derive.checkpoints import FOLLOWING, report
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Carry
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import FOREVER, ZERO, Call, Function, Loop, Op, Spread, Value, constant
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import INT

UNKNOWN = constant(-1)


def show_progress(function: Function) -> Function:
    return _Progress().run(function)


class _Progress(Rewriter):
    def begin(self, function: Function) -> None:
        self.users = users(function)

    def visit(self, op: Op) -> None:
        outermost = not any(isinstance(block.owner, (Loop, Spread)) for block in op.block.outward())
        # A schedule reports for itself.
        if isinstance(op, Loop) and outermost and is_series(op, self.users) and not _is_schedule(op):
            self._watched(op)
        else:
            super().visit(op)

    def _watched(self, op: Loop) -> None:
        b, start, stop = self.b, self[op.start], self[op.stop]
        total = UNKNOWN if op.stop is FOREVER else b.count(start, stop)

        def step(due: list[Value]) -> list[Value]:
            index = affine(self[op.index])
            done = b.linear(affine(stop) - index - 1 if op.reverse else index - affine(start))
            later = b.branch(b.apply("eq", done, due[0]), lambda: [report(b, op.site, done, total)], lambda: due)
            self.block(op.body)
            return later

        self.bind(op.results, self.loop(op, extra=[Carry(ZERO, INT, "due")], around=step)[:-1])
        b.site = op.site
        report(b, op.site, total, total)


def _is_schedule(loop: Loop) -> bool:
    return any(isinstance(op, Call) and op.callee is FOLLOWING for op in loop.body.ops)

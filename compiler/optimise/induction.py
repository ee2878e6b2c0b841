"""Finds what is known of integers that loops and branches hand on, so that checks and wraps of indices can go.

Afterwards a counter that a counted loop advances by a constant is a function of the loop's index, and an integer
that is handed on and is never negative says so in its facts.
"""

from adjoin.compiler.ir.affine import affine, never_negative
from adjoin.compiler.ir.flow import flows
from adjoin.compiler.ir.nodes import Function, If, Loop, Op, Value
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import INT


def simplify_integers(function: Function) -> Function:
    return _Counters().run(function) if _mark_signs(function) else function


def _mark_signs(function: Function) -> bool:
    """Assumes that none is negative, and withdraws that where a value that flows in might be.

    Tells whether any integer is handed on.
    """
    edges = [
        (source, target)
        for source, target in flows(function)
        if target.type is INT and isinstance(target.op or target.block.owner, (Loop, If))
    ]
    for _, target in edges:
        target.facts = (affine(target),)
    changed = True
    while changed:
        changed = False
        for source, target in edges:
            if target.facts and not (never_negative(affine(source)) and _grows_slowly(source)):
                target.facts, changed = (), True
    return bool(edges)


def _grows_slowly(value: Value) -> bool:
    """A hash or a random generator multiplies its state, and then overflows to negative numbers."""
    return all(abs(factor) == 1 and getattr(atom.op, "name", "") != "mul" for atom, factor in affine(value).terms)


class _Counters(Rewriter):
    def visit(self, op: Op) -> None:
        if not isinstance(op, Loop) or op.exits:
            return super().visit(op)
        steps = {
            param: step
            for _, param, following, _ in op.carried()
            if param.type is INT and (step := (affine(following) - affine(param)).constant) is not None
        }
        start, stop = affine(self[op.start]), affine(self[op.stop])

        def body(_: list[Value]) -> list[Value]:
            done = stop - 1 - affine(self[op.index]) if op.reverse else affine(self[op.index]) - start
            for param, step in steps.items():
                self.values[param] = self.b.linear(affine(self[param]) + done * step)
            self.block(op.body)
            return []

        self.bind(op.results, self.loop(op, lambda param: param not in steps, around=body))
        for initial, param, _, result in op.carried():
            if param in steps:
                self.bind(
                    [result], [self.b.linear(affine(self[initial]) + affine(self.b.count(start, stop)) * steps[param])]
                )

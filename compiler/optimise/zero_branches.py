"""Skips the work that follows a branch when one of its arms gives only zero cotangents.

The adjoint of `if r2 < cutoff: energy += ...` hands on zero most of the time. Afterwards the rest of its block stands
in both arms, and in that one nearly all of it folds away.
"""

from collections.abc import Sequence

from adjoin.compiler.ir.nodes import Block, Function, If, Load, Op, Scalar, Store, Value, filler
from adjoin.compiler.ir.rewrite import Rewriter


def skip_zeros(function: Function) -> Function:
    blocks = [function.body, *(block for op in function.body.walk() for block in op.blocks)]
    is_wanted = any(_skips(block, position) for block in blocks for position in range(len(block.ops)))
    return _Skip().run(function) if is_wanted else function


def _skips(block: Block, position: int) -> bool:
    op = block.ops[position]
    return isinstance(op, If) and any(_vanishes(op, arm, block.ops[position + 1 :]) for arm in op.blocks)


def _vanishes(branch: If, arm: Block, rest: Sequence[Op]) -> bool:
    """Whether the rest stores something, but only by adding what is zero after this arm."""
    zeros = {
        end for end, value in zip(branch.results, arm.yields) if value.type.inexact and value is filler(value.type)
    }
    for op in rest:
        if isinstance(op, Scalar):
            sum_of_zeros = op.name in ("add", "sub", "neg", "cast") and zeros.issuperset(op.args)
            if (
                sum_of_zeros
                or op.name == "chain"
                and not zeros.isdisjoint(op.args)
                or op.name == "mul"
                and _scales(op, zeros)
            ):
                zeros.add(op.result)
        elif not (op.pure or isinstance(op, Load) or isinstance(op, Store) and op.add and op.value in zeros):
            return False
    return any(isinstance(op, Store) for op in rest)


def _scales(op: Op, zeros: set[Value]) -> bool:
    return op.args[1] in zeros and op.args[0].block.depth < 0


class _Skip(Rewriter):
    def block(self, block: Block) -> list[Value]:
        for position, op in enumerate(block.ops):
            if _skips(block, position):
                rest = block.ops[position + 1 :]
                own = [value for value in block.yields if value.block is block]

                def finish(arm: Block) -> list[Value]:
                    self.bind(op.results, self.block(arm))
                    for each in rest:
                        self.step(each)
                    return self.all(own)

                self.b.site = op.site
                self.bind(own, self.b.branch(self[op.args[0]], lambda: finish(op.body), lambda: finish(op.blocks[1])))
                break
            self.step(op)
        return self.all(block.yields)

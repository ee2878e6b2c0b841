"""Gives each row of a nest a block of threads, where one thread would have a long loop to itself.

That is so in a reduction along an axis. The block's threads read neighbouring elements, and there are enough of them
even if the rows are few. The host chooses by the sizes, and short rows keep a thread each.
Assumes that loops are marked by `parallelise`, and that only `offload` follows.
"""

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.parallel_loops import is_known_before
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.nodes import TRUE, ZERO, Access, Function, Loop, Op, Role, Value, constant
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.parallel.nests import LONG, MANY, collapsed, kernel_loops, runs_in_parallel


def share_rows(function: Function) -> Function:
    memory = Memory(function)
    nests = (collapsed(top, memory) for top in kernel_loops(function.body) if runs_in_parallel(top, memory))
    rewriter = _Rows(memory, [nest for nest in nests if all(loop.role is None for loop in nest)])
    return rewriter.run(function) if rewriter.plans else function


def _passes(nest: list[Loop], memory: Memory) -> list[list[Loop]]:
    """The nests that each row runs, and that threads could share."""
    inner = (op for op in nest[-1].body.ops if isinstance(op, Loop) and runs_in_parallel(op, memory))
    passes = (collapsed(loop, memory) for loop in inner)
    return [each for each in passes if all(is_known_before(x, nest[0]) for loop in each for x in loop.args[:2])]


def _runs_along_memory(row: Loop, inner: Loop) -> bool:
    """Whether a row's elements are neighbours, and so those that neighbouring threads would touch are not."""
    forms = ([affine(index) for index in op.indices] for op in inner.walk() if isinstance(op, Access) and op.indices)
    return any(
        last.coefficient(inner.index) and any(x.coefficient(row.index) for x in others) for *others, last in forms
    )


class _Rows(Rewriter):
    def __init__(self, memory: Memory, nests: list[list[Loop]]) -> None:
        super().__init__()
        self.plans = {nest[0]: (nest, passes) for nest in nests if (passes := _passes(nest, memory))}

    def visit(self, op: Op) -> None:
        if not isinstance(op, Loop) or op not in self.plans:
            return super().visit(op)
        b, (nest, passes) = self.b, self.plans[op]
        length: Value = ZERO
        for each in passes:
            length = b.apply("max", length, self._count(each))
        is_along = any(_runs_along_memory(nest[-1], each[-1]) for each in passes)
        suits = TRUE if is_along else b.apply("lt", self._count(nest), constant(MANY))
        by_blocks = b.apply("and", b.apply("ge", length, constant(LONG)), suits)
        self.bind(op.results, b.branch(by_blocks, lambda: self._by_blocks(nest), lambda: self.loop(op)))

    def _count(self, nest: list[Loop]) -> Value:
        return self.b.product(self.b.count(self[loop.start], self[loop.stop]) for loop in nest)

    def _by_blocks(self, nest: list[Loop]) -> list[Value]:
        """A copy takes its role from the original."""
        for loop in nest:
            loop.role = Role.BLOCKS
        results = self.loop(nest[0])
        for loop in nest:
            loop.role = None
        return results

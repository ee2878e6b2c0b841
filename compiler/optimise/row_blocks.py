"""Takes four rows at a time through a product of a matrix and vectors, which is called register blocking.

Each element of a vector is then loaded and stored once for four terms, and four streams of memory are under way.
Assumes a derivative that no transform will see again. The rows are proved to commute; only the order of sums changes.
"""

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import commutes
from adjoin.compiler.analysis.matrix_passes import along_rows, has_vector, matrices
from adjoin.compiler.analysis.parallel_loops import reduction
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Carry
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import Access, Block, Function, Loop, Op, Value, applied, constant, filler
from adjoin.compiler.ir.rewrite import Rewriter

ROWS = 4
MOST_STREAMS = 3  # matrices in a pass: each takes a register for each row
MOST_OPS = 80  # with more, arithmetic sets the pace and not memory
FEWEST_TRIPS = 16  # of a loop whose length is a constant


def block_rows(function: Function) -> Function:
    products = [op for op in function.body.walk() if isinstance(op, Loop) and _is_product(op)]
    if not products:
        return function
    memory, uses = Memory(function), users(function)
    summing = (loop for loop in products if all(reduction(loop, k, uses) == "add" for k in range(len(loop.results))))
    chosen = {loop for loop in summing if commutes(loop, memory)}
    return _Blocks(chosen).run(function) if chosen else function


def _is_product(outer: Loop) -> bool:
    """Whether a pass multiplies the rows of a matrix, and adds up the terms of a row or of a column."""
    inner = along_rows(outer)
    if (
        not inner
        or not has_vector(outer, inner)
        or not 0 < max(len(matrices(outer, [x])) for x in inner) <= MOST_STREAMS
    ):
        return False
    if len(list(outer.walk())) > MOST_OPS:
        return False
    if any(0 < ((affine(x.stop) - affine(x.start)).constant or 0) < FEWEST_TRIPS for x in (outer, *inner)):
        return False
    if any(isinstance(x.owner, Loop) for x in outer.block.outward()):  # the matrix is likely to be in the cache
        return False
    factors = (
        arg.op for x in inner for op in x.body.ops if op.results for arg in applied(op.result, "mul", "chain") or ()
    )
    return any(isinstance(op, Access) and len(op.indices) == 1 for op in factors)


class _Blocks(Rewriter):
    def __init__(self, chosen: set[Loop]) -> None:
        super().__init__()
        self.chosen = chosen

    def visit(self, op: Op) -> None:
        if not isinstance(op, Loop) or op not in self.chosen:
            return super().visit(op)
        b, start = self.b, affine(self[op.start])
        rows = [Rewriter(b) for _ in range(ROWS)]
        for row in rows:
            row.values = {value: self[value] for value in op.captures()}

        def block(index: Value, totals: list[Value]) -> list[Value]:
            index.name = "block"
            for k, row in enumerate(rows):
                row.values[op.index] = b.linear(start + affine(index) * ROWS + k)
                row.bind(op.body.params[1:], [filler(total.type) for total in totals] if k else totals)
            first, *others = self._side_by_side(op.body, rows)
            for parts in others:
                first = [b.apply("add", total, part) for total, part in zip(first, parts)]
            return first

        def carries(values: list[Value]) -> list[Carry]:
            return [self.carry(initial, param, new) for (initial, param, _, _), new in zip(op.carried(), values)]

        blocks = b.apply("floordiv", b.count(self[op.start], self[op.stop]), constant(ROWS))
        blocks.offer_name("blocks")
        totals = b.loop(0, blocks, carries(self.all(op.args[2:])), block)
        b.site = op.site
        rest = start + affine(blocks) * ROWS
        self.bind(op.results, b.loop(rest, self[op.stop], carries(totals), lambda i, x: self.enter(op.body, [i, *x])))

    def _side_by_side(self, block: Block, rows: list[Rewriter]) -> list[list[Value]]:
        """Copies each operation for every row, and gives what the block yields for each."""
        for op in block.ops:
            if isinstance(op, Loop):
                self._shared_loop(op, rows)
            else:
                for row in rows:
                    row.step(op)
        return [row.all(block.yields) for row in rows]

    def _shared_loop(self, loop: Loop, rows: list[Rewriter]) -> None:
        count = len(loop.results)

        def body(index: Value, values: list[Value]) -> list[Value]:
            for k, row in enumerate(rows):
                row.bind(loop.body.params, [index, *values[k * count : (k + 1) * count]])
            return [value for values in self._side_by_side(loop.body, rows) for value in values]

        self.b.site = loop.site
        carries = [row.carry(initial, param) for row in rows for initial, param, _, _ in loop.carried()]
        results = self.b.loop(self[loop.start], self[loop.stop], carries, body)
        for k, row in enumerate(rows):
            row.bind(loop.results, results[k * count : (k + 1) * count])

"""Stores a matrix transposed if the deepest loops that use it walk only along its columns, as in `q[:, k] @ v`.

Assumes a derivative whose loops no pass will reorder again. Only a matrix that the function makes is changed, and only
if it is used element by element, or returned.
"""

from adjoin.compiler.analysis.matrix_passes import moves_with
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import Access, Alloc, Const, Function, Loop, Op, Pullback
from adjoin.compiler.ir.rewrite import Rewriter

FEWEST_LOOPS = 3  # in two, a matrix is passed over once, and to turn it would cost as much


def store_by_columns(function: Function) -> Function:
    matrices = [op for op in function.body.walk() if isinstance(op, Alloc) and len(op.args) == 2]
    uses = users(function) if matrices else {}
    sized = (op for op in matrices if not any(isinstance(extent, Const) for extent in op.args))
    turned = {op for op in sized if _is_walked_by_columns(uses.get(op.result, []))}
    return _Turn(turned).run(function) if turned else function


def _is_walked_by_columns(uses: list[Op | None]) -> bool:
    if not all(use is None or isinstance(use, (Access, Pullback)) for use in uses):
        return False
    walks = []  # for each access that moves in an innermost loop: how deep that is, and whether it keeps its column
    for use in uses:
        loops = [x.owner for x in use.block.outward() if isinstance(x.owner, Loop)] if use else []
        if isinstance(use, Access) and loops and not any(op.repeats for op in loops[0].body.walk()):
            if moves_with(use, loops[0]):
                walks.append((len(loops), not any(map(loops[0].body.defines, affine(use.indices[1]).atoms))))
            elif any(map(loops[0].body.defines, use.indices)):
                walks.append((len(loops), False))
    deepest = max((depth for depth, _ in walks), default=0)
    return deepest >= FEWEST_LOOPS and all(is_column for depth, is_column in walks if depth == deepest)


class _Turn(Rewriter):
    def __init__(self, turned: set[Alloc]) -> None:
        super().__init__()
        self.turned = turned

    def visit(self, op: Op) -> None:
        if not isinstance(op, Alloc) or op not in self.turned:
            return super().visit(op)
        shape = self.all(op.args)
        array = self.b.alloc(shape[::-1], op.result.type.dtype, op.zeroed, op.tape)
        array.name = op.result.name and type(op.result.name)(f"{op.result.name}_T")
        self.bind(op.results, [self.b.view(array, [0, 0], shape, [[0, 1], [1, 0]])])

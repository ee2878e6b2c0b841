"""Recognises passes over a matrix: a loop over its rows, around plain loops along a row."""

from collections.abc import Iterator

from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.nodes import Access, If, Linear, Loop, Op, Scalar, Value
from adjoin.compiler.ir.primitives import COSTLY, PRIMITIVES

ELEMENTARY = "exp", "log", "tanh", "sech2", "sin", "cos", "expit"  # `runtime/maths/elementary.py` has vector versions
MOST_OPS = 400  # enough for a batch of directions


def only_computes(region: Op) -> bool:
    """Whether it only computes numbers, and reads and writes elements, in any loops and branches."""
    return all(
        isinstance(op, (Scalar, Linear, Access, If, Loop)) and not any(result.type.is_array for result in op.results)
        for op in region.walk()
    )


def is_plain(op: Op) -> bool:
    """Whether this is a short forward loop that only computes."""
    if not isinstance(op, Loop) or len(ops := list(op.walk())) > MOST_OPS:
        return False
    if any(isinstance(each, Loop) and (each.exits or each.reverse or each.role) for each in ops):
        return False
    return only_computes(op)


def is_cheap(loop: Loop) -> bool:
    """Whether a loop has nothing but quick arithmetic, with no branch."""
    return not any(op.blocks or isinstance(op, Scalar) and PRIMITIVES[op.name].cost >= COSTLY for op in loop.body.ops)


def is_elementwise(loop: Loop) -> bool:
    """Whether a loop works on the elements at its index alone, with what vector instructions can do."""

    def fits(op: Op) -> bool:
        if isinstance(op, Access):
            return op.indices[-1:] == [loop.index] and not any(map(loop.body.defines, op.indices[:-1]))
        if isinstance(op, Scalar):
            is_real = not any(x.type.is_complex for x in (op.result, *op.args))
            return is_real and (PRIMITIVES[op.name].cost < COSTLY or op.name in ELEMENTARY)
        return isinstance(op, Linear)

    return all(map(fits, loop.body.ops)) and is_plain(loop)


def along_rows(op: Op) -> list[Loop]:
    """The inner loops, if this is a pass over a matrix."""
    if not isinstance(op, Loop) or not any(isinstance(each, Loop) for each in op.body.ops) or not is_plain(op):
        return []
    inner = [each for each in op.body.walk() if isinstance(each, Loop)]
    is_rectangle = not any(op.body.defines(bound) for loop in inner for bound in (loop.start, loop.stop))
    return inner if is_rectangle and all(loop.block is op.body and is_cheap(loop) for loop in inner) else []


def moves_with(access: Access, loop: Loop) -> bool:
    return any(affine(index).coefficient(loop.index) for index in access.indices)


def _moving(loop: Loop) -> Iterator[Access]:
    return (op for op in loop.body.ops if isinstance(op, Access) and moves_with(op, loop))


def matrices(outer: Loop, inner: list[Loop]) -> set[Value]:
    return {op.array for loop in inner for op in _moving(loop) if moves_with(op, outer)}


def has_vector(outer: Loop, inner: list[Loop]) -> bool:
    """Whether each row meets the same vector, as in a product."""
    accesses = (op for loop in inner for op in _moving(loop))
    atoms = ((op, [atom for index in op.indices for atom in affine(index).atoms]) for op in accesses)
    return any(all(atom is op.block.params[0] or not outer.body.defines(atom) for atom in each) for op, each in atoms)

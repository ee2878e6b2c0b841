"""Unrolls short loops, and turns small arrays into scalars.

Assumes that no Map is left. Afterwards no array of a few elements remains whose every index is a constant.
"""

import math
from collections.abc import Sequence

from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Carry
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import (
    Access,
    Alloc,
    Block,
    Const,
    Description,
    Function,
    If,
    Linear,
    Load,
    Loop,
    Op,
    Role,
    Store,
    Value,
    filler,
)
from adjoin.compiler.ir.rewrite import Rewriter

MOST_ELEMENTS = 16
ALWAYS_UNROLLED = 4  # longer loops are unrolled only for the sake of a small array
MOST_TRIPS = 8  # beyond these, a loop's own cost is small beside that of compiling and reading its copies
MOST_UNROLLED_OPS = 250
Cell = tuple[Value, ...]  # an array, then constant indices


def unroll(function: Function) -> Function:
    loops = (op for op in function.body.walk() if isinstance(op, Loop))
    is_wanted = any((affine(loop.stop) - affine(loop.start)).constant is not None for loop in loops)
    return _Unroll().run(function) if is_wanted else function


def scalarise(function: Function) -> Function:
    arrays = {
        array for array, uses in users(function).items() if _is_small(array) and all(_fixed(array, u) for u in uses)
    }
    return _Scalarise(arrays).run(function) if arrays else function


def _is_small(array: Value) -> bool:
    if not isinstance(array.op, Alloc) or array.type.dtype != array.type.element.dtype:
        return False
    extents = [affine(extent).constant for extent in array.shape]
    return None not in extents and math.prod(extent or 0 for extent in extents) <= MOST_ELEMENTS


def _fixed(array: Value, use: Op | None) -> bool:
    if not isinstance(use, Access) or not all(isinstance(index, Const) for index in use.indices):
        return False
    owners = (block.owner for block in use.block.outward() if block.depth > array.block.depth)
    return all(isinstance(owner, (Loop, If)) for owner in owners)


def _unrolled_size(op: Op) -> float:
    """How many operations are left of `op` once it is unrolled: infinite if it stays a loop."""
    size = sum(_unrolled_size(each) for block in op.blocks for each in block.ops)
    if not op.repeats:
        return size + (not isinstance(op, Linear))
    trips = (affine(op.stop) - affine(op.start)).constant if isinstance(op, Loop) and not op.exits else None
    if (
        trips is None
        or getattr(op, "role", None) not in (None, Role.LANES)
        or trips > MOST_TRIPS
        or trips * size > MOST_UNROLLED_OPS
    ):
        return math.inf
    pays = trips <= ALWAYS_UNROLLED or any(isinstance(each, Access) and _is_small(each.array) for each in op.walk())
    return trips * size if pays else math.inf


class _Unroll(Rewriter):
    def visit(self, op: Op) -> None:
        if not isinstance(op, Loop) or _unrolled_size(op) == math.inf:
            return super().visit(op)
        values, steps = self.all(op.args[2:]), range((affine(op.stop) - affine(op.start)).offset)
        start = affine(self[op.start])
        for step in reversed(steps) if op.reverse else steps:
            self.values[op.index] = self.b.linear(start + step)
            self.bind(op.body.params[1:], values)
            values = self.block(op.body)
        self.bind(op.results, values)


class _Scalarise(Rewriter):
    def __init__(self, arrays: set[Value]) -> None:
        super().__init__()
        self.arrays = arrays
        self.cells: dict[Cell, Value] = {}

    def read(self, cell: Cell) -> Value:
        return self.cells.get(cell, filler(cell[0].type.element))

    def write(self, cells: Sequence[Cell], values: Sequence[Value]) -> None:
        for cell, value in zip(cells, values, strict=True):
            self.cells[cell] = value
            value.offer_name(_name(cell))

    def visit(self, op: Op) -> None:
        if isinstance(op, Alloc) and op.result in self.arrays:
            return
        if isinstance(op, Access) and op.array in self.arrays:
            cell = op.array, *op.indices
            if isinstance(op, Load):
                self.bind(op.results, [self.read(cell)])
            elif isinstance(op, Store):
                self.write([cell], [self.b.apply("add", self.read(cell), self[op.value]) if op.add else self[op.value]])
            return
        stores = (each for each in op.walk() if isinstance(each, Store) and each.array in self.arrays)
        outer = (store for store in stores if store.array.block.depth <= op.block.depth)
        cells = list(dict.fromkeys((store.array, *store.indices) for store in outer))
        if not cells:
            return super().visit(op)
        results = self._loop(op, cells) if isinstance(op, Loop) else self._branch(op, cells)
        self.bind(op.results, results[: len(op.results)])
        self.write(cells, results[len(op.results) :])

    def _loop(self, op: Loop, cells: list[Cell]) -> list[Value]:
        def body(values: list[Value]) -> list[Value]:
            self.write(cells, values)
            self.block(op.body)
            return [self.read(cell) for cell in cells]

        kind, op.parallel = op.parallel, False  # what was an element of an array is now carried
        carries = [Carry(self.read(cell), cell[0].type.element, _name(cell)) for cell in cells]
        results, op.parallel = self.loop(op, extra=carries, around=body), kind
        return results

    def _branch(self, op: Op, cells: list[Cell]) -> list[Value]:
        def arm(block: Block) -> list[Value]:
            self.write(cells, before)
            return [*self.block(block), *(self.read(cell) for cell in cells)]

        before = [self.read(cell) for cell in cells]
        return self.b.branch(self[op.args[0]], lambda: arm(op.body), lambda: arm(op.blocks[1]))


def _name(cell: Cell) -> str:
    text = "_".join([cell[0].name, *map(repr, cell[1:])]) if cell[0].name else ""
    return text if cell[0].is_named else Description(text)

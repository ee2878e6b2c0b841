"""Makes a function of a block, and puts a function's operations back where a builder is."""

import copy
from collections.abc import Sequence

from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import (
    Alloc,
    Block,
    Const,
    Dim,
    Function,
    Label,
    Linear,
    Op,
    Recursion,
    Reshape,
    Value,
    View,
)
from adjoin.compiler.ir.rewrite import Rewriter, equate

REBUILT = Linear, View, Reshape  # so that the function knows how its extents relate, and which arrays are one


def stand_in(b: Builder, like: Value, name: str = "") -> Value:
    """A new parameter of the builder's block, with the shape of `like`."""
    param = Value(like.type.dense, b.block, name=name or like.name)
    param.shape = like.shape
    b.block.params.append(param)
    return param


def extract(block: Block, name: str = "") -> tuple[Function, list[Value]]:
    """The function takes the block's parameters, and then the values from outside that are returned with it."""
    outer: dict[Value, None] = {}

    def note(value: Value) -> None:
        if 0 <= value.block.depth < block.depth and value not in outer:
            outer[value] = None
            for each in value.op.args if value.op and isinstance(value.op, REBUILT) else value.shape:
                note(each)

    for value in (*(x for op in block.walk() for x in op.operands()), *block.yields):
        note(value)
    for extent in (extent for param in block.params for extent in param.shape):
        note(extent)
    roots = [value for value in outer if not isinstance(value.op, REBUILT)]
    copier, captured = Rewriter(Builder(name)), list[Value]()
    for value in (*block.params, *sorted(roots, key=lambda value: not value.type.is_array)):
        if value not in copier.values:
            copier.bind([value], [copier.b.param(value.type)])
            if value.block is not block:
                captured.append(value)
            for old, new in zip(value.shape, copier[value].shape):
                if not isinstance(old, Const) and not isinstance(old.op, Linear):
                    copier.values.setdefault(old, new)

    def rebuilt(value: Value) -> Value:
        if value.op and isinstance(value.op, REBUILT) and value not in copier.values:
            copier.bind([value], copier.copy(value.op, [rebuilt(arg) for arg in value.op.args]))
        return copier[value]

    for array in (*block.params, *captured):
        for axis, extent in enumerate(array.shape):
            equate(copier.b, copier[array], axis, rebuilt(extent))
    for value in outer:
        rebuilt(value)
    copier.b.block.yields = copier.block(block)
    return copier.b.function, captured


class Inliner(Rewriter):
    """Each copy has labels of its own. Which arrays must live on the tape is settled again by the back end."""

    def __init__(self, builder: Builder, labels: dict[Label, Label] | None = None) -> None:
        super().__init__(builder)
        self.labels = {} if labels is None else labels

    def call(self, block: Block, args: Sequence[Value]) -> list[Value]:
        site, results = self.b.site, self.enter(block, args)
        self.b.site = site
        return results

    def copy(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if isinstance(op, Dim):
            return [args[0].shape[op.axis]]
        if isinstance(op, Alloc):
            return [self.b.alloc(args, op.result.type.dtype, op.zeroed)]
        if isinstance(label := getattr(op, "label", None), Label):
            if isinstance(op, Recursion) or label not in self.labels:
                self.labels[label] = Label(label.name)
            op = copy.copy(op)
            vars(op)["label"] = self.labels[label]
        return super().copy(op, args)

"""Makes a function of a block, and puts a function's operations back where a builder is."""

import copy
from collections.abc import Callable, Sequence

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


def stand_in(b: Builder, like: Value, name: str = "") -> Value:
    """A new parameter of the builder's block, with the shape of `like`."""
    param = Value(like.type.dense, b.block, name=name or like.name)
    param.shape = like.shape
    b.block.params.append(param)
    return param


def _is_linear_or_a_view(op: Op | None) -> bool:
    return isinstance(op, (Linear, View, Reshape))


def extract(
    block: Block, name: str = "", is_rebuilt: Callable[[Op | None], bool] = _is_linear_or_a_view
) -> tuple[Function, list[Value]]:
    """The function takes the block's parameters, and then the values from outside that are returned with it.

    It computes again what `is_rebuilt`, so that it knows how its extents relate, and which arrays are one.
    """
    outer: dict[Value, None] = {}

    def note(value: Value) -> None:
        if 0 <= value.block.depth < block.depth and value not in outer:
            outer[value] = None
            for each in value.op.args if value.op and is_rebuilt(value.op) else value.shape:
                note(each)

    for value in (*(x for op in block.walk() for x in op.operands()), *block.yields):
        note(value)
    for extent in (extent for param in block.params for extent in param.shape):
        note(extent)
    roots = sorted((x for x in outer if not is_rebuilt(x.op)), key=lambda value: not value.type.is_array)
    copier = Rewriter(Builder(name))
    given = receive(copier, [*block.params, *roots], [x for x in outer if is_rebuilt(x.op)])
    copier.b.block.yields = copier.block(block)
    return copier.b.function, given[len(block.params) :]


def receive(copier: Rewriter, roots: Sequence[Value], derived: Sequence[Value]) -> list[Value]:
    """Binds the roots in a new function, and computes there what is `derived` from them.

    Gives the roots that became its parameters: all but the extents of the arrays among them.
    """
    extents, is_derived = {extent for root in roots for extent in root.shape}, set(derived)
    given = [root for root in roots if root not in extents]
    for value in given:
        copier.bind([value], [copier.b.param(value.type)])
        for old, new in zip(value.shape, copier[value].shape):
            if not isinstance(old, Const) and old not in is_derived:
                copier.values.setdefault(old, new)

    def rebuilt(value: Value) -> Value:
        if value.op and value in is_derived and value not in copier.values:
            copier.bind([value], copier.copy(value.op, [rebuilt(arg) for arg in value.op.args]))
        return copier[value]

    for array in given:
        for axis, extent in enumerate(array.shape):
            equate(copier.b, copier[array], axis, rebuilt(extent))
    for value in derived:
        rebuilt(value)
    return given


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

"""The base of every pass: copies a function through a Builder, one operation at a time."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence

from adjoin.compiler.base.errors import Located, Site
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.builder import Builder, Carry
from adjoin.compiler.ir.nodes import (
    Alloc,
    Block,
    Check,
    Dim,
    Function,
    If,
    Linear,
    Load,
    Loop,
    Map,
    Op,
    Reshape,
    Scalar,
    Store,
    Value,
    View,
)
from adjoin.compiler.ir.subroutines import Enter, Leave
from adjoin.compiler.ir.types import INT, Type


class Rewriter:
    """`self[old]` is the new value for an old one. A value that was not copied stands for itself."""

    keeps_marks = False  # of the calls that were inlined

    def __init__(self, builder: Builder | None = None) -> None:
        self.b = builder or Builder()
        self.values: dict[Value, Value] = {}
        self._entered: list[tuple[tuple[int, int], Enter, list[Value]]] = []

    def __getitem__(self, value: Value) -> Value:
        return self.values.get(value, value)

    def all(self, values: Iterable[Value]) -> list[Value]:
        return [self.values.get(value, value) for value in values]

    def form(self, form: Affine) -> Affine:
        return sum((affine(self[atom]) * factor for atom, factor in form.terms), Affine((), form.offset))

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        for before, after in zip(old, new, strict=True):
            self.values[before] = after
            if before.name:
                after.offer_name(before.name)

    def run(self, function: Function) -> Function:
        self.b.function.name, self.b.function.observed = function.name, function.observed
        self.bind(function.body.params, self.parameters(function.body))
        ops = function.body.ops
        opening = max((k + 1 for k, op in enumerate(ops) if isinstance(op, Dim) and len(op.args) == 2), default=0)
        for op in ops[:opening]:
            self.step(op)
        self.begin(function)
        self.b.block.yields = self.rest(function.body, opening)
        return self.b.function

    def parameters(self, block: Block) -> list[Value]:
        return [self.b.param(param.type) for param in block.params]

    def rest(self, block: Block, start: int) -> list[Value]:
        """Copy a function's operations from this position on, and give its results."""
        for op in block.ops[start:]:
            self.step(op)
        return self.all(block.yields)

    def begin(self, function: Function) -> None:
        """Called once the inputs are bound, and what is known of their extents is."""

    def block(self, block: Block) -> list[Value]:
        """Copy a block's operations to where the builder is. Its parameters must be bound."""
        for op in block.ops:
            self.step(op)
        return self.all(block.yields)

    def step(self, op: Op) -> None:
        self.b.site = op.site
        self.visit(op)

    def visit(self, op: Op) -> None:
        """What passes override. It binds the operation's results."""
        self.bind(op.results, self.copy(op, self.all(op.args)))

    def copy(self, op: Op, args: list[Value]) -> Sequence[Value]:
        b = self.b
        match op:
            case Scalar():
                return [b.apply(op.name, *args, type=op.results[0].type)]
            case Linear():
                form = Affine((), op.offset)
                for arg, factor in zip(args, op.coefficients):
                    form += affine(arg) * factor
                return [b.linear(form)]
            case Load():
                return [b.load(args[0], args[1:])]
            case Store():
                b.store(args[0], args[1:-1], args[-1], op.add)
                return []
            case Dim():
                if len(args) == 2:
                    equate(b, args[0], op.axis, args[1])
                return [args[0].shape[op.axis]]
            case Alloc():
                return [b.alloc(args, op.result.type.dtype, op.zeroed, op.tape)]
            case View():
                split = len(args) - len(op.moves)
                return [b.view(args[0], args[1:split], args[split:], op.moves)]
            case Reshape():
                return [b.reshape(args[0], args[1:])]
            case Check():
                b.check(args, op.error, op.message)
                return []
            case Map():
                return [b.map(args, lambda index: self.enter(op.body, index)[0], op.result.type.dtype)]
            case If():
                return self.signed(op, b.branch(args[0], lambda: self.block(op.body), lambda: self.block(op.blocks[1])))
            case Loop():
                return self.loop(op)
            case Enter():
                self._entered += [(b.mark(), copy.copy(op), args)] if self.keeps_marks else []
                return []
            case Leave():
                if self._entered:
                    b.end_call(*self._entered.pop())
                return []
        types = [result.type for result in op.results]
        if op.blocks:
            return self.region(op, args, op.body.params, types, lambda params: self.enter(op.body, params))
        return [b.measure(result) for result in b.add(copy.copy(op), args, types).results]

    def enter(self, block: Block, params: Sequence[Value]) -> list[Value]:
        self.bind(block.params, params)
        return self.block(block)

    def signed(self, op: Op, results: list[Value]) -> list[Value]:
        """Keep what `optimise.signs` found out about a branch's results."""
        for old, new in zip(op.results, results):
            if old.facts and isinstance(new.op, If) and not new.facts:
                new.facts = (affine(new),)
        return results

    def region(
        self,
        op: Op,
        args: Sequence[Value],
        params: Sequence[Value],
        types: Sequence[Type],
        body: Callable[[list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """Add an operation like `op`, whose one block has parameters like `params`."""
        with self.b.inside(repeats=True) as block:
            block.yields = list(body([self.b.param(param.type, param.name) for param in params]))
        return [self.b.measure(result) for result in self.b.add(copy.copy(op), args, types, [block]).results]

    def carry(self, initial: Value, param: Value, new: Value | None = None, name: str = "") -> Carry:
        """How to carry `new`, by default the copy of `initial`, in the way that `param` was carried."""
        varying = [axis for axis, extent in enumerate(param.shape) if extent.block is param.block]
        return Carry(
            new or self[initial], param.type, name or param.name, varying, param.type is INT and bool(param.facts)
        )

    def loop(
        self,
        op: Loop,
        kept: Callable[[Value], bool] = lambda param: True,
        extra: Sequence[Carry | Value] = (),
        around: Callable[[list[Value]], Sequence[Value]] | None = None,
    ) -> list[Value]:
        """Copy a loop, and give its results followed by those of `extra`.

        Only `kept` parameters are carried. `around(extra values)` copies the body, and gives their next values.
        """
        changing = [
            (initial, param, following)
            for initial, param, following, _ in op.carried()
            if kept(param) and following is not param and following is not initial
        ]
        self.bind(op.body.params[1:], self.all(op.args[2:]))

        def body(index: Value, values: list[Value]) -> list[Value]:
            self.bind([op.index, *(param for _, param, _ in changing)], [index, *values[: len(changing)]])
            if around is None:
                self.block(op.body)
            more = around(values[len(changing) :]) if around else ()
            return [*self.all(each for _, _, each in changing), *more, *self.all(op.body.yields[len(op.results) :])]

        carries = [*(self.carry(initial, param) for initial, param, _ in changing), *extra]
        results = self.b.loop(self[op.start], self[op.stop], carries, body, op)
        final = dict(zip((param for _, param, _ in changing), results))
        return [final.get(param, self[initial]) for initial, param, _, _ in op.carried()] + results[len(changing) :]


class Relocator(Rewriter):
    """Gives each operation, and each message that names a line, the site that `moved` makes of its own."""

    def __init__(self, builder: Builder, moved: Callable[[Site | None], Site | None]) -> None:
        super().__init__(builder)
        self.moved = functools.cache(moved)

    def step(self, op: Op) -> None:
        self.b.site = self.moved(op.site)
        self.visit(op)

    def copy(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if isinstance(op, Check) and isinstance(op.message, Located):
            op = Check(op.error, op.message.at(self.moved(op.message.site)))
        return super().copy(op, args)


def equate(b: Builder, array: Value, axis: int, extent: Value) -> None:
    """Record that an input's extent is `extent`."""
    if array.shape[axis] is not extent:
        b.add(Dim(axis), [array, extent], [INT])
        array.shape = (*array.shape[:axis], extent, *array.shape[axis + 1 :])

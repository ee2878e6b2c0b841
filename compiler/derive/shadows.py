"""Copies a function with companions beside each chosen value, handed on by control flow wherever the value is.

An array's companions are its shadows: the same views are taken of all, so they alias alike.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from adjoin.compiler.ir.builder import Carry
from adjoin.compiler.ir.nodes import (
    Alloc,
    Block,
    Box,
    Check,
    Const,
    Description,
    Dim,
    Function,
    If,
    Label,
    Linear,
    Loop,
    Mark,
    Op,
    Recur,
    Recursion,
    Release,
    Reshape,
    Rewind,
    Unbox,
    Value,
    View,
    filler,
)
from adjoin.compiler.ir.rewrite import Rewriter

# The operations that compute no real number, and so need no rule. A shadow goes wherever its array does.
INERT = Linear, Dim, Check, View, Reshape, Box, Unbox, Rewind, Mark, Release
Rule = TypeVar("Rule")


def rule_for(rules: Mapping[type[Op], Rule], op: Op) -> Rule:
    """An operation that no table lists is a fault of the compiler: it must not go without a derivative in silence."""
    if type(op) not in rules:
        raise NotImplementedError(f"there is no derivative rule for {type(op).__name__}")
    return rules[type(op)]


def derivative_name(value: Value, order: int = 1) -> str:
    text = f"d{order if order > 1 else ''}_{value.name}" if value.name else ""
    return text if value.is_named else Description(text)


class Shadowing(Rewriter):
    """`self.companions` has `count` new values for each old one for which `chosen` holds."""

    def __init__(self, chosen: Callable[[Value], bool], count: int = 1) -> None:
        super().__init__()
        self.chosen, self.count = chosen, count
        self.companions: dict[Value, list[Value]] = {}
        self._calls: dict[Label, tuple[list[int], list[int]]] = {}

    def beside(self, value: Value) -> list[Value]:
        return self.companions.get(value) or [filler(value.type)] * self.count

    def accompany(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        """`new` has the companions of the first old value, then those of the second, and so on."""
        assert len(new) == len(old) * self.count
        for position, value in enumerate(old):
            self.companions[value] = list(new[position * self.count :][: self.count])
            for order, companion in enumerate(self.companions[value], 1):
                companion.offer_name(derivative_name(value, order))

    def begin(self, function: Function) -> None:
        """Arrays that came without a shadow get a hidden one."""
        for param in function.body.params:
            if param.type.is_array and self.chosen(param) and param not in self.companions:
                shape, dtype = self[param].shape, param.type.dtype
                self.accompany([param], [self.b.alloc(shape, dtype, zeroed=True) for _ in range(self.count)])

    def _each(self, values: Sequence[Value], positions: list[int]) -> list[Value]:
        """The values, and then the chosen ones again for each companion."""
        return [*values, *(values[k] for k in positions for _ in range(self.count))]

    def _positions(self, values: Sequence[Value]) -> list[int]:
        return [k for k, value in enumerate(values) if self.chosen(value)]

    def _companions(self, values: Sequence[Value], positions: list[int]) -> list[Value]:
        return [each for k in positions for each in self.beside(values[k])]

    def visit(self, op: Op) -> None:
        if isinstance(op, Box):
            args = [*self.all(op.args), *self._companions(op.args, self._positions(op.args))]
            return self.bind(op.results, self.b.add(Box(op.label), args, [op.result.type]).results)
        if not isinstance(op, (If, Loop, Recursion, Recur, Unbox)):
            super().visit(op)
            if isinstance(op, Alloc) and self.chosen(op.result):
                self.accompany(op.results, [self.allocate(op) for _ in range(self.count)])
            elif isinstance(op, (View, Reshape)) and self.chosen(op.result):
                self.accompany(op.results, [self._view(op, base) for base in self.beside(op.args[0])])
            return
        if isinstance(op, Loop):
            positions = self._positions(op.body.params[1:])
            results = self._loop(op, positions)
        elif isinstance(op, If):
            positions = self._positions(op.results)
            first, second = (lambda block=block: self._finish(block, positions) for block in op.blocks)
            results = self.signed(op, self.b.branch(self[op.args[0]], first, second))
        elif isinstance(op, Unbox):
            positions = self._positions(op.results)
            types = [result.type for result in self._each(op.results, positions)]
            results = [self.b.measure(each) for each in self.b.add(Unbox(op.label), self.all(op.args), types).results]
        else:
            results = self._call(op)
            positions = self._calls[op.label][1]
        self.bind(op.results, results[: len(op.results)])
        self.accompany([op.results[k] for k in positions], results[len(op.results) :])

    def allocate(self, op: Alloc) -> Value:
        return self.b.alloc(self.all(op.args), op.result.type.dtype, op.zeroed, op.tape)

    def _view(self, op: Op, base: Value) -> Value:
        return filler(op.result.type) if isinstance(base, Const) else self.copy(op, [base, *self.all(op.args[1:])])[0]

    def _finish(self, block: Block, positions: list[int]) -> list[Value]:
        return [*self.block(block), *self._companions(block.yields, positions)]

    def _loop(self, op: Loop, positions: list[int]) -> list[Value]:
        initial, params = [op.args[2 + k] for k in positions], [op.body.params[1 + k] for k in positions]

        def body(values: list[Value]) -> list[Value]:
            self.accompany(params, values)
            self.block(op.body)
            return self._companions(op.body.yields, positions)

        carries: list[Carry | Value] = [
            self.carry(first, param, companion, derivative_name(param, order))
            for first, param in zip(initial, params)
            for order, companion in enumerate(self.beside(first), 1)
        ]
        return self.loop(op, extra=carries, around=body)

    def _call(self, op: Recursion | Recur) -> list[Value]:
        if isinstance(op, Recursion):
            self._calls[op.label] = self._positions(op.body.params), self._positions(op.body.yields)
        given, returned = self._calls[op.label]
        args = [*self.all(op.args), *self._companions(op.args, given)]
        types = [result.type for result in self._each(op.results, returned)]
        if isinstance(op, Recur):
            return [self.b.measure(result) for result in self.b.add(Recur(op.label), args, types).results]
        params = op.body.params

        def body(values: list[Value]) -> list[Value]:
            self.bind(params, values[: len(params)])
            for value in values[len(params) :]:
                value.name = ""
            self.accompany([params[k] for k in given], values[len(params) :])
            return self._finish(op.body, returned)

        return self.region(op, args, self._each(params, given), types, body)

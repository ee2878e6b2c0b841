"""The Taylor coefficients of a scalar operation's result, from those of its arguments, in O(order²) operations.

Coefficient k is the derivative of order k over k!. Products, quotients, roots and powers have recurrences of their own.
Any other z = f(x) integrates z' = f'(x) x', where f' comes from the table of partials and is expanded in its turn.
"""

import functools
from collections.abc import Iterable, Sequence

from adjoin.compiler.derive.partials import partial
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import Const, Scalar, Value, constant, filler
from adjoin.compiler.ir.types import Type


def coefficients(b: Builder, op: Scalar, args: Sequence[Sequence[Value]], result: Value) -> list[Value]:
    """Coefficients 1 and up. `args` has each argument's from 0 up, and `result` is coefficient 0."""

    def expand(at_zero: bool = False) -> list[Value]:
        series = _Series(b, at_zero)
        symbols = {tuple(each): series.symbol(each) for each in args}
        z = series.formulas.add(Scalar(op.name), [symbols[tuple(each)] for each in args], [result.type]).result
        series.formulas.share(z)
        series.known[z] = [result]
        return [series.at(z, k) for k in range(1, len(args[0]))]

    if op.name != "pow" or len(args[0]) <= 2:
        return expand()
    # The recurrence for a power divides by its base. At zero the exponent is lowered instead, once for each order.
    return b.branch(b.apply("eq", args[0][0], filler(result.type)), lambda: expand(at_zero=True), expand)


class _Series:
    """Expands `formulas` on demand. They are in symbols, so that no simplification looks behind an argument."""

    def __init__(self, b: Builder, at_zero: bool) -> None:
        self.b, self.at_zero, self.formulas = b, at_zero, Builder()
        self.formulas.site = b.site
        self.known: dict[Value, list[Value]] = {}

    def symbol(self, terms: Sequence[Value]) -> Value:
        if isinstance(terms[0], Const) and all(map(_is_zero, terms[1:])):
            return terms[0]
        symbol = self.formulas.param(terms[0].type)
        self.known[symbol] = list(terms)
        return symbol

    def at(self, z: Value, k: int) -> Value:
        if isinstance(z, Const) or k and not z.type.inexact:
            return filler(z.type) if k else z
        terms = self.known.setdefault(z, [])
        while len(terms) <= k:
            assert isinstance(z.op, Scalar)
            terms.append(self._next(z.op, len(terms)))
        return terms[k]

    def _next(self, op: Scalar, k: int) -> Value:
        b, z, x, y = self.b, op.result, op.args[0], op.args[-1]
        if k == 0:
            return b.apply(op.name, *(self.at(arg, 0) for arg in op.args), type=z.type)
        if k > 1 and op.name == "powi" and isinstance(y, Const):
            # Products divide by nothing, so they are right at zero.
            return self.at(self.formulas.power(x if y.value > 0 else self._reciprocal(x), abs(y.value)), k)
        if k > 1 and op.name == "pow" and not self.at_zero:
            exponent = self.formulas.apply("mul", y, self.formulas.apply("log", x))
            terms = (b.apply("chain", self._slope(exponent, j), self.at(z, k - j)) for j in range(1, k + 1))
            return self._times(1 / k, self._sum(terms, z.type))
        moving = (n for n, arg in enumerate(op.args) if not all(_is_zero(self.at(arg, j + 1)) for j in range(k)))
        rules = [(op.args[n], rule) for n in moving if (rule := partial(self.formulas, op, n))]
        leading = [rule.forward(b, self.at(arg, k), [self.at(x, 0) for x in rule.factors]) for arg, rule in rules]
        if not rules or k == 1:
            rest: Value = filler(z.type)
        elif op.name in ("mul", "chain"):
            rest = self._inner(x, y, k)
        elif op.name == "div":
            rest = b.apply("neg", b.apply("chain", self._inner(y, z, k), self.at(self._reciprocal(y), 0)))
        elif op.name == "sqrt":
            rest = b.apply("neg", b.apply("chain", self._inner(z, z, k), self.at(rules[0][1].factors[0], 0)))
        else:
            lower = (
                rule.forward(b, self._slope(arg, j), [factor])
                for arg, rule in rules
                for j in range(1, k)
                if not _is_zero(self.at(arg, j)) and not _is_zero(factor := self.at(self._product(rule.factors), k - j))
            )
            rest = self._times(1 / k, self._sum(lower, z.type))
        return self._sum([*leading, rest], z.type)

    def _inner(self, x: Value, y: Value, k: int) -> Value:
        """Coefficient k of a product, less the two terms that have a coefficient 0."""

        def terms(places: Iterable[int]) -> Value:
            pairs = ((self.at(x, j), self.at(y, k - j)) for j in places)
            return self._sum((self.b.apply("chain", *pair) for pair in pairs if not any(map(_is_zero, pair))), x.type)

        if x is not y:
            return terms(range(1, k))
        return self.b.apply("add", self._times(2, terms(range(1, (k + 1) // 2))), terms([k // 2] if k % 2 == 0 else []))

    def _product(self, factors: Sequence[Value]) -> Value:
        return functools.reduce(functools.partial(self.formulas.apply, "chain"), factors)

    def _reciprocal(self, x: Value) -> Value:
        return self.formulas.apply("div", constant(1, x.type), x)

    def _slope(self, x: Value, j: int) -> Value:
        """Coefficient j - 1 of the derivative of x."""
        return self._times(j, self.at(x, j))

    def _times(self, number: float, value: Value) -> Value:
        return self.b.apply("mul", constant(number, value.type), value)

    def _sum(self, terms: Iterable[Value], type: Type) -> Value:
        zero: Value = filler(type)
        return functools.reduce(functools.partial(self.b.apply, "add"), terms, zero)


def _is_zero(value: Value) -> bool:
    return isinstance(value, Const) and not value.value

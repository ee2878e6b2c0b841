"""The derivative of a scalar operation in one argument, as a linear map and its transpose.

The cotangent of a complex number z is dL/d(Re z) + i dL/d(Im z), so a holomorphic partial is conjugated in reverse.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import ZERO, Scalar, Value, filler
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.term import Term

Step = Callable[[Builder, Value, Value], Value]


@dataclass
class Partial:
    """A step takes a builder, a derivative and one of the `factors`, which are all that it needs of the operation."""

    step: Step
    transposed_step: Step
    factors: tuple[Value, ...] = (ZERO,)

    def forward(self, b: Builder, tangent: Value, factors: Iterable[Value]) -> Value:
        for factor in factors:
            tangent = self.step(b, tangent, factor)
        return tangent

    def reverse(self, b: Builder, cotangent: Value) -> Value:
        for factor in reversed(self.factors):
            cotangent = self.transposed_step(b, cotangent, factor)
        return cotangent


def partial(b: Builder, op: Scalar, position: int) -> Partial | None:
    """`b` computes the factor; the two maps may then be built elsewhere."""
    rule, args, result = PRIMITIVES[op.name].partials[position], op.args, op.result
    if rule is None:
        return None
    source, zero = args[position].type, filler(result.type.real)

    def joined(part: int) -> Step:
        return lambda b, d, _: b.apply("complex", *((zero, d) if part else (d, zero)))

    def split(part: int) -> Step:
        return lambda b, d, _: b.apply("imag" if part else "real", d)

    def chosen(b: Builder, d: Value, condition: Value) -> Value:
        return b.apply("select", condition, *[d, filler(result.type)][:: 1 if position == 1 else -1])

    def scaled(b: Builder, d: Value, factor: Value) -> Value:
        return b.apply("chain", d, factor)

    match op.name:
        case "cast":
            return Partial(lambda b, d, _: b.cast(d, result.type), lambda b, d, _: b.cast(d, source))
        case "select":
            return Partial(chosen, chosen, (args[0],))
        case "conj":
            return Partial(lambda b, d, _: b.apply("conj", d), lambda b, d, _: b.apply("conj", d))
        case "real" | "imag":
            return Partial(split(op.name == "imag"), joined(op.name == "imag"))
        case "complex":
            return Partial(joined(position), split(position))
    found = rule(*(Term(b, value) for value in (*args, result)))
    return Partial(
        scaled,
        lambda b, d, factor: scaled(b, d, b.apply("conj", factor) if source.is_complex else factor),
        tuple(map(Term(b, result).lift, found if isinstance(found, tuple) else [found])),
    )

"""The derivative of a scalar operation in one argument, as a linear map and its transpose.

The cotangent of a complex number z is dL/d(Re z) + i dL/d(Im z), so a holomorphic partial is conjugated in reverse.
"""

from collections.abc import Callable
from dataclasses import dataclass

from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import Scalar, Value, filler
from adjoin.compiler.rules.scalar import PRIMITIVES
from adjoin.compiler.rules.term import Term

Step = Callable[[Builder, Value], Value]


@dataclass
class Partial:
    forward: Step
    reverse: Step


def partial(b: Builder, op: Scalar, position: int, args: list[Value], result: Value) -> Partial | None:
    """`b` computes the factor from `args` and `result`; the two maps may then be built elsewhere."""
    rule = PRIMITIVES[op.name].partials[position]
    if rule is None:
        return None
    source, zero = args[position].type, filler(result.type.real)

    def both(step: Step) -> Partial:
        return Partial(step, step)

    def joined(part: int) -> Step:
        return lambda b, d: b.apply("complex", *((zero, d) if part else (d, zero)))

    def split(part: int) -> Step:
        return lambda b, d: b.apply("imag" if part else "real", d)

    match op.name:
        case "cast":
            return Partial(lambda b, d: b.cast(d, result.type), lambda b, d: b.cast(d, source))
        case "select":
            none = filler(result.type)
            return both(lambda b, d: b.apply("select", args[0], *((d, none) if position == 1 else (none, d))))
        case "conj":
            return both(lambda b, d: b.apply("conj", d))
        case "real" | "imag":
            return Partial(split(op.name == "imag"), joined(op.name == "imag"))
        case "complex":
            return Partial(joined(position), split(position))
    factor = Term(b, result).lift(rule(*(Term(b, value) for value in (*args, result))))
    return Partial(
        lambda b, d: b.apply("chain", d, factor),
        lambda b, d: b.apply("chain", d, b.apply("conj", factor) if source.is_complex else factor),
    )

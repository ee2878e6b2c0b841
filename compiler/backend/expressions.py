"""IR values as Python expressions.

Compiled or not, a float64 is a NumPy scalar wherever it could divide or be divided, so no arithmetic raises.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from adjoin.compiler.backend.module import Module
from adjoin.compiler.backend.variables import Variables
from adjoin.compiler.base.errors import refusal
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.nodes import (
    ZERO,
    Call,
    Const,
    Dim,
    Linear,
    Load,
    Op,
    Place,
    Reshape,
    Scalar,
    Value,
    View,
    applied,
    constant,
)
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.types import BOOL, COMPLEX, FLOAT, INT, Type
from adjoin.runtime.maths.overrides import available

CHOICE, OR, AND, NOT, COMPARISON, BIT_OR, BIT_XOR, BIT_AND, SUM, PRODUCT, SIGN, POWER, ATOM = range(13)
BINARY = {"or": OR, "and": AND, "|": BIT_OR, "^": BIT_XOR, "&": BIT_AND, "+": SUM, "-": SUM, "**": POWER}
BINARY |= dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), COMPARISON) | dict.fromkeys(("*", "/", "//", "%"), PRODUCT)
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
DEVICE_OPERATORS = {"pow": "power", "floordiv": "floor_divide", "mod": "remainder"}


class Text(NamedTuple):
    text: str
    level: int = ATOM

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


def tuple_text(items: Iterable[str]) -> str:
    items = list(items)
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


class Expressions:
    def __init__(self, module: Module, variables: Variables, exact: set[Op]) -> None:
        self.module, self.variables, self.exact = module, variables, exact

    def __call__(self, value: Value) -> str:
        """The value, to be assigned or passed."""
        return self.typed(value).text

    def all(self, values: Iterable[Value]) -> list[str]:
        return [self(value) for value in values]

    def typed(self, value: Value) -> Text:
        text = self.operand(value)
        bare = isinstance(value, Const) and value.type in (FLOAT, COMPLEX) and not self.module.compiled
        return self.call(f"np.{value.type}", text.text) if bare else text

    def operand(self, value: Value) -> Text:
        if isinstance(value, Const):
            return self.constant(value)
        if value.op is not None and self.variables.is_inline(value):
            return self.definition(value.op)
        return Text(self.variables[value])

    def call(self, function: str, *args: str) -> Text:
        return Text(f"{self.module.use(function)}({', '.join(args)})")

    def dtype(self, type: Type) -> list[str]:
        """The optional last argument of the functions that allocate."""
        return (
            []
            if type.dtype == FLOAT.dtype
            else [self.module.use("np.bool_" if type.dtype == bool else f"np.{type.dtype}")]
        )

    def constant(self, value: Const) -> Text:
        def real(number: float) -> str:
            if math.isfinite(number):
                return repr(number)
            if math.isnan(number):
                return self.module.use("np.nan")
            sign = "-" if number < 0 else ""
            return sign + self.module.use("np.inf")

        if value.type.is_array:
            return self.call("nothing", tuple_text(["0"] * len(value.shape)), *self.dtype(value.type))
        number = value.value
        if isinstance(number, complex):
            text = f"complex({real(number.real)}, {real(number.imag)})"
        else:
            text = real(number) if isinstance(number, float) else repr(number)
        if value.type not in (BOOL, INT, FLOAT, COMPLEX) or number == -(2**63):
            return self.call(f"np.{value.type}", text)
        return Text(text, SIGN if text.startswith("-") else ATOM)

    def element(self, array: Value, indices: Sequence[Value]) -> str:
        return f"{self.operand(array).at(ATOM)}[{', '.join(self.all(indices)) or '()'}]"

    def definition(self, op: Op) -> Text:
        match op:
            case Linear():
                return self.linear(affine(op.result))
            case Scalar():
                return self.scalar(op)
            case Load():
                return Text(self.element(op.array, op.indices))
            case Place():
                return Text(self.module.use(op.name))
            case Dim():
                return Text(f"{self.operand(op.args[0]).at(ATOM)}.shape[{op.axis}]")
            case Reshape():
                return self.call("reshape", self(op.args[0]), tuple_text(self.all(op.args[1:])))
            case View():
                return self.view(op)
        raise NotImplementedError(op)

    def linear(self, form: Affine) -> Text:
        terms = [(factor, self.operand(atom).at(PRODUCT + (abs(factor) > 1))) for atom, factor in reversed(form.terms)]
        if not self.module.compiled:
            # Python's integers would not wrap: not a large product, nor one that a loop multiplies again and again.
            wraps = [
                abs(k) >= 2**16 or abs(k) > 1 and atom in atom.block.params[1:] and atom.block.depth > 0
                for atom, k in reversed(form.terms)
            ]
            terms = [(k, self.call("np.int64", text).text if wrap else text) for (k, text), wrap in zip(terms, wraps)]
        parts = [(k > 0, text if abs(k) == 1 else f"{abs(k)} * {text}") for k, text in terms]
        if form.offset != 0 or not terms:
            parts.append((form.offset >= 0, str(abs(form.offset))))
        leader = next((part for part in parts if part[0]), parts[0])
        parts.remove(leader)
        text = leader[1] if leader[0] else f"-{leader[1]}"
        text += "".join(f" {'+' if plus else '-'} {term}" for plus, term in parts)
        return Text(text, SUM if parts else PRODUCT)

    def view(self, op: View) -> Text:
        """Slices where they will do: the view's axes are the base's, in order and with unit steps."""
        base, shape = op.args[0], op.result.shape
        axes = [move.index(1) if sorted(move) == [0] * (len(move) - 1) + [1] else -1 for move in op.moves]
        # An empty operand of BLAS may reach past its base, and to slice one Numba would load all of its tables.
        calls = (each for each in op.block.ops if isinstance(each, Call) and not each.callee.body)
        is_operand = not self.module.device and any(op.result in x.args for x in calls)
        if not axes or -1 in axes or axes != sorted(set(axes)) or is_operand:
            tuples = [self.all(op.origin), self.all(shape), *(map(str, move) for move in op.moves)]
            return self.call("view", self(base), *map(tuple_text, tuples))
        parts = self.all(op.origin)
        for axis, extent in zip(axes, shape):
            start = op.origin[axis]
            stop = self(extent) if start is ZERO else f"{parts[axis]} + {self.operand(extent).at(PRODUCT)}"
            parts[axis] = ":" if start is ZERO and extent is base.shape[axis] else f"{parts[axis]} : {stop}"
        while len(parts) > 1 and parts[-1] == ":":
            parts.pop()
        return Text(f"{self.operand(base).at(ATOM)}[{', '.join(parts)}]")

    def scalar(self, op: Scalar) -> Text:
        spelling, type, args = PRIMITIVES[op.name].spelling, op.result.type, op.args
        if spelling == "/" and type.is_complex:
            spelling = "np.divide"
        if self.module.device:
            spelling = self.on_device(op, spelling)
        if op.name == "powi" and isinstance(args[1], Const) and args[1].value < 0:
            return self.reciprocal_power(args[0], -args[1].value)
        if spelling in BINARY:
            text = self.binary(op, spelling)
            return self.call(f"np.{type}", text.text) if spelling == "**" and type not in (FLOAT, INT) else text
        match spelling:
            case "cast":
                if type is INT and args[0].type.inexact:
                    return self.call("truncate", self(args[0]))
                if type.is_sized and args[0].type is INT and not self.module.compiled:
                    # NumPy wraps its own integers, but rejects one of Python's that does not fit.
                    return self.call(f"np.{type}", self.call("np.int64", self(args[0])).text)
                return self.call(
                    "float" if (args[0].type, type, self.module.compiled) == (INT, FLOAT, True) else f"np.{type}",
                    self(args[0]),
                )
            case "select":
                yes, no = self.typed(args[1]).at(OR), self.typed(args[2]).at(CHOICE)
                return Text(f"{yes} if {self.operand(args[0]).at(OR)} else {no}", CHOICE)
            case "not":
                if self.variables.is_inline(args[0]) and (negated := applied(args[0], "not")):
                    return self.operand(negated[0])
                return Text(f"not {self.operand(args[0]).at(BIT_OR)}", NOT)
            case "neg" | "~":
                return Text(spelling.replace("neg", "-") + self.operand(args[0]).at(POWER), SIGN)
            case ".real" | ".imag":
                return Text(self.operand(args[0]).at(ATOM) + spelling)
        return self.call(spelling, *self.all(args))

    def reciprocal_power(self, base: Value, exponent: int) -> Text:
        """Numba raises for a negative power of zero, where NumPy gives infinity."""
        type, power = base.type, self.operand(base)
        if exponent > 1:
            power = Text(f"{power.at(ATOM)}**{exponent}", POWER)
            power = power if type is FLOAT else self.call(f"np.{type}", power.text)
        one = self.constant(constant(1, type)).text
        if type.is_complex:
            return self.call("divide" if self.module.device else "np.divide", one, power.text)
        return Text(f"{one} / {power.at(SIGN)}", PRODUCT)

    def on_device(self, op: Scalar, spelling: str) -> str:
        """The name of a function among the device's overrides, or an operator that means the same there."""
        kind = op.args[-1].type.dtype.kind
        if op.name in DEVICE_OPERATORS and (kind not in "iu" or op.name == "pow") or spelling == "abs":
            return DEVICE_OPERATORS.get(op.name, "absolute")
        if op.name == "mul" and kind == "f" and op in self.exact:
            return "product"
        if not spelling[-1].isalnum() or spelling in ("cast", "select", "not", "neg", "and", "or", ".real", ".imag"):
            return spelling
        if not available(name := spelling.rpartition(".")[2], kind):
            raise refusal(
                op.site, f"{name} of {op.args[-1].type} has no version on the device", "Compute it on the CPU."
            )
        return name

    def binary(self, op: Scalar, symbol: str) -> Text:
        level, sides = BINARY[symbol], [self.operand(arg) for arg in op.args]
        if symbol in MIRRORED and isinstance(op.args[0], Const):
            return Text(f"{sides[1].at(BIT_OR)} {MIRRORED[symbol]} {sides[0].at(BIT_OR)}", level)
        for side, other in ((0, 1), (1, 0)):
            # An integer beside a float needs no cast.
            source = applied(op.args[side], "cast") if op.args[side] in self.variables.inlined else None
            variable = not isinstance(op.args[other], Const) and not applied(op.args[other], "cast")
            if (
                source
                and source[0].type is INT
                and op.args[side].type is FLOAT
                and variable
                and level in (SUM, PRODUCT)
            ):
                sides[side] = self.operand(source[0])
        if op.result.type is INT and level >= PRODUCT and not self.module.compiled:
            sides[0] = self.call("np.int64", sides[0].text)
        if level in (BIT_OR, BIT_XOR, BIT_AND):  # few readers know that these bind less tightly than a sum
            sides = [Text(side.at(PRODUCT)) if side.level == SUM else side for side in sides]
        left = sides[0].at(level + (level in (POWER, COMPARISON)))
        right = sides[1].at(SIGN if level == POWER else level + (level > AND))
        return Text(f"{left}**{right}" if level == POWER else f"{left} {symbol} {right}", level)

"""The compiler's scalar rules, printed as NumPy code that works on whole arrays.

The text has a file name, so that a sweep which is itself recorded can read it like any other function.
"""

import functools
import linecache
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.derive.partials import partial
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import Const, Scalar, Value
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.types import BOOL, FLOAT, scalar_type
from adjoin.compiler.record.sites import GENERATED

Step = Callable[..., Any]  # from a derivative, the product to use, the operands and the result
COMPLEX = scalar_type(np.dtype(complex))
RAISING = "div", "pow", "powi"  # on Python's own numbers
SPELLINGS = {
    "neg": "-{}",
    "not": "np.logical_not({})",
    "and": "{} & {}",
    "or": "{} | {}",
    "cast": "1.0 * {}",
    "chain": "chain({}, {})",
    "select": "np.where({}, {}, {})",
    "real": "np.real({})",
    "imag": "np.imag({})",
    "complex": "{} + 1j * {}",
}
NAMESPACE = {"np": np, "inf": np.inf, "nan": np.nan, **{f"_{name}": x.evaluate for name, x in PRIMITIVES.items()}}


def defined(text: str, name: str, namespace: dict[str, Any]) -> Any:
    """The function `name` of this text."""
    file = f"{GENERATED}{name}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), namespace)
    return namespace[name]


class Rule:
    """The derivative of one primitive in each operand. A step is printed when an operand is first differentiated."""

    def __init__(self, name: str, is_complex: bool) -> None:
        self.name, self.is_complex = name, is_complex
        self.partials = PRIMITIVES[name].partials
        self.evaluate = np.where if name == "select" else PRIMITIVES[name].evaluate
        self.forward: list[Step] = [self._first_use(k, False) for k in range(len(self.partials))]
        self.reverse: list[Step] = [self._first_use(k, True) for k in range(len(self.partials))]

    def _first_use(self, position: int, reverse: bool) -> Step:
        return lambda *args: self.printed(position, reverse)(*args)

    def printed(self, position: int, reverse: bool) -> Step:
        b, operands, output = self._built(position, reverse)
        names = {value: name for name, value in operands.items()}
        lines = [f"{name} = as_numpy({name})" for name in _raising(b, names, output, self.is_complex)]
        for op in _needed(b, output):
            names[op.result] = f"t{len(names)}"
            lines.append(f"{names[op.result]} = {_spelled(op, [_text(x, names) for x in op.args])}")
        name = f"{self.name}_{'complex_' * self.is_complex}{'reverse' if reverse else 'forward'}_{position}"
        d, *others = operands
        header = f"def {name}({', '.join([d, 'chain', *others])}):"
        text = "\n    ".join([header, *lines, f"return {_text(output, names)}\n"])
        step: Step = defined(text, name, NAMESPACE | {"as_numpy": _as_complex if self.is_complex else _as_real})
        (self.reverse if reverse else self.forward)[position] = step
        return step

    def _built(self, position: int, reverse: bool) -> tuple[Builder, dict[str, Value], Value]:
        b, number = Builder(), COMPLEX if self.is_complex else FLOAT
        types = [BOOL, number, number] if self.name == "select" else [number] * len(self.partials)
        args = [Value(type, b.block) for type in types]
        op = b.add(Scalar(self.name), args, [PRIMITIVES[self.name].result(number)])
        b.block.ops.clear()
        d = Value(op.result.type if reverse else types[position], b.block)
        rule = partial(b, op, position)
        assert rule is not None
        output = rule.reverse(b, d) if reverse else rule.forward(b, d, rule.factors)
        return b, {"d": d, **{f"x{k}": x for k, x in enumerate(args)}, "r": op.result}, output

    def wanted(self, active: Sequence[bool]) -> tuple[bool, ...]:
        """Which of the operands and the result must be kept. All, unless it is linear in the active operands."""
        if self.name in ("add", "sub", "neg", "conj", "real", "imag", "complex"):
            return (False,) * (len(active) + 1)
        if self.name == "select":
            return True, False, False, False
        if self.name in ("mul", "chain") and not all(active) or self.name == "div" and not active[1]:
            return not active[0], not active[1], False
        return (True,) * (len(active) + 1)


rule_of = functools.cache(Rule)


def _as_real(x: Any) -> Any:
    return np.float64(x) if type(x) is float or type(x) is int else x


def _as_complex(x: Any) -> Any:
    return np.multiply(np.complex64(1), x) if isinstance(x, (np.ndarray, np.generic)) else np.complex128(x)


def _needed(b: Builder, output: Value) -> list[Scalar]:
    live, found = {output}, []
    for op in reversed(b.block.ops):
        if op.result in live:
            assert isinstance(op, Scalar)
            live.update(op.args)
            found.append(op)
    return found[::-1]


def _raising(b: Builder, names: dict[Value, str], output: Value, is_complex: bool) -> list[str]:
    """The operands that must be NumPy's numbers, which give an infinity where Python's raise."""
    ops = _needed(b, output)
    if not any(op.name in RAISING or is_complex and op.name == "log" for op in ops):
        return []
    return sorted({names[x] for op in ops for x in op.args if names.get(x, "d") != "d"})


def _text(value: Value, names: dict[Value, str]) -> str:
    return f"({np.asarray(value.value).item()!r})" if isinstance(value, Const) else names[value]


def _spelled(op: Scalar, args: list[str]) -> str:
    if op.name in SPELLINGS:
        return SPELLINGS[op.name].format(*args)
    if not (spelling := PRIMITIVES[op.name].spelling)[0].isalpha():
        return f" {spelling} ".join(args)
    return f"_{op.name}({', '.join(args)})"

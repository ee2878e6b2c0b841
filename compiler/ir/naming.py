"""Describes the values that the user did not name, so that emitted code has a word for each variable that it needs.

A short expression is named for what it is, as `inv_dx` or `wet_squared`. Any other is named for the variable that it
feeds and its part in that, as `density_base` or `flux_denominator`. Changes nothing but names.
"""

import re
from collections.abc import Iterator

from adjoin.compiler.ir.contents import origin
from adjoin.compiler.ir.nodes import (
    Access,
    Alloc,
    Block,
    Call,
    Const,
    Description,
    Dim,
    Function,
    If,
    Linear,
    Load,
    Loop,
    Op,
    Push,
    Scalar,
    Store,
    Value,
    applied,
    constant,
)
from adjoin.compiler.ir.types import BOOL, INT
from adjoin.runtime import ordering

LONGEST = 24  # letters in the name of what a value is
INFIXES = {"add": "plus", "sub": "minus", "mul": "times", "chain": "times", "div": "over", "pow": "to", "powi": "to"}
INFIXES |= {"lt": "below", "le": "at_most", "gt": "above", "ge": "at_least", "eq": "is", "ne": "is_not"}
INFIXES |= {"and": "and", "or": "or", "mod": "mod"}
# With a constant on the left, on the right, or None for any
PATTERNS: dict[tuple[str, object, object], str] = {
    ("div", 1, ""): "inv_{}",
    ("div", "", 2): "half_{}",
    ("div", "", None): "scaled_{}",
    ("mul", 0.5, ""): "half_{}",
    ("mul", 2, ""): "twice_{}",
    ("mul", None, ""): "scaled_{}",
    ("mul", "", None): "scaled_{}",
    ("sub", 1, ""): "one_minus_{}",
    ("add", 1, ""): "one_plus_{}",
    ("add", None, ""): "shifted_{}",
    ("powi", "", 2): "{}_squared",
    ("powi", "", 3): "{}_cubed",
    ("max", "", 0): "n_{}",
    ("max", "", 1): "{}_or_1",
}
# What each argument is to an operation, and what the result is
PARTS = {"div": ("numerator", "denominator"), "pow": ("base", "exponent"), "powi": ("base",), "exp": ("exponent",)}
PARTS |= {"sqrt": ("radicand",), "select": ("condition",)}
KINDS = {"add": "sum", "sub": "difference", "mul": "product", "chain": "product", "div": "ratio", "select": "choice"}
KINDS |= {"pow": "power", "powi": "power", "floordiv": "quotient", "mod": "remainder"}
TARGET = re.compile(r"([^\W\d_][\w.]*)(?:\[[^=]*\])? *[-+*/]?= |for ([^\W\d_]\w*)")
UNCHANGED = "neg", "cast", "stop"  # their argument has the result's part


def describe(function: Function) -> Function:
    ops = list(function.body.walk())
    parts = _Parts(function)
    for param in filter(_lacks_name, function.body.params):
        param.name = parts.name(param, param)
    for op in ops:
        if isinstance(op, Loop) and op.exits and applied(op.body.yields[-1], "not"):
            op.body.yields[-1].offer_name(Description("goes_on"))
        if isinstance(op, (Load, Dim)) and _lacks_name(op.result):
            op.result.name = ""
        if isinstance(op, Call) and op.callee.name in ordering.ROUTINES and _lacks_name(op.filled[0]):
            op.filled[0].name = Description(f"{_target(op)}_{op.callee.name.rpartition('_')[2]}")
        if isinstance(op, Store) and _lacks_name(array := origin(op.array)):
            array.name = parts.name(array, op.value)
        elif isinstance(op, Load):
            # The back end names other elements, after the indices of its loops.
            if all(isinstance(index, Const) for index in op.indices):
                op.result.offer_name(description(op.result))
        elif not isinstance(op, (Alloc, Dim)):
            for result in filter(_lacks_name, op.results):
                result.name = parts.name(result, result)
        if isinstance(op, Loop):
            for _, param, _, result in op.carried():
                param.name = result.name if _lacks_name(param) else param.name
    for array in (op.result for op in ops if isinstance(op, Alloc) and _lacks_name(op.result)):
        array.name = parts.name(array, array)
    return function


def _lacks_name(value: Value) -> bool:
    """The library's own words, such as `_total`, are only the ends of names."""
    return not isinstance(value, Const) and (not value.name or value.name[0] == "_" and not value.is_named)


def description(value: Value) -> Description:
    """What a value is, or nothing if that takes too long to say."""
    op = value.op
    if isinstance(op, Dim):
        return Description(op.args[0].name and extent_name(op.args[0].name, op))
    if isinstance(op, Load):
        array = origin(op.array).name.partition("_tape")[0]
        is_fixed = all(isinstance(index, Const) for index in op.indices)
        return Description(value.name or array and "_".join([array, *map(repr, op.indices if is_fixed else ())]))
    if isinstance(op, Scalar) and op.name == "div" and op.args[0] is constant(1, value.type) and op.args[1].name:
        return Description(f"inv_{op.args[1].name}")
    words = [_word(arg) for arg in op.args] if isinstance(op, Scalar) else []
    if not isinstance(op, Scalar) or not all(word or isinstance(x, Const) for word, x in zip(words, op.args)):
        return Description()
    if op.name == "stop":
        text = words[0]
    elif len(words) == 1:
        text = f"{'minus' if op.name == 'neg' else value.type if op.name == 'cast' else op.name}_{words[0]}"
    else:
        text = _pair(op, *words) if len(words) == 2 else ""
    return Description(text if len(text) <= LONGEST else "")


def extent_name(array: str, op: Dim) -> str:
    return f"{array.removeprefix('d_')}_n{op.axis if len(op.args[0].shape) > 1 else ''}"


def _pair(op: Scalar, first: str, second: str) -> str:
    if first and first == second:
        return f"{first}_{'squared' if op.name == 'mul' and op.args[0] is op.args[1] else KINDS.get(op.name, op.name)}"
    numbers = [arg.value if isinstance(arg, Const) else "" for arg in op.args]
    for left, right in (numbers, [None if x != "" else x for x in numbers]):
        if pattern := PATTERNS.get((op.name, left, right)):
            return pattern.format(first or second)
    small = {number: str(number) for number in range(100)}
    words = [word or small.get(number, "") for word, number in zip((first, second), numbers)]  # type: ignore[arg-type]
    return f"{words[0]}_{INFIXES[op.name]}_{words[1]}" if first and words[1] and op.name in INFIXES else ""


def _word(value: Value) -> str:
    """The user's name for a value, or for the array that it is from."""
    if value.is_named:
        return value.name
    if isinstance(op := value.op, Linear) and op.coefficients == (1,) and op.args[0].is_named:
        return f"{op.args[0].name}_{'plus' if op.offset > 0 else 'minus'}_{abs(op.offset)}"
    if isinstance(value.op, Load):
        return description(value)
    return _word(args[0]) if (args := applied(value, "cast", "stop")) else ""


class _Parts:
    """For each value, the name of what its first use computes, and its own part in that."""

    def __init__(self, function: Function) -> None:
        self.found = {value: (_target(value.op), "") for value in function.body.yields}
        self.returned = set[Value]()  # by one of the user's functions, which is then the subject
        self._visit(function.body)

    def _visit(self, block: Block) -> None:
        for op in reversed(block.ops):
            for value, subject, part in self._uses(op):
                if _lacks_name(root := origin(value)):
                    self._note(root, op, subject, part)
            for nested in op.blocks:
                self._visit(nested)

    def _note(self, value: Value, user: Op, subject: str, part: str) -> None:
        site = value.op.site if value.op else None
        if (
            site
            and user.site
            and site.text.startswith("return")
            and site.function != user.site.function
            and not user.site.reverse
        ):
            self.returned.add(value)
            subject, part = _function(value.op), ""
        else:
            self.returned.discard(value)
            if site and user.site and user.site.reverse and not value.type.is_array and value.type.inexact:
                # In the reverse sweep a value feeds several variables, and belongs rather to its own line.
                subject, part = (f"d_{_target(value.op)}", "") if site.reverse else (_target(value.op), "slope")
        self.found[value] = subject, part

    def _of(self, value: Value, op: Op) -> tuple[str, str]:
        if value.is_named and "_tape" not in value.name:
            return value.name, ""
        return self.found.get(value) or (_target(op), "")

    def _uses(self, op: Op) -> Iterator[tuple[Value, str, str]]:
        if isinstance(op, Access):
            if isinstance(op, Load):
                yield op.array, *self._of(op.result, op)
            subject, _ = self._of(origin(op.array), op)
            yield from ((index, subject, "index") for index in op.indices)
            if isinstance(op, Store):
                yield op.value, subject, "change" if op.add else ""
        elif isinstance(op, Scalar):
            subject, part = self._of(op.result, op)
            parts = PARTS.get(op.name, ())
            if op.name in UNCHANGED or op.result.type is INT and op.name != "select":
                parts = (part,) * len(op.args)
            elif op.name == "sqrt" and op.result.is_named:
                parts = ("squared",)
            elif len(op.args) == 1 and not parts and op.result.type is not BOOL:
                parts = (f"{op.name}_arg",)
            yield from ((arg, subject, parts[k] if k < len(parts) else "") for k, arg in enumerate(op.args))
        elif isinstance(op, Loop):
            yield from ((op.start, _target(op), "start"), (op.stop, _target(op), "stop"))
            for initial, _, following, result in op.carried():
                yield from ((each, *self._of(result, op)) for each in (initial, following))
        elif isinstance(op, If):
            yield op.args[0], _target(op), "condition"
            for block in op.blocks:
                yield from ((value, *self._of(result, op)) for value, result in zip(block.yields, op.results))
        elif isinstance(op, Alloc):
            yield from ((extent, self._of(op.result, op)[0], "size") for extent in op.args)
        elif op.results and not isinstance(op, Dim):
            yield from ((arg, *self._of(op.result, op)) for arg in op.args)
        elif not isinstance(op, (Push, Dim)):
            yield from ((arg, _target(op), "") for arg in op.args if arg not in self.found)

    def name(self, value: Value, content: Value) -> Description:
        """`content` is the value itself, or for an array an element that it is given."""
        op = content.op
        subject, part = self.found.get(value) or (_target(value.op), "")
        if value in self.returned:
            return Description(subject)
        if value.name:
            return Description(subject + value.name)
        if not isinstance(op, Load) and (text := description(content)):
            return text
        if (args := applied(content, "mod")) and isinstance(args[0], Const):
            part = "shift"
        if isinstance(op, Scalar) and (not part or content.type is BOOL and part != "condition"):
            part = "test" if content.type is BOOL else KINDS.get(op.name, op.name)
        elif not part:
            part = "total" if isinstance(op, Loop) else "values" if value.type.is_array else "term"
        return Description(f"{subject}_{part}")


def _function(op: Op | None) -> str:
    """Of a long name, only the last words."""
    name = op and op.site and op.site.function.strip("<_>") or "result"
    return name if len(name) <= LONGEST else name[-LONGEST // 2 :].partition("_")[2] or name


def _target(op: Op | None) -> str:
    """What an operation's line assigns to, or else the name of its function."""
    found = TARGET.match(op.site.text) if op and op.site else None
    return (found[1] or found[2]).replace(".", "_") if found else _function(op)

"""Writes a text for a function that `exec` or `eval` has made, as Numba's packages do, from Numba's own reading of it.

Numba reads the bytecode as blocks of assignments that end in jumps. Its temporaries become expressions again, and its
jumps become loops and branches.
"""

import builtins
import inspect
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import CellType, CodeType, FunctionType
from typing import Any

from numba.core import ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler import run_frontend
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.core.utils import OPERATORS_TO_BUILTINS

from adjoin.compiler.base.spelling import literal

DISPLAYS = {"build_list": "[{}]", "build_tuple": "({})", "build_set": "{{{}}}"}
STEPS = "iternext", "pair_first", "pair_second"  # at the head of a `for` loop
UNARY = {operator.neg: "-", operator.pos: "+", operator.invert: "~", operator.not_: "not "}


class Unreadable(Exception):
    """The function uses more of Python than Numba reads, or than is written back here."""


def text_of(function: FunctionType, name: str) -> list[str]:
    """The lines of a definition with the same parameters, but for their defaults, and the same meaning."""
    code = function.__code__
    if code.co_exceptiontable or code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_VARKEYWORDS):
        raise Unreadable
    try:
        blocks = run_frontend(function).blocks
    except (NumbaError, UnsupportedBytecodeError, NotImplementedError):
        raise Unreadable from None
    statements = _Statements(function, blocks)
    # A comprehension is given its iterator as ".0", which Numba has another name for.
    count, names = code.co_argcount, [each.replace(".", "implicit") for each in code.co_varnames]
    named = names[count : count + code.co_kwonlyargcount]
    star = [f"*{names[count + len(named)]}"] if code.co_flags & inspect.CO_VARARGS else ["*"] if named else []
    body = _Jumps(blocks, statements).follow(min(blocks), _Region())
    return [f"def {name}({', '.join([*names[:count], *star, *named])}):", *_indented(body)]


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]


def _is_op(value: Any, *ops: str) -> bool:
    return isinstance(value, ir.Expr) and value.op in ops


class _Statements:
    """Writes one block at a time."""

    def __init__(self, function: FunctionType, blocks: dict[int, Any]) -> None:
        self.function, code = function, function.__code__
        self.taken = {*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars}
        self.names: dict[str, str] = {}
        every = [statement for block in blocks.values() for statement in block.body]
        self.definitions: dict[str, list[Any]] = {}
        for each in every:
            if isinstance(each, ir.Assign):
                self.definitions.setdefault(each.target.name, []).append(each.value)
        if any(var.is_temp and var.name not in self.definitions for each in every for var in _read_by(each)):
            raise Unreadable  # Numba's reading of `:=` can lose a temporary
        self.aliases = {name: root for name in self.definitions if (root := self._root(name))}
        self.uses = Counter(self._name(var) for each in every if not self.is_alias(each) for var in _read_by(each))
        self.lines: list[str] = []
        self.pending: list[tuple[str, str]] = []  # temporaries with their expressions, as on the interpreter's stack

    def spelled(self, name: str) -> str:
        if name not in self.names:
            text = name
            if not name.isidentifier():
                text = "_" + re.sub(r"\W", "_", name).strip("_")
                while text in self.taken:
                    text += "_"
            self.taken.add(text)
            self.names[name] = text
        return self.names[name]

    def _root(self, name: str) -> str | None:
        """What lies on the stack throughout a loop is copied from block to block. This is where it came from."""
        seen, roots, pending = set[str](), set[str](), [name]
        while pending:
            if (each := pending.pop()) not in seen:
                seen.add(each)
                values = self.definitions.get(each, [None])
                if each.startswith("$phi") and all(isinstance(value, ir.Var) for value in values):
                    pending += [value.name for value in values]
                else:
                    roots.add(each)
        root = roots.pop() if len(roots) == 1 else name
        return root if root != name and root.startswith("$") and len(self.definitions[root]) == 1 else None

    def is_alias(self, statement: Any) -> bool:
        return isinstance(statement, ir.Assign) and statement.target.name in self.aliases

    def _name(self, var: Any) -> str:
        return self.aliases.get(var.name, var.name)

    def variable(self, var: Any) -> str:
        return self.spelled(self._name(var))

    def write(self, statements: Iterable[Any], results: Sequence[Any] = ()) -> tuple[list[str], list[str]]:
        """The lines, and an expression for each of `results` to use straight after them."""
        self.lines = []
        for each in statements:
            if not self.is_alias(each):
                self._statement(each)
        texts = self._operands(results)
        self._flush()
        return self.lines, texts

    def _flush(self) -> None:
        self.lines += [f"{self.spelled(name)} = {text}" for name, text in self.pending]
        self.pending.clear()

    def _line(self, text: str) -> None:
        self._flush()
        self.lines.append(text)

    def _operands(self, variables: Sequence[Any]) -> list[str]:
        """They are in the order in which Python evaluates them, so those at the top of the stack can be inlined."""
        waiting = dict(self.pending)
        wanted = [name for name in map(self._name, variables) if name in waiting]
        if wanted != list(waiting)[len(waiting) - len(wanted) :]:
            self._flush()
            return list(map(self.variable, variables))
        del self.pending[len(waiting) - len(wanted) :]
        return [waiting.get(self._name(var)) or self.variable(var) for var in variables]

    def _statement(self, statement: Any) -> None:
        if isinstance(statement, ir.Assign):
            self._assign(statement.target, statement.value)
        elif isinstance(statement, ir.SetItem):
            value, owner, index = self._operands([statement.value, statement.target, statement.index])
            self._line(f"{owner}[{index}] = {value}")
        elif isinstance(statement, ir.SetAttr):
            value, owner = self._operands([statement.value, statement.target])
            self._line(f"{owner}.{statement.attr} = {value}")
        elif isinstance(statement, ir.DelItem):
            self._line("del {}[{}]".format(*self._operands([statement.target, statement.index])))
        else:
            raise Unreadable

    def _assign(self, target: Any, value: Any) -> None:
        name, own = target.name, self.variable(target)
        if isinstance(value, ir.Arg):
            return
        if isinstance(value, ir.Const) and isinstance(value.value, CodeType):
            return
        if _is_op(value, "inplace_binop"):
            left, right = self._operands([value.lhs, value.rhs])
            self._line(f"{own}_left = {left}")
            self._line(f"{own}_left {OPERATORS_TO_BUILTINS[value.fn]} {right}")
            self._line(f"{own} = {own}_left")
        elif _is_op(value, "exhaust_iter"):
            items = "".join(f"{own}_{k}, " for k in range(value.count))
            self._line(f"({items}) = {self._operands([value.value])[0]}")
            self._line(f"{own} = ({items})")
        elif _is_op(value, "make_function") and value.defaults is None:
            code = self.definitions[value.code.name][0].value if isinstance(value.code, ir.Var) else value.code
            cells = tuple(CellType(None) for _ in code.co_freevars)
            for line in text_of(FunctionType(code, self.function.__globals__, closure=cells), own):
                self._line(line)
        elif name.startswith("$") and self.uses[name] == 1 and len(self.definitions[name]) == 1:
            self.pending.append((name, self._expression(value)))
        else:
            self._line(f"{own} = {self._expression(value)}")

    def _expression(self, value: Any) -> str:
        """In parentheses, unless it binds as tightly as a name."""
        if isinstance(value, ir.Var):
            return self._operands([value])[0]
        if isinstance(value, ir.Const):
            return f"({literal(value.value)})"
        if isinstance(value, ir.FreeVar):
            return str(value.name)
        if isinstance(value, ir.Global):
            # Numba itself refers to some builtins, which a global of that name would hide.
            if self.function.__globals__.get(value.name, getattr(builtins, value.name, value.value)) is not value.value:
                raise Unreadable
            return str(value.name)
        if not isinstance(value, ir.Expr):
            raise Unreadable
        match value.op:
            case "cast" | "getiter":
                return self._operands([value.value])[0]
            case "getattr":
                return f"{self._operands([value.value])[0]}.{value.attr}"
            case "getitem":
                return "{}[{}]".format(*self._operands([value.value, value.index]))
            case "static_getitem":
                return f"{self._operands([value.value])[0]}[{literal(value.index)}]"
            case "unary":
                return f"({UNARY[value.fn]}{self._operands([value.value])[0]})"
            case "binop" if value.fn is operator.contains:
                return "({} in {})".format(*self._operands([value.rhs, value.lhs]))
            case "binop":
                left, right = self._operands([value.lhs, value.rhs])
                return f"({left} {OPERATORS_TO_BUILTINS[value.fn]} {right})"
            case "build_map":
                texts = self._operands([each for pair in value.items for each in pair])
                return "{" + ", ".join(f"{key}: {item}" for key, item in zip(texts[::2], texts[1::2])) + "}"
            case op if op in DISPLAYS and (value.items or op != "build_set"):
                return DISPLAYS[op].format("".join(f"{item}, " for item in self._operands(value.items)))
            case "call" if value.varkwarg is None:
                starred, named = [value.vararg] if value.vararg else [], dict(value.kws)
                callee, *args = self._operands([value.func, *value.args, *starred, *named.values()])
                prefixes = [""] * len(value.args) + ["*"] * len(starred) + [f"{key}=" for key in named]
                return f"{callee}({', '.join(map(operator.add, prefixes, args))})"
        raise Unreadable


def _read_by(statement: Any) -> list[Any]:
    if not isinstance(statement, ir.Assign):
        return statement.list_vars()  # type: ignore[no-any-return]
    value = statement.value
    return [value] if isinstance(value, ir.Var) else value.list_vars() if isinstance(value, ir.Expr) else []


@dataclass(frozen=True)
class _Region:
    """Code that falls through at the block `end`, inside `loop`. With several ways out of that, `flag` says which."""

    end: int | None = None
    loop: Any = None
    flag: str = ""

    def leaves(self, label: int) -> bool:
        return self.loop is not None and (label == self.loop.header or label not in self.loop.body)


class _Jumps:
    def __init__(self, blocks: dict[int, Any], statements: _Statements) -> None:
        self.blocks, self.statements, self.loops = blocks, statements, compute_cfg_from_blocks(blocks).loops()

    def follow(self, label: int, region: _Region) -> list[str]:
        """The code from a jump to this block, up to the region's end."""
        lines: list[str] = []
        following: int | None = label
        while following is not None and following != region.end:
            if region.leaves(following):
                return lines + self._leave(following, region)
            more, following = (self._loop if following in self.loops else self._block)(following, region)
            lines += more
        return lines

    def _leave(self, label: int, region: _Region) -> list[str]:
        if label == region.loop.header:
            return ["continue"]
        return [f"{region.flag} = {label}", "break"] if region.flag else ["break"]

    def _block(self, label: int, region: _Region) -> tuple[list[str], int | None]:
        """Its lines, and the block that comes after them."""
        *body, last = self.blocks[label].body
        if isinstance(last, ir.Jump):
            return self.statements.write(body)[0], last.target
        lines, operands = self.statements.write(body, _read_by(last))
        if isinstance(last, ir.Branch):
            arms, join = self._arms({last.truebr: operands[0], last.falsebr: ""}, region)
            return lines + arms, join
        if not isinstance(last, (ir.Return, ir.Raise)):
            raise Unreadable
        return [*lines, " ".join(["return" if isinstance(last, ir.Return) else "raise", *operands])], None

    def _arms(self, tests: dict[int, str], region: _Region) -> tuple[list[str], int | None]:
        """A branch to the first of these blocks whose test holds, or else to the last."""
        join, lines = self._join(list(tests), region), list[str]()
        for position, (label, test) in enumerate(tests.items()):
            lines.append("else:" if position == len(tests) - 1 else f"{'elif' if position else 'if'} {test}:")
            lines += _indented(self.follow(label, region if join is None else replace(region, end=join)))
        return lines, join

    def _join(self, labels: Sequence[int], region: _Region) -> int | None:
        """The first block at which arms meet, and that none gets past in another way."""

        def reached(starts: Iterable[int], avoids: Callable[[int], bool] = lambda _: False) -> set[int]:
            seen, pending = set[int](), list(starts)
            while pending:
                if (label := pending.pop()) not in seen and not region.leaves(label) and not avoids(label):
                    seen.add(label)
                    pending += [] if label == region.end else self.blocks[label].terminator.get_targets()
            return seen

        counts = Counter(each for label in labels for each in reached([label]))
        for join in sorted(label for label, count in counts.items() if count > 1):
            if reached(labels, join.__eq__).isdisjoint({*reached([join]), region.end}):
                return join
        return None

    def _loop(self, header: int, region: _Region) -> tuple[list[str], int | None]:
        loop, (*body, last) = self.loops[header], self.blocks[header].body
        # Numba puts a block of its own before the head of a loop that several jumps go back to.
        while isinstance(last, ir.Jump) and all(map(self.statements.is_alias, body)) and last.target not in self.loops:
            *body, last = self.blocks[last.target].body
        exits = sorted(loop.exits)
        inner = _Region(None, loop, self.statements.spelled(f"$exit{header}") if len(exits) > 1 else "")
        steps = {each.value.op: each for each in body if isinstance(each, ir.Assign) and _is_op(each.value, *STEPS)}
        if steps:
            item = self.statements.variable(steps["pair_first"].target)
            lines = [f"{inner.flag} = {last.falsebr}"] if inner.flag else []
            lines.append(f"for {item} in {self.statements.variable(steps['iternext'].value.value)}:")
            first = self.statements.write(each for each in body if not any(each is x for x in steps.values()))[0]
            lines += _indented(first + self.follow(last.truebr, inner))
        else:
            first, following = self._block(header, inner)
            lines = ["while True:", *_indented(first + ([] if following is None else self.follow(following, inner)))]
        if len(exits) < 2:
            return lines, exits[0] if exits else None
        arms, join = self._arms({label: f"{inner.flag} == {label}" for label in exits}, region)
        return lines + arms, join

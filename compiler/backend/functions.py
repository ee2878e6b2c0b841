"""Writes IR functions as Python statements, with a comment that names the source line of each block.

Assumes the output of `finish`.
"""

import re
from collections.abc import Sequence

from adjoin.compiler.backend.expressions import AND, BIT_OR, Expressions, tuple_text
from adjoin.compiler.backend.module import Line, Module, Suite, comment, quoted, render
from adjoin.compiler.backend.names import RESERVED, Names
from adjoin.compiler.backend.outline import exact_ops, outlined_loops, sums
from adjoin.compiler.backend.variables import Variables, is_free, leaving
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.nodes import (
    FOREVER,
    ZERO,
    Alloc,
    Block,
    Box,
    Call,
    Callee,
    Check,
    Const,
    Dim,
    Function,
    If,
    Label,
    Loop,
    Op,
    Pop,
    Push,
    Recur,
    Recursion,
    Rewind,
    Store,
    Unbox,
    Value,
    applied,
)
from adjoin.compiler.ir.types import Type


def uses_tape(ops: Sequence[Op]) -> bool:
    nested = (each for op in ops for each in op.walk())
    return any(isinstance(op, (Box, Unbox, Recur)) or getattr(op, "tape", None) is not None for op in nested)


def write_functions(module: Module, functions: list[Function], wishes: Sequence[str]) -> list[str]:
    """Add the functions to the module, and give their names. The tape is the last parameter of one that uses it."""
    exact, names = exact_ops(functions), []
    for function, wish in zip(functions, wishes):
        writer, body = _Writer(module, function, exact), function.body
        names.append(module.names.fresh(wish))
        module.functions.append(writer.define(names[-1], "compiled", body.params, body.ops, body.yields))
    return names


class _Writer:
    """What the emitted functions of one IR function have in common."""

    def __init__(self, module: Module, function: Function, exact: set[Op]) -> None:
        self.module, self.exact = module, exact
        self.sums, self.outlined = sums(function), outlined_loops(function)
        self.recursions = {op.label: op for op in function.body.walk() if isinstance(op, Recursion)}
        self.recursion_names: dict[Label, str] = {}
        self._captures: dict[Op, list[Value]] = {}

    def captures(self, op: Op) -> list[Value]:
        """What the function of an outlined loop or a recursion is given from outside."""
        if op not in self._captures:
            inner = [each for each in op.walk() if not (isinstance(each, Dim) and len(each.args) == 2)]
            used = [
                value
                for each in inner
                for value in (each.operands() if each is not op or op in self.outlined else op.body.yields)
            ]
            outer = {each.label for each in inner if isinstance(each, Recur)} - {
                getattr(each, "label", None) for each in inner if each.blocks
            }
            used += [
                value for label in self.recursions if label in outer for value in self.captures(self.recursions[label])
            ]
            atoms = (atom for value in used for atom in (affine(value).atoms if is_free(value) else [value]))
            found = dict.fromkeys(atom for atom in atoms if 0 <= atom.block.depth <= op.block.depth)
            self._captures[op] = sorted(found, key=lambda value: (not value.type.is_array, value.serial))
        return self._captures[op]

    def define(
        self,
        name: str,
        decorator: str,
        params: Sequence[Value],
        ops: Sequence[Op],
        results: Sequence[Value],
        own: Op | None = None,
    ) -> list[Line]:
        def called(op: Op) -> list[Value] | None:
            if isinstance(op, (Recursion, Recur)):
                return [*op.args, *self.captures(self.recursions[op.label])]
            return self.captures(op) if op in self.outlined and op is not own else None

        def is_exact(ops: Sequence[Op]) -> bool:
            return any(op in self.exact or called(op) is None and any(is_exact(b.ops) for b in op.blocks) for op in ops)

        # The module's own functions and constants all start with an underscore or a capital.
        names = Names(RESERVED | {name for name in self.module.names.taken if name[0] == "_" or name[0].isupper()})
        variables = Variables(params, ops, results, called, self.sums, names)
        statements = _Statements(self, variables)
        body = statements.block(ops, own is None)
        body += [f"return {', '.join(statements.e.all(results))}"] * bool(results)
        arguments = ", ".join(
            [*(variables[param] for param in params), *["tape"] * (uses_tape(ops) or isinstance(own, Recursion))]
        )
        if not self.module.compiled:
            return [Suite(f"def {name}({arguments}):", body)]
        options = ", ".join(["exact=True"] * is_exact(ops) + ["disjoint=True"] * isinstance(own, Loop))
        annotation = self.annotation([result.type for result in own.results]) if own else ""
        return [f"@{self.module.use(decorator)}({options})", Suite(f"def {name}({arguments}){annotation}:", body)]

    def annotation(self, types: Sequence[Type]) -> str:
        texts = [self.module.numba_type(type) for type in types]
        return "" if not texts else f" -> {texts[0]}" if len(texts) == 1 else f" -> tuple[{', '.join(texts)}]"

    def loop_function(self, loop: Loop) -> str:
        """Loops that differ only in their names share one function."""
        lines = self.define("NAME", "routine", self.captures(loop), [loop], loop.results, loop)
        code = "\n".join(line for line in render(lines) if not line.lstrip().startswith("#"))
        numbers: dict[str, int] = {}
        key = re.sub(
            r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\.\w+|\d[\w.]*|\w+(?=\())|\w+""",
            lambda m: (
                m[0]
                if m[1] or m[0] in RESERVED or m[0] in self.module.constants
                else f"v{numbers.setdefault(m[0], len(numbers))}"
            ),
            code,
        )
        if key not in self.module.shared:
            site = loop.site
            wish = f"_{site.function.strip('<_>')}_{site.line}{'_reverse' * site.reverse}" if site else "_loop"
            self.module.shared[key] = name = self.module.names.fresh(wish)
            suite = lines[-1]
            assert isinstance(suite, Suite)
            suite.header = suite.header.replace("NAME", name, 1)
            self.module.functions.append(lines)
        return self.module.shared[key]

    def recursion_function(self, op: Recursion | Recur) -> str:
        if isinstance(op, Recursion):
            name = self.recursion_names[op.label] = self.module.names.fresh(f"_{op.label.name}")
            params = [*op.body.params, *self.captures(op)]
            self.module.functions.append(self.define(name, "routine", params, op.body.ops, op.body.yields, op))
        return self.recursion_names[op.label]

    def host_function(self, callee: Callee, results: Sequence[Value]) -> str:
        module = self.module
        if not callee.body:
            return module.use(callee.name)
        externals = [module.external(thing) for thing in callee.externals]
        body: list[Line] = [re.sub("\0(\\d+)\0", lambda m: externals[int(m[1])], line) for line in callee.body]
        key = *body, *callee.params
        if key not in module.shared:
            module.shared[key] = name = module.names.fresh(f"_{callee.name}")
            annotation = self.annotation([result.type for result in results]) * module.compiled
            suite = Suite(f"def {name}({', '.join(callee.params)}){annotation}:", body)
            module.functions.append([f"@{module.use('host')}", suite] if module.compiled else [suite])
        return module.shared[key]


class _Statements:
    def __init__(self, writer: _Writer, variables: Variables) -> None:
        self.writer, self.module, self.variables = writer, writer.module, variables
        self.e = Expressions(writer.module, variables)

    def block(self, ops: Sequence[Op], comments: bool = False) -> list[Line]:
        """With `comments` every source line is named; otherwise only those of outlined loops."""
        lines, last = list[Line](), None
        for op in ops:
            if op in self.variables.unused or op.results and op.result in self.variables.inlined:
                continue
            if (site := op.site) and (comments and op.blocks or op in self.writer.outlined):
                note = comment(f"{'reverse of ' * site.reverse}{site.short}: {site.text}")
                lines += [note] * (note != last)
                last = note
            lines += self.statement(op)
        return lines

    def assign(self, targets: Sequence[Value], text: str) -> list[Line]:
        return [f"{', '.join(self.variables[target] for target in targets)} = {text}" if targets else text]

    def move(self, targets: Sequence[Value], sources: Sequence[Value]) -> list[Line]:
        """One assignment for each, unless one would overwrite what a later one reads."""
        pairs = [(self.variables[target], self.e(source)) for target, source in zip(targets, sources)]
        pairs = [(name, text) for name, text in pairs if name != text]
        if any(name in re.findall(r"\w+", text) for k, (name, _) in enumerate(pairs) for _, text in pairs[k + 1 :]):
            names, texts = (", ".join(side) for side in zip(*pairs))
            return [f"{names} = {texts}" if len(names + texts) < 90 else f"({names}) = ({texts})"]
        return [f"{name} = {text}" for name, text in pairs]

    def statement(self, op: Op) -> list[Line]:
        e, writer = self.e, self.writer
        if (args := self.variables.called(op)) is not None:
            name = writer.loop_function(op) if isinstance(op, Loop) else writer.recursion_function(op)  # type: ignore[arg-type]
            tape = ["tape"] * (not isinstance(op, Loop) or uses_tape([op]))
            return self.assign(op.results, f"{name}({', '.join([*e.all(args), *tape])})")
        if op in writer.sums and self.variables[total := writer.sums[op]] == self.variables[op.result]:
            term = e.operand(op.args[op.args[0] is total]).text
            return [f"{self.variables[total]} {'+' if applied(op.result, 'add') else '-'}= {term}"]
        match op:
            case Loop():
                return self.loop(op)
            case If():
                return self.branch(op, [[], []])
            case Store():
                negated = applied(op.value, "neg") if op.add and op.value in self.variables.inlined else None
                symbol = "-=" if negated else "+=" if op.add else "="
                return [f"{e.element(op.array, op.indices)} {symbol} {e.operand((negated or [op.value])[0]).text}"]
            case Check():
                error = f"raise {self.module.external(op.error)}({quoted(op.message)})"
                return (
                    [Suite(f"if {' and '.join(e.operand(arg).at(AND) for arg in op.args)}:", [error])]
                    if op.args
                    else [Suite("if True:", [error])]
                )
            case Alloc():
                function = ("empty", "zeros", "reserve", "reserve_zeros")[op.zeroed + 2 * (op.tape is not None)]
                args_text = [*["tape"] * (op.tape is not None), tuple_text(e.all(op.args)), *e.dtype(op.result.type)]
                return self.assign(op.results, e.call(function, *args_text).text)
            case Call():
                return self.assign(
                    op.results, f"{writer.host_function(op.callee, op.results)}({', '.join(e.all(op.args))})"
                )
            case Push() | Rewind() | Box():
                return self.assign(op.results, e.call(type(op).__name__.lower(), "tape", *e.all(op.args)).text)
            case Pop():
                return self.assign(op.results, e.call("pop", "tape", self.module.numba_type(op.result.type)).text)
            case Unbox():
                calls = (
                    e.call("unbox", "tape", e(op.args[0]), str(k), self.module.numba_type(each.type))
                    for k, each in enumerate(op.results)
                )
                return self.assign(op.results, ", ".join(call.text for call in calls))
        return self.assign(op.results, e.definition(op).text)

    def branch(self, op: If, endings: list[list[Line]]) -> list[Line]:
        first, second = (self.arm(op, block) + ending for block, ending in zip(op.blocks, endings))
        condition = self.e.operand(op.args[0])
        test, negation = condition.text, f"not {condition.at(BIT_OR)}"
        if not first or second[-1:] == ["break"]:
            first, second, test = second, first, negation
        if first[-1:] == ["break"]:
            return [Suite(f"if {test}:", first), *second]
        if second and isinstance(inner := second[0], Suite) and inner.header.startswith("if "):
            if all(isinstance(rest, Suite) and rest.header.startswith(("elif ", "else:")) for rest in second[1:]):
                return [Suite(f"if {test}:", first), Suite(f"el{inner.header}", inner.body), *second[1:]]
        return [Suite(f"if {test}:", first)] * bool(first) + [Suite("else:", second)] * bool(second)

    def arm(self, op: If, block: Block) -> list[Line]:
        return self.block(block.ops) + self.move(op.results, block.yields)

    def loop(self, op: Loop) -> list[Line]:
        e, params = self.e, op.body.params[1:]
        moves = self.move(params, op.body.yields)
        if way_out := leaving(op):
            endings = [[*moves, *["break"] * (k == way_out[1])] for k in (0, 1)]
            body = self.block(op.body.ops[:-1]) + self.branch(way_out[0], endings)
        else:
            body = self.block(op.body.ops) + moves
            if op.exits:
                go = op.body.yields[-1]
                body.append(
                    "break" if isinstance(go, Const) else Suite(f"if not {e.operand(go).at(BIT_OR)}:", ["break"])
                )
        index = self.variables[op.index]
        bounds = e.all([op.stop] if op.start is ZERO else [op.start, op.stop])
        if op.reverse:
            bounds = [
                e.linear(affine(bound) - 1).text
                if is_free(bound) or isinstance(bound, Const)
                else f"{e.operand(bound).at(BIT_OR + 3)} - 1"
                for bound in (op.stop, op.start)
            ] + ["-1"]
        header = f"for {index if self.variables.is_used(op.index) else '_'} in range({', '.join(bounds)}):"
        if op.stop is FOREVER and not self.variables.is_used(op.index):
            header = "while True:"
            test = e.operand(way_out[0].args[0]) if way_out else None
            if test and body[0] == Suite(f"if not {test.at(BIT_OR)}:", ["break"]):
                header, body = f"while {test.text}:", body[1:]
        return [*self.move(params, op.args[2:]), Suite(header, body)]

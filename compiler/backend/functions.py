"""Writes an IR function as Python functions: its own, and one for each outlined loop, recursion and host call.

Assumes the output of `finish`.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence

from adjoin.compiler.analysis.alias import Memory, written_arrays
from adjoin.compiler.backend.arrange import arrange
from adjoin.compiler.backend.finish import finish
from adjoin.compiler.backend.graphs import is_replayable
from adjoin.compiler.backend.module import Line, Module, Suite, check_nesting, render
from adjoin.compiler.backend.origins import raising, speaks_for_a_line
from adjoin.compiler.backend.outline import exact_ops, independent_loops, joined, outlined_loops, repeated_forms, sums
from adjoin.compiler.backend.polling import polled_loops
from adjoin.compiler.backend.statements import Statements, uses_tape
from adjoin.compiler.backend.variables import Variables, atoms, used_parameters
from adjoin.compiler.base.code import External, Placeholder, concatenate
from adjoin.compiler.ir.contents import is_buffer
from adjoin.compiler.ir.nodes import (
    Access,
    Call,
    Const,
    Dim,
    Function,
    If,
    Label,
    Launch,
    Loop,
    Op,
    Pop,
    Recur,
    Recursion,
    Spread,
    Value,
)
from adjoin.compiler.ir.subroutines import Invoke, Subroutine, subroutines
from adjoin.compiler.ir.types import Type
from adjoin.compiler.parallel.offload import offload
from adjoin.compiler.signature.names import Names

MOST_SUBJECTS = 6  # a loop that writes more arrays is not named after one of them
OPTIONS = "combine", "reach", "copied", "exact", "disjoint", "True"  # words that are no variables


def write_functions(
    module: Module,
    functions: list[Function],
    wishes: Sequence[str],
    decorators: Sequence[str] = (),
    graphs: bool = False,
) -> list[str]:
    """Add the functions to the module, and give their names. The tape is the last parameter of one that uses it.

    With `graphs`, a whole sweep may run as a CUDA graph.
    """
    functions = offload(functions, joined(functions)) if module.device else functions
    memory, names = joined(functions), []
    module.repeated = repeated_forms([*functions, *(x.function for each in functions for x in subroutines(each))])
    for function in () if module.device else functions:
        arrange(function.body, memory)
    for position, (function, wish) in enumerate(zip(functions, wishes)):
        writer, body = Writer(module, function, memory), function.body
        names.append(module.names.fresh(wish))
        lines = writer.define(names[-1], "compiled", body.params, body.ops, body.yields)
        if graphs and module.device and len(functions) == 1 and is_replayable(function):
            lines.insert(0, f"@{module.use('replayed')}")
        module.functions.append([*decorators[position : position + 1], *lines])
    return names


class Writer:
    """What the emitted functions of one IR function have in common."""

    def __init__(self, module: Module, function: Function, memory: Memory, observed: Sequence[Value] = ()) -> None:
        """The `observed` values of a subroutine go on to its callers."""
        self.module, self.memory, self.exact = module, memory, exact_ops(memory, observed)
        self.sums = sums(function)
        self.outlined, staying = set[Op](), set[Op]()
        if not module.device:
            self.outlined, staying = outlined_loops(function, memory, module.repeated)
        self.independent = independent_loops(memory) | staying if module.compiled else set()
        self.polled, self.stripped = polled_loops(function) if module.compiled else (set(), set())
        self.recursions = {op.label: op for op in function.body.walk() if isinstance(op, Recursion)}
        self.recursion_names: dict[Label, str] = {}
        self._used: dict[Subroutine, list[int]] = {}
        self._captures: dict[Op, list[Value]] = {}

    def captures(self, op: Op) -> list[Value]:
        """What the function of an outlined loop or a recursion is given from outside."""
        if op not in self._captures:
            inner = [each for each in op.walk() if not (isinstance(each, Dim) and len(each.args) == 2)]
            used = [
                value
                for each in inner
                for value in (each.operands() if each is not op or isinstance(op, Loop) else op.body.yields)
            ]
            outer = {each.label for each in inner if isinstance(each, Recur)} - {
                each.label for each in inner if isinstance(each, Recursion)
            }
            used += [
                value for label in self.recursions if label in outer for value in self.captures(self.recursions[label])
            ]
            found = dict.fromkeys(
                atom for value in used for atom in atoms(value) if 0 <= atom.block.depth <= op.block.depth
            )
            self._captures[op] = _in_order(found)
        return self._captures[op]

    def passed(self, loop: Op) -> list[Value]:
        """The captures of an outlined loop, but for the extents that it reads from an array."""
        array = _measured(captures := self.captures(loop))
        return [value for value in captures if array is None or value not in array.shape]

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
            if isinstance(op, Invoke):
                return [op.args[k] for k in self.used_by(op.callee)]
            if isinstance(op, (Launch, Spread)):
                return [*op.args[:3], *self.captures(op)]
            return self.passed(op) if op in self.outlined and op is not own else None

        def is_exact(ops: Sequence[Op]) -> bool:
            return any(op in self.exact or called(op) is None and any(is_exact(b.ops) for b in op.blocks) for op in ops)

        # The module's own functions and constants all start with an underscore or a capital.
        names = Names(
            self.module.reserved | {name for name in self.module.names.taken if name[0] == "_" or name[0].isupper()}
        )
        variables = Variables(params, ops, results, called, self.sums, names, self.memory)
        statements = Statements(self, variables, names, ops[0].block.depth if ops else 0)
        body = statements.block(ops)
        check_nesting(body)
        if self.module.compiled and not isinstance(own, Launch):
            body[:0] = self.known_widths(params, ops, variables)
        if isinstance(own, Loop) and (array := _measured(params)):
            body.insert(0, f"{', '.join(variables[extent] for extent in array.shape)} = {variables[array]}.shape")
            params = self.passed(own)
        if results:
            body.append(statements.noted(f"return {', '.join(statements.e.all(results))}", None, results))
        arguments = ", ".join(
            [
                *(variables[param] for param in params),
                *(["tape"] if uses_tape(ops) or isinstance(own, Recursion) else []),
            ]
        )
        if not self.module.compiled:
            decorators = [f"@{self.module.use('kernel')}"] if isinstance(own, Launch) else []
            return [*decorators, Suite(f"def {name}({arguments}):", body)]
        options = ["exact=True"] if is_exact(ops) else []
        if own in self.outlined:
            options.append("disjoint=True")
        if isinstance(own, Spread):
            copied = [params.index(array) for array in own.args[3:]]
            more = {"combine": list(own.combined), "reach": own.reach, "copied": copied}
            decorator, options = "threaded", [*(f"{k}={json.dumps(x)}" for k, x in more.items() if x), *options]
        annotation = self.annotation([result.type for result in results]) if decorator != "compiled" else ""
        return [
            f"@{self.module.use(decorator)}({', '.join(options)})",
            Suite(f"def {name}({arguments}){annotation}:", body),
        ]

    def known_widths(self, params: Sequence[Value], ops: Sequence[Op], variables: Variables) -> list[Line]:
        """Of the arrays whose rows this function's own loops walk through."""

        def walked(ops: Sequence[Op], is_in_a_loop: bool) -> Iterator[Value]:
            for op in ops:
                if isinstance(op, Access) and is_in_a_loop:
                    yield op.array
                is_own = isinstance(op, Loop) and (op not in self.outlined or ops == [op]) or isinstance(op, If)
                for block in op.blocks if is_own else ():
                    yield from walked(block.ops, is_in_a_loop or op.repeats)

        arrays = set(walked(ops, False))
        return [
            f"{self.module.use('assume')}({variables[array]}.shape[{axis}] == {extent.value})"
            for array in params
            if array in arrays and is_buffer(array)
            for axis, extent in enumerate(array.shape)
            if axis and isinstance(extent, Const)
        ]

    def annotation(self, types: Sequence[Type]) -> str:
        texts = [self.module.numba_type(type) for type in types]
        return "" if not texts else f" -> {texts[0]}" if len(texts) == 1 else f" -> tuple[{', '.join(texts)}]"

    def loop_function(self, loop: Op) -> str:
        """Loops and kernels that differ only in their names share one function."""
        if isinstance(loop, Loop):
            lines = self.define("NAME", "routine", self.captures(loop), [loop], loop.results, loop)
        else:
            body = loop.body
            lines = self.define("NAME", "routine", [*body.params, *self.captures(loop)], body.ops, body.yields, loop)
        code = _unwrapped(lines)
        numbers: dict[str, int] = {}
        functions = set(self.module.shared.values())
        outline = re.sub(
            r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\.\w+|\d[\w.]*|\w+(?=\())|\w+""",
            lambda m: (
                m[0]
                if m[1]
                or m[0] in self.module.reserved
                or m[0] in self.module.constants
                or m[0] in functions
                or m[0] in OPTIONS
                else f"v{numbers.setdefault(m[0], len(numbers))}"
            ),
            code,
        )
        if (key := self.module.share(outline, lines)) not in self.module.shared:
            self.module.shared[key] = name = self.module.names.fresh(_loop_name(loop))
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

    def used_by(self, callee: Subroutine) -> list[int]:
        if callee not in self._used:
            self._used[callee] = used_parameters(callee.function)
        return self._used[callee]

    def subroutine_function(self, callee: Subroutine) -> str:
        module = self.module
        if (key := (callee.key, callee.part)) not in module.shared:
            [function] = finish(callee.function)
            body = function.body
            # A reverse half takes arrays from the forward half's tape, and gives only derivatives.
            memory = joined([callee.partner, function]) if callee.part and callee.partner else Memory(function)
            arrange(body, memory)
            writer = Writer(module, function, memory, [] if callee.part else [*body.yields, *body.params])
            module.shared[key] = name = self._subroutine_name(callee)
            params = [body.params[k] for k in self.used_by(callee)]
            module.functions.append(writer.define(name, "subroutine", params, body.ops, body.yields))
        return module.shared[key]

    def _subroutine_name(self, callee: Subroutine) -> str:
        """Where a function has several pairs, the halves of each get one number."""
        module = self.module
        if callee.partner is None:
            return module.names.fresh(f"_{callee.name.strip('_')}")
        stem = f"_{callee.name.rpartition('_')[0].strip('_')}"
        if callee.key not in module.shared:
            module.shared[callee.key] = module.names.fresh(f"{stem}_forward")
        forward = module.shared[callee.key]
        return module.names.fresh(f"{stem}_reverse{forward.rpartition('_forward')[2]}") if callee.part else forward

    def external_name(self, hole: Placeholder | External) -> str:
        assert isinstance(hole, External), "the front end fills every placeholder"
        return self.module.external(hole.thing)

    def host_function(self, call: Call) -> str:
        module, callee, results = self.module, call.callee, call.results
        if not callee.body:
            return module.use(callee.name)
        lines = [concatenate(line) for line in callee.body]
        texts = [line.text(self.external_name) for line in lines]
        if module.dynamic and callee.message:
            given = [texts[-1].replace("return", "lambda:", 1), *callee.params[len(call.inputs) :]]
            texts[-1] = f"return interpreted.once({', '.join(given)})"
        sites = [call.site] if call.site and speaks_for_a_line(callee) else []
        body: list[Line] = [raising(text, sites) for text in texts]
        for name in ("np", "progress", "schedules"):
            if any(f"{name}." in line.outline for line in lines):
                module.use(name)
        if callee.lasts and not callee.foreign and not callee.message:
            body = [Suite(f"if {module.use('interpreted.is_new')}():", body)]
        if module.dynamic:
            module.use("interpreted")
        key = module.share((*render(body), *callee.params, *(result.type for result in results)), body)
        if key not in module.shared:
            module.shared[key] = name = module.names.fresh(f"_{callee.name.strip('_<>')}")
            annotation = self.annotation([result.type for result in results]) * module.compiled
            suite = Suite(f"def {name}({', '.join(callee.params)}){annotation}:", body)
            module.functions.append([f"@{module.use('host')}", suite] if module.compiled else [suite])
        return module.shared[key]


def _in_order(values: Collection[Value]) -> list[Value]:
    """Arrays come first, and each shadow follows its primal."""
    serials = {value.name: value.serial for value in values if value.name}

    def place(value: Value) -> tuple[bool, int, int]:
        primal = serials.get(value.name.removeprefix("d_")) if value.name.startswith("d_") else None
        return not value.type.is_array, primal or value.serial, value.serial

    return sorted(values, key=place)


def _measured(captures: Sequence[Value]) -> Value | None:
    """An array whose shape tells a loop's function two or more of the numbers that it needs."""
    arrays = (each for each in captures if len(each.shape) > 1 and (is_buffer(each) or isinstance(each.op, Pop)))
    fitting = (each for each in arrays if len(set(each.shape).intersection(captures)) == len(each.shape))
    return next(fitting, None)


def _unwrapped(lines: Sequence[Line]) -> str:
    """The code alone, whatever the lengths of its names."""
    return "\n".join(f"{x.header} {{{_unwrapped(x.body)}}}" if isinstance(x, Suite) else x for x in lines)


def _loop_name(loop: Op) -> str:
    """After the user's function and what the loop computes, so that it stays when lines move."""
    written = [array for op in loop.walk() for array in written_arrays(op) if "_tape" not in array.name]
    values = [
        x for x in (*loop.results[:1], *reversed(written)) if x.name and not x.name.endswith(("_count", "_ahead"))
    ]
    subject = max(values, key=lambda value: value.is_named).name if values else ""
    subject = "loop" if len(set(written)) > MOST_SUBJECTS else subject
    reverse = loop.site is not None and loop.site.reverse
    function = loop.site.function.strip("<_>") if loop.site else "loop"
    words = [function, f"{subject}_".removeprefix("d_" * reverse).removeprefix(f"{function}_").rstrip("_")]
    return "_" + "_".join(filter(None, [*words, "reverse" * reverse]))

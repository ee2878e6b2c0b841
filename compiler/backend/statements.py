"""Writes IR operations as Python statements."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from adjoin.compiler.backend.assignments import Assignments, can_gather, with_comment
from adjoin.compiler.backend.expressions import AND, BIT_OR, OR, SUM, Expressions, tuple_text
from adjoin.compiler.backend.module import Line, Suite, quoted
from adjoin.compiler.backend.origins import raising
from adjoin.compiler.backend.outline import is_unrolled
from adjoin.compiler.backend.polling import STRIP
from adjoin.compiler.backend.variables import Variables, atoms, is_free, leaving
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.nodes import (
    FOREVER,
    ZERO,
    Alloc,
    Barrier,
    Block,
    Box,
    Call,
    Check,
    Const,
    Exit,
    If,
    Launch,
    Linear,
    Load,
    Loop,
    Mark,
    Op,
    Push,
    Recur,
    Recursion,
    Release,
    Rewind,
    Role,
    Scalar,
    Spread,
    Store,
    Unbox,
    Value,
    applied,
)
from adjoin.compiler.ir.subroutines import Invoke
from adjoin.compiler.signature.names import Names

if TYPE_CHECKING:
    from adjoin.compiler.backend.functions import Writer

# Where each thread or block starts on a strided loop, and its step.
STRIDES = {
    Role.GRID: ("cuda.grid(1)", "cuda.gridsize(1)"),
    Role.BLOCKS: ("cuda.blockIdx.x", "cuda.gridDim.x"),
    Role.THREADS: ("cuda.threadIdx.x", "cuda.blockDim.x"),
}


class Statements(Assignments):
    def __init__(self, writer: "Writer", variables: Variables, names: Names, depth: int) -> None:
        super().__init__(Expressions(writer.module, variables, writer.exact), depth)
        self.writer, self.names = writer, names

    def block(self, ops: Sequence[Op]) -> list[Line]:
        lines = list[Line]()
        written = [
            op for op in ops if op not in self.variables.unused and self.variables.inlined.isdisjoint(op.results)
        ]
        for _, group in itertools.groupby(list(self.paired(written)), self.kind):
            op, *alike = group
            if isinstance(op, Check):
                lines.append(self.check([op, *alike]))
            elif can_gather(op) or alike:
                lines += self.gathered([op, *alike])
            else:
                lines += self.noted_statement(op)
        return lines

    def kind(self, op: Op) -> object:
        """Equal for operations that one statement can do, if they follow each other."""
        if isinstance(op, Check):
            return op.error, op.message, op.site and op.site.short, *op.args[:-1]
        if (
            isinstance(op, Load)
            and all(isinstance(index, Const) for index in op.indices)
            and op.result not in self.stores
        ):
            return (op.array, op.site) if op.array not in self.variables.inlined else op
        is_apart = isinstance(op, Push) or self.variables.inlined.isdisjoint(op.args)  # from the others' results
        return type(op) if can_gather(op) and is_apart else op

    def paired(self, ops: Sequence[Op]) -> Iterator[Op]:
        """Leaves out each store of the value just computed, which `assign` makes: `x = x_tape[i] = ...`."""
        last = None
        for op in ops:
            if isinstance(op, Store) and last is op.value.op and self.can_chain(op):
                self.stores[op.value], last = op, None
            else:
                last = op
                yield op

    def can_chain(self, store: Store) -> bool:
        source = store.value.op
        if store.add or store.atomic or not isinstance(source, (Scalar, Load)) or source in self.writer.sums:
            return False
        is_an_index = any(store.value in atoms(index) for index in store.indices)
        return not is_an_index and self.variables.inlined.isdisjoint(store.args[:-1])

    def noted_statement(self, op: Op) -> list[Line]:
        is_loop = bool(op.blocks) and not isinstance(op, If)
        note = self.note(op, op.args, quoting=is_loop)
        lines = self.statement(op)
        first = next((k for k, line in enumerate(lines) if isinstance(line, Suite)), 0)
        if op.blocks and self.variables.called(op) is None:
            self.last_note = None
        if lines:
            lines[first] = with_comment(lines[first], note)
        return [replace(line, site=op.site) if isinstance(line, Suite) else line for line in lines]

    def check(self, ops: Sequence[Op]) -> Suite:
        """One test for checks that differ only in their last condition."""
        first = ops[0]
        assert isinstance(first, Check)
        tests = [self.e.operand(arg).at(AND) for arg in first.args[:-1]]
        either = " or ".join(self.e.operand(op.args[-1]).at(AND) if op.args else "True" for op in ops)
        tests.append(f"({either})" if tests and len(ops) > 1 else either)
        line = f"raise {self.module.external(first.error)}({quoted(first.message)})"
        return Suite(f"if {' and '.join(tests)}:", [raising(line, [op.site for op in ops if op.site])])

    def statement(self, op: Op) -> list[Line]:
        e, writer = self.e, self.writer
        if isinstance(op, Launch):
            return [e.call("launch", writer.loop_function(op), *e.all(self.variables.called(op) or ())).text]
        if isinstance(op, Invoke):
            given = [*e.all(self.variables.called(op) or ()), *(["tape"] if op.callee.taped else [])]
            return self.assign(op.results, f"{writer.subroutine_function(op.callee)}({', '.join(given)})")
        if isinstance(op, Spread):
            given = e.all(self.variables.called(op) or ())
            return self.assign(op.results, e.call("spread", writer.loop_function(op), *given).text)
        if (args := self.variables.called(op)) is not None:
            name = writer.recursion_function(op) if isinstance(op, (Recursion, Recur)) else writer.loop_function(op)
            tape = ["tape"] if not isinstance(op, Loop) or uses_tape([op]) else []
            lines = self.assign(op.results, f"{name}({', '.join([*e.all(args), *tape])})")
            if isinstance(op, Recur) and op in writer.polled:
                lines.insert(0, e.call("allow_interrupt_in_recursion", "tape").text)
            return lines
        if op in writer.sums and self.variables[total := writer.sums[op]] == self.variables[op.result]:
            term = e.operand(op.args[op.args[0] is total]).text
            return [f"{self.variables[total]} {'+' if applied(op.result, 'add') else '-'}= {term}"]
        match op:
            case Loop():
                return self.loop(op)
            case If():
                return self.branch(op)
            case Store(atomic=True):
                index = e(op.indices[0]) if len(op.indices) == 1 else tuple_text(e.all(op.indices))
                add = "add_complex" if op.value.type.is_complex else "cuda.atomic.add"
                return [e.call(add, e(op.array), index, e(op.value)).text]
            case Alloc(space="local" | "shared"):
                dtype = self.module.use("np.bool_" if op.result.type.dtype == bool else f"np.{op.result.type.dtype}")
                return self.assign(op.results, e.call(f"cuda.{op.space}.array", tuple_text(e.all(op.args)), dtype).text)
            case Barrier():
                return [e.call("cuda.syncthreads").text]
            case Exit():
                return ["return"]
            case Store():
                negated = applied(op.value, "neg") if op.add and op.value in self.variables.inlined else None
                symbol = "-=" if negated else "+=" if op.add else "="
                return [f"{e.element(op.array, op.indices)} {symbol} {e.operand((negated or [op.value])[0]).text}"]
            case Call():
                args_text = [*(["tape"] if op.callee.taped else []), *map(quoted, op.callee.words), *e.all(op.args)]
                return self.assign(op.results, f"{writer.host_function(op)}({', '.join(args_text)})")
            case Rewind() | Box() | Mark() | Release():
                return self.assign(op.results, e.call(type(op).__name__.lower(), "tape", *e.all(op.args)).text)
            case Linear() if increment := self.increment(self.variables[op.result], op.result):
                return [increment]
            case Unbox():
                return self.assign(op.results, ", ".join(self.unboxed(op, k) for k in range(len(op.results))))
        return self.assign(op.results, e.definition(op).text)

    def unboxed(self, op: Unbox, position: int) -> str:
        array = op.results[position]
        more = sum(len(each.shape) - len(array.shape) for each in op.results[:position])
        args = self.e(op.args[0]), str(position), self.module.numba_type(array.type), *([str(more)] if more else [])
        return self.e.call("unbox", "tape", *args).text

    def branch(self, op: If) -> list[Line]:
        note, first = self.last_note, self.arm(op, op.blocks[0])
        self.last_note = note
        second = self.arm(op, op.blocks[1])
        test = self.e.operand(op.args[0]).text
        if len(first) == len(second) == len(op.results) == 1 and isinstance(op.blocks[1].yields[0], Const):
            # An element that is read only if it is there
            name = self.variables[op.result]
            if type(first[0]) is str and re.fullmatch(rf"{name} = \w+\[[^]]*\]", first[0]):
                return [f"{first[0]} if {self.e.operand(op.args[0]).at(OR)} else {self.e(op.blocks[1].yields[0])}"]
        if not first:
            first, second, test = second, first, self.negation(op.args[0])
        if second and isinstance(inner := second[0], Suite) and inner.header.startswith("if "):
            if all(isinstance(rest, Suite) and rest.header.startswith(("elif ", "else:")) for rest in second[1:]):
                return [Suite(f"if {test}:", first), replace(inner, header=f"el{inner.header}"), *second[1:]]
        return [suite for suite in (Suite(f"if {test}:", first), Suite("else:", second)) if suite.body]

    def negation(self, condition: Value) -> str:
        if self.variables.is_inline(condition) and (negated := applied(condition, "not")):
            return self.e.operand(negated[0]).text
        return f"not {self.e.operand(condition).at(BIT_OR)}"

    def arm(self, op: If, block: Block) -> list[Line]:
        return self.block(block.ops) + self.move(op.results, block.yields)

    def loop(self, op: Loop) -> list[Line]:
        e, params = self.e, op.body.params[1:]
        way_out, endless = leaving(op), op.stop is FOREVER and not self.variables.is_used(op.index)
        body = self.iteration(op, endless)
        index = self.variables[op.index]
        bounds = e.all([op.stop] if op.start is ZERO else [op.start, op.stop])
        if op.stop is FOREVER and not endless:
            bounds[-1] = self.module.constant("FOREVER", bounds[-1])
        if op.reverse:
            bounds = [self.before(op.stop), self.before(op.start), "-1"]
        if op.strided and op.role:
            bounds = [self.module.use(STRIDES[op.role][0]), bounds[0], STRIDES[op.role][1]]
        self.last_note = None
        moves = self.move(params, op.args[2:])
        if op in self.writer.stripped:
            first, end = self.names.fresh("first"), self.names.fresh("end")
            start, stop = bounds[:2] if bounds[1:] else ("0", bounds[0])
            moves.append(f"{end} = {stop}")
            strips = f"for {first} in range({start}, {end}, {-STRIP if op.reverse else STRIP}):"
            limit = ("larger", f"{first} - {STRIP}") if op.reverse else ("smaller", f"{first} + {STRIP}")
            bounds = [first, e.call(*limit, end).text, *bounds[2:]]
        steps = f"range({', '.join(bounds)})"
        if op.role is Role.LANES and self.module.compiled and not op.reverse:
            steps = e.call("lanes", bounds[0]).text
        elif self.module.compiled and is_unrolled(op):
            steps = e.call("unrolled", bounds[0]).text
        elif op in self.writer.independent:
            steps = e.call("independent", steps).text
        header = f"for {index if self.variables.is_used(op.index) else '_'} in {steps}:"
        if endless:
            if way_out and body[0] == Suite(f"if {self.negation(way_out[0].args[0])}:", ["break"]):
                header, body = f"while {e.operand(way_out[0].args[0]).text}:", body[1:]
            else:
                header = "while True:"
        if op in self.writer.stripped:
            return [*moves, Suite(strips, [self.poll(), Suite(header, body)])]
        return [*moves, Suite(header, [self.poll(), *body] if op in self.writer.polled else body)]

    def poll(self) -> str:
        return self.e.call("allow_interrupt").text

    def iteration(self, op: Loop, endless: bool) -> list[Line]:
        """In a `while True`, what is assigned on the way out must come last in the text.

        Every run passes there once, so Numba makes new variables for it, and uses those in all of the text below.
        """
        if not op.exits:
            return self.block(op.body.ops) + self.move(op.body.params[1:], op.body.yields)
        note, self.last_note = self.last_note, None
        moves, self.last_note = self.move(op.body.params[1:], op.body.yields), note
        if way_out := leaving(op):
            branch, side = way_out
            start = self.block(op.body.ops[:-1])
            leave, stay = (self.arm(branch, branch.blocks[k]) + moves for k in (side, 1 - side))
            tests = self.e.operand(branch.args[0]).text, self.negation(branch.args[0])
            stop, go = tests[side], tests[1 - side]
        else:
            start, leave, stay = self.block(op.body.ops), moves, moves
            stop, go = self.negation(op.body.yields[-1]), self.e.operand(op.body.yields[-1]).text
        assigned = {self.variables[param] for param in op.body.params[1:]}
        if leave == stay == moves and assigned.isdisjoint(re.findall(r"\w+", stop)):
            return [*start, *moves, Suite(f"if {stop}:", ["break"])]
        if endless and leave and stay:
            return [*start, Suite(f"if {go}:", [*stay, "continue"]), *leave, "break"]
        return [*start, Suite(f"if {stop}:", [*leave, "break"]), *stay]

    def before(self, bound: Value) -> str:
        if is_free(bound) or isinstance(bound, Const):
            return self.e.linear(affine(bound) - 1).text
        return f"{self.e.operand(bound).at(SUM)} - 1"


def uses_tape(ops: Sequence[Op]) -> bool:
    nested = (each for op in ops for each in op.walk())
    return any(isinstance(op, (Box, Unbox, Recur)) or getattr(op, "tape", None) is not None for op in nested)

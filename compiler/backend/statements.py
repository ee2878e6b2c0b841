"""Writes IR operations as Python statements, and notes the source line of each run of them."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from adjoin.compiler.backend.comments import Note, Noted
from adjoin.compiler.backend.expressions import AND, ATOM, BIT_OR, SUM, Expressions, tuple_text
from adjoin.compiler.backend.module import Line, Suite, quoted
from adjoin.compiler.backend.origins import raising
from adjoin.compiler.backend.polling import STRIP
from adjoin.compiler.backend.variables import WIDEST, Variables, atoms, is_free, leaving
from adjoin.compiler.backend.wrapping import INDENT, WIDTH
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
    Dim,
    Exit,
    If,
    Launch,
    Linear,
    Load,
    Loop,
    Mark,
    Op,
    Pop,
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
from adjoin.compiler.ir.types import INT
from adjoin.compiler.signature.names import Names

if TYPE_CHECKING:
    from adjoin.compiler.backend.functions import Writer

MOST_STACKED = 16  # values in one push or pop
MOST_AT_ONCE = 3  # assignments in one statement: Python makes no tuple for so few
# Where each thread or block starts on a strided loop, and its step.
STRIDES = {
    Role.GRID: ("cuda.grid(1)", "cuda.gridsize(1)"),
    Role.BLOCKS: ("cuda.blockIdx.x", "cuda.gridDim.x"),
    Role.THREADS: ("cuda.threadIdx.x", "cuda.blockDim.x"),
}


class Statements:
    def __init__(self, writer: "Writer", variables: Variables, names: Names, depth: int) -> None:
        """`depth` is that of the block that is the function's body."""
        self.depth = depth
        self.writer, self.module, self.variables, self.names = writer, writer.module, variables, names
        self.e = Expressions(writer.module, variables, writer.exact)
        self.last_note: Note | None = None
        self.stores: dict[Value, Store] = {}  # that are made by their values' assignments

    def block(self, ops: Sequence[Op]) -> list[Line]:
        lines = list[Line]()
        written = [
            op for op in ops if op not in self.variables.unused and self.variables.inlined.isdisjoint(op.results)
        ]
        for _, group in itertools.groupby(self.paired(written), self.kind):
            op, *alike = group
            if isinstance(op, Check):
                lines.append(self.check([op, *alike]))
            elif isinstance(op, (Push, Pop)):
                lines += map(self.stacked, self.fitting([op, *alike], self.stacked, MOST_STACKED))
            elif isinstance(op, Dim):
                lines += map(self.measured, self.fitting([op, *alike], self.measured, MOST_AT_ONCE))
            elif isinstance(op, Alloc) and not op.space:
                lines += map(self.allocated, self.fitting([op, *alike], self.allocated, MOST_AT_ONCE))
            else:
                lines += self.noted_statement(op)
        return lines

    def kind(self, op: Op) -> object:
        """Equal for operations that one statement can do, if they follow each other."""
        if isinstance(op, Check):
            return op.error, op.message, op.site and op.site.short, *op.args[:-1]
        is_about_an_array = isinstance(op, Dim) or isinstance(op, Alloc) and not op.space
        return (
            type(op)
            if is_about_an_array and self.variables.inlined.isdisjoint(op.args) or isinstance(op, (Push, Pop))
            else op
        )

    def paired(self, ops: Sequence[Op]) -> Iterator[Op]:
        """Leaves out each store of the value just computed, which `assign` makes: `x = x_tape[i] = ...`."""
        last = None
        for op in ops:
            if isinstance(op, Store) and last and not op.add and not op.atomic and last.results == [op.value]:
                if self.is_plain(last) and not any(map(self.variables.inlined.__contains__, op.args[:-1])):
                    if op.value not in (atom for index in op.indices for atom in atoms(index)):
                        self.stores[op.value], last = op, None
                        continue
            yield (last := op)

    def is_plain(self, op: Op) -> bool:
        return isinstance(op, (Scalar, Load)) and op not in self.writer.sums

    def noted_statement(self, op: Op) -> list[Line]:
        is_loop = bool(op.blocks) and not isinstance(op, If)
        note = self.note(op, op.args, quoting=is_loop)
        lines = self.statement(op)
        first = next((k for k, line in enumerate(lines) if isinstance(line, Suite)), 0)
        if op.blocks and self.variables.called(op) is None:
            self.last_note = None
        if lines:
            lines[first] = _with(lines[first], note)
        return [replace(line, site=op.site) if isinstance(line, Suite) else line for line in lines]

    def note(self, op: Op | None, values: Sequence[Value], quoting: bool = False) -> Note | None:
        """For the statement of an operation, with these values written in it. Only the first of a run has one."""
        ops = [op] if op else []
        pending = list(values)
        while pending:
            if (value := pending.pop()) in self.variables.inlined and value.op:
                ops.append(value.op)
                pending += value.op.args
        sites = [each.site for each in ops if each.site and not isinstance(each, (Alloc, Dim, Linear, Rewind))]
        if not sites:
            return None
        if (note := Note.of(sites, quoting)) == self.last_note and (self.last_note.quote or not quoting):
            return None
        is_new = self.last_note is None or note.places[0] not in self.last_note.places
        self.last_note = note
        return replace(note, is_needed=note.reverse and is_new)

    def noted(self, text: str, op: Op | None, values: Sequence[Value]) -> Line:
        return _with(text, self.note(op, values))

    def fitting(self, ops: Sequence[Op], text: Callable[[Sequence[Op]], Line], most: int) -> Iterator[Sequence[Op]]:
        """Parts of a run of operations, each of which takes one row."""
        start, room = 0, WIDTH - len(INDENT) * (ops[0].block.depth - self.depth + 1)
        for stop in range(1, len(ops)):
            if stop - start == most or len(str(text(ops[start : stop + 1]))) > room:
                is_shadow = stop - start > 1 and ops[stop].results and _is_shadow(ops[stop], ops[stop - 1])
                yield ops[start : stop - bool(is_shadow)]
                start = stop - bool(is_shadow)
        yield ops[start:]

    def measured(self, ops: Sequence[Op]) -> Line:
        array, texts = ops[0].args[0], [self.e.definition(op).text for op in ops]
        shape = f"{self.e.operand(array).at(ATOM)}.shape"
        is_whole = len(ops) > 1 and texts == [f"{shape}[{axis}]" for axis in range(len(array.shape))]
        return self.assign(
            [op.result for op in ops], shape if is_whole and not self.module.device else ", ".join(texts)
        )[0]

    def allocated(self, ops: Sequence[Op]) -> Line:
        def call(op: Op) -> str:
            assert isinstance(op, Alloc)
            function = ("empty", "zeros", "reserve", "reserve_zeros")[op.zeroed + 2 * (op.tape is not None)]
            tape = ["tape"] if op.tape is not None else []
            return self.e.call(function, *tape, tuple_text(self.e.all(op.args)), *self.e.dtype(op.result.type)).text

        return self.assign([op.result for op in ops], ", ".join(map(call, ops)))[0]

    def stacked(self, ops: Sequence[Op]) -> Line:
        """Both name the values in the order of the stack."""
        if isinstance(ops[0], Push):
            return self.e.call("push", "tape", *(self.e(op.args[0]) for op in ops)).text
        results = [op.result for op in reversed(ops)]
        types = (self.module.numba_type(result.type) for result in results)
        return self.assign(results, self.e.call("pop", "tape", *types).text)[0]

    def check(self, ops: Sequence[Op]) -> Suite:
        """One test for checks that differ only in their last condition."""
        first = ops[0]
        assert isinstance(first, Check)
        tests = [self.e.operand(arg).at(AND) for arg in first.args[:-1]]
        either = " or ".join(self.e.operand(op.args[-1]).at(AND) if op.args else "True" for op in ops)
        tests.append(f"({either})" if tests and len(ops) > 1 else either)
        line = f"raise {self.module.external(first.error)}({quoted(first.message)})"
        return Suite(f"if {' and '.join(tests)}:", [raising(line, [op.site for op in ops if op.site])])

    def assign(self, targets: Sequence[Value], text: str) -> list[Line]:
        # A variable keeps one type, and `_` is a loop's integer.
        names = (self.variables[x] if self.variables.is_used(x) or x.type is not INT else "_" for x in targets)
        if targets and (store := self.stores.get(targets[0])):
            element = self.e.element(store.array, store.indices)
            return [
                f"{element} = {text}"
                if self.variables.is_used_once(targets[0])
                else f"{next(names)} = {element} = {text}"
            ]
        return [f"{', '.join(names)} = {text}" if targets else text]

    def move(self, targets: Sequence[Value], sources: Sequence[Value]) -> list[Line]:
        """All at once if one would overwrite what a later one reads. Else constants and variables share lines."""
        moves = [(self.variables[target], self.e(source), source) for target, source in zip(targets, sources)]
        moves = [move for move in moves if move[0] != move[1]]
        read = [set(re.findall(r"\w+", text)) for _, text, _ in moves]
        if any(name in words for k, (name, _, _) in enumerate(moves) for words in read[k + 1 :]):
            names, texts = ", ".join(move[0] for move in moves), ", ".join(move[1] for move in moves)
            return [
                self.noted(f"{names} = {texts}" if len(names + texts) < 90 else f"({names}) = ({texts})", None, sources)
            ]
        lines, plain, constants = list[Line](), list[tuple[str, str]](), dict[str, list[str]]()
        for name, text, source in moves:
            if isinstance(source, Const) and not source.type.is_array:
                constants.setdefault(text, []).append(name)
            elif text.isidentifier():
                plain.append((name, text))
            else:
                lines += _at_once(plain)
                plain.clear()
                lines.append(
                    self.noted(
                        self.variables.is_inline(source) and self.increment(name, source) or f"{name} = {text}",
                        None,
                        [source],
                    )
                )
        lines += _at_once(plain)
        for text, group in constants.items():
            lines += (" = ".join([*row, text]) for row in _rows(group, len(group)))
        return lines

    def increment(self, name: str, value: Value) -> str:
        """`count += ...`, where that is what giving this value to the variable comes to."""
        if isinstance(value.op, Linear):
            for atom, factor in affine(value).terms:
                if factor == 1 and not self.variables.is_inline(atom) and self.variables[atom] == name:
                    rest = affine(value) - affine(atom)
                    if not rest.terms and rest.offset < 0:
                        return f"{name} -= {-rest.offset}"
                    return f"{name} += {self.e.linear(rest).text}"
        return ""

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
                return [e.call("cuda.atomic.add", e(op.array), index, e(op.value)).text]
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


def _with(line: Line, note: Note | None) -> Line:
    if note is None or isinstance(line, Suite):
        return replace(line, note=note) if isinstance(line, Suite) else line
    noted = Noted(line)
    noted.note = note
    return noted


def _is_shadow(op: Op, of: Op) -> bool:
    return op.result.name == f"d_{of.result.name}"


def _at_once(moves: Sequence[tuple[str, str]]) -> Iterator[str]:
    for row in _rows([f"{name} {text}" for name, text in moves], MOST_AT_ONCE):
        names, texts = zip(*(move.split() for move in row))
        yield f"{', '.join(names)} = {', '.join(texts)}"


def _rows(texts: Sequence[str], most: int) -> Iterator[list[str]]:
    row = list[str]()
    for text in texts:
        if row and (len(row) == most or len(" = ".join([*row, text])) > WIDEST):
            yield row
            row = []
        row.append(text)
    yield from [row] if row else []


def uses_tape(ops: Sequence[Op]) -> bool:
    nested = (each for op in ops for each in op.walk())
    return any(isinstance(op, (Box, Unbox, Recur)) or getattr(op, "tape", None) is not None for op in nested)

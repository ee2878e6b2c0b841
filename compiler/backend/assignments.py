"""Writes assignments, several to a line where that reads as well, and notes the source line of each run of them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from adjoin.compiler.backend.comments import Note, Noted
from adjoin.compiler.backend.expressions import ATOM, Expressions, tuple_text
from adjoin.compiler.backend.module import Line, Suite
from adjoin.compiler.backend.variables import WIDEST
from adjoin.compiler.backend.wrapping import INDENT, WIDTH
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.nodes import (
    Alloc,
    Const,
    Dim,
    Linear,
    Op,
    Pop,
    Push,
    Rewind,
    Store,
    Value,
)
from adjoin.compiler.ir.types import INT

MOST_STACKED = 16  # values in one push or pop
MOST_AT_ONCE = 3  # assignments in one statement: Python makes no tuple for so few


class Assignments:
    """For one emitted function, whose body is a block of this `depth`."""

    def __init__(self, e: Expressions, depth: int) -> None:
        self.e, self.module, self.variables, self.depth = e, e.module, e.variables, depth
        self.last_note: Note | None = None
        self.stores: dict[Value, Store] = {}  # that are made by their values' assignments

    def gathered(self, ops: Sequence[Op]) -> list[Line]:
        """A run of pushes, pops, allocations, or reads of extents or elements."""
        if isinstance(ops[0], (Push, Pop)):
            return list(map(self.stacked, self.fitting(ops, self.stacked, MOST_STACKED)))
        text = self.allocated if isinstance(ops[0], Alloc) else self.read
        first, *rest = map(text, self.fitting(ops, text, MOST_AT_ONCE))
        return [with_comment(first, self.note(ops[0], [])), *rest]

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
        return with_comment(text, self.note(op, values))

    def fitting(self, ops: Sequence[Op], text: Callable[[Sequence[Op]], Line], most: int) -> Iterator[Sequence[Op]]:
        """Parts of a run of operations, each of which takes one row."""
        start, room = 0, WIDTH - len(INDENT) * (ops[0].block.depth - self.depth + 1)
        for stop in range(1, len(ops)):
            if stop - start == most or len(str(text(ops[start : stop + 1]))) > room:
                is_shadow = stop - start > 1 and ops[stop].results and _is_shadow(ops[stop], ops[stop - 1])
                yield ops[start : stop - bool(is_shadow)]
                start = stop - bool(is_shadow)
        yield ops[start:]

    def read(self, ops: Sequence[Op]) -> Line:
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


def with_comment(line: Line, note: Note | None) -> Line:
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


def can_gather(op: Op) -> bool:
    return isinstance(op, (Push, Pop, Dim)) or isinstance(op, Alloc) and not op.space

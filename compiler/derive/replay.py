"""Lets the steps of a loop run again without repeating what they did to the world: prints, draws and messages.

The forward sweep puts what each such call delivered in the tape's log. A copy of the steps reads it from there, and
keeps its place in the log in a cell, which is saved and restored with the rest of their state.
"""

from dataclasses import replace
from typing import Any, NoReturn

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import ONE, Call, Callee, Loop, Op, Value
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import INT

KEEP = "keep"  # the name of the calls that write the log


def on_tape(name: str, params: list[str], line: str) -> Callee:
    """A function for the interpreter that is also given the tape."""
    return Callee(name, ["tape", *params], [line], effects=True, repeatable=True, taped=True)


def cell(b: Builder, value: Value) -> Value:
    b.store(array := b.alloc([], value.type.dtype), [], value)
    array.name = value.name
    return array


def _names(stem: str, values: list[Value]) -> list[str]:
    return [f"{stem}{k}" for k in range(len(values))]


def _delivers(op: Op) -> bool:
    return isinstance(op, Call) and op.callee.lasts and bool(op.results or op.outputs)


def start_of_log(loop: Loop) -> Value | None:
    """A cell with the log's length before the loop, if the loop will add to it."""
    if not any(map(_delivers, loop.walk())):
        return None
    with Builder.before(loop) as b:
        length = b.add(Call(on_tape("logged", [], "return len(tape.log)")), [], [INT]).result
        length.name = "place_in_log"
        return cell(b, length)


def write_log(loop: Loop, place: Value) -> None:
    for op in [op for op in loop.walk() if isinstance(op, Call) and _delivers(op)]:
        arrays, numbers = _names("array", op.filled), _names("number", op.results)
        line = f"schedules.keep(tape, [{', '.join(arrays)}], [{', '.join(numbers)}])"
        with Builder.after(op) as b:
            b.add(Call(on_tape(KEEP, [*arrays, *numbers], line)), [*op.filled, *op.results])
            b.store(place, [], ONE, add=True)


class Replay(Rewriter):
    """A call that has a rule keeps its inputs, so that its adjoint is made just as if it had run."""

    def __init__(self, builder: Builder, place: Value | None) -> None:
        super().__init__(builder)
        self.place = place

    def visit(self, op: Op) -> None:
        if not (isinstance(op, Call) and op.callee.lasts):
            super().visit(op)
        elif _delivers(op) or op.callee.vjp:
            self._recall(op)

    def _recall(self, op: Call) -> None:
        b, callee = self.b, op.callee
        inputs, arrays = self.all(op.inputs) if callee.vjp else [], _names("array", op.filled)
        params, line, place = [*_names("unused", inputs), *arrays], "pass", []
        if self.place is not None and _delivers(op):
            params.insert(len(inputs), "place")
            line = f"return schedules.recall(tape, place, [{', '.join(arrays)}])"
            place = [b.load(self.place, [])]
            b.store(self.place, [], ONE, add=True)
        recall = on_tape("recall", params, line)
        if (rule := callee.vjp) is not None:

            def vjp(b: Builder, given: list[Value], outputs: Any, cotangents: Any, wanted: list[bool]) -> Any:
                count = len(inputs)
                return [*rule(b, given[:count], outputs, cotangents, wanted[:count]), *[None] * len(place)]

            def jvp(*_: object) -> NoReturn:
                reason = f"{callee.name} is in a checkpointed loop, where it has only a first derivative"
                raise refusal(op.site, reason, "Leave out memory=.")

            own = {name: getattr(recall, name) for name in ("name", "params", "body", "repeatable", "taped")}
            recall = replace(callee, **own, words=(), message=False, vjp=vjp, jvp=jvp, series=None)
        new = b.add(Call(recall, op.outputs), [*inputs, *place, *self.all(op.filled)], [x.type for x in op.results])
        self.bind(op.results, new.results)

"""Turns the tape's stack into ordinary memory, so that a reverse sweep can be differentiated in reverse.

Each pushed value is boxed, in a list that is linked backward. Afterwards no Push, Pop or Rewind is left.
"""

from adjoin.compiler.ir.nodes import Box, Function, Label, Op, Pop, Push, Rewind, Unbox, Value
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import INT, Type, array_type

TOP, CURSOR = 0, 1  # what the stack's own array holds
BELOW, HELD = 0, 1  # what a link holds


def box_stack(function: Function) -> Function:
    uses_stack = any(isinstance(op, (Push, Rewind)) for op in function.body.walk())
    return _BoxStack().run(function) if uses_stack else function


class _BoxStack(Rewriter):
    def begin(self, function: Function) -> None:
        self.stack, self.links = self.b.alloc([2], INT.dtype, zeroed=True), Label("link")
        self.stack.name = "stack"

    def _box(self, label: Label, array: Value) -> Value:
        return self.b.add(Box(label), [array], [INT]).result

    def _unbox(self, label: Label, number: Value, type: Type) -> Value:
        return self.b.measure(self.b.add(Unbox(label), [number], [type]).result)

    def visit(self, op: Op) -> None:
        b = self.b
        if isinstance(op, Rewind):
            b.store(self.stack, [CURSOR], b.load(self.stack, [TOP]))
        elif isinstance(op, Push):
            held = value = self[op.args[0]]
            if not value.type.is_array:
                b.store(held := b.alloc([1], value.type.dtype), [0], value)
            link = b.alloc([2], INT.dtype)
            b.store(link, [BELOW], b.load(self.stack, [TOP]))
            b.store(link, [HELD], self._box(op.label, held))
            b.store(self.stack, [TOP], self._box(self.links, link))
        elif isinstance(op, Pop):
            type, link = op.result.type, self._unbox(self.links, b.load(self.stack, [CURSOR]), array_type(INT.dtype, 1))
            b.store(self.stack, [CURSOR], b.load(link, [BELOW]))
            held = self._unbox(op.label, b.load(link, [HELD]), type if type.is_array else array_type(type.dtype, 1))
            self.bind(op.results, [held if type.is_array else b.load(held, [0])])
        else:
            super().visit(op)

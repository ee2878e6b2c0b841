"""Turns `y = f(y)` in a loop into an update of one buffer.

An array that is made in one iteration and handed to the next needs a shadow for each iteration, and hides its shape
and identity from the other passes. Afterwards such arrays are local to their iteration, unless another name could
tell the difference.
"""

from collections import Counter

from adjoin.compiler.ir.contents import is_buffer, origin
from adjoin.compiler.ir.memory import Memory, written_arrays
from adjoin.compiler.ir.nodes import Function, Loop, Op, Value, flows
from adjoin.compiler.ir.rewrite import Rewriter


def reuse_buffers(function: Function) -> Function:
    while params := _replaceable(function):
        function = _Reuse(params).run(function)
    return function


def _replaceable(function: Function) -> set[Value]:
    memory = Memory(function)
    handed_on = Counter(origin(source) for source, _ in flows(function))

    def stays_unchanged(loop: Loop, initial: Value) -> bool:
        for buffer in memory.buffers(initial):
            for write in memory.writers.get(buffer, ()):
                fresh = all(is_buffer(root) and loop.body.defines(root) for root in map(origin, written_arrays(write)))
                if not fresh and memory.start[write] >= memory.horizon(loop, buffer):
                    return False
        return True

    return {
        param
        for loop in memory.start
        if isinstance(loop, Loop)
        for initial, param, following, _ in loop.carried()
        if param.type.is_array and is_buffer(following) and following.block is loop.body
        if handed_on[following] == handed_on[param] == 1 and param.shape == initial.shape
        if stays_unchanged(loop, initial)
    }


class _Reuse(Rewriter):
    def __init__(self, params: set[Value]) -> None:
        super().__init__()
        self.params = params

    def visit(self, op: Op) -> None:
        if not isinstance(op, Loop) or self.params.isdisjoint(op.body.params):
            return super().visit(op)
        replaced = [each for each in op.carried() if each[1] in self.params]
        buffers = [self.b.copy(self[initial]) for initial, *_ in replaced]

        def body(extra: list[Value]) -> list[Value]:
            self.bind([param for _, param, _, _ in replaced], buffers)
            self.block(op.body)
            for buffer, (_, _, following, _) in zip(buffers, replaced):
                self.b.site = following.op.site if following.op else op.site
                self.b.assign(buffer, self[following])
            return []

        self.bind(op.results, self.loop(op, lambda param: param not in self.params, around=body))
        self.bind([result for *_, result in replaced], buffers)

"""The last changes to the IR: who owns which memory, where a Pullback splits a function, and whole-array idioms.

Assumes an optimised function. Guarantees that each returned array is new and the caller's alone, and that every array
that outlives its variable is on the tape. No pass may follow: a forward function's pushes would look dead.
"""

from collections.abc import Sequence

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.idioms import COPY, idiom
from adjoin.compiler.ir.naming import describe, description
from adjoin.compiler.ir.nodes import (
    TAPE,
    Alloc,
    Box,
    Call,
    Function,
    Label,
    Loop,
    Op,
    Pop,
    Pullback,
    Push,
    Reshape,
    Rewind,
    Value,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.subroutines import all_ops


def finish(function: Function, idioms: bool = True) -> list[Function]:
    """One function, or for one that ends in a Pullback, the forward and the reverse one."""
    pullback = next((op for op in describe(function).body.ops if isinstance(op, Pullback)), None)
    inner = [value for op in pullback.body.walk() for value in op.operands()] + pullback.body.yields if pullback else []
    kept = list(dict.fromkeys(value for value in inner if value.block is function.body))
    boxed = [arg for op in function.body.walk() if isinstance(op, (Box, Push)) for arg in op.args]
    lasting = Memory(function).union([*kept, *boxed])
    forward = _Finish(lasting, idioms, rewinds=any(isinstance(op, Pop) for op in all_ops(function)))
    functions = [forward.run(function)]
    results = forward.all(pullback.args) if pullback else functions[0].body.yields
    functions[0].body.yields = forward.owned(results)
    if pullback:
        labels = [Label() for _ in kept]
        for value, label in zip(kept, labels):
            value.offer_name(description(value))
            forward.b.add(Push(TAPE, label), [forward[value]])
        reverse = _Finish(lasting, idioms, rewinds=False)
        reverse.bind(pullback.body.params, [reverse.b.param(param.type) for param in pullback.body.params])
        reverse.b.add(Rewind(TAPE), [])
        for value, label in zip(reversed(kept), reversed(labels)):
            reverse.bind([value], [reverse.b.measure(reverse.b.add(Pop(TAPE, label), [], [value.type]).result)])
        reverse.b.block.yields = reverse.owned(reverse.block(pullback.body))
        functions.append(reverse.b.function)
    return functions


class _Finish(Rewriter):
    def __init__(self, lasting: frozenset[Value], idioms: bool, rewinds: bool) -> None:
        super().__init__()
        self.lasting, self.idioms, self.rewinds = lasting, idioms, rewinds

    def owned(self, results: Sequence[Value]) -> list[Value]:
        owned, taken = list[Value](), set[Value]()
        for value in results:
            whole = value.op.args[0] if isinstance(value.op, Reshape) and self.idioms else value
            if isinstance(whole.op, Alloc) and whole.op.tape is None and whole not in taken:
                taken.add(whole)
            elif value.type.is_array:
                copy = self.b.alloc(value.shape, value.type.dtype)
                if value.type.contiguous:
                    self.b.add(Call(COPY, 1), [value, copy])
                else:
                    self.b.assign(copy, value)
                value, copy.name = copy, value.name
            owned.append(value)
        return owned

    def visit(self, op: Op) -> None:
        opening = op.block.owner is None or isinstance(op.block.owner, Pullback)
        if isinstance(op, Pullback) or isinstance(op, Rewind) and opening and not self.rewinds:
            return
        if isinstance(op, Alloc) and op.result in self.lasting:
            self.bind(op.results, [self.b.alloc(self.all(op.args), op.result.type.dtype, op.zeroed, TAPE)])
        elif isinstance(op, Loop) and self.idioms and (whole := idiom(op)):
            self.b.add(Call(whole[0], 1), self.all(whole[1]))
        else:
            super().visit(op)

"""Reverse mode for a subroutine: a forward half that fills the tape, and a reverse half that reads it.

The two are optimised as one function with a Sweep for each, so that every pass sees what goes over the tape, and
`halves` then parts them. The reverse half adds to the caller's shadows in place. Like any pullback it may run again.
"""

from collections.abc import Sequence

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.derive.adjoint import Forward, Reverse, Sweeps
from adjoin.compiler.derive.shadows import derivative_name
from adjoin.compiler.ir.extract import extract
from adjoin.compiler.ir.nodes import Block, Call, Callee, Dim, Function, Op, Push, Value
from adjoin.compiler.ir.rewrite import equate
from adjoin.compiler.ir.subroutines import ReverseSweep, Sweep, Versions, is_indexing

# Stands between the halves for what the caller does to the arrays meanwhile.
OVERWRITE = Callee("overwrite", effects=True)
Sources = list[tuple[int, int | None]]


def pair(function: Function, active: Sequence[int], overwritten: Sequence[int], versions: Versions) -> Sweeps:
    """The arguments, and the parameters of what is made, are as `Versions.pair` says."""
    count = len(function.body.params)
    wrt, outputs = [k for k in active if k < count], [k - count for k in active if k >= count]
    forward = _ForwardHalf(function, wrt, outputs, overwritten)
    self = Reverse(forward, None, versions, repeatable=True)
    b, top = self.b, self.sweeps.function.body
    body = top.ops[-1].body
    b.add(Call(OVERWRITE, len(overwritten)), [top.params[k] for k in overwritten])
    # A shadow that control flow hands on is made by the forward half, so its contents are copied in and out.
    copied = {array: shadow for array, shadow in forward.given.items() if array in self.from_forward}
    self.shadows = forward.given | self.shadows
    with b.inside(repeats=True) as reverse:
        for array, shadow in copied.items():
            b.assign(self.shadow(array), shadow)
        self.block(body, list(zip((body.yields[k] for k in outputs), forward.seeds)))
        for array, shadow in copied.items():
            b.assign(shadow, self.shadow(array))
        for param in top.params:
            self.reset(param)
        reverse.yields = [self.take(top.params[k]) for k in wrt if not top.params[k].type.is_array]
    top.yields += b.add(ReverseSweep(), [], [value.type for value in reverse.yields], [reverse]).results
    self.sweeps.function.observed |= {top.params.index(shadow) for shadow in forward.given.values()}
    return self.sweeps


class _ForwardHalf(Forward):
    """Puts the function in a Sweep, and gives it parameters for the shadows that it is `given`, and for its `seeds`."""

    def __init__(self, function: Function, wrt: list[int], outputs: list[int], overwritten: Sequence[int]) -> None:
        super().__init__(function, wrt, outputs, [k for k in wrt if k in function.observed])
        self.overwritten = {function.body.params[k] for k in overwritten}
        self.given: dict[Value, Value] = {}
        self.seeds: list[Value] = []

    def is_overwritten(self, op: Op, array: Value) -> bool:
        return super().is_overwritten(op, array) or not self.overwritten.isdisjoint(self.memory.buffers(array))

    def begin(self, function: Function) -> None:
        b, params = self.b, function.body.params
        for array in (self[params[k]] for k in self.wrt if params[k].type.is_array):
            self.given[array] = b.param(array.type, derivative_name(array))
            for axis, extent in enumerate(array.shape):
                equate(b, self.given[array], axis, extent)
        results = (function.body.yields[k] for k in self.outputs)
        self.seeds = [b.param(result.type, derivative_name(result) or "d_result") for result in results]

    def rest(self, block: Block, start: int) -> list[Value]:
        with self.b.inside(repeats=True) as body:
            super().begin(self.function)
            body.yields = super().rest(block, start)
        return list(self.b.add(Sweep(), [], [value.type for value in body.yields], [body]).results)


def in_a_sweep(function: Function) -> Function:
    """A subroutine that needs no derivative, as the forward half of a pair that has no other."""
    return _ForwardHalf(function, [], [], []).run(function)


def halves(function: Function) -> list[tuple[Function, Sources]]:
    """Each Sweep as a function, with no parameter that it could do without. No pass may follow."""
    forward, *reverse = (op.body for op in function.body.ops if isinstance(op, Sweep))
    # A reference on the tape keeps nothing alive, so the caller must still have the array when the reverse half runs.
    pushed = Memory(function).union(op.args[0] for op in forward.walk() if isinstance(op, Push))
    kept = [param for param in function.body.params if param in pushed]
    return [_half(function, forward, []), *(_half(function, block, kept) for block in reverse)]


def _half(function: Function, block: Block, kept: list[Value]) -> tuple[Function, Sources]:
    params, count = function.body.params, len(block.yields)
    block.yields += kept
    half, captured = extract(block, function.name, is_indexing)
    del half.body.yields[count:]
    sources: Sources = [
        (params.index(value.op.args[0]), value.op.axis) if isinstance(value.op, Dim) else (params.index(value), None)
        for value in captured
    ]
    return half, sources


def in_order(function: Function, sources: Sources, ranks: Sequence[float]) -> Sources:
    """Sorts a function's parameters by the ranks of their sources."""
    order = sorted(range(len(sources)), key=lambda k: ranks[sources[k][0]])
    function.body.params = [function.body.params[k] for k in order]
    return [sources[k] for k in order]

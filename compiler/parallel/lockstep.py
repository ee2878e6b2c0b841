"""Has all threads of a block go round a loop together, where their warps or lanes would run it unequally often.

Works on the code of one thread. Each loop that is rewritten has no end of its own, and carries whether the thread is
still in the original one. An iteration does nothing once that is false, so the block may go on until it is for all.
A loop that holds `syncthreads` is left alone: there the user has to keep the threads together.
"""

from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Builder, Carry
from adjoin.compiler.ir.cooperation import Rendezvous
from adjoin.compiler.ir.nodes import FALSE, FOREVER, ZERO, Barrier, Loop, Op, Value
from adjoin.compiler.ir.types import BOOL
from adjoin.compiler.parallel.thread_code import ThreadCode, ThreadRewriter, steering


def in_lockstep(b: Builder, code: ThreadCode, own: set[Value]) -> tuple[ThreadCode, set[Op]]:
    """Also gives the new loops. `own` has what differs from thread to thread."""
    uneven = {op for op in code.body.walk() if _is_uneven(op, own)}
    rewriter = _Lockstep(b, code, uneven)
    return rewriter.rewritten() if uneven else code, rewriter.made


def _is_uneven(op: Op, own: set[Value]) -> bool:
    if not isinstance(op, Loop) or own.isdisjoint(steering(op)):
        return False
    barriers = [each for each in op.walk() if isinstance(each, Barrier)]
    return bool(barriers) and all(isinstance(each, Rendezvous) for each in barriers)


class _Lockstep(ThreadRewriter):
    def __init__(self, b: Builder, code: ThreadCode, uneven: set[Op]) -> None:
        super().__init__(b, code)
        self.uneven, self.made = uneven, set[Op]()

    def visit(self, op: Op) -> None:
        if not isinstance(op, Loop) or op not in self.uneven:
            return super().visit(op)
        b, start, stop = self.b, affine(self[op.start]), affine(self[op.stop])

        def is_in_range(step: Value, ahead: int) -> list[Value]:
            return [] if op.stop is FOREVER else [b.at_least_zero(stop - start - affine(step) - ahead - 1)]

        def iteration(step: Value, values: list[Value]) -> list[Value]:
            index = b.linear(stop - 1 - affine(step) if op.reverse else start + affine(step))
            yields = self.enter(op.body, [index, *values])
            return [*yields[: len(values)], b.all_of([*yields[len(values) :], *is_in_range(step, 1)])]

        def body(step: Value, values: list[Value]) -> list[Value]:
            *carried, is_running = values
            *following, goes_on = b.branch(is_running, lambda: iteration(step, carried), lambda: [*carried, FALSE])
            return [*following, goes_on, goes_on]

        carries = [self.carry(initial, param) for initial, param, _, _ in op.carried()]
        carries.append(Carry(b.all_of(is_in_range(ZERO, 0)), BOOL, "running"))
        results = b.loop(0, FOREVER, carries, body, Loop(exits=True))
        assert results[-1].op is not None
        self.made.add(results[-1].op)
        self.bind(op.results, results[:-1])

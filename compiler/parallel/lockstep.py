"""Has all threads of a block go round a loop together, where their warps or lanes would run it unequally often.

Works on the code of one thread. In the new loop, a thread does nothing once it would have left the old one. If the
sizes of the launch bound the number of steps, as in a grid-stride loop, all threads take that many. Otherwise the loop
carries whether the thread is still running, and the block has to go on while any is.
A loop that holds `syncthreads` is left alone: there the user has to keep the threads together.
"""

import contextlib
import functools
import itertools

from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.builder import Builder, Carry
from adjoin.compiler.ir.cooperation import Rendezvous
from adjoin.compiler.ir.nodes import FALSE, FOREVER, TRUE, ZERO, Barrier, Const, Linear, Loop, Op, Scalar, Value
from adjoin.compiler.ir.types import BOOL, INT
from adjoin.compiler.parallel.thread_code import ThreadCode, ThreadRewriter, steering

# For each primitive, the arguments in which it only rises or only falls while the others are fixed.
MONOTONE = {"mul": (0, 1), "max": (0, 1), "min": (0, 1), "floordiv": (0,), "rshift": (0,)}


def in_lockstep(b: Builder, code: ThreadCode, own: set[Value]) -> tuple[ThreadCode, set[Op]]:
    """Also gives the new loops that have no bound. `own` has what differs from thread to thread."""
    uneven = [op for op in code.body.walk() if isinstance(op, Loop) and _is_uneven(op, own)]
    rewriter = _Lockstep(b, code, uneven)
    return rewriter.rewritten() if uneven else code, rewriter.endless


def _is_uneven(loop: Loop, own: set[Value]) -> bool:
    barriers = [op for op in loop.walk() if isinstance(op, Barrier)]
    return bool(barriers) and all(isinstance(op, Rendezvous) for op in barriers) and not own.isdisjoint(steering(loop))


class _Unbounded(Exception):
    """The sizes of the launch give no bound, or one that may be far too large."""


class _Extremes:
    """The least and the most that an integer is in any thread of the launch."""

    def __init__(self, b: Builder, code: ThreadCode) -> None:
        self.b, self.code = b, code
        self.extents = dict(zip(code.body.params, (*code.grid, *code.size)))
        self.met = set[Value]()  # the bounds are loose if an index occurs twice

    def of_form(self, form: Affine) -> list[Value]:
        least = most = Affine((), form.offset)
        for atom, factor in form.terms:
            low, high = self.of(atom)[:: 1 if factor > 0 else -1]
            least, most = least + affine(low) * factor, most + affine(high) * factor
        return [self.b.linear(least), self.b.linear(most)]

    def of(self, value: Value) -> list[Value]:
        b, op = self.b, value.op
        if not self.code.body.defines(value):
            return [value, value]
        if value in self.extents and value not in self.met:
            self.met.add(value)
            return [ZERO, b.linear(affine(self.extents[value]) - 1)]
        if isinstance(op, Linear):
            return self.of_form(affine(value))
        if not isinstance(op, Scalar):
            raise _Unbounded
        args = [self.of(arg) for arg in op.args]
        moving = {k for k, (low, high) in enumerate(args) if low is not high}
        if not moving:
            return [b.apply(op.name, *(low for low, _ in args), type=value.type)] * 2
        if (
            op.name in ("mod", "bitand")
            and value.type is INT
            and isinstance(last := op.args[1], Const)
            and last.value > 0
        ):
            return [ZERO, b.linear(last.value - (op.name == "mod"))]
        if value.type is not INT or not moving.issubset(MONOTONE.get(op.name, ())):
            raise _Unbounded
        corners = [b.apply(op.name, *corner) for corner in itertools.product(*map(dict.fromkeys, args))]
        return [functools.reduce(functools.partial(b.apply, name), corners) for name in ("min", "max")]


class _Lockstep(ThreadRewriter):
    def __init__(self, b: Builder, code: ThreadCode, uneven: list[Loop]) -> None:
        super().__init__(b, code)
        self.uneven, self.endless = uneven, set[Op]()
        self.most_steps: dict[Op, Value] = {}

    def prologue(self) -> None:
        for loop in (each for each in self.uneven if not each.exits):
            with contextlib.suppress(_Unbounded):
                self.most_steps[loop] = _Extremes(self.b, self.code).of_form(affine(loop.stop) - affine(loop.start))[1]

    def visit(self, op: Op) -> None:
        if not isinstance(op, Loop) or op not in self.uneven:
            return super().visit(op)
        carries = [self.carry(initial, param) for initial, param, _, _ in op.carried()]
        self.bind(op.results, self._counted(op, carries) if op in self.most_steps else self._endless(op, carries))

    def _has_step(self, op: Loop, step: Affine) -> Value:
        steps = affine(self[op.stop]) - affine(self[op.start])
        return TRUE if op.stop is FOREVER else self.b.at_least_zero(steps - step - 1)

    def _iteration(self, op: Loop, step: Value, carried: list[Value]) -> list[Value]:
        index = affine(self[op.stop]) - 1 - affine(step) if op.reverse else affine(self[op.start]) + affine(step)
        return self.enter(op.body, [self.b.linear(index), *carried])

    def _counted(self, op: Loop, carries: list[Carry]) -> list[Value]:
        def body(step: Value, carried: list[Value]) -> list[Value]:
            is_running = self._has_step(op, affine(step))
            return self.b.branch(is_running, lambda: self._iteration(op, step, carried), lambda: carried)

        return self.b.loop(0, self.most_steps[op], carries, body)

    def _endless(self, op: Loop, carries: list[Carry]) -> list[Value]:
        b = self.b

        def run(step: Value, carried: list[Value]) -> list[Value]:
            yields = self._iteration(op, step, carried)
            return [*yields[: len(carried)], b.all_of([*yields[len(carried) :], self._has_step(op, affine(step) + 1)])]

        def body(step: Value, values: list[Value]) -> list[Value]:
            *carried, is_running = values
            *following, goes_on = b.branch(is_running, lambda: run(step, carried), lambda: [*carried, FALSE])
            return [*following, goes_on, goes_on]

        running = Carry(self._has_step(op, Affine()), BOOL, "running")
        *results, last = b.loop(0, FOREVER, [*carries, running], body, Loop(exits=True))
        assert last.op is not None
        self.endless.add(last.op)
        return results

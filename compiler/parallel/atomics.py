"""Turns a thread's atomic operations into loads and stores.

Additions whose results are not used commute, and any thread may win an exchange whose result is not. For all others
the order matters, and both sweeps, and every run, must see the same one. So the threads take those in turn, unless
`atomic_logs` has taken them out. Leaves no Atomic.
"""

from collections.abc import Iterable

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.cooperation import Atomic, InTurn, Rendezvous
from adjoin.compiler.ir.nodes import Loop, Op, Value, filler
from adjoin.compiler.parallel.thread_code import ThreadCode, ThreadRewriter


def ordered_atomics(code: ThreadCode) -> list[Atomic]:
    used = {value for op in code.body.walk() for value in op.operands()}
    atomics = (op for op in code.body.walk() if isinstance(op, Atomic))
    return [op for op in atomics if op.result in used or op.name in ("max", "min")]


def lower_atomics(b: Builder, code: ThreadCode) -> ThreadCode:
    return _Plain(b, code).rewritten() if code.has(Atomic) else code


def take_turns(ops: Iterable[Op]) -> None:
    """Takes each InTurn out of the loops of a launch, and with it their promise that the threads are independent."""
    for marker in [each for op in ops for each in op.walk() if isinstance(each, InTurn)]:
        marker.block.ops.remove(marker)
        for block in marker.block.outward():
            if isinstance(block.owner, Loop) and not block.defines(marker.args[0]):
                block.owner.role = None


class _Plain(ThreadRewriter):
    def __init__(self, b: Builder, code: ThreadCode) -> None:
        super().__init__(b, code)
        self.ordered = set(ordered_atomics(code))

    def visit(self, op: Op) -> None:
        b = self.b
        if not isinstance(op, Atomic):
            super().visit(op)
        elif op not in self.ordered:
            b.store(self[op.array], self.all(op.indices), self[op.value], add=op.name == "add")
        elif self.code.is_global(op.array):
            self._in_turn(op)
        else:  # between barriers, so that nothing else has to run in turn
            b.add(Rendezvous(), [])
            self._in_turn(op)
            b.add(Rendezvous(), [])

    def _in_turn(self, op: Atomic) -> None:
        b, array, place, value = self.b, self[op.array], self.all(op.indices), self[op.value]
        b.add(InTurn(), [array])
        self.bind(op.results, [old := b.load(array, place)])
        b.store(
            array, place, value if op.name in ("add", "exch") else _extreme(b, op.name, old, value), op.name == "add"
        )


def _extreme(b: Builder, name: str, old: Value, value: Value) -> Value:
    """Numba's atomics pass over a NaN that they are given, and keep one that they find."""
    if not value.type.inexact:
        return b.apply(name, old, value)
    return b.apply("select", b.apply("isnan", value), old, b.apply(f"{name}imum", old, value))


def refuse_waiting(code: ThreadCode) -> None:
    """Threads that run in turn cannot wait for a later one."""
    for op in ordered_atomics(code):
        only_reads = op.name == "add" and op.value is filler(op.value.type)
        if only_reads and any(isinstance(loop, Loop) and loop.exits for loop in code.owners(op)):
            raise refusal(op.site, "this waits for another thread to write an element", "End the launch instead.")

"""Turns a sweep over columns, as in `for k in ...: y[:, k] = f(y[:, k - 1])`, into a sweep along each row in turn.

A column takes a line of the cache for each of its elements, and a row is contiguous. Assumes a function that has been
through BEFORE, and runs before any transform, so that the tape follows the new order. No row reads what another writes,
so each element is computed as it was. A temporary column becomes a number.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.matrix_passes import only_computes
from adjoin.compiler.analysis.reductions import only_sums_within
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import Access, Alloc, Function, Load, Loop, Op, Scalar, Store, Value
from adjoin.compiler.ir.primitives import COSTLY, PRIMITIVES
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.optimise.dead import remove_dead
from adjoin.compiler.optimise.scalar_replacement import scalarise


def interchange(function: Function) -> Function:
    changed = function
    while sweeps := _sweeps(changed):
        changed = remove_dead(_Interchange(sweeps).run(changed))
    return function if changed is function else scalarise(changed)


@dataclass
class _Sweep:
    """The `nests` of a loop's body run over the same rows. Each of its `temporaries` has those along one axis."""

    nests: list[Loop]
    temporaries: dict[Value, int]


def _sweeps(function: Function) -> dict[Op, _Sweep]:
    memory, uses, found, taken = Memory(function), users(function), dict[Op, _Sweep](), set[Op]()
    for loop in memory.start:
        if isinstance(loop, Loop) and loop not in taken and (nests := _nests(loop, memory)) and _gains(loop, nests):
            if (temporaries := _temporaries(loop, nests, memory)) is not None and only_sums_within(loop, nests, uses):
                found[loop] = _Sweep(nests, temporaries)
                taken.update(loop.walk())
    return found


def _nests(loop: Loop, memory: Memory) -> list[Loop]:
    """The loops of its body, if they have one range, and the rest is cheap to do again for each row."""
    nests = [op for op in loop.body.ops if isinstance(op, Loop)]
    if not nests or any(each.exits or each.role for each in (loop, *nests)):
        return []
    bounds = nests[0].args[:2]
    if any(nest.args[:2] != bounds or nest.reverse for nest in nests) or any(map(loop.body.defines, bounds)):
        return []
    if not all(isinstance(op, Alloc) or only_computes(op) for op in loop.body.ops):
        return []
    rest = [op for op in loop.body.ops if op not in nests]
    for op in (each for other in rest for each in other.walk()):
        is_costly = isinstance(op, Scalar) and PRIMITIVES[op.name].cost >= COSTLY
        is_changing = isinstance(op, Load) and memory.reads(op) & memory.writes(loop)
        if is_costly or is_changing or isinstance(op, (Store, Loop)):
            return []
    return nests


def _accesses(nests: list[Loop]) -> list[tuple[Access, Loop]]:
    return [(op, nest) for nest in nests for op in nest.walk() if isinstance(op, Access)]


def _gains(loop: Loop, nests: list[Loop]) -> bool:
    """Whether more accesses become contiguous than cease to be."""
    votes = 0
    for access, nest in _accesses(nests):
        if len(access.indices) > 1:
            *earlier, last = (affine(index).atoms for index in access.indices)
            votes += loop.index in last and any(nest.index in atoms for atoms in earlier)
            votes -= nest.index in last and any(loop.index in atoms for atoms in earlier)
    return votes > 0


def _temporaries(loop: Loop, nests: list[Loop], memory: Memory) -> dict[Value, int] | None:
    """None unless each row keeps to its own part of every array that is written."""
    accesses, found = _accesses(nests), {}
    for array in dict.fromkeys(op.array for op, _ in accesses if isinstance(op, Store)):
        shared: set[tuple[int, object]] | None = None
        for op, nest in (each for each in accesses if memory.may_alias(each[0].array, array)):
            offsets = enumerate(affine(index) - affine(nest.index) for index in op.indices)
            own: set[tuple[int, object]] = {(k, x) for k, x in offsets if not any(map(loop.body.defines, x.atoms))}
            shared = (own if shared is None else shared & own) if op.array is array else set()
        if not shared:
            return None
        if loop.body.defines(array):
            found[array] = min(axis for axis, _ in shared)
    return found if all(op.result in found for op in loop.body.ops if isinstance(op, Alloc)) else None


class _Interchange(Rewriter):
    def __init__(self, sweeps: dict[Op, _Sweep]) -> None:
        super().__init__()
        self.sweeps, self.rows = sweeps, dict[Op, Value]()
        self.axes = {array: axis for sweep in sweeps.values() for array, axis in sweep.temporaries.items()}

    def visit(self, op: Op) -> None:
        if op in self.rows:
            self.bind(op.results, self.enter(op.body, [self.rows[op], *self.all(op.args[2:])]))
        elif isinstance(op, Loop) and op in self.sweeps:
            self.bind(op.results, self._by_rows(op, self.sweeps[op].nests))
        else:
            super().visit(op)

    def _by_rows(self, loop: Loop, nests: list[Loop]) -> list[Value]:
        def one_row(row: Value, totals: list[Value]) -> Sequence[Value]:
            self.rows.update(dict.fromkeys(nests, row))
            return b.loop(self[loop.start], self[loop.stop], totals, one_step, loop)

        def one_step(step: Value, totals: list[Value]) -> Sequence[Value]:
            return self.enter(loop.body, [step, *totals])

        b, totals = self.b, [self.carry(first, param) for first, param, _, _ in loop.carried()]
        return b.loop(self[nests[0].start], self[nests[0].stop], totals, one_row, Loop(parallel=True))

    def copy(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if isinstance(op, Alloc) and op.result in self.axes:
            del args[self.axes[op.result]]
        elif isinstance(op, Access) and op.array in self.axes:
            del args[1 + self.axes[op.array]]
        return super().copy(op, args)

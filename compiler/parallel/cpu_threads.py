"""Wraps each loop whose iterations threads can share in a `Spread`. The runtime does share them if there are enough.

Assumes a derivative that no transform will see again. The iterations must commute: that is proved, or promised by
`prange`. An adjoint also adds to what its forward loop read, which no promise covers. Where it does so at constant
offsets, as for a stencil, the seams between the shares are run afterwards; otherwise each thread adds to its own copy.
"""

import itertools
import math

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import never_meet, only_adds, written_groups
from adjoin.compiler.analysis.parallel_loops import WARP, is_known_before, only_reduces, reduction
from adjoin.compiler.ir.affine import affine, never_negative
from adjoin.compiler.ir.flow import flows, users
from adjoin.compiler.ir.nodes import (
    Access,
    Alloc,
    Block,
    Call,
    Check,
    Const,
    Function,
    If,
    Load,
    Loop,
    Op,
    Reshape,
    Role,
    Scalar,
    Spread,
    Store,
    Value,
    View,
    applied,
    constant,
)
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import INT
from adjoin.compiler.optimise.dead import remove_dead
from adjoin.compiler.parallel.parallelise import keeps_promise
from adjoin.runtime import ordering

DEEPEST = 1  # inside more loops than this, one is taken to be short unless it is a `prange`
USUAL_TRIPS = 16  # of a loop whose length is not known ahead
COSTS: dict[type, int] = {Load: 1, Store: 1, Call: 200}


def spread(function: Function) -> Function:
    if has_prange(function.body):
        function = remove_dead(_Extremes().run(function))
    return _Spreader(function).run(function)


def has_prange(block: Block) -> bool:
    return any(isinstance(op, Loop) and op.role is Role.GRID for op in block.walk())


class _Extremes(Rewriter):
    """Writes the builtin `max` and `min` of a `prange` as NumPy's, which are reductions. They pass over a NaN."""

    def visit(self, op: Op) -> None:
        b, args = self.b, applied(op.result, "select") if op.results else None
        inside = any(isinstance(x.owner, Loop) and x.owner.role is Role.GRID for x in op.block.outward())
        for test, name, worst in (("gt", "maximum", -math.inf), ("lt", "minimum", math.inf)):
            if inside and args and applied(args[0], test) == args[1:] and op.result.type.dtype.kind == "f":
                new, best = self.all(args[1:])
                new = b.apply("select", b.apply("isnan", new), constant(worst, new.type), new)
                return self.bind(op.results, [b.apply(name, best, new)])
        super().visit(op)


class _Spreader(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.memory, self.users, self.flows = Memory(function), users(function), list(flows(function))
        self.nested = set[Op]()

    def visit(self, op: Op) -> None:
        if isinstance(op, Loop) and op not in self.nested and self._is_candidate(op) and (plan := self._plan(op)):
            self.nested.update(op.walk())
            self._wrap(op, *plan)
        else:
            super().visit(op)

    def _wrap(self, op: Loop, reach: int, private: list[Value]) -> None:
        b, initial = self.b, self.all(op.args[2:])
        names = tuple(str(reduction(op, k, self.users)) for k in range(len(op.results)))
        # A maximum and its kin may start each share from the initial value.
        firsts = [constant(name == "mul", x.type) if name in ("add", "mul") else x for name, x in zip(names, initial)]
        cost = self._cost(op.body, op)
        with b.inside(repeats=True) as block:
            start, stop, carried = b.param(INT, "start"), b.param(INT, "stop"), op.body.params[1:]
            carries = [self.carry(old, param, new) for old, param, new in zip(op.args[2:], carried, firsts)]
            block.yields = b.loop(start, stop, carries, lambda i, values: self.enter(op.body, [i, *values]), op)
        b.site = op.site
        args = [cost, self[op.start], self[op.stop], *self.all(private)]
        totals = b.add(Spread(names, reach), args, [x.type for x in initial], [block]).results
        self.bind(op.results, map(self._joined, names, initial, totals))

    def _joined(self, name: str, initial: Value, total: Value) -> Value:
        if name == "add" and total.type is INT:
            return self.b.linear(affine(initial) + affine(total))
        return self.b.apply(name, initial, total) if name in ("add", "mul") else total

    def _is_candidate(self, loop: Loop) -> bool:
        around = [block.owner for block in loop.block.outward() if isinstance(block.owner, Loop)]
        trips = (affine(loop.stop) - affine(loop.start)).constant
        if loop.role is Role.LANES:
            return False
        # Memory bounds a copy. It is worth a function of its own only where it would hold up a `prange`.
        if loop.role is None and all(not isinstance(op, Scalar) for op in loop.walk()) and not loop.results:
            if not around or not has_prange(around[-1].body):
                return False
        if loop.role is None and (len(around) > DEEPEST or trips is not None and trips <= WARP):
            return False
        # Unasked, only passes over arrays are shared: anything else could take memory for each thread, or hours.
        if loop.role is None and any(isinstance(op, Alloc) or self._is_recurrence(op) for op in loop.body.walk()):
            return False
        return not self._is_recurrence(loop) and all(self._is_safe(op, loop) for op in loop.body.walk())

    def _is_recurrence(self, op: Op) -> bool:
        return isinstance(op, Loop) and (op.exits or not only_reduces(op, self.users))

    def _is_safe(self, op: Op, loop: Loop) -> bool:
        """Whether a thread can do this without the tape or the interpreter."""
        if isinstance(op, Call):  # BLAS has threads of its own, so only a `prange` may call it
            own = all(loop.body.defines(x) for x in self.memory.writes(op))
            steady = all(map(loop.body.defines, self.memory.reads(op) & self.memory.writes(loop)))
            return (
                op.callee.name in ("matmul", "chain_matmul", *ordering.ROUTINES)
                and not op.callee.body
                and loop.role is not None
                and own
                and steady
            )
        if isinstance(op, Alloc):
            return op.tape is None
        return isinstance(op, (Access, Check, If, Loop, View, Reshape)) or op.pure and not hasattr(op, "label")

    def _plan(self, loop: Loop) -> tuple[int, list[Value]] | None:
        """How many iterations apart two may be that add to one element, and the arrays to which any two may."""
        promised = loop.role is not None and keeps_promise(loop, self.memory, self.flows)
        reach, private = 0, list[Value]()
        for group in written_groups(loop, self.memory):
            stores = [op for op in group if isinstance(op, Store)]
            pairs = [pair for pair in itertools.product(stores, group) if not never_meet(loop, *pair)]
            if not promised and not all(map(only_adds, pairs)):
                return None
            adding = only_adds(group)
            pairs = [pair for pair in pairs if pair[0].add and (adding or not promised or _is_adjoint(pair[0]))]
            distances = [_distance(loop, *pair) for pair in pairs]
            array = group[0].array
            if None not in distances:
                reach = max([reach, *filter(None, distances)])
            elif adding and all(op.array is array for op in group) and _can_copy(array, loop):
                private.append(array)
            else:
                return None
        return reach, private

    def _cost(self, block: Block, outer: Loop) -> Value:
        """Roughly the number of operations. Of inner loops only the deepest counts, to keep the expression short."""
        b, ops = self.b, list(block.unlooped())
        own = sum(PRIMITIVES[op.name].cost if isinstance(op, Scalar) else COSTS.get(type(op), 0) for op in ops)
        if not (loops := [op for op in ops if isinstance(op, Loop)]):
            return constant(max(own, 1))
        inner = max(loops, key=lambda loop: max(op.block.depth for op in loop.walk()) * 1000 + len(list(loop.walk())))
        trips = affine(inner.stop) - affine(inner.start)
        if trips.coefficient(outer.index):  # a triangle
            trips = affine(outer.stop) - affine(outer.start)
        known = not inner.exits and all(is_known_before(atom, outer) for atom in trips.atoms)
        count = b.linear(self.form(trips)) if known else constant(USUAL_TRIPS)
        cost = b.apply("mul", count, self._cost(inner.body, outer))
        return b.linear(affine(cost) + own) if isinstance(cost, Const) else cost


def _is_adjoint(store: Store) -> bool:
    return store.site is None or store.site.reverse


def _can_copy(array: Value, loop: Loop) -> bool:
    return array.type.contiguous and array.type.dtype.kind != "b" and is_known_before(array, loop)


def _distance(loop: Loop, first: Access, second: Access) -> int | None:
    """How many iterations apart the two may touch one element, at most. The loop's ends count as neighbours."""
    if first.array is not second.array or loop.body.defines(first.array):
        return None
    for indices in zip(first.indices, second.indices):
        wrapped = [applied(index, "wrap", "mod") for index in indices]
        one, other = (affine(args[0] if args else index) for args, index in zip(wrapped, indices))
        step, gap = abs(one.coefficient(loop.index)), (one - other).constant
        if [atom for atom in one.atoms if loop.body.defines(atom)] == [loop.index] and gap is not None:
            # An index may wrap around, if the loop goes round only once.
            sizes, span = {args[1] for args in wrapped if args}, (affine(loop.stop) - affine(loop.start)) * step
            if len(sizes) < 2 and all(is_known_before(n, loop) and never_negative(affine(n) - span) for n in sizes):
                return abs(gap) // step
    return None

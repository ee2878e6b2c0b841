"""Moves out of loops what does not change in them: arithmetic, loads, checks of indices, and scratch arrays.

A check of an index that is affine in the loop's index becomes one check of its extreme, before the loop. It may
then raise earlier than Python would, so it stays in a loop that can end early or does what the user would notice, such
as to print or to raise an exception of their own, unless it is the first thing that the first iteration would do.
"""

from adjoin.compiler.analysis.alias import Memory, written_arrays
from adjoin.compiler.analysis.check_order import is_noticed, is_own
from adjoin.compiler.ir.affine import Affine, affine, comparison, differ, never_negative
from adjoin.compiler.ir.contents import surely_apart
from adjoin.compiler.ir.nodes import (
    TRUE,
    Alloc,
    Call,
    Check,
    Function,
    If,
    Linear,
    Load,
    Loop,
    Op,
    Recur,
    Scalar,
    Store,
    Value,
    filler,
)
from adjoin.compiler.ir.rewrite import Rewriter


def hoist(function: Function) -> Function:
    hoister = _Hoist()
    function = hoister.run(function)
    # What is moved is defined out of order, which weakens proofs until the function is copied again.
    return Rewriter().run(function) if hoister.has_moved else function


def hoist_allocations(function: Function) -> Function:
    """The last pass: an array that is used again in each iteration is no longer new, as derivatives need it to be."""
    hoister = _HoistAllocations(Memory(function))
    return hoister.run(function) if hoister.moved else function


class _Hoist(Rewriter):
    has_moved = False

    def begin(self, function: Function) -> None:
        memory = Memory(function)
        written = memory.writers
        lasting = (op for op in memory.start if is_noticed(op, memory) and not is_own(op))
        self.lasting = {block.owner for op in lasting for block in op.block.outward()}
        self.constant = {self[param] for param in function.body.params if param not in written}

    def visit(self, op: Op) -> None:
        ops = self.b.block.ops
        count = len(ops)
        super().visit(op)
        position = next((k for k in range(len(ops) - 1, count - 1, -1) if isinstance(ops[k], Loop)), None)
        if isinstance(op, Loop) and position is not None and isinstance(loop := ops[position], Loop):
            # The loop is lifted off, so that what is built now lands before it.
            after = ops[position:]
            del ops[position:]
            with self.b.inside(self.b.block):
                self._empty(loop, op in self.lasting)
            ops += after

    def _empty(self, loop: Loop, lasts: bool) -> None:
        nested = list(loop.body.walk())
        quiet = not any(isinstance(op, Recur) or isinstance(op, Call) and op.callee.effects for op in nested)
        writes = [op for op in nested if written_arrays(op)]
        innermost = not any(op.repeats for op in nested)
        kept: list[Op] = []
        own, is_first = sum(map(is_own, nested)), True
        for op in loop.body.ops:
            self.b.site = op.site
            invariant = all(arg.block is not loop.body for arg in op.args)
            if invariant and isinstance(op, (Scalar, Linear)):
                op.block = op.result.block = self.b.block
                op.result.facts = ()
                self.b.block.ops.append(op)
            elif (
                isinstance(op, Check)
                and not loop.exits
                and (invariant and is_first or quiet and not lasts and not own)
                and (conditions := self._extremes(loop, op))
            ):
                self.b.check(conditions, op.error, op.message)
                own -= is_own(op)
            elif (
                invariant
                and isinstance(op, Load)
                and quiet
                and innermost
                and _is_settled(op, [] if op.array in self.constant else writes, kept)
            ):
                self._move_load(loop, op, nested)
            else:
                kept.append(op)
                is_first &= op.pure or isinstance(op, Load)
        self.has_moved |= len(kept) < len(loop.body.ops)
        loop.body.ops = kept

    def _extremes(self, loop: Loop, check: Check) -> list[Value] | None:
        """Conditions from outside the loop that all hold exactly if the check fails in some iteration."""
        start, stop = affine(loop.start), affine(loop.stop)
        conditions, forms = list[Value](), list[Affine]()
        for condition in check.args:
            form = comparison(condition)
            if condition.block is not loop.body:
                conditions.append(condition)
            elif form is None or any(atom.block is loop.body and atom is not loop.index for atom in form.atoms):
                return None
            else:
                forms.append(form)
        rising = {form.coefficient(loop.index) > 0 for form in forms if form.coefficient(loop.index)}
        if len(rising) > 1:
            return None
        forms = [form.substitute(loop.index, stop - 1 if True in rising else start) for form in forms]
        return [self.b.at_least_zero(stop - start - 1), *conditions, *map(self.b.at_least_zero, forms)]

    def _move_load(self, loop: Loop, op: Load, nested: list[Op]) -> None:
        """The index is known to be in range only if the loop runs."""
        b, pairs = self.b, zip(op.indices, op.array.shape)
        safe = all(b.proves(index) and b.proves(affine(extent) - affine(index) - 1) for index, extent in pairs)
        runs = TRUE if safe else b.at_least_zero(affine(loop.stop) - affine(loop.start) - 1)
        [value] = b.branch(runs, lambda: [b.load(op.array, op.indices)], lambda: [filler(op.result.type)])
        value.name = value.name or op.result.name
        for values in (
            *(each.args for each in nested),
            *(block.yields for each in loop.walk() for block in each.blocks),
        ):
            values[:] = [value if each is op.result else each for each in values]


def _is_settled(load: Load, writes: list[Op], before: list[Op]) -> bool:
    """Whether every iteration reads the same number, and no check that is still in the loop has to come first."""
    if any(isinstance(op, Check) for op in before):
        return False
    for write in writes:
        same = isinstance(write, Store) and write.array is load.array and differ(write.indices, load.indices)
        if not same and not all(surely_apart(load.array, array) for array in written_arrays(write)):
            return False
    return True


class _HoistAllocations(Rewriter):
    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.before: dict[Op, list[Alloc]] = {}
        self.moved = set[Op]()
        for op in memory.start:
            if isinstance(op, Alloc) and op.tape is None and op.result not in memory.escaping:
                if (loop := _outermost_loop(op)) and all(never_negative(affine(extent)) for extent in op.args):
                    self.before.setdefault(loop, []).append(op)
                    self.moved.add(op)

    def visit(self, op: Op) -> None:
        for alloc in self.before.get(op, ()):
            self.bind(alloc.results, [self.b.alloc(self.all(alloc.args), alloc.result.type.dtype)])
        if op not in self.moved:
            super().visit(op)
        elif isinstance(op, Alloc) and op.zeroed:
            self.b.clear(self[op.result])


def _outermost_loop(op: Op) -> Op | None:
    """The outermost loop that `op`'s arguments do not come from."""
    found, depth = None, max((arg.block.depth for arg in op.args), default=0)
    for block in op.block.outward():
        if block.depth <= depth or not isinstance(block.owner, (Loop, If)):
            break
        found = block.owner if isinstance(block.owner, Loop) else found
    return found

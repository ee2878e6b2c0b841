"""Leaves each element one writer, where several threads of a kernel may store to it.

Threads may all store the same value to one element, but its adjoint must go to just one of them. So unless their
elements are proved distinct, the nest first runs with each thread writing its number where it would store, and then
only the thread whose number stayed does store. That rehearsal leaves out the other stores, or makes them to copies if
they steer it. A nest that cannot be run ahead like that runs in order instead.
Assumes that no Map is left.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeGuard

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import tells_iteration, written_groups
from adjoin.compiler.analysis.parallel_loops import is_closed, is_known_before, loops_around
from adjoin.compiler.ir.affine import Affine, affine, never_negative
from adjoin.compiler.ir.flow import flows, reach
from adjoin.compiler.ir.nodes import (
    ZERO,
    Access,
    Check,
    Const,
    Function,
    If,
    Load,
    Loop,
    Op,
    Role,
    Store,
    Value,
    applied,
    constant,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import INT


def keep_one_writer(function: Function) -> Function:
    """Blocks come first: the threads of different blocks must not write their numbers to one element."""
    for role in (Role.GRID, Role.BLOCKS, Role.THREADS):
        if (rewriter := _OneWriter(function, role)).contested:
            function = rewriter.run(function)
    return function


def _form(index: Value) -> Affine:
    """The user's word is taken that no element is named both from the start and from the end."""
    return affine((applied(index, "wrap") or [index])[0])


def _pinned(loop: Loop, store: Store) -> Iterator[Affine]:
    """What is zero in the iterations that get to the store, as under `if lane == 0`."""
    arms = (block for block in store.block.outward() if block.depth > loop.body.depth)
    pending = [(arm.owner.args[0], arm is arm.owner.body) for arm in arms if isinstance(arm.owner, If)]
    for condition, truth in pending:
        pending += [(arg, not truth) for arg in applied(condition, "not") or ()]
        pending += [(arg, truth) for arg in applied(condition, "and" if truth else "or") or ()]
        if (pair := applied(condition, "eq" if truth else "ne")) and pair[0].type is INT:
            yield affine(pair[0]) - affine(pair[1])


def _division(value: Value, name: str, bitwise: str) -> list[Value] | None:
    """The dividend and the divisor of a quotient or a remainder, which a shift or a mask may stand for."""
    if parts := applied(value, name):
        return parts
    if (parts := applied(value, bitwise)) and isinstance(bits := parts[1], Const) and 0 <= bits.value < 2**62:
        divisor = bits.value + 1 if bitwise == "bitand" else 2 ** min(bits.value, 62)
        return [parts[0], constant(divisor)] if divisor.bit_count() == 1 else None
    return None


def _moving(loop: Loop, form: Affine) -> list[Value]:
    return [atom for atom in form.atoms if loop.body.defines(atom)]


def _strides_over_grid(loop: Loop, form: Affine) -> bool:
    """Whether this starts at the thread's index, and a loop advances it by the number of threads."""
    return any(
        _moving(loop, form) == [param] and initial is loop.index and affine(next_) - affine(param) == affine(loop.stop)
        for inner in loop.body.walk()
        if isinstance(inner, Loop) and loop.start is ZERO
        for initial, param, next_, _ in inner.carried()
    )


def _are_apart(loop: Loop, first: Store, second: Store) -> bool:
    """Whether the one in some iteration and the other in another are sure to store to different elements."""
    pinned = [_moving(loop, form) for form in set(_pinned(loop, first)).intersection(_pinned(loop, second))]
    if [loop.index] in pinned:
        return True
    if first.array is not second.array or loop.body.defines(first.array):
        return False
    pairs = [(_form(one), _form(other)) for one, other in zip(first.indices, second.indices)]
    for one, other in pairs:
        gap = one - other
        if gap.constant == 0 and (tells_iteration(loop, one) or _strides_over_grid(loop, one)):
            return True
        if gap.constant and all(abs(gap.constant) % factor for atom, factor in one.terms if atom is loop.index):
            if _moving(loop, one) == [loop.index]:
                return True
        if not (_moving(loop, one) and _moving(loop, other)) and (never_negative(gap - 1) or never_negative(-gap - 1)):
            return True
    same = [one.atoms[0] for one, other in pairs if one == other and len(one.terms) == 1]
    same += [atoms[0] for atoms in pinned if len(atoms) == 1]
    return any(
        (parts := _division(high, "floordiv", "rshift"))
        and parts == _division(low, "mod", "bitand")
        and is_known_before(parts[1], loop)
        and tells_iteration(loop, affine(parts[0]))
        for high, low in itertools.permutations(same, 2)
    )


class _OneWriter(Rewriter):
    def __init__(self, function: Function, role: Role) -> None:
        super().__init__()
        self.memory, self.role, self.handed_on = Memory(function), role, list(flows(function))
        self.contested: dict[Op, list[Store]] = {}
        self.copied: dict[Op, list[Value]] = {}
        self.voters: dict[Op, list[Loop]] = {}  # for each contested store, the loops of its nest
        self.owners: dict[tuple[Op, Value], Value] = {}
        self.rehearsed: Loop | None = None
        nests = [op for op in self.memory.start if isinstance(op, Loop) and op.role is role]
        for nest in [op for op in nests if not any(block.owner in nests for block in op.block.outward())]:
            self._plan(nest)

    def _plan(self, nest: Loop) -> None:
        start, groups = self.memory.start, written_groups(nest, self.memory)
        contested: dict[Store, None] = {}
        possible = True
        for group in groups:
            stores = [op for op in group if isinstance(op, Store)]
            loads = [op for op in group if isinstance(op, Load)]
            # Two threads that read an element and then store to it would be a race of the user's.
            updated = {(x.array, *x.indices) for x in stores if x.add}
            updated |= {tuple(x.args) for x in loads for y in stores if x.args == y.args[:-1] and start[x] < start[y]}
            blind = [x for x in stores if tuple(x.args[:-1]) not in updated and _has_adjoint(x)]
            for pair in itertools.combinations_with_replacement(blind, 2):
                loops = [[x for x in loops_around(store.block, nest) if x.role is self.role] for store in pair]
                if not all(_are_apart(loop, *pair) for loop in loops[0] if loop in loops[1]):
                    contested.update(dict.fromkeys(pair))
                    self.voters.update(zip(pair, loops))
                    possible &= loops[0] == loops[1] and all(is_known_before(x.stop, nest) for x in loops[0])
                    possible &= pair[0].array is pair[1].array and is_known_before(pair[0].array, nest)
                    possible &= all(start[x] < start[pair[0]] for x in loads)
        if not contested:
            return
        read = [group for group in groups if any(isinstance(op, Load) for op in group)]
        copied = read if self._steer(nest, read) else []
        if possible and is_closed(nest) and all(self._can_copy(nest, group) for group in copied):
            self.contested[nest], self.copied[nest] = list(contested), [group[0].array for group in copied]
        else:
            for loop in (op for op in nest.walk() if isinstance(op, Loop) and op.role is self.role):
                loop.role = None

    def _can_copy(self, nest: Loop, group: Sequence[Access]) -> bool:
        """Not for each block."""
        is_one_array = all(op.array is group[0].array for op in group)
        return self.role is not Role.THREADS and is_one_array and is_known_before(group[0].array, nest)

    def _steer(self, nest: Loop, groups: Sequence[Sequence[Access]]) -> bool:
        """Whether the threads may take other ways, or go to other elements, when their stores are left out."""
        edges, steering = list(self.handed_on), list[Value]()
        for op in nest.walk():
            if isinstance(op, Store) and not is_known_before(op.array, nest):
                edges += [(op.value, x.array) for x in nest.walk() if self._may_read(x, op)]
            edges += [(arg, result) for arg in op.args for result in op.results if not op.blocks]
            if isinstance(op, Loop):
                steering += [op.start, op.stop, *op.body.yields[len(op.results) :]]
            steering += op.indices if isinstance(op, Access) else op.args if isinstance(op, (If, Check)) else []
        changed = (op.result for group in groups for op in group if isinstance(op, Load))
        return not reach(changed, edges).isdisjoint(steering)

    def _may_read(self, op: Op, store: Store) -> TypeGuard[Load]:
        return isinstance(op, Load) and self.memory.may_alias(op.array, store.array)

    def visit(self, op: Op) -> None:
        if self.rehearsed is None and isinstance(op, Loop) and op.role is not None:
            self._make_owners(op)
        if isinstance(op, Loop) and op in self.contested:
            self._rehearse(op)
        if isinstance(op, Store) and any(op in stores for stores in self.contested.values()):
            self._contested_store(op)
        elif not self._is_left_out(op):
            super().visit(op)

    def _rehearse(self, nest: Loop) -> None:
        originals = {array: self[array] for array in self.copied[nest]}
        self.values.update((array, self.b.copy(self[array])) for array in originals)
        self.rehearsed = nest
        super().visit(nest)
        self.rehearsed, self.b.site = None, nest.site
        self.values.update(originals)

    def _is_left_out(self, op: Op) -> bool:
        if self.rehearsed is None or not isinstance(op, Store):
            return False
        return is_known_before(op.array, self.rehearsed) and op.array not in self.copied[self.rehearsed]

    def _make_owners(self, loop: Loop) -> None:
        """As far out as the array is known, so that all blocks share one for an array in global memory."""
        for nest in (op for op in loop.walk() if op in self.contested):
            for store in self.contested[nest]:
                if (nest, store.array) not in self.owners and is_known_before(store.array, loop):
                    self.owners[nest, store.array] = owners = self.b.alloc(self[store.array].shape, INT.dtype)
                    owners.name = f"{store.array.name or 'element'}_writer"

    def _contested_store(self, store: Store) -> None:
        b, loops, place = self.b, self.voters[store], self.all(store.indices)
        owners, number = self.owners[loops[0], store.array], self[loops[0].index]
        for loop in loops[1:]:
            number = b.apply("add", b.apply("mul", number, self[loop.stop]), self[loop.index])

        def write() -> list[Value]:
            b.store(self[store.array], place, self[store.value])
            return []

        if self.rehearsed:
            b.store(owners, place, number)
            if not self._is_left_out(store):
                write()
        else:
            b.branch(b.apply("eq", b.load(owners, place), number), write)


def _has_adjoint(store: Store) -> bool:
    return store.value.type.inexact and not isinstance(store.value, Const)

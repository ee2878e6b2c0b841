"""Whether different iterations of a loop can touch the same element."""

import itertools
from collections.abc import Sequence

from adjoin.compiler.analysis.alias import Memory, written_arrays
from adjoin.compiler.ir.affine import Affine, affine, differ, never_negative
from adjoin.compiler.ir.contents import is_buffer
from adjoin.compiler.ir.nodes import Access, Load, Loop, Store, Value, applied
from adjoin.compiler.ir.subroutines import Invoke


def written_groups(loop: Loop, memory: Memory) -> list[list[Access]]:
    """For each array that the loop writes and that outlives an iteration: its accesses to what may be that array."""
    accesses = [op for op in loop.walk() if isinstance(op, Access)]

    def is_local(op: Access) -> bool:
        return all(loop.body.defines(buffer) and buffer not in memory.escaping for buffer in memory.buffers(op.array))

    written = dict.fromkeys(op.array for op in accesses if isinstance(op, Store) and not is_local(op))
    return [[op for op in accesses if op.array is array or memory.may_alias(op.array, array)] for array in written]


def never_meet(loop: Loop, first: Access, second: Access) -> bool:
    """Whether the one in some iteration and the other in another are sure to touch different elements."""
    if (affine(loop.stop) - affine(loop.start)).constant == 1:
        return True
    if first.array is not second.array or loop.body.defines(first.array):
        return False
    pairs = zip(first.indices, second.indices)
    return any(x is y and tells_iteration(loop, affine(x)) for x, y in pairs) or in_other_rows(loop, first, second)


def in_other_rows(loop: Loop, first: Access, second: Access) -> bool:
    """Whether the two differ in an index that stays the same throughout the loop."""
    if first.array is not second.array:
        return False
    for one, other in zip(first.indices, second.indices):
        is_steady = not any(loop.body.defines(atom) for x in (one, other) for atom in affine(x).atoms)
        if is_steady and (differ([one], [other]) or _are_other_slots(one, other)):
            return True
    return False


def _are_other_slots(one: Value, other: Value) -> bool:
    """Whether these are the places of two nearby rows in a window, as `optimise.row_tiles` makes them."""
    first, second = applied(one, "bitand"), applied(other, "bitand")
    if not first or not second or first[1] is not second[1]:
        return False
    size, gap = affine(first[1]) + 1, (affine(first[0]) - affine(second[0])).constant
    window = applied(size.atoms[0], "window") if size.terms and size == affine(size.atoms[0]) else None
    return bool(window and gap and never_negative(affine(window[1]) - abs(gap)))


def tells_iteration(loop: Loop, index: Affine) -> bool:
    """Whether an index differs in different iterations: the loop's own is all that moves in it, or is a digit of it."""
    moving = Affine(tuple(term for term in index.terms if loop.body.defines(term[0])))
    if moving.atoms == [loop.index]:
        return True
    for atom, factor in moving.terms:
        pair, low = applied(atom, "mul") if factor == 1 else None, moving - affine(atom) * factor
        splits = [(pair[k], affine(pair[1 - k])) for k in (0, 1)] if pair else [(atom, affine(factor))]
        for high, base in splits:
            if loop.index in (high, *low.atoms * (len(low.atoms) == 1)) and not any(map(loop.body.defines, base.atoms)):
                if never_negative(low) and never_negative(base - low - 1):
                    return True
    return False


def is_final(load: Load, memory: Memory) -> bool:
    """Whether the element keeps its value from then on, as those do of a table that is filled in order."""
    array = load.array
    if not memory.overwritten_after(load, array):
        return True
    horizon = memory.horizon(load, array)
    later = (op for op in memory.writers.get(array, ()) if memory.start[op] >= horizon)
    return is_buffer(array) and all(
        isinstance(op, Store) and op.array is array and _misses(op, load, memory) for op in later
    )


def is_initial(load: Load, nest: Loop, memory: Memory) -> bool:
    """Whether the element is still as it was before a loop around it."""
    writes = (op for op in nest.walk() if any(memory.may_alias(load.array, array) for array in written_arrays(op)))
    return not nest.body.defines(load.array) and all(
        isinstance(op, Store) and op.array is load.array and _misses(op, load, memory, nest) for op in writes
    )


def _misses(store: Store, load: Load, memory: Memory, since: Loop | None = None) -> bool:
    """Whether no later run of the store writes what the load read; or no earlier one `since` a loop began."""
    time, depth = (-1, since.block.depth) if since else (1, load.array.block.depth)
    around, pairs = set(load.block.outward()), [(affine(x), affine(y)) for x, y in zip(store.indices, load.indices)]

    def is_apart(gap: Affine, step: int = 0) -> bool:
        """Whether the gap is not zero after one step or more."""
        return step >= 0 and never_negative(gap + step - 1) or step <= 0 and never_negative(-gap - step - 1)

    for block in store.block.outward():
        if block in around and block.depth > depth and (loop := block.owner) and loop.repeats:
            if not isinstance(loop, Loop):
                return False
            steady = ((x, y) for x, y in pairs if all(a is loop.index or not block.defines(a) for a in x.atoms))
            if not any(
                is_apart(x - y, x.coefficient(loop.index) * (-time if loop.reverse else time)) for x, y in steady
            ):
                return False
    seen = (x - y for x, y in pairs if all(atom.block in around for atom in x.atoms))
    return (memory.start[store] - memory.start[load]) * time < 0 or any(map(is_apart, seen))


def only_adds(accesses: Sequence[Access]) -> bool:
    return all(isinstance(op, Store) and op.add for op in accesses)


def commutes(loop: Loop, memory: Memory) -> bool:
    """Whether a loop's iterations meet in memory only by adding to it."""
    filled = memory.union(array for op in loop.walk() if isinstance(op, Invoke) for array in op.filled)
    if not all(loop.body.defines(buffer) and buffer not in memory.escaping for buffer in filled):
        return False
    for group in written_groups(loop, memory):
        for store, other in itertools.product((op for op in group if isinstance(op, Store)), group):
            if not only_adds([store, other]) and not never_meet(loop, store, other):
                return False
    return True

"""Chooses the loops that look for Ctrl-C: all but the short ones, and the passes over an array, which memory bounds."""

from collections.abc import Iterator, Sequence

from adjoin.compiler.analysis.parallel_loops import is_series, only_reduces
from adjoin.compiler.base.limits import DEEPEST_LOOPS
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import (
    Access,
    Alloc,
    Block,
    Call,
    Dim,
    Function,
    Loop,
    Op,
    Pop,
    Push,
    Recur,
    Recursion,
    Role,
    Value,
    applied,
)

FEW = 64  # iterations of a loop that adds little to the work of its body
MOST_SHORT = 1 << 16  # iterations of a nest with constant bounds
STRIP = 1 << 16  # iterations between two looks, in a loop that a look in each would keep from being vectorised


def polled_loops(function: Function) -> tuple[set[Op], set[Op]]:
    """The loops and recursive calls that look each time, and the loops that look before each strip."""
    uses, polled, stripped = users(function), set[Op](), set[Op]()
    for recursion in (op for op in function.body.walk() if isinstance(op, Recursion)):
        # The limit on depth bounds a recursion that does not fork, unless its steps are long.
        calls = [op for op in recursion.walk() if isinstance(op, Recur)]
        polled.update(calls[1:] if all(isinstance(op, Recur) for op in _long_ops(recursion.body)) else calls)
    for loop in function.body.walk():
        if not isinstance(loop, Loop) or _is_short(loop):
            continue
        around = [block.owner for block in loop.block.outward() if isinstance(block.owner, Loop)]
        is_outermost = all(map(_is_few, around))
        if any(_long_ops(loop.body)):
            if is_outermost or not _is_pass(loop, []):
                polled.add(loop)
        elif not _is_pass(loop, []):
            is_vector = not loop.exits and only_reduces(loop, uses) and len(around) + 2 < DEEPEST_LOOPS
            (stripped if is_vector else polled).add(loop)
        elif is_outermost and is_series(loop, uses) and not _spans_an_axis(loop):
            polled.add(loop)  # only its tape bounds it
    return polled, stripped


def _trips(loop: Loop) -> int | None:
    return FEW if loop.role is Role.LANES else (affine(loop.stop) - affine(loop.start)).constant


def _is_few(loop: Loop) -> bool:
    return (trips := _trips(loop)) is not None and trips <= FEW


def _iterations(op: Op) -> float:
    """Of the innermost loops in it."""
    if isinstance(op, Call) and (op.callee.body or any(arg.type.is_array for arg in op.args)) or isinstance(op, Recur):
        return float("inf")
    if isinstance(op, Alloc) and op.zeroed and any(affine(extent).constant is None for extent in op.args):
        return float("inf")
    inner = sum(_iterations(each) for block in op.blocks for each in block.ops)
    if not isinstance(op, Loop):
        return inner
    return float("inf") if (trips := _trips(op)) is None else max(trips, 1) * max(inner, 1)


def _is_short(op: Op) -> bool:
    return _iterations(op) <= MOST_SHORT or isinstance(op, Loop) and op.role is Role.LANES


def _long_ops(block: Block) -> Iterator[Op]:
    """The outermost loops and calls in it that are not short."""
    for op in block.ops:
        if op.blocks and not isinstance(op, Loop):
            for nested in op.blocks:
                yield from _long_ops(nested)
        elif not _is_short(op):
            yield op


def _is_pass(loop: Loop, outer: Sequence[Value]) -> bool:
    """Whether each iteration, together with those of the loops that have these indices, has an element of its own."""
    indices = outer if _is_few(loop) else [*outer, loop.index]
    if inner := list(_long_ops(loop.body)):
        return all(isinstance(op, Loop) and _is_pass(op, indices) for op in inner)
    if len(indices) == 1 and _spans_an_axis(loop) or any(isinstance(op, (Push, Pop)) for op in loop.body.ops):
        return True
    for access in (op for op in loop.body.walk() if isinstance(op, Access)):
        axes = [set(_sources(index)).intersection(indices) for index in access.indices]
        if sum(map(bool, axes)) >= len(indices) == len(set[Value]().union(*axes)):
            return True
    return False


def _spans_an_axis(loop: Loop) -> bool:
    atoms = affine(loop.stop).atoms
    return bool(atoms) and all(isinstance(atom.op, Dim) for atom in atoms)


def _sources(index: Value) -> Iterator[Value]:
    """The values that an index grows with."""
    for atom in affine(index).atoms:
        yield atom
        for arg in applied(atom, "mul", "wrap") or ():
            yield from _sources(arg)

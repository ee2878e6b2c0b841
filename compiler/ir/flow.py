"""Where values go: who uses each, and what hands it on."""

from collections.abc import Iterable, Iterator

from adjoin.compiler.ir.nodes import (
    Access,
    Box,
    Function,
    If,
    Label,
    Linear,
    Loop,
    Op,
    Pop,
    Push,
    Recur,
    Recursion,
    Scalar,
    Spread,
    Unbox,
    Value,
)
from adjoin.compiler.ir.subroutines import Sweep


def flows(function: Function) -> Iterator[tuple[Value, Value]]:
    """Each (source, target) where control flow, a tape or a box hands a value on unchanged."""
    defined: dict[Label, Op] = {}
    sent: dict[Label, list[Op]] = {}
    received: list[Pop | Unbox] = []
    for op in function.body.walk():
        if isinstance(op, (Scalar, Access, Linear)):  # nearly all of them
            continue
        if isinstance(op, Loop):
            for initial, param, following, result in op.carried():
                yield from ((initial, param), (following, param), (param, result))
        elif isinstance(op, (If, Spread, Sweep)):
            for block in op.blocks:
                yield from zip(block.yields, op.results)
        elif isinstance(op, (Recursion, Recur)):
            body = defined.setdefault(op.label, op).body
            yield from zip(op.args, body.params)
            yield from zip(body.yields, op.results)
        elif isinstance(op, (Push, Box)):
            sent.setdefault(op.label, []).append(op)
        elif isinstance(op, (Pop, Unbox)):
            received.append(op)
    for op in received:
        for sender in sent.get(op.label, ()):
            yield from zip(sender.args, op.results)


def users(function: Function) -> dict[Value, list[Op | None]]:
    """The operations that use each value, once for each use. None stands for being a result of the function."""
    found: dict[Value, list[Op | None]] = {}
    for op in function.body.walk():
        for value in op.operands():
            found.setdefault(value, []).append(op)
    for value in function.body.yields:
        found.setdefault(value, []).append(None)
    return found


def reach(roots: Iterable[Value], edges: list[tuple[Value, Value]]) -> set[Value]:
    following: dict[Value, list[Value]] = {}
    for source, target in edges:
        following.setdefault(source, []).append(target)
    found, pending = set[Value](), list(roots)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += following.get(value, ())
    return found

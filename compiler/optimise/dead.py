"""Removes what cannot affect the results, the observed arrays or the output.

Assumes nothing, not even that uses are in scope. Changes the function in place. Checks are never removed.
"""

from adjoin.compiler.analysis.alias import Memory, read_arrays
from adjoin.compiler.ir.flow import flows
from adjoin.compiler.ir.nodes import (
    Block,
    Call,
    Check,
    Copied,
    Dim,
    Function,
    If,
    Label,
    Loop,
    Mark,
    Op,
    Pop,
    Pullback,
    Push,
    Recur,
    Recursion,
    Release,
    Rewind,
    Value,
)
from adjoin.compiler.ir.subroutines import Invoke, Sweep


def remove_dead(function: Function) -> Function:
    _prune(function.body, Liveness(function), {})
    return function


class Liveness:
    def __init__(self, function: Function) -> None:
        self.values, self.ops = set[Value](), set[Op]()
        self._memory = Memory(function)
        self._pending: list[Value | Op] = [*function.body.params, *function.body.yields]
        self._last_read: dict[Value, int] = {}
        self._sources: dict[Value, list[Value]] = {}
        for source, target in flows(function):
            self._sources.setdefault(target, []).append(source)
        self._together: dict[Label, list[Op]] = {}
        for op in self._memory.start:
            if isinstance(op, (Push, Pop, Recursion, Recur)):
                self._together.setdefault(op.label, []).append(op)
            elif _is_needed(op):
                self._pending.append(op)
        observed = [function.body.params[position] for position in function.observed]
        self._read([*function.body.yields, *observed], len(self._memory.start))
        while self._pending:
            item = self._pending.pop()
            if isinstance(item, Value):
                self._mark_value(item)
            elif item not in self.ops:
                self._mark_op(item)

    def _mark_value(self, value: Value) -> None:
        if value not in self.values:
            self.values.add(value)
            self._pending += self._sources.get(value, ())
            if (op := value.op or value.block.owner) is not None:
                self._pending.append(op)

    def _mark_op(self, op: Op) -> None:
        self.ops.add(op)
        if op.block.owner is not None:
            self._pending.append(op.block.owner)
        if isinstance(op, Loop):
            self._pending += [op.start, op.stop, *op.body.yields[len(op.results) :]]
        elif isinstance(op, If):
            self._pending += op.args
        elif not isinstance(op, (Recursion, Recur)):
            self._pending += op.operands()
        if isinstance(op, (Push, Pop, Recursion, Recur)):
            self._pending += self._together.pop(op.label, ())
        if isinstance(op, Pullback):
            self._read(op.body.yields, self._memory.end[op] + 1)
        self._read(read_arrays(op), self._memory.start[op])

    def _read(self, arrays: list[Value], position: int) -> None:
        for buffer in self._memory.union(arrays) if arrays else ():
            if position > self._last_read.get(buffer, -1):
                self._last_read[buffer] = position
                writers = (op for op in self._memory.writers.get(buffer, ()) if op not in self.ops)
                self._pending += [op for op in writers if self._memory.horizon(op, buffer) <= position]


def _is_needed(op: Op) -> bool:
    if isinstance(op, Invoke):  # the two halves of a pair must agree about the tape
        return op.callee.summary.raises or op.callee.taped
    if isinstance(op, (Call, Dim)):
        return op.callee.effects if isinstance(op, Call) else len(op.args) == 2
    return isinstance(op, (Check, Copied, Pullback, Rewind, Mark, Release, Sweep))


def _prune(block: Block, live: Liveness, recursions: dict[Label, tuple[list[bool], list[bool]]]) -> None:
    def keep(values: list[Value], mask: list[bool], skip: int = 0) -> None:
        values[skip : skip + len(mask)] = [value for value, kept in zip(values[skip:], mask) if kept]

    # An array keeps its extents for as long as it lives, since its `shape` names them.
    block.ops = [op for op in block.ops if op in live.ops or isinstance(op, Dim) and op.args[0] in live.values]
    for op in block.ops:
        if isinstance(op, Loop):
            mask = [param in live.values for param in op.body.params[1:]]
            for values, skip in ((op.args, 2), (op.body.params, 1), (op.body.yields, 0), (op.results, 0)):
                keep(values, mask, skip)
        elif isinstance(op, If):
            mask = [result in live.values for result in op.results]
            for values in (op.results, *(nested.yields for nested in op.blocks)):
                keep(values, mask)
        elif isinstance(op, Recursion):
            calls = [each for each in op.walk() if isinstance(each, (Recursion, Recur)) and each.label is op.label]
            returned = [any(call.results[k] in live.values for call in calls) for k in range(len(op.results))]
            recursions[op.label] = [param in live.values for param in op.body.params], returned
            keep(op.body.params, recursions[op.label][0])
            keep(op.body.yields, returned)
        if isinstance(op, (Recursion, Recur)):
            keep(op.args, recursions[op.label][0])
            keep(op.results, recursions[op.label][1])
        for nested in op.blocks:
            _prune(nested, live, recursions)

"""Which memory each reference may name, and when each buffer is read and written.

A buffer is an input array or the result of an Alloc or Map. One that is allocated in a loop stands for all of its
instances.
"""

import functools
from collections.abc import Iterable

from adjoin.compiler.ir.contents import is_buffer, origin, surely_apart
from adjoin.compiler.ir.flow import flows
from adjoin.compiler.ir.nodes import (
    Block,
    Call,
    Const,
    Function,
    Label,
    Load,
    Loop,
    Op,
    Pop,
    Pullback,
    Push,
    Recur,
    Recursion,
    Store,
    Value,
)

Buffers = frozenset[Value]
NONE: Buffers = frozenset()


def read_arrays(op: Op) -> list[Value]:
    """The references through which this operation itself reads."""
    if isinstance(op, Load):
        return [op.array]
    inputs = op.inputs if isinstance(op, Call) else op.args if isinstance(op, Pullback) else []
    return [arg for arg in inputs if arg.type.is_array]


def written_arrays(op: Op) -> list[Value]:
    return [op.array] if isinstance(op, Store) else op.filled if isinstance(op, Call) else []


class Memory:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.start: dict[Op, int] = {}  # positions in program order; an operation's range covers what it nests
        self.end: dict[Op, int] = {}
        self._recursions: dict[Label, Op] = {}
        self._pushes: dict[Label, list[Op]] = {}
        self._number(function.body)
        self._targets: dict[Value, Buffers] = {}
        edges = [(origin(source), target) for source, target in flows(function) if target.type.is_array]
        changed = True
        while changed:
            changed = False
            for source, target in edges:
                if not self.buffers(source) <= self.buffers(target):
                    self._targets[target] = self.buffers(target) | self.buffers(source)
                    changed = True
        # The buffers that are known by another name than their own and its views.
        self.escaping: Buffers = NONE.union(*self._targets.values())
        self._reads: dict[Op, Buffers] = {}
        self._writes: dict[Op, Buffers] = {}

    def _number(self, block: Block) -> None:
        for op in block.ops:
            self.start[op] = len(self.start)
            if isinstance(op, Recursion):
                self._recursions[op.label] = op
            elif isinstance(op, Push):
                self._pushes.setdefault(op.label, []).append(op)
            for nested in op.blocks:
                self._number(nested)
            self.end[op] = len(self.start) - 1

    def buffers(self, array: Value) -> Buffers:
        root = origin(array)
        return frozenset([root]) if is_buffer(root) else self._targets.get(root, NONE)

    def union(self, arrays: Iterable[Value]) -> Buffers:
        return NONE.union(*(self.buffers(array) for array in arrays if array.type.is_array))

    def _nested(self, op: Op) -> Iterable[Op]:
        """The operations that may run as part of this one."""
        recursions = {self._recursions[each.label] for each in op.walk() if isinstance(each, Recur)}
        return [each for whole in {op, *recursions} for each in whole.walk()]

    def reads(self, op: Op) -> Buffers:
        if op not in self._reads:
            self._reads[op] = self.union({array for each in self._nested(op) for array in read_arrays(each)})
        return self._reads[op]

    def writes(self, op: Op) -> Buffers:
        if op not in self._writes:
            self._writes[op] = self.union({array for each in self._nested(op) for array in written_arrays(each)})
        return self._writes[op]

    @functools.cached_property
    def writers(self) -> dict[Value, list[Op]]:
        """The Stores and Calls that may write each buffer, in program order."""
        found: dict[Value, list[Op]] = {}
        for op in self.start:
            for buffer in self.union(written_arrays(op)):
                found.setdefault(buffer, []).append(op)
        return found

    def horizon(self, op: Op, buffer: Value) -> int:
        """The first position whose operation may run after `op`, on the same instance of the buffer."""
        position = self.start[op] + 1
        for block in op.block.outward():
            if block is buffer.block and buffer not in self.escaping:
                break
            if block.owner is not None and block.owner.repeats:
                position = self.start[block.owner]
        return position

    def overwritten_after(self, op: Op, array: Value) -> bool:
        return any(
            buffer in self.writers and self.start[self.writers[buffer][-1]] >= self.horizon(op, buffer)
            for buffer in self.buffers(array)
        )

    def may_alias(self, first: Value, second: Value) -> bool:
        """Whether two references, as they are at one moment, may overlap."""
        return not self._apart(origin(first), origin(second), set())

    def _apart(self, first: Value, second: Value, assumed: set[tuple[Value, Value]]) -> bool:
        if isinstance(first, Const) or isinstance(second, Const) or (first, second) in assumed:
            return True
        if first is second:
            return False
        if surely_apart(first, second) or not self.buffers(first) & self.buffers(second):
            return True
        if isinstance(first.op, Pop) and isinstance(second.op, Pop) and first.block is second.block:
            pushes = [self._pushes.get(pop.label, []) for pop in (first.op, second.op)]
            if all(len(each) == 1 for each in pushes) and pushes[0][0].block is pushes[1][0].block:
                return self._apart(origin(pushes[0][0].args[0]), origin(pushes[1][0].args[0]), assumed)
        # Buffers that a loop rotates stay apart, by induction over its iterations.
        one, other = _carried(first), _carried(second)
        if one is None or other is None or one[0] is not other[0] or (first.op is None) != (second.op is None):
            return False
        assumed.add((first, second))
        return all(self._apart(origin(a), origin(b), assumed) for a, b in zip(one[1:], other[1:]))


def _carried(value: Value) -> tuple[Value, Value, Value] | None:
    """For a loop's parameter or result: the loop's index, and the initial and next values."""
    loop = value.op or value.block.owner
    if isinstance(loop, Loop):
        for initial, param, following, result in loop.carried():
            if value is param or value is result:
                return loop.index, initial, following
    return None

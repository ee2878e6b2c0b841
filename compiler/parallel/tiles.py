"""Reads global memory in place of a shared array that only holds one tile of it after another.

Each tile overwrites the last, so the reverse sweep of a tiled product or sum over pairs would need every element that
was read on its tape. Where the code that fills an element can be run again by the thread that reads it, it is.
Works on the code of one thread.
"""

import contextlib
from collections.abc import Sequence

from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.contents import is_buffer, origin
from adjoin.compiler.ir.nodes import (
    FALSE,
    TRUE,
    Access,
    Barrier,
    Const,
    Dim,
    If,
    Load,
    Loop,
    Op,
    Store,
    Value,
    View,
    filler,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.parallel.thread_code import ThreadCode, ThreadRewriter, has_barrier


def needs_barriers(code: ThreadCode) -> bool:
    """Not if the threads only read ahead of their last barrier, and read there nothing that they write after it."""
    thread, ops = code.body, list(code.body.walk())
    last = max((k for k, op in enumerate(ops) if isinstance(op, Barrier)), default=0)
    loops = (op for op in ops if isinstance(op, Loop) and has_barrier(op))
    ahead = (op for op in (*ops[:last], *(each for loop in loops for each in loop.walk())) if isinstance(op, Access))
    return any(
        not isinstance(op, Load) or code.may_change(thread.ops, op)
        for op in ahead
        if not (thread.defines(op.array) and is_buffer(op.array))
    )


def without_tile(b: Builder, code: ThreadCode, tile: Value, own: set[Value]) -> ThreadCode:
    """A copy of the code, or the code itself if it needs the tile. `own` has what differs from thread to thread."""
    with contextlib.suppress(_Needed):
        return _Untiled(b, code, tile, own).rewritten(dropped=tile)
    return code


class _Needed(Exception):
    """What the tile holds cannot be told from the code that fills it."""


class _Untiled(ThreadRewriter):
    def __init__(self, b: Builder, code: ThreadCode, tile: Value, own: set[Value]) -> None:
        super().__init__(b, code)
        self.thread = thread = code.body
        self.tile, self.own = tile, own
        self.lanes = dict(zip(code.thread_index, code.size))
        uses = [op for op in thread.walk() if any(origin(x) is tile for x in op.operands() if x.type.is_array)]
        self.stores = [op for op in uses if isinstance(op, Store)]
        if not self.stores or not all(isinstance(op, (Access, View, Dim)) for op in uses):
            raise _Needed
        self.home = next((x for x in self.stores[0].block.outward() if x.owner and has_barrier(x.owner)), thread)
        if not isinstance(self.home.owner, Loop) or any(op.add or op.array is not tile for op in self.stores):
            raise _Needed
        # One phase of a loop's body fills the tile, and the phases after it read it.
        barriers = [k for k, op in enumerate(self.home.ops) if has_barrier(op)]
        places = [k for k, op in enumerate(self.home.ops) if self._fills(op)]
        end = next((k for k in barriers if k >= places[0]), 0)
        self.filling = self.home.ops[places[0] : end]
        early, late = ({each for op in ops for each in op.walk()} for ops in (self.filling, self.home.ops[end:]))
        if not early.issuperset(self.stores) or not late.issuperset(op for op in uses if isinstance(op, Load)):
            raise _Needed

    def _fills(self, op: Op) -> bool:
        return any(each in self.stores for each in op.walk())

    def visit(self, op: Op) -> None:
        if isinstance(op, Load) and op.array is self.tile:
            self.bind(op.results, [self._element(self.all(op.indices))])
        elif not (op.args and op.args[0] is self.tile):
            super().visit(op)
        elif not isinstance(op, Store):
            self.bind(op.results, [self.tile.shape[op.axis]] if isinstance(op, Dim) else op.results)

    def _element(self, place: list[Value]) -> Value:
        """An element whose thread does not exist, or has left before the loops, is never filled: any value will do."""
        b, first = self.b, self.stores[0].indices
        writer = {index: at for index, at in zip(first, place) if index in self.lanes}
        pattern = [index if index in self.lanes else None for index in first]
        if any([x if x in self.lanes else None for x in op.indices] != pattern for op in self.stores):
            raise _Needed
        if len(writer) < sum(x is not None for x in pattern):
            raise _Needed
        arms = [x for x in self.home.outward() if x.depth > self.thread.depth and x.owner and isinstance(x.owner, If)]
        guards = [(x.owner.args[0], x is x.owner.body) for x in arms[::-1] if x.owner and x.owner.args[0] in self.own]
        loops = [x for x in self.home.outward() if x.depth > self.thread.depth and isinstance(x.owner, Loop)]
        if any(loops[-1].defines(condition) for condition, _ in guards):
            raise _Needed

        def under(known: dict[Value, Value], guards: list[tuple[Value, bool]]) -> list[Value]:
            if not guards:
                return [_known(self._after(self.filling, known, place, None))]
            condition = self._again(guards[0][0], known)
            condition = condition if guards[0][1] else b.apply("not", condition)
            return b.branch(condition, lambda: under(dict(known), guards[1:]), unfilled)

        def unfilled() -> list[Value]:
            return [filler(self.tile.type.element)]

        exists = b.all_of(b.apply("lt", at, self.lanes[lane]) for lane, at in writer.items())
        return b.branch(exists, lambda: under(writer, guards), unfilled)[0]

    def _after(
        self, ops: Sequence[Op], known: dict[Value, Value], place: list[Value], held: Value | None
    ) -> Value | None:
        """What the element holds after the writer has run `ops`. None stands for what an earlier tile left."""
        b = self.b
        for op in filter(self._fills, ops):
            if isinstance(op, Store):
                pairs = [(self._again(index, known), at) for index, at in zip(op.indices, place)]
                if (hits := b.all_of(b.apply("eq", *pair) for pair in pairs)) is not FALSE:
                    held = self._again(op.value, known) if hits is TRUE else _known(None)
            elif isinstance(op, Loop):
                stores = [each for each in self.stores if op.body in each.block.outward()]
                axes = {next((k for k, x in enumerate(each.indices) if x is op.index), None) for each in stores}
                if op.exits or (axis := axes.pop()) is None or axes:
                    raise _Needed
                start, stop = (affine(self._again(x, known)) - affine(place[axis]) for x in op.args[:2])
                if b.proves(-start) and b.proves(stop - 1):
                    held = self._after(op.body.ops, known | {op.index: place[axis]}, place, held)
                elif not b.proves(start - 1) and not b.proves(-stop):
                    raise _Needed
            elif isinstance(condition := self._again(op.args[0], known), Const):
                held = self._after(op.blocks[not condition.value].ops, known, place, held)
            else:
                first, second = (
                    lambda arm=arm: [_known(self._after(arm.ops, dict(known), place, held))] for arm in op.blocks
                )
                [held] = b.branch(condition, first, second)
        return held

    def _again(self, value: Value, known: dict[Value, Value]) -> Value:
        """The value as the writer had it."""
        if value in known:
            return known[value]
        if value not in self.own and (value.block.depth < 0 or value.block in self.home.outward()):
            return self[value]
        if (op := value.op) is None or not all(map(self._can_repeat, op.walk())):
            raise _Needed
        copier = Rewriter(self.b)
        copier.values = {x: self._again(x, known) for x in op.captures()}
        copier.visit(op)
        known.update(zip(op.results, copier.all(op.results)))
        return known[value]

    def _can_repeat(self, op: Op) -> bool:
        if isinstance(op, Load):
            return not self.code.may_change(self.thread.ops, op)
        return op.pure or isinstance(op, (If, Loop))


def _known(held: Value | None) -> Value:
    if held is None:
        raise _Needed
    return held

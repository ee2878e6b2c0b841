"""Lets the steps of a loop that appends to lists run again, for `checkpoints`.

A list's column grows only in the forward sweep: copies of the steps work on one that has its final size.
An array that goes into a list, a *frame*, is kept by the forward sweep, in a box with its shadow. Copies of the steps
find that box again in a linked list, and read frames from the boxes. They also assign to each frame what it already
has: only the reverse of that is kept, which hands the shadow on. The function of the steps would know nothing of the
memory in those boxes, so it boxes a small array of the same kind, an *anchor*, to stand for all of it.
"""

from collections.abc import Container, Iterable

from adjoin.compiler.analysis.alias import Memory, written_arrays
from adjoin.compiler.derive.replay import Replay, cell
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.contents import origin
from adjoin.compiler.ir.extract import Inliner
from adjoin.compiler.ir.nodes import (
    FALSE,
    ZERO,
    Alloc,
    Box,
    If,
    Label,
    Loop,
    Op,
    Scalar,
    Store,
    Unbox,
    Value,
    applied,
    filler,
)
from adjoin.compiler.ir.types import INT, array_type

NEXT, HELD = 0, 1  # what a link holds


def columns(loop: Loop) -> list[int]:
    """The positions, among what a loop carries, of the arrays that it replaces only when a list is full."""
    return [k for k, (_, param, following, _) in enumerate(loop.carried()) if _growths(following, param)]


def _growths(column: Value, param: Value) -> set[Value] | None:
    """The tests for a full list on the way from a loop's parameter to this array, if nothing else is on that way."""
    op = column.op
    if column is param:
        return set()
    if not column.type.is_array or not isinstance(op, (If, Loop)) or op.block.depth < param.block.depth:
        return None
    position = op.results.index(column)
    if isinstance(op, Loop):
        initial, inner, following, _ = op.carried()[position]
        first, second = _growths(initial, param), _growths(following, inner)
    else:
        first = {op.args[0]} if applied(op.args[0], "full") else _growths(op.body.yields[position], param)
        second = _growths(op.blocks[1].yields[position], param)
    return None if first is None or second is None else first | second


def obstacle(loop: Loop, memory: Memory) -> tuple[Op, str] | None:
    """What a copy of the steps could not do to a list of arrays."""
    frames = set[Value]()
    for op in (op for op in loop.walk() if isinstance(op, (Box, Unbox))):
        array, *companions = _contents(op)
        # A shadow is neither read nor written before the reverse sweep.
        if companions[1:] or not memory.union(companions).isdisjoint({*memory.writers, *memory.reads(loop)}):
            return op, "an inner derivative keeps arrays in a list"
        if isinstance(op, Unbox):
            if any(_changes_later(loop, buffer, memory) for buffer in memory.buffers(array)):
                return op, "it reads arrays from a list, and those may be changed afterwards"
        elif loop.body.defines(origin(array)):
            is_new = isinstance(array.op, Alloc) and array.block is op.block and array not in frames
            writes = (memory.start[write] for write in memory.writers.get(array, ()))
            if not is_new or any(memory.start[op] < write <= memory.end[loop] for write in writes):
                return op, "an array that it puts in a list may be changed afterwards; append a copy"
            frames.add(array)
    return None


def _contents(op: Box | Unbox) -> list[Value]:
    return op.args if isinstance(op, Box) else op.results


def _changes_later(loop: Loop, buffer: Value, memory: Memory) -> bool:
    """A store to an array by its first name, before that is handed on, cannot reach one that is in a list."""
    boxes = [op for op in memory.start if isinstance(op, Box) and buffer in memory.buffers(op.args[0])]
    for write in memory.writers.get(buffer, ()):
        fills = all(origin(x) is buffer for x in written_arrays(write)) and all(
            box.args[0] is buffer and box.block is buffer.block and memory.start[write] < memory.start[box]
            for box in boxes
        )
        if not fills and memory.start[write] >= memory.horizon(loop, buffer):
            return True
    return False


class Frames:
    """The boxes that one operation makes, in order. `tail` has the last link, and `cursor` the one read last."""

    def __init__(self, loop: Loop, box: Box) -> None:
        self.label = Label("link")
        with Builder.before(loop) as b:
            head = self._new_link(b, ZERO)
            self.cursor, self.tail = cell(b, head), cell(b, head)
        with Builder.after(box) as b:
            link = self._new_link(b, box.result)
            b.store(self._link(b, b.load(self.tail, [])), [NEXT], link)
            b.store(self.tail, [], link)

    def _new_link(self, b: Builder, held: Value) -> Value:
        link = b.alloc([2], INT.dtype)
        b.store(link, [HELD], held)
        return b.add(Box(self.label), [link], [INT]).result

    def _link(self, b: Builder, number: Value) -> Value:
        return b.measure(b.add(Unbox(self.label), [number], [array_type(INT.dtype, 1)]).result)

    def next_box(self, b: Builder) -> Value:
        link = b.load(self._link(b, b.load(self.cursor, [])), [NEXT])
        b.store(self.cursor, [], link)
        return b.load(self._link(b, link), [HELD])


class Appending(Replay):
    """Copies the steps of a loop. There are `anchors` for the labels whose boxes have shadows."""

    def __init__(self, builder: Builder, place: Value | None, loop: Loop) -> None:
        super().__init__(builder, place)
        carried, own = loop.carried(), list(loop.walk())
        self.steps = loop.body
        self.never = {test for k in columns(loop) for test in _growths(carried[k][2], carried[k][1]) or ()}
        self.frames = {op: Frames(loop, op) for op in own if isinstance(op, Box)}
        self.linking = set(loop.walk()).difference(own)
        shadowed = {op.label: _contents(op)[0] for op in own if isinstance(op, (Box, Unbox)) and _contents(op)[1:]}
        with Builder.before(loop) as b:
            self.anchors = {
                label: b.alloc([1] * len(x.shape), x.type.dtype, zeroed=True) for label, x in shadowed.items()
            }
            self.anchor_boxes = b.alloc([len(shadowed)], INT.dtype, zeroed=True)

    def box_anchors(self) -> None:
        """The boxes are stored, or they would be dead code."""
        for position, (label, anchor) in enumerate(self.anchors.items()):
            self.b.store(self.anchor_boxes, [position], self.b.add(Box(label), [anchor], [INT]).result)

    def visit(self, op: Op) -> None:
        if op in self.linking:
            return
        if isinstance(op, Scalar) and op.result in self.never:
            self.bind(op.results, [FALSE])
        elif isinstance(op, Box):
            self.bind(op.results, [box := self.frames[op].next_box(self.b)])
            if op.label in self.anchors and self.steps.defines(origin(op.args[0])):
                frame = self[op.args[0]]
                kept = self._unbox(op.label, box, frame)
                self.b.nest(frame.shape, lambda index: self.b.store(kept, index, self.b.load(frame, index)))
        elif isinstance(op, Unbox) and op.label in self.anchors:
            self.bind(op.results, [self._unbox(op.label, self[op.args[0]], op.result), filler(op.result.type)])
        else:
            super().visit(op)

    def _unbox(self, label: Label, box: Value, like: Value) -> Value:
        strided = array_type(like.type.dtype, len(like.shape), False)
        return self.b.measure(self.b.add(Unbox(label), [box], [strided]).result)


class Unanchoring(Inliner):
    """Puts the function of the steps back where the real boxes are known. It keeps the `outer` labels."""

    def __init__(self, builder: Builder, outer: Iterable[Label], anchored: Container[Label]) -> None:
        super().__init__(builder, {label: label for label in outer})
        self.anchored = anchored

    def visit(self, op: Op) -> None:
        if isinstance(op, Store) and self._is_frame(op.array):
            return
        if isinstance(op, Box) and op.label in self.anchored:
            self.bind(op.results, [ZERO])
        elif isinstance(op, Unbox) and op.label in self.anchored:
            # Later transforms count on a box having the same arrays wherever it is opened.
            both = self.b.add(Unbox(op.label), self.all(op.args), [op.result.type] * 2).results
            self.bind(op.results, [self.b.measure(each) for each in both][: len(op.results)])
        else:
            super().visit(op)

    def _is_frame(self, array: Value) -> bool:
        return isinstance(array.op, Unbox) and array.op.label in self.anchored and array is array.op.result

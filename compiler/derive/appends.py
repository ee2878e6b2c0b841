"""Lets the steps of a loop that appends to lists run again, for `checkpoints`.

A list's column grows only in the forward sweep: copies of the steps work on one that has its final size.
An array that goes into a list, a *frame*, is kept by the forward sweep, with the shadow that later code adds to. Copies
of the steps find it again in a linked list. They add the inner product of their own frame and that shadow to a sum
whose cotangent is 1, and so their reverse hands the shadow on.
"""

from adjoin.compiler.derive.replay import Replay, cell
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.contents import origin
from adjoin.compiler.ir.memory import Memory
from adjoin.compiler.ir.nodes import (
    FALSE,
    ONE,
    ZERO,
    Alloc,
    Box,
    If,
    Label,
    Loop,
    Op,
    Scalar,
    Unbox,
    Value,
    applied,
    filler,
)
from adjoin.compiler.ir.types import FLOAT, INT, array_type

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
    for op in loop.walk():
        if isinstance(op, Unbox) and (len(op.results) > 1 or memory.overwritten_after(loop, op.result)):
            return op, "it reads differentiated or changing arrays from a list"
        if not isinstance(op, Box) or not loop.body.defines(frame := origin(op.args[0])):
            continue
        if len(op.args) > 2 or len(op.args) == 2 and not memory.buffers(op.args[1]).isdisjoint(memory.writers):
            return op, "an inner derivative keeps arrays in a list"
        is_new = isinstance(frame.op, Alloc) and frame is op.args[0] and frame.block is op.block and frame not in frames
        if not is_new or any(
            memory.start[op] < memory.start[x] <= memory.end[loop] for x in memory.writers.get(frame, ())
        ):
            return op, "an array that it puts in a list may be changed afterwards; append a copy"
        frames.add(frame)
    return None


class Frames:
    """The boxes that one operation makes, in order. `cursor` has the link that was read last."""

    def __init__(self, loop: Loop, box: Box) -> None:
        self.box, self.label = box, Label("link")
        self.has_shadows = len(box.args) == 2 and loop.body.defines(origin(box.args[0]))
        with Builder.before(loop) as b:
            self.head = self._new_link(b, ZERO)
            self.cursor, self.tail, self.count = cell(b, self.head), cell(b, self.head), cell(b, ZERO)
        with Builder.after(box) as b:
            link = self._new_link(b, box.result)
            b.store(self._link(b, b.load(self.tail, [])), [NEXT], link)
            b.store(self.tail, [], link)
            b.store(self.count, [], ONE, add=True)

    def _new_link(self, b: Builder, held: Value) -> Value:
        link = b.alloc([2], INT.dtype)
        b.store(link, [HELD], held)
        return b.add(Box(self.label), [link], [INT]).result

    def _link(self, b: Builder, number: Value) -> Value:
        return b.measure(b.add(Unbox(self.label), [number], [array_type(INT.dtype, 1)]).result)

    def following(self, b: Builder, link: Value) -> tuple[Value, Value]:
        """The link after this one, and the box that it holds."""
        following = b.load(self._link(b, link), [NEXT])
        return following, b.load(self._link(b, following), [HELD])

    def shadow(self, b: Builder, held: Value) -> Value:
        strided = [array_type(x.type.dtype, len(x.shape), False) for x in self.box.args]
        return [b.measure(x) for x in b.add(Unbox(self.box.label), [held], strided).results][1]

    def clear_shadows(self, b: Builder) -> None:
        """They must be zero again for the next reverse sweep."""

        def clear(_: Value, links: list[Value]) -> list[Value]:
            link, held = self.following(b, links[0])
            b.clear(self.shadow(b, held))
            return [link]

        if self.has_shadows:
            b.loop(0, b.load(self.count, []), [self.head], clear)


class Appending(Replay):
    """Copies the steps of a loop. `products` is the cell for the sum of inner products."""

    def __init__(self, builder: Builder, place: Value | None, loop: Loop) -> None:
        super().__init__(builder, place)
        carried = loop.carried()
        self.never = {test for k in columns(loop) for test in _growths(carried[k][2], carried[k][1]) or ()}
        own = set(loop.walk())
        self.frames = {box: Frames(loop, box) for box in list(loop.walk()) if isinstance(box, Box)}
        self.added = set(loop.walk()) - own  # what links the frames
        with Builder.before(loop) as b:
            self.products = cell(b, filler(FLOAT)) if any(x.has_shadows for x in self.frames.values()) else None

    def visit(self, op: Op) -> None:
        if isinstance(op, Scalar) and op.result in self.never:
            self.bind(op.results, [FALSE])
        elif isinstance(op, Box) and op in self.frames:
            self._find_again(self.frames[op])
        elif op not in self.added:
            super().visit(op)

    def _find_again(self, frames: Frames) -> None:
        b, products = self.b, self.products
        link, held = frames.following(b, b.load(frames.cursor, []))
        b.store(frames.cursor, [], link)
        self.bind(frames.box.results, [held])
        if products is None or not frames.has_shadows:
            return
        frame, shadow = self[frames.box.args[0]], frames.shadow(b, held)

        def add(index: list[Value]) -> None:
            x, y = b.load(frame, index), b.load(shadow, index)
            product = b.apply("mul", x, b.apply("conj", y) if y.type.is_complex else y)
            b.store(products, [], b.cast(product, FLOAT), add=True)

        b.nest(frame.shape, add, parallel=False)

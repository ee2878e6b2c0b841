"""Gives each array that a loop rebinds a buffer of its own, so that `checkpoints` can save the loop's state.

It does what `buffers` leaves, at the price of more copies, and so runs only under a memory bound. An array that goes
into a list is copied too, or else those of all steps would have to last. No name can tell the difference: either the
arrays never change once they have been handed on, or just one name at a time leads to them.
"""

from adjoin.compiler.analysis.alias import Memory, written_arrays
from adjoin.compiler.derive.appends import columns
from adjoin.compiler.ir.contents import is_buffer, origin
from adjoin.compiler.ir.flow import flows, reach
from adjoin.compiler.ir.nodes import Alloc, Box, Const, Dim, Function, Loop, Op, Push, Value
from adjoin.compiler.ir.rewrite import Rewriter


def settle_states(function: Function) -> Function:
    """One loop at a time, outermost first, since each changes what is known of those around it."""
    done = 0
    while True:
        analysis = _Analysis(function)
        loops = [op for op in analysis.memory.start if isinstance(op, Loop) and _is_outer(op)]
        for position, loop in enumerate(loops):
            if position >= done and any(found := analysis.changes(loop)):
                function, done = _Settle(loop, *found).run(function), position + 1
                break
        else:
            return function


def _is_outer(loop: Loop) -> bool:
    """Whether the loop has others inside, and at most one around it: one over shots, say."""
    around = [block for block in loop.block.outward() if block.owner and block.owner.repeats]
    return len(around) <= 1 and any(op.repeats for op in loop.body.walk())


def swapped(loop: Loop) -> set[Value]:
    """The parameters whose arrays the loop only permutes."""
    following = {param: each for _, param, each, _ in loop.carried() if param.type.is_array}
    while len(kept := {x: y for x, y in following.items() if y in following and x in following.values()}) < len(
        following
    ):
        following = kept
    return set(following)


def _shape(loop: Loop, initial: Value, param: Value, following: Value) -> tuple[Value, ...] | None:
    """None if it may change. A variable that has no value before the loop has the shape that the steps give it."""
    shape = following.shape if isinstance(initial, Const) else param.shape
    return None if any(loop.body.defines(extent) for extent in shape) else shape


class _Analysis:
    def __init__(self, function: Function) -> None:
        self.function, self.memory = function, Memory(function)
        self.edges = [(origin(source), target) for source, target in flows(function) if target.type.is_array]
        self.keepers = [op for op in self.memory.start if isinstance(op, (Box, Push)) and op.args[0].type.is_array]
        self.boxed = self.memory.union(x for op in self.keepers for x in op.args)

    def changes(self, loop: Loop) -> tuple[set[Value], set[Op]]:
        """The parameters that get buffers, and the boxes that get copies."""
        # An inner derivative's tape, and its boxes with companions, may hold any of the arrays.
        if any(isinstance(op, Push) or len(op.args) > 1 for op in set(self.keepers).intersection(loop.walk())):
            return set(), set()
        stay = swapped(loop) | {loop.body.params[1 + k] for k in columns(loop)}
        rebound = [each[:3] for each in loop.carried() if each[1].type.is_array and each[1] not in stay]
        for initial, param, following in rebound:
            if _shape(loop, initial, param, following) is None:
                return set(), set()
            if not (self._is_constant(loop, param) or self._has_one_name(loop, initial, param)):
                return set(), set()
        params, copied = {param for _, param, _ in rebound}, set[Op]()
        for box in (op for op in loop.walk() if isinstance(op, Box) and not self._has_own_array(op)):
            if not loop.body.defines(origin(box.args[0])):
                continue
            if not self._is_constant(loop, box.args[0], box):
                return set(), set()
            copied.add(box)
        return params, copied

    def _has_own_array(self, box: Box) -> bool:
        array = box.args[0]
        boxes = [op for op in self.keepers if origin(op.args[0]) is array]
        return isinstance(array.op, Alloc) and array.block is box.block and boxes == [box]

    def _is_constant(self, loop: Loop, array: Value, box: Box | None = None) -> bool:
        """Whether, from the loop's start on, such an array is written only by the step that makes it, before `box`."""
        memory = self.memory
        for buffer in memory.buffers(array):
            for write in memory.writers.get(buffer, ()):
                if memory.start[write] < memory.horizon(loop, buffer):
                    continue
                if not all(is_buffer(origin(x)) for x in written_arrays(write)):
                    return False
                if loop.body.defines(buffer):
                    if box is not None and memory.start[write] >= self._first_after(box, buffer):
                        return False
                # A loop around this one may make the array anew before each run.
                elif buffer.block is not loop.block or memory.start[write] > memory.start[loop]:
                    return False
        return True

    def _first_after(self, box: Box, buffer: Value) -> int:
        """The first position that may run after the box, before the buffer is allocated again."""
        owners = (block.owner for block in box.block.outward() if not block.defines(buffer))
        return min(self.memory.start[op] for op in (box, *owners) if op is box or op and op.repeats)

    def _has_one_name(self, loop: Loop, initial: Value, param: Value) -> bool:
        """Whether, from the loop's start on, the arrays are reached only by way of this parameter."""
        memory, function = self.memory, self.function
        buffers = memory.buffers(param)
        older = {buffer for buffer in buffers if not loop.body.defines(buffer)}
        others = [x for x in loop.body.params if x is not param]
        observed = [function.body.params[k] for k in function.observed]
        if buffers & (self.boxed | memory.union([*others, *observed])):
            return False
        around = [block for block in loop.block.outward() if block.owner and block.owner.repeats]
        names = reach([param], self.edges)
        if origin(initial) in names or not all(block.defines(buffer) for block in around for buffer in older):
            return False
        later = (op for op, start in memory.start.items() if start > memory.start[loop] and not isinstance(op, Dim))
        used = [x for op in later for x in op.operands()]
        used += [x for block in loop.body.outward() for x in block.yields]
        return all(origin(x) in names for x in used if x.type.is_array and memory.buffers(x) & older)


class _Settle(Rewriter):
    def __init__(self, loop: Loop, params: set[Value], copied: set[Op]) -> None:
        super().__init__()
        self.target, self.params, self.copied = loop, params, copied

    def visit(self, op: Op) -> None:
        if op in self.copied:
            self.bind(op.results, self.copy(op, [self.b.copy(self[op.args[0]])]))
        elif op is self.target:
            self._loop(self.target)
        else:
            super().visit(op)

    def _loop(self, op: Loop) -> None:
        b, rebound = self.b, [each for each in op.carried() if each[1] in self.params]
        buffers = list[Value]()
        for initial, param, following, _ in rebound:
            if isinstance(initial, Const):
                buffers.append(b.alloc(self.all(following.shape), param.type.dtype, zeroed=True))
            else:
                buffers.append(b.copy(self[initial]))

        def body(_: list[Value]) -> list[Value]:
            self.bind([param for _, param, _, _ in rebound], buffers)
            self.block(op.body)
            b.site = op.site
            # A next value may be a view of any of the buffers, so all are read before one is written.
            nexts = [self[following] for _, _, following, _ in rebound]
            nexts = [x if isinstance(origin(x).op, Alloc) and origin(x) not in buffers else b.copy(x) for x in nexts]
            for buffer, new in zip(buffers, nexts):
                b.assign(buffer, new)
            return []

        self.bind(op.results, self.loop(op, lambda param: param not in self.params, around=body))
        self.bind([result for *_, result in rebound], buffers)

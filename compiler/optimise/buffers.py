"""Turns `y = f(y)` in a loop into an update of one buffer, and `old, y = y, f(old, y)` into updates of two.

An array that is made in one iteration and handed to the next needs a shadow for each iteration, and hides its shape
and identity from the other passes. Afterwards such arrays are local to their iteration, unless another name could
tell the difference.
"""

from collections import Counter

from adjoin.compiler.analysis.alias import Memory, written_arrays
from adjoin.compiler.ir.contents import is_buffer, origin
from adjoin.compiler.ir.flow import flows
from adjoin.compiler.ir.nodes import Block, Function, If, Loop, Op, Value
from adjoin.compiler.ir.rewrite import Rewriter


def reuse_buffers(function: Function) -> Function:
    while params := _replaceable(function):
        function = _Reuse(params).run(function)
    return function


def _replaceable(function: Function) -> set[Value]:
    memory = Memory(function)
    handed_on = Counter(origin(source) for source, _ in flows(function))

    def stays_unchanged(loop: Loop, initial: Value) -> bool:
        for buffer in memory.buffers(initial):
            for write in memory.writers.get(buffer, ()):
                fresh = all(is_buffer(root) and loop.body.defines(root) for root in map(origin, written_arrays(write)))
                if not fresh and memory.start[write] >= memory.horizon(loop, buffer):
                    return False
        return True

    def in_loop(loop: Loop) -> set[Value]:
        """Each takes a new array, stays as it is, or takes the place of one that was settled before it."""
        found, alike = dict[Value, list[Value]](), [x for x in loop.carried() if x[1].type.is_array]
        alike = [x for x in alike if x[1].shape == x[0].shape and stays_unchanged(loop, x[0])]
        nexts = {param: following for _, param, following, _ in alike}
        for _ in alike:
            for _, param, following, _ in alike:
                choices = list(_choices(loop, following).values())
                fresh = [is_buffer(x) and loop.body.defines(x) and handed_on[x] == 1 for x in choices]
                # One that the last branch updates is gone by the end of the body.
                in_time = following not in found or not _last_branch(loop, nexts[following])
                if in_time and all(new or x is param or x in found for x, new in zip(choices, fresh)):
                    if following in found or handed_on[following] == 1:
                        found.setdefault(param, choices)
        # One that goes anywhere else must stay as it is, and so must all that are tied to it.
        while True:
            uses = Counter(x for choices in found.values() for x in choices)
            kept = {
                param: choices
                for param, choices in found.items()
                if handed_on[param] == 1 + uses[param] and all(x.op or x in found for x in choices)
            }
            if len(kept) == len(found):
                return set(found)
            found = kept

    return {param for loop in memory.start if isinstance(loop, Loop) for param in in_loop(loop)}


def _choices(loop: Loop, following: Value) -> dict[Block, Value]:
    """What the next value is, by the block that gives it: the last branch of a loop, as of a `while`, has two."""
    branch = _last_branch(loop, following)
    return (
        {arm: arm.yields[branch.results.index(following)] for arm in branch.blocks}
        if branch
        else {loop.body: following}
    )


def _last_branch(loop: Loop, following: Value) -> If | None:
    op = following.op
    is_last = (
        isinstance(op, If) and op.block is loop.body and all(x.pure for x in op.block.ops[op.block.ops.index(op) + 1 :])
    )
    return op if is_last and isinstance(op, If) else None


class _Reuse(Rewriter):
    def __init__(self, params: set[Value]) -> None:
        super().__init__()
        self.params = params
        self.updates: dict[Block, list[tuple[Value, Value]]] = {}  # the buffers that get new contents as a block ends

    def block(self, block: Block) -> list[Value]:
        super().block(block)
        pending = [(buffer, new) for buffer, new in self.updates.get(block, ()) if self[new] is not buffer]
        while pending:
            # A buffer is read before it is written.
            buffer, new = next(each for each in pending if not any(self[x] is each[0] for _, x in pending))
            pending.remove((buffer, new))
            self.b.site = new.op.site if new.op else self.b.site
            self.b.assign(buffer, self[new])
            if new.op:
                self.values[new] = buffer
        return self.all(block.yields)

    def visit(self, op: Op) -> None:
        if not isinstance(op, Loop) or self.params.isdisjoint(op.body.params):
            return super().visit(op)
        replaced = [each for each in op.carried() if each[1] in self.params]
        buffers = [self.b.copy(self[initial]) for initial, *_ in replaced]

        for buffer, (_, _, following, _) in zip(buffers, replaced):
            for block, new in _choices(op, following).items():
                self.updates.setdefault(block, []).append((buffer, new))

        def body(extra: list[Value]) -> list[Value]:
            self.bind([param for _, param, _, _ in replaced], buffers)
            self.block(op.body)
            return []

        self.bind(op.results, self.loop(op, lambda param: param not in self.params, around=body))
        self.bind([result for *_, result in replaced], buffers)

"""The base of the passes that do many like computations at once, in lanes. What is the same in all is done once.

An array that differs between lanes gets a last axis of them. Each stretch of arithmetic on such values becomes a loop
over the lanes, and a number that outlives its stretch is kept in an array, its home.
"""

from collections.abc import Callable, Iterable, Sequence

from adjoin.compiler.ir.builder import Carry
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import (
    Access,
    Alloc,
    Block,
    Check,
    Const,
    Function,
    If,
    Linear,
    Loop,
    Op,
    Reshape,
    Value,
    View,
    filler,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import Type, array_type

Move = tuple[Value, Value]  # a home, and the old value to put in it


def steering(op: Op) -> list[Value]:
    """The operands that must be the same in all lanes for them to do this together."""
    if isinstance(op, Loop):
        return [op.start, op.stop, *op.body.yields[len(op.results) :]]
    if isinstance(op, Access):
        return op.indices
    if isinstance(op, (If, Check, Alloc, View, Reshape)):
        return [arg for arg in op.args if not arg.type.is_array]
    return []


def summands(values: Iterable[Value]) -> list[Value]:
    """The values, with the terms of each index in its place."""
    return [x for value in values for x in (value.op.args if isinstance(value.op, Linear) else [value])]


def widened(type: Type) -> Type:
    return array_type(type.dtype, (type.rank or 0) + 1, type.contiguous or not type.is_array)


class Lanes(Rewriter):
    room: Value  # the extent of an axis of lanes

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.users, self.homes = users(function), dict[Value, Value]()

    def varies(self, value: Value) -> bool:
        raise NotImplementedError

    def is_per_lane(self, op: Op) -> bool:
        """Whether each lane does all of this for itself."""
        raise NotImplementedError

    def over_lanes(self, ops: Sequence[Op], body: Callable[["Lane"], None]) -> None:
        """Run `body`, which copies these operations, for each lane."""
        raise NotImplementedError

    def touches(self, op: Op) -> bool:
        return any(self.varies(value) for each in op.walk() for value in (*each.operands(), *each.results))

    def visit(self, op: Op) -> None:
        if isinstance(op, Alloc) and self.varies(op.result):
            shape = [*self.all(op.args), self.room]
            self.bind(op.results, [self.b.alloc(shape, op.result.type.dtype, op.zeroed, op.tape)])
        else:
            super().visit(op)

    # Values

    def type_of(self, old: Value) -> Type:
        return widened(old.type) if self.varies(old) else old.type

    def home(self, old: Value) -> Value:
        home = self.b.alloc([self.room], old.type.dtype)
        home.name = old.name
        return home

    def in_home(self, old: Value) -> bool:
        return self.varies(old) and not old.type.is_array

    def _handed(self, old: Value, target: Value) -> Value:
        """The reference or the number that goes where `target` is, if that is not a number in lanes."""
        return filler(widened(old.type)) if isinstance(old, Const) and self.varies(target) else self[old]

    def send(
        self, values: Sequence[Value], targets: Sequence[Value], ops: Sequence[Op] = (), owner: Op | None = None
    ) -> list[Value]:
        """Numbers in lanes travel in new homes, since an old one may be written again. Those end a stretch of `ops`."""
        sent = [self.home(end) if self.in_home(end) else self._handed(x, end) for x, end in zip(values, targets)]
        self.stretch(ops, [(home, x) for home, x, end in zip(sent, values, targets) if self.in_home(end)], owner)
        return sent

    # Blocks

    def stretches(self, block: Block, ops: Sequence[Op], moves: Sequence[Move] = ()) -> None:
        """What is the same in all lanes never waits for what is not, so it is done first."""
        waiting: list[Op] = []
        for op in ops:
            if self.is_per_lane(op):
                waiting.append(op)
                continue
            if op.pure or isinstance(op, Alloc) or not self.touches(op):
                self.step(op)
                continue
            self.b.site = op.site
            if isinstance(op, Loop):
                self._loop(op, waiting)
            else:
                self.stretch(waiting)
                self._branch(op) if isinstance(op, If) else self.step(op)
            waiting = []
        self.stretch(waiting, moves, block.owner if isinstance(block.owner, (Loop, If)) else None)

    def stretch(self, ops: Sequence[Op], moves: Sequence[Move] = (), owner: Op | None = None) -> None:
        """One loop over the lanes. The `moves` are all that `owner` needs of it."""
        near = {*(each for op in ops for each in op.walk()), *filter(None, [owner])}
        homes = {x: self.home(x) for op in ops for x in op.results if not near.issuperset(self.users.get(x, ()))}
        moves = [(home, x) for home, x in moves if self.homes.get(x) is not home]

        def body(lane: Lane) -> None:
            for op in ops:
                lane.step(op)
            for home, value in [(home, lane[old]) for home, old in (*((h, x) for x, h in homes.items()), *moves)]:
                self.b.store(home, [lane.index], value)

        if ops or moves:
            self.over_lanes(ops, body)
        self.homes.update(homes)

    def _body(self, block: Block, targets: Sequence[Value]) -> list[Value]:
        """Copy a block whose yields go to `targets`, which have their homes. Gives the other yields."""
        pairs = list(zip(block.yields, targets))
        self.stretches(block, block.ops, [(self.homes[end], x) for x, end in pairs if self.in_home(end)])
        return [
            *(self._handed(x, end) for x, end in pairs if not self.in_home(end)),
            *self.all(block.yields[len(pairs) :]),
        ]

    def _loop(self, op: Loop, before: Sequence[Op]) -> None:
        params = op.body.params[1:]
        only_starts = all(op.body.defines(x) or not self.varies(x) for x in summands(op.body.yields))
        initial = self.send(op.args[2:], params, before, op if only_starts else None)
        self.homes.update((param, home) for param, home in zip(params, initial) if self.in_home(param))
        self.homes.update((end, self.homes[param]) for _, param, _, end in op.carried() if self.in_home(param))
        kept, carries = [k for k, param in enumerate(params) if not self.in_home(param)], list[Carry]()
        for k in kept:
            carries.append(carry := self.carry(op.args[2 + k], params[k], initial[k]))
            if self.varies(params[k]):
                carry.type = self.type_of(params[k])
                if isinstance(initial[k], Const):
                    carry.varying = [*carry.varying, len(params[k].shape)]

        def body(index: Value, values: list[Value]) -> list[Value]:
            self.bind([op.index, *(params[k] for k in kept)], [index, *values])
            return self._body(op.body, params)

        kind = Loop(op.reverse, op.exits, op.parallel and len(kept) == len(params), op.role)
        self.bind([op.results[k] for k in kept], self.b.loop(self[op.start], self[op.stop], carries, body, kind))

    def _branch(self, op: If) -> None:
        self.homes.update((result, self.home(result)) for result in op.results if self.in_home(result))
        first, second = (lambda block=block: self._body(block, op.results) for block in op.blocks)
        self.bind([x for x in op.results if not self.in_home(x)], self.b.branch(self[op.args[0]], first, second))


class Lane(Rewriter):
    """Copies operations as the lane with this index does them."""

    def __init__(self, lanes: Lanes, index: Value) -> None:
        super().__init__(lanes.b)
        self.lanes, self.index = lanes, index
        if not isinstance(index, Const):
            index.name = "lane"

    def __getitem__(self, value: Value) -> Value:
        if value in self.values:
            return self.values[value]
        home = self.lanes.homes.get(value)
        return self.b.load(home, [self.index]) if home else self.lanes[value]

    def all(self, values: Iterable[Value]) -> list[Value]:
        return [self[value] for value in values]

    def visit(self, op: Op) -> None:
        args = self.all(op.args)
        if isinstance(op, Access) and self.lanes.varies(op.array):
            args.insert(1 + len(op.indices), self.index)
        self.bind(op.results, self.copy(op, args))

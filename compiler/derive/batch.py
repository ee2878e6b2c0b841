"""Makes a derivative serve many directions, or lanes, at once. What does not depend on the direction is done once.

Assumes that no Map is left, and that the direction decides no branch, index or size.
"""

from collections.abc import Callable, Sequence

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.base.errors import refusal
from adjoin.compiler.derive.activity import Families
from adjoin.compiler.ir.builder import identity
from adjoin.compiler.ir.flow import flows, reach
from adjoin.compiler.ir.lanes import Lane, Lanes, steering
from adjoin.compiler.ir.nodes import (
    ZERO,
    Access,
    Alloc,
    Block,
    Call,
    Const,
    Dim,
    Function,
    Label,
    Linear,
    Load,
    Loop,
    Op,
    Pop,
    Pullback,
    Recursion,
    Reshape,
    Role,
    Scalar,
    Store,
    Unbox,
    Value,
    View,
    constant,
)
from adjoin.compiler.ir.rewrite import equate
from adjoin.compiler.ir.types import INT

MOST_UNROLLED_LANES, MOST_UNROLLED_OPS = 16, 900
APART = Alloc, View, Reshape, Call  # what each lane does for itself, if the lanes have arrays of their own


def batch(function: Function, inputs: int, outputs: int, width: int | None, unroll: bool = False) -> Function:
    """The last `inputs` parameters and `outputs` results are batched: those of the Pullback, if there is one.

    With a `width`, each becomes that many. Without, each gets an axis of lanes, and the width is one more parameter.
    `unroll` writes out the lanes of a known width, for a target whose threads have no vector instructions.
    """
    pullback = next((op for op in function.body.ops if isinstance(op, Pullback)), None)
    return _Batch(function, pullback.body if pullback else function.body, inputs, outputs, width, unroll).run(function)


class _Batch(Lanes):
    def __init__(
        self, function: Function, boundary: Block, inputs: int, outputs: int, width: int | None, unroll: bool
    ) -> None:
        super().__init__(function)
        self.boundary, self.outputs, self.count = boundary, outputs, width
        self.inputs = boundary.params[len(boundary.params) - inputs :]
        self.families = Families(function)
        edges = list(flows(function))
        for op in function.body.walk():
            if isinstance(op, (Scalar, Linear, Load, Store, Call)):
                targets = [op.array] if isinstance(op, Store) else [*op.results, *getattr(op, "filled", ())]
                if isinstance(op, Call) and op.callee.foreign:
                    del targets[1 : 1 + op.callee.foreign.uniform]
                edges += [(arg, target) for arg in op.args for target in targets]
        node = self.families.node
        self.varying = reach(map(node, self.inputs), [(node(a), node(b)) for a, b in edges if not isinstance(b, Const)])
        for op in function.body.walk():
            if isinstance(op, Call) and op.callee.linked:
                reason = "a message carries one derivative, so Jacobians, Hessians and batches are not supported"
                raise refusal(op.site, reason, "Take one direction at a time, with jvp, vjp or hvp.")
            if any(map(self.varies, steering(op))) or isinstance(op, Call) and op.callee.lasts and self.touches(op):
                reason = "a derivative decides what happens here, so several cannot be computed at once"
                raise refusal(op.site, reason, "Take one direction at a time, with jvp or vjp.")
        self.targets: dict[Label, list[Value]] = {}  # where the values go that are pushed, boxed or passed
        for op in function.body.walk():
            if isinstance(op, (Pop, Unbox, Recursion)):
                self.targets[op.label] = op.body.params if op.blocks else op.results
        self.separate: dict[Value, list[Value]] = {}
        self.streams = self._streams(function)
        self.unrolled = self.streams or unroll and 0 < (width or 0) <= MOST_UNROLLED_LANES

    def varies(self, value: Value) -> bool:
        return self.families.node(value) in self.varying

    def _streams(self, function: Function) -> bool:
        """Whether this is a few passes over its inputs. To interleave the lanes would then cost more than the rest."""
        ranks = [len(value.shape) for value in self.inputs if value.type.is_array]
        if not self.count or not ranks or self.count > MOST_UNROLLED_LANES or self.boundary is not function.body:
            return False
        if not Memory(function).writers.keys().isdisjoint(self.inputs):  # two lanes may be given one array
            return False
        size = 0
        for op in function.body.walk():
            if any(x.type.is_array and self.varies(x) for x in (*op.operands(), *op.results)):
                loops = sum(block.owner is not None and block.owner.repeats for block in op.block.outward())
                if not isinstance(op, (Access, Dim, *APART)) or isinstance(op, Call) and (op.results or op.callee.body):
                    return False
                if loops > max(ranks):
                    return False
                size += isinstance(op, APART)
            size += self.is_per_lane(op)
        return self.count * size <= MOST_UNROLLED_OPS

    def is_per_lane(self, op: Op) -> bool:
        return isinstance(op, (Scalar, Linear, Access)) and self.varies(
            op.array if isinstance(op, Store) else op.result
        )

    # The ends of the function

    def parameters(self, block: Block) -> list[Value]:
        params = []
        for old in block.params:
            batched = block is self.boundary and old in self.inputs
            if batched and self.count:
                self.separate[old] = [self.b.param(old.type, old.name) for _ in range(self.count)]
            params.append(self.separate[old][0] if old in self.separate else self.b.param(self.type_of(old), old.name))
        if block.owner is None:
            self.room = constant(self.count) if self.count else self.b.apply("max", self.b.param(INT, "width"), ZERO)
        return params

    def begin(self, function: Function) -> None:
        if self.boundary is function.body:
            for old in self.inputs:
                for param in self.separate.get(old, ()):
                    for axis, extent in enumerate(self[old].shape):
                        equate(self.b, param, axis, extent)
                if not self.count:
                    equate(self.b, self[old], len(old.shape), self.room)
            self._interleave()

    def _interleave(self) -> None:
        b = self.b
        for old in self.inputs:
            if old in self.separate and not (self.streams and old.type.is_array):
                lanes = self.separate.pop(old)
                whole = b.alloc([*lanes[0].shape, self.room], old.type.dtype)

                def fill(index: list[Value]) -> None:
                    for k, lane in enumerate(lanes):
                        b.store(whole, [*index, k], b.load(lane, index) if old.type.is_array else lane)

                b.nest(lanes[0].shape, fill)
                self.bind([old], [whole])
            self._receive([old], [self[old]])

    def _results(self, block: Block) -> list[Value]:
        b, split = self.b, len(block.yields) - self.outputs
        results = self.all(block.yields[:split])
        for old in block.yields[split:]:
            if old in self.separate or not self.varies(old) and self.count:
                results += self.separate.get(old) or [self[old]] * (self.count or 0)
                continue
            whole = self.homes.get(old, self[old]) if self.varies(old) else self._repeated(self[old])
            if not self.count or not old.type.is_array:
                results += [b.load(whole, [k]) for k in range(self.count)] if self.count else [whole]
                continue
            lanes = [b.alloc(whole.shape[:-1], old.type.dtype) for _ in range(self.count)]
            b.nest(lanes[0].shape, lambda at: [b.store(x, at, b.load(whole, [*at, k])) for k, x in enumerate(lanes)])  # type: ignore[func-returns-value]
            results += lanes
        return results

    def _repeated(self, value: Value) -> Value:
        b, whole = self.b, self.b.alloc([*value.shape, self.room], value.type.dtype)
        b.nest(whole.shape, lambda at: b.store(whole, at, b.load(value, at[:-1]) if value.type.is_array else value))
        return whole

    def rest(self, block: Block, start: int) -> list[Value]:
        self.stretches(block, block.ops[start:])
        return self._results(block) if block is self.boundary else self.all(block.yields)

    def _receive(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        self.bind(old, new)
        self.homes.update((before, after) for before, after in zip(old, new) if self.in_home(before))

    def over_lanes(self, ops: Sequence[Op], body: Callable[[Lane], None]) -> None:
        def one(index: Value, _: object = None) -> list[Value]:
            body(_Direction(self, index))
            return []

        if self.unrolled:
            for k in range(self.count or 0):
                one(constant(k))
        else:
            self.b.loop(0, self.room, [], one, Loop(parallel=True, role=Role.LANES))

    # Operations

    def visit(self, op: Op) -> None:
        b = self.b
        if isinstance(op, Pullback):
            with b.inside(repeats=True) as body:
                self.bind(op.body.params, self.parameters(op.body))
                self._interleave()
                body.yields = self.rest(op.body, 0)
            b.add(Pullback(), self.all(op.args), blocks=[body])
        elif self.streams and isinstance(op, APART) and self.touches(op):
            self._apart(op)
        elif isinstance(op, Call) and self.touches(op):
            self._call(op)
        elif isinstance(op, (View, Reshape)) and self.varies(op.result):
            self.bind(op.results, [self._array(op)])
        elif (label := getattr(op, "label", None)) in self.targets:
            self._labelled(op, self.targets[label])
        else:
            super().visit(op)

    def _apart(self, op: Op) -> None:
        """Once for each lane, on that lane's own arrays."""

        def argument(old: Value, lane: int) -> Value:
            if old in self.separate:
                return self.separate[old][lane]
            return self.b.load(self.homes[old], [lane]) if old in self.homes else self[old]

        for lane in range(self.count or 0):
            results = self.copy(op, [argument(arg, lane) for arg in op.args])
            self.bind(op.results, results)
            for old, new in zip(op.results, results):
                self.separate.setdefault(old, []).append(new)

    def _array(self, op: View | Reshape) -> Value:
        b, args = self.b, self.all(op.args)
        base = args[0]
        if isinstance(op, Reshape):
            return b.reshape(base, [*args[1:], base.shape[-1]])
        moves = [*((*move, 0) for move in op.moves), identity(len(base.shape))[-1]]
        return b.view(base, [*self.all(op.origin), 0], [*self.all(op.result.shape), base.shape[-1]], moves)

    def _labelled(self, op: Op, targets: Sequence[Value]) -> None:
        """Pushes and pops, boxes and recursive calls."""
        b, types = self.b, [self.type_of(result) for result in op.results]
        args = self.all(op.args) if isinstance(op, (Pop, Unbox)) else self.send(op.args, targets)
        blocks = []
        if isinstance(op, Recursion):
            with b.inside(repeats=True) as body:
                self._receive(op.body.params, self.parameters(op.body))
                self.stretches(op.body, op.body.ops)
                body.yields = self.send(op.body.yields, op.results)
            blocks.append(body)
        self._receive(
            op.results, [b.measure(x) for x in b.add(type(op)(*op.attributes()), args, types, blocks).results]
        )

    def _call(self, op: Call) -> None:
        """One call for each lane, on arrays that have the lanes as their first axis."""
        b, planes = self.b, dict[Value, Value]()
        for old in dict.fromkeys(arg for arg in op.args if arg.type.is_array and self.varies(arg)):
            whole = self[old]
            planes[old] = plane = b.alloc([self.room, *whole.shape[:-1]], old.type.dtype)
            if old in op.inputs:
                b.nest(whole.shape, lambda at: b.store(plane, [at[-1], *at[:-1]], b.load(whole, at)))
        self.homes.update((result, self.home(result)) for result in op.results)

        def argument(old: Value, lane: Value) -> Value:
            if (plane := planes.get(old)) is None:
                return b.load(self.homes[old], [lane]) if old in self.homes else self[old]
            view = b.view(plane, [lane, *[0] * len(old.shape)], plane.shape[1:], identity(len(plane.shape))[1:])
            return b.reshape(view, view.shape)

        def call(index: list[Value]) -> None:
            for old, new in zip(op.results, self.copy(op, [argument(arg, index[0]) for arg in op.args])):
                b.store(self.homes[old], index, new)

        b.nest([self.room], call, parallel=False)
        uniform = [result for result in op.results if not self.varies(result)]
        self.bind(uniform, [b.load(self.homes.pop(result), [0]) for result in uniform])
        for old in op.filled:
            b.nest(self[old].shape, lambda at: b.store(self[old], at, b.load(planes[old], [at[-1], *at[:-1]])))


class _Direction(Lane):
    lanes: _Batch

    def visit(self, op: Op) -> None:
        if isinstance(op, Access) and op.array in self.lanes.separate and isinstance(self.index, Const):
            array = self.lanes.separate[op.array][self.index.value]
            self.bind(op.results, self.copy(op, [array, *self.all(op.args[1:])]))
        else:
            super().visit(op)

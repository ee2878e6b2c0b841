"""Runs the iterations of an outer loop side by side, in lanes, where its inner loops cannot use vector instructions.

That is the case for recurrences, such as the steps of each path of a Monte Carlo run, and for triangles, whose rows are
short. Assumes a derivative that no transform will see again. Only a loop whose iterations are proved to commute is
changed, and each lane computes what its iteration did: nothing but the order of sums differs.
"""

from collections.abc import Callable, Sequence

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import commutes
from adjoin.compiler.analysis.parallel_loops import is_closed, only_reduces, reduction
from adjoin.compiler.analysis.reductions import Users
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.flow import reach
from adjoin.compiler.ir.lanes import Lane, Lanes, Move, steering, summands
from adjoin.compiler.ir.nodes import (
    ONE,
    Access,
    Alloc,
    Block,
    Check,
    Function,
    If,
    Linear,
    Load,
    Loop,
    Op,
    Scalar,
    Store,
    Value,
    constant,
    filler,
)
from adjoin.compiler.ir.primitives import PRIMITIVES

MOST_LANES, FEWEST_TRIPS = 64, 8
MOST_BYTES = 2**23  # for the scratch arrays of all lanes; where they are large, there are fewer lanes
MOST_OPS = 600  # each stretch is a loop to compile
STRIDED_COST = 4  # an element that lanes cannot read or write together must come with so much arithmetic


def unroll_and_jam(function: Function) -> Function:
    jammer = _Jam(function)
    return jammer.run(function) if jammer.plans else function


class _Plan:
    """What differs between the iterations of a loop. The `turned` arrays get their first axis last.

    The `staged` loads read a turned copy of the lanes' rows.
    """

    def __init__(self, loop: Loop, turned: set[Value], memory: Memory) -> None:
        self.loop, self.ops, self.turned = loop, list(loop.body.walk()), turned
        edges = [(x, y) for op in self.ops for sources, targets in _links(op) for x in sources for y in targets]
        self.varying = reach(loop.body.params, [(x, y) for x, y in edges if loop.body.defines(y)])
        steady = (op for op in self.ops if isinstance(op, Load) and not memory.reads(op) & memory.writes(loop))
        self.staged = [op for op in steady if self._is_reread(op)]

    def diverges(self, op: Op) -> bool:
        return any(value in self.varying for value in steering(op))

    def is_outer(self, op: Op) -> bool:
        return isinstance(op, Access) and not self.loop.body.defines(op.array)

    def is_summed(self, op: Op) -> bool:
        """Whether all lanes add to one element."""
        return (
            isinstance(op, Store) and op.add and op.value.type.inexact and self.is_outer(op) and not self.diverges(op)
        )

    def is_strided(self, op: Op) -> bool:
        """Whether the lanes' elements are neither one nor neighbours."""
        if not isinstance(op, Access) or not self.diverges(op) or op in self.staged:
            return False
        *others, last = _turn(op.indices) if op.array in self.turned else op.indices
        rest = [*map(affine, others), affine(last) - affine(self.loop.index)]
        return not self.is_outer(op) or any(atom in self.varying for form in rest for atom in form.atoms)

    def _is_reread(self, op: Load) -> bool:
        """Whether this reads all of the lane's own row of a matrix, again and again."""
        if op.array in self.turned or not self.is_outer(op) or len(op.indices) != 2:
            return False
        around = self._loops_around(op)
        walks = any(loop.index is op.indices[1] and loop.spans(op.array.shape[1]) for loop in around)
        is_sure = len(around) == op.block.depth - self.loop.body.depth  # under no branch
        return op.indices[0] is self.loop.index and walks and is_sure and len(around) > 1

    def is_possible(self) -> bool:
        """Lanes fail and allocate together, or not at all."""
        if any(isinstance(op, Check) and self.diverges(op) for op in self.ops):
            return False
        apart = (each for op in self.ops if op.blocks and self.diverges(op) for each in op.walk())
        taped = any(isinstance(op, Alloc) and op.tape is not None for op in self.ops)
        return not taped and not any(isinstance(op, (Check, Alloc)) for op in apart)

    def burden(self, memory: Memory, users: Users) -> int | None:
        """The strided accesses of the deepest loops, or None if one of those would gain nothing."""
        depths = {op: len(self._loops_around(op)) for op in self.ops if isinstance(op, Loop)}
        count = 0
        for inner in (op for op, depth in depths.items() if depth == max(depths.values())):
            ops = list(inner.body.walk())
            strided = sum(map(self.is_strided, ops))
            arithmetic = sum(PRIMITIVES[op.name].cost for op in ops if isinstance(op, Scalar))
            recurs = inner.exits or not only_reduces(inner, users) or not commutes(inner, memory)
            trips = affine(inner.stop) - affine(inner.start)
            triangle = any(trips.coefficient(outer.index) for outer in self._loops_around(inner))
            if inner.index in self.varying or not (recurs or triangle) or strided * STRIDED_COST > arithmetic * recurs:
                return None
            count += strided
        return count if depths else None

    def _loops_around(self, op: Op) -> list[Loop]:
        owners = (block.owner for block in op.block.outward() if block.depth > self.loop.body.depth)
        return [owner for owner in owners if isinstance(owner, Loop)]


def _turn(axes: Sequence[Value]) -> list[Value]:
    return [*axes[1:], axes[0]]


def _links(op: Op) -> list[tuple[Sequence[Value], Sequence[Value]]]:
    """Values, and those that differ between lanes if one of them does."""
    if isinstance(op, Access):
        return [(op.args, [op.array, *op.results])]
    if not op.blocks:
        return [(op.args, op.results)]
    inside = [x for each in op.walk() for x in (*each.results, *each.args[: isinstance(each, Access)])]
    inside += [param for each in op.walk() for block in each.blocks for param in block.params]
    if isinstance(op, Loop):
        handed = [([first, param, following], [param, end]) for first, param, following, end in op.carried()]
    else:
        handed = [([x], [end]) for block in op.blocks for x, end in zip(block.yields, op.results)]
    return [(steering(op), inside), *handed]


class _Jam(Lanes):
    width: Value  # of the lanes that are in use
    first: Value  # the iteration of lane 0
    rows: dict[Value, Value]  # what the staged loads read in place of each array

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.memory = Memory(function)
        # A table of the tape has a row for each iteration. It is turned if that suits every one of its uses.
        tables = (x for x in self.users if isinstance(x.op, Alloc) and x.op.tape is not None and len(x.shape) > 1)
        self.turned = {x for x in tables if all(isinstance(use, Access) for use in self.users[x])}
        self.plans: dict[Op, _Plan] = {plan.loop: plan for plan, _ in self._best(function.body)}
        suited = {op for plan in self.plans.values() for op in plan.ops if not plan.is_strided(op)}
        self.turned -= {x for x in self.turned if not suited.issuperset(self.users[x])}
        self.plan: _Plan | None = None
        # Each stretch computes its own indices, so that LLVM sees how they move.
        for op in (op for plan in self.plans.values() for op in plan.ops if isinstance(op, Linear)):
            for arg in op.args:
                self.users[arg] = [*(use for use in self.users[arg] if use is not op), *self.users.get(op.result, ())]

    def _best(self, block: Block) -> list[tuple[_Plan, int]]:
        """The loops to change, with their burdens. An outer one is taken unless inner ones have less."""
        found = []
        for op in block.ops:
            inner = [each for nested in op.blocks for each in self._best(nested)]
            if (
                isinstance(op, Loop)
                and self._is_candidate(op)
                and (plan := _Plan(op, self.turned, self.memory)).is_possible()
            ):
                burden = plan.burden(self.memory, self.users)
                if burden is not None and (not inner or burden <= sum(each for _, each in inner)):
                    inner = [(plan, burden)]
            found += inner
        return found

    def _is_candidate(self, loop: Loop) -> bool:
        ops, trips = list(loop.body.walk()), (affine(loop.stop) - affine(loop.start)).constant
        if loop.exits or len(ops) > MOST_OPS or trips is not None and trips < FEWEST_TRIPS:
            return False
        if not any(op.repeats for op in ops) or not is_closed(loop):
            return False
        sums = all(reduction(loop, k, self.users) == "add" for k in range(len(loop.results)))
        return sums and commutes(loop, self.memory)

    def varies(self, value: Value) -> bool:
        return self.plan is not None and value in self.plan.varying

    def touches(self, op: Op) -> bool:
        return self.plan is not None and (super().touches(op) or any(map(self.is_per_lane, op.walk())))

    def is_per_lane(self, op: Op) -> bool:
        assert self.plan is not None
        if isinstance(op, (Loop, If)):
            return self.plan.diverges(op)
        if isinstance(op, Store):
            return self.varies(op.array) or self.plan.is_outer(op)
        return isinstance(op, (Scalar, Linear, Load)) and self.varies(op.result)

    def visit(self, op: Op) -> None:
        if op in self.plans:
            self.plan = self.plans[op]
            self.bind(op.results, self._in_groups(self.plan))
            self.plan = None
        else:
            super().visit(op)

    def copy(self, op: Op, args: list[Value]) -> Sequence[Value]:
        return super().copy(op, self.arranged(op, args))

    def arranged(self, op: Op, args: list[Value]) -> list[Value]:
        if isinstance(op, Access) and op.array in self.turned:
            return [args[0], *_turn(args[1 : 1 + len(op.indices)]), *args[1 + len(op.indices) :]]
        return _turn(args) if isinstance(op, Alloc) and op.result in self.turned else args

    def _in_groups(self, plan: _Plan) -> list[Value]:
        b, loop, carried = self.b, plan.loop, plan.loop.carried()
        trips = b.count(self[loop.start], self[loop.stop])
        self.room = b.apply("max", b.apply("min", trips, self._most_lanes(plan)), ONE)
        self.room.name = self.room.name or "room"

        def block(index: Value, totals: list[Value]) -> list[Value]:
            self.first = b.linear(affine(b.apply("mul", index, self.room)) + affine(self[loop.start]))
            self.width = b.apply("min", self.room, b.linear(affine(self[loop.stop]) - affine(self.first)))
            index.name, self.width.name = "group", self.width.name or "width"
            self.rows = {array: self._turned_rows(array) for array in dict.fromkeys(op.array for op in plan.staged)}
            params = [param for _, param, _, _ in carried]
            parts = self.send([filler(param.type) for param in params], params)
            self.homes.update(zip(params, parts))
            self.stretches(loop.body, loop.body.ops, list(zip(parts, loop.body.yields)))

            def add(lane: Value, totals: list[Value]) -> list[Value]:
                return [b.apply("add", total, b.load(part, [lane])) for total, part in zip(totals, parts)]

            return b.loop(0, self.width, totals, add) if totals else []

        groups = b.apply("floordiv", b.linear(affine(trips) + affine(self.room) - 1), self.room)
        return b.loop(0, groups, [self.carry(first, param) for first, param, _, _ in carried], block)

    def _turned_rows(self, old: Value) -> Value:
        b, array = self.b, self[old]
        rows = b.alloc([array.shape[1], self.room], array.type.dtype)
        rows.name = f"{array.name}_rows" if array.name else ""

        def copy(at: list[Value]) -> None:
            b.store(rows, at[::-1], b.load(array, [affine(self.first) + affine(at[0]), at[1]]))

        b.nest([self.width, array.shape[1]], copy)
        return rows

    def _most_lanes(self, plan: _Plan) -> Value:
        b, size = self.b, Affine((), 1)
        for op in plan.ops:
            if isinstance(op, Alloc) and self.varies(op.result):
                count = b.product(b.linear(self.form(affine(extent))) for extent in op.args)
                size += affine(count) * op.result.type.dtype.itemsize
        for array in dict.fromkeys(op.array for op in plan.staged):
            size += affine(self[array].shape[1]) * array.type.dtype.itemsize
        fitting = b.apply("floordiv", constant(MOST_BYTES), b.apply("max", b.linear(size), ONE))
        return b.apply("min", fitting, constant(MOST_LANES))

    def stretch(self, ops: Sequence[Op], moves: Sequence[Move] = (), owner: Op | None = None) -> None:
        """Strided accesses get loops of their own where they can, since LLVM does not vectorise one that has them."""
        assert self.plan is not None
        ops = [op for op in ops if not isinstance(op, Linear)]
        early, late, made = list[Op](), list[Op](), {x for op in ops for x in op.results}
        moved = {home for home, _ in moves}
        for k, op in enumerate(ops):
            if isinstance(op, Access) and self.plan.is_strided(op):
                needs = summands(op.args)
                before, after = ([x for x in part if self._meet(op, x)] for part in (ops[:k], ops[k + 1 :]))
                if made.isdisjoint(needs) and not before:
                    early.append(op)
                elif isinstance(op, Store) and not after and moved.isdisjoint(map(self.homes.get, needs)):
                    late.append(op)
        if not (middle := [op for op in ops if op not in early and op not in late]):
            return super().stretch(ops, moves, owner)
        super().stretch(early)
        super().stretch(middle, moves, owner)
        super().stretch(late)

    def _meet(self, access: Access, other: Op) -> bool:
        """Whether the order of the two may matter."""
        touched = self.memory.writes(other) | (self.memory.reads(other) if isinstance(access, Store) else set())
        return bool(touched & self.memory.buffers(access.array))

    def over_lanes(self, ops: Sequence[Op], body: Callable[[Lane], None]) -> None:
        assert self.plan is not None
        b, sums = self.b, [op for op in ops if isinstance(op, Store) and self.plan.is_summed(op)]

        def one(index: Value, totals: list[Value]) -> list[Value]:
            body(lane := _Iteration(self, index, dict(zip(sums, totals))))
            return list(lane.totals.values())

        for op, total in zip(sums, b.loop(0, self.width, [filler(op.value.type) for op in sums], one)):
            self.copy(op, [*self.all(op.args[:-1]), total])


class _Iteration(Lane):
    lanes: _Jam

    def __init__(self, lanes: _Jam, index: Value, totals: dict[Op, Value]) -> None:
        super().__init__(lanes, index)
        self.totals = totals

    def __getitem__(self, value: Value) -> Value:
        assert self.lanes.plan is not None
        if value is self.lanes.plan.loop.index:
            return self.b.linear(affine(self.lanes.first) + affine(self.index))
        if isinstance(value.op, Linear) and self.lanes.varies(value):
            return self.b.linear(self.form(affine(value)))
        return super().__getitem__(value)

    def visit(self, op: Op) -> None:
        if isinstance(op, Store) and op in self.totals:
            self.totals[op] = self.b.apply("add", self.totals[op], self[op.value])
        elif isinstance(op, Load) and self.lanes.plan and op in self.lanes.plan.staged:
            self.bind(op.results, [self.b.load(self.lanes.rows[op.array], [self[op.indices[1]], self.index])])
        else:
            super().visit(op)

    def copy(self, op: Op, args: list[Value]) -> Sequence[Value]:
        return super().copy(op, self.lanes.arranged(op, args))

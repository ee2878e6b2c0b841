"""Runs a long recurrence in parallel, where each step adds to, multiplies or bounds what the last one left.

That covers running sums, products and extremes. Their tangents and adjoints are linear recurrences, which it covers
too; the user's own are left alone, since in another order an unstable one would lose its digits. One nest writes what
each step does to a table, the runtime scans that, and the loop then reads from there what it used to carry.

Assumes that loops are marked by `parallelise`, and that no transform follows. The serial loop stays, for short runs and
for when the loops around it already have work for all threads.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import commutes
from adjoin.compiler.analysis.parallel_loops import is_known_before, reduction
from adjoin.compiler.analysis.reductions import Users
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import (
    ZERO,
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
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import INT
from adjoin.compiler.parallel.kernels import call, neutral
from adjoin.compiler.parallel.nests import LONG, MANY, kernel_loops

# For each kind of scan, the primitives by which a carried value may become the next.
KINDS = {
    "add": {"add", "choose"},
    "mul": {"mul", "choose"},
    "max": {"maximum", "max", "choose"},
    "min": {"minimum", "min", "choose"},
    "linear": {"add", "neg", "chain", "choose", "reset"},
}


@dataclass
class _Plan:
    """`lines` are the parallel loops around `loop`. Each value in `kinds` needs only those before it there."""

    lines: list[Loop]
    loop: Loop
    kinds: dict[Value, str]


def scan_recurrences(function: Function) -> Function:
    memory, uses = Memory(function), users(function)
    plans = {top: plan for top in kernel_loops(function.body) if (plan := _plan([], top, memory, uses))}
    return _Scans(plans).run(function) if plans else function


def _plan(lines: list[Loop], loop: Loop, memory: Memory, uses: Users) -> _Plan | None:
    top = [*lines, loop][0]
    if loop.role is not None or loop.exits or not all(is_known_before(x, top) for x in loop.args[:2]):
        return None
    if loop.parallel:
        inner = (_plan([*lines, loop], op, memory, uses) for op in loop.body.ops if isinstance(op, Loop))
        return next(filter(None, inner), None)
    trips = (affine(loop.stop) - affine(loop.start)).constant
    if (
        trips is not None
        and trips < LONG
        or not commutes(loop, memory)
        or any(isinstance(x, Check) for x in top.walk())
    ):
        return None
    plan = _Plan(lines, loop, {})
    pending = [each for k, each in enumerate(loop.carried()) if not reduction(loop, k, uses)]
    while pending:
        known = {*plan.kinds, *(each.index for each in (*lines, loop))}
        for initial, param, following, _ in pending:
            if _can_repeat([initial, following], {*known, param}, top, memory) and (kind := _kind(param, following)):
                plan.kinds[param] = kind
                break
        else:
            return None
        pending = [each for each in pending if each[1] not in plan.kinds]
    return plan if plan.kinds else None


def _can_repeat(values: Sequence[Value], known: set[Value], top: Loop, memory: Memory) -> bool:
    """Whether they can be computed from the `known` ones before the nest runs."""
    stores = [op for op in top.walk() if isinstance(op, Store)]

    def is_repeatable(op: Op) -> bool:
        if isinstance(op, Load):
            return not any(memory.start[x] < memory.start[op] and memory.may_alias(x.array, op.array) for x in stores)
        return op.pure or isinstance(op, (If, Loop))

    pending, seen = list(values), set(known)
    for value in pending:
        if value in seen or is_known_before(value, top):
            continue
        if value.op is None or not all(map(is_repeatable, value.op.walk())):
            return False
        seen.add(value)
        pending += value.op.captures()
    return True


def _dependents(param: Value) -> set[Value]:
    found = {param}
    for op in param.block.ops:
        found.update(() if found.isdisjoint(op.captures()) else op.results)
    return found


def _kind(param: Value, following: Value) -> str | None:
    dependents, steps, pending = _dependents(param), set[str](), [following]
    if following not in dependents or not (param.type.inexact or param.type is INT):
        return None
    for value in pending:
        if value is param:
            continue
        assert (op := value.op) is not None
        moving = [k for k, arg in enumerate(op.args) if arg in dependents]
        pending += [op.args[k] for k in moving if op.args[k] not in pending]
        if isinstance(op, Scalar) and op.name == "select" and 0 not in moving:
            steps.add("choose" if len(moving) == 2 else "reset")
        elif len(moving) != 1 or not isinstance(op, (Scalar, Linear)):
            return None
        elif isinstance(op, Linear):
            steps.add("add" if op.coefficients[moving[0]] == 1 else "scale")
        else:
            steps.add(op.name if op.name != "sub" else "neg" if moving[0] else "add")
    return next(
        (kind for kind, names in KINDS.items() if steps <= names and (kind != "linear" or param.type.inexact)), None
    )


class _Again(Rewriter):
    """Computes values of a nest on demand, ahead of it."""

    def __init__(self, outer: Rewriter, top: Loop, given: dict[Value, Value]) -> None:
        super().__init__(outer.b)
        self.values, self.top, self.known = outer.values | given, top, set(given)

    def value(self, old: Value) -> Value:
        if old not in self.known and not is_known_before(old, self.top):
            assert old.op is not None
            for each in old.op.captures():
                self.value(each)
            self.step(old.op)
            self.known.update(old.op.results)
        return self[old]

    def slope(self, old: Value, param: Value, dependents: set[Value]) -> Value:
        """The factor of `param` in a value that is linear in it."""
        if old is param or old not in dependents:
            return constant(old is param, old.type)
        assert isinstance(op := old.op, Scalar)
        is_linear = [op.name != "chain" and arg.type is old.type or arg in dependents for arg in op.args]
        args = [self.slope(x, param, dependents) if linear else self.value(x) for x, linear in zip(op.args, is_linear)]
        return self.b.apply(op.name, *args)


class _Scans(Rewriter):
    def __init__(self, plans: dict[Loop, _Plan]) -> None:
        super().__init__()
        self.plans = plans
        self.plan: _Plan  # of the nest that is being copied
        self.tables: dict[Value, Value] = {}  # what each scanned value is at the start of each step, and at the end

    def visit(self, op: Op) -> None:
        if isinstance(op, Loop) and op in self.plans and not self.tables:
            self._choose(op, self.plans[op])
        elif self.tables and op is self.plan.loop:
            self._read(self.plan)
        else:
            super().visit(op)

    def _count(self, loop: Loop) -> Value:
        return self.b.count(self[loop.start], self[loop.stop])

    def _choose(self, top: Loop, plan: _Plan) -> None:
        b, self.plan = self.b, plan
        is_long = b.apply("ge", self._count(plan.loop), constant(LONG))
        are_few = b.apply("lt", b.product(map(self._count, plan.lines)), constant(MANY))

        def scanned() -> list[Value]:
            for param, kind in plan.kinds.items():
                self.tables[param] = self._scan(top, plan, param, kind)
            self.step(top)
            self.tables = {}
            return self.all(top.results)

        self.bind(top.results, b.branch(b.apply("and", is_long, are_few), scanned, lambda: self.loop(top)))

    def _scan(self, top: Loop, plan: _Plan, param: Value, kind: str) -> Value:
        """The first entry of each line is the initial value, and each other is what one step does."""
        b, loop, type = self.b, plan.loop, param.type
        initial, _, following, _ = next(each for each in loop.carried() if each[1] is param)
        shape = [*map(self._count, plan.lines), b.linear(affine(self._count(loop)) + 1)]
        entries = [b.alloc(shape, type.dtype) for _ in range(1 + (kind == "linear"))]

        def first(given: dict[Value, Value]) -> list[Value]:
            return [_Again(self, top, given).value(initial), filler(type)][: len(entries)]

        def later(given: dict[Value, Value], place: list[Value]) -> list[Value]:
            step = affine(place[-1]) - 1
            index = affine(self[loop.stop]) - 1 - step if loop.reverse else affine(self[loop.start]) + step
            given = given | {x: b.load(table, [*place[:-1], step]) for x, table in self.tables.items()}
            again = _Again(self, top, given | {loop.index: b.linear(index), param: neutral(kind, type)})
            factors = [again.slope(following, param, _dependents(param))] if kind == "linear" else []
            return [again.value(following), *factors]

        def fill(place: list[Value]) -> None:
            given = {x.index: b.apply("add", self[x.start], offset) for x, offset in zip(plan.lines, place)}
            arms = functools.partial(first, given), functools.partial(later, given, place)
            for array, value in zip(entries, b.branch(b.apply("eq", place[-1], ZERO), *arms)):
                b.store(array, place, value)

        b.nest(shape, fill)
        b.site, table = loop.site, b.alloc(shape, type.dtype)
        for array, word in zip([table, *entries], ("scan", "terms", "factors")):
            array.name = f"{param.name or 'total'}_{word}"
        name, words = ("linear_scan", []) if kind == "linear" else ("scan", [kind])
        call(b, name, [*entries, table], outputs=1, words=words)
        return table

    def _read(self, plan: _Plan) -> None:
        b, loop = self.b, plan.loop
        line = [affine(self[each.index]) - affine(self[each.start]) for each in plan.lines]

        def body(_: list[Value]) -> list[Value]:
            index = affine(self[loop.index])
            step = affine(self[loop.stop]) - 1 - index if loop.reverse else index - affine(self[loop.start])
            self.bind(self.tables, [b.load(table, [*line, step]) for table in self.tables.values()])
            self.block(loop.body)
            return []

        results = self.loop(loop, kept=lambda param: param not in self.tables, around=body)
        for (_, param, _, end), result in zip(loop.carried(), results):
            self.bind(
                [end], [b.load(self.tables[param], [*line, self._count(loop)]) if param in self.tables else result]
            )

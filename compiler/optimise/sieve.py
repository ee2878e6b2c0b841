"""Parts a loop whose work stands under a test, such as a cutoff: first the tests, then the work where they hold.

Work on scattered elements keeps the whole loop from using vector instructions, and its branch is hard to predict. So
each strip of iterations makes its tests in one loop, lists the hits without a branch, and works through the list.
Assumes a derivative that no transform will see again. The work is done in the same order, on the same numbers.
"""

from collections.abc import Sequence

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.parallel_loops import reduction
from adjoin.compiler.analysis.reductions import Users
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Carry
from adjoin.compiler.ir.flow import reach, users
from adjoin.compiler.ir.lanes import summands
from adjoin.compiler.ir.nodes import ZERO, Access, Function, If, Linear, Load, Loop, Op, Scalar, Value, constant
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import BOOL, INT

STRIP, FEWEST_TRIPS = 128, 32
CHEAPEST_TEST = 8  # in the costs of primitives
MOST_KEPT = 12  # values that the work takes from the test


def sieve(function: Function) -> Function:
    memory, uses, plans = Memory(function), users(function), dict[Op, _Plan]()
    for loop in memory.start:
        if isinstance(loop, Loop) and (branch := _branch(loop)):
            if (plan := _Plan(loop, branch)).pays() and plan.is_sound(memory, uses):
                plans[loop] = plan
    return _Sieve(plans).run(function) if plans else function


def _branch(loop: Loop) -> If | None:
    """The one branch of a loop, if it has no `else`, and all around it only computes."""
    trips = (affine(loop.stop) - affine(loop.start)).constant
    if loop.reverse or loop.exits or trips is not None and trips < FEWEST_TRIPS:
        return None
    branch, *others = [op for op in loop.body.ops if not isinstance(op, (Scalar, Linear, Load))] or [loop]
    if others or not isinstance(branch, If) or branch.blocks[1].ops or any(op.repeats for op in branch.walk()):
        return None
    return None if any(x.type.is_array for x in (*loop.results, *branch.results)) else branch


class _Plan:
    """The `tests` are what every iteration needs. Only the branch needs the `work`, and the values that are `kept`."""

    def __init__(self, loop: Loop, branch: If) -> None:
        self.loop, self.branch, self.around = loop, branch, [op for op in loop.body.ops if op is not branch]
        self.working = [each for each in loop.carried() if each[2].op is branch]
        self.testing = [each for each in loop.carried() if each[2].op is not branch]
        edges = [(op.result, arg) for op in self.around for arg in op.args]
        needed = reach([branch.args[0], *(following for _, _, following, _ in self.testing)], edges)
        self.tests = [op for op in self.around if op.result in needed]
        self.inner = [*(op for op in self.around if op.result not in needed), *branch.body.walk()]
        operands = [*(x for op in self.inner for x in op.operands()), *branch.body.yields]
        self.used = dict.fromkeys(summands(operands))
        self.kept = [x for x in self.used if x.op in self.tests]
        # An index is quicker to compute again than to keep.
        self.work = [op for op in self.around if op in self.inner or isinstance(op, Linear) and op.result in operands]

    def pays(self) -> bool:
        cost = sum(PRIMITIVES[op.name].cost for op in self.tests if isinstance(op, Scalar))
        is_scattered = any(isinstance(op, Access) and _is_scattered(op, self.loop) for op in self.inner)
        return cost >= CHEAPEST_TEST and is_scattered and len(self.kept) <= MOST_KEPT

    def is_sound(self, memory: Memory, uses: Users) -> bool:
        """Whether the tests do not depend on the work, and what the work carries changes only in the branch."""
        loop, branch = self.loop, self.branch
        if any(memory.reads(op) & memory.writes(branch) for op in self.around):
            return False
        for k, (_, param, following, _) in enumerate(loop.carried()):
            if following.op is branch:
                if branch.blocks[1].yields[branch.results.index(following)] is not param:
                    return False
            elif reduction(loop, k, uses) is None or param in self.used:
                return False
        worked = {*branch.results, *(param for _, param, _, _ in self.working)}
        tested = [branch.args[0], *(following for _, _, following, _ in self.testing)]
        return worked.isdisjoint([*tested, *(arg for op in self.around for arg in op.args)])


def _is_scattered(access: Access, loop: Loop) -> bool:
    """Whether consecutive iterations touch neither one element nor neighbours."""
    *others, last = [affine(index) for index in access.indices] or [affine(0)]
    forms = [*others, last - affine(loop.index) if last.coefficient(loop.index) else last]
    return any(loop.body.defines(atom) for form in forms for atom in form.atoms)


class _Sieve(Rewriter):
    def __init__(self, plans: dict[Op, _Plan]) -> None:
        super().__init__()
        self.plans = plans

    def visit(self, op: Op) -> None:
        if op in self.plans:
            self._in_strips(self.plans[op])
        else:
            super().visit(op)

    def _in_strips(self, plan: _Plan) -> None:
        b, loop, branch = self.b, plan.loop, plan.branch
        start, stop = affine(self[loop.start]), affine(self[loop.stop])
        homes = {x: b.alloc([STRIP], x.type.dtype) for x in plan.kept}
        passes, hits = b.alloc([STRIP], BOOL.dtype), b.alloc([STRIP], INT.dtype)
        passes.name, hits.name = "passes", "hits"
        for value, home in homes.items():
            home.name = f"{value.name}_strip" if value.name else ""

        def one_strip(strip: Value, totals: list[Value]) -> Sequence[Value]:
            first = start + affine(strip) * STRIP
            width = b.apply("min", b.linear(stop - first), constant(STRIP))
            strip.name = "strip"
            width.offer_name("width")

            def iterate(lane: Value, carried: Sequence[Sequence[Value]], totals: list[Value], ops: list[Op]) -> None:
                lane.name = "lane"
                self.bind([loop.index, *(each[1] for each in carried)], [b.linear(first + affine(lane)), *totals])
                for op in ops:
                    self.step(op)

            def test(lane: Value, totals: list[Value]) -> Sequence[Value]:
                iterate(lane, plan.testing, totals, plan.tests)
                for value, home in (*homes.items(), (branch.args[0], passes)):
                    b.store(home, [lane], self[value])
                return self.all(following for _, _, following, _ in plan.testing)

            def note(lane: Value, counts: list[Value]) -> Sequence[Value]:
                lane.name = "lane"
                b.store(hits, counts, lane)
                return [b.apply("add", counts[0], b.cast(b.load(passes, [lane]), INT))]

            def work(hit: Value, totals: list[Value]) -> Sequence[Value]:
                hit.name, lane = "hit", b.load(hits, [hit])
                self.bind(homes, [b.load(home, [lane]) for home in homes.values()])
                iterate(lane, plan.working, totals, plan.work)
                self.bind(branch.results, self.block(branch.body))
                return self.all(following for _, _, following, _ in plan.working)

            tested = b.loop(0, width, totals[: len(plan.testing)], test)
            b.site = branch.site
            [count] = b.loop(0, width, [Carry(ZERO, INT, "count")], note)
            return [*tested, *b.loop(0, count, totals[len(plan.testing) :], work)]

        strips = b.apply("floordiv", b.linear(stop - start + STRIP - 1), constant(STRIP))
        totals = [self.carry(first, param) for first, param, _, _ in plan.testing + plan.working]
        self.bind([end for *_, end in plan.testing + plan.working], b.loop(0, strips, totals, one_strip))

"""Turns shuffles and votes into exchanges through shared memory, with a barrier on either side.

Works on the code of one thread, and leaves no Warp or Count. The lanes that take part in an operation are those of its
mask that come to the same place. Any other is taken to have ended, and a check refuses it if it turns up later. CUDA
leaves undefined what a shuffle reads from such a lane: here that is NaN, in its derivative too, or the integer 0.
"""

import math
from typing import Any

from adjoin.compiler.base.errors import Located
from adjoin.compiler.ir.affine import Affine, affine, comparison
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.cooperation import ALL_LANES, MOST_THREADS, WARP_SIZE, Count, Rendezvous, Warp
from adjoin.compiler.ir.flow import reach
from adjoin.compiler.ir.nodes import (
    ONE,
    TRUE,
    ZERO,
    Alloc,
    Barrier,
    Const,
    If,
    Load,
    Loop,
    Op,
    Value,
    applied,
    constant,
    filler,
)
from adjoin.compiler.ir.types import BOOL, INT
from adjoin.compiler.parallel.thread_code import ThreadCode, ThreadRewriter, declare_shared, rank_in_block, steering
from adjoin.runtime.errors import AdjoinError

LANES = constant(WARP_SIZE)
STRAY = "a lane comes to this warp operation after the mask of another named it in vain"
STRAY_CURE = "Have all the lanes of a mask call the operation on the same line, in the same iteration."
UNNAMED = "a lane calls this warp operation with a mask that does not name it"


def lower_warps(b: Builder, code: ThreadCode) -> ThreadCode:
    return _Exchanges(b, code).rewritten() if code.has(Warp, Count) else code


def _divergent(code: ThreadCode) -> set[Op]:
    """The warp operations that only some lanes of a warp may come to."""
    (x, *others), size = code.thread_index, code.size
    are_rows_whole = isinstance(size[0], Const) and size[0].value % WARP_SIZE == 0
    x_tells_lane = are_rows_whole or all(extent is ONE for extent in size[1:])

    def is_lane_plus_warps(form: Affine) -> bool:
        rest = form - affine(x)
        return x_tells_lane and all(n % WARP_SIZE == 0 for n in (rest.offset, *(factor for _, factor in rest.terms)))

    def sources(value: Value, op: Op) -> list[Value]:
        """Such as `tid // 32` and `tid < 32` are the same for a whole warp."""
        forms = [form, -form - 1] if (form := comparison(value)) is not None else []
        if (pair := applied(value, "floordiv", "rshift")) and value.type is INT and isinstance(pair[1], Const):
            divisor = pair[1].value if applied(value, "floordiv") else 2 ** min(pair[1].value, 63)
            forms = [affine(pair[0])] if divisor > 0 and divisor % WARP_SIZE == 0 else []
        if (found := next(filter(is_lane_plus_warps, forms), None)) is not None:
            return (found - affine(x)).atoms
        return op.args[:1] if isinstance(op, Warp) and op.name != "shuffle" else op.operands()

    seeds, edges = [x, *([] if are_rows_whole else others)], list[tuple[Value, Value]]()
    for op in code.body.walk():
        if isinstance(op, Loop):
            edges += [(each, target) for each in steering(op) for target in (*op.body.params, *op.results)]
            for initial, param, following, result in op.carried():
                edges += [(initial, param), (following, param), (param, result)]
        elif isinstance(op, If):
            edges += [(op.args[0], result) for result in op.results]
            edges += [pair for arm in op.blocks for pair in zip(arm.yields, op.results)]
        elif isinstance(op, Alloc):
            seeds.append(op.result)
        elif not isinstance(op, Count):
            edges += [(source, result) for result in op.results for source in sources(result, op)]
    varying = reach([*seeds, *(op.result for op in code.body.walk() if _may_differ(code, op))], edges)
    return {
        op
        for op in code.body.walk()
        if isinstance(op, Warp) and any(not varying.isdisjoint(steering(owner)) for owner in code.owners(op))
    }


def _may_differ(code: ThreadCode, op: Op) -> bool:
    """Lanes that read one element may find different numbers there, if the kernel changes it."""
    return isinstance(op, Load) and code.may_change(code.body.ops, op)


class _Exchanges(ThreadRewriter):
    def __init__(self, b: Builder, code: ThreadCode) -> None:
        super().__init__(b, code)
        self.divergent = _divergent(code)
        self.may_miss = any(isinstance(op, Warp) and op.name != "active" for op in self.divergent)
        self.slots: dict[Any, Value] = {}

    def prologue(self) -> None:
        b, code = self.b, self.code
        self.rank, self.count = rank_in_block(b, self.all(code.thread_index), code.size), b.product(code.size)
        self.warp = b.apply("floordiv", self.rank, LANES)
        self.first = b.apply("mul", self.warp, LANES)
        self.lane = b.apply("sub", self.rank, self.first)
        self.warps = math.ceil((self.count.value if isinstance(self.count, Const) else MOST_THREADS) / WARP_SIZE)
        names = {op.name for op in code.body.walk() if isinstance(op, Warp)}
        wanted = [
            ("present", bool(self.divergent), self.warps, self.warp),
            ("votes", "ballot" in names, self.warps, self.warp),
            ("missed", self.may_miss, self.warps * WARP_SIZE, self.rank),
            ("count", code.has(Count), 1, ZERO),
        ]
        self.tallies: dict[str, Value] = {}  # these are zero between operations
        for name, is_needed, length, place in wanted:
            if is_needed:
                type = BOOL if name == "missed" else INT
                self.tallies[name] = declare_shared(self.body, [constant(length)], type.dtype, name)
                b.store(self.tallies[name], [place], filler(type))
        if self.tallies:
            b.add(Barrier(), [])

    def visit(self, op: Op) -> None:
        if isinstance(op, Warp):
            self._warp(op)
        elif isinstance(op, Count):
            self._count(op)
        else:
            super().visit(op)

    def _count(self, op: Count) -> None:
        b, total, one = self.b, self.tallies["count"], self.b.cast(self[op.args[0]], INT)
        b.store(total, [0], one, add=True)
        b.add(Barrier(), [])
        self.bind(op.results, [b.load(total, [0])])
        b.add(Barrier(), [])
        b.store(total, [0], b.apply("neg", one), add=True)

    def _warp(self, op: Warp) -> None:
        b, (mask, *args) = self.b, self.all(op.args)
        bit = b.apply("lshift", ONE, self.lane)
        terms = {"present": bit} if op in self.divergent else {}
        if op.name == "ballot":
            terms["votes"] = b.apply("select", args[0], bit, ZERO)
        if op.name != "active":
            self._check_arrival(mask)
        for name, term in terms.items():
            b.store(self.tallies[name], [self.warp], term, add=True)
        if op.name == "shuffle":
            b.store(self._slots(args[0]), [self.rank], args[0])
        b.add(Rendezvous(), [])
        if op.name == "sync" and not terms:
            return
        existing = self._existing()
        present = b.load(self.tallies["present"], [self.warp]) if op in self.divergent else existing
        if op in self.divergent and op.name != "active":
            self._note_missed(b.apply("bitand", mask, b.apply("sub", existing, present)))
        if op.name == "shuffle":
            self.bind(op.results, [self._read(self._slots(args[0]), args[1], b.apply("bitand", mask, present))])
        elif op.name == "ballot":
            self.bind(op.results, [b.apply("bitand", mask, b.load(self.tallies["votes"], [self.warp]))])
        elif op.name == "active":
            self.bind(op.results, [present])
        b.add(Rendezvous(), [])
        for name, term in terms.items():
            b.store(self.tallies[name], [self.warp], b.apply("neg", term), add=True)

    def _slots(self, value: Value) -> Value:
        if value.type not in self.slots:
            length = constant(self.warps * WARP_SIZE)
            self.slots[value.type] = declare_shared(self.body, [length], value.type.dtype, "shuffled")
        return self.slots[value.type]

    def _names(self, mask: Value, lane: Value) -> Value:
        b = self.b
        return TRUE if mask is ALL_LANES else b.apply("ne", b.apply("bitand", b.apply("rshift", mask, lane), ONE), ZERO)

    def _existing(self) -> Value:
        """The last warp of a block may be short."""
        b = self.b
        if isinstance(self.count, Const) and self.count.value % WARP_SIZE == 0:
            return ALL_LANES
        lanes = b.apply("min", b.apply("sub", self.count, self.first), LANES)
        return b.apply("sub", b.apply("lshift", ONE, lanes), ONE)

    def _check_arrival(self, mask: Value) -> None:
        b = self.b
        b.check([b.apply("not", self._names(mask, self.lane))], AdjoinError, Located(b.site, UNNAMED, ""))
        if self.may_miss:
            b.check([b.load(self.tallies["missed"], [self.rank])], AdjoinError, Located(b.site, STRAY, STRAY_CURE))

    def _note_missed(self, missing: Value) -> None:
        b = self.b

        def note(lane: Value, _: list[Value]) -> list[Value]:
            with b.where(self._names(missing, lane)):
                b.store(self.tallies["missed"], [b.apply("add", self.first, lane)], TRUE)
            return []

        with b.where(b.apply("ne", missing, ZERO)):
            b.loop(0, LANES, [], note)

    def _read(self, slots: Value, lane: Value, members: Value) -> Value:
        b, type = self.b, slots.type.element
        is_defined = self._names(members, lane)
        found = b.load(slots, [b.apply("add", self.first, b.apply("select", is_defined, lane, self.lane))])
        if not type.inexact:
            return b.apply("select", is_defined, found, filler(type))
        return b.apply("mul", found, b.apply("select", is_defined, constant(1, type), constant(math.nan, type)))

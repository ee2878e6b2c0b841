"""Which values need a derivative: those that depend on the chosen inputs and that the results depend on.

Arrays are judged by family: all the buffers that one reference may name stand or fall together, so a constant
array that may be swapped with an active one gets a shadow too.
"""

from collections.abc import Iterable

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.derive.encodings import refuse_decoded
from adjoin.compiler.ir.contents import origin
from adjoin.compiler.ir.flow import flows, reach
from adjoin.compiler.ir.nodes import Call, Const, Function, Load, Map, Op, Scalar, Store, Value
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.subroutines import Invoke


class Families:
    def __init__(self, function: Function) -> None:
        self._leaders: dict[Value, Value] = {}
        self.shared = set[Value]()  # references that control flow hands on, or that it makes
        for source, target in flows(function):
            if target.type.is_array and not isinstance(source, Const):
                self._leaders[self.node(source)] = self.node(target)
                self.shared.update((origin(source), target))

    def node(self, value: Value) -> Value:
        """One reference for all of a family. A scalar stands for itself."""
        if value.type.is_array:
            value = origin(value)
            while (leader := self._leaders.get(value, value)) is not value:
                value = leader
        return value


class Dependences(Families):
    """`edges` lead from each real number, or family of arrays, to those that are computed from it."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        edges = [(source, target) for source, target in flows(function) if not target.type.is_array]
        self.calls: list[Call] = []  # of code that the compiler does not see
        for op in function.body.walk():
            if isinstance(op, Scalar):
                edges += [(arg, op.result) for arg, partial in zip(op.args, PRIMITIVES[op.name].partials) if partial]
            elif isinstance(op, Load):
                edges.append((op.array, op.result))
            elif isinstance(op, Store):
                edges.append((op.value, op.array))
            elif isinstance(op, Map):
                edges.append((op.body.yields[0], op.result))
            elif isinstance(op, Invoke):
                assert not op.callee.is_finished, "no transform may follow"
                values = [*op.args, *op.results]
                edges += [(values[source], values[target]) for source, target in op.callee.summary.depends]
            elif isinstance(op, Call):
                edges += [(source, target) for source in op.inputs for target in (*op.filled, *op.results)]
                self.calls.append(op)
        self.kept = _recalled(function, self.calls)
        edges += [(x, y) for one, other in self.kept for x in one.inputs for y in (*other.filled, *other.results)]
        self.edges = [(self.node(a), self.node(b)) for a, b in edges if a.type.inexact and b.type.inexact]


class Activity(Dependences):
    """`value in activity` tells whether a scalar, or the memory behind a reference, is active.

    It refuses a derivative that would pass through a call that has none, unless there are no `outputs`.
    """

    def __init__(self, function: Function, inputs: Iterable[Value], outputs: Iterable[Value] | None) -> None:
        super().__init__(function)
        edges, calls, kept = self.edges, self.calls, self.kept
        linked = [call for call in calls if call.callee.linked]
        received, sent = [x for call in linked for x in call.filled], [x for call in linked for x in call.inputs]
        self._varied = varied = reach(map(self.node, [*inputs, *(x for x in received if x.type.inexact)]), edges)
        useful = reach(map(self.node, [*(outputs or ()), *sent]), [(b, a) for a, b in edges])
        self._active = {value for value in varied & useful if value.type.inexact}
        if outputs is None:
            return
        for one, other in kept:
            if one is not other and any(x in self for x in one.inputs) and any(y in self for y in other.results):
                foreign, where = one.callee.foreign, other.site.short if other.site else "another line"
                assert foreign is not None
                reason = f"{foreign.why}, and differentiated data that goes in here may come back at {where}"
                raise refusal(foreign.site or one.site, reason, foreign.cure)
        for call in calls:
            foreign = call.callee.foreign
            if foreign and (self.touches(call) or foreign.writes and any(self.node(x) in varied for x in call.inputs)):
                reason = foreign.why if foreign.site else f"{foreign.why}, and differentiated data passes through it"
                raise refusal(foreign.site or call.site, reason, foreign.cure)
            if call.callee.vjp is None and self.touches(call):
                raise refusal(call.site, f"{call.callee.name} has no derivative, and the result depends on it")
        refuse_decoded(function, self.node, varied, useful)

    def __contains__(self, value: Value) -> bool:
        return self.node(value) in self._active

    def varies(self, value: Value) -> bool:
        """Whether it depends on the chosen inputs, whatever becomes of it."""
        return value.type.inexact and self.node(value) in self._varied

    def positions(self, values: Iterable[Value]) -> tuple[int, ...]:
        """Of those that are active."""
        return tuple(k for k, value in enumerate(values) if value in self)

    def touches(self, call: Call) -> bool:
        """Whether a derivative flows through the call."""
        if call.callee.linked:
            return True
        if isinstance(call, Invoke):  # even to write a constant is to clear a shadow
            return any(arg in self for arg in (*call.filled, *call.results))
        return any(arg in self for arg in call.inputs) and any(arg in self for arg in (*call.filled, *call.results))


def _recalled(function: Function, calls: list[Call]) -> list[tuple[Call, Call]]:
    """The pairs of calls of the interpreter of which the second may hand back what the first was given."""
    foreign = [(call, call.callee.foreign) for call in calls if call.callee.foreign]
    position = {op: k for k, op in enumerate(function.body.walk())} if foreign else {}

    def earliest(op: Op) -> int:
        owners = (block.owner for block in op.block.outward())
        return min(position[each] for each in (op, *owners) if each is op or each and each.repeats)

    keepers, readers = ([call for call, x in foreign if getattr(x, flag)] for flag in ("keeps", "recalls"))
    return [(one, other) for one in keepers for other in readers if position[other] > earliest(one)]

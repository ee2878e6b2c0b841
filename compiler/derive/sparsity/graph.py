"""Writes the IR that fills a graph of `runtime.sparsity.patterns`, and that reads and writes arrays of its nodes."""

from collections.abc import Callable, Sequence

from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import TRUE, ZERO, Call, Callee, Value, View, filler
from adjoin.compiler.ir.types import BOOL, INT, Type, array_type

GRAPH = array_type(INT.dtype, 2)
Place = Sequence[Value | None]  # None stands for every index of its axis
CHANGES = {name: Callee(f"patterns.{name}", effects=True) for name in ("union", "fresh", "widen", "product")}
HAS, NEAREST = Callee("patterns.has"), Callee("patterns.nearest")


class Graph:
    def __init__(self, b: Builder) -> None:
        self.b, self.table = b, b.param(GRAPH, "graph")

    def _change(self, name: str, args: Sequence[Value], types: Sequence[Type] = ()) -> list[Value]:
        return self.b.add(Call(CHANGES[name], 1), [*args, self.table], types).results

    def union(self, *nodes: Value) -> Value:
        total, *others = [node for node in dict.fromkeys(nodes) if node is not ZERO] or [ZERO]
        for node in others:
            [total] = self._change("union", [total, node], [INT])
        return total

    def fresh(self, first: Value = ZERO) -> Value:
        [node] = self._change("fresh", [], [INT])
        self.widen(node, first)
        return node

    def widen(self, node: Value, more: Value) -> None:
        if more is not ZERO and more is not node:
            self._change("widen", [node, more])

    def product(self, first: Value, second: Value) -> None:
        if first is not ZERO and second is not ZERO:
            self._change("product", [first, second])

    # Arrays. The tests of indices are calls, since the Builder's facts rest on branches and checks that are left out.

    def nearest(self, extent: Value, index: Value) -> Value:
        return self.b.add(Call(NEAREST), [extent, index], [INT]).result

    def if_inside(
        self, array: Value, place: Place, run: Callable[[], Sequence[Value]], *otherwise: Value
    ) -> list[Value]:
        b, inside = self.b, TRUE
        for extent, index in zip(array.shape, place):
            if index is not None:
                inside = b.apply("and", inside, b.add(Call(HAS), [extent, index], [BOOL]).result)  # type: ignore[assignment]
        return b.branch(inside, run, lambda: otherwise)

    def load(self, array: Value, index: Sequence[Value]) -> Value:
        return self.if_inside(array, index, lambda: [self.b.load(array, index)], filler(array.type.element))[0]

    def each(self, array: Value, place: Place, run: Callable[[list[Value]], object]) -> None:
        """Runs for every index that the place may be."""

        def visit(free: list[Value]) -> None:
            indices = iter(free)
            run([next(indices) if index is None else index for index in place])

        def nest() -> list[Value]:
            self.b.nest([extent for extent, index in zip(array.shape, place) if index is None], visit, parallel=False)
            return []

        self.if_inside(array, place, nest)

    def gathered(self, array: Value, place: Place) -> Value:
        """The union of the nodes there."""
        b = self.b

        def level(index: list[Value], total: Value) -> Value:
            if (axis := len(index)) == len(place):
                return self.union(total, b.load(array, index))
            if (own := place[axis]) is not None:
                return level([*index, own], total)
            return b.loop(0, array.shape[axis], [total], lambda i, so_far: [level([*index, i], so_far[0])])[0]

        return self.if_inside(array, place, lambda: [level([], ZERO)], ZERO)[0]

    def array(self, shape: Sequence[Value], node: Callable[[list[Value]], Value]) -> Value:
        made = self.b.alloc(shape, INT.dtype)
        self.b.nest(shape, lambda index: self.b.store(made, index, node(index)), parallel=False)
        return made

    def view_arguments(self, op: View, args: list[Value]) -> list[Value]:
        """With an index in range for each axis that the view drops."""
        for axis, extent in enumerate(args[0].shape):
            if not any(move[axis] for move in op.moves):
                args[1 + axis] = self.nearest(extent, args[1 + axis])
        return args

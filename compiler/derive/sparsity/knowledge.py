"""What of a run is *known* from shapes and integer inputs alone, and so is the same wherever the real numbers are.

Assumes a function with no Map, no subroutine and no stack. Arrays are judged by family. A branch or a loop that the
known values do not decide is *open*: what it hands on, or writes outside itself, is not known.
"""

from collections.abc import Collection, Iterable

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.derive.activity import Families
from adjoin.compiler.ir.flow import flows, reach, users
from adjoin.compiler.ir.nodes import (
    FOREVER,
    TIE,
    Access,
    Alloc,
    Call,
    Const,
    Dim,
    Function,
    If,
    Linear,
    Load,
    Loop,
    Op,
    Recursion,
    Reshape,
    Scalar,
    Store,
    Unbox,
    Value,
    View,
)


class Knowledge(Families):
    """`constants` has the positions of the real inputs that count as known.

    A family is *shapeless* if its extents, or which of its buffers a reference names, cannot be followed. It is
    *growing* if the order of its reads and writes cannot: an element then has all that is ever written to it.
    """

    def __init__(self, function: Function, constants: Collection[int]) -> None:
        super().__init__(function)
        self.memory, self.users, self.inputs = Memory(function), users(function), function.body.params
        self.unknown = {self.node(x) for k, x in enumerate(self.inputs) if x.type.inexact and k not in constants}
        self.shapeless, self.growing, self.open = set[Value](), set[Value](), set[Op]()
        handed_on, ops = list(flows(function)), list(function.body.walk())
        self._indexing = _indexing(ops)
        size = -1
        while size != (size := len(self.unknown) + len(self.shapeless) + len(self.growing) + len(self.open)):
            for op in ops:
                self._visit(op)
            self._lose(target for source, target in handed_on if not self.knows(source))
        # The references through which something may be written, there or further on.
        self.written = reach(
            [x for op in ops for x in ([op.array] if isinstance(op, Store) else getattr(op, "filled", ()))],
            [
                *((target, source) for source, target in handed_on),
                *((op.result, op.args[0]) for op in ops if isinstance(op, (View, Reshape))),
            ],
        )

    def knows(self, *values: Value) -> bool:
        return all(isinstance(x, Const) or self.node(x) not in self.unknown for x in values)

    def is_shapeless(self, value: Value) -> bool:
        return value.type.is_array and self.node(value) in self.shapeless

    def is_growing(self, array: Value) -> bool:
        return self.node(array) in self.growing

    def open_around(self, op: Op, array: Value | None = None) -> list[Op]:
        """The open regions that the operation is in. With an array, only those that it outlives."""
        regions = [(block, block.owner) for block in op.block.outward() if block.owner in self.open]
        buffers = () if array is None else self.memory.buffers(array)
        return [x for block, x in regions if x and (array is None or not all(map(block.defines, buffers)))]

    def counts_through(self, loop: Loop) -> bool:
        """Whether an open loop is followed for each index, as a search along an array must be."""
        return loop.stop is not FOREVER and self.knows(loop.start, loop.stop) and loop.index in self._indexing

    def _lose(self, values: Iterable[Value]) -> None:
        self.unknown.update(self.node(x) for x in values if not isinstance(x, Const))

    def _lose_shapes(self, values: Iterable[Value]) -> None:
        self._lose(values := list(values))
        self.shapeless.update(self.node(x) for x in values if x.type.is_array and not isinstance(x, Const))

    def _joined(self, values: Iterable[Value]) -> None:
        self._lose(values := list(values))
        self.growing.update(self.node(x) for x in values if x.type.is_array)

    def _write(self, op: Op, array: Value, is_known: bool) -> None:
        around = self.open_around(op, array)
        if around or not is_known:
            self._lose([array])
        if any(region.repeats for region in around):
            self._joined([array])

    def _visit(self, op: Op) -> None:
        match op:
            case Scalar() | Linear() | Load() if not self.knows(*op.args):
                self._lose(op.results)
            case Store():
                self._write(op, op.array, self.knows(*op.args))
            case Dim() if self.is_shapeless(op.args[0]) and op.args[0] not in self.inputs:
                self._lose(op.results)
            case Alloc() | View() | Reshape() | Unbox() if not self.knows(*(x for x in op.args if not x.type.is_array)):
                self._lose_shapes(op.results)
            case Unbox() if self.open_around(op):  # on a path that is never taken, the box may be none
                self._lose_shapes(op.results)
            case Call():
                self._call(op)
            case If() if not self.knows(*op.args):
                self.open.add(op)
                self._joined(op.results)
            case Loop() if not self.knows(op.start, op.stop, *op.body.yields[len(op.results) :]):
                self._loop(op)
            case Recursion() if not self.is_plain(op):
                # It is taken for one operation, so none of its own references can be followed.
                self.open.add(op)
                self._lose_shapes([*op.body.params, *op.results])

    def _call(self, op: Call) -> None:
        is_known = self.is_plain(op)
        self._lose(() if is_known else op.results)
        for array in op.filled:
            self._write(op, array, is_known)

    def _loop(self, op: Loop) -> None:
        self.open.add(op)
        self._joined(op.body.params[1:] if self.counts_through(op) else op.body.params)
        for initial, param, _, _ in op.carried():
            is_read = any(not isinstance(use, Dim) or self.users.get(use.result) for use in self.users.get(param, ()))
            if param.type.is_array and isinstance(initial, Const) and (is_read or self.counts_through(op)):
                self._lose_shapes([param])

    def is_plain(self, op: Call | Recursion) -> bool:
        """Whether it can run as it is."""
        if self.open_around(op):
            return False
        if isinstance(op, Call):
            is_pure = not (op.callee.effects or op.callee.foreign or op.callee.message or op.callee.name == TIE)
            return is_pure and self.knows(*op.args)
        inner = list(op.walk())
        calls = all(self.is_plain(each) for each in inner if isinstance(each, Call))
        return calls and self.knows(*(x for each in inner for x in (*each.operands(), *each.results)))


def _indexing(ops: list[Op]) -> set[Value]:
    """The values that an index is computed from."""
    indices = [index for op in ops if isinstance(op, Access) for index in op.indices]
    indices += [index for op in ops if isinstance(op, View) for index in op.origin]
    simple = (op for op in ops if isinstance(op, (Scalar, Linear, Load)) and op.result.type.is_integer)
    return reach(indices, [(op.result, arg) for op in simple for arg in op.args])

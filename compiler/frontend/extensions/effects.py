"""What the function of an inner derivative does to the variables, objects and arrays that it captures.

That function is made apart from the code around it, so the changed values leave it as further results, and are written
once it has run. Its arguments stay as they were.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.state.templates import Hole
from adjoin.compiler.frontend.state.tracer import State, Tracer
from adjoin.compiler.frontend.state.values import (
    Array,
    Cell,
    Choice,
    Closure,
    Frame,
    Key,
    Maybe,
    Number,
    Object,
    Vector,
    assemble,
    kind_of,
    parts,
    same,
)
from adjoin.compiler.ir.contents import origin
from adjoin.compiler.ir.nodes import Block, Value

BOOKKEEPING = Key.COUNT, Key.FROZEN, Key.KEPT


class Effects:
    """Made at the end of the function's `block`, whose results it adds to. `before` is the state at its start."""

    def __init__(self, t: Tracer, block: Block, before: State, arguments: Any) -> None:
        self.t, self.block, self.before, self.after = t, block, before, t.state
        self.protected = set[Object | Value]()  # the arguments' objects and memory
        self._protect(arguments)
        self.changes = [
            (owner, key, value)
            for owner, contents in self.after.items()
            if self._is_old(owner) and owner not in self.protected
            for key, value in contents.items()
            if key not in BOOKKEEPING and not same(value, t.peek(owner, key, before))
        ]
        self.positions: dict[Value, int] = {}
        self.arrays: dict[Value, int] = {}  # where the final contents of each written array are among the results
        made = dict[Object, Any]()
        for _, _, value in self.changes:
            self._moved(value, self._export, lambda thing, _: thing, made)

    def _is_old(self, thing: Object) -> bool:
        return thing in self.before or thing.origin is not None

    def _protect(self, value: Any) -> None:
        inner: Sequence[Any] = ()
        if isinstance(value, Array):
            self.protected.add(origin(value.ir))
        elif isinstance(value, Vector):
            self.protected.update(map(origin, value.columns))
        elif isinstance(value, (Maybe, Choice)):
            inner = value.options if isinstance(value, Choice) else [value.value]
        elif isinstance(value, Object):
            if value not in self.protected and not isinstance(value, Frame):
                self.protected.add(value)
                inner = [*self.t.inputs.read_so_far(value), *self.before.get(value, {}).values()]
        elif not isinstance(value, Closure) and (found := parts(value)) is not None:
            inner = found[1]
        for each in inner:
            self._protect(each)

    def _export(self, value: Value) -> Value:
        if value.block.depth < self.block.depth or value in self.positions:
            return value
        if value.type.is_array and origin(value).block.depth < self.block.depth:
            raise _refusal("a view of an array from outside it")
        self.positions[value] = len(self.block.yields)
        self.block.yields.append(value)
        return value

    def _moved(
        self,
        value: Any,
        move: Callable[[Value], Value],
        make: Callable[[Object, dict[Hashable, Any]], Object],
        made: dict[Object, Any],
    ) -> Any:
        """The value, with `move` of each part of the IR in it, and `make` of each new object and its entries."""

        def moved(inner: Any) -> Any:
            return self._moved(inner, move, make, made)

        if isinstance(value, (Number, Array)):
            return replace(value, ir=move(value.ir))
        if isinstance(value, Maybe):
            return Maybe(move(value.present), moved(value.value), value.absent)
        if isinstance(value, Choice):
            return Choice(move(value.index), moved(value.options))
        if isinstance(value, Vector) and isinstance(value.element, Hole) and not value.element.type.is_array:
            return Vector(value.element, move(value.length), tuple(map(move, value.columns)))
        if isinstance(value, Object) and not self._is_old(value):
            if isinstance(value, Frame) or value.copy or made.get(value, value) is None:
                raise _refusal(kind_of(value))
            if value not in made:
                made[value] = None
                made[value] = make(value, {key: moved(each) for key, each in self.after[value].items()})
            return made[value]
        if isinstance(value, (Vector, Cell)):
            raise _refusal("a structure whose form is known only at run time")
        found = parts(value)
        return value if found is None else assemble(found[0], [moved(each) for each in found[1]])

    def apply(self, results: Sequence[Value]) -> None:
        """`results` are the function's, where it has been inlined."""
        t, made = self.t, dict[Object, Any]()

        def move(value: Value) -> Value:
            return results[self.positions[value]] if value in self.positions else value

        for array, position in self.arrays.items():
            t.b.assign(array, results[position])
        for owner, key, value in self.changes:
            t.write(owner, key, self._moved(value, move, lambda thing, entries: t.new(thing.cls, entries), made))


def _refusal(what: str) -> Unsupported:
    reason = f"the function of this derivative leaves {what} in something that it has captured"
    return Unsupported(reason, "Return that instead, with aux=True.")

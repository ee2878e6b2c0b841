"""Lists whose length is known only at run time, kept in arrays that are replaced by larger ones as they fill."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.state import array_classes, merge
from adjoin.compiler.frontend.state.templates import EMPTY, Clash, Column, Template, column_type, holes
from adjoin.compiler.frontend.state.values import Items, Vector
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Index
from adjoin.compiler.ir.nodes import ZERO, Box, Const, Label, Unbox, Value
from adjoin.compiler.ir.types import INT, Type, array_type

if TYPE_CHECKING:
    from adjoin.compiler.frontend.state.tracer import State, Tracer


@dataclass(frozen=True)
class TwoEnded(Vector):
    """A deque that grows to the left as well. Its columns are views of the `whole` arrays, from `front` on."""

    front: Value
    whole: tuple[Value, ...]


def _merger(t: Tracer) -> merge.Merger:
    """Nothing that varies lasts in a list: each element has its own."""
    return merge.Merger(t, -1, 0)


def element_template(t: Tracer, lists: Sequence[Items | Vector], state: State) -> Template:
    merger, template = _merger(t), EMPTY
    for items in lists:
        for item in items if isinstance(items, Items) else [merger.sample(items.element, state)]:
            template = merger.widen(template, item, state)  # type: ignore[assignment]
    if isinstance(template, Clash):
        reason = "a list whose length is known only at run time holds values of different kinds"
        raise Unsupported(f"{reason}: {template.conflict.reason}", "", template.conflict.places)
    return template


def _label(t: Tracer, type: Type) -> Label:
    return t.boxes.setdefault(array_type(type.dtype, type.rank or 0), Label("list"))


def get(t: Tracer, vector: Vector, index: Index, state: State | None = None) -> Any:
    b, values = t.b, list[Value]()
    for hole, column in zip(holes(vector.element), vector.columns):
        value = b.load(column, [index])
        if hole.type.is_array:
            # One label serves every list of such arrays, so the type must fit them all.
            strided = array_type(hole.type.dtype, hole.type.rank or 0, False)
            value = b.measure(b.add(Unbox(_label(t, hole.type)), [value], [strided]).result)
            value = b.reshape(value, value.shape) if hole.type.contiguous else value
        values.append(value)
    return _merger(t).build(vector.element, iter(values), t.state if state is None else state)


def put(t: Tracer, vector: Vector, index: Index, item: Any, state: State | None = None) -> None:
    """The item must fit the vector's template."""
    array_classes.note_kept(t, item)
    for column, value in zip(
        vector.columns, _merger(t).flatten(vector.element, item, t.state if state is None else state)
    ):
        if value.type.is_array:
            if isinstance(value, Const):  # an option that this item is not: its box must be like the others
                value = t.b.alloc([0] * (value.type.rank or 0), value.type.dtype)
            value = t.b.add(Box(_label(t, value.type)), [value], [INT]).result
        t.b.store(column, [index], value)


def converted(t: Tracer, items: Items | Vector, element: Template, state: State) -> Vector:
    if isinstance(items, Vector) and items.element == element:
        return items
    length = items.length if isinstance(items, Vector) else t.b.linear(len(items))
    vector = Vector(element, length, tuple(t.b.alloc([length], column_type(hole).dtype) for hole in holes(element)))
    if isinstance(items, Items):
        for position, item in enumerate(items):
            put(t, vector, position, item, state)
    else:
        scratch = dict(state)
        t.b.nest([length], lambda index: put(t, vector, index[0], get(t, items, index[0], scratch), scratch))
    return vector


def fitting(t: Tracer, items: Items | Vector, *more: Any) -> Vector:
    """The same list as a Vector that `more` can be put in."""
    return converted(t, items, element_template(t, [items, Items(more)], dict(t.state)), t.state)


def _from(t: Tracer, columns: Sequence[Value], start: Value | int) -> tuple[Value, ...]:
    return tuple(t.b.view(each, [start], [affine(each.shape[0]) - affine(start)], [[1]]) for each in columns)


def _two_ended(t: Tracer, element: Template, length: Value, front: Value, whole: Sequence[Value]) -> TwoEnded:
    return TwoEnded(element, length, _from(t, whole, front), front, tuple(whole))


def _ends(vector: Vector) -> tuple[Value, tuple[Value, ...]]:
    return (vector.front, vector.whole) if isinstance(vector, TwoEnded) else (ZERO, vector.columns)


def flatten(t: Tracer, template: Column, items: Items | Vector, state: State) -> list[Value]:
    """A value for each of the template's holes."""
    vector = converted(t, items, template.element, state)
    front, whole = _ends(vector)
    return [vector.length, front, *whole] if template.two_ended else [vector.length, *vector.columns]


def build(t: Tracer, template: Column, values: Iterator[Value]) -> Vector:
    length, front = next(values), next(values) if template.two_ended else None
    whole = tuple(next(values) for _ in holes(template.element))
    if front is None:
        return Vector(template.element, length, whole)
    if length.block.parent is None and length.block.depth > 0:  # a sample, whose values are defined nowhere
        return TwoEnded(template.element, length, whole, front, whole)
    return _two_ended(t, template.element, length, front, whole)


def without_first(t: Tracer, vector: Vector) -> Vector:
    """Nothing moves: the columns start one later."""
    length = t.b.linear(affine(vector.length) - 1)
    if isinstance(vector, TwoEnded):
        return _two_ended(t, vector.element, length, t.b.linear(affine(vector.front) + 1), vector.whole)
    return Vector(vector.element, length, _from(t, vector.columns, 1))


def without_last(t: Tracer, vector: Vector) -> Vector:
    return replace(vector, length=t.b.linear(affine(vector.length) - 1))


def append_at(t: Tracer, vector: Vector, item: Any, left: bool) -> Vector:
    """If that end has no room, the items move to the middle of arrays that are three times their number."""
    b, vector = t.b, fitting(t, vector, item)
    length, (front, whole) = vector.length, _ends(vector)

    def centred() -> list[Value]:
        start = affine(length) + 4
        larger = [b.alloc([affine(length) * 3 + 8], column.type.dtype) for column in whole]
        for new, old in zip(larger, vector.columns):
            b.nest([length], lambda index: b.store(new, [start + affine(index[0])], b.load(old, index)))
        return [b.linear(start), *larger]

    if not whole:
        return replace(vector, length=b.linear(affine(length) + 1))
    full = b.apply("le", front, ZERO) if left else b.apply("ge", length, vector.columns[0].shape[0])
    start, *roomy = b.branch(full, centred, lambda: [front, *whole])
    longer = _two_ended(t, vector.element, b.linear(affine(length) + 1), b.linear(affine(start) - int(left)), roomy)
    put(t, longer, ZERO if left else length, item)
    return longer


def append(t: Tracer, vector: Vector, item: Any) -> Vector:
    if isinstance(vector, TwoEnded):
        return append_at(t, vector, item, left=False)
    b, vector = t.b, fitting(t, vector, item)
    length, columns = vector.length, vector.columns

    def grown() -> list[Value]:
        larger = [b.alloc([affine(length) * 2 + 8], column.type.dtype) for column in columns]
        for new, old in zip(larger, columns):
            b.nest([length], lambda index: b.store(new, index, b.load(old, index)))
        return larger

    if columns:
        room = columns[0].shape[0]
        full = known if isinstance(known := b.apply("ge", length, room), Const) else b.apply("full", length, room)
        columns = tuple(b.branch(full, grown, lambda: columns))
    vector = Vector(vector.element, b.linear(affine(length) + 1), columns)
    put(t, vector, length, item)
    return vector

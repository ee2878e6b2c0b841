"""Where paths meet, abstract values are widened to a template, flattened to IR values, and built again from those.

Objects that were there before the paths parted keep their identity. Others become copies, and the tracer makes sure
that no write can tell a copy from what it stands for. Values that cannot be merged are refused only if they are read.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from adjoin.compiler.frontend.state import dynamic_lists, integers, object_ids, widening
from adjoin.compiler.frontend.state.numba_frames import in_numba
from adjoin.compiler.frontend.state.templates import (
    EMPTY,
    Among,
    Clash,
    Column,
    Copy,
    Empty,
    Fixed,
    Group,
    Hole,
    Option,
    Template,
    holes,
)
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    UNUSED,
    Array,
    Bound,
    Cell,
    Choice,
    Closure,
    Conflict,
    Frame,
    Items,
    Key,
    Maybe,
    Number,
    Object,
    Text,
    Vector,
    assemble,
    is_number,
    is_static,
    is_weak,
    kind_of,
    parts,
    promotable,
    same,
    type_of,
)
from adjoin.compiler.frontend.state.variable_names import name_entry
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.nodes import FALSE, TRUE, Block, Const, Copied, Value, constant, filler
from adjoin.compiler.ir.types import array_type, scalar_type

if TYPE_CHECKING:
    from adjoin.compiler.frontend.state.tracer import State, Tracer

Slot = tuple[Object, Hashable]
DEEPEST = 12
MOST_SORTS = 16  # of values that are not constants: a tuple that grows in a loop must not widen for ever
PARENT, IDENTITY = "<parent>", "<identity>"


class Merger:
    """What is defined in `depth` blocks or fewer, and objects older than `serial`, can be seen after the merge."""

    def __init__(self, t: Tracer, depth: int | None = None, serial: int | None = None, exact: bool = False) -> None:
        """An `exact` one keeps numbers and arrays of different types apart."""
        self.t, self.site, self.exact = t, t.site, exact or t.site in t.heap.exact_joins
        self.depth = t.b.block.depth if depth is None else depth
        self.serial = t.serial if serial is None else serial
        self._nesting = 0

    def lasts(self, value: Any) -> bool:
        if isinstance(value, (Number, Array)):
            return value.ir.block.depth <= self.depth
        if isinstance(value, Object):
            return value.serial < self.serial
        if isinstance(value, Vector):
            return all(each.block.depth <= self.depth for each in (value.length, *value.columns))
        if isinstance(value, Choice):
            return value.index.block.depth <= self.depth and all(map(self.lasts, value.options))
        if isinstance(value, Maybe):
            return value.present.block.depth <= self.depth and self.lasts(value.value)
        return (found := parts(value)) is None or all(map(self.lasts, found[1]))

    # Widening

    def widen(self, template: Template, value: Any, state: State) -> Template:
        """A template that also fits `value`: an equal one, if this one does."""
        if value is UNUSED or isinstance(template, Clash):
            return template
        if isinstance(value, Conflict):
            return Clash(value)
        if isinstance(template, Empty):
            return Fixed(value, state) if self.lasts(value) else self.open(value, state)
        if isinstance(template, Fixed):
            if same(template.value, value):
                return template
            if isinstance(template := self.open(template.value, template.state), Clash):
                return template
        absent = value.absent if isinstance(value, Maybe) else value
        if absent is UNBOUND or absent is None and not (isinstance(template, Option) and template.absent is UNBOUND):
            inner = template.inner if isinstance(template, Option) and template.absent is absent else template
            return Option(self.widen(inner, value.value, state) if isinstance(value, Maybe) else inner, absent)
        if isinstance(template, Option):
            return Option(self.widen(template.inner, value, state), template.absent)
        self._nesting += 1
        widened = self._widen_alike(template, value, state) if self._nesting < DEEPEST else None
        self._nesting -= 1
        if widened is not None:
            return widened
        first = self.sample(template, dict(state))
        reason = f"this is {kind_of(first)} on one path and {kind_of(value)} on another"
        grows = is_number(first) and (isinstance(value, Array) or hasattr(getattr(value, "cls", None), "__radd__"))
        return Clash(Conflict(reason, "Give it one type and structure on every path."), grows)

    def open(self, value: Any, state: State) -> Template:
        """A template for `value` alone that is not Fixed at the top."""
        if is_number(value):
            hole = Hole(type_of(value), is_weak(value), counter=integers.is_counter(self.t, value))
            if isinstance(value, widening.Widened):
                return dataclasses.replace(hole, kinds=value.kinds, joins=value.joins)
            return hole
        if isinstance(value, Array):
            shape = tuple(extent if extent.block.depth <= self.depth else None for extent in value.ir.shape)
            return Hole(value.ir.type, False, value.order, shape)
        if value is None or value is UNBOUND:
            return Option(EMPTY, value)
        if isinstance(value, Maybe):
            return Option(self.widen(EMPTY, value.value, state), value.absent)
        if isinstance(value, Vector):
            return Column(value.element, isinstance(value, dynamic_lists.TwoEnded))
        if isinstance(value, Object):
            return self.widen(
                Copy(value, value.tokens, dict.fromkeys(self._entries(value, state), EMPTY)), value, state
            )
        if (found := parts(value)) is not None:
            return Group(found[0], tuple(self.widen(EMPTY, part, state) for part in found[1]))
        if isinstance(value, Choice):
            return self.widen(Among((), ()), value, state)
        return (
            Among((Fixed(value, state),), (_sort(value),))
            if _is_option(value)
            else Clash(Conflict("these objects cannot be told apart"))
        )

    def _entries(self, value: Object, state: State) -> dict[Hashable, Any]:
        entries = self.t.entries(value, state)
        if self.serial == 0:  # every item of a list is frozen when it is read, so the list need not keep that
            entries.pop(Key.FROZEN, None)
        if isinstance(value, Frame):
            entries[PARENT] = value.parent
        elif (identity := object_ids.of(self.t, value)) is not None:
            entries[IDENTITY] = identity
        return entries

    def _widen_alike(self, template: Template, value: Any, state: State) -> Template | None:
        fits = _is_mixable if self.t.settings.allows_unions else _is_option
        if isinstance(template, Copy) or self.t.settings.allows_unions and isinstance(template, (Hole, Group)):
            first = template.like if isinstance(template, Copy) else self.sample(template, dict(state))
            if fits(first) and _sort(first) != _sort(value) and not self._may_widen(first, value):
                template = Among((template,), (_sort(first),))
        if isinstance(template, Hole):
            return self._widen_hole(template, value)
        if isinstance(template, Among):
            options, sorts = list(template.options), list(template.sorts)
            for each in value.options if isinstance(value, Choice) else (value,):
                if not fits(each) or len(sorts) > MOST_SORTS and not _is_option(each):
                    return None
                if _sort(each) not in sorts:
                    options, sorts = [*options, EMPTY], [*sorts, _sort(each)]
                place = sorts.index(_sort(each))
                options[place] = self.widen(options[place], each, state)
            return next((each for each in options if isinstance(each, Clash)), Among(tuple(options), tuple(sorts)))
        if isinstance(template, Copy):
            if not isinstance(value, Object) or value.cls is not template.like.cls:
                return None
            if isinstance(value, Frame) and (
                self.serial == 0 or value.syntax is not getattr(template.like, "syntax", None)
            ):
                return None
            if self.t.heap.group(value) != self.t.heap.group(template.like):
                reason = f"{kind_of(value)} that is shared meets one that comes from outside"
                return Clash(Conflict(reason, "Copy it first.", value.places | template.like.places))
            entries, before = self._entries(value, state), Fixed(UNBOUND, state)
            merged = {
                key: self.widen(template.entries.get(key, before), entries.get(key, UNBOUND), state)
                for key in {**template.entries, **entries}
            }
            like = dataclasses.replace(template.like, places=template.like.places | value.places)
            return Copy(like, template.tokens | value.tokens, merged)
        found = parts(value)
        if isinstance(template, Group) and found is not None and found[0] == template.kind:
            return Group(
                template.kind, tuple(self.widen(each, part, state) for each, part in zip(template.parts, found[1]))
            )
        if isinstance(value, (Items, Vector)):
            state = dict(state)
            earlier = self.sample(template, state)
            if isinstance(earlier, (Items, Vector)):
                two_ended = isinstance(earlier, dynamic_lists.TwoEnded) or isinstance(value, dynamic_lists.TwoEnded)
                return Column(dynamic_lists.element_template(self.t, [earlier, value], state), two_ended)
        return None

    def _may_widen(self, first: Any, second: Any) -> bool:
        """Whether one hole is to hold both, though their types differ."""
        if isinstance(first, Array) and isinstance(second, Array):
            return first.ndim == second.ndim and self._converts_arrays()
        return is_number(first) and is_number(second) and not self.exact

    def _converts_arrays(self) -> bool:
        """Those of a list are nearly always on their way into one array."""
        return self.serial == 0

    def _widen_number(self, hole: Hole, value: Any) -> Hole:
        is_alike = _sort(value) == widening.sort_of((hole.type, hole.weak))
        if is_alike and not hole.kinds and not isinstance(value, widening.Widened):
            counter = hole.counter and integers.is_counter(self.t, value)
            return Hole(hole.type, hole.weak and is_weak(value), counter=counter)
        own = Number(filler(hole.type), hole.weak)
        weak = hole.weak and is_weak(value)
        if in_numba(self.t):  # which unifies types, and has no weak ones
            return Hole(scalar_type(np.promote_types(hole.type.dtype, type_of(value).dtype)), weak)
        type = scalar_type(np.result_type(promotable(own), promotable(value)))
        kinds = (hole.kinds or widening.kinds_of(own)) | widening.kinds_of(value)
        joins = hole.joins | widening.joins_of([value])
        if not is_alike:
            joins |= {self.site}
        return Hole(type, weak, kinds=kinds, joins=joins)

    def _widen_hole(self, hole: Hole, value: Any) -> Hole | None:
        if not hole.type.is_array:
            return self._widen_number(hole, value) if is_number(value) else None
        if not isinstance(value, Array) or value.ndim != hole.type.rank:
            return None
        if value.dtype != hole.type.dtype and not self._converts_arrays():
            widening.make_exact(self.t, frozenset([self.site]))
        contiguous = hole.type.contiguous and value.ir.type.contiguous
        type = array_type(np.result_type(hole.type.dtype, value.dtype), value.ndim, contiguous)
        order = hole.order if hole.order == value.order else "c" if {hole.order, value.order} == {"c", "C"} else "?"
        pairs = zip(hole.shape, value.ir.shape)
        return Hole(type, False, order, tuple(a if a and self.t.extents.are_equal(a, b) else None for a, b in pairs))

    # Flattening and building

    def flatten(self, template: Template, value: Any, state: State) -> list[Value]:
        if value is UNUSED:
            return [filler(hole.type) for hole in holes(template)]
        match template:
            case Hole():
                return [self._array(template, value) if template.type.is_array else self._number(template, value)]
            case Group():
                contents = (parts(value) or (None, ()))[1]
                return [ir for each, part in zip(template.parts, contents) for ir in self.flatten(each, part, state)]
            case Copy():
                entries = self._entries(value, state)
                if self.serial == 0:
                    state[value] = {**state.get(value, {}), Key.FROZEN: True}
                return [
                    ir
                    for key, each in template.entries.items()
                    for ir in self.flatten(each, entries.get(key, UNBOUND), state)
                ]
            case Option():
                if value is template.absent:
                    return [FALSE, *self.flatten(template.inner, UNUSED, state)]
                if isinstance(value, Maybe) and value.absent is template.absent:
                    return [value.present, *self.flatten(template.inner, value.value, state)]
                return [TRUE, *self.flatten(template.inner, value, state)]
            case Among():
                given = value.options if isinstance(value, Choice) else (value,)
                chosen = {template.sorts.index(_sort(each)): each for each in given}
                index: Value = constant(next(iter(chosen)))
                for k, place in list(enumerate(chosen))[1:]:
                    index = self.t.b.apply(
                        "select", self.t.b.apply("eq", value.index, constant(k)), constant(place), index
                    )
                parts_of = (self.flatten(each, chosen.get(k, UNUSED), state) for k, each in enumerate(template.options))
                return [index, *(ir for each in parts_of for ir in each)]
            case Column():
                return dynamic_lists.flatten(self.t, template, value, state)
        return []

    def _number(self, hole: Hole, value: Any) -> Value:
        if hole.joins and widening.loses_digits(value, hole.type):
            widening.make_exact(self.t, hole.joins)
        return self.t.scalar(value, hole.type)

    def _array(self, hole: Hole, array: Array) -> Value:
        if array.dtype == hole.type.dtype:
            return array.ir
        b = self.t.b
        copy = b.map(array.ir.shape, lambda index: b.cast(b.load(array.ir, index), hole.type.element), hole.type.dtype)
        reason = f"an array of {array.dtype} here is one of {hole.type.dtype} on another path"
        # What is stored in integers is rounded, which the copy would not do.
        b.add(Copied(reason, writable=array.ir.type.inexact), [copy, array.ir, TRUE])
        return copy

    def build(self, template: Template, values: Iterator[Value], state: State) -> Any:
        match template:
            case Fixed():
                return template.value
            case Hole() if template.type.is_array:
                return Array(next(values), template.order)
            case Hole():
                ir = next(values)
                if template.counter:
                    integers.note_counter(self.t, ir)
                return widening.widened(ir, template.weak, template.kinds, template.joins)
            case Group():
                return assemble(template.kind, [self.build(part, values, state) for part in template.parts])
            case Copy():
                entries = {key: self.build(each, values, state) for key, each in template.entries.items()}
                thing = dataclasses.replace(template.like, tokens=template.tokens, copy=True, origin=None)
                thing.identity = entries.pop(IDENTITY, None)
                if isinstance(thing, Frame):
                    thing.parent = entries.pop(PARENT)
                return self.t.register(thing, entries | ({Key.FROZEN: True} if self.serial == 0 else {}), state)
            case Option():
                present, inner = next(values), self.build(template.inner, values, state)
                if isinstance(present, Const) or inner is UNUSED:
                    return inner if present is TRUE else template.absent
                return Maybe(present, inner, template.absent)
            case Among():
                index, options = next(values), tuple(self.build(each, values, state) for each in template.options)
                known = affine(index).constant if len(options) > 1 else 0
                return Choice(index, options) if known is None else options[known]
            case Column():
                return dynamic_lists.build(self.t, template, values)
            case Clash():
                return template.conflict
        return UNUSED

    def sample(self, template: Template, state: State) -> Any:
        """A value that stands for all that the template fits. Its IR values are defined nowhere."""
        nowhere, values = Block(), []
        nowhere.depth = 1 << 30
        for hole in holes(template):
            values.append(Value(hole.type, nowhere))
            values[-1].shape = tuple(extent or Value(scalar_type(np.int64), nowhere) for extent in hole.shape)
        serial = self.t.serial
        value = self.build(template, iter(values), state)
        self.t.serial = serial
        return value

    # Whole states

    def changed(self, first: State, second: State) -> Iterator[tuple[Slot, Any, Any]]:
        """The entries of lasting objects that differ between two states."""
        for owner in {**first, **second}:
            one, other = first.get(owner, {}), second.get(owner, {})
            if one is not other and self.lasts(owner):
                for key in {**one, **other}:
                    a, b = self.t.peek(owner, key, first), self.t.peek(owner, key, second)
                    if not same(a, b):
                        yield (owner, key), a, b

    def flatten_state(self, templates: Mapping[Slot, Template], state: State) -> list[Value]:
        return [ir for slot, each in templates.items() for ir in self.flatten(each, self.t.peek(*slot, state), state)]

    def build_state(self, templates: Mapping[Slot, Template], values: Iterator[Value], base: State) -> State:
        state = {owner: contents for owner, contents in base.items() if self.lasts(owner)}
        for (owner, key), template in templates.items():
            value = self.build(template, values, state)
            name_entry(owner, key, value, state)
            state[owner] = {**state.get(owner, {}), key: value}
        return state


def _is_option(value: Any) -> bool:
    if isinstance(value, Object):
        return not isinstance(value, Frame)
    return is_static(value) and not is_number(value) and parts(value) is None and not isinstance(value, Template)


def is_mixed(choice: Choice) -> bool:
    return not all(map(_is_option, choice.options))


def _is_mixable(value: Any) -> bool:
    return not isinstance(value, (Frame, Items, Vector, Cell, Maybe, Conflict)) and not isinstance(value, Template)


def _sort(value: Any) -> Any:
    """Equal for the values that one option of an Among can stand for."""
    match value:
        case Array():
            return Array, value.ndim, value.dtype
        case Object():
            return Object, value.cls
        case Closure():
            return Closure, value.syntax
        case Text():
            return Text, value.code
        case Bound():
            return Bound, _sort(value.function), len(value.args), [key for key, _ in value.keywords]
    if is_number(value):
        return widening.sort_of((type_of(value), is_weak(value)))
    return found[0] if (found := parts(value)) else Fixed(value, None)

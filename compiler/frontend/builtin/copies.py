"""`copy.copy`, `copy.deepcopy` and `stop_gradient`.

In a deep copy, what was one object or array is still one. Where only a run can tell whether two are one, each gets its
own copy, and a program that changes either is refused.
"""

import copy
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.python import attributes, calls, containers, iteration, python_calls
from adjoin.compiler.frontend.state import control
from adjoin.compiler.frontend.state.natives import Native, native
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    UNUSED,
    Array,
    Bound,
    Choice,
    Closure,
    Conflict,
    Key,
    Maybe,
    Number,
    Object,
    Opaque,
    Vector,
    is_dict,
    is_list,
    kind_of,
    number,
)
from adjoin.compiler.ir.nodes import TRUE, Duplicate, Label, Value
from adjoin.runtime.structures import stop_gradient

PICKLING = "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"  # the copy module calls these too
CURE = "Copy the parts one by one."
LOST_IDENTITY = Conflict("which parts of this copy are one object is not known", CURE)


def _shallow(t: Tracer, thing: Object) -> Any:
    if containers.is_deque(t, thing) or iteration.kind_of_iterator(t, thing):
        raise Unsupported("a deque or an iterator cannot be copied", "Make a list of it first.")
    if is_list(thing):
        return calls.call(t, list, thing)
    return t.new(
        thing.cls,
        {
            key: each if isinstance(each, Maybe) and is_dict(thing) else t.known(each, AttributeError, "")
            for key, each in t.entries(thing).items()
            if key not in (Key.FROZEN, Key.KEPT)
        },
    )


def _where_present(t: Tracer, value: Maybe, run: Callable[[Any], Any]) -> Maybe:
    return replace(value, value=control.branch(t, value.present, lambda: run(value.value), lambda: UNUSED))


@native(copy.copy)
def _copy(t: Tracer, value: Any) -> Any:
    match value:
        case Array():
            return calls.call(t, np.copy, value)
        case Object():
            attributes.refuse_hooks(t, value, "__copy__", *PICKLING, cure=CURE)
            return _shallow(t, value)
        case Choice():
            return control.for_options(t, value, lambda option: _copy(t, option))
        case Maybe():
            return _where_present(t, value, lambda present: _copy(t, present))
        case Opaque():
            return python_calls.apply(t, copy.copy, value)
    return value


class _DeepCopy:
    """One call. `leaf` copies a number, an array or an Opaque, and `hooks` are the methods that Python would ask."""

    def __init__(self, t: Tracer, leaf: Callable[[Any], Any], hooks: tuple[str, ...] = ()) -> None:
        self.t, self.leaf, self.hooks, self.label = t, leaf, hooks, Label("copy")
        self.memo: dict[int, tuple[Any, Any]] = {}  # by id, since equal arrays may be two views in Python
        self.objects: list[tuple[Object, Object, bool]] = []  # each with its copy, and whether that is in scope
        self.arrays: list[Duplicate] = []
        self.in_scope, self.repeats = True, False

    def run(self, value: Any) -> Any:
        t, result = self.t, self.visit(value)
        inputs: list[Value | Object] = [*(op.original for op in self.arrays), *(thing for thing, _, _ in self.objects)]
        first = t.inputs.first_names(inputs)
        for op in self.arrays:
            op.args[1] = first.get(op.original, op.original)
        for one, other in itertools.combinations(self.objects, 2):
            if first.get(one[0], one[0]).tokens & first.get(other[0], other[0]).tokens:
                self._relate(one, other)
        return result

    def _relate(self, *pair: tuple[Object, Object, bool]) -> None:
        """These may be one object, so a change to either copy leaves the other unknown."""
        t, (older, newer) = self.t, sorted((copied for _, copied, _ in pair), key=lambda each: each.serial)
        if not all(in_scope and t.heap.group(copied) is None for _, copied, in_scope in pair):
            raise Unsupported(f"{kind_of(older)} may or may not occur twice in what is copied here", CURE)
        newer.tokens, newer.copy = newer.tokens | older.tokens, True
        newer.identity = newer.identity and LOST_IDENTITY
        t.copied.update(newer.tokens)

    def _inside(self, value: Any, repeats: bool = False) -> Any:
        """Copies in a branch or a loop, whose values cannot be used after it."""
        outer = dict(self.memo), self.in_scope, self.repeats
        self.in_scope, self.repeats = False, self.repeats or repeats
        try:
            return self.visit(value)
        finally:
            self.memo, self.in_scope, self.repeats = outer

    def visit(self, value: Any) -> Any:
        t = self.t
        if id(value) in self.memo:
            return self.memo[id(value)][1]
        match value:
            case tuple():
                return tuple.__new__(type(value), map(self.visit, value))
            case Maybe():
                return _where_present(t, value, self._inside)
            case Closure() | Bound() | Choice() | Conflict():
                raise Unsupported(f"{kind_of(value)} cannot be copied")
            case Object():
                return self._object(value)
            case Number() | Array() | Opaque():
                self.memo[id(value)] = value, (result := self.leaf(value))
                if isinstance(value, Array):
                    self._note(result.ir, value.ir)
                return result
        return value

    def _note(self, copied: Value, original: Value) -> None:
        reason = "an array may or may not occur twice in what is copied here"
        op = Duplicate(reason, label=self.label, repeated=self.repeats)
        self.t.b.add(op, [copied, original, TRUE])
        self.arrays.append(op)

    def _object(self, thing: Object) -> Any:
        t = self.t
        attributes.refuse_hooks(t, thing, *self.hooks, cure=CURE)
        if is_list(thing) and isinstance(containers.items_of(t, thing), Vector) and not containers.is_deque(t, thing):
            result = calls.call(t, list, calls.call(t, map, Native(lambda t, item: self._inside(item, True)), thing))
            self.memo[id(thing)] = thing, result
        else:
            self.memo[id(thing)] = thing, (result := _shallow(t, thing))
            if containers.instances_in(tuple(t.contents(result))):
                raise Unsupported("a dict with instances as keys cannot be copied whole", CURE)
            for key, each in t.contents(result).items():
                t.write(result, key, self.visit(each if isinstance(each, Maybe) else t.known(each, AttributeError, "")))
        if self.repeats and t.heap.group(result) is not None:
            raise Unsupported(f"{kind_of(thing)} may or may not occur twice in the list that is copied here", CURE)
        if self.repeats and result.identity is not None:
            result.identity = LOST_IDENTITY
        self.objects.append((thing, result, self.in_scope))
        return result


@native(copy.deepcopy)
def _deepcopy(t: Tracer, value: Any) -> Any:
    def leaf(part: Any) -> Any:
        if isinstance(part, Opaque):  # it may hold other parts, which the interpreter would not know for the same
            raise Unsupported(f"{kind_of(value)} holds {kind_of(part)}, so it cannot be copied whole", CURE)
        return _copy(t, part)

    if isinstance(value, Opaque):
        return python_calls.apply(t, copy.deepcopy, value)
    return _DeepCopy(t, leaf, ("__deepcopy__", *PICKLING)).run(value)


@native(stop_gradient)
def _stop_gradient(t: Tracer, x: Any) -> Any:
    def stopped(leaf: Any) -> Any:
        if isinstance(leaf, Number):
            return number(t.b.apply("stop", t.scalar(leaf)), leaf.weak)
        if isinstance(leaf, Opaque):
            return leaf
        return Array(
            t.b.map(leaf.ir.shape, lambda index: t.b.apply("stop", t.b.load(leaf.ir, index)), leaf.dtype),
            "C" if leaf.order in "Cc" else "?",
        )

    return _DeepCopy(t, stopped).run(x)

"""Writes to objects that outlast the call: globals, the variables of closures, and what those hold.

The trace follows such an object as any other, and the interpreter stores its changed entries at the end. A global, and
a list that grows, are left to the interpreter altogether. The entry function writes arrays back.
"""

from collections.abc import Hashable, Iterable
from typing import Any

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.base.code import template
from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.python import python_calls, result_types
from adjoin.compiler.frontend.state import standins, typed_inputs
from adjoin.compiler.frontend.state.heap_objects import Retrace
from adjoin.compiler.frontend.state.tracer import State, Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    Items,
    Key,
    Maybe,
    Object,
    Rank,
    Vector,
    kind_of,
    number,
    same,
)
from adjoin.runtime import interpreted, structures

Change = tuple[Any, Any, Any]  # a key, whether there is such an entry, and its value


def write_back(t: Tracer) -> None:
    """At the end of the differentiated function."""
    typed_inputs.require_unwritten(t)
    site, owners, changes = t.site, list[Any](), list[Change]()
    for owner in list(t.inputs.objects):
        assert owner.origin is not None
        if not (entries := _all_changed(t, owner)):
            continue
        t.move_to(t.inputs.interface.written_objects.get(owner.origin.path) or site)
        _require_one_name(t, owner)
        if owner.origin.is_lasting:
            if owner.origin.is_global or standins.is_model(owner) or structures.is_typed(owner.actual):
                leave_to_the_interpreter(t, owner)
            _vary(t, owner, entries)
            found = [change for key, value in entries.items() for change in changes_of(t, owner, key, value)]
            owners += [t.inputs.handle_of(owner)] * len(found)
            changes += found
    if changes:
        # The copy keeps what is shared among the values, and nothing of what the interpreter was lent.
        values = [interpreted.afterwards, structures.store, tuple(owners), structures.stop_gradient, tuple(changes)]
        why = "this changes an object that outlasts the call"
        result_types.interpret(t, "store", template("{}({}, {}, {}({}))"), values, why, python_calls.UNUSED)
    t.move_to(site)


def changed(t: Tracer, owner: Object, before: State) -> dict[Hashable, Any]:
    return {
        key: value
        for key, value in t.state.get(owner, {}).items()
        if (key is Key.ITEMS or not isinstance(key, (Key, Rank))) and not same(value, t.peek(owner, key, before))
    }


def _all_changed(t: Tracer, owner: Object) -> dict[Hashable, Any]:
    entries = changed(t, owner, {})
    # A long list of numbers is an array here, which is written in place.
    if owner.origin and owner.origin.is_lasting and isinstance(items := t.peek(owner, Key.ITEMS), Vector):
        if items.columns[0] in Memory(t.b.function).writers:
            entries[Key.ITEMS] = items
    return entries


def leave_to_the_interpreter(t: Tracer, owner: Object) -> None:
    assert owner.origin is not None
    t.heap.opaque.add(owner.origin.path)
    raise Retrace


def _vary(t: Tracer, owner: Object, keys: Iterable[Hashable]) -> None:
    """Captured integers are constants, and with a counter among those, each call would be compiled anew."""
    entries: set[tuple[int, Any]] = {(id(owner.actual), key) for key in keys if t.inputs.has_constants(owner, key)}
    if not entries <= t.heap.volatile:
        t.heap.volatile |= entries
        raise Retrace


def _require_one_name(t: Tracer, owner: Object) -> None:
    """An argument and a captured object are followed apart, even if they are one."""
    assert owner.origin is not None
    for other in t.inputs.objects:
        if other.origin is not None and other.cls is owner.cls and other.origin.captured != owner.origin.captured:
            if len(set(t.inputs.first_names([owner, other]).values())) == 1:
                reason = f"this changes {kind_of(owner)} that is both an argument and captured by the function"
                raise Unsupported(reason, "Reach it in one of the two ways.")


def changes_of(t: Tracer, owner: Object, key: Hashable, value: Any) -> list[Change]:
    if isinstance(value, Maybe) and value.absent is UNBOUND:
        return [(key, number(value.present, True), value.value)]
    if key is not Key.ITEMS:
        return [(key, False, None) if value is UNBOUND else (key, True, value)]
    old = t.inputs.entry(owner, key)
    if isinstance(value, Items) and isinstance(old, Items) and len(old) == len(value):
        return [(k, True, after) for k, (before, after) in enumerate(zip(old, value)) if not same(before, after)]
    # Other code is compiled for each length of a short list.
    if not isinstance(old, Vector) and not (isinstance(value, Vector) and t.scalar(len(old)) is value.length):
        leave_to_the_interpreter(t, owner)
    return [(slice(None), True, t.new_list(value))]

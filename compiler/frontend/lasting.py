"""Writes to objects that outlast the call: globals, the variables of closures, and what those hold.

The trace follows such an object as any other, and the interpreter stores its changed entries at the end. A global, and
a list that grows, are left to the interpreter altogether. The entry function writes arrays back.
"""

from collections.abc import Hashable, Iterable
from typing import Any

from adjoin.compiler.frontend import control, hosting, models, outcomes
from adjoin.compiler.frontend.cells import Retrace
from adjoin.compiler.frontend.tracer import Tracer
from adjoin.compiler.frontend.values import UNBOUND, Array, Items, Key, Maybe, Object, Rank, Vector, kind_of, same
from adjoin.compiler.site import Unsupported
from adjoin.runtime import structures


def write_back(t: Tracer) -> None:
    """At the end of the differentiated function."""
    site = t.site
    for owner in list(t.inputs.objects):
        assert owner.origin is not None
        changes = {key: x for key, x in t.state.get(owner, {}).items() if _is_change(t, owner, key, x)}
        if changes:
            t.site = t.b.site = t.inputs.interface.written_objects.get(owner.origin.path) or site
            _require_one_name(t, owner)
        if changes and owner.origin.is_lasting:
            if owner.origin.is_global or models.is_model(owner):
                _leave_to_the_interpreter(t, owner)
            _vary(t, owner, changes)
            for key, value in changes.items():
                _store(t, owner, key, value)
    t.site = t.b.site = site


def _leave_to_the_interpreter(t: Tracer, owner: Object) -> None:
    assert owner.origin is not None
    t.heap.opaque.add(owner.origin.path)
    raise Retrace


def _vary(t: Tracer, owner: Object, keys: Iterable[Hashable]) -> None:
    """Captured integers are constants, and with a counter among those, each call would be compiled anew."""
    entries: set[tuple[int, Any]] = {(id(owner.actual), key) for key in keys if t.inputs.has_constants(owner, key)}
    if not entries <= t.heap.volatile:
        t.heap.volatile |= entries
        raise Retrace


def _is_change(t: Tracer, owner: Object, key: Hashable, value: Any) -> bool:
    is_users = key is Key.ITEMS or not isinstance(key, (Key, Rank))
    return is_users and not same(value, t.inputs.entry(owner, key))


def _require_one_name(t: Tracer, owner: Object) -> None:
    """An argument and a captured object are followed apart, even if they are one."""
    assert owner.origin is not None
    for other in t.inputs.objects:
        if other.origin is not None and other.cls is owner.cls and other.origin.captured != owner.origin.captured:
            if len(set(t.inputs.first_names([owner, other]).values())) == 1:
                reason = f"this changes {kind_of(owner)} that is both an argument and captured by the function"
                raise Unsupported(reason, "Reach it in one of the two ways.")


def _store(t: Tracer, owner: Object, key: Hashable, value: Any) -> None:
    if isinstance(value, Maybe) and value.absent is UNBOUND:
        control.branch(t, value.present, lambda: _store(t, owner, key, value.value), lambda: _delete(t, owner, key))
    elif value is UNBOUND:
        _delete(t, owner, key)
    elif key is not Key.ITEMS:
        _set(t, owner, key, value)
    elif isinstance(value, Items) and isinstance(old := t.inputs.entry(owner, key), Items) and len(old) == len(value):
        for position, (before, after) in enumerate(zip(old, value)):
            if not same(before, after):
                _set(t, owner, position, after)
    elif isinstance(value, Vector) and value.length is getattr(t.inputs.entry(owner, key), "length", None):
        _set(t, owner, slice(None), t.new_list(value))
    else:
        _leave_to_the_interpreter(t, owner)


def _set(t: Tracer, owner: Object, key: Any, value: Any) -> None:
    # The interpreter would take note of an array that it is lent and keeps.
    code = "\0(\0, \0, \0.copy())" if isinstance(value, Array) else "\0(\0, \0, \0)"
    _interpret(t, code, structures.set_child, t.inputs.handle_of(owner), key, value)


def _delete(t: Tracer, owner: Object, key: Hashable) -> None:
    if t.inputs.entry(owner, key) is not UNBOUND:
        _interpret(t, "\0(\0, \0)", structures.delete_child, t.inputs.handle_of(owner), key)


def _interpret(t: Tracer, code: str, *values: Any) -> None:
    outcomes.interpret(t, "store", code, values, "this changes an object that outlasts the call", hosting.UNUSED)

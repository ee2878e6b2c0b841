"""A set of constants is traced as a frozenset. If the code could tell, the interpreter makes all sets.

A set of instances that are hashed by their addresses is traced, as `library.python.sets.Members`. It has no
fixed order.
"""

from collections.abc import Sequence
from typing import Any

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.python import calls, containers, identity, iteration, python_calls
from adjoin.compiler.frontend.state import merge
from adjoin.compiler.frontend.state.heap_objects import Retrace
from adjoin.compiler.frontend.state.natives import native
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    Array,
    Items,
    Key,
    Number,
    Opaque,
    Range,
    Vector,
    is_list,
    is_static,
)
from adjoin.compiler.library.python import builtins
from adjoin.compiler.library.python.sets import Members, hash_code

CHANGES = set(dir(set)) - set(dir(frozenset))
SMALLEST_TABLE = range(8)  # these integers never collide, so they come in order


@native(set)
def make(t: Tracer, iterable: Any = None, /) -> Any:
    if iterable is None:  # it is going to be added to
        return _empty(t)
    if isinstance(iterable, Range) and is_static(bounds := (iterable.start, iterable.stop, iterable.step)):
        iterable = range(*bounds)
    elif not isinstance(iterable, (Array, Opaque)) and not is_static(iterable):
        iterable = iteration.to_list(t, iterable)
        if not isinstance(items := containers.items_of(t, iterable), Items):
            return calls.call(t, builtins.collect, iterable)
        iterable = tuple(items)
    if identity.is_known_by_address(iterable):
        return calls.call(t, Members, iterable)
    return (
        frozenset(iterable)
        if is_static(iterable) and not t.heap.real_sets
        else python_calls.call(t, set, [iterable], {}, guess=python_calls.OBJECT)
    )


def _empty(t: Tracer) -> Any:
    # The call is made either way, since an earlier attempt may have made it before its members were known.
    made, place = python_calls.call(t, set, [], {}, guess=python_calls.OBJECT), (t.site, t.frame.syntax)
    if place in t.heap.traced_sets:
        return calls.call(t, Members, ())
    if isinstance(made, Opaque) and isinstance(made.handle, Number):
        t.heap.set_places[made.handle.ir] = place
    return made


@native(hash_code)
def _hash_code(t: Tracer, item: Any) -> Any:
    found = identity.for_cases(t, lambda case, _: _hash_code(t, case), item, None)
    if found is not UNBOUND:
        return found
    return identity.number_of(t, item) if identity.is_known_by_address(item) and identity.is_instance(item) else 0


def notice(t: Tracer, owner: Any, given: Sequence[Any]) -> None:
    """Traces again if a set that the interpreter made for this code turns out to be for instances."""
    if not isinstance(owner, Opaque) or not isinstance(owner.handle, Number):
        return
    if (place := t.heap.set_places.get(owner.handle.ir)) is None:
        return
    for value in given:
        items = t.peek(value, Key.ITEMS) if is_list(value) else value
        if isinstance(items, Vector):
            items = merge.Merger(t).sample(items.element, dict(t.state))
        if identity.is_known_by_address(items) or getattr(value, "cls", None) is Members:
            t.heap.traced_sets.add(place)
            raise Retrace


def need_real(t: Tracer) -> None:
    """Returns only if every frozenset here is one of the user's."""
    if not t.heap.real_sets:
        t.heap.real_sets = True
        raise Retrace


def in_order(t: Tracer, members: frozenset[Any]) -> tuple[Any, ...]:
    """As Python would go through them, which mostly depends on how the set was made."""
    if len(members) > 1 and not all(each in SMALLEST_TABLE for each in members):
        need_real(t)
        raise Unsupported("the order of this frozenset is not known", "Go through sorted(...) of it.")
    return tuple(sorted(members))

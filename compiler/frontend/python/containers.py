"""Tuples, lists and dicts: subscripts, membership, and the methods that the library's are built on."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.arrays import indexing
from adjoin.compiler.frontend.python import calls, identity, iteration, operators, text
from adjoin.compiler.frontend.state import control, dict_order, dynamic_lists, typed_items
from adjoin.compiler.frontend.state.natives import native, native_method
from adjoin.compiler.frontend.state.numba_frames import is_typed_by_numba
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    Conflict,
    Items,
    Key,
    Maybe,
    Object,
    Range,
    Rank,
    Unordered,
    Vector,
    is_dict,
    is_static,
    kind_of,
    number,
)
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.nodes import FALSE, TRUE, ZERO, Const, Value, constant
from adjoin.compiler.library.python import builtins, queues
from adjoin.runtime.errors import AdjoinError

SHORT_DEQUE = 16
LOST_ORDER = Conflict("the order of these keyword arguments is known only at run time", "Pass the dict itself.")
PASSING_KEY = (
    "a key of this dict is an instance that is known only inside a loop or a branch",
    "Use integers as keys, or keep the value in the instance.",
)


def items_of(t: Tracer, thing: Object) -> Items | Vector:
    items: Items | Vector = t.known(t.peek(thing, Key.ITEMS), TypeError, "")
    return items


def length(t: Tracer, thing: Object) -> Value:
    items = items_of(t, thing)
    return t.extents.resolve(items.length) if isinstance(items, Vector) else constant(len(items))


def nth(t: Tracer, items: tuple[Any, ...] | Vector, index: Value) -> Any:
    """The index must be in range."""
    if isinstance(items, Vector):
        return dynamic_lists.get(t, items, index)

    def among(low: int, high: int) -> Any:
        if high - low == 1:
            return items[low]
        middle = (low + high) // 2
        return control.branch(
            t, t.b.apply("lt", index, constant(middle)), lambda: among(low, middle), lambda: among(middle, high)
        )

    chosen = items[index.value] if isinstance(index, Const) else among(0, len(items))
    if isinstance(chosen, Conflict) and not isinstance(index, Const):
        chosen = items[t.static(number(index, True))]
    return t.known(chosen, IndexError, "index out of range")


def key_of(t: Tracer, key: Any) -> Hashable:
    """An instance is a key as it is, and all else has to be a constant."""
    if identity.is_instance(key):
        if key.cls.__hash__ is None:
            t.fail(TypeError, f"unhashable type: {key.cls.__name__!r}")
        return key  # type: ignore[no-any-return]
    if isinstance(key, Object) and issubclass(key.cls, (list, dict)):
        t.fail(TypeError, f"unhashable type: {key.cls.__name__!r}")
    if isinstance(key, tuple):
        return tuple.__new__(type(key), [key_of(t, part) for part in key])
    found: Hashable = text.constant(t, key)
    return found


def instances_in(key: Any) -> list[Object]:
    if isinstance(key, tuple):
        return [each for part in key for each in instances_in(part)]
    return [key] if identity.is_instance(key) else []


def _is_key(t: Tracer, own: Any, key: Any) -> Value:
    """Whether a dict takes `key` for one of its own, where either may hold instances."""
    if isinstance(own, tuple) and isinstance(key, tuple) and len(own) == len(key):
        equal: Value = TRUE
        for pair in zip(own, key):
            equal = t.b.apply("and", equal, _is_key(t, *pair))
        return equal
    hashed = any(identity.own_hash(t, each) is not UNBOUND for each in (own, key))
    return operators.truth(t, calls.call(t, builtins.same_key if hashed else builtins.matches, own, key))


def _earlier_key(t: Tracer, keys: Iterable[Any], key: Hashable) -> Hashable:
    """The one of these that `key` stands for in a new dict, or else itself."""
    for own in keys:
        if instances_in((own, key)):
            if not isinstance(equal := _is_key(t, own, key), Const):
                raise Unsupported("whether these keys are equal is known only at run time", "Add them one by one.")
            if equal.value:
                return own  # type: ignore[no-any-return]
    return key


def _with_key(t: Tracer, thing: Object, key: Any, run: Callable[[Hashable], Any], other: Callable[[], Any]) -> Any:
    """`run` of the key. One that is known only at run time is compared with the dict's own, and may be an `other`."""
    if isinstance(key, Maybe):
        return identity.for_cases(t, lambda case, _: _with_key(t, thing, case, run, other), key, None)
    if instances_in(key):
        return _with_instance(t, possible_keys(t, thing), key_of(t, key), run)
    typed_items.note_key(t, thing, key)
    try:
        known = key_of(t, key)
    except Unsupported:
        own = possible_keys(t, thing)
        if not t.settings.allows_unions or not own or isinstance(key, Object):
            raise
    else:
        return run(known)

    def among(candidates: list[Hashable]) -> Any:
        if not candidates:
            return other()
        equal = operators.truth(t, operators.binary(t, "eq", key, candidates[0]))
        return control.branch(t, equal, lambda: run(candidates[0]), lambda: among(candidates[1:]))

    return t.known(among(own), TypeError, "")


def _with_instance(t: Tracer, own: list[Hashable], key: Hashable, run: Callable[[Hashable], Any]) -> Any:
    """`run` of the dict's own key that equals this one, or if there is none, of this one."""
    if key in own:
        return run(key)
    for position, each in enumerate(own):
        if (equal := _is_key(t, each, key)) is not FALSE:
            rest = own[position + 1 :]
            found = control.branch(t, equal, lambda: run(each), lambda: _with_instance(t, rest, key, run))
            return t.known(found, TypeError, "")
    return run(key)


def _new_key(t: Tracer) -> None:
    t.fail(AdjoinError, "this adds a key that is known only at run time. Make the dict with all of its keys.")


def _look_up(t: Tracer, thing: Object, index: Any) -> Any:
    counts = thing.cls is Counter
    factory = t.known(t.peek(thing, Key.FACTORY), TypeError, "") if thing.cls is defaultdict else None

    def entry(key: Hashable) -> Any:
        def stored() -> Any:
            return t.known(t.peek(thing, key), KeyError, "the dict has no such key" if instances_in(key) else repr(key))

        def made() -> Any:
            _assign(t, thing, key, value := calls.call(t, factory), False)
            return value

        if not counts and factory is None:
            return stored()
        present = operators.truth(t, _is_present(t, thing, key))
        if counts:
            return t.known(control.branch(t, present, stored, lambda: 0), TypeError, "")
        control.branch(t, present, lambda: t.write(thing, key, stored()), made)
        return stored()

    def other() -> Any:
        return 0 if counts else t.fail(KeyError, "the dict has no such key") if factory is None else _new_key(t)

    return _with_key(t, thing, index, entry, other)


def is_deque(t: Tracer, value: Any) -> bool:
    return isinstance(value, Object) and value.cls is list and t.peek(value, Key.LIMIT) is not UNBOUND


def possible_keys(t: Tracer, thing: Object) -> list[Any]:
    found = [key for key in t.contents(thing) if not isinstance(key, Key)]
    if any(each.origin is None and each not in t.state for each in instances_in(tuple(found))):
        raise Unsupported(*PASSING_KEY)
    return found


def may_lack_keys(t: Tracer, thing: Object) -> bool:
    return any(isinstance(value, Maybe) and value.absent is UNBOUND for value in t.contents(thing).values())


def is_ordered(t: Tracer, thing: Object) -> bool:
    return dict_order.are_known(t, thing, possible_keys(t, thing))


def keys(t: Tracer, thing: Object) -> list[Any]:
    """In their order, if the dict `is_ordered`."""
    if may_lack_keys(t, thing):
        raise Unsupported("which keys this dict has is known only at run time", "Give it every key on every path.")
    return possible_keys(t, thing)


def _assign(t: Tracer, thing: Object, key: Hashable, value: Any, present: Any) -> None:
    younger = [each for each in instances_in(key) if each.serial > thing.serial]
    if t.peek(thing, key) is UNBOUND and any(identity.may_repeat(t, each) for each in younger):
        raise Unsupported(*PASSING_KEY)
    t.write(thing, key, value)
    if present is not True:
        dict_order.enter(t, thing, key, present, possible_keys(t, thing))


def get(t: Tracer, container: Any, index: Any) -> Any:
    found = _get(t, container, index)
    if isinstance(index, slice):
        return typed_items.typed_like(t, found, container)
    return typed_items.as_read(t, container, found)


def _get(t: Tracer, container: Any, index: Any) -> Any:
    if is_dict(container):
        return _look_up(t, container, index)
    if isinstance(index, slice) and is_deque(t, container):
        raise Unsupported("this is not supported for a deque", "Make a list of it first.")
    if isinstance(container, (Range, range)) and not isinstance(index, slice):
        steps = iteration.walk(t, container)
        return steps.nth(t, indexing.position(t, index, t.b.count(steps.start, steps.stop)))
    if not isinstance(container, tuple) and not (isinstance(container, Object) and container.cls is list):
        raise Unsupported(f"{kind_of(container)} cannot be subscripted")
    if isinstance(index, tuple):
        raise Unsupported(f"{kind_of(container)} takes one index, not several", "Make it an array with np.array.")
    items = Items(container) if isinstance(container, tuple) else items_of(t, container)
    count = constant(len(items)) if isinstance(items, tuple) else t.extents.resolve(items.length)
    if not isinstance(index, slice):
        return nth(t, items, indexing.position(t, index, count, "index out of range"))
    if isinstance(container, tuple) or isinstance(items, Items) and is_static(index):
        bounds = t.static((index.start, index.stop, index.step))
        with t.folding():
            part = tuple(items)[slice(*bounds)]  # type: ignore[arg-type]
        return part if isinstance(container, tuple) else t.new_list(part)
    source, (start, size, step) = dynamic_lists.fitting(t, items), indexing.span(t, index, count)
    columns = tuple(
        t.b.map([size], lambda k: t.b.load(column, [affine(start) + affine(t.b.apply("mul", k[0], step))]))
        for column in source.columns
    )
    return t.new_list(Vector(source.element, size, columns))


def put(t: Tracer, container: Any, index: Any, value: Any) -> None:
    if not isinstance(index, slice):
        value = typed_items.as_stored(t, container, value)
    if is_dict(container):

        def assign(key: Hashable) -> None:
            _assign(t, container, key, value, _is_present(t, container, key))

        _with_key(t, container, index, assign, lambda: _new_key(t))
        return None
    if not isinstance(container, Object) or container.cls is not list:
        raise Unsupported(f"{kind_of(container)} does not support item assignment")
    items = items_of(t, container)
    if isinstance(index, slice):
        changed = iteration.items(t, container)
        given = [typed_items.as_stored(t, container, item) for item in iteration.items(t, value)]
        changed[slice(*t.static((index.start, index.stop, index.step)))] = given
        return t.write(container, Key.ITEMS, Items(changed))
    place = indexing.position(t, index, length(t, container), "list assignment index out of range")
    if isinstance(items, Items) and isinstance(place, Const):
        return t.write(container, Key.ITEMS, Items((*items[: place.value], value, *items[place.value + 1 :])))
    t.before_change(container)
    vector = dynamic_lists.fitting(t, items, value)
    if vector is not items or container.origin:
        t.write(container, Key.ITEMS, vector)
    dynamic_lists.put(t, vector, place, value)


def has_key(t: Tracer, thing: Object, key: Any) -> Any:
    return _with_key(t, thing, key, lambda own: _is_present(t, thing, own), lambda: False)


def _is_present(t: Tracer, thing: Object, key: Hashable) -> Any:
    value = t.peek(thing, key)
    if isinstance(value, Maybe) and value.absent is UNBOUND:
        return number(value.present, True)
    return value is not UNBOUND


@native_method(list, "append")
def append(t: Tracer, thing: Object, item: Any) -> None:
    items, item = items_of(t, thing), typed_items.as_stored(t, thing, item)
    t.write(
        thing, Key.ITEMS, Items((*items, item)) if isinstance(items, Items) else dynamic_lists.append(t, items, item)
    )
    if is_deque(t, thing):
        calls.call(t, queues.trim, thing, 0)


@native_method(list, "appendleft")
def _append_left(t: Tracer, thing: Object, item: Any) -> None:
    calls.call(t, queues.limit_of, thing)
    items = items_of(t, thing)
    longer = Items((item, *items)) if isinstance(items, Items) else dynamic_lists.append_at(t, items, item, left=True)
    t.write(thing, Key.ITEMS, longer)
    calls.call(t, queues.trim, thing, -1)


def _is_short(t: Tracer, queue: Object) -> bool:
    """Whether moving all of its items costs less than new arrays now and then."""
    limit = t.peek(queue, Key.LIMIT)
    return isinstance(limit, int) and limit <= SHORT_DEQUE


@native_method(list, "pop")
def _pop(t: Tracer, thing: Object, index: Any = -1) -> Any:
    b, items, count = t.b, items_of(t, thing), length(t, thing)
    place = indexing.position(t, index, count, "pop index out of range")
    if isinstance(items, Items) and isinstance(place, Const):
        t.write(thing, Key.ITEMS, Items(items[: place.value] + items[place.value + 1 :]))
        return typed_items.as_read(t, thing, items[place.value])
    vector = dynamic_lists.fitting(t, items)
    item = typed_items.as_read(t, thing, dynamic_lists.get(t, vector, place))
    last = b.linear(affine(count) - 1)
    if place is ZERO and is_deque(t, thing) and not t.heap.bounded and not _is_short(t, thing):
        t.write(thing, Key.ITEMS, dynamic_lists.without_first(t, vector))
        return item
    t.write(thing, Key.ITEMS, dynamic_lists.without_last(t, vector))
    for column in vector.columns:
        b.loop(place, last, [], lambda i, _: b.store(column, [i], b.load(column, [affine(i) + 1])) or [])  # type: ignore[func-returns-value]
    return item


@native_method(list, "clear")
def _clear(t: Tracer, thing: Object) -> None:
    t.write(thing, Key.ITEMS, Items())


@native(list)
def _list(t: Tracer, iterable: Any = ()) -> Object:
    return iteration.to_list(t, iterable)


@native(tuple)
def _tuple(t: Tracer, iterable: Any = ()) -> tuple[Any, ...]:
    return tuple(iteration.items(t, iterable))


def entries_of(t: Tracer, sources: Iterable[Any]) -> dict[Hashable, Any]:
    """What a new dict holds that is made of these, with the ranks. Each is a dict, pairs, or keyword arguments."""
    entries, order, free = dict[Hashable, Any](), dict[Hashable, Any](), 0
    for source in sources:
        if is_dict(source) and not is_ordered(t, source):
            for key in keys(t, source):
                entries[own := _earlier_key(t, entries, key)] = get(t, source, key)
                order.setdefault(Rank(own), dict_order.shifted(t, dict_order.rank(t, source, key), free))
            free = dict_order.above(t, order.values())
            continue
        if is_dict(source):
            pairs = [[key, get(t, source, key)] for key in keys(t, source)]
        elif isinstance(source, dict):
            pairs = [[key, value] for key, value in source.items()]
        else:
            pairs = [iteration.unpack(t, pair, 2) for pair in iteration.items(t, source)]
        for key, value in pairs:
            lost = isinstance(key, Unordered)
            key = str(key) if lost else key_of(t, key)
            entries[key := _earlier_key(t, entries, key) if instances_in(key) else key] = value
            if Rank(key) not in order:
                order[Rank(key)], free = LOST_ORDER if lost else free, dict_order.shifted(t, free, 1)
    return entries | order


def empty_dict(t: Tracer) -> Object:
    return typed_items.new_dict(t) if is_typed_by_numba(t) else t.new(dict, {})


@native(dict)
def _dict(t: Tracer, /, *args: Any, **entries: Any) -> Object:
    return make_dict(t, *args, **entries) if args or entries else empty_dict(t)


def make_dict(t: Tracer, source: Any = (), /, **entries: Any) -> Object:
    return t.new(dict, entries_of(t, [source, entries]))


@native_method(dict, "copy")
def _copy(t: Tracer, thing: Object) -> Object:
    own = {Key.FACTORY: t.known(t.peek(thing, Key.FACTORY), TypeError, "")} if thing.cls is defaultdict else {}
    return typed_items.typed_like(t, t.new(thing.cls, entries_of(t, [thing]) | own), thing)


class DictView:
    """The class of views, which see later changes. Each has a "dict", and the "part" of (key, value) that it gives."""


def viewed_keys(t: Tracer, value: Any) -> tuple[Any, ...] | None:
    """What a view of a dict's keys has now. None for anything else."""
    if not isinstance(value, Object) or value.cls is not DictView or t.known(t.peek(value, "part"), TypeError, "") != 0:
        return None
    return _tuple(t, value)


native_method(dict, "keys")(lambda t, thing: t.new(DictView, {"dict": thing, "part": 0}))
native_method(dict, "values")(lambda t, thing: t.new(DictView, {"dict": thing, "part": 1}))
native_method(dict, "items")(lambda t, thing: t.new(DictView, {"dict": thing, "part": slice(None)}))


def delete(t: Tracer, container: Any, index: Any) -> None:
    if isinstance(container, Object) and container.cls is list and not isinstance(index, slice):
        _pop(t, container, index)
    elif is_dict(container):
        if container.cls is not Counter:
            t.check(
                KeyError, "the dict has no such key", t.b.apply("not", operators.truth(t, has_key(t, container, index)))
            )
        if t.heap.group(container) is not None:
            raise Unsupported("a key is deleted from a dict that is shared", "Give it another value instead.")

        def remove(key: Hashable) -> None:
            t.write(container, key, UNBOUND)
            t.write(container, Rank(key), UNBOUND)

        _with_key(t, container, index, remove, lambda: None)
    elif (method := operators.special(t, container, "delitem")) is not UNBOUND:
        calls.call(t, method, index)
    else:
        get(t, container, index)
        put(t, container, index, ())

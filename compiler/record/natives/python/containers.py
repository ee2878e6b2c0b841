"""Python's containers, iterators and reflection. Most of it only moves references, and runs as it is."""

import _operator
import _thread
import bisect
import collections
import contextvars
import functools
import gc
import heapq
import inspect
import itertools
import operator
import re
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.record.operations import NUMBERS
from adjoin.compiler.record.python import hooks
from adjoin.compiler.record.python.attributes import attribute
from adjoin.compiler.record.python.calls import MISSING, bound, callee, lookup, special
from adjoin.compiler.record.python.iteration import SAFE, iterate, mapping
from adjoin.compiler.record.python.operators import BINARY, MIRRORED, SIMPLE, hashed, note_key, position_of, tested
from adjoin.compiler.record.python.reach import is_inert
from adjoin.compiler.record.python.unknown import package_of
from adjoin.compiler.record.registry import Handler, claims, handles, harmless
from adjoin.compiler.record.state import ACTIVE
from adjoin.runtime.structures import is_trusted

# The methods of these classes, but for those that are handled below, compute on no number.
GLUE = SAFE | {
    *(object, type, int, bool, slice, property, super, classmethod, staticmethod, types.NoneType, types.ModuleType),
    *(types.FunctionType, types.MethodType, types.GeneratorType, types.CoroutineType, types.SimpleNamespace),
    *(types.CodeType, types.FrameType, types.CellType, types.GenericAlias, types.UnionType, types.EllipsisType),
    *(re.Pattern, re.Match, weakref.ref, contextvars.ContextVar, functools.partial, np.dtype, type(np.zeros(0).flags)),
    *(_thread.LockType, _thread.RLock, _thread._local, operator.itemgetter, operator.attrgetter, operator.methodcaller),
}
# Likewise all of these modules, which look at functions and classes but call none that they are given.
REFLECTION = "abc _abc inspect typing re importlib _frozen_importlib _weakref _weakrefset traceback gc".split()
RUNNERS = {id(each) for each in (inspect.getmembers, vars(inspect).get("_getmembers"))}  # but these do
_native: Any
_class: Any
harmless(issubclass, callable, id, super, vars, dir, locals, globals, chr, ord, bin, hex, oct)
harmless(slice, object, property, classmethod, staticmethod, delattr, __import__, memoryview)
harmless(sys.exc_info, sys.getrefcount, sys.getsizeof, sys.intern, weakref.proxy)
harmless(types.MethodType, types.FunctionType, types.SimpleNamespace, types.MappingProxyType, functools.partial)
harmless(functools.update_wrapper, functools.wraps, functools.lru_cache, functools.cache)
harmless(operator.itemgetter, operator.attrgetter, operator.methodcaller, operator.is_, operator.is_not)
harmless(object.__new__, list.__new__, dict.__new__, set.__new__, collections.deque.__new__, int.__new__)
harmless(itertools.repeat, collections.namedtuple, _operator.length_hint)


@claims
def _glue(function: Any) -> Handler | None:
    if type(function) is types.BuiltinFunctionType:
        owner = function.__self__
    elif type(function) in (types.WrapperDescriptorType, types.MethodDescriptorType):
        owner = function.__objclass__
    else:
        owner = function
    if owner is itertools.chain and function.__name__ == "from_iterable":
        return lambda rows: itertools.chain.from_iterable(map(iterate, iterate(rows)))
    if isinstance(owner, type) and issubclass(owner, dict) and function.__name__ == "fromkeys":
        return lambda iterable, value=None: function(map(hooks.keyed, iterate(iterable)), value)
    if isinstance(owner, type) and (owner in GLUE and owner is not function or _is_exception(owner)):
        return function  # type: ignore[no-any-return]
    is_routine = isinstance(function, (types.FunctionType, types.BuiltinFunctionType)) and id(function) not in RUNNERS
    return function if is_routine and package_of(function) in REFLECTION and is_trusted(function) else None


def _is_exception(cls: type) -> bool:
    return issubclass(cls, BaseException) and cls.__module__ == "builtins"


def _iterating(native: Any, first: int = 0, last: int | None = None, calls: int | None = None) -> None:
    """It goes through the arguments from `first` to `last`, and calls the one at `calls`."""

    @handles(native)
    def call(*args: Any, **keywords: Any) -> Any:
        given = list(args)
        given[first:last] = map(iterate, args[first:last])
        if calls is not None and calls < len(given):
            given[calls] = callee(given[calls])
        if "key" in keywords:
            keywords["key"] = callee(keywords["key"])
        if "iterable" in keywords:
            keywords["iterable"] = iterate(keywords["iterable"])
        return native(*given, **keywords)


for _native in (list, tuple, zip, itertools.chain, itertools.product, itertools.zip_longest, itertools.compress):
    _iterating(_native)
for _name in "islice cycle pairwise tee combinations combinations_with_replacement permutations".split():
    _iterating(getattr(itertools, _name), 0, 1)
for _native in (enumerate, collections.deque):
    _iterating(_native, 0, 1)
for _native in (tuple.__new__, list.__init__, list.extend, list.__iadd__, collections.deque.__init__):
    _iterating(_native, 1, 2)
for _native in (collections.deque.extend, collections.deque.extendleft, collections.deque.__iadd__):
    _iterating(_native, 1, 2)
_iterating(map, 1, calls=0)
_iterating(itertools.groupby, 0, 1, calls=1)
for _native in (functools.reduce, itertools.takewhile, itertools.dropwhile, itertools.filterfalse):
    _iterating(_native, 1, 2, calls=0)
handles(list.__setitem__)(
    lambda x, key, value: list.__setitem__(x, key, iterate(value) if type(key) is slice else value)
)
handles(filter)(lambda test, items: filter(lambda x: tested(x if test is None else callee(test)(x)), iterate(items)))
handles(range)(lambda *bounds: range(*map(hooks.as_index, bounds)))
handles(operator.index)(lambda value: operator.index(hooks.as_index(value)))
handles(len)(lambda x: len(x) if type(x) in SAFE or not (own := special(x, "__len__")) else operator.index(own()))
handles(any)(lambda items: any(map(tested, iterate(items))))
handles(all)(lambda items: all(map(tested, iterate(items))))
handles(itertools.starmap)(lambda function, rows: itertools.starmap(callee(function), map(iterate, iterate(rows))))
handles(operator.truth)(lambda x: bool(tested(x)))
handles(operator.not_)(lambda x: not tested(x))


@handles(itertools.accumulate)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    return itertools.accumulate(iterate(iterable), callee(func or operator.add), initial=initial)


@handles(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Any:
    if type(start) is int and type(step) is int:
        return itertools.count(start, step)
    return itertools.accumulate(itertools.repeat(step), BINARY["add"], initial=start)


# Orders. They choose among references, and a tie either way is a kink at most.


class _Ranked:
    """Takes the place of an object, or of a tuple that may hold one, whose comparison is Python code of the user's."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __lt__(self, other: "_Ranked") -> Any:
        return BINARY["lt"](self.value, other.value)


def _has_own_order(value: Any) -> bool:
    if type(value) is tuple or type(value) is list:
        return any(map(_has_own_order, value))
    return special(value, "__lt__") is not None


@handles(list.sort)
def _sort(items: list[Any], /, *, key: Any = None, reverse: Any = False) -> None:
    old = list.copy(items)
    ranks = old if key is None else list(map(callee(key), old))
    if not (SIMPLE | NUMBERS).issuperset(map(type, ranks)) and any(map(_has_own_order, ranks)):
        ranks = list(map(_Ranked, ranks))
    order = sorted(range(len(old)), key=ranks.__getitem__, reverse=reverse)
    list.__setitem__(items, slice(None), [old[k] for k in order])


@handles(sorted)
def _sorted(iterable: Any, /, **keywords: Any) -> list[Any]:
    _sort(items := list(iterate(iterable)), **keywords)
    return items


def _bisecting(search: Any, insert: Any) -> None:
    @handles(search)
    def position(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> Any:
        if key is None and not _has_own_order(x) and not special(a, "__getitem__"):
            return search(a, x, lo, hi)
        key = callee(key) if key else lambda each: each
        return search(range(len(a)), _Ranked(x), lo, hi, key=lambda k: _Ranked(key(hooks.item(a, k))))

    @handles(insert)
    def put(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> None:
        hooks.method(a, "insert")(position(a, callee(key)(x) if key else x, lo, hi, key=key), x)


def _on_heap(native: Any) -> None:
    @handles(native)
    def call(heap: list[Any], /, *item: Any) -> Any:
        # Lazy keys are computed by the comparison that first meets an item, which is made here beforehand.
        for each in heap if native is heapq.heapify else item:
            if heap and each is not heap[0] and _has_own_order(each):
                BINARY["lt"](each, heap[0])
        return native(heap, *item)


_bisecting(bisect.bisect_left, bisect.insort_left)
_bisecting(bisect.bisect_right, bisect.insort_right)
for _native in (heapq.heappush, heapq.heapify, heapq.heapreplace, heapq.heappushpop):
    _on_heap(_native)
harmless(heapq.heappop)
handles(functools.cmp_to_key)(lambda mycmp: functools.cmp_to_key(callee(mycmp)))
harmless(type(functools.cmp_to_key(min)).__call__)


# Equality and hashing, by which a number may be recognised


def _compared(cls: Any, name: str) -> None:
    native = vars(cls)[f"__{name}__"]

    @handles(native)
    def compare(a: Any, b: Any) -> Any:
        if isinstance(b, cls) and not is_inert(ACTIVE.tape, (a, b)) and (name not in ("eq", "ne") or len(a) == len(b)):
            pairs = ((x, b.get(key, MISSING)) for key, x in a.items()) if cls is dict else zip(a, b)
            for x, y in pairs:
                if x is not y and not BINARY["eq"](x, y):
                    return name == "ne" if name in ("eq", "ne") else BINARY[name](x, y)
            return native(cls(), cls()) if len(a) == len(b) else BINARY[name](len(a), len(b))
        return native(a, b)


def _searching(cls: Any) -> None:
    @handles(cls.__contains__)
    def contains(items: Any, value: Any) -> bool:
        if type(value) is str or value is None:
            return cls.__contains__(items, value)  # type: ignore[no-any-return]
        return position_of(cls.__iter__(items), value) is not None

    for native in (cls.index, cls.count, *([cls.remove] if cls is not tuple else [])):
        handles(native)(functools.partial(_after_search, contains, native))


def _after_search(contains: Any, native: Any, items: Any, value: Any, *rest: Any) -> Any:
    contains(items, value)
    return native(items, value, *rest)


for _class in (list, tuple, collections.deque):
    _searching(_class)
for _class, _names in ((list, MIRRORED), (tuple, MIRRORED), (dict, ("eq", "ne"))):
    for _name in _names:
        _compared(_class, _name)


def _looking_up(native: Any, contains: Any) -> None:
    @handles(native)
    def call(container: Any, key: Any, /, *args: Any, **keywords: Any) -> Any:
        if type(key) is not int and (type(key) is not str or ACTIVE.tape.holders) and contains(container, hashed(key)):
            note_key(key)
        return native(container, key, *args, **keywords)


for _native in (dict.get, dict.__contains__, dict.pop, dict.setdefault, dict.__setitem__):
    _looking_up(_native, dict.__contains__)
for _name in ("pop", "setdefault", "__setitem__"):
    _looking_up(getattr(collections.OrderedDict, _name), dict.__contains__)
for _native in (set.__contains__, set.add, set.remove, set.discard):
    _looking_up(_native, set.__contains__)
_looking_up(frozenset.__contains__, frozenset.__contains__)
_looking_up(type({}.keys()).__contains__, operator.contains)


@handles(dict.__getitem__)
def _entry(table: Any, key: Any) -> Any:
    if dict.__contains__(table, hashed(key)):
        note_key(key)
    elif (missing := lookup(type(table), "__missing__")) is not MISSING:
        return bound(missing, table)(key)
    return dict.__getitem__(table, key)


@handles(collections.defaultdict.__missing__)
def _missing(table: Any, key: Any) -> Any:
    if table.default_factory is None:
        raise KeyError(key)
    hooks.set_item(table, key, value := callee(table.default_factory)())
    return value


def _through_proxy(name: str) -> None:
    @handles(vars(types.MappingProxyType)[name])
    def call(proxy: Any, *args: Any) -> Any:
        (table,) = gc.get_referents(proxy)
        return hooks.method(table, name)(*args)


for _name in ("__getitem__", "__contains__", "get", "values", "items"):
    _through_proxy(_name)


def _pairs(source: Any) -> Any:
    return mapping(source) if hasattr(type(source), "keys") else map(iterate, iterate(source))


def _filling(native: Any, position: int) -> None:
    @handles(native)
    def call(*args: Any, **keywords: Any) -> Any:
        return native(*args[:position], *map(_pairs, args[position:]), **keywords)


for _native, _position in ((dict, 0), (collections.OrderedDict, 0), (collections.defaultdict, 1), (dict.__init__, 1)):
    _filling(_native, _position)
for _native in (dict.update, collections.OrderedDict.update, collections.OrderedDict.__init__):
    _filling(_native, 1)


def _merging(native: Any, position: int) -> None:
    """It makes one set of the members of the arguments from `position` on, and of those before, or compares them."""

    @handles(native)
    def call(*args: Any, **keywords: Any) -> Any:
        if native.__name__[2:-2] in SET_OPERATORS and not isinstance(args[1], SETS):
            return native(*args)
        given = [x if isinstance(x, SETS) else list(iterate(x)) for x in args[position:]]
        groups = [x for x in args[:position] if isinstance(x, SETS)] + given
        if ACTIVE.tape.holders or not all(SIMPLE.issuperset(map(type, x)) for x in given):
            members = list(map(hashed, itertools.chain(*groups)))
            if len(set(members)) < len(set(map(id, members))):
                note_key(tuple(members))
        return native(*args[:position], *given, **keywords)


SETS: tuple[Any, ...] = set, frozenset, type({}.keys())
SET_OPERATORS = "and or sub xor iand ior isub ixor eq ne le ge".split()
SET_METHODS = "update union intersection difference issubset issuperset isdisjoint".split()
for _native in (set, frozenset):
    _merging(_native, 0)
for _native in (set.__init__, frozenset.__new__):
    _merging(_native, 1)
for _class in SETS:
    for _name in vars(_class).keys() & {*SET_METHODS, *(f"__{name}__" for name in SET_OPERATORS)}:
        _merging(vars(_class)[_name], 1)


# Callables that call others


@handles(functools.partial.__call__)
def _partial(partial: Any, /, *args: Any, **keywords: Any) -> Any:
    return callee(partial.func)(*partial.args, *args, **partial.keywords | keywords)


@handles(operator.call)
def _call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return callee(function)(*args, **keywords)


handles(types.FunctionType.__call__, types.MethodType.__call__)(_call)
handles(staticmethod.__call__)(lambda member, /, *args, **keywords: _call(member.__func__, *args, **keywords))


def _getter(cls: Any, get: Callable[[Any, Any], Any]) -> None:
    @handles(cls.__call__)
    def call(getter: Any, owner: Any) -> Any:
        found = tuple(get(owner, key) for key in getter.__reduce__()[1])
        return found if len(found) > 1 else found[0]


_getter(operator.itemgetter, hooks.item)
_getter(operator.attrgetter, lambda owner, path: functools.reduce(attribute, path.split("."), owner))


@handles(operator.methodcaller.__call__)
def _methodcaller(caller: Any, owner: Any) -> Any:
    maker, given = caller.__reduce__()
    name, *args = (*maker.args, *given) if isinstance(maker, functools.partial) else given
    return hooks.method(owner, name)(*args, **getattr(maker, "keywords", {}))


@handles(memoryview.__getitem__)
def _in_memory(view: Any, key: Any) -> Any:
    result = view[key]
    return callee(np.ndarray.item)(np.asarray(view), key) if isinstance(result, float) else result


handles(memoryview.__setitem__)(lambda view, key, value: hooks.set_item(np.asarray(view), key, value))
handles(memoryview.tolist)(lambda view: callee(np.ndarray.tolist)(np.asarray(view)))
handles(memoryview.__iter__)(lambda view: (_in_memory(view, k) for k in range(len(view))))
harmless(memoryview.cast, memoryview.release, memoryview.toreadonly, memoryview.__enter__, memoryview.__exit__)

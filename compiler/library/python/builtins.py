"""Python's builtins, and the methods of lists, tuples and dicts."""

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import (
    convert,
    dtype_of,
    intrinsic,
    is_complex,
    is_sized,
    is_static,
    primitive,
    refuse,
    specimen,
    static,
)
from adjoin.compiler.library.base.registry import implements, method_of
from adjoin.compiler.library.python.iterators import MISSING, is_stream, pairs_of_stream
from adjoin.runtime.errors import AdjoinError

UNSORTABLE = "this sorts a NaN, and Python's order then depends on its algorithm. Use np.sort or np.argsort."


def _one_number(x: Any) -> Any:
    if isinstance(x, str):
        refuse("a number that has been turned into text has lost its derivative", "Keep it as a number.")
    if isinstance(x, np.ndarray):
        if x.size != 1:
            raise TypeError("only arrays of one element can be converted to Python scalars")
        return x.item()
    if x is None or isinstance(x, (list, tuple, dict)):
        raise TypeError("the argument must be a string or a number")
    return x


@implements(float)
def float_(x: Any = 0.0) -> Any:
    if is_complex(x := _one_number(x)):
        raise TypeError("a complex number cannot be converted to a float")
    return convert(x, float)


@implements(int, math.trunc)
def int_(x: Any = 0) -> Any:
    x = _one_number(x)
    if not is_static(x) or not isinstance(x, int):
        if np.isnan(x):
            raise ValueError("cannot convert float NaN to integer")
        if np.isinf(x):
            raise OverflowError("cannot convert float infinity to integer")
    return convert(x, int)


@implements(complex)
def complex_(real: Any = 0.0, imag: Any = 0.0) -> Any:
    if is_complex(real) or is_complex(imag):
        return convert(real + 1j * imag, complex)
    return convert(primitive("complex", float(real), float(imag)), complex)


@implements(operator.index)
def index_(x: Any) -> Any:
    return range(x).stop


@implements(round)
def round_(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return int(np.rint(number) if dtype_of(number).kind == "f" else number)
    if isinstance(number, np.generic):
        return np.round(number, ndigits)
    if isinstance(number, float) and ndigits > 0:
        return float(_to_decimals(number, 10.0**ndigits))
    return np.round(number, ndigits).item()


def _to_decimals(x: Any, scale: Any) -> Any:
    """Python rounds the exact product, so 0.15 goes down. Splitting x recovers what multiplying loses."""
    scaled, head = x * scale, np.float64(np.float32(x))
    lost = (head * scale - scaled) + (x - head) * scale
    tie = scaled - np.floor(scaled) == 0.5
    return np.rint(scaled + 0.25 * np.sign(lost) if tie else scaled) / scale if abs(scaled) < 2.0**52 else x


@implements(pow)
def pow_(base: Any, exp: Any) -> Any:
    return base**exp


def _extreme(wins: Any, values: Any, key: Any, default: Any) -> Any:
    """The first of the best, as in Python: so a tie gives its derivative to the earlier operand."""
    found = record = None  # the best is in a tuple, since it may be None itself
    for value in values[0] if len(values) == 1 else values:
        score = None if key is None else key(value)
        if found is None or (wins(value, found[0]) if key is None else wins(score, record)):
            found, record = (value,), score
    if found is None:
        if default is MISSING:
            raise ValueError("max() or min() of an empty sequence")
        return default
    best = found[0]
    return best + 0 if isinstance(best, (int, float, np.number)) and not isinstance(best, bool) else best


def _integers(values: Any, key: Any) -> Any:
    return (
        len(values) > 1
        and key is None
        and all([isinstance(x, (int, np.int64)) and not isinstance(x, bool) for x in values])
    )


@implements(max)
def max_(*values: Any, key: Any = None, default: Any = MISSING) -> Any:
    if _integers(values, key):
        return int(functools.reduce(np.maximum, values))
    return _extreme(operator.gt, values, key, default)


@implements(min)
def min_(*values: Any, key: Any = None, default: Any = MISSING) -> Any:
    if _integers(values, key):
        return int(functools.reduce(np.minimum, values))
    return _extreme(operator.lt, values, key, default)


@implements(sum)
def sum_(iterable: Any, /, start: Any = 0) -> Any:
    for item in iterable:
        start = start + item
    return start


@implements(any)
def any_(iterable: Any) -> Any:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@implements(all)
def all_(iterable: Any) -> Any:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


@implements(map)
def map_(function: Any, *iterables: Any) -> Any:
    return (function(*items) for items in zip(*iterables))


@implements(filter)
def filter_(function: Any, iterable: Any) -> Any:
    return (item for item in iterable if (item if function is None else function(item)))


@implements(functools.reduce)
def reduce(function: Any, iterable: Any, initial: Any = MISSING) -> Any:
    if initial is MISSING and is_stream(iterable):
        total = None
        for item in iterable:
            total = (item if total is None else function(total[0], item),)
        if total is None:
            raise TypeError("reduce() of empty iterable with no initial value")
        return total[0]
    if initial is MISSING:
        iterable = list(iterable)
        initial = iterable.pop(0)
    for item in iterable:
        initial = function(initial, item)
    return initial


@implements(itertools.chain)
def chain(*iterables: Any) -> Any:
    return (item for iterable in iterables for item in iterable)


@implements(itertools.pairwise)
def pairwise(iterable: Any) -> Any:
    if is_stream(iterable) or isinstance(iterable, (list, np.ndarray)):  # a loop may change the items ahead of it
        return pairs_of_stream(iterable)
    items = list(iterable)
    return zip(items[:-1], items[1:])


@implements(itertools.combinations)
def combinations(iterable: Any, r: Any) -> Any:
    items = list(iterable)

    def after(start: Any, count: Any) -> Any:
        return (
            [()]
            if count == 0
            else ((items[i], *rest) for i in range(start, len(items)) for rest in after(i + 1, count - 1))
        )

    return after(0, r)


@implements(sorted)
def sorted_(iterable: Any, *, key: Any = None, reverse: Any = False) -> Any:
    items = list(iterable)
    keys = items if key is None else [key(item) for item in items]
    if is_sized(keys) and is_static(tuple(keys)):
        step = -1 if static(reverse) else 1  # equal items keep their order, even in reverse
        ranked = sorted(tuple([(each, step * k) for k, each in enumerate(keys)]), reverse=step < 0)
        return [items[step * pair[1]] for pair in ranked]
    # Reversing before and after keeps equal items in their order.
    count = len(keys)
    keys = keys[::-1] if reverse else keys
    order = _order_of_numbers(keys) if isinstance(_sample(keys), (int, float, np.generic)) else _order_by_merging(keys)
    return [items[count - 1 - order[count - 1 - k] if reverse else order[k]] for k in range(count)]


def _sample(items: Any) -> Any:
    return items[0] if is_sized(items) else specimen(items)


def _order_of_numbers(keys: Any) -> Any:
    numbers = np.array(keys)
    if len(numbers) > 1 and np.any(np.isnan(numbers)):
        raise AdjoinError(UNSORTABLE)
    return np.argsort(numbers, kind="stable")


def _order_by_merging(keys: Any) -> Any:
    """A stable sort that asks only `<`, as Python's does."""
    count, width = len(keys), 1
    order = np.arange(count)
    while width < count:
        runs = order.copy()
        for start in range(0, count, 2 * width):
            middle, stop = min(start + width, count), min(start + 2 * width, count)
            i, j = start, middle
            for k in range(start, stop):
                if i == middle or j < stop and _precedes(keys[runs[j]], keys[runs[i]]):
                    order[k], j = runs[j], j + 1
                else:
                    order[k], i = runs[i], i + 1
        width *= 2
    return order


def _precedes(one: Any, other: Any) -> Any:
    if isinstance(one, (tuple, list)) and not one < other and not one >= other:
        raise AdjoinError(UNSORTABLE)
    return bool(one < other)


@intrinsic
def matches(left: Any, right: Any) -> Any:
    """`left is right or left == right`, as containers compare their items."""


def contains(container: Any, item: Any) -> Any:
    if isinstance(container, np.ndarray):
        return bool(np.any(container == item))
    return any(matches(each, item) for each in container)


def equal_dicts(left: Any, right: Any) -> Any:
    return len(left) == len(right) and all(key in right and matches(left[key], right[key]) for key in left)


def same_key(left: Any, right: Any) -> Any:
    """Of two instances with their own `__hash__`."""
    return matches(left, right) and hash(left) == hash(right)


def compare_sequences(compare: Any, left: Any, right: Any) -> Any:
    for a, b in zip(left, right):
        if not matches(a, b):
            return compare is operator.ne or compare is not operator.eq and compare(a, b)
    return compare(len(left), len(right))


def join_lists(left: Any, right: Any) -> Any:
    return [item for items in (left, right) for item in items]


def repeat_list(items: Any, count: Any) -> Any:
    return [item for _ in range(count) for item in items]


@method_of(list, "extend")
def extend(items: Any, more: Any) -> None:
    for item in list(more):
        items.append(item)


@method_of(list, "copy")
def copy_list(items: Any) -> Any:
    return items[:]


@method_of(list, "insert")
def insert(items: Any, index: Any, item: Any) -> None:
    tail = items[index:]
    for _ in range(len(tail)):
        items.pop()
    items.append(item)
    items.extend(tail)


@method_of(list, "reverse")
def reverse_list(items: Any) -> None:
    backward = items[::-1]
    items.clear()
    items.extend(backward)


@method_of(list, "sort")
def sort_list(items: Any, *, key: Any = None, reverse: Any = False) -> None:
    ordered = sorted(items, key=key, reverse=reverse)
    items.clear()
    items.extend(ordered)


@method_of(list, "index")
@method_of(tuple, "index")
def index_of(items: Any, item: Any, /) -> Any:
    for position, each in enumerate(items):
        if matches(each, item):
            return position
    raise ValueError("the item is not in the sequence")


@method_of(list, "remove")
def remove(items: Any, item: Any, /) -> None:
    del items[index_of(items, item)]


@method_of(list, "count")
@method_of(tuple, "count")
def count_of(items: Any, item: Any) -> Any:
    return sum(1 if matches(each, item) else 0 for each in items)


@method_of(dict, "get")
def dict_get(entries: Any, key: Any, default: Any = None) -> Any:
    return entries[key] if key in entries else default  # noqa: SIM401


@method_of(dict, "setdefault")
def dict_setdefault(entries: Any, key: Any, default: Any = None) -> Any:
    if key not in entries:
        entries[key] = default
    return entries[key]


@method_of(dict, "pop")
def dict_pop(entries: Any, key: Any, default: Any = MISSING) -> Any:
    if key not in entries:
        if default is MISSING:
            raise KeyError(key)
        return default
    value = entries[key]
    del entries[key]
    return value


@method_of(dict, "popitem")
def dict_pop_item(entries: Any) -> Any:
    if not entries:
        raise KeyError("popitem(): dictionary is empty")
    key = list(entries)[-1]
    return key, entries.pop(key)


@method_of(dict, "update")
def dict_update(entries: Any, more: Any = (), /, **named: Any) -> None:
    for key, value in dict(more, **named).items():
        entries[key] = value


def collect(items: Any) -> Any:
    members = set()
    for item in items:
        members.add(item)
    return members


def dict_union(left: Any, right: Any) -> Any:
    return {**left, **right}


@method_of(type, "fromkeys")
def dict_from_keys(owner: Any, keys: Any, value: Any = None, /) -> Any:
    if owner is not dict:
        refuse("fromkeys is supported only for dict")
    return {key: value for key in keys}  # noqa: C420

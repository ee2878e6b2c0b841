"""The methods of `collections.deque`, which is traced as a list with a limit, and of `collections.Counter`."""

from collections import Counter
from typing import Any

from adjoin.compiler.library.base.core import intrinsic, is_sized
from adjoin.compiler.library.base.registry import method_of


@intrinsic
def limit_of(queue: Any) -> Any:
    """A deque's `maxlen`. Raises AttributeError for a plain list."""


def trim(queue: Any, end: Any) -> None:
    limit = limit_of(queue)
    if limit is not None and len(queue) > limit:
        queue.pop(end)


@method_of(list, "popleft")
def pop_left(queue: Any) -> Any:
    limit_of(queue)
    return queue.pop(0)


@method_of(list, "extendleft")
def extend_left(queue: Any, more: Any) -> None:
    for item in list(more):
        queue.appendleft(item)


@method_of(list, "rotate")
def rotate(queue: Any, n: Any = 1) -> None:
    limit_of(queue)
    cut = -n % max(len(queue), 1)
    if is_sized(queue):
        items = list(queue)
        queue.clear()
        queue.extend(items[cut:] + items[:cut])
    elif 2 * cut <= len(queue):
        for _ in range(cut):
            queue.append(queue.popleft())
    else:
        for _ in range(len(queue) - cut):
            queue.appendleft(queue.pop())


def _count(counts: Any, source: Any, sign: Any) -> None:
    if isinstance(source, dict):
        for key, count in source.items():
            counts[key] += sign * count
    else:
        for key in source:
            counts[key] += sign


@method_of(Counter, "update")
def add_counts(counts: Any, source: Any = (), /, **named: Any) -> None:
    _count(counts, source, 1)
    _count(counts, named, 1)


@method_of(Counter, "subtract")
def subtract_counts(counts: Any, source: Any = (), /, **named: Any) -> None:
    _count(counts, source, -1)
    _count(counts, named, -1)


@method_of(Counter, "total")
def total(counts: Any) -> Any:
    return sum(counts.values())


@method_of(Counter, "most_common")
def most_common(counts: Any, n: Any = None) -> Any:
    return sorted(counts.items(), key=lambda pair: pair[1], reverse=True)[: None if n is None else max(n, 0)]


def larger_counts(left: Any, right: Any) -> Any:
    larger = {key: max(left[key], right[key]) for key in {**left, **right}}
    return Counter({key: count for key, count in larger.items() if count > 0})

"""`next`, `itertools`, and the forms of the builtins that take a generator's items only as they are needed."""

import itertools
import operator
from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import intrinsic, refuse
from adjoin.compiler.library.base.registry import implements, method_of

MISSING: Any = type("Missing", (), {})


@intrinsic
def advance(iterator: Any) -> Any:
    """The next item in a tuple, or None."""


@intrinsic
def is_stream(iterable: Any) -> Any:
    """Whether taking its items runs a generator function, which may have effects or no end."""


@implements(next)
def next_(iterator: Any, default: Any = MISSING, /) -> Any:
    found = advance(iterator)
    if found is not None:
        return found[0]
    if default is MISSING:
        raise StopIteration("the iterator has no more items")
    return default


def drain(iterator: Any) -> Any:
    while True:
        found = advance(iterator)
        if found is None:
            return
        yield found[0]


def enumerate_stream(stream: Any, position: Any) -> Any:
    for item in stream:
        yield position, item
        position += 1


def _row(iterators: Any) -> Any:
    """An item from each, or None as soon as one has run out."""
    if not iterators:
        return ()
    found = advance(iterators[0])
    if found is None:
        return None
    rest = _row(iterators[1:])
    return None if rest is None else (found[0], *rest)


def zip_stream(before: Any, stream: Any, after: Any) -> Any:
    """One stream drives the loop, and the other iterators are stepped."""
    head = _row(before)
    if head is None:
        return
    for item in stream:
        tail = _row(after)
        if tail is None:
            return
        yield *head, item, *tail
        head = _row(before)
        if head is None:
            return


def zip_strictly(stream: Any, others: Any) -> Any:
    for item in stream:
        tail = _row(others)
        if tail is None:
            raise ValueError("zip() arguments have different lengths")
        yield item, *tail
    for other in others:
        if advance(other) is not None:
            raise ValueError("zip() arguments have different lengths")


def pairs_of_stream(stream: Any) -> Any:
    last = None
    for item in stream:
        if last is not None:
            yield last[0], item
        last = (item,)


@implements(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Any:
    while True:
        yield start
        start = start + step


@implements(itertools.repeat)
def repeat(object: Any, times: Any = None) -> Any:
    for _ in itertools.count() if times is None else range(times):
        yield object


@implements(itertools.cycle)
def cycle(iterable: Any, /) -> Any:
    if is_stream(iterable):
        refuse("itertools.cycle of a generator is not supported", "Make a list of it first.")
    items, count = list(iterable), 0
    while len(items) > 0:
        # The first round reads the source as it is by then.
        if isinstance(iterable, (list, np.ndarray)) and count < len(items):
            items[count] = iterable[count]
        yield items[count % len(items)]
        count += 1


@implements(itertools.islice)
def islice(iterable: Any, first: Any, stop: Any = MISSING, step: Any = None, /) -> Any:
    start, stop = (None, first) if stop is MISSING else (first, stop)
    start, step = 0 if start is None else start, 1 if step is None else step
    if start < 0 or step < 1 or stop is not None and stop < 0:
        raise ValueError("the bounds of islice() must not be negative, and its step must be positive")
    return _sliced(iterable, start, None if stop is None else max(start, stop), step)


def _sliced(iterable: Any, start: Any, stop: Any, step: Any) -> Any:
    if stop == 0:
        return
    for position, item in enumerate_stream(iterable, 0):
        if (start == 0 or position >= start) and (step == 1 or (position - start) % step == 0):
            yield item
        if position + 1 == stop:
            return


@implements(itertools.takewhile)
def takewhile(predicate: Any, iterable: Any, /) -> Any:
    for item in iterable:
        if not predicate(item):
            return
        yield item


@implements(itertools.dropwhile)
def dropwhile(predicate: Any, iterable: Any, /) -> Any:
    dropping = True
    for item in iterable:
        if not (dropping and predicate(item)):
            dropping = False
            yield item


@implements(itertools.starmap)
def starmap(function: Any, iterable: Any, /) -> Any:
    for args in iterable:
        yield function(*args)


@implements(itertools.accumulate)
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    total, combine = None if initial is None else (initial,), operator.add if func is None else func
    if initial is not None:
        yield initial
    for item in iterable:
        total = (item if total is None else combine(total[0], item),)
        yield total[0]


@method_of(type, "from_iterable")
def from_iterable(owner: Any, iterables: Any, /) -> Any:
    if owner is not itertools.chain:
        refuse("from_iterable is supported only for itertools.chain")
    for iterable in iterables:
        yield from iterable

"""The making of defaultdict, OrderedDict, Counter and deque. Their methods are in `library.python.queues`."""

import collections
from typing import Any

from adjoin.compiler.frontend.python import calls, containers, iteration
from adjoin.compiler.frontend.state.natives import native
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Items, Key, Object
from adjoin.compiler.library.python import queues


@native(collections.OrderedDict)
def _ordered(t: Tracer, source: Any = (), /, **entries: Any) -> Object:
    return t.new(collections.OrderedDict, containers.entries_of(t, [source, entries]))


@native(collections.defaultdict)
def _default(t: Tracer, factory: Any = None, source: Any = (), /, **entries: Any) -> Object:
    return t.new(collections.defaultdict, containers.entries_of(t, [source, entries]) | {Key.FACTORY: factory})


@native(collections.Counter)
def _counter(t: Tracer, source: Any = (), /, **entries: Any) -> Object:
    counts = t.new(collections.Counter, {})
    calls.call(t, queues.add_counts, counts, source, **entries)
    return counts


@native(collections.deque)
def _deque(t: Tracer, iterable: Any = (), maxlen: Any = None) -> Object:
    """A list with a limit, so that all that reads lists reads deques."""
    if maxlen is not None:
        t.check(ValueError, "maxlen must be non-negative", t.b.apply("lt", t.integer(maxlen), t.integer(0)))
    queue = t.new(list, {Key.ITEMS: Items(), Key.LIMIT: maxlen})
    iteration.fill(t, queue, iterable)
    return queue


@native(queues.limit_of)
def _limit_of(t: Tracer, queue: Object) -> Any:
    return t.known(t.peek(queue, Key.LIMIT), AttributeError, "a list has no such method")

"""Corners of the builtins and containers, where a plausible shortcut gives another answer than Python."""

import collections
import types

import numpy as np
import pytest
from checks import check, fails_alike, refused, table

pytestmark = pytest.mark.filterwarnings("ignore:.*runs in the interpreter")
X = np.array([0.7, 2.1, 1.3])


def weighted(items):
    total = 0.0
    for position, item in enumerate(items):
        total += 2.0**position * item
    return total


class Backward:
    def __init__(self, value):
        self.value = value

    def __lt__(self, other):
        return self.value > other.value

    def __iter__(self):
        yield self.value

    def __reversed__(self):
        return iter([5 * self.value])

    def __contains__(self, item):
        return 5


test_sorting = table(
    (lambda x: weighted(each.value for each in sorted([Backward(each) for each in x])), X),
    (lambda x: weighted(pair[1] for pair in sorted([(2**60 + len(x), x[0]), (2**60 + 1, x[1])])), X),
    (lambda x: weighted(sorted(x, key=lambda each: each > 1, reverse=True)), X),
    (lambda x: weighted(pair[1] for pair in sorted([(each > 1, each) for each in x], reverse=True)), X),
    higher=False,
)


def reversed_early(x):
    items = [x[0], x[1]]
    backward = reversed(items)
    items.append(x[2])
    return weighted(backward)


def repeated_in_place(x):
    items = alias = [x[0], x[1]]
    items *= 2
    return weighted(alias) * {"a": 1.0, "b": x[2]}.popitem()[1]


def asked_for_forgiveness(x):
    try:
        return ([1.0, 2.0] + float(x[0]))[0]
    except TypeError:
        return x[1]


def kinds(x):
    entries, backward = {"a": 1}, Backward(1.0)
    found = [hasattr(entries, "__len__"), hasattr(1.0, "shape"), hasattr(backward, "__dict__"), isinstance({1}, set)]
    found += [isinstance(entries.keys(), collections.abc.Set), isinstance(backward.__lt__, types.MethodType)]
    return x * weighted([*found, isinstance(map(abs, x), types.GeneratorType), 1 in backward])


def first_in_first_out(x):
    queue, total = collections.deque(), 0.0
    for k in range(9 * len(x)):
        queue.append(np.sin(x[k % 3] + total))
        if k % 3:
            total += queue.popleft() ** 2
    return total + weighted(queue) / 100


test_containers = table(
    (reversed_early, X),
    (repeated_in_place, X),
    (asked_for_forgiveness, X),
    (kinds, X),
    (first_in_first_out, X),
    (lambda x: weighted(reversed(Backward(x[0]))) * (5).bit_length(), X),
    (lambda x: {"k3": x[0]}.get(f"k{len(x)}", x[1]) * getattr(types.SimpleNamespace(k3=x[2]), f"k{len(x)}", 0.0), X),
    higher=False,
)


def test_a_queue_in_compiled_code():
    check(first_in_first_out, X, backend="cpu", slow=True)


def grows_while_it_is_read(x):
    entries = {"a": x}
    for _ in entries:
        entries["b"] = x
    return x


def test_errors():
    fails_alike(grows_while_it_is_read, X)
    fails_alike(lambda x: {(1, 2): x}[[1, 2]], X)
    fails_alike(lambda x: [1.0, 2.0] * x[0], X)
    refused(lambda x: sorted([x[1], x[0] * np.nan, x[2]])[0], X, match="sorts a NaN")

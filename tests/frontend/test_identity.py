"""`is`, `==`, `in`, `id` and `hash`; instances in sets and as keys; and arrays that share memory."""

import collections
import dataclasses
import enum

import numpy as np
import pytest
from checks import check, fails_alike, refused, table

from adjoin import differentiate

pytestmark = pytest.mark.filterwarnings("ignore:.*runs in the interpreter")
X = np.array([0.7, 1.3, 2.1])


class Node:
    def __init__(self, weight):
        self.weight, self.links = weight, []


class Labelled:
    def __init__(self, label, weight):
        self.label, self.weight = label, weight

    def __eq__(self, other):
        return self.label == other.label

    def __hash__(self):
        return hash(self.label)


@dataclasses.dataclass
class Sample:
    value: float
    note: int = dataclasses.field(default=0, compare=False)


@dataclasses.dataclass(frozen=True, order=True)
class Cell:
    row: int
    column: int


class Mode(enum.Enum):
    FAST = 1


FIRST, SECOND = Node(1.5), Node(2.5)
NODES, FIXED, BY_ADDRESS = [FIRST, SECOND], {FIRST}, {id(FIRST): 2.0, id(SECOND): 3.0}


def flags(*values):
    return sum(2**k * bool(value) for k, value in enumerate(values))


def all_pairs(x):
    nodes = [Node(each) for each in x]
    return sum(a.weight * b.weight * (1 + nodes.index(a)) for a in nodes for b in nodes if a is not b)


def without_the_heaviest(x):
    nodes, best = [Node(each) for each in x], None
    for node in nodes:
        if best is None or node.weight > best.weight:
            best = node
    others = sum(node.weight**2 for node in nodes if node != best)
    nodes.remove(best)
    return others * len(nodes) * nodes[-1].weight


def rows_apart(x):
    rows = [[each] for each in x]
    return sum(a[0] * b[0] for a in rows for b in rows if a is not b)


def from_outside(x):
    node = FIRST if x[0] > 0 else Node(x[1])
    return x[0] * flags(node is NODES[0], node is SECOND, node in FIXED) * BY_ADDRESS[id(SECOND)]


def sometimes_none(x):
    count, mode = (None, Mode.FAST) if x[0] > 0 else (3, None)
    return x * flags(count == 3, count != 3, mode is Mode.FAST)


def arrays_and_nans(x):
    y, nan = 2 * x, x[0] * np.nan
    found = flags(y in [y, x], np.asarray(x) is x, y is x, x[1:] is x, nan in [nan], [nan] == [nan], nan == nan)
    return x * found * len({id(x), id(y), id(x)})


test_comparisons = table(
    (all_pairs, X),
    (without_the_heaviest, X),
    (rows_apart, X),
    (from_outside, X),
    (sometimes_none, X),
    (lambda x: x * flags((key := Labelled(1, x)).__eq__ == key.__eq__, key.__eq__ == Labelled(1, x).__eq__), X),
    (arrays_and_nans, X),
    (lambda x: x * [Sample(x[0]), Sample(x[1], 1)].index(Sample(x[1], 2)) * (Cell(1, 2) < Cell(1, 3)), X),
    (lambda x: x * flags({"a": x[0]} == {"a": x[0] + 0}, {"a": 1} == {"b": 1}, collections.deque([1]) == [1]), X),
    higher=False,
)


def test_an_argument_that_occurs_twice():
    def function(pair, fixed):
        return pair[0].weight * (1 + flags(pair[0] is pair[1], pair[0] in fixed, pair[1] in fixed))

    value = differentiate(function, backend="python").value_and_grad
    for pair in ((FIRST, SECOND), (FIRST, FIRST), (SECOND, FIRST)):
        assert value(pair, FIXED)[0] == function(pair, FIXED)


def loads(x):
    a, b = Node(x[0]), Node(x[1])
    load = {a: x[2], b: 2.0, (a, b): 3.0}
    load[a] += load[a, b] + ((b, a) in load)
    return load[a] * a.weight + load[b if x[0] > 0 else a]


def equal_keys(x):
    totals = {Labelled(1, x[0]): x[1]}
    totals[Labelled(1, x[2])] = x[2]
    totals[Labelled(2, 1.0)] = x[0]
    return sum(key.weight * value for key, value in totals.items())


def graph(x):
    a, b, c = Node(x[0]), Node(x[1]), Node(x[2])
    a.links += [b, c]
    b.links.append(c)
    return a


def sorted_and_changed(x):
    seen, order = set(), []

    def visit(node):
        if node not in seen:
            seen.add(node)
            for other in node.links:
                visit(other)
            order.append(node)

    visit(graph(x))
    for node in order:
        node.weight = node.weight * 2
    return sum(node.weight**k for k, node in enumerate(order))


def walked_by_id(x):
    seen = set()

    def total(node):
        if id(node) in seen:
            return 0.0
        seen.add(id(node))
        return node.weight**2 + sum(total(other) for other in node.links)

    return total(graph(x))


def picked_once(x):
    nodes, seen = [Node(each) for each in x], set()
    for k in range(len(x) * 2):
        seen.add(nodes[k * k % len(nodes)])
    return sum(node.weight**2 for node in seen - {nodes[0]})


test_keys_and_members = table(
    (loads, X), (equal_keys, X), (sorted_and_changed, X), (walked_by_id, X), (picked_once, X), higher=False
)


def overlaps(x):
    whole = 2 * x
    tail, square = whole[1:], np.outer(x, x)
    found = flags(np.shares_memory(whole, tail), np.shares_memory(whole[:1], tail), np.shares_memory(x, whole))
    found += 8 * flags(np.may_share_memory(whole[::2], whole[1:2]), square.T.flags.c_contiguous)
    return x * (found + square.T.strides[0])


@pytest.mark.parametrize("function", [all_pairs, picked_once, overlaps])
def test_compiled(function):
    check(function, X, backend="cpu", slow=True)


def test_what_is_not_known():
    refused(lambda x: x * (x[1:].base is None), X, match="which array owns")
    refused(lambda x: x * (x[0] * np.nan in [x[1] * np.nan]), X, match="NaN with NaN")
    refused(lambda x: x * len({node: 1 for node in [Node(each) for each in x]}), X, match="only inside a loop")
    fails_alike(lambda x: x * len({Sample(1.0): 1}), X)

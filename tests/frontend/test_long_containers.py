"""Deques and sets that are long enough to move to new arrays, and to need a hash table."""

from collections import deque

import numpy as np
import pytest
from checks import check, normal, sample

X = normal(70)


def both_ends(x, limit):
    queue, total = deque(maxlen=limit), 0.0
    for i, value in enumerate(x):
        if value > -0.3:
            queue.appendleft(value * value)
        if value < 0.5:
            queue.append(np.sin(value))
        if i % 5 == 4:
            total += queue.popleft() * queue[-1]
        if i % 7 == 6:
            total += queue.pop() * queue[0]
        queue.rotate(i % 9 - 4)
        queue[len(queue) // 2] += value
    return total, np.array(queue)


@pytest.mark.parametrize("limit", [None, 5, 20])
def test_a_deque_that_changes_at_both_ends(limit):
    check(lambda x: both_ends(x, limit), X)


def test_items_of_several_parts_and_types_on_the_left():
    def history(x):
        queue = deque([(0, x[:2])])
        for i in range(len(x) - 1):
            queue.appendleft((x[i], queue[0][1] * 0.5 + x[i : i + 2]))
            if i % 3 == 0:
                queue.pop()
        before = list(queue)
        queue.popleft()
        queue.appendleft((1.0, x[:2]))
        return sum(k * weight * state for k, (weight, state) in enumerate(before + list(queue)))

    check(history, X, backend="cpu")


def test_a_long_window():
    def lagged(x):
        window, total = deque(maxlen=len(x) // 3), 0.0
        for value in x:
            window.append(value)
            total += window[0] * value + len(window) * window[len(window) // 2]
        return total

    check(lagged, X)


class Node:
    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize("key", sample([lambda node, other: (node, other), lambda node, other: node], 2))
def test_instances_that_come_and_go(key):
    def toggled(x, picks):
        nodes, members, total = [Node(value) for value in x], set(), 0.0
        for k in picks:
            member = key(nodes[k], nodes[k // 2])
            if member in members:
                members.remove(member)
                total += nodes[k].value * len(members)
            else:
                members.add(member)
        return total + sum(node.value**2 for k, node in enumerate(nodes) if key(node, nodes[k // 2]) in members)

    check(toggled, X, np.random.default_rng(0).integers(len(X), size=400))

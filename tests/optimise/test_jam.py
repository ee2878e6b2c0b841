"""Outer loops whose iterations run side by side."""

import numpy as np
import pytest
from checks import check, fails_alike, normal, positive
from lanes import jam_every_nest

from adjoin import differentiate


def is_jammed(function, *args, **options):
    return "for group in" in differentiate(function, **options).source("vjp", *args)


def paths(rate, noise):
    total = 0.0
    for i in range(noise.shape[0]):
        price = 1.0
        for t in range(noise.shape[1]):
            price *= np.exp(rate + 0.1 * noise[i, t])
        total += max(price - 1.0, 0.0) ** 3
    return total


def clenshaw(c, x):
    out = np.empty(len(x))
    for i in range(len(x)):
        near = far = 0.0
        for k in range(len(c) - 1, 0, -1):
            near, far = c[k] + 2 * x[i] * near - far, near
        out[i] = c[0] + x[i] * near - far
    return out


def triangles(lower, x):
    z, total = np.empty(x.shape[1]), 0.0
    for i in range(len(x)):
        z[:] = x[i]
        for a in range(len(z)):
            for b in range(a + 1, len(z)):
                z[b] += lower[b, a] * np.sin(z[a])
        total += np.sum(z * z)
    return total


@pytest.mark.parametrize("count, backend", [(0, "python"), (1, "python"), (67, "python"), (131, "cpu")])
@pytest.mark.parametrize(
    "function, arguments",
    [
        (paths, lambda n: (0.01, normal(n, 5))),
        (clenshaw, lambda n: (normal(4), 0.3 * normal(n))),
    ],
)
def test_recurrences(function, arguments, count, backend):
    assert is_jammed(function, *arguments(count))
    check(function, *arguments(count), backend=backend, slow=backend == "cpu", higher=count == 1)


def branching(k, x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        y = x[i]
        for t in range(len(k)):
            if y > 0:
                y = np.exp(-k[t] * y) - 1.2
                out[i] += y
            elif t % 2:
                y = np.cos(y * k[t])
    return out


def ragged(k, x):
    total = 0.0
    for i in range(len(x)):
        y = x[i]
        for j in range(i):
            y = np.sin(y + k[0] * x[j])
        total += y
    return total


def neighbours(k, x):
    out = np.zeros(len(x) + 1)
    for i in range(len(x)):
        y = x[i]
        for t in range(len(k)):
            out[i + 1] += y
            y = np.sin(k[t] * y)
            out[i] += y
            out[0] += k[t]
    return out


def hands_on(k, x):
    total, hits = 0.0, 0
    for i in range(1, len(x)):
        start = np.cos(x[i])
        old, new, place = start, start, i
        for t in range(len(k)):
            old, new, place = new * k[t] + old * place, start, i - 1
            hits += old > 0
        total += old * new
    return total * hits


def own_scratch(k, x):
    total = 0.0
    for i in range(len(x)):
        row, order = np.zeros(len(k)), np.arange(len(k))
        for t in range(1, len(k)):
            row[t] = np.tanh(row[t - 1] + k[t] * x[i])
            if row[t] > 0:
                order[t] = 0
        total += np.sum(row * order)
    return total


@pytest.mark.parametrize("function", [branching, ragged, neighbours, hands_on, own_scratch])
def test_nests_that_would_not_pay(function, monkeypatch):
    jam_every_nest(monkeypatch)
    args = positive(3), normal(5)
    assert "for group in" in differentiate(function).source("jvp", *args)
    check(function, *args, higher=False)


def test_triangles():
    args = 0.3 * normal(4, 4), normal(9, 4)
    assert "for group in" in differentiate(triangles).source("grad", *args)
    check(triangles, *args)


def handed_down(k, x):
    for i in range(1, len(x)):
        y = x[i - 1]
        for t in range(len(k)):
            y = np.sin(k[t] * y)
        x[i] += y
    return x


def looks_up(k, places):
    total = 0.0
    for i in range(len(places)):
        y = 1.0
        for _ in range(len(k)):
            y = np.sin(k[places[i]] * y)
        total += y
    return total


def test_iterations_that_depend_on_each_other_stay_in_order():
    assert not is_jammed(handed_down, positive(3), normal(9))
    check(handed_down, positive(3), normal(9))


def test_an_index_is_still_checked():
    fails_alike(looks_up, positive(3), np.array([0, 1, 7, 2]))


def test_plain_nests_and_memory_bounds_are_left_alone():
    assert not is_jammed(lambda a: np.sum(np.sin(a), axis=1), normal(9, 9))
    assert not is_jammed(paths, 0.01, normal(9, 5), memory="1MB")

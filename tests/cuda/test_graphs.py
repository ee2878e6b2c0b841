"""Sweeps that are called alike again and again, and so run as CUDA graphs."""

import numpy as np
import pytest
from checks import normal
from numpy.testing import assert_allclose

from adjoin import differentiate
from adjoin.runtime.device import graphs, machine

STEPS = 3


@pytest.fixture
def replays(cp, monkeypatch):
    """Has the result of each run of a graph."""
    found, run = [], graphs.Graph.run
    monkeypatch.setattr(graphs, "FEWEST_STEPS", 4)
    monkeypatch.setattr(graphs.Graph, "run", lambda *args: found.append(run(*args)) or found[-1])
    return found


def relax(x, weights, rate, steps):
    energy = 1.0
    for _ in range(steps):
        energy = rate * energy + np.sum(x * weights)
        x = x * energy
    return energy


def shuffle(x, order, steps):
    for _ in range(steps):
        x = np.sin(x[order])
    return x.sum()


def test_a_graph_is_given_each_calls_arrays_and_numbers(cp, replays):
    f, host = differentiate(relax, (0, 1)), differentiate(relax, (0, 1), backend="python")
    calls = [(3, 0.5, STEPS)] * 4 + [(3, 0.25, STEPS), (3, 0.5, STEPS - 1), (2, 0.5, STEPS), (3, 0.5, STEPS)]
    found, expected = [], []
    for seed, (n, *numbers) in enumerate(calls):
        x, weights = normal(n, seed=seed), np.full(n, seed + 1.0)
        weights = x if seed == 1 else weights  # one array is given twice while the call is recorded
        moved = {id(each): cp.asarray(each) for each in (x, weights)}
        value, gradients = f.value_and_grad(moved[id(x)], moved[id(weights)], *numbers)
        found += [value, *gradients]
        value, gradients = host.value_and_grad(x, weights, *numbers)
        expected += [value, *gradients]
    assert replays == [True] * 3
    for got, want in zip(found, expected):  # only now, since a later call must not change an earlier result
        assert_allclose(got.get(), want)


def test_a_graph_still_checks_its_indices(cp, replays):
    f, x = differentiate(shuffle), normal(3)
    for order in ([0, 1, 2], [2, 1, 0], [1, 1, 0]):
        expected = differentiate(shuffle, backend="python").grad(x, np.array(order), STEPS)
        assert_allclose(f.grad(cp.asarray(x), cp.asarray(order), STEPS).get(), expected)
    with pytest.raises(IndexError):
        f.grad(cp.asarray(x), cp.asarray([0, 3, 1]), STEPS)
    assert replays == [True, False]


def test_a_number_in_an_array_may_change(cp, replays):
    f, x = differentiate(relax), normal(3)
    for rate in (0.5, 0.25, 2.0):
        found = f.grad(cp.asarray(x), cp.asarray(x * x), cp.asarray(rate), 2)
    assert_allclose(found.get(), differentiate(relax, backend="python").grad(x, x * x, rate, 2))
    assert replays == [True]


def test_a_sweep_that_needs_much_memory_gets_no_graph(cp, replays, monkeypatch):
    monkeypatch.setattr(machine.current(), "memory", 2048 * graphs.SHARE)
    f, x = differentiate(relax), normal(3)
    expected = differentiate(relax, backend="python").grad(x, x * x, 0.5, STEPS)
    for _ in range(3):
        assert_allclose(f.grad(cp.asarray(x), cp.asarray(x * x), 0.5, STEPS).get(), expected)
    assert not replays


def test_what_a_graph_cannot_hold_is_launched_one_by_one(monkeypatch):
    def waits(x, steps):
        for _ in range(steps):
            x = np.sin(x) if x.sum() > 1 else x * 2
        return x.sum()

    def writes(x, steps):
        for _ in range(steps):
            x *= np.sin(x)
        return x.sum()

    def prints(x, steps):
        for step in range(steps):
            x = np.sin(x)
            print(step)
        return x.sum()

    def text(function, *args):
        return differentiate(function, backend="cuda").source("grad", normal(3), *args, STEPS)

    assert "@replayed" in text(shuffle, np.arange(3))
    assert not any("@replayed" in text(function) for function in (waits, writes, prints))
    monkeypatch.setenv("ADJOIN_DISABLE", "graphs")
    assert "@replayed" not in text(shuffle, np.arange(3))

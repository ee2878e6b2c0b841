"""`numba.typed.List` and `Dict`: made inside and outside, as data and as what is differentiated."""

import numba
import numpy as np
import pytest
from checks import BACKEND, check, fails_alike, normal, refused
from numba import njit, types
from numba.typed import Dict, List

from adjoin import differentiate

X = normal(6)
ROW = types.float64[:]
PAIR = types.UniTuple(types.int64, 2)


@njit
def ragged(x):
    rows, real, singles = List.empty_list(ROW), List.empty_list(types.float64), List.empty_list(np.float32)
    for i in range(1, len(x)):
        rows.append(np.sin(x[:i]))
        real.append(i)
    singles.append(0.1)
    rows[1] *= rows.pop()[0]
    named = Dict.empty(types.unicode_type, types.float64)
    named["power"] = 2
    return (
        sum([row.sum() ** named["power"] * real[k] for k, row in enumerate(rows)]) * singles[0],
        real[0],
        named["power"],
    )


def made_by_python(x):
    weights = List([x[0], 2 * x[1]])
    weights.insert(0, 3)
    small = Dict.empty(types.unicode_type, numba.int8)
    small["n"] = 100
    return weighted(weights, x) * (small["n"] * small["n"]), isinstance(weights, list)


@njit
def weighted(weights, x):
    total = 0.0
    for i, weight in enumerate(weights):
        total += weight * np.sum(x[i] ** 2)
    return total


@njit
def assembled(x, ends):
    entries, sums = Dict.empty(PAIR, types.float64), {}
    for k in range(len(ends)):
        i, j = ends[k]
        entries[i, j] = entries.get((i, j), 0.0) + x[i] * np.sin(x[j])
        if i not in sums:
            sums[i] = 1.0
        sums[i] *= x[j]
    del entries[ends[3, 0], ends[3, 1]]
    total = 0.0
    for (i, j), value in entries.items():
        total = 0.9 * total + value * sums[i] * j
    return total * len(entries)


@pytest.mark.filterwarnings("ignore:unsafe cast")
def test_containers_convert_their_items():
    check(ragged, X, higher=True)
    check(made_by_python, X)


def test_keys_that_are_computed_at_run_time():
    check(assembled, X, np.random.default_rng(0).integers(0, 6, (40, 2)), backend="cpu")


def looked_up(x, k):
    squares = Dict()
    for i in range(len(x)):
        squares[i * i] = x[i]
    return squares[k]


def test_a_key_that_is_missing():
    check(looked_up, X, 9)
    fails_alike(looked_up, X, 8)


def truncated(x):
    items = List([np.float32(1), np.float32(2)])
    items.append(x[0])
    return items[2] * x[1]


def test_an_undeclared_container_does_not_narrow_its_items():
    refused(truncated, X, match="Declare its type")


def test_lists_as_arguments():
    f = differentiate(weighted, wrt=(0, 1), backend=BACKEND)
    for weights, rows in (([2.0, 3.0], [X[:2], X]), ([1.0, -1.0, 4.0], [X, X[:1], X[:3]])):
        d_weights, d_rows = f.grad(List(weights), List(rows))
        assert d_weights == pytest.approx([row @ row for row in rows])
        for found, weight, row in zip(d_rows, weights, rows, strict=True):
            assert found == pytest.approx(2 * weight * row)
    args = List(weights), List(rows)
    assert f.jvp(args, args)[1] == pytest.approx(3 * weighted(*args))
    assert f.check(*args)
    assert f.grad(weights, rows)[0] == pytest.approx(d_weights)


@njit
def decay(parameters, t):
    return parameters["size"] * np.exp(-parameters["rate"] * t)


def test_dicts_as_arguments_and_captured():
    parameters = Dict()
    parameters.update(size=2.0, rate=0.5)
    gradient = differentiate(decay, backend=BACKEND).grad(parameters, 2.0)
    assert gradient == pytest.approx({"size": np.exp(-1), "rate": -4 * np.exp(-1)})
    slope = differentiate(lambda t: decay(parameters, t) + len(parameters) * t, backend=BACKEND).grad
    assert slope(0.0) == pytest.approx(1.0)
    parameters.update(rate=3.0, unused=1.0)
    assert slope(0.0) == pytest.approx(-3.0)

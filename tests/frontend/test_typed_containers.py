"""`numba.typed.List` and `Dict`: made inside and outside, as data and as what is differentiated."""

import numba
import numpy as np
import pytest
from checks import BACKEND, THOROUGH, check, normal, refused
from numba import njit, types
from numba.typed import Dict, List

from adjoin import AdjoinError, Duplicated, Reverse, autodiff, differentiate, shadow

X = normal(6)
ROW = types.float64[:]


def assert_as_plain(function, plain, x):
    """Numba takes seconds to compile each use of a typed container, so it is asked only by a thorough run."""
    step, f = normal(6, seed=1), differentiate(function, backend=BACKEND)
    value, tangent = f.jvp((x,), step)
    assert value == pytest.approx((function if THOROUGH else plain)(x), rel=1e-12)
    assert tangent == pytest.approx((plain(x + 1e-6 * step) - plain(x - 1e-6 * step)) / 2e-6, rel=1e-6)
    assert f.grad(x) @ step == pytest.approx(tangent)
    assert f.hvp((x,), step) == pytest.approx((f.grad(x + 1e-6 * step) - f.grad(x - 1e-6 * step)) / 2e-6, rel=1e-5)


@njit
def ragged(x):
    rows, singles = List.empty_list(ROW), List.empty_list(np.float32)
    for i in range(1, len(x)):
        rows.append(np.sin(x[:i]))
        singles.append(0.1 * i)
    rows[1] *= rows.pop()[0]
    named = Dict.empty(types.unicode_type, types.float64)
    named["large"] = 2**53 + 1
    return sum([row.sum() ** 2 * singles[k] for k, row in enumerate(rows)]) + (named["large"] - 2**53)


def ragged_in_numpy(x):
    sums = np.cumsum(np.sin(x))[:4] * [1, np.sin(x[0]), 1, 1]
    return np.sum(sums**2 * np.float32(0.1 * np.arange(1, 5)))


def made_by_python(x):
    weights = List([x[0], 2 * x[1]])
    weights.insert(0, 3)
    small = Dict.empty(types.unicode_type, numba.int8)
    small["n"] = 100
    return weighted(weights, x) * (small["n"] * small["n"]) * (0 if isinstance(weights, list) else 1)


@njit
def weighted(weights, x):
    total = 0.0
    for i, weight in enumerate(weights):
        total += weight * np.sum(x[i] ** 2)
    return total


@pytest.mark.filterwarnings("ignore:unsafe cast")
def test_containers_convert_their_items():
    assert_as_plain(ragged, ragged_in_numpy, X)
    assert_as_plain(made_by_python, lambda x: 10_000 * np.dot([3, x[0], 2 * x[1]], x[:3] ** 2), X)


@njit
def assembled(x, ends):
    entries = {}
    for i, j in ends:
        if (i, j) not in entries:
            entries[i, j] = 1.0
        entries[i, j] *= np.cos(x[i] - x[j])
    del entries[ends[3, 0], ends[3, 1]]
    total = 0.0
    for (_, j), value in entries.items():
        total = 0.9 * total + value * j
    return total * len(entries)


def test_keys_that_are_computed_at_run_time():
    check(assembled, X, np.random.default_rng(0).integers(0, 6, (40, 2)), slow=True)


def looked_up(x, k):
    squares = Dict()
    for i in range(len(x)):
        squares[i * i] = x[i]
    return squares[k]


def test_a_key_that_is_missing():
    f = differentiate(looked_up, backend=BACKEND)
    assert f.grad(X, 9).tolist() == [0, 0, 0, 1, 0, 0]
    with pytest.raises(KeyError):
        f.grad(X, 8)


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
    assert f.jvp(args, args)[1] == pytest.approx(3 * weighted.py_func(*args))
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


def bonded(x, neighbours, strengths):
    total = 0.0
    for i, row in enumerate(neighbours):
        for j in row:
            total += strengths.get(i + j, 0.5) * np.sin(x[i % 6] * x[j]) * len(neighbours[j])
    return total + sum(key * value for key, value in strengths.items()) * x[0]


def test_long_containers_need_no_code_of_their_own():
    rng, texts = np.random.default_rng(0), set()
    for n in (20, 30):
        rows = [rng.integers(0, 6, k % 4) for k in range(n)]
        strengths = Dict()
        strengths.update({int(key): 0.1 * key for key in rng.permutation(2 * n)[:n]})
        given = List(rows)
        check(lambda x: bonded(x, given, strengths), X)
        texts.add(differentiate(bonded, backend=BACKEND).source("grad", X, given, strengths))
    assert len(texts) == 1


def test_a_long_list_whose_arrays_are_written():
    def doubled(x, rows):
        rows[0][:] *= x
        return rows[0] * rows[1]

    rows = List([X.copy() for _ in range(20)])
    value, tangent = differentiate(doubled, backend=BACKEND).jvp((2.0, rows), 1.0)
    assert (value, tangent) == (pytest.approx(2 * X * X), pytest.approx(X * X))
    rows[1] = rows[0]
    with pytest.raises(AdjoinError, match="shares its memory"):
        differentiate(doubled, backend=BACKEND).jvp((2.0, rows), 1.0)


def test_autodiff_works_in_place():
    def squared(parameters, weights):
        parameters["rate"] **= 2
        weights[0] *= weights[1]

    parameters, weights = Dict(), List([2.0, 5.0])
    parameters["rate"] = 3.0
    d_parameters, d_weights = shadow((parameters, weights))
    d_parameters["rate"] = d_weights[0] = 1.0
    autodiff(Reverse, squared, Duplicated(parameters, d_parameters), Duplicated(weights, d_weights), backend=BACKEND)
    assert (parameters["rate"], list(weights)) == (9.0, [10.0, 5.0])
    assert (d_parameters["rate"], list(d_weights)) == (6.0, [5.0, 2.0])

"""`value`, `vmap` and `holomorphic=True`. Each batch is compared with plain calls, or with a formula."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from checks import BACKEND, check, normal
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import AdjoinError, differentiate, vmap
from adjoin.compiler.batches import compiled

X, W = normal(6, 3), normal(3, seed=1)
PATHS = pytest.mark.parametrize("backend", [BACKEND, "record"])


def wander(x, w):
    """It writes to both arguments, and takes more steps for some."""
    x[0] *= 2
    w[1] += 1
    total = 0.0
    while total < 3:
        total += np.abs(x @ w) * np.cos(0.1 * total) + 0.3
    return total * np.sum(np.sin(x))


def plain(x, w):
    return wander(x.copy(), w.copy())


def slopes(function, x):
    return [(function(x + step) - function(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))]


@pytest.fixture
def loops(monkeypatch):
    """For each compiled loop, the members that it left to ordinary calls. Every one uses threads."""
    left, unsettled = [], compiled.Loop.unsettled

    def noting(self):
        left.append([])
        for k in unsettled(self):
            left[-1].append(k)
            yield k

    monkeypatch.setattr(compiled.Loop, "unsettled", noting)
    monkeypatch.setattr(compiled, "WORTH_A_THREAD", 1e-12)
    monkeypatch.setattr(compiled, "SHORTEST", 0.0)
    return left


@PATHS
def test_value_is_the_plain_result_and_changes_no_argument(backend):
    x, w = X[0].copy(), W.copy()
    assert_allclose(differentiate(wander, backend=backend).value(x, w), plain(x, w))
    assert_array_equal([x, w], [X[0], W])
    found = differentiate(lambda n, name="a": (n**3, {name: None}), aux=True, backend=backend).value(2)
    assert found == (8, {"a": None}) and type(found[0]) is int


def test_the_compiled_loop_gives_what_single_calls_do(loops):
    f, x, w = differentiate(wander, backend="cpu"), X.copy(), W.copy()
    found = vmap(f.grad, (0, None))(x, w)
    assert_array_equal(found, [f.grad(row, W) for row in X])
    assert_allclose(found[4], slopes(lambda row: plain(row, W), X[4]), 1e-6)
    assert_array_equal(vmap(f.grad, [-1, None], -1)(x.T, w), found.T)
    assert_array_equal(vmap(f.grad)(x, w=np.tile(W, (6, 1))), found)
    pairs = vmap(vmap(f.grad, (None, 0), 1), (0, None))(x, normal(2, 3))
    assert_array_equal(pairs.mT, [[f.grad(row, other) for other in normal(2, 3)] for row in X])
    assert_array_equal(x, X)
    assert_array_equal(w, W)
    assert loops == [[]] * 4


def test_long_tapes_are_emptied_between_members(loops):
    def long(x, steps):
        for _ in range(steps):
            x = np.sin(x) + 0.1 * x[::-1]
        return np.sum(x)

    f, steps = differentiate(long, backend="cpu"), np.array([3, 9000, 0, 20000, 5, 9000])
    values, gradients = vmap(f.value_and_grad)(X, steps)
    assert_allclose(values, list(map(long, X, steps)))
    assert_array_equal(gradients, list(map(f.grad, X, steps)))
    assert loops == [[]]


def test_events_and_infinite_slopes_are_settled_for_each_member(loops):
    def quotient(x, weight):
        return (1.0 if x == 0 else np.expm1(x) / x) + weight * np.sqrt(x + 1)

    found = vmap(adjoin.grad(quotient, backend="cpu"), (0, None))(np.array([1.0, 1.0, 0.0, -1.0, 1.0]), 0.0)
    assert_allclose(found, [1, 1, 0.5, 1 - 2 / np.e, 1], 1e-6)
    assert loops == [[2, 3]]


def test_an_error_names_its_line_and_its_member(loops):
    def some(x, k):
        return x[: x.size - k] * x[k]

    mapped = vmap(some, backend="cpu")
    with pytest.raises(IndexError, match=rf"test_vmap.py:{some.__code__.co_firstlineno + 1}") as caught:
        mapped(X, np.array([1, 1, 1, 7, 1, 9]))
    assert caught.value.__notes__ == ["This is member 3 of the batch."]
    with pytest.raises(ValueError, match="different shapes.* member 2"):
        mapped(X, np.array([1, 1, 2, 1, 1, 1]))


def test_an_integer_that_the_code_needs_as_a_constant_may_differ():
    square = normal(3, 2, 2)
    found = vmap(lambda a, axis: np.sum(a, axis), backend="cpu")(square, np.array([0, 1, 0]))
    assert_allclose(found, [square[0].sum(0), square[1].sum(1), square[2].sum(0)])


class Pair(NamedTuple):
    total: float
    scale: float


def horner(p, n, name):
    total = 0.0
    for _ in range(n):
        total = total * p["a"] + np.sum(p["b"])
    return Pair(total if name == "plus" else -total, p["a"])


@PATHS
def test_structures_outside_and_inside_differentiated_code(backend):
    counts = np.arange(6)

    def batch(a, **options):
        return vmap(horner, ({"a": None, "b": 1}, 0, None), Pair(0, None), **options)(
            {"a": a, "b": X.T}, counts, "plus"
        )

    found = batch(0.5, backend=backend)
    assert_allclose(found.total, X.sum(1) * (2 - 2 * 0.5**counts))
    assert type(found) is Pair and found.scale == 0.5
    check(batch, 0.5, backend=backend)


@PATHS
def test_it_nests_with_derivatives_in_either_order(backend):
    f = differentiate(wander, backend=backend)
    gradients = vmap(f.grad, (1, None), 1)
    check(lambda x, w: vmap(wander, in_axes=(0, None))(x, w), X[:3], W, backend=backend)
    hessians = vmap(f.hessian, (0, None))(X, W)
    assert_allclose(hessians[1], slopes(lambda x: f.grad(x, W), X[1]), 1e-5)
    assert_allclose(adjoin.grad(lambda x: np.sum(gradients(x, W)), backend=backend)(X.T).T, hessians.sum(1))
    assert_allclose(vmap(f.hvp, (None, 0))((X[0], W), X), X @ hessians[0])
    assert_allclose(adjoin.jacobian(vmap(vmap(np.sin)), backend=backend)(X).reshape(18, 18), np.diag(np.cos(X).ravel()))


def test_members_that_print_run_in_order(capsys):
    def speak(x):
        print(int(x))
        return 2 * x

    assert_array_equal(vmap(speak, backend=BACKEND)(np.arange(3.0)), [0, 2, 4])
    assert capsys.readouterr().out.split() == ["0", "1", "2"]


def test_it_can_be_pickled():
    assert_allclose(pickle.loads(pickle.dumps(vmap(plain, (0, None), backend="record")))(X, W)[2], plain(X[2], W))


@pytest.mark.parametrize(
    ("options", "args", "error", "message"),
    [
        ({}, (X, 1.0), AdjoinError, "argument 1 has no axis 0"),
        ({}, (X, W), ValueError, "differ in length"),
        ({}, (X[:0], X[:0]), ValueError, "empty"),
        ({"in_axes": (0,)}, (X, X), AdjoinError, "in_axes has the entries 0, but"),
        ({"in_axes": None}, (X, X), AdjoinError, "no array to map over"),
        ({"in_axes": "rows"}, (X, X), AdjoinError, "in_axes must be"),
        ({"out_axes": 2}, (X, X), AdjoinError, "result has no axis 2"),
        ({"out_axes": None}, (X, X), AdjoinError, "differs among the members"),
    ],
)
def test_misuses(options, args, error, message):
    def batch(x, y):
        return vmap(np.add, backend="python", **options)(x, y)

    with pytest.raises(error, match=message):
        batch(*args)
    with pytest.raises(error, match=message):
        differentiate(batch, backend="python").value(*args)


@PATHS
def test_holomorphic_derivatives(backend):
    z, options = np.array([1 + 2j, 0.3 - 1j]), {"holomorphic": True, "backend": backend}
    want = np.sin(z[0]) * np.eye(2) + np.outer(z, [np.cos(z[0]), 0])
    assert_allclose(adjoin.jacobian(lambda z: z * np.sin(z[0]), **options)(z), want)
    assert_allclose(adjoin.jacobian(lambda z: z * np.sin(z[0]), sparsity="auto", **options)(z).toarray(), want)
    assert_allclose(adjoin.jacobian(lambda z: z / (1 + z), **options)(1j), (1 + 1j) ** -2)
    slope = adjoin.grad(lambda z: z**3, **options)
    assert_allclose(vmap(slope)(z), 3 * z**2)
    assert_allclose(adjoin.value_and_grad(slope, **options)(1 + 1j), [6j, 6 + 6j])


@PATHS
def test_a_function_that_is_not_holomorphic_is_refused(backend):
    f = differentiate(lambda z: z * abs(z), holomorphic=True, backend=backend)
    for method in (f.jacobian, f.grad, differentiate(f.grad, backend=backend).value):
        with pytest.raises(AdjoinError, match="not holomorphic"):
            method(1 + 2j)
    with pytest.raises(AdjoinError, match="nest it"):
        f.hessian(1 + 2j)

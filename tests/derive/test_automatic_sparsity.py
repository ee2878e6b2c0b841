"""`sparsity="auto"`, against dense derivatives at points that take different paths, and the colourings."""

import numpy as np
import pytest
import scipy.sparse as sp
from checks import BACKEND, normal, sample
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import AdjoinError, differentiate
from adjoin.runtime.sparsity import patterns
from adjoin.runtime.sparsity.assembly import Sparsity

N = 12
BAND = sp.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(N, N), format="csr")
ORDER, DENSE = np.random.default_rng(0).permutation(N), normal(3, 3)


def upwind(x):
    r = np.zeros(len(x))
    for i in range(len(x)):
        if i > 0 and x[i] > 0:
            r[i] = np.sin(x[i - 1])
        elif i < len(x) - 1:
            r[i] = np.exp(x[i + 1])
    return r


def delayed(x):
    """The neighbour arrives only on the second trip."""
    r = np.zeros(len(x))
    for i in range(1, len(x)):
        y, near, far = x[i], 0.0, 0.0
        while abs(y) > 0.1:
            y, near, far = y / 2, x[i - 1] * y, near
        r[i] = far
    return r


def newton(x):
    y = x.copy()
    for _ in range(50):
        step = (y**3 + y - x) / (3 * y**2 + 1)
        y = y - step
        if np.max(np.abs(step)) < 1e-13:
            break
    return y[1:] * y[:-1] + step[1:]


def swapped(x):
    u, v = x[:6].copy(), x[6:].copy()
    while np.sum(u) < 5:
        v[:] = v * v + 1 + u**2
        u, v = v, u
    return u


def aliased(x):
    a, b = x[:4].copy(), x[4:8].copy()
    either = a if x[0] > 0 else b
    either *= x[8:]
    return a * b


def search(x):
    r = np.zeros(4)
    for i in range(4):
        for j in range(3 * i, 3 * i + 3):
            r[i] += x[j] ** 2
            if x[j] > 0:
                break
    return r


def collected(x):
    return x[5:8] * sum([v * v for v in x[:5] if v > 0])


def halve(a, b):
    return a if abs(a) < 0.3 else halve(a / 2, b) * b


def lookup(x):
    rows = x.reshape(4, 3)
    return rows[np.arange(4), np.argmax(rows, axis=1)]


def stepped(x):
    u = x.copy()
    for _ in range(2):
        u[1:-1] += 0.1 * u[2:] * u[:-2]
    return u


def chain(x):
    return np.sum((x[1:] - x[:-1] ** 2) ** 2)


BRANCHING = [upwind, delayed, newton, swapped, aliased, search, collected]
BRANCHING += [lookup, lambda x: np.array([halve(x[i], x[i + 1]) for i in range(5)])]
BRANCHING += [lambda x: np.linalg.solve(x[:8].reshape(2, 2, 2) + 5 * np.eye(2), x[8:].reshape(2, 2, 1))]
STRAIGHT = [
    stepped,
    lambda x: np.where(x > 0, np.roll(x, 1), np.diff(x**2, prepend=0.0)),
    lambda x: x[ORDER] * x + np.bincount(ORDER // 2, x, N),
    lambda x: BAND @ (x * x),
    lambda x: (x.reshape(4, 3) @ DENSE) ** 2,
    lambda x: np.concatenate([x[3 * i : 3 * i + 3] * np.sum(x[:2]) for i in range(len(x) // 3)]),
    adjoin.grad(chain),
]


def compare(function, mode, backend):
    """The structure that all calls have, and where any of them has an entry."""
    sparse = getattr(differentiate(function, sparsity="auto", backend=backend), mode)
    dense, seen = getattr(differentiate(function, backend="python"), mode), False
    first = sparse(np.ones(N))
    for x in normal(20, N):
        found, want = sparse(x), dense(x).reshape(-1, N)
        assert_allclose(found.toarray(), want, 1e-9, 1e-12)
        assert_array_equal(found.indices, first.indices)
        assert_array_equal(found.indptr, first.indptr)
        seen = seen | (want != 0)
    return first, seen


@pytest.mark.parametrize("function", BRANCHING + STRAIGHT)
def test_the_pattern_covers_every_path_and_no_more(function):
    found, seen = compare(function, "jacobian", BACKEND)
    assert found.nnz == np.count_nonzero(seen)


@pytest.mark.parametrize("function", sample(BRANCHING + STRAIGHT, 3, 1))
def test_so_does_that_of_a_hessian(function):
    compare(lambda x: np.sum(function(x) ** 2), "hessian", BACKEND)


@pytest.mark.parametrize("function", STRAIGHT)
def test_the_recorded_path_reads_it_from_the_tape(function):
    found, seen = compare(function, "jacobian", "record")
    assert found.nnz == np.count_nonzero(seen)
    compare(lambda x: np.sum(function(x) ** 2), "hessian", "record")


def test_the_recorded_path_refuses_what_it_cannot_see():
    with pytest.raises(AdjoinError, match=r"cannot see the other paths.*\n.*x\[i\] > 0"):
        adjoin.jacobian(upwind, sparsity="auto", backend="record")(normal(N))
    jacobian = adjoin.jacobian(np.sort, sparsity="auto", backend="record")
    jacobian(np.arange(3.0))
    with pytest.raises(AdjoinError, match="entries that earlier ones lacked"):
        jacobian(-np.arange(3.0))


def test_a_mask_from_real_data_couples_its_whole_axis():
    def masked(x):
        r, chosen = 2 * x, x > 0
        r[chosen] = x[chosen][::-1]
        return r

    assert compare(masked, "jacobian", BACKEND)[0].nnz == N * N
    with pytest.raises(AdjoinError, match="real data decides the size"):
        adjoin.jacobian(lambda x: x[x > 0], sparsity="auto", backend=BACKEND)(normal(N))


def test_it_is_found_again_only_for_other_shapes_or_integer_data(monkeypatch):
    def picked(x, order, scale, shift):
        return (x[order] if scale > 0 else x) * scale + shift

    runs, filled = [], patterns._filled
    monkeypatch.setattr(patterns, "_filled", lambda *args: runs.append(1) or filled(*args))
    jacobian, order = adjoin.jacobian(picked, sparsity="auto", backend="python"), np.array([1, 2, 0])
    assert [jacobian(normal(3), order, scale, shift).nnz for scale, shift in ((1.0, 1), (-1.0, 2))] == [6, 6]
    assert len(runs) == 1
    order[:] = 0, 1, 2
    assert jacobian(normal(3), order, 1.0, 1).nnz == 3
    assert jacobian(normal(2), order[:2], 1.0, 1).shape == (2, 2)
    with pytest.raises(IndexError):
        jacobian(normal(2), order[1:], 1.0, 1)


def test_a_large_compiled_hessian_with_one_full_row():
    def arrow(x):
        total = 0.0
        for i in range(1, len(x)):
            total += np.cos(x[0] * x[i]) if x[i] > 0 else np.sin(x[i] * x[i - 1])
        return total

    f, x, v = differentiate(arrow, sparsity="auto", backend="cpu"), normal(20_000), normal(20_000, seed=1)
    found = f.hessian(x)
    step = 1e-7 * v * (abs(x) > 1e-5)
    assert_allclose(found @ step, (f.grad(x + step) - f.grad(x - step)) / 2, 1e-4, 1e-12)
    assert found.nnz == 5 * len(x) - 6
    assert Sparsity.of(found).by_symmetry.count == 4


@pytest.mark.parametrize(("size", "density"), [(1, 1.0), (9, 0.0), (30, 0.05), (30, 0.2), (70, 0.9), (400, 0.02)])
def test_every_entry_can_be_read_from_the_colours(size, density):
    half = sp.random_array((size, size), density=density, rng=np.random.default_rng(size))
    matrix = sp.csr_array(half + half.T)
    pattern = Sparsity.of(matrix)
    for plan in (pattern.by_columns, pattern.by_symmetry):
        tangents = matrix @ np.equal.outer(plan.colours, np.arange(plan.count))
        assert_array_equal(tangents[plan.rows, plan.lanes], matrix.sorted_indices().data)


def descend(a, depth):
    if depth <= 0:
        return a[0]
    a[depth] = np.sin(a[depth - 1])
    return descend(a[::-1], depth - 1) * a[depth]


def shifted_after_a_descent(x, shift, depth):
    return descend(x, depth) * np.sin(x + shift)


def test_an_input_that_a_recursion_views_may_share_its_length():
    args = normal(4), normal(4, seed=1), 2
    found = differentiate(shifted_after_a_descent, sparsity="auto", backend=BACKEND).jacobian(*args)
    assert_allclose(found.toarray(), differentiate(shifted_after_a_descent, backend=BACKEND).jacobian(*args))

"""Matrix products that are written as loops go to BLAS, and those that only look like one do not."""

import numpy as np
import pytest
from checks import check

from adjoin import differentiate

RNG = np.random.default_rng(0)


def rank_2k_update(a, b):
    c = b.copy()
    for i in range(len(a)):
        c[i, : i + 1] *= 0.5
        for k in range(a.shape[1]):
            c[i, : i + 1] -= a[: i + 1, k] * 1.5 * b[i, k] + b[: i + 1, k] * a[i, k]
    return np.sum(np.sin(c))


def symmetric_product(a, b):
    c = np.zeros_like(b)
    for i in range(len(b)):
        for j in range(b.shape[1]):
            c[:i, j] += b[i, j] * a[i, :i]
            c[i, j] += b[:i, j] @ a[i, :i]
    return np.sum(np.sin(c))


def in_place_by_elements(a, b):
    b = b.copy()
    for i in range(len(b)):
        for j in range(b.shape[1]):
            for k in range(i + 1, len(b)):
                b[i, j] += a[k, i] * b[k, j]
    return np.sum(np.sin(b))


def stack_by_rows(a, b):
    stack = a[:, None, :] * b
    for r in range(len(stack)):
        for q in range(stack.shape[1]):
            stack[r, q] = stack[r, q] @ b
    return np.sum(np.sin(stack))


def substitution(a, b):
    b = b.copy()
    for i in range(len(b)):
        b[i] -= a[i, :i] @ b[:i]
    return np.sum(np.sin(b))


def looks_at_each_sum(a, b):
    c, total = np.zeros_like(b), 0.0
    for k in range(len(b)):
        for i in range(len(a)):
            c[i] += a[i, k] * b[k]
        total += c[0, 0] ** 2
    return total


def keeps_no_matrix(a, b):
    total = 0.0
    for i in range(len(a)):
        for j in range(len(b)):
            total += np.sin(a[i] @ b[j])
    return total


PRODUCTS = rank_2k_update, symmetric_product, in_place_by_elements, stack_by_rows


@pytest.mark.parametrize("function", [*PRODUCTS, substitution, looks_at_each_sum, keeps_no_matrix])
def test_only_products_go_to_blas(function):
    a, b = RNG.normal(size=(2, 5, 5)) / 2
    assert ("matmul(" in differentiate(function, (0, 1)).source("grad", a, b)) == (function in PRODUCTS)
    check(function, a, b, higher=function is in_place_by_elements)


def triangles(a, b, weights):
    lower, upper = np.zeros((2, len(a), b.shape[1]))
    for i in range(len(a)):
        lower[i] = a[i, :i] @ b[:i]
        upper[i, i:] = a[i] @ b[:, i:]
    return np.sum(np.where(weights > 0, lower + upper, 0.0) * weights)


@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_an_infinity_stays_within_its_triangle(backend):
    """There are several strips. The infinities meet zeros that stand for no term, and the zeros of the weights."""
    n = 140
    a, b, weights = RNG.normal(size=(3, n, n))
    weights[:71, 70:] = weights[71:, 70] = 0.0
    kept = np.maximum(weights, 0)
    wanted = triangles(a, b, weights), np.tril(kept @ b.T, -1) + np.triu(kept) @ b.T
    b[70, 70] = np.inf
    f = differentiate(triangles, (0, 1), backend=backend)
    with np.errstate(invalid="ignore"):
        value, (d_a, d_b) = f.value_and_grad(a, b, weights)
    assert value == pytest.approx(wanted[0])
    np.testing.assert_allclose(d_a, wanted[1], atol=1e-10)
    np.testing.assert_allclose(d_b, np.tril(a, -1).T @ kept + a.T @ np.triu(kept), atol=1e-10)


def counted(a, b, rows, columns, terms):
    c = np.ones((6, 6))
    for i in range(rows):
        for j in range(i, columns):
            for k in range(terms):
                c[i, j] += a[i, k] * b[k, j]
    return np.sum(c**2)


def test_an_operand_is_read_only_where_the_loops_read_it():
    a, b = RNG.normal(size=(2, 4, 4))
    f = differentiate(counted, (0, 1), backend="python")
    assert "matmul(" in f.source("grad", a, b, 4, 4, 4)
    for counts in [(9, 3, 4), (4, 0, 9), (9, 9, 0), (0, 9, 9), (-1, 2, 2)]:
        assert f.value_and_grad(a, b, *counts)[0] == pytest.approx(counted(a, b, *counts))
    for counts in [(4, 5, 4), (4, 4, 5)]:
        with pytest.raises(IndexError):
            f.grad(a, b, *counts)


def both_ways(a, x):
    return np.sum(np.sin((a @ x) @ a - (a @ x**2) @ a))


def updated(a, x):
    a = a + np.outer(a[:, 1], x)
    return np.sum(np.sin(a @ (x + a[:, 0] @ a)))


def shifted_rows(a, x):
    """Each row of the second pass needs a later row of the first."""
    y = np.zeros(len(a) + 1)
    y[:-1] = a @ x
    return np.sum(np.sin(y[1:] @ a))


def overwrites_its_vector(a, x):
    b, x = np.outer(a[:, 0], x).copy(), x.copy()
    b += np.outer(a[:, 1], x)
    x *= x
    return np.sum(np.sin(b @ x)) + np.sum(np.sin(b))


@pytest.mark.parametrize("function", [both_ways, updated, shifted_rows, overwrites_its_vector])
def test_passes_over_one_matrix(function):
    backend = "cpu" if function is both_ways else None
    check(function, RNG.normal(size=(6, 5)) / 2, RNG.normal(size=5), backend=backend, slow=bool(backend))


def test_the_outer_products_of_an_adjoint_are_one_store():
    source = differentiate(both_ways, (0, 1)).source("grad", np.ones((6, 5)), np.ones(5))
    assert "d_a[i, j] = " in source
    assert "d_a[i, j] += " not in source


@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_a_stack_times_a_matrix_needs_no_zeros_and_no_copy(backend):
    def changed(a, basis):
        r, q, p = a.shape
        return np.sum(np.sin(np.reshape(a.reshape(r, q, 1, p) @ basis.T, (r, q, p))))

    a, basis = RNG.normal(size=(2, 3, 4)), RNG.normal(size=(4, 4))
    source = differentiate(changed, (0, 1), backend=backend).source("grad", a, basis)
    assert "zeros(" not in source and "copy_to(" not in source
    check(changed, a, basis, backend=backend, slow=True)


def test_a_nest_in_another_loop_goes_to_blas_only_if_it_is_large():
    def scatter_matrices(groups):
        total = 0.0
        for group in groups:
            scatter = np.zeros((group.shape[1], group.shape[1]))
            for point in group:
                offset = point - group[0]
                scatter += np.outer(offset, offset)
            total += np.sum(np.cos(scatter))
        return total

    large, small = RNG.normal(size=(2, 17, 16)) / 4, RNG.normal(size=(2, 17, 5))
    assert "matmul(" in differentiate(scatter_matrices).source("grad", large)
    assert "matmul(" not in differentiate(scatter_matrices).source("grad", small)
    check(scatter_matrices, large, higher=False)


def test_a_matrix_that_is_used_by_columns_is_stored_so():
    def orthogonalised(a):
        a = a.copy()
        for k in range(a.shape[1]):
            for j in range(k + 1, a.shape[1]):
                a[:, j] -= a[:, k] * (a[:, k] @ a[:, j])
        return np.sum(np.sin(a))

    a = RNG.normal(size=(5, 3)) / 2
    f = differentiate(orthogonalised)
    assert "d_a_T[j, i] += " in f.source("grad", a)
    assert f.grad(a).flags.c_contiguous
    check(orthogonalised, a, higher=False)


def test_passes_over_one_vector_are_merged_unless_one_needs_the_total_of_another():
    def spread(x):
        return (np.max(x) - np.min(x)) * np.sum(np.exp(x - np.mean(x)))

    x = RNG.normal(size=7)
    source = differentiate(spread).source("value_and_grad", x)
    first_loop = source.split("    for ")[1]
    assert "maximum(" in first_loop and "minimum(" in first_loop and " exp(" not in first_loop
    check(spread, x, higher=False)

"""What rests on the runtime's searches, sorts and lists: long arrays, values on edges, ties, and masks used again."""

from unittest import mock

import numpy as np
import pytest
from checks import check, normal
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

from adjoin import AdjoinError, differentiate, stop_gradient

V, LONG = normal(7), normal(2001)


@pytest.mark.parametrize("dtype, backend", [(np.float64, "cpu"), (np.float32, "python")])
def test_values_on_and_beside_the_edges_fall_in_numpys_bins(dtype, backend):
    def counts(weights, x):
        given = np.histogram(x, np.array([-np.inf, 0.1, 0.1, 0.5, np.inf]), weights=weights)[0]
        return np.histogram(x, 30, (0.1, 0.7), weights=weights)[0], given

    edges = np.linspace(0.1, 0.7, 31, dtype=dtype)
    x = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9), [np.nan, np.inf, -np.inf]], dtype=dtype)
    weights = np.arange(len(x)) + 1.0
    found, _ = differentiate(counts, 0, backend=backend).vjp(weights, x)
    for got, want in zip(found, counts(weights, x)):
        assert_array_equal(got, want)


def test_order_statistics_of_a_long_vector():
    def statistics(v):
        return np.median(v), np.percentile(v, [1, 70]), np.partition(v, -900)[-900:].sum()

    check(statistics, LONG, backend="cpu", step=1e-8, higher=False, slow=True)


def test_a_nan_anywhere_in_a_long_vector_spoils_its_median():
    median = differentiate(lambda v: np.median(v), backend="cpu")
    assert np.isnan(median.vjp(np.where(np.arange(len(LONG)) == 77, np.nan, LONG))[0])


def test_a_tie_in_a_sort_is_confirmed_if_the_numbers_vary():
    def varying(v):
        return np.sum(np.sort(v) ** 2)

    def constant(v):
        return np.sum(v[np.argsort(stop_gradient(v))] ** 2)

    for function, v, is_tie in ((varying, np.ones(2), True), (varying, V, False), (constant, np.ones(2), False)):
        gradient = differentiate(function, backend="python").grad
        gradient(v)
        with mock.patch.object(np, "take_along_axis", wraps=np.take_along_axis) as each_sort:
            assert_allclose(gradient(v), 2 * v, rtol=1e-6)
        assert (each_sort.call_count > 1) == is_tie


def masks_that_change(v):
    mask, out = v > 0, v * 1.0
    out[mask] = v[mask] * out[mask]
    first = v[mask]
    mask[::2] = True
    second = v[mask]
    places = np.flatnonzero(mask)
    places[:] = 0
    third = v[mask]
    for k in range(2):
        mask[k] = False
    return out, first, second, third, v[mask], v[places]


def masks_of_matrices(a):
    a, mask = a * 1.0, a > 0
    a[mask] = a[mask] ** 2
    a.T[mask.T] += np.arange(mask.sum())
    return a, a[::-1][mask], a[:, mask[0]], a[mask[:, 1], 1:], np.nonzero(mask[None, :, ::2])


def test_masks():
    check(masks_that_change, V, higher=False)
    check(masks_of_matrices, normal(4, 5), higher=False)


def test_a_solver_sees_the_jump_that_a_search_makes():
    def end(switch):
        return solve_ivp(lambda t, y: 1.0 * np.searchsorted(switch, np.array([t])), (0.0, 1.0), np.zeros(1)).y[0, -1]

    with pytest.raises(AdjoinError, match="jumps at a place"):
        differentiate(end, backend="python").grad(np.array([0.3]))

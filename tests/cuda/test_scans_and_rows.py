"""Work along a long axis: it must be right, and shared among threads."""

import numpy as np
import pytest
from checks import normal
from launching import races, slow  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

from adjoin import differentiate
from adjoin.compiler.parallel.nests import LONG
from adjoin.runtime.device import linear_scan, scan, scans, to_device, to_host

N = LONG + 3


def is_parallel(kernels, most=0):
    """All but the `most` kernels that only move a few numbers."""
    return sum(each.threads == (1, 1, 1) and each.name != "total" for each in kernels.launches) <= most


def agrees_with_the_host(cp, function, x):
    """The host's derivatives are checked against finite differences in tests/library."""
    value, gradient = differentiate(function).value_and_grad(cp.asarray(x))
    assert_allclose(value.get(), function(x), 1e-11)
    assert_allclose(gradient.get(), differentiate(function, backend="python").grad(x), 1e-9, 1e-12)


def test_scans_of_several_levels(cp):
    terms, factors = normal(2, scans.CHUNK**2 + 2), normal(2, scans.CHUNK**2 + 2, seed=1)
    out, want = to_device(terms), terms.copy()
    scan("max", out, out)
    assert_array_equal(to_host(out), np.maximum.accumulate(terms, 1))
    linear_scan(to_device(terms), to_device(factors), out)
    for k in range(1, want.shape[1]):
        want[:, k] += factors[:, k] * want[:, k - 1]
    assert_allclose(to_host(out), want, atol=1e-12)


@slow
def test_running_sums(cp, kernels):
    x = normal(N)
    gradient = differentiate(lambda x: np.sum(np.sin(np.cumsum(x)))).grad(cp.asarray(x))
    assert_allclose(gradient.get(), np.cumsum(np.cos(np.cumsum(x))[::-1])[::-1], atol=1e-11)
    assert is_parallel(kernels)


def test_a_product_with_a_zero(cp, kernels):
    x, along, f = 1 + normal(N) / 10, normal(N, seed=1), differentiate(lambda x: np.prod(x))
    x[40] = 0
    others = [np.prod(np.delete(x, k)) for k in range(N)]
    assert_allclose(f.grad(cp.asarray(x)).get(), others)
    assert_allclose(f.jvp((cp.asarray(x),), cp.asarray(along))[1].get(), others @ along)
    assert is_parallel(kernels, 2)


@slow
def test_running_products_along_an_axis(cp, kernels):
    agrees_with_the_host(cp, lambda x: np.sum(np.sin(np.cumprod(x, 0))), 1 + normal(N, 2) / 10)
    assert is_parallel(kernels)


def test_an_unstable_recurrence_keeps_its_order():
    def doubled(x):
        out, y = np.empty_like(x), 1.0
        for k in range(len(x)):
            y = out[k] = x[k] * y - 1
        return out

    assert_array_equal(differentiate(doubled, backend="cuda").vjp(np.full(N, 2.0))[0], 1)


def test_sorts_are_stable_and_do_not_wait(cp, kernels, syncs):
    def ordered(x):
        return np.sort(x), np.argsort(np.floor(x))

    x = np.append(normal(2, 10), [[np.nan], [-9]], axis=1)[:, ::-1]
    (values, order), pullback = differentiate(ordered).vjp(cp.asarray(x))
    assert syncs.count <= 1
    assert_array_equal(values.get(), np.sort(x))
    assert_array_equal(order.get(), np.argsort(np.floor(x), kind="stable"))
    assert_array_equal(pullback((cp.asarray(np.tile(np.arange(11.0), (2, 1))), None)).get(), x.argsort().argsort())


def test_a_long_row_has_a_block(cp, kernels):
    def entropy(x):
        weights = np.exp(x - x.max(1, keepdims=True))
        return np.sum(np.log(weights.sum(1)) * (x @ x[0]))

    agrees_with_the_host(cp, entropy, normal(3, N))
    assert "block_max" in differentiate(entropy).source("grad", cp.asarray(normal(3, N)))


@pytest.mark.parametrize("axis", [None, pytest.param(1, marks=slow)])
def test_long_sums_in_float32(cp, kernels, axis):
    x = np.full((1, 3000), 0.1, np.float32)
    found, _ = differentiate(lambda x: np.sum(x, axis)).vjp(cp.asarray(x))
    assert_allclose(found.get(), np.sum(x, axis, np.float64), 2e-7)
    assert not kernels.float64()


@slow
def test_a_mask_selects_in_parallel(cp, kernels):
    x = normal(2, LONG // 2)
    assert_allclose(differentiate(lambda x: np.sum(x[x > 0] ** 2)).grad(cp.asarray(x)).get(), 2 * x * (x > 0))
    assert is_parallel(kernels)

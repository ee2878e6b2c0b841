import numpy as np
import pytest
from checks import BACKEND, check, fails_alike, normal, positive, refused, table

from adjoin import AdjoinError, differentiate

A, B, V, W, P = normal(3, 4), normal(2, 3, 4), normal(5), normal(5, seed=1), positive(5)
HOLES = np.where(np.arange(12).reshape(3, 4) % 5 == 1, np.nan, 0.0)

test_averages = table(
    (lambda a: np.ptp(a) + np.ptp(a, axis=0), A),
    (lambda a: np.average(a, axis=1, returned=True), A),
    (lambda v, w: np.average(v, weights=w, returned=True), V, P),
    (lambda a, w: np.average(a, 0, w, keepdims=True), A, positive(3)),
    (lambda b, w: np.average(b, (2, 0), w), B, positive(4, 2)),
    (lambda a: np.cov(a), A),
    (lambda v: np.cov(v, bias=True), V),
    (lambda a: np.cov(a, rowvar=False, ddof=0), A),
    (lambda v, w: np.cov(v, w), V, W),
    (lambda a, w: np.cov(a, fweights=[1, 2, 1, 3], aweights=w), A, positive(4)),
    (lambda a: np.corrcoef(a), A),
    (lambda v, w: np.corrcoef(v, w)[0, 1], V, W),
    (lambda a: np.corrcoef(a, a[:, :2] ** 2, rowvar=False), A),
)

test_order_statistics = table(
    (lambda v: np.median(v), V),
    (lambda a: np.median(a, axis=1), A.astype(np.float32)),
    (lambda b: np.median(b, axis=(0, 2), keepdims=True), B),
    (lambda v, q: np.quantile(v, q), V, 0.3),
    (lambda v: np.quantile(v, 0.3), V.astype(np.float32)),
    (lambda a: np.quantile(a, [0, 0.4, 1], axis=0, keepdims=True), A),
    (lambda a: np.percentile(a, [25, 75]) + np.percentile([1, 5, 2], 40), A),
)


@pytest.mark.parametrize(
    "method",
    "lower higher nearest midpoint inverted_cdf interpolated_inverted_cdf hazen weibull median_unbiased".split(),
)
def test_quantile_methods(method):
    check(lambda v: np.quantile(v, [0, 0.1, 0.4, 0.5, 0.625, 0.95, 1], method=method), V)


test_nan_forms = table(
    (lambda a: np.nansum(a + HOLES, axis=0) + np.nanprod(a + HOLES), A),
    (lambda a: np.nancumsum(a + HOLES, 1) + np.nancumprod(a + HOLES, axis=0), A),
    (lambda a: np.nanmean(a + HOLES, axis=1, keepdims=True), A),
    (lambda a: np.nanvar(a + HOLES, axis=0) + np.nanstd(a + HOLES, ddof=1), A),
    (lambda a: np.nanmax(a + HOLES, axis=0) * np.nanmin(a + HOLES), A),
    (lambda a: a[np.nanargmax(a + HOLES, axis=0)] * np.nanargmin(a + HOLES), A),
    (lambda a: np.nanmedian(a + HOLES, axis=0) + np.nanmedian(a + HOLES), A),
    (lambda a: np.nanquantile(a + HOLES, [0.2, 0.9], axis=1) + np.nanpercentile(a + HOLES, 30), A),
    (lambda a: np.nanmean(a) + np.nanstd(a) + np.nanmax(a), A.astype(np.float32)),
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", [np.median, np.nanmedian, np.nanmax, np.nanmean, np.nanstd])
def test_rows_of_nan(function):
    a = np.array([[np.nan, np.nan, np.nan], [1.0, np.nan, 2.0], [3.0, 1.0, 2.0]])
    f = differentiate(lambda a: function(a, axis=1), backend=BACKEND)
    np.testing.assert_allclose(f.vjp(a)[0], function(a, axis=1))


test_histograms = table(
    (lambda w: np.bincount([0, 3, 1, 3, 0], w), V),
    (lambda w, k: w[0] * np.bincount(k, minlength=6), V, np.array([2, 2, 0])),
    (lambda a: np.histogram(a), A),
    (lambda a, w: np.histogram(a, 3, (-1, 1), weights=w), A, positive(3, 4)),
    (lambda v, w, e: np.histogram(v, e, density=True, weights=w), V, P, np.array([-3.0, -0.5, 0.2, 2.0])),
    (lambda v: np.histogram_bin_edges(v, 4), V),
    (lambda x, y, w: np.histogram2d(x, y, 3, weights=w), V, W, P),
    (lambda x, y: np.histogram2d(x, y, [2, [-3, 0, 1, 3]], density=True), V, W),
    (lambda x, y, w: np.histogram2d(x, y, (2, 3), [[-1, 1], [-2, 2]], weights=w), V, W, P),
    (lambda x, y, w: np.histogram2d(x, y, np.linspace(-2, 2, 4), weights=w), V, W, P),
    (lambda a, w: np.histogramdd(a.T, (2, 1, [-9, 0, 9]), weights=w), A, positive(4)),
    (lambda v, w: np.histogramdd([v.astype(np.float32)], 3, [(-1, 1)], True, w), V, P),
)


def test_errors():
    fails_alike(lambda v: np.average(v, weights=0 * v), V)
    fails_alike(lambda a: np.average(a, weights=a[1:]), A)
    fails_alike(lambda v: np.quantile(v, 1.5), V)
    fails_alike(lambda v: v[np.nanargmax(v * np.nan)], V)
    fails_alike(lambda v: np.bincount([0, 1, -1, 0, 0], v), V)
    fails_alike(lambda v: np.bincount([0, 1], v), V)
    fails_alike(lambda v: np.histogram(v * np.nan), V)
    refused(lambda v: np.histogram(v, "auto"), V, match="number of bins")
    refused(lambda v: np.quantile(v, 0.5, method="closest_observation"), V, match="method")
    with pytest.raises(AdjoinError, match="single variable"):
        differentiate(lambda a: np.cov(a), backend=BACKEND).vjp(A[:1])

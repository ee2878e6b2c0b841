import numpy as np
import pytest
from checks import BACKEND, check, fails_alike, normal, positive, table

from adjoin import differentiate

A, V, W = normal(3, 4), normal(5), normal(5, seed=1)
KNOTS = np.cumsum(positive(5)) - 3

test_differences = table(
    (lambda v: np.diff(v), V),
    (lambda a, n: np.diff(a, n, axis=0), A.astype(np.float32), 2),
    (lambda v: np.diff(v, 7), V),
    (lambda v: v[1:] * np.diff(v > 0), V),
    (lambda a: np.diff(a, prepend=0.5, append=a[:, :2]), A),
    (lambda a: np.ediff1d(a), A),
    (lambda v: np.ediff1d(v, to_end=v[:2], to_begin=1), V),
    (lambda v: np.gradient(v), V.astype(np.float32)),
    (lambda a, h: np.gradient(a, h), A, 0.3),
    (lambda a, x: np.gradient(a, 0.5, x[:4], edge_order=2), A, KNOTS),
    (lambda a, x: np.gradient(a, x[:3], axis=0), A, KNOTS),
    (lambda v, x: np.trapezoid(v, x) + np.trapezoid(v, dx=x[0]), V, KNOTS),
    (lambda a, x: np.trapezoid(a, x[:3], axis=0) + np.trapezoid(a, a * a, axis=0), A, KNOTS),
    (lambda v: np.unwrap(7 * v), V),
    (lambda a, p: np.unwrap(a, 1.0, 0, period=p), A, 0.7),
)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolution(mode):
    def both(a, v):
        return np.convolve(a, v, mode), np.correlate(a, v, mode)

    for n, m in (6, 3), (6, 4), (4, 7), (3, 6), (4, 4), (1, 2):
        check(both, normal(n), normal(m, seed=1))


test_signals = table(
    (lambda v: np.convolve(v, [1, 2, 1]), V),
    (lambda v, w: np.correlate(v * 1j, w[:2] + 1j, "full").real, V, W),
    (lambda v: np.convolve(v, v), V.astype(np.float32)),
    (lambda v: v * np.hanning(len(v)) + v * np.hamming(5) + np.blackman(5) + np.bartlett(5) + np.hanning(1), V),
    (lambda beta: np.kaiser(6, beta), 2.5),
)

test_interpolation = table(
    (lambda x, xp, fp: np.interp(x, xp, fp), 2 * A, KNOTS, W),
    (lambda x: np.interp(x, [0, 1, 3], [1.0, x, -2.0]), 1.3),
    (lambda x, low: np.interp(x, KNOTS, W, left=low, right=0), 3 * A, 0.5),
    (lambda x, xp, fp, p: np.interp(x, xp, fp, period=p), 3 * A, V, W, 1.7),
    (lambda x, fp: np.interp(x, KNOTS, fp * (1 + 2j)).imag, V, W),
    (lambda fp: np.interp(KNOTS, KNOTS, fp) + np.interp([-1, 0, 1, 2, 3], [1], fp[:1]), W),
)


def test_interpolation_in_odd_tables():
    x, xp, fp = np.array([0, 0.5, 1, 1.5, 2, np.nan]), [0.0, 1.0, 2.0, 2.0], [-np.inf, 1.0, 2.0, 3.0]
    f = differentiate(lambda x: np.interp(x, xp, fp), backend=BACKEND)
    np.testing.assert_array_equal(f.vjp(x)[0], np.interp(x, xp, fp))


def test_errors():
    fails_alike(lambda v: np.interp(0.5, v[:0], v[:0]), V)
    fails_alike(lambda v: np.interp(0.5, v, v[1:]), V)
    fails_alike(lambda v: np.convolve(v, v[:0]), V)
    fails_alike(lambda v: np.gradient(v[:2], edge_order=2), V)

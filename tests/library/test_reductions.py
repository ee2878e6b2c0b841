import numpy as np
from checks import fails_alike, normal, positive, table

A, V = normal(3, 4), normal(5)

test_sums = table(
    (lambda a: np.sum(a), A),
    (lambda a: a.sum(axis=0, keepdims=True), A),
    (lambda a: np.sum(a, axis=(-1, 0), where=a > 0), A),
    (lambda a: np.prod(a, axis=1), A),
    (lambda a: np.mean(a, axis=-2), A.astype(np.float32)),
    (lambda a: np.std(a, axis=1, ddof=1) + np.var(a), A),
    (lambda a: np.cumsum(a) + np.cumprod(a, axis=0).ravel(), positive(3, 4)),
    (lambda a: np.sum(a, 0, np.float32, np.empty(4, np.float32), initial=a[0, 0]), A),
    (lambda a: np.sum([a[0, 0], 2]) + np.sum(a > 0) + np.sum(a, ()) + np.sum(a[:0]), A),
    (lambda a: np.prod(a, 0, keepdims=True, where=a > 0, initial=2), A),
    (lambda a: np.mean(a, 1, where=a > -1) + np.var(a, 1, where=a > -1) + np.mean(a > 0), A),
    (lambda a: np.var(a + 1j * a[::-1], axis=0, correction=1), A),
    (lambda a: a.cumsum(1) * np.cumsum(a > 0, 0), A),
    (lambda v: np.cumulative_sum(v, include_initial=True), V),
    (lambda a: np.cumulative_prod(a, axis=1, include_initial=True), A),
)

test_extremes = table(
    (lambda a: a.max() * np.min(a, axis=0), A),
    (lambda v: v[np.argmax(v)] * v[v.argmin()], V),
    (lambda a: a * np.any(a > 1, axis=0) * np.all(a < 5), A),
    (lambda a: np.max(a, 1, keepdims=True, where=a < 0.5, initial=-0.3), A),
    (lambda a: a * np.max(np.arange(3)) + np.min(a > 0, axis=0), A),
    (lambda a: a * np.argmax(a, axis=0) + np.argmin(a, keepdims=True), A),
)


def test_errors():
    fails_alike(lambda v: np.max(v[:0]), V)
    fails_alike(lambda v: v[np.argmin(v[:0])], V)
    fails_alike(lambda a: np.sum(a, axis=2), A)
    fails_alike(lambda a: np.cumulative_sum(a), A)

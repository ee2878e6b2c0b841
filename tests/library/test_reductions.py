import numpy as np
from checks import normal, positive, table

A, V = normal(3, 4), normal(5)

test_sums = table(
    (lambda a: np.sum(a), A),
    (lambda a: a.sum(axis=0, keepdims=True), A),
    (lambda a: np.sum(a, axis=(-1, 0), where=a > 0), A),
    (lambda a: np.prod(a, axis=1), A),
    (lambda a: np.mean(a, axis=-2), A.astype(np.float32)),
    (lambda a: np.std(a, axis=1, ddof=1) + np.var(a), A),
    (lambda a: np.cumsum(a) + np.cumprod(a, axis=0).ravel(), positive(3, 4)),
)

test_extremes = table(
    (lambda a: a.max() * np.min(a, axis=0), A),
    (lambda v: v[np.argmax(v)] * v[v.argmin()], V),
    (lambda a: a * np.any(a > 1, axis=0) * np.all(a < 5), A),
)

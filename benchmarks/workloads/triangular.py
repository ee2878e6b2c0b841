"""A unit triangular matrix times another in place, by dot products, and then one triangle of a rank-k update."""

import numpy as np

WRT = ("a", "b", "c")


def objective(a, b, c, alpha) -> float:
    b, c = b.copy(), c.copy()
    m, n = b.shape
    for i in range(m):
        for j in range(n):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])
    for i in range(m):
        for k in range(n):
            c[i, : i + 1] += alpha * b[i, k] * b[: i + 1, k]
    return np.sum(c**2)


def inputs(rng, scale=1):
    m, n = (max(3, round(size * scale ** (1 / 3))) for size in (300, 350))
    return {
        "a": rng.standard_normal((m, m)) / np.sqrt(m),
        "b": rng.standard_normal((m, n)),
        "c": rng.standard_normal((m, m)),
        "alpha": 1.0 / n,
    }

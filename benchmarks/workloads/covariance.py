"""Misfit of a sample covariance matrix, which is filled row by row with products of slices."""

import numpy as np

WRT = ("data",)


def objective(data, target) -> float:
    n, m = data.shape
    centred = data - np.sum(data, axis=0) / n
    cov = np.zeros((m, m))
    for i in range(m):
        cov[i, i:] = centred[:, i] @ centred[:, i:] / (n - 1)
        cov[i:, i] = cov[i, i:]
    return np.sum((cov - target) ** 2)


def inputs(rng, scale=1):
    n, m = (max(3, round(size * scale ** (1 / 3))) for size in (600, 500))
    return {"data": rng.standard_normal((n, m)), "target": np.eye(m)}

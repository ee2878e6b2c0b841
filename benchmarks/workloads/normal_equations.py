"""Residual of the normal equations of a large least-squares problem; reading the matrix dominates."""

import numpy as np

WRT = ("a", "x")


def objective(a, x, b) -> float:
    residual = (a @ x) @ a - b @ a
    return np.sum(residual**2)


def inputs(rng, scale=1):
    m, n = (max(3, round(size * scale**0.5)) for size in (2500, 2000))
    return {"a": rng.standard_normal((m, n)) / np.sqrt(m), "x": rng.standard_normal(n), "b": rng.standard_normal(m)}

"""Misfit of a grid of coefficient vectors in another basis: a stack of small matrices times one matrix."""

import numpy as np

WRT = ("a", "basis")
NUMBA_COMPILES_IT = False


def objective(a, basis, target) -> float:
    r, q, p = a.shape
    changed = np.reshape(np.reshape(a, (r, q, 1, p)) @ basis, (r, q, p))
    return np.sum((changed - target) ** 2)


def inputs(rng, scale=1):
    r, q, p = max(3, round(110 * scale**0.5)), max(3, round(100 * scale**0.5)), 64
    return {
        "a": rng.standard_normal((r, q, p)),
        "basis": rng.standard_normal((p, p)) / np.sqrt(p),
        "target": rng.standard_normal((r, q, p)),
    }

"""B-splines in NumPy, for the derivatives of SciPy's in their knots, their coefficients and their points."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin.compiler.record.callbacks import lost
from adjoin.compiler.record.equations import constant
from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.state import plain

Stencil = tuple[Any, Any]  # for each point, a row of indices and one of their weights


def interval(edges: Any, x: Any) -> Any:
    """Which one holds each point, or is nearest to it. The edges ascend or descend."""
    edges, x = constant(edges), constant(x)
    sign = -1 if edges[0] > edges[-1] else 1
    return np.searchsorted(sign * edges[1:-1], sign * x, "right")


def basis(t: Any, k: int, x: Any, nu: int = 0, left: Any = None) -> Stencil:
    """The B-splines of degree `k` that are not zero at each point, or their derivatives, by de Boor's recurrence."""
    x = np.asarray(x, float).reshape(-1, 1)
    left = k + interval(t[k : len(t) - k], x) if left is None else np.full(x.shape, left)
    weights, edge = np.full(x.shape, float(nu <= k)), np.zeros(x.shape)
    for degree in range(1, k + 1):
        high, low = t[left + np.arange(1, degree + 1)], t[left + np.arange(1 - degree, 1)]
        share = weights / (high - low)
        falling, rising = (-degree, degree) if degree > k - nu else (high - x, x - low)
        weights = np.concatenate([share * falling, edge], 1) + np.concatenate([edge, share * rising], 1)
    return left + np.arange(-k, 1), weights


def combined(c: Any, stencils: Sequence[Stencil]) -> Any:
    """A tensor product, with a stencil for each of the first axes of the coefficients."""
    count = len(stencils)
    terms = c[tuple([np.expand_dims(s[0], [1 + j for j in range(count) if j != k]) for k, s in enumerate(stencils)])]
    for _, weights in stencils:
        terms = np.sum(terms * weights.reshape(weights.shape + (1,) * (terms.ndim - 2)), 1)
    return terms


def matched(value: Any, formula: Any, name: str) -> Any:
    """The routine's value with the formula's derivative, for the elements on which they agree."""
    value, formula = constant(value), np.reshape(formula, np.shape(value))
    size = np.max(abs(value), initial=0, where=np.isfinite(value))
    differs = np.isfinite(value) & ~(abs(constant(formula) - value) <= 1e-6 * size + 1e-12)
    if differs.any():
        formula = np.where(differs, lost(value, f"adjoin's formula for {name} gives another value here"), formula)
    return graft(value, formula)


def written(routine: Any, args: Sequence[Any], position: int, formula: Any, name: str) -> None:
    """Calls a routine that writes to one of its arguments."""
    value = constant(args[position])
    plain(routine, *args[:position], value, *args[position + 1 :])
    args[position][...] = matched(value, formula, name) if value.dtype.kind in "fc" else value

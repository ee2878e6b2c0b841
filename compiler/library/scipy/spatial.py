"""`scipy.spatial.distance`. As for norms, the derivative of a distance of 0 is 0."""

import math
from typing import Any

import numpy as np
from scipy.spatial import distance

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.core import at, build, indices, primitive, refuse, same_extent
from adjoin.compiler.library.base.matrices import constant
from adjoin.compiler.library.base.registry import implements


def _points(x: Any) -> Any:
    if np.ndim(x) != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    if np.iscomplexobj(x):
        refuse("distances are supported for real points only")
    return np.asarray(x, np.float64)


def _between(a: Any, i: Any, b: Any, j: Any, metric: Any) -> Any:
    only("metric", metric, "euclidean", "sqeuclidean", "cityblock")
    total = np.float64(0)
    for (k,) in indices(a.shape[1:]):
        gap = at(a, (i, k)) - at(b, (j, k))
        total = total + (abs(gap) if metric == "cityblock" else gap * gap)
    return primitive("select", constant(total) == 0, 0, np.sqrt(total)) if metric == "euclidean" else total


@implements(distance.cdist, c_ordered=True)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    a, b = _points(XA), _points(XB)
    same_extent(a.shape[1], b.shape[1], "XA and XB must have the same number of columns")
    return build((len(a), len(b)), lambda i: _between(a, i[0], b, i[1], metric))


def _condensed(n: Any, entry: Any) -> Any:
    rows, columns = np.triu_indices(n, 1)
    return build(rows.shape, lambda k: entry(at(rows, k), at(columns, k)))


@implements(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean") -> Any:
    x = _points(X)
    return _condensed(len(x), lambda i, j: _between(x, i, x, j, metric))


@implements(distance.squareform, c_ordered=True)
def squareform(X: Any, *, checks: Any = True) -> Any:
    x = np.asarray(X)
    if x.ndim == 1:
        n = (1 + math.isqrt(1 + 8 * len(x))) // 2
        if n * (n - 1) // 2 != len(x):
            raise ValueError("Incompatible vector size. It must be a binomial coefficient n choose 2.")
        result, (rows, columns) = np.zeros((n, n), x.dtype), np.triu_indices(n, 1)
        result[rows, columns] = result[columns, rows] = x
        return result
    if x.ndim != 2 or x.shape[0] != x.shape[1]:
        raise ValueError("The argument must be a vector or a square matrix.")
    if checks and (np.any(constant(x) != constant(x.T)) or np.any(constant(np.diag(x)) != 0)):
        raise ValueError("A distance matrix must be symmetric, with zeros on its diagonal.")
    return _condensed(len(x), lambda i, j: at(x, (i, j)))

"""Polynomials as arrays of coefficients: NumPy's `poly` functions, and the series of `np.polynomial`."""

import warnings
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial

from adjoin.compiler.library.base.core import Index, at, build, convert, elementwise, static, stretched
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.numpy.signals import vector


def _evaluated(series: Any, c: Any, x: Any) -> Any:
    """`series(count, coefficient, point)` everywhere. The axes of `c` after its first broadcast with those of `x`."""
    dtype = np.result_type(c, x)
    if c.ndim == 1:
        return elementwise(lambda point: series(len(c), lambda k: at(c, (k,)), convert(point, dtype)), x, dtype=dtype)
    shape = np.broadcast_shapes(c.shape[1:], np.shape(x))
    terms, points = stretched(np.moveaxis(c, 0, -1), (*shape, len(c))), stretched(x, shape)

    def one(index: Index) -> Any:
        return series(len(c), lambda k: at(terms, (*index, k)), convert(at(points, index), dtype))

    return build(shape, one, dtype)


def _horner(count: Any, coefficient: Any, x: Any) -> Any:
    total = x.dtype.type(0)
    for k in range(count):
        total = total * x + coefficient(k)
    return total


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    return _evaluated(_horner, np.asarray(p), np.asarray(x))


def _clenshaw(factor: Any, weight: Any) -> Any:
    """The series of the polynomials P[k + 1] = factor(k, x) P[k] - weight(k) P[k - 1], with P[0] = 1."""

    def series(count: Any, coefficient: Any, x: Any) -> Any:
        total = before = x.dtype.type(0)
        for k in range(count - 1, -1, -1):
            total, before = coefficient(k) + factor(k, x) * total - weight(k + 1) * before, total
        return total

    return series


def _ascending(count: Any, coefficient: Any, x: Any) -> Any:
    return _horner(count, lambda k: coefficient(count - 1 - k), x)


def _series_function(series: Any) -> Any:
    def evaluate(x: Any, c: Any, tensor: Any = True) -> Any:
        c, x = np.array(c, copy=None, ndmin=1), x if np.isscalar(x) else np.asarray(x)
        c = np.asarray(c, np.result_type(c, 1.0))
        if len(c) == 0:
            raise IndexError("there are no coefficients")
        return _evaluated(series, c[(..., *(None,) * np.ndim(x))] if c.ndim > 1 and static(tensor) else c, x)

    return evaluate


def _in_several_variables(evaluate: Any, points: Any, c: Any, on_a_grid: bool) -> Any:
    if not on_a_grid and any([np.shape(x) != np.shape(points[0]) for x in points]):
        raise ValueError("the ordinates are incompatible")
    for k, x in enumerate(points):
        c = evaluate(x if on_a_grid else np.asarray(x), c, on_a_grid or k == 0)
    return c


def _register(module: Any, prefix: str, evaluate: Any) -> None:
    implements(getattr(module, f"{prefix}val"))(evaluate)
    functions: dict[str, Any] = {
        "val2d": lambda x, y, c: _in_several_variables(evaluate, (x, y), c, False),
        "val3d": lambda x, y, z, c: _in_several_variables(evaluate, (x, y, z), c, False),
        "grid2d": lambda x, y, c: _in_several_variables(evaluate, (x, y), c, True),
        "grid3d": lambda x, y, z, c: _in_several_variables(evaluate, (x, y, z), c, True),
    }
    for name, function in functions.items():
        implements(getattr(module, prefix + name))(function)


for _module, _prefix, _series in (
    (polynomial, "poly", _ascending),
    (chebyshev, "cheb", _clenshaw(lambda k, x: min(k + 1, 2) * x, lambda k: 1)),
    (legendre, "leg", _clenshaw(lambda k, x: (2 * k + 1) / (k + 1) * x, lambda k: k / (k + 1))),
    (hermite, "herm", _clenshaw(lambda k, x: 2 * x, lambda k: 2 * k)),
    (hermite_e, "herme", _clenshaw(lambda k, x: x, lambda k: k)),
    (laguerre, "lag", _clenshaw(lambda k, x: (2 * k + 1 - x) / (k + 1), lambda k: k / (k + 1))),
):
    _register(_module, _prefix, _series_function(_series))


def _order(m: Any) -> Any:
    if static(m) < 0:
        raise ValueError("the order must not be negative")
    return tuple(range(static(m)))


@implements(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    p = vector(p)
    for _ in _order(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


def _integral(p: Any, constant: Any) -> Any:
    dtype = np.result_type(p, constant, np.float64)
    return build(
        (len(p) + 1,), lambda i: convert(at(p, i), dtype) / (len(p) - i[0]) if i[0] < len(p) else constant, dtype
    )


@implements(np.polyint)
def polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    p, constants = vector(p), vector(0.0 if k is None else k)
    if len(constants) != 1 and len(constants) < m:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m")
    for step in _order(m):
        p = _integral(p, constants[min(step, len(constants) - 1)])
    return p


def _aligned(combine: Any, first: Any, second: Any) -> Any:
    first, second = vector(first), vector(second)
    count = max(len(first), len(second))

    def term(p: Any, k: Any) -> Any:
        return at(p, (k - count + len(p),)) if k >= count - len(p) else p.dtype.type(0)

    return build((count,), lambda index: combine(term(first, index[0]), term(second, index[0])))


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Any:
    return _aligned(np.add, a1, a2)


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Any:
    return _aligned(np.subtract, a1, a2)


def _without_leading_zeros(p: Any) -> Any:
    p, start = np.pad(p, (0, int(len(p) == 0))), 0
    while start < len(p) - 1 and p[start] == 0:
        start += 1
    return p[start:]


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    return np.convolve(_without_leading_zeros(vector(a1)), _without_leading_zeros(vector(a2)))


def _fit(x: Any, y: Any, deg: Any, rcond: Any, w: Any, least: Any, complaint: str) -> Any:
    """The powers of `x` have at least the precision of the type `least`."""
    x, y = np.asarray(x) + 0.0, np.asarray(y) + 0.0
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or y.ndim not in (1, 2) or len(x) == 0 or len(x) != len(y) or w is not None and len(w) != len(x):
        raise TypeError("expected a non-empty vector x, and y and w of the same length")
    rows, dtype = (slice(None),) + (None,) * (y.ndim - 1), np.result_type(x, least)
    powers = build((len(x), max(deg + 1, 0)), lambda index: convert(at(x, index[:1]), dtype) ** index[1], dtype)
    if w is not None:
        powers, y = powers * vector(w)[:, None], y * vector(w)[rows]
    # Columns of one size condition the problem.
    sizes = np.sqrt(np.sum(np.abs(powers) ** 2, 0))
    scale = np.where(sizes == 0, 1, sizes)
    cutoff = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    scaled, _, rank, _ = np.linalg.lstsq(powers / scale, y, cutoff)
    if rank != deg + 1:
        warnings.warn(complaint, np.exceptions.RankWarning, stacklevel=2)
    return scaled / scale[rows]


@implements(polynomial.polyfit)
def ascending_fit(x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None) -> Any:
    return _fit(x, y, deg, rcond, w, np.float32, "The fit may be poorly conditioned")


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None) -> Any:
    return _fit(x, y, int(deg), rcond, w, np.float64, "Polyfit may be poorly conditioned")[::-1].copy()

"""The distributions of `scipy.stats`: how their parameters are read and checked, and their frozen forms.

`distributions` has the formulas.
"""

import functools
import types
from typing import Any

import numpy as np
from scipy import special, stats

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.core import convert, elementwise, has_extent, refuse, static
from adjoin.compiler.library.base.matrices import diagonal
from adjoin.compiler.library.base.registry import RECORDS, implements, method_of
from adjoin.compiler.library.scipy.linalg.systems import checked, substituted
from adjoin.compiler.library.scipy.stats.distributions import CONTINUOUS, DISCRETE, HALF_LOG_TAU, Continuous, Discrete
from adjoin.runtime.structures import stop_gradient

NEGLIGIBLE = 1e6 * float(np.finfo(float).eps)  # SciPy takes an eigenvalue below this share of the largest for zero


def _register(dist: Any, frozen: type, methods: dict[str, Any]) -> None:
    """Each method takes the point, and then the parameters as the distribution itself does."""
    for name, function in methods.items():
        method_of(type(dist), name)(_unbound(type(dist), function))
    RECORDS.add(frozen)


def _unbound(cls: type, function: Any) -> Any:
    def method(self: Any, /, *args: Any, **keywords: Any) -> Any:
        if type(self) is not cls:
            refuse("subclasses of SciPy's distributions are not supported", "Write the density as a function.")
        return function(*args, **keywords)

    return method


def _pointwise(one: Any, *operands: Any) -> Any:
    if any([np.iscomplexobj(each) for each in operands]):
        refuse("distributions are supported for real arguments only")
    return elementwise(lambda *xs: one(*[convert(x, np.float64) for x in xs]), *operands, dtype=np.float64)


def _shifted(one: Any, x: Any, loc: Any, *rest: Any) -> Any:
    """For a function of `x - loc`. SciPy subtracts in the operands' own type, where narrow and unsigned ones wrap."""
    dtype = np.result_type(np.asarray(x), np.asarray(loc))
    if dtype.kind in "biu" and dtype != np.int64:
        return _pointwise(one, np.subtract(x, loc), 0, *rest)
    return _pointwise(one, x, loc, *rest)


def _is_valid(x: Any, scale: Any, shapes: Any) -> Any:
    valid = (scale > 0) & (x == x)
    for each in shapes:
        valid = valid & (each > 0)
    return valid


def _density(family: Continuous, log: bool) -> Any:
    def one(x: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
        z = (x - loc) / scale
        if not _is_valid(z, scale, shapes):
            return np.nan
        if z < family.low or z > family.high or family.is_open and z == family.low:
            return -np.inf if log else 0.0
        return family.logpdf(z, *shapes) - np.log(scale) if log else np.exp(family.logpdf(z, *shapes)) / scale

    return lambda x, *args, **keywords: _shifted(one, x, *family.parameters(*args, **keywords))


def _tail(family: Continuous, upper: bool, log: bool) -> Any:
    own, other = (family.sf, family.cdf) if upper else (family.cdf, family.sf)
    exact = family.logsf if upper else family.logcdf

    def one(x: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
        z = (x - loc) / scale
        if not _is_valid(z, scale, shapes):
            return np.nan
        if z <= family.low or z >= family.high:
            whole = float((z <= family.low) == upper)
            return np.log(whole) if log else whole
        if log and exact is not None:
            return exact(z, *shapes)
        p = own(z, *shapes)
        return p if not log else np.log(p) if stop_gradient(p) < 0.5 else np.log1p(-other(z, *shapes))

    return lambda x, *args, **keywords: _shifted(one, x, *family.parameters(*args, **keywords))


def _quantile(family: Continuous) -> Any:
    def one(q: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
        if not _is_valid(q, scale, shapes) or q < 0 or q > 1:
            return np.nan
        return loc + scale * (family.low if q == 0 else family.high if q == 1 else family.ppf(q, *shapes))

    return lambda q, *args, **keywords: _pointwise(one, q, *family.parameters(*args, **keywords))


def _mass(family: Discrete, log: bool) -> Any:
    def one(count: Any, loc: Any, *shapes: Any) -> Any:
        k = count - loc
        if not family.is_valid(*shapes) or k != k:
            return np.nan
        if k < 0 or k > family.most(*shapes) or np.floor(k) != k:
            return -np.inf if log else 0.0
        return family.logpmf(k, *shapes) if log else family.pmf(k, *shapes)

    return lambda k, *args, **keywords: _shifted(one, k, *family.parameters(*args, **keywords))


def _with_parameters(dist: Any, name: str, args: Any, keywords: Any, x: Any) -> Any:
    return getattr(dist, name)(x, *args, **keywords)


def _freezer(dist: Any, names: tuple[str, ...]) -> Any:
    def freeze(*args: Any, **keywords: Any) -> Any:
        methods = {name: functools.partial(_with_parameters, dist, name, args, keywords) for name in names}
        return types.SimpleNamespace(**methods)

    return freeze


def _of_frozen(name: str) -> Any:
    """A method of a distribution that was frozen outside the traced code."""
    return lambda self, x: _with_parameters(self.dist, name, self.args, self.kwds, x)


def _univariate(name: str, frozen: type, methods: dict[str, Any]) -> None:
    dist = getattr(stats, name)
    _register(dist, frozen, methods)
    implements(dist)(_freezer(dist, tuple(methods)))
    for method in methods:
        method_of(frozen, method)(_of_frozen(method))


for _name, _family in CONTINUOUS.items():
    _methods = {"pdf": _density(_family, False), "logpdf": _density(_family, True)}
    _methods |= {"cdf": _tail(_family, False, False), "logcdf": _tail(_family, False, True)}
    _methods |= {"sf": _tail(_family, True, False), "logsf": _tail(_family, True, True)}
    _univariate(_name, type(stats.norm()), _methods | ({"ppf": _quantile(_family)} if _family.ppf else {}))
for _name, _counts in DISCRETE.items():
    _univariate(_name, type(stats.poisson(1)), {"pmf": _mass(_counts, False), "logpmf": _mass(_counts, True)})


def _squeezed(a: Any) -> Any:
    a = np.squeeze(a)
    return a if a.ndim else a[()]


def _normal_logpdf(mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> Any:
    """The covariance is factorised once, from its lower triangle."""
    only("allow_singular", allow_singular, False)
    cov = checked(np.asarray(1 if cov is None else cov, np.float64), True)
    mean = np.zeros(len(cov) if cov.ndim == 2 else 1) if mean is None else np.atleast_1d(np.asarray(mean, np.float64))
    n = len(mean)
    if mean.ndim != 1 or cov.ndim > 2 or any([extent != n for extent in cov.shape]):
        raise ValueError("the mean must be a vector, and the covariance must match it")
    factor = np.linalg.cholesky(cov if cov.ndim == 2 else np.diag(np.broadcast_to(cov, (n,))))
    # Only a small pivot is worth a look at the eigenvalues.
    if cov.ndim > 0 and stop_gradient(np.min(diagonal(factor)) ** 2 / np.max(cov)) < 1e-5:
        sizes = np.linalg.eigvalsh(stop_gradient(cov)) if cov.ndim == 2 else stop_gradient(cov)
        if np.min(sizes) <= NEGLIGIBLE * np.max(sizes):
            raise np.linalg.LinAlgError("When `allow_singular is False`, the matrix must be positive definite.")
    constant = n * HALF_LOG_TAU + np.sum(np.log(diagonal(factor)))

    def logpdf(x: Any) -> Any:
        x = np.atleast_1d(np.asarray(x, np.float64))
        offsets = (x if x.ndim > 1 else x[:, None] if static(has_extent(n, 1)) else x[None]) - mean
        white = substituted(factor, offsets.reshape(-1, n))
        return _squeezed((-0.5 * np.sum(white * white, axis=1) - constant).reshape(offsets.shape[:-1]))

    return logpdf


def _dirichlet_logpdf(alpha: Any) -> Any:
    alpha = np.asarray(alpha)
    if alpha.ndim != 1 or np.min(alpha) <= 0:
        raise ValueError("the parameters must be a vector of positive numbers")

    def logpdf(x: Any) -> Any:
        """The components are along the first axis, and the last may be left out."""
        x = np.asarray(x)
        if x.ndim not in (1, 2) or not 0 <= len(alpha) - len(x) <= 1:
            raise ValueError("x must have as many entries as alpha, or one fewer")
        points = np.concatenate((x, 1 - np.sum(x, 0, keepdims=True)))[: len(alpha)].T
        fixed = stop_gradient(points)
        if np.any((fixed < 0) | (fixed > 1) | (fixed == 0) & (stop_gradient(alpha) < 1)):
            raise ValueError("each entry of x must be between 0 and 1, and not 0 where alpha is less than 1")
        if np.any(np.abs(np.sum(fixed, -1) - 1) > 1e-9):
            raise ValueError("x must lie within the normal simplex")
        constant = np.sum(special.gammaln(alpha)) - special.gammaln(np.sum(alpha))
        return _squeezed(np.sum(special.xlogy(alpha - 1, points), -1) - constant)

    return logpdf


def _multivariate(dist: Any, frozen: type, logpdf_for: Any, parameters: Any) -> None:
    """`logpdf_for` takes the distribution's parameters, and `parameters` reads them from SciPy's frozen form."""

    def freeze(*args: Any, **keywords: Any) -> Any:
        logpdf = logpdf_for(*args, **keywords)
        return types.SimpleNamespace(logpdf=logpdf, pdf=lambda x: np.exp(logpdf(x)))

    def logpdf(x: Any, *args: Any, **keywords: Any) -> Any:
        return logpdf_for(*args, **keywords)(x)

    _register(dist, frozen, {"logpdf": logpdf, "pdf": lambda *args, **keywords: np.exp(logpdf(*args, **keywords))})
    implements(dist)(freeze)
    method_of(frozen, "logpdf")(lambda self, x: logpdf(x, *parameters(self)))
    method_of(frozen, "pdf")(lambda self, x: np.exp(logpdf(x, *parameters(self))))


_multivariate(
    stats.multivariate_normal,
    type(stats.multivariate_normal()),
    _normal_logpdf,
    lambda frozen: (frozen.mean, frozen.cov, frozen.allow_singular),
)
_multivariate(stats.dirichlet, type(stats.dirichlet([1, 1])), _dirichlet_logpdf, lambda frozen: (frozen.alpha,))

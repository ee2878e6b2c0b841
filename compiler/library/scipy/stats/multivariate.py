"""The distributions of several variables in `scipy.stats`."""

import types
from typing import Any

import numpy as np
from scipy import special, stats

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.core import has_extent, static
from adjoin.compiler.library.base.matrices import diagonal
from adjoin.compiler.library.base.registry import implements, method_of
from adjoin.compiler.library.scipy.linalg.systems import checked, substituted
from adjoin.compiler.library.scipy.stats.continuous import HALF_LOG_TAU
from adjoin.compiler.library.scipy.stats.methods import register
from adjoin.runtime.structures import stop_gradient

NEGLIGIBLE = 1e6 * float(np.finfo(float).eps)  # SciPy takes an eigenvalue below this share of the largest for zero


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

    register(dist, frozen, {"logpdf": logpdf, "pdf": lambda *args, **keywords: np.exp(logpdf(*args, **keywords))})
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

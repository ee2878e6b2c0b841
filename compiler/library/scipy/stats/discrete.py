"""The distributions of counts in `scipy.stats`. `families` says what the formulas take."""

import math
from typing import Any

import numpy as np
from scipy.special import betainc, betaincc, betaln, binom, gammainc, gammaincc, gammaln, xlog1py, xlogy

from adjoin.compiler.library.base.matrices import constant
from adjoin.compiler.library.scipy.stats.families import Family, counted, unit_interval


def _poisson(k: Any, mu: Any) -> Any:
    return xlogy(k, mu) - gammaln(k + 1) - mu


def _poisson_mass(k: Any, mu: Any) -> Any:
    return np.exp(_poisson(k, mu)) if constant(mu) > 0 else mu**k * np.exp(-mu - gammaln(k + 1))


def _log_ways(n: Any, k: Any) -> Any:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _ways(n: Any, k: Any) -> Any:
    """A binomial coefficient that stays finite, so that its product with 0 is 0."""
    return min(binom(n, k), 1e300)


def _binomial(k: Any, n: Any, p: Any) -> Any:
    return _log_ways(n, k) + xlogy(k, p) + xlog1py(n - k, -p)


def _binomial_mass(k: Any, n: Any, p: Any) -> Any:
    return np.exp(_binomial(k, n, p)) if 0 < constant(p) < 1 else _ways(n, k) * p**k * (1 - p) ** (n - k)


def _negative_binomial(k: Any, n: Any, p: Any) -> Any:
    return gammaln(n + k) - gammaln(k + 1) - gammaln(n) + n * np.log(p) + xlog1py(k, -p)


def _negative_binomial_mass(k: Any, n: Any, p: Any) -> Any:
    return np.exp(_negative_binomial(k, n, p)) if constant(p) < 1 else _ways(n + k - 1, k) * p**n * (1 - p) ** k


def _is_count(n: Any) -> Any:
    return n >= 0 and np.floor(n) == n


def _up_to(n: Any, *rest: Any) -> Any:
    return 0.0, n


_WITH_TAILS = {
    "poisson": Family(
        _poisson,
        cdf=lambda k, mu: gammaincc(k + 1, mu),
        sf=lambda k, mu: gammainc(k + 1, mu),
        pmf=_poisson_mass,
        is_valid=lambda mu: mu >= 0,
    ),
    "bernoulli": Family(
        lambda k, p: np.log(p) if k == 1 else np.log1p(-p),
        cdf=lambda k, p: 1 - p,
        sf=lambda k, p: p,
        pmf=lambda k, p: p if k == 1 else 1 - p,
        support=unit_interval,
        is_valid=lambda p: 0 <= p <= 1,
    ),
    "binom": Family(
        _binomial,
        cdf=lambda k, n, p: betaincc(k + 1, n - k, p),
        sf=lambda k, n, p: betainc(k + 1, n - k, p),
        pmf=_binomial_mass,
        support=_up_to,
        is_valid=lambda n, p: _is_count(n) and 0 <= p <= 1,
    ),
    "nbinom": Family(
        _negative_binomial,
        cdf=lambda k, n, p: betainc(n, k + 1, p),
        sf=lambda k, n, p: betaincc(n, k + 1, p),
        pmf=_negative_binomial_mass,
        is_valid=lambda n, p: n > 0 and 0 < p <= 1,
    ),
    "geom": Family(
        lambda k, p: xlog1py(k - 1, -p) + np.log(p),
        cdf=lambda k, p: -np.expm1(k * np.log1p(-p)) if constant(p) < 1 else 1 - (1 - p) ** k,
        sf=lambda k, p: np.exp(k * np.log1p(-p)) if constant(p) < 1 else (1 - p) ** k,
        logsf=lambda k, p: k * np.log1p(-p),
        pmf=lambda k, p: (1 - p) ** (k - 1) * p,
        support=lambda p: (1.0, math.inf),
        is_valid=lambda p: 0 < p <= 1,
    ),
}
DISCRETE = {name: counted(family) for name, family in _WITH_TAILS.items()} | {
    "betabinom": Family(
        lambda k, n, a, b: _log_ways(n, k) + betaln(k + a, n - k + b) - betaln(a, b),
        support=_up_to,
        is_valid=lambda n, a, b: _is_count(n) and a > 0 and b > 0,
    ),
}

"""Formulas for `scipy.stats`' distributions of one variable, inside the support and with no shift or scale."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import (
    betainc,
    betaln,
    binom,
    erf,
    erfc,
    erfinv,
    expit,
    gammainc,
    gammaincc,
    gammaln,
    log_expit,
    log_ndtr,
    logit,
    ndtr,
    ndtri,
    xlog1py,
    xlogy,
)

from adjoin.compiler.library.base.core import primitive
from adjoin.compiler.library.base.matrices import constant

HALF_LOG_TAU, LOG_2, ROOT_2 = 0.5 * math.log(math.tau), math.log(2), math.sqrt(2)


@dataclass(frozen=True)
class Continuous:
    """`parameters` has SciPy's signature. It gives the location, the scale and the shapes, which must be positive."""

    logpdf: Any
    cdf: Any
    sf: Any
    ppf: Any = None
    logcdf: Any = None  # where the probability itself would underflow
    logsf: Any = None
    parameters: Any = lambda loc=0, scale=1: (loc, scale)
    low: float = -math.inf
    high: float = math.inf
    is_open: bool = False  # whether `low` is outside the support


@dataclass(frozen=True)
class Discrete:
    """`parameters` gives the location and the shapes. The counts go from 0 to `most`."""

    logpmf: Any
    pmf: Any
    parameters: Any
    is_valid: Any
    most: Any = lambda *shapes: math.inf


def _normal(z: Any) -> Any:
    return -0.5 * z * z - HALF_LOG_TAU


def _gamma(z: Any, a: Any) -> Any:
    return xlogy(a - 1, z) - z - gammaln(a)


def _student(z: Any, df: Any) -> Any:
    if df == np.inf:
        return _normal(z)
    return -0.5 * ((df + 1) * np.log1p(z * z / df) + np.log(df)) - betaln(0.5 * df, 0.5)


def _student_cdf(z: Any, df: Any) -> Any:
    if df == np.inf:
        return ndtr(z)
    ratio = z * z / df
    if constant(ratio * (df + 1)) < 1e-5:  # the incomplete beta function has no derivative at its ends
        return 0.5 + np.exp(_student(0.0, df)) * z * (1 - (df + 1) * ratio * (1 / 6 - (df + 3) * ratio / 40))
    if abs(constant(z)) < 1:
        return 0.5 + 0.5 * np.sign(z) * betainc(0.5, 0.5 * df, ratio / (1 + ratio))
    tail = 0.5 * betainc(0.5 * df, 0.5, 1 / (1 + ratio))
    return tail if z < 0 else 1 - tail


def _laplace_cdf(z: Any) -> Any:
    return 0.5 * np.exp(z) if z < 0 else 1 - 0.5 * np.exp(-z)


def _log_half_exp(z: Any) -> Any:
    """SciPy takes the logarithm last, so that its value underflows. The slope need not."""
    exact = z - LOG_2
    return exact if constant(z) > -700 else primitive("graft", np.log(0.5 * np.exp(constant(z))), exact)


def _laplace_logcdf(z: Any) -> Any:
    return _log_half_exp(z) if z < 0 else np.log1p(-0.5 * np.exp(-z))


CONTINUOUS = {
    "norm": Continuous(_normal, ndtr, lambda z: ndtr(-z), ndtri, log_ndtr, lambda z: log_ndtr(-z)),
    "halfnorm": Continuous(
        lambda z: _normal(z) + LOG_2,
        lambda z: erf(z / ROOT_2),
        lambda z: erfc(z / ROOT_2),
        lambda q: ROOT_2 * erfinv(q),
        low=0.0,
    ),
    "lognorm": Continuous(
        lambda z, s: _normal(np.log(z) / s) - np.log(s * z),
        lambda z, s: ndtr(np.log(z) / s),
        lambda z, s: ndtr(-np.log(z) / s),
        lambda q, s: np.exp(s * ndtri(q)),
        lambda z, s: log_ndtr(np.log(z) / s),
        lambda z, s: log_ndtr(-np.log(z) / s),
        lambda s, loc=0, scale=1: (loc, scale, s),
        low=0.0,
        is_open=True,
    ),
    "uniform": Continuous(lambda z: 0.0, lambda z: z, lambda z: 1 - z, lambda q: q, low=0.0, high=1.0),
    "expon": Continuous(
        np.negative, lambda z: -np.expm1(-z), lambda z: np.exp(-z), lambda q: -np.log1p(-q), logsf=np.negative, low=0.0
    ),
    "weibull_min": Continuous(
        lambda z, c: np.log(c) + xlogy(c - 1, z) - z**c,
        lambda z, c: -np.expm1(-(z**c)),
        lambda z, c: np.exp(-(z**c)),
        lambda q, c: (-np.log1p(-q)) ** (1 / c),
        logsf=lambda z, c: -(z**c),
        parameters=lambda c, loc=0, scale=1: (loc, scale, c),
        low=0.0,
    ),
    "gamma": Continuous(
        _gamma,
        lambda z, a: gammainc(a, z),
        lambda z, a: gammaincc(a, z),
        parameters=lambda a, loc=0, scale=1: (loc, scale, a),
        low=0.0,
    ),
    "chi2": Continuous(
        lambda z, df: _gamma(z / 2, df / 2) - LOG_2,
        lambda z, df: gammainc(df / 2, z / 2),
        lambda z, df: gammaincc(df / 2, z / 2),
        parameters=lambda df, loc=0, scale=1: (loc, scale, df),
        low=0.0,
    ),
    "invgamma": Continuous(
        lambda z, a: -(a + 1) * np.log(z) - 1 / z - gammaln(a),
        lambda z, a: gammaincc(a, 1 / z),
        lambda z, a: gammainc(a, 1 / z),
        parameters=lambda a, loc=0, scale=1: (loc, scale, a),
        low=0.0,
        is_open=True,
    ),
    "beta": Continuous(
        lambda z, a, b: xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b),
        lambda z, a, b: betainc(a, b, z),
        lambda z, a, b: betainc(b, a, 1 - z),
        parameters=lambda a, b, loc=0, scale=1: (loc, scale, a, b),
        low=0.0,
        high=1.0,
    ),
    "t": Continuous(
        _student,
        _student_cdf,
        lambda z, df: _student_cdf(-z, df),
        parameters=lambda df, loc=0, scale=1: (loc, scale, df),
    ),
    "cauchy": Continuous(
        lambda z: -2 * np.log(np.hypot(1.0, z)) - math.log(math.pi),
        lambda z: np.arctan2(1.0, -z) / math.pi,
        lambda z: np.arctan2(1.0, z) / math.pi,
        lambda q: np.sin(math.pi * (q - 0.5)) / np.sin(math.pi * min(q, 1 - q)),
    ),
    "laplace": Continuous(
        lambda z: _log_half_exp(-abs(z)),
        _laplace_cdf,
        lambda z: _laplace_cdf(-z),
        lambda q: np.log(2 * q) if q < 0.5 else -np.log(2 - 2 * q),
        _laplace_logcdf,
        lambda z: _laplace_logcdf(-z),
    ),
    "logistic": Continuous(
        lambda z: log_expit(z) + log_expit(-z), expit, lambda z: expit(-z), logit, log_expit, lambda z: log_expit(-z)
    ),
}


def _poisson(k: Any, mu: Any) -> Any:
    return xlogy(k, mu) - gammaln(k + 1) - mu


def _binomial(k: Any, n: Any, p: Any) -> Any:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1) + xlogy(k, p) + xlog1py(n - k, -p)


def _negative_binomial(k: Any, n: Any, p: Any) -> Any:
    return gammaln(n + k) - gammaln(k + 1) - gammaln(n) + n * np.log(p) + xlog1py(k, -p)


def _ways(n: Any, k: Any) -> Any:
    """A binomial coefficient that stays finite, so that its product with 0 is 0."""
    return min(binom(n, k), 1e300)


# At the end of a parameter's range, a probability of 0 has a derivative that its logarithm has lost.
DISCRETE = {
    "poisson": Discrete(
        _poisson,
        lambda k, mu: np.exp(_poisson(k, mu)) if constant(mu) > 0 else mu**k * np.exp(-mu - gammaln(k + 1)),
        lambda mu, loc=0: (loc, mu),
        lambda mu: mu >= 0,
    ),
    "bernoulli": Discrete(
        lambda k, p: np.log(p) if k == 1 else np.log1p(-p),
        lambda k, p: p if k == 1 else 1 - p,
        lambda p, loc=0: (loc, p),
        lambda p: 0 <= p <= 1,
        lambda p: 1,
    ),
    "binom": Discrete(
        _binomial,
        lambda k, n, p: np.exp(_binomial(k, n, p)) if 0 < constant(p) < 1 else _ways(n, k) * p**k * (1 - p) ** (n - k),
        lambda n, p, loc=0: (loc, n, p),
        lambda n, p: n >= 0 and np.floor(n) == n and 0 <= p <= 1,
        lambda n, p: n,
    ),
    "nbinom": Discrete(
        _negative_binomial,
        lambda k, n, p: (
            np.exp(_negative_binomial(k, n, p)) if constant(p) < 1 else _ways(n + k - 1, k) * p**n * (1 - p) ** k
        ),
        lambda n, p, loc=0: (loc, n, p),
        lambda n, p: n > 0 and 0 < p <= 1,
    ),
}

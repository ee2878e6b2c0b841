"""The continuous distributions of one variable in `scipy.stats`. `families` says what the formulas take."""

import math
from typing import Any

import numpy as np
from scipy import special
from scipy.special import betaln, expit, exprel, gammaln, log_expit, log_ndtr, logit, ndtr, ndtri, xlog1py, xlogy

from adjoin.compiler.library.base.core import primitive
from adjoin.compiler.library.base.matrices import constant
from adjoin.compiler.library.scipy.stats.families import (
    Family,
    by_hazard,
    mirrored,
    searched,
    symmetric,
    unit_interval,
    whole_line,
)

HALF_LOG_TAU, LOG_2, ROOT_2 = 0.5 * math.log(math.tau), math.log(2), math.sqrt(2)
NODES, WEIGHTS = (tuple(each.tolist()) for each in np.polynomial.laguerre.laggauss(32))


# The normal distribution and its relatives


def _normal(z: Any) -> Any:
    return -0.5 * z * z - HALF_LOG_TAU


def _normal_mass(a: Any, b: Any) -> Any:
    """The logarithm of the probability between two points."""
    low, high = (-b, -a) if constant(a) > 0 else (a, b)
    if constant(high) > 0:
        return np.log1p(-ndtr(low) - ndtr(-high))
    below = log_ndtr(high)
    return below + np.log(-np.expm1(log_ndtr(low) - below))


def _truncated_logcdf(z: Any, a: Any, b: Any) -> Any:
    total = _normal_mass(a, b)
    below = _normal_mass(a, z) - total
    return below if constant(below) < -0.1 else np.log1p(-np.exp(_normal_mass(z, b) - total))


def _truncated_ppf(q: Any, a: Any, b: Any) -> Any:
    """It is measured from the end whose tail keeps its digits."""
    is_low = constant(q) * ndtr(constant(b)) + (1 - constant(q)) * ndtr(constant(a)) < 0.5
    end, share, sign = (a, np.log(q), 1.0) if is_low else (-b, np.log1p(-q), -1.0)
    return sign * special.ndtri_exp(np.logaddexp(log_ndtr(end), share + _normal_mass(a, b)))


def _skew_cdf(z: Any, a: Any) -> Any:
    """The usual formula cancels in the light tail. There, Laguerre's rule takes the rest of Owen's integral."""
    if constant(a) <= 0 or constant(a * z) > -2.5:
        return ndtr(z) - 2 * special.owens_t(z, a)
    total = 0.0
    for node, weight in zip(np.array(NODES), np.array(WEIGHTS)):
        square = a * a + 2 * node / (z * z)
        total += weight / ((1 + square) * np.sqrt(square))
    return np.exp(-0.5 * z * z * (1 + a * a)) * total / (math.pi * z * z)


def _wald_tail(z: Any, mu: Any, sign: float) -> Any:
    """The logarithm of the lower tail, or with a negative sign of the upper one."""
    first = log_ndtr(sign * (z / mu - 1) / np.sqrt(z))
    return first + np.log1p(sign * np.exp(2 / mu + log_ndtr(-(z / mu + 1) / np.sqrt(z)) - first))


def _von_mises(z: Any, kappa: Any) -> Any:
    """The scaled Bessel function has a kink at zero."""
    scaled = special.i0(kappa) * np.exp(-kappa) if constant(kappa) < 1 else special.i0e(kappa)
    return -2 * kappa * np.sin(0.5 * z) ** 2 - np.log(math.tau * scaled)


NORMAL = {
    "norm": symmetric(_normal, ndtr, ndtri, log_ndtr),
    "halfnorm": Family(
        lambda z: _normal(z) + LOG_2,
        cdf=lambda z: special.erf(z / ROOT_2),
        sf=lambda z: special.erfc(z / ROOT_2),
        ppf=lambda q: ROOT_2 * special.erfinv(q),
        isf=lambda q: ROOT_2 * special.erfcinv(q),
    ),
    "lognorm": Family(
        lambda z, s: _normal(np.log(z) / s) - np.log(s * z),
        cdf=lambda z, s: ndtr(np.log(z) / s),
        sf=lambda z, s: ndtr(-np.log(z) / s),
        ppf=lambda q, s: np.exp(s * ndtri(q)),
        isf=lambda q, s: np.exp(-s * ndtri(q)),
        logcdf=lambda z, s: log_ndtr(np.log(z) / s),
        logsf=lambda z, s: log_ndtr(-np.log(z) / s),
        is_open=True,
    ),
    "truncnorm": Family(
        lambda z, a, b: _normal(z) - _normal_mass(a, b),
        cdf=lambda z, a, b: np.exp(_normal_mass(a, z) - _normal_mass(a, b)),
        sf=lambda z, a, b: np.exp(_normal_mass(z, b) - _normal_mass(a, b)),
        ppf=_truncated_ppf,
        isf=lambda q, a, b: -_truncated_ppf(q, -b, -a),
        logcdf=_truncated_logcdf,
        logsf=lambda z, a, b: _truncated_logcdf(-z, -b, -a),
        support=lambda a, b: (a, b),
        is_valid=lambda a, b: a < b,
    ),
    "skewnorm": searched(
        Family(
            lambda z, a: LOG_2 + _normal(z) + log_ndtr(primitive("chain", a, z)),
            cdf=_skew_cdf,
            sf=lambda z, a: _skew_cdf(-z, -a),
            support=whole_line,
            is_valid=np.isfinite,
        )
    ),
    "invgauss": searched(
        Family(
            lambda z, mu: -HALF_LOG_TAU - 1.5 * np.log(z) - (z / mu - 1) ** 2 / (2 * z),
            cdf=lambda z, mu: np.exp(_wald_tail(z, mu, 1.0)),
            sf=lambda z, mu: np.exp(_wald_tail(z, mu, -1.0)),
            logcdf=lambda z, mu: _wald_tail(z, mu, 1.0),
            logsf=lambda z, mu: _wald_tail(z, mu, -1.0),
            is_open=True,
        )
    ),
    "vonmises": Family(_von_mises, support=whole_line, is_valid=lambda kappa: kappa >= 0),
}


# Those that need the incomplete gamma and beta functions


def _gamma(z: Any, a: Any) -> Any:
    return xlogy(a - 1, z) - z - gammaln(a)


def _like_gamma(density: Any, share: float, there: Any, back: Any) -> Family:
    """An increasing function of the variable has the gamma distribution, with a share of this one's shape."""
    return Family(
        density,
        cdf=lambda z, a: special.gammainc(share * a, there(z)),
        sf=lambda z, a: special.gammaincc(share * a, there(z)),
        ppf=lambda q, a: back(special.gammaincinv(share * a, q)),
        isf=lambda q, a: back(special.gammainccinv(share * a, q)),
    )


def _student(z: Any, df: Any) -> Any:
    if df == np.inf:
        return _normal(z)
    return -0.5 * ((df + 1) * np.log1p(z * z / df) + np.log(df)) - betaln(0.5 * df, 0.5)


def _fisher(z: Any, n: Any, m: Any) -> Any:
    return n / 2 * np.log(n / m) + xlogy(n / 2 - 1, z) - (n + m) / 2 * np.log1p(n * z / m) - betaln(n / 2, m / 2)


def _odds_cdf(odds: Any, a: Any, b: Any) -> Any:
    """Of the odds of a beta variable. The smaller of that and its complement keeps its digits."""
    return special.betainc(a, b, odds / (1 + odds)) if constant(odds) < 1 else special.betaincc(b, a, 1 / (1 + odds))


def _odds_ppf(q: Any, a: Any, b: Any) -> Any:
    share = special.betaincinv(a, b, q)
    return share / (1 - share) if constant(share) < 0.5 else 1 / special.betainccinv(b, a, q) - 1


INCOMPLETE = {
    "gamma": _like_gamma(_gamma, 1.0, lambda z: z, lambda y: y),
    "chi2": _like_gamma(lambda z, df: _gamma(z / 2, df / 2) - LOG_2, 0.5, lambda z: z / 2, lambda y: 2 * y),
    "chi": _like_gamma(
        lambda z, df: xlogy(df - 1, z) - z * z / 2 + (1 - df / 2) * LOG_2 - gammaln(df / 2),
        0.5,
        lambda z: z * z / 2,
        lambda y: np.sqrt(2 * y),
    ),
    "invgamma": Family(
        lambda z, a: -(a + 1) * np.log(z) - 1 / z - gammaln(a),
        cdf=lambda z, a: special.gammaincc(a, 1 / z),
        sf=lambda z, a: special.gammainc(a, 1 / z),
        ppf=lambda q, a: 1 / special.gammainccinv(a, q),
        isf=lambda q, a: 1 / special.gammaincinv(a, q),
        is_open=True,
    ),
    "beta": Family(
        lambda z, a, b: xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b),
        cdf=lambda z, a, b: special.betainc(a, b, z),
        sf=lambda z, a, b: special.betaincc(a, b, z),
        ppf=lambda q, a, b: special.betaincinv(a, b, q),
        isf=lambda q, a, b: special.betainccinv(a, b, q),
        support=unit_interval,
    ),
    "f": Family(
        _fisher,
        cdf=lambda z, n, m: _odds_cdf(n * z / m, n / 2, m / 2),
        sf=lambda z, n, m: _odds_cdf(m / (n * z), m / 2, n / 2),
        ppf=lambda q, n, m: m / n * _odds_ppf(q, n / 2, m / 2),
        isf=lambda q, n, m: m / n / _odds_ppf(q, m / 2, n / 2),
    ),
    "t": symmetric(_student, lambda z, df: special.stdtr(df, z), lambda q, df: special.stdtrit(df, q)),
}


# Lifetimes and extremes


def _pareto_hazard(z: Any, c: Any) -> Any:
    """`log1p(c * z) / c`, which is smooth through c = 0."""
    return z / exprel(np.log1p(c * z))


def _pareto_point(hazard: Any, c: Any) -> Any:
    return hazard * exprel(c * hazard)


def _generalised_pareto(z: Any, c: Any) -> Any:
    if np.isinf(z):
        return -np.inf
    return 0.0 if constant(c * z) == -1 and constant(c) == -1 else -(1 + c) * _pareto_hazard(z, c)


def _generalised_minimum(z: Any, c: Any) -> Any:
    if np.isinf(z) or constant(c * z) == -1:
        return 0.0 if c == 1 and z == -1 else -np.inf
    log_hazard = _pareto_hazard(z, c)
    return (1 - c) * log_hazard - np.exp(log_hazard)


def _end(c: Any) -> Any:
    """Where `1 + c * z` is zero, if c is negative."""
    return -1 / c if constant(c) < 0 else math.inf


WEIBULL = by_hazard(lambda z, c: np.log(c) + xlogy(c - 1, z) - z**c, lambda z, c: z**c, lambda h, c: h ** (1 / c))
GUMBEL = by_hazard(lambda z: z - np.exp(z), np.exp, np.log, support=whole_line)
EXTREMES = {
    "expon": by_hazard(np.negative, lambda z: z, lambda h: h),
    "rayleigh": by_hazard(lambda z: np.log(z) - z * z / 2, lambda z: z * z / 2, lambda h: np.sqrt(2 * h), is_open=True),
    "weibull_min": WEIBULL,
    "weibull_max": mirrored(WEIBULL),
    "gumbel_l": GUMBEL,
    "gumbel_r": mirrored(GUMBEL),
    "genextreme": mirrored(
        by_hazard(
            _generalised_minimum,
            lambda z, c: np.exp(_pareto_hazard(z, c)),
            lambda h, c: _pareto_point(np.log(h), c),
            support=lambda c: (-_end(-c), _end(c)),
            is_valid=np.isfinite,
        )
    ),
    "genpareto": by_hazard(
        _generalised_pareto, _pareto_hazard, _pareto_point, support=lambda c: (0.0, _end(c)), is_valid=np.isfinite
    ),
    "pareto": by_hazard(
        lambda z, b: np.log(b) - (b + 1) * np.log(z),
        lambda z, b: b * np.log(z),
        lambda h, b: np.exp(h / b),
        support=lambda b: (1.0, math.inf),
    ),
    "lomax": by_hazard(
        lambda z, c: np.log(c) - (c + 1) * np.log1p(z), lambda z, c: c * np.log1p(z), lambda h, c: np.expm1(h / c)
    ),
}


# The other elementary ones


def _cauchy(z: Any) -> Any:
    return -2 * np.log(np.hypot(1.0, z)) - math.log(math.pi)


def _cauchy_ppf(q: Any) -> Any:
    return np.sin(math.pi * (q - 0.5)) / np.sin(math.pi * (q if constant(q) < 0.5 else 1 - q))


def _log_half_exp(z: Any) -> Any:
    """SciPy takes the logarithm last, so that its value underflows. The slope need not."""
    exact = z - LOG_2
    return exact if constant(z) > -700 else primitive("graft", np.log(0.5 * np.exp(constant(z))), exact)


def _log_uniform(a: Any, b: Any, q: Any) -> Any:
    return a * np.exp(q * np.log(b / a))


ELEMENTARY = {
    "uniform": Family(lambda z: 0.0, lambda z: z, lambda z: 1 - z, lambda q: q, lambda q: 1 - q, support=unit_interval),
    "loguniform": Family(
        lambda z, a, b: -np.log(z) - np.log(np.log(b / a)),
        cdf=lambda z, a, b: np.log(z / a) / np.log(b / a),
        sf=lambda z, a, b: np.log(b / z) / np.log(b / a),
        ppf=lambda q, a, b: _log_uniform(a, b, q),
        isf=lambda q, a, b: _log_uniform(b, a, q),
        support=lambda a, b: (a, b),
        is_valid=lambda a, b: 0 < a < b,
    ),
    "cauchy": symmetric(_cauchy, lambda z: np.arctan2(1.0, -z) / math.pi, _cauchy_ppf),
    "halfcauchy": Family(
        lambda z: _cauchy(z) + LOG_2,
        cdf=lambda z: 2 / math.pi * np.arctan(z),
        sf=lambda z: 2 / math.pi * np.arctan2(1.0, z),
        ppf=lambda q: np.tan(math.pi / 2 * q),
        isf=lambda q: 1 / np.tan(math.pi / 2 * q),
    ),
    "laplace": symmetric(
        lambda z: _log_half_exp(-abs(z)),
        lambda z: 0.5 * np.exp(z) if z < 0 else 1 - 0.5 * np.exp(-z),
        lambda q: np.log(2 * q) if q < 0.5 else -np.log(2 - 2 * q),
        lambda z: _log_half_exp(z) if z < 0 else np.log1p(-0.5 * np.exp(-z)),
    ),
    "logistic": symmetric(lambda z: log_expit(z) + log_expit(-z), expit, logit, log_expit),
}

CONTINUOUS = NORMAL | INCOMPLETE | EXTREMES | ELEMENTARY

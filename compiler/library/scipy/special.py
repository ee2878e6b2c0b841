"""`scipy.special`, for real arguments."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.core import convert, dtype_of, elementwise, primitive, refuse, static
from adjoin.compiler.library.base.matrices import constant
from adjoin.compiler.library.base.registry import F, implements, kernel
from adjoin.compiler.library.numpy.ufuncs import horner

EXPREL_SERIES = tuple(1 / math.factorial(k) for k in range(13, 0, -1))


def _real(x: Any) -> Any:
    if dtype_of(x).kind == "c":
        refuse("this special function is supported for real arguments only")
    return x


def _formula(ufunc: np.ufunc) -> Callable[[F], F]:
    """A kernel that works in double precision, as SciPy's do."""

    def register(function: F) -> F:
        kernel(ufunc)(lambda *args: function(*[convert(_real(x), np.float64) for x in args]))
        return function

    return register


def _primitive_kernel(name: str) -> Any:
    return lambda *args: primitive(name, *[_real(x) for x in args])


for _names in (
    "erf erfc erfcx erfinv erfcinv ndtri ndtri_exp log_ndtr expit logit cbrt exp1 expi",
    "gamma digamma rgamma gammasgn beta betaln binom gammainc gammaincc betainc",
    "j0 j1 jv y0 y1 yv i0 i1 iv i0e i1e ive k0 k1 kv k0e k1e kve",
    "erfi dawsn owens_t wrightomega ellipk ellipe hyp1f1 hyp2f1 hyperu",
    "gammaincinv gammainccinv betaincc betaincinv betainccinv",
):
    for _name in _names.split():
        kernel(getattr(special, _name))(_primitive_kernel(_name))
kernel(special.gammaln)(_primitive_kernel("lgamma"))
kernel(special.expm1)(np.expm1)
kernel(special.log1p)(np.log1p)
kernel(special.exp2)(np.exp2)


@_formula(special.exp10)
def exp10(x: Any) -> Any:
    return 10.0**x


@_formula(special.ndtr)
def ndtr(x: Any) -> Any:
    return 0.5 * primitive("erfc", x * -math.sqrt(0.5))


@_formula(special.log_expit)
def log_expit(x: Any) -> Any:
    return -np.logaddexp(0.0, -x)


@implements(*[special.softplus] if hasattr(special, "softplus") else [])
def softplus(x: Any) -> Any:
    return np.logaddexp(0, x)


@_formula(special.loggamma)
def loggamma(x: Any) -> Any:
    return np.nan if x < 0 else primitive("lgamma", x)


@_formula(special.exprel)
def exprel(x: Any) -> Any:
    """The quotient's derivatives cancel near zero."""
    return horner(EXPREL_SERIES, x) if abs(x) < 0.25 else x if x == np.inf else np.expm1(x) / x


def _box_cox(log: Any, power: Any) -> Any:
    exponent = 0.0 if constant(power) == 0 and np.isinf(log) else power * log
    return log * horner(EXPREL_SERIES, exponent) if abs(exponent) < 0.25 else np.expm1(exponent) / power


@_formula(special.boxcox)
def boxcox(x: Any, lmbda: Any) -> Any:
    return _box_cox(np.log(x), lmbda)


@_formula(special.boxcox1p)
def boxcox1p(x: Any, lmbda: Any) -> Any:
    return _box_cox(np.log1p(x), lmbda)


def _times_log(x: Any, log: Any, y: Any) -> Any:
    """Where the logarithm is finite a zero `x` is no special case, and so keeps its derivative."""
    return x * primitive("select", (constant(x) != 0) | np.isfinite(log) | np.isnan(y), log, 0.0)


@_formula(special.xlogy)
def xlogy(x: Any, y: Any) -> Any:
    return _times_log(x, np.log(y), y)


@_formula(special.xlog1py)
def xlog1py(x: Any, y: Any) -> Any:
    return _times_log(x, np.log1p(y), y)


@_formula(special.entr)
def entr(x: Any) -> Any:
    return -np.inf if x < 0 else -xlogy(x, x)


@_formula(special.rel_entr)
def rel_entr(x: Any, y: Any) -> Any:
    if x > 0 and y > 0:
        return x * (np.log1p((x - y) / y) if 0.5 < constant(x / y) < 2 else np.log(x) - np.log(y))
    return 0.0 if x == 0 and y >= 0 else np.nan if np.isnan(x) or np.isnan(y) else np.inf


@_formula(special.kl_div)
def kl_div(x: Any, y: Any) -> Any:
    relative = rel_entr(x, y)
    return relative - x + y if x > 0 and y > 0 or np.isfinite(relative) else relative


@_formula(special.huber)
def huber(delta: Any, r: Any) -> Any:
    return np.inf if delta < 0 else 0.5 * r * r if abs(r) <= delta else delta * (abs(r) - 0.5 * delta)


@_formula(special.pseudo_huber)
def pseudo_huber(delta: Any, r: Any) -> Any:
    if delta < 0:
        return np.inf
    if np.isfinite(delta) and np.isfinite(r) and (delta != 0 or r != 0):
        return delta * r * (r / (np.hypot(delta, r) + delta))
    return 0.0 if delta == 0 or r == 0 else delta * abs(r) if np.isfinite(delta) else np.nan


def _student_peak(df: Any) -> Any:
    return np.exp(-special.betaln(0.5 * df, 0.5)) / np.sqrt(df)


@_formula(special.stdtr)
def stdtr(df: Any, t: Any) -> Any:
    if not constant(df) > 0:
        return np.nan
    if df == np.inf:
        return ndtr(t)
    ratio = t * t / df
    if constant(ratio * (df + 1)) < 1e-5:  # the incomplete beta function has no derivative at its ends
        return 0.5 + _student_peak(df) * t * (1 - (df + 1) * ratio * (1 / 6 - (df + 3) * ratio / 40))
    if constant(ratio) < 1:
        tail = 0.5 * special.betaincc(0.5, 0.5 * df, ratio / (1 + ratio))
    else:
        tail = 0.5 * special.betainc(0.5 * df, 0.5, 1 / (1 + ratio))
    return tail if constant(t) < 0 else 1 - tail


@_formula(special.stdtrit)
def stdtrit(df: Any, p: Any) -> Any:
    if not constant(df) > 0:
        return np.nan
    if df == np.inf:
        return special.ndtri(p)
    linear = (p - 0.5) / _student_peak(df)
    ratio = linear * linear / df
    if constant(ratio * (df + 1)) < 1e-5:  # the inverse of the series above
        return linear * (1 + (df + 1) * ratio * (1 / 6 + (7 * df + 1) * ratio / 120))
    tails, sign = (2 * p, -1.0) if constant(p) < 0.5 else (2 - 2 * p, 1.0)
    share = special.betainccinv(0.5, 0.5 * df, tails)
    ratio = share / (1 - share) if constant(share) < 0.5 else 1 / special.betaincinv(0.5 * df, 0.5, tails) - 1
    return sign * np.sqrt(df * ratio)


def _in_double(function: Any, *operands: Any) -> Any:
    return elementwise(lambda *args: function(*[convert(_real(x), np.float64) for x in args]), *operands)


def _inexact(a: Any) -> Any:
    return np.asarray(a, np.result_type(_real(np.asarray(a)), 1.0))


@implements(special.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    def one(order: Any, point: Any) -> Any:
        if order == 0:
            return primitive("digamma", point)
        factor = (-1.0) ** (order + 1) * primitive("gamma", order + 1)
        return factor * primitive("zeta", order + 1, point) if order > 0 else np.nan

    return np.asarray(_in_double(one, n, x))


@implements(special.factorial)
def factorial(n: Any, exact: Any = False) -> Any:
    if static(exact):
        return math.factorial(n) if np.ndim(n) == 0 else elementwise(math.factorial, n)
    return _in_double(lambda x: 0.0 if x < 0 else primitive("gamma", x + 1), n)


@implements(special.comb)
def comb(N: Any, k: Any, *, exact: Any = False, repetition: Any = False) -> Any:
    only("repetition", repetition, False)
    if static(exact):
        return math.comb(N, k) if N >= 0 and k >= 0 else 0
    N, k = np.asarray(N), np.asarray(k)
    return np.where((k >= 0) & (k <= N), special.binom(N, k), 0)[()]


def _peak(a: Any, axis: Any) -> Any:
    """A shift that keeps exponentials in range. It cancels from the result, so it needs no derivative."""
    top = np.max(a, axis, keepdims=True, initial=-np.inf)
    return elementwise(lambda x: primitive("stop", primitive("select", np.isfinite(x), x, 0)), top, dtype=a.dtype)


@implements(special.logsumexp)
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False) -> Any:
    if b is None:
        a = np.array(_inexact(a), copy=None, ndmin=1)
        top = _peak(a, axis)
        terms = np.exp(a - top)
    else:
        dtype = np.result_type(*[x if np.isscalar(x) else np.asarray(x) for x in (a, b)], 1.0)
        a, b = np.broadcast_arrays(np.array(_real(a), dtype, copy=None, ndmin=1), np.asarray(_real(b), dtype))
        top = _peak(np.where(constant(b) == 0, -np.inf, a), axis)
        powers = np.exp(a - top)
        terms = b * np.where((constant(b) != 0) | np.isfinite(powers), powers, 0)
    total = np.sum(terms, axis, keepdims=keepdims)
    top = top if static(keepdims) else np.sum(top, axis)
    return (np.log(np.abs(total)) + top, np.sign(total)) if static(return_sign) else np.log(total) + top


@implements(special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    x = _real(np.asarray(x))
    powers = np.exp(x - constant(np.max(x, axis, keepdims=True)))
    return powers / np.sum(powers, axis, keepdims=True)


@implements(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _real(np.asarray(x))
    shifted = x - (_peak(x, axis) if x.dtype.kind == "f" else np.max(x, axis, keepdims=True))
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))

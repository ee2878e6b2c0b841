"""The integrals that give the derivatives of special functions in their shapes and orders.

Each is a moment of a positive weight. The weight's own integral, `mass`, is known from SciPy, so only a mean is found,
by the trapezoid rule in a variable in which that converges exponentially. Nothing overflows or cancels in a tail.
The same code runs on numbers when it is compiled, and on whole arrays when it is not.
"""

from typing import Any

import numpy as np
from numba import float64, types

from adjoin.runtime.codegen.jit import routine
from adjoin.runtime.codegen.native import native
from adjoin.runtime.maths.mathlib import digamma

FIRST, STEP = -3.625, 0.140625  # of Mori's variable w, in which a distance from the end of a tail is exp(w - exp(-w))
NEGLIGIBLE = 1e-18


@native(lambda condition, yes, no: types.float64, lambda context, builder, signature, args: builder.select(*args))
def _where(condition: Any, yes: Any, no: Any) -> Any:
    return np.where(condition, yes, no)


@native(lambda condition: types.boolean, lambda context, builder, signature, args: args[0])
def _anywhere(condition: Any) -> Any:
    return np.any(condition)


@routine(exact=True, disjoint=True)
def _times(weight: float, x: float) -> float64:
    return _where(weight == 0.0, 0.0, weight * x)


@routine(exact=True, disjoint=True)
def gamma_moment(n: float, side: float, mass: float, a: float, x: float) -> float64:
    """Of `log(t) - digamma(a)` under the gamma density, over the t below x, or above it if `side` is negative."""
    if n <= 0.0:
        return mass
    centre, is_lower = np.log(x) - digamma(a), side > 0.0
    width = 1.0 / (1.0 + np.abs(a - x) + np.sqrt(x))
    w, total, moment, goes_on = FIRST, 0.0, 0.0, True
    while goes_on:
        squeeze = np.exp(-w)
        s = width * np.exp(w - squeeze)
        log_ratio = _where(is_lower, -s, np.log1p(s))  # t is x exp(-s) below, and x (1 + s) above
        slope = s * (1.0 + squeeze) / _where(is_lower, 1.0, 1.0 + s)
        weight = slope * np.exp(a * log_ratio - x * _where(is_lower, np.expm1(-s), s))
        total, moment = total + weight, moment + _times(weight, (centre + log_ratio) ** int(n))
        w, goes_on = w + STEP, _anywhere(weight > NEGLIGIBLE * total)
    return _times(mass, moment / total)


@routine(exact=True, disjoint=True)
def _digamma_rise(a: float, step: float) -> float64:
    """`digamma(a + step) - digamma(a)`. For a large `a` that would cancel, unlike the asymptotic series."""
    p, q = 1.0 / a, 1.0 / (a + step)
    higher = (p + q) * (1 / 12 - (p * p + q * q) / 120 + (p**4.0 + p * p * q * q + q**4.0) / 252)
    return _where(a > 50.0, np.log1p(step / a) + step * p * q * (0.5 + higher), digamma(a + step) - digamma(a))


@routine(exact=True, disjoint=True)
def beta_moment(m: float, n: float, side: float, mass: float, a: float, b: float, x: float) -> float64:
    """Likewise under the beta density, of powers of `log(t)` and of `log(1 - t)`, each less its mean."""
    if m + n <= 0.0:
        return mass
    first, second, is_lower = np.log(x) + _digamma_rise(a, b), np.log1p(-x) + _digamma_rise(b, a), side > 0.0
    # An upper tail is the lower tail of 1 - t.
    near, far = _where(is_lower, a, b), _where(is_lower, b, a) - 1.0
    odds = _where(is_lower, x / (1.0 - x), (1.0 - x) / x)
    width = 1.0 / (1.0 + odds + np.abs(near - far * odds) + np.sqrt(np.abs(far) * odds) * np.sqrt(1.0 + odds))
    w, total, moment, goes_on = FIRST, 0.0, 0.0, True
    while goes_on:
        squeeze = np.exp(-w)
        s = width * np.exp(w - squeeze)  # the logarithm of t falls by s, and that of 1 - t rises
        rise = np.log1p(-odds * np.expm1(-s))
        weight = s * (1.0 + squeeze) * np.exp(far * rise - near * s)
        powers = (first + _where(is_lower, -s, rise)) ** int(m) * (second + _where(is_lower, rise, -s)) ** int(n)
        total, moment = total + weight, moment + _times(weight, powers)
        w, goes_on = w + STEP, _anywhere(weight > NEGLIGIBLE * total)
    return _times(mass, moment / total)


@routine(exact=True, disjoint=True)
def bessel_moment(n: float, mass: float, v: float, x: float) -> float64:
    """Of t under `exp(v t - x cosh(t))`, whose integral is twice the Bessel function K. The sum starts at the peak."""
    peak, step = np.arcsinh(v / x), 1.0 / (4.0 + 1.4 * np.sqrt(np.hypot(v, x)))
    k, total, moment, goes_on = 1.0, 1.0, peak ** int(n), True
    while goes_on:
        d = k * step
        chord = 2.0 * x * np.sinh(0.5 * d)
        ahead, behind = np.exp(v * d - chord * np.sinh(peak + 0.5 * d)), np.exp(chord * np.sinh(peak - 0.5 * d) - v * d)
        total, moment = (
            total + (ahead + behind),
            moment + (ahead * (peak + d) ** int(n) + behind * (peak - d) ** int(n)),
        )
        k, goes_on = k + 1.0, _anywhere(ahead + behind > NEGLIGIBLE * total)
    return _times(mass, moment / total)

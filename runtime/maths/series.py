"""Special functions that C's math library lacks, for compiled code."""

import numpy as np
from numba import float64

from adjoin.runtime.codegen.jit import routine


@routine(exact=True, disjoint=True)
def digamma(x: float) -> float64:
    total = 0.0
    if x <= 0.0:
        if x == np.floor(x):
            return -np.inf if x == 0.0 else np.nan
        total, x = -np.pi / np.tan(np.pi * (x - np.rint(x))), 1.0 - x
    while x < 10.0:
        total, x = total - 1.0 / x, x + 1.0
    z = 1.0 / (x * x)
    tail = 1 / 12 - z * (1 / 120 - z * (1 / 252 - z * (1 / 240 - z * (1 / 132 - z * (691 / 32760 - z / 12)))))
    return total + np.log(x) - 0.5 / x - z * tail


@routine(exact=True, disjoint=True)
def zeta(s: float, x: float) -> float64:
    """Hurwitz's zeta function for s > 1, by Euler-Maclaurin summation."""
    if x <= 0.0 and x == np.floor(x):
        return np.inf
    total = 0.0
    while x < s + 12.0:
        total, x = total + x**-s, x + 1.0
    term = s * x ** (-s - 1.0)
    total = total + x ** (1.0 - s) / (s - 1.0) + 0.5 * x**-s
    for divisor in (12.0, -720.0, 30240.0, -1209600.0, 47900160.0, -1307674368000 / 691, 74724249600.0):
        total = total + term / divisor
        term, s = term * (s + 1.0) * (s + 2.0) / (x * x), s + 2.0
    return total

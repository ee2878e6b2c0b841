"""What describes a distribution of one variable, and the ways of making one from less.

Formulas take a point inside the support, with no shift or scale, and then the shapes in SciPy's order.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adjoin.compiler.library.base.chord import solving
from adjoin.compiler.library.base.matrices import constant


def all_positive(*shapes: Any) -> Any:
    valid = True
    for each in shapes:
        valid = valid & (each > 0)
    return valid


def whole_line(*shapes: Any) -> Any:
    return -math.inf, math.inf


def half_line(*shapes: Any) -> Any:
    return 0.0, math.inf


def unit_interval(*shapes: Any) -> Any:
    return 0.0, 1.0


@dataclass(frozen=True)
class Family:
    """`density` is the logarithm of a density or a mass. A method whose formula is None is left to the recorder."""

    density: Any
    cdf: Any = None
    sf: Any = None
    ppf: Any = None
    isf: Any = None
    logcdf: Any = None  # only where the probability itself would underflow
    logsf: Any = None
    pmf: Any = None  # at the end of a parameter's range, a mass of 0 has a derivative that its logarithm has lost
    support: Any = half_line
    is_valid: Any = all_positive
    is_open: bool = False  # whether the ends are outside the support


def _reflected(formula: Any) -> Any:
    return formula and (lambda z, *shapes: formula(-z, *shapes))


def _negated(formula: Any) -> Any:
    return lambda q, *shapes: -formula(q, *shapes)


def symmetric(density: Any, cdf: Any, ppf: Any, logcdf: Any = None) -> Family:
    return Family(density, cdf, _reflected(cdf), ppf, _negated(ppf), logcdf, _reflected(logcdf), support=whole_line)


def mirrored(family: Family) -> Family:
    """The distribution of minus the variable."""
    support = family.support
    return replace(
        family,
        density=_reflected(family.density),
        cdf=_reflected(family.sf),
        sf=_reflected(family.cdf),
        ppf=_negated(family.isf),
        isf=_negated(family.ppf),
        logcdf=_reflected(family.logsf),
        logsf=_reflected(family.logcdf),
        support=lambda *shapes: (-support(*shapes)[1], -support(*shapes)[0]),
    )


def by_hazard(density: Any, hazard: Any, inverse: Any, **rest: Any) -> Family:
    """From the cumulative hazard, which is minus the logarithm of the survival function, and its inverse."""
    return Family(
        density,
        cdf=lambda z, *shapes: -np.expm1(-hazard(z, *shapes)),
        sf=lambda z, *shapes: np.exp(-hazard(z, *shapes)),
        ppf=lambda q, *shapes: inverse(-np.log1p(-q), *shapes),
        isf=lambda q, *shapes: inverse(-np.log(q), *shapes),
        logsf=_negated(hazard),
        **rest,
    )


def _threshold(is_past: Any, start: Any, middle: Any) -> Any:
    """The least point that `is_past`, by doubling and then by bisection. `start` is the support's end, or -inf."""
    low, high = max(start, -1.0), 1.0
    while low > start and is_past(low):
        low, high = 2 * low, low
    while high < math.inf and not is_past(high):
        low, high = high, 2 * high
    point = middle(low, high)
    while low < point < high:
        low, high = (low, point) if is_past(point) else (point, high)
        point = middle(low, high)
    return high


def searched(family: Family) -> Family:
    """With quantiles that are found by a search, and differentiated as the roots that they are."""

    def quantile(tail: Any, sign: float) -> Any:
        def one(q: Any, *shapes: Any) -> Any:
            level, fixed = constant(q), tuple([constant(each) for each in shapes])
            start = family.support(*fixed)[0]
            z = _threshold(lambda x: sign * (tail(x, *fixed) - level) >= 0, start, lambda x, y: 0.5 * (x + y))
            slope = sign * np.exp(family.density(z, *fixed))
            return solving(z, lambda x: tail(x, *shapes) - q, lambda error: error / slope)

        return one

    return replace(family, ppf=quantile(family.cdf, 1.0), isf=quantile(family.sf, -1.0))


def counted(family: Family) -> Family:
    """With the quantiles of counts, which are constant between their jumps."""

    def quantile(tail: Any, sign: float) -> Any:
        def one(q: Any, *shapes: Any) -> Any:
            fixed = tuple([constant(each) for each in shapes])
            least, most = family.support(*fixed)

            def is_past(k: Any) -> Any:
                return k >= most or sign * (tail(k, *fixed) - constant(q)) >= 0

            return _threshold(is_past, least - 1, lambda x, y: np.floor(0.5 * (x + y)))

        return one

    return replace(family, ppf=quantile(family.cdf, 1.0), isf=quantile(family.sf, -1.0))

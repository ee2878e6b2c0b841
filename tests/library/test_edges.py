"""Infinite data, and data at the edge of a support, where the derivatives in the parameters are finite."""

import numpy as np
import pytest
from checks import check
from scipy import special, stats

LOGS, EDGES = np.array([-np.inf, 0.0, 1.0, -np.inf, 2.0]), np.array([-np.inf, 0.0, 1.0, np.inf])
COUNTS = np.array([0.0, 0.0, 1.0, 2.0])

CASES = {
    "logsumexp": lambda p: special.logsumexp(p[0] * LOGS + p[1]),
    "softmax": lambda p: np.sum(special.entr(special.softmax(LOGS / p[0] + p[1] * np.arange(5)))),
    "xlogy": lambda p: np.sum(special.xlogy(COUNTS * p[0], COUNTS * p[1])),
    "open ends": lambda p: np.sum(np.log(np.diff(stats.logistic.cdf(EDGES, p[0], p[1])))),
    "gamma": lambda p: np.sum(np.log(0.1 + stats.gamma.pdf(COUNTS - 1, p[0] + 2, scale=p[1]))),
    "weibull": lambda p: np.sum(stats.weibull_min.pdf(COUNTS, p[0] + 1, scale=p[1])),
    "poisson": lambda p: np.sum(stats.poisson.logpmf(COUNTS, COUNTS * p[0] * p[1])),
}


@pytest.mark.parametrize("function", CASES.values(), ids=CASES)
def test_to_higher_orders(function):
    check(function, np.array([0.7, 1.3]), higher=True)


def test_compiled():
    check(lambda p: CASES["open ends"](p) + CASES["gamma"](p), np.array([0.7, 1.3]), backend="cpu", higher=False)

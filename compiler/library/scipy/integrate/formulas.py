"""The coefficients of the rules and the steppers, which the recorded path shares.

Over one step, the solution is its start plus some *terms* times s, s (1 - s), s² (1 - s), s² (1 - s)² and so on, where
s goes from 0 to 1. So the first term is the step's change.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import integrate

NODES, WEIGHTS = legendre.leggauss(20)
NULL_RULES = (WEIGHTS[:, None] * legendre.legvander(NODES, 19)[:, -2:]).T


def weighted(value: Any, weight: Any, x: Any, frequency: Any) -> Any:
    """An integrand's value times the `weight` of `quad`, which is None, "cos" or "sin"."""
    if weight is None:
        return value
    return value * (np.cos(frequency * x) if weight == "cos" else np.sin(frequency * x))


def crowded(low: Any, high: Any, u: Any, power: Any) -> Any:
    """A point and its slope in u, which goes from 0 to 1. Crowding them at both ends smooths a singularity there."""
    near, far = u**power, (1 - u) ** power
    slope = power * (u * (1 - u)) ** (power - 1) / (near + far) ** 2
    x = low + (high - low) * (near / (near + far)) if u < 0.5 else high - (high - low) * (far / (near + far))
    return x, (high - low) * slope


def basis(s: Any, count: int) -> Any:
    terms = [s]
    for k in range(1, count):
        terms.append(terms[-1] * (1 - s if k % 2 else s))
    return np.stack(terms, -1)


RADAU_NODES = np.array([4 - 6**0.5, 4 + 6**0.5, 10]) / 10
RADAU_MATRIX = RADAU_NODES[:, None] ** [1, 2, 3] / [1, 2, 3] @ np.linalg.inv(RADAU_NODES[:, None] ** [0, 1, 2])
RADAU_TERMS = np.vstack([[0, 0, 1], np.linalg.inv(basis(RADAU_NODES, 3))[1:]])
# Hairer and Wanner's estimate of the error
RADAU_ERROR = np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1]) / 3
RADAU_EIGENVALUE = 3 + 3 ** (2 / 3) - 3 ** (1 / 3)


class Tableau(NamedTuple):
    """Of an explicit method. Stage `last` is at the step's end, and only those before it give the change.

    `terms` and `errors` have rows of weights for the stages. A second row of `errors` tempers the first, as in DOP853.
    """

    matrix: Any
    nodes: Any
    terms: Any
    errors: Any
    last: int
    error_order: int


def _tableau(method: Any, extra: Any, extra_nodes: Any, terms: Any, errors: Any) -> Tableau:
    def padded(rows: Any) -> Any:
        return np.array([np.pad(row, (0, len(nodes) - len(row))) for row in rows])

    nodes = np.array([*method.C, 1.0, *extra_nodes])
    matrix = padded([*method.A, method.B, *extra])
    return Tableau(
        matrix, nodes, padded([method.B, *terms]), padded(errors), len(method.B), method.error_estimator_order
    )


def _rk45() -> Tableau:
    method, s = integrate.RK45, np.arange(1, 5) / 4
    terms = np.linalg.solve(basis(s, 4), s[:, None] ** np.arange(1, 5) @ method.P.T)
    return _tableau(method, [], [], terms[1:], [method.E, [0.0]])


def _dop853() -> Tableau:
    method, stage = integrate.DOP853, np.eye(13)
    change = np.append(method.B, 0)
    terms = [stage[0] - change, 2 * change - stage[0] - stage[12], *method.D]
    return _tableau(method, method.A_EXTRA, method.C_EXTRA, terms, [method.E5, method.E3])


RK45, DOP853 = _rk45(), _dop853()

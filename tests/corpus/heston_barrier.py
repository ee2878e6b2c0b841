"""Monte Carlo price and standard error of an up-and-out Asian call under Heston dynamics."""

from math import exp, log, sqrt
from typing import NamedTuple

import numba as nb
from case import Case


class Heston(NamedTuple):
    v0: float
    kappa: float
    theta: float
    xi: float
    rho: float


@nb.njit(inline="always")
def advance(x, v, model, rate, dt, z1, z2):
    """A full-truncation Euler step of the log price and the variance."""
    x += rate * dt
    if v > 0.0:
        root = sqrt(v * dt)
        x += -0.5 * v * dt + root * (model.rho * z2 + sqrt(1.0 - model.rho**2) * z1)
        v += model.xi * root * z2 - model.kappa * v * dt
    return x, v + model.kappa * model.theta * dt


@nb.njit
def path_payoff(spot, model, rate, strike, barrier, dt, normals, sign):
    x, v = log(spot), model.v0
    level = log(barrier)
    survival, running = 1.0, 0.0
    for k in range(normals.shape[0]):
        x_old, v_old = x, max(v, 1e-4)
        x, v = advance(x, v, model, rate, dt, sign * normals[k, 0], sign * normals[k, 1])
        if x >= level:
            return 0.0
        survival *= 1.0 - exp(-2.0 * (level - x_old) * (level - x) / (v_old * dt))
        running += exp(x)
    return survival * max(running / normals.shape[0] - strike, 0.0)


@nb.njit(parallel=True)
def price(spot, model, rate, normals, strike=95.0, barrier=135.0, maturity=1.0):
    paths, steps, _ = normals.shape
    dt = maturity / steps
    total = 0.0
    total_sq = 0.0
    for p in nb.prange(paths):
        up = path_payoff(spot, model, rate, strike, barrier, dt, normals[p], 1.0)
        down = path_payoff(spot, model, rate, strike, barrier, dt, normals[p], -1.0)
        pair = 0.5 * (up + down)
        total += pair
        total_sq += pair * pair
    mean = total / paths
    discount = exp(-rate * maturity)
    return discount * mean, discount * sqrt((total_sq / paths - mean**2) / (paths - 1))


def market(rng):
    return 100.0, Heston(0.11, 1.8, 0.12, 0.25, -0.6), 0.03, rng.standard_normal((12, 10, 2))


CASES = [Case(price, market, wrt=("spot", "model", "rate"))]

"""The corpus program `heston_barrier` with more paths: Monte Carlo with branches and early returns."""

import numpy as np
from heston_barrier import Heston, price

WRT = ("market",)
NUMBA_COMPILES_IT = False


def objective(market, normals) -> float:
    spot, rate, v0, kappa, theta, xi, rho = market
    return price(spot, Heston(v0, kappa, theta, xi, rho), rate, normals)[0]


def inputs(rng, scale=1):
    return {
        "market": np.array([100.0, 0.03, 0.11, 1.8, 0.12, 0.25, -0.6]),
        "normals": rng.standard_normal((max(8, round(4000 * scale)), 50, 2)),
    }

"""The corpus program `lennard_jones_cells` with more particles: linked cells, while loops and small arrays."""

import numpy as np
from lennard_jones_cells import mean_pressure

WRT = ("pos", "vel")
NUMBA_COMPILES_IT = False


def objective(pos, vel, box, steps) -> float:
    return mean_pressure(1.0, 1.0, pos.copy(), vel.copy(), box, steps=steps)


def inputs(rng, scale=1):
    side = max(5, round(32 * scale**0.25))
    sites = 1.22 * (np.indices((side, side)).reshape(2, -1).T + 0.5)
    return {
        "pos": np.ascontiguousarray(sites + 0.03 * rng.normal(size=sites.shape)),
        "vel": 0.5 * rng.normal(size=sites.shape),
        "box": 1.22 * side,
        "steps": max(1, round(20 * scale**0.5)),
    }

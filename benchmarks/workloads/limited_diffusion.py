"""Horizontal diffusion of a weather model: a fourth-order stencil with a flux limiter, in sliced temporaries."""

import numpy as np

WRT = ("field", "coefficient")


def objective(field, coefficient, target) -> float:
    nx, ny = coefficient.shape[:2]
    centre = field[1 : nx + 3, 1 : ny + 3]
    east, west = field[2 : nx + 4, 1 : ny + 3], field[0 : nx + 2, 1 : ny + 3]
    north, south = field[1 : nx + 3, 2 : ny + 4], field[1 : nx + 3, 0 : ny + 2]
    laplacian = 4.0 * centre - (east + west + north + south)

    steepness_x = field[2 : nx + 3, 2 : ny + 2] - field[1 : nx + 2, 2 : ny + 2]
    raw_x = laplacian[1:, 1 : ny + 1] - laplacian[:-1, 1 : ny + 1]
    flux_x = np.where(raw_x * steepness_x > 0, 0.0, raw_x)

    steepness_y = field[2 : nx + 2, 2 : ny + 3] - field[2 : nx + 2, 1 : ny + 2]
    raw_y = laplacian[1 : nx + 1, 1:] - laplacian[1 : nx + 1, :-1]
    flux_y = np.where(raw_y * steepness_y > 0, 0.0, raw_y)

    divergence = flux_x[1:] - flux_x[:-1] + flux_y[:, 1:] - flux_y[:, :-1]
    smoothed = field[2 : nx + 2, 2 : ny + 2] - coefficient * divergence
    return np.sum((smoothed - target) ** 2)


def inputs(rng, scale=1):
    n, levels = max(3, round(128 * scale**0.5)), 60
    field = rng.random((n + 4, n + 4, levels))
    return {
        "field": field,
        "coefficient": 0.01 * rng.random((n, n, levels)),
        "target": field[2:-2, 2:-2] + 0.01 * rng.standard_normal((n, n, levels)),
    }

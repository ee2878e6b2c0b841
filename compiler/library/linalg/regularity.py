"""Whether a point is a regular root, and the sparse Jacobian there. This runs as it is, and is traced too."""

from typing import Any

import numpy as np

# The distance to the exact root, relative to its size: rounding, what counts as noise, and what a solver may leave.
EXACT, NOISE, LOOSE = 1e-15, 1e-5, 1e-3
# At a multiple root, Newton's second step is at least a quarter of its first, and the slope falls by half or more.
CHANGE = 0.2
MOST_CONDITION = 1e13
DENSE = 100  # unknowns up to which the whole Jacobian is formed
FAN = 4  # how many parts a group of columns is cut into
UNEQUAL = "the residual must have as many numbers as the root"
CURE = "Tighten its tolerances or start it nearer, and see that the solution is isolated and the function smooth there."


def is_near(x: Any, error: Any, solve: Any, jvp: Any, size: Any, is_converged: Any, reach: Any = 0.0) -> Any:
    """Whether `x` is close to a simple root, by Newton's step from there, which is `error`.

    `solve` inverts the Jacobian at `x`, and `jvp(point, direction)` gives the residual and its tangent. `size` is `abs`
    for separate equations, and otherwise a norm. A solver that has converged may be `reach` further off.
    """
    distance, extent = size(error), size(x)
    near = distance <= EXACT * extent
    is_allowed = distance <= (LOOSE if is_converged else NOISE) * np.maximum(extent, 1.0) + reach
    if np.any(is_allowed & ~near):
        value, tangent = jvp(x - error, error)
        closes_in = size(solve(value)) <= CHANGE * distance
        keeps_slope = size(solve(tangent) - error) <= CHANGE * distance
        near = near | (is_allowed & closes_in) | (keeps_slope & (distance <= NOISE * extent + 1e-11))
    return near


def irregular(n: Any) -> Any:
    """Numbers between -1 and 1 that follow no pattern."""
    return np.sin(np.arange(1.0, n + 1) ** 2)


def is_conditioned(solve: Any, magnitude: Any, norm: Any, n: Any) -> Any:
    """By the spectral radius of |inv(J)| |J|, which has no units. `magnitude` multiplies by |J|."""
    signs = irregular(n)
    first = np.abs(solve(signs * magnitude(np.ones(n))))
    second = norm(solve(signs * magnitude(first)))
    return np.isfinite(second) and second <= MOST_CONDITION * norm(first)


def sparse_jacobian(times: Any, n: Any, coloured: Any) -> Any:
    """The entries that are not zero, their rows and their columns, from products with a few vectors.

    It starts with all columns in one group, and cuts the groups until each is a column. A row keeps the parts that
    move it. Parts that share no row are tried together: `coloured` is `runtime.sparse.coloured`.
    """
    weights, columns = 2 + irregular(n), np.arange(n)
    data, rows, groups = np.zeros(n), np.arange(n), np.zeros(n, np.int64)
    width = FAN
    while width < n:
        width *= FAN
    while width > 1:
        count = FAN * ((n + width - 1) // width)
        width //= FAN
        rows = np.repeat(rows, FAN)
        groups = (FAN * groups[:, None] + np.arange(FAN)).flatten()
        colours, order, starts = coloured(rows, groups, count)
        data = np.zeros(len(rows))
        for colour in range(np.max(colours) + 1):
            change = times(weights * (colours[columns // width] == colour))
            chosen = order[starts[colour] : starts[colour + 1]]
            data[chosen] = change[rows[chosen]]
        kept = np.flatnonzero(data)
        data, rows, groups = data[kept], rows[kept], groups[kept]
    return data / weights[groups], rows, groups

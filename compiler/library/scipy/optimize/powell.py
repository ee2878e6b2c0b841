"""Powell's hybrid method for a square system, with the choices of MINPACK, so that both settle on the same root.

It takes dogleg steps in a scaled trust region. Broyden's updates keep the Jacobian until two steps in a row fail.
"""

from typing import Any

import numpy as np

from adjoin.compiler.library.linalg.solvers import factorise, solve_rows

EPS = float(np.finfo(float).eps)
RUNNING, CONVERGED, TOO_MANY_CALLS, XTOL_TOO_SMALL, SLOW_JACOBIANS, SLOW_STEPS = range(6)  # MINPACK's `info`


def _length(x: Any) -> Any:
    """Along the first axis. As in MINPACK, no square overflows or underflows."""
    return np.hypot.reduce(x, initial=0.0)


def differences(f: Any, x: Any, value: Any, noise: Any) -> Any:
    """The Jacobian, by forward differences."""
    slopes, relative = np.empty((len(x), len(x))), np.sqrt(max(noise, EPS))
    for j in range(len(x)):
        step, moved = relative * abs(x[j]) if x[j] != 0 else relative, x.copy()
        moved[j] += step
        slopes[:, j] = (f(moved) - value) / step
    return slopes


def _newton_step(slopes: Any, value: Any) -> Any:
    """A singular matrix gives a very long step, for the trust region to cut."""
    (lu, pivots), _ = factorise(slopes)
    for k in range(len(lu)):
        if lu[k, k] == 0:
            size = np.max(np.abs(slopes[:, k]))
            lu[k, k] = EPS * size if size > 0 else EPS
    return -solve_rows(slopes, value[None], (lu, pivots))[0]


def _dogleg(slopes: Any, value: Any, scale: Any, radius: Any) -> Any:
    """The step, in scaled variables."""
    newton = scale * _newton_step(slopes, value)
    if _length(newton) <= radius:
        return newton
    downhill = -np.sum(value[:, None] * slopes, axis=0) / scale
    steepness = _length(downhill)
    if steepness == 0:
        return newton * (radius / _length(newton))
    direction = downhill / steepness
    distance = steepness / np.sum(np.sum(slopes * (direction / scale), axis=1) ** 2)
    if distance >= radius:
        return radius * direction
    corner = distance * direction
    leg = (newton - corner) / _length(newton - corner)
    along = np.sum(corner * leg)
    return corner + leg * (np.sqrt(along * along + radius * radius - distance * distance) - along)


def hybrid(f: Any, jacobian: Any, cost: Any, x: Any, xtol: Any, most_calls: Any, factor: Any) -> Any:
    """The last point and the status. `jacobian(x, f(x))` counts as `cost` calls."""
    value, slopes, scale = f(x), np.zeros((len(x), len(x))), np.zeros(len(x))
    status, calls, radius, has_moved = RUNNING, 1, np.float64(0), False
    good, bad, slow_steps, slow_jacobians, fresh = 0, 0, 0, 0, True
    while status == RUNNING:
        if fresh:
            slopes[:], calls = jacobian(x, value), calls + cost
            columns = _length(slopes)
            scale[:] = np.maximum(scale, columns) if has_moved else np.where(columns == 0, 1.0, columns)
            if not has_moved:
                radius = factor * (_length(scale * x) if np.any(x != 0) else np.float64(1))
        scaled = _dogleg(slopes, value, scale, radius)
        step, size = scaled / scale, _length(scaled)
        radius = radius if has_moved else min(radius, size)
        found, predicted = f(x + step), value + np.sum(slopes * step, axis=1)
        norm, calls = _length(value), calls + 1
        gain = 1 - (_length(found) / norm) ** 2 if _length(found) < norm else -1.0
        ratio = gain / (1 - (_length(predicted) / norm) ** 2) if _length(predicted) < norm else 0.0
        good, bad = (0, bad + 1) if ratio < 0.1 else (good + 1, 0)
        if bad > 0:
            radius = radius / 2
        elif abs(ratio - 1) <= 0.1:
            radius = 2 * size
        elif ratio >= 0.5 or good > 1:
            radius = max(radius, 2 * size)
        if ratio >= 1e-4:
            x[:], value[:], has_moved = x + step, found, True
        slow_steps = 0 if gain >= 0.001 else slow_steps + 1
        slow_jacobians = 0 if gain >= 0.1 else slow_jacobians + int(fresh)
        extent, fresh = _length(scale * x), bad == 2
        if radius <= xtol * extent or _length(value) == 0:
            status = CONVERGED
        elif slow_steps == 10 or slow_jacobians == 5:
            status = SLOW_STEPS if slow_steps == 10 else SLOW_JACOBIANS
        elif 0.1 * max(0.1 * radius, size) <= EPS * extent:
            status = XTOL_TOO_SMALL
        elif calls >= most_calls:
            status = TOO_MANY_CALLS
        slopes += ((found - predicted) / size)[:, None] * (scale * scaled / size)
    return x, status

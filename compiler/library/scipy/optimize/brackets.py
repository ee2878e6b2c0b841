"""Searches for a root between two points where a function has opposite signs.

Each takes `f`, the ends, the values there, the two tolerances and the most iterations. It gives the root and whether
it converged. The steps are SciPy's, so that both settle on the same one of several roots.
"""

from typing import Any

import numpy as np


def bisection(f: Any, a: Any, b: Any, f_a: Any, f_b: Any, xtol: Any, rtol: Any, maxiter: Any) -> Any:
    width = b - a
    for _ in range(maxiter):
        width = width / 2
        middle = a + width
        value = f(middle)
        if value == 0 or abs(width) < xtol + rtol * abs(middle):
            return middle, True
        if (value < 0) == (f_a < 0):
            a = middle
    return a, False


def ridders(f: Any, a: Any, b: Any, f_a: Any, f_b: Any, xtol: Any, rtol: Any, maxiter: Any) -> Any:
    x, tolerance = a, xtol + rtol * min(abs(a), abs(b))
    for _ in range(maxiter):
        half = (b - a) / 2
        middle = a + half
        f_middle = f(middle)
        shift = np.sign(f_b - f_a) * f_middle * half / np.sqrt(f_middle * f_middle - f_a * f_b)
        x = float(middle - np.sign(shift) * min(abs(shift), abs(half) - tolerance / 2))
        value = f(x)
        if (value < 0) != (f_middle < 0):
            a, f_a, b, f_b = x, value, middle, f_middle
        elif (value < 0) != (f_a < 0):
            b, f_b = x, value
        else:
            a, f_a = x, value
        tolerance = xtol + rtol * abs(x)
        if value == 0 or abs(b - a) < tolerance:
            return x, True
    return x, False


def parabolic(f_best: Any, f_last: Any, f_far: Any, to_last: Any, to_far: Any) -> Any:
    """Inverse quadratic interpolation, from the values at three points and the slopes from the best to the others."""
    return -f_best * (f_far * to_far - f_last * to_last) / (to_far * to_last * (f_far - f_last))


def hyperbolic(f_best: Any, f_last: Any, f_far: Any, to_last: Any, to_far: Any) -> Any:
    return -f_best * (f_far - f_last) / (f_far * to_last - f_last * to_far)


def brent(interpolate: Any) -> Any:
    def search(f: Any, last: Any, best: Any, f_last: Any, f_best: Any, xtol: Any, rtol: Any, maxiter: Any) -> Any:
        far, f_far, step, older = last, f_last, 0.0, 0.0  # the root is between `best` and `far`
        for _ in range(maxiter):
            if f_best != 0 and (f_last < 0) != (f_best < 0):
                far, f_far, step, older = last, f_last, best - last, best - last
            if abs(f_far) < abs(f_best):
                last, best, far, f_last, f_best, f_far = best, far, best, f_best, f_far, f_best
            least, half = (xtol + rtol * abs(best)) / 2, (far - best) / 2
            if f_best == 0 or abs(half) < least:
                return best, True
            trial = np.inf
            if abs(older) > least and abs(f_best) < abs(f_last):
                to_last = np.divide(f_last - f_best, last - best)
                if last == far:
                    trial = float(-f_best / to_last)
                else:
                    trial = float(interpolate(f_best, f_last, f_far, to_last, (f_far - f_best) / (far - best)))
            older, step = (step, trial) if 2 * abs(trial) < min(abs(older), 3 * abs(half) - least) else (half, half)
            last, f_last = best, f_best
            best += step if abs(step) > least else least if half > 0 else -least
            f_best = f(best)
        return best, False

    return search

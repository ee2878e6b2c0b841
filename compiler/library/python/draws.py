"""Random draws with a location and a scale, made from standard ones as NumPy and `random` make them.

The stream is the same, and the derivative is that of a run with a fixed seed.
"""

from typing import Any

import numpy as np


def _standard(draw: Any, size: Any, first: Any, second: Any) -> Any:
    """One draw for each element of the result."""
    shape = np.broadcast_shapes(np.shape(first), np.shape(second))
    if size is None:
        return draw(shape) if shape else np.float64(draw())
    found = draw(size)
    if np.broadcast_shapes(shape, found.shape) != found.shape:
        raise ValueError("the parameters do not fit the size")
    return found


def _result(drawn: Any) -> Any:
    return drawn if np.ndim(drawn) else float(drawn)


def _scale(scale: Any) -> Any:
    if np.any(np.asarray(scale) < 0):
        raise ValueError("scale < 0")
    return np.asarray(scale, float)


def normal(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _result(
        np.asarray(loc, float) + _scale(scale) * _standard(lambda *n: rng.standard_normal(*n), size, loc, scale)
    )


def lognormal(rng: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return _result(np.exp(normal(rng, mean, sigma, size)))


def exponential(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _result(_scale(scale) * _standard(lambda *n: rng.standard_exponential(*n), size, scale, 0.0))


def uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low, high = np.asarray(low, float), np.asarray(high, float)
    return _result(low + (high - low) * _standard(lambda *n: rng.random(*n), size, low, high))


def ordered_uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    _scale(np.subtract(high, low))
    return uniform(rng, low, high, size)


def gauss(rng: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + rng.gauss(0.0, 1.0) * sigma


def normalvariate(rng: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + rng.normalvariate(0.0, 1.0) * sigma


def expovariate(rng: Any, lambd: Any) -> Any:
    return rng.expovariate(1.0) / lambd


def between(rng: Any, a: Any, b: Any) -> Any:
    return a + (b - a) * rng.random()


_OF_NUMPY: dict[str, Any] = {"normal": normal, "lognormal": lognormal, "exponential": exponential}
# By the family of the generator, and the name of its method.
DRAWS: dict[str, dict[str, Any]] = {
    "Generator": _OF_NUMPY | {"uniform": ordered_uniform},
    "RandomState": _OF_NUMPY | {"uniform": uniform},
    "Random": {"gauss": gauss, "normalvariate": normalvariate, "expovariate": expovariate, "uniform": between},
}

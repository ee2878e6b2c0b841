"""Calibration of a detector: a million hits are weighted, and summed by radius, by energy and by module."""

import numpy as np

WRT = ("signal", "gains", "response")
NUMBA_COMPILES_IT = False


def objective(signal, gains, response, radius, energy, module, thresholds, profile, spectrum) -> float:
    band = np.searchsorted(thresholds, energy)
    weights = signal * gains[module] * response[band]

    hits = np.histogram(radius, len(profile))[0]
    rings = np.histogram(radius, len(profile), weights=weights)[0]
    bands = np.bincount(band, weights, len(response))
    modules = np.bincount(module, weights, len(gains))

    misfit = np.sum((rings / (hits + 1) - profile) ** 2) + np.sum((bands / np.sum(bands) - spectrum) ** 2)
    return misfit + np.var(modules / np.mean(modules))


def inputs(rng, scale=1):
    n = max(20, round(1_000_000 * scale))
    rings, bands, modules = (min(count, n // 5) for count in (1000, 256, 4096))
    return {
        "signal": rng.gamma(4.0, 0.25, n),
        "gains": rng.normal(1.0, 0.05, modules),
        "response": rng.uniform(0.5, 1.5, bands),
        "radius": np.sqrt(rng.random(n)),
        "energy": rng.lognormal(0.0, 1.0, n),
        "module": rng.integers(0, modules, n),
        "thresholds": np.geomspace(0.05, 20.0, bands - 1),
        "profile": rng.uniform(0.8, 1.2, rings),
        "spectrum": rng.dirichlet(np.ones(bands)),
    }

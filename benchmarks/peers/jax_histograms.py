"""JAX versions of the workload that searches and counts."""

from functools import partial

import jax.numpy as jnp


def histograms(signal, gains, response, radius, energy, module, thresholds, profile, spectrum, form, method):
    """The form "scatter" finds each hit's ring once and by arithmetic, where `jnp.histogram` searches twice."""

    def summed(places, values, count):
        return jnp.zeros(count).at[places].add(values, mode="promise_in_bounds")

    def taken(values, places):
        return values.at[places].get(mode="promise_in_bounds")

    count = len(profile)
    band = jnp.searchsorted(thresholds, energy, method=method)
    weights = signal * taken(gains, module) * taken(response, band)
    if form == "scatter":
        low, high = jnp.min(radius), jnp.max(radius)
        ring = jnp.minimum(((radius - low) * (count / (high - low))).astype(jnp.int32), count - 1)
        hits, rings = summed(ring, 1.0, count), summed(ring, weights, count)
        bands, modules = summed(band, weights, len(response)), summed(module, weights, len(gains))
    else:
        hits, rings = jnp.histogram(radius, count)[0], jnp.histogram(radius, count, weights=weights)[0]
        bands = jnp.bincount(band, weights, length=len(response))
        modules = jnp.bincount(module, weights, length=len(gains))
    misfit = jnp.sum((rings / (hits + 1) - profile) ** 2) + jnp.sum((bands / jnp.sum(bands) - spectrum) ** 2)
    return misfit + jnp.var(modules / jnp.mean(modules))


VARIANTS = {
    "histograms": {
        f"{form}-{method}": partial(histograms, form=form, method=method)
        for form, method in (("builtin", "scan"), ("scatter", "scan"), ("scatter", "scan_unrolled"))
    }
}

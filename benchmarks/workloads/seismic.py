"""The corpus program `acoustic_waveform_misfit` on a larger survey: a fourth-order wave stencil."""

import numpy as np
from acoustic_waveform_misfit import ricker, waveform_misfit

WRT = ("velocity",)
NUMBA_COMPILES_IT = False


def objective(velocity, wavelet, sources, receivers, data) -> float:
    return waveform_misfit(velocity, wavelet, sources, receivers, data)


def inputs(rng, scale=1):
    nz, nx, steps = (max(least, round(size * scale ** (1 / 3))) for least, size in ((5, 80), (7, 160), (12, 400)))
    receivers = np.array([[0, j] for j in range(0, nx, 2)])
    return {
        "velocity": 1.8 + np.linspace(0.0, 0.7, nz)[:, None] + 0.1 * rng.random((nz, nx)),
        "wavelet": ricker(25.0, steps, 0.003),
        "sources": np.array([[1, nx // 4], [1, 3 * nx // 4]]),
        "receivers": receivers,
        "data": 0.02 * rng.normal(size=(2, steps, len(receivers))),
    }

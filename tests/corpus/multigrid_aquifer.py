"""Misfit of well heads in an aquifer of varying conductivity, solved by recursive multigrid V-cycles."""

from dataclasses import dataclass

import numba
import numpy as np
from case import Case


@dataclass
class Level:
    k: np.ndarray
    h: float

    def __post_init__(self):
        self.kx = 2 / (1 / self.k[1:, 1:-1] + 1 / self.k[:-1, 1:-1]) / self.h**2
        self.ky = 2 / (1 / self.k[1:-1, 1:] + 1 / self.k[1:-1, :-1]) / self.h**2
        self.u, self.f = np.zeros_like(self.k), np.zeros_like(self.k)

    def residual(self):
        r = np.zeros(self.u.shape)
        fx, fy = self.kx * np.diff(self.u[:, 1:-1], axis=0), self.ky * np.diff(self.u[1:-1], axis=1)
        r[1:-1, 1:-1] = self.f[1:-1, 1:-1] + fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1]
        return r


@numba.njit(fastmath=True)
def red_black(u, f, kx, ky, sweeps):
    n = u.shape[0]
    for colour in range(2 * sweeps):
        for i in range(1, n - 1):
            for j in range(1 + (i + colour) % 2, n - 1, 2):
                w, e, s, t = kx[i - 1, j - 1], kx[i, j - 1], ky[i - 1, j - 1], ky[i - 1, j]
                around = w * u[i - 1, j] + e * u[i + 1, j] + s * u[i, j - 1] + t * u[i, j + 1]
                u[i, j] = (f[i, j] + around) / (w + e + s + t)


def prolong(coarse):
    fine = np.zeros([2 * n - 1 for n in coarse.shape])
    fine[::2, ::2] = coarse
    fine[1::2, ::2] = 0.5 * (coarse[1:] + coarse[:-1])
    fine[:, 1::2] = 0.5 * (fine[:, 2::2] + fine[:, :-2:2])
    return fine


def v_cycle(levels, depth=0):
    level = levels[depth]
    red_black(level.u, level.f, level.kx, level.ky, 2)
    if depth + 1 == len(levels):
        return
    r, coarse = level.residual(), levels[depth + 1]
    coarse.f[1:-1, 1:-1] = r[2:-2:2, 2:-2:2] / 2
    for di, dj in [(-1, 0), (1, 0), (0, -1), (0, 1)]:
        coarse.f[1:-1, 1:-1] += np.roll(r, (di, dj), axis=(0, 1))[2:-2:2, 2:-2:2] / 8
    coarse.u.fill(0)
    v_cycle(levels, depth + 1)
    level.u += prolong(coarse.u)
    red_black(level.u, level.f, level.kx, level.ky, 2)


def misfit(log_k, pumping, wells, heads, cycles=3):
    levels = [Level(np.exp(log_k), 1 / (len(log_k) - 1))]
    while levels[-1].k.shape[0] > 3:
        levels.append(Level(levels[-1].k[::2, ::2], 2 * levels[-1].h))
    top = levels[0]
    top.u[0] = 1.0
    np.subtract.at(top.f, tuple(wells.T), pumping / top.h**2)
    for _ in range(cycles):
        v_cycle(levels)
    return np.sum((top.u[tuple(wells.T)] - heads) ** 2) + 1e-3 * sum(np.sum(g**2) for g in np.gradient(log_k))


def field_site(rng):
    return 0.3 * rng.normal(size=(9, 9)), rng.uniform(0.1, 0.4, 3), np.array([[2, 3], [5, 5], [6, 2]]), rng.random(3)


CASES = [Case(misfit, field_site, wrt=("log_k", "pumping"))]

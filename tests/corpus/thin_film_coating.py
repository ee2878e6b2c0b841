"""Merit of a dispersive multilayer edge filter, by transfer matrices, over angles and polarisations."""

import functools
import itertools
from abc import ABC, abstractmethod

import numpy as np
from case import Case


class Material(ABC):
    @abstractmethod
    def index(self, wavelength): ...

    def cosine(self, wavelength, invariant):
        return np.sqrt(1 - (invariant / self.index(wavelength)) ** 2 + 0j)


class Cauchy(Material):
    def __init__(self, *coefficients):
        self.coefficients = coefficients

    def index(self, wavelength):
        return sum(c / wavelength ** (2 * k) for k, c in enumerate(self.coefficients))


class Absorbing(Cauchy):
    def __init__(self, *coefficients, urbach):
        super().__init__(*coefficients)
        self.urbach = urbach

    def index(self, wavelength):
        return super().index(wavelength) - 1j * self.urbach * np.exp(-8 * (wavelength - 0.4))


AIR, GLASS = Cauchy(1.0), Cauchy(1.505, 0.0042)


def admittance(material, wavelength, invariant, polarisation):
    n, cos = material.index(wavelength), material.cosine(wavelength, invariant)
    return n * cos if polarisation == "s" else n / cos


def reflectance(layers, wavelength, angle, polarisation):
    invariant = np.sin(np.radians(angle))
    matrices = []
    for material, d in layers:
        phase = 2 * np.pi * d * material.index(wavelength) * material.cosine(wavelength, invariant) / wavelength
        eta = admittance(material, wavelength, invariant, polarisation)
        M = np.empty(wavelength.shape + (2, 2), complex)
        M[..., 0, 0] = M[..., 1, 1] = np.cos(phase)
        M[..., 0, 1], M[..., 1, 0] = 1j * np.sin(phase) / eta, 1j * np.sin(phase) * eta
        matrices.append(M)
    outer, inner = (admittance(m, wavelength, invariant, polarisation) for m in (AIR, GLASS))
    total = functools.reduce(np.matmul, matrices)
    B, C = np.einsum("wij,jw->iw", total, np.stack([np.ones_like(inner), inner]))
    return np.abs((outer * B - C) / (outer * B + C)) ** 2


def merit(thickness, high_index, wavelength):
    high, low = Absorbing(high_index, 0.03, urbach=0.004), Cauchy(1.45, 0.0036)
    layers = [(high if k % 2 == 0 else low, d) for k, d in enumerate(thickness)]
    target = np.where(wavelength < 0.55, 1.0, 0.0)
    errors = {}
    for angle, polarisation in itertools.product((0, 30), "sp"):
        errors[angle, polarisation] = np.mean((reflectance(layers, wavelength, angle, polarisation) - target) ** 2)
    return max(errors.values()) + 0.1 * sum(errors.values())


def design(rng):
    return rng.uniform(0.05, 0.1, 7), 2.25, np.linspace(0.42, 0.7, 12)


CASES = [Case(merit, design, wrt=("thickness", "high_index"))]

"""Kling-Gupta efficiency of a snow, soil and routing model on a tree of sub-catchments."""

from dataclasses import dataclass, field

import numpy as np
from case import Case
from numba import njit


@dataclass
class Parameters:
    melt: float = 3.1
    capacity: float = 120.0
    beta: float = 1.8
    recession: float = 0.12
    lag: float = 2.6


@dataclass
class Basin:
    area: float
    height: float
    upstream: list = field(default_factory=list)

    def discharge(self, p, rain, temperature):
        local = bucket(rain, temperature - 0.0065 * self.height, p.melt, p.capacity, p.beta, p.recession)
        flow = self.area * np.convolve(local, unit_hydrograph(p.lag))[: len(rain)]
        for tributary in self.upstream:
            flow += muskingum(tributary.discharge(p, rain, temperature), 0.5 * p.lag)
        return flow


@njit
def bucket(rain, temperature, melt_rate, capacity, beta, recession):
    snow, soil, store = 0.0, 0.5 * capacity, 5.0
    runoff = np.empty_like(rain)
    for day, (water, t) in enumerate(zip(rain, temperature)):
        if t < 0:
            snow += water
            water = 0.0
        else:
            melt = min(snow, melt_rate * t)
            snow -= melt
            water += melt
        recharge = water * (soil / capacity) ** beta
        soil += water - recharge - max(0.2 * t, 0.0) * min(1.0, soil / (0.7 * capacity))
        runoff[day] = recession * (store + recharge)
        store += recharge - runoff[day]
    return runoff


def unit_hydrograph(lag):
    days = np.arange(int(np.ceil(2 * lag)) + 1)
    return np.diff(np.clip(days / (2 * lag), 0, 1) ** 2.5)


def muskingum(inflow, k, x=0.2):
    c0, c1, c2 = np.array([0.5 - k * x, 0.5 + k * x, k * (1 - x) - 0.5]) / (k * (1 - x) + 0.5)
    out = [inflow[0]]
    for before, after in zip(inflow[:-1], inflow[1:]):
        out.append(c0 * after + c1 * before + c2 * out[-1])
    return np.asarray(out)


def efficiency(p, rain, temperature, outlet, gauge, warm_up=5):
    valid = ~np.isnan(gauge)
    valid[:warm_up] = False
    sim, obs = outlet.discharge(p, rain, temperature)[valid], gauge[valid]
    terms = np.corrcoef(sim, obs)[0, 1], sim.std() / obs.std(), sim.mean() / obs.mean()
    return 1 - np.sqrt(sum((term - 1) ** 2 for term in terms))


def spring(rng):
    gauge = rng.uniform(5, 25, 40)
    gauge[[11, 23]] = np.nan
    outlet = Basin(3.0, 100.0, [Basin(2.0, 600.0, [Basin(1.0, 1200.0)]), Basin(1.5, 400.0)])
    return Parameters(), rng.gamma(1.5, 4, 40), np.linspace(-2, 14, 40) + rng.normal(size=40), outlet, gauge


CASES = [Case(efficiency, spring, wrt=("p", "rain", "temperature"))]

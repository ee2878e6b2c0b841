"""Losses and voltage violations of an AC network, solved by Newton-Raphson in polar form."""

import numpy as np
from case import Case

PQ, PV, SLACK = 1, 2, 3


class Network:
    def __init__(self, kinds, branches, taps):
        self.n = len(kinds)
        self.pq = np.flatnonzero(kinds == PQ)
        self.free = np.r_[np.flatnonzero(kinds == PV), self.pq]
        self.Y = np.zeros((self.n, self.n), dtype=complex)
        for row, tap in zip(branches, taps):
            ends = row[:2].astype(int)
            r, x, b = row[2:]
            y = 1 / complex(r, x)
            self.Y[np.ix_(ends, ends)] += np.array([[(y + 0.5j * b) / tap**2, -y / tap], [-y / tap, y + 0.5j * b]])

    def injection(self, V):
        return V * np.conj(self.Y @ V)

    def jacobian(self, V):
        current, unit = np.diag(self.Y @ V), np.diag(V / abs(V))
        by_angle = 1j * np.diag(V) @ np.conj(current - self.Y @ np.diag(V))
        by_size = np.diag(V) @ np.conj(self.Y @ unit) + current.conj() @ unit
        return np.block(
            [
                [by_angle[np.ix_(self.free, self.free)].real, by_size[np.ix_(self.free, self.pq)].real],
                [by_angle[self.pq][:, self.free].imag, by_size[self.pq][:, self.pq].imag],
            ]
        )

    def solve(self, demand, setpoints, tol=1e-12):
        size, angle = setpoints.copy(), np.zeros(self.n)
        size[self.pq] = 1
        for iteration in range(20):
            V = size * np.exp(1j * angle)
            mismatch = self.injection(V) + demand
            F = np.concatenate([mismatch[self.free].real, mismatch[self.pq].imag])
            if np.linalg.norm(F, np.inf) < tol:
                break
            d_angle, d_size = np.split(np.linalg.solve(self.jacobian(V), -F), [len(self.free)])
            angle[self.free] += d_angle
            size[self.pq] += d_size
        else:
            raise RuntimeError(f"no convergence after {iteration + 1} iterations")
        self.iterations = iteration
        return V


def operating_cost(setpoints, taps, load, kinds, branches):
    network = Network(kinds, branches, taps)
    V = network.solve(load[:, 0] + 1j * load[:, 1], setpoints)
    excess = np.abs(np.abs(V) - 1) - 0.02
    return 100 * network.injection(V).sum().real + 1e3 * np.sum(excess[excess > 0] ** 2)


def five_buses(rng):
    ends = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (3, 4), (1, 4)]
    branches = np.column_stack([ends, rng.uniform(0.02, 0.08, 7), rng.uniform(0.1, 0.25, 7), np.full(7, 0.03)])
    load = np.array([[0, 0], [-0.3, 0], [0.45, 0.15], [0.4, 0.05], [0.6, 0.1]])
    kinds = np.array([SLACK, PV, PQ, PQ, PQ])
    return np.array([1.06, 1.03, 1, 1, 1]), rng.uniform(0.98, 1.02, 7), load, kinds, branches


CASES = [Case(operating_cost, five_buses, wrt=("setpoints", "taps", "load"))]

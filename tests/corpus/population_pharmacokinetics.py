"""Fit of a two-compartment model with saturable elimination to patients' dosing and sampling records."""

import math
from collections import namedtuple

import numpy as np
from case import Case

Event = namedtuple("Event", "time kind amount")
QUANTIFICATION_LIMIT = 0.05


def individual(theta, weight, eta):
    p = {name: math.exp(value) for name, value in theta.items()}
    p["vmax"] *= (weight / 70) ** 0.75 * np.exp(eta[0])
    p["v1"] *= weight / 70 * np.exp(eta[1])
    return p


def make_rhs(p):
    def rhs(y):
        gut, central, tissue = y
        c1, c2 = central / p["v1"], tissue / p["v2"]
        exchange = p["q"] * (c1 - c2)
        return np.array([-p["ka"] * gut, p["ka"] * gut - exchange - p["vmax"] * c1 / (p["km"] + c1), exchange])

    return rhs


def advance(rhs, y, span, max_step=0.5):
    n = max(1, math.ceil(span / max_step))
    h = span / n
    for _ in range(n):
        k = [rhs(y)]
        for fraction in (0.5, 0.5, 1.0):
            k.append(rhs(y + fraction * h * k[-1]))
        y = y + h / 6 * sum(w * slope for w, slope in zip((1, 2, 2, 1), k))
    return y


def residuals(p, events):
    rhs, y, now, out = make_rhs(p), np.zeros(3), 0, []
    for event in sorted(events, key=lambda e: e.time):
        if event.time > now:
            y, now = advance(rhs, y, event.time - now), event.time
        if event.kind == "oral":
            y[0] += event.amount
        elif event.kind == "bolus":
            y[1] += event.amount
        elif event.amount >= QUANTIFICATION_LIMIT:
            out.append(np.log(y[1] / p["v1"]) - np.log(event.amount))
    return np.array(out)


def objective(theta, etas, omega, patients):
    total = 0
    for patient, eta in zip(patients, etas):
        r = residuals(individual(theta, patient["weight"], eta), patient["events"])
        total += r @ r / 0.2**2 + eta @ np.linalg.solve(omega, eta)
    return total + len(patients) * np.log(np.linalg.det(omega))


def trial(rng):
    theta = {"ka": 0.1, "vmax": 2.5, "km": 0.7, "v1": 3.2, "v2": 3.8, "q": 1.5}
    patients = []
    for k in range(3):
        doses = [Event(0.0, "oral", 100.0), Event(6.0, "bolus", 40.0)]
        samples = [Event(t, "sample", rng.uniform(1, 3)) for t in (1.0, 2.5, 5.0, 8.0, 12.0)[: 3 + k]]
        patients.append({"weight": rng.uniform(55, 95), "events": doses + samples + [Event(14.0, "sample", 0.01)]})
    return theta, 0.2 * rng.normal(size=(3, 2)), np.array([[0.09, 0.02], [0.02, 0.06]]), patients


CASES = [Case(objective, trial, wrt=("theta", "etas", "omega"))]

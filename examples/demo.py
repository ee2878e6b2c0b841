"""Fits the diffusivity of a rod to a measured temperature, by the gradient of an unchanged simulation."""

import numpy as np
from scipy.optimize import minimize

from adjoin import differentiate


@differentiate
def misfit(kappa, u0, measured, steps=200):
    u = u0.copy()
    for _ in range(steps):
        u[1:-1] += kappa * (u[2:] - 2.0 * u[1:-1] + u[:-2])
    return np.sum((u - measured) ** 2)


def main():
    x = np.linspace(0.0, 1.0, 41)
    u0 = np.sin(np.pi * x)
    # With this start, each step scales the temperature by a known factor.
    measured = u0 * (1.0 - 4.0 * 0.3 * np.sin(np.pi / 80) ** 2) ** 200

    print(misfit.source("grad", 0.1, u0, measured))
    slope = (misfit(0.1 + 1e-6, u0, measured) - misfit(0.1 - 1e-6, u0, measured)) / 2e-6
    print(f"gradient at 0.1: {misfit.grad(0.1, u0, measured):.6f}, by finite differences: {slope:.6f}")
    fit = minimize(lambda k: misfit.value_and_grad(k[0], u0, measured), [0.1], jac=True, bounds=[(0.0, 0.5)])
    print(f"fitted diffusivity: {fit.x[0]:.4f}, true: 0.3")


if __name__ == "__main__":
    main()

"""PyTorch versions of the workloads that `gpu.py` times."""

import torch
from torch.nn.functional import pad


def rosenbrock(x):
    return torch.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def logsumexp(x):
    return torch.logsumexp(x, 0)


def shallow_water(eta0, depth, eta_obs, dx, dt, nsteps):
    g, coriolis, drag = 9.81, 1.0e-4, 1.0e-5
    along_x, along_y = (1, 1, 0, 0), (0, 0, 1, 1)
    eta, ui, vi = eta0, torch.zeros_like(eta0[:, 1:]), torch.zeros_like(eta0[1:])  # interior faces only
    for _ in range(nsteps):
        u, v, h = pad(ui, along_x), pad(vi, along_y), depth + eta
        fx = pad(0.5 * (h[:, 1:] + h[:, :-1]) * ui, along_x)
        fy = pad(0.5 * (h[1:] + h[:-1]) * vi, along_y)
        eta = eta - dt / dx * (fx.diff(dim=1) + fy.diff(dim=0))
        vort = coriolis + pad((vi.diff(dim=1) - ui.diff(dim=0)) / dx, (1, 1, 1, 1))
        bern = g * eta + 0.25 * (u[:, 1:] ** 2 + u[:, :-1] ** 2 + v[1:] ** 2 + v[:-1] ** 2)
        turn = 0.5 * (vort[1:, 1:-1] + vort[:-1, 1:-1]) * _at_corners(v)
        ui = ui + dt * (turn - bern.diff(dim=1) / dx - drag * ui)
        turn = 0.5 * (vort[1:-1, 1:] + vort[1:-1, :-1]) * _at_corners(pad(ui, along_x))
        vi = vi - dt * (turn + bern.diff(dim=0) / dx + drag * vi)
    return 0.5 * torch.sum((eta - eta_obs) ** 2)


def _at_corners(a):
    return 0.25 * (a[1:, 1:] + a[1:, :-1] + a[:-1, 1:] + a[:-1, :-1])


def mlp(w1, b1, w2, b2, w3, b3, x, y):
    return torch.mean((torch.tanh(torch.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3 - y) ** 2)


def heat2d(u0, kappa, target, dt, nsteps):
    u = u0
    for _ in range(nsteps):
        lap = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4.0 * u[1:-1, 1:-1]
        u = u + pad(dt * kappa[1:-1, 1:-1] * lap, (1, 1, 1, 1))
    return 0.5 * torch.sum((u - target) ** 2)


FUNCTIONS = {function.__name__: function for function in (rosenbrock, logsumexp, shallow_water, mlp, heat2d)}


def gradient(function, inputs, wrt, device):
    """Return a callable giving (value, gradients), which waits for the device."""
    given = {
        name: torch.tensor(value, device=device, requires_grad=name in wrt) if hasattr(value, "shape") else value
        for name, value in inputs.items()
    }

    def run():
        value = function(**given)
        gradients = torch.autograd.grad(value, [given[name] for name in wrt])
        if device == "cuda":
            torch.cuda.synchronize()
        return value.detach(), gradients

    return run

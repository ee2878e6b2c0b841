"""Times the gradient through `solve_ivp` beside diffrax's, at equal accuracy, in CPU time on one core.

Each variant gets the loosest tolerance at which its gradient is within ACCURACY of the reference. The reference is
SciPy's solution of the sensitivity equations, which are written out by hand.
"""

import argparse
import functools
import os
import sys
import time

import numpy as np
from measure import fastest, timed
from run import KEEP_MEMORY, ONE_CORE, WHOLE_LOOPS, line
from scipy.integrate import solve_ivp

ACCURACY = 1e-6  # of the gradient, relative to its largest element
TOLERANCES = [10 ** (-k / 4) for k in range(12, 49)]
ROUNDS = 25
MOST_STEPS = 1024  # diffrax gets a checkpoint for each, so it repeats none


class Robertson:
    """Three reactions whose rates span nine orders of magnitude. The parameters are the logarithms of the rates."""

    name, methods, solvers = "Robertson", ["Radau"], ["Kvaerno5"]
    point, start, times = np.log([0.04, 3e7, 1e4]), np.array([1.0, 0.0, 0.0]), np.logspace(-2, 4, 13)
    sizes = np.array([1.0, 1e-5, 1.0])
    changes = np.array([[-1.0, 0.0, 1.0], [1.0, -1.0, -1.0], [0.0, 1.0, 0.0]])

    @staticmethod
    def arguments(xp, p):
        return xp.exp(p)

    @staticmethod
    def slope(xp, y, k):
        slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return xp.array([back - slow, slow - fast - back, fast])

    @classmethod
    def partials(cls, y, k):
        in_state = np.array([[k[0], 0, 0], [0, 2 * k[1] * y[1], 0], [0, k[2] * y[2], k[2] * y[1]]])
        return cls.changes @ in_state, cls.changes * (k * [y[0], y[1] ** 2, y[1] * y[2]])


class Network:
    """Ten states, driven by a network with two layers of 10 x 10 weights."""

    name, methods, solvers = "network", ["RK45", "DOP853"], ["Tsit5", "Dopri8"]
    point, start = 0.5 * np.random.default_rng(0).normal(size=200), np.random.default_rng(1).normal(size=10)
    times, sizes = np.linspace(0.5, 10, 20), np.ones(10)

    @staticmethod
    def arguments(xp, p):
        return p.reshape(2, 10, 10)

    @staticmethod
    def slope(xp, y, w):
        return w[1] @ xp.tanh(w[0] @ y) - 0.5 * y

    @staticmethod
    def partials(y, w):
        hidden = np.tanh(w[0] @ y)
        back = w[1] * (1 - hidden**2)
        return back @ w[0] - 0.5 * np.eye(10), np.hstack([np.kron(back, y), np.kron(np.eye(10), hidden)])


def reference(problem):
    n, given = len(problem.start), problem.arguments(np, problem.point)

    def both(t, z):
        in_state, in_parameters = problem.partials(z[:n], given)
        return np.append(problem.slope(np, z[:n], given), in_state @ z[n:].reshape(n, -1) + in_parameters)

    start = np.append(problem.start, np.zeros(n * problem.point.size))
    method = "LSODA" if problem is Robertson else "DOP853"
    z = solve_ivp(both, (0, problem.times[-1]), start, method, problem.times, rtol=1e-12, atol=1e-18).y
    return np.einsum("it,ipt->p", 2 * z[:n] / problem.sizes[:, None] ** 2, z[n:].reshape(n, problem.point.size, -1))


def with_adjoin(problem, method, backend):
    from adjoin import differentiate

    arguments, slope, start, times, sizes = (
        problem.arguments,
        problem.slope,
        problem.start,
        problem.times,
        problem.sizes,
    )

    def loss(p, rtol):
        given = arguments(np, p)
        found = solve_ivp(
            lambda t, y: slope(np, y, given), (0, times[-1]), start, method, times, rtol=rtol, atol=1e-2 * rtol * sizes
        )
        return np.sum((found.y.T / sizes) ** 2)

    return functools.partial(differentiate(loss, backend=backend).grad, problem.point)


def with_diffrax(problem, solver, is_forward):
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)

    def loss(p, rtol):
        control = diffrax.PIDController(rtol, 1e-2 * rtol * problem.sizes)
        if problem is Robertson:  # Kvaerno5 interpolates to third order only, so it does better to step to the times
            control = diffrax.ClipStepSizeController(control, step_ts=problem.times)
        found = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, given: problem.slope(jax.numpy, y, given)),
            getattr(diffrax, solver)(),
            t0=0.0,
            t1=problem.times[-1],
            dt0=None,
            y0=problem.start,
            args=problem.arguments(jax.numpy, p),
            saveat=diffrax.SaveAt(ts=problem.times),
            stepsize_controller=control,
            adjoint=diffrax.ForwardMode() if is_forward else diffrax.RecursiveCheckpointAdjoint(MOST_STEPS),
            max_steps=MOST_STEPS,
            throw=False,
        )
        return jax.numpy.sum((found.ys / problem.sizes) ** 2)

    gradient, point = jax.jit((jax.jacfwd if is_forward else jax.grad)(loss)), jax.device_put(problem.point)
    return lambda rtol: gradient(point, rtol).block_until_ready()


def variants(problem):
    for method in problem.methods:
        yield f"adjoin, {method}", with_adjoin(problem, method, "cpu")
    for solver in problem.solvers:
        yield f"diffrax, {solver}", with_diffrax(problem, solver, False)
        if problem is Robertson:  # with three parameters, forward mode may be the quicker
            yield f"diffrax, {solver}, forward", with_diffrax(problem, solver, True)


def tuned(gradient, expected):
    """The call at the loosest tolerance that will do, that tolerance, its error and the first call's time in s."""
    first = timed(lambda: gradient(TOLERANCES[0]), time.process_time)
    for rtol in TOLERANCES:
        error = np.abs(np.asarray(gradient(rtol)) - expected).max() / np.abs(expected).max()
        if error <= ACCURACY:
            return functools.partial(gradient, rtol), f"{rtol:.0e}", f"{error:.0e}", first
    sys.exit("WRONG: a gradient is not accurate at any tolerance")


def medians(calls):
    """In ms. The calls take turns, so that a change in the machine's speed meets them all."""
    rounds = [[min(timed(call, time.process_time) for _ in range(3)) for call in calls] for _ in range(ROUNDS)]
    return 1e3 * np.median(rounds, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recorded", action="store_true", help="also time the recorded path, where SciPy solves")
    parser.add_argument("--plain-xla", action="store_true", help="leave out the flag that compiles small loops whole")
    options = parser.parse_args()
    settings = ONE_CORE | KEEP_MEMORY | ({} if options.plain_xla else WHOLE_LOOPS)
    if not settings.items() <= os.environ.items():  # these are read when a process starts
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | settings)
    titles = ["tool", "rtol", "error", "ms", "first call s"]
    print(line("problem", titles), line("---", ["---", *["---:"] * 4]), sep="\n")
    for problem in (Robertson, Network):
        expected = reference(problem)
        found = {name: tuned(gradient, expected) for name, gradient in variants(problem)}
        times = list(medians([call for call, *_ in found.values()]))
        if options.recorded:
            found["adjoin, recorded"] = tuned(with_adjoin(problem, problem.methods[0], "record"), expected)
            times.append(fastest(found["adjoin, recorded"][0], time.process_time))
        for (name, (_, rtol, error, first)), ms in zip(found.items(), times):
            print(line(problem.name, [name, rtol, error, f"{ms:.3g}", first]), flush=True)


if __name__ == "__main__":
    main()

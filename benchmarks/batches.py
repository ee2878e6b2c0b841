"""Times `vmap` against a loop over the members, and sparse Jacobians and Hessians against one direction."""

import argparse
import time

import numba
import numpy as np

import adjoin
from adjoin.runtime.jacobians import Sparsity

MEMBERS, UNKNOWNS = 1000, 100_000
ROUNDS = 7  # the rivals take turns, since a machine's speed drifts


def pendulum(start, damping):
    """It swings until it has lost its energy, so the members take different numbers of steps."""
    angle, speed, total = start[0], start[1], 0.0
    while speed**2 + angle**2 > 1e-2:
        speed -= 0.01 * (np.sin(angle) + damping * speed)
        angle += 0.01 * speed
        total += 0.01 * angle**2
    return total


def logistic(weights, features, labels):
    scores = features @ weights
    return np.sum(np.logaddexp(0.0, scores) - labels * scores)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def chain(u):
    r = np.exp(u)
    r[1:-1] += u[2:] - 2 * u[1:-1] + u[:-2]
    return r


def upwind(u):
    r = np.zeros_like(u)
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            slope = u[i, j] - u[i - 1, j] if u[i, j] > 0 else u[i + 1, j] - u[i, j]
            r[i, j] = u[i, j] * slope - (u[i, j - 1] - 2 * u[i, j] + u[i, j + 1])
    return r


def network(u, first, second):
    flow = (1 + (u[first] + u[second]) ** 2) * (u[first] - u[second])
    return np.bincount(first, flow, len(u)) - np.bincount(second, flow, len(u)) + np.sin(u)


def arrow(x):
    """One unknown meets all others, which only the Hessian's symmetry makes cheap."""
    return rosenbrock(x[1:]) + np.sum(np.cos(x[0] * x[1:]))


def least_times(clock, *calls):
    """In milliseconds."""
    times = np.full(len(calls), np.inf)
    for _ in range(ROUNDS):
        for k, call in enumerate(calls):
            start = clock()
            call()
            times[k] = min(times[k], clock() - start)
    return 1000 * times


def batch(clock, function, members, *shared):
    gradient = adjoin.differentiate(function, backend="cpu").grad
    mapped = adjoin.vmap(gradient, in_axes=(0, *[None] * len(shared)))

    def loop():
        return np.array([gradient(member, *shared) for member in members])

    def on(threads):
        numba.set_num_threads(threads)
        return mapped(members, *shared)

    np.testing.assert_array_equal(on(2), loop())
    looped, one, two = least_times(clock, loop, lambda: on(1), lambda: on(2))
    print(f"| {function.__name__} | {looped:.2f} | {one:.2f} | {two:.2f} | {looped / two:.2f} |")


def sparse(clock, function, *args):
    f = adjoin.differentiate(function, sparsity="auto", backend="cpu")
    is_scalar, direction = not np.ndim(function(*args)), np.random.default_rng(0).normal(size=args[0].shape)
    matrix, along = (f.hessian, f.hvp) if is_scalar else (f.jacobian, lambda *given: f.jvp(*given)[1])
    start = clock()
    found = matrix(*args)
    first = clock() - start
    np.testing.assert_allclose(found @ direction.ravel(), along(args, direction).ravel(), atol=1e-7)
    pattern = Sparsity.of(found)
    colours = (pattern.by_symmetry if is_scalar else pattern.by_columns).count
    whole, one = least_times(clock, lambda: matrix(*args), lambda: along(args, direction))
    figures = f"{found.nnz} | {colours} | {first:.1f} | {whole:.2f} | {one:.2f} | {whole / one / colours:.2f}"
    print(f"| {function.__name__}, {'Hessian' if is_scalar else 'Jacobian'} | {figures} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="add up the threads' times, as on a busy machine")
    clock = time.process_time if parser.parse_args().cpu_time else time.perf_counter
    rng = np.random.default_rng(0)

    print(f"| gradient of {MEMBERS} members | loop ms | vmap ms, one thread | two threads | speed-up |")
    print("| --- | ---: | ---: | ---: | ---: |")
    batch(clock, pendulum, rng.uniform(-1, 1, (MEMBERS, 2)), 0.2)
    batch(clock, logistic, rng.normal(size=(MEMBERS, 10)), rng.normal(size=(2000, 10)), rng.random(2000).round())
    batch(clock, rosenbrock, rng.normal(size=(MEMBERS, 100)))

    print(
        f"\n| {UNKNOWNS} unknowns | entries | colours | first call s | later ms | one direction ms | ratio per colour |"
    )
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    numba.set_num_threads(1)
    x, first = rng.normal(size=UNKNOWNS), np.repeat(np.arange(UNKNOWNS), 3)
    sparse(clock, chain, x)
    sparse(clock, upwind, x.reshape(250, -1))
    sparse(clock, network, x, first, (first + rng.integers(1, 300, len(first))) % UNKNOWNS)
    sparse(clock, rosenbrock, x)
    sparse(clock, arrow, x)


if __name__ == "__main__":
    main()

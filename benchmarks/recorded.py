"""Times the recorded path: on the published packages of `tests/packages`, and beside autograd on array code.

    pip install --no-deps -r tests/packages/requirements.txt && pip install autograd
    python benchmarks/recorded.py [NAME ...]

Each package case runs in a process of its own, with an empty cache. Times are CPU time, so keep BLAS to one thread:
OPENBLAS_NUM_THREADS=1.
"""

import functools
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import measure
import numpy as np

PACKAGES = Path(__file__).resolve().parents[1] / "tests" / "packages"
sys.path.append(str(PACKAGES))
fastest = functools.partial(measure.fastest, clock=time.process_time)
timed = functools.partial(measure.timed, clock=time.process_time)


def measure_case(file, number):
    """The first gradient, with the import of adjoin, in seconds; a later one and the plain call, in ms."""
    case = importlib.import_module(file).CASES[number]
    args = case.args(np.random.default_rng(0))
    value = case.fn(*args)

    def gradient():
        return f.grad(*args) if np.ndim(value) == 0 else f.vjp(*args)[1](np.ones(np.shape(value)))

    def first():
        nonlocal f
        import adjoin

        f = adjoin.differentiate(case.fn, wrt=case.wrt or 0)
        gradient()

    f = None
    return timed(first), fastest(gradient), fastest(lambda: case.fn(*args))


def packages(names):
    firsts, ratios = [], []
    print(f"{'case':42} first (s)  later (ms)  plain (ms)  ratio")
    for file in (path.stem for path in sorted(PACKAGES.glob("*_cases.py"))):
        for number, case in enumerate(importlib.import_module(file).CASES if is_chosen(file, names) else ()):
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, __file__, "--case", file, str(number)]
                run = subprocess.run(command, env=os.environ | {"ADJOIN_CACHE_DIR": cache}, stdout=subprocess.PIPE)
            label = f"{file.removesuffix('_cases')}: {case.fn.__name__}"
            if run.returncode:
                print(f"{label:42} failed")
                continue
            first, later, plain = json.loads(run.stdout.splitlines()[-1])
            firsts.append(first)
            ratios.append(later / plain)
            print(f"{label:42} {first:9.1f} {later:11.3f} {plain:11.3f} {later / plain:6.1f}", flush=True)
    if firsts:
        print(f"medians: {statistics.median(firsts):.1f} s and {statistics.median(ratios):.1f} times the plain call")


def is_chosen(name, names):
    return not names or any(each in name for each in names)


# Array code that both tools take: `xp` is NumPy, or autograd's version of it.


def logistic(xp, w, X, y):
    return xp.mean(xp.log1p(xp.exp(-y * (X @ w)))) + 0.1 * xp.sum(w**2)


def network(xp, layers, X, y):
    for W, b in layers:
        X = xp.tanh(X @ W + b)
    return xp.mean((X - y) ** 2)


def diffusion(xp, u, steps):
    for _ in range(steps):
        flux = xp.tanh(u[1:] - u[:-1])
        u = u + 0.2 * xp.concatenate([flux[:1], flux[1:] - flux[:-1], -flux[-1:]])
    return xp.sum(u**2)


def pendulums(xp, state, steps):
    angle, speed = state[0], state[1]
    for _ in range(steps):
        speed = speed - 0.01 * (xp.sin(angle) + 0.1 * speed)
        angle = angle + 0.01 * speed
    return xp.sum(angle * angle + speed * speed)


def mixture(xp, centres, points):
    distances = xp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=-1)
    return -xp.sum(xp.log(xp.sum(xp.exp(-0.5 * distances), axis=1)))


def evidence(xp, theta, x, y):
    K = theta[0] * xp.exp(-((x[:, None] - x[None, :]) ** 2) / theta[1]) + theta[2] * xp.eye(len(x))
    return xp.dot(y, xp.linalg.solve(K, y)) + xp.linalg.slogdet(K)[1]


def array_programs(rng):
    normal = rng.standard_normal
    layers = [(normal((m, n)) / m**0.5, normal(n)) for m, n in ((64, 128), (128, 128), (128, 10))]
    return {
        logistic: (normal(100) / 10, normal((5000, 100)), np.sign(normal(5000))),
        network: (layers, normal((512, 64)), normal((512, 10))),
        diffusion: (normal(20_000), 50),
        pendulums: (normal((2, 8)), 300),
        mixture: (normal((20, 3)), normal((2000, 3))),
        evidence: (np.array([1.0, 0.5, 0.1]), normal(200), normal(200)),
    }


def arrays(names):
    import autograd
    import autograd.numpy

    import adjoin

    ratios = []
    for program, args in array_programs(np.random.default_rng(0)).items():
        if is_chosen(program.__name__, names):
            ours = adjoin.grad(functools.partial(program, np), backend="record")
            theirs = autograd.grad(functools.partial(program, autograd.numpy))
            np.testing.assert_allclose(*(adjoin.flatten(each(*args))[0] for each in (ours, theirs)), 1e-8, 1e-10)
            times = [fastest(functools.partial(each, *args)) for each in (ours, theirs)]
            ratios.append(times[0] / times[1])
            print(
                f"{program.__name__:12} {times[0]:8.2f} ms, autograd {times[1]:8.2f} ms: {ratios[-1]:.2f}", flush=True
            )
    if ratios:
        print(f"geometric mean: {statistics.geometric_mean(ratios):.2f} of autograd's time")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--case"]:
        print(json.dumps(measure_case(sys.argv[2], int(sys.argv[3]))))
    else:
        arrays(sys.argv[1:])
        packages(sys.argv[1:])

"""Nests that run in tiles of rows, in waves, along rows, or with their tests apart from their work."""

import importlib.util
import os

import numpy as np
import pytest
from checks import check, normal, positive
from lanes import reorder_every_nest

from adjoin import differentiate

SEEDS = range(int(os.environ.get("ADJOIN_FUZZ_STENCILS", 6)))


def source(function, *args):
    return differentiate(function, backend="cpu").source("value_and_grad", *args)


def limited(field, rate):
    laplacian = 4 * field[1:-1, 1:-1] - field[2:, 1:-1] - field[:-2, 1:-1] - field[1:-1, 2:] - field[1:-1, :-2]
    raw = np.sin(laplacian[1:] - laplacian[:-1])
    steepness = field[2:-1, 1:-1] - field[1:-2, 1:-1]
    flux = np.where(raw * steepness > 0, 0.0, (raw * steepness) ** 3)
    return np.sum((field[2:-2, 1:-1] - rate * (flux[1:] - flux[:-1])) ** 2)


def relaxed(u, f):
    u = u.copy()
    for _ in range(2):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = np.tanh(u[i - 1, j + 1] + u[i, j - 1] + u[i + 1, j] + f[i, j])
    return np.sum(u**3)


def near_pairs(points, reach):
    energy = 0.0
    for i in range(len(points)):
        for j in range(i):
            apart = np.sqrt((points[i, 0] - points[j, 0]) ** 2 + (points[i, 1] - points[j, 1]) ** 2) / reach
            if apart < 1:
                energy += (1 - apart) ** 3 * np.exp(-apart)
    return energy


def eliminated(d, b):
    c = np.zeros_like(d)
    for k in range(1, d.shape[1]):
        pivot = 2 + b[:, k] + c[:, k - 1] ** 2
        c[:, k] = d[:, k] / pivot
    return np.sum(c**2)


def test_a_sweep_over_columns_goes_along_rows():
    args = normal(9, 7), positive(9, 7)
    assert "\n    for k in" not in source(eliminated, *args)
    check(eliminated, *args, backend="cpu", slow=True)


def test_temporaries_shrink_to_windows():
    args = normal(9, 3000), 0.3
    assert "tile_window(" in source(limited, *args)
    check(limited, *args, backend="cpu", step=1e-5, slow=True)


@pytest.mark.parametrize("shape", [(3, 3), (6, 8), (6, 9), (11, 12)])
def test_a_sweep_runs_in_waves(shape):
    args = normal(*shape), normal(*shape, seed=1)
    assert "for wave in" in source(relaxed, *args)
    check(relaxed, *args, backend="cpu", slow=True)


def test_the_tests_of_a_strip_come_before_its_work():
    args = positive(140, 2), 0.4
    assert "for hit in" in source(near_pairs, *args)
    check(near_pairs, *args, backend="cpu", step=1e-6, slow=True)


def stencils(rng):
    """Each temporary is smaller than those that it is made of."""
    lines, margins = ["n, m = x.shape"], {"x": 0, "y": 0}
    for k in range(rng.integers(2, 6)):
        names = rng.choice(list(margins)[-3:], 3)
        margin = max(margins[name] for name in names) + rng.integers(3)
        starts = [rng.integers(margin - margins[name] + 1, size=2) for name in names]
        a, b, c = (f"{x}[{i} : n - {margin - i}, {j} : m - {margin - j}]" for x, (i, j) in zip(names, starts))
        lines.append(f"t{k} = " + rng.choice([f"np.sin({a} * {b}) + {c}", f"np.tanh({a} - {b}) * {c}"]))
        if rng.random() < 0.3:
            lines.append(rng.choice([f"t{k}[1:] += np.cos(t{k}[:-1])", f"t{k}[:, 0] = 1.0", f"t{k}[0] *= 2.0"]))
        margins[f"t{k}"] = margin
    return [*lines, f"return np.sum(t{k}[1:] * t{k}[:-1]) + np.sum(np.cos({rng.choice(list(margins))}))"]


def sweeps(rng):
    ranges = [rng.choice([f"range(2, {n} - 2)", f"range({n} - 3, 1, -1)"]) for n in "nm"]
    a, b, c, d = (f"u[i + {i}, j + {j}]" for i, j in rng.integers(-2, 3, size=(4, 2)))
    update = rng.choice([f"{d} = np.sin({a} + {b}) * y[i, j] + 0.3 * {c}", f"{d} += 0.3 * np.tanh({a} * y[i, 0])"])
    loops = [f"for i in {ranges[0]}:", f"    for j in {ranges[1]}:", f"        {update}", f"        total += {b}**2"]
    return ["n, m = x.shape", "u, total = x.copy(), 0.0", *loops, "return total + np.sum(u * u)"]


def sieves(rng):
    work = ["total += np.sin(r * y[j, 1])", "total = 0.5 * total + r", "u[i, 0] += r * u[j, 0]", "y[j, 0] += r"]
    loops = ["for i in range(n):", "    for j in range(i, n):", "        r = x[i, 0] * x[j, 1] + y[j, 0]"]
    test = ["        count += r", "        if r > 0.2:", *(f"            {line}" for line in rng.choice(work, 2))]
    opening = ["n, y, u = len(x), y.copy(), np.cos(x)", "total = count = 0.0"]
    return [*opening, *loops, *test[rng.integers(2) :], "return total + count + np.sum(u * y)"]


def columns(rng):
    """Some of these steps tie the rows together."""
    steps = [
        "u[:, k] = np.sin(u[:, k - 1] + y[:, k])",
        "w = 3 + np.cos(u[:, k + 1]); u[:, k] /= w; state += w",
        "state = np.tanh(state * u[:, k]) + x[0, k]",
        "total += np.sum(state * u[:, k])",
        "total += y[1, k]",
        "u[:, k] += 0.1 * total",
        "u[:, k] *= np.cos(u[::-1, k - 1])",
        "u[:, k] += 0.5 * u[0, k - 1]",
    ]
    loop = rng.choice(["for k in range(1, m - 1):", "for k in range(m - 2, 0, -1):"])
    body = (f"    {line}" for line in rng.choice(steps, 3, p=[0.2] * 4 + [0.05] * 4))
    opening = ["m, u = x.shape[1], x.copy()", "state, total = y[:, 0].copy(), 0.0"]
    return [*opening, loop, *body, "return total + np.sum(u * u) + np.sum(state**2)"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [stencils, sweeps, sieves, columns])
def test_random_nests(kind, seed, tmp_path, monkeypatch):
    reorder_every_nest(monkeypatch)
    rng, path = np.random.default_rng(seed), tmp_path / "nests.py"
    path.write_text("import numpy as np\ndef f(x, y):\n" + "".join(f"    {line}\n" for line in kind(rng)))
    spec = importlib.util.spec_from_file_location("nests", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    shape = rng.integers(12, 17, size=2) if kind is stencils else rng.integers(4, 12, size=2)
    check(module.f, 0.5 * normal(*shape), 0.5 * normal(*shape, seed=1), step=1e-6, higher=seed % 4 == 0)

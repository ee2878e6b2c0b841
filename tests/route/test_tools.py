"""`check`, `autodiff` and the bridges, for functions that are recorded."""

import copy
import random
from collections import deque
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from checks import BACKEND, assert_same, random_like

import adjoin
from adjoin import Active, AdjoinError, BatchDuplicated, Duplicated, Forward, Reverse, differentiate, shadow

X = np.array([1.0, 2.0, 3.0])
RUNS = []


def boxed(x):
    class Box:  # the tracer takes no class definition
        value = x

    return Box.value


def failure(function, *args):
    with pytest.raises(AdjoinError) as caught:
        differentiate(function, backend=BACKEND).check(*args)
    return str(caught.value)


class Noisy:
    def __call__(self, x):
        print("running")
        RUNS.append(1)
        return np.sum(boxed(x) ** 3) * len(RUNS) * (np.random.normal() + random.random())


def test_a_check_repeats_the_draws_and_leaves_no_trace(capsys):
    RUNS.clear()
    rows = differentiate(Noisy(), backend=BACKEND).check(X).splitlines()[1:]
    assert [row.split()[-1] for row in rows] == ["ok"] * 3
    assert (capsys.readouterr().out, RUNS) == ("running\n", [])


def test_a_check_takes_labelled_arguments_and_results():
    table = differentiate(lambda x: x["u"] * x["v"], backend=BACKEND).check(pd.DataFrame({"u": X[:2], "v": X[1:]}))
    rows = [row for row in table.splitlines()[1:] if not row.endswith(".")]
    assert len(rows) == 4 and all(row.endswith("ok") for row in rows)


def cube(x):
    return x**3


def test_a_check_names_a_wrong_rule():
    adjoin.jvp_rule(cube)(lambda args, value, tangents: 3.1 * args[0] ** 2 * tangents[0])
    assert "Look at the rules of: cube" in failure(lambda x: cube(boxed(x)), 2.0)


def troubled(x, limit):
    harmless = np.where(x > 2, np.sqrt(x - 2), 0.0)
    logs = np.log(limit - boxed(x))
    return np.sum(harmless + logs) + np.sqrt(np.sum(x) - 6)


def test_a_check_finds_where_a_nan_begins():
    assert "NaN first appears in the value of this line\n    logs = " in failure(troubled, X + 1, 3.5)
    assert "an infinity first appears in the reverse sweep of this line\n    return " in failure(
        troubled, np.array([1.0, 1.5, 3.5]), 9.0
    )


@dataclass
class Tank:
    level: np.ndarray
    spare: np.ndarray
    rate: float
    steps: int = 0
    history: list = field(default_factory=list)


def drain(tank, gains, scratch):
    scratch[:] = boxed(tank.level) * gains[0]
    tank.spare[:] = np.sin(scratch) * tank.rate
    tank.level, tank.spare = tank.spare, tank.level
    tank.rate *= gains[1]
    tank.steps += 1
    tank.history.append(tank.level.sum())
    return tank.level @ tank.spare


def autodiff(*args, **options):
    return adjoin.autodiff(*args, backend=BACKEND, **options)


def flat(value):
    return adjoin.flatten(value)[0]


def outcome(tank, gains):
    tank = copy.deepcopy(tank)
    return drain(tank, gains, np.zeros(3)), tank


def slope(tank, along, gains, d_gains):
    """Of the result and of the final tank, by differences."""
    (x, unflatten), d = adjoin.flatten(tank), flat(along)
    up, down = (outcome(unflatten(x + h * d), np.add(gains, h * np.array(d_gains))) for h in (1e-6, -1e-6))
    return (flat(up) - flat(down)) / 2e-6


def test_autodiff_in_both_modes():
    start, gains, rng = Tank(X.copy(), X / 2, 0.7, history=[0.5]), (0.3, 1.5), np.random.default_rng(0)
    along, (value, end) = random_like(start, rng), outcome(start, gains)
    expected = slope(start, along, gains, (1.0, -2.0))

    tank, tangent, scratch = copy.deepcopy(start), copy.deepcopy(along), np.zeros(3)
    level = tank.level
    found = autodiff(Forward, drain, Duplicated(tank, tangent), Duplicated(gains, (1.0, -2.0)), scratch)
    np.testing.assert_allclose([found, *flat(tangent)], expected, atol=1e-7)
    assert_same(tank, end, 1e-14)
    assert tank.spare is level and scratch.tolist() == (0.3 * X).tolist()

    tank, adjoint = copy.deepcopy(start), random_like(start, rng)
    weights = np.array([1.0, *flat(adjoint), 0.0])  # what is appended starts with adjoint zero
    found, (_, d_gains, _) = autodiff(
        Reverse, drain, Duplicated(tank, adjoint), Active(gains), scratch, with_value=True
    )
    assert flat(adjoint) @ flat(along) + np.dot(d_gains, (1.0, -2.0)) == pytest.approx(weights @ expected)
    assert_same((found, tank), (value, end), 1e-14)


def test_autodiff_in_batches_runs_once():
    def square(u):
        RUNS.append(1)
        u *= boxed(u)
        return u.sum()

    for mode in (Forward, Reverse):
        RUNS.clear()
        u, shadows = X.copy(), (np.ones(3), X.copy())
        found = autodiff(mode, square, BatchDuplicated(u, shadows))
        np.testing.assert_allclose(shadows, [2 * X, 2 * X**2] if mode is Forward else [4 * X, 2 * X * (X + 1)])
        assert (found, u.tolist(), RUNS) == ((12.0, 28.0) if mode is Forward else (None,), [1, 4, 9], [1])


def test_autodiff_with_overlapping_read_only_and_whole_arguments():
    def shift(ahead, behind, table, numbers, n):
        ahead[:] = boxed(behind) * table * numbers[0] * n
        return behind.sum()

    u, table, numbers = X.copy(), np.broadcast_to(X[:2], 2), [2, 5]
    d_ahead, d_behind = shadow((u[1:], u[:-1]))
    arguments = Duplicated(u[1:], d_ahead), Duplicated(u[:-1], d_behind), Active(table), Active(numbers), Active(3)
    _, _, d_table, d_numbers, d_n = autodiff(Reverse, shift, *arguments)
    assert (d_behind.tolist(), d_table.tolist(), d_numbers, d_n) == ([7, 0], [6, 0], [3, 0], 2)
    assert u.tolist() == [1, 6, 24] and list(map(type, numbers)) == [int, int]


def test_autodiff_changes_nothing_if_the_function_raises():
    def failing(state):
        state["u"] += boxed(state["u"])
        state["k"] = 0.0
        raise KeyError

    state = {"u": X.copy(), "k": 2.0}
    with pytest.raises(KeyError):
        autodiff(Reverse, failing, Duplicated(state, shadow(state)))
    assert (state["u"].tolist(), state["k"]) == (X.tolist(), 2.0)


def test_what_can_have_no_shadow_is_refused():
    for argument in (deque([1.0]), {"queue": deque([1.0]), "k": 2.0}):
        with pytest.raises(AdjoinError, match="deque, which can have no shadow"):
            autodiff(Reverse, lambda x: x["queue"][0], Active(argument))


def test_jax():
    jax = pytest.importorskip("jax")
    bridged = adjoin.to_jax(lambda x: np.sum(boxed(x) ** 3), backend=BACKEND)
    np.testing.assert_allclose(jax.jit(jax.grad(bridged))(jax.numpy.asarray(X)), 3 * X**2)


def test_torch():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    assert torch.autograd.gradcheck(adjoin.to_torch(lambda x: np.sin(boxed(x)), backend=BACKEND), (x,))

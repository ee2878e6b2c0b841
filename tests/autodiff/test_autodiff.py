import copy
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from checks import BACKEND, flat, mapped, normal, positive, random_like

import adjoin
from adjoin import Active, AdjoinError, Const, Duplicated, Forward, Reverse, shadow


def autodiff(*args, **options):
    return adjoin.autodiff(*args, **{"backend": BACKEND} | options)


def test_active_integer_is_real_and_const_gives_none():
    assert autodiff(Reverse, lambda a, c: a * math.sqrt(c), Active(2), 3, backend="cpu") == (math.sqrt(3), None)


def test_gradient_is_added_to_the_shadow():
    x, dx = np.array([1.0, 2.0]), np.array([10.0, 10.0])
    assert autodiff(Reverse, lambda x: x @ x + 1, Duplicated(x, dx), with_value=True, backend="cpu") == (6.0, (None,))
    assert dx.tolist() == [12.0, 14.0]


def appends(x, y):
    x.append(y)
    return x[0] * x[1]


def test_active_scalar_is_appended_to_a_duplicated_list():
    x, dx = [2.5], [0.0]
    assert autodiff(Reverse, appends, Duplicated(x, dx), Active(2.0), backend="cpu") == (None, 2.5)
    assert (x, dx) == ([2.5, 2.0], [2.0])


def test_forward_mode_appends_to_the_shadow_too():
    x, dx = [2.5], [1.0]
    assert autodiff(Forward, appends, Duplicated(x, dx), Duplicated(2.0, 10.0)) == 27.0
    assert (x, dx) == ([2.5, 2.0], [1.0, 10.0])


def square_into(out, x):
    out[:] = x * x


def test_an_overwritten_outputs_shadow_is_used_up():
    x, dx, out, d_out = np.array([1.0, 2.0]), np.zeros(2), np.zeros(2), np.array([1.0, 3.0])
    autodiff(Reverse, square_into, Duplicated(out, d_out), Duplicated(x, dx))
    assert (out.tolist(), dx.tolist(), d_out.tolist()) == ([1.0, 4.0], [2.0, 12.0], [0.0, 0.0])


def test_const_scratch_space_gets_a_hidden_shadow():
    def through(x, scratch):
        square_into(scratch, x)
        return scratch.sum()

    x, dx, scratch = np.array([1.0, 2.0]), np.zeros(2), np.zeros(2)
    autodiff(Reverse, through, Duplicated(x, dx), Const(scratch))
    assert (dx.tolist(), scratch.tolist()) == ([2.0, 4.0], [1.0, 4.0])


def test_array_result_needs_a_seed_and_nothing_changes_without_one():
    def doubled(x):
        x *= 2.0
        return x

    x, dx = np.ones(2), np.zeros(2)
    with pytest.raises(AdjoinError, match="seed"):
        autodiff(Reverse, doubled, Duplicated(x, dx))
    assert x.tolist() == [1.0, 1.0]
    autodiff(Reverse, doubled, Duplicated(x, dx), seed=np.array([1.0, 2.0]))
    assert dx.tolist() == [2.0, 4.0]


class Pair(NamedTuple):
    scale: float
    values: np.ndarray
    count: int


def test_active_structure_gives_a_gradient_like_it():
    (gradient,) = autodiff(Reverse, lambda p: p.scale * p.values.sum() * p.count, Active(Pair(2.0, np.ones(2), 3)))
    assert (type(gradient), gradient.scale, gradient.values.tolist(), gradient.count) == (Pair, 6.0, [6.0, 6.0], None)


@dataclass
class Grid:
    depth: np.ndarray
    dx: float
    halo: int = 1


@dataclass
class Prognostic:
    u: np.ndarray
    eta: np.ndarray


@dataclass
class Work:
    flux: np.ndarray
    h: np.ndarray
    slope: np.ndarray


@dataclass
class Ocean:
    grid: Grid
    now: Prognostic
    before: Prognostic
    work: Work
    time: float = 0.0
    steps: int = 0
    name: str = "basin"
    energy: list = field(default_factory=list)


def thickness(ocean):
    ocean.work.h[:] = ocean.grid.depth + ocean.now.eta


def fluxes(ocean):
    work, u = ocean.work, ocean.now.u
    for i in range(ocean.grid.halo, len(u) - 1):
        work.flux[i] = 0.5 * (work.h[i - 1] + work.h[i]) * u[i]
    work.slope[1:-1] = (ocean.now.eta[1:] - ocean.now.eta[:-1]) / ocean.grid.dx


def step(ocean, dt):
    thickness(ocean)
    fluxes(ocean)
    ocean.before.eta[:] = ocean.now.eta - dt * (ocean.work.flux[1:] - ocean.work.flux[:-1]) / ocean.grid.dx
    ocean.before.u[:] = ocean.now.u - dt * ocean.work.slope
    ocean.now, ocean.before = ocean.before, ocean.now
    ocean.time += dt
    ocean.steps += 1
    ocean.energy.append(np.sum(ocean.now.eta**2))


def integrate(ocean, dt, count):
    for _ in range(count):
        step(ocean, dt)


def pasted(ocean, dt, count):
    for _ in range(count):
        h = ocean.work.h
        h[:] = ocean.grid.depth + ocean.now.eta
        ocean.work.flux[1:-1] = 0.5 * (h[:-1] + h[1:]) * ocean.now.u[1:-1]
        ocean.work.slope[1:-1] = (ocean.now.eta[1:] - ocean.now.eta[:-1]) / ocean.grid.dx
        ocean.before.eta[:] = ocean.now.eta - dt * (ocean.work.flux[1:] - ocean.work.flux[:-1]) / ocean.grid.dx
        ocean.before.u[:] = ocean.now.u - dt * ocean.work.slope
        ocean.now, ocean.before = ocean.before, ocean.now
        ocean.time += dt
        ocean.steps += 1
        ocean.energy.append(np.sum(ocean.now.eta**2))


def small_ocean():
    now, before = Prognostic(normal(6), normal(5)), Prognostic(np.zeros(6), np.zeros(5))
    return Ocean(Grid(2 + positive(5), 1.5), now, before, Work(np.zeros(6), np.zeros(5), np.zeros(6)))


def final_slope(model, direction, h=1e-6):
    ends = []
    for sign in (1, -1):
        steps = iter(flat_leaves(direction))
        moved = mapped(lambda x: x + sign * h * next(steps), copy.deepcopy(model))
        integrate(moved, 0.1, 3)
        ends.append(moved)
    return (flat(ends[0], ends[0]) - flat(ends[1], ends[1])) / (2 * h)


def flat_leaves(value):
    found = []
    mapped(found.append, value)
    return found


@pytest.mark.parametrize(("function", "backend"), [(integrate, "cpu"), (pasted, BACKEND)])
def test_three_steps_of_a_structure_of_structures(function, backend):
    rng, plain = np.random.default_rng(0), small_ocean()
    direction = random_like(plain, rng)
    slope = final_slope(plain, direction)
    integrate(plain, 0.1, 3)

    model, tangent = small_ocean(), copy.deepcopy(direction)
    assert autodiff(Forward, function, Duplicated(model, tangent), 0.1, 3, backend=backend) is None
    np.testing.assert_allclose(flat(model, plain), flat(plain, plain), atol=1e-12)
    np.testing.assert_allclose(flat(tangent, plain), slope, atol=1e-7)

    model, adjoint = small_ocean(), random_like(small_ocean(), rng)
    weights = np.concatenate([flat(adjoint, adjoint), np.zeros(6)])  # the three new energies
    autodiff(Reverse, function, Duplicated(model, adjoint), 0.1, 3, backend=backend)
    np.testing.assert_allclose(flat(model, plain), flat(plain, plain), atol=1e-12)
    assert (model.steps, model.name, adjoint.energy) == (3, "basin", [])
    assert flat(adjoint, direction) @ flat(direction, direction) == pytest.approx(weights @ slope, abs=1e-6)


def test_fields_that_trade_places_keep_their_identity():
    model = small_ocean()
    now, eta = model.now, model.before.eta
    autodiff(Reverse, step, Duplicated(model, shadow(model)), 0.1)
    assert model.before is now and model.now.eta is eta and eta.any()


def test_shadow_mirrors_aliasing_and_keeps_other_leaves():
    x = normal(5)
    d = shadow({"x": x, "same": x, "tail": x[2:], "n": 3, "mask": x > 0, "s": np.float32(2)})
    d["x"][3] = 7.0
    assert d["same"] is d["x"] and d["tail"].tolist() == [0.0, 7.0, 0.0]
    assert d["n"] == 3 and d["mask"].dtype == bool and type(d["s"]) is np.float32 and d["s"] == 0


def scale_tail(tail, x):
    tail *= x[0]
    return np.sum(x * x)


def test_overlapping_arguments_with_shadows_that_overlap_alike():
    x, dx = np.array([2.0, 3.0, 4.0]), np.zeros(3)
    value, _ = autodiff(Reverse, scale_tail, Duplicated(x[1:], dx[1:]), Duplicated(x, dx), with_value=True)
    assert (value, x.tolist(), dx.tolist()) == (104.0, [2.0, 6.0, 8.0], [104.0, 24.0, 32.0])


def test_one_array_passed_twice():
    x, dx = np.array([2.0, 3.0]), np.zeros(2)
    autodiff(Reverse, lambda a, b: a @ b, Duplicated(x, dx), Duplicated(x, dx))
    assert dx.tolist() == [4.0, 6.0]


X, Y = np.ones(3), np.ones(3)
BAD_SHADOWS = {
    "shape": ([Duplicated(X, np.zeros(2)), Y], "shape"),
    "float type": ([Duplicated(X, np.zeros(3, np.float32)), Y], "one type"),
    "structure": ([Duplicated({"a": X}, {"b": np.zeros(3)}), Y], "dict"),
    "the primal itself": ([Duplicated(X, X), Y], "shares memory"),
    "a view of another primal": ([Duplicated(X, Y[::-1]), Y], "shares memory"),
    "same primal": ([Duplicated(X, np.zeros(3)), Duplicated(X, np.zeros(3))], "not one and the same"),
    "overlapping primals": ([Duplicated(X[1:], np.zeros(2)), Duplicated(X, np.zeros(3))], "overlap alike"),
    "overlap with a Const": ([Duplicated(X[1:], np.zeros(2)), X], "overlap alike"),
    "one shadow for two": ([Duplicated(X, (Z := np.zeros(3))), Duplicated(Y, Z)], "those arguments do not"),
    "bare float": ([Duplicated(2.0, 0.0), Y], "Active"),
    "float in a tuple": ([Duplicated((2.0, X), (0.0, np.zeros(3))), Y], "Active"),
}


@pytest.mark.parametrize("name", BAD_SHADOWS)
def test_bad_shadow_is_refused_before_anything_runs(name, capsys):
    args, message = BAD_SHADOWS[name]
    with pytest.raises(AdjoinError, match=message):
        autodiff(Reverse, lambda a, b: print("ran"), *args)
    assert capsys.readouterr().out == ""

"""`memory=`: the same derivatives from a bounded tape."""

import math
import re
import types
from dataclasses import dataclass

import heat2d
import numpy as np
import psutil
import pytest
from checks import BACKEND, check, flat, normal
from click.testing import CliRunner
from numpy.testing import assert_allclose

from adjoin import AdjoinError, Duplicated, Reverse, autodiff, differentiate
from adjoin.cli import main
from adjoin.runtime import schedules, tape
from adjoin.runtime.errors import size_text

X = normal(6)


@dataclass
class Model:
    u: np.ndarray
    old: np.ndarray
    time: float


def leapfrog(x, rate, steps):
    """Three buffers rotate, a field is carried, and what the loop reads is overwritten after it."""
    model, new, forcing, energy = Model(x.copy(), 0.9 * x, 0.0), np.zeros_like(x), np.cos(x), 0.0
    for step in range(steps):
        for i in range(len(x)):
            new[i] = model.old[i] + rate * (np.sin(model.u[i - 1]) if model.u[i] > 0 else forcing[i] * model.time)
        model.old, model.u, new = model.u, new, model.old
        model.time += rate / (1 + step)
        energy += new[0] ** 2
    forcing[:] = model.u
    return energy + forcing @ model.old


def until(x, rate, steps):
    scale = 1.0
    for value in x:  # its stack is read after that of the segments
        scale = np.sin(scale * value) if value > 0 else scale + 1
    while scale < steps / 10:
        x = np.tanh(np.roll(x, 1) + rate) * 1.1
        scale += 0.1 + 0.01 * x[0] ** 2
    return scale * np.sum(x)


def backward(x, rate, steps):
    if steps > 0:
        for step in reversed(range(2, steps)):
            x[step % len(x)] = np.sin(x[0] * rate + x[-1])
    return x @ x


def shots(x, rate, steps):
    """The loop to cut is the inner one, and what it only writes is no part of its state."""
    misfit = 0.0
    for shot in range(2):
        u, history = x * (1 + shot), np.empty(steps)
        for step in range(steps):
            u += rate * np.sin(u[::-1])
            history[step] = u[shot]
        misfit += history @ history
    return misfit


def logged(x, rate, steps):
    energies = [(0, x[0])]
    for step in range(steps):
        x = x + rate * np.cos(x[::-1])
        energies.append((step, x @ x))
        if x[1] > 0.5:
            energies.append((1, x[2]))
    return sum(np.sin(step * energy) for step, energy in energies) / len(energies) + energies[0][1]


def shifted(x, rate, steps):
    """Each step makes a new array, and the older ones move down."""
    older, old, count = x, 0.9 * x, 0
    while count < steps:
        older, old, x = old, x, old + rate * np.sin(x * older)
        count += 1
    for _ in range(steps):
        old, x = x, old - rate * np.cos(x)
    return x @ old + older[0]


@pytest.fixture
def schedules_made(monkeypatch):
    made = []
    monkeypatch.setattr(schedules, "revolve", lambda *args, real=schedules.revolve: made.append(args) or real(*args))
    return made


def assert_same(got, want):
    assert_allclose(flat(got, want), flat(want, want), rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("function", [leapfrog, until, backward, shots, logged, shifted])
def test_every_bound_gives_the_same_gradient(function, schedules_made):
    plain = differentiate(function, (0, 1), backend=BACKEND)
    for memory in (8000 if function is logged else 3000, "1MB"):
        f = differentiate(function, (0, 1), backend=BACKEND, memory=memory)
        for steps in (0, 1, 100):
            assert_same(f.value_and_grad(X, 0.1, steps), plain.value_and_grad(X, 0.1, steps))
    assert schedules_made


def test_shifted_arrays():
    def sometimes(x):
        old = x
        for step in range(len(x)):
            older, old = old, x
            if step % 2:
                x = x * older + 1
        return x @ old

    check(shifted, X, 0.1, 4)
    check(sometimes, X)


def test_a_pullback_of_shots():
    plain, f = (differentiate(shots, (0, 1), backend=BACKEND, memory=memory) for memory in (None, 2500))
    assert_same(f.vjp(X, 0.1, 50)[1](1.0), plain.grad(X, 0.1, 50))


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_a_pullback_runs_again_and_hvp_works(backend):
    plain, f = (differentiate(until, (0, 1), backend=b, memory=m) for b, m in (("python", None), (backend, 3000)))
    pullback = f.vjp(X, 0.1, 30)[1]
    for _ in range(2):
        assert_same(pullback(1.0), plain.grad(X, 0.1, 30))
    if backend == "cpu":
        assert_same(f.hvp((X, 0.1, 30), (X, 1.0)), plain.hvp((X, 0.1, 30), (X, 1.0)))


def test_prints_are_not_repeated(capsys):
    def noisy(x):
        for step in range(len(x) * 5):
            print(step)
            x = np.sin(x)
        return x[0]

    differentiate(noisy, backend=BACKEND, memory=500).grad(X)
    assert capsys.readouterr().out.split() == list(map(str, range(30)))


def drifting(x, rng):
    x = x * rng.uniform()
    while x @ x < 30:
        x = x + 0.02 * np.tanh(x) * rng.uniform(size=len(x)) + 0.01 * np.random.normal()
    for _ in range(20):
        x = np.sin(x) + rng.normal()
    return x @ x


@pytest.mark.filterwarnings("ignore:.*runs in the interpreter")
@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_draws_are_not_repeated(backend):
    def run(function):
        np.random.seed(1)
        return function(X, rng := np.random.default_rng(0)), rng.normal(), np.random.normal()

    plain, f = differentiate(drifting, backend="python"), differentiate(drifting, backend=backend, memory="30kB")
    assert f.source("grad", X, np.random.default_rng(0)).count("schedules.begin") == 2
    assert_same(run(f.grad), run(plain.grad))
    assert run(f.grad)[1:] == run(drifting)[1:]


@pytest.mark.parametrize(("slots", "period"), [(2, 1), (4, 3), (10, 2)])
def test_the_online_schedule_keeps_its_states_evenly_spread(slots, period):
    held, step = {}, period
    while step < 2000:
        slot, following = schedules.online(step, slots, period)
        held[slot], step = step, following
        gaps = np.diff([0, *sorted(held.values())])
        assert 0 <= slot < slots and gaps.max() <= 2 * gaps.min() and not (gaps % period).any()


def test_an_emitted_file_is_checkpointed():
    command = ["emit", f"{__file__}:leapfrog", "--example", "X, 0.1, 5", "--backend", "python", "--memory", "2.5kB"]
    exec(text := CliRunner().invoke(main, command).stdout, module := {})
    assert "schedules.begin" in text and "--memory 2.5kB" in text.replace("\n# ", " ")
    assert_same(module["leapfrog_grad"](X[1:], 0.1, 60), differentiate(leapfrog, backend="python").grad(X[1:], 0.1, 60))


def test_explain_foresees_the_tape_and_the_recomputation(monkeypatch):
    inputs = heat2d.inputs(np.random.default_rng(0), 1e-4) | {"nsteps": 60}
    f, sizes, steps = differentiate(heat2d.objective, heat2d.WRT, backend=BACKEND, memory="12kB"), [], [60]
    text = f.explain(**inputs)

    def counting(measured, real=schedules.following):
        kind, first, last = action = real(measured)
        steps.append((last - first) * (kind >= schedules.ADVANCE))
        return action

    monkeypatch.setattr(schedules, "following", counting)
    monkeypatch.setattr(tape.Tape, "check", lambda self: sizes.append(self.size()))
    differentiate(heat2d.objective, heat2d.WRT, backend=BACKEND).grad(**inputs)
    f.grad(**inputs)
    assert f"whole tape takes up to {size_text(sizes[0])[1:-1]}." in text
    assert sum(steps) > 150 and f"Recomputation factor {sum(steps) / 60:.2f}." in text
    assert "depends on the data" in differentiate(until, memory="1MB").explain(X, 0.1, 30)


def test_a_small_bound_is_refused_with_the_least_that_would_do():
    inputs = heat2d.inputs(np.random.default_rng(0), 1e-4) | {"nsteps": 9}

    def gradient(memory):
        return differentiate(heat2d.objective, heat2d.WRT, backend=BACKEND, memory=memory).grad(**inputs)

    with pytest.raises(AdjoinError, match=r"heat2d.py:\d+: memory=\"100B\" is too small") as caught:
        gradient(100)
    least = int(re.search(r'needs "(\d+)B"', str(caught.value))[1])
    assert_same(gradient(least), gradient(None))
    with pytest.raises(AdjoinError, match="too small"):
        gradient(least - 1)


@pytest.mark.parametrize("state", [0, 1, 8])
@pytest.mark.parametrize("period", [1, 2])
def test_a_plan_reverses_every_step_under_each_bound_that_it_accepts(state, period):
    def reversed_steps(memory):
        schedules.begin("model.py:1", memory, period, 7, state, 0)
        measured, steps = 0, []
        while (action := schedules.following(measured))[0] != schedules.DONE:
            kind, first, last = action
            measured = 8 * (last - first) * (kind >= schedules.MEASURE)
            steps += reversed(range(first, last)) if kind == schedules.REVERSE else []
        return steps

    least = 3 * state + 8 * period
    with pytest.raises(AdjoinError, match=f'needs "{least}B"'):
        reversed_steps(least - 1)
    for memory in range(least, 200):
        assert reversed_steps(memory) == [6, 5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize("memory", ["much", "-1GB", 0, True])
def test_bad_bounds(memory):
    with pytest.raises(AdjoinError, match="memory must be"):
        differentiate(np.sin, memory=memory)


@pytest.mark.parametrize("noisy", [False, True])
def test_a_tape_that_would_not_fit_brings_in_checkpoints(noisy, monkeypatch, schedules_made):
    def damped(x, steps):
        x = x * (np.random.rand() if noisy is True else 1.0)
        for _ in range(steps):
            x = x - 1e-3 * np.sin(x)
        return x @ x

    f = differentiate(damped, backend="python")
    np.random.seed(0)
    want = f.grad(X, 300)
    np.random.seed(0)
    monkeypatch.setattr(tape, "SMALL", 0)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=8000))
    assert_same(f.grad(X, 300), want)
    assert schedules_made


def test_a_shot_that_would_not_fit_brings_in_checkpoints(monkeypatch, schedules_made):
    monkeypatch.setattr(tape, "SMALL", 0)
    f = differentiate(lambda *args: shots(*args), backend="python")
    want = f.grad(X, 0.1, 300)
    assert "takes up to 15kB" in f.explain(X, 0.1, 300)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=8000))
    assert_same(f.grad(X, 0.1, 300), want)
    assert schedules_made


def test_autodiff_takes_a_bound():
    def integrate(model, steps):
        for _ in range(steps):
            model.u, model.old = model.old + 0.1 * np.sin(model.u), model.u

    shadows = [Model(X[::-1].copy(), np.ones(6), 0.0) for _ in range(2)]
    for d_model, memory in zip(shadows, (None, 1500)):
        autodiff(
            Reverse, integrate, Duplicated(Model(X.copy(), X / 2, 0.0), d_model), 60, memory=memory, backend=BACKEND
        )
    assert_same(*shadows)


@pytest.mark.parametrize(("count", "slots"), [(1, 1), (7, 1), (10, 3), (56, 3), (100, 5), (20, 20)])
def test_the_schedule_is_complete_and_optimal(count, slots):
    held, here, reversed_, advances = {0: 0}, None, [], 0
    for kind, first, last in schedules.revolve(count, slots):
        if kind == schedules.SAVE:
            held[first] = here
        elif kind == schedules.RESTORE:
            here = held[first]
        else:
            assert here == first
            here, advances = last, advances + (last - first) * (kind == schedules.ADVANCE)
            reversed_ += [first] * (kind == schedules.REVERSE)
    repeats = next(r for r in range(count + 1) if math.comb(slots + r, r) >= count)
    assert reversed_ == list(range(count))[::-1] and len(held) <= slots
    assert advances == repeats * count - math.comb(slots + repeats, slots + 1)

"""`memory=` for loops that keep lists or rebind their arrays, and what is said of those that cannot be cut."""

import re

import numpy as np
import pytest
from checks import BACKEND, flat, normal
from numpy.testing import assert_allclose

from adjoin import AdjoinError, differentiate
from adjoin.runtime import tape

X = normal(20)
STEPS = 150  # the whole tape has at least 24 kB


def copied_frames(u, rate, steps):
    frames = []
    for step in range(steps):
        u = u + rate * np.sin(np.roll(u, 1) - u)
        if step % 50 == 0:
            frames.append(u.copy())
    for frame in frames:
        frame *= u
    return np.sum(np.sin(np.array(frames))) + u @ u if frames else u[0]


def shared_frames(u, rate, steps):
    frames, time = [(0.0, u)], 0.0
    while time < steps:
        old, u = u, u + rate * np.cos(u[::-1])
        time += 1 + 0.01 * rate
        if int(time) % 70 == 1:
            frames.append((time, old))
            frames.append((rate, u[::-1]))
    return sum(np.sin(t) * frame @ u for t, frame in frames)


def complex_frames(u, rate, steps):
    z, frames = u * (1 + 0.5j), []
    for step in range(steps // 2):
        z = z * np.exp(1j * rate * z.real)
        if step % 40 == 0:
            frames.append(z)
    return sum(np.sum(frame * (2 - 1j)).imag for frame in frames) + z[0].real


def early_exit(u, rate, steps):
    history = [rate, u[0]]
    for step in range(10**12):
        if step >= steps:
            break
        u = np.sin(u) + rate * u
        history.append(u[5])
    return sum(np.cos(x) for x in history)


def converging(u, rate, steps):
    """The steps read the list, and an inner loop appends to it."""
    errors = [u[0]]
    while len(errors) < steps / 2:
        for k in range(len(errors) % 2 + 1):
            u = np.sin(u) + rate * errors[-1]
            errors.append(u[k] * errors[0])
    return errors[-1] + errors[len(errors) // 2]


def rebound_or_changed(u, rate, steps):
    v = u * 2
    for step in range(steps):
        if step % 3 == 0:
            u = np.sin(u) + rate * v
        else:
            u[1:] *= np.cos(rate * u[:-1])
        if step % 7 == 0:
            v = np.cos(u)
        v[0] += rate
    return u @ v


def assigned_inside(u, rate, steps):
    for _ in range(steps + 1):
        slope = np.cos(u[::-1])
        u = u + rate * slope
    return slope @ u


def forced(u, rate, steps):
    forcing = []
    for k in range(steps // 50 + 1):
        forcing.append(np.full(len(u), 0.1 * k))
    for step in range(steps):
        u[:] = np.sin(u) + rate * forcing[step // 50]
    return u @ u


def shots_with_frames(u, rate, steps):
    total = 0.0
    for shot in range(steps // 100 + 1):
        v, frames = u * (1 + shot), [u]
        for step in range(steps):
            v = v + rate * np.sin(v[::-1])
            if step % 100 == 1:
                frames.append(v)
        total += frames[-1] @ v
    return total


def returns_its_frames(u, rate, steps):
    frames, step = [u.copy()], 0
    while True:
        u[1:] += rate * np.sin(u[:-1] - 0.1 * frames[-1][1:])
        step += 1
        if step % 60 == 0:
            frames.append(u.copy())
        if step >= steps:
            return np.sum(np.stack(frames) ** 2) + u[-1]


def frames_of_many_steps(u, rate, steps):
    frames = []
    for _ in range(steps // 100 + 1):
        for _ in range(steps):
            u = np.sin(u) + rate
        frames.append(u)
    return np.sum(np.array(frames) ** 2)


def later_steps_keep_more(u, rate, steps):
    for step in range(steps):
        u[0] = np.sin(u[0]) + rate
        for _ in range(3 * (step > steps // 2)):
            u[:] = np.sin(u + u[0])
    return u @ u


def assert_same(got, want):
    assert_allclose(flat(got, want), flat(want, want), rtol=1e-9, atol=1e-13)


def bounded(function, memory, backend=BACKEND):
    return differentiate(function, (0, 1), backend=backend, memory=memory)


LOOPS = [copied_frames, shared_frames, complex_frames, early_exit, converging, rebound_or_changed, assigned_inside]


@pytest.mark.parametrize(
    "function", [*LOOPS, forced, shots_with_frames, returns_its_frames, frames_of_many_steps, later_steps_keep_more]
)
def test_a_loop_is_checkpointed(function):
    f, plain = bounded(function, "12kB"), bounded(function, None)
    for steps in (0, 1, STEPS):
        assert_same(f.value_and_grad(X, 0.1, steps), plain.value_and_grad(X, 0.1, steps))
    h = 1e-7
    slope = (function(X.copy(), 0.1 + h, 60) - function(X.copy(), 0.1 - h, 60)) / (2 * h)
    assert f.grad(X, 0.1, 60)[1] == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize(
    ("function", "backend"), [(copied_frames, "cpu"), (shared_frames, BACKEND), (converging, BACKEND)]
)
def test_a_pullback_runs_again(function, backend):
    pullback = bounded(function, "12kB", backend).vjp(X, 0.1, STEPS)[1]
    for _ in range(2):
        assert_same(pullback(1.0), bounded(function, None).grad(X, 0.1, STEPS))


def test_second_derivatives_pass_through_frames():
    found = [bounded(returns_its_frames, memory).hvp((X, 0.1, 70), (X, 1.0)) for memory in ("20kB", None)]
    assert_same(*found)


def growing(u, rate, steps):
    for _ in range(steps):
        u = np.append(np.sin(u), rate)
    return u @ u


def changes_its_frames(u, rate, steps):
    frames = []
    for step in range(steps):
        u = np.sin(u) + rate
        frames.append(u)
        u[0] *= step
    return frames[0] @ frames[-1]


def steps_from_its_frames(u, rate, steps):
    frames = [u]
    for _ in range(steps):
        frames.append(np.sin(frames[-1]) + rate)
    frames[1][0] = rate
    return frames[-1] @ frames[1]


def known_by_two_names(u, rate, steps):
    first = u
    for step in range(steps):
        if step % 3 == 2:
            u = np.sin(u) + rate
        u *= np.cos(u)
    return first @ u


@pytest.mark.parametrize(
    ("function", "line", "reason"),
    [
        (growing, 1, "size of u"),
        (changes_its_frames, 2, "changed"),
        (steps_from_its_frames, 2, "from a list"),
        (known_by_two_names, 2, "other names"),
    ],
)
def test_a_loop_that_is_not_checkpointed_is_named(function, line, reason):
    said = rf"lists.py:{function.__code__.co_firstlineno + line} is not checkpointed, since .*{reason}"
    f = bounded(function, "2kB")
    assert re.search(said, f.explain(X, 0.1, 30))
    with pytest.raises(AdjoinError, match=said) as caught:
        f.grad(X, 0.1, 30)
    assert_same(bounded(function, asked_for(caught)).grad(X, 0.1, 30), bounded(function, None).grad(X, 0.1, 30))


def asked_for(caught):
    return re.search(r'needs "(\w+)"', str(caught.value))[1]


def two_loops(u, rate, steps):
    """The one that is reversed last needs most, and only in its last steps."""
    step = 0
    while step < steps:
        step += 1
        for _ in range(1 + 10 * (step > steps - 2)):
            u[:] = np.sin(u) + rate
    for _ in range(steps):
        rate = np.sin(rate * u[0])
    return rate + u @ u


def test_the_bound_that_a_refusal_asks_for_is_enough_and_is_kept(monkeypatch):
    with pytest.raises(AdjoinError, match="too small") as caught:
        bounded(two_loops, 20).grad(X, 0.1, 40)
    sizes, release = [], tape.Tape.release
    monkeypatch.setattr(tape.Tape, "release", lambda self: sizes.append(self.size()) or release(self))
    f = bounded(two_loops, asked := asked_for(caught))
    assert_same(f.grad(X, 0.1, 40), bounded(two_loops, None).grad(X, 0.1, 40))
    assert max(sizes) <= int(asked.removesuffix("B")) < 10_000


def test_the_bound_that_a_pullback_asks_for_is_enough():
    with pytest.raises(AdjoinError, match="too small") as caught:
        bounded(copied_frames, 20).vjp(X, 0.1, 20)[1](1.0)
    found = bounded(copied_frames, asked_for(caught)).vjp(X, 0.1, 20)[1](1.0)
    assert_same(found, bounded(copied_frames, None).grad(X, 0.1, 20))


def substeps(u, rate, steps):
    for step in range(steps):
        for _ in range(step % 4 + step * step // 500):
            u[:] = np.sin(u) + rate
    return u @ u


def every_frame(u, rate, steps):
    frames = []
    for step in range(steps):
        frames.append(u * step)
    return rate * np.sum(frames[-1])


@pytest.mark.parametrize("function", [substeps, every_frame, copied_frames, later_steps_keep_more, early_exit])
def test_explain_does_not_understate_the_tape(function, monkeypatch):
    sizes, f = [], bounded(function, None)
    monkeypatch.setattr(tape.Tape, "check", lambda self: sizes.append(self.size()))
    f.grad(X, 0.1, 41)
    stated = re.search(r"takes (?:up to (\d+)(k?)B|an amount that depends on the data)", f.explain(X, 0.1, 41))
    assert stated[1] or function is not substeps
    assert stated[1] is None or int(stated[1]) * (1000 if stated[2] else 1) >= sizes[0]

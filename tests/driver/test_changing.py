"""Integers, strings, slices and ranges that keep changing do not have each value compiled."""

import dataclasses
import math
import os
import types

import numpy as np
import pytest

from adjoin import AdjoinError, differentiate
from adjoin.compiler.driver import dispatch, generate

X = np.linspace(0.5, 2.0, 40)
WEIGHTS = {f"k{i}": float(i) for i in range(8)}


@pytest.fixture(autouse=True)
def drafts(monkeypatch):
    """One entry for each run of the compiler."""
    dispatch._changes.clear()
    found, blueprint = [], generate.blueprint
    monkeypatch.setattr(generate, "blueprint", lambda *args: found.append(args) or blueprint(*args))
    return found


def agree(derivative, *rest):
    """All of these functions are homogeneous of degree two in `x`."""
    value, gradient = derivative.value_and_grad(X, *rest)
    assert value == pytest.approx(derivative.__wrapped__(X, *rest))
    assert gradient @ X == pytest.approx(2 * value)


def batch(i):
    return slice(3 * i, 3 * i + 2 + i % 2)


def name(i):
    return "double" if i % 3 == 2 else f"run {i}"


VARYING = {
    "counter": (lambda x, v: np.sum(x * x) / (1 + v), int),
    "numpy counter": (lambda x, v: np.sum(x * x) * 0.9**v, np.int32),
    "schedule": (lambda x, v: np.sum(x * x) * (0.5 if v % 4 == 3 else 1.0), int),
    "index": (lambda x, v: x[v] ** 2 + np.sum(x[:v] ** 2), int),
    "steps": (lambda x, v: sum(x[k] * x[k + 1] for k in range(v + 1)), int),
    "in a tuple": (lambda x, v: x[v[0]] * x[v[1]], lambda i: (i, -i)),
    "in a list": (lambda x, v: x[v[0]] * x[v[1]], lambda i: [i, 3]),
    "slice": (lambda x, v: np.sum(x[v] * x[v]), batch),
    "open slice": (lambda x, v: np.sum(x[v] ** 2), lambda i: slice(-i - 1, None, -2)),
    "range": (lambda x, v: sum(x[k] ** 2 for k in v) / len(v), lambda i: range(i, 2 * i + 3, 2)),
    "huge": (lambda x, v: x[v % 7] ** 2, lambda i: 2**70 + i),
    "compared": (lambda x, v: np.sum(x * x) * (2 if v == "double" else 1), name),
    "among": (lambda x, v: np.sum(x * x) * (2 if v and v in ("double", "twice") else 1), name),
    "measured": (lambda x, v: np.sum(x * x) * len(v), lambda i: "a" * i),
    "searched": (lambda x, v: np.sum(x * x) * (2 if "5" in v else 1), name),
    "method": (lambda x, v: np.sum(x * x) * (2 if v.endswith("5") else 1), name),
}
CONSTANT = {
    "step": (lambda x, v: np.sum(x[::v] ** 2), lambda i: 4 - i or 7),
    "key": (lambda x, v: WEIGHTS[v] * np.sum(x * x), lambda i: f"k{i}"),
    "made key": (lambda x, v: WEIGHTS[v.lower()] * np.sum(x * x), lambda i: f"K{i}"),
    "huge factor": (lambda x, v: x[0] * v * x[1], lambda i: 2**70 * i),
    "key after a call": (lambda x, v: len(os.path.basename(v)) * WEIGHTS[v] * x[0] ** 2, lambda i: f"k{i}"),
    "repeats": (lambda x, v: sum((x[0] * x[1],) * (v + 1)), int),
    "overflow": (lambda x, v: np.sum(x * x) * (10**v % 7), lambda i: 4 * i),
    "negative power": (lambda x, v: np.sum(x * x) * 2**v, lambda i: 3 - i),
    "factorial": (lambda x, v: np.sum(x * x) / math.factorial(v), lambda i: 4 * i),
}


def sweep(function, make, captured, count):
    held = types.SimpleNamespace()
    derivative = differentiate((lambda x: function(x, held.value)) if captured else function, backend="python")
    for i in range(count):
        held.value = make(i)
        agree(derivative, *[] if captured else [held.value])


@pytest.mark.parametrize("captured", [True, False])
@pytest.mark.parametrize("kind", VARYING)
def test_what_keeps_changing_is_left_to_run_time(kind, captured, drafts):
    sweep(*VARYING[kind], captured, 12)
    assert len(drafts) <= 5


@pytest.mark.parametrize("kind", CONSTANT)
def test_what_is_needed_as_a_constant_stays_one(kind):
    sweep(*CONSTANT[kind], True, 8)


def test_a_counter_is_left_to_run_time_beside_a_key_that_cannot_be(drafts):
    state = types.SimpleNamespace()
    derivative = differentiate(lambda x: WEIGHTS[state.key] * np.sum(x * x) / state.step, backend="python")
    for state.step in range(1, 40):
        state.key = f"k{state.step % 4}"
        drafts.clear()
        agree(derivative)
    assert not drafts


def test_a_compiled_counter_and_label_are_printed_as_they_change(drafts, capsys):
    step, label = 0, ""

    @differentiate
    def loss(x):
        print(f"{label}: {step}")
        return np.sum(x * x) * step

    for step in range(8):
        label = f"run {step}"
        assert loss.grad(X) == pytest.approx(2 * step * X)
        assert capsys.readouterr().out == f"run {step}: {step}\n"
    assert len(drafts) == 3


def test_a_string_that_is_never_read_is_not_guarded(drafts):
    @dataclasses.dataclass
    class Parameters:
        name: str
        w: float

    derivative = differentiate(lambda p, tag: p.w**2, backend="python")
    for i in range(4):
        assert derivative.grad(Parameters(f"run {i}", 3.0), f"tag {i}") == Parameters(None, 6.0)
    assert len(drafts) == 1
    assert derivative.grad(Parameters(1.0, 3.0), "") == Parameters(0.0, 6.0)


def test_a_refusal_that_constants_do_not_cure_compiles_only_once(drafts):
    step = 0
    derivative = differentiate(lambda x: x * step if x > 0 else None, backend="python")
    for step in range(3):
        assert derivative.grad(1.0) == step
    while (step := step + 1) < 9:
        with pytest.raises(AdjoinError):
            derivative.grad(-1.0)
    assert len(drafts) <= 4

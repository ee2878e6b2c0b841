"""Calls that become subroutines: each way in which a summary, a pair or a copied trace could be wrong."""

import dataclasses
import importlib
import re
import sys
import traceback

import numba
import numpy as np
import pytest
from checks import assert_same, check
from sections import outline_everything

from adjoin import AdjoinError, differentiate
from adjoin.compiler.frontend.extensions import repeated_calls
from adjoin.compiler.subroutines import store
from adjoin.runtime.codegen import threads

X = np.array([0.3, 1.1, -0.7, 0.5, 0.9])


@pytest.fixture(autouse=True)
def small_calls_too(monkeypatch):
    outline_everything(monkeypatch, longest=10_000)


def defined(text):
    return re.findall(r"^def _(\w+)\(", text, re.MULTILINE)


def rates(y, k):
    flow = k * np.sin(y[:-1]) * y[1:]
    out = -0.1 * y * y
    out[1:] += flow
    out[:-1] -= flow
    return out


def rk4(y, k, steps=3):
    for _ in range(steps):
        k1 = rates(y, k)
        k2 = rates(y + 0.05 * k1, k)
        k3 = rates(y + 0.05 * k2, k)
        k4 = rates(y + 0.1 * k3, k)
        y = y + (k1 + 2 * k2 + 2 * k3 + k4) / 60
    return np.sum(y**2)


def test_a_function_that_is_called_four_times_is_one_pair(monkeypatch):
    copies = []
    copy = repeated_calls._copy
    monkeypatch.setattr(repeated_calls, "_copy", lambda *args: copies.append(args) or copy(*args))
    text = differentiate(rk4, backend="python").source("grad", X, 0.7)
    assert [name for name in defined(text) if re.match("rates_(forward|reverse)", name)] == [
        "rates_forward",
        "rates_reverse",
    ]
    assert text.count("_rates_forward(") == text.count("_rates_reverse(") == 5
    assert re.search(r"def _rates_reverse\((y, )?d_y, k", text)
    assert len(copies) >= 3


def test_every_mode_agrees_with_inlining(monkeypatch):
    def results(f):
        args, direction = (X, 0.7), (X[::-1].copy(), 0.3)
        pullback = f.vjp(*args)[1]
        first = f.grad(*args), pullback(2.0), pullback(2.0), f.jvp(args, direction)
        return first, f.hvp(args, direction), f.taylor(args, direction, 3)

    found = results(differentiate(rk4, (0, 1), backend="python"))
    compiled = differentiate(rk4, (0, 1), backend="cpu").grad(X, 0.7)
    bounded = differentiate(rk4, (0, 1), backend="python", memory="12kB")
    assert "_rates_reverse" in bounded.source("grad", X, 0.7, 40)
    checkpointed = bounded.grad(X, 0.7, 40)
    monkeypatch.setenv("ADJOIN_DISABLE", "subroutines,record")
    inlined = differentiate(rk4, (0, 1), backend="python")
    assert "_rates_reverse" not in inlined.source("grad", X, 0.7)
    assert_same(found, results(inlined), 1e-11)
    assert_same(compiled, found[0][0], 1e-11)
    assert_same(checkpointed, inlined.grad(X, 0.7, 40), 1e-11)


def relax(a, b):
    for i in range(1, len(a)):
        a[i] = np.tanh(a[i] + 0.5 * b[i - 1])


def one_array_for_two_parameters(x):
    y = x.copy()
    relax(y, x)
    relax(y, y)
    relax(y[::-1], y)
    return np.sum(y * x)


def reads(a):
    return np.sum(np.sin(a) * a[::-1]) * a[0]


def overwritten_after_the_call(x):
    y, total = x.copy(), 0.0
    for _ in range(3):
        total += 0.1 * reads(y)
        y[:] = np.cos(y) * total
        total += 0.1 * reads(2 * y)
    return total


def wipes(a):
    a[1] = 2.0
    a[2] = 3.0
    a[3] = 4.0


def a_constant_replaces_an_active_element(x):
    y = x * x
    wipes(y)
    return np.sum(y * x)


def swaps(u, v, count):
    for _ in range(count):
        v[1:] = np.sin(u[:-1]) + 0.5 * v[1:]
        u, v = v, u
    return u[2] * v[3]


def parameters_change_places(x, count=3):
    u, v = x.copy(), np.ones(5)
    return swaps(u, v, count) + swaps(v, u, count + 1) + np.sum(u * v * v)


def doubled(a):
    out = np.exp(a) * a + 1.0
    return out, out[1:], a[:2]


def results_are_views(x):
    y = x.copy()
    whole, tail, head = doubled(y)
    tail *= x[1:]
    head += tail[:2]
    return np.sum(whole * y)


def either(a):
    if a[0] > 0:
        return np.sin(a) * a
    return a


def a_result_may_be_the_argument(x):
    y, z = x.copy(), -x
    either(y)[1] = 0.0
    either(z)[1] = 0.0
    return np.sum(y * z * x)


@dataclasses.dataclass
class State:
    u: np.ndarray
    heat: float


def advance(state, gain):
    state.u[0] += gain * np.sin(state.u[1])
    state.heat = np.tanh(state.heat + 0.1 * np.sum(state.u**2) * gain)
    return State(np.tanh(state.u * state.heat), gain * state.heat)


def objects_are_changed_and_made(x, steps=2):
    state, total = State(x.copy(), 0.5), 0.0
    for _ in range(steps):
        first = advance(state, x[0])
        second = advance(first, x[1])
        third = advance(state, x[2])
        state = advance(third, second.heat)
        total += first.heat * second.u[2] + third.heat
    return total + state.heat


def pick(a, n):
    return a[n] * np.sin(a[n - 1]) + a[(n * n) % 5] ** 2


def indices_differ_between_calls(x, steps=3):
    total = 1.0
    for n in range(steps):
        total = np.sin(total) + pick(x, n) * pick(x * total, n + 1) * pick(x * total, 1 - n) + pick(x * x, n)
    return total


@pytest.mark.parametrize(
    "function",
    [
        one_array_for_two_parameters,
        overwritten_after_the_call,
        a_constant_replaces_an_active_element,
        parameters_change_places,
        results_are_views,
        a_result_may_be_the_argument,
        objects_are_changed_and_made,
        indices_differ_between_calls,
    ],
)
@pytest.mark.parametrize("longest", [10_000, 6])
def test_memory_that_is_shared_with_the_caller(function, longest, monkeypatch):
    outline_everything(monkeypatch, longest)
    check(lambda x: function(x), X)


def narrow(low, high, c):
    middle = 0.5 * (low + high)
    if middle**3 + np.sin(middle) > c:
        return low, middle
    return middle, high


def bisection(c, steps=60):
    low, high = 0.0, 4.0
    for _ in range(steps):
        low, high = narrow(low, high, c)
    return low * c


def test_a_search_is_seen_across_a_call():
    with pytest.raises(AdjoinError, match=r"test_subroutines.py:\d+.*\n.*if middle"):
        differentiate(bisection, backend="python").grad(2.0)


def ratio(x, y):
    if x == 0:
        return y * np.cos(y)
    return np.expm1(x) / x * y * np.cos(y)


def test_a_shortcut_in_a_subroutine_is_confirmed():
    f = differentiate(lambda x: ratio(x, 1.0 + x) + ratio(x * 2, 1.0 - x), backend="python")
    assert "_ratio_forward" in f.source("grad", 0.0)
    np.testing.assert_allclose(f.grad(0.0), 1.5 * np.cos(1.0), rtol=1e-6)


def padded(a, n):
    if n < 0:
        raise ValueError("n is negative")
    out = np.zeros(n)
    out += a[0] * a[7 - n] * np.sin(a[1])
    return out


def test_errors_are_those_of_the_source():
    f = differentiate(lambda x, n: padded(x, n).sum() + padded(2 * x, n).sum(), 0, backend="python")
    assert "_padded_forward" in f.source("grad", X, 4)
    with pytest.raises(ValueError, match="n is negative"):
        f.grad(X, -1)
    with pytest.raises(IndexError) as caught:
        f.grad(X, 1)
    assert "a[7 - n]" in "".join(traceback.format_exception(caught.value))


MODEL = """
import numpy as np

def first(x):
    return np.sin(x) * x[0] + x[1] * {}

def second(x, n):
    return np.cos(x) * x[n] + x[1]

def loss(x, n):
    return np.sum(second(first(x), n) ** 2)
"""


def test_an_edit_derives_only_what_it_changed(tmp_path, monkeypatch):
    def gradient(text, n=2):
        (tmp_path / "edited.py").write_text(text)
        sys.modules.pop("edited", None)
        importlib.invalidate_caches()
        made.clear()
        loss = importlib.import_module("edited").loss
        check(lambda x: loss(x, 2), X) if n is None else differentiate(loss, 0, backend="python").grad(X, n)

    made, enter = set(), store._Writer.__init__
    monkeypatch.setattr(
        store._Writer, "__init__", lambda self, own, key: made.add(own.versions[key][0].name) or enter(self, own, key)
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    gradient(MODEL.format("2.0"))
    assert made == {"first", "first_forward", "second", "second_forward"}
    with pytest.raises(IndexError, match="edited.py:10"):
        gradient("\n\n" + MODEL.format("x[2]"), n=9)
    assert made == {"first", "first_forward"}
    gradient(MODEL.format("x[3]"), n=None)


@numba.njit(parallel=True)
def smoothed(a):
    out = np.zeros(len(a))
    for i in numba.prange(1, len(a)):
        out[i] = np.sin(a[i]) * a[i - 1]
    return out


def test_a_subroutine_keeps_its_threads(monkeypatch):
    monkeypatch.setattr(threads, "LEAST", 1)
    f = differentiate(lambda x: np.sum(smoothed(smoothed(x) + x)), backend="cpu")
    reverse = f.source("grad", X).partition("def _smoothed_reverse")[2].partition("\n\n")[0]
    assert "spread(" in reverse
    assert_same(f.grad(X), differentiate(f.__wrapped__, backend="record").grad(X), 1e-12)

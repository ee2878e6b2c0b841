"""Loops whose ends are run apart, tables that are filled in order, and copies that stand in for a tape."""

import numpy as np
import pytest
from checks import BACKEND, check, normal, positive

from adjoin import differentiate
from adjoin.runtime import tape


def source(function, *args):
    return differentiate(function).source("vjp", *args)


def rolled(x):
    return np.sin(np.roll(x, 2) * np.roll(np.roll(x, -1) * x, -3))


def periodic(x):
    n, out = len(x), np.empty(len(x))
    for i in range(n):
        out[i] = (x[(i + 2) % n] - x[(1 - i) % n]) * x[i - 1]
    return out


def bounded(x):
    n, total, out = len(x), 0.0, np.zeros(len(x))
    for i in range(n):
        left = x[i - 1] if i > 0 else 2.0
        right = 3.0 if i >= n - 2 else x[i + 2]
        if i != 1:
            out[i] = left * right
        total += left * x[i]
    return out * total


def shifted_in_place(x):
    x = x * x
    for i in range(len(x)):
        x[i] *= np.cos(x[(i + 1) % len(x)])
    return x


@pytest.mark.parametrize("function", [rolled, periodic, bounded, shifted_in_place])
def test_edges(function):
    peeled = source(function, normal(9))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ADJOIN_DISABLE", "record,peel")
        assert source(function, normal(9)).count(" for ") < peeled.count(" for ")
    for length in (0, 1, 2, 3, 4, 9):
        check(function, normal(length), higher=False)


def test_edges_compiled():
    check(lambda x: rolled(x) + periodic(x) + bounded(x), normal(41), backend="cpu", slow=True)


def from_anywhere(x, start, stop):
    total = 0.0
    for i in range(start, stop):
        total += x[i] * x[i - 1]
    return total


@pytest.mark.parametrize("start, stop", [(2, 5), (-3, 4), (-4, -1), (3, 1)])
def test_a_range_that_may_be_negative(start, stop):
    check(from_anywhere, normal(6), start, stop, higher=False)


def cholesky(a):
    low = np.zeros(a.shape)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= low[i, k] * low[j, k]
            low[i, j] = np.sqrt(rest) if i == j else rest / low[j, j]
    return low


def history(start):
    u = np.zeros((len(start) + 1, len(start)))
    u[0] = start
    for t in range(len(start)):
        u[t + 1] = u[t] * u[t, ::-1]
    return u


def test_a_table_that_is_filled_in_order_is_its_own_tape():
    for function, x in ((cholesky, 5 * np.eye(4) + normal(4, 4)), (history, positive(3))):
        text = source(function, x)
        assert not any(name in text for name in ("low_tape", "low_then", "u_tape", "u_then"))
        check(function, x)


def reads_ahead(u):
    for i in range(len(u) - 1):
        u[i] = u[i + 1] * u[i]
    return u


def backward(u):
    for i in range(len(u) - 1, 0, -1):
        u[i] = u[i - 1] ** 2
    return u


def swept_twice(u):
    for _ in range(len(u)):
        for i in range(1, len(u)):
            u[i] = np.sin(u[i - 1] ** 2)
        u[0] = u[-1]
    return u


def spoilt_afterwards(u):
    for i in range(1, len(u)):
        u[i] = u[i - 1] ** 2
    u[1] = 2.0
    return u


def spoilt_in_the_same_step(u):
    for i in range(1, len(u)):
        u[i] = u[i - 1] ** 2
        u[i - 1] += 1.0
    return u


def spoilt_through_a_view(u):
    flipped = u[::-1]
    for i in range(1, len(u)):
        flipped[i] = u[i - 1] ** 2
    return u


def spoilt_by_an_inner_loop(u):
    for i in range(1, len(u)):
        square = u[i - 1] ** 2
        for j in range(i + 1):
            u[j] = 0.5 * u[j] + 0.1 * square
    return u


@pytest.mark.parametrize(
    "function",
    [
        reads_ahead,
        backward,
        swept_twice,
        spoilt_afterwards,
        spoilt_in_the_same_step,
        spoilt_through_a_view,
        spoilt_by_an_inner_loop,
    ],
)
def test_an_element_that_is_written_again_is_kept(function):
    check(function, positive(5), higher=False)


def attracted(x, steps):
    for _ in range(steps):
        pull = np.zeros(x.shape)
        for i in range(len(x)):
            for j in range(len(x)):
                if i != j:
                    dx, dy = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1]
                    pull[i, 0] += dx * (dx * dx + dy * dy) ** -1.5
        x += 0.01 * pull
    return x


def test_pairs_under_a_test_need_no_tape_of_their_own():
    def simulated(x, steps):
        x, y = x.copy(), np.empty((len(x), 2))
        y[:, 0], y[:, 1] = x, x * x
        return attracted(y, steps)

    text = source(simulated, normal(4), 2)
    assert "push(tape, dx" not in text and "-1.5 *" in text and "**-1.5" not in text
    check(simulated, normal(4), 2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_half_powers(backend):
    x = np.array([0.0, -0.0, 4.0, 0.3, -1.0, np.inf, np.nan, 1e-300, 1e300])
    powers = differentiate(lambda x: (x**1.5, x**-0.5, x**-2.5), backend=backend)
    value, slope = powers.jvp((x,), np.ones(len(x)))
    np.testing.assert_allclose(value, powers(x), rtol=1e-15)
    np.testing.assert_allclose(slope, [1.5 * x**0.5, -0.5 * x**-1.5, -2.5 * x**-3.5], rtol=1e-15)


def windows(x, y, start, stop):
    total = np.sum(x[start:stop] ** 2) + np.sum(np.sin(x[-2:]))
    for i in range(len(y)):
        total += np.sum(x[:i] ** 3) + np.sum(x[i : i + 2] * y[i]) + np.sum(x[i:] * y[i:])
    return total


def test_slices_that_fit_in_the_first_call_may_not_in_a_later_one():
    f = differentiate(windows, wrt=(0, 1), backend=BACKEND)
    for sizes, start, stop in [((5, 5), 1, 3), ((5, 5), 1, 9), ((5, 5), -3, -1), ((1, 1), 0, 1), ((4, 1), 6, 2)]:
        x, y = (normal(size, seed=k) for k, size in enumerate(sizes))
        value, (d_x, _) = f.value_and_grad(x, y, start, stop)
        ends = [windows(x * (1 + step), y, start, stop) for step in (1e-6, -1e-6)]
        assert value == pytest.approx(windows(x, y, start, stop))
        assert d_x @ x == pytest.approx((ends[0] - ends[1]) / 2e-6)


def gated(w, steps):
    h = np.cos(w)
    for _ in range(steps):
        h = np.tanh(h * w) * np.exp(-h) + np.tanh(h) * np.exp(h * w) / 9
    return np.sum(h)


def test_a_large_tape_keeps_no_exponentials(monkeypatch):
    short = differentiate(gated).source("grad", normal(5), 3)
    long = differentiate(gated).source("value_and_grad", normal(5), 10**7)
    assert long.count("exp(") > short.count("exp(")
    monkeypatch.setattr(tape, "SMALL", 100)
    check(gated, normal(5), 3)


def shifted_squares(x, start, stop):
    total = 0.0
    for i in range(start, stop):
        total += x[i + 2] ** 2
    return total


@pytest.mark.parametrize("start, stop", [(0, 3), (1, 2), (2, 1), (9, 9), (-2, 1), (-9, -9)])
def test_what_a_loop_leaves_out_of_a_gradient_is_zero(start, stop):
    x = normal(5)
    want = [2 * x[i] * (start <= i - 2 < stop) for i in range(5)]
    assert differentiate(shifted_squares, backend="cpu").grad(x, start, stop) == pytest.approx(want)

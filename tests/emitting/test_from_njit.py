"""The functions of an emitted file, called from the user's own `@njit` code."""

import sys

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_emit import X, Y, emitted, folder, write  # noqa: F401 (the fixture)

from adjoin import AdjoinError

MODEL = """
from typing import NamedTuple
WEIGHTS = np.array([2.0, 3.0])

class Spring(NamedTuple):
    k: float
    count: int

def loss(x, y, spring, steps=2, mask=None):
    total = 0.0
    for _ in range(steps):
        total = 0.5 * total + WEIGHTS[0] * spring.k * spring.count * np.sum(x * x * y)
    return total if spring.k != 0 else 0.0

def by_name(p):
    return p["k"] ** 2
"""


def test_a_gradient_is_called_directly_or_else_by_the_interpreter():
    write(MODEL)
    out = emitted("model.py:loss --example 'np.ones(3), np.ones(3), Spring(1.0, 1)' --wrt x,spring", "cpu")
    loss_grad, Spring, calls = out["loss_grad"], sys.modules["model"].Spring, []
    gradient = numba.njit(lambda x, y, spring: loss_grad(x[::-1], y, spring=spring))

    def check(y, k):
        d_x, d_spring = gradient(X[::-1].copy(), y, Spring(k, 2))
        assert_allclose(d_x, 12 * k * X * y, atol=1e-6)
        assert type(d_spring) is Spring and d_spring == (pytest.approx(6 * np.sum(X * X * y)), None)

    check(Y, 1.5)
    sys.setprofile(lambda frame, *_: calls.append(frame.f_code))
    try:
        check(Y, 0.5)
    finally:
        sys.setprofile(None)
    assert loss_grad.__code__ not in calls
    check(Y[:1], 0.5)  # which is broadcast
    check(Y, 0.0)  # where the shortcut hides the derivative
    with pytest.raises(AdjoinError, match="written for y being a 1-D array of float64"):
        gradient(X, np.ones((4, 4)), Spring(1.0, 1))


def test_other_modes():
    write("def loss(x, k):\n    return k * np.sum(x**3)\n")
    out = emitted("model.py:loss --example 'np.ones(3), 1.0' --mode jvp --mode hessian --mode vjp", "cpu")
    jvp, hessian, vjp = (out[f"loss_{mode}"] for mode in ("jvp", "hessian", "vjp"))
    (value, slope), second = numba.njit(lambda x, v: (jvp((x, 2), v), hessian(x, 2.0)))(X, Y)
    assert_allclose([value, slope], [2 * np.sum(X**3), 6 * X**2 @ Y])
    assert_allclose(second, np.diag(12 * X))
    with pytest.raises(AdjoinError, match="loss_vjp gives a pullback, which @njit code cannot take"):
        numba.njit(lambda x: vjp(x, 2.0))(X)


def test_a_result_that_numba_lacks_is_refused():
    write(MODEL)
    gradient = emitted("""model.py:by_name --example '{"k": 1.0}'""", "cpu")["by_name_grad"]
    with pytest.raises(AdjoinError, match="by_name_grad gives a dict"):
        numba.njit(lambda p: gradient(p))(1.0)

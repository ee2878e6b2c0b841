"""`vjp_rule` and `jvp_rule`."""

import ctypes
import ctypes.util
import functools

import numba
import numpy as np
import pytest
from checks import BACKEND, check, normal, positive, refused
from numpy.testing import assert_allclose
from scipy.linalg.blas import daxpy

from adjoin import AdjoinError, differentiate, jvp_rule, vjp_rule
from adjoin.compiler.signature import user_rules

pytestmark = pytest.mark.filterwarnings("ignore:.*runs in the interpreter")
X, A = normal(3), normal(3, 3) + 3 * np.eye(3)
LIBM = ctypes.CDLL(ctypes.util.find_library("m"))


@pytest.fixture(autouse=True)
def no_rules_left():
    before = list(user_rules.RULES)
    yield
    user_rules.RULES[:] = before


def from_c(name):
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)((name, LIBM))


def foreign(function):
    """The same function, with no source."""
    return eval("lambda *args: function(*args)", {"function": function})


def solver(given):
    solve = foreign(np.linalg.solve)
    if "vjp" in given:

        @vjp_rule(solve)
        def _(args, value, cotangent):
            adjoint = solve(args[0].T, cotangent)
            return -np.outer(adjoint, value), adjoint

    if "jvp" in given:

        @jvp_rule(solve)
        def _(args, value, tangents):
            return solve(args[0], tangents[1] - tangents[0] @ value)

    return solve


@pytest.mark.parametrize("given", ["vjp", "vjp jvp"])
def test_rules_serve_every_mode_and_order(given):
    solve = solver(given)
    ours, theirs = (differentiate(lambda a, f=f: f(a, a[0]) @ X, backend=BACKEND) for f in (solve, np.linalg.solve))
    assert_allclose(ours.hessian(A), theirs.hessian(A), atol=1e-12)
    assert_allclose(ours.taylor((A,), A.T, 2), theirs.taylor((A,), A.T, 2))


def test_a_transposed_solve_cannot_be_had_from_the_jvp_rule():
    solve = solver("jvp")
    refused(lambda x: solve(A, x), X, match="has no transpose")


def test_compiled_in_a_loop():
    solve = solver("vjp")

    def iterate(a, x):
        for _ in range(len(x)):
            x = solve(a, x) + 1
        return x

    check(iterate, A, X, backend="auto", higher=False)


def test_c_functions_whose_rules_call_each_other():
    sine, cosine = from_c("sin"), from_c("cos")
    jvp_rule(sine)(lambda args, value, tangents: cosine(args[0]) * tangents[0])
    jvp_rule(cosine)(lambda args, value, tangents: -sine(args[0]) * tangents[0])
    f = differentiate(lambda x: sine(2 * x), backend=BACKEND)
    assert f.vjp(0.3)[1](1.0) == pytest.approx(2 * np.cos(0.6))
    assert_allclose(f.taylor((0.3,), 1.0, 4), [2**k * np.sin(0.6 + k * np.pi / 2) for k in range(5)])


def test_a_rule_replaces_the_derivative_of_source_even_after_it_was_compiled():
    @numba.njit
    def rounded(x):
        return np.floor(x)

    f = differentiate(lambda x: np.sum(rounded(x) * 3), backend="cpu")
    assert_allclose(f.grad(X), 0)
    vjp_rule(rounded)(lambda args, value, cotangent: (cotangent,))
    assert_allclose([f.grad(X), f.value_and_grad(X)[0] + 0 * X], [3 + 0 * X, 3 * np.floor(X).sum() + 0 * X])


def test_structures_constants_and_keywords():
    scale = np.array([1.0, 2.0, 3.0])

    def stats(data, power, label="none"):
        return {"sum": np.sum(scale * data["x"] ** power), "size": len(label)}, data["y"] * 2

    @vjp_rule(stats)
    def _(args, value, cotangent):
        data, power = args
        return {"x": cotangent[0]["sum"] * scale * power * data["x"] ** (power - 1), "y": 2 * cotangent[1]}, None

    check(lambda x, y: stats({"x": x, "y": y}, power=len(x)), X, 0.5, higher=False)


def test_a_routine_that_writes_to_its_arguments():
    scale_into = foreign(lambda x, k, out: np.multiply(x * out, k, out=out) is None or None)

    @vjp_rule(scale_into, writes=2)
    def _(args, value, cotangent):
        (x, k, before), (d_out,) = args, cotangent
        return d_out * k * before, np.sum(d_out * x * before), d_out * k * x

    def twice(x, k):
        out = np.cos(x)
        scale_into(x, k, out)
        scale_into(x, k, out)
        return out

    check(twice, X, 0.5, higher=False)


@pytest.mark.parametrize("as_statement", [True, False])
def test_an_interpreted_call_that_only_writes_is_made(as_statement):
    def axpy(a, x, y):
        if as_statement:
            daxpy(x, y, a=a)
        else:
            _ = daxpy(x, y, a=a)

    @vjp_rule(axpy, writes=2)
    def _(args, value, cotangent):
        (a, x, _), (d_y,) = args, cotangent
        d_x = np.zeros(len(x))
        _ = daxpy(d_y, d_x, a=a)
        return x @ d_y, d_x, d_y

    @differentiate(wrt=("a", "x"), backend=BACKEND)
    def total(a, x):
        y = np.ones(len(x))
        axpy(a, x, y)
        return y @ y

    for a in (0.0, 2.0):  # at first nothing changes
        value, (d_a, d_x) = total.value_and_grad(a, X)
        y = 1 + a * X
        assert_allclose([value, d_a, *d_x], [y @ y, 2 * X @ y, *(2 * a * y)])


def test_a_rule_that_is_interpreted():
    root, square = from_c("cbrt"), foreign(np.square)
    vjp_rule(root)(lambda args, value, cotangent: cotangent / (3 * square(value)))
    f = differentiate(lambda x: np.array([root(x[0]), root(x[1]) * x[0]]), backend=BACKEND)
    x = np.array([8.0, 27.0])
    assert_allclose(f.vjp(x)[1](np.ones(2)), [1 / 12 + 3, 8 / 27])
    assert_allclose(f.jacobian(x), [[1 / 12, 0], [3, 8 / 27]])
    with pytest.raises(AdjoinError, match=r"test_rules.py:\d+: the source of .* cannot be found"):
        differentiate(lambda x: root(x), backend=BACKEND).hessian(8.0)
    with pytest.raises(AdjoinError, match=r'backend="cpu" no derivative may be interpreted.*\ntest_rules.py:\d+'):
        differentiate(lambda x: root(x), backend="cpu").grad(8.0)


def test_mistakes():
    def shaped(x):
        return x * 2

    vjp_rule(shaped)(lambda args, value, cotangent: (cotangent[0],))
    refused(lambda x: shaped(x), X, match="result of the vjp rule is a number, where an array")

    def scratch(x, y):
        return x * y

    @vjp_rule(scratch)
    def _(args, value, cotangent):
        cotangent *= args[1]
        return cotangent, None

    refused(lambda x: scratch(x, 2.0), X, match="writes to what it is given")
    with pytest.raises(AdjoinError, match="bound method or a partial"):
        jvp_rule(functools.partial(print))(print)
    with pytest.raises(AdjoinError, match="a rule is written as"):
        vjp_rule(3)(print)


def test_data_that_bypasses_the_arguments_is_refused():
    def apply(function, x):
        return function(x)

    vjp_rule(apply)(lambda args, value, cotangent: (None, cotangent))
    refused(lambda x: apply(lambda y: y * x, x), positive(3), match="not among its arguments")

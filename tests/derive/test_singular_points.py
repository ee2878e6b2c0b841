"""Smooth functions whose code passes through an infinity, a shortcut or a singular point."""

import importlib.util
import math

import numba
import numpy as np
import pytest
from checks import check, normal
from click.testing import CliRunner
from scipy import special

import adjoin
from adjoin import differentiate
from adjoin.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EDGES = np.array([-np.inf, 0.0, 1.0, np.inf])
POINT = np.array([1.0, 2.0, 3.0])


def name(row):
    return row[0].__name__.replace("<lambda>", f"line{row[0].__code__.co_firstlineno}")


def derivable(function, backend="python", **options):
    return differentiate(function, backend=backend, **options)


def assert_hessian_fits(function, x, *rest, backend="python"):
    """Against differences of the gradient, which are taken away from the point."""
    f, v = derivable(function, backend), normal(*np.shape(x), seed=3)[()]
    at = [f.grad(x + k * 1e-3 * v, *rest) for k in (-2, -1, 1, 2)]
    expected = (at[0] - 8 * at[1] + 8 * at[2] - at[3]) / 12e-3
    np.testing.assert_allclose(f.hvp((x, *rest), v), expected, rtol=0, atol=1e-5 * max(1, np.max(abs(expected))))


INFINITE = [
    (lambda x: np.sum(np.sqrt(np.maximum(x, 0))), np.array([-1.0, 2.0])),
    (lambda x: np.sum(np.arccos(np.clip(x, -1.0, 1.0))), np.array([1.4, 0.3])),
    (lambda x: np.sum(np.sqrt(x * (x > 0))), np.array([-1.0, 2.0])),
    (lambda p, dose: np.sum((dose / p[0]) ** p[1]), np.array([1.2, 0.7]), np.array([0.0, 0.5])),
    (lambda p, edges: np.sum(np.log(np.diff(special.ndtr((edges - p[0]) / p[1])))), np.array([0.3, 1.3]), EDGES),
    (lambda p, t: np.sum(np.exp(-p[0] * abs(t)) + np.tanh(p[1] * t) + np.arctan(p[0] * t)), POINT, EDGES),
    (lambda x: np.logaddexp(np.logaddexp(x[0] - np.inf, x[1] - np.inf), x[2]), POINT),
    (lambda x: (1e200 * x[0]) / (1e200 * x[1]) + (1e-200 * x[1]) / (1e-200 * x[2]), POINT),
    (lambda x: np.sum(1e-200 * (1e-200 * x) ** -1), POINT),
    (lambda x: np.sum(np.log(1.0 / np.maximum(x, 1e-200))), np.array([-0.5, 0.7])),
    (lambda x: np.sum(np.arcsinh(x * 1e200)) + np.sum(1 / (1 + np.exp(800 * x))), POINT),
]


@pytest.mark.parametrize("row", INFINITE, ids=name)
def test_an_infinity_on_the_way_does_no_harm(row):
    check(*row, wrt=(0,), higher=False)
    assert_hessian_fits(*row)


@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_slopes_survive_saturation(backend):
    def saturated(x):
        return 1e18 * np.tanh(x[0]) + 1e200 * np.arctan(1e200 * x[1]) + np.sqrt(np.maximum(x[2], 0)) + np.tanh(x[3])

    found = derivable(saturated, backend).grad(np.array([21.0, 2.0, -1.0, -0.3]))
    np.testing.assert_allclose(found, [4e18 * math.exp(-42), 0.25, 0, np.cosh(0.3) ** -2], rtol=1e-13)


def test_long_sums_of_float32_cotangents_keep_their_digits():
    def loss(table, bias, gain, index, batch):
        return np.sum(table[index] * np.float32(0.1)) + np.sum((batch * gain + bias) * np.float32(0.1))

    two, count = np.ones(2, np.float32), 2_000_000
    args = two, two.copy(), np.float32(1), np.arange(count) % 2, np.ones((count, 2), np.float32)
    found = differentiate(loss, wrt=(0, 1, 2)).grad(*args)
    np.testing.assert_allclose(np.hstack(found), np.array([0.05, 0.05, 0.1, 0.1, 0.2]) * count, rtol=1e-6)
    assert {each.dtype for each in found} == {np.dtype(np.float32)}


def skips_zeros(x, a):
    y = np.zeros(len(a))
    for j in range(len(x)):
        if x[j] != 0.0:
            y += a[:, j] * x[j]
    return np.sum(y**2)


def rotated(w, point, tolerance=1e-12):
    angle = np.linalg.norm(w)
    if angle < tolerance:
        return point[0] + 2.0 * point[1]
    axis = w / angle
    turned = point * np.cos(angle) + np.cross(axis, point) * np.sin(angle) + axis * (axis @ point) * (1 - np.cos(angle))
    return turned[0] + 2.0 * turned[1]


def newton(p):
    x = 1.0
    while abs(x**3 + x - p) > 1e-14:
        x -= (x**3 + x - p) / (3.0 * x**2 + 1.0)
    return x


def exponential_series(x):
    term, total, k = 1.0, 0.0, 0
    while abs(term) > 1e-17:
        total += term
        k += 1
        term *= x / k
    return total


def binomial_series(a):
    term, total = 1.0, 0.0
    for k in range(99):
        if abs(term) < 1e-15:
            break
        total += term
        term = term * 0.3 * (a - k) / (k + 1)
    return total


def softplus(x):
    return np.sum(np.where(x > 0, x, 0) + np.log1p(np.exp(-abs(x))))


def power_by_recursion(x, n):
    if n == 0:
        return 1.0
    return (1 + x) * power_by_recursion(x, n - 1) if x else 1.0


def overwrites_its_argument(x):
    x *= 2
    for i in range(len(x)):
        x[i] = np.sin(x[i]) / x[i] + x[i] if x[i] else 1.0
    return np.sum(x * x)


def log_strain(f):
    w, v = np.linalg.eigh(f.T @ f)
    strain = (v * (0.5 * np.log(w))) @ v.T
    return strain[0, 1] + 2.0 * strain[1, 2] + strain[2, 2]


def polar_factor(m):
    u, _, vt = np.linalg.svd(m)
    return np.sum((u @ vt) * np.arange(9.0).reshape(3, 3))


SHORTCUTS = [
    (skips_zeros, np.array([1.0, 0.0, 2.0]), normal(3, 3)),
    (rotated, np.zeros(3), POINT),
    (rotated, np.array([1e-13, 0, 0]), POINT, 1e-8),
    (newton, 2.0),
    (softplus, np.array([0.0, 1.0])),
    (power_by_recursion, 0.0, 3),
    (overwrites_its_argument, np.array([0.0, 1.0])),
    (lambda x: np.sum(np.sign(x) * abs(x)) + np.cbrt(x[0] ** 3), np.array([0.0, 1.0])),
    (lambda x: 0.0 if np.allclose(x, 1) else np.sum(np.log(x)), np.ones(2)),
    (lambda x: np.sum(x[x != 0] * 3) + np.sum(np.cos(x)), np.array([0.0, 1.0])),
    (lambda x: np.exp(-(np.linalg.norm(x) ** 2)) + x[0], np.zeros(3)),
    (lambda t: np.abs(-1j * np.sin(t)) ** 2 + t, 0.0),
    (lambda x: np.maximum(x[0], x[1]) * np.minimum(x[0], x[1]), np.ones(2)),
    (log_strain, np.diag([1.5, 0.8, 0.8])),
    (lambda f: np.sum(np.linalg.eigvalsh(f.T @ f) ** 1.3), np.eye(3)),
    (exponential_series, 0.0),
    (exponential_series, 1e-9),
    (binomial_series, 4.0),
    (lambda x: 1 / np.sum(1 / x), np.array([0.0, 2.0])),
    (lambda x: 1 / (x[0] ** -1 + 1 / x[1]), np.array([0.0, 2.0])),
    (polar_factor, np.linalg.qr(normal(3, 3))[0]),
]


@pytest.mark.parametrize("row", SHORTCUTS, ids=name)
def test_a_smooth_function_has_its_own_derivative(row):
    check(*row, wrt=(0,), higher=False)
    assert_hessian_fits(*row)


@pytest.mark.parametrize("row", [SHORTCUTS[0], SHORTCUTS[6]], ids=name)
def test_compiled_code_counts_its_events(row):
    check(*row, wrt=(0,), backend="cpu", higher=False)


@pytest.mark.parametrize("gap", [1e-2, 1e-4, 2e-5])
def test_a_fourth_derivative_at_close_eigenvalues_is_right_or_refused(gap):
    def squared(a):
        w, v = np.linalg.eigh(a + a.T)
        return ((v * w**2) @ v.T)[1, 2]

    try:
        found = differentiate(squared).taylor((np.diag([1.5, 0.8, 0.8 + gap]),), normal(3, 3), 4)
    except adjoin.AdjoinError as error:
        assert gap < 1e-3 and "coincide" in str(error)
    else:
        np.testing.assert_allclose(found[3:], 0, atol=1e-3)


def test_every_mode_takes_the_limit():
    f, x, a = derivable(skips_zeros), np.array([1.0, 0.0, 2.0]), normal(3, 3)
    np.testing.assert_allclose(f.hessian(x, a), 2 * a.T @ a, atol=1e-9)
    np.testing.assert_allclose(f.jacobian(x, a), 2 * a.T @ a @ x, atol=1e-9)
    np.testing.assert_allclose(f.taylor((x, a), POINT, 3)[2:], [2 * np.sum((a @ POINT) ** 2), 0], atol=1e-6)
    np.testing.assert_allclose(derivable(lambda x: np.where(x == 0, 0, 3 * x)).jacobian(x), 3 * np.eye(3), atol=1e-9)
    inner = derivable(lambda x: np.sum(f.grad(x, a)))
    value, gradient = inner.value_and_grad(x)
    np.testing.assert_allclose([value, *gradient], [np.sum(2 * a.T @ a @ x), *np.sum(2 * a.T @ a, 0)], atol=1e-8)


def test_the_limit_from_one_side_serves_at_the_edge_of_a_domain():
    assert derivable(lambda x: np.cos(np.sqrt(x))).grad(0.0) == pytest.approx(-0.5, rel=1e-8)
    assert derivable(lambda x: np.exp(np.log(x))).grad(0.0) == pytest.approx(1)
    assert derivable(lambda x: np.sqrt(x)).grad(0.0) == np.inf


def mean_of_those_present(x):
    return np.mean(x[x != -999.0])


@pytest.mark.parametrize(
    "function, x, expected",
    [
        (lambda x: np.sum(abs(x)), [0.0, -1.0], [0, -1]),
        (lambda x: np.sum(np.where(x > 0, x, 0)), [0.0, 1.0], [0, 1]),
        (lambda x: np.linalg.norm(x), [0.0, 0.0], [0, 0]),
        (lambda x: max(x[0], x[1]), [1.0, 1.0], [1, 0]),
        (mean_of_those_present, [1.0, -999.0, 2.0], [0.5, 0, 0.5]),
        (lambda x: np.sum(np.where(adjoin.stop_gradient(x) == 0, 0, x)), [0.0, 1.0], [0, 1]),
    ],
)
def test_a_kink_or_a_jump_keeps_the_slope_of_the_path(function, x, expected):
    np.testing.assert_array_equal(derivable(function).grad(np.array(x)), expected)


def bisection(p, steps=60):
    low, high = 0.0, 2.0 * p
    for _ in range(steps):
        middle = 0.5 * (low + high)
        if middle * math.exp(middle) > p:
            high = middle
        else:
            low = middle
    return low


def bisection_of_arrays(p):
    low, high = np.zeros_like(p), np.full_like(p, 4.0)
    while np.max(high - low) > 1e-9:
        middle = (low + high) / 2
        above = np.sign(middle**3 - p) == 1
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return np.sum(low)


def bisection_by_recursion(p, low=0.0, high=4.0):
    middle = (low + high) / 2
    if high - low < 1e-10:
        return middle
    if (low**2 - p) * (middle**2 - p) <= 0:
        return bisection_by_recursion(p, low, middle)
    return bisection_by_recursion(p, middle, high)


@pytest.mark.parametrize(
    "row", [(bisection, 1.5), (bisection_of_arrays, POINT), (bisection_by_recursion, 2.0)], ids=name
)
def test_a_search_is_refused(row):
    f = derivable(row[0])
    for attempt in (f.grad, f.hessian, f.jacobian, lambda x: f.jvp((x,), x), lambda x: f.vjp(x)[1](1.0)):
        with pytest.raises(adjoin.AdjoinError, match=r"test_singular_points.py:\d+: .* comparisons"):
            attempt(row[1])


def polished(p):
    x = bisection(p)
    return x - (x * math.exp(x) - p) / ((1 + x) * math.exp(x))


def test_a_search_that_ends_with_a_newton_step_is_right():
    check(polished, 1.5, higher=False)


def test_a_vector_of_a_repeated_eigenvalue_is_refused():
    def first_vector(a):
        return np.linalg.eigh(a)[1][0, 0] ** 2

    with pytest.raises(adjoin.AdjoinError, match=r"test_singular_points.py:\d+: eigenvalues"):
        derivable(first_vector).grad(np.eye(2))


def test_a_memo_that_holds_a_constant_is_refused():
    def remembering(x):
        sines = {0.7: math.sin(0.7)}
        if x not in sines:
            sines[x] = math.sin(x)
        return sines[x]

    with pytest.raises(adjoin.AdjoinError, match=r"test_singular_points.py:\d+: "):
        derivable(remembering).grad(0.7)


LOG = []


def noisy(x):
    print("once")
    LOG.append(np.random.normal())
    return LOG[-1] * 0 + np.random.uniform() * (0.0 if x == 0 else x)


def printing(x):
    print("once")
    return 0.0 if x == 0 else x


@pytest.mark.parametrize("function", [noisy, printing])
def test_the_runs_nearby_have_no_effects(function, capsys):
    LOG.clear()
    np.random.seed(0)
    found, count = derivable(function).grad(0.0), len(LOG)
    assert capsys.readouterr().out == "once\n" and count <= 1
    following = np.random.uniform()
    np.random.seed(0)
    assert found == pytest.approx(function(1.0))
    assert following == np.random.uniform()


def test_an_emitted_file_confirms_its_derivative(tmp_path):
    (tmp_path / "guarded.py").write_text("def loss(x):\n    return 1.0 if x == 0 else 1 + 2 * x\n")
    output = tmp_path / "guarded_grad.py"
    words = ["emit", f"{tmp_path}/guarded.py:loss", "--example", "1.0", "--backend", "python", "-o", str(output)]
    assert CliRunner().invoke(main, words).exit_code == 0
    spec = importlib.util.spec_from_file_location("guarded_grad", output)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert module.loss_grad(0.0) == pytest.approx(2.0)


def test_an_inner_derivative_is_confirmed_at_a_point_of_its_own():
    def stiffness(modulus):
        energy = adjoin.hessian(lambda f: modulus * np.sum(np.linalg.eigvalsh(f.T @ f) ** 2))
        return energy(np.eye(2))[0, 1, 1, 0] + modulus * adjoin.grad(rotated)(np.zeros(3), POINT)[0]

    assert derivable(stiffness).value_and_grad(2.0) == pytest.approx((2 * (4 - 6), 4 - 6))


def test_a_call_from_numba_is_confirmed():
    f = differentiate(skips_zeros)
    caller, a = numba.njit(lambda x, a: f.value_and_grad(x, a)), normal(3, 3)
    for x in (POINT, np.array([1.0, 0.0, 2.0])):
        np.testing.assert_allclose(caller(x, a)[1], 2 * a.T @ a @ x, atol=1e-9)


def test_clipping_in_place_is_no_search():
    def clipped(x):
        z = 2 * x
        z[z < 0] = 0
        return np.sum(z**2)

    assert "search_count" not in derivable(clipped).source("grad", POINT)


def test_a_limit_of_zero():
    def symmetric(x):
        return np.sum(np.sort(x) ** 2 * 1.5) + (x.max() + x.min() + np.median(x)) ** 2

    slope = differentiate(symmetric, backend="python").jvp((np.full(3, 0.7),), np.array([0.3, -0.8, 0.5]))[1]
    assert abs(slope) < 1e-9


@pytest.mark.parametrize("count", [2.0, 2.001, 2.01])
def test_a_jump_nearby_does_not_hide_a_search(count):
    def f(x):
        low, high = 0.0, 9.0
        while high - low > 1e-12:
            middle = (low + high) / 2
            low, high = (middle, high) if middle * middle < x[0] else (low, middle)
        return low + x[0] * int(x[1])

    with pytest.raises(adjoin.AdjoinError, match="this search"):
        differentiate(f, backend="python").grad(np.array([7.0, count]))


def test_the_square_of_a_modulus_is_watched_only_above_the_first_order():
    f, x = adjoin.differentiate(lambda x: np.sum(np.abs(x) ** 2), backend="python"), np.zeros(2)
    assert "Watch" not in f.source("grad", x) and not f.grad(x).any()
    np.testing.assert_allclose(f.hvp((x,), np.ones(2)), 2)

"""Jacobians, Hessians, batches and Taylor mode. `checks.check` also tries these on a sample of all its functions."""

import math
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse
from checks import BACKEND, check, normal, positive, sample
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import adjoin
from adjoin import Active, AdjoinError, BatchDuplicated, Duplicated, Forward, Reverse, autodiff, differentiate, shadow

BOTH = pytest.mark.parametrize("backend", ["python", "cpu"])
X, V = normal(4), normal(4, seed=1)


def made(function, wrt=None, **options):
    return differentiate(function, wrt, **{"backend": BACKEND, **options})


@dataclass
class Layer:
    weights: np.ndarray
    bias: float
    name: str = "layer"


def tangled(x, k):
    """A while loop, branches, a list of arrays, swapped buffers, recursion and BLAS: all that needs a tape."""

    def power(y, n):
        return y if n <= 1 else y * power(np.cos(y), n - 1)

    u, new, kept, total = x.copy(), np.zeros_like(x), [], 0.0
    while total < 3.0:
        for i in range(len(u)):
            new[i] = np.sin(u[i - 1]) * k if u[i] > 0 else u[i] ** 2 / 3
        u, new = new, u
        kept.append(u * k)
        total += 1.0 + 0.1 * u[0] ** 2
    square = np.outer(kept[0], kept[-1]) + 3 * np.eye(len(x))
    return total + power(u[1], len(kept)) + np.linalg.solve(square @ square, x).sum()


@pytest.mark.parametrize("backend", sample(["python", "cpu"], 2))
def test_every_kind_of_tape(backend):
    f, args, along = made(tangled, (0, 1), backend=backend), (X, 0.7), (V, 0.3)
    slope = [(a - b) / 2e-6 for a, b in zip(f.grad(X + 1e-6 * V, 0.7 + 3e-7), f.grad(X - 1e-6 * V, 0.7 - 3e-7))]
    (xx, xk), (kx, kk) = f.hessian(*args)
    assert (xx.shape, xk.shape, kx.shape, np.shape(kk)) == ((4, 4), (4,), (4,), ())
    for found in (f.hvp(args, along), (xx @ V + 0.3 * xk, kx @ V + 0.3 * kk)):
        assert_allclose(np.append(*found), np.append(*slope), atol=1e-7)
    assert f.taylor(args, along, 2)[2] == pytest.approx(slope[0] @ V + 0.3 * slope[1])


def test_every_kind_of_tape_in_reverse_over_reverse():
    check(tangled, X, 0.7, higher=True)


# Taylor mode


@BOTH
def test_float32_stays_float32(backend):
    x, along = np.zeros(2, np.float32), np.array([1, 0], np.float32)
    second = adjoin.derivative(lambda x: np.sum(np.exp(x)), x, along, 2, backend=backend)
    assert second == 1 and second.dtype == np.float32


@BOTH
def test_order_16(backend):
    found = made(lambda x: math.exp(2 * x), backend=backend).taylor((0.3,), 1.0, 16)
    assert_allclose(found, math.exp(0.6) * 2.0 ** np.arange(17), rtol=1e-13)


@pytest.mark.parametrize(
    ("function", "x", "closed_form"),
    [
        (np.sin, 0.4, lambda x, k: np.sin(x + k * np.pi / 2)),
        (np.log, 1.7, lambda x, k: -math.factorial(k - 1) * (-x) ** -k),
        (np.sqrt, 1.7, lambda x, k: math.prod(0.5 - j for j in range(k)) * x ** (0.5 - k)),
        (lambda x: x**-2.5, 1.7, lambda x, k: math.prod(-2.5 - j for j in range(k)) * x ** (-2.5 - k)),
        (lambda x: x**-3, -1.7, lambda x, k: math.prod(-3 - j for j in range(k)) * x ** (-3 - k)),
        (lambda x: 1 / (1 - x), 0.4, lambda x, k: math.factorial(k) / (1 - x) ** (k + 1)),
        (lambda x: 2.0**x, 0.4, lambda x, k: math.log(2) ** k * 2**x),
        (lambda x: (np.exp(1j * x) * np.exp(x)).imag, 0.4, lambda x, k: ((1 + 1j) ** k * np.exp((1 + 1j) * x)).imag),
        (
            lambda x: np.tan(np.arctan(x)) * np.cosh(x),
            0.4,
            lambda x, k: sum(s**k * (x + s * k) * np.exp(s * x) for s in (1, -1)) / 2,
        ),
    ],
)
def test_high_orders(function, x, closed_form):
    assert_allclose(made(function).taylor((x,), 1.0, 9)[1:], [closed_form(x, k) for k in range(1, 10)], rtol=1e-9)


@pytest.mark.parametrize("function", [lambda x, n: x**3, lambda x, n: x**n, lambda x, n: x ** float(n)])
def test_integer_powers_at_zero(function):
    assert made(function).taylor((0.0, 3), 1.0, 5) == (0, 0, 0, 6, 0, 0)


def test_the_code_grows_with_the_square_of_the_order():
    f = made(lambda x: np.tanh(x) / np.sqrt(1 + np.sin(x) ** 2))
    sizes = [len(f._dispatcher("taylor", [0.5], order).compile([0.5]).plan.text) for order in (12, 24)]
    assert sizes[1] < 5 * sizes[0]


def test_taylor_of_structures_and_order_zero():
    f = made(lambda layer: {"out": layer.weights * layer.bias**2, "count": 3})
    found = f.taylor((Layer(X, 2.0),), Layer(V, 1.0), 4)
    assert_allclose([each["out"] for each in found], [4 * X, 4 * X + 4 * V, 2 * X + 8 * V, 6 * V, 0 * V])
    assert [each["count"] for each in found] == [3, None, None, None, None]
    assert len(f.taylor((Layer(X, 2.0),), Layer(V, 1.0), 0)) == 1


def test_taylor_through_factorisations():
    def invariants(a):
        s = a @ a.T + np.eye(3)
        logs = np.log(np.linalg.eigvalsh(s)).sum(), np.linalg.slogdet(s)[1], np.log(np.linalg.det(s))
        return np.array([*logs, 2 * np.log(np.diag(np.linalg.cholesky(s))).sum()])

    found = np.array(made(invariants).taylor((normal(3, 3),), normal(3, 3, seed=1), 5))
    assert np.abs(found).min() > 1e-3
    assert_allclose(found, found[:, :1].repeat(4, axis=1), rtol=1e-8)


def test_an_unused_nan_does_no_harm_at_any_order():
    f, x = made(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0.0))), np.array([-1.0, 0.0, 1.0])
    assert_allclose(f.hessian(x), np.diag([0, 0, -0.25]))
    assert_allclose(f.taylor((x,), np.ones(3), 3), [1, 0.5, -0.25, 0.375])


# Hessians and Jacobians


@BOTH
def test_least_squares_at_zero_residual(backend):
    a = normal(6, 4)
    assert_allclose(
        made(lambda x, b: np.sum((a @ x - b) ** 2), backend=backend).hessian(0 * X, np.zeros(6)), 2 * a.T @ a
    )


@pytest.mark.parametrize(("rows", "columns"), [(3, 40), (40, 3), (35, 40), (50, 40), (0, 20), (20, 0)])
def test_jacobian_in_either_mode(rows, columns):
    a, x = normal(rows, columns), normal(columns)
    assert_allclose(made(lambda x, a: np.tanh(a @ x)).jacobian(x, a), a / np.cosh(a @ x)[:, None] ** 2, atol=1e-12)


@BOTH
def test_jacobian_of_structures(backend):
    def outputs(layer, x):
        x *= 2
        return layer.weights @ x + layer.bias, (x.sum(), len(x))

    layer, x = Layer(normal(2, 20), 0.5), normal(20).astype(np.float32)
    (by_layer, by_x), ((total_by_layer, total_by_x), count) = made(outputs, (0, 1), backend=backend).jacobian(layer, x)
    assert_allclose(by_layer.weights, np.einsum("ij,k->ijk", np.eye(2), 2 * x))
    assert (by_layer.bias.tolist(), by_layer.name, count) == ([1, 1], None, None)
    assert_allclose(by_x, 2 * layer.weights, rtol=1e-6)
    assert by_x.dtype == np.float32 and (total_by_x == 2).all() and total_by_layer.bias == 0
    assert (x == normal(20).astype(np.float32)).all()


def test_a_jacobian_needs_memory_for_a_few_columns_only():
    def spread(x):
        wide = np.outer(x, np.ones(30))
        wide[0] *= 2
        return wide.sum(axis=1)

    f, x = made(spread, backend="cpu"), normal(200)
    f.jacobian(x)
    tracemalloc.start()  # Numba allocates through Python, so this sees its arrays
    found, peak = f.jacobian(x), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, np.diag([60] + [30] * 199))
    assert 200 * 200 * 8 + 200 * 30 * 8 * 8 < peak < 200 * 30 * 200 * 8 / 3


@pytest.mark.parametrize("method", ["jacobian", "hessian"])
def test_prints_happen_once(method, capsys):
    def noisy(x):
        print("called")
        return x**3 if method == "jacobian" else np.sum(x**4) / 4

    x = normal(40)
    assert_allclose(getattr(made(noisy), method)(x), np.diag(3 * x**2))
    assert capsys.readouterr().out == "called\n"


def test_aux():
    f = made(lambda x: (np.sum(x**3), {"size": len(x)}), aux=True)
    for found, aux in (f.jacobian(X), f.hessian(X), f.hvp((X,), V), f.taylor((X,), V, 2)):
        assert aux == {"size": 4} and len(found) in (3, 4)


# Sparse Jacobians


def reaction(t, u):
    rate = -2 * u - u**3
    rate[1:] += u[:-1]
    rate[:-1] += u[1:]
    return rate


def band(n):
    return scipy.sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(n, n))


@BOTH
def test_sparse_jacobian(backend):
    u, f = normal(50), made(reaction, 1, sparsity=band(50), backend=backend)
    assert f._sparsity.by_columns.count == 3
    assert_allclose(f.jacobian(0.0, u).toarray(), band(50).toarray() + np.diag(-3 - 3 * u**2))


def test_sparse_jacobian_of_many_colours():
    a = normal(30, 60) * (normal(30, 60, seed=1) > 0.5)
    found = made(lambda x: np.sin(a @ x), sparsity=scipy.sparse.coo_matrix(a)).jacobian(np.zeros(60))
    assert isinstance(found, scipy.sparse.csr_matrix)
    assert_allclose(found.toarray(), a)


def test_sparse_hessian():
    f, x = made(lambda x: np.sum((x[1:] - x[:-1] ** 2) ** 2), sparsity=band(20)), normal(20)
    assert_allclose(f.hessian(x).toarray(), made(f).hessian(x))


def test_scipy_takes_sparse_jacobians():
    u, options = positive(30), {"sparsity": band(30), "backend": BACKEND}
    stiff = solve_ivp(
        reaction, (0, 1), u, "BDF", jac=adjoin.jacobian(reaction, wrt=1, **options), rtol=1e-8, atol=1e-10
    )
    assert stiff.njev > 0
    assert_allclose(stiff.y[:, -1], solve_ivp(reaction, (0, 1), u, rtol=1e-10, atol=1e-10).y[:, -1], atol=1e-6)

    def residual(guess):
        return reaction(0.0, guess) - reaction(0.0, u)

    assert_allclose(least_squares(residual, np.ones(30), adjoin.jacobian(residual, **options)).x, u, atol=1e-5)


# Batches


@BOTH
def test_ten_tangents_in_one_pass(backend, capsys):
    def noisy_sine(x):
        print("called")
        return math.sin(x)

    found = autodiff(Forward, noisy_sine, BatchDuplicated(2.0, tuple(map(float, range(10)))), backend=backend)
    assert isinstance(found, tuple) and capsys.readouterr().out == "called\n"
    assert_allclose(found, math.cos(2) * np.arange(10))


def advance(layer, state):
    for _ in range(len(state)):
        state[:] = np.tanh(layer.weights @ state + layer.bias)
    layer.bias *= state[0]
    return state * 2


@BOTH
@pytest.mark.parametrize("mode", [Forward, Reverse])
def test_a_batch_does_what_its_lanes_do(mode, backend):
    def arguments():
        lanes = [(Layer(normal(4, 4, seed=k), float(k)), normal(4, seed=k)) for k in (2, 3, 4)]
        return (Layer(normal(4, 4), 0.5), X.copy()), lanes

    def numbers(layer, state):
        return np.concatenate([layer.weights.ravel(), [layer.bias], state])

    seeds = (V, 2 * V, X) if mode is Reverse else None
    args, lanes = arguments()
    found = autodiff(mode, advance, *map(BatchDuplicated, args, zip(*lanes)), seed=seeds, backend=backend)
    for k in range(3):
        own, shadows = arguments()
        single = autodiff(mode, advance, *map(Duplicated, own, shadows[k]), seed=seeds and seeds[k], backend=BACKEND)
        assert_allclose(numbers(*lanes[k]), numbers(*shadows[k]), atol=1e-12)
        assert_allclose(numbers(*args), numbers(*own))
        assert found == (None, None) if mode is Reverse else np.allclose(found[k], single)


@pytest.mark.parametrize("width", [1, 3, 20])
@pytest.mark.parametrize("function", [tangled, lambda x, k: k * np.sum(x[1:] * np.exp(x[:-1]))])
def test_batches_agree_with_the_gradient(function, width):
    d_x, d_k = made(function, (0, 1)).grad(X, 0.7)
    directions, shadows = normal(width, 4), np.zeros((width, 4))
    found = autodiff(Forward, function, BatchDuplicated(X, tuple(directions)), 0.7, backend=BACKEND)
    assert_allclose(found, directions @ d_x)
    seeds = tuple(directions[:, 0])
    _, found = autodiff(Reverse, function, BatchDuplicated(X, tuple(shadows)), Active(0.7), seed=seeds, backend=BACKEND)
    assert_allclose(np.column_stack([shadows, found]), np.outer(seeds, np.append(d_x, d_k)))


def squares(x, y=0.0):
    return x * x + y


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: made(squares).taylor((X,), V, -1), "order must be an integer that is 0 or more"),
        (lambda: made(squares).taylor((X,), V, 1.5), "order must be an integer"),
        (lambda: made(squares).taylor((X,), V, 171), "highest that adjoin takes is 170"),
        (lambda: made(squares).taylor((X,), V[:3], 2), r"direction must be numbers of shape \(4,\)"),
        (lambda: made(squares, (0, 1)).taylor((X, 1.0), V, 2), "direction must be a tuple or list of 2"),
        (lambda: made(squares).taylor(X, V, 2), "taylor takes the arguments as one tuple"),
        (lambda: made(lambda x: x @ x).hvp((X,), 1.0), r"v must be numbers of shape \(4,\)"),
        (lambda: made(squares).hessian(X), "needs a real scalar result"),
        (lambda: made(squares).jacobian(X + 1j), "Jacobian needs real arguments"),
        (lambda: made(squares, sparsity=np.eye(5)).jacobian(X), "sparsity has 5 columns, but the Jacobian has 4"),
        (lambda: made(squares, sparsity=np.eye(3, 4)).jacobian(X), "sparsity has 3 rows, but the Jacobian has 4"),
        (lambda: made(reaction, 1, sparsity=np.tri(4)).jacobian(0.0, X), "row 0 .* an entry that sparsity lacks"),
        (lambda: made(squares, sparsity=[1, 0]), "sparsity must be"),
        (lambda: autodiff(Forward, squares, BatchDuplicated(X, V)), "a tuple of one or more shadows"),
        (lambda: autodiff(Forward, squares, BatchDuplicated(X, (V, V[:2]))), "shadow of x is"),
        (lambda: autodiff(Forward, squares, BatchDuplicated(X, (V, V)), Duplicated(1.0, 1.0)), "as many as the others"),
        (lambda: autodiff(Reverse, squares, BatchDuplicated(X, (shadow(X),) * 2), seed=(V, V)), "share memory"),
        (lambda: autodiff(Reverse, squares, BatchDuplicated(X, (0 * X, 0 * X)), seed=V), "a tuple of 2 seeds"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(AdjoinError, match=message):
        mistake()

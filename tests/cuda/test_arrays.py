"""Array code as generated kernels: on device arrays, and with backend="cuda" on host ones."""

import importlib
import math
import os
import subprocess
import sys
from dataclasses import dataclass

import numba
import numpy as np
import pytest
import scipy.special
from checks import check, fails_alike, normal, positive, refused, sample
from numba import cuda
from numpy.testing import assert_allclose

import adjoin
from adjoin import AdjoinError, BatchDuplicated, Duplicated, Forward, Reverse, autodiff, differentiate, shadow
from adjoin.runtime.device import SIMULATED

X, V, A = normal(7), normal(7, seed=1), normal(4, 7)


def kernel_text(function, *args, mode="grad", wrt=None):
    return differentiate(function, wrt, backend="cuda").source(mode, *args)


def scalar_while(x):
    term, total = 3 + x[3] ** 2, 0.0
    while (term := term * np.sin(x[0]) ** 2 / 2) > 1e-6:
        total += term * term
    return total + term


def diffuse(u, rate, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += rate * u[1:-1, 1:-1] * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return np.sum(u**2)


@numba.njit(parallel=True)
def permuted_roots(x, order):
    out, total = np.empty_like(x), 0.0
    for i in numba.prange(len(x)):
        root, steps = x[i], np.empty(len(x))
        while abs(root * root - x[i]) > 1e-13:
            root = 0.5 * (root + x[i] / root)
        steps[:] = root * x
        out[order[i]] = steps[i] * steps[0]
        total += root
    return out * total


def settle(x):
    """The host has to know when to stop."""
    kept, scale = [], 1.0
    while np.max(np.abs(x)) > 0.3:
        x = np.tanh(x) * 0.6
        scale = scale * np.sum(x * x) + 1
        kept.append(x * scale)
    return kept[0] * kept[-1], scale


def halves(x):
    return np.sum(np.sin(x)) if len(x) < 3 else halves(x[: len(x) // 2]) * halves(x[len(x) // 2 :])


def test_a_product_with_itself(cp):
    value, gradient = differentiate(lambda x: x @ x + 1).value_and_grad(cp.asarray(X))
    assert isinstance(value, cp.ndarray) and isinstance(gradient, cp.ndarray)
    assert_allclose([float(value), *gradient.get()], [X @ X + 1, *(2 * X)])


def test_a_second_derivative_in_float32(cp, kernels):
    x, along = cp.zeros(2, np.float32), cp.asarray(np.array([1, 0], np.float32))
    second = adjoin.derivative(lambda x: cp.sum(cp.exp(x)), x, along, 2)
    assert (float(second), second.dtype) == (1, np.float32)
    assert kernels.libdevice() >= {"__nv_expf"} and not kernels.float64()


def test_the_hosts_sine_outlives_the_devices(cp, kernels):
    f = differentiate(lambda x: np.sum(np.sin(x)))
    for x in (cp.asarray(X), X, cp.asarray(X), cuda.to_device(X)):
        kernels.clear()
        gradient = f.grad(x)
        assert type(gradient) is type(x) and kernels.libdevice() == (set() if x is X else {"__nv_cos"})
        assert_allclose(
            gradient if x is X else gradient.get() if hasattr(x, "get") else gradient.copy_to_host(), np.cos(X)
        )


def test_tangents_through_a_name_after_the_device_was_used(cp):
    assert_allclose(adjoin.grad(lambda x: np.sum(np.sin(x)))(cp.asarray(X)).get(), np.cos(X))
    tangents = adjoin.BatchDuplicated(2.0, tuple(np.arange(10.0)))
    found = adjoin.autodiff(adjoin.Forward, lambda x, name: getattr(math, name)(x), tangents, "sin")
    assert_allclose(found, math.cos(2) * np.arange(10))


def test_float32_kernels_hold_no_float64(cp, kernels):
    def loss(x, k):
        y = np.maximum(x / len(x), 0) ** 1.5 + 2 * np.tanh(k * x) ** 3 + np.abs(x) % 0.3
        return np.max(y) + np.mean(np.where(x > 0, np.sqrt(y * y + 1), 1 / (2 + y))) + np.linalg.norm(y)

    x = X.astype(np.float32)
    found = differentiate(loss).grad(cp.asarray(x), np.float32(0.7))
    assert found.dtype == np.float32 and not kernels.float64()
    assert_allclose(found.get(), differentiate(loss, backend="python").grad(x, np.float32(0.7)), rtol=1e-4)


@pytest.mark.parametrize(
    "row",
    [
        (lambda a, x: np.tanh(a * x + x[0]).sum(axis=0) / np.max(a), A, X),
        (lambda a, x: np.prod(x) * np.cumsum(a, axis=1) + np.sort(x), A, X),
        (lambda x: x[np.array([0, 2, 2, 6] * 10)] * x[x > 0].sum() * np.all(x < 5), X),
        (lambda x: np.histogram(V, 3, weights=x)[0] * np.interp(x[:3], [-1, 0, 1], x[4:]), X),
        (lambda a: np.linalg.solve(a @ a.T + np.eye(4), a).T @ np.linalg.eigvalsh(a @ a.T), A),
        (lambda x: np.abs(np.fft.rfft(x) * np.exp(1j * x[:4] * x[0])), X),
        (lambda x: scipy.special.logsumexp(x) * scipy.special.erf(x) + scipy.special.gammaln(x * x), X),
        (diffuse, normal(5, 6), 0.1, 2),
        (permuted_roots.py_func, positive(5), np.array([2, 0, 1, 4, 3])),
        (settle, X),
        (scalar_while, X),
        (halves, X),
    ],
    ids=lambda row: f"line{row[0].__code__.co_firstlineno}",
)
def test_on_several_threads(row, cp):
    check(*row, backend="cuda", higher=False)


def test_higher_derivatives(cp):
    check(lambda u, rate: diffuse(u, rate, 1), normal(4, 4), 0.1, backend="cuda", higher=True)


@pytest.mark.parametrize("name", ["rosenbrock", "logsumexp", "mlp", *sample(["heat2d", "shallow_water"], 2)])
def test_the_host_never_waits(name, cp, syncs):
    workload = importlib.import_module(name)
    inputs = workload.inputs(np.random.default_rng(0), 1e-4)
    wrt = tuple(key for key in workload.WRT if isinstance(inputs[key], np.ndarray))
    moved = {key: cp.asarray(x) if isinstance(x, np.ndarray) else x for key, x in inputs.items()}
    _, found = differentiate(workload.objective, wrt).value_and_grad(**moved)
    # An index array has to be checked.
    assert syncs.count <= sum(isinstance(x, np.ndarray) and x.dtype.kind == "i" for x in inputs.values())
    for got, want in zip(found, differentiate(workload.objective, wrt, backend="python").grad(**inputs)):
        assert_allclose(got.get(), want, rtol=1e-9, atol=1e-12)


def test_an_expression_is_one_kernel():
    text = kernel_text(lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), X)
    assert text.count("@kernel") == 1 and "cuda.gridsize(1)" in text and "atomic" not in text


def test_a_stencil_is_gathered_and_an_index_array_needs_atomics():
    assert "atomic" not in kernel_text(diffuse, normal(5, 6), 0.1, 2, wrt=(0, 1))
    assert "cuda.atomic.add" in kernel_text(lambda x, picks: np.sum(x[picks] ** 2), X, np.array([1, 1]))


def test_prange_becomes_kernels():
    text = kernel_text(permuted_roots, positive(5), np.arange(5), mode="vjp")
    loops = [part for part in text.split("@kernel")[1:] if "root" in part.partition("\n\n\n")[0]]
    assert loops and all("cuda.gridsize(1)" in part for part in loops)


@dataclass
class State:
    u: object
    rate: float


def advance(state):
    state.u[1:] = np.sin(state.u[:-1]) * state.rate
    return np.sum(state.u**2)


@pytest.mark.parametrize("mode", [Forward, Reverse])
def test_in_place_on_the_device(mode, cp):
    def run(move, back):
        state, shadows = State(move(X.copy()), 0.5), [State(move(k * V), 1.0) for k in (1, 2)]
        found = autodiff(
            mode, advance, BatchDuplicated(state, shadows), backend="auto" if move is cp.asarray else "python"
        )
        return [
            *back(state.u),
            *(x for each in shadows for x in (*back(each.u), each.rate)),
            *(float(x or 0) for x in found),
        ]

    assert_allclose(run(cp.asarray, cp.asnumpy), run(np.asarray, np.asarray))


def test_a_shadow_on_the_device_is_added_to(cp):
    x = cp.asarray(X)
    d_x = shadow(x)
    for _ in range(2):
        autodiff(Reverse, lambda x: x @ x + 1, Duplicated(x, d_x))
    assert_allclose(d_x.get(), 4 * X)


def test_a_hessian_stays_on_the_device(cp, syncs):
    found = adjoin.hessian(lambda x: cp.sum(x**3))(cp.asarray(X))
    assert syncs.count == 0
    assert_allclose(found.get(), np.diag(6 * X))


def test_a_jacobian_is_assembled_on_the_device(cp, syncs):
    f = differentiate(lambda x, k: (x[:2] * k, x[-1] * k), (0, 1)).jacobian
    for n in (3, 20):  # by columns, and by rows
        x = normal(n)
        (first, second), (third, fourth) = f(cp.asarray(x), 2.0)
        assert syncs.count == 0
        for found, expected in zip((first, second, third, fourth), (2 * np.eye(2, n), x[:2], 2 * np.eye(n)[-1], x[-1])):
            assert_allclose(found.get(), expected)
        syncs.count = 0


def test_errors_and_prints_arrive(cp, capsys):
    fails_alike(lambda x, picks: x[picks], X, np.array([0, 1, 7, 2]), backend="cuda")
    differentiate(lambda x: print(x[:2] * 0, np.sum(x > 9)) or x[0]).grad(cp.asarray(np.abs(X)))
    assert capsys.readouterr().out == "[0. 0.] 0\n"


def test_refusals(cp):
    with pytest.raises(AdjoinError, match="x is on the GPU, but y is on the host"):
        differentiate(lambda x, y: x @ y).grad(cp.asarray(X), V)
    for backend in ("cpu", "python"):
        refused(
            lambda x: x @ x, cp.asarray(X), match=f'x is a device array, which backend="{backend}"', backend=backend
        )
    refused(
        lambda x: scipy.special.k0(x), positive(3), match="k. of float64 has no version on the device", backend="cuda"
    )


@pytest.mark.skipif(not SIMULATED, reason="it hides the GPU, and needs ruff")
def test_with_no_gpu_code_is_emitted_and_running_it_is_refused(tmp_path):
    (tmp_path / "model.py").write_text(
        "import numpy as np\n\n\ndef loss(x):\n    return np.sum(np.sin(x[1:]) * x[:-1])\n"
    )

    def run(*args, **settings):
        hidden = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"}
        options = {"cwd": tmp_path, "env": os.environ | hidden | settings, "capture_output": True, "text": True}
        return subprocess.run([sys.executable, *args], **options)

    command = "emit model.py:loss --example np.ones(3) --backend cuda --mode grad --mode hvp -o out.py"
    assert run("-c", "from adjoin.cli import main; main()", *command.split()).returncode == 0
    assert run("-m", "ruff", "check", "--isolated", "out.py").returncode == 0
    program = "import numpy as np, out; print(out.loss_grad(np.zeros(4) + np.pi / 2).round(9))"
    assert run("-c", program, NUMBA_ENABLE_CUDASIM="1").stdout == "[1. 1. 1. 0.]\n"
    assert "AdjoinError" in run("-c", program).stderr


def test_a_shortcut_is_confirmed(cp):
    f, x = differentiate(lambda x: np.sum(np.where(x == 0, 0, np.sin(x)))), np.array([0.0, 1.0])
    assert_allclose(f.grad(cp.asarray(x)).get(), np.cos(x))
    assert_allclose(f.vjp(cp.asarray(x))[1](1.0).get(), np.cos(x))
    assert_allclose(f.jvp((cp.asarray(x),), cp.ones(2))[1].get(), np.sum(np.cos(x)))


def test_the_checks_of_many_gathers_are_read_once(cp, syncs):
    def shuffle(x, first, second, steps):
        for _ in range(steps):
            x = np.sin(x[first])
        return x[second].sum()

    f, order = differentiate(shuffle), np.array([2, 2, 0])
    expected = differentiate(shuffle, backend="python").grad(X[:3], order, order, 4)
    x, good, bad = cp.asarray(X[:3]), cp.asarray(order), cp.asarray(order + 1)
    found = f.grad(x, good, good, 4)
    assert syncs.count == 1
    assert_allclose(found.get(), expected)
    for indices in ((bad, good), (good, bad)):
        with pytest.raises(IndexError):
            f.grad(x, *indices, 4)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_complex_broadcast_has_no_launch_for_each_row(cp, kernels, dtype):
    def loss(row, matrix):
        return np.sum((matrix * row).real ** 2)

    row, matrix = (X[:2] + 1j * V[:2]).astype(dtype), (normal(9, 2) + 2j).astype(dtype)
    found = differentiate(loss).grad(cp.asarray(row), cp.asarray(matrix))
    assert len(kernels.launches) < len(matrix)
    assert_allclose(found.get(), differentiate(loss, backend="python").grad(row, matrix), 1e-5)


def test_a_stack_of_small_systems_is_solved_at_once(cp, syncs):
    def loss(a, b):
        return np.sum(np.linalg.solve(a, b) ** 2) + np.sum(np.linalg.det(a))

    a, b = normal(6, 3, 3), normal(3, 2, seed=1)
    found = differentiate(loss).grad(cp.asarray(a), cp.asarray(b))
    assert syncs.count < len(a)
    assert_allclose(found.get(), differentiate(loss, backend="python").grad(a, b))

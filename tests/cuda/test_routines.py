"""Linear algebra and Fourier transforms through CuPy, against the host's."""

import warnings

import numpy as np
import pytest

from adjoin import runtime
from adjoin.runtime import device

STACKS = pytest.mark.parametrize("stack", [(), (2, 3), (0,)], ids=str)
KINDS = pytest.mark.parametrize("dtype", [float, complex])


@pytest.fixture(params=["cupy", "default"], autouse=True)
def memory(request):
    """By default, the simulator's memory is NumPy's."""
    if request.param == "cupy":
        request.getfixturevalue("cp")


def random(*shape, dtype=float):
    parts = np.random.default_rng(sum(shape)).normal(size=(2, *shape))
    return parts[0] + 1j * parts[1] if dtype is complex else parts[0]


def on_device(name, *args):
    """What a routine returns, and its arguments afterwards."""
    moved = [device.to_device(x) if isinstance(x, np.ndarray) else x for x in args]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        failed = getattr(device, name)(*moved)
    return failed, *(device.to_host(y) if isinstance(x, np.ndarray) else x for x, y in zip(args, moved))


def compare(name, *args, up_to_signs=False):
    """The host's routine fills its outputs among `args`."""
    failed, *found = on_device(name, *args)
    assert failed == getattr(runtime, name)(*args)
    for ours, theirs in zip(found, args):
        np.testing.assert_allclose(*map(abs if up_to_signs else np.asarray, (ours, theirs)), atol=1e-10)
    return found


@STACKS
@KINDS
def test_products_and_solves(stack, dtype):
    a, b = random(*stack, 3, 3, dtype=dtype), random(*stack, 2, 3, dtype=dtype)
    compare("matmul", b, a, np.zeros_like(b))
    compare("tie", a, b, np.zeros_like(b))
    lu, pivots, lower = np.zeros_like(a), np.zeros(a.shape[:-1], np.int64), np.zeros_like(a)
    compare("getrf", a, lu, pivots)
    compare("potrf", np.tril(a @ a.mT.conj() + np.eye(3)), lower)
    for transposed in (False, True):
        compare("getrs", a, b, transposed, lu, pivots, np.zeros_like(b))
        compare("trsm", a, b, transposed, lower, np.zeros_like(b))


def test_failures_are_returned():
    a = np.stack([np.eye(2), np.diag([1.0, 0.0])])
    assert on_device("getrf", a, np.zeros_like(a), np.zeros((2, 2), np.int64))[0] is True
    assert on_device("potrf", -a, np.zeros_like(a))[0] is True


@STACKS
@KINDS
def test_eigenvectors(stack, dtype):
    a = random(*stack, 3, 3, dtype=dtype)
    a[..., range(3), range(3)] = a[..., range(3), range(3)].real
    for upper in (False, True):
        *_, values, vectors = compare("syevd", a, upper, np.zeros(a.shape[:-1]), np.zeros_like(a), up_to_signs=True)
        part = np.triu if upper else np.tril
        np.testing.assert_allclose(part(vectors.mT * values[..., None, :] @ vectors.conj()), part(a), atol=1e-10)
    compare("geev", a, np.zeros((*stack, 1 + (dtype is float), 3), dtype), np.zeros_like(a))


@STACKS
@pytest.mark.parametrize("m, n, full", [(4, 2, False), (4, 2, True), (2, 4, False), (2, 4, True)])
def test_orthogonal_factors(stack, m, n, full):
    a, k = random(*stack, m, n), min(m, n)
    columns, rows = (m, n) if full else (k, k)
    empties = (np.zeros((*stack, *shape)) for shape in [(columns, m), (k,), (n, rows), (columns, m), (n, m)])
    failed, _, u, s, v = on_device("gesdd", a, next(empties), next(empties), next(empties))
    _, _, q, r = on_device("geqrf", a, *empties)
    assert failed is False
    np.testing.assert_allclose(u.mT[..., :k] * s[..., None, :] @ v.mT[..., :k, :], a, atol=1e-10)
    np.testing.assert_allclose(q.mT @ np.triu(r.mT)[..., :columns, :], a, atol=1e-10)
    for basis in (u, q):
        np.testing.assert_allclose(basis @ basis.mT - np.eye(columns), 0, atol=1e-10)


@pytest.mark.parametrize("axis", [0, 1])
def test_fourier_transforms_are_not_scaled(axis):
    x, z = random(4, 5), random(4, 5, dtype=complex)
    half, n = np.fft.rfft(x, axis=axis), x.shape[axis]
    cases = {
        "fft": (z, np.fft.fft(z, axis=axis)),
        "ifft": (z, np.fft.ifft(z, axis=axis) * n),
        "rfft": (x, half),
        "irfft": (half + 1j, np.fft.irfft(half + 1j, n, axis) * n),
    }
    for name, (a, expected) in cases.items():
        _, after, _, out = on_device(name, a, axis, np.zeros_like(expected))
        np.testing.assert_allclose(out, expected, atol=1e-10, err_msg=name)
        np.testing.assert_array_equal(after, a)


@KINDS
@pytest.mark.parametrize("stack, n", [((), 9), ((2,), 33), ((2,), 400)], ids=str)
def test_large_systems(stack, n, dtype):
    a, b = random(*stack, n, n, dtype=dtype), random(*stack, 2, n, dtype=dtype)
    _, _, lu, pivots = on_device("getrf", a, np.zeros_like(a), np.zeros(a.shape[:-1], np.int64))
    for transposed in (False, True):
        x = on_device("getrs", a, b, transposed, lu, pivots, np.zeros_like(b))[-1]
        np.testing.assert_allclose(x @ (a if transposed else a.mT), b, atol=1e-8)
    a[..., 1] = 0
    failed, _, lu, _ = on_device("getrf", a, lu, pivots)
    assert failed is True and not lu.diagonal(0, -2, -1).all(-1).any() and np.isfinite(lu).all()

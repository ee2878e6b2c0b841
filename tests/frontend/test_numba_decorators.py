"""`@stencil`, `@guvectorize`, `@cfunc` and `locals=`, against Numba itself."""

import numba
import numpy as np
import pytest
from checks import BACKEND, assert_same, check, fails_alike, normal, refused
from numba import carray, cfunc, float32, float64, guvectorize, njit, stencil, types

from adjoin import differentiate

U, V, X = normal(4, 5), normal(4, 5, seed=1), normal(6)


def check_polynomial(function, x, *others, backend=BACKEND):
    """For degree two at most, where two plain calls give the slope. Numba compiles a stencil anew for each call."""
    f, step = differentiate(function, wrt=0, backend=backend), normal(*x.shape, seed=2)
    value, tangent = f.jvp((x, *others), step)
    here, there = function(x.copy(), *others), function(x + step, *others)
    assert_same(value, here, 1e-12)
    np.testing.assert_allclose((tangent + f.jvp((x + step, *others), step)[1]) / 2, there - here, atol=1e-11)
    weights = normal(*np.shape(value), seed=3)
    assert np.sum(f.vjp(x, *others)[1](weights) * step) == pytest.approx(np.sum(weights * tangent))


@stencil(cval=1.5, standard_indexing=("w",))
def lopsided(u, v, w, scale):
    up = -2
    if scale > 100:
        return u[0, 2]
    return scale * u[up, 0] * v[1, -1] + w[0, 1] * u[0, 0] + u.shape[0]


@stencil(neighborhood=((-2, 1),))
def window(x):
    total = 0
    for k in range(-2, 2):
        total += x[k] * x[0]
    return total + np.sum(x[-1:2])


@stencil
def mean_of_neighbours(x):
    return 0.5 * (x[-1] + x[1])


@njit
def relaxed_in_place(x):
    y = x * x
    mean_of_neighbours(y, out=y)
    return window(x) + y


@njit
def with_its_own_stencil(x, w):
    return numba.stencil(lambda a: a[-1] * a[1])(x) * w


def test_a_stencil_reaches_as_far_as_its_text_does():
    check_polynomial(lambda u: lopsided(u, u, u, 0.7), normal(6, 5))


def test_stencils_in_compiled_code():
    check(relaxed_in_place, X, higher=True)
    check(with_its_own_stencil, X, 2.0)


def test_a_stencil_of_an_array_that_is_all_border():
    value, gradient = differentiate(lambda x: window(x).sum(), backend=BACKEND).value_and_grad(X[:2])
    assert value == 0 and not gradient.any()


def test_a_stencil_with_variable_offsets_needs_a_neighborhood():
    refused(lambda x: stencil(lambda a, k: a[k])(x, 1), X, match="neighborhood")


@guvectorize(["f4[:], f4, f4[:], f4[:]", "f8[:], f8, f8[:], f8[:]"], "(n),()->(n),()")
def smoothed(x, memory, out, last):
    level = 0.0
    for i in range(x.shape[0]):
        level = memory * level + np.sin(x[i])
        out[i] = level
    last[0] = level


@guvectorize("(m,n),(n)->(m)")
def accumulate(a, x, out):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[i] += a[i, j] * x[j]


@guvectorize(["f8, i8, f8[:]"], "(),()->()")
def raised(x, n, out):
    out[0] = x**n


def accumulated(a, x):
    out = np.ones((3, a.shape[0]))
    return accumulate(a, x, out=out)


@njit
def smoothed_in_numba(x, memory):
    out, last = np.empty_like(x), np.empty(len(x))
    smoothed(x, memory, out, last)
    return out, last


def into_its_own_input(x):
    y = 2 * x
    smoothed(y[:-1], 0.5, y[1:], np.zeros(()))
    return y


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (lambda x, m: smoothed(x, m), (X, 0.7)),
        (lambda x, m: smoothed(x, m), (U, normal(3, 1))),
        (lambda x: smoothed(x, 0.5), (X.astype(np.float32),)),
        (lambda m: smoothed(np.arange(4), m), (0.7,)),
        (lambda x: smoothed(x, 0.5, axis=0), (U,)),
        (lambda x: (raised(x, 2), raised(x[0], 3)), (X,)),
        (accumulated, (U, normal(3, 5))),
        (smoothed_in_numba, (U, 0.7)),
        (into_its_own_input, (X,)),
    ],
)
def test_gufuncs(function, args):
    check(function, *args)


def test_a_compiled_gufunc_serves_sizes_that_broadcast_in_another_way():
    def loss(x, memory):
        return np.sum(smoothed(x, memory)[0] ** 2)

    check(loss, U, normal(4), backend="cpu", slow=True)
    f = differentiate(loss, wrt=1, backend=BACKEND)
    assert f.grad(U, np.full(1, 0.3)) == pytest.approx(f.grad(U, np.full(4, 0.3)).sum())


def test_what_a_gufunc_does_not_take():
    fails_alike(lambda x: accumulate(x, x[0, 1:], np.zeros(4)), U)
    refused(lambda x: smoothed(x, 0.5, axes=[0, (), 0, ()]), U, match="axes")


@cfunc(types.void(types.CPointer(float64), types.CPointer(float64), types.intp))
def rates(u, du, n):
    carray(du, n)[:] = np.sin(carray(u, (n,)))
    du[0] = u[0] * u[1]


@njit
def stepped(callback, u):
    du = np.empty_like(u)
    callback(u.ctypes, du.ctypes, len(u))
    return u + du


def test_only_a_callback_s_machine_code_converts_its_arguments():
    power = cfunc("f8(f4, i8)")(lambda x, n: x**n)
    pointer = power.ctypes
    inside = njit(lambda x: power(np.float32(x), 2) + 2 * pointer(x, 2))

    def powers(x):
        return power(x, 2), power.ctypes(x, 2), pointer(x, 2), inside(x)

    values, slopes = differentiate(powers, backend=BACKEND).jvp((0.1,), 1.0)
    assert values == pytest.approx(powers(0.1), rel=1e-12)
    assert slopes == pytest.approx((0.2, 0.2, 0.2, 0.6))


def test_a_callback_with_pointers_as_an_argument():
    check(lambda u: stepped(rates, u), X)


@njit(locals={"x": float32, "count": numba.int32, "total": float32})
def declared(x, y):
    total, count = 0, 0.5
    for _ in range(3):
        total += x * y
        count += 1.7
    return total * count, x, count


def test_declared_variables():
    value, pullback = differentiate(declared, backend=BACKEND).vjp(0.1, 0.3)
    assert value == declared(0.1, 0.3)
    assert pullback((1.0, 0.0, None)) == pytest.approx(9 * 0.3)


SCALE = 2.0


def test_a_stencil_keeps_the_globals_that_it_was_made_with(monkeypatch):
    scaled = stencil(lambda x: SCALE * x[0])
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert differentiate(lambda x: scaled(x).sum(), backend=BACKEND).grad(X) == pytest.approx(2.0)


@guvectorize([(float64[:], float64[:], float64[:])], "(n),()->()", target="parallel")
def weighted_norm(x, weight, out):
    out[0] = weight[0] * np.sqrt(x[0] ** 2 + x[1] ** 2)


@numba.vectorize(["f8(f8, f8)"], target="parallel")
def damped(x, rate):
    return x * np.exp(-rate)


def test_ufuncs_for_threads():
    check(lambda u, x: damped(weighted_norm(u, x[:4]), x[5]), U, X)

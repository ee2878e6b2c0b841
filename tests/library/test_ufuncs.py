import numpy as np
import pytest
from checks import BACKEND, check, fails_alike, normal, positive, refused, table

from adjoin import differentiate

A, V, W, P = normal(3, 4), normal(5), normal(5, seed=1), positive(5)
N, M = np.array([12, -18, 0, 7, 5]), np.array([8, 4, 3, -2, 1])
ODD = np.array([np.nan, np.inf, -np.inf, 0.0, -2.5])

UFUNCS = {each.__name__: each for each in vars(np).values() if isinstance(each, np.ufunc) and each.signature is None}
INTEGRAL = "bitwise_and bitwise_or bitwise_xor bitwise_count invert left_shift right_shift gcd lcm".split()
REAL = sorted(UFUNCS.keys() - {*INTEGRAL, "isnat", "ldexp"})
COMPLEX = """add subtract multiply divide power negative positive absolute conjugate sign square reciprocal sqrt
exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh
arctanh float_power""".split()


def applied(ufunc):
    return (lambda x: ufunc(x)) if ufunc.nin == 1 else lambda x, y: ufunc(x, y)


def operands(name):
    if name in "sqrt log log2 log10 log1p power float_power arccosh".split():
        return (P + 1, W)[: UFUNCS[name].nin]
    return (0.9 * np.tanh(V), W)[: UFUNCS[name].nin]


@pytest.mark.parametrize("name", REAL)
def test_real(name):
    check(applied(UFUNCS[name]), *operands(name))


@pytest.mark.parametrize("name", "power tanh hypot logaddexp2 heaviside radians fmax cbrt arctan2 square".split())
def test_single(name):
    check(applied(UFUNCS[name]), *(x.astype(np.float32) for x in operands(name)))


@pytest.mark.parametrize("name", COMPLEX)
def test_complex(name):
    ufunc = UFUNCS[name]
    check(lambda v, w: ufunc(*(v + 1j * w, w - 0.5j)[: ufunc.nin]).real, V, W)


@pytest.mark.parametrize(
    "name",
    INTEGRAL + "fmod remainder floor_divide divide sign absolute square maximum fmin floor exp hypot".split(),
)
def test_integers(name):
    ufunc = UFUNCS[name]
    check(lambda v, *args: v * ufunc(*args), V, *(N, abs(M) if "shift" in name else M)[: ufunc.nin])


@pytest.mark.parametrize("name", "frexp modf spacing sign heaviside fmax fmin maximum logaddexp logical_xor".split())
def test_values_that_are_not_finite(name):
    ufunc, x = UFUNCS[name], np.append(ODD, [5e-324, 1e308, 8 - 1e-15])
    f = differentiate(lambda x: ufunc(*(x, x[:, None])[: ufunc.nin]), backend=BACKEND)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(f.vjp(x)[0], ufunc(*(x, x[:, None])[: ufunc.nin]), rtol=1e-14)


test_keywords = table(
    (lambda v, w: np.add(v, w, out=w * 2, where=v > 0), V, W),
    (lambda v, w: np.multiply(v, w, np.empty((2, 5))), V, W),
    (lambda v: np.exp(v, dtype=np.float32), V),
    (lambda v, n: np.ldexp(v, n) + np.ldexp(v * 1e-300, 1030) * 1e-10, V, M),
)

test_elementwise = table(
    (lambda v: np.sinc(v) + np.sinc(v[0] * 0.01), np.append(V, 0.0)),
    (lambda v: np.i0(v) * np.fix(3 * v), V),
    (lambda v, w: np.angle(v + 1j * w) + np.angle(v, deg=True), V, W),
    (lambda v: np.nan_to_num(v + ODD, nan=2.0, posinf=v[0], neginf=-3), V),
    (lambda v: np.nan_to_num(v / 2, copy=False) + np.nan_to_num(v * 1j).imag + np.nan_to_num(v[0]), V),
    (lambda v: v * np.isclose(ODD, ODD + 1e-7) + np.isclose(ODD, ODD, equal_nan=True), V),
    (lambda v: v if np.allclose(v, v + 1e-12) and not np.allclose(v, 0) else -v, V),
    (lambda v: v * np.array_equal(v, v) + np.array_equal(v, v[1:]) + np.array_equal(v, A), V),
    (lambda v: v * np.isposinf(ODD) - np.isneginf(ODD), V),
    (lambda v: v * np.isreal(v) + np.iscomplex(v * 1j) + np.iscomplexobj(v) + np.isrealobj(v), V),
    (lambda v: np.where(v > 0, v, 0) + np.clip(v, -0.5, 0.5) + v.clip(min=0.1), V),
    (lambda v: v * np.round(v, 1) + np.round(v * 100, -1) + v.round(), V),
    (lambda v: np.real(v * 1j + v) + np.imag(v) + (v + 1j).conj().imag, V),
    (lambda v: np.vectorize(lambda x: x * x if x > 0 else -x)(v), V),
)

test_methods = table(
    (lambda a, v: np.subtract.outer(a, v), A, V),
    (lambda v: np.multiply.outer(v, [1, 2]) + np.maximum.outer(v, 0.1)[:, None], V),
    (lambda a: np.add.reduce(a) + np.multiply.reduce(a, None), A),
    (lambda a: np.maximum.reduce([a, -a, a * a]) + np.minimum.reduce(a, 1, keepdims=True, initial=-0.5), A),
    (lambda a: np.logaddexp.reduce(a, axis=1), A),
    (lambda a: np.hypot.reduce(a, axis=(0, 1), keepdims=True), A),
    (lambda a: np.logaddexp.reduce(a, 0, where=a > -0.5, initial=0.0), A),
    (lambda a: np.subtract.reduce(a) + np.fmax.reduce(a, None), A),
    (lambda a: a * np.logical_and.reduce(a > -1) + np.logical_or.reduce([a > 1, a < -1]), A),
    (lambda v, n: v * np.gcd.reduce(n) + np.bitwise_and.reduce(n), V, N),
    (lambda a: np.add.accumulate(a) + np.maximum.accumulate(a, axis=1) + np.logaddexp.accumulate(a, -1), A),
    (lambda v: v * np.add.accumulate(v > 0) + np.divide.accumulate(M), V),
    (lambda v: np.add.reduceat(v, [0, 3, 1, 4]), V),
    (lambda a: np.maximum.reduceat(a, np.array([0, 2]), axis=1), A),
)


def test_errors():
    fails_alike(lambda v: np.add.reduceat(v, [0, 5]), V)
    fails_alike(lambda v: np.subtract.reduce(v[:0]), V)
    fails_alike(lambda a: np.subtract.reduce(a, None), A)
    refused(lambda v: np.exp(v, where=v > 0), V, match="without out")
    refused(lambda v: np.exp(v, order="F"), V, match="order")

"""Special functions that have no scalar rule, or have one for real numbers only."""

import numpy as np
import pytest
from checks import check
from scipy import special as sp
from scipy import stats

from adjoin import AdjoinError, differentiate

X, Z = np.array([0.3, 0.8]), np.array([0.4 + 0.7j, -2.5 - 1.1j])
COMPLEX = "erf erfc erfcx erfi dawsn wofz exp1 expi lambertw wrightomega gamma loggamma psi rgamma airy sici log1p"
ORDERED = "jv yv iv kv ive kve jve hankel1 hankel2 hankel1e spherical_jn spherical_kn eval_legendre"
REAL = "ber keip kelvin fresnel shichi zeta spence ellipkm1 lambertw wofz airye"
PAIRS = "struve ellipeinc ellipj stdtr stdtrit chdtrc poch zeta hankel1 hyp0f1 eval_laguerre pbdv"


@pytest.mark.parametrize("name", COMPLEX.split())
def test_complex_arguments(name):
    check(lambda z: getattr(sp, name)(z), Z, backend="record", higher=False)


@pytest.mark.parametrize("name", ORDERED.split())
def test_complex_arguments_with_an_order(name):
    check(lambda z: getattr(sp, name)(np.arange(2), z), Z, backend="record", higher=False)


@pytest.mark.parametrize("name", REAL.split())
def test_real_arguments(name):
    check(lambda x: getattr(sp, name)(x), X, backend="record", higher=False)


@pytest.mark.parametrize("name", PAIRS.split())
def test_parameters(name):
    check(lambda a, x: getattr(sp, name)(a, x), 2.4, X, backend="record", higher=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sp.hyp2f1(x[0], 1.2, 2 + x[1], -3 * x) + sp.hyp2f1(0.5, 1.2, 2.0, 1j * x),
        lambda x: sp.spherical_jn(1, x[0] * np.arange(3)),
        lambda x: sp.voigt_profile(1e-3 * x, 1e-3 * x[0], 1e-3),
        lambda x: sp.sph_harm_y(3, 2, x, x[0]) + sp.legendre_p(3, x) + sp.expn(2, x),
        lambda x: stats.poisson.cdf(2, x) + stats.nbinom.sf(2, 3 * x[0], x) + stats.f.cdf(x, 5 * x[0], x[1]),
        lambda x: stats.beta.pdf(x, 2 * x[0], x[1]) + stats.t.ppf(x, 5 * x[1]) + stats.binom.pmf(2, 7, x),
    ],
)
def test_others(function):
    check(function, X, backend="record", higher=False)


@pytest.mark.parametrize("x", [-200.0, 0.0, 1e-9, 30.0])
def test_two_derivatives_of_airy_against_its_equation(x):
    f, (value, slope, *_) = differentiate(lambda x: sp.airy(x)[0], backend="record"), sp.airy(x)
    assert f.grad(x) == pytest.approx(slope, rel=1e-8, abs=0)
    assert f.hessian(x) == pytest.approx(x * value, rel=1e-6, abs=1e-8 * abs(value))


def test_a_slope_close_to_the_edge_of_the_domain():
    assert differentiate(lambda x: sp.expn(1, x), backend="record").grad(1e-40) == pytest.approx(-1e40, rel=1e-8)


@pytest.mark.filterwarnings("ignore:floating point number truncated")
def test_a_jump_is_refused():
    with pytest.raises(AdjoinError, match="pdtr has no derivative"):
        differentiate(lambda k: sp.pdtr(k, 1.5), backend="record").grad(2.0)


def test_a_slope_of_a_harmonic_is_refused():
    with pytest.raises(AdjoinError):
        differentiate(lambda x: sp.legendre_p(3, x, diff_n=1)[1], backend="record").grad(0.3)

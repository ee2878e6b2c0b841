import numpy as np
import pytest
from checks import BACKEND, check, normal, positive, refused, table
from scipy import special as sp

from adjoin import differentiate

A, V, P, Q = normal(3, 4), normal(5), positive(5), positive(5, seed=1)
UNIT = P - 0.5

ON_THE_LINE = "erf erfc erfcx ndtr log_ndtr expit log_expit softplus rgamma exprel expm1 exp2 exp10 i0 i1 i0e i1e j0 j1"
ON_THE_LINE += " erfi dawsn wrightomega"
ON_THE_UNIT_INTERVAL = "erfinv erfcinv ndtri logit ellipk ellipe"
ON_THE_RIGHT = "gamma gammaln loggamma gammasgn psi entr log1p cbrt y0 y1 k0 k1 k0e k1e exp1 expi factorial"
BINARY = "beta betaln binom xlogy xlog1py rel_entr kl_div huber pseudo_huber boxcox boxcox1p owens_t"
WITH_AN_ORDER = "gammainc gammaincc jv yv iv ive kv kve"
CASES = {
    **dict.fromkeys(ON_THE_LINE.split(), (np.append(V, 0.01),)),
    **dict.fromkeys(ON_THE_UNIT_INTERVAL.split(), (0.1 + 0.8 * UNIT,)),
    **dict.fromkeys(ON_THE_RIGHT.split(), (P,)),
    **dict.fromkeys(BINARY.split(), (P, Q)),
    **dict.fromkeys(WITH_AN_ORDER.split(), (np.arange(1.0, 6.0), Q)),
}


@pytest.mark.parametrize("name", CASES)
def test_elementwise(name):
    function = getattr(sp, name)
    check((lambda x: function(x)) if len(CASES[name]) == 1 else lambda x, y: function(x, y), *CASES[name])


test_arguments = table(
    (lambda v: sp.expit(v) * sp.ndtr(v) * sp.erfcx(v) * sp.j1(v), V.astype(np.float32)),
    (lambda x: sp.gammaln(np.arange(1, 4)) * sp.erf(x) + sp.erfc(1), 0.3),
    (lambda v: sp.gamma(v) + sp.gammaln(v) + sp.digamma(v), np.array([-2.5, -0.3, 0.4, 3.0])),
    (lambda v: sp.polygamma(2, v) + sp.polygamma(np.arange(5), v), P),
    (lambda v: sp.betainc(2.0, 3.5, v), 0.1 + 0.8 * UNIT),
    (lambda a, b: sp.betainc(a, b, 0.3) * sp.betaincc(b, 9 * a, 0.1), P, Q),
    (lambda a, p: sp.gammaincinv(a, p) + sp.gammainccinv(a, p), P, 0.1 + 0.8 * UNIT),
    (lambda a, b, p: sp.betaincinv(a, b, p) + 2 * sp.betainccinv(a, b, p), 1.4, 0.8, 0.3),
    (lambda v: sp.hyp2f1(0.3, 1.2, 2.5, -v) + sp.hyp1f1(0.3, 1.2, v) + sp.hyperu(0.3, 1.2, v), P),
    (lambda df, p: sp.stdtr(df, 9 * p - 4) + sp.stdtrit(df, p) + sp.ndtri_exp(-9 * p), P, 0.1 + 0.8 * UNIT),
    (lambda v: sp.comb(v + 2, np.arange(5)) + sp.comb(5, 2), P),
    (lambda x, n: x * sp.comb(n, 2, exact=True) * sp.factorial(n, exact=True) + sp.factorial(n), 0.3, 5),
    (lambda v: sp.expit(v, out=np.empty(5)), V),
)

test_removable_singularities = table(
    (lambda v: sp.rgamma(v), np.array([0.0, -1.0, -2.0])),
    (lambda n, k: sp.binom(n, k), np.array([2.0, 3.0]), np.array([4.0, -1.0])),
    (lambda x: sp.exprel(x) + sp.j1(x) + sp.i1(x) + sp.boxcox(2.0, x), 0.0),
    (lambda x, y: sp.xlogy(x, y) + sp.xlog1py(x, y), 0.0, 2.0),
    (lambda y: sp.xlogy(0.0, y) + sp.xlog1py(0.0, y - 1), 0.0),
)

test_softmax = table(
    (lambda a: sp.logsumexp(a), A),
    (lambda a: sp.logsumexp(a + 900, axis=1), A),
    (lambda a: sp.logsumexp(a, axis=0, keepdims=True), A.astype(np.float32)),
    (lambda x, y: sp.logsumexp([x, y, -np.inf]), 0.3, 0.3),
    (lambda a, b: sp.logsumexp(a, 1, b), A, np.array([0.0, 1.0, 2.0, 0.5])),
    (lambda a, b: sp.logsumexp(a, b=b, return_sign=True), A, normal(4)),
    (lambda a: sp.softmax(a, axis=1) + sp.softmax(a - 900), A),
    (lambda a: sp.log_softmax(a * 300, axis=-1), A),
)


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (sp.expit, 40.0, np.exp(-40.0)),
        (sp.expit, -900.0, 0.0),
        (sp.log_expit, -900.0, 1.0),
        (sp.erfcx, 1e9, -1e-18 / np.sqrt(np.pi)),
        (sp.erfcx, 41.0, -3.353285877e-4),
        (sp.log_ndtr, -1e5, 1e5),
        (sp.log_ndtr, 100.0, 0.0),
        (sp.exprel, 1e-12, 0.5),
        (sp.gammaln, 1e300, np.log(1e300)),
        (sp.digamma, 1e-8, 1e16),
        (sp.ellipk, 0.0, np.pi / 8),
    ],
)
def test_extreme_arguments(function, x, slope):
    value, (gradient,) = (f := differentiate(lambda x: function(x), wrt=(0,), backend=BACKEND))(x), f.grad(x)
    assert value == pytest.approx(function(x), rel=1e-12, abs=0)
    assert gradient == pytest.approx(slope, rel=1e-6, abs=0)


@pytest.mark.parametrize("name", "xlogy xlog1py rel_entr kl_div huber boxcox".split())
def test_edges_of_the_domain(name):
    function, edges = getattr(sp, name), np.array([-1.0, 0.0, 1.0, np.nan])
    f = differentiate(lambda x: function(x[:, None], x), backend=BACKEND)
    np.testing.assert_allclose(f.vjp(edges)[0], function(edges[:, None], edges))


@pytest.mark.parametrize("x", [1e-30, 0.3, 40.0])
def test_slopes_in_an_order_against_closed_forms(x):
    def slope(function, at):
        return differentiate(lambda v: function(v, x), backend=BACKEND).grad(at)

    assert slope(sp.jv, 0.0) == pytest.approx(np.pi / 2 * sp.y0(x), rel=1e-10)
    assert slope(sp.kv, 0.5) == pytest.approx(np.sqrt(np.pi / 2 / x) * sp.exp1(2 * x) * np.exp(x), rel=1e-10, abs=0)
    if x > 0.1:
        expected = np.exp(-x) * (np.log(x) + np.euler_gamma) + sp.exp1(x)
        assert slope(sp.gammaincc, 1.0) == pytest.approx(expected, rel=1e-10, abs=0)


@pytest.mark.parametrize("backend", [BACKEND, "record"])
def test_curvatures_in_a_shape_against_closed_forms(backend):
    """Where its other shape is 1, the incomplete beta function is a power."""
    x = np.array([1e-100, 0.3, 0.9])
    for function, base in [(lambda a: sp.betainc(a, 1.0, x), x), (lambda b: sp.betaincc(1.0, b, 1 - x), 1 - (1 - x))]:
        curvature = differentiate(lambda s: function(s).sum(), backend=backend).hvp((np.full(3, 2.5),), np.ones(3))
        expected = base**2.5 * np.log(np.where(base > 0, base, 1)) ** 2
        np.testing.assert_allclose(curvature, expected, rtol=1e-12)

    # Q(a + 1) - Q(a) is a density, and K(v + 1) - K(v - 1) is 2 v K(v) / x.
    def gaps(a, x):
        density = np.exp(a * np.log(x) - x - sp.gammaln(a + 1))
        gammas = (sp.gammaincc(a + 1, x) - sp.gammaincc(a, x)) / density
        return np.sum(gammas + (sp.kve(a + 1, x) - sp.kve(a - 1, x)) * x / (2 * a * sp.kve(a, x)))

    assert abs(differentiate(gaps, wrt=0, backend=backend).hessian(2.5, np.array([0.5, 4.0, 500.0]))) < 1e-10


def test_machine_code_for_parameters_and_inverses():
    def total(a, x):
        inverses = sp.gammaincinv(a, x) + sp.gammainccinv(a, x) + sp.betaincinv(a, 2.0, x) + sp.betainccinv(2.0, a, x)
        series = sp.hyp2f1(0.5, 1.5, 2.5, x) + sp.hyp1f1(0.5, 1.5, x) + sp.hyperu(0.5, 1.2, x) + sp.ellipk(x)
        return inverses + series + sp.kv(a, x) + sp.owens_t(a, x) + sp.erfi(x) + sp.dawsn(x) + sp.wrightomega(x)

    check(total, 1.4, 0.3, backend="cpu", slow=True, higher=False)


def test_refusals():
    refused(lambda a: sp.hyp1f1(a, 2.0, 0.5), 1.5, match="parameter of a hypergeometric")
    refused(lambda x: sp.erf(x * 1j).imag, 0.5, match="real arguments only")


def beyond_the_real_domain(x):
    parts = np.emath.sqrt(1 - x * x) + np.emath.log(x) + np.emath.power(x, 1.5) + np.emath.logn(3, x[0])
    return np.abs(parts) + np.isrealobj(np.emath.log10(x))


@pytest.mark.parametrize("x", [[0.3, 0.6], [-0.3, 1.6]])
def test_emath_is_complex_only_where_it_must_be(x):
    check(beyond_the_real_domain, np.array(x))

import subprocess
import sys

import numpy as np
import pytest
from checks import BACKEND, assert_same, check, fails_alike, normal, positive, refused, table
from scipy import stats
from values import compiled_value, values

from adjoin import differentiate

X, Q, V = np.array([0.4, 0.9, 1.2]), np.array([0.1, 0.5, 0.8]), normal(3)
COVARIANCE = normal(3, 3) + 5 * np.eye(3)
EDGES = np.array([-np.inf, -40, -1, 0, 1e-9, 0.5, 1, 2, 40, np.nan])
PLAIN = [stats.norm, stats.halfnorm, stats.uniform, stats.expon, stats.cauchy, stats.laplace, stats.logistic]
INVERTIBLE = [*((dist, ()) for dist in PLAIN), (stats.lognorm, (0.7,)), (stats.weibull_min, (1.5,))]
OTHERS = [(stats.gamma, (2.5,)), (stats.chi2, (3.0,)), (stats.invgamma, (2.0,)), (stats.t, (4.0,))]
CONTINUOUS = [*INVERTIBLE, *OTHERS, (stats.beta, (2.0, 0.6))]
DISCRETE = [(stats.poisson, ()), (stats.bernoulli, ()), (stats.binom, (4,)), (stats.nbinom, (2.5,))]


def each(rows):
    return pytest.mark.parametrize(("dist", "shapes"), rows, ids=[dist.name for dist, _ in rows])


def assert_value(function, *args):
    np.testing.assert_allclose(compiled_value(function, *args), function(*args), rtol=1e-7, atol=1e-15)


@each(CONTINUOUS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_at_the_edges(dist, shapes):
    def function(x, scale):
        frozen = dist(*shapes, scale=scale)
        return frozen.logpdf(x), frozen.logcdf(x), frozen.logsf(x)

    assert_value(function, EDGES, np.array([[1.0], [-1.0]]))


@each(INVERTIBLE)
def test_quantiles(dist, shapes):
    assert_value(lambda q: dist.ppf(q, *shapes, 1, 2), np.array([-1, 0, 0.1, 0.5, 0.99, 1]))


@each(DISCRETE)
def test_counts(dist, shapes):
    assert_value(
        lambda p: (dist.logpmf(EDGES[1:], *shapes, p), dist.pmf(1, *shapes, p + 0 * EDGES[1:])), EDGES[2:8, None]
    )


PRIOR, LOG_DENSITY = stats.gamma(positive(3), scale=2.0), stats.cauchy.logpdf
JOINT = stats.multivariate_normal(V, np.diag(X))

test_derivatives = table(
    (lambda x, a, scale: stats.gamma(a, scale=scale).logpdf(x), X, 2.5, 1.3),
    (lambda x: stats.t.cdf(x, 3), np.array([-2, 0, 0.5])),
    higher=False,
)

test_forms = values(
    (lambda x, s: (stats.norm.cdf(x, scale=s), stats.norm.sf(x=0.3, loc=s), stats.norm.ppf(x / 2, s)), X, 1.5),
    (lambda x: stats.norm(x, 2).logpdf([1, 2, 3]), X.astype(np.float32)),
    (lambda x: PRIOR.logpdf(x) + LOG_DENSITY(x) + JOINT.pdf(x), X),
    (lambda x: x * PRIOR.mean() * PRIOR.ppf(0.3), X),
    (lambda x, m, c: stats.multivariate_normal.logpdf(x, m, c), normal(2, 3), V, COVARIANCE),
    (lambda x, m, c: stats.multivariate_normal(mean=m, cov=c).pdf(x), X, V, Q),
    (lambda x, c: stats.multivariate_normal.logpdf(x, cov=c), X, 0.7),
    (lambda x, a: (stats.dirichlet.logpdf(x[:2], a), stats.dirichlet(a).pdf(x / x.sum())), Q, X),
)


def test_a_probability_of_zero_has_a_derivative():
    assert differentiate(lambda p: stats.binom.pmf(1, 3, p), backend=BACKEND).grad(0.0) == pytest.approx(3)


def test_a_change_of_distribution_is_seen():
    f = differentiate(lambda x, logpdf: logpdf(x), backend=BACKEND)
    for logpdf in (stats.norm.logpdf, stats.norm.pdf, stats.laplace.pdf, stats.norm(1).pdf, stats.norm(2).pdf):
        assert_same(f.value_and_grad(0.3, logpdf)[0], logpdf(0.3), 1e-12)


def test_a_distribution_function_in_its_shape():
    check(lambda a: stats.gamma.cdf(1.0, a), 2.0)


def test_errors_and_refusals():
    fails_alike(lambda x: stats.dirichlet.logpdf(x, x), X)
    fails_alike(lambda c: stats.multivariate_normal.logpdf(V, V, -c), COVARIANCE)
    refused(lambda q: stats.gamma.ppf(q, 2.0), 0.5, match="ppf")


def test_a_subpackage_is_imported_only_by_the_program(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import sys, adjoin\n"
        "def late(x):\n"
        "    from scipy.ndimage import laplace\n"
        "    return laplace([x, 0.0])[0]\n"
        "assert adjoin.grad(late, backend='python')(1.0) == -1\n"
        "assert 'scipy.stats' not in sys.modules\n"
    )
    subprocess.run([sys.executable, script], check=True)

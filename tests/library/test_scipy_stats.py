import subprocess
import sys

import numpy as np
import pytest
from checks import BACKEND, assert_same, check, fails_alike, normal, positive, refused, sample, table
from scipy import stats
from values import compiled_value, values

from adjoin import differentiate

X, Q, V = np.array([0.4, 0.9, 1.2]), np.array([0.1, 0.5, 0.8]), normal(3)
COVARIANCE = normal(3, 3) + 5 * np.eye(3)
EDGES = np.array([-np.inf, -40, -1, 0, 1e-9, 0.5, 1, 2, 40, np.nan])
PLAIN = "norm halfnorm uniform expon cauchy halfcauchy laplace logistic rayleigh gumbel_r gumbel_l"
SHAPED = "lognorm weibull_min weibull_max gamma chi2 chi invgamma t pareto lomax invgauss skewnorm"
# In an array of shapes, the last is not valid or is a case apart.
CONTINUOUS = [
    *((name, ()) for name in PLAIN.split()),
    *((name, (np.array([0.7, 2.5, -1]),)) for name in SHAPED.split()),
    *((name, (np.array([0.3, -0.3, 0]),)) for name in ("genextreme", "genpareto")),
    *((name, (np.array([0.6, 2.0, -1]), 2.6)) for name in ("beta", "f")),
    ("loguniform", (np.array([0.1, 0.3, 3]), 2.6)),
    ("truncnorm", (np.array([-1.5, 0.2, 3]), 2.6)),
]
DISCRETE = [("poisson", ()), ("bernoulli", ()), ("geom", ()), ("binom", (4,)), ("nbinom", (2.5,))]


def each(rows):
    return pytest.mark.parametrize(
        ("dist", "shapes"), [(getattr(stats, name), shapes) for name, shapes in rows], ids=[name for name, _ in rows]
    )


def assert_value(function, *args):
    for found, expected in zip(compiled_value(function, *args), function(*args), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-15)


@each(sample(CONTINUOUS, 3, start=2))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_at_the_edges(dist, shapes):
    def function(x, q, scale):
        frozen = dist(*shapes, scale=scale)
        return frozen.logpdf(x), frozen.cdf(x), frozen.logsf(x[:-3]), frozen.ppf(q), frozen.isf(q)

    assert_value(function, EDGES[:, None], np.array([-1, 0, 0.1, 0.5, 0.99, 1])[:, None], np.array([[[1.0]], [[-1.0]]]))


@each(sample(CONTINUOUS, 29, start=23))
def test_slopes_of_every_method(dist, shapes):
    def function(x, q, loc, scale, *shapes):
        frozen = dist(*shapes, loc, scale)
        return frozen.pdf(x), frozen.logcdf(x), frozen.sf(x), frozen.ppf(q), frozen.isf(q)

    x = np.array([[-0.9], [0.7], [1.1], [2.2]])
    valid = [each[: 3 if dist.name.startswith("gen") else 2] if np.ndim(each) else each for each in shapes]
    check(lambda *args: np.nan_to_num(np.stack(function(*args)), neginf=0), x, 0.4 + x / 5, 0.1, 1.2, *valid, step=1e-5)


@each(DISCRETE)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_counts(dist, shapes):
    def function(p):
        frozen, k = dist(*shapes, p), EDGES[1:]
        return frozen.logpmf(k), frozen.pmf(k), frozen.cdf(k), frozen.sf(k), dist.ppf(Q + 0.01, *shapes, p[3:5], 2)

    assert_value(function, np.array([[-1], [0], [1], [0.1], [0.5], [2]]))


PRIOR, LOG_DENSITY = stats.gamma(positive(3), scale=2.0), stats.cauchy.logpdf
JOINT = stats.multivariate_normal(V, np.diag(X))

test_derivatives = table(
    (lambda x, a, scale: stats.gamma(a, scale=scale).logpdf(x), X, 2.5, 1.3),
    (lambda x: stats.t.cdf(x, 3), np.array([-2, 0, 0.5])),
    (lambda q, df: stats.t.ppf(q, df), np.array([0.01, 0.5, 0.7]), 3.0),
    (lambda mu, s: stats.truncnorm.logpdf(X + 40, (40 - mu) / s, (np.inf - mu) / s, mu, s), 0.3, 1.2),
    (lambda n, p: stats.nbinom.logsf(np.arange(3), n, p) + stats.betabinom.logpmf(np.arange(3), 4, n, p), 2.5, 0.3),
    (lambda x, kappa: stats.vonmises.logpdf(x, kappa=kappa), X, Q * 3),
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


def test_the_light_tail_of_a_skewed_normal():
    """With a shape of 1, the distribution function is the square of the normal one."""
    value, slope = differentiate(lambda x: stats.skewnorm.logcdf(x, 1.0), backend=BACKEND).value_and_grad(-20.0)
    assert value == pytest.approx(2 * stats.norm.logcdf(-20), rel=1e-13)
    assert slope == pytest.approx(2 * stats.norm.pdf(-20) / stats.norm.cdf(-20), rel=1e-11)


def test_errors_and_refusals():
    fails_alike(lambda x: stats.dirichlet.logpdf(x, x), X)
    fails_alike(lambda c: stats.multivariate_normal.logpdf(V, V, -c), COVARIANCE)
    fails_alike(lambda x: stats.gamma.cdf(x), X)
    fails_alike(lambda x: stats.norm.cdf(x, 0, loc=1), X)
    refused(lambda x: stats.vonmises.cdf(x, 2.0), 0.5, match="cdf")
    refused(lambda x: stats.vonmises_line.pdf(x, 2.0), 0.5, match="variants")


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

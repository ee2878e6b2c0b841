import numpy as np
import pytest
from checks import check, fails_alike, normal, refused, table
from scipy import linalg as la
from values import values

from adjoin import differentiate

V, S, B, TALL, STACK = normal(4), normal(4, 4), normal(4, 2), normal(4, 3), normal(2, 3, 3)
Z = S + 1j * normal(4, 4, seed=1)
# Either triangle gives a positive definite matrix, but not the same one.
P, PZ = S + 8 * np.eye(4), Z + 8 * np.eye(4)
BAND = normal(3, 4) + np.array([[6.0], [0.0], [6.0]])

test_derivatives = table(
    (lambda z: la.lu_factor(z)[0], Z[:3, :3]),
    (lambda z, v: la.solve_triangular(z, v, "C"), PZ, V),
    (lambda s, v: la.solve_banded((1, 1), s[:3], v), S, V),
    (lambda s: la.expm(s), 3 * S[:2, :2]),
    (lambda s: la.sqrtm(s), np.eye(2)),
    higher=False,
)

test_systems = values(
    (lambda s, v: (la.solve(s, v, transposed=True), la.inv(s), la.det(s)), S, V),
    (lambda p, b: la.solve(p, b, assume_a="pos"), PZ, B),
    (lambda s, v: [la.solve(s, v, True, assume_a=kind) for kind in ("sym", "tridiagonal", "upper triangular")], S, V),
    (lambda p, v: (la.solve_triangular(p, v, lower=True), la.solve_triangular(p, v, unit_diagonal=True)), P, V),
    (lambda p: la.cholesky(p, lower=True), P.astype(np.float32)),
    (lambda p, v: (np.triu(la.cho_factor(p)[0]), la.cho_solve(la.cho_factor(p), v)), PZ, V),
    (lambda s, v: la.lu_solve(la.lu_factor(s), v), S, V),
    (lambda z, b: la.lu_solve(la.lu_factor(z), b, 2), Z, B),
    (lambda s: la.lu(s), S),
    (lambda s, b: la.solve_banded((2, 1), s, b), S, B),
    (lambda a, v: la.solveh_banded(a, v), BAND[1:], V),
    (lambda a, v: la.solveh_banded(a, v, lower=True), BAND[:2] + 1j * S[:2], V),
)

test_spectra = values(
    (lambda s: la.eigh(s), S),
    (lambda z, p: la.eigh(z, p, lower=False, subset_by_index=[1, 2]), Z, PZ),
    (lambda s, p: la.eigvalsh(s, p), S, P),
    (lambda v: (la.eigh_tridiagonal(v, v[1:]), la.eigvalsh_tridiagonal(v, v[1:], "i", (0, 1))), V),
    (lambda z: (la.eig(z), la.eigvals(z)), Z[:2, :2]),
    (lambda a: (la.qr(a), la.qr(a, mode="r")), TALL),
    (lambda a: (la.svd(a, False), la.svdvals(a), la.norm(a), la.norm(a[0])), TALL),
    (lambda a, v: (la.pinv(a), la.lstsq(a, v)[0]), TALL, V),
    (lambda a, b: la.lstsq(a, b), TALL, B),
)

test_matrices = values(
    (lambda p: la.sqrtm(p), P * np.logspace(-4, 2, 4)),
    (lambda t: la.expm(1j * t), STACK * np.array([0.0, 4.0])[:, None, None]),
    (lambda v, z: (la.toeplitz(z), la.toeplitz(v, v[:1:-1]), la.circulant(v), la.hankel(v, v[1:])), V, Z[0]),
    (lambda b, v: (la.block_diag(b, v, 2), la.khatri_rao(b, b[1:])), B, V),
)


@pytest.mark.parametrize(
    "function",
    [
        lambda s: la.cholesky(s),
        lambda s: la.solve(s, s[0], assume_a="pos"),
        lambda s: la.inv(s + np.inf),
        lambda s: la.solve_triangular(0 * s, s[0]),
        lambda s: la.solve_banded((1, 1), s, s[0]),
        lambda s: la.solveh_banded(s, s[0]),
        lambda s: la.eigvalsh(s, subset_by_index=(2, 4)),
    ],
)
def test_errors(function):
    fails_alike(function, S)


def test_refusals():
    refused(lambda s: la.eigh(s, driver="ev"), S, match="driver")
    refused(lambda t: la.lu_factor(t), STACK, match="stacks")
    refused(lambda s: la.cholesky(s).ravel("K"), P, match="order")
    refused(lambda a: la.lu_factor(a), TALL, match="square")
    refused(lambda p: la.sqrtm(p), np.diag([2.0, -3.0]), match="negative")


def lowest_states(d, e):
    return la.eigh_tridiagonal(d, e, select="i", select_range=(1, 2))


def test_a_few_tridiagonal_eigenpairs():
    check(lowest_states, normal(6), normal(5), higher=True)
    check(lambda d: la.eigvalsh_tridiagonal(d, np.ones(5)), normal(6), higher=False)


def test_a_tridiagonal_matrix_is_not_made_dense():
    """It would take 320 GB. The derivatives in the diagonal are the squares of the eigenvector."""
    d, e = np.linspace(0, 1, 200_000), np.ones(199_999)
    gradient = differentiate(lambda d: la.eigh_tridiagonal(d, e, True, "i", (0, 0))[0]).grad(d)
    np.testing.assert_allclose(gradient, la.eigh_tridiagonal(d, e, False, "i", (0, 0))[1][:, 0] ** 2, atol=1e-12)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
def test_the_factors_of_a_singular_matrix_have_derivatives():
    check(lambda a: la.lu_factor(a)[0], np.array([[4.0, 2.0], [2.0, 1.0]]), higher=True)

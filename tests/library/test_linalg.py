import numpy as np
import pytest
from checks import BACKEND, check, fails_alike, normal, refused, table
from numpy import linalg

from adjoin import differentiate

V, S, TALL, WIDE, STACK = normal(4), normal(4, 4), normal(5, 3), normal(3, 5), normal(2, 4, 4)
Z = S + 1j * normal(4, 4, seed=1)
# Either triangle gives a positive definite matrix, but not the same one.
P, PS, PZ = (x + 8 * np.eye(4) for x in (S, STACK, Z))
SINGULAR = np.array([[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [1.0, 0.0, 5.0]])

test_norms = table(
    (lambda v: linalg.norm(v), V),
    (lambda t: linalg.norm(t, keepdims=True), STACK),
    (lambda z: linalg.norm(z, axis=1), Z),
    (lambda s: linalg.norm(s, 3, 0), S.astype(np.float32)),
    (lambda v: [linalg.norm(v, p) for p in (0, 1, 2, -1.5, np.inf, -np.inf)], V),
    (lambda v, p: linalg.norm(v, ord=p), V, 2.5),
    (lambda a: [linalg.norm(a, p) for p in ("fro", 1, -1, np.inf, -np.inf)], TALL),
    (lambda a: [linalg.norm(a, p) for p in ("nuc", 2, -2)], TALL),
    (lambda t: linalg.norm(t, 1, (2, 0), True), STACK),
    (lambda t: linalg.vector_norm(t, axis=(0, 2), ord=3), STACK),
    (lambda t: linalg.matrix_norm(t), STACK),
)

test_solvers = table(
    (lambda s, v: linalg.solve(s, v), S, V),
    (lambda s, t: linalg.solve(s.T, t[..., :3]), S, STACK),
    (lambda t, v: linalg.solve(t, v), PS.astype(np.float32), V.astype(np.float32)),
    (lambda z, s: linalg.solve(z, s), Z, S),
    (lambda s, v: linalg.solve(s[:0, :0], v[:0]), S, V),
    (lambda t: linalg.inv(t), PS),
    (lambda z: linalg.inv(z), Z),
    (lambda s: linalg.det(s), S),
    (lambda t: linalg.det(t), STACK.astype(np.float32)),
    (lambda z: linalg.det(z), Z),
    (lambda s: linalg.det(s), SINGULAR),
    (lambda s: linalg.det(s), np.array([np.ones((3, 3)), np.zeros((3, 3)), SINGULAR, np.eye(3)])),
    (lambda v: linalg.det(np.array([[v[0], v[1], 1], [v[2], v[3], 2], [3, v[0], v[1]]])), V),
    (lambda s: linalg.slogdet(s).logabsdet, S),
    (lambda t: linalg.slogdet(t), STACK),
    (lambda z: linalg.slogdet(z), Z),
    (lambda p: linalg.cholesky(p), P),
    (lambda p: linalg.cholesky(p, upper=True), PS),
    (lambda z: linalg.cholesky(z), PZ),
    (lambda z: linalg.cholesky(z, upper=True), PZ),
    (lambda t: [linalg.matrix_power(t, n) for n in (0, 1, 3, 6)], STACK),
    (lambda p, n: linalg.matrix_power(p / 8, n), P, -5),
)

test_eigenvalues = table(
    (lambda s: linalg.eigh(s), S),
    (lambda t: linalg.eigh(t, "U").eigenvectors, STACK),
    (lambda z: linalg.eigh(z), Z),
    (lambda z: linalg.eigh(z, UPLO="U"), Z),
    (lambda t: linalg.eigvalsh(t), STACK.astype(np.float32)),
    (lambda z: linalg.eig(z), Z),
    (lambda t: linalg.eig(t), STACK),
    (lambda s: np.max(np.abs(linalg.eigvals(s))), P),
)

# The second derivatives would need those of the vectors, which are not determined.
test_repeated_values = table(
    (lambda s: np.sum(np.exp(linalg.eigvalsh(s))), np.eye(3)),
    (lambda s: linalg.eigh(s)[1][:, -1] ** 2, np.diag([1.0, 1.0, 2.0])),
    (lambda s: np.sum(linalg.svdvals(s) ** 3), np.eye(3)),
    higher=False,
)

test_orthogonal = table(
    (lambda a: linalg.qr(a), TALL),
    (lambda a: linalg.qr(a), WIDE),
    (lambda t: linalg.qr(t[..., :3], "complete"), STACK),
    (lambda a: linalg.qr(a, mode="r"), TALL.astype(np.float32)),
    (lambda t: linalg.svd(t), STACK),
    (lambda a: linalg.svd(a, full_matrices=False), TALL),
    (lambda a: linalg.svd(a, False), WIDE),
    (lambda a: linalg.svd(a[:, :4]).Vh[-1], WIDE),
    (lambda a: linalg.svd(a)[0][:, :3], TALL),
    (lambda s: linalg.svd(s, compute_uv=False, hermitian=True), S),
    (lambda a: linalg.pinv(a), TALL),
    (lambda a: linalg.pinv(a), np.eye(2, 3)),
    (lambda a: linalg.pinv(a[:, :2] @ a[:2], 1e-10), TALL),
    (lambda t: linalg.pinv(t, rtol=0.4), STACK),
    (lambda a, b: linalg.lstsq(a, b), TALL, normal(5)),
    (lambda a, b: linalg.lstsq(a, b, rcond=-1), WIDE, normal(3, 2)),
    (lambda t: linalg.matrix_rank(t[..., :2] @ t[:, :2]) * t[0, 0, 0], STACK),
    (lambda t: linalg.cond(t), PS),
    (lambda p: linalg.cond(p, 1), P),
)


@pytest.mark.parametrize("order", [None, 1, 3, np.inf])
def test_norms_are_flat_at_the_origin(order):
    f = differentiate(lambda x: linalg.norm(x, order), backend=BACKEND)
    assert not f.grad(np.zeros(3)).any()
    assert f.jvp((np.zeros(3),), np.ones(3)) == (0, 0)


def test_a_basis_that_is_not_determined_has_no_derivative():
    f = differentiate(lambda a: linalg.svd(a)[0][0, -1], backend=BACKEND)
    assert np.isnan(f.grad(TALL)).all()
    assert np.isnan(f.jvp((TALL,), TALL)[1])


def test_a_factor_may_be_overwritten():
    def scaled(p):
        factor = linalg.cholesky(p)
        factor *= p
        return factor

    check(scaled, P)


def test_single_precision_is_factorised_in_double():
    hilbert = (1 / (1 + np.arange(7) + np.arange(7)[:, None])).astype(np.float32)
    value, _ = differentiate(lambda a: linalg.inv(a), backend=BACKEND).vjp(hilbert)
    np.testing.assert_allclose(value, linalg.inv(hilbert), rtol=1e-5)


def test_empty_matrices():
    def all_of(e):
        return linalg.svd(e), linalg.qr(e.T), linalg.eigh(e[:, :0]), linalg.det(e[:, :0]), linalg.pinv(e)

    check(all_of, np.zeros((0, 3)))


def test_errors():
    fails_alike(lambda s: linalg.inv(s), SINGULAR)
    fails_alike(lambda s: linalg.solve(s, s[0]), SINGULAR)
    fails_alike(lambda s, v: linalg.solve(s, v[:3]), S, V)
    fails_alike(lambda a: linalg.det(a), TALL)
    fails_alike(lambda v: linalg.eigh(v), V)
    fails_alike(lambda p: linalg.cholesky(-p), P)
    fails_alike(lambda s: linalg.svdvals(s * np.nan), S)
    fails_alike(lambda v: linalg.norm(v, "fro"), V)
    refused(lambda s: linalg.qr(s, "raw"), S, match="mode='raw'")

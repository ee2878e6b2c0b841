"""Dense linear algebra on the recorded path, where the compiler's library does not serve."""

import numpy as np
import pytest
from checks import check, normal, sample
from scipy import linalg
from scipy.linalg import blas, lapack

from adjoin import AdjoinError, differentiate

A, B, EYE = normal(3, 3), normal(3, 2), np.eye(3)


def definite(a):
    return a @ a.conj().T + EYE


def complex_(a):
    return a + 1j * a.T**2


def band(a):
    return a[:2] + [[0], [6]]


def function_of(h, eigh=np.linalg.eigh):
    w, v = eigh(h)
    return v * np.sin(w) @ v.conj().T


def doubled(a):
    """Each eigenvalue is repeated, whatever the argument."""
    return np.kron(definite(a), np.eye(2))


def in_place(a):
    y, c = a[0].copy(), np.asfortranarray(definite(a))
    blas.daxpy(a[1], y, a=a[2, 2])
    lapack.dpotrf(c, clean=0, overwrite_a=1)
    return y, c


def factored(a):
    getrf, getrs, getri = linalg.get_lapack_funcs(("getrf", "getrs", "getri"), (a,))
    lu, piv, _ = getrf(a)
    return lu, getrs(lu, piv, B, trans=2)[0], getri(lu, piv)[0]


CASES = {
    "eigh": lambda a: tuple(np.linalg.eigh(complex_(a))),
    "eigh repeated": lambda a: function_of(doubled(a)),
    "eigh generalised": lambda a: linalg.eigh(a, definite(a), subset_by_index=(0, 1)),
    "eigh driver": lambda a: function_of(definite(complex_(a)), lambda h: linalg.eigh(h, driver="evr")),
    "eig": lambda a: tuple(np.linalg.eig(complex_(a))),
    "eig repeated": lambda a: (e := np.linalg.eig(doubled(a)))[1] * np.sin(e[0]) @ np.linalg.inv(e[1]),
    "eig generalised": lambda a: linalg.eigvals(a, definite(a)),
    "eig left": lambda a: linalg.eig(a, left=True),
    "eig_banded": lambda a: linalg.eigvals_banded(band(a)),
    "svd": lambda a: (d := np.linalg.svd(complex_(a)[:, :2], full_matrices=False))[0] * d[1] ** 2 @ d[2],
    "svd repeated": lambda a: linalg.polar(doubled(a) @ np.kron(a, np.eye(2)))[0],
    "complete bases": lambda a: ((v := np.linalg.svd(a[:1])[2][1:]).T @ v, (q := linalg.qr(a[:, :1])[0][:, 1:]) @ q.T),
    "rq": lambda a: (linalg.rq(a), linalg.rq(a[:2], mode="economic")),
    "svdvals": lambda a: linalg.svdvals(complex_(a)),
    "qr": lambda a: (*np.linalg.qr(complex_(a)[:, :2]), *linalg.qr(a, pivoting=True)[:2]),
    "pinv": lambda a: (np.linalg.pinv(complex_(a)[:2]), linalg.pinvh(definite(a))),
    "lstsq": lambda a: (np.linalg.lstsq(complex_(a)[:, :2], a[0])[:2], linalg.lstsq(complex_(a)[:2], a[0, :2])[0]),
    "stacks": lambda a: (linalg.solve(s := np.stack([definite(a), a + 9 * EYE]), B, assume_a="pos"), linalg.inv(s)),
    "null_space": lambda a: (linalg.null_space(a[:2]), (n := linalg.null_space(a[:1])) @ n.T),
    "polar": lambda a: linalg.polar(a),
    "toeplitz": lambda a: (linalg.solve_toeplitz((a[0] + 4, a[1]), a[2]), linalg.solve_circulant(a[0], a[1])),
    "banded": lambda a: linalg.cho_solve_banded((linalg.cholesky_banded(band(a)), False), a[2]),
    "logm": lambda a: (linalg.logm(definite(a)), linalg.fractional_matrix_power(a + 4 * EYE, a[0, 0])),
    "funm": lambda a: (linalg.funm(a, np.sin), linalg.cosm(a), linalg.signm(a), linalg.sqrtm(complex_(a))),
    "sylvester": lambda a: (
        linalg.solve_sylvester(a, a[:2, :2] + 5 * EYE[:2, :2], B),
        linalg.solve_continuous_lyapunov(a, a.T),
    ),
    "discrete lyapunov": lambda a: linalg.solve_discrete_lyapunov(a / 4, definite(a)),
    "care": lambda a: linalg.solve_continuous_are(a, B, definite(a), np.eye(2), e=EYE + a / 9, s=a[:, :2] / 9),
    "dare": lambda a: linalg.solve_discrete_are(a, B * a[0, 0], definite(a), np.eye(2)),
    "balance": lambda a: linalg.matrix_balance(a * [1, 100, 1])[0],
    "getrf": lambda a: (factored(a), factored(complex_(a)), lapack.dgesv(a, B)[::2]),
    "potrf": lambda a: (c := lapack.dposv(definite(a), B)[0], lapack.dpotrs(c, B)[0], lapack.dpotri(c)[0]),
    "trtrs": lambda a: (lapack.dtrtrs(a, B, 1, 1)[0], lapack.dtrtri(a + 3 * EYE)[0], blas.dtrsm(2.0, a, B.T, side=1)),
    "gtsv": lambda a: (lapack.dgtsv(a[0, :2], a[1] + 4, a[2, :2], B)[3], lapack.dpbsv(band(a), B)[1]),
    "syev": lambda a: (lapack.dsyev(a)[:2], lapack.dgesdd(a)[:3]),
    "gemm": lambda a: (blas.dgemm(a[0, 0], a, a, 2.0, a, trans_b=1), blas.dgemv(1.0, a, a[0]), blas.dsyrk(1.0, a)),
    "dot": lambda a: (blas.ddot(a[0], a[1]), blas.dnrm2(a[2]), blas.dger(1.0, a[0], a[1]), blas.dsymv(1.0, a, a[0])),
    "in place": in_place,
    "roots": lambda a: (np.roots(a[0]), np.polynomial.Chebyshev(a[1]).roots()),
    "fits": lambda a: (np.polyfit(a.ravel(), a.ravel() ** 3, 2), np.polynomial.Polynomial.fit(a[0], a[1], 1)(0.3)),
    "emath": lambda a: (np.emath.sqrt(a), np.emath.log(a), np.emath.power(a, 0.3)),
}


@pytest.mark.parametrize("name", sample(list(CASES), 4, 1))
def test_against_differences(name):
    check(CASES[name], A, backend="record", higher=False)


@pytest.mark.parametrize("name", sample(["eigh repeated", "dare", "eig", "logm", "svd", "getrf", "qr"], 7))
def test_second_order(name):
    def total(a):
        found = CASES[name](a)
        while isinstance(found, tuple):
            found = found[-1]
        return np.sin(found.real).sum()

    f, v = differentiate(total, backend="record"), normal(3, 3, seed=1)
    np.testing.assert_allclose(f.hvp((A,), v), (f.grad(A + 1e-5 * v) - f.grad(A - 1e-5 * v)) / 2e-5, 1e-5, 1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.linalg.eigh(doubled(a))[1][:2, 0].sum(),
        lambda a: linalg.null_space(a[:1])[1, 0],  # one of many bases
        lambda a: linalg.schur(a)[0][0, 1],
    ],
)
def test_an_arbitrary_choice_is_refused(function):
    with pytest.raises(AdjoinError):
        differentiate(function, backend="record").grad(A)


def test_eigenvalues_that_part():
    gradient = differentiate(lambda a: function_of(EYE + a + a.T)[0, 1], backend="record").grad(0 * A)
    np.testing.assert_allclose(gradient, np.cos(1) * np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]]), atol=1e-6)

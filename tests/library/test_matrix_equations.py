"""Matrix equations and logarithms, and the orthogonal factorisations of complex matrices."""

import numpy as np
import pytest
from checks import BACKEND, check, fails_alike, normal, sample
from scipy import linalg

from adjoin import AdjoinError, differentiate

EYE = np.eye(3)
A, B, Q, R = normal(3, 3) / 3, normal(3, 2), normal(3, 3, seed=1), normal(2, 2)
Z, TALL = A + 1j * Q / 3, B + 1j * normal(3, 2, seed=1)
JORDAN, ROTATION = 2 * EYE + np.eye(3, k=1), linalg.expm(2 * (Q - Q.T) / linalg.norm(Q - Q.T, 2))


def definite(a):
    return a @ a.conj().T + np.eye(len(a))


def regulator(solver):
    return lambda a, b, q, r: solver(a, b, definite(q), definite(r))


def descriptor(solver):
    return lambda a, b, e, s: solver(a, b, EYE, np.eye(2), e=EYE + e / 9, s=s / 9)


ROWS = {
    "sylvester": (lambda a, b, q: linalg.solve_sylvester(a + 3 * EYE, b, q), A, R, B),
    "logm": (lambda a: linalg.logm(a), ROTATION),
    "dare": (regulator(linalg.solve_discrete_are), 3 * A, B, Q, R),
    "svd": (lambda z: np.linalg.svd(z, full_matrices=False), TALL),
    "qr": (lambda z: np.linalg.qr(z), TALL),
    "complex sylvester": (lambda a, b, q: linalg.solve_sylvester(a + 3 * EYE, b, q), Z, 1j * R, TALL),
    "lyapunov": (lambda a, q: linalg.solve_continuous_lyapunov(a - EYE, q), Z, Q),
    "discrete lyapunov": (lambda a, q: linalg.solve_discrete_lyapunov(a, q), A, Q),
    "care": (regulator(linalg.solve_continuous_are), Z, TALL, Q, R),
    "generalised care": (descriptor(linalg.solve_continuous_are), A, B, Q, B[::-1].copy()),
    "generalised dare": (descriptor(linalg.solve_discrete_are), Z, TALL, Q, B),
    "logm of a Jordan block": (lambda a: linalg.logm(a), JORDAN),
    "complex logm": (lambda z: linalg.logm(z), Z),
    "powers": (lambda a, t: linalg.fractional_matrix_power(a, t) + linalg.fractional_matrix_power(a, 2.0), EYE, 0.3),
    "wide svd": (lambda z: linalg.svd(z, False), normal(3, 4) + 1j * normal(3, 4, seed=1)),
    "square svd": (lambda z: np.linalg.svd(z), np.stack([Z, Z.T @ Z + EYE])),
    "wide qr": (lambda z: linalg.qr(z), TALL.T.copy()),
    "least squares": (lambda z, b: (np.linalg.pinv(z.T), np.linalg.lstsq(z, b)[:2]), TALL, Z),
    "norms": (lambda z: np.linalg.norm(z, "nuc") * np.linalg.cond(z), TALL),
}


@pytest.mark.parametrize("name", [*list(ROWS)[:5], *sample(list(ROWS)[5:], 5)])
def test_against_scipy_and_differences(name):
    check(*ROWS[name])


def test_the_slope_of_a_logarithm_far_from_the_identity():
    sizes = np.array([1e-8, 1.0, 1e6])
    expected = np.subtract.outer(np.log(sizes), np.log(sizes)) / (np.subtract.outer(sizes, sizes) + EYE) + EYE / sizes
    found = differentiate(lambda a: linalg.logm(a).sum(), backend=BACKEND).grad(np.diag(sizes))
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_what_has_no_derivative_or_another_type_is_refused():
    for function, message in [
        (lambda a: linalg.solve_sylvester(a, -a, Q), "singular"),
        (lambda a: linalg.logm(-a), "negative eigenvalue"),
    ]:
        with pytest.raises(AdjoinError, match=message):
            differentiate(function, backend=BACKEND).jvp((JORDAN,), Q)
    fails_alike(lambda a: linalg.solve_continuous_are(a, B, Q, np.eye(2)), A)

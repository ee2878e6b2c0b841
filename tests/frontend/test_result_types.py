"""Results whose type depends on the run come back in the type that the plain call gives."""

import numpy as np
import pytest
import scipy.linalg
from checks import BACKEND, check

from adjoin import AdjoinError, differentiate

REAL = np.array([[2.0, 0.3, 0.1], [0.5, -1.0, 0.2], [0.15, 0.1, 0.4]])
COMPLEX = np.array([[1.0, -2.0, 0.3], [3.0, 1.4, 0.1], [0.1, 0.2, 3.0]])


def power_sum(a):
    total = 0
    for value in np.linalg.eigvals(a):
        total += value * value
    return total


def both(a):
    return np.linalg.eig(a), scipy.linalg.eig(a)


@pytest.mark.parametrize("function", [power_sum, both])
def test_value_and_derivatives(function):
    check(function, REAL, higher=False)
    check(function, COMPLEX, higher=False)


def test_a_compiled_result_has_the_type_of_its_run():
    f = differentiate(lambda a: np.linalg.eigvals(a))
    for a in (REAL, COMPLEX):
        values, tangent = f.jvp((a,), a)
        np.testing.assert_allclose(values, np.linalg.eigvals(a), strict=True)
        np.testing.assert_allclose(tangent, values, strict=True)


def test_a_jacobian_has_the_type_of_its_run():
    f = differentiate(lambda scale, a: np.linalg.eigvals(scale * a), wrt=0, backend=BACKEND)
    for a in (REAL, COMPLEX):
        np.testing.assert_allclose(f.jacobian(1.0, a), np.linalg.eigvals(a), strict=True)


def test_a_gradient_is_refused_only_where_the_result_is_complex():
    f = differentiate(lambda a: np.sum(np.linalg.eigvals(a)), backend=BACKEND)
    np.testing.assert_allclose(f.grad(REAL), np.eye(3), atol=1e-12)
    np.testing.assert_allclose(f.hessian(REAL), 0, atol=1e-12)
    with pytest.raises(AdjoinError, match="complex"):
        f.grad(COMPLEX)

"""NumPy's eigenvalues are real if all of them are, and complex otherwise."""

import numpy as np
import pytest
from checks import check

from adjoin import differentiate

REAL = np.array([[2.0, 0.3, 0.1], [0.5, -1.0, 0.2], [0.15, 0.1, 0.4]])
COMPLEX = np.array([[1.0, -2.0, 0.3], [3.0, 1.4, 0.1], [0.1, 0.2, 3.0]])


def told_apart(a):
    values = np.linalg.eigvals(a)
    return np.sum(np.abs(values)) if np.isrealobj(values) else -a[0, 0]


def roots(a):
    with np.errstate(invalid="ignore"):
        return np.nansum(np.sqrt(np.linalg.eigvals(a))).imag + np.max(np.linalg.eigvals(a)).real


@pytest.mark.parametrize("function", [told_apart, roots])
def test_one_function_serves_both_kinds_of_matrix(function):
    check(function, REAL, higher=False)
    check(function, COMPLEX, higher=False)


def test_compiled():
    f = differentiate(told_apart)
    for a in (REAL, COMPLEX):
        value, gradient = f.value_and_grad(a)
        assert value == pytest.approx(told_apart(a))
        assert np.sum(gradient * a) == pytest.approx(value)  # it is homogeneous of degree 1

"""SciPy's `overwrite_*` keywords, on arrays that the function reads again."""

import numpy as np
import pytest
from checks import check, normal, refused
from scipy import fft
from scipy import linalg as la

V, P = normal(3), normal(3, 3) + 6 * np.eye(3)

SOLVERS = {
    "solve": lambda a, b: la.solve(a, b, overwrite_b=True),
    "triangular": lambda a, b: la.solve_triangular(a, b, overwrite_b=True),
    "cholesky": lambda a, b: la.cho_solve((a, True), b, True),
    "lu": lambda a, b: la.lu_solve((a, np.arange(3)), b, overwrite_b=True),
    "banded": lambda a, b: la.solve_banded((1, 1), a, b, overwrite_b=True),
    "strided": lambda a, b: la.solve(a[:2, :2], b[::2], overwrite_b=True),
    "dct": lambda a, b: fft.dct(b, n=2, overwrite_x=True),
    "fft of reals": lambda a, b: fft.fft(b, overwrite_x=True),
    "inv by columns": lambda a, b: la.inv(a.T, True),
    "inv by rows": lambda a, b: la.inv(a, True),
    "lu_factor": lambda a, b: la.lu_factor(a.T, True)[0],
}


@pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)
def test_the_result_takes_the_place_of_the_argument(solver):
    def doubled_afterwards(a, b):
        a, b = a.copy(), b.copy()
        x = solver(a, b)
        a *= 2
        b *= 2
        return a, b, x

    check(doubled_afterwards, P, V)


def test_scratch_work_cannot_be_read():
    def read_again(a):
        a = 2 * a
        return la.det(a, overwrite_a=True) + a[1, 1]

    check(lambda a: la.det(2 * a, overwrite_a=True), P)
    refused(read_again, P, match="overwrite")


BANDED = {
    "three diagonals": (lambda ab: la.solve_banded((1, 1), ab, V, overwrite_ab=True), True),
    "lower triangle": (lambda ab: la.solve_banded((2, 0), ab, V, overwrite_ab=True), False),
    "symmetric, two rows": (lambda ab: la.solveh_banded(ab[:2], V, overwrite_ab=True, lower=True), True),
    "symmetric, by rows": (lambda ab: la.solveh_banded(ab, V, overwrite_ab=True, lower=True), False),
    "symmetric, by columns": (lambda ab: la.solveh_banded(ab.T, V, overwrite_ab=True), True),
}


@pytest.mark.parametrize("solver, overwrites", BANDED.values(), ids=BANDED)
def test_a_band_can_be_read_again_only_where_scipy_copies_it(solver, overwrites):
    def read_again(ab):
        ab = 2 * ab
        return solver(ab) + np.sum(ab)

    band = np.array([[9.0, 8.0, 7.0], [1.0, 2.0, 1.5], [0.5, 0.2, 0.1]])
    band = band[::-1].T.copy() if solver is BANDED["symmetric, by columns"][0] else band
    solver(scratch := band.copy())
    assert np.array_equal(scratch, band) != overwrites
    check(lambda ab: solver(2 * ab), band)
    if overwrites:
        refused(read_again, band, match="overwrite")
    else:
        check(read_again, band)

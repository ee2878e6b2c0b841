"""Sparse matrices and their solvers on the recorded path."""

import numpy as np
import pytest
from checks import check, normal, sample
from scipy import sparse
from scipy.sparse import linalg

from adjoin import AdjoinError, differentiate

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
ROWS, COLUMNS = np.array([[0, 3, 1, 1, 2, 5, 4, 0, 3, 2], [1, 0, 1, 1, 5, 2, 3, 4, 3, 0]])
B = normal(6, 2)


def matrix(x, format="csr"):
    return sparse.coo_array((x, (ROWS, COLUMNS)), (6, 6)).asformat(format)


def definite(x):
    return (matrix(x) @ matrix(x).T + sparse.diags_array(np.arange(1.0, 7))).tocsc()


def operations(x, format):
    a = matrix(x, format)
    return (a @ a.T - 2 * a).multiply(a).toarray() + a @ x[:6] + (a @ B).sum() + a.diagonal(-1).sum() + a.sum(axis=1)


def assembled(x, kind):
    a = kind((6, 6))
    for i, j, value in zip(ROWS, COLUMNS, x):
        a[i, j] += value
    a[np.ix_([0, 2], [1, 3])] += np.outer(x[:2], x[2:4])
    return a.tocsr()[1:, ::2].toarray()


def assigned(x):
    a = matrix(x)
    a[[0, 5], [0, 5]] = x[:2] ** 2
    a.setdiag(x[:5], 1)
    a.data[:2] = 0
    a.eliminate_zeros()
    return a.data, a[[3, 1]][:, [1, 0, 2]].toarray(), a[1:4, 1:].toarray(), a[1, 1], a[[1, 3], [1, 0]]


def cancelled(x):
    """These zeros have derivatives."""
    dense = sparse.csr_array((x - normal(10)).reshape(2, 5))
    return dense.toarray(), (matrix(x) - matrix(normal(10))).toarray(), sparse.diags(x - normal(10)).tocsr().toarray()


def factors(x):
    lu = linalg.splu(definite(x) + 1j * matrix(x, "csc"))
    return [lu.solve(B * x[0], trans) for trans in "NTH"], lu.U.diagonal().prod()


def operator(x):
    return linalg.LinearOperator((6, 6), lambda v: definite(x) @ v, dtype=float)


def modes(x):
    w, v = linalg.eigsh(definite(x), 2, sparse.diags_array(1 + x[:6] ** 2), sigma=0, v0=np.ones(6))
    return w, v**2


CASES = {
    **{name: lambda x, name=name: operations(x, name) for name in ("csr", "csc", "coo", "dia", "lil", "dok")},
    "bsr": lambda x: ((a := matrix(x).tobsr((2, 2))) @ a.T + a) @ B,
    "lil assembly": lambda x: assembled(x, sparse.lil_matrix),
    "dok assembly": lambda x: assembled(x, sparse.dok_array),
    "assigned": assigned,
    "cancelled": cancelled,
    "blocks": lambda x: sparse.bmat([[sparse.kron(a := matrix(x), B), None], [None, sparse.hstack([a, a])]]).toarray(),
    "spsolve": lambda x: linalg.spsolve(definite(x).tocsr() + matrix(x), x[:6]),
    "factors": factors,
    "constant factors": lambda x: linalg.factorized(definite(normal(10)))(x[:6] ** 2),
    "inv": lambda x: linalg.inv(definite(x)).toarray(),
    "triangular": lambda x: linalg.spsolve_triangular(sparse.tril(definite(x), format="csr"), B),
    "gmres": lambda x: linalg.gmres(definite(x) + matrix(x), x[:6], rtol=1e-13)[0],
    "operator": lambda x: linalg.cg(operator(x), x[:6], rtol=1e-13)[0],
    "expm_multiply": lambda x: linalg.expm_multiply(matrix(x), x[:6]),
    "eigsh": modes,
    "svds": lambda x: linalg.svds(matrix(x), 2, return_singular_vectors=False, v0=np.ones(6)),
}


@pytest.mark.parametrize("name", sample(list(CASES), 2))
def test_against_differences(name):
    check(CASES[name], normal(10), backend="record", higher=False)


def test_second_order():
    f = differentiate(lambda x: (linalg.spsolve(definite(x), x[:6]) ** 2).sum() + modes(x)[1][0, 0], backend="record")
    x, v = normal(10), normal(10, seed=1)
    np.testing.assert_allclose(f.hvp((x,), v), (f.grad(x + 1e-5 * v) - f.grad(x - 1e-5 * v)) / 2e-5, atol=1e-6)


@pytest.mark.parametrize("format", ["csr", "coo", "lil"])
def test_a_matrix_as_argument_and_result(format):
    a = matrix(normal(10), format)
    gradient = differentiate(lambda a: (a @ B[:, 0]).sum(), backend="record").grad(a)
    assert gradient.format == format
    np.testing.assert_allclose(gradient.toarray() != 0, a.toarray() != 0)
    np.testing.assert_allclose(gradient.tocoo().data, B[gradient.tocoo().col, 0])
    _, tangent = differentiate(lambda t: a * t**2, backend="record").jvp((3.0,), 1.0)
    np.testing.assert_allclose(tangent.toarray(), 6 * a.toarray())


def test_incomplete_factors_serve_only_as_a_preconditioner():
    def preconditioned(x):
        inverse = linalg.LinearOperator((6, 6), linalg.spilu(definite(x)).solve)
        return linalg.gmres(definite(x), x[:6], rtol=1e-13, M=inverse)[0]

    check(preconditioned, normal(10), backend="record", higher=False)
    with pytest.raises(AdjoinError, match="incomplete"):
        differentiate(lambda x: linalg.spilu(definite(x)).solve(x[:6])[0], backend="record").grad(normal(10))

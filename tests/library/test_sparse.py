"""scipy.sparse and its solvers."""

import numpy as np
import pytest
import scipy.sparse as sp
from checks import BACKEND, check, fails_alike, normal, positive, refused, table
from scipy.sparse import linalg

from adjoin import differentiate

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

ROW, COL = np.array([2, 0, 1, 0, 2, 3, 0, 3, 1]), np.array([2, 0, 1, 3, 0, 3, 0, 1, 2])
DATA, X, WIDE = positive(9) * np.where(ROW == COL, 4, 1), normal(4), normal(4, 3)
GLOBAL = sp.csr_array((DATA, (ROW, COL)))
SYMMETRIC = GLOBAL + GLOBAL.T


def matrix(data):
    return sp.coo_matrix((data, (ROW, COL)), shape=(4, 4))


def array(data):
    return sp.coo_array((data, (ROW, COL)))


def stiff(k):
    return sp.diags([-k[1:-1], k[:-1] + k[1:], -k[1:-1]], [-1, 0, 1], format="csr")


def stored(data):
    a = array(data)
    b = a.tocsr()
    c = b.tocsc()
    return a.data, a.row, a.col, b.data, b.indices, b.indptr, c.data, c.indices, c.indptr, c.T.nnz, c.tocoo().row


test_construction = table(
    (stored, DATA),
    (lambda d: sp.csc_matrix((d, [2, 0, 0, 1], [0, 3, 3, 4])).toarray(), X),
    (lambda a: sp.csr_array(a).toarray(), np.array([[0.0, 1.0], [2.0, 0.0]])),
    (lambda a: sp.tril(sp.kron(sp.eye(2, k=1), sp.spdiags(a.T, [-1, 0, 2], 4, 4)), 4).toarray(), WIDE),
    (lambda x: sp.triu(sp.kronsum(sp.diags_array(x[:2]), sp.dia_array((x[None, 2:], [1]), (2, 2)))).toarray(), X),
    (lambda x: sp.hstack([sp.vstack([sp.dia_matrix(x[None]), GLOBAL]), sp.dok_matrix((5, 1))]).toarray(), X),
    (lambda x: sp.block_diag([sp.block_array([[sp.csc_array(x[None])]]), sp.lil_array((1, 2))]).toarray(), X),
    (lambda x: x * sp.issparse(sp.dok_array((2, 2))) + x * x * sp.isspmatrix(GLOBAL), X),
    (lambda x: sp.bmat([[GLOBAL, x[:, None]], [None, sp.identity(1)]]).toarray(), X),
    higher=False,
)


def products(data, x, w):
    a, b = matrix(data), array(data)
    return a * x, x * a, w.T @ b, (b * x).T.dot(w), (-a / x[0]) @ x


def reductions(data):
    a, b = matrix(data), array(data)
    return b.sum(), b.mean(0), a.sum(axis=1).A1, b.diagonal(-2), np.asarray(a.todense()), X - b


def selections(data):
    a = sp.csr_matrix((data, COL, [0, 2, 5, 5, 9]))
    return a[[3, 0, 0]][:, X > 0].toarray(), a[-1, 1:].toarray(), a[0, 0]


test_operations = table(
    (products, DATA, X, WIDE),
    (reductions, DATA),
    (selections, DATA),
    (lambda d: (matrix(d) * GLOBAL).toarray(), DATA),
    (lambda d: array(d).multiply(GLOBAL).toarray(), DATA),
    (lambda d: (array(d) - GLOBAL) @ X, DATA),  # the entries cancel, and their derivatives do not
    higher=False,
)


def assembled(k):
    a = sp.lil_matrix((5, 5))
    for e in range(len(k)):
        a[e, e] += k[e]
        a[e + 1, e] = -k[e]
    a[0, :] = 0
    return a.toarray()


def scaled_in_place(data, s):
    a = array(data.copy())
    b = a.T
    a *= s
    a.data[0] = s
    return b @ X


class Copying:
    def __init__(self, values):
        self.values = values

    def __getitem__(self, k):
        return self.values[k].copy()

    def __setitem__(self, k, row):
        self.values[k] = row


def updated_through_a_copy(w):
    """As `a[np.ix_(i, j)] += block` is."""
    rows = Copying(w.copy())
    rows[0] += w[1]
    return rows.values


test_changes = table((assembled, X), (scaled_in_place, DATA, 0.7), (updated_through_a_copy, WIDE), higher=False)


def stepped(k, u):
    solve = linalg.factorized(array(k))
    for _ in range(3):
        u = solve(u * u)
    return u


test_solvers = table(
    (lambda d, b: linalg.spsolve(array(d), b), DATA, X[:, None]),
    (lambda d, b: linalg.splu(array(d)).solve(b, "H"), DATA + 1j, WIDE),
    (stepped, DATA, X),
    (lambda k, b: linalg.cg(stiff(k), b, rtol=1e-13, M=sp.diags(1 / k[1:])), positive(5), X),
    (lambda b: linalg.bicgstab(GLOBAL, b, rtol=1e-13)[0] + linalg.minres(SYMMETRIC, b, rtol=1e-13)[0], X),
    (lambda a, b: linalg.gmres(a, b, x0=b, rtol=1e-13, restart=4)[0], GLOBAL.toarray(), X),
    higher=False,
)


def test_higher_derivatives_of_a_solve():
    check(lambda d, b: linalg.spsolve(array(d), b), DATA, X, higher=True)


def test_a_loose_solve_has_an_accurate_derivative():
    a, b = stiff(positive(41)) + sp.eye(40), normal(40)
    value, gradient = differentiate(lambda b: linalg.cg(a, b, rtol=1e-2)[0].sum(), backend=BACKEND).value_and_grad(b)
    assert value == pytest.approx(linalg.cg(a, b, rtol=1e-2)[0].sum())
    np.testing.assert_allclose(gradient, linalg.spsolve(a, np.ones(40)))


def test_a_failed_solve_has_no_derivative():
    with pytest.warns(RuntimeWarning, match="did not converge"):
        gradient = differentiate(lambda b: linalg.gmres(GLOBAL, b, restart=1, maxiter=1)[0][0], backend=BACKEND).grad(X)
    assert np.isnan(gradient).all()
    with pytest.warns(linalg.MatrixRankWarning):
        assert np.isnan(differentiate(lambda d: linalg.spsolve(matrix(d), X)[0], backend=BACKEND).grad(0 * DATA)).all()


def test_matrices_from_outside():
    f = differentiate(lambda a, x: (x @ a).sum() * isinstance(a, sp.sparray), wrt="x", backend=BACKEND)
    for a in (GLOBAL, sp.csr_array(WIDE), GLOBAL.tocsc(), GLOBAL.tolil(), sp.eye_array(4, k=1), sp.coo_matrix(WIDE)):
        np.testing.assert_allclose(f.grad(a, X), a.toarray().sum(axis=1) * isinstance(a, sp.sparray))


def test_errors():
    fails_alike(lambda d: sp.coo_matrix((d, (ROW, COL)), shape=(3, 4)).sum(), DATA)
    fails_alike(lambda d: sp.coo_matrix((d, (ROW, COL))).sum(), X)
    fails_alike(lambda d: GLOBAL @ d, DATA)
    fails_alike(lambda d: GLOBAL[4, 0] * d, DATA)
    fails_alike(lambda d: linalg.splu(array(d)).solve(X), 0 * DATA)


def assigned(data):
    a = matrix(data)
    a[0, 1] = 2.0
    return a.sum()


def moved(data):
    a = array(data)
    a.row[0] = 9
    return a @ X


def test_refusals():
    refused(lambda x: sp.diags(x).tocsr().data, X, match="same entries")
    refused(lambda x: sp.diags(x), X, match="cannot be returned")
    refused(lambda x: sp.diags(x).max(), X, match="`.max` of")
    refused(lambda x: sp.diags(x).todense() * 2, X, match="NumPyMatrix")
    refused(lambda a: a.sum(), GLOBAL, wrt=0, match="no gradient of its own")
    refused(assigned, DATA, match="tolil")
    refused(moved, DATA, match="same memory")


def by_rows_and_elements(x, a):
    total = a[2, 1] * a[0, 2] + a.T[1, 2] * a[-1, -1]
    for i in range(a.shape[0]):
        for k in range(a.indptr[i], a.indptr[i + 1]):
            total += a.data[k] * x[a.indices[k]] * x[i]
    return total * x[0]


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix])
def test_a_loop_over_the_arrays_of_a_given_matrix(kind):
    a = kind(np.array([[2.0, 0.0, 1.0], [0.0, 0.0, 0.0], [4.0, 3.0, 5.0]]))
    check(lambda x: by_rows_and_elements(x, a), normal(3))


def test_the_ordering_decides_whether_a_matrix_is_found_singular():
    n = 400
    ring = sp.csr_array(64.0 * sp.diags([1.0, 1.0, -2.0, 1.0, 1.0], [1 - n, -1, 0, 1, n - 1], shape=(n, n)))
    wave = np.sin(np.arange(n)) - np.mean(np.sin(np.arange(n)))

    def roughness(charge):
        return np.sum(np.diff(linalg.spsolve(ring, charge * wave, permc_spec="MMD_AT_PLUS_A")) ** 2)

    check(roughness, 1.5)


def test_the_zeros_of_a_dense_array_spread_no_nan():
    dense = np.diag([1.0, 2.0, 3.0, 4.0]) + np.eye(4, k=1)

    def products(x, dense, bad):
        a, x = sp.csr_array(dense), np.append(x[:3], bad)
        return (
            (a @ x)[:2],
            (x @ a.T.tocoo())[:2],
            ((a + a) @ np.stack((x, x), axis=1))[:2],
            (sp.kron(np.eye(2), dense[:2, :2], "csr") @ x)[:2],
            (a.tolil() @ x)[:2],
            a.multiply(x).toarray()[:2],
            (a @ sp.diags_array(x)).toarray()[:2],
        )

    check(products, X, dense, np.inf, wrt=(0,))


def test_rows_and_elements_of_a_matrix_that_is_made_inside():
    def walked(data):
        a, total = array(data).tocsr(), 0.0
        b = (a + a.T @ a).tocsc()
        for i in range(a.shape[0]):
            for k in range(a.indptr[i], a.indptr[i + 1]):
                total += a.data[k] * b[a.indices[k], i] * b.T[i, 3 - i] + a.T[i, 0]
        return total

    check(walked, DATA)

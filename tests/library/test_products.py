import numpy as np
import pytest
from checks import check, fails_alike, normal, table

A, B, S, T, U, V = normal(3, 4), normal(4, 2), normal(3, 3), normal(2, 3, 4), normal(3), normal(4)
Z = A + 1j * normal(3, 4, seed=1)

test_matmul = table(
    (lambda a, b: a @ b, A, B),
    (lambda t, b: t @ b, T, B),
    (lambda s, t: s @ t, S, T),
    (lambda t: t.mT @ t[::-1], T),
    (lambda t: t[:, None] @ t.mT, T),
    (lambda z: z @ z.T, Z),
    (lambda a, t: np.dot(a.T, t), A, T),
    (lambda a, b: a[:, :0] @ b[:0], A, B),
)

test_products = table(
    (lambda a, v: np.outer(a, v), A, V),
    (lambda u, v: np.linalg.outer(u, v), U, V),
    (lambda t, a: np.inner(t, a), T, A),
    (lambda v: np.inner(v, v) * np.inner(2.0, v), V),
    (lambda z, a: np.vdot(z, a), Z, A),
    (lambda t, z: np.vecdot(z, t), T, Z),
    (lambda a, u: np.linalg.vecdot(a, u, axis=0), A, U),
    (lambda t, b: np.matvec(t, b.T), T, B),
    (lambda u, t: np.vecmat(u, t), U, T),
    (lambda t, a: np.tensordot(t, a), T, A),
    (lambda a: np.tensordot(a, a), A),
    (lambda t, a: np.tensordot(t, a, axes=([1], [0])), T, A),
    (lambda t: np.linalg.tensordot(t, t, axes=((2, 0), (2, 0))), T),
    (lambda u, a: np.tensordot(u, a, 0), U, A),
    (lambda a, b: np.kron(a, b), A, B),
    (lambda u, a: np.kron(u, a), U, A),
    (lambda u, s: np.cross(u, s), U, S),
    (lambda u: np.cross(u, [0, 0, 1]), U),
    (lambda a: np.linalg.cross(a, a**2, axis=0), A),
    (lambda s, a, b: np.linalg.multi_dot([s, a, b]), S, A, B),
    (lambda u, s, a, v: np.linalg.multi_dot((u, s, a, v)), U, S, A, V),
)

test_einsum = table(
    (lambda a, b: np.einsum("ij,jk->ik", a, b), A, B),
    (lambda a, b: np.einsum("kj, ji", a, b), A, B),
    (lambda a: np.einsum("ij,ij->i", a, a), A.astype(np.float32)),
    (lambda a, u: np.einsum("ij,i", a, u), A, U),
    (lambda s: np.einsum("ii", s) * np.einsum("ii->i", s), S),
    (lambda t: np.einsum("ijk->kj", t), T),
    (lambda t: np.einsum("...ij,...kj->...ik", t, t), T),
    (lambda t, v: np.einsum("...i,...i", t, v), T, V),
    (lambda t, b: np.einsum("nij,jn,nkj->nik", t, b, t, optimize=True), T, B),
    (lambda u, s, a, v: np.einsum("i,ij,jk,k", u, s, a, v), U, S, A, V),
    (lambda u, v: np.einsum("i,j,->ji", u, v, 2.0), U, V),
    (lambda a: np.einsum("ij,ij->j", a, a[:1]), A),
    (lambda t, b: np.einsum(t, [..., 0], b, [0, 1], [1, ...]), T, B),
    (lambda z: np.einsum("ij,kj", z, z.conj()), Z),
    (lambda a: np.einsum("ij,kj", a > 0, a < 1) * a[0, 0], A),
)


def test_einsum_of_one_operand_is_a_view():
    def shifted(s):
        s = s * s
        np.einsum("ii->i", s)[:] += s[0, 1]
        return s

    check(shifted, S)


@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")
@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) >= "2.5.0", reason="NumPy no longer has it")
def test_cross_in_the_plane():
    check(lambda b, u: (np.cross(b, b[0]), np.cross(b, u), np.cross([u[0], 2.0], u)), B, U)


def test_errors():
    fails_alike(lambda a: np.tensordot(a, a, 1), A)
    fails_alike(lambda v: np.cross(v, v), V)
    fails_alike(lambda a: np.einsum("ij,jk", a, a), A)
    fails_alike(lambda a: np.einsum("ii", a), A)
    fails_alike(lambda a: np.einsum("ij->k", a), A)
    fails_alike(lambda a: np.einsum("i", a), A)


def test_a_python_number_becomes_an_array_first():
    check(lambda v: (np.dot(1.5, v), np.inner(1.5, v), np.kron(1.5, v), np.outer(1.5, v)), normal(3).astype(np.float32))

"""`scipy.linalg`: functions of matrices, and matrices with a pattern."""

import math
from typing import Any

import numpy as np
from scipy import linalg

from adjoin.compiler.library.base.chord import solving, variation
from adjoin.compiler.library.base.core import allocate, at, build, highest_order, is_static, primitive, put, refuse
from adjoin.compiler.library.base.matrices import constant, diagonal, identity_like, in_double, inexact
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.linalg.products import adjoint, gemm
from adjoin.compiler.library.linalg.solvers import factorise, inverse, matrix_power, solve_rows
from adjoin.compiler.library.scipy.linalg.schur import schur_form, triangular_sylvester
from adjoin.compiler.library.scipy.linalg.systems import handed, matrix, square
from adjoin.runtime.errors import AdjoinError

# The numerator of the Padé approximant of degree 13. Up to this norm, it and its derivative are exact to rounding.
PADE, LARGEST_NORM = tuple(math.comb(13, k) / math.perm(26, k) for k in range(14)), 4.0
# Likewise for Gauss's rule on log(1 + x), which is the integral of x / (1 + t x) from t = 0 to 1.
LARGEST_STEP = 0.25
NODES, WEIGHTS = (tuple(each.tolist()) for each in np.polynomial.legendre.leggauss(9))


def _every_other(c: Any, a2: Any, a4: Any, a6: Any) -> Any:
    """The polynomial of degree 6 in `a2`."""
    return gemm(a6, c[6] * a6 + c[5] * a4 + c[4] * a2) + c[3] * a6 + c[2] * a4 + c[1] * a2 + c[0] * identity_like(a2)


@implements(linalg.expm)
def expm(A: Any) -> Any:
    """By scaling and squaring. A lower degree would do for a small matrix, but not for its derivatives."""
    given = inexact(A)
    if given.ndim < 2:
        refuse("expm is supported for matrices only", "Use np.exp for a number.")
    if given.shape[-2] != given.shape[-1]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    a = in_double(given)
    size = np.max(np.sum(np.abs(constant(a)), axis=-2, keepdims=True), axis=-1, keepdims=True, initial=LARGEST_NORM)
    halvings = np.where(np.isfinite(size), np.ceil(np.log2(size / LARGEST_NORM)), 0)
    a = a * np.exp2(-halvings)
    a2 = gemm(a, a)
    a4 = gemm(a2, a2)
    a6 = gemm(a2, a4)
    even, odd = _every_other(PADE[::2], a2, a4, a6), gemm(a, _every_other(PADE[1::2], a2, a4, a6))
    below = (even - odd).mT
    result = solve_rows(below, even + odd, factorise(below)[0])
    for k in range(int(np.max(halvings, initial=0))):
        result = gemm(result, result) if a.ndim == 2 else np.where(k < halvings, gemm(result, result), result)
    return handed(result, given.dtype)


def _averaged(root: Any, back: Any) -> Any:
    """A step of Denman and Beavers' iteration, which takes `(a, 1)` to the root of `a` and its inverse."""
    return 0.5 * (root + inverse(back, factorise(back)[0])), 0.5 * (back + inverse(root, factorise(root)[0]))


@implements(linalg.sqrtm)
def sqrtm(A: Any) -> Any:
    given = square(matrix(inexact(A), False))
    root = in_double(given).copy()
    # Each step doubles the number of digits that are right, and the order up to which the derivatives are.
    back, steps, left = identity_like(root), 0, 3 + math.ceil(math.log2(highest_order() + 1))
    while left > 0:
        root, back = _averaged(root, back)
        steps = steps + 1
        left = left - int(np.sum(np.abs(gemm(constant(root), constant(back)) - identity_like(root))) < 1e-2)
        if steps > 100:
            raise AdjoinError("sqrtm is supported only for matrices with no eigenvalue that is negative or zero")
    return handed(root, given.dtype)


def _triangular_root(t: Any) -> Any:
    """The principal square root of a constant upper triangular matrix."""
    root = allocate(t.shape, t.dtype, True)
    for j in range(len(t)):
        put(root, (j, j), np.sqrt(at(t, (j, j)) + 0j))  # the sum leaves no negative zero
        for i in range(j - 1, -1, -1):
            rest = at(t, (i, j))
            for k in range(i + 1, j):
                rest = rest - at(root, (i, k)) * at(root, (k, j))
            put(root, (i, j), rest / (at(root, (i, i)) + at(root, (j, j))))
    return root


def _root(t: Any) -> Any:
    """Of a matrix whose value is triangular, although its derivatives are not."""
    root = _triangular_root(constant(t))
    return solving(root, lambda x: gemm(x, x) - t, lambda c: triangular_sylvester(root, False, root, False, c)[0])


def _complex_schur_form(a: Any) -> Any:
    """A real matrix goes through its real form, so that its real eigenvalues stay exactly real."""
    t, u = schur_form(a)
    if a.dtype.kind == "c":
        return t, u
    t, turn = schur_form(t.astype(np.complex128))
    return t, gemm(u.astype(np.complex128), turn)


def _logarithm(a: Any) -> Any:
    """By inverse scaling and squaring: square roots bring the Schur form close to the identity.

    It also tells whether the matrix has a complex eigenvalue.
    """
    t, u = _complex_schur_form(a)
    eigenvalues = diagonal(t)
    if np.any(eigenvalues == 0):
        raise AdjoinError("logarithms and fractional powers are not supported for singular matrices")
    if a.dtype.kind == "f" and np.any((eigenvalues.imag == 0) & (eigenvalues.real < 0)):
        raise AdjoinError(
            "this real matrix has a negative eigenvalue, so the result is complex. Make the matrix complex."
        )
    root, scale = t + variation(gemm(gemm(adjoint(u), a.astype(t.dtype)), u)), 1.0
    while scale < 2.0**1000 and np.linalg.norm(constant(root) - identity_like(t), 1) > LARGEST_STEP:
        root, scale = _root(root), 2 * scale
    step, total = root - identity_like(t), np.zeros(t.shape, t.dtype)
    for node, weight in zip(np.array(NODES), np.array(WEIGHTS)):
        below = (identity_like(t) + (1 + node) / 2 * step).mT
        total += scale * weight / 2 * solve_rows(below, step, factorise(below)[0])
    result = gemm(gemm(u, total), adjoint(u))
    return result if a.dtype.kind == "c" else result.real, np.any(eigenvalues.imag != 0)


@implements(linalg.logm)
def logm(A: Any) -> Any:
    return handed(_logarithm(in_double(square(matrix(A, True))))[0])


@implements(linalg.fractional_matrix_power)
def fractional_matrix_power(A: Any, t: Any) -> Any:
    if np.ndim(t) or np.iscomplexobj(t):
        raise TypeError("the exponent must be a real number")
    if isinstance(t, (int, np.integer)) or is_static(t) and t == int(t):
        return matrix_power(A, int(t))
    logarithm, has_complex = _logarithm(in_double(square(matrix(A, True))))
    power = expm(t * logarithm)
    # Unlike its logm, SciPy's power keeps the type of the triangular Schur form.
    return power.astype(np.complex128) if has_complex and constant(t) % 1 != 0 else power


def _line(c: Any) -> Any:
    if np.ndim(c) > 1:
        refuse("this matrix is made only from 1-D arrays here", "Ravel the argument, or call it in a loop.")
    return np.atleast_1d(c)


@implements(linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    c = _line(c)
    r = c.conj() if r is None else _line(r)
    return build(
        (len(c), len(r)),
        lambda i: primitive("select", i[0] >= i[1], at(c, (max(i[0] - i[1], 0),)), at(r, (max(i[1] - i[0], 0),))),
    )


@implements(linalg.hankel)
def hankel(c: Any, r: Any = None) -> Any:
    c = _line(c)
    r = np.zeros_like(c) if r is None else _line(r)
    both = np.concatenate((c, r[1:]))
    return build((len(c), len(r)), lambda i: at(both, (i[0] + i[1],)))


@implements(linalg.circulant)
def circulant(c: Any) -> Any:
    c = _line(c)
    return build((len(c), len(c)), lambda i: at(c, (primitive("wrap", i[0] - i[1], len(c)),)))


@implements(linalg.block_diag)
def block_diag(*arrs: Any) -> Any:
    blocks = tuple([np.atleast_2d(each) for each in arrs or (np.zeros(0),)])
    if any([each.ndim > 2 for each in blocks]):
        refuse("block_diag is not supported for stacks of matrices", "Call it in a loop.")
    shape = sum([each.shape[0] for each in blocks]), sum([each.shape[1] for each in blocks])
    result, row, column = np.zeros(shape, np.result_type(*blocks)), 0, 0
    for each in blocks:
        result[row : row + each.shape[0], column : column + each.shape[1]] = each
        row, column = row + each.shape[0], column + each.shape[1]
    return result


@implements(linalg.khatri_rao)
def khatri_rao(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim > 2 or b.ndim > 2:
        refuse("khatri_rao is not supported for stacks of matrices", "Call it in a loop.")
    if a.ndim < 2 or b.ndim < 2 or a.shape[1] != b.shape[1]:
        raise ValueError("expected two matrices with the same number of columns")
    products = build((len(a), *b.shape), lambda i: at(a, (i[0], i[2])) * at(b, i[1:]))
    if products.dtype != a.dtype and products.size == 0:
        raise AdjoinError("an empty khatri_rao has the dtype of its first operand. Give both operands one dtype.")
    return products.reshape(len(a) * len(b), b.shape[1])

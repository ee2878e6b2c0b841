"""The functions of `scipy.linalg` whose algorithms cannot be followed, by the equations that define their results."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from adjoin.compiler.record.compiled import compiled
from adjoin.compiler.record.equations import Map, arbitrary, constant, followed, lost, settled, solved
from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.natives.numpy.linalg import (
    adjoint,
    eigenpairs,
    hermitian,
    in_phase,
    least_squares,
    selected,
)
from adjoin.compiler.record.natives.scipy.linalg.lapack import hermitian_band, oriented, symmetric, triangle
from adjoin.compiler.record.natives.scipy.linalg.models import LOST, models
from adjoin.compiler.record.registry import harmless, stands_in
from adjoin.compiler.record.state import plain

harmless(linalg.bandwidth, linalg.issymmetric, linalg.ishermitian)
for _function in (linalg.eigh, linalg.eigvalsh, linalg.eig, linalg.svd, linalg.qr):  # for their arbitrary bases
    stands_in(_function)(lambda *args, _function=_function, **keywords: followed(_function, *args, **keywords))


@models(linalg.eigh, unless=lambda type=1, **others: type != 1)
def _eigh(found: Any, a: Any, b: Any = None, lower: Any = True, eigvals_only: Any = False, type: int = 1) -> Any:
    a, b = hermitian(a, lower), None if b is None else hermitian(b, lower)
    is_whole = not eigvals_only and len(found[0]) == len(a)
    w, v = found if is_whole else plain(linalg.eigh, a, b)
    w, v = eigenpairs(a, b, w, v, True)
    if eigvals_only:
        return selected(w, v, found)
    w, v = (w, v) if is_whole else selected(w, v, *found)
    return w, in_phase(v)


@models(linalg.eig, unless=lambda homogeneous_eigvals=False, **others: homogeneous_eigvals)
def _eig(found: Any, a: Any, b: Any = None, left: Any = False, right: Any = True, homogeneous_eigvals: Any = 0) -> Any:
    w, v = (found[0], found[-1]) if right else plain(linalg.eig, a, b)
    w, v = eigenpairs(a, b, w, v, False)
    if not (left or right):
        return selected(w, v, found)
    results = [selected(w, v, found[0])]
    if left:
        duals = adjoint(np.linalg.inv(v if b is None else b @ v))
        duals = duals * (constant(duals).conj() * found[1]).sum(0)
        results.append(in_phase(graft(constant(found[1]), duals / np.linalg.norm(duals, axis=0)), is_largest=True))
    return [*results, in_phase(v, is_largest=True)] if right else results


@models(linalg.eig_banded)
def _eig_banded(
    found: Any,
    a_band: Any,
    lower: Any = False,
    eigvals_only: Any = False,
    select: Any = "a",
    select_range: Any = None,
    max_ev: Any = 0,
) -> Any:
    return _eigh(found, hermitian_band(a_band, lower).toarray(), eigvals_only=eigvals_only)


@models(linalg.qr, unless=lambda mode="full", **others: mode == "raw")
def _qr(found: Any, a: Any, mode: str = "full", pivoting: Any = False) -> Any:
    q, r = np.linalg.qr(a[:, found[-1]] if pivoting else a, "reduced" if mode == "economic" else "complete")
    return [r] if mode == "r" else [q, r]


@models(linalg.rq)
def _rq(found: Any, a: Any, mode: str = "full") -> Any:
    q, r = np.linalg.qr(adjoint(a)[::-1, ::-1], "reduced" if mode == "economic" else "complete")
    r, q = adjoint(r)[::-1, ::-1], adjoint(q)[::-1, ::-1]
    return r if mode == "r" else (r, q)


@models(linalg.lstsq)
def _lstsq(found: Any, a: Any, b: Any, cond: Any = None) -> Any:
    error = a @ (x := least_squares(a, b, found[2])) - b
    squares = (error.conj() * error).real.sum(0) if np.size(found[1]) else None
    return x, squares, None, np.linalg.svd(a, compute_uv=False)


@models(linalg.null_space)
def _null_space(found: Any, A: Any, rcond: Any = None) -> Any:
    """The basis does not turn within its space."""
    inverse = plain(linalg.pinv, A, rtol=rcond)

    def step(x: Any) -> Any:
        x = x - inverse @ (A @ x)
        return 1.5 * x - 0.5 * x @ (adjoint(x) @ x)

    return arbitrary(settled(found, step), np.True_)


_batched: Any = getattr(linalg._basic, "_batched_linalg", None)
if _batched is not None:

    def _structured(a: Any, structure: int, lower: Any) -> Any:
        """The part of a matrix that `assume_a` says is read."""
        if structure in (11, 31):
            return np.triu(np.tril(a, structure == 31), -(structure == 31))
        if structure in (21, 22):
            return triangle(a, structure == 22)
        return symmetric(a, lower) if structure == 201 else hermitian(a, lower) if structure > 100 else a

    @stands_in(_batched._solve)
    def _solve(a: Any, b: Any, structure: int, lower: Any, transposed: Any, *overwrites: Any) -> Any:
        x, errors = plain(_batched._solve, a, b, structure, lower, transposed, False, False)
        return graft(x, np.linalg.solve(oriented(_structured(a, structure, lower), transposed), b)), errors

    @stands_in(_batched._inv)
    def _inv(a: Any, structure: int, overwrite: Any, lower: Any) -> Any:
        x, errors = plain(_batched._inv, a, structure, False, lower)
        return graft(x, np.linalg.inv(_structured(a, structure, lower))), errors


@stands_in(linalg._basic.levinson)
def _levinson(a: Any, b: Any) -> Any:
    (x, reflections), n = plain(linalg._basic.levinson, a, b), len(b)
    matrix = a[n - 1 + np.arange(n)[:, None] - np.arange(n)]
    last = [np.linalg.solve(matrix[:k, :k], b[:k])[-1] for k in range(1, n + 1)] if n <= 64 else None
    reflections = lost(reflections, "this recursion is too long") if last is None else graft(reflections, [1, *last])
    return graft(x, np.linalg.solve(matrix, b)), reflections


# Matrix equations


def _inverses(solver: Callable[..., Any], *matrices: Any) -> tuple[Map, Map]:
    """The solve of a linear equation with these coefficients, and its adjoint."""
    fixed = [constant(x) for x in matrices]

    def solve(coefficients: list[Any], q: Any) -> Any:
        dtype = np.result_type(q, *coefficients)  # SciPy does not mix a real Schur form with complex data
        return solver(*[x.astype(dtype) for x in (*coefficients, q)])

    return lambda q: solve(fixed, q), lambda q: solve([adjoint(x) for x in fixed], q)


def _for_each_of_a_stack(solver: Any) -> None:
    """The compiler's library takes single matrices, and SciPy loops over stacks."""
    looping = getattr(linalg._solvers, f"_{solver.__name__}", solver)
    if hasattr(looping, "__wrapped__"):
        stands_in(looping.__wrapped__)(lambda *args, **keywords: compiled(solver, args, keywords))


for _name in ("sylvester", "continuous_lyapunov", "continuous_are", "discrete_are"):
    _for_each_of_a_stack(getattr(linalg, f"solve_{_name}"))


# Functions of matrices. The compiler's library comes first, so these serve only what it refuses.


def _with_estimate(model: Callable[..., Any]) -> Callable[..., Any]:
    """With `disp=False` there is an estimate of the error too."""
    return lambda found, A: [model(found[0], A), LOST] if type(found) is tuple else model(found, A)


def _logarithm(found: Any, a: Any) -> Any:
    """The derivative of a function of a matrix is a corner of the function of a larger one."""

    def slope(a: Any, e: Any) -> Any:
        scale = abs(a).max() / (abs(e).max() or 1)
        return linalg.logm(np.block([[a, scale * e], [0 * a, a]]))[: len(a), len(a) :] / scale

    fixed = constant(a)
    return solved(
        found, lambda x: linalg.expm(x) - a, lambda e: slope(fixed, e), lambda e: slope(fixed.T, e.conj()).conj()
    )


models(linalg.logm)(_with_estimate(_logarithm))
models(linalg.signm)(_with_estimate(lambda found, a: np.linalg.solve(linalg.sqrtm(a @ a), a)))


@models(linalg.fractional_matrix_power)
def _power(found: Any, A: Any, t: Any) -> Any:
    return np.linalg.matrix_power(A, t) if isinstance(t, int) else linalg.expm(t * linalg.logm(A))


@models(linalg.funm)
def _funm(found: Any, A: Any, func: Any) -> Any:
    w, v = np.linalg.eig(A)
    x = v * func(w + 0j) @ np.linalg.inv(v)
    return [x, LOST] if type(found) is tuple else x


_root: Any = getattr(linalg._matfuncs, "recursive_schur_sqrtm", None)
if _root is not None:

    @stands_in(_root)
    def _square_root(a: Any) -> Any:
        roots, *flags = plain(_root, a)
        for k in np.ndindex(a.shape[:-2]):
            x0 = constant(roots[k])
            roots[k] = solved(x0, lambda x: x @ x - a[k], *_inverses(linalg.solve_sylvester, x0, x0))
        return roots, *flags


@models(linalg.matrix_balance)
def _balance(found: Any, A: Any, permute: Any = True, scale: Any = True, separate: Any = False) -> Any:
    """The scales are powers of two."""
    t = plain(linalg.matrix_balance, A, permute, scale)[1]
    return [np.linalg.inv(t) @ A @ t]

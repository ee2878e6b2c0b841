"""`runtime.maths.blas` and `runtime.maths.lapack` through CuPy. Those modules say what each argument holds."""

import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.runtime.device import large_systems, small_systems
from adjoin.runtime.device.kernels import grid, launch
from adjoin.runtime.device.machine import allocating, current
from adjoin.runtime.device.transfer import to_device, to_host
from adjoin.runtime.maths import lapack


def _routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """In the simulator, it is the host's routine of the same name."""
    simulated = getattr(lapack, function.__name__)
    return allocating(functools.wraps(function)(lambda *args: (simulated if current().xp is np else function)(*args)))


def _scipy() -> Any:
    return importlib.import_module("cupyx.scipy.linalg")


def _attempt(compute: Callable[[Any], Sequence[Any]], *targets: Any) -> bool:
    """CuPy asks cuSOLVER how a routine went only when told to."""
    with importlib.import_module("cupyx").errstate(linalg="raise"):
        try:
            results = compute(current().xp.linalg)
        except np.linalg.LinAlgError:
            return True
    for target, result in zip(targets, results):
        target[...] = result
    return False


def _flipped(stack: Any) -> Any:
    return stack.swapaxes(-1, -2)


def _are_small(stack: Any) -> bool:
    return bool(stack.shape[-1] <= (small_systems.LARGEST if len(stack) > 1 else small_systems.LARGEST_ALONE))


def _in_a_row(stack: Any, axes: int = 2) -> Any:
    """A copy in C order, with one axis for the stack."""
    return stack.copy().reshape(-1, *stack.shape[-axes:])


@allocating
def matmul(a: Any, b: Any, out: Any) -> None:
    current().xp.matmul(a, b, out=out)


@_routine
def getrf(a: Any, lu: Any, pivots: Any) -> bool:
    if not a.size:
        return False
    factors, rows = _in_a_row(_flipped(a)), _in_a_row(pivots, 1)
    if _are_small(factors):
        launch(small_systems.factor, *grid(len(factors)), factors, rows.view(np.int32))
    else:
        rows.view(np.int32)[:, : a.shape[-1]] = large_systems.factor(factors)
    lu[...], pivots[...] = factors.reshape(lu.shape), rows.reshape(pivots.shape)
    return bool((lu.diagonal(0, -2, -1) == 0).any())


@_routine
def getrs(a: Any, b: Any, transposed: bool, lu: Any, pivots: Any, x: Any) -> None:
    if not x.size:
        return
    factors, rows, solutions = _in_a_row(lu), _in_a_row(pivots, 1).view(np.int32), _in_a_row(b)
    if _are_small(factors):
        solve = small_systems.solve_transposed if transposed else small_systems.solve
        launch(solve, *grid(math.prod(x.shape[:-1])), factors, rows, solutions)
    else:
        large_systems.solve(factors, rows[:, : x.shape[-1]].copy(), solutions, bool(transposed))
    x[...] = solutions.reshape(x.shape)


@_routine
def trsm(a: Any, b: Any, transposed: bool, lower: Any, x: Any) -> None:
    if x.size:
        _flipped(x)[...] = _scipy().solve_triangular(lower, _flipped(b), trans=int(transposed), lower=True)


@_routine
def potrf(a: Any, lower: Any) -> bool:
    return _attempt(lambda linalg: [linalg.cholesky(a)], lower)


@_routine
def syevd(a: Any, upper: bool, values: Any, vectors: Any) -> bool:
    return _attempt(lambda linalg: linalg.eigh(a, "U" if upper else "L"), values, _flipped(vectors))


@_routine
def gesdd(a: Any, u: Any, s: Any, v: Any) -> bool:
    return _attempt(lambda linalg: linalg.svd(a, u.shape[-2] != v.shape[-1]), _flipped(u), s, _flipped(v))


@_routine
def geqrf(a: Any, q: Any, r: Any) -> None:
    mode = "complete" if q.shape[-2] == a.shape[-2] else "reduced"
    _flipped(q)[...], _flipped(r)[..., : q.shape[-2], :] = current().xp.linalg.qr(a, mode)


@_routine
def geev(a: Any, values: Any, vectors: Any) -> bool:
    """On the host: only recent releases of cuSOLVER have it, and CuPy does not give LAPACK's real form."""
    found = np.empty(values.shape, values.dtype), np.empty(vectors.shape, vectors.dtype)
    failed = lapack.geev(to_host(a), *found)
    values[...], vectors[...] = map(to_device, found)
    return failed

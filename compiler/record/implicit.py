"""Derivatives of the roots and minima of callbacks, which a solver has found unrecorded, and whether they are such."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.library.linalg.regularity import (
    CURE,
    DENSE,
    LOOSE,
    is_conditioned,
    is_near,
    sparse_jacobian,
)
from adjoin.compiler.record import runs
from adjoin.compiler.record.callbacks import Solve, lost
from adjoin.compiler.record.equations import confirm, linear, settled
from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.operations import renewed
from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.registry import unread
from adjoin.compiler.record.runs import record, typed
from adjoin.compiler.record.state import Recording, plain
from adjoin.runtime.singular import TIE

Function = Callable[[Any], Any]


@unread
def recorded(function: Function, x: Any) -> runs.Run:
    return record(lambda point: [callee(function)(point)], [x])


def gradient(function: Function, x: Any) -> Any:
    return typed(recorded(function, x).pullback([1.0])[0], x)


def jacobian(run: runs.Run) -> Any:
    """Of a function from a vector to a vector."""
    return np.stack([typed(run.pushforward([unit])[0], run.values[0]) for unit in np.eye(run.points[0].size)], -1)


def flat(x: Any, is_complex: bool = False) -> Any:
    x = np.asarray(x).ravel()
    return np.concatenate([x.real, x.imag]) if is_complex else x.astype(float)


def shaped(vector: Any, like: Any) -> Any:
    if np.iscomplexobj(like):
        vector = vector[: vector.size // 2] + 1j * vector[vector.size // 2 :]
    return typed(vector.reshape(np.shape(like)), like)


def _largest(x: Any) -> Any:
    return abs(x).max(initial=0)


def _inverse(matrix: Any) -> Any:
    """NaN if it is singular."""
    with contextlib.suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(matrix)
        if is_conditioned(inverse.dot, abs(matrix).dot, _largest, len(matrix)):
            return inverse
    return np.full_like(matrix, np.nan)


def _substitutions(times: Function, n: int) -> tuple[Function, Function]:
    """A solve with a sparse Jacobian, and its adjoint. They give NaN if it is singular."""
    from adjoin.runtime import sparse  # slow to import

    data, rows, columns = sparse_jacobian(times, n, sparse.coloured)
    factors = sparse.factors((data, rows, columns), n)

    def magnitude(x: Any) -> Any:
        return np.bincount(rows, abs(data) * x[columns], n)

    if factors is not None and is_conditioned(factors.solve, magnitude, _largest, n):
        return factors.solve, lambda b: factors.solve(b, "T")
    return (lambda b: np.where(b == 0, 0.0, np.nan),) * 2


class Root:
    """Of a function of a real vector. It is made unrecorded.

    `inverse` is a vector if the equations are separate, and None if they are too many for a dense matrix.
    """

    def __init__(self, residual: Function, point: Any) -> None:
        self.residual, self.point = residual, point
        run = record(lambda x: [callee(residual)(x)], [point], tape := Recording())

        def times(direction: Any) -> Any:
            return typed(run.pushforward([direction])[0], point)

        self.inverse: Any = None
        self.is_separate = False
        if point.size > 3:
            first, second = (times(v) / v for v in np.random.default_rng(0).uniform(1, 2, (2, point.size)))
            self.is_separate = np.allclose(first, second, 1e-12, 0, equal_nan=True)
        if self.is_separate:
            self.inverse = 1 / first
        elif point.size <= DENSE:
            self.inverse = _inverse(jacobian(run))
        else:
            self.solves = _substitutions(times, point.size)
        self.error = self.step(run.values[0])
        if self.inverse is None and np.isnan(self.step(np.ones(point.size))).any():
            self.error[:] = np.nan
        self.has_tie = any(kind == TIE for kind, _ in tape.edges.events(tape, tape.inputs))

    def step(self, residual: Any) -> Any:
        if self.inverse is None:
            return linear(*self.solves, residual)
        return self.inverse * residual if self.is_separate else self.inverse @ residual

    def is_near(self, count: int, is_converged: bool) -> Any:
        """Whether each of the first unknowns is close to a simple root."""

        def size(x: Any) -> Any:
            return abs(x[:count]) if self.is_separate else np.full(count, _largest(x[:count]))

        def jvp(x: Any, direction: Any) -> Any:
            run = recorded(self.residual, x)
            return run.values[0], typed(run.pushforward([direction])[0], x)

        return is_near(self.point, self.error, self.step, jvp, size, is_converged)

    def solution(self, rewind: Callable[[], None] = lambda: None) -> Any:
        def improved(x: Any) -> Any:
            rewind()
            return x - self.step(self.residual(x.copy()))

        if self.has_tie:  # the Jacobian may be that of a shortcut
            confirm()
        return settled(self.point, improved)


def _checked(solve: Solve, root: Root, like: Any, is_converged: bool) -> Any:
    count = flat(like, np.iscomplexobj(like)).size
    is_regular = solve.aside(root.is_near, count, is_converged)
    x = root.solution(solve.rewind)[:count]
    if not is_regular.all():
        reason = f"the result depends on {solve.name}, which has not ended at a regular solution"
        x = np.where(is_regular | plain(np.isnan, x), x, lost(x, reason, CURE))
    return graft(plain(renewed, like), shaped(x, like))


def root(solve: Solve, residual: Function, x: Any, is_converged: bool = True) -> Any:
    """A copy of `x` that follows the zero of `residual`."""
    is_complex = np.iscomplexobj(x)
    found = solve.aside(Root, lambda z: flat(residual(shaped(z, x)), is_complex), plain(flat, x, is_complex))
    return _checked(solve, found, x, is_converged)


def minimum(solve: Solve, objective: Function, slacks: Function, x: Any, is_converged: bool = True) -> Any:
    """Likewise for a minimum. `slacks` gives two rows: how far each constraint is from its lower and upper limit."""

    def total(z: Any) -> Any:
        return np.sum(objective(shaped(z, x)))

    found = solve.aside(_stationary, solve, total, lambda z: slacks(shaped(z, x)), plain(flat, x))
    return _checked(solve, found, x, is_converged)


def _stationary(solve: Solve, objective: Function, slacks: Function, point: Any) -> Root:
    """Of the Karush-Kuhn-Tucker conditions. Solvers stop short of limits, so a Newton step tells which bind."""
    slack, count = slacks(point), point.size
    is_equality = slack.sum(0) == 0
    active = (slack <= LOOSE * max(abs(point).max(), 1)) & (np.arange(2)[:, None] == slack.argmin(0))
    for _ in range(10):
        found = _with_active(solve, objective, slacks, point, active)
        better = found.point - found.error
        if not (slack.size and np.isfinite(better).all()):
            return found
        wanted = (slacks(better[:count]) < 0) & ~is_equality
        wanted[active] = better[count:] >= 0
        wanted |= active & is_equality
        if (wanted == active).all():
            return found
        active = wanted
    found.error[:] = np.nan
    return found


def _with_active(solve: Solve, objective: Function, slacks: Function, point: Any, active: Any) -> Root:
    solve.rewind()
    if not active.any():
        return Root(lambda x: gradient(objective, x), point)

    def conditions(z: Any) -> Any:
        x, multipliers = z[: point.size], z[point.size :]
        slope = gradient(lambda y: objective(y) - multipliers @ slacks(y)[active], x)
        return np.concatenate([slope, slacks(x)[active]])

    slopes = np.nan_to_num(jacobian(recorded(lambda x: np.append(slacks(x)[active], objective(x)), point)))
    solve.rewind()
    return Root(conditions, np.concatenate([point, np.linalg.lstsq(slopes[:-1].T, slopes[-1])[0]]))

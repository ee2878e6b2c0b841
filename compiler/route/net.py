"""The net under the tracer: the first result of new code is compared with a plain call's, where that is cheap.

A gradient comes with no value. It is compared with differences of plain calls, and only if those disagree, as they also
do at a kink or with a rule, is the value compiled.
"""

import contextlib
import copy
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numba.core import event
from numpy.typing import NDArray

from adjoin.compiler.base.effort import Effort
from adjoin.compiler.base.errors import describe
from adjoin.compiler.driver.dispatch import Dispatcher
from adjoin.compiler.frontend.trace import site_of
from adjoin.compiler.route.conduct import Conduct
from adjoin.compiler.route.deadline import Abandoned, within
from adjoin.compiler.signature import pytree
from adjoin.compiler.signature.request import SECOND, Request
from adjoin.runtime.errors import AdjoinError

COMPILING = "numba:compiler_lock"  # the event of holding the lock that adjoin shares with Numba
SHARE = 0.25  # of the compilation's time, for the plain calls
MOST_NUMBERS = 1 << 22  # in the arguments, which are copied
TRIES = 3  # points that differ from the call's by rounding
SENSITIVITY = 1000  # rounding at every step may do so much more than rounding the arguments
VALUED = "value_and_grad", "vjp", "jvp", "taylor", "value"
CURE = (
    "This is a fault in adjoin's compiler, unless the function reads memory that it has not set. Please report it.\n"
    'With backend="auto" or "record", Python itself runs the function.'
)
Numbers = dict[pytree.Path, NDArray[Any]]
Run = Callable[[Sequence[Any], Sequence[Any]], Any]


class Unlike(AdjoinError):
    """Compiled code does not do what a plain call does."""


class Net:
    """`run(arguments, first)` runs the new code, which has no effects."""

    def __init__(
        self, request: Request, conduct: Conduct, run: Run, arguments: Sequence[Any], first: Sequence[Any]
    ) -> None:
        self.request, self.conduct, self.run, self.given, self.first = request, conduct, run, arguments, first
        self.positions = [list(request.signature.parameters).index(name) for name in request.wrt]
        self.epsilon = float(np.finfo(np.float32 if conduct.is_single else np.float64).eps)
        self.allowance = self.left = 0.0

    def checked(self) -> Any:
        """What the new code gives."""
        start, compiling = time.perf_counter(), list[float]()
        try:
            with event.install_timer(COMPILING, compiling.append):
                found = self.run(self.given, self.first)
        except (AdjoinError, MemoryError, RecursionError, Warning):
            raise
        except Exception as error:
            # Numba would not check the index that this may be about.
            if not self.conduct.calls_numba and self._is_cheap(start, sum(compiling)):
                self._look(self._compare_failure, error)
            raise
        if self._is_cheap(start, sum(compiling)):
            self._look(self._compare, found)
        return found

    def _is_cheap(self, start: float, compiling: float) -> bool:
        """A plain call's native parts cannot be interrupted. They take no longer than the derivative did."""
        self.allowance = self.left = SHARE * (self.conduct.seconds + compiling)
        running = time.perf_counter() - start - compiling
        return running <= self.allowance or self.request.backend == "python" and not self.conduct.calls_numba

    def _look(self, compare: Callable[[Any], str], outcome: Any) -> None:
        """A plain call that fails shows nothing: Python raises where compiled code has NaN, for one."""
        difference = ""
        with contextlib.suppress(Exception, Abandoned), np.errstate(all="ignore"):
            self.arguments = [pytree.as_real(x) if k in self.positions else x for k, x in enumerate(self.given)]
            if sum(np.size(x) for x in pytree.leaves(self.arguments).values()) <= MOST_NUMBERS:
                difference = compare(outcome)
        if difference:
            raise Unlike(describe(site_of(self.request.function), f"{self.request.name} {difference}", CURE))

    def _plain(self, arguments: Sequence[Any]) -> Numbers:
        start = time.perf_counter()
        if self.conduct.writes_arguments:
            arguments = copy.deepcopy(arguments)
        else:  # a copy of an object would not be that very object
            arguments = [x.copy(order="K") if _is_alone(x, arguments) else x for x in arguments]
        result = within(self.left, self.request.call, arguments)
        self.left -= time.perf_counter() - start
        return _numbers(result[0] if self.request.aux else result)

    def _compare_failure(self, error: Exception) -> str:
        plain = self._plain(self.arguments)
        if not all(np.isfinite(x).all() for x in plain.values()):
            return ""
        return f"returns when it is called, but raises {error!r} when it is compiled"

    def _compare(self, found: Any) -> str:
        request = self.request
        if request.mode in VALUED:
            value = _value_in(request, found)
            return self._compare_values(value, lambda moved: _value_in(request, self.run(moved, self.first)))
        if not request.holomorphic and self._fits_differences(found[0] if request.aux else found):
            return ""
        request = replace(request, mode="jvp", single=False, sparsity=None, memory=None, effort=Effort())
        values, point = Dispatcher(request), self._point(self.arguments)

        def evaluate(arguments: Sequence[Any]) -> Numbers:
            return _value_in(request, values(arguments, point))

        return self._compare_values(_quietly(evaluate, self.arguments), evaluate)

    def _point(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(arguments[k] for k in self.positions)

    def _compare_values(self, compiled: Numbers, evaluate: Callable[[Sequence[Any]], Numbers]) -> str:
        plain = self._plain(self.arguments)
        for path in plain.keys() & compiled.keys():
            if plain[path].shape != compiled[path].shape:
                return f"gives shape {plain[path].shape} when it is called, and {compiled[path].shape} when compiled"
        misses = {path: self._miss(plain[path], compiled[path]) for path in plain if path in compiled}
        for seed in range(TRIES):
            if not (misses := {path: miss for path, miss in misses.items() if miss.any()}):
                return ""
            self.left, moved = self.allowance, self._rounded_otherwise(seed)
            for before, after in ((plain, self._plain(moved)), (compiled, _quietly(evaluate, moved))):
                for path, miss in misses.items():
                    miss[miss <= SENSITIVITY * _movement(before[path], after[path])] = 0
        for path, miss in misses.items():
            if miss.any():
                one, other = (each[path].flat[miss.argmax()] for each in (plain, compiled))
                return f"gives {one:.10g} when it is called, and {other:.10g} when it is compiled"
        return ""

    def _miss(self, plain: NDArray[Any], compiled: NDArray[Any]) -> NDArray[Any]:
        """The size of each difference that is more than rounding, or than the tolerance of a solver."""
        is_finite = np.isfinite(plain)
        miss = np.nan_to_num(abs(plain - compiled), nan=np.inf, posinf=np.inf)
        least = 100 * self.epsilon**0.5 * abs(plain[is_finite]).max(initial=0)
        return np.where(is_finite & (miss > least), miss, 0.0)

    def _rounded_otherwise(self, seed: int) -> list[Any]:
        """Chaos may start from any argument. Only a differentiated zero moves, since others may be exact."""
        rng, moved = np.random.default_rng(seed), list[Any]()
        for k, argument in enumerate(self.arguments):
            x = _vector(argument)
            sizes = np.where(x == 0, float(k in self.positions), abs(x))
            change = self.epsilon * sizes * rng.choice([-8, -4, 4, 8], x.size)
            moved.append(pytree.unflatten(argument, np.where(np.isfinite(x), x + change, x)))
        return moved

    def _fits_differences(self, derivative: Any) -> bool:
        """Along one direction. A product with the Hessian is compared along its own vector."""
        request, point = self.request, self._point(self.arguments)
        x, order = _vector(point), 2 if request.mode in SECOND else 1
        if request.mode == "hvp":
            direction = _vector(pytree.as_real(self.first[0]))
            step = (abs(x).max() or 1.0) / abs(direction).max()
        else:
            direction = np.where(x == 0, 1.0, x) * np.random.default_rng(0).uniform(0.5, 1, x.size)
            step = 1.0
        tolerance = self.epsilon ** (1 / (order + 2))
        step *= tolerance

        def at(distance: float) -> NDArray[Any]:
            moved = dict(zip(self.positions, pytree.unflatten(point, x + distance * direction)))
            found = self._plain([moved.get(k, each) for k, each in enumerate(self.arguments)])
            return pytree.vector_of([each for each in found.values() if each.dtype.kind in "fc"])

        def misses(step: float) -> NDArray[Any]:
            """By how much the differences are further from the claim than they may be."""
            up, down = at(step), at(-step)
            slope = (up - down) / (2 * step) if order == 1 else (up - 2 * at(0) + down) / step**2
            slack = 30 * tolerance * abs(claim).max() + 100 * self.epsilon * abs(up).max() / step**order
            return np.asarray(np.fmax(abs(slope - claim) - slack, 0))

        claim = _along(request, derivative, direction, pytree.unflatten(point, direction))
        first = misses(step)
        # Where the claim is zero, nothing gives a scale. But the differences' own error falls with their step.
        return not first.any() or bool((misses(step / 4) <= first / 10).all())


def _along(request: Request, derivative: Any, direction: NDArray[Any], parts: Any) -> NDArray[Any]:
    """The first or second derivative along a direction, which `parts` has in the structure of the point."""
    if request.mode in ("grad", "hvp"):
        return np.atleast_1d(_vector(derivative) @ direction)
    if request.sparsity is not None:
        product = derivative @ direction
    else:
        columns, blocks = list(pytree.leaves(parts).values()), list(pytree.leaves(derivative).values())
        rows = (blocks[start : start + len(columns)] for start in range(0, len(blocks), len(columns)))
        product = _vector([sum(np.tensordot(x, d, np.ndim(d)) for x, d in zip(row, columns)) for row in rows])
    return np.atleast_1d(product @ direction if request.mode == "hessian" else product)


def _value_in(request: Request, found: Any) -> Numbers:
    value = found if request.mode == "value" else found[0]
    if request.aux and request.mode in ("value_and_grad", "taylor"):
        value = value[0]
    return _numbers(value)


def _numbers(value: Any) -> Numbers:
    """Python's lists and NumPy's arrays are both results of their own, so paths tell what belongs together."""
    found = pytree.leaves(value, lambda x: isinstance(x, (int, float, complex, np.number, np.bool_, np.ndarray)))
    arrays = {path: np.asarray(x) for path, x in found.items()}
    return {
        path: x.astype(np.int64) if x.dtype.kind in "bu" else x for path, x in arrays.items() if x.dtype.kind != "O"
    }


def _vector(value: Any) -> NDArray[np.float64]:
    return pytree.vector_of(list(pytree.leaves(value).values()))


def _movement(before: NDArray[Any], after: NDArray[Any]) -> float:
    """Anything is possible where rounding decides a shape, or whether a number is finite."""
    if before.shape != after.shape or (np.isfinite(before) != np.isfinite(after)).any():
        return np.inf
    return float(np.nan_to_num(abs(after - before), nan=0.0).max(initial=0))


def _is_alone(value: Any, arguments: Sequence[Any]) -> bool:
    """Whether it is an array that a copy can stand for."""
    return type(value) is np.ndarray and value.base is None and sum(x is value for x in arguments) == 1


def _quietly(evaluate: Callable[[Sequence[Any]], Numbers], arguments: Sequence[Any]) -> Numbers:
    with warnings.catch_warnings(action="ignore"):
        return evaluate(arguments)

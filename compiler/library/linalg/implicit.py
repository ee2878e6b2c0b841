"""`custom_root`, and the derivatives of every root and minimum, by the implicit function theorem.

The root is found with no derivative flowing. A Newton step with the Jacobian held at its value there leaves the value
alone and makes one more order of derivative right, so there are as many steps as orders. A point that is no regular
root is refused. Where the solver itself has reported a failure, the derivative is NaN instead.
"""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import (
    Routine,
    allocate,
    at,
    differentiate,
    elementwise,
    exceeds,
    flattened,
    highest_order,
    invoke,
    on_device,
    primitive,
    same_extent,
    undifferentiated,
)
from adjoin.compiler.library.base.matrices import zero_rows_kept
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.linalg.regularity import (
    CURE,
    DENSE,
    UNEQUAL,
    is_conditioned,
    is_near,
    sparse_jacobian,
)
from adjoin.compiler.library.linalg.solvers import factorise, solve_rows
from adjoin.runtime import structures
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.structures import stop_gradient

IRREGULAR = (
    "this solver has not ended at a regular solution: it is far from one, or at a jump, or the Jacobian is singular\n"
    + CURE
)


def largest(x: Any) -> Any:
    """As `np.max(np.abs(x))` of a constant vector, which takes far longer to trace."""
    found = np.float64(0)
    for k in range(len(x)):
        found = primitive("maximum", found, primitive("abs", at(x, (k,))))
    return found


def grafted(value: Any, surrogate: Any) -> Any:
    """One's value, with the other's derivative."""
    return elementwise(lambda own, other: primitive("graft", own, other), value, surrogate)


def followed(root: Any, step: Any, repeats: Any = 1) -> Any:
    """The root with its derivatives, where each `repeats` of `x - step(x)` make one more order right."""
    x = root
    for _ in range(highest_order() * repeats):
        x = grafted(root, x - step(x))
    return x


def last_call(f: Any, root: Any) -> Any:
    """So that what the function leaves in the objects that it captures follows the root too."""
    f(root)
    return root


def jvp_of(f: Any) -> Any:
    return lambda x, direction: stop_gradient(differentiate(f).jvp((x,), direction))


def _factor(is_regular: Any, is_converged: Any) -> Any:
    """What the derivative is multiplied by. The refusal cannot wait for that: the place of a jump looks constant."""
    if is_converged and not is_regular:
        raise AdjoinError(IRREGULAR)
    return 1.0 if is_converged else np.nan


def scalar_root(f: Any, root: Any, is_converged: Any = True, reach: Any = 0.0) -> Any:
    """`reach` is the distance that the solver was allowed to leave."""
    root = np.float64(root)
    if highest_order() == 0:
        return root
    value, slope = jvp_of(f)(root, 1.0)
    slope = np.float64(slope)
    is_regular = undifferentiated(is_near, root, value / slope, lambda y: y / slope, jvp_of(f), abs, True, reach)
    held = slope * _factor(is_regular, is_converged)
    return last_call(f, followed(root, lambda x: f(x) / held))


# Jacobians. They are constants, and so is whatever they give but through `solver`.


class Dense(Model):
    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    def times(self, vector: Any) -> Any:
        return np.sum(self.matrix * vector, axis=1)

    def magnitude(self, vector: Any) -> Any:
        return np.sum(np.abs(self.matrix) * vector, axis=1)

    def holding(self, held: Any) -> Any:
        """With these rows from the identity."""
        return Dense(np.where(held[:, None], np.eye(len(held)), self.matrix))

    def solver(self) -> Any:
        factors, _ = factorise(self.matrix)
        return lambda b: solve_rows(self.matrix, b[None], factors)[0]


def _substituted(entries: Any, b: Any, transposed: Any) -> Any:
    x = allocate(b.shape, np.float64)
    invoke(SUBSTITUTE, (*entries, b, transposed), (x,))
    return zero_rows_kept(x, b)


def _substitute_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    return (None if tangents[3] is None else _substituted(inputs[:3], tangents[3], inputs[4]),)


def _substitute_series(inputs: Any, outputs: Any) -> Any:
    return _substitute_jvp(inputs[0], outputs, inputs[-1])


def _substitute_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    return None, None, None, _substituted(inputs[:3], cotangents[0], not inputs[4]), None


SUBSTITUTE = Routine(
    "solve_with_jacobian",
    _substitute_jvp,
    _substitute_vjp,
    (
        "data, rows, columns, b, transposed, x",
        "from adjoin.runtime import sparse",
        "sparse.substitute((data, rows, columns), b[None], transposed, 0, x[None])",
    ),
    series=_substitute_series,
)
COLOUR = Routine(
    "colour_columns",
    host=(
        "rows, columns, colours, order, starts",
        "from adjoin.runtime import sparse",
        "colours[:], order[:], starts[:] = sparse.coloured(rows, columns, len(colours))",
    ),
)


def _coloured(rows: Any, columns: Any, count: Any) -> Any:
    found = allocate((count,), np.int64), allocate(rows.shape, np.int64), allocate((count + 1,), np.int64)
    invoke(COLOUR, (rows, columns), found)
    return found


class Sparse(Model):
    def __init__(self, data: Any, rows: Any, columns: Any) -> None:
        self.data, self.rows, self.columns = data, rows, columns

    def times(self, vector: Any) -> Any:
        total = np.zeros(len(vector))
        np.add.at(total, self.rows, self.data * vector[self.columns])
        return total

    def magnitude(self, vector: Any) -> Any:
        return Sparse(np.abs(self.data), self.rows, self.columns).times(vector)

    def holding(self, held: Any) -> Any:
        data, diagonal = np.where(held[self.rows], 0.0, self.data), np.arange(len(held))
        return Sparse(np.append(data, 1.0 * held), np.append(self.rows, diagonal), np.append(self.columns, diagonal))

    def solver(self) -> Any:
        return lambda b: _substituted((self.data, self.rows, self.columns), b, False)


def with_jacobian(f: Any, x: Any, then: Any, is_dense: bool = False) -> Any:
    """`then` of the Jacobian of a function from vectors to vectors."""
    known = False if is_dense or on_device() else exceeds(len(x), DENSE)
    if len(x) > DENSE if known is None else known:
        return then(Sparse(*sparse_jacobian(lambda direction: jvp_of(f)(x, direction)[1], len(x), _coloured)))
    return then(Dense(stop_gradient(differentiate(f).jacobian(x))))


def is_regular(f: Any, x: Any, value: Any, jacobian: Any, solve: Any, is_converged: Any, reach: Any = 0.0) -> Any:
    """`value` is `f(x)`."""
    if not is_conditioned(solve, jacobian.magnitude, largest, len(x)):
        return False
    return bool(undifferentiated(is_near, x, solve(value), solve, jvp_of(f), largest, is_converged, reach))


def system_root(f: Any, root: Any, is_converged: Any = True, reach: Any = 0.0, is_dense: bool = False) -> Any:
    """For a function from vectors to vectors."""

    def follow(jacobian: Any) -> Any:
        solve, value = jacobian.solver(), undifferentiated(lambda: stop_gradient(f(root)))
        factor = _factor(is_regular(f, root, value, jacobian, solve, True, reach), is_converged)
        return followed(root, lambda x: solve(f(x)) * factor)

    return root if highest_order() == 0 else last_call(f, with_jacobian(f, root, follow, is_dense))


@implements(structures.custom_root)
def custom_root(residual: Any, guess: Any, solve: Any) -> Any:
    found = stop_gradient(undifferentiated(solve, residual, guess))
    if isinstance(found, float):
        like = np.float64 if isinstance(found, np.float64) else float
        return like(scalar_root(lambda x: np.asarray(residual(like(x)), np.float64).item(), found))
    root, unflatten = flattened(found)

    def f(x: Any) -> Any:
        value = flattened(residual(unflatten(x)))[0]
        return value.reshape(same_extent(len(value), len(root), UNEQUAL))

    return unflatten(system_root(f, root))

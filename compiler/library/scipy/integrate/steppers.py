"""One step of a differential equation, by an explicit method or by Radau IIA.

`attempt` takes it with no derivative, on all the lanes of `probing`, fills in its terms and gives its error, of which 1
is allowed. `accept` follows if it is kept. Later `repeat` takes it again, as code to be differentiated.
"""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import at, build, elementwise, highest_order, primitive, probes, put, table
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.linalg.solvers import factorise, solve_rows
from adjoin.compiler.library.scipy.integrate import formulas
from adjoin.compiler.library.scipy.integrate.probing import lane_count, tame
from adjoin.runtime.structures import stop_gradient

EPS = float(np.finfo(float).eps)
FEWEST_STAGES = 96  # in a span, so that a solution at rest does not step over what wakes it
MOST_ITERATIONS = 8
LANE_TOLERANCE = 0.03  # of Newton's method in the derivatives' lanes, which serve only to estimate an error


class System(Model):
    """`slope(t, y)` and its probes. A *state* has the lanes one after another, each with n numbers."""

    def __init__(self, slope: Any, n: Any) -> None:
        def displaced(distance: Any, t: Any, state: Any) -> Any:
            def element(index: Any) -> Any:
                total = at(state, (order * n + index[0],))
                for k in tuple(range(order, 0, -1)):
                    total = at(state, ((k - 1) * n + index[0],)) + distance / k * total
                return total

            return slope(t, build((n,), element))

        order = lane_count() - 1
        self.slope, self.n, self.size = slope, n, n * (order + 1)
        self.series, self.tangent, self.piece = probes(displaced, (0.0, np.zeros(self.size)), order, order > 1)

    def lanes(self, t: Any, state: Any) -> Any:
        found, slopes = self.series(t, state), np.empty(self.size)
        for k, lane in enumerate(found):
            for i in range(self.n):
                put(slopes, (k * self.n + i,), tame(at(lane, (i,))) if k else at(lane, (i,)))
        return slopes

    def jacobian(self, t: Any, y: Any) -> Any:
        n, state, slopes = self.n, np.zeros(self.size), np.empty((self.n, self.n))
        for i in range(n):
            put(state, (i,), at(y, (i,)))
        for j in range(n):
            put(state, (n + j,), 1.0)
            column = self.tangent(t, state)
            for i in range(n):
                put(slopes, (i, j), at(column, (i,)))
            put(state, (n + j,), 0.0)
        return slopes


def interpolated(start: Any, terms: Any, s: Any) -> Any:
    """The solution at a fraction of a step."""
    total, factor = start.copy(), 1.0
    for k in range(len(terms)):
        factor = factor * (1 - s if k % 2 else s)
        for i in range(len(total)):
            put(total, (i,), factor * at(terms, (k, i)), add=True)
    return total


def _combined(weights: Any, row: Any, vectors: Any, count: Any) -> Any:
    """The first `count` vectors times a row of weights."""
    total = np.zeros(vectors.shape[1])
    for j in range(count):
        for i in range(len(total)):
            put(total, (i,), at(weights, (row, j)) * at(vectors, (j, i)), add=True)
    return total


def _set_row(rows: Any, k: Any, vector: Any) -> None:
    for i in range(rows.shape[1]):
        put(rows, (k, i), at(vector, (i,)))


def _sum_of_squares(vector: Any, weights: Any) -> Any:
    total = 0.0
    for i in range(len(weights)):
        total += float(at(vector, (i,)) * at(weights, (i,))) ** 2
    return total


class Explicit(Model):
    def __init__(self, system: System, tableau: formulas.Tableau, has_events: bool) -> None:
        self.interpolates = has_events or system.piece is not None  # otherwise step control needs only the first term
        self.system, self.last, self.error_order = system, tableau.last, tableau.error_order
        self.matrix, self.nodes, self.terms, self.errors = [table(each) for each in tableau[:4]]
        self.term_count, self.note_size, self.fewest_steps = len(self.terms), 0, FEWEST_STAGES // self.last
        self.slopes = np.zeros((len(self.nodes), system.size))

    def _stages(self, slope: Any, t: Any, h: Any, y: Any, slopes: Any, first: Any, end: Any) -> None:
        for k in range(first, end):
            point = y + h * _combined(self.matrix, k, slopes, k)
            _set_row(slopes, k, slope(float(t + at(self.nodes, (k,)) * h), point))

    def attempt(self, t: Any, h: Any, state: Any, terms: Any, control: Any, is_first: Any) -> Any:
        slopes, count = self.slopes, len(self.nodes) if self.interpolates else self.last + 1
        self._stages(self.system.lanes, t, h, state, slopes, 0 if is_first else 1, count)
        for k in range(self.term_count if self.interpolates else 1):
            _set_row(terms, k, h * _combined(self.terms, k, slopes, count))
        weights, squares = control.weights(state, terms[0], h), np.zeros(2)
        for k in range(2):
            squares[k] = _sum_of_squares(_combined(self.errors, k, slopes, self.last + 1), weights)
        high, low = squares
        return 0.0 if high == 0 else float(abs(h) * high / np.sqrt((high + 0.01 * low) * self.system.n))

    def accept(self, h: Any, terms: Any, notes: Any) -> None:
        _set_row(self.slopes, 0, self.slopes[self.last].copy())

    def repeat(self, t: Any, h: Any, y: Any, note: Any, is_whole: Any) -> Any:
        """The step's terms. Unless it `is_whole`, only the first is right."""
        slopes, terms = np.zeros((len(self.nodes), len(y))), np.zeros((self.term_count, len(y)))
        count = len(self.nodes) if is_whole else self.last
        self._stages(self.system.slope, t, h, y, slopes, 0, count)
        for k in range(self.term_count if is_whole else 1):
            _set_row(terms, k, h * _combined(self.terms, k, slopes, count))
        return terms


class Radau(Model):
    """Its unknowns are the changes from the step's start to its three stages. A step's *note* keeps them."""

    fewest_steps, term_count, error_order = FEWEST_STAGES // 3, 3, 3

    def __init__(self, system: System) -> None:
        self.system, self.note_size = system, 3 * system.n
        self.matrix, self.nodes = table(formulas.RADAU_MATRIX), table(formulas.RADAU_NODES)
        self.terms, self.errors = table(formulas.RADAU_TERMS), table(formulas.RADAU_ERROR)[None]
        self.changes = np.zeros((3, system.size))
        self.previous_terms, self.previous_step = np.zeros((3, system.size)), np.zeros(1)

    def _residual(self, slope: Any, t: Any, h: Any, y: Any, changes: Any) -> Any:
        slopes, residual = np.empty(changes.shape), np.empty(changes.shape)
        for k in range(len(self.nodes)):
            _set_row(slopes, k, slope(float(t + at(self.nodes, (k,)) * h), y + changes[k]))
        for k in range(3):
            _set_row(residual, k, changes[k] - h * _combined(self.matrix, k, slopes, 3))
        return residual

    def _jacobians(self, t: Any, h: Any, y: Any, changes: Any) -> Any:
        found = np.empty((3, self.system.n, self.system.n))
        for k in range(len(self.nodes)):
            found[k] = self.system.jacobian(float(t + at(self.nodes, (k,)) * h), y + changes[k])
        return found

    def _newton_factors(self, h: Any, jacobians: Any) -> Any:
        def element(index: Any) -> Any:
            stage, i, other, j = index
            slope = at(self.matrix, (stage, other)) * at(jacobians, (other, i, j))
            return float((stage == other) & (i == j)) - h * slope

        n = self.system.n
        return factorise(build((3, n, 3, n), element).reshape(3 * n, 3 * n))[0]

    def _iterate(self, t: Any, h: Any, state: Any, factors: Any, control: Any) -> Any:
        """Whether Newton's method converges. Every lane has the same Jacobian."""
        changes, n, lanes = self.changes, self.system.n, lane_count()
        tolerance = max(10 * EPS / control.least_rtol, control.least_rtol**0.5)
        rows, before = np.empty((lanes, 3 * n)), np.inf
        for iteration in range(MOST_ITERATIONS):
            residual = self._residual(self.system.lanes, t, h, state, changes)
            weights, total = control.weights(state, changes[2], h), 0.0
            for lane, k, i in np.ndindex(lanes, 3, n):
                put(rows, (lane, k * n + i), at(residual, (k, lane * n + i)))
            steps = solve_rows(factors[0], rows, factors)
            for lane, k, i in np.ndindex(lanes, 3, n):
                step = at(steps, (lane, k * n + i))
                put(changes, (k, lane * n + i), -step, add=True)
                total += float(step * at(weights, (lane * n + i,)) / (LANE_TOLERANCE if lane else tolerance)) ** 2
            size = (total / (3 * n)) ** 0.5
            if size < 1 or iteration > 0 and size * size < before - size:  # what is left at this rate of convergence
                return True
            if not size < (before if iteration > 2 else np.inf):
                break
            before = size
        return False

    def attempt(self, t: Any, h: Any, state: Any, terms: Any, control: Any, is_first: Any) -> Any:
        changes, n, previous = self.changes, self.system.n, self.previous_terms
        ratio = 0.0 if is_first else h / self.previous_step[0]
        for k in range(len(self.nodes)):
            _set_row(changes, k, interpolated(-previous[0], previous, 1 + ratio * at(self.nodes, (k,))))
        jacobians = tame(self._jacobians(t, h, state, changes))
        if not self._iterate(t, h, state, self._newton_factors(h, jacobians), control):
            return np.inf
        self._fill(terms, changes)
        estimate = h * self.system.lanes(t, state) + _combined(self.errors, 0, changes, 3)
        factors, _ = factorise(formulas.RADAU_EIGENVALUE * np.eye(n) - h * jacobians[0])
        error = solve_rows(factors[0], estimate.reshape(lane_count(), n), factors).ravel()
        return (_sum_of_squares(error, control.weights(state, terms[0], h)) / n) ** 0.5

    def _fill(self, terms: Any, changes: Any) -> None:
        for k in range(3):
            _set_row(terms, k, _combined(self.terms, k, changes, 3))

    def accept(self, h: Any, terms: Any, notes: Any) -> None:
        self.previous_terms[:] = terms
        self.previous_step[0] = h
        for k, i in np.ndindex(3, self.system.n):
            notes.append(float(at(self.changes, (k, i))))

    def repeat(self, t: Any, h: Any, y: Any, note: Any, is_whole: Any) -> Any:
        """Each step of Newton's method from the solution leaves it as it is, and makes one more order right."""
        changes = solution = note.reshape(3, len(y))
        fixed_t, fixed_h = stop_gradient((t, h))
        point = build((len(y),), lambda index: primitive("stop", at(y, index)))
        jacobians = self._jacobians(fixed_t, fixed_h, point, solution)
        # An infinite slope still meets the derivative of the start, in the residual.
        factors = self._newton_factors(fixed_h, np.where(np.isinf(jacobians), 0.0, jacobians))
        for _ in tuple(range(highest_order())):
            residual = self._residual(self.system.slope, t, h, y, changes)
            step = solve_rows(factors[0], residual.reshape(1, 3 * len(y)), factors).reshape(3, len(y))
            changes = elementwise(lambda value, moved: primitive("graft", value, moved), solution, changes - step)
        terms = np.empty((3, len(y)))
        self._fill(terms, changes)
        return terms

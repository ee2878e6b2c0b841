"""`quad`. Panels are chosen with no derivative, and Gauss's rule on them is the code that is differentiated."""

from typing import Any

import numpy as np
from scipy import integrate

from adjoin.compiler.library.base.common import caution, only, settled
from adjoin.compiler.library.base.core import at, highest_order, primitive, probes, put, static, table
from adjoin.compiler.library.base.matrices import constant
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.scipy.integrate import formulas
from adjoin.compiler.library.scipy.integrate.probing import HALVINGS, jump_across, lane_count, narrowed, tame, varies
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.singular import MOVING_JUMP

EPS = float(np.finfo(float).eps)
FIRST_PANELS, PANELS_FOR_EACH = 4, 10  # of the subintervals that `limit` allows SciPy, whose rule extrapolates
INSIDE = 1e-9  # a panel's pieces are read this far from its ends, which may be singular or switches themselves
NARROWEST_END = 1e-3  # a panel at an end that has to be narrower is a sign of a singularity
CURE = "Give the places where the integrand is not smooth in `points`"
UNSETTLED = "the integral or its derivative does not converge"
INTEGRAND_JUMPS = f"the integrand {MOVING_JUMP}. For a second derivative, a kink counts too. {CURE}"


class Range(Model):
    """From `low` to `high`. If `tail` is 1 or -1, the variable is the reciprocal of the distance from `origin`."""

    def __init__(self, low: Any, high: Any, tail: Any, origin: Any) -> None:
        self.low, self.high, self.tail, self.origin = low, high, tail, origin

    def place(self, u: Any, power: Any) -> Any:
        """The point at a fraction of the range, its slope, and whether rounding has put it on a singular end."""
        x, slope, is_lost = self.low + (self.high - self.low) * u, self.high - self.low, False
        if power > 1:
            x, slope = formulas.crowded(self.low, self.high, u, power)
            is_lost = settled(x) == settled(self.low) or settled(x) == settled(self.high)
        if self.tail != 0:
            fixed = settled(x)
            x, slope = self.origin + self.tail / fixed, settled(slope) / (fixed * fixed)
        return float(x), float(slope), is_lost


class Panels(Model):
    """Of one range, by their fractions of it. Each has, for every lane, its integral, its size and its error."""

    def __init__(self, integrand: Any, most: Any) -> None:
        self.integrand = integrand
        self.series, _, self.piece = probes(lambda distance, x: integrand(x), (0.0,), lane_count() - 1, True)
        self.lefts, self.rights, self.sums = np.zeros(most), np.zeros(most), np.zeros((most, 3, lane_count()))
        self.cuts = np.zeros(most)  # where each would best be split
        self.nodes, self.weights, self.nulls = (
            table(formulas.NODES),
            table(formulas.WEIGHTS),
            table(formulas.NULL_RULES),
        )

    def _lanes(self, x: Any) -> Any:
        found = self.series(x)
        return np.array([found[0], *[tame(lane) for lane in found[1:]]])

    def _measure(self, k: Any, span: Range, power: Any, moves: Any) -> None:
        left, half = self.lefts[k], (self.rights[k] - self.lefts[k]) / 2
        sums, nulls = np.zeros((3, lane_count())), np.zeros((2, lane_count()))
        for j in range(len(self.nodes)):
            x, slope, is_lost = span.place(left + half * (at(self.nodes, (j,)) + 1), power)
            if not is_lost:
                lanes = self._lanes(x)
                for lane in range(lane_count()):
                    value = half * slope * at(lanes, (lane,))
                    put(sums, (0, lane), at(self.weights, (j,)) * value, add=True)
                    put(sums, (1, lane), at(self.weights, (j,)) * abs(value), add=True)
                    put(nulls, (0, lane), at(self.nulls, (0, j)) * value, add=True)
                    put(nulls, (1, lane), at(self.nulls, (1, j)) * value, add=True)
        sums[2] = np.abs(nulls[0]) + np.abs(nulls[1])
        self.cuts[k] = left + half
        if self.piece is not None:
            self._find_jump(k, span, power, moves, sums)
        self.sums[k] = sums

    def _find_jump(self, k: Any, span: Range, power: Any, moves: Any, sums: Any) -> None:
        """A panel is split at its first switch, if that is a jump of any lane. The nodes might all miss it."""

        def piece_at(u: Any, distance: Any) -> Any:
            return self.piece(distance, span.place(u, power)[0])

        width = self.rights[k] - self.lefts[k]
        margin = max(INSIDE * width, 1e-14 ** (1 / power) if self.lefts[k] == 0 or self.rights[k] == 1 else 1e-14)
        low, high = float(self.lefts[k] + margin), float(self.rights[k] - margin)
        piece = piece_at(low, 0.0)
        if low < high and piece != piece_at(high, 0.0):
            low, high = narrowed(lambda u: piece_at(u, 0.0) != piece, low, high, HALVINGS + 10)
            length = width * span.place(high, power)[1]
            jump, is_moving = jump_across(
                lambda u: self._lanes(span.place(u, power)[0]), piece_at, low, high, sums[1] / length
            )
            # Crowded nodes all move with the limits, and so pass any switch.
            is_passed = moves and power > 1
            if (is_moving or is_passed) and np.any(jump[:-1] > 0) or is_passed and highest_order() > 1:
                raise AdjoinError(INTEGRAND_JUMPS)
            if np.any(jump > 0):
                self.cuts[k] = high
                sums[2] += jump * length

    def _refined(self, span: Range, power: Any, lanes: Any, moves: Any, epsabs: Any, epsrel: Any) -> Any:
        """How many panels resolve the first `lanes`. Zero if none do."""
        count, measured, worst = FIRST_PANELS, 0, 0
        for k in range(count):
            self.lefts[k], self.rights[k] = k / count, (k + 1) / count
        while True:
            for k in range(measured - 1 if measured else 0, count):
                self._measure(worst if k < measured else k, span, power, moves)
            measured, totals = count, np.sum(self.sums[:count], axis=0)
            scales = totals[1].copy()
            scales[0] = abs(totals[0, 0])
            allowed = np.maximum(np.maximum(epsabs, epsrel * scales), 100 * EPS * totals[1])
            if np.all(totals[2, :lanes] <= allowed[:lanes]) and np.isfinite(totals[1, 0]):
                return count
            worst = self._worst(count, lanes, allowed)
            left, cut, right = self.lefts[worst], self.cuts[worst], self.rights[worst]
            is_singular = right - left < NARROWEST_END and (left == 0 or right == 1) and power < 8
            if count == len(self.lefts) or is_singular or not left < cut < right:
                return 0
            self.rights[worst], self.lefts[count], self.rights[count] = cut, cut, right
            count += 1

    def _worst(self, count: Any, lanes: Any, allowed: Any) -> Any:
        worst, largest = 0, 0.0
        for k, lane in np.ndindex(count, lanes):
            error = at(self.sums, (k, 2, lane))
            if not error < np.inf:
                return k
            if error > largest * at(allowed, (lane,)):
                worst, largest = k, float(error / at(allowed, (lane,)))
        return worst

    def choose(self, span: Range, moves: Any, epsabs: Any, epsrel: Any) -> Any:
        """The number of panels and the power that crowds them.

        At a singular end that `moves`, the derivatives in the limit and in the integrand converge only when they are
        added. So the last attempts resolve only the value.
        """
        for attempt in range(7 if moves else 4):
            power = float(1 << (attempt if attempt < 4 else attempt - 3))
            count = self._refined(span, power, lane_count() if attempt < 4 else 1, moves, epsabs, epsrel)
            if count > 0:
                return count, power
        return 0, 1.0

    def integral(self, k: Any, span: Range, power: Any) -> Any:
        """Over one panel, as code to be differentiated."""
        low, high, left, right = span.low, span.high, self.lefts[k], self.rights[k]
        if power == 1:  # only the outer panels move with the limits, so that no node passes a jump
            start, width = settled(low), settled(high - low)
            low, high = low if left == 0 else start + width * left, high if right == 1 else start + width * right
            left, right = np.float64(0), np.float64(1)
        panel, half, total = Range(low, high, span.tail, span.origin), (right - left) / 2, 0.0
        for j in range(len(self.nodes)):
            x, slope, is_lost = panel.place(left + half * (at(self.nodes, (j,)) + 1), power)
            if not is_lost:
                total += float(at(self.weights, (j,)) * half * slope * self.integrand(x))
        return total


def _cuts(low: Any, high: Any, points: Any) -> Any:
    """The limits and the points between them. An infinite limit gets a neighbour, at which its tail starts."""
    cuts = [low]
    if settled(low) == -np.inf:
        cuts.append(float(settled(high) if settled(high) < np.inf else 0.0) - 1)
    if points is not None:
        if not np.isfinite(high - low):
            raise ValueError("Infinity inputs cannot be used with break points.")
        given = np.asarray(points, np.float64)
        for k in np.argsort(constant(given)):
            if settled(low) < settled(given[k]) < settled(high):
                cuts.append(float(given[k]))
    if settled(high) == np.inf:
        cuts.append(float(settled(low) if settled(low) > -np.inf else 0.0) + 1)
    cuts.append(high)
    return cuts


def _range(low: Any, high: Any) -> Range:
    if settled(low) == -np.inf:
        return Range(0.0, 1.0, -1.0, float(settled(high)) + 1)
    if settled(high) == np.inf:
        return Range(0.0, 1.0, 1.0, float(settled(low)) - 1)
    return Range(low, high, 0.0, 0.0)


def _integral(integrand: Any, a: Any, b: Any, points: Any, epsabs: Any, epsrel: Any, limit: Any) -> Any:
    sign, low, high = (-1.0, b, a) if settled(b) < settled(a) else (1.0, a, b)
    cuts, panels = _cuts(low, high, points), Panels(integrand, PANELS_FOR_EACH * max(limit, 50))
    is_empty = settled(low) == settled(high)
    total, error, has_converged = 0.0, 0.0, True
    for k in range(0 if is_empty and np.isinf(low) else len(cuts) - 1):
        span, moves = _range(cuts[k], cuts[k + 1]), varies(cuts[k]) or varies(cuts[k + 1])
        fixed = Range(float(settled(span.low)), float(settled(span.high)), span.tail, span.origin)
        count, power = int(moves), 1.0
        if fixed.low == fixed.high:
            panels.lefts[0], panels.rights[0], panels.sums[0] = 0.0, 1.0, 0.0
        else:
            count, power = panels.choose(fixed, moves and span.tail == 0, epsabs / (len(cuts) - 1), epsrel)
            has_converged = has_converged and count > 0
        for j in range(count):
            total += panels.integral(j, span, power)
            error += float(panels.sums[j, 2, 0])
    caution(not has_converged, UNSETTLED, integrate.IntegrationWarning)
    if not has_converged:
        raise AdjoinError(f"{UNSETTLED}. {CURE}, or raise `limit`")
    return float(primitive("graft", 0.0 if is_empty else sign * total, sign * total)), error


@implements(integrate.quad)
def quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
    limit: Any = 50,
    points: Any = None,
    weight: Any = None,
    wvar: Any = None,
    *,
    complex_func: Any = False,
) -> Any:
    def integral(part: Any) -> Any:
        def integrand(x: Any) -> Any:
            return formulas.weighted(float(part(func(x, *extra))), static(weight), x, wvar)

        return _integral(integrand, float(a), float(b), points, float(settled(epsabs)), float(settled(epsrel)), limit)

    only("full_output", full_output, 0)
    only("weight", weight, None, "cos", "sin")
    extra = args if isinstance(args, tuple) else (args,)
    if limit < 1 or epsabs <= 0 and epsrel < 50 * EPS:
        raise ValueError("limit must be at least 1, and if epsabs <= 0, epsrel must be at least 50 machine epsilons.")
    if not static(complex_func):
        return integral(lambda value: value)
    real, imaginary = integral(np.real), integral(np.imag)
    return real[0] + 1j * imaginary[0], real[1] + 1j * imaginary[1]

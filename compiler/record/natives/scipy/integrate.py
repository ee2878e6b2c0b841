"""Integrals and differential equations. SciPy gives the value, and a fixed rule that is recorded gives the derivative.

The rule's mesh comes from an unrecorded run, so step control has no derivative. That run sees only the values, which
may be flat where their derivatives are not, so the mesh is refined until the derivative of its error is small too.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from adjoin.compiler.library.scipy.integrate.formulas import (
    DOP853,
    NODES,
    NULL_RULES,
    RADAU_MATRIX,
    RADAU_NODES,
    RADAU_TERMS,
    WEIGHTS,
    basis,
    crowded,
    weighted,
)
from adjoin.compiler.library.scipy.integrate.probing import HALVINGS, LEAST_JUMP
from adjoin.compiler.record import implicit
from adjoin.compiler.record.callbacks import Solve, arguments, lost
from adjoin.compiler.record.equations import constant
from adjoin.compiler.record.implicit import Function, Root, flat, shaped
from adjoin.compiler.record.kinks import breaks_of_partials, has_moving_kink
from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.operations import renewed
from adjoin.compiler.record.registry import stands_in, unread
from adjoin.compiler.record.state import ACTIVE, plain
from adjoin.compiler.record.tape.edges import SEARCH_LENGTH
from adjoin.compiler.record.tape.sweeps import Sweep

Slope = Callable[[Any, Any], Any]
REFINEMENTS = 5
RESOLVED = 1e-4  # for an estimate of the error by a rule of much lower order
JUMP = 1e-5  # beside an earlier step
SHORT = 0.1  # beside the longest step
CURE = "Split the range where the function is not smooth, or tighten the tolerances."
MARGIN = 1e-4  # of a range, at each end, where an integrand may be singular


@unread
def _position() -> int:
    return len(ACTIVE.tape.entries)


@unread
def _is_resolved(start: int, parts: Any, errors: Any) -> bool:
    """Whether the errors' derivatives are small beside the parts', in all that was on the tape before `start`."""
    tape, sizes = ACTIVE.tape, []
    for array in (parts, errors):
        sweep = Sweep(tape.entries, careful=False, is_recorded=False)
        if (node := tape.node(array)) is not None:
            sweep.add(node, np.random.default_rng(0).normal(size=array.shape).astype(array.dtype))
            with np.errstate(all="ignore"):
                plain(sweep.reverse, start, len(tape.entries))
        sizes.append({k: np.max(abs(x), initial=0) for k, x in sweep.derivatives.items() if not isinstance(x, dict)})
    noise = 1e-13 * max(sizes[0].values(), default=0)
    return not any(error > RESOLVED * sizes[0].get(node, 0) + noise for node, error in sizes[1].items())


@unread
def _confirm_jumps(mesh: Any, is_certain: bool = False) -> None:
    """Steps that shrink to nothing are a search for a jump. Should that move, no fixed rule has the derivative."""
    steps, tape = abs(np.diff(mesh)), ACTIVE.tape
    if is_certain or (steps < JUMP * np.maximum.accumulate(steps))[:-1].any():
        for _ in range(SEARCH_LENGTH):
            tape.edges.note(tape, None, None, 0.0, is_tie=False)


def _unsettled(solve: Solve, value: Any) -> Any:
    return lost(value, f"the result depends on {solve.name}, whose derivative cannot be found accurately", CURE)


@unread
def _refuse_kink(solve: Solve, cure: str) -> None:
    reason = f"the function given to {solve.name} has a kink that moves with differentiated data"
    ACTIVE.tape.refuse(f"{reason}, so only its first derivative can be found", cure)


def _extra(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


# Integrals


def _ranges(function: Function, cuts: list[Any]) -> list[tuple[Function, Any, Any]]:
    """Finite ones, each with its integrand. A tail is mapped so that infinity is at zero, where numbers are dense."""
    finite, tails = [x for x in cuts if np.isfinite(x)] or [0.0], []
    for k, sign in ((0, -1), (-1, 1)):
        if np.isinf(cuts[k]):
            origin = float(constant(finite[k]))
            tails.append((lambda u, x=origin, sign=sign: function(x + sign / u) / (u * u), 0.0, 1.0))
            finite = [origin - 1, *finite] if sign < 0 else [*finite, origin + 1]
    return [(function, *ends) for ends in itertools.pairwise(finite)] + tails


def _piece(function: Function, low: Any, high: Any, power: int) -> Function:
    """Over [0, 1]. A `power` above 1 crowds the nodes at both ends, which smooths a singularity there."""

    def mapped(t: Any) -> Any:
        if power == 1:
            return function(low + (high - low) * t) * (high - low)
        x, slope = crowded(low, high, t, power)
        return function(x) * slope

    return mapped


def _panels(function: Function, low: Any, high: Any, seen: Any) -> tuple[int, Any] | None:
    """The power and the edges of a rule that converges. `seen` has edges at which SciPy has found detail."""
    seen = [x for x in (seen - low) / (high - low) if 0.02 < x < 0.98]
    for power in (1, 2, 4, 8):
        try:
            piece, points = _piece(function, low, high, power), seen if power == 1 else None
            *_, report = integrate.quad_vec(piece, 0, 1, epsrel=1e-9, limit=400, points=points, full_output=True)
        except (ArithmeticError, ValueError):  # at a singular end
            continue
        edges = np.unique(report.intervals)
        if report.status in (0, 2) and min(edges[1], 1 - edges[-2]) > (0.01 if power == 1 else 2e-4):
            return power, edges[::2] if edges.size == 3 and not points else edges  # it always bisects once
    return None


def _has_kink(function: Function, low: Any, high: Any, power: int, edges: Any) -> bool:
    """One that moves beside the rule's nodes. With a `power` of 1, those inside stay when the limits move."""
    margin = MARGIN ** (1 / power)
    inner = edges[1:-1] + 0.0137 * np.diff(edges)[1:]  # a round number may be a removable singularity
    mesh = np.clip(np.concatenate([[0], inner, [1]]), margin, 1 - 1.1 * margin)
    if power == 1:
        low, high = float(constant(low)), float(constant(high))
    return has_moving_kink(_piece(function, low, high, power), mesh)


def _by_panels(solve: Solve, function: Function, low: Any, high: Any, seen: Any) -> Any:
    start, stop = float(constant(low)), float(constant(high))
    found = (1, np.arange(2.0)) if start == stop else solve.aside(_panels, function, start, stop, seen)
    if found is None:
        return None
    power, edges = found
    _confirm_jumps(edges)
    for _ in range(REFINEMENTS):
        position, parts = _position(), []
        for left, right in itertools.pairwise(edges.tolist()):
            ends = low, high
            if power == 1:  # only the outer panels move with the limits, so no node crosses a step of the integrand
                inner = start + (stop - start) * left, start + (stop - start) * right
                ends, left, right = (low if left == 0 else inner[0], high if right == 1 else inner[1]), 0.0, 1.0
            piece, half = _piece(function, *ends, power), (right - left) / 2
            parts.append([half * np.asarray(piece(t)) for t in (left + half * (NODES + 1)).tolist()])
        samples = np.array(parts).reshape(len(parts), NODES.size, -1)
        # At a singular end, the derivatives in the limit and in the integrand converge only when they are added.
        if power > 1 or _is_resolved(position, samples, NULL_RULES @ samples):
            if _has_kink(function, low, high, power, edges):
                _refuse_kink(solve, "Give the place of the kink in `points`, or split the range there.")
            return np.sum(WEIGHTS @ samples, 0)
        edges = np.interp(np.arange(2 * edges.size - 1) / 2, np.arange(edges.size), edges)
    return None


def _integral(solve: Solve, function: Function, given: dict[str, Any], value: Any, error: Any, seen: Any) -> Any:
    sign, (low, high) = (-1, (given["b"], given["a"])) if given["b"] < given["a"] else (1, (given["a"], given["b"]))
    points = [] if given["points"] is None else sorted([x for x in given["points"] if low < x < high])
    parts = [_by_panels(solve, *each, seen) for each in _ranges(function, [low, *points, high])]
    if any([part is None for part in parts]):
        return _unsettled(solve, value)
    total = sign * sum(parts)
    if not plain(lambda: np.max(abs(total - np.ravel(value))) <= 10 * abs(error) + 1e-6 * np.max(abs(total)) + 1e-300):
        return _unsettled(solve, value)
    return graft(plain(renewed, value), total)


def _quadrature(routine: Any, /, *args: Any, **keywords: Any) -> Any:
    given, solve = arguments(routine, args, keywords), Solve(f"scipy.integrate.{routine.__name__}", [args, keywords])
    integrand, extra, weight = next(iter(given.values())), _extra(given["args"]), given.get("weight")
    result = solve.run(routine, *args, **keywords)
    if not callable(integrand) or weight not in (None, "cos", "sin"):
        return solve.unknown(result) if solve.is_reached or callable(integrand) else result

    def function(x: Any) -> Any:
        return weighted(integrand(x, *extra), weight, x, given.get("wvar"))

    low, high = sorted([float(constant(given[key])) for key in "ab"])
    inside = low + 0.382 * (high - low) if np.isfinite(high - low) else float(np.clip(0.382, low + 1, high - 1))
    if not solve.is_reached and not solve.returns_tracked(function, inside):
        return result
    seen = np.zeros(0)
    if routine is integrate.quad and 0 < high - low < np.inf and not (weight or given["complex_func"]):
        report = solve.aside(lambda: integrate.quad(**given | {"full_output": 1})[2])
        seen = report["alist"][: report["last"]]
    value, error, *rest = result
    return solve.replay(_integral, solve, function, given, value, error, seen), error, *solve.unknown(rest)


for _routine in (integrate.quad, integrate.quad_vec):
    stands_in(_routine)(functools.partial(_quadrature, _routine))


# Differential equations

MOST_EXPLICIT_STEPS = 400  # in a problem that may be stiff


class Path:
    """A piecewise polynomial. `times` are constants, and `start` is the first of them with its derivative."""

    has_jump, is_resolved = False, True

    def __init__(self, times: Any, start: Any, states: Any, terms: Any) -> None:
        self.sign, self.inner = np.sign(times[-1] - times[0]), times[1:-1]
        self.times, self.states, self.terms = np.append(start, times[1:]), states, terms

    def __call__(self, t: Any) -> Any:
        """The state is along the last axis."""
        k = plain(lambda: np.searchsorted(self.sign * self.inner, self.sign * t))
        s = (t - self.times[k]) / (self.times[k + 1] - self.times[k])
        return self.states[k] + np.sum(basis(s, self.terms.shape[1])[..., None] * self.terms[k], -2)


def _explicit(slope: Slope, times: Any, start: Any, y: Any) -> Path:
    position, states, terms, errors = _position(), [y], [], []
    weights, nodes = DOP853.matrix, DOP853.nodes.tolist()
    last = slope(start, y.copy())
    for t, end in itertools.pairwise([start, *times[1:].tolist()]):
        h, stages = end - t, np.zeros((len(nodes), y.size))
        stages[0] = last
        for k in range(1, len(nodes)):
            stages[k] = slope(t + nodes[k] * h, y + h * (weights[k][:k] @ stages[:k]))
        terms.append(h * (DOP853.terms @ stages))
        errors.append(h * (DOP853.errors[0] @ stages))
        states.append(y := y + terms[-1][0])
        last = stages[DOP853.last]
    path = Path(times, start, np.array(states), np.array(terms))
    path.is_resolved = _is_resolved(position, path.states[1:], np.array(errors))
    return path


def _collocation(slope: Slope, t: Any, h: Any, y: Any, z: Any) -> Any:
    stages = z.reshape(3, -1)
    slopes = np.array([slope(t + node * h, stages[k].copy()) for k, node in enumerate(RADAU_NODES.tolist())])
    return (stages - y - h * (RADAU_MATRIX @ slopes)).ravel()


def _stiff_steps(slope: Slope, span: Any, y: Any, options: dict[str, Any]) -> Any:
    return integrate.solve_ivp(slope, span, y, "Radau", dense_output=True, **options)


def _stages(slope: Slope, times: Any, dense: Any) -> list[Root]:
    return [
        Root(functools.partial(_collocation, slope, t, h, dense(t)), dense(t + h * RADAU_NODES).T.ravel())
        for t, h in zip(times, np.diff(times))
    ]


def _implicit(solve: Solve, dense: Any, slope: Slope, times: Any, start: Any, y: Any) -> Path:
    states, terms, roots = [y], [], solve.aside(_stages, slope, times, dense)
    for (t, end), root in zip(itertools.pairwise([start, *times[1:].tolist()]), roots):
        root.residual = functools.partial(_collocation, slope, t, end - t, y)
        stages = root.solution().reshape(3, -1)
        terms.append(RADAU_TERMS @ (stages - y))
        states.append(y := stages[2])
    return Path(times, start, np.array(states), np.array(terms))


def _explicit_steps(slope: Slope, span: Any, y: Any, options: dict[str, Any], most: float) -> Any:
    solver, times = integrate.DOP853(slope, span[0], y, span[1], **options), [span[0]]
    while solver.status == "running" and len(times) < most:
        solver.step()
        times.append(solver.t)
    return np.array(times) if solver.status == "finished" else None


def _has_jump(slope: Slope, path: Path, mesh: Any, scale: Any) -> bool:
    """Whether a short step has a change of slope that bisection does not shrink."""
    steps, weights = abs(np.diff(mesh)), abs(mesh[-1] - mesh[0]) / np.where(scale > 0, scale, 1)
    for k in np.flatnonzero(steps < SHORT * steps.max()):
        times = mesh[k : k + 2].tolist()
        slopes = [weights * slope(t, path(t)) for t in times]
        least = max(abs(slopes[1] - slopes[0]).max() / 4, LEAST_JUMP)
        for _ in range(HALVINGS):
            middle = sum(times) / 2
            found = weights * slope(middle, path(middle))
            changes = [abs(found - each).max() for each in slopes]
            if not max(changes) > least:
                break
            side = int(changes[1] < changes[0])
            times[side], slopes[side] = middle, found
        else:
            return True
    return False


def _path(solve: Solve, slope: Slope, start: Any, y: Any, times: Any, states: Any, given: dict[str, Any]) -> Any:
    """One that passes through SciPy's real `states` at its `times`, or None."""
    span, initial, scale = (float(constant(start)), float(times[-1])), constant(y), abs(states).max(0)
    rtol, atol, length = np.max(given["rtol"]), np.max(given["atol"]), abs(span[1] - span[0])
    allowed, longest = np.clip(1e3 * rtol, 1e-5, 0.3) * scale + 1e3 * atol, given["max_step"] or length
    for refinement in range(REFINEMENTS):
        tolerance = max(float(np.clip(rtol, 1e-10, 1e-8)) / 10**refinement, 1e-13)
        options = {"rtol": tolerance, "atol": tolerance * np.where(scale > 0, 1e-2 * scale, 1), "max_step": longest}
        most = MOST_EXPLICIT_STEPS * 2**refinement + length / longest if given["may_be_stiff"] else 1e6
        if (mesh := solve.aside(_explicit_steps, slope, span, initial, options, most)) is not None:
            rule: Any = _explicit
        else:
            options |= {"rtol": 100 * tolerance, "atol": 100 * options["atol"], "max_step": min(longest, length / 50)}
            if not (found := solve.aside(_stiff_steps, slope, span, initial, options)).success:
                return None
            mesh, rule = found.t, functools.partial(_implicit, solve, found.sol)
        path = rule(slope, mesh, start, y)
        if breaks := breaks_of_partials(slope, path, mesh):
            path = rule(slope, np.union1d(mesh, breaks)[:: int(path.sign)], start, y)
        if breaks is not None and path.is_resolved and plain(lambda: (abs(path(times) - states) <= allowed).all()):
            if has_moving_kink(lambda t: slope(t, path(t)), mesh, path):
                _refuse_kink(solve, "Stop there, with t_span or a terminal event, and go on with the other formula.")
            path.has_jump = solve.aside(_has_jump, slope, path, mesh, scale)
            _confirm_jumps(mesh, path.has_jump)
            return path
        longest = abs(np.diff(mesh)).max() / 3
    return None


def _empty_steps(slope: Slope, start: Any, y: Any, ends: Any) -> Any:
    """Of length zero. The classical Runge-Kutta formula has their derivatives in the length to fourth order."""
    found = []
    for h in np.ravel(ends) - start:
        first = slope(start, y.copy())
        second = slope(start + h / 2, y + h / 2 * first)
        third = slope(start + h / 2, y + h / 2 * second)
        found.append(y + h / 6 * (first + 2 * second + 2 * third + slope(start + h, y + h * third)))
    return np.reshape(found, np.shape(ends) + y.shape)


def _trajectory(solve: Solve, function: Slope, start: Any, y0: Any, times: Any, states: Any, **given: Any) -> Any:
    """The state as a function of time, or None. SciPy's `states` have a row for each of its `times`."""
    is_complex, like = np.iscomplexobj(states), states[0]

    def slope(t: Any, y: Any) -> Any:
        return flat(function(t, shaped(y, like) if is_complex else y), is_complex)

    y0, real_states = flat(y0, is_complex), np.hstack([states.real, states.imag]) if is_complex else states
    if times[-1] == constant(start):
        path: Any = lambda t: _empty_steps(slope, start, y0, t)  # noqa: E731
    elif (path := solve.replay(_path, solve, slope, start, y0, times, real_states, given)) is None:
        return None
    return (lambda t: (y := path(t))[..., : like.size] + 1j * y[..., like.size :]) if is_complex else path


def _along(solve: Solve, path: Any, t: Any, states: Any) -> Any:
    """SciPy's states, unless a jump has to be confirmed: their error would hide it from finite differences."""
    if getattr(path, "has_jump", False):
        return path(t)
    return _unsettled(solve, states) if path is None else graft(plain(renewed, states), path(t))


@stands_in(integrate.odeint)
def _odeint(*args: Any, **keywords: Any) -> Any:
    given, solve = arguments(integrate.odeint, args, keywords), Solve("scipy.integrate.odeint", [args, keywords])
    result = solve.run(integrate.odeint, *args, **keywords)
    states, times = result[0] if given["full_output"] else result, np.asarray(given["t"], float)

    def function(t: Any, y: Any) -> Any:
        return given["func"](*((t, y) if given["tfirst"] else (y, t)), *given["args"])

    if not solve.is_reached and not solve.returns_tracked(function, float(times[0]), states[0].copy()):
        return result
    options = {key: 1.5e-8 if given[key] is None else given[key] for key in ("rtol", "atol")}
    options |= {"max_step": given["hmax"], "may_be_stiff": True}
    path = _trajectory(solve, function, times[0], given["y0"], constant(times), states, **options)
    states = _along(solve, path, times, states)
    return (states, solve.unknown(result[1])) if given["full_output"] else states


@stands_in(integrate.ode.integrate)
def _integrate(self: Any, t: Any, step: bool = False, relax: bool = False) -> Any:
    start, y0, method = self.t, self._y, self._integrator
    solve = Solve("scipy.integrate.ode", [self.f, self.jac, self.f_params, self.jac_params, start, t, y0])
    self._y = plain(np.array, y0)
    state = solve.run(integrate.ode.integrate, self, t, step, relax)

    def function(time: Any, y: Any) -> Any:
        return self.f(time, y, *self.f_params)

    if not solve.is_reached and not solve.returns_tracked(function, start, plain(np.array, y0, state.dtype)):
        return state
    options = {"rtol": method.rtol, "atol": method.atol, "max_step": method.max_step, "may_be_stiff": True}
    times, states = constant([1.0 * start, self.t]), plain(np.array, [y0, state])
    path = _trajectory(solve, function, start, y0, times, states, **options)
    self.t = graft(float(times[1]), t) if times[1] == constant(t) else float(times[1])
    self._y = _along(solve, path, self.t, state)
    return self._y


class _Dense(integrate.DenseOutput):  # type: ignore[misc]
    """One of SciPy's interpolants, with the derivatives of the path."""

    def __init__(self, solve: Solve, own: Any, path: Any) -> None:
        super().__init__(own.t_old, own.t)
        self.solve, self.own, self.path = solve, own, path

    def _call_impl(self, t: Any) -> Any:
        return _along(self.solve, self.path, t, plain(self.own, t).T).T


def _event_time(solve: Solve, event: Any, extra: Any, path: Any, t: Any) -> Any:
    return implicit.root(solve, lambda s: event(s, path(s), *extra), t)


@stands_in(integrate.solve_ivp)
def _solve_ivp(*args: Any, **keywords: Any) -> Any:
    given, solve = arguments(integrate.solve_ivp, args, keywords), Solve("scipy.integrate.solve_ivp", [args, keywords])
    found = solve.run(integrate.solve_ivp, *args, **keywords)
    extra, (start, stop) = () if given["args"] is None else given["args"], given["t_span"]
    events = [given["events"]] if callable(given["events"]) else given["events"] or []
    y0 = np.asarray(given["y0"]) * 1.0

    def function(t: Any, y: Any) -> Any:
        return given["fun"](t, y[:, None] if given["vectorized"] else y, *extra)

    if not solve.is_reached and not solve.returns_tracked(function, float(start), y0.copy()):
        return found
    first = float(constant(start))
    known = [(first, plain(np.array, y0)), *zip(found.t, np.transpose(found.y))]
    known += [pair for k in range(len(events)) for pair in zip(found.t_events[k], found.y_events[k])]
    if found.sol is not None:
        known.append((end := found.sol.ts[-1], found.sol(end)))
    known.sort(key=lambda pair: abs(pair[0] - first))
    times, states = (np.array(column) for column in zip(*known))
    options = {"rtol": 1e-3, "atol": 1e-6, "max_step": 0.0} | given["options"]
    options["may_be_stiff"] = given["method"] not in ("RK23", "RK45", "DOP853")
    path = _trajectory(solve, function, start, y0, times, states, **options)
    if path is None:
        return _unsettled(solve, found)
    # The times that step control chooses are constants.
    moving = {first: start} | ({float(constant(stop)): stop} if found.status == 0 else {})
    for k, event in enumerate(events):
        if len(found.t_events[k]):
            roots = [solve.replay(_event_time, solve, event, extra, path, t) for t in found.t_events[k]]
            moving |= dict(zip(found.t_events[k].tolist(), roots)) if found.status == 1 else {}
            found.t_events[k] = np.array(roots)
            found.y_events[k] = _along(solve, path, found.t_events[k], found.y_events[k])
    if len(found.t):
        if given["t_eval"] is None:
            found.t = np.array([moving.get(t, t) for t in found.t.tolist()], float)
        else:
            found.t = graft(found.t.astype(float), np.asarray(given["t_eval"], float)[: len(found.t)])
        found.y = _along(solve, path, found.t, found.y.T).T
    if found.sol is not None:
        found.sol.interpolants = [_Dense(solve, own, path) for own in found.sol.interpolants]
        found.sol.t_min, found.sol.t_max = [moving.get(t, t) for t in (found.sol.t_min, found.sol.t_max)]
    return found

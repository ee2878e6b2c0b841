"""`solve_ivp` and `odeint`. The steps are not SciPy's, so whatever would show them is refused."""

from typing import Any

import numpy as np
from scipy import integrate

from adjoin.compiler.library.base.common import caution, only, settled
from adjoin.compiler.library.base.core import is_static, refuse, static, stretched
from adjoin.compiler.library.base.matrices import constant
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.scipy.integrate.meshes import FAILED, FINISHED, STOPPED, Control, Events
from adjoin.compiler.library.scipy.integrate.trajectories import event_times, solved

MESSAGES = (
    "Required step size is less than spacing between numbers.",
    "The solver successfully reached the end of the integration interval.",
    "A termination event occurred.",
)
ODEINT_TOLERANCE = 1.49012e-8
OWN_STEPS = "without t_eval, compiled code has only the first and the last of a solver's own steps"
GIVE_TIMES = "Give t_eval, or read [:, -1]."


class Ends(Model):
    """An array with an `axis` along the solver's own steps, of which `values` has the first and the last."""

    _is_sequence = True

    def __init__(self, values: Any, axis: int) -> None:
        self.values, self.axis = values, axis

    def __array__(self) -> Any:
        refuse(OWN_STEPS, GIVE_TIMES)

    def _get_attribute(self, name: str) -> Any:
        refuse(OWN_STEPS, GIVE_TIMES)

    def __len__(self) -> Any:
        if self.axis == 0:
            refuse(OWN_STEPS, GIVE_TIMES)
        return len(self.values)

    @property
    def T(self) -> Any:
        return Ends(self.values.T, self.values.ndim - 1 - self.axis)

    def __getitem__(self, index: Any) -> Any:
        index, rank = index if isinstance(index, tuple) else (index,), self.values.ndim
        if index[0] is Ellipsis:
            index = (slice(None),) * (rank + 1 - len(index)) + index[1:]
        if any([each is None or each is Ellipsis for each in index]):
            refuse(OWN_STEPS, GIVE_TIMES)
        step = index[self.axis] if self.axis < len(index) else slice(None)
        if isinstance(step, slice) and step.start is None and step.stop is None and step.step is None:
            values = self.values[index]
            return Ends(values, values.ndim - 1 if self.axis else 0)
        if not (isinstance(step, int) and is_static(step) and step in (0, -1)):
            refuse(OWN_STEPS, GIVE_TIMES)
        return self.values[index]


class OdeSolution(Model):
    def __init__(self, columns: Any, start: Any, end: Any) -> None:
        self._columns = columns
        self.t_min, self.t_max = (start, end) if settled(start) <= settled(end) else (end, start)

    def __bool__(self) -> bool:
        return True

    def __call__(self, t: Any) -> Any:
        t = np.asarray(t, np.float64)
        if t.ndim > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        return self._columns(t) if t.ndim else self._columns(t[None])[:, 0]


class OdeResult(Model):
    def __init__(self, t: Any, y: Any, sol: Any, t_events: Any, y_events: Any, status: Any) -> None:
        self.t, self.y, self.sol, self.t_events, self.y_events = t, y, sol, t_events, y_events
        self.status, self.success = status, status != FAILED

    @property
    def message(self) -> Any:
        return MESSAGES[0] if self.status == FAILED else MESSAGES[1] if self.status == FINISHED else MESSAGES[2]

    def __getitem__(self, key: Any) -> Any:
        return getattr(self, key)


def _packed(y: Any, is_complex: bool) -> Any:
    """The steppers take real numbers."""
    y = np.asarray(y, np.complex128 if is_complex else np.float64)
    return np.concatenate((y.real, y.imag)) if is_complex else y


def _unpacked(y: Any, is_complex: bool) -> Any:
    half = y.shape[-1] // 2
    return y[..., :half] + 1j * y[..., half : 2 * half] if is_complex else y


def _tolerance(given: Any, n: Any, is_complex: bool) -> Any:
    given = constant(np.atleast_1d(np.asarray(given, np.float64)))
    if np.any(given < 0):
        raise ValueError("The tolerances must be positive.")
    return np.tile(stretched(given, (n,)), 2 if is_complex else 1)


def _step_limits(first_step: Any, max_step: Any, start: Any, stop: Any) -> Any:
    if max_step <= 0:
        raise ValueError("`max_step` must be positive.")
    if first_step is not None and not 0 < first_step <= abs(stop - start):
        raise ValueError("`first_step` must be positive, and within the bounds.")
    return 0.0 if first_step is None else float(first_step), float(max_step)


def _checked_times(t_eval: Any, start: Any, stop: Any) -> Any:
    times = np.array(t_eval, np.float64)
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    fixed = constant(times)
    if np.any(fixed < min(start, stop)) or np.any(fixed > max(start, stop)):
        raise ValueError("Values in `t_eval` are not within `t_span`.")
    if stop != start and np.any(np.diff(fixed) * np.sign(stop - start) <= 0):
        raise ValueError("Values in `t_eval` are not properly sorted.")
    return times


def _most_times(event: Any) -> Any:
    terminal = getattr(event, "terminal", None)
    if terminal is None:
        return np.inf
    if terminal < 0 or int(terminal) != terminal:
        raise ValueError("The `terminal` attribute of each event must be a boolean or positive integer.")
    return float(terminal) if terminal else np.inf


def _events(functions: Any, args: Any, is_complex: bool) -> Events:
    def gaps(t: Any, y: Any) -> Any:
        state = _unpacked(y, is_complex)
        return np.array([np.asarray(event(t, state, *args), np.float64).item() for event in functions])

    directions = np.array([float(getattr(event, "direction", 0)) for event in functions])
    return Events(gaps, directions, np.array([_most_times(event) for event in functions]))


@implements(integrate.solve_ivp)
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: Any = False,
    events: Any = None,
    vectorized: Any = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    first_step: Any = None,
    max_step: Any = np.inf,
    jac: Any = None,
) -> Any:
    """`jac` is not needed, since the right-hand side is differentiated."""

    def slope(t: Any, y: Any) -> Any:
        state = _unpacked(y, is_complex)
        value = np.ravel(fun(t, state[:, None], *extra)) if static(vectorized) else fun(t, state, *extra)
        return _packed(stretched(np.asarray(value), y0.shape), is_complex).copy()

    def columns(times: Any) -> Any:
        return _unpacked(found.path.rows(times), is_complex).T

    only("method", method, "RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")
    method, y0, extra = static(method), np.asarray(y0), () if args is None else tuple(args)
    is_complex, is_dense = y0.dtype.kind == "c", static(dense_output)
    if y0.ndim != 1 or not np.all(np.isfinite(y0)):
        raise ValueError("`y0` must be 1-dimensional, and finite.")
    if is_complex and method in ("Radau", "LSODA"):
        raise ValueError("`y0` is complex, but the chosen solver does not support integration in a complex domain.")
    first, last = t_span
    start, stop, initial = float(first), float(last), _packed(y0, is_complex)
    fixed = float(settled(start)), float(settled(stop))
    times = np.zeros(0) if t_eval is None else _checked_times(t_eval, *fixed)
    tolerances = _tolerance(rtol, len(y0), is_complex), _tolerance(atol, len(y0), is_complex)
    control = Control(*fixed, *tolerances, *_step_limits(first_step, max_step, *fixed))
    functions = () if events is None else (events,) if callable(events) else tuple(events)
    watched = _events(functions, extra, is_complex) if functions else None
    found = solved(method, slope, (start, stop), initial, control, watched, None if is_dense else times)

    end, final = found.end, found.final
    t_events: Any = None if events is None else []
    y_events: Any = None if events is None else []
    if watched is not None:
        moments = event_times(found, watched, control.least_rtol * control.reach)
        states = found.path.rows(moments)
        if found.status == STOPPED:
            end = moments[-1]
            final[:] = states[-1]
        t_events = [moments[found.event_kinds == k] for k, _ in enumerate(functions)]
        y_events = [_unpacked(states[found.event_kinds == k], is_complex) for k, _ in enumerate(functions)]
    sol = OdeSolution(columns, np.float64(start), end) if is_dense else None
    if t_eval is None:
        t, y = Ends(np.array([start, end]), 0), Ends(_unpacked(np.stack((initial, final)), is_complex).T, 1)
        return OdeResult(t, y, sol, t_events, y_events, found.status)
    reached = times[: _reached(times, control.sign, end, found.has_steps)]
    return OdeResult(reached, columns(reached), sol, t_events, y_events, found.status)


def _reached(times: Any, sign: Any, end: Any, has_steps: Any) -> Any:
    """How many of the times the solution got to."""
    return int(np.sum(sign * constant(times) <= sign * settled(end))) if has_steps else 0


@implements(integrate.odeint)
def odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    *,
    rtol: Any = None,
    atol: Any = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    mxstep: Any = 0,
    tfirst: Any = False,
) -> Any:
    """`Dfun` is not needed, since the right-hand side is differentiated. `mxstep` counts steps of another method."""

    def slope(time: Any, y: Any) -> Any:
        value = np.asarray(func(time, y, *args) if static(tfirst) else func(y, time, *args), np.float64)
        if value.ndim > 1 or value.size != n:
            raise RuntimeError("The array returned by func must be one-dimensional, and of the size of y0.")
        return value.reshape(n).copy()

    only("full_output", full_output, 0)
    if not isinstance(args, tuple):
        refuse("odeint needs its extra arguments in a tuple")
    if np.iscomplexobj(y0):
        raise TypeError("Cannot cast array data from dtype('complex128') to dtype('float64')")
    initial, times = np.atleast_1d(np.asarray(y0, np.float64)), np.atleast_1d(np.asarray(t, np.float64))
    if initial.ndim > 1 or times.ndim > 1:
        raise ValueError("Initial condition y0 and output times t must be one-dimensional.")
    fixed, n = constant(times), len(initial)
    if not (np.all(np.diff(fixed) >= 0) or np.all(np.diff(fixed) <= 0)):
        raise ValueError("The values in t must be monotonically increasing or monotonically decreasing.")
    rtol, atol = [_tolerance(ODEINT_TOLERANCE if each is None else each, n, False) for each in (rtol, atol)]
    limits = abs(float(h0)), float(hmax) if hmax > 0 else np.inf
    control = Control(float(fixed[0]), float(fixed[-1]), rtol, atol, *limits)
    found = solved("LSODA", slope, (times[0], times[-1]), initial, control, None, times)
    states, count = np.full((len(times), n), np.nan), _reached(times, control.sign, found.end, found.has_steps)
    states[0] = initial
    for k in range(1, count):
        states[k] = found.path(times[k])
    caution(found.status == FAILED, MESSAGES[0], integrate.ODEintWarning)
    return states

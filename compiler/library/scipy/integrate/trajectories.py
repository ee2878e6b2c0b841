"""The solution of a differential equation, as code to be differentiated: the steps of a fixed mesh, taken again.

Only the two ends of the mesh can have derivatives. Only the steps that something will read keep their terms.
"""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import settled
from adjoin.compiler.library.base.core import at, build, has_extent, refuse
from adjoin.compiler.library.base.matrices import constant
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.linalg.implicit import scalar_root
from adjoin.compiler.library.scipy.integrate import formulas
from adjoin.compiler.library.scipy.integrate.meshes import FINISHED, RUNNING, Control, Events, Mesh, chosen_mesh
from adjoin.compiler.library.scipy.integrate.probing import varies
from adjoin.compiler.library.scipy.integrate.steppers import Explicit, Radau, System, interpolated
from adjoin.runtime.errors import AdjoinError

FEW = 32  # equations. With more, Radau's dense matrices cost so much that explicit steps are tried first
STEPS_FOR_EACH = 100  # equation, after which those give up
EMPTY_SPAN = "this span is empty, so the solution has no slope at a time in it"


class Path(Model):
    """Some steps of a solution, each with its ends, its first state and its terms."""

    def __init__(self, sign: Any, lefts: Any, rights: Any, states: Any, terms: Any) -> None:
        self.sign, self.lefts, self.rights, self.states, self.terms = sign, lefts, rights, states, terms
        self.keys = sign * constant(rights)

    def __call__(self, t: Any) -> Any:
        k = min(int(np.searchsorted(self.keys, self.sign * settled(t))), len(self.keys) - 1)
        width = self.rights[k] - self.lefts[k]
        if settled(width) == 0 and varies(t):
            raise AdjoinError(EMPTY_SPAN)
        s = 1.0 if settled(width) == 0 else float((t - self.lefts[k]) / width)
        return interpolated(self.states[k], self.terms[k], s)

    def rows(self, times: Any) -> Any:
        found = np.empty((len(times), self.states.shape[1]))
        for k in range(len(times)):
            found[k] = self(times[k])
        return found


class Trajectory(Model):
    """`end` is the time of the last step's end, and `final` the state there."""

    def __init__(self, mesh: Mesh, path: Path, end: Any, final: Any) -> None:
        self.status, self.path, self.end, self.final = mesh.status, path, end, final
        self.event_times, self.event_kinds, self.has_steps = mesh.event_times, mesh.event_kinds, len(mesh.times) > 1


def _wanted_steps(mesh: Mesh, sign: Any, times: Any) -> Any:
    """Those that hold these times or an event. With None, all."""
    keys = sign * mesh.times[1:]
    wanted = np.full(len(keys), times is None)
    if times is not None:
        for t in np.concatenate((constant(times), mesh.event_times)):
            k = np.searchsorted(keys, sign * t)
            if k < len(keys):
                wanted[k] = True
    return wanted


def _retraced(stepper: Any, mesh: Mesh, sign: Any, start: Any, stop: Any, y0: Any, times: Any) -> Trajectory:
    ends, wanted = mesh.times.copy(), _wanted_steps(mesh, sign, times)
    ends[0] = start
    if mesh.status == FINISHED:
        ends[-1] = stop
    slots, count, size = np.cumsum(wanted) - 1, max(int(np.sum(wanted)), 1), stepper.note_size
    lefts, rights, y = np.zeros(count), np.zeros(count), y0.copy()
    states, kept = np.zeros((count, len(y))), np.zeros((count, stepper.term_count, len(y)))
    for k in range(len(wanted)):
        t, end = at(ends, (k,)), at(ends, (k + 1,))
        note = build((size,), lambda index: at(mesh.notes, (k * size + index[0],)), np.float64)
        terms = stepper.repeat(float(t), float(end - t), y, note, wanted[k])
        if wanted[k]:
            slot = slots[k]
            lefts[slot], rights[slot], states[slot], kept[slot] = t, end, y, terms
        y += terms[0]
    return Trajectory(mesh, Path(sign, lefts, rights, states, kept), ends[-1], y)


def _initial_state(system: System, y0: Any) -> Any:
    """Its direction is like that of what the probes capture."""
    state = np.zeros(system.size)
    for i in range(system.n):
        state[i] = settled(y0[i])
        if varies(y0[i]):
            state[system.n + i] = max(abs(state[i]), 1.0) * (0.5 + 0.618034 * (i + 1) % 1)
    return state


def solved(method: str, slope: Any, span: Any, y0: Any, control: Control, events: Events | None, times: Any) -> Any:
    """The Trajectory, whose path can be read at `times` and at the events. If `times` is None, it can anywhere."""

    def retraced(stepper: Any, mesh: Mesh) -> Trajectory:
        return _retraced(stepper, mesh, control.sign, span[0], span[1], y0, times)

    if has_extent(len(y0), 0):
        refuse("a system with no equations is not supported")
    system = System(slope, len(y0))
    state = _initial_state(system, y0)
    if method in ("RK23", "RK45", "DOP853"):
        stepper: Any = Explicit(system, formulas.DOP853 if method == "DOP853" else formulas.RK45, events is not None)
        return retraced(stepper, chosen_mesh(stepper, control, state, events, np.inf))
    if not has_extent(int(len(y0) > FEW), 0):
        stepper = Explicit(system, formulas.RK45, events is not None)
        mesh = chosen_mesh(stepper, control, state, events, STEPS_FOR_EACH * len(y0))
        if mesh.status != RUNNING:
            return retraced(stepper, mesh)
    implicit = Radau(system)
    return retraced(implicit, chosen_mesh(implicit, control, state, events, np.inf))


def event_times(found: Trajectory, events: Events, reach: Any) -> Any:
    """With their derivatives. `reach` is the error that a time may have."""
    times = found.event_times.copy()
    for k in range(len(times)):

        def gap(t: Any) -> Any:
            return events.gaps(float(t), found.path(t))[found.event_kinds[k]]

        times[k] = scalar_root(gap, found.event_times[k], reach=reach)
    return times

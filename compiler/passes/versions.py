"""Makes the versions of subroutines that the transforms ask for, each once, by the stages that their caller takes.

A subroutine is optimised when its events are counted, which comes before any other transform.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from adjoin.compiler.derive import pairs
from adjoin.compiler.derive.event_counts import with_counts
from adjoin.compiler.derive.tangent import tangent
from adjoin.compiler.derive.variation import note_variation
from adjoin.compiler.ir.nodes import Function
from adjoin.compiler.ir.subroutines import Invoke, Positions, Subroutine
from adjoin.compiler.passes.order import BEFORE, BETWEEN
from adjoin.compiler.subroutines.summary import summarise

if TYPE_CHECKING:
    from adjoin.compiler.passes.stages import Stages


@dataclass(frozen=True)
class Maker:
    """The methods are those of `Versions`."""

    stages: "Stages"

    def _step(self, *pattern: object) -> tuple[object, ...]:
        """The stages' own settings bear on a version too."""
        return *pattern, self.stages.memory is None, *sorted(self.stages.disabled)

    def counting(self, of: Subroutine, varied: Positions, active: Positions, order: int) -> Subroutine:
        def make() -> list[Subroutine]:
            function = note_variation(self.stages.optimise(of.function, BEFORE), varied)
            values = [*function.body.params, *function.body.yields]
            outputs = [values[k] for k in active if k >= len(function.body.params) or k in of.summary.writes]
            counted, events = with_counts(function, varied, outputs, order, self, is_called=True)
            return [replace(of, function=self.stages.checked("events", counted), events=events)]

        # An array that is only read has no derivative to give, whatever the caller does with it.
        active = tuple(k for k in active if k >= len(of.function.body.params) or k in of.summary.writes)
        return self.stages.store.version(of, self._step("counting", varied, active, order), make)[0]

    def tangent(self, of: Subroutine, active: Positions, order: int) -> Subroutine:
        def make() -> list[Subroutine]:
            count = len(of.function.body.params)
            wrt, outputs = [k for k in active if k < count], [k - count for k in active if k >= count]
            updated = [k for k in wrt if k in of.summary.writes]
            derived = tangent(of.function, wrt, outputs, order, order, self, updated)
            derived.observed |= {count + wrt.index(k) * order + n for k in updated for n in range(order)}
            derived = self.stages.optimise(self.stages.checked("tangent", derived), BETWEEN)
            return [Subroutine(f"{of.name}_tangent", function=derived, summary=summarise(derived))]

        return self.stages.store.version(of, self._step("tangent", active, order), make)[0]

    def pair(self, of: Subroutine, active: Positions, overwritten: Positions) -> list[Subroutine]:
        def make() -> list[Subroutine]:
            params = of.function.body.params
            joint = self._finish(self.stages.recorded(pairs.pair(of.function, active, overwritten, self)))
            # A shadow stands next to its array, and the cotangents of the results come last.
            shadows = [k + 0.5 for k in active if k < len(params) and params[k].type.is_array]
            ranks = [*range(len(params)), *shadows, *[len(params)] * len(of.function.body.yields)]
            return [
                _finished(f"{of.name}_{name}", half, pairs.in_order(half, sources, ranks))
                for name, (half, sources) in zip(("forward", "reverse"), pairs.halves(joint))
            ]

        return self.stages.store.version(of, self._step("pair", active, overwritten), make)

    def with_finished_callees(self, function: Function) -> Function:
        """Changes each call, in place, to one of a version that is ready for the back end."""
        for op in function.body.walk():
            if isinstance(op, Invoke) and not op.callee.is_finished:
                op.callee = self._plain(op.callee)
                op.args = op.callee.arguments(op.args)
        return function

    def _plain(self, of: Subroutine) -> Subroutine:
        def make() -> list[Subroutine]:
            function = self._finish(pairs.in_a_sweep(of.function))
            [(body, sources)] = pairs.halves(function)
            return [_finished(of.name, body, pairs.in_order(body, sources, range(len(function.body.params))))]

        return self.stages.store.version(of, self._step("plain"), make)[0]

    def _finish(self, function: Function) -> Function:
        return replace(self.stages, progress=False).finished(function, None)


def _finished(name: str, function: Function, sources: pairs.Sources) -> Subroutine:
    summary = summarise(function, is_finished=True)
    taped = any(getattr(op, "tape", None) is not None for op in function.body.walk())
    return Subroutine(name, taped=taped, function=function, summary=summary, sources=sources, is_finished=True)

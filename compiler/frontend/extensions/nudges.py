"""Lets the outermost derivative confirm an inner one, whose own point its arguments may not move.

The function gets one more input, the nudge, which is zero but in the runs at nearby points.
"""

from collections.abc import Sequence

from adjoin.compiler.derive.activity import Activity
from adjoin.compiler.derive.events import find_events
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import Function, Value, constant, filler
from adjoin.compiler.ir.types import FLOAT
from adjoin.compiler.signature.interface import Origin

IRRATIONAL = 0.6180339887498949, 0.4142135623730951, 0.7320508075688772  # their multiples spread evenly below 1


def nudged(t: Tracer, function: Function, point: Sequence[Value], outputs: Sequence[int], order: int) -> list[Value]:
    """The point, which is the function's first inputs, moved by the nudge if its derivative may meet an event."""
    body, interface = function.body, t.inputs.interface
    activity = Activity(function, body.params[: len(point)], [body.yields[k] for k in outputs])
    if t.settings.observed is None or not find_events(function, activity, t.derivative.order + order):
        return list(point)
    if interface.nudge is None:
        interface.nudge = len(interface.leaves)
        t.inputs.leaf(0.0, Origin("0.0", "nudge", captured=True), FLOAT, active=False)
    interface.inner_order = max(interface.inner_order, order)
    nudge = t.b.function.body.params[interface.nudge]
    return [_moved(t.b, value, nudge, position) for position, value in enumerate(point)]


def share_of(b: Builder, position: int, index: Sequence[Value]) -> Value:
    """A number from 0.5 to 1.5 that differs from one value, and one element, to the next."""
    turn: Value = constant(0.3 * position, FLOAT)
    for axis, i in enumerate(index):
        turn = b.apply("add", turn, b.apply("mul", b.cast(i, FLOAT), constant(IRRATIONAL[axis % 3], FLOAT)))
    return b.apply("add", b.apply("sub", turn, b.apply("floor", turn)), constant(0.5, FLOAT))


def _moved(b: Builder, value: Value, nudge: Value, position: int) -> Value:
    type = value.type.element

    def element(index: Sequence[Value]) -> Value:
        x = b.load(value, index) if value.type.is_array else value
        share = share_of(b, position, index)
        size = b.apply("select", b.apply("ties", x, filler(type)), constant(1, type), b.apply("stop", x))
        return b.apply("add", x, b.apply("mul", size, b.cast(b.apply("mul", nudge, share), type)))

    def moved() -> list[Value]:
        return [b.map(value.shape, element) if value.type.is_array else element([])]

    return b.branch(b.apply("ties", nudge, filler(FLOAT)), lambda: [value], moved)[0]

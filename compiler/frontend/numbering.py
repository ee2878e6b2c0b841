"""Numbers that tell objects apart when the code runs, for the classes where the trace alone cannot.

A new object takes the next value of a counter, which loops and branches carry like any variable. The number then goes
wherever the object's entries go. Objects from outside have negative numbers.
"""

from typing import TYPE_CHECKING, Any

from adjoin.compiler.frontend.values import Frame, Key, Object, number
from adjoin.compiler.ir.affine import affine

if TYPE_CHECKING:
    from adjoin.compiler.frontend.tracer import Tracer


def give(t: "Tracer", thing: Object) -> None:
    if thing.cls in t.heap.numbered:
        thing.identity = t.peek(t.root, Key.COUNT)
        t.set(Key.COUNT, number(t.b.linear(affine(t.integer(thing.identity)) + 1), True), t.root)


def start(t: "Tracer") -> Frame:
    """The frame that holds the counter."""
    root = t.new_frame(Frame(Frame, 0, frozenset(), library=True))
    t.set(Key.COUNT, 1, root)
    return root


def of(t: "Tracer", thing: Object) -> Any:
    """None unless its class is numbered."""
    if thing.origin is None or thing.cls not in t.heap.numbered:
        return thing.identity
    return next(-1 - position for position, each in enumerate(t.inputs.objects) if each.actual is thing.actual)

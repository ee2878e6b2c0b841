"""Numbers that tell objects apart when the code runs, for the classes where the trace alone cannot.

A new object takes the next value of its class's counter, which loops and branches carry like any variable. The number
then goes wherever the object's entries go. Objects from outside have negative numbers. The interpreter remembers
numbers from one attempt to the next, so they must not depend on how far a trace gets.
"""

import hashlib
from typing import TYPE_CHECKING, Any

from adjoin.compiler.frontend.state.values import UNBOUND, Frame, Key, Object, number
from adjoin.compiler.ir.affine import affine

if TYPE_CHECKING:
    from adjoin.compiler.frontend.state.tracer import Tracer


def _first(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])


def start(t: "Tracer") -> Frame:
    """The frame that holds the counters."""
    root = t.new_frame(Frame(Frame, 0, frozenset(), library=True))
    for cls in t.heap.numbered:
        t.set((Key.COUNT, cls), _first(f"{cls.__module__}.{cls.__qualname__}"), root)
    return root


def give(t: "Tracer", thing: Object) -> None:
    if (count := t.peek(t.root, (Key.COUNT, thing.cls))) is not UNBOUND:
        thing.identity = count
        t.set((Key.COUNT, thing.cls), number(t.b.linear(affine(t.integer(count)) + 1), True), t.root)


def of(t: "Tracer", thing: Object) -> Any:
    """None unless its class is numbered."""
    if thing.origin is None or thing.cls not in t.heap.numbered:
        return thing.identity
    return -_first(next(each.origin.path for each in t.inputs.objects if each.origin and each.actual is thing.actual))

"""Refuses a differentiated number that the interpreter turns into bytes, text or integers, and that then comes back.

Integers carry no derivative, which is right for indices and counts. Those that spell a number are followed here, as far
as they are computed with: a comparison, a subscript or a length ends the trail.
"""

from collections.abc import Callable, Collection, Iterator

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.ir.flow import flows, reach
from adjoin.compiler.ir.nodes import Call, Function, Linear, Load, Scalar, Store, Value
from adjoin.compiler.ir.subroutines import Invoke

CURE = "Keep it as a number. If no derivative is meant to pass through it, give it adjoin.stop_gradient(x)."


def refuse_decoded(
    function: Function, node: Callable[[Value], Value], varied: Collection[Value], useful: Collection[Value]
) -> None:
    """`node` gives the reference that stands for an array's family, as `varied` and `useful` have it."""
    calls = {op: op.callee.foreign for op in function.body.walk() if isinstance(op, Call) and op.callee.foreign}
    given = {call for call in calls if any(node(x) in varied for x in call.inputs)}
    # An object that was given such data, as a file is, may hand it back later.
    holders = {x for call in given if calls[call].keeps for x in call.inputs if x.op in calls}
    encoders = [call for call in calls if calls[call].encodes and (call in given or holders & set(call.inputs))]
    if not encoders:
        return
    edges = [(node(source), node(target)) for source, target in _edges(function) if target.type.dtype.kind != "b"]
    for call in encoders:
        results = [x for x in _contents(call) if x.type.dtype.kind != "b"]
        if any(x.type.inexact and x in useful for x in reach(results, edges)):
            reason = "differentiated data becomes bytes, text or integers here, and the result is computed from those"
            raise refusal(call.site, reason, CURE)


def _contents(call: Call) -> list[Value]:
    """What a call gives, without the lengths."""
    if call.callee.name == "len":
        return []
    sizes = call.callee.foreign.uniform if call.callee.foreign else 0
    return [*call.filled, *call.results[:1], *call.results[1 + sizes :]]


def _edges(function: Function) -> Iterator[tuple[Value, Value]]:
    yield from ((source, target) for source, target in flows(function) if not target.type.is_array)
    for op in function.body.walk():
        if isinstance(op, Linear) or isinstance(op, Scalar) and op.name != "stop":
            yield from ((arg, op.result) for arg in op.args)
        elif isinstance(op, Load):
            yield op.array, op.result
        elif isinstance(op, Store):
            yield op.value, op.array
        elif isinstance(op, Invoke):
            yield from ((source, target) for source in op.inputs for target in (*op.filled, *op.results))
        elif isinstance(op, Call):
            yield from ((source, target) for source in op.inputs for target in _contents(op))

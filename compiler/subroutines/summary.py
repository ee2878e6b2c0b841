"""What a function does with its parameters, as its callers see it."""

from adjoin.compiler.analysis.alias import Memory, read_arrays
from adjoin.compiler.analysis.check_order import may_raise, raises_own
from adjoin.compiler.derive.activity import Dependences
from adjoin.compiler.ir.nodes import Function, Value
from adjoin.compiler.ir.subroutines import Summary


def summarise(function: Function, is_finished: bool = False) -> Summary:
    """One that `is_finished` may reach its arrays by way of the tape, and nothing asks what depends on what."""
    memory, params = Memory(function), function.body.params
    read = memory.union({array for op in memory.start for array in read_arrays(op)})
    writes = tuple(k for k, param in enumerate(params) if param in memory.writers)
    return Summary(
        reads=tuple(k for k, param in enumerate(params) if param in read or is_finished and param.type.is_array),
        writes=writes,
        depends=() if is_finished else _depends(function, writes),
        raises=any(map(may_raise, memory.start)),
        raises_own=any(map(raises_own, memory.start)),
    )


def _depends(function: Function, writes: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    graph, params = Dependences(function), function.body.params
    following: dict[Value, list[Value]] = {}
    for source, target in graph.edges:
        following.setdefault(source, []).append(target)
    sources: dict[Value, int] = {}  # a bit for each parameter that reaches it
    for position, param in enumerate(params):
        if param.type.inexact:
            sources[graph.node(param)] = sources.get(graph.node(param), 0) | 1 << position
    pending = set(sources)
    while pending:
        source = pending.pop()
        for target in following.get(source, ()):
            if sources[source] & ~sources.get(target, 0):
                sources[target] = sources.get(target, 0) | sources[source]
                pending.add(target)
    outputs = {k: params[k] for k in writes} | dict(enumerate(function.body.yields, len(params)))
    return tuple(
        (source, target)
        for target, value in outputs.items()
        for source in range(len(params))
        if sources.get(graph.node(value), 0) >> source & 1
    )

"""Chooses which forward values the reverse sweep reads from the tape; it recomputes the others from those.

The choice is a minimum cut between what cannot be recomputed and what the reverse sweep uses, where a value costs
the memory that storing it takes.
"""

from collections.abc import Callable, Iterable

from adjoin.compiler.analysis.graphs import sink_side
from adjoin.compiler.ir.nodes import Value

UNCUTTABLE = 1 << 30
SOURCE, SINK = 0, 1


def choose(
    needed: Iterable[Value], operands: Callable[[Value], list[Value] | None], cost: Callable[[Value], int]
) -> tuple[set[Value], set[Value]]:
    """The values to store and those to recompute. `operands` gives None for a value that cannot be recomputed."""
    nodes: dict[Value, int] = {}  # a value enters at its node, and leaves at the next
    edges: dict[tuple[int, int], int] = {}
    pending: list[tuple[Value, int]] = [(value, SINK) for value in needed]
    while pending:
        value, user = pending.pop()
        if value not in nodes:
            node = nodes[value] = 2 + 2 * len(nodes)
            edges[node, node + 1] = cost(value)
            if (sources := operands(value)) is None:
                edges[SOURCE, node] = UNCUTTABLE
            pending += [(source, node) for source in sources or ()]
        edges[nodes[value] + 1, user] = UNCUTTABLE
    # Of the cheapest cuts, this is the one nearest to the reverse sweep, which recomputes the least.
    reverse = sink_side(edges, SOURCE, SINK)
    stored = {value for value, node in nodes.items() if node + 1 in reverse and node not in reverse}
    return stored, {value for value, node in nodes.items() if node in reverse}

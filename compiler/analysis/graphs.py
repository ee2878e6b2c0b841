"""Two algorithms on directed graphs. SciPy has both, but takes longer to import than most functions take to trace."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def strong_components(edges: Iterable[tuple[Node, Node]]) -> list[set[Node]]:
    """By Kosaraju's algorithm."""
    successors, predecessors = defaultdict[Node, list[Node]](list), defaultdict[Node, list[Node]](list)
    for tail, head in edges:
        successors[tail].append(head)
        predecessors[head].append(tail)
    finished, seen = list[Node](), set[Node]()
    pending = [(node, False) for node in successors]
    while pending:
        node, is_finished = pending.pop()
        if is_finished:
            finished.append(node)
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((head, False) for head in successors[node])]
    components = []
    for root in reversed(finished):
        component, reached = set[Node](), [root]
        for node in reached:
            if node in seen:
                seen.remove(node)
                component.add(node)
                reached += predecessors[node]
        if component:
            components.append(component)
    return components


def sink_side(capacities: Mapping[tuple[int, int], int], source: int, sink: int) -> set[int]:
    """The nodes behind the minimum cut that is nearest to the sink, by Dinic's algorithm."""
    spare = defaultdict[int, dict[int, int]](dict)
    for (tail, head), capacity in capacities.items():
        spare[tail][head] = capacity
        spare[head].setdefault(tail, 0)
    while source in (distances := _distances(spare, sink)):
        _block(spare, distances, source, sink)
    return set(distances)


def _distances(spare: Mapping[int, Mapping[int, int]], sink: int) -> dict[int, int]:
    """To the sink, over edges that have capacity to spare."""
    distances, reached = {sink: 0}, [sink]
    for head in reached:
        for tail in spare[head]:
            if tail not in distances and spare[tail][head]:
                distances[tail] = distances[head] + 1
                reached.append(tail)
    return distances


def _block(spare: Mapping[int, dict[int, int]], distances: Mapping[int, int], source: int, sink: int) -> None:
    """Sends flow along shortest paths until each has a full edge."""
    untried, path = dict[int, list[int]](), [source]
    while path:
        if (tail := path[-1]) == sink:
            steps = list(zip(path, path[1:]))
            flow = min(spare[tail][head] for tail, head in steps)
            for tail, head in steps:
                spare[tail][head] -= flow
                spare[head][tail] += flow
            path = [source]
            continue
        if tail not in untried:
            untried[tail] = [head for head in spare[tail] if distances.get(head) == distances[tail] - 1]
        heads = untried[tail]
        while heads and not spare[tail][heads[-1]]:
            heads.pop()
        if heads:
            path.append(heads[-1])
        else:
            path.pop()
            if path:
                untried[path[-1]].pop()

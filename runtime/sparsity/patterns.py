"""For `sparsity="auto"`: the graph that emitted code fills with what depends on what, and the pattern that it gives.

A *node* stands for a set of the inputs' numbers. It is a row of the graph: 0 is the empty set, the inputs' own come
next, and any other is the union of the two that its row names. A `fresh` one grows, so there may be cycles. A row
with two negative entries notes a product of two nodes, for a Hessian. The graph's first word counts its rows, and goes
on counting when it is full.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from adjoin.runtime.codegen.jit import routine
from adjoin.runtime.codegen.units import compiled
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.headroom import free_memory
from adjoin.runtime.sparsity.assembly import Sparsity
from adjoin.runtime.sparsity.loops import for_work

Array = NDArray[Any]
Fill = Callable[[Array], Sequence[Any]]  # from an empty graph to the results' nodes
MOST_REMEMBERED = 4
ROWS_FOR_AN_INPUT = 64  # at first. Those that are not used cost nothing
ENTRY_BYTES = 100  # that colouring and assembly take for an entry
FEW = 1 << 22  # entries, for which the system is not asked about its memory
TOO_DENSE = (
    'the pattern that sparsity="auto" finds is too dense for the memory that is free\n'
    "A sum over all unknowns, a dense matrix, and an index or a mask from real data all couple whole axes. "
    "Choose with np.where, or give the pattern."
)


@routine()
def _added(first: int, second: int, graph: Array) -> types.int64:
    node = graph[0, 0]
    graph[0, 0] = node + 1
    if node < graph.shape[0]:
        graph[node, 0] = first
        graph[node, 1] = second
    return node


@routine()
def union(first: int, second: int, graph: Array) -> types.int64:
    older, newer = (first, second) if first < second else (second, first)
    if older == 0 or older == newer:
        return newer
    if newer < graph.shape[0] and (graph[newer, 0] == older or graph[newer, 1] == older):
        return newer
    return _added(older, newer, graph)


@routine()
def fresh(graph: Array) -> types.int64:
    """An empty set, for `widen`."""
    return _added(0, 0, graph)


@routine()
def widen(node: int, more: int, graph: Array) -> None:
    """Adds to a fresh node, and so to all that was or will be made from it."""
    if node >= graph.shape[0]:
        _added(0, 0, graph)
    elif node != 0:
        graph[node, 0] = union(graph[node, 0], more, graph)


@routine()
def product(first: int, second: int, graph: Array) -> None:
    """Notes a second derivative in each input of the one and each of the other."""
    if first != 0 and second != 0:
        _added(-first, -second, graph)


@routine()
def has(extent: int, index: int) -> types.boolean:
    """Code that takes both arms of a branch may meet an index that the function never does."""
    return 0 <= index < extent


@routine()
def nearest(extent: int, index: int) -> types.int64:
    return index if 0 <= index < extent else 0


@compiled()
def _gather(graph: Array, inputs: int, roots: Array, seen: Array, stack: Array, starts: Array, found: Array) -> bool:
    """Searches from each root, for as long as `found` has room. Gives whether it did."""
    count = 0
    for row in range(roots.shape[0]):
        stack[0], seen[0], seen[roots[row]] = roots[row], row, row
        depth = 1
        while depth:
            depth -= 1
            node = stack[depth]
            if node > inputs:
                for side in range(2):
                    part = graph[node, side]
                    if seen[part] != row:
                        seen[part], stack[depth] = row, part
                        depth += 1
            elif node:
                if count == found.shape[0]:
                    return False
                found[count] = node - 1
                count += 1
        starts[row + 1] = count
    return True


def _require_room(entries: int) -> None:
    if entries > FEW and entries * ENTRY_BYTES > free_memory():
        raise AdjoinError(TOO_DENSE)


def _sets(graph: Array, inputs: int, roots: Array) -> Any:
    """A sparse matrix with a row for each root."""
    import scipy.sparse  # slow to import

    stack, starts = np.empty(len(graph), np.int64), np.zeros(len(roots) + 1, np.int64)
    room, is_short = 16 * len(roots) + 16, True
    while True:
        found, seen = np.empty(room, np.int64), np.full(len(graph), -1, np.int64)
        if for_work(_gather, len(graph) + room if is_short else 1 << 62)(
            graph, inputs, roots, seen, stack, starts, found
        ):
            break
        _require_room(room)
        room, is_short = 4 * room, False
    return scipy.sparse.csr_array((np.ones(starts[-1], bool), found[: starts[-1]], starts), (len(roots), inputs))


def of_jacobian(graph: Array, inputs: int, outputs: Sequence[Any]) -> Any:
    """`outputs` has the nodes of each result."""
    return _sets(graph, inputs, np.concatenate([np.zeros(0, np.int64), *map(np.ravel, outputs)]))


def of_hessian(graph: Array, inputs: int) -> Any:
    import scipy.sparse

    roots, pairs = np.unique(-graph[1:][graph[1:, 0] < 0], return_inverse=True)
    first, second = pairs.reshape(-1, 2).T
    sets = _sets(graph, inputs, roots)
    sizes = np.diff(sets.indptr).astype(np.int64)
    _require_room(int((sizes[first] * sizes[second]).max(initial=0)))
    products = scipy.sparse.csr_array((np.ones(len(first), bool), (first, second)), (len(roots),) * 2)
    half = sets.T @ (products @ sets)
    return half + half.T


def as_found(pattern: Any) -> Sparsity:
    found = Sparsity.of(pattern)
    if max(*found.shape, len(found.indices)) < 1 << 31:  # as SciPy's solvers want them
        found.indptr, found.indices = found.indptr.astype(np.int32), found.indices.astype(np.int32)
    found.is_found = True
    return found


class Finder:
    """Keeps the latest patterns of one derivative, each with what it came from."""

    def __init__(self, hessian: bool = False) -> None:
        self.hessian = hessian
        self._known: list[tuple[Any, list[Array], Sparsity]] = []

    def pattern(
        self, fill: Fill, forward: Callable[..., Any], inputs: Sequence[Any], arrays: Sequence[Any], data: Sequence[Any]
    ) -> Sparsity:
        """`fill` reads the shapes of the `arrays`, and all of the `data`. `forward` is as `jacobians` takes it."""
        shapes = [array.shape for array in arrays]
        for own_shapes, own_data, known in self._known:
            if own_shapes == shapes and all(map(np.array_equal, own_data, data)):
                return known
        count = sum(map(np.size, inputs))
        graph, outputs = _filled(fill, count, functools.partial(_run_plainly, forward, inputs))
        found = as_found(of_hessian(graph, count) if self.hessian else of_jacobian(graph, count, outputs))
        found = next((known for _, _, known in self._known if known.is_like(found)), found)  # with its colours
        self._known = [(shapes, list(map(np.array, data)), found), *self._known[: MOST_REMEMBERED - 1]]
        return found


def _run_plainly(forward: Callable[..., Any], inputs: Sequence[Any]) -> None:
    forward(1, *(np.zeros((*np.shape(x), 1), np.result_type(x)) for x in inputs))


def _filled(fill: Fill, inputs: int, run: Callable[[], None]) -> tuple[Array, Sequence[Any]]:
    """If `fill` fails, the function is `run`: it may have an error of its own to raise first."""
    rows = ROWS_FOR_AN_INPUT * inputs + 4096
    while True:
        graph = np.zeros((rows, 2), np.int64)
        graph[0, 0] = inputs + 1
        try:
            outputs = fill(graph)
        except Exception as error:
            failure = error
            break
        if (needed := int(graph[0, 0])) <= rows:
            return graph[:needed], outputs
        _require_room(needed // 3)
        rows = needed
    run()
    raise failure

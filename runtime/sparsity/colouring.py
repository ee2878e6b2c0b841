"""Greedy colourings of a pattern's columns, so that those of one colour can share a direction."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from adjoin.runtime.codegen.units import compiled
from adjoin.runtime.sparsity.loops import for_work

Array = NDArray[Any]
BITS = 63  # colours in a word


def of_columns(pattern: Any) -> Array:
    """Columns of one colour share no row. The pattern is one of SciPy's CSR arrays."""
    by_column, colours = pattern.tocsc(), np.zeros(pattern.shape[1], np.int64)
    starts, rows = by_column.indptr.astype(np.int64), by_column.indices.astype(np.int64)
    words = int(np.diff(pattern.indptr).max(initial=0)) // BITS + 1
    while not for_work(_columns, len(rows) * words)(
        starts, rows, np.zeros((pattern.shape[0], words), np.int64), colours
    ):
        words *= 2
    return colours


@compiled()
def _columns(starts: Array, rows: Array, taken: Array, colours: Array) -> bool:
    """`taken` gets each row's colours, as bits. Gives whether it had room for them."""
    for column in range(colours.shape[0]):
        word, free = -1, 0
        while free == 0:
            word += 1
            if word == taken.shape[1]:
                return False
            free = (1 << BITS) - 1
            for k in range(starts[column], starts[column + 1]):
                free &= ~taken[rows[k], word]
        bit = 0
        while free >> bit & 1 == 0:
            bit += 1
        colours[column] = word * BITS + bit
        for k in range(starts[column], starts[column + 1]):
            taken[rows[k], word] |= 1 << bit
    return True


def star(pattern: Any) -> Array:
    """For a symmetric pattern: neighbours differ, and each path of four has at least three colours.

    Then each entry, or else its mirror image, is the only one of its colour in its row. Columns that are much fuller
    than the rest get colours of their own, which keeps the work linear.
    """
    degrees = np.diff(pattern.indptr)
    order = np.argsort(-degrees, kind="stable")
    full = int(np.argmin(np.arange(len(order) + 1) + 2 * np.append(degrees[order], 0)))
    others = np.sort(order[full:])
    rest = pattern[others][:, others] if full else pattern
    rest = type(rest)((np.arange(rest.nnz), rest.indices, rest.indptr), rest.shape).sorted_indices()
    rest.data = np.arange(rest.nnz)
    starts, neighbours, mirrors = (x.astype(np.int64) for x in (rest.indptr, rest.indices, rest.tocsc().data))
    own, forbidden = np.full((2, len(others)), -1, np.int64)
    run = for_work(_star, int(np.sum(np.diff(starts) ** 2)))
    run(starts, neighbours, mirrors, np.zeros(rest.nnz, bool), forbidden, own)
    colours = np.empty(len(order), np.int64)
    colours[order[:full]], colours[others] = np.arange(full), own + full
    return colours


@compiled()
def _star(starts: Array, neighbours: Array, mirrors: Array, repeated: Array, forbidden: Array, colours: Array) -> None:
    """After Gebremedhin, Manne and Pothen (2005). An entry is `repeated` once its row has another of its colour."""
    for v in range(colours.shape[0]):
        for k in range(starts[v], starts[v + 1]):
            w = neighbours[k]
            if colours[w] >= 0:
                forbidden[colours[w]] = v
            for step in range(starts[w], starts[w + 1]):
                x = neighbours[step]
                if colours[x] >= 0 and (colours[w] < 0 or repeated[mirrors[step]]):
                    forbidden[colours[x]] = v
        colour = 0
        while forbidden[colour] == v:
            colour += 1
        colours[v] = colour
        for k in range(starts[v], starts[v + 1]):
            w = neighbours[k]
            for step in range(starts[w], starts[w + 1]):
                if step != mirrors[k] and colours[neighbours[step]] == colour:
                    repeated[step] = True
                    repeated[mirrors[k]] = True

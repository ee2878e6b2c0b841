"""Assembles Jacobians from batches of directions, a few at a time so that memory stays bounded.

The inputs count as one long vector, and so do the outputs. A batch of directions for one of them has its shape and a
last axis of lanes.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adjoin.runtime.errors import AdjoinError

Array = NDArray[Any]
# From the width and the inputs' directions, to what the function returns beside its result, and the outputs' tangents.
Forward = Callable[..., tuple[Any, Sequence[Array]]]
# From the width, to the same extras, the outputs, and a function from the outputs' directions to the inputs'.
Reverse = Callable[[int], tuple[Any, Sequence[Any], Callable[..., Sequence[Array]]]]
WIDEST = 16


def dense(
    inputs: Sequence[Any],
    forward: Forward | None,
    reverse: Reverse | None = None,
    at_once: bool = False,
    rows: int = WIDEST,
) -> tuple[Any, list[list[Any]]]:
    """The extras, and the block for each output and input. With `at_once`, `forward` is called just once.

    `rows` is how many numbers the outputs have, if that is known.
    """
    columns = _size(inputs)
    if forward and reverse and columns > WIDEST:
        rows = sum(math.prod(each.shape[:-1]) for each in forward(1, *_directions(inputs, np.zeros((columns, 1))))[1])
    if reverse and (not forward or columns > max(rows, WIDEST)):
        return _by_rows(inputs, reverse, _width(rows))
    assert forward is not None
    blocks: list[Array] = []
    for start, (extras, tangents) in _sweeps(inputs, np.arange(columns), columns, forward, at_once):  # noqa: B007
        blocks = blocks or [np.empty((*each.shape[:-1], columns), each.dtype) for each in tangents]
        for block, tangent in zip(blocks, tangents):
            block[..., start : start + tangent.shape[-1]] = tangent[..., : columns - start]
    return extras, [[_block(part, block.shape[:-1], x) for part, x in _split(block, inputs)] for block in blocks]


def _by_rows(inputs: Sequence[Any], reverse: Reverse, width: int) -> tuple[Any, list[list[Any]]]:
    extras, outputs, pullback = reverse(width)
    rows = _size(outputs)
    blocks = [np.empty((rows, np.size(x)), np.result_type(x)) for x in inputs]
    for start in range(0, rows, width):
        found = pullback(*_directions(outputs, _units(np.arange(rows), start, width)))
        for block, gradient in zip(blocks, found):
            block[start : start + width] = gradient.reshape(-1, width).T[: rows - start]
    parts = [
        [_block(part.T, np.shape(y), x) for part, y in _split(block.T, outputs)] for block, x in zip(blocks, inputs)
    ]
    return extras, [[column[k] for column in parts] for k in range(len(outputs))]


def _size(leaves: Sequence[Any]) -> int:
    return sum(int(np.size(each)) for each in leaves)


def _width(count: int) -> int:
    """The fewest batches, and those of equal width."""
    return -(-count // -(-count // WIDEST)) if count else 1


def _units(colours: Array, start: int, width: int) -> Array:
    return np.equal.outer(colours, np.arange(start, start + width))


def _split(matrix: Array, leaves: Sequence[Any]) -> Iterator[tuple[Array, Any]]:
    """The part of the last axis that belongs to each leaf, with that leaf."""
    ends = [0, *itertools.accumulate(int(np.size(each)) for each in leaves)]
    return ((matrix[..., start:stop], leaf) for start, stop, leaf in zip(ends, ends[1:], leaves))


def _directions(leaves: Sequence[Any], matrix: Array) -> list[Array]:
    parts = _split(matrix.T, leaves)
    return [np.array(part.T, np.result_type(x), order="C").reshape(*np.shape(x), len(part)) for part, x in parts]


def _block(numbers: Array, shape: tuple[int, ...], argument: Any) -> Any:
    """Like a gradient, it has the precision of its argument."""
    dtype = np.result_type(argument, np.complex64) if np.iscomplexobj(numbers) else np.result_type(argument)
    return np.asarray(numbers, dtype, order="C").reshape(shape + np.shape(argument))[()]


def _sweeps(
    inputs: Sequence[Any], colours: Array, count: int, forward: Forward, at_once: bool, last: Array | None = None
) -> Iterator[tuple[int, tuple[Any, Sequence[Array]]]]:
    """One lane for each of `count` colours, and then one for the direction `last`. Gives each batch's first lane."""
    total = count + (last is not None)
    width = max(total, 1) if at_once else _width(total)
    for start in range(0, max(total, 1), width):
        matrix = _units(colours, start, width).astype(float)
        if last is not None and count < start + width:
            matrix[:, count - start] = last
        yield start, forward(width, *_directions(inputs, matrix))


class Sparsity:
    """Where a Jacobian may have entries, and a colour for each column: those of one colour share no row."""

    def __init__(self, shape: tuple[int, int], indptr: Array, indices: Array, matrix: bool = False) -> None:
        """The arguments are those of a CSR pattern. `matrix` asks for SciPy's older matrix class."""
        self.shape, self.indptr, self.indices, self.matrix = shape, indptr, indices, matrix
        self.rows = np.repeat(np.arange(shape[0]), np.diff(indptr))
        by_column = np.split(self.rows[np.argsort(indices)], np.cumsum(np.bincount(indices, minlength=shape[1])))
        self.colours, taken = np.zeros(shape[1], np.int64), [0] * shape[0]  # each row's colours, as bits
        for column, rows in enumerate(each.tolist() for each in by_column[:-1]):
            used = 0
            for row in rows:
                used |= taken[row]
            free = ~used & (used + 1)
            self.colours[column] = free.bit_length() - 1
            for row in rows:
                taken[row] |= free

    @classmethod
    def of(cls, pattern: Any) -> "Sparsity":
        """A sparse pattern's stored entries all count, even those that are zero."""
        import scipy.sparse  # slow to import

        if np.ndim(pattern) != 2:
            raise AdjoinError(
                "sparsity must be a scipy.sparse matrix, or a 2-D array that is zero where the Jacobian is"
            )
        found = scipy.sparse.csr_array(pattern, copy=True)
        found.sum_duplicates()
        return cls(found.shape, found.indptr, found.indices, isinstance(pattern, scipy.sparse.spmatrix))


def sparse(inputs: Sequence[Any], forward: Forward, sparsity: Sparsity, at_once: bool = False) -> tuple[Any, Any]:
    """The extras, and the whole Jacobian in CSR form. One more direction shows whether the pattern lacks an entry."""
    import scipy.sparse

    def require(size: int, axis: int) -> None:
        if size != sparsity.shape[axis]:
            what = "columns" if axis else "rows"
            raise AdjoinError(f"sparsity has {sparsity.shape[axis]} {what}, but the Jacobian has {size}")

    require(_size(inputs), 1)
    probe = np.random.default_rng(0).uniform(1, 2, sparsity.shape[1])
    count, lanes = int(sparsity.colours.max(initial=-1)) + 1, sparsity.colours[sparsity.indices]
    data = np.empty(0)
    for start, (extras, tangents) in _sweeps(inputs, sparsity.colours, count, forward, at_once, probe):  # noqa: B007
        found = np.concatenate([each.reshape(-1, each.shape[-1]) for each in tangents] or [np.empty((0, 1))])
        require(len(found), 0)
        data = data if start else np.empty(len(lanes), found.dtype)
        here = (start <= lanes) & (lanes < start + found.shape[1])
        data[here] = found[sparsity.rows[here], lanes[here] - start]
    kind = scipy.sparse.csr_matrix if sparsity.matrix else scipy.sparse.csr_array
    jacobian = kind((data, sparsity.indices.copy(), sparsity.indptr.copy()), sparsity.shape)
    scale, precision = abs(jacobian) @ probe, np.finfo(np.result_type(np.float32, *inputs)).eps
    error = abs(jacobian @ probe - found[:, count - start])
    if (wrong := np.flatnonzero(error > precision**0.5 * (scale + precision**0.25 * scale.max(initial=0)))).size:
        raise AdjoinError(f"row {wrong[0]} of the Jacobian has an entry that sparsity lacks. Add it to the pattern.")
    return extras, jacobian

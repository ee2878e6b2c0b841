"""A pattern, and where each of its entries lies among the tangents of its colours."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.sparsity import colouring

Array = NDArray[Any]


class Part(NamedTuple):
    """For one batch of colours. Its directions and its tangents are matrices with a column for each lane."""

    ones: Array  # their flat positions in the directions
    entries: Array | slice  # those of the pattern that it gives
    places: Array  # where they lie in the tangents


class Plan:
    """Entry k is the tangent of row `rows[k]` along the colour `lanes[k]`."""

    def __init__(self, colours: Array, rows: Array, lanes: Array) -> None:
        self.colours, self.rows, self.lanes = colours, rows, lanes
        self.count = int(colours.max(initial=-1)) + 1
        self._parts: dict[int, list[Part]] = {}

    def parts(self, width: int) -> list[Part]:
        """With a last one for a lane after the colours."""
        if width not in self._parts:
            batches = self.count // width + 1
            columns, entries = (_grouped(each // width, batches) for each in (self.colours, self.lanes))
            self._parts[width] = [
                Part(
                    own * width + self.colours[own] % width,
                    slice(None) if len(here) == len(self.lanes) else here,
                    self.rows[here] * width + self.lanes[here] % width,
                )
                for own, here in zip(columns, entries)
            ]
        return self._parts[width]


def _grouped(groups: Array, count: int) -> list[Array]:
    """The positions of each group's members, in order."""
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups, minlength=count))[:-1])


class Sparsity:
    """Where a Jacobian or a Hessian may have entries."""

    is_found = False  # whether adjoin found it, so that one test is enough
    is_tested = False

    def __init__(self, shape: tuple[int, int], indptr: Array, indices: Array, matrix: bool = False) -> None:
        """The arguments are those of a CSR pattern. `matrix` asks for SciPy's older matrix class."""
        self.shape, self.indptr, self.indices, self.matrix = shape, indptr, indices, matrix

    @classmethod
    def of(cls, pattern: Any) -> "Sparsity":
        """A sparse pattern's stored entries all count, even those that are zero."""
        import scipy.sparse  # slow to import

        if np.ndim(pattern) != 2:
            raise AdjoinError(
                'sparsity must be "auto", a scipy.sparse matrix, or a 2-D array that is zero where the Jacobian is'
            )
        found = scipy.sparse.csr_array(pattern, copy=True)
        found.sum_duplicates()
        return cls(found.shape, found.indptr, found.indices, isinstance(pattern, scipy.sparse.spmatrix))

    def filled(self, data: Array) -> Any:
        """A new matrix with these entries."""
        import scipy.sparse

        kind = scipy.sparse.csr_matrix if self.matrix else scipy.sparse.csr_array
        return kind((data, self.indices.copy(), self.indptr.copy()), self.shape)

    def ones(self) -> Any:
        return self.filled(np.ones(len(self.indices), bool))

    def is_like(self, other: "Sparsity") -> bool:
        pairs = (self.shape, other.shape), (self.indptr, other.indptr), (self.indices, other.indices)
        return all(np.array_equal(*pair) for pair in pairs)

    def _rows(self) -> Array:
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))

    @functools.cached_property
    def by_columns(self) -> Plan:
        colours = colouring.of_columns(self.ones())
        return Plan(colours, self._rows(), colours[self.indices])

    @functools.cached_property
    def by_symmetry(self) -> Plan:
        """For a Hessian. An entry that shares its colour with another of its row is read from its mirror image."""
        pattern = self.ones()
        if self.shape[0] != self.shape[1] or (pattern != pattern.T).nnz:
            return self.by_columns
        colours, rows = colouring.star(pattern), self._rows()
        lanes = colours[self.indices]
        _, groups, sizes = np.unique(rows * len(colours) + lanes, return_inverse=True, return_counts=True)
        is_alone = sizes[groups] == 1
        return Plan(colours, np.where(is_alone, rows, self.indices), np.where(is_alone, lanes, colours[rows]))

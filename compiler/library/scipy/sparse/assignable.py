"""The formats lil and dok, which can be assigned to. An element is found by walking the entries of its row."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import Index, convert, is_static, static
from adjoin.compiler.library.base.registry import method_of
from adjoin.compiler.library.scipy.sparse import triplets
from adjoin.compiler.library.scipy.sparse.matrix import SparseMatrix, as_dense, index_pair, is_index, positions


class SparseTable(SparseMatrix):
    """`_first[i]` is the position in the lists of an entry of row i, and `_links` lead on to the others, or to -1."""

    def __init__(self, entries: Any, shape: Index, format: Any, is_matrix: Any, padded: Any) -> None:
        self.shape, self._format, self._is_matrix, self._exact = shape, format, is_matrix, False
        self._order, self._starts, self._padded = None, None, padded
        self._fill(entries)

    def _fill(self, entries: Any) -> None:
        data, row, col = triplets.merged(entries[0], entries[1], entries[2], self.shape)
        self._dtype, self._first, links = data.dtype, np.full(self.shape[0], -1), np.empty(len(row), np.int64)
        for k in range(len(row)):
            links[k] = self._first[row[k]]
            self._first[row[k]] = k
        self._values, self._rows, self._cols, self._links = list(data), list(row), list(col), list(links)

    @property
    def _data(self) -> Any:
        return np.array(self._values, self._dtype)

    @property
    def _row(self) -> Any:
        return np.array(self._rows, np.int64)

    @property
    def _col(self) -> Any:
        return np.array(self._cols, np.int64)

    def _like(self, entries: Any, shape: Index, exact: Any = False) -> Any:
        return SparseTable(entries, shape, self._format, self._is_matrix, self._padded)

    def tolil(self, copy: Any = False) -> Any:
        return self.asformat("lil", copy)

    def transpose(self) -> Any:
        return self._like((self._data, self._col, self._row), self.shape[::-1])

    def _find(self, i: Any, j: Any) -> Any:
        k = self._first[i]
        while k >= 0 and self._cols[k] != j:
            k = self._links[k]
        return k

    def _get(self, i: Any, j: Any) -> Any:
        k = self._find(i, j)
        return self._values[k] if k >= 0 else convert(0, self._dtype)

    def _set(self, i: Any, j: Any, value: Any, is_zero: Any) -> None:
        """A constant zero needs no new entry. Any other value may have a derivative."""
        k = self._find(i, j)
        if k >= 0:
            self._values[k] = convert(value, self._dtype)
        elif not is_zero:
            self._links.append(self._first[i])
            self._first[i] = len(self._values)
            self._values.append(convert(value, self._dtype))
            self._rows.append(np.int64(i))
            self._cols.append(np.int64(j))

    def _places(self, i: Any, j: Any) -> Any:
        """The row and the column of each element that two indices name."""
        rows, cols = np.asarray(positions(i, self.shape[0])), np.asarray(positions(j, self.shape[1]))
        crossed = (isinstance(i, slice) or isinstance(j, slice)) and rows.ndim == 1 and cols.ndim == 1
        return np.broadcast_arrays(rows[:, None] if crossed else rows, cols)

    def __getitem__(self, key: Any) -> Any:
        i, j = index_pair(key)
        if is_index(i) and is_index(j):
            return self._get(positions(i, self.shape[0]), positions(j, self.shape[1]))
        if isinstance(i, slice) or isinstance(j, slice) or np.ndim(i) != 2:
            return super().__getitem__(key)
        # A small block, such as an element's in an assembly, must not cost a pass over the whole matrix.
        rows, cols = self._places(i, j)
        block = np.empty(rows.shape, self._dtype)
        for index in np.ndindex(rows.shape):
            block[index] = self._get(rows[index], cols[index])
        return self._like(triplets.from_dense(block), block.shape)

    def __setitem__(self, key: Any, value: Any) -> None:
        (i, j), is_zero = index_pair(key), is_static(value) and np.isscalar(value) and value == 0
        if is_index(i) and is_index(j) and np.isscalar(value):
            self._set(positions(i, self.shape[0]), positions(j, self.shape[1]), value, is_zero)
            return
        (rows, cols), values = self._places(i, j), as_dense(value)
        values = values.reshape(rows.shape) if values.ndim > rows.ndim else np.broadcast_to(values, rows.shape)
        for index in np.ndindex(rows.shape):
            self._set(rows[index], cols[index], values[index], is_zero)

    def setdiag(self, values: Any, k: Any = 0) -> None:
        i, j = max(-k, 0), max(k, 0)
        length = min(self.shape[0] - i, self.shape[1] - j)
        if k != 0 and length <= 0:
            raise ValueError("k exceeds array dimensions")
        steps = np.arange(min(length, len(values)) if np.ndim(values) else length)
        self[steps + i, steps + j] = np.asarray(values)[: len(steps)] if np.ndim(values) else values

    def _become(self, other: Any) -> Any:
        data, row, col = other._entries() if isinstance(other, SparseMatrix) else triplets.from_dense(np.asarray(other))
        self._fill((data.astype(self._dtype), row, col))
        return self

    def __iadd__(self, other: Any) -> Any:
        return self._become(self + other) if static(self._format) == "lil" else self + other

    def __isub__(self, other: Any) -> Any:
        return self.__iadd__(-other)

    def __imul__(self, other: Any) -> Any:
        return self._become(self * other) if np.isscalar(other) else self * other


@method_of(SparseMatrix, "_table")
def _table(matrix: Any, format: Any) -> Any:
    return SparseTable(matrix._entries(), matrix.shape, format, matrix._is_matrix, matrix._padded)

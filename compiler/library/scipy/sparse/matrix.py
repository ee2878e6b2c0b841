"""The one class that stands for SciPy's sparse matrices and arrays in every format."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from adjoin.compiler.library.base.common import axis_index, only
from adjoin.compiler.library.base.core import (
    Index,
    at,
    build,
    is_static,
    maybe_shared,
    refuse,
    same_extent,
    static,
    stretched,
)
from adjoin.compiler.library.base.standins import Model, NumPyMatrix
from adjoin.compiler.library.scipy.sparse import triplets
from adjoin.compiler.library.scipy.sparse.triplets import gathered
from adjoin.runtime.errors import AdjoinError

OPEN_FORMATS = "coo", "csr", "csc"  # their arrays can be read
FORMATS = (*OPEN_FORMATS, "dia", "bsr", "lil", "dok")
MISMATCH, UNEQUAL = "dimension mismatch", "inconsistent shapes"
SHARED = "SciPy may give these sparse matrices and arrays the same memory"


def as_dense(value: Any) -> Any:
    return value.toarray() if isinstance(value, SparseMatrix) else np.asarray(value)


def _is_scalar(value: Any) -> Any:
    return not isinstance(value, Model) and np.ndim(value) == 0


def is_index(value: Any) -> Any:
    return isinstance(value, (int, np.integer))


def index_pair(key: Any) -> Any:
    if isinstance(key, tuple) and len(key) != 2:
        refuse("a sparse matrix takes one index or two")
    return key if isinstance(key, tuple) else (key, slice(None))


def positions(index: Any, extent: Any) -> Any:
    """The rows or columns that an index names, in range and not negative."""
    if not is_index(index):
        return np.arange(extent)[index]
    if not -extent <= index < extent:
        raise IndexError("index out of range")
    return int(index) + extent * int(index < 0)


class SparseMatrix(Model):
    """`_format` is SciPy's, or "" if that is not known. If `_exact`, the entries are those that SciPy would store.

    If `_padded`, the zeros of a dense array are among them, for the sake of their derivatives. CSR and CSC have
    `_starts`, which is `indptr`. It points into the permutation `_order`, unless the entries are in that order.
    """

    ndim = 2

    def __init__(
        self, entries: Any, shape: Index, format: Any, is_matrix: Any, exact: Any = False, padded: Any = False
    ) -> None:
        self._data, self._row, self._col = entries
        self.shape, self._format, self._is_matrix, self._exact, self._padded = shape, format, is_matrix, exact, padded
        self._order: Any = None
        self._starts: Any = None
        if is_static(format) and format in ("csr", "csc"):
            lines, count = (self._row, shape[0]) if format == "csr" else (self._col, shape[1])
            if is_static(exact) and exact:
                self._starts = triplets.pointers(lines, count)
            else:
                self._order, self._starts = triplets.grouped(lines, count)

    def _real_class(self) -> Any:
        return getattr(sp, self.format + ("_matrix" if static(self._is_matrix) else "_array"))

    def _entries(self) -> tuple[Any, Any, Any]:
        return self._data, self._row, self._col

    def _like(self, entries: Any, shape: Index, exact: Any = False) -> Any:
        """Another matrix of this class and format."""
        return SparseMatrix(entries, shape, self._format, self._is_matrix, exact, self._padded)

    def _with(self, data: Any) -> Any:
        return self._like((data, self._row, self._col), self.shape, self._exact)

    def _mapped(self, function: Any) -> Any:
        data, row, col = triplets.merged(*self._entries(), self.shape)
        return self._like((function(data), row, col), self.shape)

    def _result(self, other: Any, entries: Any, shape: Index) -> Any:
        """Of an operation on two sparse matrices."""
        format = self._format if self._format == "csr" or self._format == "csc" else ""
        return SparseMatrix(entries, shape, format, self._is_matrix, False, self._padded or other._padded)

    def _factors(self, data: Any, factors: Any) -> Any:
        """What to multiply some of the data by. A zero that SciPy does not store meets no NaN and no infinity."""
        return np.where((data == 0) & ~np.isfinite(factors), 0, factors) if self._padded else factors

    def _dense(self, array: Any) -> Any:
        return NumPyMatrix(array) if static(self._is_matrix) else array

    # What is stored

    def _need(self, *formats: str) -> None:
        if not self._exact:
            reason = "adjoin does not store the same entries of this sparse matrix as SciPy does"
            refuse(reason, "Keep the arrays that it was made from, or use its methods.")
        if self._format not in formats:
            raise AttributeError("a sparse matrix of this format has no such attribute")

    @property
    def format(self) -> Any:
        if self._format == "":
            refuse("the format of this sparse matrix is not known", "Convert it first, as with .tocsr().")
        return static(self._format)

    @property
    def dtype(self) -> Any:
        return self._data.dtype

    @property
    def data(self) -> Any:
        self._need(*OPEN_FORMATS)
        return self._data

    @data.setter
    def data(self, values: Any) -> None:
        self._need(*OPEN_FORMATS)
        if values.ndim != 1 or len(values) != len(self._row):
            raise ValueError("the data and the indices must have the same length")
        self._data = values

    @property
    def nnz(self) -> Any:
        return len(self.data)

    @property
    def row(self) -> Any:
        self._need("coo")
        return maybe_shared(self._row.copy(), self._row, SHARED)

    @property
    def col(self) -> Any:
        return self.T.row

    @property
    def indices(self) -> Any:
        self._need("csr", "csc")
        minor = self._col if self.format == "csr" else self._row
        return maybe_shared(minor.copy(), minor, SHARED)

    @property
    def indptr(self) -> Any:
        self._need("csr", "csc")
        lines, count = (self._row, self.shape[0]) if self.format == "csr" else (self._col, self.shape[1])
        starts = triplets.pointers(lines, count) if self._starts is None else self._starts
        return maybe_shared(starts.astype(lines.dtype), lines, SHARED)

    # Conversions

    def copy(self) -> Any:
        return self._with(self._data.copy())

    def astype(self, dtype: Any) -> Any:
        return self.copy() if np.dtype(dtype) == self.dtype else self._mapped(lambda data: data.astype(dtype))

    def asformat(self, format: Any, copy: Any = False) -> Any:
        if format is None or format == self._format:
            return self.copy() if static(copy) else self
        only("format", format, *FORMATS)
        if format in ("lil", "dok"):
            return self._table(format)  # type: ignore[attr-defined]
        if self._exact and format in ("csr", "csc"):
            rows = self if format == "csr" else self.T
            data, major, minor = rows._compressed()
            entries = (data, major, minor) if format == "csr" else (data, minor, major)
            return SparseMatrix(entries, self.shape, format, self._is_matrix, True)
        data = self._data.copy()
        if not static(copy) and (self._format == "" or format == "coo"):
            data = maybe_shared(data, self._data, SHARED)
        exact = self._exact and format == "coo"
        return SparseMatrix((data, self._row, self._col), self.shape, format, self._is_matrix, exact, self._padded)

    def _compressed(self) -> Any:
        """The entries in the order of CSR. SciPy adds duplicates up only when they come from COO."""
        if self._format == "coo":
            return triplets.merged(*self._entries(), self.shape)
        order = triplets.ordering(self._row, self._col, self.shape)
        return gathered(self._data, order), gathered(self._row, order), gathered(self._col, order)

    def tocsr(self, copy: Any = False) -> Any:
        return self.asformat("csr", copy)

    def tocsc(self, copy: Any = False) -> Any:
        return self.asformat("csc", copy)

    def tocoo(self, copy: Any = None) -> Any:
        return self.asformat("coo", (self._format == "csr" or self._format == "csc") if copy is None else copy)

    def tolil(self, copy: Any = False) -> Any:
        if self._format == "lil" and not static(copy):
            refuse("a lil matrix from outside the function cannot be changed", "Pass copy=True.")
        return self._table("lil")  # type: ignore[attr-defined]

    def toarray(self) -> Any:
        if self._format == "csc":
            return triplets.to_dense(self._data, self._col, self._row, self.shape[::-1]).T
        return triplets.to_dense(*self._entries(), self.shape)

    def todense(self) -> Any:
        return self._dense(self.toarray())

    def transpose(self) -> Any:
        format, data = self._format, self._data
        if format not in OPEN_FORMATS:
            data = maybe_shared(data.copy(), data, SHARED)
        format = "csc" if format == "csr" else "csr" if format == "csc" else format
        entries = data, self._col, self._row
        return SparseMatrix(entries, self.shape[::-1], format, self._is_matrix, self._exact, self._padded)

    @property
    def T(self) -> Any:
        return self.transpose()

    def conj(self) -> Any:
        return self._with(np.conj(self._data))

    conjugate = conj

    # Reductions

    def diagonal(self, k: Any = 0) -> Any:
        (data, row, col), (m, n) = self._entries(), self.shape
        on = np.flatnonzero(col - row == k)
        return triplets.summed(data[on], np.minimum(row[on], col[on]), max(min(m + min(k, 0), n - max(k, 0)), 0))

    def trace(self, offset: Any = 0) -> Any:
        return self.diagonal(offset).sum()

    def sum(self, axis: Any = None) -> Any:
        if axis is None:
            return self._data.sum()
        kept = 1 - axis_index(axis, 2)
        data = self._data.astype(np.int64) if self.dtype.kind in "iu" else self._data
        total = triplets.summed(data, (self._row, self._col)[kept], self.shape[kept])
        return NumPyMatrix(total[None] if kept else total[:, None]) if static(self._is_matrix) else total

    def mean(self, axis: Any = None) -> Any:
        count = self.shape[0] * self.shape[1] if axis is None else self.shape[axis_index(axis, 2)]
        return (self / count).sum(axis)

    # Arithmetic

    def __neg__(self) -> Any:
        return self._with(-self._data)

    def __abs__(self) -> Any:
        return self._mapped(np.abs)

    def power(self, n: Any) -> Any:
        if not _is_scalar(n) or n == 0:
            raise NotImplementedError("the power must be a scalar, and not zero")
        if n < 0:
            raise AdjoinError("a negative power of a sparse matrix depends on which zeros are stored")
        return self._mapped(lambda data: data**n)

    def __pow__(self, n: Any) -> Any:
        if static(self._is_matrix):
            refuse("powers of a sparse matrix are not supported", "Write the products with @.")
        return self.power(n)

    def _same_shape(self, other: Any) -> Index:
        return same_extent(self.shape[0], other.shape[0], UNEQUAL), same_extent(self.shape[1], other.shape[1], UNEQUAL)

    def __add__(self, other: Any) -> Any:
        if _is_scalar(other):
            if other != 0:
                raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
            return self.copy()
        if not isinstance(other, SparseMatrix):
            total = self.toarray() + stretched(np.asarray(other), self.shape)
            return NumPyMatrix(total) if isinstance(other, NumPyMatrix) else self._dense(total)
        shape = self._same_shape(other)
        data, row, col = [np.concatenate(pair) for pair in zip(self._entries(), other._entries())]
        return self._result(other, triplets.merged(data, row, col, shape), shape)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def multiply(self, other: Any) -> Any:
        data, row, col = self._entries()
        if _is_scalar(other):
            return self._with(data * self._factors(data, other))
        if isinstance(other, SparseMatrix):
            if self.shape != other.shape:
                raise AdjoinError("two sparse matrices can be multiplied by element only if they have one shape")
            factors = triplets.looked_up(*other._entries(), self.shape, row, col)
            return self._result(other, (data * factors, row, col), self.shape)
        other = np.atleast_2d(np.asarray(other))
        if np.broadcast_shapes(other.shape, self.shape) != self.shape:
            raise AdjoinError("a sparse matrix cannot be broadcast to a larger shape")
        wide = stretched(other, self.shape)
        factors = build(row.shape, lambda k: at(wide, (at(row, k), at(col, k))))
        entries = data * self._factors(data, factors), row, col
        return SparseMatrix(entries, self.shape, "", self._is_matrix, False, self._padded)

    def __mul__(self, other: Any) -> Any:
        return self.multiply(other) if _is_scalar(other) or not static(self._is_matrix) else self @ other

    def __rmul__(self, other: Any) -> Any:
        return self.multiply(other) if _is_scalar(other) or not static(self._is_matrix) else self.__rmatmul__(other)

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, Model):
            refuse("a sparse matrix can be divided only by a number or an array")
        if _is_scalar(other) and self.dtype == np.float32:
            return self._with(self._data.astype(np.float64) * (1.0 / other))
        return self.multiply(1.0 / other)

    def __imul__(self, other: Any) -> Any:
        if not _is_scalar(other):
            return self * other
        self._data *= other
        return self

    def __itruediv__(self, other: Any) -> Any:
        return self.__imul__(1.0 / other) if _is_scalar(other) else self / other

    def __matmul__(self, other: Any) -> Any:
        data, row, col = self._entries()
        if isinstance(other, SparseMatrix):
            (right, inner, outer), shape = other._entries(), (self.shape[0], other.shape[1])
            i, j = triplets.matches(col, inner, same_extent(self.shape[1], other.shape[0], MISMATCH))
            left, right = gathered(data, i), gathered(right, j)
            products = other._factors(right, left) * self._factors(left, right)
            return self._result(other, triplets.merged(products, gathered(row, i), gathered(outer, j), shape), shape)
        if isinstance(other, NumPyMatrix):
            refuse("a product with an np.matrix is not supported", "Convert it with np.asarray.")
        x = np.asarray(other)
        if x.ndim not in (1, 2):
            refuse("a sparse matrix can be multiplied with @ only by a vector or a matrix")
        same_extent(self.shape[1], len(x), MISMATCH)
        if self._padded and not np.all(np.isfinite(x)):
            is_finite = np.isfinite(x) if x.ndim == 1 else np.all(np.isfinite(x), axis=1)
            kept = np.flatnonzero((data != 0) | gathered(is_finite, col))
            data, row, col = gathered(data, kept), gathered(row, kept), gathered(col, kept)
        return triplets.times(data, row, col, self.shape[0], x)

    def __rmatmul__(self, other: Any) -> Any:
        return (self.T @ (other if isinstance(other, Model) else np.asarray(other).T)).T

    def dot(self, other: Any) -> Any:
        return self * other if _is_scalar(other) else self @ other

    # Indexing

    def _taken(self, index: Any, axis: int) -> Any:
        if isinstance(index, slice) and index.start is None and index.stop is None and index.step is None:
            return self
        (data, row, col), (m, n) = self._entries(), self.shape
        wanted = np.ravel(positions(index, self.shape[axis]))
        new, old = triplets.matches(wanted, (row, col)[axis], self.shape[axis])
        entries = (gathered(data, old), *((gathered(row, old), new) if axis else (new, gathered(col, old))))
        shape = (m, len(wanted)) if axis else (len(wanted), n)
        return SparseMatrix(entries, shape, "", self._is_matrix, False, self._padded)

    def _element(self, i: Any, j: Any) -> Any:
        first, last, line = 0, len(self._row), i if self._format == "csr" else j
        if self._starts is not None:
            first, last = int(at(self._starts, (line,))), int(at(self._starts, (line + 1,)))
        (data, row, col), total = self._entries(), self.dtype.type(0)
        for position in range(first, last):
            k = position if self._order is None else int(at(self._order, (position,)))
            if at(row, (k,)) == i and at(col, (k,)) == j:
                total = total + at(data, (k,))
        return total

    def __getitem__(self, key: Any) -> Any:
        (i, j), (m, n) = index_pair(key), self.shape
        if is_index(i) and is_index(j):
            return self._element(positions(i, m), positions(j, n))
        if (is_index(i) or is_index(j)) and not static(self._is_matrix):
            refuse("sparse arrays with one axis are not supported", "Keep both axes, as in A[[i], :].")
        ranks: Index = tuple([0 if isinstance(each, slice) else np.ndim(each) for each in (i, j)])
        if ranks == (1, 1) and self.format in ("csr", "csc"):
            rows, cols = np.broadcast_arrays(positions(i, m), positions(j, n))
            found = triplets.looked_up(*self._entries(), self.shape, rows, cols)
            return NumPyMatrix(found[None]) if static(self._is_matrix) else found
        if ranks not in ((0, 0), (0, 1), (1, 0), (2, 1), (2, 2)):
            refuse("this index of a sparse matrix is not supported", "Use slices, vectors or np.ix_.")
        if 2 in ranks and (np.shape(i)[1] != 1 or np.size(j) != np.shape(j)[-1]):
            raise AdjoinError("two matrices can index a sparse matrix only as a column and a row, as from np.ix_")
        part = self._taken(i, 0)._taken(j, 1)
        return self._like((part._data.copy(), part._row, part._col), part.shape)

    def __setitem__(self, key: Any, value: Any) -> None:
        refuse("only a lil or dok matrix that the function made can be assigned to", "Convert it with .tolil().")

"""The constructors of `scipy.sparse`, and its functions that put matrices together."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from adjoin.compiler.library.base.common import as_shape
from adjoin.compiler.library.base.core import Index, is_sized, maybe_shared, refuse, same_extent, static
from adjoin.compiler.library.base.matrices import inexact
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.scipy.sparse import triplets
from adjoin.compiler.library.scipy.sparse.matrix import OPEN_FORMATS, SHARED, SparseMatrix, is_index

LENGTHS = "all index and data arrays must have the same length"
BLOCKS = "blocks have incompatible dimensions"


def _numbers(values: Any, dtype: Any = None) -> Any:
    values = np.asarray(values, dtype)
    if values.dtype.kind == "b":
        refuse("sparse matrices of booleans are not supported", "Pass a dtype.")
    return values


def _shape(shape: Any) -> Any:
    if len(shape) != 2:
        refuse("only sparse matrices with two axes are supported")
    return as_shape((int(shape[0]), int(shape[1])))


def as_sparse(a: Any, is_matrix: Any = True, dtype: Any = None) -> Any:
    if isinstance(a, SparseMatrix):
        return a
    a = _numbers(a, dtype)
    a = np.atleast_2d(a) if is_matrix else a
    shape = _shape(a.shape)
    return SparseMatrix(triplets.from_dense(a), shape, "coo", is_matrix, False, a.dtype.kind in "fc")


def _coordinates(given: Any, extent: Any, shared: Any) -> Any:
    """A checked copy of some indices, and the extent of their axis."""
    given = np.asarray(given)
    if given.ndim != 1:
        raise ValueError("index arrays must be 1-D")
    index = given.astype(np.int64)
    if extent is None and len(index) == 0:
        raise ValueError("cannot infer dimensions from zero sized index arrays")
    largest = int(np.max(index, initial=-1))
    if np.any(index < 0) or extent is not None and largest >= extent:
        raise ValueError("an index is negative, or exceeds the matrix dimension")
    return maybe_shared(index, given, SHARED) if shared else index, largest + 1 if extent is None else extent


def _from_triplets(data: Any, row: Any, col: Any, shape: Any, shared: Any) -> Any:
    (row, m), (col, n) = _coordinates(row, shape[0], shared), _coordinates(col, shape[1], shared)
    same_extent(len(data), same_extent(len(row), len(col), LENGTHS), LENGTHS)
    return (data, row, col), (m, n)


def _from_rows(data: Any, indices: Any, indptr: Any, shape: Any, shared: Any) -> Any:
    indptr, (col, n) = np.asarray(indptr), _coordinates(indices, shape[1], shared)
    m, counts = max(len(indptr) - 1, 0) if shape[0] is None else shape[0], np.diff(indptr)
    if len(indptr) != m + 1 or indptr[0] != 0 or np.any(counts < 0):
        raise ValueError("the index pointer must start with 0, never fall, and have an end for each row or column")
    row = np.repeat(np.arange(m), counts)
    if len(row) > same_extent(len(data), len(col), LENGTHS):
        raise ValueError("Last value of index pointer should be less than the size of index and data arrays")
    return (data[: len(row)], maybe_shared(row, indptr, SHARED) if shared else row, col[: len(row)]), (m, n)


def _from_arrays(arrays: Any, shape: Any, dtype: Any, copy: Any, format: str, is_matrix: bool) -> Any:
    data, shape = _numbers(arrays[0], dtype), (None, None) if shape is None else _shape(shape)
    if format == "dia":
        return _from_bands(data, arrays[1], shape, is_matrix)
    if data.ndim != 1 or format not in OPEN_FORMATS:
        raise ValueError("invalid input format")
    data = data.copy() if copy else data
    if len(arrays) == 2:
        row, col = arrays[1]
        entries, shape = _from_triplets(data, row, col, shape, format == "coo" and not copy)
        return SparseMatrix(entries, shape, "coo", is_matrix, True).asformat(format)
    if format == "coo":
        raise TypeError("invalid input format")
    entries, shape = _from_rows(data, arrays[1], arrays[2], shape if format == "csr" else shape[::-1], not copy)
    rows = SparseMatrix(entries, shape, "csr", is_matrix, True)
    return rows if format == "csr" else rows.T


def _from_bands(data: Any, offsets: Any, shape: Any, is_matrix: Any) -> Any:
    """`data[k, j]` is in column j of diagonal `offsets[k]`."""
    if shape[0] is None:
        raise ValueError("expected a shape argument")
    data, offsets = np.atleast_2d(data), np.atleast_1d(np.asarray(offsets, np.int64))
    same_extent(len(data), len(offsets), "the number of diagonals does not match the number of offsets")
    _check_offsets(offsets)
    rows = np.arange(min(data.shape[1], shape[1])) - offsets[:, None]
    band, col = np.nonzero((rows >= 0) & (rows < shape[0]))
    return SparseMatrix(
        (maybe_shared(data[band, col], data, SHARED), rows[band, col], col), shape, "dia", is_matrix, False
    )


def _check_offsets(offsets: Any) -> None:
    if np.sum(offsets[:, None] == offsets) > len(offsets):
        raise ValueError("offset array contains duplicates")


def _constructor(format: str, is_matrix: bool) -> Any:
    def construct(arg1: Any, shape: Any = None, dtype: Any = None, copy: Any = False) -> Any:
        if isinstance(arg1, tuple) and not is_index(arg1[0]):
            return _from_arrays(arg1, shape, dtype, static(copy), format, is_matrix)
        if isinstance(arg1, tuple):
            entries = _numbers(np.zeros(0, dtype or np.float64)), np.zeros(0, np.int64), np.zeros(0, np.int64)
            return SparseMatrix(entries, _shape(arg1), "coo", is_matrix, True).asformat(format)
        a = as_sparse(arg1, is_matrix, dtype)
        if shape is not None and _shape(shape) != a.shape:
            raise ValueError("inconsistent shapes")
        a = a if dtype is None or np.dtype(dtype) == a.dtype else a.astype(dtype)
        if format in ("lil", "dok") and a._format == format and not static(copy):
            refuse("this sparse matrix may share its entries with the one that it is made from", "Pass copy=True.")
        known = a._format if format in OPEN_FORMATS or format == "dia" else "coo"
        return SparseMatrix(a._entries(), a.shape, known, is_matrix, a._exact, a._padded).asformat(format, copy)

    return construct


for _format in (*OPEN_FORMATS, "dia", "lil", "dok"):
    implements(getattr(sp, f"{_format}_matrix"))(_constructor(_format, True))
    implements(getattr(sp, f"{_format}_array"))(_constructor(_format, False))


@implements(sp.issparse)
def issparse(x: Any) -> Any:
    return isinstance(x, SparseMatrix)


@implements(sp.isspmatrix)
def isspmatrix(x: Any) -> Any:
    return isinstance(x, SparseMatrix) and x._is_matrix


def _joined(parts: Any, dtype: Any = None) -> Any:
    data, row, col = [np.concatenate([part[k] for part in parts]) for k in (0, 1, 2)]
    return _numbers(data, dtype), row, col


def _band(values: Any, offset: Any, shape: Index) -> Any:
    length = min(shape[0] + min(offset, 0), shape[1] - max(offset, 0))
    if length < 0:
        raise ValueError("an offset is out of bounds")
    steps = np.arange(length)
    return np.broadcast_to(values[:length], steps.shape), steps + max(-offset, 0), steps + max(offset, 0)


def _diags(diagonals: Any, offsets: Any, shape: Any, format: Any, dtype: Any, is_matrix: bool) -> Any:
    if np.ndim(offsets) == 0:
        diagonals, offsets = (diagonals,), (offsets,)
    if len(diagonals) != len(offsets) or np.ndim(diagonals[0]) > 1:
        raise ValueError("Different number of diagonals and offsets.")
    _check_offsets(np.asarray(offsets))
    size = np.size(diagonals[0]) + abs(int(offsets[0]))
    shape = (size, size) if shape is None else _shape(shape)
    data, row, col = _joined(
        [_band(np.atleast_1d(each), int(offsets[k]), shape) for k, each in enumerate(diagonals)],
        None if dtype is ... else dtype,
    )
    return SparseMatrix((inexact(data) if dtype is ... else data, row, col), shape, "dia", is_matrix).asformat(format)


@implements(sp.diags)
def diags(diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = ...) -> Any:
    return _diags(diagonals, offsets, shape, format, dtype, True)


@implements(sp.diags_array)
def diags_array(diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = ...) -> Any:
    return _diags(diagonals, offsets, shape, format, dtype, False)


@implements(sp.spdiags)
def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    data = _numbers(data)
    shape = (data.shape[-1], data.shape[-1]) if m is None else m if n is None else (m, n)
    return _from_bands(data, diags, _shape(shape), True).asformat(format)


def _eye(m: Any, n: Any, k: Any, dtype: Any, format: Any, is_matrix: bool) -> Any:
    shape = _shape((m, m if n is None else n))
    steps = np.arange(min(shape[0] + min(k, 0), shape[1] - max(k, 0)))
    entries = _numbers(np.ones(len(steps), dtype)), steps + max(-k, 0), steps + max(k, 0)
    return SparseMatrix(entries, shape, "dia", is_matrix).asformat(format)


@implements(sp.eye)
def eye(m: Any, n: Any = None, k: Any = 0, dtype: Any = float, format: Any = None) -> Any:
    return _eye(m, n, k, dtype, format, True)


@implements(sp.eye_array)
def eye_array(m: Any, n: Any = None, *, k: Any = 0, dtype: Any = float, format: Any = None) -> Any:
    return _eye(m, n, k, dtype, format, False)


@implements(sp.identity)
def identity(n: Any, dtype: Any = "d", format: Any = None) -> Any:
    return _eye(n, n, 0, dtype, format, True)


def _combined(entries: Any, shape: Index, parts: Any, format: Any) -> Any:
    """One sparse array among the parts makes the whole an array."""
    is_matrix, padded = True, False
    for part in parts:
        is_matrix, padded = is_matrix and part._is_matrix, padded or part._padded
    return SparseMatrix(entries, shape, "", is_matrix, False, padded).asformat(format, True)


@implements(sp.kron)
def kron(A: Any, B: Any, format: Any = None) -> Any:
    a, b = as_sparse(A), as_sparse(B)
    data = (a._data[:, None] * b._data).ravel()
    row = (a._row.astype(np.int64)[:, None] * b.shape[0] + b._row).ravel()
    col = (a._col.astype(np.int64)[:, None] * b.shape[1] + b._col).ravel()
    return _combined((data, row, col), (a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]), (a, b), format)


@implements(sp.kronsum)
def kronsum(A: Any, B: Any, format: Any = None) -> Any:
    a, b = as_sparse(A), as_sparse(B)
    if a.shape[0] != a.shape[1] or b.shape[0] != b.shape[1]:
        raise ValueError("A and B must be square")
    dtype = np.result_type(a.dtype, b.dtype)
    total = kron(identity(b.shape[0], dtype), a) + kron(b, identity(a.shape[0], dtype))
    return _combined(total._entries(), total.shape, (a, b), format)


def _starts(lines: Any, axis: int) -> Any:
    """Where each row or column of blocks starts, and where the last ends."""
    starts = (0,)
    for line in lines:
        extents = [block.shape[axis] for block in line if block is not None]
        for extent in extents[1:]:
            same_extent(extents[0], extent, BLOCKS)
        starts += (starts[-1] + (extents[0] if extents else 0),)  # type: ignore[assignment]
    return starts


def _sized(blocks: Any) -> Any:
    if not is_sized(blocks):
        refuse("the number of blocks must be known before the code runs", "Build the matrix from triplets.")
    return tuple(blocks)


@implements(sp.bmat)
def bmat(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    rows = tuple([tuple([None if x is None else as_sparse(x) for x in _sized(row)]) for row in _sized(blocks)])
    tops, lefts = _starts(rows, 0), _starts(tuple(zip(*rows, strict=True)), 1)
    placed = [(x, tops[i], lefts[j]) for i, row in enumerate(rows) for j, x in enumerate(row) if x is not None]
    parts = [(x._data, x._row + np.int64(top), x._col + np.int64(left)) for x, top, left in placed]
    return _combined(_joined(parts, dtype), (tops[-1], lefts[-1]), [each[0] for each in placed], format)


@implements(sp.block_array)
def block_array(blocks: Any, *, format: Any = None, dtype: Any = None) -> Any:
    whole = bmat(blocks, None, dtype)
    return SparseMatrix(whole._entries(), whole.shape, "", False, False, whole._padded).asformat(format, True)


@implements(sp.hstack)
def hstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return bmat((blocks,), format, dtype)


@implements(sp.vstack)
def vstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return bmat([(block,) for block in _sized(blocks)], format, dtype)


@implements(sp.block_diag)
def block_diag(mats: Any, format: Any = None, dtype: Any = None) -> Any:
    mats = _sized(mats)
    return bmat([[x if i == j else None for j, _ in enumerate(mats)] for i, x in enumerate(mats)], format, dtype)


def _triangle(a: Any, keep: Any, format: Any) -> Any:
    data, row, col = a._entries()
    kept = np.flatnonzero(keep(col - row))
    entries = data[kept], row[kept], col[kept]
    return SparseMatrix(entries, a.shape, "coo", a._is_matrix, False, a._padded).asformat(format)


@implements(sp.tril)
def tril(A: Any, k: Any = 0, format: Any = None) -> Any:
    return _triangle(as_sparse(A), lambda offsets: offsets <= k, format)


@implements(sp.triu)
def triu(A: Any, k: Any = 0, format: Any = None) -> Any:
    return _triangle(as_sparse(A), lambda offsets: offsets >= k, format)

"""The C++ and Cython beneath sparse matrices. SciPy's own Python is read."""

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import _csparsetools, _sparsetools

from adjoin.compiler.record import trees
from adjoin.compiler.record.equations import followed
from adjoin.compiler.record.python.calls import lookup
from adjoin.compiler.record.registry import harmless, stands_in, unread
from adjoin.compiler.record.state import ACTIVE, plain
from adjoin.compiler.record.tape.edges import changes

KERNELS = vars(_sparsetools) | vars(_csparsetools)


def kernels(names: str) -> list[Any]:
    """Those that this version of SciPy has."""
    return [KERNELS[name] for name in names.split() if name in KERNELS]


harmless(*kernels("lil_get1 lil_fancy_get lil_get_lengths lil_get_row_ranges"))
harmless(*kernels(" ".join(f"{x}_{name}_{x}" for x in ("csr", "bsr") for name in ("ne", "lt", "le", "gt", "ge"))))


@unread
def is_stored(values: Any, noise: Any = 0.0) -> Any:
    """SciPy drops zeros. One that a small move of the inputs would alter has a derivative, and has to stay."""
    tape, stored = ACTIVE.tape, values != 0
    if np.all(stored) or (node := tape.node(values)) is None:
        return stored
    return stored | ~(np.abs(plain(changes, tape, tape.inputs, [node]).get(node, 0.0)) <= noise)


@unread
def rows_of(indptr: Any) -> Any:
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


@unread
def _serials(data: Any) -> Any:
    return np.arange(1.0, data.size + 1).reshape(data.shape)


def _picked(data: Any, serials: Any) -> Any:
    return np.concatenate([np.zeros(1, data.dtype), data.ravel()])[serials.astype(np.intp)]


def _mover(kernel: Any, source: int) -> None:
    """It copies the argument at `source` to its last, and is given serial numbers instead."""

    @stands_in(kernel)
    def move(*args: Any) -> None:
        given, serials = list(args), _serials(args[source])
        given[source] = serials
        given[-1] = serials if source == -1 else np.zeros(args[-1].shape)
        plain(kernel, *given)
        args[-1][...] = _picked(args[source], given[-1])


for _source, _names in {
    -1: "csr_sort_indices bsr_sort_indices",
    -3: "csr_row_index csr_row_slice csr_column_index2",
    -4: "csr_tocsc coo_tocsr csr_hstack bsr_transpose bsr_tocsr",
}.items():
    for _kernel in kernels(_names):
        _mover(_kernel, _source)


@stands_in(*kernels("get_csr_submatrix"))
def _submatrix(m: int, n: int, indptr: Any, indices: Any, data: Any, *bounds: int) -> Any:
    *structure, serials = plain(_sparsetools.get_csr_submatrix, m, n, indptr, indices, _serials(data), *bounds)
    return *structure, _picked(data, serials)


@stands_in(*kernels("dia_tocsr"))
def _dia_tocsr(m: int, n: int, count: int, length: int, offsets: Any, data: Any, order: Any, out: Any, *to: Any) -> Any:
    serials = np.zeros(out.shape)
    nnz = plain(_sparsetools.dia_tocsr, m, n, count, length, offsets, _serials(data), order, serials, *to)
    return _compress(to[1], to[0], out, _picked(data, serials[:nnz]))


def _compress(indptr: Any, indices: Any, data: Any, values: Any, noise: Any = 0.0) -> int:
    """Stores the values of a structure without their zeros."""
    kept = np.flatnonzero(is_stored(values, noise))
    indices[: len(kept)], data[: len(kept)] = indices[kept], values[kept]
    indptr[:] = np.searchsorted(kept, indptr)
    return len(kept)


@stands_in(*kernels("csr_eliminate_zeros"))
def _eliminate_zeros(m: int, n: int, indptr: Any, indices: Any, data: Any) -> None:
    _compress(indptr, indices, data, data[: indptr[-1]])


@unread
def _keys(n: int, indptr: Any, indices: Any) -> Any:
    return rows_of(indptr) * n + indices[: indptr[-1]]


def _sums(wanted: Any, keys: Any, data: Any) -> Any:
    """For each wanted key, the sum of the data that have it."""
    unique, places = np.unique(np.concatenate([keys, wanted]), return_inverse=True)
    totals = np.zeros(len(unique), data.dtype)
    np.add.at(totals, places[: len(keys)], data[: len(keys)])
    return totals[places[len(keys) :]]


@stands_in(*kernels("csr_sum_duplicates"))
def _sum_duplicates(m: int, n: int, indptr: Any, indices: Any, data: Any) -> None:
    keys = _keys(n, indptr, indices)
    plain(_sparsetools.csr_sum_duplicates, m, n, indptr, indices, np.ones(len(data)))
    data[: indptr[-1]] = _sums(_keys(n, indptr, indices), keys, data)


@stands_in(*kernels("csr_sample_values"))
def _sample(m: int, n: int, indptr: Any, indices: Any, data: Any, count: int, i: Any, j: Any, out: Any) -> None:
    out[:] = _sums(i.astype(np.intp) % m * n + j % n, _keys(n, indptr, indices), data)


@stands_in(*kernels("csr_diagonal"))
def _diagonal(k: int, m: int, n: int, indptr: Any, indices: Any, data: Any, out: Any) -> None:
    out[:] = _sums(np.arange(len(out)) * (n + 1) + max(k, -k * n), _keys(n, indptr, indices), data)


@stands_in(*kernels("csr_tobsr"))
def _tobsr(m: int, n: int, r: int, c: int, indptr: Any, indices: Any, data: Any, *to: Any) -> None:
    plain(_sparsetools.csr_tobsr, m, n, r, c, indptr, indices, np.ones(len(data)), *to[:2], np.zeros(len(to[2])))
    wanted = (rows_of(to[0]) * r * n + to[1] * c)[:, None, None] + np.arange(r)[:, None] * n + np.arange(c)
    to[2][:] = _sums(wanted.ravel(), _keys(n, indptr, indices), data)


def _structure(kernel: Any, m: int, n: int, args: Any) -> Any:
    """The keys of a binary operation's result, in SciPy's order, if nothing cancels."""
    plain(kernel, m, n, *[np.ones(len(x)) if k % 3 == 2 else x for k, x in enumerate(args)])
    return _keys(n, *args[6:8])


def _binary(name: str, operation: Callable[..., Any]) -> None:
    @stands_in(*kernels(f"csr_{name}_csr"))
    def combine(m: int, n: int, *args: Any) -> None:
        wanted = _structure(_sparsetools.csr_plus_csr, m, n, args)
        a, b = _sums(wanted, _keys(n, *args[:2]), args[2]), _sums(wanted, _keys(n, *args[3:5]), args[5])
        with np.errstate(all="ignore"):
            _compress(args[6], args[7], args[8], operation(a, b), 1e-14 * plain(np.minimum, *plain(np.abs, [a, b])))


for _name, _operation in {"plus": np.add, "minus": np.subtract, "elmul": np.multiply, "eldiv": np.divide}.items():
    _binary(_name, _operation)
_binary("maximum", np.maximum)
_binary("minimum", np.minimum)


@stands_in(*kernels("csr_matmat"))
def _matmat(m: int, n: int, *args: Any) -> None:
    wanted, inner = _structure(_sparsetools.csr_matmat, m, n, args), args[1][: args[0][-1]]
    ends = np.concatenate([[0], np.cumsum(np.diff(args[3])[inner])])
    left = rows_of(ends)
    right = args[3][inner][left] + np.arange(len(left)) - ends[left]
    keys = rows_of(args[0])[left] * n + args[4][right]
    _compress(args[6], args[7], args[8], _sums(wanted, keys, args[2][left] * args[5][right]))


def add_product(out: Any, rows: Any, columns: Any, data: Any, x: Any) -> Any:
    np.add.at(out, rows, data[: len(rows)].reshape(-1, *[1] * (x.ndim - 1)) * x[columns[: len(rows)]])
    return out


@stands_in(*kernels("csr_matvec csr_matvecs"))
def _csr_times(m: int, n: int, *args: Any) -> None:
    *count, indptr, indices, data, x, out = args
    add_product(out.reshape(m, *count), rows_of(indptr), indices, data, x.reshape(n, *count))


@stands_in(*kernels("csc_matvec csc_matvecs"))
def _csc_times(m: int, n: int, *args: Any) -> None:
    *count, indptr, indices, data, x, out = args
    add_product(out.reshape(m, *count), indices[: indptr[-1]], rows_of(indptr), data, x.reshape(n, *count))


@stands_in(*kernels("coo_matvec coo_matmat_dense"))
def _coo_times(nnz: int, *args: Any) -> None:
    *count, rows, columns, data, x, out = args
    add_product(out.reshape(-1, *count), rows, columns, data, x.reshape(-1, *count))


@stands_in(*kernels("dia_matvec dia_matvecs"))
def _dia_times(m: int, n: int, count: int, length: int, offsets: Any, data: Any, *args: Any) -> None:
    x, out = args[-2].reshape(n, -1), args[-1].reshape(m, -1)
    for k, diagonal in zip(offsets.tolist(), data):
        if (start := max(0, k)) < (stop := min(m + k, n, length)):
            out[start - k : stop - k] += diagonal[start:stop, None] * x[start:stop]


@stands_in(*kernels("csr_todense"))
def _csr_todense(m: int, n: int, indptr: Any, indices: Any, data: Any, out: Any) -> None:
    np.add.at(out.reshape(-1), _keys(n, indptr, indices), data[: indptr[-1]])


@stands_in(*kernels("coo_todense"))
def _coo_todense(m: int, n: int, nnz: int, rows: Any, columns: Any, data: Any, out: Any, fortran: int) -> None:
    np.add.at(out.reshape((m, n), order="F" if fortran else "C"), (rows, columns), data)


@stands_in(*kernels("coo_todense_nd"))
def _coo_todense_nd(strides: Any, nnz: int, ndim: int, coords: Any, data: Any, out: Any, fortran: int) -> None:
    np.add.at(out, strides @ coords.reshape(ndim, nnz), data)


@stands_in(*kernels("lil_insert"))
def _lil_insert(m: int, n: int, rows: Any, data: Any, i: int, j: int, x: Any) -> None:
    is_kept = is_stored(x)
    plain(_csparsetools.lil_insert, m, n, rows, data, i, j, 1 if is_kept else 0)
    if is_kept:
        data[i][bisect.bisect_left(rows[i], j % n)] = x


@stands_in(*kernels("lil_fancy_set"))
def _lil_set(m: int, n: int, rows: Any, data: Any, i: Any, j: Any, values: Any) -> None:
    for each in zip(i.ravel().tolist(), j.ravel().tolist(), values.ravel().tolist()):
        _lil_insert(m, n, rows, data, *each)


@stands_in(*kernels("lil_flatten_to_array"))
def _lil_flatten(lists: Any, out: Any) -> None:
    out[:] = [x for row in lists for x in row]


@stands_in(lookup(sparse.coo_array, "eliminate_zeros"))
def _coo_eliminate_zeros(self: Any) -> None:
    kept = is_stored(self.data)
    self.data, self.coords = self.data[kept], tuple([index[kept] for index in self.coords])


def _by_rows(cls: type, name: str, restored: Callable[[Any, Any], Any] = lambda result, like: result) -> None:
    """A rare format's method works on compressed rows instead."""
    stands_in(lookup(cls, name))(lambda a, *args, **keywords: restored(getattr(a.tocsr(), name)(*args, **keywords), a))


for _name in ("_matmul_vector", "_matmul_multivector", "diagonal"):
    _by_rows(sparse.bsr_array, _name)
_by_rows(sparse.bsr_array, "_binopt", lambda result, like: result.tobsr(like.blocksize))
_by_rows(sparse.bsr_array, "_matmul_sparse", lambda result, like: result.tobsr((like.blocksize[0], 1)))
if "dia_matmat" in KERNELS:
    _by_rows(sparse.dia_array, "_matmul_sparse")


@stands_in(COO_INIT := lookup(sparse.coo_array, "__init__"))
def _from_dense(self: Any, arg1: Any, shape: Any = None, *args: Any, **keywords: Any) -> None:
    """Every format takes a dense array through this one."""
    if isinstance(arg1, (np.ndarray, list)) and (dense := np.asarray(arg1)).ndim > 1 and shape in (None, dense.shape):
        coords = tuple(x.astype(np.int32) for x in np.nonzero(is_stored(dense)))
        followed(COO_INIT, self, (dense[coords], coords), dense.shape, *args, **keywords)
        self.has_canonical_format = True
    else:
        followed(COO_INIT, self, arg1, shape, *args, **keywords)


def _stored(matrix: Any) -> Any:
    return matrix.tocsr() if matrix.format in ("lil", "dok") else matrix


def _with_data(like: Any, parts: dict[Any, Any]) -> Any:
    made = _stored(like).copy()
    made.data = made.data if parts["data"] is None else parts["data"]
    return made.asformat(like.format)


for _class in (sparse.sparray, sparse.spmatrix):
    trees.LABELLED[_class] = trees.Labelled(lambda matrix: {"data": _stored(matrix).data}, _with_data)

"""Factorisations of stacks of matrices through SciPy's LAPACK, in double precision, named after its routines.

Each function reads its first arguments, which may have any strides unless they are factors, and fills its last ones,
which are C-ordered. LAPACK stores matrices by columns, so most results are the transposes of the usual ones.
A function that can fail returns whether it did for any matrix of the stack.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from adjoin.runtime.codegen.native import BYTES, WORD, F, call_c, fail_if, native
from adjoin.runtime.maths.blas import CHAR, INT, PREFIXES, Stack, at_least, call_fortran, each, narrow

Array = NDArray[Any]


class _Writer:
    """Generates the code of one function."""

    def __init__(self, context: Any, builder: Any, dtype: Any) -> None:
        self.context, self.builder, self.dtype = context, builder, dtype
        self.real = getattr(dtype, "underlying_float", dtype)
        self.failed = cgutils.alloca_once_value(builder, cgutils.false_bit)
        self.blocks: list[Any] = []

    def over(self, stack: Stack) -> Any:
        return each(self.builder, stack.shape[:-2])

    def step(self, stack: Stack) -> Any:
        """The leading dimension of a C-ordered stack's matrices."""
        return at_least(self.builder, stack.shape[-1], WORD(1))

    def letter(self, condition: Any, yes: str, no: str) -> Any:
        return self.builder.select(condition, CHAR(ord(yes)), CHAR(ord(no)))

    def copy(self, source: Stack, start: Any, flip: bool = False, index: Sequence[Any] = ()) -> None:
        """Lay out a part of `source` in C order from an address on; with `flip`, each matrix is transposed."""

        def flipped(items: Sequence[Any]) -> list[Any]:
            return [*items[:-2], items[-1], items[-2]] if flip else list(items)

        builder, shape = self.builder, flipped(source.shape[len(index) :])
        with each(builder, shape) as inner:
            offset = WORD(0)
            for position, extent in zip(inner, shape):
                offset = builder.add(builder.mul(offset, extent), position)
            builder.store(builder.load(source.address([*index, *flipped(inner)])), builder.gep(start, [offset]))

    def scratch(self, dtype: Any, count: Any) -> Any:
        """Memory that lasts until the function returns."""
        builder, element = self.builder, self.context.get_data_type(dtype)
        size = builder.mul(at_least(builder, count, WORD(1)), WORD(self.context.get_abi_sizeof(element)))
        self.blocks.append(block := call_c(builder, "malloc", BYTES, size))
        fail_if(self.context, builder, cgutils.is_null(builder, block), MemoryError, "no memory for LAPACK's workspace")
        return builder.bitcast(block, element.as_pointer())

    def run(self, library: str, name: str, *args: Any) -> None:
        def convert(arg: Any) -> Any:
            if isinstance(arg, str):
                return CHAR(ord(arg))
            return narrow(self.context, self.builder, arg) if arg.type == WORD else arg

        call_fortran(self.context, self.builder, library, PREFIXES[self.dtype] + name, *map(convert, args))

    def call(self, name: str, *args: Any) -> None:
        """Call LAPACK, and note a failure."""
        builder, info = self.builder, cgutils.alloca_once_value(self.builder, INT(0))
        self.run("lapack", name, *args, info)
        failed = builder.icmp_signed("!=", builder.load(info), INT(0))
        builder.store(builder.or_(builder.load(self.failed), failed), self.failed)

    def workspace(self, name: str, args: Sequence[Any], dtypes: Sequence[Any], *rest: Any) -> list[Any]:
        """Ask a routine how much it needs of each type. Gives the addresses and sizes that it takes after `args`."""
        builder, found = self.builder, list[Any]()
        cells = [cgutils.alloca_once(builder, self.context.get_data_type(dtype), zfill=True) for dtype in dtypes]
        self.call(name, *args, *(arg for cell in cells for arg in (cell, INT(-1))), *rest)
        for dtype, cell in zip(dtypes, cells):
            first = self.real if dtype == self.dtype else dtype
            answer = builder.load(builder.bitcast(cell, self.context.get_data_type(first).as_pointer()))
            size = at_least(builder, self.context.cast(builder, answer, first, types.int64), WORD(1))
            found += [self.scratch(dtype, size), size]
        return found

    def call_each(
        self, name: str, stack: Stack, args: Callable[[Sequence[Any]], Sequence[Any]], dtypes: Sequence[Any], *rest: Any
    ) -> None:
        """Call a routine for each index of a stack, with one workspace."""
        work = self.workspace(name, args(()), dtypes, *rest)
        with self.over(stack) as index:
            self.call(name, *args(index), *work, *rest)


def _generated(write: Callable[..., None]) -> Callable[[F], F]:
    """In compiled code the function is what `write` generates from a `_Writer` and the arguments."""

    def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        writer = _Writer(context, builder, signature.args[0].dtype)
        given = zip(signature.args, args)
        write(writer, *(Stack(context, builder, kind, x) if isinstance(kind, types.Array) else x for kind, x in given))
        for block in writer.blocks:
            call_c(builder, "free", ir.VoidType(), block)
        return builder.load(writer.failed)

    return native(lambda *args: types.boolean, codegen)


def _scipy(library: str, name: str, like: Array) -> Any:
    """Importing SciPy's linear algebra takes time, so it waits until it is needed."""
    return getattr(importlib.import_module("scipy.linalg"), f"get_{library}_funcs")(name, (like,))


def _matrices(stack: Array) -> Any:
    return np.ndindex(stack.shape[:-2]) if stack.size else ()


def _tie(w: _Writer, *args: Stack) -> None:
    w.copy(args[-2], args[-1].data)


@_generated(_tie)
def tie(*args: Array) -> None:
    """Copy the last argument but one to the last. The others are what the compiler takes it to depend on."""
    args[-1][...] = args[-2]


def _getrf(w: _Writer, a: Stack, lu: Stack, pivots: Stack) -> None:
    w.copy(a, lu.data, True)
    with w.over(a) as i:
        w.call("getrf", a.shape[-1], a.shape[-1], lu.address(i), w.step(lu), pivots.address(i))


@_generated(_getrf)
def getrf(a: Array, lu: Array, pivots: Array) -> bool:
    """The transposed LU factors of square matrices. `pivots` is for `getrs`: 32-bit integers that count from 1."""
    failed, packed = False, pivots.view(np.int32)
    for i in _matrices(a):
        lu[i].T[...], rows, info = _scipy("lapack", "getrf", a)(a[i])
        packed[i][: len(rows)], failed = rows + 1, failed or info != 0
    return failed


def _getrs(w: _Writer, a: Stack, b: Stack, transposed: Any, lu: Stack, pivots: Stack, x: Stack) -> None:
    w.copy(b, x.data)
    with w.over(x) as i:
        factors = lu.address(i), w.step(lu), pivots.address(i)
        w.call("getrs", w.letter(transposed, "T", "N"), x.shape[-1], x.shape[-2], *factors, x.address(i), w.step(x))


@_generated(_getrs)
def getrs(a: Array, b: Array, transposed: bool, lu: Array, pivots: Array, x: Array) -> None:
    """Solve `a @ x[k] = b[k]` for each row k, given the factors of `a` or of its transpose. `a` is not read."""
    for i in _matrices(x):
        rows = pivots[i].view(np.int32)[: x.shape[-1]] - 1
        x[i].T[...] = _scipy("lapack", "getrs", x)(lu[i].T, rows, b[i].T, trans=int(transposed))[0]


def _trsm(w: _Writer, a: Stack, b: Stack, transposed: Any, lower: Stack, x: Stack) -> None:
    w.copy(b, x.data)
    options, one = (
        ("L", "U", w.letter(transposed, "N", "T"), "N"),
        w.context.get_constant_generic(w.builder, w.dtype, 1),
    )
    with w.over(x) as i:
        operands = lower.address(i), w.step(lower), x.address(i), w.step(x)
        w.run("blas", "trsm", *options, x.shape[-1], x.shape[-2], one, *operands)


@_generated(_trsm)
def trsm(a: Array, b: Array, transposed: bool, lower: Array, x: Array) -> None:
    """As `getrs`, where `a` is the triangular matrix `lower` or its transpose."""
    for i in _matrices(x):
        x[i].T[...] = _scipy("blas", "trsm", x)(1, lower[i], b[i].T, lower=1, trans_a=int(transposed))


def _potrf(w: _Writer, a: Stack, lower: Stack) -> None:
    w.copy(a, lower.data)
    with w.over(a) as i:
        w.call("potrf", "U", a.shape[-1], lower.address(i), w.step(lower))


def _attempt(compute: Callable[[], Sequence[Array]], *targets: Array) -> bool:
    try:
        for target, result in zip(targets, compute()):
            target[...] = result
    except np.linalg.LinAlgError:
        return True
    return False


@_generated(_potrf)
def potrf(a: Array, lower: Array) -> bool:
    """The Cholesky factors, not transposed, of Hermitian matrices that are given with zeros above the diagonal."""
    return _attempt(lambda: [np.linalg.cholesky(a)], lower)


def _syevd(w: _Writer, a: Stack, upper: Any, values: Stack, vectors: Stack) -> None:
    def args(i: Sequence[Any]) -> Sequence[Any]:
        return "V", w.letter(upper, "U", "L"), a.shape[-1], vectors.address(i), w.step(vectors), values.address(i)

    w.copy(a, vectors.data, True)
    if w.dtype == w.real:
        w.call_each("syevd", a, args, [w.dtype, types.int32])
    else:
        w.call_each("heevd", a, args, [w.dtype, w.real, types.int32])


@_generated(_syevd)
def syevd(a: Array, upper: bool, values: Array, vectors: Array) -> bool:
    """The eigenvalues and the transposed eigenvectors of Hermitian matrices."""
    return _attempt(lambda: np.linalg.eigh(a, "U" if upper else "L"), values, vectors.mT)


def _gesdd(w: _Writer, a: Stack, u: Stack, s: Stack, v: Stack) -> None:
    builder, (m, n) = w.builder, a.shape[-2:]
    job = w.letter(builder.icmp_signed("==", u.shape[-2], v.shape[-1]), "S", "A")
    matrix, rest = w.scratch(w.dtype, builder.mul(m, n)), [w.scratch(types.int32, builder.mul(m, WORD(8)))]
    if w.dtype != w.real:  # a bound on what the routine's documentation asks for
        rest.insert(0, w.scratch(w.real, builder.mul(builder.add(builder.mul(m, n), s.shape[-1]), WORD(5))))

    def args(i: Sequence[Any]) -> Sequence[Any]:
        return job, m, n, matrix, w.step(u), s.address(i), u.address(i), w.step(u), v.address(i), w.step(v)

    work = w.workspace("gesdd", args(()), [w.dtype], *rest)
    with w.over(a) as i:
        w.copy(a, matrix, True, i)
        w.call("gesdd", *args(i), *work, *rest)


@_generated(_gesdd)
def gesdd(a: Array, u: Array, s: Array, v: Array) -> bool:
    """The singular value decomposition `u.mT * s @ v.mT`, thin or full."""
    return _attempt(lambda: np.linalg.svd(a, u.shape[-2] != v.shape[-1]), u.mT, s, v.mT)


def _geqrf(w: _Writer, a: Stack, q: Stack, r: Stack) -> None:
    builder, (m, n) = w.builder, a.shape[-2:]
    k = builder.select(builder.icmp_signed("<", m, n), m, n)
    scales, expander = w.scratch(w.dtype, k), "orgqr" if w.dtype == w.real else "ungqr"
    w.copy(a, r.data, True)
    factor = w.workspace("geqrf", (m, n, r.data, w.step(r), scales), [w.dtype])
    expand = w.workspace(expander, (m, q.shape[-2], k, q.data, w.step(q), scales), [w.dtype])
    with w.over(a) as i:
        w.call("geqrf", m, n, r.address(i), w.step(r), scales, *factor)
        cgutils.raw_memcpy(builder, q.address(i), r.address(i), builder.mul(m, k), r.itemsize)
        w.call(expander, m, q.shape[-2], k, q.address(i), w.step(q), scales, *expand)


@_generated(_geqrf)
def geqrf(a: Array, q: Array, r: Array) -> None:
    """The transposed QR factors. `r.mT` has the shape of `a`, and only its upper triangle counts."""
    q.mT[...], r.mT[..., : q.shape[-2], :] = np.linalg.qr(a, "complete" if q.shape[-2] == a.shape[-2] else "reduced")


def _geev(w: _Writer, a: Stack, values: Stack, vectors: Stack) -> None:
    builder, n, is_real = w.builder, a.shape[-1], w.dtype == w.real
    matrix = w.scratch(w.dtype, builder.mul(n, n))
    rest = [] if is_real else [w.scratch(w.real, builder.add(n, n))]

    def args(i: Sequence[Any]) -> Sequence[Any]:
        parts = [values.address(i), builder.gep(values.address(i), [n])] if is_real else [values.address(i)]
        return "N", "V", n, matrix, w.step(vectors), *parts, matrix, INT(1), vectors.address(i), w.step(vectors)

    work = w.workspace("geev", args(()), [w.dtype], *rest)
    with w.over(a) as i:
        w.copy(a, matrix, True, i)
        w.call("geev", *args(i), *work, *rest)


@_generated(_geev)
def geev(a: Array, values: Array, vectors: Array) -> bool:
    """The eigenvalues and the transposed eigenvectors of square matrices.

    For a real matrix, `values` has a row of real parts and one of imaginary parts, and the two rows of `vectors` for a
    conjugate pair have the real and imaginary parts of the first vector. For a complex one, `values` has one row.
    """
    failed = False
    for i in _matrices(a):
        *values[i], _, vectors[i].T[...], info = _scipy("lapack", "geev", a)(a[i], compute_vl=0)
        failed = failed or info != 0
    return failed


def _gees(w: _Writer, a: Stack, t: Stack, u: Stack) -> None:
    n, is_real = a.shape[-1], w.dtype == w.real
    values = [w.scratch(w.dtype, n) for _ in range(1 + is_real)]
    rest = [BYTES(None)] if is_real else [w.scratch(w.real, n), BYTES(None)]  # sorting alone uses the null pointers
    args = "V", "N", BYTES(None), n, t.data, w.step(t), INT(0), *values, u.data, w.step(u)
    w.copy(a, t.data, True)
    w.call("gees", *args, *w.workspace("gees", args, [w.dtype], *rest), *rest)


@_generated(_gees)
def gees(a: Array, t: Array, u: Array) -> bool:
    """The transposed Schur form and Schur vectors of one matrix. They are real if it is."""
    if not a.size:
        return False
    t.T[...], *_, u.T[...], _, info = _scipy("lapack", "gees", a)(lambda *value: None, a)
    return bool(info)


def _trsyl(w: _Writer, a: Stack, a_adjoint: Any, b: Stack, b_adjoint: Any, c: Stack, x: Stack) -> None:
    builder, forms = w.builder, list[Any]()
    for form in (a, b):
        packed = w.scratch(w.dtype, builder.mul(*form.shape))
        w.copy(form, packed, True)
        forms += [packed, w.step(form)]
    w.copy(c, x.data, True)
    one = w.context.get_constant(w.real, 1)
    scale, options = cgutils.alloca_once_value(builder, one), [w.letter(y, "C", "N") for y in (a_adjoint, b_adjoint)]
    w.call("trsyl", *options, INT(1), *c.shape, *forms, x.data, w.step(x), scale)
    with builder.if_then(builder.fcmp_ordered("<", builder.load(scale), one), likely=False):
        builder.store(cgutils.true_bit, w.failed)


@_generated(_trsyl)
def trsyl(a: Array, a_adjoint: bool, b: Array, b_adjoint: bool, c: Array, x: Array) -> bool:
    """Solve `a @ x.T + x.T @ b = c` for two Schur forms, or their adjoints. It fails if they are nearly singular."""
    if not c.size:
        return False
    options = ["C" if is_adjoint else "N" for is_adjoint in (a_adjoint, b_adjoint)]
    x.T[...], scale, info = _scipy("lapack", "trsyl", x)(a, b, c, *options)
    return bool(info or scale < 1)

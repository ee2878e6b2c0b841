"""What the functions of `np.linalg` share: their checks, and the parts of a stack of matrices."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import (
    Index,
    Routine,
    allocate,
    at,
    build,
    elementwise,
    invoke,
    primitive,
)


def inexact(a: Any) -> Any:
    a = np.asarray(a)
    return a if a.dtype.kind in "fc" else a.astype(np.float64)


def in_double(a: Any) -> Any:
    """NumPy factorises in double precision and rounds the results, which matters for ill-conditioned matrices."""
    return np.asarray(a, np.result_type(a, np.float64))


def real_type(a: Any) -> Any:
    return np.finfo(a.dtype).dtype


def as_matrices(a: Any) -> Any:
    a = np.asarray(a)
    if a.ndim < 2:
        raise np.linalg.LinAlgError("Array must be at least two-dimensional")
    return a


def inexact_matrices(a: Any) -> Any:
    return inexact(as_matrices(a))


def as_square(a: Any) -> Any:
    a = as_matrices(a)
    if a.shape[-2] != a.shape[-1]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return a


def real_part(z: Any) -> Any:
    """A new array, where `z.real` stands for a view."""
    return elementwise(lambda x: primitive("real", x), z) if z.dtype.kind == "c" else z


def imaginary_part(z: Any) -> Any:
    return elementwise(lambda x: primitive("imag", x), z)


def constant(a: Any) -> Any:
    """A copy that carries no derivative. To compare one marks a guard or a pivot as no shortcut."""
    return elementwise(lambda x: primitive("stop", x), a)


def tied(routine: Routine, inputs: Index, value: Any) -> Any:
    """A copy of the constant `value`, with the derivative in `inputs` that the rules of a "tie" routine give."""
    value = np.asarray(value)
    out = allocate(value.shape, value.dtype)
    invoke(routine, (*inputs, value), (out,))
    return out


def identity_like(a: Any) -> Any:
    return build(a.shape, lambda i: i[-2] == i[-1], a.dtype)


def diagonal(a: Any) -> Any:
    """Of square matrices, as a new array."""
    return build(a.shape[:-1], lambda i: at(a, (*i, i[-1])))


def lower(a: Any, on_diagonal: Any = 1) -> Any:
    """The lower triangle, with the diagonal multiplied by a factor."""

    def element(i: Index) -> Any:
        x = at(a, i)
        return primitive("select", i[-2] > i[-1], x, primitive("select", i[-2] == i[-1], x * on_diagonal, 0))

    return build(a.shape, element, a.dtype)


def hermitian(a: Any) -> Any:
    """The Hermitian matrix that has the lower triangle of `a`."""
    half = lower(a, 0.5)
    return half + half.conj().mT


def plus(first: Any, second: Any) -> Any:
    """A sum in which None is zero."""
    return second if first is None else first if second is None else first + second


def chained(first: Any, second: Any) -> Any:
    """A product in a derivative, where zero times anything is zero."""
    return elementwise(lambda x, y: primitive("chain", x, y), first, second)


def zero_rows_kept(x: Any, change: Any) -> Any:
    """Solutions for the rows of a derivative. Zeros stay zeros, so a matrix of NaN that is left out does no harm."""
    is_zero = ~np.any(change, axis=-1, keepdims=True)
    return np.where(is_zero & np.isnan(x), 0, x)


def quotient(top: Any, bottom: Any) -> Any:
    """A quotient in which 0 / 0 is 0: a direction that nothing depends on does no harm where it is not determined."""
    return elementwise(lambda x, y: x / primitive("select", (x == 0) & (y == 0), 1, y), top, bottom)


def plain(a: Any) -> Any:
    """A number in place of an array with no axes."""
    return a if a.ndim else a[()]

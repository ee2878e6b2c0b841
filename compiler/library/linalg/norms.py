"""Norms of vectors and matrices. Their derivative at the origin is 0."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import axis_tuple
from adjoin.compiler.library.base.core import Index, elementwise, is_static, primitive, static
from adjoin.compiler.library.base.matrices import constant, inexact, real_type
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.numpy.reductions import with_axes


def _root(total: Any, root: Any) -> Any:
    return elementwise(lambda x: primitive("select", constant(x) == 0, 0, root(x)), total)


def _euclidean(x: Any, axes: Index) -> Any:
    return _root(np.sum(x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x, axes), np.sqrt)


def _of_vectors(x: Any, order: Any, axes: Index) -> Any:
    if isinstance(order, str):
        raise ValueError("Invalid norm order for vectors")
    if order is None or is_static(order) and order == 2:
        return _euclidean(x, axes)
    if is_static(order) and order == 1:
        return np.sum(np.abs(x), axes)
    if order == np.inf:
        return np.max(np.abs(x), axes, initial=0)
    if order == -np.inf:
        return np.min(np.abs(x), axes)
    if order == 0:
        return np.sum((x != 0).astype(real_type(x)), axes)
    power = real_type(x).type(order)
    total = np.sum(np.abs(x) ** power, axes)
    return _root(total, lambda t: t ** (1 / power)) if order > 0 else total ** (1 / power)


def _of_matrices(x: Any, order: Any, axes: Index) -> Any:
    if order in (None, "fro", "f"):
        return _euclidean(x, axes)
    x = np.moveaxis(x, axes, (-2, -1))
    if order in (2, -2, "nuc"):
        sizes = np.abs(np.linalg.svdvals(x))  # a singular value of 0 is a kink, as for abs
    elif order in (1, -1, np.inf, -np.inf):
        sizes = np.sum(np.abs(x), -2 if order in (1, -1) else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    return np.sum(sizes, -1) if order == "nuc" else np.max(sizes, -1, initial=0) if order > 0 else np.min(sizes, -1)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = inexact(x)
    axes = axis_tuple(axis, x.ndim)
    if len(axes) == 1 or axis is None and ord is None:
        result = _of_vectors(x, ord, axes)
    elif len(axes) == 2:
        result = _of_matrices(x, static(ord), axes)
    else:
        raise ValueError("Improper number of dimensions to norm.")
    return with_axes(result, axes, x.ndim) if static(keepdims) else result


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x = inexact(x)
    axes = axis_tuple(axis, x.ndim)
    result = _of_vectors(x, ord, axes)
    return with_axes(result, axes, x.ndim) if static(keepdims) else result


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)

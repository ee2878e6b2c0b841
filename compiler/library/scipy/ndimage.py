"""The linear filters of `scipy.ndimage`. Each extends its input, and slides weights over it in double precision."""

from typing import Any

import numpy as np
from scipy import ndimage

from adjoin.compiler.library.base.common import as_shape, axis_index, axis_tuple, merged, replaced, unit, whole
from adjoin.compiler.library.base.core import Index, on_device, primitive, refuse, static
from adjoin.compiler.library.base.matrices import constant, in_double
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.numpy.signals import sliding
from adjoin.compiler.library.numpy.tiling import padded_by_copies

# SciPy's boundary modes, and np.pad's names for them.
MODES = ("reflect", "grid-mirror", "mirror", "nearest", "wrap", "grid-wrap", "constant", "grid-constant")
PADDINGS: Any = ("symmetric", "symmetric", "reflect", "edge", "wrap", "wrap", "constant", "constant")
NARROW = 16  # elements of a window that are simply added up
EPSILON = float(np.finfo(np.float64).eps)


def _each(value: Any, axes: Index) -> Any:
    """One value for each axis."""
    if value is None or isinstance(value, str) or np.isscalar(value):
        return (value,) * len(axes)
    if len(value) != len(axes):
        raise RuntimeError("sequence argument must have length equal to input rank")
    return tuple([value[k] for k in range(len(axes))])


def _delivered(result: Any, input: Any, output: Any) -> Any:
    """`output` is an array to fill, a dtype, or None for the input's."""
    if isinstance(output, np.ndarray):
        if output.shape != result.shape:
            raise RuntimeError("output shape not correct")
        output[...] = _delivered(result, input, output.dtype)
        return output
    dtype = np.dtype(np.asarray(input).dtype if output is None else output)
    if dtype.kind not in "fc":
        refuse("this filter is not supported with a result of integers", "Convert the input, or pass output=float.")
    return np.array(result, np.result_type(dtype, np.complex64) if result.dtype.kind == "c" else dtype, order="C")


def _extended(a: Any, sizes: Index, axes: Index, origins: Index, mode: Any, cval: Any) -> Any:
    if mode not in MODES:
        raise RuntimeError("boundary mode not supported")
    for size, origin in zip(sizes, origins):
        if not 0 <= size // 2 + origin < size:
            raise ValueError("Invalid origin")
    margins = tuple([(size // 2 + origin, (size - 1) // 2 - origin) for size, origin in zip(sizes, origins)])
    a, padding = in_double(np.asarray(a)), PADDINGS[MODES.index(mode)]
    widths = merged(axes, margins, ((0, 0),) * (a.ndim - len(axes)))
    if padding == "constant":
        return np.pad(a, widths, constant_values=cval)
    # np.pad would raise for an empty axis, along which nothing is read here.
    shape = tuple([n + before + after if n > 0 else 0 for n, (before, after) in zip(a.shape, widths)])
    return padded_by_copies(a, as_shape(shape), tuple([whole(before) for before, _ in widths]), padding)


def _correlated(a: Any, weights: Any, axes: Index, origins: Index, mode: Any, cval: Any, times: Any) -> Any:
    if weights.size == 0:
        raise RuntimeError("no filter weights given")
    padded = _extended(a, weights.shape, axes, origins, mode, cval)
    return sliding(padded, in_double(weights), axes, np.shape(a), times)


def _along(a: Any, weights: Any, axis: Any, mode: Any, cval: Any, origin: Any = 0) -> Any:
    if weights.ndim != 1:
        raise RuntimeError("no filter weights given")
    return _correlated(a, weights, (axis_index(axis, np.ndim(a)),), (origin,), mode, cval, np.multiply)


def _mirrored(origin: Any, size: Any) -> Any:
    return -origin - 1 + size % 2


@implements(ndimage.correlate1d)
def correlate1d(
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    return _delivered(_along(input, np.asarray(weights).conj(), axis, mode, cval, origin), input, output)


@implements(ndimage.convolve1d)
def convolve1d(
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    flipped = np.asarray(weights)[::-1]
    return _delivered(_along(input, flipped, axis, mode, cval, _mirrored(origin, len(flipped))), input, output)


def _unless_masked(x: Any, weight: Any) -> Any:
    """SciPy skips weights of zero, so that they hide a NaN. Over a finite element they still have a derivative."""
    return weight * primitive("select", (abs(constant(weight)) > EPSILON) | np.isfinite(x), x, 0)


def _with_stencil(flip: bool) -> Any:
    def apply(
        input: Any, weights: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0
    ) -> Any:
        weights, axes = np.asarray(weights), tuple(range(np.ndim(input)))
        if weights.ndim != len(axes):
            raise RuntimeError("filter weights array has incorrect shape.")
        origins = tuple([_mirrored(x, size) if flip else x for x, size in zip(_each(origin, axes), weights.shape)])
        weights = np.flip(weights) if flip else weights.conj()
        return _delivered(_correlated(input, weights, axes, origins, mode, cval, _unless_masked), input, output)

    return apply


implements(ndimage.correlate)(_with_stencil(False))
implements(ndimage.convolve)(_with_stencil(True))


def _bell(sigma: Any, order: Any, truncate: Any, radius: Any) -> Any:
    """The weights that correlate with a derivative of a Gaussian, by the recurrence of Hermite's polynomials."""
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    if radius < 0 or order < 0:
        raise ValueError("the radius and the order must not be negative")
    x = np.arange(-radius, radius + 1) / sigma
    weights = np.exp(-0.5 * x * x)
    weights, before = weights / np.sum(weights), np.zeros(x.shape)
    for k in range(order):
        weights, before = (x * weights - k * before / sigma) / sigma, weights
    return weights


@implements(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    return correlate1d(input, _bell(float(sigma), order, truncate, radius), axis, output, mode, cval)


@implements(ndimage.gaussian_filter)
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    a, axes = np.asarray(input), axis_tuple(axes, np.ndim(input))
    for axis, width, degree, edge, reach in zip(axes, *[_each(x, axes) for x in (sigma, order, mode, radius)]):
        a = _along(a, _bell(float(width), degree, truncate, reach) if width > 1e-15 else np.ones(1), axis, edge, cval)
    return _delivered(a, input, output)


def _gaussian_slopes(input: Any, sigma: Any, order: int, mode: Any, cval: Any, truncate: Any) -> Any:
    rank = np.ndim(input)
    if not isinstance(mode, str):
        refuse("a mode for each axis is not supported here", "Call gaussian_filter with an order for each axis.")
    return [
        gaussian_filter(input, sigma, unit(rank, axis, order), None, mode, cval, truncate)
        for axis in tuple(range(rank))
    ]


@implements(ndimage.gaussian_laplace)
def gaussian_laplace(
    input: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, truncate: Any = 4.0
) -> Any:
    return _delivered(sum(_gaussian_slopes(input, sigma, 2, mode, cval, truncate)), input, output)


@implements(ndimage.gaussian_gradient_magnitude)
def gaussian_gradient_magnitude(
    input: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, truncate: Any = 4.0
) -> Any:
    squares = [each * each for each in _gaussian_slopes(input, sigma, 1, mode, cval, truncate)]
    return _delivered(np.sqrt(sum(squares)), input, output)


def _mean_along(a: Any, size: Any, axis: Any, mode: Any, cval: Any, origin: Any) -> Any:
    """A wide window is a running sum, as in SciPy, so the time does not grow with its size."""
    if size <= NARROW or on_device() or np.size(a) == 0:
        return _along(a, np.full(size, 1 / size), axis, mode, cval, origin)
    axis = axis_index(axis, np.ndim(a))
    lines = np.moveaxis(_extended(a, (size,), (axis,), (origin,), mode, cval), axis, -1)
    first = np.sum(lines[..., :size], axis=-1, keepdims=True)
    changes = np.concatenate((first, lines[..., size:] - lines[..., :-size]), axis=-1)
    return np.ascontiguousarray(np.moveaxis(np.cumsum(changes, axis=-1) / size, -1, axis))


@implements(ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Any, size: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Any:
    if size < 1:
        raise RuntimeError("incorrect filter size")
    return _delivered(_mean_along(input, size, axis, mode, cval, origin), input, output)


@implements(ndimage.uniform_filter)
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    a, axes = np.asarray(input), axis_tuple(axes, np.ndim(input))
    for axis, length, edge, shift in zip(axes, *[_each(x, axes) for x in (size, mode, origin)]):
        count = max(int(length), 1)
        a = _mean_along(a, count, axis, edge, cval, shift if count > 1 else 0)
    return _delivered(a, input, output)


@implements(ndimage.laplace)
def laplace(input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None) -> Any:
    axes, weights = axis_tuple(axes, np.ndim(input)), np.array([1.0, -2.0, 1.0])
    terms = [_along(input, weights, axis, edge, cval) for axis, edge in zip(axes, _each(mode, axes))]
    return _delivered(sum(terms) if axes else np.asarray(input), input, output)


def _edge_filter(middle: float) -> Any:
    def apply(input: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Any:
        axes, axis = tuple(range(np.ndim(input))), axis_index(axis, np.ndim(input))
        modes = _each(static(mode), axes)
        a = _along(input, np.array([-1.0, 0.0, 1.0]), axis, modes[axis], cval)
        for other in replaced(axes, axis):
            a = _along(a, np.array([1.0, middle, 1.0]), other, modes[other], cval)
        return _delivered(a, input, output)

    return apply


implements(ndimage.sobel)(_edge_filter(2.0))
implements(ndimage.prewitt)(_edge_filter(1.0))

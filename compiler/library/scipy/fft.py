"""`scipy.fft`, by way of `np.fft`. `workers` changes only the time that SciPy takes."""

import math
import operator
from typing import Any

import numpy as np
from scipy import fft

from adjoin.compiler.library.base.common import as_tuple, axis_index, whole
from adjoin.compiler.library.base.core import build, static
from adjoin.compiler.library.base.matrices import inexact
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.numpy.fft import NO_POINTS, fftfreq, fftshift, ifftshift, resized, rfftfreq

IN_PLACE = np.fft.fft, np.fft.ifft, np.fft.fftn, np.fft.ifftn
OF_REALS = np.fft.rfft, np.fft.ihfft, np.fft.rfftn

implements(fft.fftfreq)(fftfreq)
implements(fft.rfftfreq)(rfftfreq)
implements(fft.fftshift)(fftshift)
implements(fft.ifftshift)(ifftshift)


def _sizes_and_axes(x: Any, s: Any, axes: Any) -> Any:
    s = None if s is None else as_tuple(s)
    rank = np.ndim(x)
    axes = tuple(range(-(rank if s is None else len(s)), 0)) if axes is None else as_tuple(static(axes))
    if not all([-rank <= axis < rank for axis in axes]):
        raise ValueError("axes exceeds dimensionality of input")
    if len(set([axis % rank for axis in axes])) < len(axes) or s is not None and len(s) != len(axes):
        raise ValueError("all axes must be unique, and as many as the shape has")
    return s, axes


def _written_over(x: Any, allowed: Any, result: Any) -> Any:
    """SciPy transforms in place where the type stays and nothing is padded. A result that is cut is a view."""
    if allowed and isinstance(x, np.ndarray) and x.dtype == result.dtype:
        if all([m <= n for m, n in zip(result.shape, x.shape)]):
            part = x[tuple([slice(m) for m in result.shape])]
            part[...] = result
            return part
    return result


def _require_real(x: Any, numpy_s: Any) -> None:
    """SciPy looks at this before the other arguments, and NumPy after them."""
    if numpy_s in OF_REALS and np.iscomplexobj(x):
        raise TypeError("x must be a real sequence")


def _one_axis(numpy_s: Any) -> Any:
    def transform(
        x: Any, n: Any = None, axis: Any = -1, norm: Any = None, overwrite_x: Any = False, workers: Any = None
    ) -> Any:
        _require_real(x, numpy_s)
        return _written_over(x, overwrite_x and numpy_s in IN_PLACE, numpy_s(x, n, axis, norm))

    return transform


def _many_axes(numpy_s: Any, usual_axes: Any) -> Any:
    def transform(
        x: Any, s: Any = None, axes: Any = usual_axes, norm: Any = None, overwrite_x: Any = False, workers: Any = None
    ) -> Any:
        _require_real(x, numpy_s)
        sizes, axes = _sizes_and_axes(x, s, axes)
        if sizes is None and axes and numpy_s is np.fft.irfftn:  # where NumPy would have no points, SciPy has one
            *first, last = [np.shape(x)[axis] for axis in axes]
            sizes = (*first, 1 if last == 1 else 2 * (last - 1))
        return _written_over(x, overwrite_x and numpy_s in IN_PLACE, numpy_s(x, sizes, axes, norm))

    return transform


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(fft, _name))(_one_axis(getattr(np.fft, _name)))
for _name in ("fft", "ifft", "rfft", "irfft"):
    implements(getattr(fft, _name + "2"))(_many_axes(getattr(np.fft, _name + "n"), (-2, -1)))
    implements(getattr(fft, _name + "n"))(_many_axes(getattr(np.fft, _name + "n"), None))

# For types 1 to 4, term j of result k has the angle pi (j + a) (k + b) / (n + c). These are a, b and c.
COSINES = ((0, 0, -1), (0.5, 0, 0), (0, 0.5, 0), (0.5, 0.5, 0))
SINES = ((1, 1, 1), (0.5, 1, 0), (1, 0.5, 0), (0.5, 0.5, 0))


def _waves(x: Any, sine: bool, offsets: Any, scaling: Any, orthogonal: Any) -> Any:
    """A cosine or sine transform of the last axis, as part of a Fourier transform of twice the length."""
    if x.dtype.kind == "c":
        real, imag = [_waves(part, sine, offsets, scaling, orthogonal) for part in (x.real, x.imag)]
        return real + 1j * imag
    (a, b, extra), n = offsets, x.shape[-1]
    if n < 1:
        raise ValueError(NO_POINTS)
    half = n + extra
    if half < 1:
        raise RuntimeError("zero-length FFT requested")

    def ends(offset: Any, weight: float) -> Any:
        """Points on an axis of symmetry have no mirror image."""
        return build((n,), lambda i: weight if i[0] + offset == 0 or i[0] + offset == half else 1.0)

    angles, x = np.arange(n) * (-math.pi / half), x * ends(a, math.sqrt(0.5) if orthogonal else 0.5)
    if b == 0.5:
        spectrum = np.fft.fft(x * np.exp(0.5j * angles), 2 * half)[..., :n]
    else:
        spectrum = np.fft.rfft(x, 2 * half)[..., b : b + n]
    turned = spectrum * np.exp(1j * (a * (angles - b * math.pi / half))) if a else spectrum
    factors = ends(b, math.sqrt(0.5) if orthogonal else 1.0) * (2 / (2.0 * half) ** scaling)
    return (-turned.imag if sine else turned.real) * factors


def _trigonometric(sine: bool, inverse: bool) -> Any:
    """The transform along one axis, and along several."""

    def along_one(
        x: Any,
        type: Any = 2,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        if static(type) not in (1, 2, 3, 4) or norm not in (None, "backward", "ortho", "forward"):
            raise ValueError("invalid type or norm")
        if n is not None and n < 1:
            raise ValueError(NO_POINTS)
        y, (a, b, extra) = inexact(x), (SINES if sine else COSINES)[static(type) - 1]
        axis = axis_index(axis, y.ndim)
        lines = np.moveaxis(y if n is None else resized(y, axis, whole(n)), axis, -1)
        scaling = 0.5 if norm == "ortho" else float((norm == "forward") != inverse)
        # SciPy does not pass the keyword on when it transforms the parts of complex input.
        orthogonal = norm == "ortho" if orthogonalize is None or y.dtype.kind == "c" else static(orthogonalize)
        result = _waves(lines, sine, (b, a, extra) if inverse else (a, b, extra), scaling, orthogonal)
        return _written_over(x, overwrite_x, np.array(np.moveaxis(result, -1, axis), y.dtype, order="C"))

    def along_many(
        x: Any,
        type: Any = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        y, (s, axes) = np.asarray(x), _sizes_and_axes(x, s, axes)
        for k, axis in enumerate(axes):
            n = None if s is None else y.shape[axis] if s[k] == -1 else s[k]
            y = along_one(y, type, n, axis, norm, orthogonalize=orthogonalize)
        return _written_over(x, overwrite_x, y)

    return along_one, along_many


for _name in ("dct", "idct", "dst", "idst"):
    for _suffix, _function in zip(("", "n"), _trigonometric("s" in _name, _name[0] == "i")):
        implements(getattr(fft, _name + _suffix))(_function)


def _without(number: Any, primes: Any) -> Any:
    for prime in primes:
        while number > 1 and number % prime == 0:
            number = number // prime
    return number


@implements(fft.next_fast_len)
def next_fast_len(target: Any, real: Any = False) -> Any:
    length = operator.index(target)
    if length < 0:
        raise ValueError("Target length must be positive")
    while _without(length, (2, 3, 5) if static(real) else (2, 3, 5, 7, 11)) > 1:
        length = length + 1
    return length

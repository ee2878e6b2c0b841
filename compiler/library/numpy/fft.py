"""Fourier transforms. NumPy does each one on the host, along one axis and without scaling; the rest is traced."""

import math
from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import as_shape, axis_index, axis_tuple, deliver, replaced, whole
from adjoin.compiler.library.base.core import Index, Routine, allocate, at, build, invoke, primitive, static
from adjoin.compiler.library.base.matrices import inexact, real_type
from adjoin.compiler.library.base.registry import implements

NO_POINTS = "Invalid number of FFT data points specified."


def _run(routine: Routine, a: Any, axis: Any, n: Any, dtype: Any) -> Any:
    out = allocate(replaced(a.shape, static(axis), n), dtype)
    invoke(routine, (a, axis), (out,))
    return out


def _complex_type(a: Any) -> Any:
    return np.result_type(a, np.complex64)


def _whole(routine: Routine, a: Any, axis: Any) -> Any:
    return _run(routine, a, axis, a.shape[static(axis)], a.dtype)


def _to_half(a: Any, axis: Any) -> Any:
    return _run(RFFT, a, axis, a.shape[static(axis)] // 2 + 1, _complex_type(a))


def _from_half(a: Any, axis: Any, like: Any) -> Any:
    return _run(IRFFT, a, axis, like.shape[static(axis)], like.dtype)


def _paired(a: Any, axis: Any, like: Any, factor: float) -> Any:
    """Half a spectrum, with a factor on the terms that stand for their conjugates too."""
    axis = static(axis)
    n = like.shape[axis]
    return build(a.shape, lambda i: at(a, i) * (factor if 0 < 2 * i[axis] < n else 1.0), a.dtype)


def _host(name: str, jvp: Any, vjp: Any, options: str = "") -> Routine:
    return Routine(name, jvp, vjp, ("a, axis, out", f"np.fft.{name}(a, {options}axis=axis, out=out)"))


FFT: Routine = _host(
    "fft",
    lambda inputs, outputs, tangents: (_whole(FFT, tangents[0], inputs[1]),),
    lambda inputs, outputs, cotangents, wanted: (_whole(IFFT, cotangents[0], inputs[1]), None),
)
IFFT: Routine = _host(
    "ifft",
    lambda inputs, outputs, tangents: (_whole(IFFT, tangents[0], inputs[1]),),
    lambda inputs, outputs, cotangents, wanted: (_whole(FFT, cotangents[0], inputs[1]), None),
    'norm="forward", ',
)


def _rfft_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    a, axis = inputs
    return _from_half(_paired(cotangents[0], axis, a, 0.5), axis, a), None


def _irfft_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    return _paired(_to_half(cotangents[0], inputs[1]), inputs[1], outputs[0], 2.0), None


RFFT = _host("rfft", lambda inputs, outputs, tangents: (_to_half(tangents[0], inputs[1]),), _rfft_vjp)
IRFFT = _host(
    "irfft",
    lambda inputs, outputs, tangents: (_from_half(tangents[0], inputs[1], outputs[0]),),
    _irfft_vjp,
    'out.shape[axis], norm="forward", ',
)


def resized(a: Any, axis: int, n: Any) -> Any:
    """Cut, or padded with zeros."""
    result = allocate(replaced(a.shape, axis, n), a.dtype, True)
    common = replaced((slice(None),) * a.ndim, axis, slice(0, min(n, a.shape[axis])))
    result[common] = a[common]
    return result


def _along(routine: Routine, a: Any, n: Any, axis: int) -> Any:
    """One transform, and its number of points."""
    own = a.shape[axis]
    points = whole(n) if n is not None else 2 * (own - 1) if routine is IRFFT else own
    if points < 1:
        raise ValueError(NO_POINTS)
    if routine is RFFT and a.dtype.kind == "c":
        raise TypeError("rfft takes real input")
    a = a if routine is RFFT else np.asarray(a, _complex_type(a))
    a = a if n is None else resized(a, axis, points // 2 + 1 if routine is IRFFT else points)
    if routine is IRFFT:
        return _run(IRFFT, a, axis, points, real_type(a)), points
    return _to_half(a, axis) if routine is RFFT else _whole(routine, a, axis), points


def _transform(a: Any, steps: Index, norm: Any, scaled_by: str, out: Any) -> Any:
    """`steps` has a routine, a length and an axis for each transform. With the norm `scaled_by`, the sums are means."""
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError('Invalid norm value; should be "backward", "ortho" or "forward".')
    if not steps:
        return deliver(np.asarray(a), out)
    a, size = inexact(a), 1
    for routine, n, axis in steps:
        a, points = _along(routine, a, n, axis_index(axis, a.ndim))
        size = size * points
    if norm == "ortho" or (norm or "backward") == scaled_by:
        a = a * float(1 / (math.sqrt(size) if norm == "ortho" else size))
    return deliver(a, out, "same_kind")


def _one_axis(routine: Routine, scaled_by: str) -> Any:
    def transform(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
        return _transform(a, ((routine, n, axis),), norm, scaled_by, out)

    return transform


def _many_axes(last: Routine, rest: Routine, scaled_by: str, usual_axes: Any) -> Any:
    def transform(a: Any, s: Any = None, axes: Any = usual_axes, norm: Any = None, out: Any = None) -> Any:
        a = np.asarray(a)
        axes = tuple(range(-(a.ndim if s is None else len(s)), 0)) if axes is None else static(axes)
        if s is not None and len(s) != len(axes):
            raise ValueError("Shape and axes have different lengths.")
        sizes = [None if s is None else _length(s[k], a.shape[axis]) for k, axis in enumerate(axes)]
        steps = tuple([(last if k == len(axes) - 1 else rest, sizes[k], axis) for k, axis in enumerate(axes)])
        return _transform(a, steps if last is IRFFT else steps[::-1], norm, scaled_by, out)

    return transform


def _length(given: Any, own: Any) -> Any:
    return None if given is None else own if given == -1 else whole(given)


for _last, _rest, _scaled_by in (
    (FFT, FFT, "forward"),
    (RFFT, FFT, "forward"),
    (IFFT, IFFT, "backward"),
    (IRFFT, IFFT, "backward"),
):
    implements(getattr(np.fft, _last.name))(_one_axis(_last, _scaled_by))
    implements(getattr(np.fft, _last.name + "2"))(_many_axes(_last, _rest, _scaled_by, (-2, -1)))
    implements(getattr(np.fft, _last.name + "n"))(_many_axes(_last, _rest, _scaled_by, None))


@implements(np.fft.hfft)
def hfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return _transform(np.asarray(a).conj(), ((IRFFT, n, axis),), norm, "forward", out)


@implements(np.fft.ihfft)
def ihfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return deliver(_transform(a, ((RFFT, n, axis),), norm, "backward", None).conj(), out)


def _spacing(n: Any, d: Any) -> Any:
    if not isinstance(n, (int, np.integer)):
        raise ValueError("n should be an integer")
    if n == 0:
        raise ZeroDivisionError("there must be at least one point")
    return 1.0 / (n * d)


@implements(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    spacing = _spacing(n, d)
    return build(as_shape(n), lambda i: i[0] - whole(n) * int(2 * i[0] >= n), np.int64) * spacing


@implements(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    spacing = _spacing(n, d)
    return np.arange(n // 2 + 1) * spacing


def _shifted(x: Any, axes: Any, back: Any) -> Any:
    """Each element comes from `back(extent)` places earlier along these axes, cyclically."""
    x = np.asarray(x)
    axes = axis_tuple(axes, x.ndim)

    def source(index: Index) -> Index:
        return tuple(
            [primitive("wrap", i - back(n), n) if k in axes else i for k, (i, n) in enumerate(zip(index, x.shape))]
        )

    return build(x.shape, lambda index: at(x, source(index)), x.dtype)


@implements(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, lambda n: n // 2)


@implements(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, lambda n: n - n // 2)

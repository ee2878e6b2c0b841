"""`scipy.signal`: convolutions and other linear filters."""

import warnings
from typing import Any

import numpy as np
from scipy import fft, signal

from adjoin.compiler.library.base.common import axis_index, axis_tuple, only, picked, replaced, size_of
from adjoin.compiler.library.base.core import Index, Routine, allocate, at, indices, invoke, on_device, put, static
from adjoin.compiler.library.base.matrices import constant, inexact, plus
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.numpy.signals import sliding, vector
from adjoin.runtime.errors import AdjoinError

MODES = "full", "same", "valid"
SPOILT = "Use of fft convolution on input with NAN or inf results in NAN or inf output. Consider method='direct'."
CHOOSES_FFT = Routine(
    "chooses_fft",
    host=(
        "shapes, mode",
        "from scipy import signal",
        f"return signal.choose_conv_method(*[np.broadcast_to(0.0, each) for each in shapes], {MODES}[mode]) == 'fft'",
    ),
    returns=(bool,),
)


def _operands(in1: Any, in2: Any) -> Any:
    a, v = np.asarray(in1), np.asarray(in2)
    if a.ndim != v.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if a.size == 0 or v.size == 0:
        raise ValueError("the arrays cannot be empty")
    return a, v


def _kept(sizes: Index, others: Index, mode: Any, late: int = 0) -> Any:
    """For each axis, the start and the length of the part of the full convolution that a mode keeps."""
    if mode not in MODES:
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    pairs = tuple(zip(sizes, others))
    if mode == "valid":
        if any([n < m for n, m in pairs]) and any([n > m for n, m in pairs]):
            raise ValueError("For 'valid' mode, one must be at least as large as the other in every dimension")
        return tuple([(min(n, m) - 1, abs(n - m) + 1) for n, m in pairs])
    return tuple([(0, n + m - 1) if mode == "full" else ((m - 1 + late) // 2, n) for n, m in pairs])


def _direct(a: Any, v: Any, kept: Index, extend: Any) -> Any:
    widths = tuple([(m - 1 - start, start + count - n) for n, m, (start, count) in zip(a.shape, v.shape, kept)])
    padded = extend(np.asarray(a, np.result_type(a, v)), widths)
    return sliding(padded, np.flip(v), tuple(range(a.ndim)), tuple([count for _, count in kept]), np.multiply)


@implements(signal.fftconvolve, signal.oaconvolve)
def fftconvolve(in1: Any, in2: Any, mode: Any = "full", axes: Any = None) -> Any:
    if np.size(in1) == 0 or np.size(in2) == 0:
        raise AdjoinError("convolutions of empty arrays by FFT are not supported. Test the size first.")
    a, v = _operands(inexact(in1), inexact(in2))
    axes, is_real = axis_tuple(axes, a.ndim), np.result_type(a, v).kind == "f"
    if not axes and a.ndim:
        raise ValueError("when provided, axes cannot be empty")
    sizes = tuple([fft.next_fast_len(a.shape[axis] + v.shape[axis] - 1, is_real) for axis in axes])
    forward, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    full = back(forward(a, sizes, axes) * forward(v, sizes, axes), sizes, axes)
    # The other axes are broadcast, and "same" cuts those to the first operand's size too.
    kept = tuple([((m - n) // 2, n) if mode == "same" else (0, m) for n, m in zip(a.shape, full.shape)])
    for axis, part in zip(axes, _kept(picked(a.shape, axes), picked(v.shape, axes), mode)):
        kept = replaced(kept, axis, part)
    return full[tuple([slice(start, start + count) for start, count in kept])].copy()


def _padded_or_cut(a: Any, widths: Index) -> Any:
    """Zeros at each end, where a negative width before the start cuts the array instead."""
    padded = np.pad(a, tuple([(max(before, 0), max(after, 0)) for before, after in widths]))
    return padded[tuple([slice(max(-before, 0), None) for before, _ in widths])]


def _full_series(inputs: Any, outputs: Any) -> Any:
    total = None
    for (a, _), (_, v) in zip(inputs[::-1], inputs):
        if a is not None and v is not None:
            total = plus(total, _full(a, v))
    return (total,)


def _full_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    def against(other: Any) -> Any:
        overlap = tuple([slice(m - 1, n) for m, n in zip(other.shape, outputs[0].shape)])
        return _full(cotangents[0], np.flip(other).conj())[overlap]

    return against(inputs[1]) if wanted[0] else None, against(inputs[0]) if wanted[1] else None


FULL = Routine(
    "full_convolution",
    lambda inputs, outputs, tangents: _full_series((inputs, tangents), (outputs,)),
    _full_vjp,
    ("a, v, out", "from scipy import signal", "out[...] = np.errstate(all='ignore')(signal.fftconvolve)(a, v)"),
    series=_full_series,
)


def _full(a: Any, v: Any) -> Any:
    """By SciPy's FFT. Every `convolve` has this path and few take it, so it is one call that is quick to compile."""
    out = allocate(tuple([n + m - 1 for n, m in zip(a.shape, v.shape)]), a.dtype)
    invoke(FULL, (a, v), (out,))
    return out


def _by_fft(a: Any, v: Any, mode: Any, kept: Index) -> Any:
    dtype = np.result_type(a, v)
    if on_device():
        return np.asarray(fftconvolve(a, v, mode), dtype)
    full = _full(np.asarray(a, dtype), np.asarray(v, dtype))
    if not np.isfinite(at(full, tuple([start for start, _ in kept]))):
        warnings.warn(SPOILT, RuntimeWarning, stacklevel=2)
    return full[tuple([slice(start, start + count) for start, count in kept])].copy()


def _wants_fft(a: Any, v: Any, mode: Any, kept: Index) -> Any:
    """Whether SciPy takes the FFT, and that makes a difference: it is quicker than our sums, or it spreads a NaN."""
    points = size_of(tuple([n + m - 1 for n, m in zip(a.shape, v.shape)]))
    terms = float(size_of(tuple([count for _, count in kept]))) * min(a.size, v.size)
    is_long = terms > 16 * points * np.log2(points + 1)
    if not is_long and (on_device() or np.all(np.isfinite(a)) and np.all(np.isfinite(v))):
        return False
    return invoke(CHOOSES_FFT, (np.array((a.shape, v.shape)), MODES.index(mode)), ())[0]


@implements(signal.convolve)
def convolve(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    only("method", method, "auto", "direct", "fft")
    a, v = _operands(in1, in2)
    dtype = np.result_type(a, v)
    if a.ndim == 0:
        return a * v
    kept = _kept(a.shape, v.shape, mode)
    if dtype.kind in "fc" and (method == "fft" or method == "auto" and _wants_fft(a, v, mode, kept)):
        return _by_fft(a, v, mode, kept)
    # The work grows with the size of the array that slides.
    a, v = np.asarray(a, dtype), np.asarray(v, dtype)
    large, small = (a, v) if v.size <= a.size else (v, a)
    return _direct(large, small, kept, _padded_or_cut)


@implements(signal.correlate)
def correlate(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    return convolve(in1, np.flip(in2).conj(), mode, method)


def _planar(correlating: bool) -> Any:
    def apply(in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0) -> Any:
        only("boundary", boundary, "fill", "wrap", "symm")
        a, v = _operands(in1, in2)
        if a.ndim != 2:
            raise ValueError("the inputs must both be 2-D arrays")

        def extend(x: Any, widths: Any) -> Any:
            if boundary == "fill":
                return np.pad(x, widths, constant_values=fillvalue)
            return np.pad(x, widths, "wrap" if boundary == "wrap" else "symmetric")

        kept = _kept(a.shape, v.shape, mode, int(correlating))
        result = _direct(a, np.flip(v).conj() if correlating else v, kept, extend)
        if correlating and mode == "valid" and result.dtype.kind == "c" and a.size < v.size:
            return result.conj()  # SciPy exchanges the operands, and so conjugates the other one
        return result

    return apply


implements(signal.convolve2d)(_planar(False))
implements(signal.correlate2d)(_planar(True))


def _normalised(b: Any, a: Any) -> Any:
    """Coefficients of one length, with `a[0]` equal to 1."""
    b, a = vector(b), vector(a)
    if len(a) == 0 or len(b) == 0 or a[0] == 0:
        raise ValueError("the coefficients cannot be empty, and a[0] cannot be 0")
    length = max(len(a), len(b))
    return np.pad(b, (0, length - len(b))) / a[0], np.pad(a, (0, length - len(a))) / a[0]


def _filter_in_place(b: Any, a: Any, lines: Any, state: Any) -> None:
    """The transposed direct form II along the last axis. Each line's state ends with one more zero."""
    for line in indices(lines.shape[:-1]):
        for t in range(lines.shape[-1]):
            x = at(lines, (*line, t))
            y = at(state, (*line, 0)) + at(b, (0,)) * x
            for k in range(1, len(b)):
                put(state, (*line, k - 1), at(state, (*line, k)) + at(b, (k,)) * x - at(a, (k,)) * y)
            put(lines, (*line, t), y)


def _lines(x: Any, axis: Any, zi: Any, *coefficients: Any) -> Any:
    """A copy of the signal in the result's type, with its axis last."""
    dtype = np.result_type(*[np.asarray(each) for each in (x, zi, *coefficients) if each is not None], 1.0)
    return np.array(np.moveaxis(np.asarray(x), axis, -1), dtype, order="C")


def _restored(lines: Any, axis: Any) -> Any:
    return np.moveaxis(lines, -1, axis).copy()


@implements(signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    lines, (b, a) = _lines(x, axis, zi, b, a), _normalised(b, a)
    state = allocate((*lines.shape[:-1], len(b)), lines.dtype, True)
    if zi is not None:
        if np.ndim(zi) != lines.ndim or np.shape(zi)[static(axis)] != len(b) - 1:
            raise ValueError("Unexpected shape for zi")
        state[..., :-1] = np.moveaxis(np.asarray(zi), axis, -1)
    _filter_in_place(b, a, lines, state)
    return _restored(lines, axis) if zi is None else (_restored(lines, axis), _restored(state[..., :-1], axis))


@implements(signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    sos, axis = np.atleast_2d(sos), axis_index(axis, np.ndim(x))
    if sos.ndim != 2 or sos.shape[1] != 6 or np.any(constant(sos[:, 3]) != 1):
        raise ValueError("sos must have the shape (n_sections, 6), and ones in sos[:, 3]")
    lines = _lines(x, axis, zi, sos)
    state = allocate((len(sos), *lines.shape[:-1], 3), lines.dtype, True)
    if zi is not None:
        if np.shape(zi) != (len(sos), *replaced(np.shape(x), axis, 2)):
            raise ValueError("Invalid zi shape")
        state[..., :2] = np.moveaxis(np.asarray(zi), axis + 1, -1)
    for k in range(len(sos)):
        _filter_in_place(sos[k, :3], sos[k, 3:], lines, state[k])
    return _restored(lines, axis) if zi is None else (_restored(lines, axis), _restored(state[..., :2], axis + 1))


@implements(signal.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Any:
    """The state in which a constant input of 1 gives a constant output."""
    b, a = _normalised(b, a)
    if np.sum(a) == 0:
        raise np.linalg.LinAlgError("the filter has no steady state")
    return np.cumsum((b - a * (np.sum(b) / np.sum(a)))[:0:-1])[::-1].copy()


@implements(signal.sosfilt_zi)
def sosfilt_zi(sos: Any) -> Any:
    sos, gain = inexact(sos), 1.0
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos must be shape (n_sections, 6)")
    states = allocate((len(sos), 2), sos.dtype)
    for k in range(len(sos)):
        states[k] = gain * lfilter_zi(sos[k, :3], sos[k, 3:])
        gain = gain * (np.sum(sos[k, :3]) / np.sum(sos[k, 3:]))
    return states


def _there_and_back(run: Any, x: Any, axis: Any, padtype: Any, padlen: Any, taps: Any) -> Any:
    """`run` filters along the last axis, from the steady state for the first sample."""
    only("padtype", padtype, "odd", "even", "constant", None)
    y = np.moveaxis(np.asarray(x), axis, -1)
    n, edge = y.shape[-1], 0 if padtype is None else 3 * taps if padlen is None else max(padlen, 0)
    if n <= edge:
        raise ValueError("The length of the input vector x must be greater than padlen")
    widths = ((0, 0),) * (y.ndim - 1) + ((edge, edge),)
    if padtype is not None:
        y = np.pad(y, widths, "edge") if padtype == "constant" else np.pad(y, widths, "reflect", reflect_type=padtype)
    for _ in (0, 1):
        y = run(y)[0][..., ::-1]
    return _restored(y[..., edge : edge + n], axis)


@implements(signal.filtfilt)
def filtfilt(b: Any, a: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    steady = lfilter_zi(b, a)
    return _there_and_back(
        lambda y: lfilter(b, a, y, -1, steady * y[..., :1]), x, axis, padtype, padlen, len(steady) + 1
    )


@implements(signal.sosfiltfilt)
def sosfiltfilt(sos: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    sos = np.atleast_2d(sos)
    steady = sosfilt_zi(sos)[(slice(None), *(None,) * (np.ndim(x) - 1))]
    taps = 2 * len(sos) + 1 - min(np.sum(constant(sos[:, 2]) == 0), np.sum(constant(sos[:, 5]) == 0))
    return _there_and_back(lambda y: sosfilt(sos, y, -1, steady * y[..., :1]), x, axis, padtype, padlen, taps)


@implements(signal.detrend)
def detrend(data: Any, axis: Any = -1, type: Any = "linear") -> Any:
    only("type", type, "linear", "l", "constant", "c")
    y = np.moveaxis(inexact(data), axis, -1)
    y = y - np.mean(y, -1, keepdims=True)
    if type in ("linear", "l"):
        t = (np.arange(y.shape[-1]) - (y.shape[-1] - 1) / 2).astype(y.real.dtype)
        y = y - np.sum(y * t, -1, keepdims=True) / np.maximum(np.sum(t * t), 0.5) * t
    return _restored(y, axis)


@implements(signal.hilbert)
def hilbert(x: Any, N: Any = None, axis: Any = -1) -> Any:
    """The analytic signal has the positive frequencies twice, and no negative ones."""
    if np.iscomplexobj(x):
        raise ValueError("x must be real.")
    spectrum = np.fft.fft(np.moveaxis(np.asarray(x), axis, -1), N)
    n = spectrum.shape[-1]
    spectrum[..., 1 : (n + 1) // 2] *= 2
    spectrum[..., n // 2 + 1 :] = 0
    return _restored(np.fft.ifft(spectrum), axis)


@implements(signal.savgol_filter)
def savgol_filter(
    x: Any,
    window_length: Any,
    polyorder: Any,
    deriv: Any = 0,
    delta: Any = 1.0,
    axis: Any = -1,
    mode: Any = "interp",
    cval: Any = 0.0,
) -> Any:
    only("mode", mode, "interp", "constant", "mirror", "nearest", "wrap")
    y, half = np.moveaxis(inexact(x), axis, -1), window_length // 2
    n, powers = y.shape[-1], np.arange(polyorder + 1)
    if not 0 <= polyorder < window_length or mode == "interp" and window_length > n:
        raise ValueError("window_length must exceed polyorder, and for 'interp' it must not exceed the size of x")
    # Row k gives the derivative, at sample k, of the polynomial that fits a window. The last is for its centre.
    unit = (window_length + 1) / 2
    places = np.append(np.arange(window_length) - (window_length - 1) / 2, 0.0)[:, None] / unit
    slopes = places ** np.maximum(powers - deriv, 0) / (unit * delta) ** deriv
    for k in range(deriv):
        slopes *= powers - k
    rows = slopes @ np.linalg.pinv(places[:-1] ** powers)
    widths = ((0, 0),) * (y.ndim - 1) + ((window_length - 1 - half, half),)
    how: Any = {"mirror": "reflect", "nearest": "edge", "wrap": "wrap"}.get(static(mode))
    padded = np.pad(y, widths, constant_values=cval) if how is None else np.pad(y, widths, how)
    result = sliding(padded, rows[-1], (y.ndim - 1,), y.shape, np.multiply).astype(y.dtype)
    if mode == "interp":
        result[..., :half] = y[..., :window_length] @ rows[:half].T
        result[..., n - half :] = y[..., n - window_length :] @ rows[window_length - half : -1].T
    return _restored(result, axis)

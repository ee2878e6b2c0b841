"""`scipy.fft` and `scipy.fftpack`, down to pocketfft."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import fft
from scipy.fft._pocketfft import pypocketfft

from adjoin.compiler.record.equations import linear
from adjoin.compiler.record.natives.numpy.arrays import _delivered, graft
from adjoin.compiler.record.registry import stands_in
from adjoin.compiler.record.state import plain

NORMS: Any = "backward", "ortho", "forward"

for _backend in (fft._basic_backend, fft._realtransforms_backend, fft._fftlog_backend):
    for _name in vars(_backend).keys() & set(fft.__all__):
        if getattr(fft, _name) is not getattr(_backend, _name):
            stands_in(getattr(fft, _name))(getattr(_backend, _name))


def _transform(native: Any, model: Callable[..., Any], count: int) -> None:
    """The model takes the arguments before `out`, which is at this position."""

    @stands_in(native)
    def transform(*args: Any) -> Any:
        result = graft(plain(native, *args[:count]), model(*args[:count]))
        return _delivered(result, args[count] if args[count:] else None)


def _complex(a: Any, axes: Any, forward: Any, norm: int) -> Any:
    return np.fft.fftn(a, None, axes, NORMS[norm]) if forward else np.fft.ifftn(a, None, axes, NORMS[2 - norm])


def _from_real(a: Any, axes: Any, forward: Any, norm: int) -> Any:
    found = np.fft.rfftn(a, None, axes, NORMS[norm])
    return found if forward else found.conj()


def _to_real(a: Any, axes: Any, size: int, forward: Any, norm: int) -> Any:
    return np.fft.irfftn(a.conj() if forward else a, [*(a.shape[k] for k in axes[:-1]), size], axes, NORMS[2 - norm])


def _packed(a: Any, axes: Any, is_real: Any, forward: Any, norm: int) -> Any:
    """FFTPACK's order: the constant term, then each real part and its imaginary part."""
    a = np.moveaxis(a, axes[0], -1)
    n = a.shape[-1]
    if is_real:
        half = _from_real(a, [-1], forward, norm)
        found = np.stack([half.real, half.imag], -1).reshape(*a.shape[:-1], -1)[..., np.r_[0, 2 : n + 1]]
    else:
        parts = np.zeros((*a.shape[:-1], n // 2 * 2 + 2))
        parts[..., np.r_[0, 2 : n + 1]] = a
        found = _to_real(parts[..., ::2] + 1j * parts[..., 1::2], [-1], n, forward, norm)
    return np.moveaxis(found, -1, axes[0])


_transform(pypocketfft.c2c, _complex, 4)
_transform(pypocketfft.r2c, _from_real, 4)
_transform(pypocketfft.c2r, _to_real, 5)
_transform(pypocketfft.r2r_fftpack, _packed, 5)


def _trigonometric(native: Any, ends: dict[int, list[int]]) -> None:
    """The transpose is a transform too, but for the `ends` of a type's input, which count half."""

    def weights(shape: Any, kind: int, axes: Any) -> Any:
        found = np.ones(shape)
        for axis in axes:
            np.moveaxis(found, axis, 0)[ends.get(kind, [])] /= 2
        return found

    @stands_in(native)
    def transform(a: Any, kind: int, axes: Any, norm: int, out: Any, workers: int, ortho: Any = None) -> Any:
        other, ortho = {2: 3, 3: 2}.get(kind, kind), norm == 1 if ortho is None else ortho
        before, after = (1.0 if ortho else weights(a.shape, each, axes) for each in (other, kind))
        result = linear(
            lambda x: native(x, kind, axes, norm, None, workers, ortho),
            lambda y: native(y / before, other, axes, norm, None, workers, ortho) * after,
            a,
        )
        return _delivered(result, out)


_trigonometric(pypocketfft.dct, {1: [0, -1], 3: [0]})
_trigonometric(pypocketfft.dst, {3: [-1]})

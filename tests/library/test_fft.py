import numpy as np
from checks import fails_alike, normal, table
from numpy import fft

V, A, T = normal(6), normal(4, 5), normal(2, 3, 4)
Z = A + 1j * normal(4, 5, seed=1)

test_transforms = table(
    (lambda v: np.abs(fft.fft(v)), V),
    (lambda z, n: fft.fft(z, n, 0, "ortho"), Z, 7),
    (lambda z: fft.ifft(z, n=3), Z),
    (lambda a: (fft.rfft(a), fft.rfft(a, axis=0, norm="forward")), A),
    (lambda v: fft.irfft(fft.rfft(v) ** 2), V.astype(np.float32)),
    (lambda z: (fft.irfft(z), fft.irfft(z, 5), fft.irfft(z, 11, axis=0)), Z),
    (lambda z: fft.hfft(z), Z),
    (lambda a: fft.ihfft(a), A),
    (lambda t: fft.ifft2(fft.fft2(t) ** 2).real, T),
    (lambda t: fft.ifftn(fft.fftn(t), (3, -1), (0, 2), "forward"), T),
    (lambda a: fft.irfft2(1j * fft.rfft2(a), s=a.shape), A),
    (lambda t: fft.irfftn(fft.rfftn(t, axes=(2, 0)), norm="ortho"), T),
)

test_frequencies = table(
    (lambda d, n: (fft.fftfreq(n, d), fft.fftfreq(n + 1), fft.rfftfreq(n, d=d)), 0.3, 5),
    (lambda a: (fft.fftshift(a), fft.ifftshift(a), fft.fftshift(a, axes=1)), A),
)


def test_errors():
    fails_alike(lambda v, n: fft.fft(v, n), V, 0)
    fails_alike(lambda v: fft.fft(v, norm="none"), V)
    fails_alike(lambda z: fft.rfft(z), Z)

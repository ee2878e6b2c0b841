import numpy as np
import pytest
from checks import BACKEND, fails_alike, normal, refused, table
from scipy import fft, integrate, ndimage, signal
from scipy.spatial import distance
from values import compiled_value, values

from adjoin import differentiate

V, A, K = normal(6), normal(4, 5), normal(2, 3)
Z = A + 1j * normal(4, 5, seed=1)
TOP, BOTTOM = np.array([0.3, 0.2]), np.array([1.5, -0.4, 0.1])
SOS = signal.butter(3, 0.3, output="sos")
HOLED, CROSS = np.where(np.eye(4, 5) > 0, np.nan, A), np.array([[0.0, 1.0], [2.0, 0.0]])

test_derivatives = table(
    (lambda v, s: ndimage.gaussian_filter(v, s), V, 0.8),
    (lambda b, a, v: signal.lfilter(b, a, v), TOP, BOTTOM, V),
    (lambda a: distance.cdist(a, a[:2]), A),
    higher=False,
)

test_fourier = values(
    (lambda v: [f(v, 5, workers=2) for f in (fft.fft, fft.ifft, fft.rfft, fft.irfft, fft.hfft, fft.ihfft)], V),
    (lambda a: [f(a) for f in (fft.fft2, fft.ifft2, fft.rfft2, fft.irfft2)], A.astype(np.float32)),
    (lambda a: [f(a, 3, 0, "ortho") for f in (fft.fftn, fft.ifftn, fft.rfftn, fft.irfftn)], A),
    (lambda v: (fft.fftshift(v) * fft.fftfreq(6), fft.ifftshift(v)[:4] * fft.rfftfreq(6)), V),
    (lambda v, n: (v, fft.next_fast_len(n), fft.next_fast_len(n, real=True)), V, 131),
    (lambda v: [fft.dct(v, kind, norm="ortho") for kind in (1, 2, 3, 4)], V),
    (lambda v: [fft.idst(v, kind) for kind in (1, 2, 3, 4)], V),
    (lambda a: (fft.dst(a, 2, 3, 0, "ortho"), fft.idct(a, norm="forward")), A.astype(np.float32)),
    (lambda a: (fft.dctn(a), fft.idstn(a, 3, axes=0), fft.dstn(a, 1, (3,)), fft.idctn(a, 1, axes=[1])), A),
    (lambda z: fft.dct(z), Z),
)


@pytest.mark.parametrize("mode", ["reflect", "mirror", "nearest", "wrap", "constant"])
def test_boundaries(mode):
    def function(v):
        return ndimage.convolve1d(v[:2], v, mode=mode, cval=0.5, origin=1)

    np.testing.assert_allclose(compiled_value(function, V), function(V))


test_images = values(
    (lambda a: ndimage.laplace(a, int), A),
    (lambda a, s: ndimage.gaussian_filter(a, s, mode="nearest"), A, 0.8),
    (lambda a: ndimage.gaussian_filter(a, (0, 1.2), (1, 2), radius=2), A.astype(np.float32)),
    (lambda v, s: ndimage.gaussian_filter1d(v, s, order=3), V, 0.7),
    (lambda a: (ndimage.uniform_filter(a, (2, 3)), ndimage.uniform_filter1d(a, 4, origin=-1)), A),
    (lambda a, n: ndimage.uniform_filter(a, (n, 20), mode=("constant", "mirror"), cval=0.5, origin=-2), A, 17),
    (lambda a, k: ndimage.convolve(a, k, origin=(0, 1)), A, K),
    (lambda a, z: (ndimage.correlate(a, z[:2, :2]), ndimage.correlate1d(a, z[0])), A, Z),
    (lambda a: np.nan_to_num(ndimage.correlate(a, CROSS)), HOLED),
    (lambda a: ndimage.laplace(a, np.empty_like(a), ["wrap", "mirror"]), A),
    (lambda a: (ndimage.sobel(a, 0, float), ndimage.prewitt(a, mode="constant", cval=2.0)), A),
)

test_signals = values(
    (lambda a, k: [signal.convolve(a, k, mode) for mode in ("full", "same", "valid")], A, K),
    (lambda z, k: [signal.correlate(k, z, mode) for mode in ("same", "valid")], Z, K),
    (lambda a, k: (signal.fftconvolve(a, k, "same"), signal.oaconvolve(k[:1], a, "valid", axes=1)), A, K),
    (lambda a, k, c: (signal.convolve2d(a, k, "same", "symm"), signal.convolve2d(a, k, fillvalue=c)), A, K, 0.5),
    (lambda z, k: (signal.correlate2d(z, k, "same", "wrap"), signal.correlate2d(k, z, "valid")), Z, K),
    (lambda b, a, x: signal.lfilter(b, a, x, 0, x[:2]), TOP, BOTTOM, A),
    (lambda x, g: signal.sosfilt(SOS * np.array([g, g, g, 1, g, g]), x, zi=np.ones((2, 4, 2))), A, 0.9),
    (lambda b, a, v: (signal.filtfilt(b, a, v, padlen=3), signal.lfilter_zi(b, a)), TOP, BOTTOM, V),
)

test_smoothing = values(
    (
        lambda a: (
            signal.sosfiltfilt(SOS, a, 1, "even", 3),
            signal.sosfilt_zi(SOS),
            signal.sosfiltfilt(SOS, a.ravel()),
        ),
        A,
    ),
    (lambda a: (signal.detrend(a, 0), signal.detrend(a, type="constant"), signal.detrend(a[:, :1])), A),
    (lambda a: (signal.hilbert(a), signal.hilbert(a, 6, 0)), A),
    (lambda a: (signal.savgol_filter(a, 3, 1, axis=0), signal.savgol_filter(a, 4, 2, 1, 0.5)), A),
    (
        lambda v: (
            signal.savgol_filter(v, 5, 3, 2, mode="mirror"),
            signal.savgol_filter(v, 4, 1, mode="constant", cval=2),
        ),
        V,
    ),
    (lambda a: (ndimage.gaussian_laplace(a, 0.8), ndimage.gaussian_gradient_magnitude(a, (1, 0.6), mode="wrap")), A),
)

test_samples = values(
    (lambda a, v: (integrate.trapezoid(a, v[:5]), integrate.cumulative_trapezoid(a, v[:4], axis=0, initial=0)), A, V),
    (lambda v: [integrate.simpson(v[:n], np.cumsum(1 + v[:n] ** 2)) for n in range(1, len(v))], V),
    (lambda a, h: integrate.simpson(a, dx=h, axis=0), A, 0.3),
    (lambda a: distance.cdist(a, a + 1, "cityblock"), A),
    (lambda a: distance.squareform(distance.pdist(a, "sqeuclidean")), A),
    (lambda a: distance.squareform(a[:, :4], checks=False), A),
)


def test_errors():
    fails_alike(lambda v: ndimage.correlate1d(v, v[:3], origin=2), V)
    fails_alike(lambda a: signal.convolve(a, a.T, "valid"), A)
    fails_alike(lambda a: fft.fftn(a, axes=(0, 0)), A)
    fails_alike(lambda v: distance.squareform(v[:5]), V)


def test_refusals():
    refused(lambda a: distance.pdist(a, "cosine"), A, match="metric")


def test_a_long_convolution_is_done_by_fft():
    """Plain sums would have 10**11 terms."""
    x, v = normal(300_000), normal(300_000, seed=1)
    gradient = differentiate(lambda x: np.sum(signal.convolve(x, v) ** 2)).grad(x)
    np.testing.assert_allclose(gradient, 2 * signal.correlate(signal.convolve(x, v), v, "valid"), atol=1e-6)


def test_a_nan_spreads_where_scipy_convolves_by_fft():
    image = normal(80, 80)
    image[3, 3] = np.nan
    with pytest.warns(RuntimeWarning, match="fft convolution"):
        value = differentiate(lambda x: signal.convolve(x, np.ones((4, 4))), backend=BACKEND).vjp(image)[0]
    assert np.all(np.isnan(value))

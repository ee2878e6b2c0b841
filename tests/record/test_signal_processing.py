"""Transforms, filters and geometry on the recorded path."""

import numpy as np
import pytest
from checks import check, normal, sample
from scipy import fft, fftpack, ndimage, signal, spatial
from scipy.spatial.transform import Rotation

METRICS = "cityblock chebyshev cosine correlation seuclidean mahalanobis canberra braycurtis".split()
CASES = {
    "dct": lambda p: [
        f(p, kind, axis=0, norm=n) for f in (fft.dct, fft.idst) for kind in (1, 2, 3) for n in (None, "ortho")
    ],
    "fftpack": lambda p: (fftpack.ifft2(p), fftpack.rfft(p), fftpack.irfft(p, axis=0)),
    "welch": lambda p: signal.welch(p.ravel(), nperseg=8)[1],
    "distances": lambda p: [spatial.distance.pdist(p, metric) for metric in METRICS],
    "resample": lambda p: (signal.resample(p, 5), signal.resample_poly(p, 2, 3)),
    "lsim": lambda p: signal.lsim(([1, p[0, 0]], [1, 2 + p[0, 1], 3]), p[:, 2], np.arange(8) / 10)[1],
    "butter": lambda p: signal.sosfilt(signal.butter(3, 0.3 + p[0, 0] / 20, output="sos"), p[:, 1]),
    "tree": lambda p: (spatial.KDTree(p).query(p[:2] + 0.1, 2)[0], spatial.cKDTree(p).data),
    "periodic tree": lambda p: spatial.cKDTree(p % 3, boxsize=3).query(p[0] + 0.1)[0],
    "rotation": lambda p: (Rotation.from_rotvec(p) * Rotation.from_euler("xyz", p[0])).apply(p[1]),
    "hull": lambda p: (spatial.ConvexHull(p).volume, spatial.ConvexHull(p[:, :2]).area),
}


@pytest.mark.parametrize("name", sample(list(CASES), 4))
def test_against_differences(name):
    check(CASES[name], normal(8, 3), backend="record", higher=False, step=1e-5)


def test_filters_that_pick_by_rank():
    def filtered(x):
        return ndimage.median_filter(x, 3) * ndimage.maximum_filter(x.reshape(3, 4), 2).ravel()

    check(filtered, np.random.default_rng(0).normal(size=12), backend="record", higher=False)

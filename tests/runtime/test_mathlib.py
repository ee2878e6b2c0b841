"""The compiled overrides against extended precision, and at special values against NumPy."""

import numpy as np
import pytest

from adjoin import runtime

RNG = np.random.default_rng(0)
SIGNED = RNG.choice([-1.0, 1.0], 40_000) * 10.0 ** RNG.uniform(-310, 308, 40_000)
NEAR_AXES = np.arange(1, 600_000, 7) * (np.pi / 2)
POINTS = {
    "exp": [RNG.uniform(-746, 709.7, 100_000), RNG.normal(size=100_000), SIGNED[abs(SIGNED) < 700]],
    "log": [abs(SIGNED), RNG.uniform(0.5, 2, 100_000), 1 + RNG.normal(size=1000) * 1e-9],
    "tanh": [RNG.uniform(-25, 25, 100_000), RNG.uniform(0, 1.5, 200_000), SIGNED],
    "sin": [RNG.uniform(-10, 10, 200_000), RNG.uniform(-2e6, 2e6, 100_000), NEAR_AXES, SIGNED],
    "cos": [RNG.uniform(-10, 10, 200_000), RNG.uniform(-2e6, 2e6, 100_000), NEAR_AXES, SIGNED],
}
SPECIAL = [
    0.0,
    -0.0,
    np.inf,
    -np.inf,
    np.nan,
    5e-324,
    -5e-324,
    1.0,
    -1.0,
    709.78,
    709.79,
    -745.1,
    -745.2,
    1e308,
    -1e308,
]


def compiled(name, x):
    function = getattr(runtime, name)

    @runtime.compiled()
    def apply(x, y):
        for i in range(x.shape[0]):
            y[i] = function(x[i])

    apply(x, y := np.empty_like(x))
    return y


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs extended precision")
@pytest.mark.parametrize("name", POINTS)
def test_within_two_ulp(name):
    x = np.concatenate(POINTS[name])
    exact = getattr(np, name)(x.astype(np.longdouble))
    assert np.max(abs(compiled(name, x) - exact) / np.spacing(abs(exact).astype(float))) <= 2


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", POINTS)
def test_special_values(name, dtype):
    with np.errstate(all="ignore"):
        x = np.array(SPECIAL * 4).astype(dtype)
        got, want = compiled(name, x), getattr(np, name)(x)
    np.testing.assert_allclose(got, want, rtol=3 * np.finfo(dtype).eps)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()

import numpy as np
import pytest
from checks import BACKEND, fails_alike, normal, refused, table

from adjoin import differentiate

A, V = normal(3, 4), normal(5)

test_repeating = table(
    (lambda a, n: (np.tile(a, n), np.tile(a[0], (2, n)), np.tile(a[0, 0], 3), np.tile(a, (2, 1, 2))), A, 2),
    (lambda a, n: (np.repeat(a, n), a.repeat(n, axis=0), np.repeat(a[0, 0], 3)), A, 2),
    (lambda a: (np.repeat(a, [2, 0, 1], axis=0), np.repeat(a, [2], axis=1)), A),
    (lambda a: (np.resize(a, (5, 3)), np.resize(a.T, 5), np.resize(a[:0], 2)), A),
    (lambda a, k: (np.roll(a, k), np.roll(a, -1, axis=1), np.roll(a, 9, 0), np.roll(a[:0], 1, 0)), A, 2),
    (lambda a: (np.roll(a, (1, -2), (0, 1)), np.roll(a, 1, (0, 1)), np.roll(a, (1, 2), axis=1)), A),
)

test_padding = table(
    (lambda a, n: (np.pad(a, n), np.pad(a, (1, n)), np.pad(a, ((0, 1), (n, 0))), np.pad(a, [[1], [2]])), A, 2),
    (lambda a: np.pad(a, 1, constant_values=a[0, 0]), A.astype(np.float32)),
    (lambda a: np.pad(a, (1, 2), constant_values=((1, 2), (a[0, 0], 4))), A),
    (lambda a: np.pad(a, {-1: (1, 2)}), A),
    (lambda a, n: np.pad(a, n, mode="edge"), A, 2),
    (lambda a: np.pad(a, (2, 9), "wrap"), A),
    (lambda a: (np.pad(a, (2, 9), "reflect"), np.pad(a[:1], 2, "reflect")), A),
    (lambda a: np.pad(a, (9, 2), "symmetric"), A),
    (lambda a: np.pad(a, (2, 9), "reflect", reflect_type="odd"), A),
    (lambda v: np.pad(v, (12, 2), "symmetric", reflect_type="odd"), V),
    (lambda a: np.pad(a, (2, 3), "linear_ramp", end_values=(1, -2)), A),
    (lambda v: (np.pad(v, 2, "maximum"), np.pad(v, 1, "minimum", stat_length=2)), V),
    (lambda a: np.pad(a, 1, "mean", stat_length=(2, 3)), A),
    (lambda v: np.pad(v, 1, "empty")[1:-1], V),
)


def test_errors():
    fails_alike(lambda v, n: np.pad(v, n), V, -1)
    fails_alike(lambda v: np.pad(v[:0], 1, "edge"), V)
    fails_alike(lambda v: np.pad(v, 1, "edge", constant_values=1), V)
    fails_alike(lambda v: np.repeat(v, [1, 2]), V)
    fails_alike(lambda v: np.repeat(v, [1, 1, -1, 1, 1]), V)
    refused(lambda v: np.pad(v, 1, lambda *args: None), V, match="function as its mode")


def test_sizes_that_overflow():
    with pytest.raises(ValueError, match="too big"):
        differentiate(lambda v, n: np.pad(v, n), backend=BACKEND).vjp(V, 2**63 - 1)
    with pytest.raises(ValueError, match="too big"):
        differentiate(lambda v, n: np.resize(v, (n, n)), backend=BACKEND).vjp(V, 2**32)

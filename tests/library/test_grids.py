import numpy as np
from checks import fails_alike, normal, table

A, V, W = normal(3, 4), normal(5), normal(3)

test_grids = table(
    (lambda a: (a[np.ix_([0, 2], range(1, 4))], a[np.ix_(a[:, 0] > 0, np.array([3, 3]))]), A),
    (lambda a: (a * np.indices(a.shape), np.indices((2, 3), float, sparse=True)), A),
    (lambda v, w: np.meshgrid(v, w), V, W),
    (lambda v, w: np.meshgrid(v, w, [1, 2], indexing="ij"), V, W),
    (lambda v, w: (np.meshgrid(v, w, sparse=True), np.meshgrid(v, w, copy=False), np.meshgrid(v)), V, W),
    (lambda a, n: (a * np.mgrid[:n, 1:5], np.mgrid[0 : a[0, 0] : 3j, 0:1:0.25], np.mgrid[:3]), A, 3),
    (lambda a: np.ogrid[0 : a[0, 0] : 3j, :4], A),
    (lambda a: (a[np.s_[1:, ::2]], a[np.index_exp[1] + (None,)]), A),
    (lambda a: (a[np.unravel_index(np.argmax(a), a.shape)], np.unravel_index([1, 7], (3, 4), "F")), A),
    (lambda a: a.ravel()[np.ravel_multi_index(([0, 2], [3, 1]), a.shape)], A),
    (lambda a: a.ravel()[np.ravel_multi_index((4, -1), a.shape, ("clip", "wrap"), "F")], A),
)


def test_errors():
    fails_alike(lambda a: a[np.unravel_index(12, a.shape)], A)
    fails_alike(lambda a: a * np.ravel_multi_index((0, 4), a.shape), A)
    fails_alike(lambda v: np.meshgrid(v, v, indexing="ji"), V)

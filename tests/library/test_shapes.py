import numpy as np
from checks import fails_alike, normal, refused, table
from numpy.lib.stride_tricks import sliding_window_view

A, T, V = normal(3, 4), normal(2, 3, 4), normal(5)


def write_through_views(a):
    a = a * a
    a.view()[0] *= 2
    a.reshape(2, 6)[1, 1] = a[0, 0]
    a.ravel()[3] *= a[2, 2]
    np.rot90(a)[0] += a[0, 1]
    old = a.flat[::5]
    a.flat[::5] = 1.0
    a[:, 1] += old
    a.flatten()[0] = 7.0
    return a


def windows_see_later_writes(v):
    v = v.copy()
    windows = sliding_window_view(v, 2)
    v *= v
    return windows.prod(axis=1)


test_sizes = table(
    (lambda a: a * np.size(a) * np.size(a, 1) * np.ndim(a) * np.shape([[1, 2]])[1] * a.itemsize, A),
    (lambda a: sum(x * i * j for (i, j), x in np.ndenumerate(a)) + sum(x * x for x in a.T.flat), A),
)

test_axes = table(
    (lambda t: (t.T, t.mT, np.transpose(t, (1, 2, 0)), t.transpose(2, 0, 1), t.transpose((0, 2, 1))), T),
    (lambda t: (t.swapaxes(0, -1), np.moveaxis(t, 0, -1), np.moveaxis(t, (0, 1), (2, 0))), T),
    (lambda t: (np.rollaxis(t, 2), np.rollaxis(t, 0, 3), np.rollaxis(t, 0, -1)), T),
    (lambda a: (np.expand_dims(a, (0, -1)), np.squeeze(a[None], 0), a[:, None].squeeze()), A),
    (lambda a: (np.squeeze(a), a[:1].squeeze()), normal(3, 1, 2)),
    (lambda t: (np.flip(t), np.flip(t, (0, 2)), np.fliplr(t), np.flipud(t)), T),
    (lambda t: (np.rot90(t, 0), np.rot90(t), np.rot90(t, 2), np.rot90(t, -1, (2, 1))), T),
)

test_reshaping = table(
    (lambda t, n: (t.reshape(n, -1), t.reshape((4, 6), order="F"), np.reshape(t.T, -1)), T, 2),
    (lambda t, shape: t.reshape(shape), T, (-1, 4)),
    (lambda a: (a.ravel(), a.T.ravel(), np.ravel(a, "F"), a[:, ::2].flatten(), a.flatten("F")), A),
    (lambda a: (np.broadcast_to(a[0], (2, 4)), np.broadcast_arrays(a[:, :1], a[0], 1.0)), A),
    (lambda a, n: (sliding_window_view(a, (2, n)), sliding_window_view(a, n, axis=-1)), A, 3),
    (windows_see_later_writes, V),
    (write_through_views, A),
)


def test_errors():
    fails_alike(lambda a: a.reshape(5, -1), A)
    fails_alike(lambda a, n: a[:0].reshape(n, n), A, 2**32)
    fails_alike(lambda a: a.squeeze(0), A)
    fails_alike(lambda a: a.transpose(0, 0), A)
    fails_alike(lambda v: np.fliplr(v), V)
    fails_alike(lambda v: sliding_window_view(v, 6), V)
    refused(lambda a, n: a.reshape(2, n[0]), A, np.array([-1]), match="-1 only at run time")
    refused(lambda v: v.view(np.int64) * v, V, match="view")

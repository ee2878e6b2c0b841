import numpy as np
from checks import fails_alike, normal, table

A, S, T, V = normal(3, 4), normal(4, 4), normal(2, 3, 4), normal(5)


def filled(a, values, wrap=False):
    a = a.copy()
    np.fill_diagonal(a, values, wrap)
    return a


def diagonal_sees_later_writes(a):
    a = a.copy()
    d = a.diagonal()
    a *= a
    return d + 1


test_diagonals = table(
    (lambda a, k: (np.diag(a), np.diag(a, k), np.diag(a, 7), np.diag(a[0]), np.diag(a[0], k)), A, -1),
    (lambda a: np.diagflat(a[:2, :2], 1), A),
    (lambda t: (np.diagonal(t), t.diagonal(1, 2, 1), np.linalg.diagonal(t, offset=1)), T),
    (diagonal_sees_later_writes, A),
    (lambda t: (np.trace(t[0]), t.trace(1, -1, 0), np.linalg.trace(t)), T),
    (lambda a: (filled(a, 0.0), filled(a, -a.sum(axis=1)), filled(a.T, a[0, :2])), A),
    (lambda a, v: filled(a, v, True), normal(7, 2), V),
    (lambda t: filled(t, t[0, 1]), normal(2, 2, 2)),
)

test_triangles = table(
    (lambda a: (a * np.tri(3, 4, 1), np.tri(3, dtype=bool)), A),
    (lambda t, k: (np.tril(t), np.triu(t, k), np.tril(t[0, 0], -k)), T.astype(np.float32), 1),
    (lambda v: (np.vander(v), np.vander(v - v[0], 3, increasing=True)), V),
    (lambda s: s[np.diag_indices(4)] * s[np.diag_indices_from(s)], S),
    (lambda a, n: (a[np.triu_indices(n, k=1)], a[np.tril_indices(3, 1, 4)]), A, 3),
    (lambda a: (a[np.triu_indices_from(a)], a[np.tril_indices_from(a, -1)]), A),
)


def test_errors():
    fails_alike(lambda t: np.diag(t), T)
    fails_alike(lambda v: np.trace(v), V)
    fails_alike(lambda t: filled(t, 0.0), T)
    fails_alike(lambda a: a[np.diag_indices_from(a)], A)

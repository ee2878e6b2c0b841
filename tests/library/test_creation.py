import numpy as np
from checks import fails_alike, normal, positive, refused, table

A, V, P = normal(3, 4), normal(5), positive(3)
SINGLE = A.astype(np.float32)


def overwritten(a):
    b, c = np.empty_like(a), np.empty((3, 4), order="F")
    b.fill(a[0, 0])
    np.copyto(c, a[0])
    np.copyto(b, a, where=a > 0)
    return b * c


def copies_and_aliases(a):
    a = a * a
    same, copies = np.asarray(a), (np.array(a), a.copy(), np.copy(a), a.astype(float))
    same *= a
    return a, copies


test_filling = table(
    (lambda a, n: (a[0, 0] + np.zeros((n, 2)), np.ones(n, int), np.zeros((), bool), np.ones([2, n], order="F")), A, 3),
    (lambda a: (np.full((2, 2), a[0, 0]), np.full((2, 4), a[0], order="F"), np.full(2, 1)), SINGLE),
    (lambda a: (a + np.zeros_like(a), np.ones_like(a, int), np.full_like(a, a[0, 0], shape=2)), SINGLE),
    (lambda a, n: (a * np.eye(n, 4, k=1), np.identity(n), np.eye(2, dtype=bool)), A, 3),
    (overwritten, A),
)

test_converting = table(
    (lambda v: (np.array([[v[0], 1], (2.0, v[1])]), np.array([v, v * v]), np.array(v[0]), np.array([])), V),
    (lambda v, n: (np.array([v[k] * v for k in range(n)]), np.array(range(n)), np.array(v, ndmin=3)), V, 3),
    (lambda a: (np.ascontiguousarray(a.T), np.asfortranarray(a), a.astype(np.float32), a.astype(int)), A),
    (lambda a: (np.float32(a[0, 0]), np.float64(a), np.int32(a[0, 1] * 9)), A),
    (lambda a: (a.item(5), a.item(1, 2), a.item((2, 1)), a[:1, :1].item(), a.tolist()[1][2]), A),
    (copies_and_aliases, A),
    (lambda v: (np.fromiter((x * x for x in v), float), np.fromiter(v, np.float64, count=2)), V),
    (lambda v: np.fromfunction(lambda i, j, scale: scale * i + j, (2, 3), scale=v[0]), V),
)

test_ranges = table(
    (lambda v, n: (v * np.arange(n), np.arange(n, 0, -2), np.arange(3, dtype=float), np.arange(n, 0)), V, 5),
    (lambda p: (np.arange(p[0], 5.0, p[1]), np.arange(stop=3), np.arange(0, 1, 0.3, dtype=np.float32)), P),
    (lambda p, n: (np.linspace(p[0], p[1], n), np.linspace(0, p[0], 4, False, True), np.linspace(0, 1, 1)), P, 4),
    (lambda p: (np.linspace(p, 2.0, 4), np.linspace([0, 1], p[:2], 3, axis=1), np.linspace(0, 9, 4, dtype=int)), P),
    (lambda p: (np.linspace(p[0], 2, 3), np.linspace(p, 2.0, 3)), P.astype(np.float32)),
    (lambda p: (np.logspace(p[0], p[1], 4), np.logspace(0, 2, 3, base=p[2])), P),
    (lambda p: (np.geomspace(p[0], 100, 4), np.geomspace(-p, -9.0, 3, endpoint=False)), P),
)


def test_errors():
    fails_alike(lambda v, n: v * np.zeros(n), V, -1)
    fails_alike(lambda v: np.array([v, v[1:]]), V)
    fails_alike(lambda v: v.item(), V)
    fails_alike(lambda v: np.geomspace(0, v[0]), V)
    refused(lambda v: np.zeros(2, np.float16) * v[0], V, match="float16")

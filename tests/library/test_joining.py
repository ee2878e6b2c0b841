import numpy as np
from checks import fails_alike, normal, refused, table

A, B, T, V, W = normal(3, 4), normal(2, 4), normal(2, 3, 4), normal(5), normal(3)
SINGLE = V.astype(np.float32)


def history(v, steps):
    states = []
    for _ in range(steps):
        v = np.sin(v) * 1.5
        states.append(v)
    return states


def write_through_split(v):
    v = v.copy()
    head, tail = np.split(v, [2])
    tail *= head[0]
    return v


test_joining = table(
    (lambda a, b: np.concatenate((a, b, a * a)), A, B),
    (lambda a, w: np.concat([a, w[:, None]], axis=-1), A, W),
    (lambda a, v: np.concatenate((a.T, v, [1, 2]), axis=None), A, V),
    (lambda v: np.concatenate((v[:0], v, [v[0]]), dtype=np.float32), V),
    (lambda v: np.concatenate((v, v), out=np.zeros(10)), V),
    (lambda t: np.concatenate(t, axis=1), T),
    (lambda v: np.stack((v, -v, v * v), axis=-1), SINGLE),
    (lambda v: np.stack([v[0], v[1], 2]), V),
    (lambda t: np.stack(t, 1), T),
    (lambda a: np.vstack([a, a[0], [1, 2, 3, 4]]), A),
    (lambda a, v: (np.hstack((v, 1.0, a[0])), np.hstack((a, a))), A, V),
    (lambda a, v: (np.dstack((a, a)), np.dstack([v, v])), A, V),
    (lambda a, w: np.column_stack((np.ones(3), w, a)), A, W),
    (lambda a, b: np.block([[a, np.eye(3)], [b, np.zeros((2, 3))]]), A, B),
    (lambda v: (np.block([v, 1.0]), np.block([[v], [v]]), np.block(v)), V),
    (lambda v: (np.atleast_1d(v[0]), np.atleast_2d(v, v[0]), np.atleast_3d(v, v[None], v[0])), V),
    (lambda v: np.r_[0.0, v, 1], SINGLE),
    (lambda v: np.r_[v[0], 1:4, 0 : v[1] : 3j, [1, 2]], V),
    (lambda a, w: np.c_[w, a, 0:3], A, W),
)

test_lists_of_unknown_length = table(
    (lambda v, n: np.stack(history(v, n), axis=1), V, 4),
    (lambda v, n: np.vstack(history(v, n)), V, 4),
    (lambda v, n: np.column_stack(history(v, n)), V, 4),
    (lambda v, n: np.hstack(history(v[0], n)), V, 4),
    (lambda v, n: np.concatenate([v[:k] * k for k in range(n)]), V, 4),
    (lambda v, n: np.vstack([[v[k], 1.0] for k in range(n)]), V, 4),
    (lambda v, n: np.block([[v[i] * np.eye(2) + j for j in range(n)] for i in range(n)]), V, 2),
)

test_adding_and_removing = table(
    (lambda a, b: (np.append(a, 1.0), np.append(a, b, axis=0)), A, B),
    (lambda v: np.insert(v, 0, v[1]), V),
    (lambda v, w: np.insert(v, -1, w), V, W),
    (lambda v, w: np.insert(v, [5, 1, 1], w), V, W),
    (lambda a, w: np.insert(a, 1, w, axis=1), A, W),
    (lambda a, b: np.insert(a, [1], b, axis=0), A, B),
    (lambda a: np.insert(a, slice(1, None, 2), 0.0, axis=1), A),
    (lambda a, k: (np.delete(a, k, axis=1), np.delete(a, 2)), A, -2),
    (lambda a: (np.delete(a, (0, -1, 0), 1), np.delete(a, np.s_[::2], 0), np.delete(a, [])), A),
    (lambda v: np.delete(v, v > 0), V),
)

test_splitting = table(
    (lambda a: np.split(a, 2, axis=1), A),
    (lambda v, k: np.split(v, [k, k + 2, 9]), V, 1),
    (lambda v, cuts: np.concatenate([x * len(x) for x in np.split(v, cuts)]), V, np.array([1, 3])),
    (lambda v, n: np.array([x.sum() for x in np.array_split(v, n)]), V, 3),
    (lambda t: (np.hsplit(t, 3), np.vsplit(t, 2), np.dsplit(t, [1]), np.hsplit(t[0, 0], 2)), T),
    (lambda a: np.unstack(a, axis=1), A),
    (write_through_split, V),
)


def test_errors():
    fails_alike(lambda a: np.concatenate((a, a.T)), A)
    fails_alike(lambda a: np.concatenate((a, a[0])), A)
    fails_alike(lambda v: np.concatenate((v, 1.0)), V)
    fails_alike(lambda v, n: np.stack(history(v, n)), V, 0)
    fails_alike(lambda v, n: np.stack([v[:k] for k in range(n)]), V, 3)
    fails_alike(lambda v: np.split(v, 2), V)
    fails_alike(lambda v: np.delete(v, 5), V)
    fails_alike(lambda v: np.insert(v, 6, 0.0), V)


def test_refusals():
    refused(lambda v: np.r_["0,2", v, v], V, match="string")
    refused(lambda v: np.stack((v, v), casting="unsafe"), V, match="casting")

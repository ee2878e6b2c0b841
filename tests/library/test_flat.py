import numpy as np
import pytest
from checks import check, fails_alike, normal

A = normal(3, 4)


def assigned(a):
    b, c = np.zeros((2, 4)), a.copy()
    b.flat[:] = a[0, :3]
    b.flat[[0, -1]] = a
    b.flat[2:4] = a[0, :0]
    c.T.flat[1::3] = a[1, :2]
    c.T.flat[-2] = a[0, 0]
    c.flat[::5] += 1.0
    return b * b, c * c


def used_up(a):
    elements = a.flat
    first = next(elements)
    rest = sum(x * x for x in elements)
    return first, rest, sum(elements) + 0.0, next(elements, -1.0)


def sees_later_writes(a):
    b = a.copy()
    elements = b.T.flat
    first = next(elements)
    b[1, 0] = 3 * a[2, 2]
    return first * next(elements)


def rewound_by_a_subscript(a):
    elements = a.flat
    next(elements)
    return elements[5] * next(elements)


def read_as_copies(a):
    elements = a.flat
    part = elements[2:6]
    part *= 2
    return part, a * 1, sum(elements[k] * k for k in range(len(elements)))


def paired(a):
    return sum(k * x * y for k, (x, y) in enumerate(zip(a.flat, a.T.flat))) + max(a.flat)


def as_arrays(a):
    return np.sum(a.flat), np.dot(a.flat, a.T.flat), np.array(a[:, ::2].flat), a.flat[a.flat > 0]


@pytest.mark.parametrize(
    "function", [assigned, used_up, sees_later_writes, rewound_by_a_subscript, read_as_copies, paired, as_arrays]
)
def test_flat(function):
    check(function, A)


def test_compiled():
    check(assigned, A, backend="cpu")


def test_out_of_bounds():
    fails_alike(lambda a: a.T.flat[12], A)

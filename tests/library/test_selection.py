import numpy as np
import pytest
from checks import check, fails_alike, normal, sample, table

A, T, V = normal(3, 4), normal(3, 4, 5), normal(5)
ROWS, COLUMNS, MASK = np.array([2, -1, 0, 2]), np.array([1, 1, -4, 1]), np.array([True, False, True])
SUBSCRIPTS = [
    ROWS,
    [0, 0, -1],
    [],
    [[0, 1], [2, 2]],
    (ROWS, COLUMNS),
    (ROWS[:, None], COLUMNS),
    (ROWS, COLUMNS, 3),
    (slice(None, None, -1), COLUMNS),
    (ROWS, slice(1, 3), COLUMNS),
    (1, slice(None), COLUMNS),
    (slice(None), 1, COLUMNS),
    (..., (0, 4)),
    (ROWS, ..., COLUMNS),
    (slice(None), ROWS, ..., COLUMNS),
    (None, ROWS, None, COLUMNS),
    (slice(None), None, ROWS, COLUMNS),
    np.array(1),
    MASK,
    [False, True, True],
    (MASK, 2),
    (MASK, slice(None), [0, 1]),
    (..., V > 0),
    A > 0,
    (slice(1, None), T[0] > 0),
    T > 0,
    T > 9,
]


def changed(change):
    def function(a, v=None):
        a = a * a
        change(a) if v is None else change(a, v)
        return a * a

    return function


def written(t, subscript):
    t = np.sin(t)
    t[subscript] = np.cos(t[subscript]) * np.cumsum(t[subscript]).reshape(t[subscript].shape)
    t[subscript] *= t[0, 0, 0]
    np.add.at(t, subscript, t[subscript] ** 2)
    return t


def filled(t, subscript):
    t = np.sin(t)
    t[subscript] = t[1, 1, 1] * 2
    return t


@pytest.mark.parametrize("function", [lambda t, subscript: t[subscript], filled], ids=["read", "fill"])
@pytest.mark.parametrize("subscript", SUBSCRIPTS)
def test_subscripts(function, subscript):
    check(function, T, subscript)


@pytest.mark.parametrize("subscript", sample(SUBSCRIPTS, 2))
def test_updates(subscript):
    check(written, T, subscript, slow=True)


def permuted(v):
    v = v * v
    v[[1, 2, 0]] = v[:3]
    v[[3, 4]] = v[None, [4, 3]]
    return v


def selection_is_a_copy(a):
    a = a * a
    rows, row, taken = a[[0, 1]], a[np.array(1)], np.take(a, 1, axis=0)
    a *= a
    return rows, row, taken


def index_changes_later(v):
    index = np.array([0, 1])
    first = v[index]
    index += 2
    return first * v[index]


test_order_of_effects = table(
    (permuted, V),
    (selection_is_a_copy, A),
    (index_changes_later, V),
    (changed(lambda v: np.multiply.at(v, [0, 0, 2], v[1:4])), V),
    (changed(lambda v: np.maximum.at(v, [0, 0, 2], 3 * v[1:4])), V),
    (changed(lambda v: (np.minimum.at(v, [0, 0, 2], -v[1:4]), np.subtract.at(v, [1, 1, -1], v[:3] ** 2))), V),
    (changed(lambda a: np.add.at(a[1:], (slice(None), [0, 0]), 1.0)), A),
)

test_finding = table(
    (lambda a: (a[np.nonzero(a > 0)], a[np.where(a < 0)], np.argwhere(a > 0), np.flatnonzero(a > 0)), A),
    (lambda a: (a * np.count_nonzero(a > 0), np.count_nonzero(a, axis=0, keepdims=True)), A),
)

test_taking = table(
    (lambda a: (np.take(a, [0, -1, 5]), a.take([[0, 1]], axis=1), np.take(a, 3)), A),
    (lambda v: (np.take(v, [-7, 9], mode="wrap"), np.take(v, [-7, 9], mode="clip")), V),
    (lambda a: np.take_along_axis(a, np.argsort(a, axis=0)[:2], axis=0), A),
    (lambda a: (np.take_along_axis(a, ROWS[:3, None], 1), np.take_along_axis(a, ROWS, None)), A),
    (lambda a: (np.compress([0, 1], a, axis=0), a.compress(MASK), np.extract(a > 0, a)), A),
    (lambda a: np.select([a < -1, a < 0.5], [a * a, 2.0], a[0]), A.astype(np.float32)),
    (lambda v: np.select([v[0] > 9, v[1] < 9], [v[0], v[1]]), V),
    (lambda a: (np.choose(ROWS % 3, a), np.choose(a > 0, [a[0], 1.0]), ROWS.choose(a, mode="clip")), A),
    (lambda v: np.choose(1, v), V),
    (lambda a: np.piecewise(a, [a < -0.5, a > 0.5], [lambda x: -x, np.log, 3.0]), A),
    (lambda v: (np.piecewise(v, v > 0, [np.sqrt]), np.piecewise(v[0], [v[0] < 9], [np.sin, 0])), V),
    (lambda t: np.apply_along_axis(lambda x, p: np.sum(x**p), 1, t, 2), T),
    (lambda t: np.apply_along_axis(lambda x: x[:, None] * x[:2], 1, t), T),
)

test_putting = table(
    (changed(lambda a, v: np.put(a.T, [0, -1, 5, 0], v[:3])), A, V),
    (changed(lambda a, v: a.put(20, v[0], mode="clip")), A, V),
    (changed(lambda a, v: np.put_along_axis(a, np.argmax(a, axis=1, keepdims=True), v[:3, None], 1)), A, V),
    (changed(lambda a, v: np.put_along_axis(a, ROWS, v[0], None)), A, V),
    (changed(lambda a, v: np.putmask(a, a > 0.5, v)), A, V),
    (changed(lambda a, v: np.place(a, a > 0.5, v[:2])), A, V),
)


@pytest.mark.parametrize(
    "subscript", [[3], [-4], (ROWS, ROWS + 2), (ROWS, [0, 1]), V > 0, (0, MASK), T[:2] > 0, V, (ROWS, 4), (ROWS,) * 4]
)
def test_bad_subscripts(subscript):
    fails_alike(lambda t, subscript: t[subscript], T, subscript)
    fails_alike(filled, T, subscript)


def test_errors():
    fails_alike(lambda v: np.take(v, [5]), V)
    fails_alike(lambda v: np.take(v[:0], [0], mode="clip"), V)
    fails_alike(changed(lambda v: np.put(v, [5], 1.0)), V)
    fails_alike(changed(lambda v: np.add.at(v, [0, 1], v[:3])), V)
    fails_alike(lambda a: np.choose([0, 1, 2, 3], a), A)

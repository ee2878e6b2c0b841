import numpy as np
import pytest
from checks import check, fails_alike, normal, positive, table

from adjoin import differentiate

X, A = positive(4), normal(3, 4)
TIMES = np.array([-0.5, 0.7, 1.5, 2.5])


def halved(t):
    return 0 if t < 0 else t / 2


def counted(x, cache):
    calls = np.zeros(1)

    def scaled(each):
        calls[0] += 1
        return each * calls[0]

    return np.vectorize(scaled, cache=cache)(x)


test_options = table(
    (lambda x: np.vectorize(lambda a, b: a * b if a > b else a - b)(x[:, None], x), X),
    (lambda x: x * np.vectorize(lambda t: t * 2.5, otypes=[int])(x), X),
    (lambda x: np.vectorize(lambda t: (t * t, t > 1), "fd")(x), X),
    (lambda x: np.vectorize(lambda t, w, *, v: t * np.sum(w) * v[0], excluded={1, "v"})(x, x[1:], v=x), X),
    (lambda x: np.vectorize(otypes=[float])(lambda t, by: t * by)(x, by=x[::-1]), X),
    (lambda x: np.vectorize(lambda t: t * t)(x), X.astype(np.float32)),
    (lambda x: np.vectorize(lambda t: t * t)(x[0]), X),
    (lambda x: np.vectorize(halved, otypes=[object])(x - 1).astype(float), X),
    (lambda x: np.vectorize(lambda t: t * t, otypes=[float])(x[:0]), X),
    (lambda a: np.vectorize(np.linalg.norm, signature="(n)->()")(a), A),
    (lambda a, x: np.vectorize(lambda u, v: (np.convolve(u, v), u[0]), signature="(n), (m) -> (k), ()")(a, x), A, X),
    (lambda x: (counted(x, True), counted(x, False)), X),
    (lambda a: np.apply_along_axis(lambda row, k: np.outer(row, row[:k]), 0, a, 2), A),
)


row_norms = np.vectorize(np.linalg.norm, signature="(n)->()")
scaled_by_total = np.vectorize(lambda t, weights: t * np.sum(weights), excluded=[1])
cell_of = np.vectorize(lambda position: position * 2.5, otypes=[int])

test_from_outside = table(
    (lambda a: row_norms(a), A),
    (lambda x: scaled_by_total(x[:2], x[2:]), X),
    (lambda x: x * cell_of(TIMES), X),
)


@pytest.mark.parametrize("backend", ["python", "cpu"])
@pytest.mark.parametrize(
    "mapped",
    [lambda t: np.vectorize(halved)(t), lambda t: np.apply_along_axis(lambda row: halved(row[0]), 1, t[:, None])],
)
def test_the_first_result_gives_the_type(mapped, backend):
    f = differentiate(lambda x, times: np.sum(x * mapped(times)), backend=backend)
    np.testing.assert_array_equal(f.grad(X, TIMES), [0, 0, 0, 1])
    np.testing.assert_array_equal(f.grad(X, TIMES[::-1]), [1.25, 0.75, 0.35, 0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.vectorize(lambda t: t)(x[x > 9]),
        lambda x: np.vectorize(np.dot, signature="(n),(n)->()")(x, x[1:]),
    ],
)
def test_mistakes(function):
    fails_alike(function, X)


def test_compiled():
    check(
        lambda a: np.vectorize(lambda row, k: row * row[0] * k, signature="(n),()->(n)")(a, a[:, 0]), A, backend="cpu"
    )

import numpy as np
import pytest
from checks import check, fails_alike, normal, positive, table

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
    (lambda x: np.vectorize(lambda t: t * t, otypes=[float])(x[:0]), X),
    (lambda a: np.vectorize(np.linalg.norm, signature="(n)->()")(a), A),
    (lambda a, x: np.vectorize(lambda u, v: (np.convolve(u, v), u[0]), signature="(n), (m) -> (k), ()")(a, x), A, X),
    (lambda x: (counted(x, True), counted(x, False)), X),
    (lambda a: np.apply_along_axis(lambda row, k: np.outer(row, row[:k]), 0, a, 2), A),
)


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

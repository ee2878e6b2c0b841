"""Where CuPy means something else than NumPy does."""

import importlib

import numba
import numpy as np
import pytest
from checks import refused
from numba import cuda
from numpy.testing import assert_allclose

from adjoin import AdjoinError, differentiate

X = np.array([0.5, 1.0, 2.0])


def test_an_array_is_of_its_own_class(cp):
    def loss(x):
        xp = cp.get_array_module(x)
        answers = isinstance(x, cp.ndarray), isinstance(x[1:], np.ndarray), type(x) is cp.ndarray, xp is np
        return xp.sum(x) * (answers[0] + 2 * answers[1] + 4 * answers[2] + 8 * answers[3] + 16 * hasattr(x, "get"))

    f = differentiate(loss, backend="cuda")
    assert_allclose(f.grad(cp.asarray(X)).get(), 21)
    assert_allclose(f.grad(X), 10)
    assert_allclose(f.grad(cuda.to_device(X)).copy_to_host(), 8)


def test_a_class_that_is_not_known_is_refused(cp):
    def computed(x):
        return np.sum(x) * hasattr(np.sin(x), "__cuda_array_interface__")

    def mixed(x):
        return np.sum(x) * isinstance(np.ones(2), cp.ndarray)

    assert_allclose(differentiate(computed).grad(cp.asarray(X)).get(), 1)
    for function in (mixed, lambda x: np.sum(x) * np.isscalar(cp.sum(x))):
        refused(function, cp.asarray(X), match="whether this is a device array", backend="cuda")


def changes_an_element(x):
    y = x * x
    first = y[0]
    first *= 3
    return y.sum()


def swaps(x):
    y = x * x
    y[0], y[1] = y[1], y[0]
    return y[1] + y[2]


def changes_each(x):
    y = x * x
    for each in y:
        each *= 2
    return y.sum()


def accumulates(x):
    total, start = 0.0, x.sum()
    for i in range(len(x)):
        total += x[i] * x[i]
    copy = start.copy()
    copy *= np.sqrt(total)
    total += start
    return total + copy * 0


def on_both_sides(x):
    table, y = np.ones(3), x * x
    for i in range(1, 3):
        table[i] += table[i - 1]
        y[i] = y[i - 1] + y[i] * table[i]
    return y[2]


def largest(x):
    best, last = x[0], 0.0
    for each in x:
        if each > best:
            best = each
        last = each
    for i in range(3):
        best = best + x[i]
    return best * last


def element_or_number(x):
    y = x[0]
    for each in x:
        if each > 0.7:
            y = y * each
    return y


@pytest.mark.parametrize(
    "function, expected",
    [
        (element_or_number, [2, 1, 0.5]),
        (on_both_sides, [1, 4, 12]),
        (largest, [2, 2, 9.5]),
        (changes_an_element, [3, 2, 4]),
        (swaps, [0, 2, 4]),
        (changes_each, [2, 4, 8]),
        (accumulates, [2, 3, 5]),
    ],
)
def test_arrays_with_no_axes(cp, function, expected):
    value, gradient = differentiate(function).value_and_grad(cp.asarray(X))
    assert_allclose(value.get(), function(cp.asarray(X)).get())
    assert_allclose(gradient.get(), expected)


def renamed(x):
    same = total = x.sum()
    total *= 5
    return same


def listed(x):
    total, history = x.sum(), []
    for _ in range(len(x)):
        total *= 2
        history.append(total)
    return history[0]


def chosen(x):
    total = x.sum()
    same = total if x[0] > 0 else total * 2
    total *= 5
    return same


def passed(x):
    def scale(value):
        value *= 2

    scale(total := x.sum())
    return total


def reshaped(x):
    total = x.sum()
    view = total.reshape(1)
    total *= 2
    return view[0]


def through_a_view(x):
    total = x.sum()
    view = total[None]
    view *= 2
    return total


def filled(x):
    total = x.sum()
    total.fill(0)
    return total


@pytest.mark.parametrize("function", [renamed, listed, chosen, passed, reshaped, through_a_view, filled])
def test_a_sum_that_is_changed_under_another_name_is_refused(cp, function):
    refused(function, cp.asarray(X), match="in CuPy this .* an array with no axes", backend="cuda")


def test_cupys_scipy_and_keywords(cp):
    special = importlib.import_module("cupyx.scipy.special")
    gradient = differentiate(lambda x: special.erf(cp.asarray(x, order="C")).sum()).grad(cp.asarray(X))
    assert_allclose(gradient.get(), 2 / np.sqrt(np.pi) * np.exp(-X * X))


def interpreted(function):
    """Its source cannot be read, so it is left to the interpreter."""
    function.__code__ = function.__code__.replace(co_filename="<nowhere>")
    return function


def test_the_interpreter_is_given_each_array_as_its_own_class(cp):
    @interpreted
    def side(x):
        return 2 * isinstance(x, cp.ndarray) + (cp.get_array_module(x) is cp)

    def loss(x, data):
        return x.sum() * (side(data) + 10 * side(cp.sin(data)) + 100 * side(cp.asnumpy(data)))

    f = differentiate(loss, backend="cuda")
    assert_allclose(f.grad(cp.asarray(X), cp.asarray(X)).get(), 33)
    assert_allclose(differentiate(lambda x, data: x.sum() * side(data), backend="cuda").grad(X, X), 0)


def test_the_interpreter_may_make_and_change_cupys_arrays(cp):
    @interpreted
    def ranks(data, out):
        out[1:] = cp.cumsum(data)[1:]
        return cp.argsort(-data), np.arange(3.0)

    def loss(x, data):
        order, table = ranks(data, out := cp.zeros(3))
        return cp.sum(x[order] * out) * isinstance(order, cp.ndarray) * isinstance(table, np.ndarray)

    assert_allclose(differentiate(loss).grad(cp.asarray(X), cp.asarray(X)).get(), [3.5, 1.5, 0])
    overlapping = lambda x, data: x.sum() * ranks(y := data * 2, y[::-1])[1][1]  # noqa: E731
    with pytest.raises(AdjoinError, match="also given a view"):
        differentiate(overlapping).grad(cp.asarray(X), cp.asarray(X))


def test_the_interpreter_is_not_given_what_may_be_of_either_class(cp):
    asks, counts = interpreted(lambda x: hasattr(x, "get")), interpreted(lambda x: len(x))
    x = cp.asarray(X)
    for loss in (lambda x, y: x.sum() * asks(y.sum()), lambda x, y: x.sum() * asks(np.ones(2))):
        refused(loss, x, x, match="may ask whether it is given a device array", backend="cuda")

    def cured(x, y):
        return x.sum() * (counts(np.ones(2)) + asks(float(y.sum())) + 10 * asks(cp.asarray(np.ones(2))))

    assert_allclose(differentiate(cured).grad(x, x).get(), 12)


def test_a_numba_function_is_given_an_element_as_a_number(cp):
    @numba.njit
    def doubled(value):
        value *= 2
        return value

    assert_allclose(differentiate(lambda x: doubled(x[0]) + x.sum()).grad(cp.asarray(X)).get(), [3, 1, 1])

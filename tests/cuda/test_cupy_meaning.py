"""Where CuPy means something else than NumPy does."""

import importlib

import numpy as np
import pytest
from checks import refused
from numba import cuda
from numpy.testing import assert_allclose

from adjoin import differentiate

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


@pytest.mark.parametrize(
    "function, expected",
    [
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

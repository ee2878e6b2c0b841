"""What code can ask of its inputs beyond their numbers, and what Numba's users can give a meaning of their own."""

import operator

import numba
import numpy as np
import pytest
from checks import check
from numba.extending import overload

from adjoin import AdjoinError, differentiate

X = np.array([0.5, 1.5, 2.5])


def derivable(function):
    return differentiate(function, backend="python")


@numba.vectorize(["float64(float64, float64)"])
def blend(a, b):
    return 0.5 * a * b + b


@pytest.mark.parametrize(
    "function",
    [
        lambda x: blend.reduce(x),
        lambda x: np.sum(blend.accumulate(x) ** 2),
        lambda x: np.sum(blend.reduce(blend.outer(x, x), axis=1)),
    ],
)
def test_the_methods_of_a_vectorized_function(function):
    check(function, X)


def test_whole_numbers_stay_real_in_a_second_trace():
    def loss(p, flag):
        a = np.ones((2, 2)) if flag else np.ones(2)  # the flag has to be a constant
        return np.sum(a) * p["w"][0] * p["w"][1] * p["m"][0][0]

    assert derivable(loss).grad({"w": [1.5, 2], "m": [[1], [0.5]]}, True) == {"w": [8, 6], "m": [[12], [0]]}


def test_only_the_list_with_an_index_keeps_its_whole_numbers():
    found = derivable(lambda p: p["w"][p["at"][1]] * p["at"][0]).grad({"w": [1.5, 2], "at": [3.0, 1]})
    assert found == {"w": [0, 3], "at": [2, None]}


def test_a_whole_number_beside_a_float32():
    found = derivable(lambda p: p[0] * p[1]).grad([np.float32(1.5), 2])
    assert found == [2, 1.5] and type(found[0]) is np.float32


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a: x * (2 if a.dtype == np.float64 else 3),
        lambda x, a: x * (2 if a[1:].dtype.isnative else 3),
        lambda x, a: x * (2 if np.asarray(a, float).dtype.isnative else 3),
        lambda x, a: x * (2 if (a * 2).dtype.isnative else 3),
        lambda x, a: x * np.sum(np.ones(2, a.dtype) + a.astype(a.dtype)[:2]),
    ],
)
def test_a_dtype_has_its_byte_order(function):
    for a in (X, X.astype(X.dtype.newbyteorder()), X):
        assert derivable(function).grad(1.0, a) == function(1.0, a)


class Metres(float):
    pass


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a: x * (2 if isinstance(a, Metres) else 3),
        lambda x, a: x * (2 if isinstance(max(x, a), Metres) else 3),
        lambda x, a: x * sum(2 if isinstance(each, Metres) else 3 for each in [a] * int(a)),
    ],
)
def test_the_class_of_a_number_is_not_mistaken(function):
    assert derivable(function).grad(1.0, 4.0) == function(1.0, 4.0)
    with pytest.raises(AdjoinError, match="a is a Metres"):
        derivable(function).grad(1.0, Metres(4))


def test_an_overload_of_an_operator_has_its_say_in_compiled_code():
    def is_special(kind):
        return isinstance(kind, numba.types.UniTuple) and kind.count == 7

    @overload(operator.mul)
    def scaled(a, b):
        if is_special(a) and isinstance(b, numba.types.Integer):
            return lambda a, b: (a[0] * b, a[1] * b)

    @overload(operator.neg)
    def negated(a):
        if is_special(a):
            return lambda a: -a[2]

    @numba.njit
    def loss(x):
        seven = (x[0], x[1], x[2], x[0], x[0], x[0], x[0])
        return (seven * 3)[1] * -seven * -x[0]

    check(lambda x: loss(x), X)

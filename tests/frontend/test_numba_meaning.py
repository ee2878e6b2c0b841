"""Inside a function that Numba compiles, types and calls mean what Numba makes of them. Numba itself is the oracle."""

import math

import numba
import numpy as np
import pytest
from checks import BACKEND, check, fails_alike
from numba import cuda, njit
from numba.experimental import jitclass
from numba.extending import overload, overload_attribute, overload_method, register_jitable

from adjoin import differentiate

X = np.array([0.5, 1.5, 2.5])
SINGLE = np.array([0.1, 1.7, 2.3], np.float32)
BYTES = np.array([200, 100, 7], np.uint8)


def assert_same_value(function, *args, backend=BACKEND, tolerance=1e-13):
    """Each result has the class, the dtype and the numbers of the plain call's."""
    wanted, found = function(*args), differentiate(function, backend=backend).vjp(*args)[0]
    for position, (one, other) in enumerate(zip(found, wanted, strict=True)):
        assert (type(one), np.asarray(one).dtype) == (type(other), np.asarray(other).dtype), position
        assert one == pytest.approx(other, rel=tolerance, abs=0), position


@njit
def accumulated(x):
    total = 0.0
    for value in x:
        total += value
        if total < 0:
            break
    return total * total


def test_a_float_literal_is_float64():
    x = np.full(300_000, 0.1, np.float32)
    value, gradient = differentiate(accumulated, backend="cpu").value_and_grad(x)
    assert type(value) is float and value == pytest.approx(accumulated(x), rel=1e-9)
    assert gradient == pytest.approx(np.full(len(x), 2 * math.sqrt(value)), rel=1e-6)


@njit
def scalars(x, small, n):
    a, b = small[0], small[1]
    sums = a + b, b - n, -np.int8(a), a * x[0], x[0] * 0.1, x[1] * n, x[1] * x[2], (x[0] > 0) + (x[1] > 0)
    tests = x[0] == 0.1, x[0] > 0.1, ~(n > 0)
    powers = n**-1, 10**-3, (n - 4) ** (-n), 2**n, x[0] ** 2 * 1.0
    return *sums, *tests, *powers, n * 6364136223846793005 + 1, max(x[0], 0.1), min(x[1], 0.1), np.float32(0.1) * 3


@njit
def arrays(x, small):
    halves = (
        (small + small) // 2,
        (small + small) / 2,
        ((x > 1) + (x > 0)) * x,
        np.maximum(small + small, small),
        small + small > 150,
    )
    return (
        x * 0.1,
        x * 2,
        x * small,
        small + 100,
        np.maximum(x, 0.3),
        np.where(x > 1, small, -1),
        np.where(x > 1, x, 0.1),
        *halves,
    )


@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_operators_have_numbas_types(backend):
    assert_same_value(scalars, SINGLE, BYTES, 3, backend=backend)
    assert_same_value(arrays, SINGLE, BYTES, backend=backend)


@njit
def library_calls(x):
    return np.sum(x), np.clip(x, 0.2, 2.0), math.sqrt(x[1]), float(x[1]) * x[2], numba.float32(0.1) * x[0]


def test_library_calls_have_numbas_types():
    assert_same_value(library_calls, SINGLE)


@njit
def unified(x, flag):
    scale = 0.1
    if flag > 0:
        scale = x[1]
    return (scale,)


def test_types_on_two_paths_unify():
    assert_same_value(unified, SINGLE, 0)


def test_python_gets_its_own_numbers():
    first = njit(lambda x: x[0])
    assert_same_value(lambda x: (first(x), first(x) * x, first(x) * 0.1), SINGLE)


@njit
def running(x):
    y = x * x
    y[1:] += y[:-1]
    np.multiply(y[1:], y[:-1], y[1:])
    return y


def test_an_overlapping_update_sees_its_own_writes():
    check(running, X)


@njit(["float64(int64, float64)", "float32(float32, float32)", "int64(float64[:], float64)"])
def scaled(a, b):
    return np.sum(np.asarray(a * b)) * 1.0


@njit("UniTuple(int64, 2)(float64, int32)")
def truncated(a, n):
    return a * n, a


def test_declared_signatures_are_chosen_and_converted():
    def function(x, single):
        return scaled(2, x[0]), scaled(single[0], single[1]), scaled(x, b=1.7), scaled(2.5, x[0]), *truncated(x[2], 3.9)

    assert_same_value(function, X, SINGLE)
    assert differentiate(scaled, wrt=1, backend=BACKEND).value_and_grad(2.5, 1.5) == (scaled(2.5, 1.5), 2.0)


def test_functions_that_differ_only_in_their_signatures_share_no_code():
    def product(n, x):
        return n * x

    for signature, slope in ("f8(i8, f8)", 2.0), ("f8(f8, f8)", 2.5):
        assert differentiate(njit(signature)(product), wrt=1, backend=BACKEND).grad(2.5, 1.0) == slope


@numba.vectorize(["int64(int64)", "float32(float32)", "int64(float64)"])
def stretched(position):
    return position * 2.5


@numba.vectorize
def tenth(x):
    return x * 0.1


def test_vectorized_functions_have_their_signatures():
    def function(x, single):
        return x * stretched(x), stretched(single), stretched(BYTES), stretched(1.5), tenth(single)

    assert_same_value(function, X, SINGLE)
    assert_same_value(njit(lambda x: (x * stretched(x),)), X)


def stiffness(a):
    return a * a


POWER = 3


@overload(stiffness)
def _(a):
    if isinstance(a, numba.types.Float):
        return lambda a: a**POWER
    return None


@overload(stiffness)
def _(a):
    rank = a.ndim

    def of_an_array(a):
        return rank * np.sum(np.sin(a))

    return of_an_array


@overload_method(numba.types.Array, "weighted_total")
def _(a, weight):
    return lambda a, weight: weight * a.sum()


@overload_attribute(numba.types.Array, "last_element")
def _(a):
    return lambda a: a[-1]


@register_jitable
def tripled(a):
    return 3 * a


@njit
def with_overloads(x):
    return stiffness(x[0]) * stiffness(x) + x.weighted_total(x.last_element) + tripled(x[1])


def test_overloads_count_inside_numba_and_only_there():
    check(lambda x: with_overloads(x) * stiffness(x[1]), X)


@jitclass([("total", numba.float64)])
class Tally:
    def __init__(self):
        self.total = 0.0

    def add(self, value):
        self.total += value * 0.1
        return value


def test_the_methods_of_a_jitclass_are_numbas():
    def function(x):
        tally = Tally()
        return tally.add(x[0]), tally.total

    assert_same_value(function, SINGLE)


def test_data_is_frozen_when_numba_compiles():
    rate = 2.0
    compiled = njit(lambda x: rate * x)
    derivable = differentiate(lambda x: compiled(x) * rate, backend=BACKEND)
    assert derivable.grad(1.0) == 4.0
    rate = 3.0
    assert derivable.grad(1.0) == compiled(1.0) * rate == 9.0
    rate = 5.0
    assert derivable.grad(1.0) == compiled(1.0) * rate == 15.0


def test_integer_division_by_zero_follows_the_error_model():
    def share(x, counts):
        return (x * (counts[0] // counts[1]),)

    counts = np.array([3, 0])
    assert_same_value(njit(error_model="numpy")(share), 1.0, counts)
    with pytest.raises(ZeroDivisionError):
        differentiate(njit(share), backend=BACKEND).vjp(1.0, counts)


def test_arguments_that_no_signature_takes_fail_as_in_the_plain_call():
    fails_alike(lambda x: scaled(x, 1.0), np.ones((2, 2)))


def test_a_kernel_has_numbas_types():
    @cuda.jit
    def total(x, out):
        s = 0.0
        for k in range(len(x)):
            s += x[k] * 0.1
        out[0] = s

    def function(x):
        out = np.zeros(1)
        total[1, 1](x, out)
        return out[0]

    wanted = np.sum(SINGLE.astype(float) * 0.1)
    assert differentiate(function, backend="python").vjp(SINGLE)[0] == pytest.approx(wanted, rel=1e-14)


def test_a_function_that_is_compiled_inside_is_numbas():
    def function(x):
        return njit(lambda v: v * 0.1)(x[0]), njit("f8(i8)")(lambda n: n / 2)(x[2])

    assert_same_value(function, SINGLE)

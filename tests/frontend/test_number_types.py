"""Integers of every width, Python's that never wrap, and numbers whose type depends on the path."""

import math
import sys

import numpy as np
import pytest
from checks import check, fails_alike, refused

from adjoin import AdjoinError, differentiate

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")
X = np.array([0.5, 1.5, 2.5])
LIGHT = 299_792_458
BYTES = np.array([200, 3, 90], np.uint8), np.array([250, 1, 100], np.uint8)
KEYS = np.array([2**63 + 5, 3, 2**64 - 1], np.uint64)


def congruential(x, seed):
    state, total = np.uint32(seed), 0.0
    for each in x:
        state = state * np.uint32(1664525) + np.uint32(1013904223)
        total += each * state / 2**32
    return total


def xorshift(x, keys):
    state, total = keys[0], 0.0
    for each in x:
        state ^= state << np.uint64(13)
        state ^= state >> np.uint64(7)
        total += each * (state / 2.0**64 + (state > keys[2] // np.uint64(2)) + max(state, keys[0]) % np.uint64(5))
    return total


def masked_hash(x, seed):
    state, total = seed, 0.0
    for each in x:
        state = state * 6364136223846793005 * 3
        state = (state + 1442695040888963407) & 0xFFFFFFFFFFFF
        total += each * state / 2**48
    return total


def sign_of_a_wrapped_product(x, seeds):
    product = (seeds[0] & 0xFFFFFFFFFF) * 6364136223846793
    return x * (2.0 if product < 0 else 3.0)


def squares_that_cancel(x, n):
    return x * ((n + 1) * (n + 1) - n * n) / n


WIDE = [
    (lambda x: x * 6.022 * 10**23 / 1e23, X),
    (lambda x: x * 1e25 / LIGHT**3, X),
    (lambda x: x * (10**30 % 7) / math.factorial(25) * 1e25, X),
    (lambda x, n: sum(x / 2**k for k in range(n)), 1.5, 70),
    (lambda x, n: x * (1 << n) / 2.0**n + (n < 10**30), X, 80),
    (lambda x, n: x * (n * n * n) / 1e30, X, 10**10),
    (lambda x, n: x * n / 1e30, X, 10**30),
    (lambda x, n: x * ((n + 1) / 1e18) + (n - 1 > 0), X, sys.maxsize),
    (lambda x, atoms: x * int(atoms) / atoms, X, 6.02e23),
    (lambda x, stop: x[: int(stop)] * 2, X, 1e30),
    (lambda x: x * (2**53 + len(x) - 2 > 9007199254740992.0) + (float(2**60 + len(x)) == 2**60 + len(x)), X),
    (squares_that_cancel, X, 2 * 10**9),
    (masked_hash, X, 7),
]
SIZED = [
    (congruential, X, 7),
    (xorshift, X, KEYS),
    (sign_of_a_wrapped_product, X, np.array([2**39 + 12345])),
    (lambda x, a, b: x * (a - b) + (a * b) + (-a) + ~b + (a << 2), X, *BYTES),
    (lambda x, a, b: x * (a > 300) + (a > -1) + (a.astype(np.int8) < b) + abs(a.astype(np.int8)), X, *BYTES),
    (lambda x, a, b: x * (a[0] + b[0]) + a.sum() + np.max(a) + a[0] ** 2, X, *BYTES),
    (lambda x, keys: x * (keys % 7) + (keys > 5) + (keys >> 60) + keys / 2**64 + (keys > np.int64(-1)), X, KEYS),
    (lambda x, keys: x * int(keys[0]) / 1e19 + (keys * 1.0).astype(np.uint64)[1], X, KEYS),
    (lambda x, n: x * (n + np.int8(100)), X, np.int8(100)),
    (lambda x, a: x * ((a << a) + (-a >> a) + 1), X, np.array([3, 100, 64])),
]


@pytest.mark.parametrize("row", WIDE + SIZED, ids=lambda row: f"line{row[0].__code__.co_firstlineno}")
def test_integers_have_their_own_meaning(row):
    check(*row, wrt=(0,), higher=False)


@pytest.mark.parametrize("row", [WIDE[3], WIDE[8], WIDE[-1], *SIZED[:4], SIZED[6], SIZED[-1]])
def test_compiled_integers_have_it_too(row):
    value, _ = differentiate(row[0], backend="cpu").jvp(row[1:], row[1])
    np.testing.assert_allclose(value, row[0](*row[1:]), rtol=1e-13)


def over_a_factorial(x, n):
    product = 1
    for k in range(1, n + 1):
        product *= k
    return x * 1e18 / product


def fibonacci(x, n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return x * a / b


@pytest.mark.parametrize(
    "function, most, backend", [(over_a_factorial, 20, "python"), (over_a_factorial, 20, "cpu"), (fibonacci, 91, "cpu")]
)
def test_a_python_integer_is_refused_when_it_overflows(function, most, backend):
    assert differentiate(function, backend=backend).grad(1.0, most) == pytest.approx(function(1.0, most))
    refused(function, 1.0, most + 1, match="64 bits", backend=backend)


def test_a_remainder_needs_the_digits_of_an_integer_that_may_be_a_float():
    refused(lambda x: x * ((3 if x > 0 else 0.5) ** 40 % 7), 0.7, match="64 bits")


def test_another_kind_of_integer_gets_code_of_its_own():
    def scaled(x, n):
        return x * (n * n + 100)

    derivable = differentiate(scaled, backend="python")
    for n in (np.int64(2**40), 2**40, 100, np.int8(100), 2**60, 2**70):
        assert derivable.grad(1.0, n) == pytest.approx(float(scaled(1.0, n)))


def test_numpy_rejects_a_python_integer_that_its_type_cannot_hold():
    fails_alike(lambda x, a: x * (a + 300), X, BYTES[0])
    fails_alike(lambda x, a, n: x * (a + n), X, BYTES[0], -1)


def test_a_negative_power_of_zero_is_infinite_in_compiled_code():
    def pairs(x):
        r = np.abs(x[:, None] - x[None, :])
        return np.sum(np.where(r > 0, r**-12 - r**-1, 0.0))

    check(pairs, X, backend="cpu")


def test_the_root_of_a_negative_python_float_is_not_nan():
    check(lambda x: x**0.5, 4.0)
    refused(lambda x: abs(x**0.5), -4.0, match="complex")


def heron(a):
    x = a
    while True:
        better = 0.5 * (x + a / x)
        if abs(better - x) < 1e-12:
            return better
        x = better


def halved(x):
    while True:
        x = 0.5 * x * x
        if x < 0.05:
            x = np.sin(x) * np.cos(x) + np.exp(x)
            break
        x = np.sin(x) * np.cos(x) + np.tanh(x) / 9
    return x


@pytest.mark.parametrize("function", [heron, halved])
def test_a_compiled_endless_loop_ends_where_python_ends_it(function):
    check(function, 1.2, backend="cpu")


def asks_for_the_type(x):
    n = 3 if x[0] > 1 else 0.5
    return x[0] * (2.0 if isinstance(n, int) else 5.0) + (type(n * 2) is float)


def fills_an_array(x):
    a = np.full(3, 1 if x[0] > 1 else 0.5)
    a[0] = 2.7
    return np.sum(a * x)


def has_a_precision(x):
    s = np.float32(1) if x[0] > 1 else np.float64(1)
    return 1e7 * np.finfo(s.dtype).eps * x[1] + ((s + 1e-10) - s) * 1e10


def keeps_its_digits(x):
    s = np.float32(0.1) if x[0] > 1 else 0.1
    return x[1] * s


def wraps_on_one_path(x):
    n = np.uint8(200) if x[0] > 1 else 200
    return x[1] * (n + n)


def is_pythons_boolean_on_one_path(x):
    flag = True if x[0] > 1 else x[1] > 0
    return (flag + flag + (flag & (x[2] > 0))) * x[2] + sum(2**k for k in range(-3, len(x)))


def is_complex_on_one_path(x):
    z = -x[1] + 1j if x[0] > 1 else -x[1]
    return np.abs(np.nan_to_num(np.sqrt(z))) + x[2]


def is_an_integer_array_on_one_path(x):
    a = np.arange(3) if x[0] > 1 else np.ones(3)
    a[1] = 2.7
    return a * x


def becomes_complex_in_a_loop(x):
    state = x.copy()
    for _ in range(int(x[0] * 2 + 0.3) - 1):
        state = state * np.exp(1j * x[1])
    return np.sum(np.abs(state + 1)) + np.iscomplexobj(state)


def starts_from_integers(x):
    low = high = 0
    for value in x[x > 2.6]:
        low, high = low + value, high + value**2
    sums = np.array([low, high])
    sums[0] = 1.5
    return np.sum(sums * x[:2])


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("x", [X, X + 1])
@pytest.mark.parametrize(
    "function",
    [
        *(asks_for_the_type, fills_an_array, has_a_precision, keeps_its_digits, wraps_on_one_path),
        is_pythons_boolean_on_one_path,
        *(is_complex_on_one_path, is_an_integer_array_on_one_path, becomes_complex_in_a_loop, starts_from_integers),
    ],
)
def test_a_type_that_depends_on_the_path_is_the_plain_one(function, x):
    check(function, x, higher=False)


def test_a_total_that_starts_from_zero_needs_no_branch():
    def total(x):
        found = 0
        for value in x:
            found += value * value
        return math.sqrt(found) + float(found) / len(x) + np.array([found, x[0]])[0]

    assert "else" not in differentiate(total).source("grad", X)


def test_float16_is_not_taken_for_float32():
    def roots(x, a):
        return x * np.sqrt(a)

    try:
        value, _ = differentiate(roots, backend="python").jvp((X, BYTES[0]), X)
    except AdjoinError as error:
        assert "test_number_types.py:" in str(error)
    else:
        np.testing.assert_allclose(value, roots(X, BYTES[0]), rtol=1e-12)

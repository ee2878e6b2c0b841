"""The interpreter is given copies, and cannot tell. Nor can it smuggle a differentiated number out and back."""

import collections
import decimal
import fractions
import io
import json
import logging
import math
import warnings
import weakref

import numpy as np
import pytest
from checks import check, refused, table

pytestmark = pytest.mark.filterwarnings("ignore:.*runs in the interpreter")
X = np.array([0.7, 1.3, 2.1])
COLUMNS, BIG_ENDIAN = np.asfortranarray(np.arange(6.0).reshape(2, 3)), np.array([1.0, 2.0], ">f8")


class Token:
    pass


def same(one, other):
    class Untraceable: ...

    return one is other


def bump(one, other):
    class Untraceable: ...

    one += 1
    return float(other.sum())


def is_new(thing, seen):
    class Untraceable: ...

    count = len(seen)
    seen.add(id(thing))
    return len(seen) > count


def twice(x):
    array, token, items = np.arange(3.0), Token(), [1]
    return x * (same(array, array) + 2 * same(token, token) + 4 * same(items, items) + 8 * same(token, Token()))


def overlapping(x):
    y = np.arange(4.0)
    return x * bump(y[1:], y[:3]) * bump(y, y) * y.sum()


def remembered(x):
    one, other, seen, weak = Token(), Token(), set(), weakref.WeakSet()
    weak.add(one)
    return x * sum(is_new(each, seen) for each in (one, other, one)) * (1 + (one in weak) + 2 * (other in weak))


def quietly(x):
    before = np.seterr(divide="ignore")
    y = 1 / x
    np.seterr(**before)
    return y


test_copies_look_like_the_originals = table(
    (twice, X),
    (overlapping, X),
    (remembered, X),
    (lambda x: x * np.frombuffer(COLUMNS.tobytes("A"))[1], X),
    (lambda x: x * sum(float(each) * k for k, each in enumerate(np.nditer(2 * COLUMNS))), X),
    (lambda x: x * BIG_ENDIAN.byteswap().view("<f8").sum(), X),
    (lambda x: x * np.arange(1.0, 3.0).astype(">f8").tobytes()[0], X),
    (quietly, X),
    (lambda x: x * len(str([{1, 2}, collections.deque([1], 2), [np.int64(k) for k in range(len(x))]])), X),
    (lambda x: x * ("COLUMNS" in globals()), X),
    higher=False,
)


def test_overlap_in_compiled_code():
    check(overlapping, X, backend="cpu", slow=True)


def written_through_a_buffer(x):
    memory = bytearray(8)
    np.frombuffer(memory)[0] = x[0]
    return np.frombuffer(memory)[0] * x


def changed_behind_a_view(x):
    memory = bytearray(8)
    view = np.frombuffer(memory)
    memory[7] = 64
    return view[0] * x


def test_what_a_copy_would_hide():
    refused(written_through_a_buffer, X, match="also known to code that is not compiled")
    refused(changed_behind_a_view, X, match="changes an array that compiled code was given")
    refused(lambda x: x * BIG_ENDIAN.copy().tobytes()[0], X, match="byte order")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.as_integer_ratio()[0] / 2**52,
        lambda x: np.frombuffer(np.array([x]).tobytes(), np.int64).view(np.float64)[0],
        lambda x: int(f"{x:.12f}".replace(".", "")) / 1e12,
        lambda x: fractions.Fraction(x).numerator / 2**52,
        lambda x: int(decimal.Decimal(x) * 10**12) / 1e12,
    ],
)
def test_a_number_that_comes_back_as_integers(function):
    refused(function, 0.7, match="becomes bytes, text or integers")


def through_a_stream(x):
    stream = io.StringIO()
    print(f"{x:.12f}", file=stream)
    return int(stream.getvalue()[2:]) / 1e12


def through_a_log(x):
    stream, log = io.StringIO(), logging.Logger("model")
    log.addHandler(logging.StreamHandler(stream))
    log.warning("%r", x)
    return float(stream.getvalue())


def test_a_number_that_is_written_and_read_back():
    refused(through_a_stream, 0.7, match="becomes bytes, text or integers")
    refused(through_a_log, 0.7, match="may come back")


def test_counts_and_exponents_are_constants():
    check(lambda x: x * (len(json.dumps(x.tolist())) > 3) * len(set(x.tolist())) * math.frexp(x[0])[1], X, higher=False)


def guarded(x):
    try:
        return np.log(x - 1)
    except FloatingPointError:
        return x


def strict(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return np.log(x - 1)
        except RuntimeWarning:
            return x


def test_a_handler_for_numpys_errors():
    with np.errstate(invalid="raise"):
        check(guarded, X + 1, higher=False)
        refused(guarded, X, match="this raises FloatingPointError")
    refused(strict, X, match="this raises RuntimeWarning")

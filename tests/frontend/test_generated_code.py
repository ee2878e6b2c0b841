"""What Numba's packages are built from: functions without source, overloads that write them, SciPy's C functions."""

import ctypes
import itertools

import numba
import numpy as np
import pytest
import scipy.special.cython_special
from checks import BACKEND, check, normal
from numba import float64, njit
from numba.extending import get_cython_function_address, overload

from adjoin import differentiate
from adjoin.compiler.frontend.parsing import generated


def loops(a, b):
    total = 0
    for i in range(a):
        j = 0
        while j < b and (j != 3 or i > 1):
            j += 1
            if i == j:
                continue
            if i * j == 6:
                return -total
            total = 2 * total + (i if j % 2 else -j)
            if total > 40:
                break
        else:
            total += 100
            continue
        if 1 < i < b:
            break
    return total


def expressions(a, b, *rest, scale=2):
    log = []
    a, b = b, a
    first, (second, third) = log.append(a) or a, (log.append(b), not b)
    squares = [k * k * scale for k in range(a) if k not in (1, b)]
    table = {a: squares[1:], "b": max(b, *log)}
    table["b"] **= 2
    del log[0]
    return first, second is None, third, table, log, (lambda c: c - a)(b), sorted(log, reverse=True)


@pytest.mark.parametrize("function", [loops, expressions])
def test_the_text_that_is_written_back_has_the_same_meaning(function):
    scope = {}
    exec("\n".join(generated.text_of(function, "again")), scope)
    scope["again"].__kwdefaults__ = function.__kwdefaults__
    for args in itertools.product(range(6), repeat=2):
        assert scope["again"](*args) == function(*args)


def horner(x, degree):
    raise NotImplementedError


@overload(horner, prefer_literal=True)
def _(x, degree):
    steps = "".join(f"        out[i] = out[i] * x[i] + {k}\n" for k in range(degree.literal_value))
    scope = {"np": np}
    exec(f"def made(x, degree):\n    out = np.sin(x)\n    for i in range(len(x)):\n{steps}    return out", scope)
    return scope["made"]


@njit
def polynomials(x):
    return horner(x, 2) * horner(x, 3)


def test_an_overload_that_writes_its_implementation():
    check(polynomials, normal(3))


def test_a_compiled_function_needs_no_source():
    cube = njit(eval("lambda x: x**3 if x > 0 else -x"))
    assert differentiate(cube, backend=BACKEND).grad(2.0) == 12.0


class Quantile(numba.types.WrapperAddressProtocol):
    def __wrapper_address__(self):
        return get_cython_function_address(scipy.special.cython_special.__name__, "ndtri")

    def signature(self):
        return float64(float64)


def test_pointers_to_special_functions():
    address = get_cython_function_address(scipy.special.cython_special.__name__, "__pyx_fuse_1erfc")
    erfc, quantile = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address), Quantile()
    check(njit(lambda p: erfc(p) * quantile(p)), 0.3)

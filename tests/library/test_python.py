import cmath
import functools
import itertools
import math
import operator

import numpy as np
import pytest
from checks import check, fails_alike, normal, table

V = normal(5)

UNARY = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan asinh atanh
erf erfc gamma lgamma fabs degrees radians modf frexp floor ceil trunc isnan isinf isfinite""".split()


@pytest.mark.parametrize("name", UNARY)
def test_math_of_one_number(name):
    function = getattr(math, name)
    check(lambda x: (x, function(x)), 0.7)


@pytest.mark.parametrize("name", "atan2 copysign fmod pow hypot remainder log nextafter isclose".split())
def test_math_of_two_numbers(name):
    function = getattr(math, name)
    check(lambda x, y: (x, function(x, y)), 2.3, 0.6)


@pytest.mark.parametrize("name", "exp log sqrt sin cos tan sinh cosh tanh phase polar".split())
def test_cmath(name):
    function = getattr(cmath, name)
    check(lambda x, y: function(complex(x, y)), -0.7, 0.4)


test_math = table(
    (lambda x, n: math.acosh(x) + math.ldexp(x, n) + math.ldexp(x, -n) + math.sqrt(n), 1.7, 3),
    (lambda v: math.hypot(v[0], v[1], v[2]) + math.hypot(v[0]) + math.dist(v[:2], (1, v[3])), V),
    (lambda v: math.fsum(v) + math.prod(v, start=2), V),
    (lambda x, n: x * math.factorial(n) + math.comb(n, 2) + math.perm(n, 2) + math.isqrt(n), 0.5, 6),
    (lambda x, n: x * math.gcd(n, 4, 10) + math.lcm(n, 4), 0.5, 6),
    (lambda r, t: cmath.rect(r, t).imag + cmath.sqrt(-r).imag, 0.7, 0.4),
)

test_numbers = table(
    (lambda v: float(v[0]) * int(3 * v[1]) + float(v[2:3].sum()), V),
    (lambda x: abs(complex(x, 2 * x)) + complex(x * 1j, x).imag, 0.7),
    (lambda x: x * round(x) + round(x, 1) * x + pow(x, 3), 1.73),
    (lambda x, a: x * np.array([round(each.item(), 1) for each in a / 100]), 0.5, np.arange(-45, 200, 10)),
    (lambda x, y: divmod(x, y), -5.3, 2.0),
    (lambda x, n: x * operator.index(n) + divmod(n, 4)[1], 0.5, 7),
)

test_iterables = table(
    (lambda v: max(v) * min(v[0], v[1], 0.3) + max(v, key=abs) + min([], default=2.0), V),
    (lambda v: sum(x * x for x in v) + sum([v, v], 1.0), V),
    (lambda v: v * any(x > 1 for x in v) + all(x < 5 for x in v), V),
    (lambda v: sum(map(operator.mul, v, v[1:])) + sum(filter(lambda x: x > 0, v)), V),
    (lambda v: functools.reduce(lambda a, b: a * b + 1, v), V),
    (lambda v: sum(itertools.chain(v, [1.0, v[0]])), V),
    (lambda v: sum(a * b for a, b in itertools.pairwise(v)), V),
    (lambda v: sum(a * b for a, b in itertools.combinations(v, 2)), V),
    (lambda v: np.array(sorted(v)) + np.array(sorted(v, key=abs, reverse=True)) ** 2, V),
    (lambda v: np.array(sorted([(int(x > 0), x) for x in v], reverse=True)), V),
    (lambda x: x * np.array(sorted([3, -1, 1, 2], key=abs, reverse=True)), 0.5),
    (lambda x: x * sorted([3, 1, 2])[0] + (2 in [1, 2]) + ((x, 1) < (x, 2)), 0.5),
)


def edits_a_list(v):
    items = [v[0], v[1]] + [v[2]] * 2
    items.extend(v[3:])
    items.insert(1, 2.0 * v[0])
    items.reverse()
    other = items.copy()
    other.sort()
    return np.array(items) * np.array(other) + items.index(v[1]) + items.count(v[2])


def edits_a_dict(x):
    entries = {"a": x}
    entries.update({"b": x * x}, c=3.0)
    entries.setdefault("d", 2 * x)
    taken = entries.copy().pop("b") + entries.pop("e", 1.0) + entries.get("f", x)
    return taken * sum(entries.values()) + sum(len(key) * value for key, value in entries.items())


test_containers = table((edits_a_list, V), (edits_a_dict, 0.7))


def test_errors():
    fails_alike(lambda x: x * int(x * np.inf), 0.5)
    fails_alike(lambda v: max(v[:0]), V)
    fails_alike(lambda x: x * math.factorial(int(-4 * x)), 0.5)
    fails_alike(lambda x: x * math.comb(int(-4 * x), 2), 0.5)

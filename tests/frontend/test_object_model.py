"""Each special method that Python would call is called, or the line is refused. None is passed over."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from checks import check, refused

X = np.array([0.3, 0.8, -0.5])


class Box:
    def __init__(self, v):
        self.v = v


class Doubling:
    def __set_name__(self, owner, name):
        self.name = f"_{name}"

    def __get__(self, instance, owner=None):
        return getattr(instance, self.name) + 1

    def __set__(self, instance, value):
        setattr(instance, self.name, 2 * value)


class Described(Box):
    v = Doubling()


class Thrice:
    def __init__(self, method):
        self.method = method

    def __call__(self, *args):
        return self.method(*args)

    def __get__(self, instance, owner):
        return lambda *args: 3 * self(instance, *args)


class Logged:
    def __init__(self, method):
        functools.update_wrapper(self, method)

    def __call__(self, *args):
        return self.__wrapped__(*args)

    def __get__(self, instance, owner):
        return functools.partial(self, instance)


class Decorated(Box):
    @Thrice
    def times(self, k):
        return self.v * k

    @Logged
    def over(self, k):
        return self.v / k


class Proxy(Box):
    def __getattr__(self, name):
        return getattr(self.v, name)


@dataclass
class Record:
    v: float


class Guarded(Record):
    @property
    def v(self):
        return self._v

    @v.setter
    def v(self, value):
        self._v = value**2

    @v.deleter
    def v(self):
        self._v *= 3


@dataclass
class Converting:
    v: float

    def __setattr__(self, name, value):
        object.__setattr__(self, name, 2 * value)


class Validating(Box):
    def __setattr__(self, name, value):
        if name == "v" and value < -9:
            raise ValueError("too low")
        super().__setattr__(name, value**3)


class Scalar(Box):
    def __add__(self, other):
        return self.v + other.v

    def __iadd__(self, other):
        return NotImplemented

    def __rmul__(self, other):
        return other * self.v**2

    def __lt__(self, other):
        return False

    def __eq__(self, other):
        return self.v > 0

    def __divmod__(self, other):
        return 6 * self.v, other


class Special(Scalar):
    def __radd__(self, other):
        return self.v * other.v

    def __gt__(self, other):
        return True


class Inheriting(Scalar):
    pass


class OptsOut(Scalar):
    __array_ufunc__ = None


class Outranks(Scalar):
    __array_priority__ = 100


class Named(NamedTuple):
    a: float
    b: float

    def __getitem__(self, name):
        return getattr(self, name)

    def __rmul__(self, k):
        return k * self.a


def deleted(x):
    thing = Guarded(x[0])
    del thing.v
    return thing.v


def added_in_place(x):
    total = Scalar(x[0])
    total += Scalar(x[1])
    return total**2


def keys_that_come_later(x):
    d = {"a": x[0]}
    keys = d.keys()
    d["b"] = x[1] ** 2
    return sum(d[key] for key in keys) * len(", ".join(keys))


@pytest.mark.filterwarnings("ignore:.*interpreter")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: Described(x[0]).v ** 2,
        lambda x: Decorated(x[0]).times(x[1]) * Decorated(x[1]).over(x[2]),
        lambda x: Proxy(x).sum() * Proxy(x).T[1],
        lambda x: Guarded(x[0]).v,
        deleted,
        lambda x: Converting(x[0]).v * Validating(x[1]).v,
        lambda x: Scalar(x[0]) + Special(x[1]),
        lambda x: (Scalar(x[0]) + Inheriting(x[1])) ** 2,
        lambda x: x[0] if Scalar(x[0]) < Special(x[1]) else x[1],
        lambda x: x[0] if Scalar(x[0]) != "text" else x[1],
        lambda x: divmod(Scalar(x[0]), 2)[0],
        added_in_place,
        lambda x: x[0] * Scalar(x[1]),
        lambda x: x * OptsOut(x[1]) + x * Outranks(x[2]),
        lambda x: 2.0 * Named(x[0], x[1]) * Named(x[1], x[2])["b"],
        lambda x: x[0] if isinstance(Box(1.0), int | Made) else x[1],
        lambda x: getattr(Proxy(np.ones(2)), "size", 7.0) * x[0],
        keys_that_come_later,
        lambda x: x[0] if {"a": x, "b": x}.keys() == {"b": 1, "a": 2}.keys() else x[1],
        lambda x: x[0] if {"a": x}.keys() <= {"a", "b"} else x[1],
    ],
)
def test_special_methods_are_called(function):
    check(function, X)


class Intercepting(Box):
    def __getattribute__(self, name):
        return 3 * object.__getattribute__(self, name)


class Meta(type):
    def __call__(cls, v):
        return super().__call__(2 * v)

    def __instancecheck__(cls, instance):
        return True


class Made(Box, metaclass=Meta):
    pass


class Backwards(NamedTuple):
    a: float
    b: float

    def __iter__(self):
        return iter((self.b, self.a))


def changes_class(x):
    thing = Box(x[0])
    thing.__class__ = Described
    return thing.v


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (lambda x: Intercepting(x[0]).v, "defines __getattribute__"),
        (lambda x: getattr(Proxy(x), "T", x[::-1])[0], "defines __getattr__"),
        (lambda x: Made(x[0]).v, "metaclass of Made defines __call__"),
        (lambda x: x * Scalar(x[0]), "NumPy would turn a Scalar into an array"),
        (lambda x: x[0] * Named(x[1], x[2]), "NumPy would turn a tuple of 2 into an array"),
        (lambda x: next(iter(Backwards(x[0], x[1]))), "a tuple with its own __iter__"),
        (changes_class, "__class__"),
    ],
)
def test_the_others_are_refused(function, match):
    refused(function, X, match=match)


def test_a_descriptor_of_an_argument():
    check(lambda x, thing: thing.v * x, X, Described(0.4))

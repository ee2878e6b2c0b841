"""Data that only looks like plain numbers is differentiated or refused, and the user's text is never taken for code."""

import argparse
import array
import collections
import decimal
import fractions
import types

import numpy as np
import pytest
from checks import BACKEND

import adjoin
from adjoin import Active, AdjoinError, Duplicated, Forward, Reverse, autodiff, differentiate, jvp_rule, vjp_rule

X = np.array([0.5, 1.5, 2.5])
MASKED = np.ma.array([1.0, -999.0, 3.0], mask=[False, True, False])


def derivable(function, **options):
    return differentiate(function, backend=BACKEND, **options)


def first(p):
    return p["a"] * float(p["w"][0])


def whole(p):
    return p["a"] * float(p["w"])


def field(p):
    return p["a"] * float(p["w"].k)


class Law(argparse.Namespace):
    def __call__(self, x):
        return self.k * x


FOREIGN = {
    "callable": (field, lambda: Law(k=3.0)),
    "Series": (first, lambda: pytest.importorskip("pandas").Series([3.0])),
    "DataFrame": (lambda p: p["a"] * p["w"][0][0], lambda: pytest.importorskip("pandas").DataFrame([[3.0, "a"]])),
    "JAX": (first, lambda: pytest.importorskip("jax.numpy").array([3.0])),
    "record": (first, lambda: np.array([(3.0, 1)], "f2,f2")[0]),
    "float16": (whole, lambda: np.float16(3)),
    "longdouble": (whole, lambda: np.longdouble(3)),
    "float16 array": (first, lambda: np.array([3], np.float16)),
    "object array": (first, lambda: np.array([3.0, None])),
    "masked": (first, lambda: np.ma.array([3.0])),
    "Fraction": (whole, lambda: fractions.Fraction(3)),
    "Decimal": (whole, lambda: decimal.Decimal(3)),
    "deque": (first, lambda: collections.deque([3.0])),
    "OrderedDict": (first, lambda: collections.OrderedDict({0: 3.0})),
    "array": (first, lambda: array.array("d", [3.0])),
    "Namespace": (field, lambda: argparse.Namespace(k=3.0)),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_foreign_numbers_in_the_argument_are_refused_if_they_are_read(kind):
    function, make = FOREIGN[kind]
    p = {"a": 2.0, "w": make()}
    with pytest.raises(AdjoinError, match=r'test_foreign_data.py:\d+: p\["w"\] is a'):
        derivable(function).grad(p)
    assert derivable(lambda p: p["a"] ** 2).grad(p) == {"a": 4.0, "w": None}


def test_foreign_data_with_no_real_numbers_is_constant_until_it_has_some():
    f = derivable(first)
    assert f.grad({"a": 2.0, "w": collections.deque([3])}) == {"a": 3.0, "w": None}
    with pytest.raises(AdjoinError, match="deque"):
        f.grad({"a": 2.0, "w": collections.deque([3.5])})


def test_foreign_numbers_in_an_inner_argument_are_refused():
    def outer(a, w):
        return adjoin.grad(first)({"a": a, "w": w})["a"]

    with pytest.raises(AdjoinError, match="deque"):
        derivable(outer).grad(2.0, collections.deque([3.0]))


def squares(a):
    return np.sum(np.array(a) ** 2)


def test_whole_numbers_in_a_matrix_of_lists_are_real():
    matrix, slopes = [[1, 2], [3, 4.5]], [[2.0, 4.0], [6.0, 9.0]]
    assert derivable(squares).grad(matrix) == slopes
    assert derivable(squares).grad([[1, 2]]) == slopes[:1]
    assert derivable(lambda p: squares(p["m"]) * p["n"]).grad({"m": matrix, "n": 1}) == {"m": slopes, "n": None}
    assert derivable(lambda x: adjoin.grad(squares)([[1, 2], [3, x]])[1][0] * x).grad(4.5) == 6.0
    assert adjoin.flatten({"m": matrix, "n": 1})[0].tolist() == [1, 2, 3, 4.5]
    assert autodiff(Reverse, squares, Active(matrix), backend=BACKEND) == (slopes,)
    assert autodiff(Forward, squares, Duplicated(matrix, adjoin.shadow(matrix)), backend=BACKEND) == 0.0


def test_whole_numbers_that_are_indices_stay_integers():
    def stretch(springs):
        return sum(k * (X[i] - X[j]) ** 2 for i, j, k in springs)

    assert derivable(stretch).grad([[0, 1, 0.5], [0, 2, 0.25]]) == [[None, None, 1.0], [None, None, 4.0]]


def square(x):
    return x * x


@pytest.mark.parametrize(
    "use",
    [
        lambda: derivable(square).vjp(X)[1](MASKED),
        lambda: derivable(square).vjp(X[None])[1]([MASKED]),
        lambda: derivable(square).jvp((X,), MASKED),
        lambda: derivable(square).jvp((1.0,), np.ma.masked),
        lambda: derivable(squares).hvp((X,), MASKED),
        lambda: autodiff(Forward, square, Duplicated(X, MASKED), backend=BACKEND),
        lambda: autodiff(Reverse, square, Active(X), seed=MASKED, backend=BACKEND),
        lambda: adjoin.flatten({"w": MASKED}),
        lambda: adjoin.flatten(X)[1](MASKED),
    ],
)
def test_a_mask_is_not_dropped(use):
    with pytest.raises(AdjoinError, match="masked elements"):
        use()


def test_a_masked_array_that_hides_nothing_is_a_cotangent():
    assert derivable(square).vjp(X)[1](np.ma.array(X)).tolist() == (2 * X * X).tolist()


def test_a_rule_and_its_function_cannot_give_masked_arrays():
    def copied(x):
        return x.copy()

    def hidden(x):
        return np.ma.masked_less(x, 1.0)

    vjp_rule(copied)(lambda args, value, cotangent: np.ma.masked_less(args[0], 1.0))
    jvp_rule(hidden)(lambda args, value, tangents: tangents[0])
    with pytest.raises(AdjoinError, match="masked elements"):
        derivable(lambda x: np.sum(copied(x))).grad(X)
    with pytest.raises(AdjoinError, match="MaskedArray"):
        derivable(lambda x: hidden(x).sum() + x[0]).grad(X)


class Percent(float):
    def __rmul__(self, other):
        return other * float(self) / 100


class Dozens(int):
    def __rmul__(self, other):
        return other * 12 * int(self)


class Turned(complex):
    def __rmul__(self, other):
        return other * complex(self) * 1j


class Metres(float):
    def __repr__(self):
        return f"{float(self)} m"


@pytest.mark.parametrize("plain, odd", [(5.0, Percent(5)), (5, Dozens(5)), (5j, Turned(5j)), (X, np.ma.array(X))])
def test_code_for_a_plain_type_does_not_serve_its_subclass(plain, odd):
    def captured(x):
        return np.sum(x * rate).real

    given, rate = derivable(lambda x, rate: np.sum(x * rate).real), plain
    assert given.grad(2.0, plain) == derivable(captured).grad(2.0) == np.sum(plain).real
    rate = odd
    for call in (lambda: given.grad(2.0, odd), lambda: derivable(captured).grad(2.0)):
        with pytest.raises(AdjoinError, match="no rule"):
            call()


def test_a_subclass_keeps_its_operators_or_has_none_of_its_own():
    assert derivable(lambda x, rate: x * (3.0 * rate)).grad(2.0, Percent(50)) == 1.5
    assert derivable(square).grad(Metres(3)) == 6.0


@pytest.mark.parametrize(
    "name", ["lambda", "T-1", "k if print('ran') else p.k", "\N{MICRO SIGN}", "a\n\"'\\", "", "\0"]
)
def test_a_field_may_have_any_name(name, capsys):
    def loss(p):
        return p.k * getattr(p, name) ** 2

    p = types.SimpleNamespace(**{"k": 2.0, name: 3.0})
    assert vars(derivable(loss).grad(p)) == {"k": 9.0, name: 12.0}
    assert derivable(loss).jvp((p,), p)[1] == 54.0
    assert vars(autodiff(Reverse, loss, Active(p), backend=BACKEND)[0]) == {"k": 9.0, name: 12.0}
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    "key", [float("inf"), np.int64(3), np.float32(0.1), np.str_("a"), "__function__", ("a", -np.inf)]
)
def test_a_dict_may_have_any_key(key):
    def loss(p):
        return sum(value**2 for value in p.values())

    assert derivable(loss).grad({key: 3.0, "b": 1.0}) == {key: 6.0, "b": 2.0}
    assert derivable(loss).jvp(({key: 3.0},), {key: 1.0})[1] == 6.0

"""A dict's keys come in the order that Python gives them, on every path."""

import copy
import json
from collections import defaultdict

import numpy as np
import pytest
from checks import check, refused

from adjoin import differentiate

POINTS = [np.array([a, b]) for a in (-0.7, 0.7) for b in (-0.4, 0.4)]


def added_twice(x):
    d = {}
    if x[0] > 0:
        d["p"] = x[0]
    d["q"] = x[1] ** 2
    d["p"] = x[0] ** 3
    return d


def built_in_two_orders(x):
    d = {}
    if x[0] > 0:
        d["p"], d["q"] = x[0] ** 2, x[1]
    else:
        d["q"], d["p"] = x[1] ** 3, x[0]
    return d


def written_in_two_orders(x):
    return {"p": x[0] ** 2, "q": x[1]} if x[0] > 0 else {"q": x[1] ** 3, "p": x[0]}


def moved_to_the_end(x):
    d = {"p": x[0], "q": x[1] ** 2}
    d["p"] = d.pop("p") ** 3
    return d


def moved_on_one_path(x):
    d = {"p": x[0], "q": x[1] ** 2, "r": x[0] * x[1]}
    if x[0] > 0:
        del d["p"]
    d["p"] = x[0] ** 3
    return d


def added_in_a_loop(x):
    d = defaultdict(float)
    for value in x:
        if value > 0:
            d["p"] += value**2
        else:
            d["q"] += value**3
    return d


def partly_there(x):
    d = {}
    if x[0] > 0:
        d["p"] = x[0] ** 2
    d["q"] = x[1] ** 3
    if x[1] > 0:
        d["r"] = x[0] * x[1]
    return d


def in_a_loop(d):
    total = 0.0
    for key, value in d.items():
        total = 2 * total + value * (3 if key == "p" else 1)
    return total


def by_keys(d):
    total = 0.0
    for key in d.keys():  # noqa: SIM118
        total = 2 * total + d[key]
    return total


def named(p, q, r=1.0):
    return p * q**2 * r


def forwarded(**keywords):
    return named(**keywords)


COMPLETE = [added_twice, built_in_two_orders, written_in_two_orders, moved_to_the_end, moved_on_one_path]
READERS = [
    lambda d: np.array(list(d.values())),
    lambda d: in_a_loop(d) + by_keys(copy.deepcopy(d)) ** 2,
    lambda d: len(d) * sum(k * value for k, value in enumerate(d.values(), 1)),
    lambda d: in_a_loop({key: value**2 for key, value in d.items()}),
]
READERS_OF_COMPLETE = [
    lambda d: in_a_loop({"s": 1.0, **d, "t": 2.0, "q": 3.0}) + in_a_loop(d | {"a": d["p"]}) * in_a_loop(d.copy()),
    lambda d: forwarded(**d),
]


@pytest.mark.parametrize(
    "make, read",
    [(make, read) for make in [*COMPLETE, added_in_a_loop, partly_there] for read in READERS]
    + [(make, read) for make in COMPLETE for read in READERS_OF_COMPLETE],
)
def test_order(make, read):
    f = differentiate(lambda x: np.sum(np.cumsum(np.atleast_1d(read(make(x)))) ** 2), backend="python")
    for x in POINTS:
        value, gradient = f.value_and_grad(x)
        steps = 1e-6 * np.eye(2)
        assert value == pytest.approx(f(x), rel=1e-12)
        assert gradient == pytest.approx([(f(x + h) - f(x - h)) / 2e-6 for h in steps], rel=1e-6)


def test_compiled():
    check(lambda x: in_a_loop(added_in_a_loop(x)), np.array([-0.7, 0.4, -0.2]), backend="cpu")


def test_an_argument_has_its_own_order():
    def cycled(d):
        d = dict(d)
        d["q"] = d.pop("q")
        return in_a_loop(d)

    f = differentiate(cycled, backend="python")
    assert f.grad({"q": 0.3, "p": 0.5, "r": 0.2}) == {"q": 1, "p": 12, "r": 2}
    assert f.grad({"r": 0.3, "q": 0.5, "p": 0.2}) == {"q": 1, "p": 6, "r": 4}


def test_the_interpreter_sees_the_order(capsys):
    def report(x):
        d = {"p": 1, "q": 2} if x[0] > 0 else {"q": 3, "p": 4}
        print(d, json.dumps(d))
        return x[0] ** 2

    f = differentiate(report, backend="python")
    for x in POINTS:
        f(x)
        plain = capsys.readouterr().out
        f.grad(x)
        assert capsys.readouterr().out == plain


def test_an_inner_derivative_needs_the_order():
    inner = differentiate(in_a_loop)
    refused(lambda x: inner.grad(written_in_two_orders(x))["p"], POINTS[0], match="order of this dict's keys")


def test_the_order_of_keywords_that_is_lost_is_refused():
    def weighted(**keywords):
        return in_a_loop(keywords)

    refused(lambda x: weighted(**written_in_two_orders(x)), POINTS[0], match="order of these keyword arguments")


def test_a_key_of_a_shared_dict_is_not_deleted():
    def drop(x):
        rows = [{"p": value, "q": value**2} for value in x]
        for row in rows:
            row["q"] *= 2
        del rows[0]["p"]
        return x[0] * ("p" in rows[0])

    refused(drop, POINTS[0], match="deleted from a dict that is shared")


@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_a_result_has_its_own_order(backend):
    def function(x):
        entries = {"low": 2 * x} if x < 0 else {}
        entries["high"] = x * x
        entries["low"] = 3 * x
        return entries

    f = differentiate(function, backend=backend)
    for x in (-1.0, 2.0):
        value, tangent = f.jvp((x,), 1.0)
        assert list(value.items()) == list(function(x).items())
        assert list(tangent) == list(value) and tangent == {"high": 2 * x, "low": 3.0}
        assert f.vjp(x)[1]({"high": 1.0, "low": 1.0}) == 2 * x + 3
        assert f.jacobian(x) == tangent

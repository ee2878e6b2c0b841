"""An exception that leaves a derivative has the frames that the plain call would show."""

import importlib
import json
import sys
import traceback

import numpy as np
import pytest
from click.testing import CliRunner

import adjoin
from adjoin import differentiate
from adjoin.cli import main

X, WILD = np.array([1.0, 2.0, 3.0]), np.array([0, 7])


class TooHot(Exception):
    pass


def pick(x, indices):
    total = 0.0
    for i in indices:
        total += x[i] ** 2
    return total


def parse(text):
    return json.loads(text)


def model(x, indices, fault):
    assert fault != 1
    assert fault != 2
    if fault == 3:
        raise ValueError("not this one")
    if fault == 4:
        raise TooHot(f"{x[0]} is too hot", fault)
    if fault == 5:
        x = x * np.linalg.cholesky(-np.eye(2))[0, 0]
    return 2 * pick(x, indices)


def outer(x, indices, fault):
    y = np.sin(x)
    return model(y, indices, fault)


def frames(call, file=__file__):
    with pytest.raises(Exception) as caught:
        call()
    found = [(x.name, x.lineno, x.line) for x in traceback.extract_tb(caught.tb) if file.endswith(x.filename)]
    return caught.value, [each for each in found if each[0] not in ("frames", "<lambda>")]


@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_frames_are_those_of_the_plain_call(backend):
    f = differentiate(outer, backend=backend)
    for fault in range(6):
        plain, expected = frames(lambda: outer(X, WILD, fault))
        error, found = frames(lambda: f.grad(X, WILD, fault))
        assert found == expected and len(found) >= 2
        assert type(error) is type(plain) and not hasattr(error, "__notes__")
        assert fault not in (3, 4) or error.args == plain.args


@pytest.mark.parametrize(
    "method",
    [
        lambda f: f.jvp((X, WILD, 0), X),
        lambda f: f.hessian(X, WILD, 0),
        lambda f: f.vjp(X, WILD, 0),
        lambda f: adjoin.autodiff(adjoin.Reverse, outer, adjoin.Duplicated(X, 0 * X), WILD, 0, backend="python"),
    ],
)
def test_every_mode(method):
    assert frames(lambda: method(differentiate(outer, backend="python")))[1] == frames(lambda: outer(X, WILD, 0))[1]


@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_an_interpreted_call(backend):
    def f(x):
        scale = parse("[2")
        return x * scale

    plain, expected = frames(lambda: f(1.0))
    error, found = frames(lambda: differentiate(f, backend=backend).grad(1.0))
    assert found == expected and (type(error), str(error)) == (type(plain), str(plain))
    assert "decoder.py" in traceback.extract_tb(error.__traceback__)[-1].filename


def test_a_rule_that_raises_in_a_pullback():
    def square(x):
        return x * x

    @adjoin.vjp_rule(square)
    def rule(args, value, cotangent):
        assert cotangent > 0, "only upward"
        return 2 * args[0] * cotangent

    def f(x):
        return square(x)

    _, pullback = differentiate(f, backend="python").vjp(2.0)
    _, found = frames(lambda: pullback(-1.0))
    assert [line for _, _, line in found] == ["return square(x)", 'assert cotangent > 0, "only upward"']


def test_a_loop_that_serves_two_callers_blames_neither():
    def f(x, first, second):
        a = pick(x, first)
        b = pick(x, second)
        return a * b

    _, expected = frames(lambda: f(X, WILD * 0, WILD))
    _, found = frames(lambda: differentiate(f, backend="python").jvp((X, WILD * 0, WILD), X))
    assert found in (expected, expected[-1:])


def test_an_emitted_file_that_has_moved_with_its_source(tmp_path, monkeypatch):
    package = tmp_path / "before" / "tide"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "level.py").write_text("def level(x, i):\n    y = 2 * x\n    return y[i]\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    line = ["emit", f"{package}/level.py:level", "--example", "np.ones(3), 0", "-o", f"{package}/slopes.py"]
    assert CliRunner().invoke(main, line).exit_code == 0
    assert str(tmp_path) not in (package / "slopes.py").read_text().partition("\n\n")[2]
    del sys.modules["tide"], sys.modules["tide.level"]
    monkeypatch.syspath_prepend(package.parent.rename(tmp_path / "after"))
    slopes = importlib.import_module("tide.slopes")
    error, found = frames(lambda: slopes.level_grad(X, 3), "tide/level.py")
    del sys.modules["tide"], sys.modules["tide.slopes"]
    assert type(error) is IndexError and found == [("level", 3, "return y[i]")]

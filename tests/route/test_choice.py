"""Which path a call takes, what is remembered of that, and what is still refused."""

import os
import subprocess
import sys
from statistics import median_low

import numpy as np
import pandas as pd
import pytest
from checks import BACKEND, check, normal
from click.testing import CliRunner

import adjoin
from adjoin import AdjoinError, differentiate
from adjoin.cli import main
from adjoin.compiler.base import effort
from adjoin.compiler.frontend import trace
from adjoin.compiler.record import methods

X = np.array([1.0, 2.0, 3.0])


def cubes(x):
    class Box:  # the tracer takes no class definition
        value = x**3

    return np.sum(Box.value)


def squares(x):
    return np.sum(x**2)


@pytest.fixture
def traces(monkeypatch):
    made, original = [], trace._trace
    monkeypatch.setattr(trace, "_trace", lambda t, request, given: made.append(request) or original(t, request, given))
    return lambda function: sum(request.function is function for request in made)


def is_recorded(function, *args, **options):
    return "recorded: " in differentiate(function, **{"backend": BACKEND} | options).explain(*args)


def test_what_the_compiler_refuses_is_recorded():
    check(cubes, X)
    f = differentiate(cubes, backend=BACKEND)
    np.testing.assert_allclose(f.hessian(X), np.diag(6 * X))
    assert "recorded: test_choice.py:" in f.explain(X)


def test_the_back_end_can_force_either_path():
    assert not is_recorded(squares, X)
    assert 'backend="record" asks for it' in differentiate(squares, backend="record").explain(X)
    np.testing.assert_allclose(adjoin.grad(squares, backend="record")(X), 2 * X)
    with pytest.raises(AdjoinError, match=r"test_choice.py:\d+: .*class"):
        adjoin.grad(cubes, backend="cpu")(X)


def test_the_fallback_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("ADJOIN_DISABLE", "record")
    with pytest.raises(AdjoinError, match="class"):
        adjoin.grad(cubes, backend=BACKEND)(X)


def test_a_function_is_refused_only_once(traces):
    def make(scale):
        def scaled(x):
            return scale * cubes(x)

        return scaled

    adjoin.grad(make(1.0), backend=BACKEND)(X)
    again = make(2.0)
    np.testing.assert_allclose(adjoin.value_and_grad(again, backend=BACKEND)(X + 1)[1], 6 * (X + 1) ** 2)
    assert traces(again) == 0


def test_a_verdict_is_about_the_code_that_was_reached_and_the_kinds_of_argument():
    def make(inner):
        return lambda x: inner(x)

    assert is_recorded(make(cubes), X)
    assert not is_recorded(make(squares), X)
    assert is_recorded(squares, pd.Series(X))
    assert not is_recorded(squares, X)


def test_labelled_arguments_reach_the_recorder():
    x = pd.Series(X, index=list("abc"))
    pd.testing.assert_series_equal(adjoin.grad(squares, backend=BACKEND)(x), 2 * x)
    table = {"x": pd.DataFrame({"u": X})}
    gradient = adjoin.grad(lambda p: (p["x"]["u"] ** 2).sum(), backend=BACKEND)(table)
    pd.testing.assert_frame_equal(gradient["x"], 2 * table["x"])


MODEL = """
import sys, adjoin
def helper(x):
    {}
    return x * x
gradient = adjoin.grad(lambda x: helper(x), backend="python")(3.0)
print(gradient, "adjoin.compiler.frontend.trace" in sys.modules, "adjoin.compiler.record" in sys.modules)
"""


def test_a_verdict_is_kept_on_disk_until_an_edit(tmp_path):
    def run(line):
        (tmp_path / "model.py").write_text(MODEL.format(line))
        environment = os.environ | {"ADJOIN_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(
            [sys.executable, "-B", tmp_path / "model.py"], text=True, env=environment
        ).split()

    assert run("class Box: pass") == ["6.0", "True", "True"]
    assert run("class Box: pass") == ["6.0", "False", "True"]
    assert run("pass") == ["6.0", "True", "False"]


def test_a_failure_of_the_compiler_is_recorded(monkeypatch):
    def broken(*args):
        raise KeyError("a bug")

    monkeypatch.setattr(trace, "_call", broken)
    np.testing.assert_allclose(adjoin.grad(lambda x: np.sum(x * x * x), backend=BACKEND)(X), 3 * X**2)


def caught(x, n):
    try:
        return x * x / n
    except ZeroDivisionError:
        return 3 * x


def powers(x, n):
    count = 1
    for _ in range(n):
        count *= 7
    return x * (count % 10 + count // 7**n)


def test_what_is_refused_for_some_numbers_is_recorded_for_those(traces):
    f = differentiate(caught, backend=BACKEND)
    assert [f.grad(2.0, n) for n in (0.0, 4.0, 0.0)] == [3.0, 1.0, 3.0]
    assert traces(caught) == 1
    assert adjoin.grad(powers, backend=BACKEND)(2.0, 30) == 7**30 % 10 + 1


def bisection(a):
    low, high = 0.0, 10.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (low, middle) if middle**2 > a else (middle, high)
    return low


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: adjoin.grad(lambda x: x * x, backend=BACKEND)(X), "a real scalar result"),
        (lambda: differentiate(squares, backend=BACKEND).jvp((X,), X[:2]), "tangent must be numbers of shape"),
        (lambda: adjoin.grad(bisection, backend=BACKEND)(2.0), "the result of this search"),
        (lambda: differentiate(cubes, backend=BACKEND).taylor((X,), X, 2), "class"),
        (lambda: differentiate(cubes, backend=BACKEND).source("grad", X), "class"),
        (lambda: adjoin.grad(cubes, backend=BACKEND, memory="1MB")(X), "class"),
        (lambda: differentiate(squares, backend="record").taylor((X,), X, 2), 'taylor .* backend="record"'),
        (lambda: differentiate(squares, backend="record").source("grad", X), 'source .* backend="record"'),
        (lambda: adjoin.grad(squares, backend="record", memory="1MB")(X), 'memory= .* backend="record"'),
    ],
)
def test_what_recording_would_not_mend_is_refused_without_it(call, message, monkeypatch):
    monkeypatch.setattr(methods.Recorded, "__call__", lambda *args: pytest.fail("it was recorded"))
    with pytest.raises(AdjoinError, match=message):
        call()


def test_a_refused_kernel_is_not_recorded():
    from numba import cuda

    @cuda.jit
    def double(x):
        x[cuda.grid(1)] *= 2

    def launch(x):
        y = cubes(x)
        double[1, 3](x)
        return y

    with pytest.raises(AdjoinError, match="class"):
        adjoin.grad(launch, backend=BACKEND)(X)


def test_the_command(tmp_path):
    (model := tmp_path / "boxed.py").write_text("def f(x):\n    class Box: pass\n    return x * x\n")

    def run(*words):
        return CliRunner().invoke(main, [*words, f"{model}:f", "--example", "3.0"])

    assert "recorded: boxed.py:2" in run("explain").output
    assert run("check").exit_code == 0
    assert "boxed.py:2" in run("emit").output and run("emit").exit_code == 1
    assert 'backend="record"' in run("emit", "--backend", "record").output


def test_where_both_paths_refuse_both_reasons_are_given():
    def hidden(x):
        class Box:
            value = x

        return np.frombuffer(Box.value.tobytes()).sum()

    with pytest.raises(AdjoinError, match=r"test_choice.py:\d+") as caught:
        adjoin.grad(hidden, backend=BACKEND)(X)
    assert "tobytes" in str(caught.value)
    assert "class" in caught.value.__notes__[0]


def test_the_users_exception_has_no_refusal_for_its_context():
    def failing(x):
        cubes(x)
        raise KeyError("mine")

    with pytest.raises(KeyError) as caught:
        adjoin.grad(failing, backend=BACKEND)(X)
    assert caught.value.__context__ is None


def test_a_derivative_inside_recorded_code_is_recorded_whatever_its_back_end():
    inner = adjoin.grad(squares, backend="cpu")
    np.testing.assert_allclose(adjoin.grad(lambda x: cubes(inner(x)), backend=BACKEND)(X), 24 * X**2)


def many_obstacles(x):
    return x * median_low([1, 2]) * median_low([3, 4]) * median_low([2, 5]) * median_low([0.5, 1])


def test_tracing_gives_up_within_its_budget(monkeypatch, traces):
    monkeypatch.setattr(effort, "PATIENCE", 2 * effort.START)
    assert adjoin.grad(many_obstacles, backend=BACKEND)(1.0) == 3.0
    assert traces(many_obstacles) == 2
    assert is_recorded(many_obstacles, 1.0)


def stepped(x, steps):
    for _ in range(steps):
        x = np.sin(x) + np.cos(x) * x
    return x.sum()


def test_a_large_function_is_compiled_only_for_a_long_run(monkeypatch):
    monkeypatch.setattr(effort, "LARGE", 5)
    assert is_recorded(stepped, normal(3), 2)
    assert not is_recorded(stepped, normal(3), 100_000)


def test_taylor_inside_recorded_code_is_refused_at_its_line():
    with pytest.raises(AdjoinError, match=r"test_choice.py:\d+: taylor needs the outermost function compiled"):
        adjoin.grad(lambda x: cubes(x) * adjoin.derivative(np.sin, x, 1.0, 2), backend=BACKEND)(2.0)

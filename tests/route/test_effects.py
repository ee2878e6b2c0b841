"""Prints, logs, draws and writes happen once, also where compiled code has begun to run and is given up."""

import functools
import json
import logging

import numpy as np
import pytest
from checks import BACKEND
from scipy.spatial import cKDTree

import adjoin
from adjoin import AdjoinError, differentiate

pytestmark = pytest.mark.filterwarnings("ignore:.*runs in the interpreter")
LOG = logging.getLogger("adjoin.tests")
X = np.array([1.0, 2.0, 3.0])
CALLS = []


def boxed(x):
    class Box:  # the tracer takes no class definition
        value = x * x

    return Box.value


@pytest.fixture
def table(tmp_path):
    np.savetxt(path := tmp_path / "table.txt", X)
    CALLS.clear()
    return str(path)


def noisy(x, path, rng):
    print("start")
    LOG.warning("loading")
    CALLS.append(1)
    noise = rng.normal() + np.random.normal()
    try:
        return noise * boxed(x * np.loadtxt(path)).sum()
    finally:
        print("end")


def test_what_came_before_giving_up_is_not_repeated(table, capsys, caplog):
    def observe(function):
        np.random.seed(0)
        CALLS.clear()
        caplog.clear()
        value = function(X, table, rng := np.random.default_rng(0))
        return value, capsys.readouterr().out, caplog.messages, CALLS[:], rng.normal(), np.random.normal()

    f = differentiate(noisy, backend=BACKEND)
    for _ in range(2):
        assert observe(lambda *args: f.value_and_grad(*args)[0]) == observe(noisy)


def test_a_file_is_written_once(table, tmp_path):
    def appending(x, path, journal):
        with open(journal, "a") as file:
            file.write("run\n")
        return boxed(x * np.loadtxt(path)).sum()

    journal = tmp_path / "journal.txt"
    np.testing.assert_allclose(adjoin.grad(appending, backend=BACKEND)(X, table, str(journal)), 2 * X**3)
    assert journal.read_text() == "run\n"


def test_a_helper_that_may_print_is_not_tried(capsys):
    def announce():
        class Unit:
            print("hello")

        return 2.0

    assert adjoin.grad(lambda x: announce() * boxed(x), backend=BACKEND)(3.0) == 12.0
    assert capsys.readouterr().out == "hello\n"


def test_an_iterator_is_advanced_once():
    numbers = iter([2.0, 5.0, 7.0])
    assert adjoin.grad(lambda x: next(numbers) * boxed(x), backend=BACKEND)(3.0) == 12.0
    assert next(numbers) == 5.0


@functools.cache
def memoised(n):
    return np.arange(n) + 1.0


def untraceable(n):
    class Grid:
        points = np.arange(n) + 1.0

    CALLS.append(n)
    return Grid.points


def settings(path):
    with open(path) as file:
        return json.load(file)


RUNS = 0


def simulate(x, path, plot):
    global RUNS
    RUNS += 1
    np.random.seed(int(np.random.uniform()))
    print("start")
    LOG.warning("loading")
    weights = np.loadtxt(path) * memoised(3) * untraceable(3) * settings(path + ".json")["gain"]
    nearest = cKDTree(x[:, None]).query([2.9])[1]
    total = 0.0
    for step in range(2):
        print(step)
        total += np.sum(weights * x * x) + x[nearest]
    if plot:
        total *= float(input())
    return total


def test_simple_calls_of_the_interpreter_stay_compiled(table, capsys, caplog):
    with open(table + ".json", "w") as file:
        file.write('{"gain": 0.5}')
    f = differentiate(simulate, backend=BACKEND)
    for count in (1, 2):
        np.testing.assert_allclose(f.grad(X, table, False), 2 * X**4 + [0, 0, 2])
        assert (capsys.readouterr().out, caplog.messages, CALLS) == ("start\n0\n1\n", ["loading"] * count, [3] * count)
        assert count == RUNS
    assert "interpreted: " in f.explain(X, table, False)


def test_prints_come_before_the_users_exception(table, capsys):
    def missing(x, path):
        print("start")
        return x * np.loadtxt(path).sum()

    with pytest.raises(FileNotFoundError):
        adjoin.grad(missing, backend=BACKEND)(1.0, table + ".none")
    assert capsys.readouterr().out == "start\n"


def test_a_branch_that_a_later_call_takes_may_be_recorded(table):
    def piecewise(x):
        if np.sum(x) > 0:
            return np.sum(x)
        return boxed(x * untraceable(3)).sum()

    f = differentiate(piecewise, backend=BACKEND)
    for _ in range(2):
        np.testing.assert_allclose(f.grad(X), 1)
        np.testing.assert_allclose(f.grad(-X), -2 * X**3)
    assert CALLS == [3, 3]


COUNTS = np.zeros(1)


def counted(x, n, speaks):
    COUNTS[0] += 1
    if speaks:
        print("dividing")
    try:
        return x / n
    except ZeroDivisionError:
        return 3 * x


def test_a_refusal_at_run_time_stands_only_after_an_effect(capsys):
    f = differentiate(counted, backend=BACKEND)
    assert (f.grad(2.0, 0.0, False), COUNTS[0]) == (3.0, 1)
    with pytest.raises(AdjoinError, match="ZeroDivisionError") as caught:
        f.grad(2.0, 0.0, True)
    assert 'backend="record"' in caught.value.__notes__[0]
    assert capsys.readouterr().out == "dividing\n"

"""Calls that are left to the interpreter: each runs once, and no derivative passes through one."""

import collections
import contextlib
import functools
import heapq
import io
import json
import logging
import math
import random
import re
import time
import warnings

import numba
import numpy as np
import pytest
import scipy.interpolate
import scipy.optimize
import scipy.spatial
import scipy.special
from checks import BACKEND, check, normal, refused, table
from numpy.testing import assert_allclose

from adjoin import AdjoinError, BatchDuplicated, Forward, autodiff, differentiate, stop_gradient

pytestmark = pytest.mark.filterwarnings("ignore:.*runs in the interpreter")
BOTH = pytest.mark.parametrize("backend", ["python", "cpu"])
X, V = normal(4), normal(4, seed=1)
LOG, HISTORY, CALLS, SCALE = logging.getLogger("model"), [], 0, np.ones(4)
SPLINE = scipy.interpolate.KroghInterpolator([0, 1, 2, 3], [1.0, 2.0, 0.5, 3.0])


def made(function, wrt=None, **options):
    return differentiate(function, wrt, **{"backend": BACKEND, **options})


@functools.lru_cache
def nodes(count):
    return np.polynomial.legendre.leggauss(count)


def parsed(text):
    """None of this can be traced."""

    class Settings:
        values = {key: float(value) for key, value in re.findall(r"(\w+)=(\S+)", text)}

    return Settings.values


def by_label(x, labels):
    return sum(np.sum(x[labels == label]) ** 2 for label in np.unique(labels))


def neighbours(x):
    pairs = scipy.spatial.cKDTree(x.reshape(-1, 1)).query_pairs(1.0, output_type="ndarray")
    return np.sum((x[pairs[:, 0]] - x[pairs[:, 1]]) ** 2)


def distinct(x, picks):
    seen, total = set(), 0.0
    for pick in picks:
        if pick not in seen:
            seen.add(pick)
            total = total * x[pick] + 1
    return total


def smallest_first(x, weights):
    heap = list(weights)
    heapq.heapify(heap)
    return x * heapq.heappop(heap) * len(heap)


def looked_up(x, names):
    functions, total = {"sin": np.sin, "square": lambda y: y * y}, x
    for name in names:
        total = functions[name](total) + getattr(math, json.loads('"cos"'))(x[0])
    return total


test_results_are_constants = table(
    (lambda x: np.sum(nodes(len(x))[1] * np.exp(x * nodes(len(x))[0])), X),
    (lambda x: x * SPLINE(np.arange(len(x)) / 2) * float(SPLINE(0.3)), X),
    (lambda x, text: parsed(text)["k"] * x ** int(parsed(text)["n"]), X, "k=0.5 n=3"),
    (lambda x: x * np.random.default_rng(3).normal(size=x.shape), X),
    (by_label, X, np.array(["b", "a", "b", "c"])),
    (neighbours, X),
    (distinct, X, np.array([2, 0, 2, 1])),
    (smallest_first, X, [3, 1, 2]),
    (looked_up, X, np.array(["sin", "square", "sin"])),
    (lambda x, rare: x[0] * sum(x[i] for i in rare), X, {1, 3}),
    (lambda x, counts: x * counts["a"], X, collections.Counter("abca")),
    higher=False,
)


def test_higher_derivatives():
    check(by_label, X, np.array(["b", "a", "b", "c"]), higher=True)


def noisy(x, rng):
    np.random.seed(5)
    random.seed(5)
    order = np.arange(len(x))
    rng.shuffle(order)
    for step in range(len(x)):
        print("step", step)
        x = np.sin(x[order]) + rng.normal(size=len(x)) * np.random.rand() + random.gauss(0, 1)
        x = x * json.loads(["1", "0.5", "[2.0]", "0.5"][step].strip("[]"))  # an integer at first
    return np.sum(x * x)


@BOTH
def test_draws_and_prints_happen_once_while_the_code_is_compiled_again(backend, capsys):
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    value, gradient = made(noisy, backend=backend).value_and_grad(X, ours)
    printed = capsys.readouterr().out
    assert value == pytest.approx(noisy(X, theirs)) and ours.random() == theirs.random()
    assert printed == capsys.readouterr().out
    ends = [noisy(X + h * V, np.random.default_rng(0)) for h in (1e-6, -1e-6)]
    assert gradient @ V == pytest.approx((ends[0] - ends[1]) / 2e-6)


def test_another_generator_compiles_nothing():
    f = made(lambda x, rng: np.sum(x * rng.random(len(x))))
    for seed in range(3):
        assert_allclose(f.grad(X, np.random.default_rng(seed)), np.random.default_rng(seed).random(4))
    assert len(f._dispatcher("grad", [X, None]).variants) == 1


@BOTH
def test_active_data_may_be_written_out(backend, tmp_path, caplog):
    def reported(x, path, stream):
        global CALLS
        CALLS += 1
        started = time.perf_counter()
        with open(path, "w") as file:
            for step in range(2):
                x = x * x + np.random.default_rng(step).random()
                LOG.warning("step %d: %.1f", step, x[0] * 0)
                file.write(f"{x[0] * 0 + step}\n")
                HISTORY.append(float(x[1]))
        np.save(f"{path}.npy", x)
        print(time.perf_counter() >= started, file=stream)
        return np.sum(x)

    HISTORY.clear()
    before, stream, first = CALLS, io.StringIO(), X * X + np.random.default_rng(0).random()
    for _ in range(2):
        assert_allclose(made(reported, backend=backend).grad(X, str(tmp_path / "out"), stream), 4 * first * X)
    assert caplog.messages == ["step 0: 0.0", "step 1: 0.0"] * 2
    assert ((tmp_path / "out").read_text(), stream.getvalue()) == ("0.0\n1.0\n", "True\n" * 2)
    assert (CALLS - before, len(HISTORY), HISTORY[-1]) == (2, 4, np.load(tmp_path / "out.npy")[1])


def test_an_error_closes_the_file_and_arrives(tmp_path):
    def fails(x, path):
        with open(path, "w") as file:
            file.write("so far")
            return x[0] * json.loads("{")

    with pytest.raises(json.JSONDecodeError):
        made(fails).grad(X, str(tmp_path / "out"))
    assert (tmp_path / "out").read_text() == "so far"


def test_ten_tangents_through_a_name():
    found = autodiff(
        Forward, lambda x, name: getattr(math, name)(x), BatchDuplicated(2.0, tuple(np.arange(10.0))), "sin"
    )
    assert_allclose(found, math.cos(2) * np.arange(10))


def through_a_file(x, path):
    np.save(path, x)
    return np.load(path) @ x


def through_a_list(x):
    HISTORY.append(x[0])
    return HISTORY[-1] * x[1]


def changes_its_argument(x):
    y = x * 2
    np.random.shuffle(y)
    return y


def into_a_buffer(x, buffer):
    scipy.special.spence(x, out=buffer)
    return buffer @ x


def rescale():
    class Untraceable: ...

    SCALE[0] += 1
    return 1.0


def changes_a_cached_array(x):
    weights = nodes(4)[1]
    weights *= 2
    return x @ weights


def test_refusals(tmp_path):
    refused(lambda x: SPLINE(x), X, match="(?s)no rule for a KroghInterpolator, and differentiated data.*vjp_rule")
    refused(lambda x: scipy.spatial.cKDTree(x.reshape(-1, 1)).query([0.0])[0], X, match="may come back")
    refused(through_a_file, X, str(tmp_path / "x.npy"), match="may come back")
    refused(through_a_list, X, match="may come back")
    refused(changes_its_argument, X, match="no rule for .*shuffle")
    refused(into_a_buffer, X, scipy.special.spence(X), match="no rule for .*spence")
    refused(lambda x: np.random.gamma(x * x), X, match="no rule for .*gamma")
    refused(lambda x: x * SCALE * rescale(), X, match="SCALE was changed by code that runs in the interpreter")
    refused(changes_a_cached_array, X, match="also known to code that is not compiled")
    with pytest.raises(AdjoinError, match="x is a set"):
        made(lambda x: sum(x)).grad({1.0})
    assert_allclose(made(lambda x: x @ SPLINE(stop_gradient(x))).grad(X), SPLINE(X))


def test_no_slow_path_is_silent():
    def walk(x, steps):
        start = random.random()
        for _ in range(steps):
            x = np.sin(x) * np.random.normal()
        return x * start

    f = differentiate(walk, backend="python")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        f.grad(1.0, 3), f.grad(2.0, 4), f.jvp((1.0, 3), 1.0)
    assert [re.search("in the interpreter, inside a loop.*normal", str(x.message)) is not None for x in caught] == [
        True
    ]
    rows = {row.split(None, 1)[1][:10]: row for row in f.explain(1.0, 3).partition("\n\n")[0].splitlines()[1:]}
    assert re.search(r"random\(\) +- +- +interpreted: adjoin has no rule for random$", rows["start = ra"])
    assert re.search("active +stored +interpreted", rows["x = np.sin"])
    assert re.search("active .* as Python$", rows["return x *"])


def by_lot(x):
    rng = random.Random(1)
    return max([x[0], x[1], x[2]], key=lambda _: rng.random()) * min(x, key=lambda _: rng.random()) * rng.random()


def test_a_key_is_called_once_for_each_item():
    check(by_lot, X)


def header_then_rest(x, text):
    file, total = io.StringIO(text), 0.0
    for row, line in enumerate(file):
        total += x[row] * len(line)
        if row == 1:
            break
    for weight, line in zip(x[:2], file):
        total += weight * len(line)
    return total * len(file.read())


def test_enumerate_and_zip_leave_the_rest_of_a_file():
    check(header_then_rest, X, "a\nbb\nccc\ndddd\neeeee\nf")


def grown(x):
    first = second = {1}
    first |= {2}
    second.add(3)
    return x * len(first) * len(second)


def in_a_sets_order(x):
    for k in set([16, 1, 8, 3]):  # the order of a literal depends on whether its module came from a .pyc
        x = np.sin(x) + k
    return x


test_sets = table(
    (grown, X),
    (lambda x, n: x * len({(k % 2, k % 3) for k in range(n)}), X, 40),
    (in_a_sets_order, X),
    (lambda x: sum(x[i] ** i for i in set(range(4)) - {k + 1 for k in (0, 2)}), X),
    (lambda x, picks: x * len({k % 2 for k in picks}), X, np.array([2, 0, 4])),
    higher=False,
)


def changed_after_it_was_kept(x):
    settings = {"gain": 1.0}
    layered = collections.ChainMap(settings, {})
    settings["gain"] = 3.0
    return layered["gain"] * x


def changed_by_its_keeper(x):
    row = [1.0]
    HISTORY.append(row)
    HISTORY[-1].append(2.0)
    return len(row) * x


def only_looked_at(x):
    record = {"steps": [1]}
    HISTORY.append([])
    for step in range(len(x)):
        record["steps"].append(step)
        HISTORY[-1].append(json.dumps(record))
    return x * len(record["steps"])


def test_structures_that_a_call_keeps():
    refused(changed_after_it_was_kept, X, match="changes a dict that code which is not compiled has kept")
    refused(changed_by_its_keeper, X, match="kept a list, which was changed through it")
    check(only_looked_at, X)


def through_the_screen(x):
    with contextlib.redirect_stdout(io.StringIO()) as screen:
        print(x[0])
    return float(screen.getvalue()) * x


def test_redirected_output_is_a_way_back():
    refused(through_the_screen, X, match="may come back")


def from_a_generator(x):
    rng = np.random.default_rng(2)
    first = rng.normal(x, scale=x[0] ** 2, size=(2, 4)) * rng.uniform(x[1], x[1] + 2) + rng.exponential(x * x)
    return first + rng.lognormal(x[2], 0.1, 4) * rng.random()


def from_the_modules(x):
    np.random.seed(2)
    random.seed(2)
    first = random.gauss(x[0], x[1]) + random.normalvariate(1.0, x[2]) * random.expovariate(x[3])
    return first + random.uniform(x[0], 1.0) * np.random.normal(x) + np.random.uniform(x[0], x) * np.random.rand()


test_draws_with_a_location_and_a_scale = table((from_a_generator, X), (from_the_modules, X), higher=False)


TALLY = collections.Counter()


def test_a_global_counter():
    def counted(x):
        TALLY["calls"] += 1
        return x * x

    f = made(counted)
    assert (f.grad(1.0), f.grad(2.0), TALLY["calls"]) == (2.0, 4.0, 2)


TIMES = {}


def timed(x):
    start = time.perf_counter()
    y = np.sin(x)
    TIMES["sine"] = TIMES.get("sine", 0.0) + time.perf_counter() - start
    return y


def test_times_are_added_up_in_a_global():
    check(timed, X)


def lowest(height):
    def shifted(point):
        return SPLINE(point[0]) + height * np.sin(point[0])

    return scipy.optimize.fmin(shifted, [2.0], full_output=True, disp=False)[1]


def test_local_functions_as_callbacks():
    check(lambda x, height: x * lowest(height), X, 0.1, wrt=(0,), higher=False)
    check(lambda x: x * len(re.sub("a", lambda found: found[0] * len(x), "banana")), X, higher=False)
    refused(lambda x: lowest(x[0]), X, match="differentiated data")


CELLS = np.array([(2.0, 1), (3.0, 0)], dtype=[("width", "f8"), ("material", "i8")])


@numba.njit
def absorbed(rates, cells):
    total = 0.0
    for i in range(len(cells)):
        total += rates[cells[i].material] ** 2 * cells[i].width
        total += cells.width[0]
    return total


def test_the_fields_of_records_are_attributes_as_in_numba():
    assert_allclose(made(absorbed).grad(np.array([1.0, 5.0]), CELLS), [6.0, 20.0])


def found_late(x):
    def inner():
        count = json.loads("2")

        class Local:
            pass

        return x[0] * count

    return inner()


def test_what_has_run_is_not_run_again_and_the_obstacle_is_named():
    with pytest.raises(AdjoinError, match=r"(?s)class Local.*had run in the interpreter"):
        made(found_late).grad(X)

"""What each method gives on the recorded path, and what it leaves behind."""

import collections
import ctypes
import ctypes.util
import dataclasses
import functools
import threading
import traceback

import numba
import numpy as np
import pytest
import scipy.sparse
from checks import check, normal, positive

import adjoin
from adjoin import AdjoinError
from adjoin.compiler.record import heat
from adjoin.compiler.record.tape import memory

recorded = functools.partial(adjoin.differentiate, backend="record")
X = np.array([0.5, -1.0, 2.0])
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Tank:
    level: np.ndarray
    leak: float
    name: str = "tank"
    steps: int = 0

    def drain(self, rate):
        self.level *= 1 - rate * self.leak
        self.steps += 1
        return np.sum(self.level**2)


def test_a_gradient_has_the_structure_of_its_argument():
    def total(p):
        return p["tank"].drain(0.1) + p["pair"].left * np.sum(p["pair"].right)

    point = {"tank": Tank(X.copy(), 2.0), "pair": Pair(np.float32(3), [1.0, 2]), "flag": True}
    found = recorded(total).grad(point)
    np.testing.assert_allclose(found["tank"].level, 2 * 0.8**2 * X)
    assert (found["tank"].name, found["tank"].steps, found["flag"]) == (None, None, None)
    assert found["pair"] == Pair(3, [3.0, 3.0]) and type(found["pair"].left) is np.float32


def test_arguments_and_self_are_left_as_they_were():
    def run(rate, tank, log, scratch):
        log.append(rate)
        scratch[:] = rate
        return tank.drain(scratch[0])

    tank, log, scratch = Tank(X.copy(), 2.0), [], np.zeros(2)
    assert recorded(run).grad(0.1, tank, log, scratch) == pytest.approx(-4 * 0.8 * X @ X)
    assert recorded(tank.drain).grad(0.1) == pytest.approx(-4 * 0.8 * X @ X)
    assert tank.steps == 0 and not log and not scratch.any() and (tank.level == X).all()


def test_the_rest_of_a_differentiated_structure_is_left_as_it_was():
    def run(p):
        p["log"].append(1)
        p["counts"] += 1
        return p["k"] ** 2

    point = {"k": 3.0, "log": [], "counts": np.zeros(2, int)}
    assert recorded(run).grad(point)["k"] == 6 and not point["log"] and not point["counts"].any()


def test_a_differentiated_structure_that_refers_to_itself_is_refused():
    point = {"k": 3.0}
    point["self"] = point
    with pytest.raises(AdjoinError, match="refers to itself"):
        recorded(lambda p: p["self"]["k"] ** 2).grad(point)


def test_a_tape_that_does_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "HEADROOM", 10**6)
    monkeypatch.setattr(memory, "free_memory", lambda: 0)
    with pytest.raises(AdjoinError, match="does not fit in memory"):
        recorded(lambda x: np.sum(np.sin(np.sin(x)))).grad(np.ones(10**5))


def test_a_large_argument_that_is_written_only_later_is_put_back():
    def run(k, data):
        if k > 1:
            data[0] = k
        return k * np.sum(data)

    f, data = recorded(run), np.ones(40_000)
    assert [f.grad(k, data) for k in (0.5, 0.5, 2.0, 2.0)] == [40_000, 40_000, 40_003, 40_003]
    assert (data == 1).all()


def test_a_write_to_one_of_two_overlapping_arguments_is_refused():
    def run(a, b):
        a[1:] *= 2
        return a @ b

    with pytest.raises(AdjoinError, match="test_methods.py:.*shares its memory"):
        recorded(run).grad(X, X[::-1])


def test_a_pullback_outlives_changes_to_what_the_run_saw():
    weights = np.ones(5000)
    value, pullback = recorded(lambda x: np.exp(x * weights)).vjp(np.zeros(5000))
    value[:], weights[:] = 7, 7
    np.testing.assert_array_equal(pullback(np.ones(5000)), 1)


def test_aux_is_set_apart():
    f = recorded(lambda x: (x @ x, {"largest": x.max()}), aux=True)
    assert f.value_and_grad(X)[0] == (5.25, {"largest": 2.0})
    assert f.grad(X)[1] == f.jvp((X,), X)[2] == f.vjp(X)[2] == f.hessian(X)[1] == {"largest": 2.0}


def test_jacobians_and_hessians():
    f = recorded(lambda x, k: {"wide": np.outer(x, x) * k, "narrow": x @ x}, wrt=(0, 1))
    found = f.jacobian(X, 2.0)
    np.testing.assert_allclose(found["wide"][1], np.outer(X, X))
    np.testing.assert_allclose(found["narrow"][0], 2 * X)
    np.testing.assert_allclose(recorded(lambda x: np.sum(x**3)).hessian(X), np.diag(6 * X))
    sparse = recorded(lambda x: x**2, sparsity=scipy.sparse.eye_array(3)).jacobian(X)
    np.testing.assert_allclose(sparse.toarray(), np.diag(2 * X))


def test_inner_derivatives_do_not_confuse_their_variables():
    assert recorded(lambda x: x * adjoin.grad(lambda y: x + y)(x)).grad(2.0) == 1.0
    third = recorded(adjoin.grad(adjoin.grad(lambda x: np.sin(2 * x)))).grad(0.3)
    assert third == pytest.approx(-8 * np.cos(0.6))


def test_an_input_is_not_the_constant_that_it_is():
    constant = 1.5
    assert recorded(lambda x: x * constant).grad(constant) == 1.5


def windows(x):
    view = np.lib.stride_tricks.sliding_window_view(x * x, 3)
    return np.sin(view).prod(axis=1)


def reused_buffer(x):
    work, total = np.empty((2, len(x)), order="F"), 0.0
    for k in range(3):
        work[k % 2] = np.cos(x * k)
        work.T[[0, 0, 1], k % 2] = x[:3] ** 2
        total += np.sum(work[k % 2] * x)
    return total


def parts_of_complex_numbers(x):
    z = np.exp(1j * x)
    z.real *= x
    z.view(float)[1] += x[0]
    return abs(z) + np.angle(z * z.conj()[::-1] + 3)


def masked_rows(x):
    data = np.array([[1.0, 2, 3, 4, 5], [np.nan] * 5])
    return np.sum((data @ x)[:1]) + np.sum(np.where(x > 9, np.sqrt(-x), x * x))


def as_objects(x):
    return (x.astype(object) ** 2 * x[0]).astype(float) + np.vectorize(lambda v: v * x[1])(x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", [windows, reused_buffer, parts_of_complex_numbers, masked_rows, as_objects])
def test_memory_is_followed_to_second_order(function):
    check(function, positive(5), backend="record", higher=True)


def test_many_terms_are_added_in_double_precision():
    found = recorded(lambda x: np.sum(x[np.zeros(10**6, int)] * np.float32(0.2))).grad(np.ones(1, np.float32))
    assert found == pytest.approx(200_000, rel=1e-6)


def test_a_shortcut_is_confirmed_and_effects_happen_once(capsys):
    calls, rng = [], np.random.default_rng(0)

    def sinc_plus(x):
        calls.append(rng.uniform())
        print("called")
        return calls[-1] + (1.0 if x == 0 else np.sin(x) / x + 3 * x)

    assert recorded(sinc_plus).grad(0.0) == pytest.approx(3.0)
    assert len(calls) == 1 and capsys.readouterr().out == "called\n"
    assert rng.uniform() == np.random.default_rng(0).uniform(size=2)[1]


def test_a_shortcut_beside_a_lasting_effect_is_refused(tmp_path):
    def logged(x):
        with open(tmp_path / "log", "a") as file:
            file.write("called\n")
        return 1.0 if x == 0 else np.sin(x) / x + 3 * x

    with pytest.raises(AdjoinError, match="test_methods.py:.*takes a shortcut"):
        recorded(logged).grad(0.0)
    assert (tmp_path / "log").read_text() == "called\n"


def test_a_tie_that_is_part_of_the_structure_needs_no_second_run(tmp_path):
    def symmetric(x):
        (tmp_path / "log").write_text("called")
        matrix = np.diag(x) + np.outer(x, x) * np.eye(3)
        return np.sum(matrix[matrix != 0]) if np.allclose(matrix, matrix.T) else 0.0

    np.testing.assert_allclose(recorded(symmetric).grad(np.array([0.5, 1.0, 2.0])), [2, 3, 5])


def test_a_bisection_is_refused():
    def root(a):
        low, high = 0.0, 10.0
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (low, middle) if middle**2 > a else (middle, high)
        return low

    with pytest.raises(AdjoinError, match="search"):
        recorded(root).grad(2.0)


def c_sine():
    function = ctypes.CDLL(ctypes.util.find_library("m")).sin
    function.argtypes, function.restype = [ctypes.c_double], ctypes.c_double
    return function


def test_native_code_is_refused_only_if_it_affects_the_result():
    sine = c_sine()
    assert recorded(lambda x: (sine(x), x * x)[1]).grad(2.0) == 4.0
    assert recorded(lambda x: sine(adjoin.stop_gradient(x)) * x).grad(2.0) == np.sin(2.0)
    f = recorded(lambda x: sine(x) * x)
    for method in (lambda: f.grad(2.0), lambda: f.jvp((2.0,), 1.0)):
        with pytest.raises(AdjoinError, match="test_methods.py:.*native code"):
            method()


@pytest.mark.parametrize("mode", ["vjp", "jvp"])
def test_one_rule_serves_both_modes_and_the_second_order(mode, monkeypatch):
    monkeypatch.setattr(adjoin.compiler.signature.user_rules, "LISTENERS", [])
    native = c_sine()

    def sine(x):
        return native(x)

    if mode == "vjp":
        adjoin.vjp_rule(sine)(lambda args, value, cotangent: (cotangent * np.cos(args[0]),))
    else:
        adjoin.jvp_rule(sine)(lambda args, value, tangents: tangents[0] * np.cos(args[0]))
    try:
        check(lambda x: sine(x * x) * x, 0.7, backend="record", higher=True)
    finally:
        adjoin.compiler.signature.user_rules.RULES.pop()


def test_a_refusal_cannot_be_caught():
    def forgiving(x):
        try:
            return x * x.view(np.int64).sum()
        except Exception:
            return x

    with pytest.raises(AdjoinError, match="read as int64"):
        recorded(forgiving).vjp(X)


def test_a_traceback_has_the_users_lines_alone():
    def inner(x):
        return x[7]

    with pytest.raises(IndexError) as caught:
        recorded(lambda x: inner(x * 2)).grad(X)
    frames = traceback.extract_tb(caught.tb)
    assert [(each.name, each.line) for each in frames[-1:]] == [("inner", "return x[7]")]
    assert frames[-2].name == "<lambda>"


def test_threads_record_side_by_side():
    barrier, found = threading.Barrier(2), {}

    def meeting(x):
        y = x * x
        barrier.wait(30)
        return y * x

    threads = [threading.Thread(target=lambda x=x: found.update({x: recorded(meeting).grad(x)})) for x in (1.0, 2.0)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {1.0: 3.0, 2.0: 12.0}


@numba.njit
def smooth(u, out, k):
    for i in range(1, len(u) - 1):
        out[i] = u[i] + k * (u[i - 1] - 2 * u[i] + u[i + 1]) ** 3
    return out[1:]


def test_a_numba_function_is_compiled_and_its_writes_are_followed():
    def run(u, k):
        out = np.zeros_like(u)
        tail = smooth(u, out, k)
        tail[0] *= k
        return out @ out

    check(run, normal(5), 0.3, backend="record", higher=False)
    assert "compiled, 1 call" in next(x for x in recorded(run).explain(normal(5), 0.3).splitlines() if "smooth" in x)


def test_a_hot_function_is_compiled(monkeypatch):
    def step(u, k):
        v = u.copy()
        for i in range(1, len(u)):
            v[i] += k * np.sin(u[i - 1])
        return v

    def run(u, k):
        for _ in range(30):
            u = step(u, k)
        return np.sum(u**2)

    monkeypatch.setattr(heat, "HOT", 2)
    check(run, normal(100), 0.01, backend="record", higher=False)
    assert "compiled, 30 calls" in recorded(run, wrt=(0, 1)).explain(normal(100), 0.01)


def test_a_function_with_a_rule_may_return_its_argument():
    def reversal(x):
        return x

    def doubled(x):
        x *= 2
        return x

    def writing(x):
        reversal(x)[0] = x[1]
        return np.sum(x * x)

    def twice(x):
        doubled(doubled(x))[0] = 0.0
        return x.sum()

    adjoin.vjp_rule(reversal)(lambda args, value, cotangent: (-cotangent,))
    adjoin.vjp_rule(doubled, writes=0)(lambda args, value, cotangents: (2 * sum(cotangents),))
    x = np.array([1.0, 2.0])
    np.testing.assert_allclose(adjoin.grad(lambda x: np.sum(reversal(x) + 3 * x), backend="record")(x), 2)
    np.testing.assert_allclose(adjoin.grad(twice, backend="record")(x), [0, 4])
    with pytest.raises(AdjoinError, match="taken and returned"):
        adjoin.grad(writing, backend="record")(x)

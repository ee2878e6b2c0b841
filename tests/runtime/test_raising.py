"""A call that raises does what the plain call does up to that point, and nothing after it."""

import contextlib
import types

import numpy as np
import pytest
from numba.core.runtime import _nrt_python as allocator

from adjoin import AdjoinError, differentiate

X = np.array([0.3, 0.9, 0.5])


def outcome(call, state, capsys):
    with pytest.raises(Exception) as caught:
        call(X.copy())
    return caught.type, repr(state), capsys.readouterr().out


def own_before_an_index(state):
    def f(x):
        total = 0.0
        for i in range(len(x) + 2):
            if x[0] * i > 0.5:
                raise ValueError("mine")
            total += x[i] ** 2
        return total

    return f


def index_before_own(state):
    def f(x):
        total = 0.0
        for i in range(len(x) + 20):
            total += x[i] ** 2
            assert i < 15, "mine"
        return total

    return f


def own_in_a_sum_before_a_later_failure(state):
    def f(x):
        total = 0.0
        for i in range(len(x)):
            if x[i] > 0.8:
                raise ValueError("mine")
            total += x[i] ** 2
        return total + x[len(x) + 1]

    return f


def failing_sum_before_a_print(state):
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += x[int(x[i] * 5)] ** 2
        print("done")
        return total

    return f


def prints_before_an_index(state):
    def f(x):
        total = 0.0
        for i in range(len(x) + 2):
            print(i)
            total += x[i]
        return total

    return f


def array_before_an_index(state):
    seen = state["seen"]

    def f(x):
        for i in range(len(x) + 2):
            seen[i] = 1.0
            seen[i] += x[i]
        return x.sum()

    return f


def counter_before_own(state):
    def f(x):
        state["n"] += 1
        if x[0] > 0:
            raise ValueError("mine")
        state["n"] += 10
        return x.sum()

    return f


def counter_before_a_certain_raise(state):
    def f(x):
        state["n"] += 1
        raise KeyError(3)

    return f


def field_before_a_failed_factorisation(state):
    box = state["box"]

    def f(x):
        box.last = float(x[0] > 0)
        state["pair"][1] = 7
        state["factor"] = np.linalg.cholesky(-np.outer(x, x))[0, 0]
        return x.sum()

    return f


def counter_in_a_loop_before_own(state):
    def f(x):
        for i in range(len(x)):
            if x[i] == 0.5:
                raise ValueError("mine")
            state["n"] += 1
        return x.sum()

    return f


def counter_in_a_loop_that_ended(state):
    def f(x):
        for i in range(len(x)):
            state["n"] += i
        return x[len(x)]

    return f


def long_list_before_an_index(state):
    def f(x):
        state["long"][len(x)] = 2.0
        return x[len(x)]

    return f


def depth_that_finally_restores(state):
    def f(x):
        state["n"] += 1
        try:
            return x[len(x)]
        finally:
            state["n"] -= 3

    return f


def depth_that_a_manager_restores(state):
    @contextlib.contextmanager
    def deeper():
        state["n"] += 1
        try:
            yield
        finally:
            state["n"] -= 3
            print("left")

    def f(x):
        total = 0.0
        for i in range(len(x) + 1):
            with deeper():
                total += x[i]
        return total

    return f


def finally_that_raises(state):
    def f(x):
        try:
            return x[len(x)]
        finally:
            raise KeyError("second")

    return f


def generator_that_stops(state):
    def steps():
        yield 1.0
        raise StopIteration

    def f(x):
        return sum(x[0] * each for each in steps())

    return f


def stepped_generator_that_stops(state):
    def firsts():
        yield next(iter(()))

    def f(x):
        return x[0] * next(firsts(), 2.0)

    return f


def generator_that_stops_on_some_values(state):
    def small(x):
        for each in x:
            if each > 0.5:
                raise StopIteration
            yield each

    return lambda x: sum(small(x))


def expression_that_stops(state):
    def f(x):
        items = iter([1.0])
        return x[0] * sum(next(items) for _ in range(2))

    return f


def local_before_its_definition(state):
    def f(x):
        y = x[0]

        def inner():
            z = y  # noqa: F823
            y, w = 1.0, 2.0
            return z + y + w

        return inner()

    return f


def parameter_that_was_deleted(state):
    def f(x):
        y = x[0]

        def inner(y):
            del y
            return y  # noqa: F821

        return inner(1.0) * y

    return f


def fresh_state():
    box = types.SimpleNamespace(last=0.5)
    return {"n": 0, "seen": np.zeros(6), "box": box, "pair": [1, 2], "long": [0.5] * 200}


PROGRAMS = [
    own_before_an_index,
    index_before_own,
    own_in_a_sum_before_a_later_failure,
    failing_sum_before_a_print,
    prints_before_an_index,
    array_before_an_index,
    counter_before_own,
    counter_before_a_certain_raise,
    field_before_a_failed_factorisation,
    counter_in_a_loop_before_own,
    counter_in_a_loop_that_ended,
    long_list_before_an_index,
    depth_that_finally_restores,
    depth_that_a_manager_restores,
    finally_that_raises,
    generator_that_stops,
    stepped_generator_that_stops,
    generator_that_stops_on_some_values,
    expression_that_stops,
    local_before_its_definition,
    parameter_that_was_deleted,
]
COMPILED = [array_before_an_index, depth_that_a_manager_restores]


@pytest.mark.parametrize(("make", "backend"), [(x, "python") for x in PROGRAMS] + [(x, "cpu") for x in COMPILED])
def test_the_exception_and_the_effects_are_the_plain_calls(make, backend, capsys):
    plain, state = fresh_state(), fresh_state()
    f, derivative = make(plain), differentiate(make(state), backend=backend)
    calls = [derivative.grad, derivative.grad]
    if backend == "python":
        calls += [derivative.vjp, lambda x: derivative.jvp((x,), x)]
    for call in calls:
        assert outcome(call, state, capsys) == outcome(f, plain, capsys)


def test_changes_in_a_loop_that_an_index_ends_are_refused():
    state = {"n": 0}

    def f(x):
        total = 0.0
        for i in range(len(x) + 1):
            state["n"] += 1
            total += x[i]
        return total

    with pytest.raises(AdjoinError, match="captured object is lost") as caught:
        differentiate(f, backend="python").grad(X)
    assert isinstance(caught.value.__cause__, IndexError)


def test_a_call_that_succeeds_leaves_what_it_put_back():
    state = {"weights": (weights := np.ones(3))}

    def f(x):
        old = state["weights"]
        state["weights"] = 2 * old
        total = x @ state["weights"]
        state["weights"] = old
        return total

    np.testing.assert_allclose(differentiate(f, backend="python").grad(X), 2.0)
    assert state["weights"] is weights


def halves(a, depth):
    scaled = np.sin(a) * 2
    if depth <= 0:
        return np.sum(np.linalg.cholesky(np.outer(scaled, scaled) + a[0] * np.eye(len(a))))
    return halves(scaled[::-1] * 0 + a, depth - 1) * scaled[1]


def live_arrays():
    return allocator.memsys_get_stats_mi_alloc() - allocator.memsys_get_stats_mi_free()


@pytest.fixture
def counting():
    allocator.memsys_enable_stats()
    yield
    allocator.memsys_disable_stats()


def test_compiled_code_that_raises_frees_its_arrays(counting):
    derivative = differentiate(halves, backend="cpu")
    wanted, before = derivative.grad(X, 3), live_arrays()
    with pytest.raises(np.linalg.LinAlgError):
        derivative.grad(-X, 3)
    assert live_arrays() == before
    np.testing.assert_array_equal(derivative.grad(X, 3), wanted)

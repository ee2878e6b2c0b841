"""Threads, other processes, and very many calls."""

import contextlib
import copy
import gc
import multiprocessing
import pickle
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import normal
from numpy.testing import assert_allclose

from adjoin import AdjoinError, Duplicated, Reverse, autodiff, differentiate, grad
from adjoin.compiler.driver import generate
from adjoin.runtime.errors import TapeTooLarge
from adjoin.runtime.interpreted import Surprise

THREADS = 4
forks = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")


@differentiate(backend="cpu")
def swing(x, steps):
    while steps > 0:  # so the tape is used
        x = np.sin(x) + 0.1 * x[::-1]
        steps -= 1
        if x[0] > 50:
            raise ValueError("too high")
    return np.sum(x)


def swing_gradient(x, steps):
    return np.array([swing(x + 1e-30j * step, steps).imag * 1e30 for step in np.eye(len(x))])


def together(work):
    """`work(k)` in each thread, with as many switches between them as can be had."""
    barrier, interval = threading.Barrier(THREADS), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(lambda k: (barrier.wait(), work(k))[1], range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


# Threads


def test_threads_share_one_compilation(monkeypatch):
    made, blueprint = [], generate.blueprint
    monkeypatch.setattr(generate, "blueprint", lambda *args: made.append(args) or blueprint(*args))
    cube = differentiate(lambda x: x**3, backend="cpu")
    assert together(lambda k: cube.grad(float(k))) == [0, 3, 12, 27]
    assert len(made) == 1


def test_first_calls_of_other_methods_leave_the_interpreter_as_it_was():
    f, limit = differentiate(lambda x: x**4, backend="python"), sys.getrecursionlimit()
    calls = lambda: f.grad(2.0), lambda: f.hessian(2.0), lambda: bool(f.explain(2.0)), lambda: f.jvp((2.0,), 1.0)
    assert together(lambda k: calls[k]()) == [32, 48, True, (16, 32)]
    assert sys.getrecursionlimit() == limit and gc.isenabled()


@pytest.mark.parametrize("options", [{"backend": "cpu"}, {"backend": "python"}, {"backend": "python", "memory": 2000}])
def test_each_thread_has_its_own_tape(options):
    def relax(x, steps):
        for _ in range(steps):
            x = np.sin(x) + 0.1 * x[::-1]
        return np.sum(x)

    f = swing if options["backend"] == "cpu" else differentiate(relax, **options)

    def work(k):
        x, steps = normal(3 + k) / 100, 5 + 9 * k
        assert_allclose([f.grad(x, steps) for _ in range(repeats)], [swing_gradient(x, steps)] * repeats)

    repeats = 1000 if f is swing else 10
    together(work)


def test_one_pullback_in_several_threads():
    x = normal(50) / 100
    (_, pullback), wanted = swing.vjp(x, 40), swing_gradient(x, 40)
    found = together(lambda k: [(pullback(float(k)), swing.vjp(-x, k))[0] for _ in range(300)])
    assert_allclose(found, [[k * wanted] * 300 for k in range(THREADS)])


@pytest.mark.parametrize("backend", ["python", "cpu"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_each_thread_has_its_own_calls_of_the_interpreter(backend):
    """Each meets kinds of result that make it compile again, and no call may be lost or made twice."""

    @differentiate(backend=backend)
    def f(x, source):
        return np.sum(x * next(source)) + x * x * np.sum(next(source))

    def work(k):
        values = [np.full(2, n + 0.5) if k % 2 else n + 0.5 for n in range(100)]
        source = iter(values)
        for first, second in zip(values[::2], values[1::2]):
            assert f.grad(3.0, source) == np.sum(first) + 6 * np.sum(second)

    together(work)


# Processes


def quartic(x, k):
    return k * x**4


def call(function, *args):
    return function(*args)


@pytest.mark.parametrize("method", ["spawn", pytest.param("fork", marks=forks)])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_derivatives_go_to_other_processes(method):
    x, second = normal(3), grad(grad(quartic, backend="python"), backend="python")
    plain = differentiate(quartic, wrt=("k", "x"), backend="python")
    assert second(1.0, 1.0) == 12
    swing.grad(x, 1)
    with multiprocessing.get_context(method).Pool(1) as pool:
        run = lambda *args: pool.apply_async(call, args).get(300)  # noqa: E731
        assert_allclose(run(swing.grad, x, 5), swing_gradient(x, 5))
        assert run(plain.grad, 2.0, 3.0) == (16, 96)
        assert run(second, 2.0, 3.0) == 144
        with pytest.raises(ValueError, match="too high"):
            run(swing.grad, x + 1000, 5)


@forks
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_compiles(monkeypatch):
    inside, blueprint = threading.Event(), generate.blueprint
    monkeypatch.setattr(generate, "blueprint", lambda *args: inside.set() or blueprint(*args))
    thread = threading.Thread(target=grad(lambda x: np.linalg.norm(x), backend="python"), args=[np.ones(3)])
    thread.start()
    inside.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(differentiate(quartic, backend="python").hvp, [(1.0, 1.0), 1.0]).get(120) == 12
    thread.join()


def test_a_pullback_cannot_be_pickled():
    _, pullback = differentiate(quartic, backend="python").vjp(1.0, 1.0)
    assert copy.deepcopy(pullback)(1.0) == 4
    with pytest.raises(AdjoinError, match="(?s)cannot be pickled.*call vjp in the other process"):
        pickle.dumps(pullback)


def test_errors_can_be_pickled():
    """A pool hangs on one that cannot."""
    for error in (TapeTooLarge(2000, 1000), Surprise("model.py:1 x", (("none",), (), ()))):
        found = pickle.loads(pickle.dumps(error))
        assert (type(found), str(found), vars(found)) == (type(error), str(error), vars(error))


# Leaks


@differentiate(backend="cpu")
def picked(x, k):
    y = np.cumsum(x)
    return (y * y)[k] * y[k // 2]


def out_of_range():
    with contextlib.suppress(IndexError):
        picked.grad(np.ones(3), 4)
        pytest.fail("it did not raise")


def raising():
    with pytest.raises(ValueError, match="too high"):
        uncompiled_swing.grad(np.full(3, 1000.0), 2)


uncompiled_swing = differentiate(swing.__wrapped__, backend="python")
CALLS = {
    "grad": lambda: swing.grad(np.ones(3), 2),
    "pullback": lambda: swing.vjp(np.ones(3), 2)[1](1.0),
    "dropped pullback": lambda: swing.vjp(np.ones(3), 2),
    "out of range": out_of_range,
    "raising in Python": raising,
    "new derivative": lambda: grad(lambda x: x * x, backend="python")(1.0),
    "autodiff": lambda: autodiff(Reverse, quartic, Duplicated(np.ones(()), np.ones(())), 1.0, backend="python"),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_calls_leak_nothing(call):
    """Numba's arrays are traced too. No object or array takes less than 16 bytes."""

    def size_after(count):
        for _ in range(count):
            call()
        sys._clear_type_cache()  # it holds up to 4096 names that compiled code has looked up
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    call()
    tracemalloc.start()
    try:
        # A table of Python's own may be made anew once; a leak grows in both stretches.
        assert min(np.diff([size_after(count) for count in (20, 250, 250)])) < 250 * 16
    finally:
        tracemalloc.stop()


def test_an_exception_owns_its_arrays():
    def f(x):
        if x[0] > 0:
            raise ValueError(x, 2 * x)
        return x[1]

    with pytest.raises(ValueError) as caught:
        grad(f, backend="cpu")(np.ones(2))
    assert [(each.flags.owndata, each.tolist()) for each in caught.value.args] == [(True, [1, 1]), (True, [2, 2])]


def test_no_argument_is_kept():
    for value, method in ((1.0, swing.grad), (1.0, swing.vjp), (1000.0, swing.grad)):
        reference = weakref.ref(x := np.full(3, value))
        with contextlib.suppress(ValueError):
            method(x, 2)
        del x
        gc.collect()
        assert reference() is None

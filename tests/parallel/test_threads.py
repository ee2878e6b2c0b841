"""Derivatives whose loops are shared among Numba's threads."""

import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from checks import check, flat, normal
from numba import njit, prange

from adjoin import differentiate
from adjoin.runtime import entry
from adjoin.runtime.codegen import threads

pytestmark = pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
U, X, ORDER = normal(13, 5), normal(13, 3), np.random.default_rng(0).permutation(13)


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """Even the shortest loop is shared. Gives the number of shares of each launch."""
    counts, run = [], threads._run

    def counting(worker, frame, records, at_once):
        counts.extend([len(records)] * at_once)
        run(worker, frame, records, at_once)

    for name, value in {"LEAST": 1, "COPYING": 0, "_run": counting}.items():
        monkeypatch.setattr(threads, name, value)
    return counts


@njit(parallel=True)
def stencil(u):
    u, new, n = u.copy(), np.zeros_like(u), len(u)
    for _ in range(3):
        for i in prange(n):
            for j in range(1, u.shape[1]):
                new[i, j] = u[i - 1, j] * u[(i + 2) % n, j] + np.sin(u[i, j - 1])
        u, new = new, u
    return u


@njit(parallel=True)
def forces(x, order):
    """The adjoint adds to any row, a branch and a `while` keep values, and the stores rest on the promise."""
    out, largest = np.zeros(len(x)), 0.0
    for i in prange(len(x)):
        pull = 1.0
        for j in range(i):
            if (r := x[i, 0] * x[j, 1]) > 0:
                pull = np.sin(pull + r)
        while pull < 2:
            pull = pull * 1.5 + x[i, 2] ** 2 + 1
        out[order[i]] = pull
        largest = max(largest, np.floor(x[i, 0]))
    return out * largest


def sliced(x):
    return np.sum((x[2:] - x[:-2]) ** 2 * x[1:-1], dtype=x.dtype) * np.prod(1 + 0.1 * x)


def source(function, mode, *args):
    return differentiate(function, backend="cpu").source(mode, *args)


@pytest.mark.parametrize(
    ("function", "args", "way"), [(stencil, (U,), "reach=3"), (forces, (X, ORDER), "copied=[")], ids=["seams", "copies"]
)
def test_prange_keeps_a_parallel_adjoint(function, args, way, launches):
    want = differentiate(function.py_func, backend="python").vjp(*args)
    value, pullback = differentiate(function, backend="cpu").vjp(*args)
    forward = len(launches)
    found = [pullback(value) for _ in range(100)]
    np.testing.assert_allclose(value, function.py_func(*args))
    np.testing.assert_allclose(found[0], want[1](value))
    assert all(np.array_equal(each, found[0]) for each in found)
    text = source(function, "vjp", *args)
    assert forward and len(launches) > forward and min(launches) > 1
    shared = re.findall(r"^@threaded.*?\n\n", text, re.MULTILINE | re.DOTALL)
    loops = [len(re.findall(r"for \w+ in .*# .*prange", each)) for each in (text, "".join(shared))]
    assert way in text and loops[0] == loops[1] >= 2


def test_array_expressions_are_shared(launches):
    check(sliced, normal(30).astype(np.float32), backend="cpu", higher=False)
    assert launches


def test_small_arguments_get_plain_code_and_large_ones_threads(launches, monkeypatch):
    monkeypatch.setattr(threads, "LEAST", 1000)
    f, large = differentiate(lambda x: np.sum(np.sin(x)), backend="cpu"), normal(entry.LARGE)
    assert "spread(" not in f.source("grad", large[:3])
    for x in (large[:3], large):
        np.testing.assert_allclose(f.grad(x), np.cos(x))
    assert len(launches) == 1


def test_prange_is_no_promise_without_parallel():
    def running(x):
        x = x.copy()
        for i in prange(1, len(x)):
            x[i] *= x[i - 1]
        return x[-1]

    assert "spread(" not in source(njit(running), "grad", X[:, 0].copy())


def test_an_error_in_a_thread_arrives(launches):
    f = differentiate(lambda x, where: np.sum(x[where] ** 2), backend="cpu")
    x, where = normal(13), ORDER.copy()
    np.testing.assert_allclose(f.grad(x, where), 2 * x)
    where[-1] = 13
    with pytest.raises(IndexError):
        f.grad(x, where)
    assert launches


@pytest.mark.filterwarnings("ignore:.*fork")
def test_callers_on_threads_and_after_a_fork():
    f, x = differentiate(sliced, backend="cpu"), normal(30).astype(np.float32)
    want = f.grad(x)
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(flat(got, x), flat(want, x)) for got in pool.map(f.grad, [x] * 200))
    if hasattr(os, "fork"):
        child = multiprocessing.get_context("fork").Process(
            target=lambda: np.testing.assert_array_equal(f.grad(x), want)
        )
        child.start()
        child.join(60)
        assert child.exitcode == 0


FORKING = """
import multiprocessing, numba, numpy as np

def loss(x):
    return np.sum(np.sin(x) ** 2)

def differentiate_in_a_child():
    import adjoin
    np.testing.assert_allclose(adjoin.grad(loss, backend="cpu")(np.ones(10**6)), np.sin(2.0))

def exit_code():
    child = multiprocessing.get_context("fork").Process(target=differentiate_in_a_child)
    child.start()
    child.join()
    return child.exitcode

numba.set_num_threads(2)
assert exit_code() == 0
import adjoin.runtime
assert exit_code() == 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP fails after a fork")
def test_a_child_survives_threads_that_adjoin_did_not_start(tmp_path):
    """First where only the child imports adjoin."""
    (script := tmp_path / "forking.py").write_text(FORKING, encoding="utf-8")
    subprocess.run([sys.executable, script], env=os.environ | {"NUMBA_NUM_THREADS": "2"}, check=True, timeout=120)

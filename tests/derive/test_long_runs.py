"""What a user sees and can do while a long gradient runs: progress bars, and Ctrl-C."""

import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from checks import normal

from adjoin import differentiate
from adjoin.compiler.backend import polling
from adjoin.runtime import progress

X = normal(5)


def relaxed(x, steps):
    for _ in range(steps):
        x = x - 1e-2 * np.sin(np.roll(x, 1))
    while x[0] < 3:
        x = x + 0.1 * np.cos(x) ** 2 + 0.1
    return x @ x


@pytest.mark.parametrize(("backend", "memory"), [("cpu", None), ("python", 1500)])
def test_a_bar_for_each_sweep(backend, memory, capsys, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0)
    found = differentiate(relaxed, backend=backend, memory=memory, progress=True).grad(X, 70)
    np.testing.assert_allclose(found, differentiate(relaxed, backend="python").grad(X, 70))
    first, output = relaxed.__code__.co_firstlineno, capsys.readouterr()
    bars = [line.rpartition("\r")[2] for line in output.err.split("\n")[:-1]]
    labels = [re.sub(r"test_long_runs.py:(\d+):.*", lambda m: str(int(m[1]) - first), bar) for bar in bars]
    assert labels == ["1", "3", "reverse of 3", "reverse of 1"] and not output.out
    assert "70/70" in bars[0] and "70/70" in bars[-1]


def test_short_loops_show_nothing(capsys, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 1e6)
    differentiate(relaxed, backend="python", progress=True).jvp((X, 3), X)
    assert capsys.readouterr() == ("", "")


ENDLESS = """
import signal
import numpy as np
from adjoin import differentiate

signal.signal(signal.SIGINT, signal.default_int_handler)

@differentiate(memory="1MB")
def swing(x, steps):
    x = x.copy()
    print("started", steps, flush=True)
    for _ in range(steps):
        for i in range(len(x)):
            x[i] = np.sin(x[i])
    return x.sum()

before = swing.grad(np.ones(3), 2)
try:
    swing.grad(np.ones(3), 10**15)
except KeyboardInterrupt:
    print("stopped", np.array_equal(swing.grad(np.ones(3), 2), before))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_compiled_code_and_the_next_call_works(tmp_path):
    (tmp_path / "endless.py").write_text(ENDLESS)
    with subprocess.Popen([sys.executable, tmp_path / "endless.py"], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert any(str(10**15) in line for line in child.stdout)
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(0.5)  # so that the signal finds it in the loop, and not still in `print`
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0].endswith("stopped True\n")
        finally:
            child.kill()


NESTS = """
import os, signal, threading, time
import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from adjoin import differentiate

signal.signal(signal.SIGINT, signal.default_int_handler)

def triangle(x):
    y = np.zeros(len(x))
    for i in numba.prange(len(x)):
        for j in range(i):
            y[i] += np.sin(x[i] - x[j])
    return y.sum()

def series(x):
    return sum(np.sin(k * x[0]) for k in range(len(x) ** 2))

def tree(x, n):
    return x if n < 2 else np.sin(tree(x, n - 1)) + tree(x, n - 2)

def recursion(x):
    return tree(x[0], min(len(x), 90))

def interrupt_the_loop():
    for _ in range(3):  # large arguments compile first, and Python drops an interrupt that lands in a `__del__` there
        with global_compiler_lock:
            pass
        time.sleep(0.3)
    with global_compiler_lock:
        pass
    time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGINT)

for f in triangle, series, recursion:
    derivative, small, large = differentiate(f), np.linspace(1, 2, 5), np.ones(3_000_000)
    before = derivative.jvp((small,), small)
    try:
        threading.Thread(target=interrupt_the_loop).start()
        derivative.jvp((large,), large)
    except KeyboardInterrupt:
        print(derivative.jvp((small,), small) == before)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_shared_loops_long_sums_and_recursion(tmp_path):
    """Each would take hours."""
    (tmp_path / "nests.py").write_text(NESTS)
    done = subprocess.run([sys.executable, tmp_path / "nests.py"], capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["True"] * 3, done.stderr


def test_a_long_sum_has_every_term():
    """It looks for Ctrl-C between strips of its iterations."""
    count = 2 * polling.STRIP + 5
    derivative = differentiate(lambda x, n: sum(x * k for k in range(3, n)) ** 2, wrt="x", backend="cpu")
    total = count * (count - 1) // 2 - 3
    np.testing.assert_allclose(derivative.value_and_grad(1.0, count), [total**2.0, 2 * total**2.0], rtol=1e-13)

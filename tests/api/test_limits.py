"""Large and deeply nested programs: right below the limits, and refused at the user's line beyond them."""

import inspect
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from adjoin import AdjoinError, differentiate
from adjoin.compiler.base import limits, lock
from adjoin.compiler.signature.request import HIGHEST_ORDER

X = np.array([0.3, 0.9])


@pytest.fixture
def made(tmp_path):
    def made(text):
        (path := tmp_path / f"deep{len(list(tmp_path.iterdir()))}.py").write_text(f"import numpy as np\n{text}\n")
        return runpy.run_path(str(path))["f"]

    return made


def helpers(count, body):
    """Each calls the one before it as `g`."""
    chain = "".join(f"def g{k + 1}(s, x):\n{body.replace('g(', f'g{k}(')}\n" for k in range(count))
    return f"def g0(s, x): return np.sin(s) * x[1]\n{chain}def f(x): return g{count}(x[0], x)"


def loops(count):
    return helpers(count, " for _ in range(len(x) - 1): s = g(s, x)\n return s")


def whiles(count):
    nest = "".join(
        f"{' ' * k}i{k} = 1\n{' ' * k}while i{k} < len(x):\n{' ' * k} i{k} += 1\n" for k in range(1, count + 1)
    )
    return f"def f(x):\n s = x[0]\n{nest}{' ' * count} s = np.sin(s) * x[1]\n return s"


def branches(count):
    return helpers(count, " if s > -3: s = g(np.sin(s), x)\n return s")


def elifs(count):
    arms = "".join(f" elif s > {count - k}: s = s * x[1]\n" for k in range(count))
    return f"def f(x):\n s = x[0]\n if s > 1e9: s = 0.0\n{arms} return s * x[1]"


def calls(count):
    return helpers(count, " return g(s, x) + s")


def terms(count):
    return "def f(x):\n s = x[0]\n return s" + " + s" * count


def doubling(count):
    return helpers(count, " return g(g(s, x), x)")


def rank(count):
    return loops(18).replace("np.sin(s) * x[1]", f"np.sin(s * np.ones((len(x) - 1,) * {count})).sum()")


@pytest.mark.parametrize(
    "program, count", [(loops, 20), (whiles, 18), (branches, 60), (calls, 198), (terms, 1990), (doubling, 6)]
)
def test_below_the_limits(made, program, count):
    f = made(program(count))
    wanted = [(f(X + step) - f(X - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    assert_allclose(differentiate(f, backend="python").grad(X), wanted, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    "program, count, reason, line",
    [
        (loops, 21, "loops.* more than 20 deep", "for _ in range"),
        (loops, 150, "loops.* more than 20 deep", "for _ in range"),
        (rank, 3, "one for each axis.* more than 20 deep", "np.sin(s"),
        (branches, 99, "branches and loops .* more than 98 deep", "if s > -3"),
        (elifs, 300, "branches and loops .* more than 300 deep", "elif s > 1:"),
        (calls, 300, "calls .* more than 200 deep", "return g101(s, x)"),
        (terms, 2000, "expressions .* more than 2000 deep", "return s + s"),
    ],
)
def test_beyond_the_limits(made, program, count, reason, line):
    with pytest.raises(AdjoinError, match=rf"^deep0.py:\d+: .*{reason}") as caught:
        differentiate(made(program(count)), backend="python").jvp((X,), X)
    message = str(caught.value).splitlines()
    assert line in message[1] and "docs/limits.md" in message[-1]
    assert len(message) < 25 and max(map(len, message)) < 300


@pytest.mark.parametrize(
    "text",
    [
        doubling(40),
        doubling(40).replace("np.sin(s) * x[1]", "s"),
        "def f(x):\n for a in 'a' * 9999:\n  for b in {c: 0 for c in range(30)}: a += 'a'\n return x[0]",
    ],
    ids=["operations", "calls", "iterations"],
)
def test_a_function_that_grows_too_large(made, monkeypatch, text):
    monkeypatch.setattr(limits, "MOST_TRACED", 500)
    monkeypatch.setattr(limits, "PER_LINE", 0)
    with pytest.raises(AdjoinError, match=r"^deep0.py:\d+: with its calls inlined .* passes 500 operations"):
        differentiate(made(text), backend="python").grad(X)


def test_a_long_source_is_no_runaway(made, monkeypatch):
    monkeypatch.setattr(limits, "MOST_TRACED", 50)
    f = differentiate(made("def f(x):\n" + " x = x + np.sin(x)\n" * 100 + " return x"), backend="python")
    assert f.grad(0.0) == 2.0**100


def test_a_derivative_that_grows_too_large(made, monkeypatch):
    monkeypatch.setattr(limits, "MOST_DERIVED", 2000)
    f = differentiate(made("def f(x):\n return np.exp(np.sin(x))"), backend="python")
    assert_allclose(f.taylor((0.0,), 1.0, 5), [1, 1, 1, 0, -3, -8], atol=1e-14)
    with pytest.raises(AdjoinError, match=r"(?s)^deep0.py:3: the derivative's code passes 2,000 .*lower order"):
        f.taylor((0.0,), 1.0, HIGHEST_ORDER)


@pytest.mark.parametrize("text", [calls(100), "def f(x):\n return np.sum(x" + " + x" * 50 + ")"], ids=["calls", "sum"])
def test_running_out_of_stack(made, monkeypatch, text):
    f, limit = differentiate(made(text), backend="python"), sys.getrecursionlimit()
    differentiate(made("def f(x): return np.sum(x + x)"), backend="python").grad(X)  # imports need the stack too
    monkeypatch.setattr(lock, "STACK_FRAMES", 0)
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        with pytest.raises(AdjoinError, match=r"^deep0.py:\d+: .*nested too deeply"):
            f.grad(X)
    finally:
        sys.setrecursionlimit(limit)


def test_the_docs_state_the_limits():
    text = (Path(__file__).parents[2] / "docs" / "limits.md").read_text("utf-8")
    numbers = [value for name, value in vars(limits).items() if name.startswith(("DEEPEST", "MOST", "PER"))]
    assert [number for number in (*numbers, HIGHEST_ORDER) if f"| {number:,} |" not in text] == []


@pytest.mark.skipif(sys.platform == "win32", reason="its stack is that small in every test")
def test_a_stack_of_two_megabytes_is_enough(tmp_path):
    call = "import adjoin\nprint(adjoin.grad(f, backend='python')(np.ones(2))[0])"
    (path := tmp_path / "long.py").write_text(f"import numpy as np\n{terms(1990)}\n{call}\n")
    command = ["sh", "-c", 'ulimit -s 1953; exec "$@"', "sh", sys.executable, path]
    assert float(subprocess.run(command, capture_output=True, check=True).stdout) == 1991

"""A fault of the compiler is reported as one, and a mistake in the user's code is not."""

import math
import sys
import traceback

import numpy as np
import pytest
from click.testing import CliRunner

from adjoin import AdjoinError, cli, differentiate
from adjoin.compiler.base.errors import InternalError
from adjoin.compiler.frontend.arrays import arithmetic

X = np.array([1.0, 2.0])


@pytest.fixture
def fault(monkeypatch):
    def faulty_rule(*args):
        raise KeyError("planted")

    monkeypatch.setattr(arithmetic, "apply_ufunc", faulty_rule)


def wave(x):
    return np.sum(np.sin(x))


def test_a_fault_is_reported_with_its_traceback(fault):
    with pytest.raises(InternalError, match="a bug in adjoin") as caught:
        differentiate(wave, backend="python").grad(X)
    assert "return np.sum(np.sin(x))" in str(caught.value)
    shown = "".join(traceback.format_exception(caught.value))
    assert "in faulty_rule" in shown and "KeyError: 'planted'" in shown


def test_the_command_shows_the_traceback(fault, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = tmp_path / "ripple.py"
    path.write_text("import numpy as np\n\ndef ripple(x):\n    return np.sum(np.cos(x))\n")
    result = CliRunner().invoke(cli.main, ["emit", f"{path}:ripple", "--example", "np.ones(2)"])
    assert result.exit_code == 1
    assert "in faulty_rule" in result.output and "ripple.py:4: adjoin failed" in result.output


MISTAKES = [
    lambda x: x[0] * math.sin(1.0, 2.0),
    lambda x: x[0] * len("a" + 1),
    lambda x: x[0] * len("abc"[7]),
    lambda x: x[0] * len(f"{1:zz}"),
    lambda x: x[0] * (1, 2)[::0][0],
    lambda x: x[0] * isinstance(x, 3),
    lambda x: getattr(x, 3),
    lambda x: x.sum(axis="a"),
    lambda x: x[0] + np.zeros(3, dtype="nonsense")[0],
]


@pytest.mark.parametrize("function", MISTAKES)
def test_a_mistake_is_not_called_a_bug(function):
    with pytest.raises(Exception) as plain:
        function(X)
    with pytest.raises((AdjoinError, plain.type)) as caught:
        differentiate(function, backend="python").grad(X)
    assert not isinstance(caught.value, InternalError)

"""The disk cache, and the source files that functions are read from."""

import os
import runpy
import subprocess
import sys

import pytest

from adjoin import AdjoinError, differentiate

MODEL = """
import sys
from adjoin import differentiate
from parts import GAIN, POWER, Spring, helper

@differentiate(backend=sys.argv[1])
def loss(x, spring):
    return GAIN * spring.force(helper(x)) ** POWER

print(loss.grad(1.0, Spring()), "libcst" in sys.modules)
"""
PARTS = """
GAIN, POWER = 2.0, 1
class Spring:
    def force(self, x): return 1.0 * x
def helper(x): return 3.0 * x
"""


@pytest.fixture
def run(tmp_path):
    """Gives the gradient that a new process finds, and whether it needed the compiler."""
    (tmp_path / "model.py").write_text(MODEL)

    def run(parts=PARTS, backend="python", cache=tmp_path / "cache"):
        (tmp_path / "parts.py").write_text(parts)
        command = [sys.executable, "-B", tmp_path / "model.py", backend]
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"ADJOIN_CACHE_DIR": cache})
        assert result.returncode == 0, result.stderr
        gradient, compiled = result.stdout.split()
        return float(gradient), compiled == "True"

    return run


def test_a_warm_cache_spares_the_compiler_and_is_never_stale(run):
    assert run() == (6, True)
    assert run(PARTS.replace("2.0", "4.0")) == (12, False)
    assert run(PARTS.replace("2.0, 1", "2.0, 2")) == (36, True)
    assert run(PARTS.replace("3.0", "5.0")) == (10, True)
    assert run(PARTS.replace("1.0", "7.0")) == (42, True)
    assert run() == (6, False)


def damage(folder, suffix):
    paths = list(folder.rglob(f"*{suffix}"))
    assert paths
    for path in paths:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_damaged_text_is_made_again(run, tmp_path):
    assert run() == (6, True)
    damage(tmp_path / "cache", ".py")
    assert run() == (6, False)
    damage(tmp_path / "cache", ".json")
    assert run() == (6, True)


def test_damaged_machine_code_is_made_again(run, tmp_path):
    assert run(backend="cpu") == (6, True)
    for suffix in (".nbc", ".nbi"):
        damage(tmp_path / "cache", suffix)
        assert run(backend="cpu") == (6, False)


def test_a_cache_that_cannot_be_made(run, tmp_path):
    assert run(cache=tmp_path / "model.py" / "cache") == (6, True)


@pytest.mark.parametrize(
    "old, new",
    [
        ("2.0", "3.0"),
        ("k * x", "k / x"),
        ("(1, 2)", "(1, 3)"),
        ("-x", "+x"),
        (" > ", " < "),
        ("break   ", "continue"),
        ("def", "\ndef"),
        ("return", "return ("),
    ],
)
def test_source_that_changed_after_import_is_refused(tmp_path, old, new):
    text = """def f(x):
    for k in (1, 2):
        if x > 5:
            break   # enough
        x = k * x + 2.0
    return -x
"""
    (path := tmp_path / "edited.py").write_text(text)
    f = runpy.run_path(path)["f"]
    path.write_text(text.replace(old, new))
    with pytest.raises(AdjoinError, match=r"(?s)edited.py has changed since f was loaded.*Reload"):
        differentiate(f, backend="python").grad(1.0)


def test_an_edit_elsewhere_in_the_file_does_no_harm(tmp_path):
    (path := tmp_path / "edited.py").write_text("def f(x):\n    return x * x\n")
    f = runpy.run_path(path)["f"]
    path.write_text("def f(x):\n    return x * x  # squared\n\ndef g(): pass\n")
    assert differentiate(f, backend="python").grad(3.0) == 6


@pytest.mark.parametrize(
    "encoding, newline, first",
    [("utf-8-sig", "\r\n", ""), ("latin-1", "\n", "# coding: latin-1\n"), ("utf-8", "\r", ""), ("utf-8", "\n", "\f\n")],
)
def test_files_as_editors_save_them(tmp_path, encoding, newline, first):
    text = f"{first}g = 'é' and (lambda é: é * é)\nif g:\n\tdef f(x):\n\t\treturn g(x) * \\\n 2"
    (path := tmp_path / "saved.py").write_text(text, encoding, newline=newline)
    assert differentiate(runpy.run_path(path)["f"], backend="python").grad(3.0) == 12


def test_a_function_with_no_source_is_refused():
    sourceless = eval("lambda x: x * x")
    with pytest.raises(AdjoinError, match=r"(?s)source of <lambda> cannot be found.*Define it in a file"):
        differentiate(sourceless).grad(1.0)
    with pytest.raises(AdjoinError, match=r"test_cache.py:\d+: the source of <lambda> cannot be found"):
        differentiate(lambda x: 2 * sourceless(x)).grad(1.0)

"""After an edit of comments, a stored variant serves, and says what a new one would."""

import linecache
import re
import traceback
import warnings

import numpy as np
import pytest

from adjoin import AdjoinError, differentiate
from adjoin.compiler.driver import generate
from adjoin.compiler.route import verdicts
from adjoin.runtime.codegen import units

MODEL = """\
import json
import numpy as np

def pick(x, k):
    if k > 5:
        raise ValueError("far too large, as a message of many words that goes on and on until it must be wrapped")
    return x[k]  # one element

def power(n):
    return n ** n % 7

def root(a):
    low, high = 0.0, 9.0
    while high - low > 1e-12:
        middle = (low + high) / 2
        if middle * middle < a:
            low = middle
        else:
            high = middle
    return low

def parsed(k):
    return json.loads(["1", "2.5"][k])

def f(x, k):
    total = pick(x, k) + (root(x[0]) if x[0] > 5 else 0.0)
    for i in range(len(x)):
        total += x[i] * power(int(x[1]))
    return total

def g(x, k):
    total = 0.0
    for i in range(k):
        total += parsed(i) * x
    return total
"""
X = np.array([1.0, 2.0])


def commented(text):
    """With a docstring in each function, and comments above and beside each line."""
    text = re.sub(r"(def .*:)\n", r'\1\n    """Some\n    words."""\n', text.replace("  # one element", ""))
    return re.sub(r'(?m)^([^"\n]+)$', r"# above\n\n\1  # beside", text)


@pytest.fixture
def work(tmp_path, monkeypatch):
    """Lists what is traced or compiled."""
    monkeypatch.setenv("ADJOIN_CACHE_DIR", str(tmp_path / "cache"))
    done = []
    for module, name in ((generate, "blueprint"), (units, "_compile")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, real=real, name=name: done.append(name) or real(*args))
    return done


@pytest.fixture
def define(tmp_path):
    def define(text, name="f", file="my model.py", backend="python"):
        if file.startswith("<"):  # as a notebook does
            linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        else:
            (file := tmp_path / file).write_text(text)
        exec(compile(text, file, "exec"), names := {})
        return differentiate(names[name], backend=backend)

    return define


def outcome(derivative, *args):
    """All that a user sees of a call."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = repr(derivative.grad(*args))
        except (AdjoinError, IndexError, ValueError) as error:
            frames = traceback.extract_tb(error.__traceback__)
            assert all("raise " in x.line for x in frames[::-1] if "adjoin_" in x.filename and "pick" in x.name)
            found = repr(error), [tuple(x) for x in frames if re.search(r"model\.py|<cell", x.filename)]
    return found, [str(each.message) for each in caught]


CALLS = (X, 1), (X, 3), (X, 6), (np.array([7.0, 2.5]), 1), (np.array([1.0, 30.0]), 1)


@pytest.mark.parametrize("files, backend", [(["my model.py"] * 2, "cpu"), (["<cell-1>", "<cell-2>"], "python")])
def test_comments_compile_nothing_and_errors_name_the_new_lines(work, define, monkeypatch, tmp_path, files, backend):
    def outcomes(text, file, backend):
        derivative = define(text, file=file, backend=backend)
        return [outcome(derivative, x, np.int64(k)) for x, k in CALLS]

    before = outcomes(MODEL, files[0], backend)
    work.clear()
    after = outcomes(commented(MODEL), files[1], backend)
    assert work == []
    assert after[0] == before[0] and all(new != old for new, old in zip(after[1:], before[1:]))
    monkeypatch.setenv("ADJOIN_CACHE_DIR", str(tmp_path / "empty"))
    assert after == outcomes(commented(MODEL), files[1], "python")
    assert "blueprint" in work


def test_a_moved_variant_that_calls_the_interpreter_goes_on_learning(work, define):
    (_, [before]) = outcome(define(MODEL, "g"), 1.0, np.int64(1))
    work.clear()
    moved = define("\n\n" + MODEL, "g")
    assert outcome(moved, 1.0, np.int64(1)) == ("1.0", [before.replace(".py:23", ".py:25")])
    assert work == []
    assert moved.grad(1.0, np.int64(2)) == 3.5


@pytest.mark.parametrize("key", ['"model.py:3"', "KEY", '"model" + str(".py") + ":3"'])
def test_the_users_own_strings_are_left_alone(work, define, capsys, key):
    text = f'KEY = "model.py:3"\ndef f(x):\n    print({key})\n    return x * x\n'
    for each in (text, "\n" + text):
        assert define(each, file="model.py").grad(1.0) == 2
        assert capsys.readouterr().out == "model.py:3\n"


def test_other_code_is_not_taken_for_a_comment(work, define):
    text = 'def f(x):\n    return len("# a") * x\n'
    assert [define(each).grad(1.0) for each in (text, text.replace("# a", "# ab"))] == [3, 4]
    text = 'def f(x):\n    "a"\n    return len(f.__doc__) * x\n'
    assert [define(each).grad(1.0) for each in (text, text.replace('"a"', '"ab"'))] == [1, 2]


def test_a_verdict_moves_too(work, define, monkeypatch):
    monkeypatch.delenv("ADJOIN_DISABLE", raising=False)
    text = "def f(x):\n    return type('Box', (), {'y': x * x}).y\n"
    assert define(text).grad(3.0) == 6
    work.clear()
    assert define("\n" + text).grad(3.0) == 6 and work == []
    assert [each.reason[:13] for each in list(verdicts._all.values())[-1]] == ["my model.py:3"]


def test_recorded_code_has_its_present_lines(define):
    for blank in range(2):
        with pytest.raises(IndexError) as caught:
            define("\n" * blank + MODEL, backend="record").grad(X, 3)
        assert [x.lineno for x in traceback.extract_tb(caught.tb) if x.name == "pick"] == [7 + blank]

"""Every public name says what it takes and gives, and its example runs."""

import doctest
import inspect
import linecache
import re
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest

import adjoin
from adjoin.compiler.api import Differentiable
from adjoin.compiler.signature import user_rules

METHODS = [name for name in vars(Differentiable) if not name.startswith("_")]
PUBLIC = {name: getattr(adjoin, name) for name in adjoin.__all__ if not name.startswith("_")}
PUBLIC |= {f"Differentiable.{name}": getattr(Differentiable, name) for name in METHODS}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, monkeypatch):
    thing = PUBLIC[name]
    text = inspect.getdoc(thing)
    if inspect.isfunction(thing):
        documented, _, results = text.partition("Parameters\n")[2].partition("Returns\n")
        parameters = [each for each in inspect.signature(thing).parameters if each not in ("self", "unknown")]
        assert results and all(re.search(rf"\b{each}\b", documented) for each in parameters)
    for package in re.findall(r">>> import (\w+)", text):
        pytest.importorskip(package)
    test = doctest.DocTestParser().get_doctest(text, {"adjoin": adjoin, "np": np}, name, None, 0)
    for k, example in enumerate(test.examples):  # as a notebook keeps its cells
        file = f"<doctest {name}[{k}]>"
        monkeypatch.setitem(linecache.cache, file, (0, None, example.source.splitlines(keepends=True), file))
    rules = list(user_rules.RULES)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(test)
    user_rules.RULES[:] = rules
    assert results.attempted and not results.failed


def test_the_package_runs_as_a_module_and_has_a_version():
    done = subprocess.run([sys.executable, "-m", "adjoin", "--help"], capture_output=True, text=True, check=True)
    assert done.stdout.startswith("Usage: adjoin ")
    assert adjoin.__version__ == metadata.version("adjoin")

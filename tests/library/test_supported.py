"""docs/supported.md is current, and what it lists is tested."""

import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.special

from adjoin.compiler.library.base.registry import FUNCTIONS

TESTS = Path(__file__).parents[1]
SCRIPT = runpy.run_path(str(TESTS.parent / "docs" / "make_supported.py"))
LISTED = {namespace: SCRIPT["supported"](namespace) for namespace in SCRIPT["SCIENTIFIC"]}


@pytest.mark.skipif(
    not (hasattr(np, "matvec") and hasattr(scipy.special, "softplus")), reason="the page lists newer functions"
)
def test_the_page_is_current():
    assert SCRIPT["PAGE"].read_text(encoding="utf-8") == SCRIPT["page"](), "run: python docs/make_supported.py"


def test_no_namespace_is_forgotten():
    listed = {id(getattr(importlib.import_module(space), name)) for space, names in LISTED.items() for name in names}
    scientific = [x for x, _ in FUNCTIONS.values() if str(getattr(x, "__module__", "")).startswith(("numpy", "scipy"))]
    assert [x for x in scientific if id(x) not in listed and f"numpy.{x.__name__}" not in SCRIPT["LEFT_OUT"]] == []


@pytest.mark.parametrize("namespace", LISTED)
def test_every_function_is_named_in_a_test(namespace):
    """An alias counts as the function that it stands for."""
    words = set(re.findall(r"\w+", "\n".join(path.read_text(encoding="utf-8") for path in TESTS.rglob("*.py"))))
    module = vars(importlib.import_module(namespace))
    tested = {id(module[name]) for name in LISTED[namespace] if name in words}
    assert [name for name in LISTED[namespace] if id(module[name]) not in tested] == []

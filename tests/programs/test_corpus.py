"""Whole programs and known pitfalls, from `corpus/`, with the optimisations on and off."""

import importlib
import inspect
import sys
from pathlib import Path

import numpy as np
import pytest
from checks import BACKEND, check, sample

from adjoin import AdjoinError, differentiate
from adjoin.compiler.passes.order import OPTIONAL

FILES = sorted(path.stem for path in (Path(__file__).parents[1] / "corpus").glob("*.py") if path.stem != "case")
CASES = [
    pytest.param(case, id=f"{file}-{number}-{case.fn.__name__}")
    for file in FILES
    for number, case in enumerate(importlib.import_module(file).CASES)
]


def is_short(case):
    return len(sys.modules[case.fn.__module__].CASES) > 5


SHORT = [each for each in CASES if is_short(each.values[0])]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run(case, backend):
    args, names = case.args(np.random.default_rng(0)), list(inspect.signature(case.fn).parameters)
    wrt = tuple(names.index(name) for name in case.wrt) or (0,)
    try:
        if case.gradient is None:
            slow = not is_short(case)
            check(case.fn, *args, wrt=wrt, backend=backend, step=case.step, higher=False if slow else None, slow=slow)
        else:
            for got, want in zip(differentiate(case.fn, wrt, backend=backend).grad(*args), case.gradient, strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)
    except AdjoinError as error:
        if case.needs == "native":
            raise
        assert f"{case.fn.__module__}.py:" in str(error)
    else:
        assert case.needs != "refusal"


@pytest.mark.parametrize("case", SHORT + sample([each for each in CASES if each not in SHORT], 2))
def test_case(case):
    run(case, BACKEND)


@pytest.mark.parametrize("case", SHORT)
def test_case_without_optimisations(case, monkeypatch):
    monkeypatch.setenv("ADJOIN_DISABLE", ",".join([*OPTIONAL, "record"]))
    run(case, "python")


@pytest.mark.parametrize("case", sample(SHORT, 9))
def test_case_compiled(case):
    run(case, "cpu")


@pytest.mark.parametrize("case", sample([each for each in SHORT if each.values[0].needs != "refusal"], 3))
def test_case_recorded(case):
    run(case, "record")

"""Published packages, through their own interfaces. A thorough run needs all of `requirements.txt` here."""

import importlib
import inspect

import numpy as np
import pytest
from checks import THOROUGH, check

from adjoin import differentiate

PINNED = "chemicals", "modern_robotics", "pvlib", "sgp4", "skfem", "tmm"
OTHERS = "ase astropy filterpy interpolation neurolib numba_stats pot pykalman scipy sklearn statsmodels vollib".split()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("package", [*PINNED, *OTHERS] if THOROUGH else PINNED)
def test_package(package):
    cases = importlib.import_module(f"{package}_cases").CASES
    for case in cases if THOROUGH else cases[1:2]:
        names = list(inspect.signature(case.fn).parameters)
        wrt = tuple(names.index(name) for name in case.wrt) or (0,)
        check(case.fn, *case.args(np.random.default_rng(0)), wrt=wrt, backend="record", higher=False)


def test_the_default_back_end_finds_its_way():
    case = importlib.import_module("pvlib_cases").CASES[1]
    args = case.args(np.random.default_rng(0))
    found, recorded = (differentiate(case.fn, case.wrt, backend=each).grad(*args) for each in ("auto", "record"))
    np.testing.assert_allclose(found, recorded, rtol=1e-9)

"""The benchmark's programs, small, compiled, and with each optimisation left out in turn."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from checks import check, sample

from adjoin import differentiate
from adjoin.compiler.passes.order import OPTIONAL

NAMES = sorted(path.stem for path in (Path(__file__).parents[2] / "benchmarks" / "workloads").glob("*.py"))
PROGRAMS = "barrier_option", "molecules", "seismic"
TRIED = [*(name for name in NAMES if name not in PROGRAMS), *sample(PROGRAMS, 3)]


def small(name):
    workload = importlib.import_module(name)
    return workload, workload.inputs(np.random.default_rng(0), 1e-4)


@pytest.mark.parametrize("name", TRIED)
def test_compiled(name):
    workload, inputs = small(name)
    wrt = tuple(list(inputs).index(key) for key in workload.WRT)
    check(workload.objective, *inputs.values(), wrt=wrt, backend="cpu", step=3e-6, higher=False, slow=True)
    if name not in PROGRAMS:
        check(workload.objective, *inputs.values(), wrt=wrt, backend="python", step=3e-6, higher=False)


@pytest.mark.parametrize("name", TRIED)
def test_no_optimisation_changes_the_gradient(name, monkeypatch):
    workload, inputs = small(name)
    gradients = []
    singly = () if name in PROGRAMS else sample(OPTIONAL, 3, NAMES.index(name))  # whole programs are slow to compile
    for left_out in ("", ",".join(OPTIONAL), *singly):
        monkeypatch.setenv("ADJOIN_DISABLE", f"{left_out},record")
        found = differentiate(workload.objective, workload.WRT, backend="python").grad(**inputs)
        gradients.append(np.concatenate([np.ravel(each) for each in found]))
        np.testing.assert_allclose(gradients[-1], gradients[0], rtol=1e-9, atol=1e-12, err_msg=left_out)

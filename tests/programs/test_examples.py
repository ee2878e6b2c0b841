"""The examples, at a tiny size."""

import importlib
import re
from pathlib import Path

import pytest
from launch import mpiexec

EXAMPLES = Path(__file__).parents[2] / "examples"
TINY = "--cells", "6", "--steps", "6", "--backend", "python"


@pytest.fixture(autouse=True)
def as_users_run_them(monkeypatch):
    monkeypatch.delenv("ADJOIN_VERIFY")


def test_assimilation_fits_the_gauges_in_both_precisions(monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    importlib.import_module("assimilation").main([*TINY, "--iterations", "6"])
    printed = capsys.readouterr().out
    costs = re.findall(r"(float\d+): cost (\S+) -> (\S+),", printed)
    assert [dtype for dtype, _, _ in costs] == ["float32", "float64"]
    assert all(float(last) < 0.05 * float(first) for _, first, last in costs)
    # A sea that is raised as a whole stays raised.
    assert abs(float(re.search(r"gives (\S+) m", printed)[1]) - 1) < 0.05


def test_the_split_model_has_the_serial_gradient():
    errors = re.findall(r"by (\S+)", mpiexec(2, EXAMPLES / "assimilation_mpi.py", *TINY))
    assert len(errors) == 3 and max(map(float, errors)) < 1e-12

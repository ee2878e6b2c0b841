"""ADJOIN_SEEDS=first:last tries other programs."""

import os
import runpy

import pytest
from checks import check, normal
from programs import random_program


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("ADJOIN_SEEDS", "0:80").split(":"))))
def test_random_program(seed, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(random_program(seed))
    print(path.read_text())
    x, y, m = 0.5 * normal(5), 0.5 * normal(5, seed=1), 0.5 * normal(5, 5)
    check(runpy.run_path(str(path))["program"], x, y, m, 0.7, 3, step=1e-5)

"""Derivatives on several ranks equal the serial ones. The checks themselves are in ranks.py."""

import re
import sys
from pathlib import Path

from launch import mpiexec

from adjoin import grad

SCRIPT = Path(__file__).parent / "ranks.py"
CHECKS = re.findall(r"^def check_(\w+)", SCRIPT.read_text(encoding="utf-8"), re.MULTILINE)
ON_ONE = ["refusals", "no_restart_when_memory_runs_out"]
ON_TWO = ["a_rank_that_compiles_again_repeats_no_message", "a_function_that_is_not_compiled_may_send_what_it_is_given"]
ON_FOUR = [
    "a_rank_that_sends_no_real_numbers",
    "halos",
    "wildcards",
    "collectives",
    "uneven_parts",
    "results_in_parts_and_communicators_in_fields",
]


def test_one_two_and_four_ranks():
    """One rank goes first, and fills the cache for the others."""
    common = [name for name in CHECKS if name not in ON_ONE + ON_TWO]
    for ranks, names in ((1, common + ON_ONE), (2, common + ON_TWO), (4, ON_FOUR)):
        assert mpiexec(ranks, SCRIPT, *names).split() == names


def test_mpi4py_is_not_imported_for_other_programs():
    assert grad(lambda x: x * x, backend="python")(3.0) == 6.0
    assert "mpi4py" not in sys.modules

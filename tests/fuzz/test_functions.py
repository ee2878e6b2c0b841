"""Each supported function against the real one: calls of some in every run of the suite, and more in `make fuzz`."""

import cmath
import functools
import math
import os
import re
import runpy
import zlib
from collections import Counter
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import scipy
from checks import BACKEND, sample
from comparison import compare
from functions import PATTERNS, UNTRIED
from hypothesis import HealthCheck, Phase
from patterns import calls

from adjoin.compiler.library.base import registry
from adjoin.compiler.library.numpy import ufuncs

CALLS = int(os.environ.get("ADJOIN_FUZZ_CALLS", "1"))
FIRST_SEED = int(os.environ.get("ADJOIN_FUZZ_SEED", "0"))
CHOSEN = [name for name in PATTERNS if re.search(os.environ.get("ADJOIN_FUZZ_FUNCTIONS", ""), name)]
if "ADJOIN_FUZZ_CALLS" not in os.environ:
    CHOSEN = sample(CHOSEN, 2)
PARTS = 4
COMPILED_EVERY = 150
ENOUGH_FOR_SHARES = 100


def resolved(name):
    """What a name of the table stands for, or None if this version lacks it. Of a method, its owner."""
    if name.startswith("."):
        return registry.METHODS.get((np.ndarray, name[1:]), np.ndarray)
    first, *rest = re.split(r"[(\[]", name)[0].split(".")
    found = {"np": np, "scipy": scipy, "math": math, "cmath": cmath}[first]
    for part in rest:
        if isinstance(found, (np.ufunc, scipy.stats.rv_continuous, scipy.stats.rv_discrete)):
            break
        found = getattr(found, part, None)
    return found


def with_call(function, pattern, seed, use, shrink=True):
    """One call for each seed: in a longer run, Hypothesis would spend most examples on near copies of others."""

    @hypothesis.seed(zlib.crc32(f"{function} {pattern} {seed}".encode()))
    @hypothesis.settings(
        max_examples=1,
        database=None,
        deadline=None,
        phases=[Phase.generate, *[Phase.shrink] * shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @hypothesis.given(calls(function, pattern))
    def run(call):
        hypothesis.note(f"make fuzz-functions CALLS=1 SEED={seed} FUNCTIONS='^{re.escape(function)}$$'")
        use(call)

    run()


@pytest.mark.parametrize("part", range(PARTS))
def test_functions(part, tmp_path):
    counts = Counter()
    for function in CHOSEN[part::PARTS]:
        for pattern in PATTERNS[function] if resolved(function) is not None else ():
            for seed in range(FIRST_SEED, FIRST_SEED + CALLS):
                backend = "cpu" if zlib.crc32(f"{function} {seed}".encode()) % COMPILED_EVERY == 0 else BACKEND
                with_call(function, pattern, seed, lambda call: counts.update(compare(call, tmp_path, backend)))
    print(dict(counts))
    if counts.total() >= ENOUGH_FOR_SHARES:
        assert counts["agreed"] >= 0.7 * counts.total()
        assert counts["refused"] <= 0.05 * counts.total()


def test_every_function_has_a_pattern_or_a_reason():
    """An alias counts as the function that it stands for."""
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_supported.py"))
    names = [
        f"{namespace.replace('numpy', 'np')}.{name}"
        for namespace in (*script["SCIENTIFIC"], "math", "cmath")
        for name in script["supported"](namespace)
    ]
    names += [f".{name}" for name in script["members"](np.ndarray, registry.METHODS)]
    excused = [name for listed in UNTRIED.values() for name in listed.split()]
    tried = {id(resolved(name)) for name in PATTERNS}
    missing = [name for name in names if id(resolved(name)) not in tried]
    assert [name for name in missing if name not in excused and name.rpartition(".")[0] not in excused] == []


@pytest.mark.parametrize(
    "fault, complaint",
    [
        (lambda x: ufuncs.sinc(x) * 1.001, "in place of"),
        (lambda x: ufuncs.sinc(x).astype(complex), "dtype complex128 in place of"),
    ],
)
def test_a_fault_is_caught(fault, complaint, monkeypatch, tmp_path):
    monkeypatch.setattr(fault, "__module__", ufuncs.__name__)
    monkeypatch.setitem(registry.FUNCTIONS, id(np.sinc), (np.sinc, fault))
    with pytest.raises(AssertionError, match=complaint):
        with_call("np.sinc", "float[3]", 0, functools.partial(compare, folder=tmp_path), shrink=False)

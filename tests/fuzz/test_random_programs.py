"""Random programs: a few in every run of the suite, and as many as asked for by `make fuzz`."""

import dataclasses
import os
import re
import time
from collections import Counter

import hypothesis
import pytest
from hypothesis import HealthCheck, Phase
from lanes import jam_every_nest, reorder_every_nest
from programs import POINTS, programs
from sections import outline_everything
from trial import attempt

from adjoin.compiler.derive import store_or_recompute
from adjoin.compiler.ir import primitives
from adjoin.compiler.ir.nodes import filler

PROGRAMS = int(os.environ.get("ADJOIN_FUZZ_PROGRAMS", "50"))
FIRST_SEED = int(os.environ.get("ADJOIN_FUZZ_SEED", "0"))
LENGTH = int(os.environ.get("ADJOIN_FUZZ_LENGTH", "450"))
NUMBA = float(os.environ.get("ADJOIN_FUZZ_NUMBA", "12"))  # which gives each mode one of 50 programs
# The percentage of programs that get each slow comparison.
SHARES = {"numba": NUMBA, "memory": 3, "hvp": 2, "taylor": 2, "jacobian": 2, "nested": 1, "autodiff": 2}
ENOUGH_FOR_SHARES = 50


def samples_of(seed):
    """Spread evenly over the seeds, each kind from another start.

    A compiled program is compiled in every mode: in a short run, in one further mode, by turns.
    """
    kinds = tuple(kind for k, (kind, share) in enumerate(SHARES.items()) if (seed + 7 * k) * share % 100 < share)
    if "numba" not in kinds:
        return kinds
    numba, *modes = SHARES
    return (
        (numba, *modes)
        if "ADJOIN_FUZZ_PROGRAMS" in os.environ
        else (numba, modes[int(seed * NUMBA / 100) % len(modes)])
    )


def with_program(seed, use, shrink=True):
    """One program for each seed: in a longer run, Hypothesis would spend most examples on near copies of others."""

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=1,
        database=None,
        deadline=None,
        phases=[Phase.generate, *[Phase.shrink] * shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @hypothesis.given(programs(seed, LENGTH))
    def run(program):
        hypothesis.note(f"make fuzz PROGRAMS=1 SEED={seed} LENGTH={LENGTH} NUMBA={NUMBA:g}")
        use(program)

    run()


def test_random_programs(tmp_path):
    counts, texts, start = Counter(), set(), time.process_time()
    for done, seed in enumerate(range(FIRST_SEED, FIRST_SEED + PROGRAMS), 1):

        def count(program):
            counts.update(attempt(program, tmp_path, samples_of(seed)))
            texts.add(program.text.split("def arguments")[0])

        with pytest.MonkeyPatch.context() as patch:
            if seed % 2:
                jam_every_nest(patch)
            if seed % 4 < 2:
                reorder_every_nest(patch)
            if seed % 3 == 1 or os.environ.get("ADJOIN_TEST_SUBROUTINES"):
                outline_everything(patch, longest=8 + seed % 40)
            with_program(seed, count)
        if done % 50 == 0 or done == PROGRAMS:
            print(f"{done} programs, up to seed {seed}, in {time.process_time() - start:.0f} s of CPU", flush=True)
    counts["refused"] = sum(n for what, n in counts.items() if what.startswith("refused:"))
    points = POINTS * PROGRAMS
    print(f"{len(texts)} different programs at {points} points:")
    for what, n in sorted(counts.items()):
        print(f"{n:7} {n / points:6.1%}  {what}")

    if PROGRAMS >= ENOUGH_FOR_SHARES:
        wanted = Counter(kind for seed in range(FIRST_SEED, FIRST_SEED + PROGRAMS) for kind in samples_of(seed))
        assert len(texts) >= 0.95 * PROGRAMS
        assert counts["compared"] >= 0.85 * points
        assert counts["refused"] <= 0.05 * points
        assert counts["zero gradient"] <= 0.1 * points
        assert all(counts[kind] >= POINTS * wanted[kind] // 2 for kind in wanted), wanted


def first_fault(folder):
    with pytest.raises(AssertionError) as caught:
        for seed in range(20):
            with_program(seed, lambda program: attempt(program, folder), shrink=False)
    return str(caught.value)


def test_a_wrong_rule_is_caught(monkeypatch, tmp_path):
    """Both modes use it, so only finite differences can tell."""
    wrong = dataclasses.replace(primitives.PRIMITIVES["sin"], partials=(lambda x, r: 1.001 * primitives.cos(x),))
    monkeypatch.setitem(primitives.PRIMITIVES, "sin", wrong)
    assert "forward mode against finite differences" in first_fault(tmp_path)


def test_a_dropped_tape_entry_is_caught(monkeypatch, tmp_path):
    """The reverse of each loop finds zero in place of one number that was stored for it."""
    restore = store_or_recompute._Record._restore

    def forgetful(self, forward, reverse):
        tables = self.saved[forward].tables if forward in self.saved else []
        if lost := next((table for table in tables if table.array.type.inexact), None):
            tables.remove(lost)
            self.bind(lost.values, [filler(value.type) for value in lost.values])
        restore(self, forward, reverse)

    monkeypatch.setattr(store_or_recompute._Record, "_restore", forgetful)
    assert re.search("the dot-product test|optimisations off against on", first_fault(tmp_path))


def test_a_failing_program_shrinks_to_a_few_lines():
    def fail(program):
        sizes.append(len(program.text))
        assert "np.tanh" not in program.text

    sizes = []
    with pytest.raises(AssertionError) as caught:
        for seed in range(100):
            with_program(seed, fail)
    body = "\n".join(caught.value.__notes__).split("def program")[1].split("\n\n")[0]
    assert "np.tanh" in body and body.count("\n") <= 6, body  # where shrinking ends differs between Pythons
    assert sizes[-1] < max(sizes) / 2

"""Automatic checkpoints: which limits they heed, and that starting again repeats no effect."""

import subprocess
import sys
import types

import numpy as np
import psutil
import pytest
from checks import normal
from numpy.testing import assert_allclose

from adjoin import AdjoinError, differentiate
from adjoin.runtime import headroom, schedules, tape

V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"
V2 = "memory.max", "memory.current", "inactive_file"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Writes what Linux would show. Each of `groups` is a folder with its limit, usage and cached files."""

    def write(membership, root, kind, groups):
        limit_file, usage_file, cache_key = V2 if kind.startswith("cgroup2") else V1
        mount = tmp_path / "mounted groups"
        for name, (limit, usage, cached) in groups.items():
            (mount / name).mkdir(parents=True, exist_ok=True)
            (mount / name / limit_file).write_text(f"{limit}\n")
            (mount / name / usage_file).write_text(f"{usage}\n")
            (mount / name / "memory.stat").write_text(f"anon 1\n{cache_key} {cached}\n")
        escaped = str(mount).replace(" ", r"\040")
        other = "30 20 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
        (tmp_path / "mountinfo").write_text(f"{other}36 30 0:32 {root} {escaped} rw shared:9 - {kind}\n")
        (tmp_path / "cgroup").write_text(membership)

    monkeypatch.setattr(headroom, "PROCESS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=10**6))
    return write


@pytest.mark.parametrize(
    ("membership", "root", "kind", "groups", "free"),
    [
        ("0::/\n", "/", "cgroup2 cgroup2 rw", {"": (9000, 3000, 500)}, 6500),
        ("0::/a/b\n", "/", "cgroup2 cgroup2 rw", {"a": (9000, 8000, 0), "a/b": (5000, 1000, 0)}, 1000),
        ("0::/a/b\n", "/", "cgroup2 cgroup2 rw", {"a": ("max", 8000, 0), "a/b": (5000, 1000, 0)}, 4000),
        ("0::/a\n", "/", "cgroup2 cgroup2 rw", {"a": ("max", 8000, 0), "c": (10, 0, 0)}, 10**6),
        ("0::/a\n", "/", "cgroup2 cgroup2 rw", {"a": (10, 20, 0)}, 0),
        ("4:memory:/a/b\n1:cpu:/c\n", "/", "cgroup x rw,memory", {"a": (9000, 0, 0), "a/b": (2**63, 0, 0)}, 9000),
        ("4:cpu,memory:/pod/b\n", "/pod", "cgroup x rw,cpu,memory", {"": (9000, 0, 0), "b": (700, 300, 100)}, 500),
        ("4:memory:/elsewhere\n", "/pod", "cgroup x rw,memory", {"": (9000, 0, 0)}, 9000),
    ],
)
def test_free_memory_is_within_every_enclosing_cgroup(cgroups, membership, root, kind, groups, free):
    cgroups(membership, root, kind, groups)
    assert headroom.free_memory() == free


def test_a_system_without_cgroups(cgroups):
    assert headroom.free_memory() == 10**6


@pytest.fixture
def little_memory(cgroups, monkeypatch):
    cgroups("0::/\n", "/", "cgroup2 cgroup2 rw", {"": (20_000, 0, 0)})
    monkeypatch.setattr(tape, "SMALL", 0)
    monkeypatch.setattr(tape.Tape, "_spare", [])


def test_tables_that_fit_only_one_at_a_time_bring_in_checkpoints(little_memory, monkeypatch):
    """A table that has not been written yet takes nothing from what the system reports as free."""

    def twice(x, steps):
        for _ in range(steps):
            x = np.sin(x)
        for _ in range(steps):
            x = np.sin(x)
        return x[0]

    plans = []
    monkeypatch.setattr(schedules, "begin", lambda *a, real=schedules.begin, **k: plans.append(a) or real(*a, **k))
    found = differentiate(twice, backend="python").grad(np.ones(6), 300)
    assert len(plans) == 2
    assert found[0] == pytest.approx((twice(np.array([1.0001]), 300) - twice(np.array([0.9999]), 300)) / 2e-4)


def test_a_loop_that_fits_in_no_way_is_named(little_memory):
    def growing(x, steps):
        for _ in range(steps):
            x = np.append(np.sin(x), 1.0)
        return x[0]

    with pytest.raises(AdjoinError, match=r"limits.py:\d+ is not checkpointed"):
        differentiate(growing, backend="python").grad(np.ones(6), 300)


LIMITED = """
import resource, psutil, adjoin
from adjoin.runtime import headroom, tape

for kind, field in ((resource.RLIMIT_DATA, "data"), (resource.RLIMIT_AS, "vms")):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (getattr(psutil.Process().memory_info(), field) + 100_000_000, before[1]))
    assert 50_000_000 < headroom.free_memory() <= 100_000_000
    try:
        tape.reserve(tape.Tape.open(), (20_000_000,))
    except adjoin.AdjoinError as error:
        print(error.bounded)
    resource.setrlimit(kind, before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")
def test_the_tape_heeds_the_limits_of_the_process():
    result = subprocess.run([sys.executable, "-c", LIMITED], capture_output=True, text=True)
    assert result.stdout.split() == ["False", "False"], result.stderr


def only_prints(x, steps):
    print("start")
    for step in range(steps):
        if step % 200 == 0:
            print(step)
        x = np.sin(x)
        while x[0] < -2:  # so that the tape grows as the loop runs
            x[0] = np.sin(x[0])
    print("middle")
    for _ in range(steps):
        x = np.sin(x)
    print("end")
    return x[0]


def also_draws(x, steps):
    print("before")
    x = x * np.random.rand()
    return only_prints(x, steps)


@pytest.mark.parametrize("function", [only_prints, also_draws])
def test_starting_again_repeats_no_effect(function, little_memory, capsys):
    f, x = differentiate(function, backend="python"), normal(6)
    for steps in (1000, 1000, 2):  # the second call finds its variants compiled
        np.random.seed(0)
        want, printed = function(x.copy(), steps), capsys.readouterr().out
        np.random.seed(0)
        assert_allclose(f.value_and_grad(x, steps)[0], want)
        assert capsys.readouterr().out == printed

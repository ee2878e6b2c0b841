"""The disk cache: never stale, and proof against damage, other processes and other users."""

import errno
import importlib.util
import os
import random
import runpy
import shutil
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
from numba.core import caching

import adjoin
from adjoin import differentiate
from adjoin.compiler.driver import cache
from adjoin.runtime.codegen import stored

posix = pytest.mark.skipif(os.name != "posix", reason="needs Unix permissions and signals")
MODEL = """
import sys
from adjoin import differentiate
from parts import GAIN, POWER, Spring, helper

@differentiate(backend=sys.argv[1])
def loss(x, spring):
    return GAIN * spring.force(helper(x)) ** POWER

print(loss.grad(1.0, Spring()), "libcst" in sys.modules)
"""
PARTS = """
GAIN, POWER = 2.0, 1
class Spring:
    def force(self, x): return 1.0 * x
def helper(x): return 3.0 * x
"""


@pytest.fixture
def run(tmp_path):
    """Gives the gradient that a new process finds, and whether it needed the compiler."""
    (tmp_path / "model.py").write_text(MODEL)

    def start(parts, backend):
        if parts is not None:
            (tmp_path / "parts.py").write_text(parts)
        command = [sys.executable, "-B", tmp_path / "model.py", backend]
        environment = os.environ | {"ADJOIN_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment)

    def finish(process):
        output, errors = process.communicate()
        assert (process.returncode, errors) == (0, "")
        gradient, compiled = output.split()
        return float(gradient), compiled == "True"

    def run(parts=PARTS, backend="python"):
        return finish(start(parts, backend))

    run.start, run.finish = start, finish
    return run


def test_a_warm_cache_spares_the_compiler_and_is_never_stale(run):
    assert run() == (6, True)
    assert run(PARTS.replace("2.0", "4.0")) == (12, False)
    assert run(PARTS.replace("2.0, 1", "2.0, 2")) == (36, True)
    assert run(PARTS.replace("3.0", "5.0")) == (10, True)
    assert run(PARTS.replace("1.0", "7.0")) == (42, True)
    assert run() == (6, False)


def damage(folder, suffix, how):
    paths = list(folder.rglob(f"*{suffix}"))
    assert paths
    for path in paths:
        path.write_bytes(how(path.read_bytes()))


def truncated(data):
    return data[: len(data) // 2]


def garbage(data):
    return random.Random(0).randbytes(len(data))


def overwritten_in_part(data):
    """The pickle of such machine code still loads."""
    start = max(data.find(b"\x7fELF"), 0) + 64
    return data[:start] + b"\xcc" * 256 + data[start + 256 :]


def test_damaged_entries_are_made_again(run, tmp_path):
    folder = tmp_path / "cache"
    assert run(backend="cpu") == (6, True)
    for how in (truncated, garbage, overwritten_in_part):
        damage(folder, ".py", how)
        damage(folder, ".nbc", how)
        assert run(backend="cpu") == (6, False)
    written = {path: path.stat().st_mtime_ns for path in folder.rglob("*.nbc")}
    damage(folder, ".json", garbage)
    assert run(backend="cpu") == (6, True)
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*.nbc")} == written


KILLED = """
import os, pathlib, signal
def write_bytes(path, data, whole=pathlib.Path.write_bytes):
    if path.parent.name == {!r}:
        whole(path, data[: len(data) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    whole(path, data)
pathlib.Path.write_bytes = write_bytes
"""


@posix
def test_a_kill_while_writing(run, tmp_path, monkeypatch):
    for folder in ("modules", "__pycache__"):
        assert run.start(PARTS + KILLED.format(folder), "cpu").wait() == -signal.SIGKILL
        assert list((tmp_path / "cache").rglob(f"{folder}/.adjoin_*"))
    assert run(backend="cpu") == (6, True)  # nothing is served that has not been through its first run
    assert run(backend="cpu") == (6, False)
    monkeypatch.setenv("ADJOIN_CACHE_DIR", str(tmp_path / "cache"))
    cache.clear()
    assert files(tmp_path / "cache") == []


def test_processes_that_compile_at_once(run, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "shared"))
    meet = f"""
import os, pathlib, time
pathlib.Path({str(tmp_path)!r}, f"{{os.getpid()}}.ready").touch()
while len(list(pathlib.Path({str(tmp_path)!r}).glob("*.ready"))) < 2: time.sleep(0.001)
"""
    first = run.start(PARTS + meet, "cpu")
    second = run.start(None, "cpu")
    assert [run.finish(each)[0] for each in (first, second)] == [6, 6]
    assert sorted(path.suffix for path in files(tmp_path / "cache")) == [".json", ".nbc", ".py"]
    assert not (tmp_path / "shared").exists()


# In this process


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ADJOIN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compile_anew(tmp_path):
    """Each call has a function, and a module, that this process has not seen."""

    def compile_anew(backend="python"):
        k = next(NUMBERS)
        (path := tmp_path / f"new{k}.py").write_text(f"def f(x): return {k} * x[1]")
        exec(compile(path.read_text(), path, "exec"), names := {})
        derivative = differentiate(names["f"], backend=backend)
        assert list(derivative.grad(np.ones(2))) == [0, k]
        return derivative

    return compile_anew


NUMBERS = iter(range(2, 1000))


def test_summary_and_clear(folder, compile_anew):
    assert cache.summary() == f"{folder}: 0 modules, 0.00 MB"
    assert not folder.exists()
    compile_anew(), compile_anew()
    assert cache.summary().startswith(f"{folder}: 2 modules, ")
    others = [folder / name for name in ("blueprints/house.json", "modules/adjoin_notes.py", "thesis.tex")]
    for path in others:
        path.write_text("mine")
    assert cache.clear().startswith("Removed 2 modules")
    assert files(folder) == others
    assert list((folder / "blueprints").iterdir()) == others[:1]


@posix
def test_it_is_private_whatever_the_umask_and_may_be_deleted(folder, compile_anew):
    before = os.umask(0)
    try:
        for backend in ("python", "cpu"):
            compile_anew(backend)
            assert {path.stat().st_mode & 0o777 for path in (folder, *folder.rglob("*")) if path.is_dir()} == {0o700}
            shutil.rmtree(folder)
    finally:
        os.umask(before)


@posix
@pytest.mark.parametrize("part, mode", [(".", 0o777), (".", 0o1777), (".", 0o770), ("modules/__pycache__", 0o707)])
def test_a_folder_that_others_can_write_to_is_not_used(folder, compile_anew, part, mode):
    (folder / part).mkdir(parents=True)
    for path in (folder, *folder.rglob("*")):
        path.chmod(mode if path == folder / part else 0o700)
    with pytest.warns(RuntimeWarning, match="other users can write to .*chmod go-w"):
        compile_anew()
    assert files(folder) == [] and (folder / part).stat().st_mode & 0o7777 == mode
    assert "It is not used, since other users" in cache.summary()


@posix
def test_a_folder_of_another_user_is_not_used(folder, compile_anew, monkeypatch):
    folder.mkdir(0o700)
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    with pytest.warns(RuntimeWarning, match="belongs to another user"):
        compile_anew()
    assert files(folder) == []


@posix
def test_a_read_only_folder(folder, compile_anew, monkeypatch):
    folder.mkdir(0o500)
    if os.getuid() == 0:  # whom permissions do not bind
        monkeypatch.setattr(os, "access", lambda path, mode: os.stat(path).st_mode >> 6 & mode == mode)
    with pytest.warns(RuntimeWarning, match="keeps nothing for later runs.*ADJOIN_CACHE_DIR"):
        compile_anew()
    assert list(folder.iterdir()) == []


def test_an_emitted_file_with_nowhere_to_keep_machine_code(tmp_path, monkeypatch):
    (tmp_path / "derived.py").write_text(differentiate(lambda x: x * x, backend="cpu").source("grad", 1.0))
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    monkeypatch.setattr(caching.AppDirs, "user_cache_dir", str(tmp_path / "home"))
    monkeypatch.setattr(caching.config, "CACHE_DIR", "")
    assert runpy.run_path(str(tmp_path / "derived.py"))["function_grad"](3.0) == 6


def test_a_folder_that_cannot_be_made(folder, compile_anew, monkeypatch):
    folder.touch()
    monkeypatch.setenv("ADJOIN_CACHE_DIR", str(folder / "inside"))
    with pytest.warns(RuntimeWarning, match="cannot be made"):
        compile_anew()


@pytest.mark.parametrize("full", ["", "__pycache__"])
def test_a_full_disk(folder, compile_anew, monkeypatch, full):
    def write_bytes(path, data, whole=Path.write_bytes):
        if full in path.parent.name:
            whole(path, data[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        whole(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    derivative = compile_anew("cpu")
    assert sorted(path.suffix for path in files(folder)) == [".json", ".py"] * bool(full)
    with pytest.raises(IndexError) as caught:
        derivative.grad(np.ones(1))
    assert all(frame.line for frame in traceback.extract_tb(caught.tb) if "adjoin_" in frame.filename)


# Size and settings


def test_what_was_least_recently_used_is_evicted(folder, compile_anew, monkeypatch):
    monkeypatch.setenv("ADJOIN_CACHE_SIZE", "40kB")
    text = "KEPT = 'in use'\n"
    used, unused = (Path(cache.load(each, {}).__file__) for each in (text, "KEPT = 'forgotten'\n"))
    (mine := folder / "modules" / "notes.txt").write_text("mine")
    for _ in range(30):
        compile_anew()
        assert sum(path.stat().st_size for path in files(folder)) <= 40_004
        assert used.exists()
        del sys.modules[used.stem]
        cache.load(text, {})
    assert mine.exists() and not unused.exists()


def test_machine_code_counts_and_a_cache_with_no_room_still_works(folder, compile_anew, monkeypatch):
    monkeypatch.setenv("ADJOIN_CACHE_SIZE", "1")
    derivative = compile_anew("cpu")
    assert files(folder) == []
    with pytest.raises(IndexError):
        derivative.grad(np.ones(1))


def test_a_size_that_cannot_be_read(folder, compile_anew, monkeypatch):
    monkeypatch.setenv("ADJOIN_CACHE_SIZE", "plenty")
    with pytest.warns(RuntimeWarning, match="ADJOIN_CACHE_SIZE is ignored"):
        compile_anew()


def test_a_module_that_does_not_load_is_not_kept(folder):
    for text, error in (("x = (", SyntaxError), ("x = 1 / 0", ZeroDivisionError)):
        with pytest.raises(error):
            cache.load(text, {})
    assert files(folder) == []


def test_machine_code_is_kept_apart_for_each_of_numbas_settings(tmp_path, monkeypatch):
    (path := tmp_path / "derived.py").write_text(differentiate(lambda x: x * x, backend="cpu").source("grad", 1.0))
    monkeypatch.setattr(caching.config, "CACHE_DIR", "")
    counts = []
    for setting in ({}, {"LOOP_VECTORIZE": 0}, {"BOUNDSCHECK": 1}, {}):
        with monkeypatch.context() as patch:
            for name, value in setting.items():
                patch.setattr(caching.config, name, value)
            assert grad_of(path) == 6
        counts.append(len(list(tmp_path.rglob("*.nbc"))))
    assert counts == [1, 2, 3, 3]


def grad_of(path):
    """At 3, from a new import of an emitted file."""
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        return module.function_grad(3.0)
    finally:
        del sys.modules[path.stem]


def test_a_change_to_any_file_of_the_compiler_or_the_runtime_changes_the_key(monkeypatch):
    root = Path(adjoin.__file__).parent
    files = [*root.glob("compiler/**/*.py"), *root.glob("runtime/**/*.py")]
    contents = {path: path.read_bytes() for path in files}
    monkeypatch.setattr(Path, "read_bytes", lambda path: contents[path])
    monkeypatch.setattr(cache, "digest", stored.digest.__wrapped__)
    keys, digests = {cache._versions.__wrapped__()}, {cache.digest()}
    for path in files:
        contents[path] += b"# changed"
        keys.add(cache._versions.__wrapped__())
        digests.add(cache.digest())
    assert len(keys) == 1 + len(files)
    assert len(digests) == 1 + sum(path.is_relative_to(root / "runtime") for path in files)

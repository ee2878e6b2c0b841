"""Fixtures for CUDA code. With the simulator off, as under `make test-gpu`, the same tests run on a GPU.

This folder must have no `__init__.py`: it would hide NVIDIA's package `cuda`.
"""

import importlib
import os
import sys

import pytest
import standin
from recording import Recorder, Worker

from adjoin.runtime.device import SIMULATED, machine

if not SIMULATED and os.environ.get("ADJOIN_TEST_NO_POOL"):  # compute-sanitizer then knows where each array ends
    importlib.import_module("cupy").cuda.set_allocator(None)


@pytest.fixture(scope="session")
def worker():
    process = Worker()
    yield process
    process.close()


@pytest.fixture(autouse=True)
def kernels(worker, monkeypatch):
    """Records every launch. A test fails unless all its kernels compile, and replay to the simulator's results."""
    recorder = Recorder(worker)
    if SIMULATED:
        simulate = machine.simulate
        monkeypatch.setattr(machine, "simulate", lambda *launch: recorder.record(simulate, *launch))
    else:
        run = machine.Gpu.run
        monkeypatch.setattr(machine.Gpu, "run", lambda gpu, *launch: recorder.record(run.__get__(gpu), *launch))
    return recorder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Here, and not in the fixture's teardown, a bad kernel counts as a failure of the test."""
    result = yield
    item.funcargs["kernels"].verify()
    return result


@pytest.fixture
def cp(monkeypatch):
    """CuPy, or the stand-in on a grid of 2 blocks of 3 threads."""
    if SIMULATED:
        for name, module in standin.MODULES.items():
            monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setattr(machine, "_current", standin.Machine(blocks=2, threads=3))
    return importlib.import_module("cupy")


@pytest.fixture
def syncs(cp, monkeypatch):
    """`syncs.count` is how often the host has waited for the device. On a GPU, it counts only the runtime's copies."""
    standin.SYNCS.count = 0
    if not SIMULATED:
        monkeypatch.setattr(machine.Gpu, "download", standin.synchronising(machine.Gpu.download))
    return standin.SYNCS

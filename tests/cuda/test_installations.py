"""What happens where CUDA, or a part of it, is missing."""

import os
import subprocess
import sys

import pytest

from adjoin import AdjoinError
from adjoin.runtime.device import SIMULATED
from adjoin.runtime.device.machine import Gpu

BUILT_IN = "import sys; sys.meta_path[:] = [x for x in sys.meta_path if type(x).__name__ != 'NumbaCudaFinder']\n"


def run(program, simulator):
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": str(simulator)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_host_code_loads_no_cuda_and_device_code_says_what_is_missing():
    program = """
import sys, numpy as np, adjoin, adjoin.runtime.maths.overrides
adjoin.autodiff(adjoin.Reverse, np.sum, adjoin.Duplicated(np.ones(2), adjoin.shadow(np.ones(2))), backend="python")
print([name for name in sys.modules if name.startswith(("cupy", "numba.cuda", "adjoin.runtime.device"))])
for missing in (True, False):
    sys.modules.update({"numba.cuda": None}) if missing else sys.modules.pop("numba.cuda")
    try:
        import adjoin.runtime.device
    except adjoin.AdjoinError as error:
        print(repr(error))
"""
    loaded, broken, absent = run(BUILT_IN + program, simulator=0).splitlines()
    assert loaded == "[]"
    assert "numba.cuda cannot be imported" in broken and "adjoin[cuda13]" in broken
    assert "needs numba-cuda" in absent and "adjoin[cuda13]" in absent and "NUMBA_ENABLE_CUDASIM=1" in absent


def test_numbas_own_simulator_will_do():
    program = """
import numpy as np
from adjoin.runtime.device import block_add, cuda, entry, kernel, launch

@cuda.jit(device=True)
def share(value):
    return value / block_add(value) + cuda.threadIdx.x

@kernel
def normalise(x):
    x[cuda.grid(1)] = share(x[cuda.grid(1)])

x = cuda.to_device(np.array([1.0, 3.0, 2.0, 2.0]))
launch(normalise, 2, 2, memory := entry.array(x, "x", "float64", 1))
print(cuda.implementation, entry.home(x=x).array(memory).copy_to_host().tolist())
"""
    assert run(BUILT_IN + program, simulator=1) == "Built-in [0.25, 1.75, 0.5, 1.5]\n"


@pytest.mark.skipif(not SIMULATED, reason="there is a GPU")
def test_no_cupy_and_no_gpu(cp, monkeypatch):
    def no_device():
        raise RuntimeError("cudaErrorNoDevice")

    monkeypatch.setattr(cp.cuda, "Device", no_device)
    with pytest.raises(AdjoinError, match='(?s)no GPU.*cudaErrorNoDevice.*backend="cpu".*NUMBA_ENABLE_CUDASIM=1'):
        Gpu()
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(AdjoinError, match=r"(?s)needs CuPy.*adjoin\[cuda13\]"):
        Gpu()

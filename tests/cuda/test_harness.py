"""The harness must catch what the simulator alone lets through."""

import importlib
import math

import numpy as np
import pytest

from adjoin.runtime.device import SIMULATED, cuda, kernel, launch, sin, to_device, to_host, zeros

simulated = pytest.mark.skipif(not SIMULATED, reason="on a GPU, nothing is replayed and CuPy is the real one")


@cuda.jit(device=True)
def neighbour(cells, value, wait):
    me = cuda.threadIdx.x
    cells[me] = value
    if wait:
        cuda.syncthreads()
    return cells[max(me - 1, 0)]


@kernel
def shift(x, y, wait):
    i = cuda.grid(1)
    y[i] = neighbour(cuda.shared.array(4, np.float64), x[i], wait)


def test_a_kernel_with_a_barrier_is_replayed(kernels):
    y = zeros((8,))
    launch(shift, 2, 4, to_device(np.arange(8.0)), y, True)
    kernels.verify()
    assert to_host(y).tolist() == [0, 0, 1, 2, 4, 4, 5, 6]
    assert kernels.launches == [("shift", (2, 1, 1), (4, 1, 1))]


@simulated
def test_a_missing_barrier_is_caught(kernels):
    y = zeros((8,))
    launch(shift, 2, 4, to_device(np.arange(8.0)), y, False)
    assert y.tolist() == [0, 0, 1, 2, 4, 4, 5, 6]
    with pytest.raises(AssertionError, match="argument 1 of kernel shift.*descending"):
        kernels.verify()


def test_atomics_and_dynamic_shared_memory_on_a_grid_of_two_axes():
    @kernel
    def tally(x, counts, sums, largest, scale):
        cells = cuda.shared.array(0, np.float32)
        i, j = cuda.grid(2)
        me = cuda.threadIdx.x + 2 * cuda.threadIdx.y
        cells[me] = x[i, j] * scale.imag
        cuda.syncthreads()
        cuda.atomic.add(counts, 0, cells.size)
        cuda.atomic.add(sums, i, cells[me ^ 2])
        cuda.atomic.max(largest, 0, x[i, j])

    x = np.arange(16, dtype=np.float32).reshape(4, 4)
    counts, sums, largest = zeros((1,), np.int64), zeros((4,), np.float32), zeros((1,))
    launch(tally, (2, 2), (2, 2), to_device(x).T, counts, sums[::-1], largest, np.complex64(2j), shared=16)
    assert (to_host(counts)[0], to_host(largest)[0]) == (64, 15)
    assert to_host(sums)[::-1].tolist() == (2 * x.sum(0)).tolist()


def test_a_replay_keeps_aliasing(kernels):
    @kernel
    def twice(a, b):
        a[1] += 1
        b[0] *= 2

    kernels.replay_all, x = True, to_device(np.ones(3))
    launch(twice, 1, 1, x, x[1:])
    assert to_host(x).tolist() == [1, 4, 1]


@pytest.mark.parametrize("stray", [False, True])
def test_a_stray_float64_is_caught(kernels, stray):
    @kernel
    def clean(x):
        x[0] = sin(x[0]) * np.float32(2.0)

    @kernel
    def planted(x):
        x[0] = sin(x[0]) * 2.0

    launch(planted if stray else clean, 1, 1, zeros((1,), np.float32))
    assert bool(kernels.float64()) == stray
    assert kernels.libdevice() == {"__nv_sinf"}
    kernels.clear()
    assert not kernels.libdevice() and not kernels.float64() and not kernels.launches


@kernel
def allocates(x):
    x[0] = np.zeros(3).sum()


@kernel
def local_atomic(x):
    own = cuda.local.array(2, np.float64)
    own[0] = 0.0
    cuda.atomic.add(own, 0, math.cos(x[0]))
    x[0] = own[0]


@simulated
@pytest.mark.parametrize("bad", [allocates, local_atomic], ids=lambda bad: bad.py_func.__name__)
def test_a_kernel_that_only_the_simulator_runs_is_caught(kernels, bad):
    launch(bad, 1, 1, zeros((1,)))
    with pytest.raises(AssertionError, match=f"kernel {bad.py_func.__name__} with"):
        kernels.verify()


def test_cupy_does_not_mix_with_the_host(cp):
    x, host = cp.asarray([1.0, 2.0]), np.ones(2)
    assert importlib.import_module("cupy") is cp and cp.sum is not np.sum and cp.exp is not np.exp
    for mistake in (lambda: np.asarray(x), lambda: x + host, lambda: cp.exp(host), lambda: cp.exp([1.0])):
        with pytest.raises(TypeError):
            mistake()
    results = [x @ x + 1, np.sum(np.exp(x)), cp.linalg.norm(x), x[0], x.max()]
    assert all(type(each) is cp.ndarray and each.ndim == 0 for each in results)
    x[1] += 3
    x *= 2
    assert cp.asnumpy(x).tolist() == [2, 10]


@simulated
def test_the_stand_in_counts_waits_and_refuses_host_arguments(cp, syncs):
    x = cp.sum(cp.exp(cp.zeros(3)) * 2)
    assert syncs.count == 0
    assert (float(x), x.get(), cp.asnumpy(x), bool(x), x.item()) == (6, 6, 6, True, 6)
    assert syncs.count == 5
    with pytest.raises(TypeError, match="numpy.ndarray"):
        launch(shift, 1, 1, np.ones(1), cp.zeros(1), True)

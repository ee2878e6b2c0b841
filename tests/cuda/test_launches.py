"""Launches, grids and reductions."""

import functools
import operator
import warnings

import numpy as np
import pytest

from adjoin import AdjoinError
from adjoin.runtime import device
from adjoin.runtime.device import (
    SIMULATED,
    block_add,
    block_and,
    block_max,
    block_min,
    block_mul,
    block_or,
    blocks_for,
    cuda,
    empty,
    exp,
    fetch,
    grid,
    kernel,
    lanes,
    launch,
    machine,
    to_device,
    to_host,
    total,
    zeros,
)

simulated = pytest.mark.skipif(not SIMULATED, reason="it is about the simulator")


@kernel
def sum_of_exp(x, partials, n, k):
    s = np.float32(0.0)
    for i in range(cuda.grid(1), n, cuda.gridsize(1)):
        s += exp(x[i]) * k
    s = block_add(s)
    if cuda.threadIdx.x == 0:
        partials[cuda.blockIdx.x] = s


@pytest.mark.parametrize("n", [0, 1, 11])
def test_a_sum_stays_on_the_device_until_it_is_fetched(cp, syncs, kernels, n):
    x = np.linspace(-1, 1, n, dtype=np.float32)
    blocks, threads = grid(n)
    partials, s = empty((blocks,), np.float32), empty((1,), np.float32)
    launch(sum_of_exp, blocks, threads, cp.asarray(x), partials, n, np.float32(2))
    total("add", partials, s)
    assert syncs.count == 0
    value = fetch(s)
    assert syncs.count == 1 and type(value) is np.float32 and value == pytest.approx(2 * np.exp(x).sum())
    assert kernels.libdevice() == {"__nv_expf"} and not kernels.float64()


def test_a_grid_has_a_block_and_no_more_than_it_needs(cp):
    blocks, threads = machine.current().blocks, machine.current().threads
    assert blocks > 1 and threads > 1
    assert [grid(n) for n in (-5, 0, threads, threads + 1, 2**40)] == [(k, threads) for k in (1, 1, 1, 2, blocks)]
    assert [blocks_for(n) for n in (-5, 0, 2, np.int64(2**40))] == [(k, threads) for k in (1, 1, 2, blocks)]


@kernel
def reciprocals(source, target, scale, unused):
    for k in lanes(target.shape[0]):
        target[k] = scale[()] / source[k]


def test_views_and_arrays_with_no_axes_or_no_elements():
    x, scale = to_device(np.arange(6.0)), to_device(np.array(2.0))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        launch(reciprocals, 0, 1, x, x, scale, empty((0, 3)))
        launch(reciprocals, 1, 1, x[::2], x[::-2], scale, empty((0, 3)))
    assert to_host(x).tolist() == [0, 0.5, 2, 1, 4, np.inf]


@pytest.mark.parametrize("blocks, threads", [(-1, 1), (1, 0), (1, 1025), (1, (64, 32))])
def test_a_launch_that_no_gpu_takes_is_refused(blocks, threads):
    with pytest.raises(AdjoinError, match="cannot launch"):
        launch(reciprocals, blocks, threads)


@simulated
def test_an_error_in_one_thread_ends_the_others():
    @kernel
    def overrun(x):
        x[cuda.threadIdx.x] = block_add(1.0)
        cuda.syncthreads()

    with pytest.raises(IndexError):
        launch(overrun, 1, 4, zeros((2,)))
    launch(overrun, 1, 4, x := zeros((4,)))
    assert x.tolist() == [4] * 4


@kernel
def ordered(x, out):
    me = cuda.threadIdx.x
    for row in range(x.shape[0]):
        value = x[row, me]
        out[row, 0, me], out[row, 1, me] = block_add(value), block_mul(value)
        out[row, 2, me], out[row, 3, me] = block_max(value), block_min(value)


@kernel
def unordered(z, flags, out, verdicts):
    me = cuda.threadIdx.x
    out[0, me], out[1, me] = block_add(z[me]), block_mul(z[me])
    for row in range(flags.shape[0]):
        verdicts[row, 0, me], verdicts[row, 1, me] = block_and(flags[row, me]), block_or(flags[row, me])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_every_thread_gets_a_blocks_result(kernels, dtype):
    for threads in (1, 2, 7, 256, 257, 1024) if dtype == "float64" else (5,):
        x = np.random.default_rng(threads).uniform(0.9, 1.1, (2, threads)) * (4 if dtype == "int64" else 1)
        x[1, threads // 2] = -3 if dtype == "int64" else np.nan
        x = x.astype(dtype)
        out = kernels.run_compiled(ordered, 1, threads, x, np.zeros((2, 4, threads), dtype))[1]
        expected = np.stack([x.sum(1), x.prod(1), x.max(1), x.min(1)], 1)
        np.testing.assert_allclose(out, np.broadcast_to(expected[..., None], out.shape), 1e-6)
    assert bool(kernels.float64()) == (dtype == "float64")


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_blocks_reduce_complex_numbers_and_booleans(dtype):
    z, flags = np.array([1 + 2j, -1j, 0.5, 3 - 1j, 2j], dtype), np.array([[1] * 5, [0] * 5, [1, 1, 1, 1, 0]], bool)
    out, verdicts = zeros((2, 5), dtype), zeros((3, 2, 5), bool)
    launch(unordered, 1, 5, to_device(z), to_device(flags), out, verdicts)
    np.testing.assert_allclose(to_host(out).T, [[z.sum(), z.prod()]] * 5, 1e-6)
    assert to_host(verdicts).T.tolist() == [[[True, False, False], [True, False, True]]] * 5


@pytest.mark.parametrize(
    "op, combine, values",
    [
        ("add", operator.add, [1, 2, 3, 4, 5, 6, 7]),
        ("mul", operator.mul, [1j, 2, 3 - 1j]),
        ("max", np.maximum, [1.0, 2.0, 9.0, 3.0, np.nan]),
        ("min", np.minimum, [4.0]),
        ("and", operator.and_, [True, True, True, False]),
        ("or", operator.or_, [False, True]),
    ],
)
def test_totals(cp, op, combine, values):
    partials = device.to_device(np.array(values))
    total(op, partials, out := empty((1,), partials.dtype))
    np.testing.assert_equal(fetch(out), functools.reduce(combine, values))

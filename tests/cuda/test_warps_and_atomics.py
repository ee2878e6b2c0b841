"""Warp operations and atomics, against finite differences of the code that Numba compiles for the plain kernels."""

import inspect
import math
import re

import numpy as np
import pytest
from checks import normal, positive
from launching import check_launch, races, slow  # noqa: F401
from numba import cuda, float64, int32

from adjoin import AdjoinError, Duplicated, Forward, Reverse, autodiff, differentiate
from adjoin.runtime.device import SIMULATED, apply_in_order

FULL = 0xFFFFFFFF


def launches(*rows, **options):
    @pytest.mark.parametrize("row", rows, ids=[row[0].py_func.__name__ for row in rows])
    def test(row, kernels):
        check_launch(*row, run=kernels.run_plain, **options)

    return test


# Warps


@cuda.jit(device=True)
def warp_sum(value):
    offset = cuda.warpsize // 2
    while offset > 0:
        value += cuda.shfl_down_sync(FULL, value, offset)
        offset //= 2
    return value


@cuda.jit
def block_norm(x, out):
    partial = cuda.shared.array(32, float64)
    warp, i = cuda.threadIdx.x // cuda.warpsize, cuda.grid(1)
    value = warp_sum(x[i] ** 2 if i < x.size else 0.0)
    if cuda.laneid == 0:
        partial[warp] = value
    cuda.syncthreads()
    if warp == 0:
        value = warp_sum(partial[cuda.laneid] if cuda.laneid < cuda.blockDim.x // 32 else 0.0)
        if cuda.laneid == 0:
            cuda.atomic.add(out, 0, math.sqrt(value))


@cuda.jit
def short_warps(x, out):
    """Two axes, and a last warp of three lanes, which drop what they read from beyond it."""
    rank = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x
    value = x[rank]
    below = cuda.shfl_up_sync(FULL, value, 2)
    value *= below if cuda.laneid >= 2 else cuda.shfl_sync(3, value, 33)
    above = cuda.shfl_down_sync(FULL, value, 1)
    out[rank] = value * above if rank + 1 < x.size else value


@cuda.jit
def rows_by_groups(starts, x, out):
    """Groups of four lanes, each with its own mask and its own number of steps."""
    group, lane = cuda.threadIdx.x // 4, cuda.threadIdx.x % 4
    mask, total = 0xF << 4 * group, 1.0
    for k in range(starts[group], starts[group + 1]):
        total = math.sin(total + x[k, lane]) * cuda.shfl_xor_sync(mask, total, 1 + k % 3)
    out[group, lane] = total


@cuda.jit
def votes(x, out):
    i = cuda.grid(1)
    mask = cuda.ballot_sync(FULL, x[i] > 0)
    out[i, 0] = x[i] * cuda.popc(mask & cuda.lanemask_lt()) + cuda.popc(mask + 0) + mask / 2**31
    if x[i] > 0:
        out[i, 1] = cuda.shfl_sync(mask, x[i], cuda.ffs(cuda.activemask()) - 1) * x[i]
        out[i, 2] = cuda.all_sync(mask, x[i] > 1) + 2 * cuda.any_sync(mask, x[i] > 1) + 4 * cuda.eq_sync(mask, i < 32)


@cuda.jit
def until_all_agree(x):
    tile = cuda.shared.array(4, float64)
    lane, value = cuda.laneid, x[cuda.grid(1)]
    if lane == 3:
        return
    while cuda.any_sync(7, value < 3.0):
        tile[lane] = value
        cuda.syncwarp(7)
        value += 0.5 * tile[(lane + 1) % 3] ** 2
        cuda.syncwarp(7)
    x[cuda.grid(1)] = value


@cuda.jit
def block_votes(x):
    i = cuda.grid(1)
    while cuda.syncthreads_or(int32(x[i] < 2.0)):
        x[i] = x[i] ** 2 + 0.1 * cuda.syncthreads_count(int32(x[i] < 1.0)) + 1 - cuda.syncthreads_and(i)


@cuda.jit
def strided_pairs(x):
    """The last step has fewer lanes than the others."""
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        x[i] *= math.cos(cuda.shfl_xor_sync(3 << (cuda.laneid & 30), x[i], 1))


@cuda.jit
def loop_in_a_butterfly(x):
    value, distance = x[cuda.grid(1)], 1
    while distance < 4:
        for _ in range(x.size // 2):
            value = math.sin(value + cuda.shfl_xor_sync(FULL, value, distance))
        distance *= 2
    x[cuda.grid(1)] = value


WARPS = [
    (loop_in_a_butterfly, (1, 4), normal(4)),
    (block_norm, (1, 64), normal(40), normal(1)),
    (short_warps, (1, (5, 7)), normal(35), normal(35, seed=1)),
    (rows_by_groups, (1, 12), np.array([0, 3, 3, 4]), normal(4, 4), normal(3, 4)),
    (votes, (1, 34), np.append(normal(31), [2.0, 1.5, 3.0]), normal(34, 3)),
    (until_all_agree, (2, 4), positive(8)),
    (block_votes, (2, 3), positive(6)),
    (strided_pairs, (2, 4), normal(10)),
]
test_warps = launches(WARPS[-1])
test_warps_in_both_modes = slow(launches(*WARPS, modes=(Forward, Reverse)))
test_warps_as_loops = launches(WARPS[0], WARPS[4], backend="python")


@slow
def test_a_block_whose_size_is_computed():
    def f(x):
        out = cuda.device_array_like(x)
        short_warps[1, x.size](cuda.to_device(x), out)
        return out.copy_to_host()[-1]

    derivative = differentiate(f)
    np.testing.assert_array_equal(derivative.grad(np.arange(3.0)), [2, 0, 0])
    np.testing.assert_array_equal(derivative.grad(np.arange(4.0)), [0, 3, 0, 1])


@cuda.jit
def reads_no_lane(x, out):
    out[cuda.laneid] = cuda.shfl_down_sync(FULL, x[cuda.laneid], 1)


def test_what_cuda_leaves_undefined_is_nan():
    for lanes, want in (2, [[1, np.nan, 0], [1, np.nan, 0]]), (3, [[1, 2, np.nan], [1, 1, np.nan]]):
        out, d_out = np.zeros(3), np.zeros(3)
        autodiff(Forward, reads_no_lane[1, lanes], Duplicated(np.arange(3.0), np.ones(3)), Duplicated(out, d_out))
        np.testing.assert_array_equal([out, d_out], want)


# Atomics


@cuda.jit
def bounds_by_label(labels, x, bounds):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        cuda.atomic.min(bounds, (labels[i], 0), math.sin(x[i]))
        cuda.atomic.max(bounds, (labels[i], 1), x[i] ** 2)


@cuda.jit
def block_maximum(x, out):
    best = cuda.shared.array(1, float64)
    if cuda.threadIdx.x == 0:
        best[0] = -math.inf
    cuda.syncthreads()
    cuda.atomic.max(best, 0, x[cuda.grid(1)])
    cuda.syncthreads()
    cuda.atomic.max(out, 0, best[0] ** 3)  # all threads of the block tie
    x[cuda.grid(1)] = math.exp(x[cuda.grid(1)] - best[0])


@cuda.jit
def compact(x, count, out):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        x[i] *= 1.5
        if x[i] > 0:
            slot = cuda.atomic.add(count, 0, 1)
            if slot < out.size:
                out[slot] = x[i] ** 2


@cuda.jit
def compact_by_block(x, count, out):
    own, base = cuda.shared.array(1, int32), cuda.shared.array(1, int32)
    i, slot = cuda.grid(1), 0
    if cuda.threadIdx.x == 0:
        own[0] = 0
    cuda.syncthreads()
    if x[i] > 0:
        slot = cuda.atomic.add(own, 0, 1)
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        base[0] = cuda.atomic.sub(count, 0, own[0])
    cuda.syncthreads()
    if x[i] > 0:
        out[base[0] - 1 - slot] = x[i] ** 2


@cuda.jit
def compact_by_warp(x, count, out):
    if x[cuda.grid(1)] > 0:
        active, base = cuda.activemask(), 0
        rank = cuda.popc(active & cuda.lanemask_lt())
        if rank == 0:
            base = cuda.atomic.add(count, 0, cuda.popc(active))
        out[cuda.shfl_sync(active, base, cuda.ffs(active) - 1) + rank] = x[cuda.grid(1)] ** 2


@cuda.jit
def cell_lists(x, heads, out):
    i = cuda.grid(1)
    previous = cuda.atomic.exch(heads, int(x[i] > 0), i)
    out[i] = x[i] * x[previous] if previous >= 0 else x[i]


@cuda.jit
def running_totals(x, totals, out):
    i = cuda.grid(1)
    out[i] = cuda.atomic.add(totals, 0, x[i]) * cuda.atomic.max(totals, 1, x[i])


@cuda.jit
def work_queue(x, taken, out):
    i = cuda.atomic.add(taken, 0, 1)
    while i < x.size:
        out[i] = x[i] ** 2
        i = cuda.atomic.add(taken, 0, 1)


EXTREMES = [
    (bounds_by_label, (2, 2), np.arange(7) % 3, normal(7), np.array([[9.0, -9.0], [-9.0, 9.0], [9, 0], [1, 2]])),
    (block_maximum, (2, 3), normal(6), np.full(1, -9.0)),
]
RESULTS = [
    (cell_lists, (2, 3), normal(6), np.full(2, -1), normal(6, seed=1)),
    (running_totals, (2, 2), normal(4), normal(2, seed=1), normal(4)),
    (compact, (2, 2), normal(9), np.zeros(1, np.int32), normal(3)),
    (compact_by_block, (2, 3), normal(6), np.full(1, 6), normal(6, seed=1)),
    (compact_by_warp, (2, 3), normal(6), np.zeros(1, np.int32), normal(6, seed=1)),
    (work_queue, (2, 2), normal(3), np.zeros(1, np.int64), normal(3)),
]
in_order = pytest.mark.skipif(not SIMULATED, reason="a GPU runs the plain kernel's threads in an order of its own")
test_extremes = slow(launches(*EXTREMES, modes=(Forward, Reverse)))
test_extremes_as_loops = slow(launches(*EXTREMES, backend="python"))
test_results = in_order(launches(*RESULTS[:2]))
test_results_in_both_modes = slow(in_order(launches(*RESULTS, modes=(Forward, Reverse))))


@slow
def test_slots_are_drawn_in_parallel_and_in_the_same_order_each_time(cp):
    @differentiate
    def kept(x):
        count, out = cp.zeros(1, np.uint32), cp.zeros(x.size)
        compact[3, 2](x.copy(), count, out)
        return out, count

    x = np.array([1.0, -1.0, 2.0, 3.0, -1.0, 4.0])
    (out, count), pullback = kept.vjp(cp.asarray(x))
    np.testing.assert_array_equal(out.get(), 2.25 * np.array([1, 4, 9, 16, 0, 0]))
    assert count.get() == 4
    np.testing.assert_array_equal(pullback((cp.arange(1.0, 7.0), None)).get(), 4.5 * x * [1, 0, 2, 3, 0, 4])
    assert not re.search(r"launch\(\w+, 1, 1, .*\bout\b", kept.source("vjp", x))


@pytest.mark.parametrize("dtype", [np.int32, pytest.param(np.uint64, marks=slow)])
def test_a_log_gives_what_its_entries_would_one_by_one(cp, dtype):
    rng = np.random.default_rng(0)
    keys, counts = rng.integers(0, 5, 37), np.arange(4, dtype=dtype).reshape(2, 2).T
    operands = (rng.integers(-9, 9, 37) * (keys > 0)).astype(dtype)
    results, after = cp.zeros(37, dtype), cp.zeros((2, 2), dtype)
    apply_in_order("add", cp.asarray(keys), cp.asarray(operands), cp.asarray(counts.T).T, results, after)
    want = counts.flatten()
    for k in np.flatnonzero(keys):
        assert results.get()[k] == want[keys[k] - 1]
        np.add.at(want, keys[k] - 1, operands[k])
    np.testing.assert_array_equal(after.get().ravel(), want)


@cuda.jit
def largest(x, out):
    cuda.atomic.max(out, 0, x[cuda.grid(1)])


def test_ties_share_and_nans_are_passed_over():
    x, d_x, out, d_out = np.array([2.0, np.nan, 2.0, 1.0]), np.zeros(4), np.full(1, 2.0), np.full(1, 3.0)
    autodiff(Reverse, largest[2, 2], Duplicated(x, d_x), Duplicated(out, d_out))
    np.testing.assert_array_equal([*d_x, *d_out, *out], [1, 0, 1, 0, 1, 2])


# Refusals


@cuda.jit
def on_two_lines(x):
    if cuda.laneid == 0:
        x[0] = cuda.shfl_sync(3, x[0], 1)
    else:
        x[1] = cuda.shfl_sync(3, x[1], 0)


@cuda.jit
def not_in_the_mask(x):
    value = cuda.shfl_sync(3, x[cuda.laneid], 1)
    x[cuda.grid(1)] = cuda.shfl_sync(1, value, 0)


@cuda.jit
def waiting(x):
    while cuda.atomic.add(x, 0, 0) < 1:
        x[1] *= 2


@cuda.jit
def exchanges_floats(x):
    cuda.atomic.exch(x, 0, x[1])


@pytest.mark.parametrize(
    "kernel, line, reason",
    [
        (on_two_lines, "x[1] =", "named it in vain"),
        (not_in_the_mask, "shfl_sync(1", "does not name it"),
        (waiting, "while", "waits for another thread"),
        (exchanges_floats, "atomic.exch", "Numba has no atomic.exch"),
    ],
    ids=lambda each: each.py_func.__name__ if hasattr(each, "py_func") else "",
)
def test_refusals(kernel, line, reason):
    with pytest.raises(AdjoinError, match=reason) as caught:
        autodiff(Reverse, kernel[1, 2], Duplicated(normal(4), normal(4)))
    lines, first = inspect.getsourcelines(kernel.py_func)
    assert f"atomics.py:{first + next(k for k, x in enumerate(lines) if line in x)}" in str(caught.value)

"""Hand-written kernels, against finite differences of the plain kernels."""

import inspect
import math
import os
import re
import runpy
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from checks import check, normal, positive
from launching import check_launch, launches, races  # noqa: F401
from numba import cuda, float32, float64, int32
from numba.cuda import libdevice

from adjoin import AdjoinError, Duplicated, Forward, Reverse, autodiff, differentiate

TILE, BLOCK = 2, 4
WITH_HALO = BLOCK + 2  # Numba takes only a constant for the size of a shared array


# Shared memory and barriers


@cuda.jit
def tiled_matmul(a, b, c):
    tile_a = cuda.shared.array(shape=(TILE, TILE), dtype=float64)
    tile_b = cuda.shared.array(shape=(TILE, TILE), dtype=float64)
    x, y = cuda.grid(2)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    total = 0.0
    for t in range((a.shape[1] + TILE - 1) // TILE):
        tile_a[ty, tx] = 0
        tile_b[ty, tx] = 0
        if y < a.shape[0] and tx + t * TILE < a.shape[1]:
            tile_a[ty, tx] = a[y, tx + t * TILE]
        if x < b.shape[1] and ty + t * TILE < b.shape[0]:
            tile_b[ty, tx] = b[ty + t * TILE, x]
        cuda.syncthreads()
        for j in range(TILE):
            total += tile_a[ty, j] * tile_b[j, tx]
        cuda.syncthreads()
    if y < c.shape[0] and x < c.shape[1]:
        c[y, x] = total


@cuda.jit(device=True)
def attraction(dx, dy, mass):
    inverse = 1.0 / math.sqrt(dx * dx + dy * dy + 0.1)
    strength = mass * inverse**3
    return strength * dx, strength * dy


@cuda.jit
def tiled_nbody(position, mass, acceleration):
    tile = cuda.shared.array((BLOCK, 3), float64)
    i, lane, n = cuda.grid(1), cuda.threadIdx.x, len(mass)
    x, y = (position[i, 0], position[i, 1]) if i < n else (0.0, 0.0)
    ax = ay = 0.0
    for start in range(0, n, cuda.blockDim.x):
        j = start + lane
        if j < n:
            tile[lane, 0] = position[j, 0]
            tile[lane, 1] = position[j, 1]
            tile[lane, 2] = mass[j]
        cuda.syncthreads()
        for k in range(min(cuda.blockDim.x, n - start)):
            fx, fy = attraction(tile[k, 0] - x, tile[k, 1] - y, tile[k, 2])
            ax += fx
            ay += fy
        cuda.syncthreads()
    if i < n:
        acceleration[i, 0] = ax
        acceleration[i, 1] = ay


@cuda.jit
def tiled_potential_with_early_return(x, potential):
    tile = cuda.shared.array(BLOCK, x.dtype)
    i, lane = cuda.grid(1), cuda.threadIdx.x
    if i >= potential.size:
        return
    own, total = x[i], 0.0
    for t in range(x.size // TILE):
        if lane < TILE:
            tile[lane] = x[t * TILE + lane]
        cuda.syncthreads()
        for k in range(TILE):
            total += math.exp(-((tile[k] - own) ** 2))
        cuda.syncthreads()
    potential[i] = total


@cuda.jit
def stencil_with_halos(u, out):
    tile = cuda.shared.array(WITH_HALO, float64)
    i, s = cuda.grid(1), cuda.threadIdx.x + 1
    tile[s] = u[i] if i < u.size else 0.0
    if cuda.threadIdx.x == 0:
        tile[0] = u[i - 1] if i > 0 else 0.0
        tile[BLOCK + 1] = u[i + BLOCK] if i + BLOCK < u.size else 0.0
    cuda.syncthreads()
    if i < u.size:
        out[i] = tile[s - 1] * tile[s + 1] - 2.0 * tile[s] ** 2


@cuda.jit
def running_product_scan(x, block_totals):
    buffer = cuda.shared.array(BLOCK, float64)
    i, lane = cuda.grid(1), cuda.threadIdx.x
    buffer[lane] = x[i]
    offset = 1
    while offset < cuda.blockDim.x:
        cuda.syncthreads()
        before = 1.0
        if lane >= offset:
            before = buffer[lane - offset]
        cuda.syncthreads()
        buffer[lane] *= before
        offset *= 2
    x[i] = buffer[lane]
    if lane == cuda.blockDim.x - 1:
        block_totals[cuda.blockIdx.x] = buffer[lane]


@cuda.jit
def double_buffered_scan(x, out):
    buffers = cuda.shared.array((2, BLOCK), float64)
    lane, source = cuda.threadIdx.x, 0
    buffers[0, lane] = math.sin(x[cuda.grid(1)])
    cuda.syncthreads()
    for level in range(2):
        old, new = buffers[source], buffers[1 - source]
        new[lane] = old[lane] * old[lane - (1 << level)] if lane >= 1 << level else old[lane]
        cuda.syncthreads()
        source = 1 - source
    out[cuda.grid(1)] = buffers[source, lane]


@cuda.jit
def jacobi_with_swapped_tiles(u):
    old = cuda.shared.array(BLOCK, float64)
    new = cuda.shared.array(BLOCK, float64)
    lane = cuda.threadIdx.x
    old[lane] = u[cuda.grid(1)]
    for _ in range(u.size):
        cuda.syncthreads()
        new[lane] = 0.5 * old[(lane + 1) % BLOCK] * old[lane - 1]
        old, new = new, old
    u[cuda.grid(1)] = old[lane]


@cuda.jit(device=True)
def block_sum(partial, value):
    lane = cuda.threadIdx.x
    partial[lane] = value
    cuda.syncthreads()
    stride = cuda.blockDim.x >> 1
    while stride:
        if lane < stride:
            partial[lane] += partial[lane + stride]
        cuda.syncthreads()
        stride >>= 1
    total = partial[0]
    cuda.syncthreads()
    return total


@cuda.jit
def layer_norm(x, gain, out):
    partial = cuda.shared.array(BLOCK, float64)
    row, columns = x[cuda.blockIdx.x], range(cuda.threadIdx.x, x.shape[1], cuda.blockDim.x)
    total = 0.0
    for j in columns:
        total += row[j]
    mean = block_sum(partial, total) / row.size
    total = 0.0
    for j in columns:
        total += (row[j] - mean) ** 2
    deviation = math.sqrt(block_sum(partial, total) / row.size)
    for j in columns:
        out[cuda.blockIdx.x, j] = gain[j] * (row[j] - mean) / deviation


@cuda.jit
def weighted_histogram(bins, weight, histogram):
    own = cuda.shared.array(3, float64)
    if cuda.threadIdx.x < 3:
        own[cuda.threadIdx.x] = 0.0
    cuda.syncthreads()
    for i in range(cuda.grid(1), bins.size, cuda.gridsize(1)):
        cuda.atomic.add(own, bins[i], weight[i] ** 2)
    cuda.syncthreads()
    if cuda.threadIdx.x < 3:
        cuda.atomic.add(histogram, cuda.threadIdx.x, own[cuda.threadIdx.x] ** 2)


@cuda.jit
def rotate_in_place(x):
    base, lane = cuda.blockIdx.x * cuda.blockDim.x, cuda.threadIdx.x
    kept = cuda.local.array(2, float64)
    kept[0], kept[1] = x[base + lane], x[base + (lane + 1) % cuda.blockDim.x]
    cuda.syncthreads()
    x[base + lane] = kept[0] * kept[1]


@cuda.jit
def segments_by_block(starts, x, out):
    tile = cuda.shared.array(BLOCK, float64)
    lane, segment = cuda.threadIdx.x, cuda.blockIdx.x
    if lane >= 2:
        return
    total = 1.0
    for k in range(starts[segment], starts[segment + 1]):
        tile[lane] = total * x[k, lane]
        cuda.syncthreads()
        total += tile[1 - lane]
        cuda.syncthreads()
    out[segment, lane] = total


@cuda.jit
def iterate_until_the_block_agrees(x):
    tile = cuda.shared.array(BLOCK, float64)
    lane = cuda.threadIdx.x
    tile[lane] = x[cuda.grid(1)]
    cuda.syncthreads()
    while tile[0] < 4.0:
        grown = tile[lane] + 0.5 * tile[lane - 1] ** 2
        cuda.syncthreads()
        tile[lane] = grown
        cuda.syncthreads()
    x[cuda.grid(1)] = tile[lane]


@cuda.jit
def dynamic_shared_memory(x):
    tile = cuda.shared.array(0, float64)
    lane, width = cuda.threadIdx.x, cuda.blockDim.x
    values, squares = tile[:width], tile[width:]
    values[lane] = x[cuda.grid(1)]
    squares[lane] = values[lane] ** 2
    cuda.syncthreads()
    x[cuda.grid(1)] = values[width - 1 - lane] * squares[0]


test_shared_memory = launches(
    (tiled_matmul, ((2, 1), (TILE, TILE)), normal(2, 3), normal(3, 3), normal(2, 3, seed=1)),
    (tiled_nbody, (2, 3), normal(5, 2), positive(5), normal(5, 2, seed=1)),
    (tiled_potential_with_early_return, (2, BLOCK), normal(6), normal(6, seed=1)),
    (running_product_scan, (2, BLOCK), positive(8), normal(2)),
    (double_buffered_scan, (2, BLOCK), positive(8), normal(8)),
    (layer_norm, (2, BLOCK), normal(2, 6), normal(6), normal(2, 6, seed=1)),
    (segments_by_block, (3, 3), np.array([0, 3, 3, 4]), normal(4, 2), normal(3, 2)),
    (iterate_until_the_block_agrees, (2, BLOCK), positive(8)),
    (dynamic_shared_memory, (2, 3, 0, 48), normal(6)),
)
test_batches_with_shared_memory = launches(
    (stencil_with_halos, (2, BLOCK), normal(7), normal(7, seed=1)),
    modes=(Forward, Reverse),
    batched=True,
)


# No barriers


@cuda.jit
def laplacian_3d(u, out):
    i, j, k = cuda.grid(3)
    nx, ny, nz = u.shape
    if i < nx and j < ny and k < nz:
        around = u[(i + 1) % nx, j, k] + u[i, j - 1, k] + u[i, j, min(k + 1, nz - 1)]
        out[i, j, k] = around * u[i, j, k]


@cuda.jit
def grid_stride_2d(image, row_gain):
    x0, y0 = cuda.grid(2)
    dx, dy = cuda.gridsize(2)
    for y in range(y0, image.shape[0], dy):
        for x in range(x0, image.shape[1], dx):
            image[y][x] = math.tanh(image[y, x] * row_gain[y])


@cuda.jit
def flat_index(a, out, width):
    i = cuda.threadIdx.x + cuda.blockDim.x * cuda.blockIdx.x
    while i < out.size:
        row, column = i // width, i % width
        out[i] = a[row, column] * a[row, 0]
        i += cuda.blockDim.x * cuda.gridDim.x


@cuda.jit
def csr_product(starts, columns, values, x, y):
    row = cuda.grid(1)
    if row < y.size:
        total, damping = 0.0, 1.0
        for k in range(starts[row], starts[row + 1]):
            damping *= math.cos(values[k])
            total += damping * x[columns[k]]
        y[row] = total


@cuda.jit(device=True)
def cross(a, b, out):
    for k in range(3):
        out[k] = a[(k + 1) % 3] * b[(k + 2) % 3] - a[(k + 2) % 3] * b[(k + 1) % 3]


@cuda.jit(device=True, inline=True)
def normalise(v):
    length = 0.0
    for component in v:
        length += component * component
    length = math.sqrt(length)
    for k in range(len(v)):
        v[k] /= length
    return length


@cuda.jit(device=True)
def unit_normal(a, b, out):
    cross(a, b, out)
    return normalise(out), out[2]


@cuda.jit
def normals(a, b, out):
    i = cuda.grid(1)
    if i < len(a):
        n = cuda.local.array(3, dtype=np.float64)
        area, height = unit_normal(a[i], b[i, :], n)
        unit_normal(n, a[i], out[i])
        out[i, 0] += area * height


@cuda.jit
def median_of_five(x, out):
    i = cuda.grid(1)
    if i < out.size:
        window = cuda.local.array(5, float64)
        for k in range(5):
            value, j = x[i + k], k
            while j > 0 and window[j - 1] > value:
                window[j] = window[j - 1]
                j -= 1
            window[j] = value
        out[i] = window[2] * window[4]


@cuda.jit
def escape(c, out):
    i = cuda.grid(1)
    if i >= out.size:
        return
    z = 0j
    for step in range(20):
        z = z * z + complex(c[i], 0.7)
        if step == 0:
            continue
        if abs(z) > 2.0:
            break
    out[i] = z.real


@cuda.jit
def pair_forces(x, force):
    i = cuda.grid(1)
    if i < x.size:
        for j in range(i + 1, x.size):
            f = math.sin(x[i] - x[j])
            cuda.atomic.add(force, i, f)
            cuda.atomic.sub(force, j, f)


@cuda.jit
def red_black(u, colour):
    i = 2 * cuda.grid(1) + 1 + colour
    if i < u.size - 1:
        u[i] = u[i] * u[i - 1] + u[i + 1]


@cuda.jit
def one_row_each(u):
    i = cuda.grid(1)
    if i < u.shape[0]:
        for j in range(u.shape[1] - 2, -1, -1):
            u[i, j] *= u[i, j + 1]


@cuda.jit
def permute(order, x, out):
    i = cuda.grid(1)
    if i < x.size:
        out[order[i]] *= x[i]


@cuda.jit("void(float64[:], float64[:], int32)")
def with_signature(x, out, power):
    i = cuda.grid(1)
    if i < x.size:
        out[i] = x[i] ** power * int32(x[i] + 2)


TAPS = np.array([0.25, 0.5, -0.75])


@cuda.jit(fastmath=True)
def constant_memory(x, out):
    taps = cuda.const.array_like(TAPS)
    i = cuda.grid(1)
    if i < out.size:
        out[i] = 0
        for k, tap in enumerate(taps):
            out[i] += tap * x[i + k] ** 2


test_forward_and_reverse = launches(
    (laplacian_3d, ((1, 2, 1), (2, 1, 3)), normal(2, 2, 3), normal(2, 2, 3, seed=1)),
    (pair_forces, (2, 3), normal(5), normal(5, seed=1)),
    (weighted_histogram, (2, BLOCK), np.arange(11) ** 2 % 3, normal(11), normal(3)),
    modes=(Forward, Reverse),
)
test_threads = launches(
    (grid_stride_2d, ((1, 2), (2, 1)), normal(3, 5), normal(3)),
    (flat_index, (2, 2), normal(2, 3), normal(6), 3),
    (csr_product, (2, 3), np.int32([0, 3, 3, 4, 6]), np.int32([0, 1, 2, 1, 0, 1]), normal(6), normal(3), normal(4)),
    (normals, (2, 2), normal(3, 3), normal(3, 3, seed=1), normal(3, 3, seed=2)),
    (median_of_five, (2, 2), normal(7), normal(3)),
    (escape, (2, 2), normal(3), normal(3, seed=1)),
    (red_black, (2, 2), normal(9), 1),
    (permute, (2, 2), np.array([2, 0, 3, 1]), normal(4), normal(4, seed=1)),
    (with_signature, (2, 2), positive(3), normal(3), 3),
    (constant_memory, (2, 2), normal(6), normal(4)),
)


# Several threads store the same value to one element. Its adjoint must reach just one of them.


@cuda.jit
def all_store_one(x, out):
    out[0] = x[0] * x[1]


@cuda.jit
def block_stores_one(x, out):
    out[cuda.blockIdx.x] = x[cuda.blockIdx.x] ** 2


@cuda.jit
def blocks_store_the_same(x, out):
    out[cuda.threadIdx.x] = x[cuda.threadIdx.x] ** 2


@cuda.jit
def pairs_store_one(x, out):
    i = cuda.grid(1) // 2
    out[i] = x[i] ** 2


@cuda.jit
def labels_store_one(labels, x, out):
    label = labels[cuda.grid(1)]
    out[label] = x[label] ** 2


@cuda.jit
def all_fill_shared(x, out):
    scale = cuda.shared.array(1, float64)
    scale[0] = x[cuda.blockIdx.x] ** 2
    cuda.syncthreads()
    out[cuda.grid(1)] *= scale[0]


@cuda.jit
def all_copy_a_row(x, out):
    i = cuda.grid(1)
    if i < 3:
        for k in range(x.size):
            out[k] = x[k] ** 2


test_equal_stores = launches(
    (all_store_one, (2, 2), normal(2), normal(1)),
    (block_stores_one, (2, 2), normal(2), normal(2, seed=1)),
    (blocks_store_the_same, (2, 2), normal(2), normal(2, seed=1)),
    (pairs_store_one, (2, 2), normal(2), normal(2, seed=1)),
    (labels_store_one, (2, 2), np.array([1, 0, 1, 1]), normal(2), normal(2, seed=1)),
    (all_fill_shared, (2, 2), normal(2), normal(4)),
    (all_copy_a_row, (2, 2), normal(2), normal(2, seed=1)),
)


# Tiles that must stay: what fills them cannot be run again by the thread that reads them.


@cuda.jit
def stale_tile(x, out):
    tile = cuda.shared.array(2, float64)
    lane, total = cuda.threadIdx.x, 0.0
    for start in range(0, x.size, 2):
        if start + lane < x.size:
            tile[lane] = x[start + lane]
        cuda.syncthreads()
        total += tile[0] * tile[1]
        cuda.syncthreads()
    out[lane] = total


@cuda.jit
def tile_of_what_changes(x):
    tile = cuda.shared.array(2, float64)
    lane = cuda.threadIdx.x
    for row in range(len(x)):
        tile[lane] = x[row, lane]
        cuda.syncthreads()
        x[row, lane] = math.sin(tile[1 - lane])
        cuda.syncthreads()


test_tiles_that_stay = launches(
    (stale_tile, (1, 2), normal(3), normal(2)), (tile_of_what_changes, (1, 2), normal(2, 2))
)


# What NVIDIA Warp documents as giving wrong gradients


@cuda.jit
def warp_pitfalls(x, product, mean, scaled, vector):
    i = cuda.grid(1)
    running, total = 1.0, 0.0
    for j in range(x.shape[1]):
        running *= x[i, j]
        total += x[i, j]
    product[i] = running
    mean[i] = running / total
    scaled[i] *= x[i, 0]
    scaled[i] /= x[i, 1]
    v = cuda.local.array(2, float64)
    v[0], v[1] = x[i, 0], x[i, 1]
    v[0] = v[0] * v[1]
    v[0] = v[0] * v[0]
    vector[i] = v[0] + v[1]
    x[i, 0] = x[i, 1] ** 2


def test_warps_pitfalls_within_a_kernel():
    def results(x, scaled):
        x, scaled = cuda.to_device(x), cuda.to_device(scaled)
        product, mean, vector = cuda.device_array(1), cuda.device_array(1), cuda.device_array(1)
        warp_pitfalls[1, 1](x, product, mean, scaled, vector)
        return [each.copy_to_host() for each in (product, mean, scaled, vector, x)]

    _, pullback = differentiate(results, wrt=(0, 1)).vjp(np.full((1, 3), 2.0), np.full(1, 3.0))
    wanted = [4, 4, 4], [4 / 9] * 3, [1.5, -1.5, 0], [16, 17, 0], [0, 5, 1]
    for k, want in enumerate(wanted):
        seeds = [np.full((1, 3) if j == 4 else 1, float(j == k)) for j in range(5)]
        np.testing.assert_allclose(pullback(seeds)[0], [want])


@cuda.jit
def multiply(x, y, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = x[i] * math.sin(y[i])


def test_an_array_is_overwritten_by_a_later_launch():
    def f(x):
        a, b = cuda.to_device(x), cuda.device_array_like(x)
        for _ in range(2):
            multiply[1, 3](a, a, b)
            multiply[3, 1](b, a, a)
        return a.copy_to_host()

    check(f, normal(3), backend="auto", higher=False)


# Host functions, and other kinds of array


@pytest.mark.parametrize("move", [np.array, cuda.to_device], ids=["numpy", "numba"])
def test_other_arrays(move):
    check_launch(one_row_each, (2, 2), normal(3, 4), move=move, modes=(Forward, Reverse))


def test_the_sizes_of_a_launch_may_change(cp):
    for sizes in (1, 6), (2, 3), (3, 2):
        check_launch(rotate_in_place, sizes, normal(6), move=cp.asarray)


def test_forall_and_streams():
    given = cuda.stream()

    def f(x, count):
        stream = cuda.stream()
        a = cuda.to_device(x, stream=stream)
        b = cuda.device_array(x.size, stream=stream)
        multiply[1, x.size, stream](a, a, b)
        stream.synchronize()
        multiply.forall(x.size, stream=given)(a, b, a)
        if count:
            all_store_one.forall(count, 1)(a, b)
        given.synchronize()
        cuda.synchronize()
        return a.copy_to_host(stream=given) + b.copy_to_host()

    check(f, normal(3), 1, backend="auto", higher=False)


def test_forall_of_nothing_launches_nothing():
    def f(x, count):
        out = cuda.to_device(x)
        all_store_one.forall(count)(cuda.to_device(x), out)
        return out.copy_to_host().sum()

    np.testing.assert_array_equal(differentiate(f).grad(np.array([2.0, 3.0]), 0), [1, 1])


@cuda.jit
def sum_of_cubes(x, total):
    partial = cuda.shared.array(BLOCK, float64)
    i, lane = cuda.grid(1), cuda.threadIdx.x
    partial[lane] = x[i] ** 3 if i < x.size else 0.0
    cuda.syncthreads()
    for stride in (2, 1):
        if lane < stride:
            partial[lane] += partial[lane + stride]
        cuda.syncthreads()
    if lane == 0:
        cuda.atomic.add(total, 0, partial[0])


def test_higher_derivatives(cp):
    @differentiate
    def f(x):
        total = cp.zeros(1)
        sum_of_cubes[(x.size + BLOCK - 1) // BLOCK, BLOCK](x, total)
        return total[0]

    x, v = normal(6), normal(6, seed=1)
    np.testing.assert_allclose(f.hvp((cp.asarray(x),), cp.asarray(v)).get(), 6 * x * v)
    series = [float(each) for each in f.taylor((cp.asarray(x),), cp.asarray(v), 3)]
    np.testing.assert_allclose(series, [sum(x**3), sum(3 * x**2 * v), sum(6 * x * v**2), sum(6 * v**3)])


# Float types and libdevice


@cuda.jit
def single(x, scale, out):
    tile = cuda.shared.array(BLOCK, float32)
    i = cuda.grid(1)
    tile[cuda.threadIdx.x] = libdevice.expf(x[i] * float32(0.5))
    cuda.syncthreads()
    total = float32(0)
    for k in range(BLOCK):
        total += math.sin(tile[k] * scale) / float32(k + 1)
    out[i] = cuda.fma(total, x[i] ** 2, cuda.libdevice.rsqrtf(tile[0]))


def test_float32_stays_float32(cp, kernels):
    x, out = np.float32(normal(4)), np.zeros(4, np.float32)
    d_x, d_out = cp.zeros(4, np.float32), cp.ones(4, np.float32)
    autodiff(
        Reverse, single[1, BLOCK], Duplicated(cp.asarray(x), d_x), np.float32(2), Duplicated(cp.asarray(out), d_out)
    )

    def total(x):
        tile = np.exp(x / 2)
        return np.sum(np.sum(np.sin(2 * tile) / np.arange(1, 5)) * x**2 + tile[0] ** -0.5)

    np.testing.assert_allclose(d_x.get(), [total(x + step).imag * 1e20 for step in 1e-20j * np.eye(4)], rtol=1e-4)
    assert kernels.float64() == []
    assert {"__nv_expf", "__nv_cosf"} <= kernels.libdevice()


# What adjoints cost


@cuda.jit
def diffuse(u, new, kappa):
    j, i = cuda.grid(2)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        new[i, j] = u[i, j] + kappa * u[i, j] * (around - 4.0 * u[i, j])


@cuda.jit
def nbody(position, mass, acceleration):
    i = cuda.grid(1)
    if i < len(mass):
        ax = ay = 0.0
        for j in range(len(mass)):
            if j != i:
                fx, fy = attraction(position[j, 0] - position[i, 0], position[j, 1] - position[i, 1], mass[j])
                ax += fx
                ay += fy
        acceleration[i, 0] = ax
        acceleration[i, 1] = ay


@cuda.jit
def matmul(a, b, c):
    i, j = cuda.grid(2)
    if i < c.shape[0] and j < c.shape[1]:
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] = total


test_gathers = launches(
    (diffuse, ((3, 2), (2, 2)), normal(4, 5), normal(4, 5, seed=1), 0.2),
    (nbody, (2, 3), normal(5, 2), positive(4), normal(4, 2)),
    (matmul, ((1, 2), (2, 2)), normal(2, 4), normal(4, 3), normal(2, 3)),
)


@pytest.mark.parametrize(
    "kernel, block, other",
    [
        (diffuse, (16, 16), None),
        (nbody, 128, normal(3)),
        (tiled_nbody, BLOCK, normal(3)),
        (matmul, (8, 8), normal(3, 3)),
    ],
    ids=["stencil", "nbody", "tiled_nbody", "matmul"],
)
def test_adjoints_have_no_atomics_and_no_tape_of_pairs(kernel, block, other):
    def f(x, other):
        out = cuda.to_device(x)
        args = (x, out, 0.1) if other is None else (x, other, out)
        kernel[(len(x), len(x)) if isinstance(block, tuple) else len(x), block](*args)
        return out

    text = differentiate(f, wrt=(0,) if other is None else (0, 1)).source("vjp", normal(3, 3), other)
    assert "atomic" not in text
    tapes = re.findall(r"(\w+) = reserve\w*\(tape, \((.*)\)", text)
    assert all(shape.endswith(",") or name.startswith(("x", "other")) for name, shape in tapes), tapes


def test_a_launch_does_not_wait_for_the_device(cp, syncs):
    a, out = (Duplicated(cp.ones(shape), cp.ones(shape)) for shape in ((2, 3), 6))
    autodiff(Forward, flat_index[2, 2], a, out, 3)
    assert syncs.count == 0


# Refusals


@cuda.jit
def uneven_barriers(x):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        x[i] *= 2.0
        cuda.syncthreads()


@cuda.jit
def talkative(x):
    print(x[0])


@cuda.jit
def two_dynamic_types(x):
    values = cuda.shared.array(0, float64)
    counts = cuda.shared.array(0, int32)
    x[0] = values[counts[4]]


@pytest.mark.parametrize(
    "kernel, line, reason",
    [
        (uneven_barriers, "for i in", "more often in some threads"),
        (talkative, "print", "cannot be part of a kernel"),
        (two_dynamic_types, "int32", "two types"),
        (jacobi_with_swapped_tiles, "for _ in", "across a barrier"),
    ],
    ids=lambda each: each.py_func.__name__ if hasattr(each, "py_func") else "",
)
def test_refusals(kernel, line, reason):
    with pytest.raises(AdjoinError, match=reason) as caught:
        autodiff(Reverse, kernel[1, 2], Duplicated(normal(4), normal(4)))
    lines, first = inspect.getsourcelines(kernel.py_func)
    assert f"test_kernels.py:{first + next(k for k, x in enumerate(lines) if line in x)}" in str(caught.value)


# The objects of numba-cuda itself, which the simulator replaces

REAL = """
    import numpy as np
    from numba import cuda, float64
    from numba.cuda import atomic, blockDim, grid, libdevice, shared, syncthreads, threadIdx
    from numba.cuda.libdevice import exp

    @cuda.jit(device=True)
    def bump(x):
        return exp(x) * libdevice.sin(x)

    @cuda.jit
    def kernel(x, total):
        tile = shared.array(0, float64)
        i = grid(1) + threadIdx.y * 4
        tile[threadIdx.x + 2 * threadIdx.y] = bump(x[i])
        syncthreads()
        atomic.add(total, 0, x[i] * tile[blockDim.x - 1 - threadIdx.x + 2 * threadIdx.y])

    configured = kernel[2, (2, 2), 0, 32]

    def loss(x):
        on_device, total = cuda.to_device(x), cuda.to_device(np.zeros(1))
        configured(on_device, total)
        kernel.forall(2, 2, sharedmem=16)(on_device, total)
        return total.copy_to_host()[0]
"""


def test_emit_reads_real_kernels(tmp_path):
    (tmp_path / "model.py").write_text(textwrap.dedent(REAL))
    command = "emit model.py:loss --backend cuda --example np.ones(8) -o derivatives.py".split()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_ENABLE_CUDASIM"}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    program = "import sys, adjoin.cli; sys.exit(adjoin.cli.main())"
    subprocess.run([sys.executable, "-c", program, *command], cwd=tmp_path, env=environment, check=True)

    x, times = normal(8), np.array([2, 2, 1, 1, 1, 1, 1, 1])
    other = x.reshape(4, 2)[:, ::-1].ravel()
    want = times * (np.exp(other) * np.sin(other) + other * np.exp(x) * (np.sin(x) + np.cos(x)))
    np.testing.assert_allclose(runpy.run_path(tmp_path / "derivatives.py")["loss_grad"](x), want)

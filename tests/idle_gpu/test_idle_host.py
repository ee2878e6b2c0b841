"""What the host does for device code: its launches, their parameters, its waits, and what it assumes of CuPy."""

import importlib
import inspect
import math
import re
import struct
import sys
from pathlib import Path

import cupy as cp
import heat2d
import idle_gpu
import numpy as np
import pytest
from cupyx.scipy.special import erf
from numba import cuda

import adjoin
from adjoin import differentiate
from adjoin.runtime import device
from adjoin.runtime.device import machine, parameters

pytestmark = pytest.mark.filterwarnings("ignore::numba.cuda.core.errors.NumbaPerformanceWarning")


def counted(function, *args):
    idle_gpu.counts()
    function(*args)
    return idle_gpu.counts()


def reverse_each_step(x, steps):
    for _ in range(steps):
        x = np.sin(x)[::-1]
    return np.sum(x * x)


def gather_each_step(x, index, steps):
    for _ in range(steps):
        x = np.sin(x[index])
    return x.sum()


def solve(matrices, vectors):
    return np.sum(np.linalg.solve(matrices, vectors) ** 2)


def broadcast(row, matrix):
    return np.sum(np.abs(matrix * row) ** 2)


def special(x):
    return cp.sum(erf(cp.asarray(x, order="C")))


@pytest.mark.parametrize(
    "function, shapes, most_launches, most_waits",
    [
        (reverse_each_step, [(100,), 3], 12, 0),
        (gather_each_step, [(100,), np.zeros(100, int), 10], 60, 1),
        (special, [(100,)], 4, 0),
        (broadcast, [np.zeros(100, complex), np.zeros((100, 100), complex)], 6, 0),
        (solve, [(200, 3, 3), (200, 3, 1)], 30, 1),
        (solve, [(200, 40, 40), (200, 40, 1)], 50, 1),
        (solve, [(40, 40), (40,)], 50, 1),
    ],
)
def test_launches_and_waits(function, shapes, most_launches, most_waits):
    args = [cp.zeros(x) if type(x) is tuple else x if type(x) is int else cp.asarray(x) for x in shapes]
    f = differentiate(function).value_and_grad
    f(*args)
    counts = counted(f, *args)
    assert counts["cupy_launch"] + counts.get("blas", 0) <= most_launches and counts.get("d2h", 0) <= most_waits


@pytest.mark.parametrize("n", [3, 40])
def test_jacobians_stay_on_the_device(n):
    f, x = differentiate(lambda x: np.sin(x[:2]) * x.sum()), cp.zeros(n)
    assert type(found := f.jacobian(x)) is cp.ndarray and found.shape == (2, n)
    assert not {"d2h", "h2d", "sync"} & set(counted(f.jacobian, x))


@pytest.mark.parametrize("stream", [cp.cuda.Stream.null, cp.cuda.Stream()], ids=["default", "own"])
def test_a_loop_becomes_one_graph(stream):
    inputs = heat2d.inputs(np.random.default_rng(0), 0.01) | {"nsteps": 20}
    f = differentiate(heat2d.objective).grad
    with stream:
        args = [cp.asarray(x) if isinstance(x, np.ndarray) else x for x in inputs.values()]
        plain, _, capturing, replaying = (counted(f, *args) for _ in range(4))
        assert capturing["captured"] == plain["cupy_launch"] + plain["memset"] + plain["d2d"]
        assert replaying == {"graph": 1, "d2d": 4, "malloc": 1}  # three arrays go in, and one comes out
        if stream.ptr:
            stream.begin_capture()
            assert "graph" not in counted(f, *args)
            stream.end_capture()


@device.kernel
def takes_each_kind(x, flag, n, z, k, y):
    x[n] = y[0, 0] + z.imag * k if flag else 0


def test_parameters_are_laid_out_as_the_kernel_declares_them():
    x = cp.zeros(3)
    args = x[::-1], np.True_, -4, np.complex64(1 + 2j), np.float32(0.5), cp.zeros((2, 5), np.int32)
    device.launch(takes_each_kind, 1, 1, *args)
    [ptx] = takes_each_kind.inspect_asm().values()
    declared = re.findall(r"\.param \.[a-z](\d+)", re.search(r"\.entry [^(]*\((.*?)\)", ptx, re.DOTALL)[1])
    kinds, numbers = parameters.flattened(args)
    given = parameters.Parameters(kinds)
    given.layout.pack_into(given.slots, 0, *numbers)
    codes = "qqqqQqq" + "?qfff" + "qqqqQqqqq"
    assert [8 * struct.calcsize(code) for code in codes] == list(map(int, declared))
    found = [struct.unpack_from(code, given.slots, parameters.SLOT * k)[0] for k, code in enumerate(codes)]
    assert found[:12] == [0, 0, 3, 8, x.data.ptr + 16, 3, -8, True, -4, 1, 2, 0.5]
    assert found[12:] == [0, 0, 10, 4, args[-1].data.ptr, 2, 5, 20, 4]


def test_a_view_has_numpys_address_and_strides():
    base, host = cp.zeros((4, 6))[1:, ::2], np.zeros((4, 6))[1:, ::2]
    plan = (np.int64(2), 1), (np.int64(2), 3), (0, 1), (-1, 0)
    found, expected = device.view(base, *plan), adjoin.runtime.view(host, *plan)
    assert (found.shape, found.strides) == (expected.shape, expected.strides)
    assert found.data.ptr - base.data.ptr == expected.ctypes.data - host.ctypes.data
    assert found.data.mem is base.data.mem


@cuda.jit
def block_sums(u, k, out):
    cells, i, me = cuda.shared.array(1024, np.float64), cuda.grid(1), cuda.threadIdx.x
    cells[me] = math.exp(u[i]) * math.sin(k[i]) + u[i] ** k[i] / (1 + u[i] * k[i])
    cuda.syncthreads()
    half = 512
    while half > 0:
        if me < half:
            cells[me] += cells[me + half]
        cuda.syncthreads()
        half //= 2
    if me == 0:
        out[cuda.blockIdx.x] = cells[0]


def test_each_block_fits_in_the_registers_of_a_multiprocessor(monkeypatch):
    def run(gpu, kernel, blocks, threads, *rest, launch=machine.Gpu.run):
        launch(gpu, kernel, blocks, threads, *rest)
        cubin = next(iter(kernel.overloads.values()))._codelibrary.get_cubin().code
        [registers] = struct.unpack_from("<I", cubin, cubin.index(b"\x04\x2f\x08\x00") + 8)  # EIATTR_REGCOUNT
        needed.append(registers * math.prod(threads))

    needed = []
    monkeypatch.setattr(machine.Gpu, "run", run)
    pairs = (adjoin.Duplicated(cp.ones(n), cp.zeros(n)) for n in (4096, 4096, 4))
    adjoin.autodiff(adjoin.Reverse, block_sums[4, 1024], *pairs)
    assert 32768 < max(needed) <= 65536


def test_the_interpreter_is_given_cupys_arrays():
    def note(x):
        seen.append((type(x), cp.get_array_module(x)))
        return x[::-1], cp.zeros(3)

    def loss(x, data):
        view, new = note(data)
        assert isinstance(view, cp.ndarray) and isinstance(new, cp.ndarray)
        return cp.sum(x * view * new)

    seen, note.__code__ = [], note.__code__.replace(co_filename="<nowhere>")
    differentiate(loss).grad(cp.ones(3), cp.ones(3))
    assert seen == [(cp.ndarray, cp)]


def test_the_stand_in_has_nothing_that_cupy_lacks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "cuda")
    standin = importlib.import_module("standin")
    for name, module in standin.MODULES.items():
        parent, _, child = name.rpartition(".")
        real = getattr(sys.modules.get(parent), child, None) or importlib.import_module(name)
        for member, own in vars(module).items():
            assert member.startswith("_") or hasattr(real, member), f"{name}.{member}"
            if inspect.isfunction(own) and own is getattr(standin, member, None):
                ours, theirs = (list(inspect.signature(each).parameters) for each in (own, getattr(real, member)))
                assert ours == theirs[: len(ours)] or member == "errstate" and set(ours) <= set(theirs), member
    assert {name for name in vars(standin.ndarray) if not name.startswith("_")} <= set(dir(cp.ndarray))


@pytest.mark.parametrize("stack, n", [((), 3), ((4,), 3), ((4,), 40), ((), 300)], ids=str)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_cupy_takes_what_each_routine_gives_it(stack, n, dtype):
    a, b, x = cp.zeros((*stack, n, n), dtype).mT, cp.zeros((*stack, 2, n), dtype), cp.zeros((*stack, 2, n), dtype)
    u, v, values, pivots = a.copy(), a.copy(), cp.zeros((*stack, n)), cp.zeros((*stack, n), np.int64)
    device.matmul(b, a, x)
    device.getrf(a, u, pivots)
    device.potrf(a, v)
    for transposed in (False, True):
        device.getrs(a, b, transposed, u, pivots, x)
        device.trsm(a, b, transposed, v, x)
        device.syevd(a, transposed, values, u)
    device.gesdd(a, u, values, v)
    device.geqrf(a, u, v)
    half = cp.zeros((*stack, 2, n // 2 + 1), complex)
    device.rfft(b.real, b.ndim - 1, half)
    device.irfft(half, b.ndim - 1, b.real.copy())
    device.fft(a, 0, a.astype(complex))
    device.ifft(a, 0, a.astype(complex))


def test_memory_that_does_not_fit_is_a_clear_error():
    with pytest.raises(adjoin.AdjoinError, match="out of memory"):
        device.empty((2**28, 2**28))

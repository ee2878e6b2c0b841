"""Checks the derivatives of a hand-written kernel against finite differences, and its threads for races."""

import collections
import copy
import functools
from types import SimpleNamespace

import numpy as np
import pytest
from checks import THOROUGH

from adjoin import BatchDuplicated, Duplicated, Forward, Reverse, autodiff
from adjoin.runtime.device import SIMULATED, simulator

slow = pytest.mark.skipif(not THOROUGH and SIMULATED, reason="slow to compile: set ADJOIN_TEST_THOROUGH")


@pytest.fixture(autouse=True)
def races(monkeypatch):
    """Fails a launch in which two threads meet at an element with no barrier between them, unless both read it, use
    atomics, or store integers or equal numbers. A replay cannot see that, since it never interrupts a thread."""
    if not SIMULATED:
        return
    module, touches, barriers = simulator._MODULE, collections.defaultdict(set), collections.Counter()
    run_block, syncthreads, kept, local = module.run_block, module.syncthreads, [], simulator.FakeCUDALocal

    def touch(array, index, how):
        index = index if isinstance(index, tuple) else (index,)
        address = array.ctypes.data + sum(int(i) % n * step for i, n, step in zip(index, array.shape, array.strides))
        block, thread = tuple(module.blockIdx), tuple(module.threadIdx)
        phase = barriers[block, thread]
        for other_block, other, other_phase, other_how in touches[address]:
            if other_how != how and (other_block != block or other != thread and other_phase == phase):
                pytest.fail(f"a race at {index}: {how} by {block, thread}, {other_how} by {other_block, other}")
        touches[address].add((block, thread, phase, how))

    class Watched(np.ndarray):
        def __getitem__(self, index):
            if not isinstance(found := super().__getitem__(index), np.ndarray):
                touch(self, index, "load")
            return found

        def __setitem__(self, index, value):
            super().__setitem__(index, value)
            touch(self, index, "store of an integer" if self.dtype.kind == "i" else f"store of {value}")

    def atomically(combine, array, index, value):
        combine.at(np.asarray(array), index, value)
        touch(array, index, "atomic")

    def watched_block(function, args, threads):
        if not any(module.blockIdx):
            for records in (touches, barriers, kept):
                records.clear()
        kept.append(module.shared)  # so that no later block has the same addresses
        run_block(function, [x.view(Watched) if isinstance(x, np.ndarray) else x for x in args], threads)

    def counted_barrier():
        barriers[tuple(module.blockIdx), tuple(module.threadIdx)] += 1
        syncthreads()

    monkeypatch.setattr(module, "run_block", watched_block)
    monkeypatch.setattr(module, "syncthreads", counted_barrier)
    combined = {"add": np.add, "sub": np.subtract, "max": np.maximum, "min": np.minimum}
    atomic = SimpleNamespace(**{name: functools.partial(atomically, each) for name, each in combined.items()})
    monkeypatch.setattr(type(module), "atomic", atomic)
    shared = SimpleNamespace(array=lambda *args: local().array(*args).view(Watched))
    monkeypatch.setattr(simulator, "FakeCUDALocal", lambda: shared)


def simulate(*launch):
    """Numba's own launch polls its threads, which takes seconds."""
    simulator.simulate(*launch)


def is_real(x):
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def on_host(x):
    return x.copy_to_host() if hasattr(x, "copy_to_host") else x.get() if hasattr(x, "get") else x


def check_launch(kernel, sizes, *args, move=np.array, modes=(Reverse,), batched=False, run=simulate, backend="auto"):
    """`autodiff`, with a shadow for every real array. `move` makes the arrays that it is given.

    Without a GPU, `run` stands for the plain launch.
    """
    rng, real = np.random.default_rng(1), [k for k, x in enumerate(args) if is_real(x)]
    direction, weights = ({k: rng.normal(size=args[k].shape) for k in real} for _ in range(2))

    def joined(arrays):
        return np.concatenate([on_host(arrays[k]).ravel() for k in real])

    def plain(distance):
        moved = [x + distance * direction[k] if k in real else copy.copy(x) for k, x in enumerate(args)]
        if SIMULATED:
            grid, block = ((*np.atleast_1d(size).tolist(), 1, 1)[:3] for size in sizes[:2])
            run(kernel, grid, block, sum(sizes[3:]), moved)
        else:
            kernel[sizes](*moved)
        return joined(moved)

    value, slope = plain(0), (plain(1e-6) - plain(-1e-6)) / 2e-6
    factors, tolerance = (1, -2) if batched else (1,), 1e-6 * max(np.abs(slope).max(), 1.0)
    for mode in modes:
        seeds = direction if mode is Forward else weights
        lanes = [{k: move(factor * seeds[k]) for k in real} for factor in factors]
        moved = [move(x.copy()) if isinstance(x, np.ndarray) else x for x in args]
        paired = {
            k: BatchDuplicated(moved[k], tuple(x[k] for x in lanes)) if batched else Duplicated(moved[k], lanes[0][k])
            for k in real
        }
        autodiff(mode, kernel[sizes], *(paired.get(k, x) for k, x in enumerate(moved)), backend=backend)
        np.testing.assert_allclose(joined(moved), value, atol=1e-10)
        for factor, lane in zip(factors, lanes):
            found = joined(lane) if mode is Forward else joined(lane) @ joined(direction)
            want = slope if mode is Forward else joined(weights) @ slope
            np.testing.assert_allclose(found, factor * want, rtol=0, atol=tolerance)


def launches(*rows, **options):
    """Turns rows of `(kernel, sizes, *args)` into a test on CuPy arrays."""

    @pytest.mark.parametrize("row", rows, ids=[row[0].py_func.__name__ for row in rows])
    def test(row, cp):
        check_launch(*row, move=cp.asarray, **options)

    return test

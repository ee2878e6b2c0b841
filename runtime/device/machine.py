"""Where device memory is and what runs kernels: a GPU, or Numba's simulator."""

import functools
import importlib
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from adjoin.runtime.device import parameters
from adjoin.runtime.device.simulator import Extents, simulate
from adjoin.runtime.device.toolkit import INSTALL, SIMULATE, SIMULATED, cuda
from adjoin.runtime.errors import AdjoinError

P = ParamSpec("P")
T = TypeVar("T")


class _OfThread(threading.local):
    """A launch fills its parameters in place, so each thread of the host has its own."""

    def __init__(self) -> None:
        self.ready: dict[Hashable, tuple[int, parameters.Parameters, Any]] = {}


class Gpu:
    """Device memory is CuPy's arrays. A grid of `blocks` by `threads` fills the card."""

    def __init__(self) -> None:
        try:
            self.xp: Any = importlib.import_module("cupy")
        except ImportError as error:
            raise AdjoinError(f"CUDA code needs CuPy, which cannot be imported.\n{INSTALL} {SIMULATE}") from error
        try:
            processors = self.xp.cuda.Device().attributes["MultiProcessorCount"]
        except RuntimeError as error:
            raise AdjoinError(f'there is no GPU to run on: {error}\nUse backend="cpu". {SIMULATE}') from None
        self.blocks, self.threads = 8 * int(processors), 256
        self._thread = _OfThread()

    def run(self, kernel: Any, blocks: Extents, threads: Extents, shared: int, args: Sequence[Any]) -> None:
        theirs = self.xp.cuda
        kinds, numbers = parameters.flattened(args)
        key = kernel, kinds, threads, theirs.runtime.getDevice()
        if (ready := self._thread.ready.get(key)) is None:
            function = parameters.compiled(kernel, kinds, math.prod(threads))
            ready = self._thread.ready[key] = int(function.handle), parameters.Parameters(kinds), function
        handle, given, _ = ready  # the function keeps its module loaded
        given.layout.pack_into(given.slots, 0, *numbers)
        theirs.driver.launchKernel(handle, *blocks, *threads, shared, theirs.get_current_stream().ptr, given.address, 0)

    def download(self, memory: Any) -> Any:
        return self.xp.asnumpy(memory)

    def adopt(self, array: Any) -> Any:
        """A user's device array as device memory, with no copy."""
        memory, here = array if isinstance(array, self.xp.ndarray) else self.xp.asarray(array), self.xp.cuda.Device().id
        if memory.device.id != here:
            there = memory.device.id
            raise AdjoinError(
                f"an array is on GPU {there}, but the current one is GPU {here}. "
                f"Call inside `with cupy.cuda.Device({there}):`, with every array on that GPU."
            )
        return memory

    def as_numba(self, memory: Any) -> Any:
        # Numba's users launch on the default stream, which need not wait for another.
        return cuda.as_cuda_array(memory, sync=bool(self.xp.cuda.get_current_stream().ptr))


class Simulator:
    """Device memory is NumPy's arrays."""

    xp: Any = np
    blocks = threads = 1

    def run(self, kernel: Any, blocks: Extents, threads: Extents, shared: int, args: Sequence[Any]) -> None:
        simulate(kernel, blocks, threads, shared, args)

    def download(self, memory: Any) -> Any:
        return memory.copy()

    def adopt(self, array: Any) -> Any:
        if not hasattr(array, "_ary"):
            raise AdjoinError("CuPy arrays cannot be used in Numba's simulator. Unset NUMBA_ENABLE_CUDASIM.")
        return array._ary

    def as_numba(self, memory: Any) -> Any:
        return cuda.devicearray.FakeCUDAArray(memory)


_current: Gpu | Simulator | None = None


def current() -> Gpu | Simulator:
    """It is looked for on first use, so that kernels can be imported and compiled where there is no GPU."""
    global _current
    if _current is None:
        _current = Simulator() if SIMULATED else Gpu()
    return _current


def allocating(function: Callable[P, T]) -> Callable[P, T]:
    """For functions that take device memory. CuPy's error is a MemoryError."""

    @functools.wraps(function)
    def guarded(*args: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*args, **keywords)
        except MemoryError as error:
            raise AdjoinError(
                f"the GPU is out of memory: {error}\nA reverse sweep needs the forward sweep's values, and they may "
                'not fit. Use smaller arrays or fewer steps, forward mode (jvp), or backend="cpu" with host arrays.'
            ) from None

    return guarded

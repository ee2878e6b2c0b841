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


Step = tuple[
    Callable[..., None], tuple[Any, ...]
]  # a function that queues work on the current stream, and its arguments
MOST_STEPS = 50_000


class Recording:
    """The work that a call gives the device, and what it reads back after that. It keeps all the arrays alive."""

    def __init__(self, room: int) -> None:
        self.steps: list[Step] = []
        self.reads: list[tuple[Any, bytes]] = []
        self.size, self._room = 0, room  # in bytes
        self.is_whole = True

    def add(self, step: Step) -> None:
        if self.reads or len(self.steps) >= MOST_STEPS:
            self.give_up()
        elif self.is_whole:
            self.steps.append(step)

    def allocate(self, size: int) -> None:
        self.size += -(-size // 512) * 512  # CuPy's pool rounds so
        if self.size > self._room:
            self.give_up()

    def give_up(self) -> None:
        self.steps, self.is_whole = [], False


class _OfThread(threading.local):
    recording: Recording | None = None


thread = _OfThread()


def queue(work: Callable[..., None], *args: Any) -> None:
    """For work that allocates nothing and does not wait, so that a CUDA graph may hold it."""
    work(*args)
    if (recording := thread.recording) is not None:
        recording.add((work, args))


class _Ready(threading.local):
    """A launch fills its parameters in place, so each thread of the host has its own."""

    def __init__(self) -> None:
        self.kernels: dict[Hashable, tuple[int, parameters.Parameters, Any]] = {}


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
        self.memory = int(self.xp.cuda.Device().mem_info[1])
        self._ready = _Ready()

    def run(self, kernel: Any, blocks: Extents, threads: Extents, shared: int, args: Sequence[Any]) -> None:
        theirs = self.xp.cuda
        kinds, numbers = parameters.flattened(args)
        key = kernel, kinds, threads, theirs.runtime.getDevice()
        if (ready := self._ready.kernels.get(key)) is None:
            function = parameters.compiled(kernel, kinds, math.prod(threads))
            ready = self._ready.kernels[key] = int(function.handle), parameters.Parameters(kinds), function
        handle, given, _ = ready  # the function keeps its module loaded
        given.layout.pack_into(given.slots, 0, *numbers)
        theirs.driver.launchKernel(handle, *blocks, *threads, shared, theirs.get_current_stream().ptr, given.address, 0)

    def clear(self, memory: Any) -> None:
        """`memory` is in C order, as for `copy`."""
        memory.data.memset_async(0, memory.nbytes)

    def copy(self, source: Any, target: Any) -> None:
        target.data.copy_from_device_async(source.data, target.nbytes)

    def view(self, base: Any, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
        return self.xp.ndarray(shape, base.dtype, base.data + offset, strides)

    def captured(self, steps: Sequence[Step]) -> Any:
        """A graph of these steps, which have all run before, so that none has anything to compile or load."""
        # The default stream cannot be captured, and one that does not block leaves it free for other threads.
        with self.xp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for work, args in steps:
                    work(*args)
            finally:
                graph = stream.end_capture()
        return graph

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

    def clear(self, memory: Any) -> None:
        memory.fill(0)

    def copy(self, source: Any, target: Any) -> None:
        target[...] = source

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
    """For functions that take device memory. CuPy's pool raises a MemoryError, and CUDA itself a RuntimeError."""

    @functools.wraps(function)
    def guarded(*args: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*args, **keywords)
        except ImportError as error:  # CuPy loads cuBLAS, cuSOLVER and cuFFT when they are first used
            reason = str(error).partition("\n")[0]
            raise AdjoinError(f"one of CUDA's libraries is missing: {reason}\n{INSTALL}") from error
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "cudaErrorMemoryAllocation" not in str(error):
                raise
            raise AdjoinError(
                f"the GPU is out of memory: {error}\nA reverse sweep needs the forward sweep's values, and they may "
                'not fit. Use smaller arrays or fewer steps, forward mode (jvp), or backend="cpu" with host arrays.'
            ) from None

    return guarded

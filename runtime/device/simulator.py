"""Runs a kernel on the `cuda` module of Numba's simulator, with NumPy arrays as device memory.

The simulator's own launch copies each array, and polls one Python thread for each of the kernel's. Here the kernel's
threads take turns, from barrier to barrier, and only one that waits at a barrier holds a Python thread.
"""

import itertools
import sys
import threading
import types
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.cuda.simulator import kernel as context
from numba.cuda.simulator.kernelapi import Dim3, FakeCUDALocal, FakeCUDAModule

from adjoin.runtime.device.toolkit import cuda

Extents = tuple[int, int, int]


class _Shared:
    """One block's shared memory: an array for each place in the code that declares one."""

    def __init__(self, dynamic_size: int) -> None:
        self.arrays: dict[Any, Any] = {}
        self.dynamic_size = dynamic_size

    def array(self, shape: Any, dtype: Any) -> Any:
        if shape == 0:
            memory = self.arrays.setdefault(None, np.empty(self.dynamic_size, np.uint8))
            element = FakeCUDALocal().array(0, dtype).dtype
            return np.frombuffer(memory, element, memory.size // element.itemsize)
        caller = sys._getframe(1)
        if (place := (caller.f_code, caller.f_lasti, dtype)) not in self.arrays:
            self.arrays[place] = FakeCUDALocal().array(shape, dtype)
        return self.arrays[place]


class _Module(FakeCUDAModule):
    """What a kernel sees as `cuda`."""

    threadIdx: Any = None
    blockIdx: Any = None
    shared: Any = None

    def run_block(self, function: Callable[..., None], args: Sequence[Any], threads: Sequence[Any]) -> None:
        self._call, self._unstarted = (function, args), deque(threads)
        self._waiting: deque[threading.Lock] = deque()
        self._helpers: list[threading.Thread] = []
        self._errors: list[BaseException] = []
        self._vote = False
        self._work()
        for helper in self._helpers:
            helper.join()
        self._call = function, ()  # the arrays are not kept alive
        if self._errors:
            raise self._errors[0]

    def _work(self) -> None:
        function, args = self._call
        try:
            with np.errstate(all="ignore"):
                while self._unstarted:
                    self.threadIdx = self._unstarted.popleft()
                    function(*args)
        except BaseException as error:
            self._errors.append(error)
            self._unstarted.clear()
        if self._waiting:
            self._waiting.popleft().release()

    def syncthreads(self) -> None:
        if not self._unstarted and not self._waiting:
            return
        own, turn = self.threadIdx, threading.Lock()
        turn.acquire()
        self._waiting.append(turn)
        if self._unstarted:
            self._helpers.append(helper := threading.Thread(target=self._work, daemon=True))
            helper.start()
        else:
            self._waiting.popleft().release()
        turn.acquire()
        self.threadIdx = own
        if self._errors:
            raise RuntimeError("another thread of the block failed")

    def syncthreads_or(self, predicate: Any) -> int:
        self._vote |= bool(predicate)
        self.syncthreads()
        found = self._vote
        self.syncthreads()
        self._vote = False
        self.syncthreads()
        return int(found)


class Running:
    """The `cuda` module of whichever kernel is running."""

    def __getattr__(self, name: str) -> Any:
        return getattr(context._get_kernel_context(), name)


_MODULE, _LOCK = _Module((1, 1, 1), (1, 1, 1), 0), threading.Lock()
_ORIGIN = [Dim3(0, 0, 0)]


def _positions(extents: Extents) -> list[Any]:
    if extents == (1, 1, 1):
        return _ORIGIN
    return [Dim3(x, y, z) for z, y, x in itertools.product(*map(range, extents[::-1]))]


def _bound(source: Any, namespaces: dict[int, dict[str, Any]]) -> Any:
    """A copy of a function that has our module for `cuda`, as do the device functions that it calls."""
    if (key := id(source.__globals__)) not in namespaces:
        names = namespaces[key] = dict(source.__globals__)
        for name, value in source.__globals__.items():
            if value is cuda:
                names[name] = _MODULE
            elif isinstance(value, context.FakeCUDAKernel) and value._device:
                names[name] = _bound(value.py_func, namespaces)
    return types.FunctionType(source.__code__, namespaces[key], None, source.__defaults__, source.__closure__)


def simulate(kernel: Any, blocks: Extents, threads: Extents, shared: int, args: Sequence[Any]) -> None:
    if "bound" not in vars(kernel):  # as in compiled code, its globals are those of its first launch
        kernel.bound = _bound(kernel.py_func, {})
    function, block = kernel.bound, _positions(threads)
    with _LOCK, context._push_kernel_context(_MODULE):
        _MODULE.gridDim, _MODULE.blockDim = Dim3(*blocks), Dim3(*threads)
        for position in _positions(blocks):
            _MODULE.blockIdx, _MODULE.shared = position, _Shared(shared)
            _MODULE.run_block(function, args, block)

"""Records a test's launches, and has them compiled and replayed in a worker process while the test goes on."""

import collections
import io
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from messages import Snapshot, dispatcher
from numba import cloudpickle

from adjoin.runtime.device import SIMULATED, cuda, launch, to_device, to_host
from adjoin.runtime.placement import is_array, outline

DISPATCHER = type(cuda.jit(lambda: None))
REPLAYS = 2  # of each kernel in one test, for each grid and set of argument types
ORDERS = ("ascending", "descending")


class _Pickler(cloudpickle.CloudPickler):
    """Sends kernels by value, so it does not matter where they were defined."""

    def reducer_override(self, thing):
        if isinstance(thing, DISPATCHER):
            return dispatcher, (thing.py_func, thing._device if SIMULATED else thing.targetoptions["device"])
        return super().reducer_override(thing)


class Worker:
    """The simulator cannot compile, so this process runs without it. It is started again if a kernel crashes it."""

    def __init__(self):
        self._queue, self._process, self._pickles = ThreadPoolExecutor(1), None, weakref.WeakKeyDictionary()

    def submit(self, kernel, signature, snapshot=None, always=False):
        """A future of the kernel's report, and of its arguments after a replay in each order, if it was replayed."""
        if kernel not in self._pickles:
            _Pickler(stream := io.BytesIO()).dump(kernel)
            self._pickles[kernel] = stream.getvalue()
        request = self._pickles[kernel], signature, snapshot, always
        return self._queue.submit(self._ask, kernel.py_func.__name__, request)

    def _ask(self, name, request):
        if self._process is None:
            environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
            command, pipe = [sys.executable, Path(__file__).with_name("worker.py")], subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            answer = f"the worker died with status {self._stop()}"
        if isinstance(answer, str):
            raise AssertionError(f"kernel {name} with {request[1]}: {answer}")
        return answer

    def _stop(self):
        process, self._process = self._process, None
        process.communicate()
        return process.returncode

    def close(self):
        self._queue.shutdown(cancel_futures=True)
        if self._process:
            self._stop()


def _type(x):
    """The dtype, and for an array its rank and layout too."""
    if not is_array(x):
        return (np.asarray(x).dtype.char,)
    flags = outline(x).flags
    return x.dtype.char, x.ndim, "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"


def _assert_close(found, expected, before, message):
    if expected.dtype.kind not in "fc":
        return np.testing.assert_array_equal(found, expected, message)
    # Atomic sums are rounded in another order, so an error is judged by the largest number that was written.
    tolerance = np.finfo(expected.dtype).eps ** 0.6
    scale = np.abs(expected[np.isfinite(expected) & (expected != before)]).max(initial=0)
    np.testing.assert_allclose(found, expected, tolerance, tolerance * max(scale, tolerance), err_msg=message)


class Launch(NamedTuple):
    name: str
    blocks: tuple[int, int, int]
    threads: tuple[int, int, int]


class Recorder:
    """Kernels with barriers or atomics are replayed; with `replay_all`, the others are too."""

    def __init__(self, worker):
        self.launches, self.replay_all = [], False
        self._worker, self._seen, self._pending, self._reports = worker, collections.Counter(), [], []

    def record(self, run, kernel, blocks, threads, shared, args):
        name, signature = kernel.py_func.__name__, tuple(map(_type, args))
        self.launches.append(Launch(name, blocks, threads))
        self._seen[key := (kernel, signature, blocks, threads)] += 1
        if self._seen[key] > REPLAYS:
            return run(kernel, blocks, threads, shared, args)
        snapshot = Snapshot.take(blocks, threads, shared, args) if SIMULATED else None
        run(kernel, blocks, threads, shared, args)
        after = [x.copy() if isinstance(x, np.ndarray) else None for x in args]
        self._pending.append((name, snapshot, after, self._worker.submit(kernel, signature, snapshot, self.replay_all)))

    def verify(self):
        """Wait for the worker, and fail if a kernel did not compile or gave other results than in the simulator."""
        pending, self._pending = self._pending, []
        for name, snapshot, after, future in pending:
            report, replays = future.result()
            self._reports.append(report)
            for order, replayed in zip(ORDERS, replays):
                for k, (found, expected, before) in enumerate(zip(replayed, after, snapshot.arguments())):
                    if expected is not None:
                        message = f"argument {k} of kernel {name}, compiled and with its threads in {order} order"
                        _assert_close(found, expected, before, message)

    def run_compiled(self, kernel, blocks, threads, *args):
        """The host arrays `args` as compiled code leaves them, with no help from the simulator."""
        if not SIMULATED:
            moved = [to_device(x) if is_array(x) else x for x in args]
            launch(kernel, blocks, threads, *moved)
            return [to_host(x) if is_array(x) else x for x in moved]
        snapshot = Snapshot.take((blocks, 1, 1), (threads, 1, 1), 0, args)
        report, (ascending, descending) = self._worker.submit(kernel, tuple(map(_type, args)), snapshot, True).result()
        self._reports.append(report)
        for one, other, before in zip(ascending, descending, args):
            if is_array(one):
                _assert_close(one, other, before, "the two orders of the threads")
        return ascending

    def run_plain(self, kernel, blocks, threads, shared, args):
        """As `simulate`, but from the compiled code, since the simulator has no warps."""
        snapshot = Snapshot.take(blocks, threads, shared, args)
        _, (ascending, _) = self._worker.submit(kernel, tuple(map(_type, args)), snapshot, True).result()
        for before, after in zip(args, ascending):
            if is_array(before):
                before[...] = after

    def libdevice(self):
        """The symbols, such as `__nv_sinf`, that the kernels launched so far call."""
        self.verify()
        return {symbol for report in self._reports for symbol in report.symbols}

    def float64(self):
        """The instructions of the kernels launched so far that involve a float64."""
        self.verify()
        return [line for report in self._reports for line in report.float64]

    def clear(self):
        """Verify the launches so far, and forget them."""
        self.verify()
        for records in (self.launches, self._seen, self._reports):
            records.clear()

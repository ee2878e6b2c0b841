"""Runs a sweep that has many launches and does not wait as one CUDA graph, if it is called alike again and again.

The compiler marks a sweep `@replayed` if it writes no argument, and gives the device no work that `machine.queue` does
not see. What it launches then depends only on its arguments' shapes and on its numbers. The second call with those
runs on copies of the arrays, and is recorded. The recording keeps all memory that the call used. Each later call copies
its arrays into that memory, launches the graph, and copies the results out.
"""

import collections
import enum
import functools
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from adjoin.runtime.device.machine import Gpu, Recording, current, thread
from adjoin.runtime.device.memory import copy_to, empty
from adjoin.runtime.tape import Tape

Sweep = Callable[..., Any]
FEWEST_STEPS = 32  # with fewer, the copies cost what the graph saves
MOST_CALLS = 64  # that are remembered, of all sweeps
SHARE = 64  # all graphs together keep at most this part of a GPU's memory


class State(enum.Enum):
    SEEN = enum.auto()  # once
    UNFIT = enum.auto()  # for a graph


class Graph:
    """The work of one call, and the memory that it is done in."""

    def __init__(self, stream: Any, args: Sequence[Any], results: Any, recording: Recording) -> None:
        self.stream = stream  # it stays alive, since its memory is safe to use again only in its order
        self.args, self.results, self.recording = args, results, recording
        self._captured: Any = None

    def run(self, gpu: Gpu, args: Sequence[Any]) -> bool:
        """Whether the results stand. They do not if the host reads back something new, such as a failed check."""
        if self._captured is None:
            try:
                self._captured = gpu.captured(self.recording.steps)
            except RuntimeError as error:
                warnings.warn(f"adjoin launches kernels one by one: no CUDA graph, for {error}", stacklevel=2)
                return False
        for given, own in zip(args, self.args):
            if isinstance(given, gpu.xp.ndarray):
                copy_to(given, own)
        self._captured.launch()
        return all(gpu.download(cell).tobytes() == found for cell, found in self.recording.reads)


_calls: collections.OrderedDict[Hashable, State | Graph] = collections.OrderedDict()  # the latest last
_lock = threading.Lock()


def _remember(key: Hashable, entry: State | Graph, room: int) -> None:
    with _lock:
        _calls[key] = entry
        _calls.move_to_end(key)
        if len(_calls) > MOST_CALLS:
            _calls.popitem(last=False)
        if isinstance(entry, Graph):
            for older, each in reversed(list(_calls.items())):
                if isinstance(each, Graph) and (room := room - each.recording.size) < 0:
                    _calls[older] = State.UNFIT  # or graphs that do not fit together would be recorded in turns


def _form(gpu: Gpu, arg: Any) -> Hashable:
    """All that the host can learn of an argument without waiting."""
    if isinstance(arg, gpu.xp.ndarray):
        return arg.dtype, arg.shape, arg.strides
    if isinstance(arg, Tape):
        return arg.limit
    number = np.asarray(arg)
    return type(arg).__name__, number.dtype, number.tobytes()  # unlike ==, the bytes tell 0.0 from -0.0


def _copies(gpu: Gpu, values: Any) -> Any:
    """Of the arrays among these. One that occurs twice is copied once."""
    if not isinstance(values, tuple):
        return _copies(gpu, (values,))[0]
    arrays = {id(each): each for each in values if isinstance(each, gpu.xp.ndarray)}
    copies = {key: _copy(array) for key, array in arrays.items()}
    return tuple(copies.get(id(each), each) for each in values)


def _copy(array: Any) -> Any:
    copy = empty(array.shape, array.dtype)
    copy_to(array, copy)
    return copy


def _record(gpu: Gpu, stream: Any, sweep: Sweep, args: Sequence[Any], room: int) -> tuple[Any, State | Graph]:
    """The results of a call, and what is to be remembered of it."""
    arrays = [each for each in args if isinstance(each, gpu.xp.ndarray)]
    recording = Recording(room)
    recording.allocate(sum(each.nbytes for each in arrays))
    if not recording.is_whole or not all(each._c_contiguous for each in arrays):
        return sweep(*args), State.UNFIT
    own = [_copy(each) if isinstance(each, gpu.xp.ndarray) else each for each in args]
    outer, thread.recording = thread.recording, recording
    try:
        results = sweep(*own)
    finally:
        thread.recording = outer
    if not recording.is_whole or len(recording.steps) < FEWEST_STEPS:
        return results, State.UNFIT
    kept = [None if isinstance(each, Tape) else each for each in own]
    return _copies(gpu, results), Graph(stream, kept, results, recording)


def replayed(sweep: Sweep) -> Sweep:
    @functools.wraps(sweep)
    def run(*args: Any) -> Any:
        gpu = current()
        if not isinstance(gpu, Gpu):
            return sweep(*args)
        stream = gpu.xp.cuda.get_current_stream()
        if stream.is_capturing():  # the caller's own graph would outlive this one's memory
            return sweep(*args)
        # Calls that share a graph's memory are made by one thread on one stream, and so come one after the other.
        place = threading.get_ident(), gpu.xp.cuda.runtime.getDevice(), stream.ptr
        key = sweep, place, *(_form(gpu, each) for each in args)
        entry, room = _calls.get(key), gpu.memory // SHARE
        if isinstance(entry, Graph) and entry.run(gpu, args):
            results = _copies(gpu, entry.results)
        elif entry is State.SEEN:
            results, entry = _record(gpu, stream, sweep, args, room)
        else:
            entry = State.SEEN if entry is None else State.UNFIT
            results = sweep(*args)
        _remember(key, entry, room)
        return results

    return run

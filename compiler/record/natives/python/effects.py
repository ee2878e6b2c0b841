"""Text, logs, random draws and other threads."""

import _random
import concurrent.futures
import functools
import io
import logging
import multiprocessing.pool
import multiprocessing.process
import sys
import threading
import time
import types
import warnings
from typing import Any

import numpy as np

from adjoin.compiler.library.python.draws import DRAWS
from adjoin.compiler.record.python.calls import callee, unknown
from adjoin.compiler.record.python.reach import holds, is_inert, note_text, reaches
from adjoin.compiler.record.python.unknown import note_effect, package_of
from adjoin.compiler.record.registry import Handler, claims, handles, harmless
from adjoin.compiler.record.sites import RECORDER
from adjoin.compiler.record.snapshots import generator_restorer
from adjoin.compiler.record.state import ACTIVE, plain

_native: Any
harmless(time.time, time.perf_counter, time.monotonic, time.process_time, time.sleep)
harmless(warnings.catch_warnings, warnings.catch_warnings.__enter__, warnings.catch_warnings.__exit__)
harmless(warnings.simplefilter, warnings.filterwarnings, logging.getLogger, logging.Logger.isEnabledFor)


def _spells(values: Any) -> bool:
    tape = ACTIVE.tape
    return not is_inert(tape, values) and reaches(tape, values)


def _speller(native: Any) -> None:
    @handles(native)
    def spell(*args: Any, **keywords: Any) -> Any:
        text = native(*args, **keywords)
        is_new = text is not NotImplemented and _spells([*args, *keywords.values()])
        return note_text(ACTIVE.tape, text) if is_new else text


for _native in (str, repr, format, ascii, bytes, bytearray, str.format, str.format_map, str.__mod__, bytes.__mod__):
    _speller(_native)
for _native in (float.__repr__, float.__format__, float.hex, complex.__repr__, complex.__format__, memoryview.tobytes):
    _speller(_native)


def _is_screen(stream: Any) -> bool:
    return any(stream is each for each in (None, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__))


@handles(print)
def _print(*values: Any, file: Any = None, **keywords: Any) -> None:
    tape = ACTIVE.tape
    is_spelled = _spells(values)
    if is_spelled:
        note_text(tape, " ".join(map(str, values)))
    if not _is_screen(file) and not isinstance(file, io.StringIO):
        note_effect(tape)
        tape.has_leaked |= is_spelled
    if not (tape.is_rerun and _is_screen(file)):
        print(*values, file=file, **keywords)


def _to_stream(native: Any) -> None:
    @handles(native)
    def write(stream: Any, *args: Any) -> Any:
        if not _is_screen(stream):
            return unknown(native)(stream, *args)
        return None if ACTIVE.tape.is_rerun else native(stream, *args)


for _native in (io.TextIOWrapper.write, io.TextIOWrapper.flush):
    _to_stream(_native)


@handles(warnings.warn)
def _warn(message: Any, category: Any = None, stacklevel: int = 1, *args: Any, **keywords: Any) -> None:
    if not ACTIVE.tape.is_rerun:
        warnings.warn(message, category, _levels(stacklevel), *args, **keywords)


def _levels(count: int) -> int:
    """How far up from the caller the frame is that a plain call would find so many levels up."""
    frame, levels = sys._getframe(1), 1
    while count > 0 and frame.f_back is not None:
        frame, levels = frame.f_back, levels + 1
        count -= not frame.f_code.co_filename.startswith(RECORDER)
    return levels


def _log(native: Any) -> None:
    @handles(native)
    def log(*args: Any, stacklevel: int = 1, **keywords: Any) -> None:
        if numbers := [x for x in args if isinstance(x, (float, np.ndarray, np.inexact)) and holds(ACTIVE.tape, x)]:
            note_text(ACTIVE.tape, " ".join(map(str, numbers)))
        if not ACTIVE.tape.is_rerun:
            plain(native, *args, stacklevel=_levels(stacklevel) + 1, **keywords)


for _name in "debug info warning error exception critical log".split():
    for _owner in (logging, logging.Logger, logging.LoggerAdapter):
        _log(getattr(_owner, _name))


@claims
def _progress_bar(function: Any) -> Handler | None:
    """A bar draws itself. What it iterates over is followed, since its `__iter__` is read."""
    if type(function) is types.FunctionType and package_of(function) in ("tqdm", "loguru"):
        return None if function.__name__ in ("__iter__", "__init__", "trange") else functools.partial(plain, function)
    return None


# Draws

FAMILIES: dict[Any, str] = {np.random.Generator: "Generator", np.random.RandomState: "RandomState"}


def _note_generator(generator: Any) -> None:
    tape = ACTIVE.tape
    if id(generator) not in tape.generators:
        tape.generators[id(generator)], tape.drawn_from[id(generator)] = generator_restorer(generator), generator


def _drawing(native: Any, name: str, family: str) -> None:
    @handles(native)
    def draw(generator: Any, /, *args: Any, **keywords: Any) -> Any:
        _note_generator(generator)
        is_list = name == "shuffle" and type(args[0]) is list
        if is_list or is_inert(ACTIVE.tape, [*args, *keywords.values()]):
            return native(generator, *args, **keywords)
        return callee(DRAWS[family].get(name) or REORDERINGS.get(name) or unknown(native))(generator, *args, **keywords)


def _shuffle(generator: Any, x: Any) -> None:
    x[...] = x[generator.permutation(len(x))]


REORDERINGS: dict[str, Any] = {
    "shuffle": _shuffle,
    "permutation": lambda generator, x: np.asarray(x)[generator.permutation(len(x))],
    "choice": lambda generator, a, *args, **keywords: np.asarray(a)[generator.choice(len(a), *args, **keywords)],
}
for _class, _family in FAMILIES.items():
    for _name, _native in vars(_class).items():
        if callable(_native) and not _name.startswith("_"):
            _drawing(_native, _name, _family)
for _name in ("random", "getrandbits"):
    _drawing(vars(_random.Random)[_name], _name, "Random")


# Other threads and processes


@handles(concurrent.futures.ThreadPoolExecutor.submit)
def _submit(pool: Any, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """A tape belongs to one thread, so work that could meet differentiated data is done here and now."""
    if not reaches(ACTIVE.tape, function, args, keywords):
        return plain(concurrent.futures.ThreadPoolExecutor.submit, pool, function, *args, **keywords)
    future = concurrent.futures.Future[Any]()
    try:
        future.set_result(callee(function)(*args, **keywords))
    except Exception as error:
        future.set_exception(error)
    return future


def _handing_over(native: Any) -> None:
    @handles(native)
    def hand_over(*args: Any, **keywords: Any) -> Any:
        tape = ACTIVE.tape
        if reaches(tape, args, keywords):
            reason = "differentiated data is handed to another thread or process, where it cannot be followed"
            tape.refuse(reason, "Do the work in this thread, or in a concurrent.futures.ThreadPoolExecutor.")
        return plain(native, *args, **keywords)


for _native in (threading.Thread.start, multiprocessing.process.BaseProcess.start):
    _handing_over(_native)
for _name in ("apply_async", "_map_async", "imap", "imap_unordered"):
    _handing_over(getattr(multiprocessing.pool.Pool, _name))
_handing_over(concurrent.futures.ProcessPoolExecutor.submit)

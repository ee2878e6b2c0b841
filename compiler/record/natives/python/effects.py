"""Printing, logs, files and random draws."""

import _random
import contextlib
import functools
import io
import logging
import sys
import time
import types
import warnings
from typing import Any

import numpy as np

from adjoin.compiler.library.python.draws import DRAWS
from adjoin.compiler.record.python import hooks
from adjoin.compiler.record.python.calls import callee, special, unknown
from adjoin.compiler.record.python.reach import is_inert, note_text, reaches
from adjoin.compiler.record.python.unknown import note_effect, package_of
from adjoin.compiler.record.registry import Handler, claims, handles, harmless
from adjoin.compiler.record.sites import RECORDER
from adjoin.compiler.record.snapshots import generator_restorer
from adjoin.compiler.record.state import ACTIVE, plain

_native: Any
harmless(time.time, time.perf_counter, time.monotonic, time.process_time, time.sleep)
harmless(warnings.catch_warnings, warnings.catch_warnings.__enter__, warnings.catch_warnings.__exit__)
harmless(warnings.simplefilter, warnings.filterwarnings, logging.getLogger, logging.Logger.isEnabledFor)


def _is_screen(stream: Any) -> bool:
    return any(stream is each for each in (None, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__))


@handles(print)
def _print(*values: Any, file: Any = None, **keywords: Any) -> None:
    tape = ACTIVE.tape
    texts = [callee(str)(each) for each in values]
    stream = sys.stdout if file is None else file
    if _is_screen(file):
        if not tape.is_rerun:
            print(*texts, file=file, **keywords)
        if isinstance(stream, io.StringIO) and not is_inert(tape, texts):  # the function may read it
            note_text(tape, " ".join(texts))
        return
    print(*texts, file=(line := io.StringIO()), **keywords)
    text = line.getvalue()
    hooks.method(stream, "write")(text if is_inert(tape, texts) else note_text(tape, text))
    if keywords.get("flush"):
        stream.flush()


@handles(open)
def _open(file: Any, mode: str = "r", *args: Any, **keywords: Any) -> Any:
    if set(mode) & set("wax+"):
        note_effect(ACTIVE.tape)
    return open(file, mode, *args, **keywords)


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
        for each in args:  # a handler may ask for its text, and that may keep what it computes
            if (own := special(each, "__str__") or special(each, "__repr__")) and reaches(ACTIVE.tape, each):
                with contextlib.suppress(Exception):  # the message may be one that is never shown
                    own()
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

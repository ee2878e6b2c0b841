"""Lets Ctrl-C stop compiled code, which runs without the interpreter's lock and so sees no signal by itself.

Only Python's main thread handles signals. Threads that share one of its loops stop when it tells them to.
"""

import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import callconv, cgutils

from adjoin.runtime.codegen.native import BYTES, WORD, call_apart, call_c, native

CLOCK = "_time64" if sys.platform == "win32" else "time"
THREAD = ir.IntType(8 * ctypes.sizeof(ctypes.c_ulong))
MOST_PASSES = 256  # between two looks at the clock
CALLS = 64  # of recursive functions, likewise
BRIEF = 0.1  # seconds for which the main thread may be kept from its signals
SYMBOL = "adjoin_interrupts"
# The words that compiled code shares with this module: the second of the last look for signals, the main thread, the
# thread that runs a shared loop for it, whether that loop is to stop, and the three parts of a handler's exception.
SECOND, MAIN, LAUNCHER, STOP, ERROR = range(5)
_words = (ctypes.c_uint64 * (ERROR + 3))()
_paces: dict[int, float] = {}  # by shared loop, its seconds for a unit of work when it last ran


def _start() -> None:
    _words[MAIN], _words[LAUNCHER], _words[STOP] = threading.main_thread().ident or 0, 0, 0


_start()
binding.add_symbol(SYMBOL, ctypes.addressof(_words))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start)


def run_shared(launch: Callable[[], object], loop: int, work: float) -> None:
    """Calls `launch`, which runs the shares of a loop. Unless that will be brief, the main thread only watches."""
    if threading.get_ident() != _words[MAIN]:
        launch()
        return
    start, outer = time.perf_counter(), _words[LAUNCHER]  # a signal's handler may be the caller
    try:
        if loop in _paces and _paces[loop] * work < BRIEF:
            _as_launcher(launch)
        else:
            _watch(launch)
    finally:
        _words[LAUNCHER], _words[STOP] = outer, 0
        if _words[ERROR]:
            error = _words[ERROR:]
            _words[ERROR:] = [0, 0, 0]
            ctypes.pythonapi.PyErr_Restore(*map(ctypes.c_void_p, error))  # which ctypes then raises
    _paces[loop] = (time.perf_counter() - start) / max(work, 1)


def _as_launcher(launch: Callable[[], object]) -> None:
    _words[LAUNCHER] = threading.get_ident()
    launch()


def _watch(launch: Callable[[], object]) -> None:
    with ThreadPoolExecutor(1) as pool:
        try:
            running = pool.submit(_as_launcher, launch)
        except RuntimeError:  # no thread can be started, as while the interpreter exits
            return _as_launcher(launch)
        interruption = None
        while not running.done():  # the threads use the caller's memory, so no exception may leave before they do
            try:
                wait([running], BRIEF)
            except BaseException as error:
                interruption, _words[STOP], _words[SECOND] = error, 1, 0
    if interruption is not None:
        raise interruption
    running.result()


def _word(builder: Any, position: int) -> Any:
    if (words := builder.module.globals.get(SYMBOL)) is None:
        words = ir.GlobalVariable(builder.module, ir.ArrayType(WORD, len(_words)), SYMBOL)
    return builder.gep(words, [WORD(0), WORD(position)])


def _read(builder: Any, position: int) -> Any:
    return builder.load_atomic(_word(builder, position), "monotonic", 8)


def _write(builder: Any, position: int, value: Any) -> None:
    builder.store_atomic(value, _word(builder, position), "monotonic", 8)


def _look(context: Any, builder: Any, now: Any) -> None:
    """Raises if a signal's handler does, or if this thread runs a share that is to stop."""
    thread = builder.zext(call_c(builder, "PyThread_get_thread_ident", THREAD), WORD)
    is_launcher = builder.icmp_unsigned("==", thread, _read(builder, LAUNCHER))
    with builder.if_then(builder.icmp_unsigned("!=", thread, _read(builder, MAIN))):
        is_worker = cgutils.is_null(builder, call_c(builder, "PyGILState_GetThisThreadState", BYTES))
        stops = builder.and_(cgutils.is_not_null(builder, _read(builder, STOP)), builder.or_(is_worker, is_launcher))
        with builder.if_then(stops):
            context.call_conv.return_user_exc(builder, KeyboardInterrupt, ())
        builder.ret(callconv.RETCODE_OK)
    _write(builder, SECOND, now)
    api = context.get_python_api(builder)
    lock = api.gil_ensure()
    raised = cgutils.is_not_null(builder, call_c(builder, "PyErr_CheckSignals", ir.IntType(32)))
    with builder.if_then(builder.and_(raised, is_launcher)):
        parts = (builder.bitcast(_word(builder, ERROR + k), BYTES.as_pointer()) for k in range(3))
        call_c(builder, "PyErr_Fetch", ir.VoidType(), *parts)
        api.gil_release(lock)
        _write(builder, STOP, WORD(1))
        _write(builder, SECOND, WORD(0))
        context.call_conv.return_user_exc(builder, KeyboardInterrupt, ())
    api.gil_release(lock)
    with builder.if_then(raised):
        context.call_conv.return_exc(builder)


def _read_clock(context: Any, builder: Any, passes: Any) -> Any:
    """Looks for signals in each new second. Gives how many passes of a loop may follow the next look at the clock."""
    now = call_c(builder, CLOCK, WORD, WORD.as_pointer()(None))
    is_new = builder.icmp_signed("!=", now, _read(builder, SECOND))
    with builder.if_then(is_new, likely=False):
        call_apart(context, builder, "look", functools.partial(_look, context), now)
    has_ticked = builder.icmp_signed("==", now, _read(builder, SECOND))  # only the main thread ends a second
    more = builder.add(passes, builder.zext(builder.icmp_signed("<", passes, WORD(MOST_PASSES)), WORD))
    return builder.select(builder.and_(is_new, has_ticked), WORD(0), more)


def _poll(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    """The lock is taken once a second, since another thread may make us wait for it.

    The passes between looks at the clock grow by one each time, so slow ones are watched and quick ones cost little.
    """
    left, passes = (cgutils.alloca_once(builder, WORD) for _ in range(2))  # which are zeroed on entry
    builder.store(count := builder.sub(builder.load(left), WORD(1)), left)
    with builder.if_then(builder.icmp_signed("<", count, WORD(0)), likely=False):
        builder.store(gap := builder.load(passes), left)
        builder.store(call_apart(context, builder, "clock", functools.partial(_read_clock, context), gap), passes)
    return context.get_dummy_value()


@native(lambda: types.none, _poll)
def allow_interrupt() -> None:
    """Runs the handlers of pending signals, as the interpreter does between statements."""


def _count_call(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    """Each tape has a count of its own, most likely, so that threads do not fight over a line of the cache."""
    if (counts := builder.module.globals.get("adjoin.calls")) is None:
        counts = cgutils.add_global_variable(builder.module, ir.ArrayType(WORD, 64 * 8), "adjoin.calls")
        counts.linkage, counts.initializer = "internal", counts.type.pointee(None)
    position = builder.and_(builder.lshr(args[0], WORD(3)), WORD(63 * 8))
    place = builder.gep(counts, [WORD(0), position])
    builder.store(count := builder.add(builder.load(place), WORD(1)), place)
    with builder.if_then(cgutils.is_null(builder, builder.urem(count, WORD(CALLS))), likely=False):
        call_apart(context, builder, "clock", functools.partial(_read_clock, context), WORD(0))
    return context.get_dummy_value()


@native(lambda tape: types.none, _count_call)
def allow_interrupt_in_recursion(tape: Any) -> None:
    """As `allow_interrupt`, for a function whose own variables cannot count its passes."""

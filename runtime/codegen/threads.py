"""Shares the iterations of a long loop among Numba's threads.

Compiled code puts the loop's arguments on its stack and calls `Sharing` in the interpreter. That writes a record for
each share, has the threading layer run a compiled worker on the records, and combines what they hold afterwards. The
shares depend only on the sizes and the number of threads, so results are the same from run to run.
"""

import contextlib
import contextvars
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.np.numpy_support import as_dtype

from adjoin.runtime.codegen.host import annotated_result, call_python
from adjoin.runtime.codegen.interrupts import run_shared
from adjoin.runtime.codegen.jit import lowered, routine
from adjoin.runtime.codegen.native import BYTES, WORD, ArrayFields, F, call_emitted, native
from adjoin.runtime.codegen.stalls import Stalls
from adjoin.runtime.codegen.stored import has_threads

LEAST = 1 << 18  # operations in a share that is worth a thread
COPYING = 4  # operations to clear and add up one element of a thread's own copy
COMBINE = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.logical_and,
    "or": np.logical_or,
}
START, STOP, CODE, DETAIL, COPIES = range(5)  # a record's words: two for each result follow those for the copies
WORKER = ir.FunctionType(ir.VoidType(), [BYTES.as_pointer(), WORD.as_pointer(), WORD.as_pointer(), BYTES])
FORKED = 0x40  # Linux's PF_FORKNOEXEC
_layer = threading.Lock()  # Numba's plainest threading layer ends the process if it is entered twice
_stalls = Stalls()
_alone = contextvars.ContextVar("alone", default=False)


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Share no loop: this thread may be one of Numba's."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def _may_have_threads() -> bool:
    """Whether Numba's threads, or those of GNU OpenMP for any other library, may have been started."""
    with contextlib.suppress(ValueError):
        return bool(numba.threading_layer())
    with contextlib.suppress(OSError):
        return bool(ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD))
    return False


def _give_up_inherited_threads() -> None:
    """In a forked child, GNU OpenMP ends the process or waits for threads that only the parent has."""
    if _may_have_threads():
        _layer.acquire(blocking=False)


def _is_forked() -> bool:
    try:
        return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & FORKED)
    except (OSError, IndexError, ValueError):
        return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_give_up_inherited_threads)
    if _is_forked():  # before this module was imported
        _give_up_inherited_threads()


@functools.cache
def _parallel_for() -> Callable[..., None]:
    numba.get_num_threads()  # starts the layer
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
    return prototype(binding.address_of_symbol("numba_parallel_for"))


def _run(worker: int, frame: int, records: Any, at_once: bool) -> None:
    """The worker has the signature of a ufunc's inner loop."""
    args, count, step = (
        ctypes.byref(ctypes.c_int64(x)) for x in (records.ctypes.data, len(records), records.strides[0])
    )
    parallel_for = _parallel_for()
    if at_once and _layer.acquire(blocking=False):
        try:
            parallel_for(worker, args, count, step, frame, 0, 1, len(records))
        finally:
            _layer.release()
    else:
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(worker)(args, count, step, frame)


def _at(address: int, dtype: Any, count: int) -> Any:
    return np.frombuffer((ctypes.c_char * (np.dtype(dtype).itemsize * count)).from_address(address), dtype)


class Sharing:
    """For one loop: its `reach`, the types of the arrays that are `copied`, and each result's reduction and type."""

    def __init__(self, reach: int, copied: Sequence[str], results: Sequence[tuple[str, str]]) -> None:
        self.reach, self.copied, self.results = reach, copied, results
        self.width = COPIES + len(copied) + 2 * len(results)

    def __call__(self, worker: int, frame: int, address: int, work: float, *sizes: int) -> None:
        """The record at `address` is that of the whole loop. `sizes` are those of the arrays that are copied."""
        whole, reach = _at(address, np.int64, self.width), self.reach
        start, stop = whole[:CODE].tolist()
        most = min(work // (LEAST + COPYING * sum(sizes)), (stop - start) // (reach + 1))
        count = 1 if _alone.get() else max(1, min(numba.get_num_threads(), int(most)))
        records = np.empty((count * (2 if reach and count > 1 else 1), self.width), np.int64)
        records[:] = whole
        cuts = [start + (stop - start) * k // count for k in range(count + 1)]
        shares, seams = records[:count], records[count:]
        shares[:, START], shares[:, STOP] = cuts[:-1], cuts[1:]
        if len(seams):
            shares[:, START] += reach
            seams[:, START], seams[:, STOP] = cuts[:-1], shares[:, START]
        copies = [np.zeros((count - 1, size), dtype) for size, dtype in zip(sizes, self.copied)]
        for column, copy in enumerate(copies, COPIES):
            shares[1:, column] = [row.ctypes.data for row in copy]

        def launch() -> None:
            if count > 1:
                _stalls.run(functools.partial(_run, worker, frame, shares), worker, work)
            else:
                _run(worker, frame, shares, False)
            if len(seams):
                _run(worker, frame, seams, False)

        run_shared(launch, worker, work)
        if failed := [record for record in records if record[CODE]]:
            whole[:] = min(failed, key=lambda record: record[START])
        else:
            with np.errstate(all="ignore"):
                self._combine(whole, records, copies)

    def _combine(self, whole: Any, records: Any, copies: Sequence[Any]) -> None:
        for address, copy in zip(whole[COPIES:].tolist(), copies):
            for row in copy if copy.size else ():
                np.add(target := _at(address, row.dtype, row.size), row, out=target)
        for k, (name, dtype) in enumerate(self.results):
            words = slice(first := COPIES + len(copies) + 2 * k, first + 2)
            whole[words].view(dtype)[0] = COMBINE[name].reduce(records[:, words].view(dtype)[:, 0])


def threaded(
    *,
    combine: Sequence[str] = (),
    reach: int = 0,
    copied: Sequence[int] = (),
    exact: bool = False,
    disjoint: bool = False,
) -> Callable[[F], F]:
    """As `routine`, for a function of `start` and `stop` that `spread` may call for several ranges at once.

    `combine` says how to join each of their results. Iterations up to `reach` apart may add to the same element, and
    any two to the arrays at the positions in `copied`.
    """

    def decorate(function: F) -> F:
        vars(function).update(combine=combine, reach=reach, copied=copied)
        return routine(exact=exact, disjoint=disjoint)(function)

    return decorate


def _field(builder: Any, record: Any, word: int, kind: Any = WORD) -> Any:
    return builder.bitcast(builder.gep(record, [WORD(word)]), kind.as_pointer())


def _results(function: Any) -> list[Any]:
    result = annotated_result(function)
    return [] if result is types.none else list(result) if isinstance(result, types.BaseTuple) else [result]


def _worker(context: Any, module: Any, function: Any, callee: Any, signature: Any, frame: Any) -> Any:
    """Calls the function for each of some records. `frame` is the type of the structure of its other arguments."""
    if (worker := module.globals.get(name := f"worker.{callee.name}")) is not None:
        return worker
    worker, kinds = ir.Function(module, WORKER, name), signature.args
    worker.linkage, builder = "internal", ir.IRBuilder(worker.append_basic_block())
    first, count, step = map(builder.load, worker.args[:3])
    others = builder.load(builder.bitcast(worker.args[3], frame.as_pointer()))
    with cgutils.for_range(builder, count) as loop:
        record = builder.bitcast(builder.gep(first, [builder.mul(loop.index, step)]), WORD.as_pointer())
        args = [builder.load(_field(builder, record, word)) for word in (START, STOP)]
        args += cgutils.unpack_tuple(builder, others)
        for word, position in enumerate(function.copied, COPIES):
            data = builder.load(_field(builder, record, word, ArrayFields(builder, args[position]).data.type))
            args[position] = builder.insert_value(args[position], data, ArrayFields.NAMES.index("data"))
        status, found = context.call_conv.call_function(builder, callee, signature.return_type, kinds, args)
        with builder.if_then(status.is_error):
            builder.store(builder.sext(status.code, WORD), _field(builder, record, CODE))
            builder.store(status.excinfoptr, _field(builder, record, DETAIL, status.excinfoptr.type))
        several = isinstance(signature.return_type, types.BaseTuple)
        for k, kind in enumerate(_results(function)):
            place = _field(builder, record, COPIES + len(function.copied) + 2 * k, context.get_data_type(kind))
            context.pack_value(builder, kind, builder.extract_value(found, k) if several else found, place)
    builder.ret_void()
    return worker


def _shared(context: Any, builder: Any, function: Any, signature: Any, work: Any, args: Sequence[Any]) -> Any:
    kinds, results, callee = signature.args, _results(function), lowered(context, builder, function, signature)
    arrays = [ArrayFields(builder, args[k]) for k in function.copied]
    sharing = Sharing(
        function.reach,
        [as_dtype(kinds[k].dtype).str for k in function.copied],
        [(name, as_dtype(kind).str) for name, kind in zip(function.combine, results)],
    )
    frame = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, args[2:]))
    record = cgutils.alloca_once(builder, WORD, size=sharing.width)
    for word, value in enumerate([*args[:2], WORD(0), WORD(0), *(array.data for array in arrays)]):
        builder.store(value, _field(builder, record, word, value.type))
    worker = _worker(context, builder.module, function, callee, signature, frame.type.pointee)
    numbers = [(types.int64, builder.ptrtoint(pointer, WORD)) for pointer in (worker, frame, record)]
    numbers += [(types.float64, work), *((types.int64, array.nitems) for array in arrays)]
    call_python(context, builder, lambda api: api.unserialize(api.serialize_object(sharing)), numbers)
    code = builder.trunc(builder.load(_field(builder, record, CODE)), ir.IntType(32))
    detail = builder.load(
        _field(builder, record, DETAIL, context.call_conv._get_excinfo_argument(builder.function).type.pointee)
    )
    status = context.call_conv._get_return_status(builder, code, detail)
    with builder.if_then(status.is_error, likely=False):
        context.call_conv.return_status_propagate(builder, status)
    places = (
        _field(builder, record, COPIES + len(arrays) + 2 * k, context.get_data_type(x)) for k, x in enumerate(results)
    )
    found = [context.unpack_value(builder, kind, place) for kind, place in zip(results, places)]
    if len(found) == 1:
        return found[0]
    return context.make_tuple(builder, signature.return_type, found) if found else context.get_dummy_value()


def _spread(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    function, own, (cost, *args) = signature.args[0].typing_key, signature.return_type(*signature.args[2:]), args[1:]
    callee = lowered(context, builder, function, own)
    if not has_threads():
        return call_emitted(context, builder, callee, own, args)
    real = ir.DoubleType()
    work = builder.fmul(builder.sitofp(cost, real), builder.sitofp(builder.sub(args[1], args[0]), real))
    result = cgutils.alloca_once(builder, context.get_value_type(signature.return_type))
    with builder.if_else(builder.fcmp_ordered("<", work, real(2 * LEAST)), likely=True) as (short, long):
        with short:
            builder.store(call_emitted(context, builder, callee, own, args), result)
        with long:
            builder.store(_shared(context, builder, function, own, work, args), result)
    return builder.load(result)


@native(lambda function, *rest: annotated_result(function.typing_key), _spread)
def spread(function: Callable[..., Any], cost: int, start: int, stop: int, *args: Any) -> Any:
    """Calls a `threaded` function. `cost` is roughly the number of operations in one iteration."""
    return function(start, stop, *args)

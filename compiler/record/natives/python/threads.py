"""Other threads and processes. A tape has one thread, so work on differentiated data is done there or refused."""

import concurrent.futures
import itertools
import multiprocessing.connection
import multiprocessing.pool
import multiprocessing.process
import multiprocessing.queues
import queue
import threading
from typing import Any, NoReturn

from adjoin.compiler.record.python.calls import callee, usual
from adjoin.compiler.record.python.iteration import iterate
from adjoin.compiler.record.python.reach import MOST_NEAR, may_read, reachable, reaches
from adjoin.compiler.record.registry import handles, harmless
from adjoin.compiler.record.state import ACTIVE, plain

_native: Any
harmless(queue.SimpleQueue.get, queue.SimpleQueue.get_nowait)


def _refuse() -> NoReturn:
    reason = "differentiated data is handed to another thread or process, where it cannot be followed"
    ACTIVE.tape.refuse(reason, "Do the work in this thread, or in a concurrent.futures.ThreadPoolExecutor.")


@handles(concurrent.futures.ThreadPoolExecutor.submit)
def _submit(pool: Any, function: Any, /, *args: Any, **keywords: Any) -> Any:
    if not may_read(ACTIVE.tape, function, args, keywords):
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
        if may_read(ACTIVE.tape, args, keywords):
            _refuse()
        return plain(native, *args, **keywords)


for _native in (threading.Thread.start, multiprocessing.process.BaseProcess.start):
    _handing_over(_native)
for _name in ("apply_async", "_map_async", "imap", "imap_unordered"):
    _handing_over(getattr(multiprocessing.pool.Pool, _name))
for _native in (multiprocessing.queues.Queue.put, multiprocessing.queues.SimpleQueue.put):
    _handing_over(_native)
_handing_over(multiprocessing.connection.Connection.send)
_handing_over(concurrent.futures.ProcessPoolExecutor.submit)


def _mapping(native: Any) -> None:
    @handles(native)
    def mapped(pool: Any, func: Any, iterable: Any, chunksize: Any = None) -> Any:
        items = list(iterate(iterable))
        if not isinstance(pool, multiprocessing.pool.ThreadPool) or not may_read(ACTIVE.tape, func, items):
            return usual(native)(pool, func, items, chunksize)
        return [callee(func)(*(iterate(x) if native.__name__ == "starmap" else [x])) for x in items]


_mapping(multiprocessing.pool.Pool.map)
_mapping(multiprocessing.pool.Pool.starmap)


def _is_shared(line: Any) -> bool:
    """Whether another thread knows of this queue."""
    others = (each for each in threading.enumerate() if each is not threading.current_thread())
    return any(x is line for each in others for x in itertools.islice(reachable([each, type(each).run]), MOST_NEAR))


def _putting(native: Any) -> None:
    @handles(native)
    def put(line: Any, item: Any, *args: Any, **keywords: Any) -> None:
        if threading.active_count() > 1 and reaches(ACTIVE.tape, item) and _is_shared(line):
            _refuse()
        (usual(native) if native is queue.Queue.put else native)(line, item, *args, **keywords)


for _native in (queue.Queue.put, queue.SimpleQueue.put, queue.SimpleQueue.put_nowait):
    _putting(_native)

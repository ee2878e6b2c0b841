"""The messages of differentiated code. Imported only by code that was given a communicator.

A message of real numbers starts with a key. Its tangents follow it under that key, and its cotangents come back under
the negative, on a duplicate of the communicator. So a derivative finds its message whatever the user's tags and
wildcards were, and no receive of the user's finds a derivative. No derivative's send waits, so a reverse sweep cannot
deadlock. Each `place` is the user's line.

Files that version 0.1.0 emitted ask for no duplicate and give `post` no size. Their derivatives have the highest tag of
the user's communicator, and their receives are matched when they are waited for.
"""

import collections
import contextlib
import functools
import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI

from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.interpreted import Surprise, communicators

Array = np.ndarray[Any, Any]
HEADER, MARK = struct.Struct("<7scq"), b"\x89adjoin"  # the mark, the type of the numbers, and the key
OPERATIONS = MPI.SUM, MPI.MAX, MPI.MIN, MPI.PROD, MPI.LAND, MPI.LOR, MPI.BAND, MPI.BOR
BCAST, REDUCE, GATHER, SCATTER, ALLGATHER, REDUCE_SCATTER, ALLREDUCE, ALLREDUCE_OBJECTS = range(8)


@dataclass(eq=False)
class _Receive:
    """Once it has its `message`, the source is no wildcard. The `request` is MPI's, which fills the `room`."""

    place: str
    handle: int
    source: int
    tag: int
    message: bytearray | None = None
    request: MPI.Request | None = None
    room: bytearray | None = None

    def awaits(self, handle: int, source: int, tag: int) -> bool:
        fits = self.source in (source, MPI.ANY_SOURCE) and self.tag in (tag, MPI.ANY_TAG)
        return fits and self.handle == handle and self.message is None and self.request is None


_serials = itertools.count(1)
_sending = collections.deque[MPI.Request]()  # each holds on to its buffer
_duplicating: list[MPI.Request] = []
_posted: dict[int, _Receive] = {}
_derivatives: dict[tuple[int, int, int], list[bytearray]] = {}  # that have arrived, by communicator, source and key


@contextlib.contextmanager
def sweep(*handles: int) -> Iterator[None]:
    """Leaves no message under way. After a Surprise the run goes on, in code that is compiled anew.

    Each communicator is duplicated, whatever this rank sends through it: other ranks may send real numbers.
    """
    for handle in handles:
        _duplicate(communicators[handle])
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Surprise):
            _cancel_receives()
        raise
    if _posted:
        place = next(reversed(_posted.values())).place
        _cancel_receives()
        raise AdjoinError(f"{place}: the function ends before this receive is complete.\nCall Wait on its request.")
    _finish_duplicates()
    while _sending:
        _sending.popleft().Wait()


def _cancel_receives() -> None:
    while _posted:
        if request := _posted.popitem()[1].request:
            request.Cancel()
            with contextlib.suppress(MPI.Exception):  # a message that has come may have been too long
                request.Wait()


# The communicators of derivatives. MPI may not have been initialised when this module is imported.


@functools.cache
def _own_tag() -> Any:
    return MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)


@functools.cache
def _duplicate_key() -> int:
    """A duplicate is an attribute of the user's communicator, and is freed with it."""
    return MPI.Comm.Create_keyval(delete_fn=lambda comm, key, duplicate: duplicate.Free())


def _duplicate(comm: MPI.Comm) -> None:
    """Without waiting, since the ranks may name their communicators in different orders."""
    if comm and comm.Get_attr(_duplicate_key()) is None:
        duplicate, request = comm.Idup()
        comm.Set_attr(_duplicate_key(), duplicate)
        _duplicating.append(request)


def _finish_duplicates() -> None:
    while _duplicating:
        _duplicating.pop().Wait()


def _of_derivatives(handle: int) -> Any:
    _finish_duplicates()
    comm = communicators[handle]
    return comm.Get_attr(_duplicate_key()) or comm


def _is_of_derivatives(handle: int, tag: int) -> bool:
    """Whether this tag of the user's communicator is taken."""
    return bool(tag == _own_tag() and communicators[handle].Get_attr(_duplicate_key()) is None)


# Between two ranks


def _start(comm: MPI.Comm, message: Any, dest: int, tag: int) -> None:
    _sending.append(comm.Isend(message, dest, tag))
    while _sending and _sending[0].Test():
        _sending.popleft()


def _keyed(data: Array, key: int) -> bytes:
    return HEADER.pack(MARK, data.dtype.char.encode(), key) + data.tobytes()


def send(place: str, handle: int, dest: int, tag: int, data: Array, synchronous: bool = False) -> int:
    """Gives the key."""
    key, real = next(_serials), data.dtype.kind in "fc"
    if real and _is_of_derivatives(handle, tag):
        raise AdjoinError(f"{place}: the highest tag is kept for derivatives.\nUse another.")
    message = _keyed(data, key) if real else data.copy()
    if synchronous:
        communicators[handle].Ssend(message, dest, tag)
    else:
        _start(communicators[handle], message, dest, tag)
    return key


def post(place: str, handle: int, source: int, tag: int, size: int | None = None) -> int:
    """Gives a ticket for `wait`. The `size` is that of the user's buffer, in bytes."""
    ticket = next(_serials)
    if source != MPI.PROC_NULL:
        receive = _Receive(place, int(handle), int(source), int(tag))
        if size is not None:
            receive.room = bytearray(HEADER.size + size)
            receive.request = communicators[handle].Irecv(receive.room, source, tag)
        _posted[ticket] = receive
    return ticket


def _probe(comm: MPI.Comm, source: int, tag: int) -> MPI.Status:
    comm.Probe(source, tag, status := MPI.Status())
    return status


def _fetch(comm: MPI.Comm, status: MPI.Status) -> bytearray:
    comm.Recv(message := bytearray(status.count), status.source, status.tag)
    return message


def _set_aside(handle: int, source: int) -> None:
    comm = _of_derivatives(handle)
    message = _fetch(comm, _probe(comm, source, _own_tag()))
    _derivatives.setdefault((handle, source, HEADER.unpack_from(message)[2]), []).append(message)


def _complete(receive: _Receive) -> bytearray:
    """As in MPI, a message goes to the earliest receive that it fits."""
    if receive.request is not None and receive.room is not None:
        receive.request.Wait(status := MPI.Status())
        receive.source, receive.message = status.source, receive.room[: status.count]
    handle = receive.handle
    while receive.message is None:
        status = _probe(communicators[handle], receive.source, receive.tag)
        if _is_of_derivatives(handle, status.tag) and receive.tag == MPI.ANY_TAG:
            _set_aside(handle, status.source)
        elif (first := next(x for x in _posted.values() if x.awaits(handle, status.source, status.tag))) is receive:
            receive.source, receive.message = status.source, _fetch(communicators[handle], status)
        else:
            _complete(first)
    return receive.message


def _unpack(message: bytearray, start: int, out: Array) -> int:
    count = min((len(message) - start) // out.itemsize, len(out))
    out[:count] = np.frombuffer(message, out.dtype, count, start)
    out[count:] = 0
    return count


def wait(ticket: int, out: Array) -> tuple[int, int, int]:
    """Gives the source, the key and how many numbers came. A ticket that is used up gives none."""
    if (receive := _posted.get(ticket)) is None:
        out[:] = 0
        return MPI.PROC_NULL, 0, 0
    message = _complete(receive)
    del _posted[ticket]
    keyed, real = message.startswith(MARK), out.dtype.kind in "fc"
    _, char, key = HEADER.unpack_from(message) if keyed else (b"", b"", 0)
    if real and not keyed:
        reason = f"rank {receive.source} sent this message from code that is not differentiated, or sent integers"
        raise AdjoinError(f"{receive.place}: {reason}.\nReceive it outside the function, or send it inside.")
    if keyed and char.decode() != out.dtype.char:
        reason = f"rank {receive.source} sent {np.dtype(char.decode())} to a buffer of {out.dtype}"
        raise AdjoinError(f"{receive.place}: {reason}.\nGive both sides one type.")
    if len(message) - HEADER.size * keyed > out.nbytes:
        raise MPI.Exception(MPI.ERR_TRUNCATE)
    return receive.source, key, _unpack(message, HEADER.size * keyed, out)


def receive(place: str, handle: int, source: int, tag: int, out: Array) -> tuple[int, int, int]:
    return wait(post(place, handle, source, tag), out)


def put(handle: int, dest: int, key: int, data: Array) -> None:
    """Send a derivative."""
    _start(_of_derivatives(handle), _keyed(data, key), dest, _own_tag())


def take(handle: int, source: int, key: int, out: Array) -> None:
    """Receive the next derivative that has this key."""
    if source == MPI.PROC_NULL:
        out[:] = 0
        return
    while (name := (handle, source, key)) not in _derivatives:
        _set_aside(handle, source)
    _unpack(_derivatives[name].pop(0), HEADER.size, out)
    if not _derivatives[name]:
        del _derivatives[name]


# Among all ranks


def collective(place: str, handle: int, kind: int, op: int, root: int, counts: Array, data: Array, out: Array) -> None:
    """The parts that `counts` has the sizes of lie end to end. What a rank does not receive is zero."""
    comm = communicators[handle]
    if kind == BCAST:
        out[:] = data
        comm.Bcast(out, root)
    elif kind == REDUCE:
        out[:] = 0
        comm.Reduce(data, out, OPERATIONS[op], root)
    elif kind == GATHER:
        comm.Gatherv(data, [out, counts] if comm.rank == root else None, root)
    elif kind == SCATTER:
        comm.Scatterv([data, counts] if comm.rank == root else None, out, root)
    elif kind == ALLGATHER:
        comm.Allgatherv(data, [out, counts])
    elif kind == REDUCE_SCATTER:
        comm.Reduce_scatter(data, out, counts)
    elif kind == ALLREDUCE:
        comm.Allreduce(data, out, OPERATIONS[op])
    else:
        out[:] = _like(place, np.atleast_1d(comm.allreduce(data, OPERATIONS[op])), data)


def _like(place: str, found: Any, own: Array) -> Array:
    array = np.asarray(found) if isinstance(found, (int, float, complex, np.generic, np.ndarray)) else None
    if array is None or (array.dtype, array.ndim) != (own.dtype, own.ndim):
        reason = "what this rank passes has another type than what it gets"
        raise AdjoinError(f"{place}: {reason}.\nGive it one type on all ranks, as with 0.0 in place of 0.")
    return array


def announce(place: str, handle: int, root: int, own: Array, is_number: bool, is_weak: bool, shape: Array) -> None:
    """mpi4py's own `bcast`, which is what the ranks call that do not know the type. Gives the shape."""
    value = own.item() if is_weak else own[()] if is_number else own
    shape[:] = _like(place, communicators[handle].bcast(value, root), own).shape


def leads(place: str, handles: Array, loss: Any) -> bool:
    """Whether this rank's result is the one that is differentiated. The others must have the same, or zero."""
    used = [communicators[handle] for handle in handles if communicators[handle]]
    if not used:
        return True
    widest = max(used, key=lambda comm: comm.size)
    if not all(_is_within(comm, widest) for comm in used if comm is not widest):
        reason = "no communicator of this function has all the ranks of the others, so it has no one loss"
        raise AdjoinError(f"{place}: {reason}.\nReduce the loss over a communicator that has them all.")
    first = widest.bcast(loss)
    same = abs(loss - first) <= 100 * np.finfo(loss).eps * abs(first) or loss == first or np.isnan([loss, first]).all()
    if widest.allreduce(bool(loss != 0 and not same), MPI.LOR):
        reason = "the ranks return different numbers, so it is not clear which is the loss"
        cure = "Return the result of an Allreduce, or reduce to rank 0 and return 0.0 on the others."
        raise AdjoinError(f"{place}: {reason}.\n{cure}")
    return bool(widest.rank == 0)


def _is_within(inner: MPI.Comm, outer: MPI.Comm) -> bool:
    groups = inner.group, outer.group
    rest = MPI.Group.Difference(*groups)
    size = rest.size
    for group in (*groups, rest):
        group.Free()
    return size == 0

"""mpi4py's buffers, and messages between two ranks. A method is given its communicator as a handle.

A message is a flat copy of its buffer. It is linear, so each derivative is one more message: see `runtime.mpi`.
"""

import operator
from typing import Any

import numpy as np
from mpi4py import MPI

from adjoin.compiler.library.base.core import (
    Routine,
    allocate,
    at,
    communicate,
    definite,
    has_c_order,
    indices,
    invoke,
    put,
    refuse,
)
from adjoin.compiler.library.base.registry import ATTRIBUTES, TWINS, method_of
from adjoin.compiler.library.base.standins import Model


def routine(name: str, parameters: str, returns: tuple[Any, ...] = (), call: str = "", **rules: Any) -> Routine:
    """Calls the function of `runtime.mpi` that has this name, unless `call` is another expression."""
    call = call or f"mpi.{name}({parameters})"
    lines = parameters.removeprefix("PLACE, "), "import adjoin.runtime.mpi as mpi", f"return {call}"
    return Routine(name, host=lines, returns=returns, **rules)


# Buffers


def is_real(array: Any) -> Any:
    return array.dtype.kind in "fc"


def is_in_place(spec: Any) -> Any:
    return spec is MPI.IN_PLACE or spec is None


def _is_datatype(item: Any) -> Any:
    return isinstance(item, (MPI.Datatype, str))


def _entries(spec: Any, pairs: Any) -> Any:
    """The buffer, count, displacement and datatype of any of mpi4py's forms. `pairs` may hold the middle two."""
    if not isinstance(spec, (list, tuple)):
        return spec, None, None, None
    if not 2 <= len(spec) <= 4:
        raise ValueError("message: expecting 2 to 4 items")
    if len(spec) == 4:
        return tuple(spec)
    if len(spec) == 2 and _is_datatype(spec[1]):
        return spec[0], None, None, spec[1]
    count, displacement = spec[1] if isinstance(spec[1], pairs) else (spec[1], None)
    return spec[0], count, displacement, spec[2] if len(spec) == 3 else None


def _dtype(datatype: Any) -> Any:
    if isinstance(datatype, str):
        return np.dtype(datatype)
    if not isinstance(datatype, MPI.Datatype):
        raise KeyError("cannot map this item of a buffer to an MPI datatype")
    if not datatype.is_named:
        refuse("derived datatypes are not supported", "Send a slice or a copy.")
    return np.dtype(datatype.typestr)


def parsed(spec: Any, written: bool, pairs: Any = (list, tuple)) -> Any:
    """The array of `[array, count, displacement, datatype]` and its like, the count and the displacement."""
    if (spec := definite(spec)) is MPI.IN_PLACE:
        raise ValueError("IN_PLACE cannot stand for this buffer on this rank")
    array, count, displacement, datatype = _entries(spec, pairs)
    if array is None and datatype is not None:
        array = np.empty(0, np.uint8 if datatype is MPI.BYTE else _dtype(datatype))
        datatype = None
    if isinstance(array := definite(array), np.generic):
        if written:
            raise BufferError("scalar buffer is readonly")
        array = np.full(1, array)
    if not isinstance(array, np.ndarray):
        refuse("the buffer of a message must be an array of numbers", "Use a NumPy array.")
    if not has_c_order(array):
        refuse("this buffer may not be in C order", "Make it with np.ascontiguousarray, np.empty or np.zeros.")
    if datatype is not None and _dtype(datatype) != array.dtype:
        refuse("this datatype is not the type of the buffer's numbers", "Leave it out, and send a slice or a copy.")
    return array, count, displacement


def displaced(array: Any, displacement: Any) -> Any:
    if displacement is None:
        return array
    if not 0 <= displacement <= array.size:
        raise ValueError("message: displacement out of bounds")
    return array.reshape(-1)[displacement:]


def plain(spec: Any, written: bool = False) -> Any:
    """The array from its displacement on, and how many of its numbers count."""
    array, count, displacement = parsed(spec, written)
    array = displaced(array, displacement)
    if count is None:
        return array, array.size
    if not 0 <= (count := operator.index(count)) <= array.size:
        raise ValueError("the count does not fit the buffer")
    return array, count


def _position(index: Any, shape: Any) -> Any:
    position = 0
    for i, extent in zip(index, shape):
        position = position * extent + i
    return position


def packed(array: Any, count: Any) -> Any:
    """The first numbers of an array, as a new flat one."""
    data = allocate((array.size,), array.dtype)
    for index in indices(array.shape):
        put(data, (_position(index, array.shape),), at(array, index))
    return data if count == array.size else data[:count].copy()


def unpack(data: Any, count: Any, array: Any) -> None:
    for index in indices(array.shape):
        if (position := _position(index, array.shape)) < count:
            put(array, index, at(data, (position,)))


# Derivatives


def or_zeros(derivative: Any, like: Any) -> Any:
    """The other side waits for a derivative even if it is zero."""
    return allocate(like.shape, like.dtype, True) if derivative is None else derivative


def linear(jvp: Any, vjp: Any) -> dict[str, Any]:
    def series(inputs: Any, outputs: Any) -> Any:
        return jvp(inputs[0], outputs[0], inputs[-1])

    return {"jvp": jvp, "vjp": vjp, "series": series}


def _taken(comm: Any, source: Any, key: Any, like: Any) -> Any:
    out = allocate(like.shape, like.dtype)
    communicate(TAKE, (comm, source, key), (out,))
    return out


def _send_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    """An output is the key that a message was given. A derivative has its key among its inputs."""
    comm, dest, key, data = inputs
    communicate(PUT, (comm, dest, outputs[0] if outputs else key, or_zeros(tangents[3], data)), ())
    return ()


def _send_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    comm, dest, key, data = inputs
    return None, None, None, _taken(comm, dest, -(outputs[0] if outputs else key), data)


def _receive_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    source, key = outputs[1:3] or inputs[1:]
    return (_taken(inputs[0], source, key, outputs[0]),)


def _receive_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    """Its buffer may be longer than the message, so the sender takes only what it has room for."""
    source, key = outputs[1:3] or inputs[1:]
    communicate(PUT, (inputs[0], source, -key, or_zeros(cotangents[0], outputs[0])), ())
    return (None,) * len(inputs)


SENT, RECEIVED, ARRIVAL = linear(_send_jvp, _send_vjp), linear(_receive_jvp, _receive_vjp), (np.int64,) * 3
PUT = routine("put", "comm, dest, key, data", **SENT)
TAKE = routine("take", "comm, source, key, out", **RECEIVED)
SEND = routine("send", "PLACE, comm, dest, tag, data", (np.int64,), **SENT)
SSEND = routine(
    "ssend", "PLACE, comm, dest, tag, data", (np.int64,), "mpi.send(PLACE, comm, dest, tag, data, True)", **SENT
)
RECEIVE = routine("receive", "PLACE, comm, source, tag, out", ARRIVAL, **RECEIVED)
WAIT = routine("wait", "comm, ticket, out", ARRIVAL, "mpi.wait(ticket, out)", **RECEIVED)
POST = routine("post", "PLACE, comm, source, tag, size", (np.int64,))
BARRIER = routine("barrier", "comm", (), "mpi.communicators[comm].Barrier()")
RANK = routine("rank", "comm", (np.int64,), "mpi.communicators[comm].rank")
SIZE = routine("size", "comm", (np.int64,), "mpi.communicators[comm].size")
SHIFT = routine("shift", "comm, axis, step", (np.int64,) * 2, "mpi.communicators[comm].Shift(axis, step)")


# Methods


@method_of(MPI.Intracomm, "Get_rank")
def rank(comm: Any) -> Any:
    return int(invoke(RANK, (comm,), ())[0])


@method_of(MPI.Intracomm, "Get_size")
def size(comm: Any) -> Any:
    return int(invoke(SIZE, (comm,), ())[0])


ATTRIBUTES.update({(MPI.Intracomm, "rank"): rank, (MPI.Intracomm, "size"): size})


@method_of(MPI.Intracomm, "Shift")
def Shift(comm: Any, direction: Any, disp: Any) -> Any:
    source, dest = invoke(SHIFT, (comm, direction, disp), ())
    return int(source), int(dest)


@method_of(MPI.Intracomm, "Barrier", "barrier")
def Barrier(comm: Any) -> None:
    communicate(BARRIER, (comm,), ())


def _no_status(status: Any) -> None:
    if status is not None:
        refuse("the status of a message is not supported", "Send what it would tell as integers.")


def _arrive(how: Routine, inputs: Any, array: Any, room: Any) -> None:
    out = allocate((room,), array.dtype)
    unpack(out, min(communicate(how, inputs, (out,))[2], room), array)


class Request(Model):
    """A send is complete at once, and has ticket 0. It keeps its buffer so that a list can hold both kinds."""

    def __init__(self, comm: Any, ticket: Any, array: Any, room: Any) -> None:
        self._comm, self._ticket, self._array, self._room = comm, ticket, array, room

    def _real_class(self) -> Any:
        return MPI.Request

    def Wait(self, status: Any = None) -> bool:
        _no_status(status)
        if self._ticket != 0:
            _arrive(WAIT, (self._comm, self._ticket), self._array, self._room)
        return True

    @staticmethod
    def Waitall(requests: Any, statuses: Any = None) -> bool:
        _no_status(statuses)
        for request in requests:
            request.Wait()
        return True

    def wait(self, status: Any = None) -> None:
        self.Wait(status)

    @staticmethod
    def waitall(requests: Any, statuses: Any = None) -> Any:
        Request.Waitall(requests, statuses)
        return [None for _ in requests]


TWINS[id(MPI.Request)] = Request


def _for_rank(buf: Any, other: Any, written: bool = False) -> Any:
    """No buffer is needed for PROC_NULL."""
    if buf is not None:
        return plain(buf, written)
    if other != MPI.PROC_NULL:
        raise TypeError("message: expecting buffer or list/tuple")
    return np.empty(0, np.int64), 0


@method_of(MPI.Intracomm, "Isend")
def Isend(comm: Any, buf: Any, dest: Any, tag: Any = 0) -> Any:
    array, count = _for_rank(buf, dest)
    communicate(SEND, (comm, dest, tag, packed(array, count)), ())
    return Request(comm, 0, array, count)


@method_of(MPI.Intracomm, "Send")
def Send(comm: Any, buf: Any, dest: Any, tag: Any = 0) -> None:
    if dest != MPI.PROC_NULL:
        Isend(comm, buf, dest, tag)


@method_of(MPI.Intracomm, "Ssend")
def Ssend(comm: Any, buf: Any, dest: Any, tag: Any = 0) -> None:
    if dest != MPI.PROC_NULL:
        communicate(SSEND, (comm, dest, tag, packed(*_for_rank(buf, dest))), ())


@method_of(MPI.Intracomm, "Irecv")
def Irecv(comm: Any, buf: Any, source: Any = MPI.ANY_SOURCE, tag: Any = MPI.ANY_TAG) -> Any:
    array, room = _for_rank(buf, source, True)
    (ticket,) = communicate(POST, (comm, source, tag, room * array.itemsize), ())
    return Request(comm, int(ticket), array, room)


@method_of(MPI.Intracomm, "Recv")
def Recv(comm: Any, buf: Any, source: Any = MPI.ANY_SOURCE, tag: Any = MPI.ANY_TAG, status: Any = None) -> None:
    _no_status(status)
    if source != MPI.PROC_NULL:
        _arrive(RECEIVE, (comm, source, tag), *_for_rank(buf, source, True))


@method_of(MPI.Intracomm, "Sendrecv")
def Sendrecv(
    comm: Any,
    sendbuf: Any,
    dest: Any,
    sendtag: Any = 0,
    recvbuf: Any = None,
    source: Any = MPI.ANY_SOURCE,
    recvtag: Any = MPI.ANY_TAG,
    status: Any = None,
) -> None:
    Send(comm, sendbuf, dest, sendtag)
    Recv(comm, recvbuf, source, recvtag, status)


@method_of(MPI.Intracomm, "Sendrecv_replace")
def Sendrecv_replace(
    comm: Any,
    buf: Any,
    dest: Any,
    sendtag: Any = 0,
    source: Any = MPI.ANY_SOURCE,
    recvtag: Any = MPI.ANY_TAG,
    status: Any = None,
) -> None:
    Sendrecv(comm, buf, dest, sendtag, buf, source, recvtag, status)

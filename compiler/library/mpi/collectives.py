"""mpi4py's collective calls. The transpose of each is another: a broadcast's is a sum, and a gather's a scatter."""

from typing import Any

import numpy as np
from mpi4py import MPI

from adjoin.compiler.library.base.core import (
    allocate,
    at,
    communicate,
    definite,
    elementwise,
    form_of,
    interpreted_method,
    primitive,
    put,
    refuse,
)
from adjoin.compiler.library.base.matrices import constant
from adjoin.compiler.library.base.registry import method_of
from adjoin.compiler.library.mpi.messages import (
    displaced,
    is_in_place,
    is_real,
    linear,
    or_zeros,
    packed,
    parsed,
    plain,
    rank,
    routine,
    size,
    unpack,
)
from adjoin.runtime.mpi import (
    ALLGATHER,
    ALLREDUCE,
    ALLREDUCE_OBJECTS,
    BCAST,
    GATHER,
    OPERATIONS,
    REDUCE,
    REDUCE_SCATTER,
    SCATTER,
)
from adjoin.runtime.structures import stop_gradient

TRANSPOSES = REDUCE, BCAST, SCATTER, GATHER, REDUCE_SCATTER, ALLGATHER, ALLREDUCE, ALLREDUCE  # by kind


def _exchanged(comm: Any, kind: Any, root: Any, data: Any, length: Any, counts: Any = None, op: Any = 0) -> Any:
    """Only a sum has rules."""
    out, counts = allocate((length,), data.dtype), allocate((0,), np.int64) if counts is None else counts
    communicate(OTHER if op else LINEAR, (comm, kind, op, root, counts, data), (out,))
    return out


def _jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    comm, kind, _, root, counts, data = inputs
    return (_exchanged(comm, kind, root, or_zeros(tangents[5], data), len(outputs[0]), counts),)


def _vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    comm, kind, _, root, counts, data = inputs
    return *[None] * 5, _exchanged(comm, TRANSPOSES[kind], root, or_zeros(cotangents[0], outputs[0]), len(data), counts)


PARAMETERS = "PLACE, comm, kind, op, root, counts, data, out"
LINEAR, OTHER = routine("collective", PARAMETERS, **linear(_jvp, _vjp)), routine("collective", PARAMETERS)
ANNOUNCE = routine("announce", "PLACE, comm, root, own, is_number, is_weak, shape")
LEADS = routine("leads", "PLACE, handles, loss", (bool,))


def one_loss(loss: Any, handles: Any) -> Any:
    """A number that all ranks return counts once: only the first rank's has a derivative."""
    (leads,) = communicate(LEADS, (np.array(handles), stop_gradient(loss)), ())
    return loss if leads else stop_gradient(loss)


@method_of(MPI.Intracomm, "Bcast")
def Bcast(comm: Any, buf: Any, root: Any = 0) -> None:
    array, count = plain(buf)
    data = _exchanged(comm, BCAST, root, packed(array, count), count)
    if rank(comm) != root:
        unpack(data, count, plain(buf, True)[0])


# Reductions


def _reduced(comm: Any, kind: Any, root: Any, data: Any, op: Any) -> Any:
    codes, length = [k for k, each in enumerate(OPERATIONS) if each is op], len(data)
    if not codes or is_real(data) and codes[0] > 2:
        refuse("this reduction is not supported", "Use MPI.SUM, MPI.MAX or MPI.MIN, or gather the numbers.")
    if op is MPI.SUM or not is_real(data):
        return _exchanged(comm, kind, root, data, length, op=codes[0])
    # The ranks that tie for an extreme share its derivative.
    best = _exchanged(comm, max(kind, ALLREDUCE), root, constant(data), length, op=codes[0])
    wins = constant(data) == constant(best)
    ties = _exchanged(comm, ALLREDUCE, root, wins.astype(np.int64), length).astype(data.dtype)
    mean = _exchanged(comm, ALLREDUCE, root, np.where(wins, data / ties, 0), length)
    return elementwise(lambda value, surrogate: primitive("graft", value, surrogate), best, mean)


def _deliver(data: Any, recvbuf: Any) -> None:
    array, count = plain(recvbuf, True)
    if count != len(data) or array.dtype != data.dtype:
        raise ValueError("the buffers to send and to receive differ in size or type")
    unpack(data, count, array)


def _term(sendbuf: Any, recvbuf: Any) -> Any:
    return packed(*plain(recvbuf)) if is_in_place(sendbuf) else packed(*plain(sendbuf))


@method_of(MPI.Intracomm, "Allreduce")
def Allreduce(comm: Any, sendbuf: Any, recvbuf: Any, op: Any = MPI.SUM) -> None:
    _deliver(_reduced(comm, ALLREDUCE, 0, _term(sendbuf, recvbuf), op), recvbuf)


@method_of(MPI.Intracomm, "Reduce")
def Reduce(comm: Any, sendbuf: Any, recvbuf: Any, op: Any = MPI.SUM, root: Any = 0) -> None:
    total = _reduced(comm, REDUCE, root, _term(sendbuf, recvbuf), op)
    if rank(comm) == root:
        _deliver(total, recvbuf)


# Gathering and scattering


def _each(given: Any, r: Any, step: Any) -> Any:
    """Rank r's entry of a sequence, or of a single number that stands for one."""
    given = definite(given)
    return given * step if isinstance(given, (int, np.integer)) else given[r]


def _shares(comm: Any, spec: Any, varying: bool, written: bool) -> Any:
    """The array; the length and the start of each rank's part; their total length; whether they lie end to end."""
    array, lengths, offsets = parsed(spec, written, tuple if varying else (list, tuple))
    if not varying:
        array, offsets = displaced(array, offsets), None
    ranks = size(comm)
    if lengths is None and not varying and array.size % ranks:
        raise ValueError("the size of the buffer is not a multiple of the number of ranks")
    counts, starts, total = np.empty(ranks, np.int64), np.empty(ranks, np.int64), 0
    for r in range(ranks):
        counts[r] = array.size // ranks + (r < array.size % ranks) if lengths is None else _each(lengths, r, 1)
        starts[r] = total if offsets is None else _each(offsets, r, r)
        if min(counts[r], starts[r]) < 0 or starts[r] + counts[r] > array.size:
            raise ValueError("the counts do not fit the buffer")
        total += int(counts[r])
    return array, counts, starts, total, offsets is None


def _copy(source: Any, start: Any, count: Any, target: Any, to: Any) -> None:
    for k in range(count):
        put(target, (to + k,), at(source, (start + k,)))


def _gather(comm: Any, kind: Any, sendbuf: Any, recvbuf: Any, root: Any, varying: bool) -> None:
    me = rank(comm)
    if kind == GATHER and me != root:
        _exchanged(comm, kind, root, packed(*plain(sendbuf)), 0)
        return
    array, counts, starts, total, adjacent = _shares(comm, recvbuf, varying, True)
    if is_in_place(sendbuf):
        _copy(packed(array, array.size), starts[me], counts[me], own := np.empty(counts[me], array.dtype), 0)
    elif len(own := packed(*plain(sendbuf))) != counts[me] or own.dtype != array.dtype:
        raise ValueError("what this rank sends differs in size or type from its part of the buffer")
    data = _exchanged(comm, kind, root, own, max(total, 0), counts)
    if adjacent:
        unpack(data, total, array)
        return
    flat, done = packed(array, array.size), 0
    for start, count in zip(starts, counts):
        _copy(data, done, count, flat, start)
        done += int(count)
    unpack(flat, len(flat), array)


def _scatter(comm: Any, sendbuf: Any, recvbuf: Any, root: Any, varying: bool) -> None:
    if rank(comm) != root:
        array, count = plain(recvbuf, True)
        unpack(_exchanged(comm, SCATTER, root, allocate((0,), array.dtype), count), count, array)
        return
    array, counts, starts, total, _ = _shares(comm, sendbuf, varying, False)
    flat, data, done = packed(array, array.size), np.empty(total, array.dtype), 0
    for start, count in zip(starts, counts):
        _copy(flat, start, count, data, done)
        done += int(count)
    own = _exchanged(comm, SCATTER, root, data, max(counts[root], 0), counts)
    if not is_in_place(recvbuf):
        _deliver(own, recvbuf)


def _register(suffix: str, varying: bool) -> None:
    @method_of(MPI.Intracomm, f"Gather{suffix}")
    def Gather(comm: Any, sendbuf: Any, recvbuf: Any, root: Any = 0) -> None:
        _gather(comm, GATHER, sendbuf, recvbuf, root, varying)

    @method_of(MPI.Intracomm, f"Allgather{suffix}")
    def Allgather(comm: Any, sendbuf: Any, recvbuf: Any) -> None:
        _gather(comm, ALLGATHER, sendbuf, recvbuf, 0, varying)

    @method_of(MPI.Intracomm, f"Scatter{suffix}")
    def Scatter(comm: Any, sendbuf: Any, recvbuf: Any, root: Any = 0) -> None:
        _scatter(comm, sendbuf, recvbuf, root, varying)


_register("", False)
_register("v", True)


# Python's objects, where they are numbers or arrays


def _rebuilt(data: Any, shape: Any, is_number: bool, is_weak: bool) -> Any:
    return data[0].item() if is_weak else data[0] if is_number else data.reshape(shape)


@method_of(MPI.Intracomm, "allreduce")
def allreduce(comm: Any, sendobj: Any, op: Any = MPI.SUM) -> Any:
    if (form := form_of(sendobj)) is None or not any([op is each for each in OPERATIONS]):
        return interpreted_method(comm, "allreduce", sendobj, op)
    dtype, _, is_number, is_weak = form
    if op is MPI.LAND or op is MPI.LOR:
        dtype = np.dtype(bool)
    elif is_weak and dtype.kind == "b" and op is MPI.SUM:
        dtype = np.dtype(np.int64)
    own = np.asarray(definite(sendobj), dtype)
    return _rebuilt(_reduced(comm, ALLREDUCE_OBJECTS, 0, packed(*plain(own)), op), own.shape, is_number, is_weak)


@method_of(MPI.Intracomm, "reduce")
def reduce(comm: Any, sendobj: Any, op: Any = MPI.SUM, root: Any = 0) -> Any:
    total = allreduce(comm, sendobj, op)
    return total if rank(comm) == root else None


@method_of(MPI.Intracomm, "bcast")
def bcast(comm: Any, obj: Any, root: Any = 0) -> Any:
    """First as mpi4py does it, for the ranks that pass None. Numbers then go again, with their derivatives."""
    if (form := form_of(obj)) is None:
        obj = interpreted_method(comm, "bcast", obj, root)
        if (form := form_of(obj)) is None:
            return obj
        own = stop_gradient(np.asarray(obj)).copy()
    else:
        dtype, ndim, is_number, is_weak = form
        given, shape = np.zeros((0,) * ndim, dtype), np.empty(ndim, np.int64)
        if rank(comm) == root:
            given = np.array(definite(obj))
        communicate(ANNOUNCE, (comm, root, stop_gradient(given), is_number, is_weak), (shape,))
        own = given if rank(comm) == root else np.zeros(tuple([shape[k] for k in range(ndim)]), dtype)
    return _rebuilt(_exchanged(comm, BCAST, root, packed(*plain(own)), own.size), own.shape, form[2], form[3])

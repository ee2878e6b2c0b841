"""Run by test_mpi.py under mpiexec. Each parallel function has a serial twin, which sees all ranks' rows at once."""

import contextlib
import sys
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import TestCase, mock

import numpy as np
from mpi4py import MPI

from adjoin import AdjoinError, BatchDuplicated, Duplicated, Forward, Reverse, autodiff, differentiate, grad, shadow

comm = MPI.COMM_WORLD
RANK, SIZE = comm.rank, comm.size
X, V = np.random.default_rng(0).uniform(0.2, 1.0, (2, SIZE, 4))


def close(found, expected, tolerance=1e-12):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def slope(serial, x, v):
    """By a complex step, which is exact to rounding."""
    return serial(x + 1e-30j * v).imag / 1e-30


def gradient(serial, x):
    return np.reshape([slope(serial, x, unit.reshape(x.shape)) for unit in np.eye(x.size)], x.shape)


def compare(parallel, serial, *more, modes="grad jvp"):
    f, args = differentiate(parallel, backend="python"), (X[RANK], *more)
    if "grad" in modes:
        value, found = f.value_and_grad(*args)
        close(value, serial(X))
        close(found, gradient(serial, X)[RANK])
    if "jvp" in modes:
        close(f.jvp(args, V[RANK]), (serial(X), slope(serial, X, V)))
    if "hvp" in modes or "taylor" in modes:
        curvature = (gradient(serial, X + 1e-5 * V) - gradient(serial, X - 1e-5 * V)) / 2e-5
    if "hvp" in modes:
        close(f.hvp(args, V[RANK]), curvature[RANK], 1e-7)
    if "taylor" in modes:
        close(f.taylor(args, V[RANK], 2), (serial(X), slope(serial, X, V), np.sum(curvature * V)), 1e-7)


def refused(words, line, call, *args):
    try:
        call(*args)
    except AdjoinError as error:
        with open(__file__) as file:
            number = int(str(error).split(":")[1])
            assert words in str(error) and line in file.readlines()[number - 1], error
    else:
        raise AssertionError(f"{line} was not refused")


# Halos


def diffuse(x, line, steps):
    left, right = line.Shift(0, 1)
    u = np.zeros(len(x) + 2)
    u[1:-1] = x
    for _ in range(steps):
        line.Sendrecv(u[-2:-1], right, recvbuf=u[:1], source=left)
        requests = [line.Irecv([u[-1:], MPI.DOUBLE], source=right), line.Isend([u[1:], 1, MPI.DOUBLE], dest=left)]
        MPI.Request.Waitall(requests)
        u[1:-1] += 0.2 * np.sin(u[2:] - 2 * u[1:-1] + u[:-2])
    return line.allreduce(np.sum(u[1:-1] ** 3))


def diffuse_serially(x, steps=3):
    u = np.pad(x.ravel(), 1)
    for _ in range(steps):
        u[1:-1] += 0.2 * np.sin(u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum(u**3)


def check_halos():
    compare(diffuse, diffuse_serially, comm.Create_cart([SIZE]), 3, modes="grad jvp hvp taylor")


def check_checkpoints_in_compiled_code():
    """The whole tape takes 480 kB."""
    x, v = np.tile(X, 500), np.tile(V, 500)
    found = grad(diffuse, memory="300kB", backend="cpu")(x[RANK], comm.Create_cart([SIZE]), 30)
    close(comm.allreduce(found @ v[RANK]), slope(lambda x: diffuse_serially(x, 30), x, v))


def check_no_restart_when_memory_runs_out():
    with mock.patch("psutil.virtual_memory", lambda: SimpleNamespace(available=0)):
        f = differentiate(diffuse, backend="python")
        with TestCase().assertRaisesRegex(AdjoinError, "the tape does not fit"):
            f.value_and_grad(np.ones(10**4), comm.Create_cart([SIZE]), 10**6)


# Matching


def wildcards(x):
    """Rank 0 uses none of its own data, and the others none of their results."""
    rank, total = comm.Get_rank(), 0.0
    if rank > 0:
        comm.Send(x**2, 0, tag=3)
        comm.Isend(x[:2], 0, tag=5).Wait()
        comm.Send(np.ones(4), 0, tag=5)
        comm.Send(np.array([rank]), 0, tag=7)
    else:
        for source in range(1, comm.Get_size()):
            a, b, c, number = np.empty(4), np.full(4, 2.0), np.empty(4), np.zeros(1, np.int64)
            requests = []
            for _ in range(len(x) // 4):
                requests.append(comm.Irecv(a, source))
            comm.Recv(b, source, tag=5)
            comm.Recv(c, source)
            comm.Recv(number, source)
            MPI.Request.Waitall(requests)
            MPI.Request.Waitall(requests)
            total += number[0] * np.sum(a * b * c)
    ring = x.reshape(2, 2).copy()
    comm.Sendrecv_replace(ring, (rank + 1) % comm.size, sendtag=9, recvtag=9)
    return comm.bcast(total + ring[1, 0])


def check_wildcards():
    def serial(x):
        return sum(r * (np.sum(x[r, :2] ** 3) + 2 * np.sum(x[r, 2:] ** 2)) for r in range(1, SIZE)) + x[-1, 2]

    compare(wildcards, serial)


def synchronous(x):
    """Each Ssend needs the other rank's receive to be posted, and the object must not be taken for the halo."""
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    halo, count = np.zeros(2), np.zeros(1, np.int64)
    first, second = comm.Irecv(halo, before), comm.Irecv(count, before)
    comm.Ssend(x[:2] ** 2, after, comm.Get_attr(MPI.TAG_UB))
    comm.Ssend(np.array([3]), after)
    factor = comm.sendrecv(len(x), after, source=before)
    second.Wait()
    first.Wait()
    return comm.allreduce(halo @ x[2:] * count[0] * factor)


def check_a_receive_is_posted_at_once():
    compare(synchronous, lambda x: 12 * np.sum(np.roll(x, 1, 0)[:, :2] ** 2 * x[:, 2:]))


def passed_on(x, ring):
    found = np.empty(4)
    ring.Sendrecv(x, (ring.rank + 1) % ring.size, 0, found, (ring.rank - 1) % ring.size, 0)
    return found * x


def check_a_wildcard_of_the_users_gets_no_derivative():
    for _ in range(2):  # MPI gives the second communicator the number of the first
        ring = comm.Dup()
        _, pullback = differentiate(passed_on, backend="python").vjp(X[RANK], ring)
        ring.Barrier()
        waiting = ring.irecv()
        close(pullback(V[RANK]), (V * np.roll(X, 1, 0) + np.roll(V * X, -1, 0))[RANK])
        ring.send("own", RANK)
        assert waiting.wait() == "own"
        ring.Free()


# Buffers


def buffer_forms(x):
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    total, table, parts = np.zeros(1), np.ones((2, 4)), np.ones(1 + 2 * comm.size)
    comm.Allreduce(x @ x, total)
    comm.Allreduce(None, [total, None, MPI.DOUBLE])
    comm.Sendrecv([x, (2, 1), MPI.DOUBLE], after, 0, [table, [None, 5]], before)
    request = comm.Irecv((table, 1, 2, None), before)
    comm.Send([x, (None, 3), "d"], after)
    request.Wait()
    comm.Send(None, MPI.PROC_NULL)
    comm.Irecv(None, MPI.PROC_NULL).Wait()
    comm.Sendrecv([None, 0, MPI.BYTE], after, 0, [None, MPI.BYTE], before)
    comm.Allgather([x, 2, None], [parts, (2, 1), MPI.DOUBLE])
    comm.Bcast(np.float64(2.0) * x[0] if SIZE == 1 else total)
    return comm.allreduce(total[0] * (table.ravel() @ np.arange(8.0)) * (parts @ np.arange(len(parts))) * x[0])


def check_forms_of_buffer():
    def serial(x):
        before = np.roll(x, 1, 0)
        table = 15 + 2 * before[:, 3] + 5 * before[:, 1] + 6 * before[:, 2]
        return SIZE * np.sum(x * x) * (x[:, :2].ravel() @ np.arange(1, 1 + 2 * SIZE)) * (table @ x[:, 0])

    close(buffer_forms(X[RANK]), serial(X))
    compare(buffer_forms, serial, modes="grad")
    with TestCase().assertRaises(BufferError):
        grad(lambda x: comm.Allreduce(x[0], x[1]) or x[1], backend="python")(X[RANK])


# Collectives


def collectives(x, root):
    rank, size = comm.rank, comm.size
    y = np.sin(x)
    comm.Bcast([y, "d"], root=root)
    table = np.empty((size, 4)) if rank == root else None
    comm.Gather(x * y, table, root)
    if rank == root:
        table = np.cumsum(table, axis=0) ** 2
        comm.Scatter(table, MPI.IN_PLACE, root)
        y[:] = table[root]
    else:
        comm.Scatter(None, y, root)
    comm.Barrier()
    total = np.zeros(4)
    comm.Reduce(y * x, total, root=root)
    total += y
    comm.Allreduce(MPI.IN_PLACE, total)
    largest, everyone = np.empty(4), np.empty(size * 4)
    comm.Allreduce(x * total, largest, op=MPI.MAX)
    comm.Allgather(x * largest, everyone)
    return everyone @ np.arange(len(everyone)) * comm.allreduce(1) + comm.allreduce(x[0], MPI.MIN)


def check_collectives():
    def serial(x):
        y = np.cumsum(x * np.sin(x[-1]), axis=0) ** 2
        largest = np.max(x * np.sum(y * x + y, axis=0), axis=0)
        return (x * largest).ravel() @ np.arange(x.size) * SIZE + x[:, 0].min()

    compare(collectives, serial, SIZE - 1, modes="grad")


def uneven(x):
    world = MPI.COMM_WORLD
    counts = 1 + np.arange(world.size) % 3
    own, whole = x[: counts[world.rank]].copy(), np.ones(4 * world.size)
    world.Gatherv(own, [whole, counts, 4 * np.arange(world.size), MPI.DOUBLE])
    world.Scatterv([np.cumsum(whole), counts], own)
    whole[4 * world.rank : 4 * world.rank + len(own)] = own**2
    world.Allgatherv(MPI.IN_PLACE, [whole, (counts, 4 * np.arange(world.size))])
    return world.bcast(np.sum(whole**2) if world.rank == 0 else None)


def check_uneven_parts():
    def serial(x):
        used = (np.arange(4) < 1 + np.arange(SIZE)[:, None] % 3).ravel()
        whole = np.where(used, x.ravel(), 1)
        whole[used] = np.cumsum(whole)[: used.sum()] ** 2
        return np.sum(whole**2)

    compare(uneven, serial, modes="grad")


# What a gradient means


def fitted(theta, data, root):
    """Every rank has the parameters, and only the root the loss."""
    misfit = comm.reduce(np.sum((theta * data - 1) ** 2), root=root)
    return misfit + theta @ theta if comm.rank == root else 0.0


def check_a_loss_on_the_root_and_replicated_parameters():
    f = differentiate(fitted, backend="python")
    close(comm.allreduce(f.grad(V[0], X[RANK], 0)), gradient(lambda t: np.sum((t * X - 1) ** 2) + t @ t, V[0]))
    if SIZE > 1:
        refused("different numbers", "return misfit", f.grad, V[0], X[RANK], 1)


def broadcast(x, theta):
    return comm.allreduce(np.sum(np.sin(x * comm.bcast(theta))))


def check_parameters_that_only_the_root_has():
    found = grad(broadcast, wrt=("x", "theta")[: 1 + (RANK == 0)], backend="python")(X[RANK], None if RANK else V[0])
    close(found[0], (V[0] * np.cos(X * V[0]))[RANK])
    if RANK == 0:
        close(found[1], np.sum(X * np.cos(X * V[0]), axis=0))


@dataclass
class Part:
    values: np.ndarray
    comm: MPI.Comm

    def rotated(self):
        found = np.empty_like(self.values)
        self.comm.Sendrecv(self.values**2, (self.comm.rank + 1) % self.comm.size, recvbuf=found)
        return found

    def norm(self):
        return self.comm.allreduce(np.sum(self.rotated()))


def check_results_in_parts_and_communicators_in_fields():
    pair = comm.Split(RANK // 2, RANK)
    part, following = Part(X[RANK].astype(np.float32), pair), RANK // 2 * 2 + (pair.rank + 1) % pair.size
    _, pullback = differentiate(Part.rotated, "self", backend="python").vjp(part)
    for scale in (1, 2):
        found = pullback(scale * V[RANK])
        assert found.comm is None and found.values.dtype == np.float32
        close(found.values, 2 * scale * X[RANK] * V[following], 1e-6)
    autodiff(Reverse, Part.norm, Duplicated(part, found := shadow(part)), backend="python")
    close(found.values, 2 * X[RANK], 1e-6)


# The interpreter


def surprising(x):
    y, z = np.empty(4), np.empty(4)
    request = comm.Irecv(y, (comm.rank - 1) % comm.size)
    comm.Send(x**2, (comm.rank + 1) % comm.size)
    comm.Allreduce(x, z)
    if comm.rank == 0:
        z *= float(np.base_repr(len(x) - 1, 2))
    request.Wait()
    return comm.allreduce(np.sum(x * y * z)) * comm.scan(0 if comm.rank else 2)


def check_a_rank_that_compiles_again_repeats_no_message():
    scales = np.where(np.arange(SIZE) == 0, 11, 1)[:, None]
    compare(surprising, lambda x: 2 * np.sum(scales * x * np.roll(x, 1, 0) ** 2 * x.sum(0)), modes="grad")


# Refusals


def pickled(x):
    if comm.rank == 0:
        comm.send(x, 1)
        return 0.0
    return np.sum(comm.recv(source=0))


def scanned(x):
    comm.Scan(x, np.empty(4))
    return x[0]


def duplicated(x):
    comm.Dup().Bcast(x)
    return x[0]


def multiplied(x):
    return comm.allreduce(x[0], MPI.PROD)


def transposed(x):
    comm.Bcast(x.reshape(2, 2).T)
    return x[0]


def as_bytes(x):
    comm.Bcast([x, MPI.BYTE])
    return x[0]


def with_status(x, status):
    comm.Recv(x, status=status)
    return x[0]


def started(x, request):
    request.Start()
    return x[0]


def summed(x):
    return comm.allreduce(x @ x)


def nested(x):
    return np.sum(grad(summed)(x))


def forgotten(x):
    comm.Irecv(x, 0)
    return np.sin(x)


def from_outside(x):
    comm.Recv(x, comm.rank)
    return np.sin(x)


def check_refusals():
    x, python = X[RANK], {"backend": "python"}
    for function, words, line, *more in [
        (pickled, "differentiated data", "comm.send(x"),
        (scanned, "differentiated data", "comm.Scan("),
        (duplicated, "differentiated data", ".Bcast("),
        (multiplied, "reduction", "MPI.PROD"),
        (transposed, "C order", ".T)"),
        (as_bytes, "datatype", "MPI.BYTE"),
        (with_status, "status", "comm.Recv(", MPI.Status()),
        (started, "memory", "request.Start()", persistent := comm.Recv_init(x, 0)),
        (nested, "inner derivative", "comm.allreduce("),
    ]:
        refused(words, line, grad(function, **python), x, *more)
    refused("Hessians", "comm.allreduce(", differentiate(summed, **python).hessian, x)
    refused("batches", "comm.allreduce(", lambda: autodiff(Forward, summed, BatchDuplicated(x, (+x, -x)), **python))
    refused("before this receive", "comm.Irecv(", differentiate(forgotten, **python).vjp, x)
    request = comm.Isend(x, RANK)
    refused("not differentiated", "comm.Recv(", differentiate(from_outside, **python).vjp, x)
    request.Wait()
    persistent.Free()


def shipped(x):
    eval("comm.send(x, 1)")
    return 1


def ships(x):
    return x[0] * shipped(x)


def check_a_function_that_is_not_compiled_may_send_what_it_is_given():
    refused("by their names", "eval(", grad(ships, backend="python"), X[RANK])


def skips_zeros(x):
    total = 0.0
    for each in x:
        if each != 0:
            total += np.sin(each)
    return comm.allreduce(total)


def upwind(x):
    return comm.allreduce(np.sum(np.where(x > 0, x * x, 0.0) + np.abs(x) + x))


def check_a_shortcut_is_refused_and_a_kink_is_not():
    close(grad(skips_zeros, backend="python")(X[RANK]), np.cos(X[RANK]))
    refused("cannot run again", "each != 0", grad(skips_zeros, backend="python"), np.zeros(2))
    close(grad(upwind, backend="python")(np.zeros(2)), [1, 1])


def with_idle_ranks(x):
    y = x.copy()
    if RANK == 0 and SIZE > 1:
        comm.Send(2 * x, 1)
    if RANK == 1:
        comm.Recv(y, 0)
    comm.Barrier()
    return y


def check_a_rank_that_sends_no_real_numbers():
    found = differentiate(with_idle_ranks, backend="python").vjp(X[RANK])[1](V[RANK])
    close(found, {0: V[0] + 2 * V[1:2].sum(0), 1: np.zeros(4)}.get(RANK, V[RANK]))


def check_finite_differences_need_one_rank():
    with TestCase().assertRaisesRegex(AdjoinError, "one rank") if SIZE > 1 else contextlib.nullcontext():
        differentiate(summed, backend="python").check(X[RANK])


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[f"check_{name}"]()
        if RANK == 0:
            print(name, flush=True)

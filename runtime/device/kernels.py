"""Defining and launching kernels."""

from collections.abc import Callable, Sequence
from typing import Any

from adjoin.runtime.device.machine import current, queue
from adjoin.runtime.device.simulator import Extents
from adjoin.runtime.device.toolkit import cuda
from adjoin.runtime.errors import AdjoinError

MOST_THREADS = 1024


def kernel(function: Callable[..., None]) -> Any:
    """It has no signature, so it is compiled at its first launch, and importing it needs no GPU."""
    return cuda.jit(function)


def _extents(size: int | Sequence[int]) -> Extents:
    if not isinstance(size, (tuple, list)):
        return int(size), 1, 1  # type: ignore[arg-type]
    x, y, z = *map(int, size), *[1] * (3 - len(size))
    return x, y, z


def launch(kernel: Any, blocks: int | Sequence[int], threads: int | Sequence[int], *args: Any, shared: int = 0) -> None:
    """Queue a kernel on CuPy's current stream. `shared` is each block's dynamic shared memory, in bytes."""
    if type(blocks) is type(threads) is int and blocks > 0 and 0 < threads <= MOST_THREADS:  # as nearly all are
        return queue(current().run, kernel, (blocks, 1, 1), (threads, 1, 1), int(shared), args)
    outer, inner = _extents(blocks), _extents(threads)
    if min(outer) < 0 or min(inner) < 1 or inner[0] * inner[1] * inner[2] > MOST_THREADS:
        raise AdjoinError(f"cannot launch {blocks} blocks of {threads} threads: a block has 1 to {MOST_THREADS}")
    if 0 not in outer:
        queue(current().run, kernel, outer, inner, int(shared), args)


def blocks_for(n: int) -> tuple[int, int]:
    """The blocks and threads for a kernel whose blocks stride over `n` pieces of work."""
    machine = current()
    return max(1, min(int(n), machine.blocks)), machine.threads


def grid(n: int) -> tuple[int, int]:
    """The blocks and threads for a grid-stride loop of `n` iterations."""
    machine = current()
    needed = -(-int(n) // machine.threads)
    return 1 if needed < 1 else needed if needed < machine.blocks else machine.blocks, machine.threads

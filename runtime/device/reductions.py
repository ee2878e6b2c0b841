"""Reductions over the threads of a block, and then over the blocks. They need no atomics, so sums are repeatable."""

import importlib
import operator
from collections.abc import Callable
from typing import Any

from adjoin.runtime.device.kernels import kernel, launch
from adjoin.runtime.device.machine import current
from adjoin.runtime.device.maths import maximum, minimum
from adjoin.runtime.device.simulator import Running
from adjoin.runtime.device.toolkit import SIMULATED, cuda

Combine = Callable[[Any, Any], Any]
WIDTH = 256  # larger blocks fold into this many cells, which leaves most of the shared memory to the kernel


def _tree(cuda: Any, combine: Combine, dtype: Any) -> Callable[[Any], Any]:
    def reduce(value: Any) -> Any:
        me, n = cuda.threadIdx.x, cuda.blockDim.x
        if n == 1:
            return value
        cells = cuda.shared.array(WIDTH, dtype)
        for start in range(0, n, WIDTH):
            if start <= me < start + WIDTH:
                cells[me - start] = combine(cells[me - start], value) if start else value
            cuda.syncthreads()
        n = min(n, WIDTH)
        while n > 1:
            half = (n + 1) >> 1
            if me + half < n:
                cells[me] = combine(cells[me], cells[me + half])
            cuda.syncthreads()
            n = half
        result = cells[0]
        cuda.syncthreads()  # the next call writes the cells again
        return result

    return reduce


def _vote(cuda: Any, combine: Combine, dtype: Any) -> Callable[[Any], Any]:
    """One barrier will do for booleans. It passes over a thread that a check has ended, so no loop waits for that."""
    if combine is operator.or_:
        return lambda value: cuda.syncthreads_or(1 if value else 0) != 0
    return lambda value: cuda.syncthreads_or(0 if value else 1) == 0


def _block(name: str, combine: Combine) -> Callable[[Any], Any]:
    """Every thread of a one-dimensional block calls it, and every one gets the result."""
    way = _vote if name in ("and", "or") else _tree
    function = way(Running(), combine, object)
    function.__name__ = function.__qualname__ = f"block_{name}"
    if not SIMULATED:
        overload = importlib.import_module("numba.cuda.extending").overload
        overload(function, strict=False)(lambda value: way(cuda, combine, cuda.types.unliteral(value)))
    return function


def _total(combine: Combine, block: Callable[[Any], Any]) -> Any:
    @kernel
    def total(partials: Any, out: Any) -> None:
        me, step = cuda.threadIdx.x, cuda.blockDim.x
        own = partials[me]
        for i in range(me + step, partials.shape[0], step):
            own = combine(own, partials[i])
        own = block(own)
        if me == 0:
            out[0] = own

    return total


COMBINE: dict[str, Combine] = {
    "add": operator.add,
    "mul": operator.mul,
    "max": maximum,
    "min": minimum,
    "and": operator.and_,
    "or": operator.or_,
}
_BLOCKS = {name: _block(name, combine) for name, combine in COMBINE.items()}
_TOTALS = {name: _total(combine, _BLOCKS[name]) for name, combine in COMBINE.items()}
block_add, block_mul, block_max, block_min, block_and, block_or = _BLOCKS.values()


def total(op: str, partials: Any, out: Any) -> None:
    """Combine one or more partial results into `out[0]`. No thread is without one, so no identity is needed."""
    launch(_TOTALS[op], 1, min(partials.shape[0], current().threads), partials, out)

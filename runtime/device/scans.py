"""Inclusive scans along the last axis of arrays in C order.

Each thread combines one chunk of a line. Those results are scanned in the same way, and each thread then goes through
its chunk again, from the result of all before it.
"""

import math
from typing import Any

from adjoin.runtime.device.kernels import grid, kernel, launch
from adjoin.runtime.device.maths import chain
from adjoin.runtime.device.memory import empty, reshape
from adjoin.runtime.device.reductions import COMBINE, Combine
from adjoin.runtime.device.toolkit import cuda

CHUNK = 32


def _kernels(combine: Combine) -> tuple[Any, Any]:
    @kernel
    def combine_chunks(terms: Any, totals: Any) -> None:
        for i in range(cuda.grid(1), totals.size, cuda.gridsize(1)):
            line, chunk = divmod(i, totals.shape[1])
            total = terms[line, chunk * CHUNK]
            for k in range(chunk * CHUNK + 1, (chunk + 1) * CHUNK):
                total = combine(total, terms[line, k])
            totals[line, chunk] = total

    @kernel
    def scan_chunks(terms: Any, totals: Any, out: Any) -> None:
        chunks = totals.shape[1] + 1
        for i in range(cuda.grid(1), len(out) * chunks, cuda.gridsize(1)):
            line, chunk = divmod(i, chunks)
            total = terms[line, chunk * CHUNK]
            if chunk > 0:
                total = combine(totals[line, chunk - 1], total)
            out[line, chunk * CHUNK] = total
            for k in range(chunk * CHUNK + 1, min((chunk + 1) * CHUNK, out.shape[1])):
                out[line, k] = total = combine(total, terms[line, k])

    return combine_chunks, scan_chunks


_KERNELS = {name: _kernels(COMBINE[name]) for name in ("add", "mul", "max", "min")}


@kernel
def _compose_chunks(terms: Any, factors: Any, totals: Any, products: Any) -> None:
    for i in range(cuda.grid(1), totals.size, cuda.gridsize(1)):
        line, chunk = divmod(i, totals.shape[1])
        total, product = terms[line, chunk * CHUNK], factors[line, chunk * CHUNK]
        for k in range(chunk * CHUNK + 1, (chunk + 1) * CHUNK):
            total, product = chain(factors[line, k], total) + terms[line, k], chain(factors[line, k], product)
        totals[line, chunk], products[line, chunk] = total, product


@kernel
def _solve_chunks(terms: Any, factors: Any, totals: Any, out: Any) -> None:
    chunks = totals.shape[1] + 1
    for i in range(cuda.grid(1), len(out) * chunks, cuda.gridsize(1)):
        line, chunk = divmod(i, chunks)
        total = terms[line, chunk * CHUNK]
        if chunk > 0:
            total += chain(factors[line, chunk * CHUNK], totals[line, chunk - 1])
        out[line, chunk * CHUNK] = total
        for k in range(chunk * CHUNK + 1, min((chunk + 1) * CHUNK, out.shape[1])):
            out[line, k] = total = chain(factors[line, k], total) + terms[line, k]


def _lines(array: Any) -> Any:
    return reshape(array, (math.prod(array.shape[:-1]), array.shape[-1]))


def _for_chunks(lines: Any) -> Any:
    """An element for each chunk but the last."""
    return empty((len(lines), (lines.shape[1] - 1) // CHUNK), lines.dtype)


def scan(op: str, terms: Any, out: Any) -> None:
    """`op` is "add", "mul", "max" or "min". A line has at least one element, and `out` may be `terms`."""
    (combine_chunks, scan_chunks), terms = _KERNELS[op], _lines(terms)
    totals = _for_chunks(terms)
    if totals.size:
        launch(combine_chunks, *grid(totals.size), terms, totals)
        scan(op, totals, totals)
    launch(scan_chunks, *grid(totals.size + len(totals)), terms, totals, _lines(out))


def linear_scan(terms: Any, factors: Any, out: Any) -> None:
    """As `scan`, for `out[k] = chain(factors[k], out[k - 1]) + terms[k]`."""
    terms, factors = _lines(terms), _lines(factors)
    totals = _for_chunks(terms)
    if totals.size:
        products = _for_chunks(terms)
        launch(_compose_chunks, *grid(totals.size), terms, factors, totals, products)
        linear_scan(totals, products, totals)
    launch(_solve_chunks, *grid(totals.size + len(totals)), terms, factors, totals, _lines(out))

"""LU factors and solves by cuBLAS, which takes a whole stack at once, or by cuSOLVER. The layouts are `lapack`'s.

`cupyx.scipy.linalg` takes one matrix at a time, and waits for the device after each. These call the libraries as it and
`cupy.cublas.batched_gesv` do. Each array is in C order, with one axis for the stack.
"""

from typing import Any

import numpy as np

from adjoin.runtime.device.machine import current

PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


def _is_batched(lu: Any) -> bool:
    """By CuPy's own rule, a few matrices of over 256 rows are quicker one by one."""
    count, n, _ = lu.shape
    return bool(count * 65536 >= n * n)


def _addresses(stack: Any) -> Any:
    start = stack.data.ptr
    return current().xp.arange(start, start + stack.nbytes, stack.nbytes // len(stack), dtype=np.uintp)


def factor(lu: Any) -> Any:
    """In place. `lu[m]` is the transpose of a matrix. Gives the pivots, which count from 1."""
    xp, prefix, (count, n, _) = current().xp, PREFIXES[lu.dtype.char], lu.shape
    pivots, info = xp.empty((count, n), np.int32), xp.empty((count,), np.int32)
    if _is_batched(lu):
        getrf, matrices = getattr(xp.cuda.cublas, f"{prefix}getrfBatched"), _addresses(lu)
        getrf(xp.cuda.Device().cublas_handle, n, matrices.data.ptr, n, pivots.data.ptr, info.data.ptr, count)
    else:
        getrf, handle = getattr(xp.cuda.cusolver, f"{prefix}getrf"), xp.cuda.Device().cusolver_handle
        size = getattr(xp.cuda.cusolver, f"{prefix}getrf_bufferSize")(handle, n, n, lu.data.ptr, n)
        workspace = xp.empty((size,), lu.dtype)
        for m in range(count):
            getrf(handle, n, n, lu[m].data.ptr, n, workspace.data.ptr, pivots[m].data.ptr, info[m].data.ptr)
    # Unlike LAPACK, they may divide by a pivot that is zero. A determinant must still come out as zero.
    lu[...] = xp.where((info > 0)[:, None, None] & ~xp.isfinite(lu), 0, lu)
    return pivots


def solve(lu: Any, pivots: Any, x: Any, transposed: bool) -> None:
    """Each row of `x[m]` is a right-hand side, and becomes its solution."""
    xp, prefix, (count, rows, n) = current().xp, PREFIXES[lu.dtype.char], x.shape
    operation = xp.cuda.cublas.CUBLAS_OP_T if transposed else xp.cuda.cublas.CUBLAS_OP_N
    # `info` tells only of arguments that are not allowed. cuBLAS writes it on the host, and cuSOLVER on the device.
    if _is_batched(lu):
        getrs, handle = getattr(xp.cuda.cublas, f"{prefix}getrsBatched"), xp.cuda.Device().cublas_handle
        matrices, sides, info = _addresses(lu), _addresses(x), np.zeros(1, np.int32)
        getrs(
            handle,
            operation,
            n,
            rows,
            matrices.data.ptr,
            n,
            pivots.data.ptr,
            sides.data.ptr,
            n,
            info.ctypes.data,
            count,
        )
    else:
        getrs, handle = getattr(xp.cuda.cusolver, f"{prefix}getrs"), xp.cuda.Device().cusolver_handle
        info = xp.empty((1,), np.int32)
        for m in range(count):
            getrs(handle, operation, n, rows, lu[m].data.ptr, n, pivots[m].data.ptr, x[m].data.ptr, n, info.data.ptr)

"""LU factors and solves for a stack of small matrices, with a thread for each. The layouts are `lapack`'s."""

from typing import Any

from adjoin.runtime.device.kernels import kernel
from adjoin.runtime.device.maths import absolute, divide
from adjoin.runtime.device.toolkit import cuda

LARGEST, LARGEST_ALONE = 32, 8  # rows of a matrix in a stack, and of a single one


@kernel
def factor(lu: Any, pivots: Any) -> None:
    """In place, with partial pivoting. `lu[m]` is the transpose of a matrix, and `pivots` count from 1."""
    n = lu.shape[1]
    for m in range(cuda.grid(1), lu.shape[0], cuda.gridsize(1)):
        for k in range(n):
            best, largest = k, absolute(lu[m, k, k].real) + absolute(lu[m, k, k].imag)
            for i in range(k + 1, n):
                size = absolute(lu[m, k, i].real) + absolute(lu[m, k, i].imag)
                if size > largest:
                    best, largest = i, size
            pivots[m, k] = best + 1
            if largest == 0:
                continue
            for j in range(n):
                lu[m, j, k], lu[m, j, best] = lu[m, j, best], lu[m, j, k]
            for i in range(k + 1, n):
                lu[m, k, i] = divide(lu[m, k, i], lu[m, k, k])
                for j in range(k + 1, n):
                    lu[m, j, i] -= lu[m, k, i] * lu[m, j, k]


@kernel
def solve(lu: Any, pivots: Any, x: Any) -> None:
    """Each row of `x[m]` is a right-hand side, and becomes its solution."""
    _, rows, n = x.shape
    for task in range(cuda.grid(1), x.shape[0] * rows, cuda.gridsize(1)):
        m, r = task // rows, task % rows
        for i in range(n):
            other = pivots[m, i] - 1
            x[m, r, i], x[m, r, other] = x[m, r, other], x[m, r, i]
        for i in range(n):
            for j in range(i):
                x[m, r, i] -= lu[m, j, i] * x[m, r, j]
        for i in range(n - 1, -1, -1):
            for j in range(i + 1, n):
                x[m, r, i] -= lu[m, j, i] * x[m, r, j]
            x[m, r, i] = divide(x[m, r, i], lu[m, i, i])


@kernel
def solve_transposed(lu: Any, pivots: Any, x: Any) -> None:
    """As `solve`, for the transposes of the matrices that were factored."""
    _, rows, n = x.shape
    for task in range(cuda.grid(1), x.shape[0] * rows, cuda.gridsize(1)):
        m, r = task // rows, task % rows
        for i in range(n):
            for j in range(i):
                x[m, r, i] -= lu[m, i, j] * x[m, r, j]
            x[m, r, i] = divide(x[m, r, i], lu[m, i, i])
        for i in range(n - 1, -1, -1):
            for j in range(i + 1, n):
                x[m, r, i] -= lu[m, i, j] * x[m, r, j]
        for i in range(n - 1, -1, -1):
            other = pivots[m, i] - 1
            x[m, r, i], x[m, r, other] = x[m, r, other], x[m, r, i]

"""What emitted modules import. These names are public: files that users have kept rely on them.

Nothing here imports the compiler or LibCST.
"""

from adjoin.runtime import entry, interpreted, jacobians, progress, schedules, singular, special, sweeps
from adjoin.runtime.arrays import clear, copy_to, empty, nothing, reshape, view, zeros
from adjoin.runtime.blas import chain_matmul, matmul
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.host import host
from adjoin.runtime.interrupts import allow_interrupt, allow_interrupt_in_recursion
from adjoin.runtime.jit import compiled, routine
from adjoin.runtime.lapack import geev, geqrf, gesdd, getrf, getrs, potrf, syevd, tie, trsm
from adjoin.runtime.loops import independent, lanes
from adjoin.runtime.mathlib import (
    cbrt,
    chain,
    cos,
    digamma,
    erf,
    erfc,
    exp,
    expit,
    gamma,
    join,
    larger,
    left_shift,
    lgamma,
    log,
    maximum,
    minimum,
    right_shift,
    sech2,
    sin,
    smaller,
    tanh,
    truncate,
    whole,
    wrap,
    zeta,
)
from adjoin.runtime.tape import box, mark, pop, push, release, reserve, reserve_zeros, rewind, unbox
from adjoin.runtime.threads import spread, threaded

__all__ = [
    "entry",
    "interpreted",
    "jacobians",
    "progress",
    "schedules",
    "singular",
    "special",
    "sweeps",
    *(name for name, value in vars().items() if not name.startswith("_") and callable(value)),
]

"""What emitted modules import. These names are public: files that users have kept rely on them.

Nothing here imports the compiler or LibCST.
"""

from adjoin.runtime import entry, interpreted, jacobians, progress, schedules, singular, special, sweeps
from adjoin.runtime.codegen.arrays import clear, copy_to, empty, nothing, reshape, view, zeros
from adjoin.runtime.codegen.host import host
from adjoin.runtime.codegen.interrupts import allow_interrupt, allow_interrupt_in_recursion
from adjoin.runtime.codegen.jit import routine
from adjoin.runtime.codegen.loops import assume, independent, lanes, unrolled
from adjoin.runtime.codegen.threads import spread, threaded
from adjoin.runtime.codegen.tiles import tile_window
from adjoin.runtime.codegen.units import compiled, subroutine
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.maths.blas import chain_matmul, chain_triangular_matmul, matmul, triangular_matmul
from adjoin.runtime.maths.lapack import gees, geev, geqrf, gesdd, getrf, getrs, potrf, syevd, tie, trsm, trsyl
from adjoin.runtime.maths.mathlib import (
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
from adjoin.runtime.njit.jittable import Direct, jittable
from adjoin.runtime.ordering.masks import true_places
from adjoin.runtime.ordering.search import search_places
from adjoin.runtime.ordering.sort import sort_order
from adjoin.runtime.sparsity import patterns
from adjoin.runtime.tape import box, mark, pop, push, release, reserve, reserve_zeros, rewind, unbox

__all__ = [
    "entry",
    "interpreted",
    "jacobians",
    "patterns",
    "progress",
    "schedules",
    "singular",
    "special",
    "sweeps",
    *(name for name, value in vars().items() if not name.startswith("_") and callable(value)),
]

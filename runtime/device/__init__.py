"""What emitted CUDA modules import. These names are public: files that users have kept rely on them.

Importing this needs numba-cuda or Numba's simulator. A GPU is looked for only when something runs.
"""

# First, since it says what to install where the other imports would fail.
from adjoin.runtime.device.toolkit import SIMULATED, cuda

# isort: split
from adjoin.runtime import interpreted, jacobians, progress, schedules, singular, sweeps
from adjoin.runtime.device import entry
from adjoin.runtime.device.atomics import add_complex
from adjoin.runtime.device.fourier import fft, ifft, irfft, rfft
from adjoin.runtime.device.graphs import replayed
from adjoin.runtime.device.kernels import blocks_for, grid, kernel, launch
from adjoin.runtime.device.linalg import geev, geqrf, gesdd, getrf, getrs, matmul, potrf, syevd, trsm
from adjoin.runtime.device.logs import apply_extremes, apply_in_order
from adjoin.runtime.device.maths import *  # noqa: F403
from adjoin.runtime.device.memory import clear, copy_to, empty, nothing, reserve, reserve_zeros, reshape, view, zeros
from adjoin.runtime.device.reductions import block_add, block_and, block_max, block_min, block_mul, block_or, total
from adjoin.runtime.device.scans import linear_scan, scan
from adjoin.runtime.device.transfer import cell, fetch, to_device, to_host
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.maths.lapack import tie
from adjoin.runtime.tape import box, mark, pop, push, release, rewind, unbox

lanes = range

if not SIMULATED:
    from adjoin.runtime.device import lowering

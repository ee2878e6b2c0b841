"""Launches a kernel that Numba compiled through CuPy's driver.

Numba's own launch exports each array through DLPack, which is slow and fails on negative strides. Here the arguments
are written straight into the kernel's parameters, as Numba lays those out.
"""

import ctypes
import struct
import threading
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

# An argument's dtype, and for an array its rank and whether it is in C order.
Kind = type | tuple[np.dtype[Any], int, bool]
SLOT = 8  # bytes, which hold any parameter
CODES = {"b1": "?", "i1": "b", "i2": "h", "i4": "i", "i8": "q", "u1": "B", "u2": "H", "u4": "I", "u8": "Q"}
CODES |= {"f2": "e", "f4": "f", "f8": "d", "c8": "ff", "c16": "dd"}
REAL = {bool, int, float, *(np.dtype(code).type for code in "?bhilqBHILQefd")}
COMPLEX = {complex, np.complex64, np.complex128}
UNBOUNDED = 256  # so many threads fit in a multiprocessor with the most registers that one can have

_compiling = threading.Lock()


def flattened(args: Sequence[Any]) -> tuple[tuple[Kind, ...], list[Any]]:
    """The kind of each argument, and the numbers that stand for them all."""
    kinds: list[Kind] = []
    numbers: list[Any] = []
    for arg in args:
        if (cls := type(arg)) in REAL:
            kinds.append(cls)
            numbers.append(arg)
        elif cls in COMPLEX:
            kinds.append(cls)
            numbers += (arg.real, arg.imag)
        else:
            kinds.append((arg.dtype, arg.ndim, arg._c_contiguous))  # `flags` makes an object each time
            numbers += (arg.size, arg.itemsize, arg.data.ptr)
            numbers += arg.shape
            numbers += arg.strides
    return tuple(kinds), numbers


def _format(kind: Kind) -> str:
    if isinstance(kind, tuple):
        return f"{2 * SLOT}xqqQ{2 * kind[1]}q"  # a kernel does not use the array's owner or its parent
    dtype: np.dtype[Any] = np.dtype(kind)
    return "".join(f"{code}{SLOT - struct.calcsize('=' + code)}x" for code in CODES[dtype.str[1:]])


class Parameters:
    """The memory from which the driver copies a launch's parameters. `address` is that of a pointer to each."""

    def __init__(self, kinds: Sequence[Kind]) -> None:
        self.layout = struct.Struct("=" + "".join(map(_format, kinds)))
        self.slots = ctypes.create_string_buffer(self.layout.size)
        start = ctypes.addressof(self.slots)
        self._pointers = (ctypes.c_void_p * (self.layout.size // SLOT))(*range(start, start + self.layout.size, SLOT))
        self.address = ctypes.addressof(self._pointers)


def _numba_type(kind: Kind) -> Any:
    if isinstance(kind, tuple):
        dtype, rank, is_contiguous = kind
        return numba.types.Array(numba.from_dtype(dtype), rank, "C" if is_contiguous else "A")
    return numba.from_dtype(np.dtype(kind))


def compiled(kernel: Any, kinds: Sequence[Kind], threads: int) -> Any:
    """The kernel's function on the current GPU, with so few registers that a block of `threads` can be launched."""
    with _compiling:
        if threads > (kernel.targetoptions.get("launch_bounds") or UNBOUNDED):
            kernel.targetoptions["launch_bounds"] = 1 << (threads - 1).bit_length()
            kernel.overloads.clear()
        return kernel.compile(tuple(map(_numba_type, kinds))).library.get_cufunc()

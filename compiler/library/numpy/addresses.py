"""The strides and flags of arrays that NumPy has contiguous."""

from typing import Any

from adjoin.compiler.library.base.core import dtype_of, intrinsic, refuse
from adjoin.compiler.library.base.registry import attribute
from adjoin.compiler.library.base.standins import Model


@intrinsic
def order_of(array: Any) -> Any:
    """ "C" or "F". Refuses an array that may have gaps."""


@attribute("strides")
def strides(array: Any) -> Any:
    backward = order_of(array) == "C"
    found, step = [], dtype_of(array).itemsize
    for extent in array.shape[::-1] if backward else array.shape:
        found.append(step)
        step = step * extent
    return tuple(found[::-1] if backward else found)


class Flags(Model):
    def __init__(self, array: Any) -> None:
        order = order_of(array)
        either = array.size == 0 or sum([1 if extent > 1 else 0 for extent in array.shape]) < 2
        self.c_contiguous = self.contiguous = order == "C" or either
        self.f_contiguous = self.fortran = order == "F" or either
        self.forc = True

    def __getitem__(self, name: Any) -> Any:
        if name in ("C_CONTIGUOUS", "CONTIGUOUS", "C"):
            return self.c_contiguous
        if name in ("F_CONTIGUOUS", "FORTRAN", "F"):
            return self.f_contiguous
        refuse("of an array's flags, only those for contiguity are known")


@attribute("flags")
def flags(array: Any) -> Any:
    return Flags(array)

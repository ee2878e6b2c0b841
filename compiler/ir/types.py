"""The types of IR values: scalars, and references to arrays."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


@dataclass(frozen=True, eq=False)
class Type:
    """Interned, so types are compared by identity. A scalar has no rank; `contiguous` promises C order."""

    dtype: np.dtype[Any]
    rank: int | None
    contiguous: bool

    @functools.cached_property
    def is_array(self) -> bool:
        return self.rank is not None

    @functools.cached_property
    def inexact(self) -> bool:
        """Whether values of this type can carry a derivative."""
        return self.dtype.kind in "fc"

    @functools.cached_property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @functools.cached_property
    def is_sized(self) -> bool:
        """Whether it is an integer other than int64, which indices and affine forms are made of."""
        return self.is_integer and self.dtype != np.int64

    @functools.cached_property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @functools.cached_property
    def element(self) -> "Type":
        return scalar_type(self.dtype)

    @property
    def dense(self) -> "Type":
        return self if self.rank is None else array_type(self.dtype, self.rank)

    @property
    def real(self) -> "Type":
        return scalar_type(self.dtype.type(0).real.dtype)

    @property
    def double(self) -> "Type":
        """The same inexact type, in double precision."""
        return _intern(np.promote_types(self.dtype, np.float64), self.rank, self.contiguous)

    def accepts(self, other: "Type") -> bool:
        return (self.dtype, self.rank) == (other.dtype, other.rank) and self.contiguous <= other.contiguous

    def __repr__(self) -> str:
        if self.rank is None:
            return self.dtype.name
        return f"{self.dtype.name}[{self.rank}{'' if self.contiguous else ', strided'}]"


_intern = functools.cache(Type)


@functools.cache
def scalar_type(dtype: DTypeLike) -> Type:
    return _intern(np.dtype(dtype), None, False)


def array_type(dtype: DTypeLike, rank: int, contiguous: bool = True) -> Type:
    return _intern(np.dtype(dtype), rank, contiguous)


def supported(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or dtype.char in "fdFD"


BOOL, INT = scalar_type(np.bool_), scalar_type(np.int64)
UNSIGNED = scalar_type(np.uint64)
FLOAT = scalar_type(np.float64)
COMPLEX = scalar_type(np.complex128)

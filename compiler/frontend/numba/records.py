"""The meaning of the operations that the library of structured arrays is written in."""

from typing import Any

import numpy as np

from adjoin.compiler.frontend.python import text
from adjoin.compiler.frontend.state import structured
from adjoin.compiler.frontend.state.natives import native
from adjoin.compiler.frontend.state.numba_frames import in_numba
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array
from adjoin.compiler.library.numba import records


@native(records.position_of)
def _position_of(t: Tracer, dtype: np.dtype[Any], name: Any) -> int:
    names, name = dtype.names or (), text.constant(t, name)
    return names.index(name) if name in names else t.fail(ValueError, f"no field of name {name}")


@native(records.with_fields)
def _with_fields(t: Tracer, dtype: np.dtype[Any], names: Any) -> Any:
    with t.folding():
        return dtype[list(t.static(names))]


@native(records.with_gaps)
def _with_gaps(t: Tracer, column: Array) -> Array:
    return Array(column.ir, "c" if column.order in "Cc" else "?")


native(records.in_numba)(in_numba)
native(records.unsupported)(structured.unsupported)

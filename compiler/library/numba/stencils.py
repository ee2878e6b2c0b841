"""The loops of `@numba.stencil`."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import build, refuse


def apply(element: Any, first: Any, others: Any, reach: Any, cval: Any, out: Any) -> Any:
    """`element(index)` wherever all of the offsets in `reach` stay inside `first`. `cval` is None if not given."""
    for other in others:
        _require_room(other, first)
    starts = tuple([max(-low, 0) for low, _ in reach])
    shape = tuple([max(n - max(reach[k][1], 0) - starts[k], 0) for k, n in enumerate(first.shape)])

    def shifted(index: Any) -> Any:
        return tuple([start + i for start, i in zip(starts, index)])

    if out is None:
        interior = build(shape, lambda index: element(shifted(index)))
        result = np.full(first.shape, 0 if cval is None else cval, interior.dtype)
        result[tuple([slice(start, start + n) for start, n in zip(starts, shape)])] = interior
        return result
    if out.ndim != first.ndim:
        refuse("out must have as many axes as the stencil's first argument")
    if cval is not None:
        out[...] = cval
    # In order, since `out` may be one of the inputs.
    for index in np.ndindex(shape):
        out[shifted(index)] = element(shifted(index))
    return out


def _require_room(other: Any, first: Any) -> None:
    if other.ndim != first.ndim:
        raise ValueError("a stencil's arrays differ in their number of axes")
    for own, needed in zip(other.shape, first.shape):
        if own < needed:
            raise ValueError("one of a stencil's arrays is smaller than the first")

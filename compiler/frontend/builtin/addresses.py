"""What NumPy tells of an array's place in memory: overlap, strides, flags and base."""

import functools
from typing import Any

import numpy as np

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.arrays import exposure, layout
from adjoin.compiler.frontend.python import python_calls
from adjoin.compiler.frontend.state.natives import Native, native
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array, is_number
from adjoin.compiler.library.base.registry import ATTRIBUTES
from adjoin.compiler.library.numpy import addresses


def _shares(function: Any, t: Tracer, a: Any, b: Any, /, max_work: Any = None) -> Any:
    a, b = t.definite(a), t.definite(b)
    if is_number(a) or is_number(b):
        return False
    if isinstance(a, Array) and isinstance(b, Array) and exposure.are_apart(t, a, b):
        return False
    return python_calls.call(t, function, [a, b], {} if max_work is None else {"max_work": max_work})


for _function in (np.shares_memory, np.may_share_memory):
    native(_function)(functools.partial(_shares, _function))


@native(addresses.order_of)
def _order_of(t: Tracer, array: Any) -> str:
    if is_number(array) or layout.is_c_ordered(t, array):
        return "C"
    if array.order == "F":
        return "F"
    raise Unsupported("how this array lies in memory is not known", "Use np.ascontiguousarray in either case.")


def _base(t: Tracer, array: Any) -> None:
    raise Unsupported("which array owns this one's memory is not known", "Use np.shares_memory, or make a copy.")


ATTRIBUTES[np.ndarray, "base"] = Native(_base)

"""Calls from compiled code back into the interpreter: printing, raising, and libraries that Numba lacks."""

import ctypes
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.np.numpy_support import as_dtype

from adjoin.runtime.codegen.contents import LINKED
from adjoin.runtime.codegen.linking import kept, linked
from adjoin.runtime.codegen.native import F, array_words, native


def call_python(
    context: Any, builder: Any, callee: Callable[[Any], Any], args: Sequence[tuple[Any, Any]], result: Any = types.none
) -> Any:
    """Call the object that `callee` makes with (type, scalar) pairs. Its exception leaves the compiled function."""
    api = context.get_python_api(builder)
    lock = api.gil_ensure()
    function = callee(api)
    objects = [api.from_native_value(kind, value) for kind, value in args]
    answer = api.call_function_objargs(function, objects)
    for reference in (function, *objects):
        api.decref(reference)
    with builder.if_then(cgutils.is_null(builder, answer), likely=False):
        api.gil_release(lock)
        context.call_conv.return_exc(builder)
    value = api.to_native_value(result, answer).value
    api.decref(answer)
    api.gil_release(lock)
    return value


class _Caller:
    """Rebuilds arguments from their bare numbers, and calls a host function."""

    def __init__(self, function: Callable[..., Any], kinds: Sequence[tuple[str, int | None]]) -> None:
        self.function = function
        self.kinds = [(dtype, np.dtype(dtype).type if dtype else None, rank) for dtype, rank in kinds]

    def __call__(self, *numbers: Any) -> Any:
        at, args = 0, []
        for dtype, scalar, rank in self.kinds:
            if rank is None:
                args.append(scalar(numbers[at]) if scalar else ctypes.cast(numbers[at], ctypes.py_object).value)
                at += 1
            else:
                middle, end = at + 1 + rank, at + 1 + 2 * rank
                args.append(_array_at(numbers[at], dtype, numbers[at + 1 : middle], numbers[middle:end]))
                at = end
        return self.function(*args)


def _caller_address(function: Callable[..., Any], kinds: Sequence[tuple[str, int | None]]) -> int:
    return id(kept(_Caller(function, kinds)))


def _array_at(address: int, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {"version": 3, "data": (address, False), "typestr": dtype, "shape": shape, "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def annotated_result(function: Callable[..., Any]) -> Any:
    """The Numba type that a function's return annotation names."""
    annotation = function.__annotations__.get("return")
    if annotation is None:
        return types.none
    return annotation if isinstance(annotation, types.Type) else types.BaseTuple.from_types(annotation.__args__)


def host(function: F) -> F:
    """Leave this function to the interpreter. It returns scalars, as annotated, and must not keep its arrays."""
    setattr(function, LINKED, "host")

    def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        kinds, numbers = list[tuple[str, int | None]](), []
        for kind, value in zip(signature.args, args):
            if isinstance(kind, types.Array):
                numbers += [(types.int64, word) for word in array_words(context, builder, kind, value)]
                kinds.append((as_dtype(kind.dtype).str, kind.ndim))
            elif hasattr(kind, "object_at"):  # the tape
                numbers.append((types.int64, kind.object_at(builder, value)))
                kinds.append(("", None))
            else:
                numbers.append((kind, value))
                kinds.append((as_dtype(kind).str, None))

        def caller(api: Any) -> Any:
            address = builder.bitcast(linked(context, builder, _caller_address, [function], tuple(kinds)), api.pyobj)
            api.incref(address)
            return address

        return call_python(context, builder, caller, numbers, signature.return_type)

    return native(lambda *args: annotated_result(function), codegen)(function)

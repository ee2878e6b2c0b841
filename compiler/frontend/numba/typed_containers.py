"""Makes `numba.typed.List` and `Dict`. They are lists and dicts that convert their items: see `state.typed_items`."""

from typing import Any

import numba
from numba import typed

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.python import attributes, calls, iteration, numba_typing
from adjoin.compiler.frontend.state import typed_inputs, typed_items
from adjoin.compiler.frontend.state.natives import native, native_method
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import UNBOUND, Object, as_dtype, kind_of
from adjoin.compiler.library.numba import packed


def _item_type(t: Tracer, given: Any) -> Any:
    """Compiled code may name it by one of NumPy's classes."""
    kind = t.static(given)
    return kind if isinstance(kind, numba.types.Type) else numba.from_dtype(as_dtype(kind))


@native(typed.List)
def _list(t: Tracer, iterable: Any = (), /, *, lsttype: Any = None, allocated: Any = 0) -> Object:
    result = typed_items.new_list(t, typed_items.UNDECLARED if lsttype is None else t.static(lsttype).item_type)
    iteration.fill(t, result, iterable)
    return result


@native_method(typed.List, "empty_list")
def _empty_list(t: Tracer, cls: type, item_type: Any, allocated: Any = 0) -> Object:
    return typed_items.new_list(t, _item_type(t, item_type))


@native(typed.Dict)
def _dict(t: Tracer, source: Any = UNBOUND, /) -> Object:
    result = typed_items.new_dict(t)
    if source is not UNBOUND:
        calls.call(t, attributes.get(t, result, "update"), source)
    return result


@native_method(typed.Dict, "empty")
def _empty_dict(t: Tracer, cls: type, key_type: Any, value_type: Any, n_keys: Any = 0) -> Object:
    return typed_items.new_dict(t, _item_type(t, key_type), _item_type(t, value_type))


@native(numba.typeof)
def _typeof(t: Tracer, val: Any) -> Any:
    if (kind := numba_typing.numba_type(t, val)) is None:
        raise Unsupported(f"Numba's type for {kind_of(val)} is not known")
    return kind


native(packed.unpack)(typed_inputs.unpack)

"""The items of Numba's typed lists and dicts, which have the type that their container has under `Key.TYPED`."""

from typing import Any

import numba
import numpy as np
from numba.np import numpy_support

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.state.heap_objects import Retrace
from adjoin.compiler.frontend.state.numba_frames import in_numba
from adjoin.compiler.frontend.state.structured import is_structured
from adjoin.compiler.frontend.state.templates import Hole
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    Items,
    Key,
    Object,
    Vector,
    is_dict,
    is_integer,
    is_number,
    is_static,
    number,
    type_of,
)
from adjoin.compiler.ir.types import scalar_type
from adjoin.compiler.library.numba.hash_maps import HashMap
from adjoin.compiler.library.numba.records import Record, copied

BOXED = {"b": "bool", "i": "int64", "u": "int64", "f": "float64", "c": "complex128"}
PYTHONS = set(map(np.dtype, BOXED.values()))
UNDECLARED = numba.types.undefined  # the first item decides


def new_list(t: Tracer, kind: Any) -> Object:
    return t.new(list, {Key.ITEMS: Items(), Key.TYPED: kind})


def new_dict(t: Tracer, key_type: Any = UNDECLARED, value_type: Any = UNDECLARED) -> Object:
    """One whose keys have turned out to be computed at run time is a hash table."""
    if t.site in t.heap.hashed:
        table: Object = t.call(HashMap, new_list(t, key_type), new_list(t, value_type))
        return table
    return t.new(dict, {Key.TYPED: value_type})


def note_key(t: Tracer, container: Object, key: Any) -> None:
    """Starts the trace again if the key is computed at run time, and a hash table could take this dict's place."""
    if is_static(key):
        return
    sites = {place[0] for place in container.places if isinstance(place, tuple)}
    is_whole = all(map(is_integer, key if isinstance(key, tuple) else (key,)))
    if is_whole and item_type(t, container) is not None and not sites <= t.heap.hashed:
        t.heap.hashed |= sites
        raise Retrace


def item_type(t: Tracer, container: Any) -> Any:
    """None if it is not a typed container."""
    kind = t.peek(container, Key.TYPED) if isinstance(container, Object) else None
    return kind if isinstance(kind, numba.types.Type) else None


def typed_like(t: Tracer, new: Object, original: Object) -> Object:
    if (kind := item_type(t, original)) is not None:
        t.write(new, Key.TYPED, kind)
    return new


def as_stored(t: Tracer, container: Object, item: Any) -> Any:
    if (kind := item_type(t, container)) is None:
        return item
    if kind is not UNDECLARED or is_structured(item):
        return _converted(t, item, kind)
    if not is_number(item) or (dtype := _dtype_so_far(t, container)) is None:
        return item
    own = type_of(item).dtype
    # Which item Numba's inference takes for the first is not known, so none may lose anything.
    if np.promote_types(own, dtype) != dtype and not (is_integer(item) and dtype.kind in "fc"):
        reason = f"this puts {own} into a typed container that has {dtype} so far"
        raise Unsupported(reason, "Declare its type, with List.empty_list or Dict.empty.")
    return _converted(t, item, numba.from_dtype(dtype))


def as_read(t: Tracer, container: Any, item: Any) -> Any:
    """Python gets its own numbers."""
    if (kind := item_type(t, container)) is None:
        return item
    item = _converted(t, item, kind)
    if in_numba(t) or not is_number(item):
        return item
    return number(t.scalar(item, scalar_type(np.dtype(BOXED[type_of(item).dtype.kind]))), True)


def _dtype_so_far(t: Tracer, container: Object) -> np.dtype[Any] | None:
    items = tuple(t.contents(container).values()) if is_dict(container) else t.peek(container, Key.ITEMS)
    if isinstance(items, Vector):
        return items.element.type.dtype if isinstance(items.element, Hole) else None
    numbers = filter(is_number, items if isinstance(items, tuple) else ())
    return next((type_of(each).dtype for each in numbers), None)


def _converted(t: Tracer, item: Any, kind: Any) -> Any:
    if isinstance(item, Object) and item.cls is Record:
        return t.call(copied, item)
    if isinstance(item, tuple) and isinstance(kind, numba.types.BaseTuple) and len(kind) == len(item):
        return tuple.__new__(type(item), [_converted(t, *pair) for pair in zip(item, kind)])
    if not is_number(item) or not isinstance(kind, (numba.types.Number, numba.types.Boolean)):
        return item
    dtype = numpy_support.as_dtype(kind)
    return number(t.scalar(item, scalar_type(dtype)), dtype in PYTHONS)

"""Numba's typed lists and dicts from outside. Long ones that have no derivative and are only read are packed."""

from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numba
import numpy as np

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.state.heap_objects import Retrace
from adjoin.compiler.frontend.state.templates import Hole
from adjoin.compiler.frontend.state.values import Array, Items, Key, Object, Vector
from adjoin.compiler.ir.types import FLOAT, INT, array_type, scalar_type
from adjoin.compiler.library.numba import packed
from adjoin.compiler.signature.interface import Origin
from adjoin.runtime import entry, packing, structures

if TYPE_CHECKING:
    from adjoin.compiler.frontend.state.inputs import Inputs
    from adjoin.compiler.frontend.state.tracer import Tracer

LONG = 16


def item_type(inputs: "Inputs", value: Any, origin: Origin) -> Any:
    """Guards keep it so. A container that has never had an item has no type yet."""
    inputs.require_class(value, origin)
    if not inputs.capture(value._typed, origin.global_("._typed"), constant=True):
        return numba.types.undefined
    kind = value._numba_type_
    inputs.capture(kind.name, origin.global_("._numba_type_.name"), constant=True)
    return kind.item_type if structures.class_of(value) is list else kind.value_type


def entries_of(inputs: "Inputs", value: Any, origin: Origin, active: bool) -> dict[Hashable, Any]:
    """What is known at once of the list or the dict that stands for it."""
    kind = item_type(inputs, value, origin)
    if structures.class_of(value) is dict:
        if not all(map(entry.is_literal, value)):
            raise Unsupported(f"the keys of {origin.name} are not all strings or numbers")
        inputs._describe(dict.fromkeys(value), replace(origin, path=f"{{}}.fromkeys({origin.path})"))
        return {Key.TYPED: kind}
    items, whole = list(value), replace(origin, path=f"[*{origin.path}]")
    if items and isinstance(kind, numba.types.Number) and not inputs.in_place:
        element = scalar_type(np.dtype(kind.name))
        column = inputs.leaf(items, whole, array_type(element.dtype, 1), active)
        return {Key.TYPED: kind, Key.ITEMS: Vector(Hole(element, element in (FLOAT, INT)), column.shape[0], (column,))}
    inputs._describe(items, whole)
    return {Key.TYPED: kind, Key.ITEMS: Items(inputs.capture(x, origin.item(k), active) for k, x in enumerate(items))}


def packed_input(inputs: "Inputs", value: Any, origin: Origin, active: bool) -> Object | None:
    """None if its items have to be inputs one by one."""
    if len(value) <= LONG or inputs.in_place or not inputs.packs:
        return None
    kind, path = item_type(inputs, value, origin), origin.path
    is_dict, holds_lists = structures.class_of(value) is dict, isinstance(kind, numba.types.ListType)
    element = kind if is_dict else kind.dtype if holds_lists or isinstance(kind, numba.types.Array) else None
    if not isinstance(element, numba.types.Number) or active and not isinstance(element, numba.types.Integer):
        return None
    if is_dict and value._numba_type_.key_type != numba.int64:
        return None

    def column(found: Any, code: str, name: str, dtype: Any) -> Array:
        where = Origin(code, f"{origin.name}_{name}", origin.captured)
        return Array(inputs.leaf(found, where, array_type(np.dtype(dtype), np.ndim(found)), False))

    fields: dict[Hashable, Any]
    if is_dict:
        inputs.require(f"{path}.__len__() > 0")
        fields = {
            "_keys": column(list(value), f"[*{path}]", "keys", np.int64),
            "_values": column(list(value.values()), f"[*{path}.values()]", "values", element.name),
            "_order": column(packing.key_order(value), f"__key_order__({path})", "order", np.int64),
        }
        return inputs.modelled(value, packed.Table, fields, origin)
    name, rank = element.name, 1 if holds_lists else kind.ndim
    fields = {
        "_elements": column(packing.joined(value, name), f"__joined__({path}, {name!r})", "elements", name),
        "_places": column(packing.places(value, rank), f"__places__({path}, {rank})", "places", np.int64),
        "_rank": rank,
        "_holds_lists": holds_lists,
    }
    return inputs.modelled(value, packed.Rows, fields, origin)


def is_packed(value: Any) -> bool:
    return isinstance(value, Object) and issubclass(value.cls, packed.Packed)


def unpack(t: "Tracer") -> NoReturn:
    t.heap.packs = False
    raise Retrace


def require_unwritten(t: "Tracer") -> None:
    """A packed array is a copy. Any input of its type may be the same memory, so none of those may be written."""
    dtypes = {t.peek(each, "_elements").dtype for each in t.inputs.objects if each.cls is packed.Rows}
    if dtypes and any(each in t.inputs.leaves and each.type.dtype in dtypes for each in Memory(t.b.function).writers):
        unpack(t)

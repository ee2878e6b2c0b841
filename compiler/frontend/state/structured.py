"""Structured arrays where they meet the outside, and NumPy's functions. `library.numba.records` has what they do."""

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numba
import numpy as np
from numba.np import numpy_support

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.state import standins
from adjoin.compiler.frontend.state.heap_objects import Retrace
from adjoin.compiler.frontend.state.templates import Copy
from adjoin.compiler.frontend.state.values import UNBOUND, Key, Object, Vector, is_list, kind_of
from adjoin.compiler.ir.types import supported
from adjoin.compiler.library.numba.record_functions import VERSIONS
from adjoin.compiler.library.numba.records import Record, Records, Structured
from adjoin.compiler.signature.interface import Origin

if TYPE_CHECKING:
    from adjoin.compiler.frontend.state.inputs import Inputs
    from adjoin.compiler.frontend.state.tracer import Tracer

DOTTED = np.recarray, np.record


def is_structured(value: Any) -> bool:
    return isinstance(value, Object) and issubclass(value.cls, Structured)


@functools.cache
def has_columns(dtype: np.dtype[Any], every: bool = False) -> bool:
    """Whether some field, or `every` one, holds numbers that compiled code can take. None may overlap another."""
    if dtype.names is None or dtype.fields is None:
        return supported(dtype)
    spans = sorted((dtype.fields[name][1], dtype[name].itemsize) for name in dtype.names)
    if any(start + size > following for (start, size), (following, _) in itertools.pairwise(spans)):
        return False
    found = [has_columns(dtype[name].base, every) for name in dtype.names]
    return any(found) and (all(found) or not every)


def is_modelled(value: Any) -> bool:
    is_numpys = type(value) in (np.ndarray, np.memmap, np.void, *DOTTED)
    return is_numpys and value.dtype.names is not None and has_columns(value.dtype)


def structured_input(inputs: "Inputs", value: Any, origin: Origin, active: bool) -> Object:
    """Each field that holds numbers is an input."""
    if inputs.in_place and not origin.captured:
        for earlier in inputs.objects:
            if earlier.actual is value and earlier.origin and not earlier.origin.captured:
                return earlier
    inputs.require_class(value, origin)
    inputs.capture(value.dtype, origin.global_(".dtype"))
    dtype, dotted = value.dtype, isinstance(value, DOTTED)
    fields: dict[Hashable, Any] = {"_dtype": dtype, "_dotted": dotted}
    if isinstance(value, np.void):
        alone = Origin(f"{origin.path}.__array__()", origin.name, origin.captured)
        fields |= {"_whole": inputs.capture(value.__array__(), alone, active), "_index": ()}
        return inputs.modelled(value, Record, fields, origin)
    columns = tuple(
        inputs.capture(value[name], origin.item(name), active) if has_columns(dtype[name].base) else None
        for name in dtype.names
    )
    return inputs.modelled(value, Records, fields | {"_columns": columns, "_ndim": value.ndim}, origin)


def leave_to_the_interpreter(t: "Tracer") -> None:
    """Starts the trace again if there are structured inputs without a derivative, which NumPy itself can work on."""
    if paths := t.inputs.plain_records - t.heap.opaque:
        t.heap.opaque |= paths
        raise Retrace


def unsupported(t: "Tracer", what: str) -> NoReturn:
    leave_to_the_interpreter(t)
    raise Unsupported(f"{what} is not supported", "Work on the fields, which are plain arrays.")


def call(t: "Tracer", function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """The result of one of NumPy's functions that is given records or their dtype. UNBOUND for any other call."""
    has_records = any(_holds_records(t, each) for each in (*args, *keywords.values()))
    if (version := VERSIONS.get(id(function))) is None:
        if has_records and standins.needs_arrays(function):
            unsupported(t, f"{kind_of(function)} of records")
        return UNBOUND
    names = version.__code__.co_varnames[: version.__code__.co_argcount]
    given = dict(zip(names, args)) | keywords
    if (dtype := _structured_dtype(t, given.get("dtype"))) is not None:
        given["dtype"] = dtype
    elif not has_records and not (function is np.rec.fromarrays and "names" in given):
        return UNBOUND
    if len(args) > len(names) or not set(keywords) <= {*names, *(version.__kwdefaults__ or ())}:
        unsupported(t, f"{kind_of(function)} of records with these arguments")
    return t.call(version, **given)


def _holds_records(t: "Tracer", value: Any) -> bool:
    items = t.peek(value, Key.ITEMS) if is_list(value) else value
    if isinstance(items, Vector):
        return isinstance(items.element, Copy) and is_structured(items.element.like)
    return any(map(is_structured, items if isinstance(items, tuple) else [value]))


def _structured_dtype(t: "Tracer", given: Any) -> np.dtype[Any] | None:
    """If all of its fields hold numbers."""
    if isinstance(given, numba.types.Record):
        given = numpy_support.as_dtype(given)
    elif is_list(given) or isinstance(given, str) and "," in given:
        given = t.call(np.dtype, given)
    has_fields = isinstance(given, np.dtype) and given.names is not None
    return given if has_fields and has_columns(given, every=True) else None

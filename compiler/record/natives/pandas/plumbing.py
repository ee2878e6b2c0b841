"""What computes no real number: predicates, indexes, blocks and dates. And what calls Python, or converts objects."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas._libs import algos, internals, lib, ops_dispatch, properties
from pandas._libs.arrays import NDArrayBacked
from pandas.core.internals import managers

from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.operations import is_inexact, is_tracked
from adjoin.compiler.record.python.attributes import attribute
from adjoin.compiler.record.python.calls import callee, read, unknown, usual
from adjoin.compiler.record.python.reach import CONTENTS, holds, is_inert, note_text, reaches
from adjoin.compiler.record.registry import Handler, claims, handles, harmless, stands_in
from adjoin.compiler.record.state import ACTIVE, plain

# By module, how the names begin of the functions that run as they are. Ranks are constant between ties.
HARMLESS = {
    "_libs.algos": "is_ rank_ nancorr_ ensure_int ensure_uint ensure_platform validate_ get_fill groupsort_ unique_",
    "_libs.arrays": "__init__ __len__ _simple_new _from_backing_data swapaxes transpose",
    "_libs.groupby": "group_any group_rank group_idx group_shift group_fillna group_first_last",
    "_libs.hashtable": "__init__ __len__ __contains__ get_i map_ lookup duplicated ismember",
    "_libs.join": "inner_join left_outer full_outer ffill_ asof_ left_join_indexer_unique",
    "_libs.lib": "is_ has_ all_nans infer_ first_non maybe_ind maybe_bool get_ generate_ count_ dtypes_ convert_nans",
    "_libs.window.aggregations": "roll_rank roll_nunique",
    # This Python would only take time to read.
    "core.base": "__len__ ndim shape size",
    "core.dtypes.missing": "isna notna is_valid_na",
    "core.frame": "__len__ shape axes dtypes",
    "core.generic": "__init__ __contains__ _from_mgr _get_axis _get_block_ _info_axis ndim flags attrs",
    "core.internals.blocks": "new_block get_block_type maybe_coerce check_ndim ensure_block_shape dtype shape is_",
    "core.internals.managers": "__len__ __init__ from_blocks from_array shape dtype _block _has_no_ref blk items",
    "core.series": "__len__ dtype name axes values _values _references",
    **dict.fromkeys(("_libs.index", "_libs.indexing", "_libs.internals", "_libs.missing", "_libs.properties"), ""),
    **dict.fromkeys(("_config.config", "compat.numpy.function", "core.flags", "util._validators"), ""),
    **dict.fromkeys(("core.dtypes.common", "core.dtypes.inference"), "is_ needs_ pandas_dtype validate_"),
}
harmless(type(lib.is_scalar).__get__)
handles(internals.get_blkno_placements)(lambda *args, **kw: iter([*internals.get_blkno_placements(*args, **kw)]))


def _home(function: Any) -> str:
    """Where it is defined. A public function gives another module as its own."""
    if type(function) is types.BuiltinFunctionType:
        return function.__self__.__module__ if isinstance(function.__self__, type) else ""
    if isinstance(function, (types.WrapperDescriptorType, types.MethodDescriptorType)):
        return function.__objclass__.__module__
    is_function = type(function) is types.FunctionType or "cython_function" in type(function).__name__
    return function.__globals__.get("__name__", "") if is_function else ""


@claims
def _plumbing(function: Any) -> Handler | None:
    package, _, home = _home(function).partition(".")
    if package != "pandas":
        return None
    if home.startswith("_libs.tslib"):
        return functools.partial(_of_times, function)
    name = function.__name__
    if home == "core.computation.scope" or name in ("eval", "query"):
        return read(function)  # an expression names its callers' variables, which no argument shows
    if name.startswith(("_constructor", "__finalize__", "_box_col")):
        return functools.partial(_of_bare_frames, function)
    if type(function) is types.BuiltinFunctionType and name == "__new__" or name.endswith("_object_object"):
        return function  # type: ignore[no-any-return]
    return function if home in HARMLESS and name.startswith(tuple(HARMLESS[home].split()) or "") else None


def _of_bare_frames(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """It only moves references, unless it runs a subclass's code or copies `attrs`."""
    is_bare = all(type(x) in (pd.Series, pd.DataFrame) and not x.attrs for x in args if hasattr(type(x), "attrs"))
    is_bare = is_bare and keywords.get("method") not in ("concat", "merge")
    return (function if is_bare else usual(function))(*args, **keywords)


def _of_times(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Times are whole numbers of some tiny unit, so one that is made of a real number would look constant."""
    tape, result = ACTIVE.tape, function(*args, **keywords)
    if result is not NotImplemented and not isinstance(result, int):
        numbers = [x for x in (*args, *keywords.values()) if isinstance(x, (float, np.floating, np.ndarray, pd.Series))]
        if not is_inert(tape, numbers) and reaches(tape, numbers):
            cure = "Keep the time as a real number, or give it to adjoin.stop_gradient first."
            tape.refuse("differentiated data is turned into a date or a duration, which has no derivative", cure)
    return result


def _speller(native: Any) -> None:
    @handles(native)
    def spell(value: Any, /, *args: Any, **keywords: Any) -> Any:
        text = plain(native, value, *args, **keywords)
        return note_text(ACTIVE.tape, text) if reaches(ACTIVE.tape, value) else text


for _class in (pd.Series, pd.DataFrame):
    _speller(_class.__repr__)


# What to look at for differentiated data, which spares the engines, caches and weak references around it


def _fields(value: Any) -> list[Any]:
    return [x for name, x in vars(value).items() if name not in ("_flags", "_cache", "_references", "_id")]


def _strings(array: Any) -> list[Any]:
    tape = ACTIVE.tape
    return [array._ndarray] if tape.digits or tape.holders or tape.has_leaked else []


CONTENTS.update(dict.fromkeys([pd.Series, pd.DataFrame, pd.Index, pd.MultiIndex], _fields))
CONTENTS.update(dict.fromkeys([pd.RangeIndex, pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex], lambda _: ()))
CONTENTS.update(dict.fromkeys([pd.arrays.DatetimeArray, internals.BlockValuesRefs], lambda _: ()))
CONTENTS[pd.arrays.StringArray] = _strings
for _class in (managers.BlockManager, managers.SingleBlockManager):
    CONTENTS[_class] = lambda manager: [*(block.values for block in manager.blocks or ()), *(manager.axes or ())]


# Cython that calls Python


@handles(properties.CachedProperty.__get__)
def _cached(member: Any, owner: Any, cls: Any = None) -> Any:
    if owner is None or member.name in (getattr(owner, "_cache", None) or ()):
        return member.__get__(owner, cls)
    value = callee(member.fget)(owner)
    if getattr(owner, "_cache", None) is None:
        owner._cache = {}
    owner._cache[member.name] = value
    return value


stands_in(properties.AxisProperty.__set__)(lambda member, owner, labels: owner._set_axis(member.axis, labels))


class _Spy:
    """Tells which of its methods is called, and with what."""

    def __getattr__(self, name: str) -> Any:
        return lambda *args: (name, args)


@handles(ops_dispatch.maybe_dispatch_ufunc_to_dunder_op)
def _as_operator(owner: Any, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
    spy: Any = _Spy()
    given = (spy, *inputs[1:]) if inputs[0] is owner else inputs
    found = ops_dispatch.maybe_dispatch_ufunc_to_dunder_op(spy, ufunc, method, *given, **keywords)
    if found is NotImplemented or not hasattr(owner, found[0]):
        return NotImplemented
    return callee(attribute(owner, found[0]))(*found[1])


def _backed(native: Any, function: Callable[..., Any]) -> None:
    stands_in(native)(lambda array, *args, **kw: array._from_backing_data(function(array._ndarray, *args, **kw)))


for _name in ("copy", "repeat", "reshape", "ravel"):
    _backed(vars(NDArrayBacked)[_name], vars(np.ndarray)[_name])


# Objects


@stands_in(lib.item_from_zerodim)
def _item(value: Any) -> Any:
    return np.asarray(value)[()] if type(value) is np.ndarray and not value.ndim else value


stands_in(algos.ensure_float64)(lambda values: np.asanyarray(values, np.float64))
stands_in(algos.ensure_object)(lambda values: np.asanyarray(values, object))


def _boxed(value: Any, depth: int = 1) -> Any:
    """With tracked numbers as objects, of which Cython takes references and not copies."""
    if type(value) is list and depth:
        return [_boxed(x, depth - 1) for x in value]
    is_array = isinstance(value, (pd.Series, pd.Index)) or isinstance(value, np.ndarray) and is_inexact(value)
    return callee(np.asarray)(value, object) if is_array and reaches(ACTIVE.tape, value) else value


def _arranger(native: Any) -> None:
    handles(native)(lambda *args, **keywords: native(*map(_boxed, args), **keywords))


for _name in "to_object_array to_object_array_tuples tuples_to_object_array dicts_to_array fast_zip".split():
    _arranger(getattr(lib, _name))


def _mapper(native: Any) -> None:
    @handles(native)
    def apply(arr: Any, f: Any, *args: Any, convert: bool = True, **keywords: Any) -> Any:
        if np.dtype(keywords.get("dtype", object)).kind in "fc":
            return unknown(native)(arr, f, *args, convert=convert, **keywords)
        function, item = callee(f), callee(np.ndarray.item)

        def each(x: Any) -> Any:
            y = function(x)
            return item(y) if isinstance(y, np.ndarray) and not y.ndim else y

        objects = native(_boxed(arr), each, *args, convert=False, **keywords)
        return callee(lib.maybe_convert_objects)(objects) if convert else objects


_mapper(lib.map_infer)
_mapper(lib.map_infer_mask)


def _converter(native: Any) -> None:
    @handles(native)
    def convert(objects: Any, *args: Any, **keywords: Any) -> Any:
        tape, result = ACTIVE.tape, native(objects, *args, **keywords)
        array = result[0] if isinstance(result, tuple) else result
        array = array._data if isinstance(array, pd.arrays.FloatingArray) else array
        if not is_inexact(array):
            return result
        items = objects.ravel().tolist()
        others = [x for x in items if not isinstance(x, (float, complex, int, np.number))]
        if others and reaches(tape, others):
            return unknown(native)(objects, *args, **keywords)
        if any(holds(tape, x) for x in items):
            graft(array, [x if is_tracked(tape, x) else 0.0 for x in items])
        return result


_converter(lib.maybe_convert_objects)
_converter(lib.maybe_convert_numeric)

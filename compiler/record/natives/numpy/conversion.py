"""Making arrays of numbers, sequences and other objects, and numbers of arrays."""

import collections
import copy
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.record import operations
from adjoin.compiler.record.operations import NUMBERS, bare, is_complex, is_inexact, is_tracked
from adjoin.compiler.record.python.calls import MISSING, bound, callee, lookup, unknown
from adjoin.compiler.record.python.iteration import iterate
from adjoin.compiler.record.python.reach import holds, note_text
from adjoin.compiler.record.registry import handles, harmless, unread
from adjoin.compiler.record.state import ACTIVE, Recording
from adjoin.compiler.record.tape.entries import Pack

ndarray = np.ndarray
SCALARS = float, int, complex, np.generic, str, bytes, types.NoneType
CONVERTER = vars(np._core._multiarray_umath)["_array_converter"]  # type: ignore[attr-defined]
FROM_TEXT = "the result depends on differentiated data that was turned into text or bytes, and parsed"
TEXT_CURE = "Keep the numbers as numbers, or give them to adjoin.stop_gradient first."


def prepared(value: Any, dtype: Any = None, is_outermost: bool = True) -> Any:
    """Numbers and arrays in lists and tuples, from which NumPy makes the same array without running any Python."""
    cls = type(value)
    if cls in NUMBERS or cls is ndarray and not value.dtype.hasobject:
        return value
    if cls is list or cls is tuple:
        return value if NUMBERS.issuperset(map(type, value)) else cls([prepared(x, dtype, False) for x in value])
    wants_numbers = dtype is not None and np.dtype(dtype).kind in "fc"
    if isinstance(value, ndarray):
        if value.dtype.hasobject and wants_numbers and not value.dtype.names:
            return _as_numbers(bare(value), np.dtype(dtype))
        is_number = not is_outermost and not value.ndim and _in_python(cls, "__float__") and is_inexact(value)
        return callee(complex if is_complex(bare(value)) else float)(value) if is_number else value
    if isinstance(value, (*SCALARS, range, dict, set, type)) and not _in_python(cls, "__array__"):
        return value
    if isinstance(value, (memoryview, bytearray)):
        return np.asarray(value)
    if (convert := lookup(cls, "__array__")) is not MISSING and not hasattr(cls, "__array_interface__"):
        return prepared(bound(convert, value)(*([] if dtype is None else [np.dtype(dtype)])), dtype, is_outermost)
    if hasattr(cls, "__array_interface__") or id(value) in ACTIVE.tape.holders:
        return unknown(np.asarray)(value, dtype)
    if isinstance(value, (list, tuple, collections.deque)) or _is_sequence(value):
        if dtype is None or np.dtype(dtype).kind != "O" or is_outermost:
            items = [prepared(x, dtype, False) for x in iterate(value)]
            return tuple(items) if isinstance(value, tuple) else items
    if wants_numbers and (_in_python(cls, "__float__") or _in_python(cls, "__complex__")):
        return callee(float if np.dtype(dtype).kind == "f" else complex)(value)
    return value


def _in_python(cls: type, name: str) -> bool:
    return type(lookup(cls, name)) is types.FunctionType


def _is_sequence(value: Any) -> bool:
    """NumPy takes one whose `__len__` raises for a single object."""
    try:
        return _in_python(type(value), "__getitem__") and len(value) >= 0
    except TypeError:
        return False


def _as_numbers(objects: Any, dtype: Any) -> Any:
    items = [prepared(x, dtype, False) for x in objects.ravel().tolist()]
    return followed(ACTIVE.tape, items, np.array(items, dtype)).reshape(objects.shape)


def followed(tape: Recording, source: Any, result: Any) -> Any:
    """The result is the array that NumPy has made of what `prepared` gave."""
    array, source = bare(result), bare(source)
    if type(source) is ndarray:
        if array is source or array.base is not None and tape.root(array) is tape.root(source):
            return result
        if not tape.holds(source) and source.dtype.kind not in "OSU":
            return result
        if is_inexact(source) and is_inexact(array):
            return operations.grafted(tape, result, source)
    leading = 0
    if isinstance(source, (list, tuple)) and array.dtype.kind in "fc":
        leading = array.ndim - _depth(source)
    numbers: list[tuple[int, Any]] = []
    blocks: list[tuple[tuple[int, ...], Any]] = []
    _gather(tape, source, array, (0,) * leading, 0, numbers, blocks)
    if numbers:
        nodes = [tape.node(x) for _, x in numbers]
        reals = [not is_complex(x) for _, x in numbers] if array.dtype.kind == "c" else [False] * len(numbers)
        tape.define(result, Pack(nodes, [place for place, _ in numbers], array.shape, array.dtype, reals))  # type: ignore[arg-type]
    for index, block in blocks:
        note_stored(tape, array, (*index, ...), block)
    return result


def _depth(source: Any) -> int:
    depth = 0
    while isinstance(source, (list, tuple)):
        depth, source = depth + 1, source[0] if source else 0
    return depth + np.ndim(source)


def _gather(tape: Recording, source: Any, array: Any, index: Any, place: int, numbers: Any, blocks: Any) -> None:
    """The tracked numbers with their flat positions, and all else that matters with its index."""
    is_record = array.dtype.names and isinstance(source, tuple) and len(index) == array.ndim
    if isinstance(source, (list, tuple)) and len(index) < array.ndim:
        is_last, is_numeric = len(index) + 1 == array.ndim, array.dtype.kind in "fc"
        for k, each in enumerate(source):
            if not (is_last and is_numeric and type(each) in NUMBERS):
                _gather(tape, bare(each), array, (*index, k), place * len(source) + k, numbers, blocks)
            elif id(each) in tape.numbers:
                is_cut = array.dtype.kind == "f" and is_complex(each)
                numbers.append((place * len(source) + k, operations.part(tape, "real", each) if is_cut else each))
    elif is_record or holds(tape, source) or type(source) is ndarray and source.dtype.hasobject:
        blocks.append((index, source))


def note_stored(tape: Recording, array: Any, key: Any, value: Any) -> None:
    """After `array[key] = value`, for any dtypes. The value is a number, an array, a record or text."""
    kind = array.dtype.kind
    if array.dtype.names and isinstance(value, (tuple, np.void)):
        for name, field in zip(array.dtype.names, value if isinstance(value, tuple) else _fields(value)):
            note_stored(tape, array[name], key, as_array(field))
    elif kind == "O":
        _note_objects(tape, array, key, value)
    elif kind in "mM":
        if holds(tape, value):
            operations.refuse_durations(tape, array)
    elif kind in "SU":
        if holds(tape, value):
            note_text(tape, str(array[key].tolist()))
    elif isinstance(value, (str, bytes)) or type(value) is ndarray and value.dtype.kind in "SU":
        lost = tape.lose(np.zeros(np.shape(value)), FROM_TEXT, TEXT_CURE) if holds(tape, value) else 0.0
        operations.note_assigned(tape, array, key, lost)
    elif type(value) is ndarray and value.dtype.kind == "O":
        operations.note_assigned(tape, array, key, _as_numbers(value, array.dtype) if kind in "fc" else 0)
    else:
        operations.note_assigned(tape, array, key, value)


def _fields(record: Any) -> list[Any]:
    return [np.asarray(record)[name] for name in record.dtype.names]


def _note_objects(tape: Recording, array: Any, key: Any, value: Any) -> None:
    """NumPy has made new numbers of the value's."""
    if not (is_inexact(value) and is_tracked(tape, value)):
        return
    stored = array[key]
    if type(stored) is not ndarray:
        if is_inexact(stored) and stored is not value:
            tape.copied(value, stored)
    elif stored is not value and stored.dtype.hasobject:
        sources = np.broadcast_to(value, stored.shape) if type(value) is ndarray else None
        for index, each in np.ndenumerate(stored):
            if each is not value:
                tape.copied(value if sources is None else operations.item(tape, sources, index), each)


@unread
def as_array(value: Any) -> Any:
    """A number, or an array with no class of its own."""
    if type(value) in NUMBERS or isinstance(value, (float, complex, str, bytes)):
        return value
    source = bare(prepared(value))
    return source if type(source) is ndarray else followed(ACTIVE.tape, source, np.asarray(source))


def _maker(native: Callable[..., Any], name: str) -> None:
    @handles(native)
    def make(*args: Any, **keywords: Any) -> Any:
        value, *rest = args or [keywords.pop(name)]
        source = prepared(value, rest[0] if rest else keywords.get("dtype"))
        result = native(source, *rest, **keywords)
        return result if result is source else followed(ACTIVE.tape, source, result)


_maker(np.array, "object")
for _native in (np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray):
    _maker(_native, "a")


def _copier(native: Callable[..., Any]) -> None:
    @handles(native)
    def copied(array: Any, /, *args: Any, **keywords: Any) -> Any:
        return followed(ACTIVE.tape, array, native(array, *args, **keywords))


for _name in ("copy", "__copy__", "__array__", "to_device"):
    _copier(vars(ndarray)[_name])


@handles(ndarray.__deepcopy__)
def _deepcopy(array: Any, memo: Any) -> Any:
    if not array.dtype.hasobject:
        return followed(ACTIVE.tape, array, ndarray.__deepcopy__(array, memo))
    made = ndarray.copy(array, order="K")
    for index, each in np.ndenumerate(bare(array)):
        bare(made)[index] = callee(copy.deepcopy)(each, memo)
    return made


@handles(ndarray.astype)
def _astype(array: Any, /, dtype: Any, *args: Any, **keywords: Any) -> Any:
    source = prepared(array, dtype) if array.dtype.kind == "O" else array
    return followed(ACTIVE.tape, source, ndarray.astype(source, dtype, *args, **keywords))


@handles(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: int = -1, **keywords: Any) -> Any:
    if np.dtype(dtype).kind == "O":
        return np.fromiter(iterate(iter), dtype, count, **keywords)
    items = [prepared(x, dtype, False) for _, x in zip(range(count if count >= 0 else 1 << 62), iterate(iter))]
    return followed(ACTIVE.tape, items, np.fromiter(items, dtype, count, **keywords))


@handles(ndarray.tolist)
def _tolist(array: Any) -> Any:
    tape, array = ACTIVE.tape, bare(array)
    if not tape.holds(array):
        return array.tolist()
    if array.dtype.names and not array.ndim:
        return tuple(_tolist(array[name]) for name in array.dtype.names)
    return [_tolist(array[k, ...]) for k in range(len(array))] if array.ndim else _item(array)


@handles(ndarray.item)
def _item(array: Any, *index: Any) -> Any:
    tape, array = ACTIVE.tape, bare(array)
    result = array.item(*index)
    if not tape.holds(array) or array.dtype.kind not in "fcV":
        return result
    index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
    if len(index) != array.ndim:
        index = np.unravel_index(index[0] % array.size if index else 0, array.shape)
    return (
        _tolist(array[(*index, ...)]) if array.dtype.names else tape.copied(operations.item(tape, array, index), result)
    )


@handles(ndarray.__setitem__)
def store(array: Any, key: Any, value: Any) -> None:
    tape, target = ACTIVE.tape, bare(array)
    if target.dtype.names and isinstance(key, str):
        target, key = target[key], ...
    if target.dtype.kind == "O" or target.dtype.names and isinstance(value, (tuple, np.void)):
        is_spread = isinstance(value, ndarray) or isinstance(target[key], ndarray) and not target.dtype.names
        value = bare(prepared(value, object)) if is_spread and target.dtype.kind == "O" else value
    elif isinstance(value := bare(prepared(value, target.dtype)), (list, tuple)):
        value = followed(tape, value, np.array(value, target.dtype))
    tape.will_write(target)
    target[key] = value
    if isinstance(value, (list, tuple)) and target.dtype.kind == "O" and isinstance(stored := target[key], ndarray):
        followed(tape, value, stored)
    else:
        note_stored(tape, target, key, value)


@handles(ndarray.__getitem__)
def _load(array: Any, key: Any) -> Any:
    tape, source = ACTIVE.tape, bare(array)
    if source is array or not tape.holds(source):
        return operations.item(tape, array, key) if source is array else ndarray.__getitem__(array, key)
    result = ndarray.__getitem__(array, key)
    if isinstance(result, ndarray) and tape.root(result) is tape.root(source) or isinstance(result, np.void):
        return result
    found = operations.item(tape, source, key)
    return followed(tape, found, result) if isinstance(result, ndarray) else found


@handles(np.void.__getitem__)
def _field(record: Any, key: Any) -> Any:
    if not (record.dtype.names and holds(ACTIVE.tape, record)) or not isinstance(key, (str, int, np.integer)):
        return np.void.__getitem__(record, key)
    return operations.item(
        ACTIVE.tape, np.asarray(record)[key if isinstance(key, str) else record.dtype.names[key]], ()
    )


@handles(np.void.__setitem__)
def _set_field(record: Any, key: Any, value: Any) -> None:
    store(np.asarray(record), key if isinstance(key, str) else record.dtype.names[key], value)


@handles(CONVERTER)
def _converter(*likes: Any) -> Any:
    """NumPy's own functions make their arrays with this."""
    sources = list(map(prepared, likes))
    converter = CONVERTER(*sources)
    for position, source in enumerate(sources):
        if isinstance(array := converter[position], ndarray):
            followed(ACTIVE.tape, source, array)
    return converter


@handles(CONVERTER.as_arrays)
def _as_arrays(converter: Any, /, **keywords: Any) -> Any:
    """It keeps Python's numbers as they are until now."""
    found = converter.as_arrays(**keywords)
    return tuple(followed(ACTIVE.tape, x, y) if isinstance(y, ndarray) else y for x, y in zip(converter, found))


@handles(CONVERTER.wrap)
def _wrap(converter: Any, array: Any, /, to_scalar: Any = None) -> Any:
    result = converter.wrap(array, to_scalar=to_scalar)
    if isinstance(result, ndarray):
        return followed(ACTIVE.tape, array, result)
    return ACTIVE.tape.copied(bare(array), result) if is_inexact(result) else result


harmless(CONVERTER.result_type, CONVERTER.__getitem__)

"""What a call of the interpreter could find out about its arguments besides their values, judged by the names it uses.

Every buffer here is in C order and in the machine's byte order. Where NumPy's may not be, a call that looks at either
gets a copy that is laid out as NumPy's would be, or is refused.
"""

import contextlib
import dis
import inspect
import itertools
import re
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.base.code import Code
from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.arrays import layout
from adjoin.compiler.frontend.parsing.syntax import descendants
from adjoin.compiler.frontend.state.array_classes import is_cupys
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array, Bound, Closure, Number, Object, Text, is_static, type_of
from adjoin.compiler.ir.contents import origin, surely_apart
from adjoin.compiler.ir.nodes import Copied, Duplicate, Value, View
from adjoin.compiler.signature.interface import Guard, Origin
from adjoin.runtime.structures import is_trusted

ID, BASE = "id()", ".base"  # a global of the one name, and an attribute of the other
MEMORY_ORDERS = "K", "A"
FLATTENS = {"ravel", "flatten", "reshape", "tobytes"}  # in memory order, if they are given one of those
SEES_ORDER = {"nditer", "nested_iters", "isfortran"}
SEES_STRIDES = {"strides", "flags", "as_strided", "ctypes", "__array_interface__", "byte_bounds", "frombuffer"}
SEES_OVERLAP = {"shares_memory", "may_share_memory"}
# These give the bits of a number as integers or as bytes.
REINTERPRETS = {"view", "getfield", "frombuffer", "memoryview", "ndarray", "byteswap", "tobytes", "ctypes"}
SEES_BYTES = {*REINTERPRETS, "tofile", "bytes", "bytearray", "data", "write", "byteorder", "newbyteorder", "isnative"}
UNREAD = "<unread>"  # code that is reached through a module or an object, whose names are not looked at
SEES_CLASS = {UNREAD, "isinstance", "type", "__class__", "hasattr", "getattr", "dir", "isscalar", "is_cuda_array"}
SEES_CLASS |= {"__array_namespace__", "__cuda_array_interface__", "AttributeError", "TypeError", "Exception"}
ENCODES = {*REINTERPRETS, "as_integer_ratio", "hash", "__hash__", "pack", "pack_into", "hex", "Fraction", "Decimal"}


def names_used(code: Code, values: Sequence[Any]) -> set[str]:
    """Of a call: its own name, a memory order that it is given, and all that the user's functions in it mention."""
    found, seen = set(re.findall(r"\.(\w+)\(", code.outline)), set[int]()
    if inspect.isroutine(values[0]) or isinstance(values[0], type):
        found.add(getattr(values[0], "__name__", ""))
    for value in values:
        found.update({value.upper()} & {*MEMORY_ORDERS} if isinstance(value, str) else _mentioned(value, seen))
    return found


def _mentioned(value: Any, seen: set[int]) -> Iterator[str]:
    value = value.cls if isinstance(value, Object) else value.function if isinstance(value, Bound) else value
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Closure):
        words = (getattr(node, "value", None) for node in descendants(value.syntax.node))
        yield from (word.strip("'\"") for word in words if isinstance(word, str))
        yield UNREAD  # the functions that it calls
    elif isinstance(value, type) and not is_trusted(value):
        for member in (member for base in value.__mro__ for member in vars(base).values()):
            yield from _mentioned(member, seen)
    elif isinstance(value, types.FunctionType) and not is_trusted(value):
        names = set(_in_code(value.__code__))
        yield from names
        reached = [value.__globals__[name] for name in names if name in value.__globals__]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                reached.append(cell.cell_contents)
        for each in (*reached, getattr(value, "__wrapped__", None)):
            yield from _mentioned(each, seen)
    elif is_cupys(value) or is_static(value) and _has_code(value):
        yield UNREAD


def _has_code(value: Any) -> bool:
    """Whether it is a module or an object of the user's, or a module of CuPy's."""
    if isinstance(value, types.ModuleType):
        return not is_trusted(value) or value.__name__.startswith("cupy")
    return not isinstance(value, type) and not is_trusted(type(value))


def _in_code(code: types.CodeType) -> Iterator[str]:
    for last, each in itertools.pairwise(dis.get_instructions(code)):
        if isinstance(each.argval, types.CodeType):
            yield from _in_code(each.argval)
        elif each.opname in ("IMPORT_NAME", "MATCH_CLASS"):
            yield UNREAD
        elif each.opname == "LOAD_GLOBAL" and each.argval == "id":
            yield ID
        elif each.opname in ("LOAD_ATTR", "LOAD_METHOD") and last.argval not in ("self", "cls"):
            if each.argval != "ndarray":  # which is mostly there for `isinstance`
                yield BASE if each.argval == "base" else each.argval
        elif (
            each.opname in ("LOAD_GLOBAL", "IMPORT_FROM")
            or each.opname == "LOAD_CONST"
            and each.argval in MEMORY_ORDERS
        ):
            yield each.argval


def encodes(names: set[str], values: Sequence[Any]) -> bool:
    return not names.isdisjoint(ENCODES) or any(isinstance(value, Text) and _has_reals(value) for value in values)


def _has_reals(value: Any) -> bool:
    if isinstance(value, (Text, tuple)):
        return any(map(_has_reals, value.values if isinstance(value, Text) else value))
    return type_of(value).inexact if isinstance(value, (Number, Array)) else not is_static(value)


def note_byte_order(t: Tracer, given: Sequence[Any], result: Any) -> None:
    """Of a traced call, which takes a dtype such as ">f8" for the machine's own."""
    for value in given:
        if isinstance(value, np.dtype) or isinstance(value, str) and value[:1] in ("<", ">"):
            with contextlib.suppress(TypeError):
                if not np.dtype(value).isnative:
                    arrays = t.heap.arrays(t)
                    arrays.swaps = True
                    sources = [origin(each.ir) for each in given if isinstance(each, Array)]
                    if isinstance(result, Array) and origin(result.ir) not in sources:
                        arrays.swapped.add(origin(result.ir))


def dtype_of(t: Tracer, array: Array) -> np.dtype[Any]:
    """With the byte order of an argument, or of an array that was made with one."""
    root = origin(array.ir)
    if (leaf := t.inputs.leaves.get(root)) and isinstance(leaf.example, np.ndarray):
        native = leaf.example.dtype.isnative
        t.inputs.interface.guards.append(Guard(leaf.origin.global_(".dtype.isnative"), native, standalone=not native))
    return array.dtype.newbyteorder() if _has_other_order(t, root) else array.dtype


def _has_other_order(t: Tracer, root: Value) -> bool:
    leaf = t.inputs.leaves.get(root)
    is_given = leaf is not None and isinstance(leaf.example, np.ndarray) and not leaf.example.dtype.isnative
    return is_given or root in t.heap.arrays(t).swapped


def converted(t: Tracer, given: Sequence[Any], result: Any) -> Any:
    """Of a traced call. Where it was asked for the machine's byte order, NumPy has made a copy."""
    if not isinstance(result, Array) or not _has_other_order(t, origin(result.ir)):
        return result
    for value in given:
        with contextlib.suppress(TypeError):
            if isinstance(value, (np.dtype, type, str)) and np.dtype(value) == result.dtype:
                copy = t.b.alloc(result.ir.shape, result.dtype)
                t.b.assign(copy, result.ir)
                return Array(copy, result.order)
    return result


def options(t: Tracer, array: Array, names: set[str], is_part: bool) -> str:
    """The keywords of `interpreted.lend` that make the copy look like NumPy's. It may be part of a structure."""
    if ID in names and not is_part or BASE in names:
        raise Unsupported("this call may ask which object an array is, and gets a copy", "Pass it an index.")
    text = ""
    in_memory_order = not names.isdisjoint(FLATTENS) and not names.isdisjoint(MEMORY_ORDERS)
    if in_memory_order or not names.isdisjoint(SEES_ORDER | SEES_STRIDES):
        text += f", order={_order(t, array, names)!r}"
    if not names.isdisjoint(SEES_BYTES) and _is_swapped(t, array):
        text += ", swapped=True"
    return text


def _order(t: Tracer, array: Array, names: set[str]) -> str:
    if layout.is_c_ordered(t, array) or array.order == "F":
        return array.order
    moves = array.ir.op.moves if isinstance(array.ir.op, View) else ()
    backward = any(step < 0 for move in moves for step in move)
    in_order = array.order in "Cc" or array.ndim < 2 and names.isdisjoint(SEES_ORDER)
    if not in_order or not names.isdisjoint(SEES_STRIDES) or backward and not names.isdisjoint(SEES_ORDER):
        reason = "this call depends on how an array lies in memory, which is not known"
        raise Unsupported(reason, "Pass it np.ascontiguousarray of the array.")
    return "C"


def _is_swapped(t: Tracer, array: Array) -> bool:
    arrays = t.heap.arrays(t)
    for param, leaf in t.inputs.leaves.items():
        if isinstance(leaf.example, np.ndarray) and param.type.dtype == array.dtype:
            native = leaf.example.dtype.isnative
            t.inputs.interface.guards.append(Guard(leaf.origin.global_(".dtype.isnative"), native))
            if not native:
                arrays.swapped.add(param)
    if (root := origin(array.ir)) in arrays.swapped:
        return True
    if root not in t.inputs.leaves and (arrays.swaps or any(x.type.dtype == array.dtype for x in arrays.swapped)):
        reason = "this call depends on the byte order of an array, which is not known"
        raise Unsupported(reason, 'Convert the arrays outside, with a.astype(a.dtype.newbyteorder("=")).')
    return False


def may_overlap(t: Tracer, one: Array, other: Array) -> bool:
    """Whether their copies have to be laid out together."""
    inputs = origin(one.ir) in t.inputs.leaves and origin(other.ir) in t.inputs.leaves
    return one.dtype == other.dtype and (inputs or not surely_apart(one.ir, other.ir))


def are_apart(t: Tracer, one: Array, other: Array) -> bool:
    """Whether NumPy has them in different buffers, and not in one. Refuses if that is not known."""
    roots = origin(one.ir), origin(other.ir)
    if roots[0] is roots[1]:
        return False
    known = surely_apart(*roots) and not any(stands_in(t, root) for root in roots)
    if known and all(root in t.inputs.leaves for root in roots):
        first, second = (t.inputs.leaves[root] for root in roots)
        known = not np.may_share_memory(first.example, second.example)
        test = f"{first.origin.path}.__array_namespace__().may_share_memory({first.origin.path}, {second.origin.path})"
        t.inputs.interface.guards.append(Guard(Origin(test, first.origin.name, True), False))
    if not known:
        raise Unsupported("whether these arrays share memory is not known", "Make a copy in either case.")
    return True


def check_overlaps(t: Tracer, arrays: Sequence[Array], names: set[str]) -> None:
    if not names.isdisjoint(SEES_OVERLAP):
        for one, other in itertools.combinations(arrays, 2):
            if not are_apart(t, one, other) and "may_share_memory" in names:
                for each in (one, other):  # the answer goes by the first and the last address
                    _order(t, each, set())


def stands_in(t: Tracer, array: Value) -> bool:
    """Whether this is a copy that was made where NumPy may have a view, or the very same array."""
    root = origin(array)
    notes = (op for block in (*t.b.block.outward(), root.block) for each in block.ops for op in each.walk())
    return any(isinstance(op, Copied) and not isinstance(op, Duplicate) and origin(op.args[0]) is root for op in notes)

"""Puts NumPy's basic operations on the tape. Operands are numbers and arrays that have no class of their own.

A function that takes a `result` is told of an operation that has just been done, and returns that result.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.record.state import Recording
from adjoin.compiler.record.tape.entries import Copy, Elementwise, Gather, Like, Product, Read, Reshape, Sum
from adjoin.compiler.record.tape.memory import INEXACT
from adjoin.compiler.record.tape.memory import is_complex as is_complex
from adjoin.compiler.record.tape.partials import Rule, rule_of

ndarray = np.ndarray
NUMBERS: frozenset[type] = frozenset(
    [bool, int, float, complex, *(x for x in np.sctypeDict.values() if np.dtype(x).kind in "biufc")]
)
PLAIN = NUMBERS | {ndarray}
BASIC_KEYS = frozenset([int, slice, type(...), type(None), str, *(x for x in NUMBERS if issubclass(x, np.integer))])
# The operand, and its size, at which a primitive has a kink or an infinite slope.
SINGULAR = {
    **dict.fromkeys(("sqrt", "cbrt", "abs", "sign", "log", "log2", "log10", "pow"), (0, 0.0)),
    **dict.fromkeys(("div", "copysign"), (1, 0.0)),
    **dict.fromkeys(("arcsin", "arccos", "arccosh"), (0, 1.0)),
}
ROUNDINGS = "floor", "ceil", "trunc", "rint"
HAS_EDGES = {*SINGULAR, *ROUNDINGS, "hypot", "arctan2", "maximum", "minimum"}


def bare(value: Any) -> Any:
    """An array without its class, over the same memory."""
    return ndarray.view(value, ndarray) if type(value) is not ndarray and isinstance(value, ndarray) else value


def shape_of(value: Any) -> tuple[int, ...]:
    return value.shape if type(value) is ndarray else ()


def is_tracked(tape: Recording, value: Any) -> bool:
    """Of a number, or of an array of numbers."""
    return tape.holds(value) if isinstance(value, ndarray) else id(value) in tape.numbers


def is_writable(array: Any) -> bool:
    """Asking a result of `np.broadcast_arrays` for its flag gives a warning, and so does writing to it."""
    return not array.__array_interface__["data"][1] if array.base is not None else bool(array.flags.writeable)


def is_inexact(value: Any) -> bool:
    return value.dtype.kind in "fc" if isinstance(value, ndarray) else isinstance(value, INEXACT)


def elementwise(tape: Recording, name: str, operands: Sequence[Any], result: Any) -> Any:
    """The result of a primitive. Most of a recording's time is spent here."""
    inputs, active = [], 0
    for x in operands:
        inputs.append(node := tape.node(x))
        active = 2 * active + (node is not None)
    if not active:
        return result
    if name in HAS_EDGES:
        _note_edges(tape, name, operands, inputs)
    shape, result_is_complex = result.shape if type(result) is ndarray else (), is_complex(result)
    rule, wanted = _plan(name, result_is_complex, active)
    if wanted is None:
        return result
    saved: list[Any] = [None] * len(wanted)
    likes: list[Like | None] | None = None
    for position, x in enumerate(operands):
        is_array = type(x) is ndarray
        if wanted[position]:
            is_whole = x.dtype.kind not in "fc" if is_array else not isinstance(x, INEXACT)
            saved[position] = _as_real(x) if is_whole and name != "select" else x
        if rule.partials[position] is None:
            inputs[position] = None
        elif inputs[position] is not None:
            is_real = result_is_complex and not is_complex(x)
            if is_real or (x.shape if is_array else ()) != shape:
                likes = likes or [None] * len(inputs)
                likes[position] = Like(x.shape if is_array else (), is_real)
    if wanted[-1]:
        saved[-1] = result
    tape.define(result, Elementwise(rule, inputs, saved, shape, likes))
    if True in wanted:
        tape.keep(saved)
    return result


@functools.cache
def _plan(name: str, is_complex: bool, active: int) -> tuple[Rule, tuple[bool, ...] | None]:
    """The rule and what it needs kept, or None if the result is constant. `active` has a bit for each operand."""
    rule = rule_of(name, is_complex and name != "complex" or name in ("real", "imag"))
    bits = f"{active:0{len(rule.partials)}b}"
    moving = [bit == "1" and partial is not None for bit, partial in zip(bits, rule.partials)]
    return rule, rule.wanted(moving) if any(moving) else None


def _as_real(whole: Any) -> Any:
    return whole.astype(float) if type(whole) is ndarray else float(whole)


def _note_edges(tape: Recording, name: str, operands: Sequence[Any], inputs: Sequence[int | None]) -> None:
    if name in ROUNDINGS:
        tape.edges.rounded(tape, operands[0])
        return
    if name in ("maximum", "minimum"):
        if tape.nests:  # sharing a tie is right only to first order
            tape.edges.compared(tape, operands[0], operands[1], is_order=False)
        return
    if name in ("hypot", "arctan2"):
        if np.count_nonzero(origin := (operands[0] == 0) & (operands[1] == 0)):
            for x in (x for x, node in zip(operands, inputs) if node is not None):
                tape.edges.note(tape, x, None, np.where(origin, 0.0, np.nan))
        return
    position, point = SINGULAR[name]
    if name == "pow" and inputs[1] is None and type(operands[1]) is not ndarray:
        if operands[1].imag == 0 and operands[1].real >= 0 and operands[1].real % 1 == 0:
            return
    if inputs[position] is not None:
        tape.edges.at(tape, operands[position], point)


def refuse_durations(tape: Recording, result: Any) -> None:
    """For what was made of tracked data. Its steps are so fine that it is smooth to the user."""
    if isinstance(result, (ndarray, np.generic)) and result.dtype.kind in "mM":
        reason = "differentiated data is turned into a date or a duration, which has no derivative"
        tape.refuse(reason, "Keep it as a number of seconds or days, or give it to adjoin.stop_gradient first.")


def modulus(tape: Recording, z: Any, result: Any) -> Any:
    return elementwise(tape, "hypot", (part(tape, "real", z), part(tape, "imag", z)), result)


def part(tape: Recording, name: str, z: Any) -> Any:
    """The real or the imaginary part of a complex number or array."""
    found = getattr(z, name)
    return found if type(z) is ndarray else elementwise(tape, name, (z,), found)


def grafted(tape: Recording, result: Any, surrogate: Any) -> Any:
    """A new number or array gets the derivative of another of the same size."""
    surrogate, shape = bare(surrogate), np.shape(result)
    if shape_of(surrogate) == shape or np.size(surrogate) != np.size(result):
        return tape.copied(surrogate, result)
    return reshaped(tape, surrogate, result)


def reshaped(tape: Recording, source: Any, result: Any, order: str = "C") -> Any:
    """A copy in another shape."""
    if (node := tape.node(source)) is None:
        return result
    if is_complex(source) != is_complex(result):
        source = tape.copied(source, np.empty(shape_of(source), complex if is_complex(result) else float))
        node = tape.node(source)
    assert node is not None
    return tape.define(result, Reshape(node, shape_of(source), np.shape(result), order))


def product(tape: Recording, a: Any, b: Any, result: Any) -> Any:
    """Of `np.matmul`."""
    inputs = tape.node(a), tape.node(b)
    if inputs == (None, None):
        return result
    saved = [None if inputs[1] is None else a, None if inputs[0] is None else b]
    likes = [Like(x.shape, is_complex(result) and not is_complex(x)) for x in (a, b)]
    return tape.define(result, Product(inputs, tape.keep(saved), (likes[0], likes[1])))


def summed(tape: Recording, array: Any, axis: Any, result: Any) -> Any:
    if (node := tape.node(array)) is None:
        return result
    axes = tuple(range(array.ndim)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, array.ndim or 1)
    like = Like(array.shape, is_complex(result) and not is_complex(array))
    return tape.define(result, Sum(node, like, axes if array.ndim else (), shape_of(result)))


def moved(tape: Recording, function: Callable[..., Any], sources: Sequence[Any], result: Any) -> Any:
    """The result of `function(*sources)`, each of whose elements is zero or a copy of one of theirs.

    The function is called again with each element's serial number in its place, which shows what went where.
    """
    tags, inputs, likes, count = [], [], [], 1
    for source in sources:
        shape, size = shape_of(source), np.size(source)
        if (node := tape.node(source)) is None:
            tags.append(np.zeros(shape))
            continue
        tags.append(np.arange(count, count + size, dtype=float).reshape(shape))
        inputs.append(node)
        likes.append(Like(shape, is_complex(result) and not is_complex(source)))
        count += size
    if not inputs:
        return result
    index = np.asarray(function(*tags)).real.astype(np.intp).reshape(np.shape(result))
    return tape.define(result, Gather(inputs, likes, index))


def kept_key(key: Any) -> Any:
    """An index that nobody else can change."""
    if type(key) is not tuple:
        if type(key) in BASIC_KEYS:
            return key
        if not isinstance(key, tuple):
            return _kept_part(key)
    for each in key:
        if type(each) not in BASIC_KEYS:
            return tuple([x if type(x) in BASIC_KEYS else _kept_part(x) for x in key])
    return tuple(key)


def _kept_part(key: Any) -> Any:
    found = np.array(key)
    if found.dtype.kind == "O":
        return key.__index__()
    return found if found.size or found.dtype.kind == "b" else found.astype(np.intp)


def item(tape: Recording, array: Any, key: Any) -> Any:
    result = array[key]
    buffer = tape.buffer(array)
    if buffer is None or buffer.node is None:
        return result
    if type(result) is ndarray and result.base is not None and tape.root(result) is buffer.root():
        return result
    if array.dtype.kind in "fc":
        return tape.define(result, Read(buffer.node, buffer.form, buffer.layout_of(array), kept_key(key)))
    if not array.dtype.names:
        tape.node(array)  # which refuses integers that are laid over real numbers
    elif type(result) is ndarray:  # one record is a view
        for name in array.dtype.names:
            note_assigned(tape, result[name], ..., item(tape, array[name], key))
    return result


def assign(tape: Recording, array: Any, key: Any, value: Any) -> None:
    """`array[key] = value`, for an array of numbers."""
    buffer = tape.will_write(array)
    array[key] = value
    if buffer is not None or type(value) is ndarray or id(value) in tape.numbers:
        note_assigned(tape, array, key, value)


def note_assigned(tape: Recording, array: Any, key: Any, value: Any) -> None:
    """The tape has not yet been told of the assignment, so a value that overlaps the array has its old node."""
    if array.dtype.names:
        if isinstance(key, str):
            return note_assigned(tape, array[key], ..., value)
        fields = value.dtype.names if type(value) is ndarray else None
        for position, name in enumerate(array.dtype.names):
            note_assigned(tape, array[name], key, value[fields[position]] if fields else value)
        return None
    source = None
    if array.dtype.kind in "fc":
        if array.dtype.kind == "f" and is_complex(value):
            value = part(tape, "real", value)
        source = tape.node(value)
    elif array.dtype.kind in "iu":
        tape.edges.rounded(tape, value)
    like = Like(shape_of(value), array.dtype.kind == "c" and not is_complex(value))
    return tape.wrote(array, kept_key(key), source, like)


def input_node(tape: Recording, value: Any) -> int:
    """Of something that a derivative is taken in."""
    node = tape.append(Copy(tape.node(bare(value))))
    tape.inputs[node] = bare(value)
    return node


def fresh(tape: Recording, value: Any, node: int) -> Any:
    """A new object for an input, since the old one may be a constant elsewhere."""
    return tape.define(renewed(value), Copy(node))


def renewed(value: Any) -> Any:
    """An equal number or array that is not tracked."""
    if isinstance(value, ndarray):
        return value.copy(order="K")
    return type(value)(np.array(value).item())

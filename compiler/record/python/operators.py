"""Operators. Plain numbers and arrays take a short way; other operands go through their special methods."""

import operator
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.record import operations
from adjoin.compiler.record.operations import NUMBERS, PLAIN, is_inexact, is_tracked
from adjoin.compiler.record.python.calls import MISSING, bound, lookup, special
from adjoin.compiler.record.python.iteration import SAFE, iterate
from adjoin.compiler.record.python.reach import holds, note_spelled, spells
from adjoin.compiler.record.registry import handles
from adjoin.compiler.record.state import ACTIVE, Recording
from adjoin.compiler.record.tape.entries import Elementwise
from adjoin.compiler.record.tape.partials import rule_of

Binary = Callable[[Any, Any], Any]
ndarray = np.ndarray
PRIMITIVES = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "pow": "pow", "mod": "mod"}
ARITHMETIC = *PRIMITIVES, "floordiv", "matmul", "lshift", "rshift", "and", "or", "xor"
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
SEQUENCES = list, tuple, str, bytes, bytearray, deque
SIMPLE = frozenset([bool, int, str, bytes, type(None), type])
REALS = frozenset([float, np.float64])
USUAL = REALS | {int}


def _is_numeric(a: Any, b: Any) -> bool:
    """Of two plain numbers or arrays."""
    return not (type(a) is ndarray and a.dtype.kind in "OV" or type(b) is ndarray and b.dtype.kind in "OV")


def noted(tape: Recording, name: str, a: Any, b: Any, result: Any) -> Any:
    """The result of an operator on plain numbers and arrays."""
    if name in PRIMITIVES and is_inexact(result):
        return operations.elementwise(tape, PRIMITIVES[name], (a, b), result)
    if not (is_tracked(tape, a) or is_tracked(tape, b)):  # which refuses integers that are laid over real numbers
        return result
    operations.refuse_durations(tape, result)
    if name == "floordiv":
        tape.edges.rounded(tape, a, b)
    if name in MIRRORED:
        tape.edges.compared(tape, a, b, name not in ("eq", "ne"))
    return operations.product(tape, a, b, result) if name == "matmul" else result


def _arithmetic(name: str) -> Binary:
    native = getattr(operator, f"__{name}__")
    rule = rule_of(PRIMITIVES[name], False) if name in PRIMITIVES else None
    is_regular = name not in ("truediv", "pow")

    def apply(a: Any, b: Any) -> Any:
        if type(a) in NUMBERS and type(b) in NUMBERS:
            result = native(a, b)
            if type(result) is int:
                return result
            tape = ACTIVE.tape
            inputs = tape.numbers.get(id(a)), tape.numbers.get(id(b))
            if inputs == (None, None):
                return result
            if rule and type(result) in REALS and (is_regular or a and b) and type(a) in USUAL and type(b) in USUAL:
                return tape.define_number(result, Elementwise(rule, inputs, (a, b, result)))
            return noted(tape, name, a, b, result)
        if type(a) in PLAIN and type(b) in PLAIN and _is_numeric(a, b):
            return noted(ACTIVE.tape, name, a, b, native(a, b))
        return _dispatched(name, native, a, b)

    return apply


def _dispatched(name: str, native: Binary, a: Any, b: Any) -> Any:
    """CPython's order of special methods. A sequence is joined or repeated only if the other operand declines."""
    if type(a) is type(b) and type(a) in SEQUENCES and name == "add":
        tape = ACTIVE.tape
        return note_spelled(tape, a + b) if id(a) in tape.holders or id(b) in tape.holders else a + b
    mirrored = MIRRORED.get(name)
    left, right = lookup(type(a), f"__{name}__"), lookup(type(b), f"__{mirrored}__" if mirrored else f"__r{name}__")
    tries = [(left, a, b), (right, b, a)] if mirrored or type(a) is not type(b) else [(left, a, b)]
    is_subclass = type(a) is not type(b) and type(a) in type(b).__mro__
    if is_subclass and (mirrored or right is not lookup(type(a), f"__r{name}__")):
        tries.reverse()
    if name in ("add", "mul") and _is_of_sequence(left):
        tries = [tries[-1], tries[0]] if tries[1:] and not _is_of_sequence(right) and tries[0][1] is a else tries
    for member, first, second in tries:
        if member is not MISSING and (result := bound(member, first)(second)) is not NotImplemented:
            return result
    if name in ("eq", "ne"):
        return (a is b) == (name == "eq")
    return native(a, b)  # which raises Python's own error


def _is_of_sequence(member: Any) -> bool:
    return getattr(member, "__objclass__", None) in SEQUENCES


def _in_place(name: str) -> Binary:
    usual, native = BINARY[name], getattr(operator, f"__i{name}__")

    def apply(a: Any, b: Any) -> Any:
        if type(a) in NUMBERS:
            return usual(a, b)
        if type(a) is ndarray and type(b) in PLAIN and _is_numeric(a, b):
            tape = ACTIVE.tape
            if name == "add" and is_inexact(a) or not (tape.holds(a) or is_tracked(tape, b)):
                tape.will_write(a)
                native(a, b)
                tape.added(a, ..., b)
                return a
        member = lookup(type(a), f"__i{name}__")
        if _is_of_sequence(member) and isinstance(b, ndarray):  # NumPy's sum comes before a list's own `+=`
            member = member if type(a) not in SEQUENCES else MISSING
        if member is not MISSING and (result := bound(member, a)(b)) is not NotImplemented:
            return result
        return usual(a, b)

    return apply


def _comparison(name: str) -> Binary:
    native, is_order = getattr(operator, name), name not in ("eq", "ne")

    def apply(a: Any, b: Any) -> Any:
        if type(a) in SIMPLE and type(b) in SIMPLE:
            if type(a) in (str, bytes) and not is_order and a is not b and a == b:
                note_key((a, b))
            return native(a, b)
        if type(a) in NUMBERS and type(b) in NUMBERS:
            tape = ACTIVE.tape
            if id(a) in tape.numbers or id(b) in tape.numbers:
                result = native(a, b)
                tape.edges.compared(tape, a, b, is_order)
                return result
            return native(a, b)
        if type(a) in PLAIN and type(b) in PLAIN and _is_numeric(a, b):
            return noted(ACTIVE.tape, name, a, b, native(a, b))
        return _dispatched(name, native, a, b)

    return apply


def note_key(key: Any) -> None:
    """It has been recognised, as by a memo. If it is or spells a differentiated number, that is a shortcut."""
    tape = ACTIVE.tape
    if isinstance(key, (tuple, frozenset)):
        for each in key:
            note_key(each)
    elif spells(tape, key) if type(key) is str else type(key) is not int and holds(tape, key):
        tape.edges.note_always(tape)


def hashed(key: Any) -> Any:
    """C code is about to ask for its hash. That is asked for here first, so that whatever it keeps is tracked."""
    if type(key) is tuple:
        for each in key:
            hashed(each)
    elif type(key) not in SIMPLE and (own := special(key, "__hash__")):
        own()
    return key


def _unary(name: str) -> Callable[[Any], Any]:
    native = getattr(operator, name)

    def apply(x: Any) -> Any:
        if type(x) in PLAIN and _is_numeric(x, 0):
            return noted_unary(ACTIVE.tape, name, x, native(x))
        member = lookup(type(x), f"__{name}__")
        return native(x) if member is MISSING else bound(member, x)()

    return apply


def noted_unary(tape: Recording, name: str, x: Any, result: Any) -> Any:
    if name == "invert" or not is_tracked(tape, x):
        return result
    if name == "pos":
        return tape.copied(x, result)
    if name == "abs" and operations.is_complex(x):
        return operations.modulus(tape, x, result)
    return operations.elementwise(tape, name, (x,), result)


BINARY = {name: _arithmetic(name) for name in ARITHMETIC} | {name: _comparison(name) for name in MIRRORED}
IN_PLACE = {name: _in_place(name) for name in ARITHMETIC}
UNARY = {name: _unary(name) for name in ("neg", "pos", "invert", "abs")}
for _name, _hook in (BINARY | UNARY | {f"i{name}": hook for name, hook in IN_PLACE.items()}).items():
    handles(getattr(operator, f"__{_name}__"))(_hook)
handles(abs)(UNARY["abs"])


@handles(divmod)
def _divmod(a: Any, b: Any, /) -> Any:
    if type(a) in PLAIN and type(b) in PLAIN:
        return divmod(a, b)[0], BINARY["mod"](a, b)
    return _dispatched("divmod", divmod, a, b)


@handles(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return BINARY["pow"](base, exp) if mod is None else pow(base, exp, mod)


class Decided:
    """An operand of `and` or `or` whose own method has been asked for its truth."""

    def __init__(self, value: Any, is_true: bool) -> None:
        self.value, self.is_true = value, is_true

    def __bool__(self) -> bool:
        return self.is_true


def tested(value: Any) -> Any:
    """Its truth is about to be asked for, which compares a number with zero."""
    cls = type(value)
    if cls in SIMPLE or cls in SAFE or cls is Decided:
        return value
    tape = ACTIVE.tape
    if own := special(value, "__bool__", "__len__"):
        return Decided(value, bool(own()))
    if id(value) in tape.numbers or isinstance(value, ndarray) and value.size == 1 and tape.holds(value):
        tape.edges.compared(tape, operations.bare(value), 0.0, is_order=False)
    return value


def chosen(operand: Any) -> Any:
    """The value of `and` or `or`."""
    return operand.value if type(operand) is Decided else operand


@handles(operator.contains)
def contains(container: Any, value: Any, /) -> bool:
    cls = type(container)
    if type(value) in SIMPLE and cls in (dict, set, frozenset, str) and not ACTIVE.tape.holders:
        return value in container
    if (member := lookup(cls, "__contains__")) is not MISSING:
        return bool(bound(member, container)(value))
    return position_of(iterate(container), value) is not None


def position_of(items: Any, value: Any) -> int | None:
    equal = BINARY["eq"]
    return next((k for k, each in enumerate(items) if each is value or equal(each, value)), None)

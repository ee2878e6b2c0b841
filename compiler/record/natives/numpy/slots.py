"""The operators of Python's and NumPy's numbers and of arrays, when the other operand or a subclass has a say."""

from typing import Any

import numpy as np

from adjoin.compiler.record.natives.numpy import ufuncs
from adjoin.compiler.record.natives.numpy.conversion import as_array
from adjoin.compiler.record.operations import NUMBERS, PLAIN, bare
from adjoin.compiler.record.python.calls import MISSING, callee, lookup
from adjoin.compiler.record.python.operators import MIRRORED, SEQUENCES, UNARY, noted, noted_unary
from adjoin.compiler.record.python.reach import is_inert
from adjoin.compiler.record.registry import handles
from adjoin.compiler.record.state import ACTIVE

UFUNCS = {name: ufunc for ufunc, name in ufuncs.OPERATORS.items()} | {"divmod": np.divmod}


def _defers(own: Any, other: Any, in_place: bool) -> bool:
    """Whether NumPy leaves the operator to the other operand."""
    if type(other) in PLAIN or type(other) is type(own):
        return False
    if (override := lookup(type(other), "__array_ufunc__")) is not MISSING:
        return override is None and not in_place
    return not isinstance(other, type(own)) and own.__array_priority__ < getattr(other, "__array_priority__", -1e6)


def _binary(slot: Any, name: str, kind: str) -> None:
    """`kind` is "r" for a reflected operator and "i" for one in place."""
    is_numpys = issubclass(slot.__objclass__, (np.ndarray, np.generic))

    @handles(slot)
    def apply(own: Any, other: Any, modulus: Any = None) -> Any:
        tape, (a, b) = ACTIVE.tape, (other, own) if kind == "r" else (own, other)
        if not is_numpys:
            result = slot(own, other)
            if name == "divmod" and result is not NotImplemented:
                return result[0], noted(tape, "mod", a, b, result[1])
            return result if result is NotImplemented else noted(tape, name, a, b, result)
        is_repeat = name == "mul" and isinstance(own, np.generic) and isinstance(other, SEQUENCES)
        if is_repeat or kind != "r" and _defers(own, other, kind == "i"):
            return NotImplemented
        if is_inert(tape, (own, other)):
            return slot(own, other)
        if name in ("eq", "ne") and not _has_override(own) and not _has_override(other):
            kinds = {np.asarray(x).dtype.kind for x in (bare(own), as_array(other))}
            if not kinds <= set("biufcO"):  # the operator compares what the ufunc cannot
                return slot(own, other)
        return ufuncs.apply(UFUNCS[name], "__call__", (a, b), {"out": own} if kind == "i" else {})


def _has_override(value: Any) -> bool:
    return lookup(type(value), "__array_ufunc__") not in (MISSING, ufuncs.USUAL_UFUNC)


def _unary(slot: Any, name: str) -> None:
    @handles(slot)
    def apply(own: Any) -> Any:
        if isinstance(own, np.ndarray):
            return callee(UFUNCS[name])(own)
        return noted_unary(ACTIVE.tape, name, own, slot(own))


for _class in {np.ndarray, np.generic, *NUMBERS}:
    for _name in UFUNCS:
        for _kind in [""] if _name in UNARY or _name in MIRRORED else ["", "r", "i"]:
            if (_slot := vars(_class).get(f"__{_kind}{_name}__")) is not None:
                _unary(_slot, _name) if _name in UNARY else _binary(_slot, _name, _kind)

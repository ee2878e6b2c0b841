"""Numba's functions go to the compiler at once. One that it refuses is read, as the Python that it is."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.typing.templates import builtin_registry
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from adjoin.compiler.record import kernels
from adjoin.compiler.record.python.calls import callee, unknown, usual
from adjoin.compiler.record.python.reach import is_inert
from adjoin.compiler.record.registry import Handler, claims
from adjoin.compiler.record.state import ACTIVE
from adjoin.compiler.signature.numba_functions import is_overloaded
from adjoin.runtime.structures import is_trusted


@claims
def _of_numba(function: Any) -> Handler | None:
    if isinstance(function, Dispatcher) and not is_trusted(function.py_func):
        return functools.partial(_call, function, lambda: _as_python(function.py_func))
    if isinstance(function, DUFunc):
        return functools.partial(_call, function, lambda: _as_python(np.vectorize(function._dispatcher.py_func)))
    if isinstance(function, GUFunc):
        return functools.partial(_call, function, lambda: unknown(function, "the compiler refuses it"))
    if str(getattr(function, "__module__", "")).startswith("numba.") and not isinstance(function, type):
        return unknown(function)
    if type(function) is FunctionType and not is_trusted(function) and _has_overload(function):
        return functools.partial(_overloaded, function)
    return None


def _as_python(function: Any) -> Handler:
    def call(*args: Any, **keywords: Any) -> Any:
        tape = ACTIVE.tape
        tape.numba_depth += 1
        try:
            return callee(function)(*args, **keywords)
        finally:
            tape.numba_depth -= 1

    return call


def _has_overload(function: Any) -> bool:
    return id(function) in _overload_targets(len(builtin_registry.globals)) and is_overloaded(function)


@functools.lru_cache(maxsize=1)
def _overload_targets(count: int) -> set[int]:
    return {id(target) for target, _ in builtin_registry.globals}


def _overloaded(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """In Numba's code it means its overload, and its own body may be a mere placeholder."""
    if not ACTIVE.tape.numba_depth:
        return usual(function)(*args, **keywords)
    return unknown(_jitted(function), "the compiler refuses its overload")(*args, **keywords)


@functools.cache
def _jitted(function: Any) -> Any:
    return numba.njit(lambda *args: function(*args))


def _call(function: Any, otherwise: Callable[[], Handler], /, *args: Any, **keywords: Any) -> Any:
    """Numba has frozen its globals, so only the arguments count."""
    tape = ACTIVE.tape
    if is_inert(tape, [x for x in (*args, *keywords.values()) if not isinstance(x, Dispatcher)]):
        return function(*args, **keywords)
    result = kernels.call(tape, function, args, keywords)
    return otherwise()(*args, **keywords) if result is kernels.REFUSED else result

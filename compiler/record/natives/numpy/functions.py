"""NumPy's functions: the protocol that lets a class override them, and which of them go to the compiler."""

import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin.compiler.library.base.registry import lookup as library_version
from adjoin.compiler.record.compiled import Arguments, Reader, compiled
from adjoin.compiler.record.natives.numpy.conversion import as_array
from adjoin.compiler.record.operations import NUMBERS, PLAIN
from adjoin.compiler.record.python.calls import MISSING, bound, callee, lookup, unless_inert, usual
from adjoin.compiler.record.registry import HANDLERS, STAND_INS, Handler, claims, handles
from adjoin.compiler.record.state import ACTIVE

DISPATCHER = type(np.sum)
USUAL_FUNCTION = vars(np.ndarray)["__array_function__"]
# The parts of the library whose real functions end in C or Fortran that cannot be followed. The others are read.
COMPILED = (
    *("linalg.einsum", "linalg.orthogonal", "linalg.solvers", "linalg.spectral", "numpy.fft", "numpy.signals"),
    *("scipy.fft", "scipy.linalg", "scipy.ndimage", "scipy.signal", "scipy.spatial"),
)


def _overriding(values: Sequence[Any], found: list[Any]) -> list[Any]:
    """One of each class that has `__array_function__`, subclasses first. NumPy looks into sequences of arrays."""
    for each in values:
        cls = type(each)
        if cls is list or cls is tuple:
            if not PLAIN.issuperset(map(type, each)):
                _overriding(each, found)
        elif cls not in NUMBERS and cls not in map(type, found) and lookup(cls, "__array_function__") is not MISSING:
            found.insert(next((k for k, x in enumerate(found) if isinstance(each, type(x))), len(found)), each)
    return found


@claims
def _function(function: Any) -> Handler | None:
    if type(function) is not DISPATCHER:
        return _for_compiler(function, function) if type(function) is types.FunctionType else None
    own = _own(function)

    def call(*args: Any, **keywords: Any) -> Any:
        if not keywords and PLAIN.issuperset(map(type, args)):
            return own(*args)
        found = _overriding([*args, *keywords.values()], [])
        if all(lookup(type(x), "__array_function__") is USUAL_FUNCTION for x in found):
            return own(*args, **keywords)
        for each in found:
            override = bound(lookup(type(each), "__array_function__"), each)
            if (result := override(function, tuple(map(type, found)), args, keywords)) is not NotImplemented:
                return result
        raise TypeError(f"no implementation found for {function.__module__}.{function.__name__} on {found!r}")

    return call


def _own(function: Any) -> Handler:
    implementation = function._implementation
    if id(implementation) in HANDLERS or id(implementation) in STAND_INS:
        return callee(implementation)  # type: ignore[no-any-return]
    return _for_compiler(function, implementation) or callee(implementation)


@handles(USUAL_FUNCTION)
def _usual(array: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if not all(issubclass(cls, np.ndarray) for cls in types):
        return NotImplemented
    return (_own(func) if type(func) is DISPATCHER else callee(func))(*args, **kwargs)


def _for_compiler(function: Any, implementation: Any) -> Handler | None:
    module = getattr(version := library_version(function), "__module__", "")
    if not module.removeprefix("adjoin.compiler.library.").startswith(COMPILED):
        return None
    return unless_inert(implementation, lambda: functools.partial(_call, function, implementation, version))


_signature = functools.cache(inspect.signature)


def _call(function: Any, implementation: Any, version: Any, /, *args: Any, **keywords: Any) -> Any:
    """It is read instead if the library's version does not take these arguments, or if it may write to one."""
    converted, options = [_converted(x) for x in args], {key: _converted(x) for key, x in keywords.items()}
    is_fit = Arguments(ACTIVE.tape, function, converted, options).is_plain()
    if is_fit and (options or len(args) > 2):
        try:
            named = _signature(version).bind(*converted, **options).arguments
        except TypeError:
            named, is_fit = {}, False
        is_fit = is_fit and not any(isinstance(named.get(key), np.ndarray) for key in ("out", "output"))
        if is_fit and (overwrites := [key for key, value in named.items() if key.startswith("overwrite") and value]):
            # What would be left in the argument is undefined, so its old contents will do.
            bound_arguments = inspect.BoundArguments(_signature(version), named | dict.fromkeys(overwrites, False))
            converted, options = list(bound_arguments.args), bound_arguments.kwargs
    if not is_fit:
        return usual(implementation)(*args, **keywords)
    return compiled(function, converted, options, reader=Reader(implementation))


def _converted(value: Any) -> Any:
    """As the function is about to, if it is an array in another form."""
    if isinstance(value, (np.ndarray, type, np.generic)):
        return value
    if isinstance(value, (list, tuple)) and all(x is ... or isinstance(x, (int, np.integer)) for x in value):
        return value
    if isinstance(value, tuple) and any(isinstance(x, np.ndarray) for x in value):
        return value
    return as_array(value) if isinstance(value, (list, tuple)) or hasattr(type(value), "__array__") else value

"""The parameters of whatever can be called."""

import functools
import inspect
import types
from typing import Any

import numpy as np
from numba.np.ufunc.gufunc import GUFunc

from adjoin.compiler.signature.request import DIRECTED


def _is_differentiated(value: Any) -> bool:
    return getattr(type(value), "_differentiable", False) is True


def signature_of(function: Any) -> inspect.Signature:
    owner: Any = getattr(function, "__self__", None)
    if _is_differentiated(owner) and function.__name__ not in DIRECTED:
        return signature_of(owner.__wrapped__)
    if isinstance(function, np.ufunc):
        names = ["x"] if function.nin == 1 else [f"x{k + 1}" for k in range(function.nin)]
        return inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names])
    signature = inspect.signature(getattr(function, "py_func", function))
    if isinstance(function, GUFunc) and not function.is_dynamic:  # it returns what its kernel takes to write to
        return signature.replace(parameters=list(signature.parameters.values())[: function.nin])
    return signature


def definition_of(function: Any) -> Any:
    """The Python function whose parameters these are, or for want of one, a function that never changes."""
    while not isinstance(function := inspect.unwrap(function), types.FunctionType):
        if isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, types.MethodType):
            owner = function.__self__
            function = owner if _is_differentiated(owner) else function.__func__
        else:
            return call if isinstance(call := type(function).__call__, types.FunctionType) else definition_of
    return function


def defaults_of(function: Any) -> list[int]:
    """The signature holds on to the old ones, so their ids are not used again."""
    return [*map(id, function.__defaults__ or ()), *map(id, (function.__kwdefaults__ or {}).values())]

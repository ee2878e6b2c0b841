"""What Numba has on record about the user's functions. Guards ask this on every call, so answers are kept."""

import ctypes
import functools
import gc
from typing import Any

import numpy as np
from numba.core import ir
from numba.core.ccallback import CFunc
from numba.core.typing.templates import builtin_registry
from numba.np.ufunc.gufunc import GUFunc
from numba.np.ufunc.ufunc_base import UfuncBase
from numba.stencils.stencil import StencilFunc

from adjoin.runtime.structures import is_trusted

DATA = int, float, complex, tuple, np.generic, np.ndarray
COMPILED = CFunc, GUFunc, StencilFunc  # what Numba's decorators give, beside its dispatchers and ufuncs


def python_function(compiled: Any) -> tuple[str, Any]:
    """The steps from what a decorator gave to the function that it was given, and that function."""
    if isinstance(compiled, StencilFunc):
        return ".kernel_ir.func_id.func", compiled.kernel_ir.func_id.func
    if isinstance(compiled, UfuncBase):
        return "._dispatcher.py_func", compiled._dispatcher.py_func
    return ("._pyfunc", compiled._pyfunc) if isinstance(compiled, CFunc) else (".py_func", compiled.py_func)


def callback_of(pointer: Any) -> CFunc | None:
    """The `@cfunc` whose `.ctypes` this is."""
    return _callback_at(ctypes.cast(pointer, ctypes.c_void_p).value, pointer.__class__)


@functools.cache
def _callback_at(address: int, kind: type) -> CFunc | None:
    """Numba keeps no table of them, and never uses an address again."""
    callbacks = (each for each in gc.get_referrers(CFunc) if isinstance(each, CFunc))
    return next((each for each in callbacks if each.address == address and type(each.ctypes) is kind), None)


def _overloads() -> list[tuple[Any, Any]]:
    """Each function that has an `@overload`, with the function that chooses its implementation, oldest first."""
    return [
        (target, template._overload_func)
        for target, kind in builtin_registry.globals
        for template in getattr(kind, "templates", ())
        if hasattr(template, "_overload_func")
    ]


def _is_users(chooser: Any) -> bool:
    """Numba makes some of its own from strings, and those have no module."""
    return chooser.__module__ is not None and not is_trusted(chooser)


def _name(chooser: Any) -> str:
    return f"{chooser.__module__}.{chooser.__qualname__}"


@functools.cache
def overload(name: str, position: int) -> tuple[Any, Any]:
    """Names such as `_` are used again and again, so the position counts among those of one name."""
    return [pair for pair in _overloads() if _name(pair[1]) == name][position]


def overloads_of(function: Any) -> list[tuple[str, int]]:
    """What `overload` takes, for each of the user's overloads of a function that Numba would try before its own."""
    pairs, found = _overloads(), []
    for position, (target, chooser) in enumerate(pairs):
        if target is function:
            if not _is_users(chooser):
                break
            namesakes = [other for _, other in pairs[:position] if _name(other) == _name(chooser)]
            found.append((_name(chooser), len(namesakes)))
    return found


def is_overloaded(function: Any) -> bool:
    return any(target is function and _is_users(chooser) for target, chooser in _overloads())


def users_overload(template: Any) -> tuple[str, int] | None:
    """What `overload` takes, if this typing template is one of the user's overloads."""
    chooser = getattr(template, "_overload_func", None)
    if chooser is None or not _is_users(chooser):
        return None
    namesakes = [other for _, other in _overloads() if _name(other) == _name(chooser)]
    return _name(chooser), namesakes.index(chooser)


def overloaded_members(name: str) -> list[Any]:
    """The templates that the user's `@overload_method` and `@overload_attribute` made for this name."""
    templates = (each for each in builtin_registry.attributes if getattr(each, "_attr", None) == name)
    return [each for each in templates if _is_users(each._overload_func)]


@functools.lru_cache(maxsize=1024)
def _frozen_data(compiled: Any, compilations: int) -> dict[str, Any]:
    if isinstance(compiled, StencilFunc):
        records = [compiled.kernel_ir]
    else:
        records = [result.type_annotation for result in list(compiled.overloads.values())[:compilations]]
    found = {}
    for record in records:
        # Machine code from Numba's disk cache has no such record.
        for block in getattr(record, "blocks", {}).values():
            for statement in block.find_insts(ir.Assign):
                if isinstance(source := statement.value, (ir.Global, ir.FreeVar)) and isinstance(source.value, DATA):
                    found[source.name] = source.value
    return found


def frozen(compiled: Any, name: str, current: Any) -> Any:
    """A global or a closure's variable, as it was when Numba compiled the function, if it has and kept a record."""
    if isinstance(compiled, CFunc):
        return current
    compiled = compiled._dispatcher if isinstance(compiled, UfuncBase) else compiled
    return _frozen_data(compiled, len(getattr(compiled, "overloads", ()))).get(name, current)

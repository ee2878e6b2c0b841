"""What Numba has on record about the user's functions. Guards ask this on every call, so answers are kept."""

import base64
import ctypes
import functools
import gc
import inspect
import pickle
import re
import sys
import zlib
from typing import Any

import numpy as np
from numba.core import ir
from numba.core.ccallback import CFunc
from numba.core.errors import NumbaError
from numba.core.types import WrapperAddressProtocol, float64
from numba.core.typing import signature
from numba.core.typing.ctypes_utils import from_ctypes
from numba.core.typing.templates import builtin_registry
from numba.extending import get_cython_function_address
from numba.np.ufunc.gufunc import GUFunc
from numba.np.ufunc.ufunc_base import UfuncBase
from numba.stencils.stencil import StencilFunc

from adjoin.runtime.structures import is_trusted

DATA = int, float, complex, tuple, np.generic, np.ndarray
COMPILED = CFunc, GUFunc, StencilFunc  # what Numba's decorators give, beside its dispatchers and ufuncs
POINTERS = ctypes._CFuncPtr, WrapperAddressProtocol  # type: ignore[attr-defined]
_QUESTIONS: dict[str, Any] = {}


def python_function(compiled: Any) -> tuple[str, Any]:
    """The steps from what a decorator gave to the function that it was given, and that function."""
    if isinstance(compiled, StencilFunc):
        return ".kernel_ir.func_id.func", compiled.kernel_ir.func_id.func
    if isinstance(compiled, UfuncBase):
        return "._dispatcher.py_func", compiled._dispatcher.py_func
    return ("._pyfunc", compiled._pyfunc) if isinstance(compiled, CFunc) else (".py_func", compiled.py_func)


@functools.cache
def _callback_at(address: int, kind: Any) -> CFunc | None:
    """Numba keeps no table of them, and never uses an address again."""
    callbacks = (each for each in gc.get_referrers(CFunc) if isinstance(each, CFunc))
    return next((each for each in callbacks if each.address == address and each._sig == kind), None)


@functools.cache
def _special_at(address: int, kind: Any) -> np.ufunc | None:
    """SciPy exports a function under a name for each of its types. Only those of real numbers are found."""
    module = "scipy.special.cython_special"
    if any(each != float64 for each in (kind.return_type, *kind.args)):
        return None
    declared = f'"double ({"double, " * len(kind.args)}int __pyx_skip_dispatch)"'
    for name, capsule in getattr(sys.modules.get(module), "__pyx_capi__", {}).items():
        if declared in repr(capsule) and get_cython_function_address(module, name) == address:
            found = getattr(sys.modules["scipy.special"], re.sub(r"^__pyx_fuse(_\d)+", "", name), None)
            return found if isinstance(found, np.ufunc) else None
    return None


def callee_of(pointer: Any) -> CFunc | np.ufunc | None:
    """The `@cfunc` or the special function of SciPy's that one of the `POINTERS` is to."""
    if isinstance(pointer, WrapperAddressProtocol):
        address, kind = pointer.__wrapper_address__(), pointer.signature()
    else:
        address, kind = (
            ctypes.cast(pointer, ctypes.c_void_p).value,
            _signature(pointer.restype, *pointer.argtypes or ()),
        )
    return kind and (_special_at(address, kind) or _callback_at(address, kind))


@functools.cache
def _signature(*classes: Any) -> Any:
    try:
        return signature(*map(from_ctypes, classes))
    except (TypeError, NumbaError):
        return None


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


def prefers_literals(name: str, position: int) -> bool:
    target, chooser = overload(name, position)
    templates = (x for each, kind in builtin_registry.globals if each is target for x in getattr(kind, "templates", ()))
    return any(x.prefer_literal for x in templates if getattr(x, "_overload_func", None) is chooser)


def question(kinds: tuple[Any, ...], named: dict[str, Any]) -> str:
    """The types of a call's arguments as text, for `implementation`. Most can be read by another process too."""
    try:
        text = base64.b64encode(zlib.compress(pickle.dumps((kinds, named)))).decode()
    except (pickle.PicklingError, TypeError, AttributeError):
        text = repr([hash(kind) for kind in (*kinds, *named, *named.values())])
    _QUESTIONS[text] = kinds, named
    return text


@functools.cache
def implementation(name: str, position: int, asked: str) -> tuple[Any, Any] | None:
    """The signature, if any, and the function that an overload chooses. It is asked once, as it is by Numba."""
    kinds, named = _QUESTIONS.get(asked) or pickle.loads(zlib.decompress(base64.b64decode(asked)))
    chooser = overload(name, position)[1]
    try:
        inspect.signature(chooser).bind(*kinds, **named)
    except TypeError:
        return None
    try:
        chosen = chooser(*kinds, **named)
    except NumbaError:
        return None
    return chosen if chosen is None or isinstance(chosen, tuple) else (None, chosen)


def overloads_of(function: Any) -> list[tuple[str, int]]:
    """What `overload` takes, for each of the user's overloads of a function that Numba would try before its own."""
    pairs, found = _overloads() if is_overloaded(function) else [], []
    for position, (target, chooser) in enumerate(pairs):
        if target is function:
            if not _is_users(chooser):
                break
            namesakes = [other for _, other in pairs[:position] if _name(other) == _name(chooser)]
            found.append((_name(chooser), len(namesakes)))
    return found


@functools.lru_cache(maxsize=1)
def _registered(count: int) -> set[int]:
    """The ids of what Numba has types for, among its first so many entries."""
    return {id(target) for target, _ in builtin_registry.globals[:count]}


def is_overloaded(function: Any) -> bool:
    if id(function) not in _registered(len(builtin_registry.globals)):
        return False
    templates = (
        x for each, kind in builtin_registry.globals if each is function for x in getattr(kind, "templates", ())
    )
    return any(_is_users(each._overload_func) for each in templates if hasattr(each, "_overload_func"))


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

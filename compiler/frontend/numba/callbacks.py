"""`@numba.cfunc`. Python calls the plain function, and its machine code only through `.ctypes`."""

from typing import Any

import numba
from numba.core.ccallback import CFunc

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.python import calls, numba_calls
from adjoin.compiler.frontend.state.natives import Native, native, native_method
from adjoin.compiler.frontend.state.numba_frames import in_numba
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Bound, Object
from adjoin.compiler.library.base.registry import ATTRIBUTES, METHODS
from adjoin.compiler.library.numba import pointers


@native_method(CFunc, "__call__")
def _call(t: Tracer, function: CFunc, /, *args: Any, **keywords: Any) -> Any:
    if in_numba(t):
        return _machine_code(t, function, *args, **keywords)
    return calls.call(t, numba_calls.python_function(t, function), *args, **keywords)


@native_method(CFunc, "_machine_code")
def _machine_code(t: Tracer, function: CFunc, /, *args: Any) -> Any:
    if len(args) != len(function._sig.args):
        t.fail(TypeError, f"{function.__name__} takes {len(function._sig.args)} arguments")
    given = [_as_passed(t, function, *pair) for pair in zip(args, function._sig.args)]
    plain = numba_calls.python_function(t, function)
    return numba_calls.declared(t, plain, [function._sig], function._compiler.locals, *given)


def _as_passed(t: Tracer, function: CFunc, value: Any, kind: Any) -> Any:
    is_address = isinstance(value, Object) and issubclass(value.cls, pointers.Address)
    if isinstance(kind, numba.types.CPointer) and is_address:
        return calls.call(t, pointers.typed, value, kind.dtype)
    if isinstance(kind, numba.types.CPointer) or is_address and kind != numba.types.voidptr:
        reason = f"{function.__name__} takes {kind}, and compiled code has no addresses as numbers"
        raise Unsupported(reason, "Declare a CPointer, and pass an array's `.ctypes`.")
    return value


ATTRIBUTES[CFunc, "ctypes"] = Native(lambda t, function: Bound(METHODS[CFunc, "_machine_code"], (function,)))
native(pointers.Address.data_as)(lambda t, address, kind: address)

"""Where Python raises and compiled code gives NaN or infinity. That matters only if a handler is waiting for it."""

import cmath
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array, is_number, is_static, is_weak, type_of
from adjoin.compiler.ir.nodes import Value, constant
from adjoin.compiler.library.python import builtins, iterators
from adjoin.compiler.signature.interface import Origin

# What an infinite result of finite arguments raises, if not OverflowError.
AT_POLES: dict[str, tuple[type[Exception], ...]] = {
    **dict.fromkeys(("log2", "log10", "log1p", "atanh", "atan"), (ValueError,)),
    **dict.fromkeys(("pow", "gamma", "lgamma"), (ValueError, OverflowError)),
    "log": (ValueError, ZeroDivisionError),
}


def is_watched(t: Tracer) -> bool:
    """Of the library, only the builtins apply Python's own operations to the user's numbers."""
    modules = builtins.__name__, iterators.__name__
    return bool(t.handlers) and (not t.frame.library or getattr(t.frame.actual, "__module__", "") in modules)


def _floats(t: Tracer, values: Sequence[Any]) -> list[Value]:
    return [t.scalar(each) for each in values if is_number(each) and type_of(each).inexact]


def _is_zero(t: Tracer, value: Any) -> Value:
    return t.b.apply("eq", t.scalar(value), constant(0, t.scalar(value).type))


def _overflows(t: Tracer, operands: Sequence[Any], result: Value) -> list[Value]:
    return [t.b.apply("isinf", result), *(t.b.apply("isfinite", each) for each in _floats(t, operands))]


def _numpy_error(t: Tracer) -> type[Exception] | None:
    """What NumPy may raise in place of a NaN or an infinity, if a handler here would catch it."""
    if any(issubclass(cls, Warning) and issubclass(RuntimeWarning, cls) for cls in t.handlers):
        return RuntimeWarning
    if not t.catcher(FloatingPointError):
        return None
    if t.heap.raises:
        raise refusal(t.site, "floating-point errors cannot be made to raise", "Test the result with np.isfinite.")
    setting = Origin("('raise' in __import__('numpy').geterr().values())", "geterr", True)
    raises = t.inputs.capture("raise" in np.geterr().values(), setting, constant=True)
    return FloatingPointError if raises else None


def after_numpy(t: Tracer, result: Any) -> None:
    """Of an operation in the user's code."""
    is_real = (isinstance(result, Array) or is_number(result) and not is_weak(result)) and type_of(result).inexact
    if is_real and t.handlers and not t.frame.library and (error := _numpy_error(t)):
        finite = t.call(np.all, t.call(np.isfinite, result))
        t.refuse_if_caught(error, t.b.apply("not", t.scalar(finite)))


def after_call(t: Tracer, function: Any, args: Sequence[Any], result: Any) -> Any:
    if not is_watched(t) or all(getattr(function, "__self__", None) is not each for each in (math, cmath)):
        return result
    b = t.b
    for value in _floats(t, [result]):
        numbers = (b.apply("not", b.apply("isnan", each)) for each in _floats(t, args))
        t.refuse_if_caught(ValueError, b.apply("isnan", value), *numbers)
        for error in AT_POLES.get(function.__name__, (OverflowError,)):
            t.refuse_if_caught(error, *_overflows(t, args, value))
    if function is math.log and args[1:] and is_number(args[1]):
        t.refuse_if_caught(ValueError, _is_zero(t, args[1]))
    return result


def after_operator(t: Tracer, name: str, operands: Sequence[Any], result: Any) -> Any:
    """NumPy's numbers are held to this too, since one may be Python's on some path."""
    after_numpy(t, result)
    if not is_watched(t) or not all(map(is_number, operands)):
        return result
    if name in ("truediv", "floordiv", "mod"):
        if is_static(tuple(operands)) and all(map(is_weak, operands)) and t.catcher(ZeroDivisionError):
            t.check(ZeroDivisionError, "division by zero", _is_zero(t, operands[1]))
        t.refuse_if_caught(ZeroDivisionError, _is_zero(t, operands[1]))
    for value in _floats(t, [result] if name == "pow" else []):
        zero = _is_zero(t, operands[0])
        t.refuse_if_caught(ZeroDivisionError, zero, t.b.apply("not", t.b.apply("isfinite", value)))
        t.refuse_if_caught(OverflowError, t.b.apply("not", zero), *_overflows(t, operands, value))
    return result

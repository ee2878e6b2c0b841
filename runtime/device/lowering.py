"""Tells numba-cuda, and no other target, what the functions of `maths` are in a kernel."""

import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.extending import lower_builtin
from numba.cuda.typing.templates import AbstractTemplate, infer_global, signature

from adjoin.runtime.codegen.native import call_c
from adjoin.runtime.device import complexes, integers, maths, reals
from adjoin.runtime.device.toolkit import cuda
from adjoin.runtime.maths.overrides import OVERRIDES, PREDICATES

FORMULAS = {"b": integers, "i": integers, "f": reals, "c": complexes}


def _operand_type(args: Sequence[Any]) -> tuple[str, Any]:
    """The dtype kind and the type to compute in. An integer does not widen a float32."""
    inexact = [arg for arg in args if isinstance(arg, (types.Float, types.Complex))]
    if not inexact:
        return ("b", types.boolean) if all(arg == types.boolean for arg in args) else ("i", types.int64)
    single = all(arg in (types.float32, types.complex64) for arg in inexact)
    if any(isinstance(arg, types.Complex) for arg in inexact):
        return "c", types.complex64 if single else types.complex128
    return "f", types.float32 if single else types.float64


def _result_type(name: str, operand: Any) -> Any:
    if name == "join":
        return types.complex64 if operand == types.float32 else types.complex128
    if name == "absolute":
        return getattr(operand, "underlying_float", operand)
    return types.boolean if name in PREDICATES else types.int64 if name in ("truncate", "whole") else operand


@functools.cache
def _formula(name: str, kind: str) -> Any:
    return cuda.jit(device=True)(getattr(FORMULAS[kind], name))


def _register(name: str) -> None:
    function, override = getattr(maths, name), OVERRIDES[name]

    class Template(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
            kind, operand = _operand_type([types.unliteral(arg) for arg in args])
            if keywords or kind not in override.kinds:
                return None
            return signature(_result_type(name, operand), *[operand] * len(args))

    def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        kind, operand = _operand_type(signature.args)
        if kind == "f" and override.libdevice:
            symbol = f"__nv_{override.libdevice[operand == types.float32]}"
            if name in PREDICATES:
                answer = call_c(builder, symbol, ir.IntType(32), *args)
                return builder.icmp_signed("!=", answer, answer.type(0))
            return call_c(builder, symbol, args[0].type, *args)
        callee = context.typing_context.resolve_value_type(_formula(name, kind))
        call = context.typing_context.resolve_function_type(callee, signature.args, {})
        result = context.get_function(callee, call)(builder, args)
        return context.cast(builder, result, call.return_type, signature.return_type)

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(lambda *parts: codegen(*parts))


for _name in OVERRIDES:
    _register(_name)

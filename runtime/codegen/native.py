"""Gives a plain Python function a second definition, in LLVM IR, that Numba uses in its place.

Numba's own `overload` compiles a Python body for each signature, which costs tens of milliseconds each time.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.np.arrayobj import populate_array

F = TypeVar("F", bound=Callable[..., Any])
Codegen = Callable[[Any, Any, Any, Sequence[Any]], Any]
WORD = ir.IntType(64)
UNMASKED = "_adjoin_unmasked"  # marks a library in which `chain` makes no tests
BYTES = ir.IntType(8).as_pointer()


def native(result: Callable[..., Any], codegen: Codegen) -> Callable[[F], F]:
    """`result` maps the argument types to the result's; `codegen` is a Numba lowering."""

    def register(function: F) -> F:
        class Template(AbstractTemplate):
            key = staticmethod(function)

            def generic(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
                plain = [types.unliteral(arg) for arg in args]
                return None if keywords else signature(result(*plain), *plain)

        infer_global(function, types.Function(Template))
        lower_builtin(function, types.VarArg(types.Any))(lambda *parts: codegen(*parts))
        return function

    return register


def call_c(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call the C function or LLVM intrinsic of that name."""
    prototype = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), args)


def fail_if(context: Any, builder: Any, condition: Any, kind: type[Exception], message: str) -> None:
    with builder.if_then(condition, likely=False):
        context.call_conv.return_user_exc(builder, kind, (message,))


def array_struct(context: Any, builder: Any, kind: Any, value: Any = None) -> Any:
    """An array's fields. Numba's own `make_array` searches its registries each time."""
    return cgutils.create_struct_proxy(kind)(context, builder, value=value)


def make_array(
    context: Any, builder: Any, kind: Any, data: Any, shape: Sequence[Any], strides: Any = None, owner: Any = None
) -> Any:
    """An array over `data`, in C order unless `strides` says otherwise. `owner` is its meminfo, if it has one."""
    element = context.get_data_type(kind.dtype)
    size = WORD(context.get_abi_sizeof(element))
    if strides is None:
        strides = [size] if shape else []
        for extent in reversed(shape[1:]):
            strides.insert(0, builder.mul(strides[0], extent))
    array = array_struct(context, builder, kind)
    data = builder.bitcast(data, element.as_pointer())
    populate_array(array, data=data, shape=list(shape), strides=list(strides), itemsize=size, meminfo=owner)
    return array._getvalue()


def array_words(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    """The address, extents and strides of an array."""
    array = array_struct(context, builder, kind, value)
    extents = [*cgutils.unpack_tuple(builder, array.shape), *cgutils.unpack_tuple(builder, array.strides)]
    return [builder.ptrtoint(array.data, WORD), *extents]

"""Gives a plain Python function a second definition, in LLVM IR, that Numba uses in its place.

Numba's own `overload` compiles a Python body for each signature, which costs tens of milliseconds each time.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils, fastmathpass
from numba.core.imputils import lower_builtin
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global, signature

F = TypeVar("F", bound=Callable[..., Any])
Codegen = Callable[[Any, Any, Any, Sequence[Any]], Any]
WORD = ir.IntType(64)
UNMASKED = "_adjoin_unmasked"  # marks a library in which `chain` makes no tests
BYTES = ir.IntType(8).as_pointer()
RELAXED = {"arcp", "contract"}
NATIVE = "_adjoin_native"  # the attribute in which a function has its `Native`


class Native(NamedTuple):
    result: Callable[..., Any]
    codegen: Codegen
    allocates: bool
    type: Any


def native(result: Callable[..., Any], codegen: Codegen, allocates: bool = True) -> Callable[[F], F]:
    """`result` maps the argument types to the result's; `codegen` is a Numba lowering.

    Unless it `allocates`, an array in its result has an argument's owner or none.
    """

    def register(function: F) -> F:
        class Template(AbstractTemplate):
            key = staticmethod(function)

            def generic(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
                plain = [types.unliteral(arg) for arg in args]
                return None if keywords else signature(result(*plain), *plain)

        setattr(function, NATIVE, definition := Native(result, codegen, allocates, types.Function(Template)))
        infer_global(function, definition.type)
        lower_builtin(function, types.VarArg(types.Any))(lambda *parts: codegen(*parts))
        return function

    return register


def compiled_as(routine: Any) -> Callable[[F], F]:
    """Compiled code calls a routine in place of the function, which only the interpreter runs."""
    definition = getattr(routine, NATIVE)
    return native(definition.result, definition.codegen)


def call_c(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call the C function or LLVM intrinsic of that name."""
    prototype = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), args)


def fail_if(context: Any, builder: Any, condition: Any, kind: type[Exception], message: str) -> None:
    with builder.if_then(condition, likely=False):
        context.call_conv.return_user_exc(builder, kind, (message,))


def call_emitted(context: Any, builder: Any, callee: Any, signature: Any, args: Sequence[Any]) -> Any:
    """Call a function that has Numba's convention, and pass its exception on."""
    convention, places = context.call_conv, vars(builder).setdefault("_adjoin_results", {})
    if (kind := callee.function_type.args[0].pointee) not in places:
        places[kind] = cgutils.alloca_once(builder, kind)
    exception = convention._get_excinfo_argument(builder.function)
    parts = convention._get_arg_packer(signature.args).as_arguments(builder, args)
    code = builder.call(callee, [places[kind], exception, *parts])
    with builder.if_then(cgutils.is_not_null(builder, code), likely=False):
        if isinstance(builder, Builder):
            builder.ret(code)
        else:  # the user's code, which may have a `try`
            status = convention._get_return_status(builder, code, builder.load(exception))
            convention.return_status_propagate(builder, status)
    return context.get_returned_value(builder, signature.return_type, builder.load(places[kind]))


def helper(module: Any, name: str, prototype: Any, build: Callable[..., Any], *attributes: str) -> Any:
    """A private function that a module has once. `build` takes a builder and the parameters, and gives the result."""
    if (function := module.globals.get(f"adjoin.{name}")) is None:
        function = ir.Function(module, prototype, f"adjoin.{name}")
        function.linkage = "internal"
        for attribute in attributes:
            function.attributes.add(attribute)
        builder = Builder(function.append_basic_block())
        result = build(builder, *function.args)
        builder.ret_void() if result is None else builder.ret(result)
    return function


def call_apart(context: Any, builder: Any, name: str, build: Callable[..., Any], *args: Any) -> Any:
    """Runs what `build` makes of some words, which may raise or give a word. Out of line, LLVM compiles it once."""

    def body(builder: Any, result: Any, exception: Any, *args: Any) -> Any:
        if (word := build(builder, *args)) is not None:
            builder.store(word, result)
        return callconv.RETCODE_OK

    signature = types.int64(*[types.int64] * len(args))
    prototype = context.call_conv.get_function_type(types.int64, signature.args)
    return call_emitted(context, builder, helper(builder.module, name, prototype, body, "noinline"), signature, args)


class Builder(ir.IRBuilder):
    """For emitted code. It takes a field straight from where it was put in, which leaves LLVM much less to do."""

    is_hot = True  # whether this may be part of an innermost loop
    is_tight = True  # whether that loop is so short that one chain of operations can set its pace
    is_private = False  # whether what this statement makes is dead before it runs again, and before the function ends
    stack_bytes = 0  # of the arrays that it has put on the stack

    def extract_value(self, whole: Any, position: Any, name: str = "") -> Any:
        source = whole
        while type(source) is ir.InsertValue and len(source.indices) == 1:
            if source.indices[0] == position:
                return source.value
            source = source.aggregate
        return super().extract_value(whole, position, name)


def relax(function: Any) -> None:
    """Lets LLVM fuse a function's multiplications with additions, and divide by reciprocals."""
    fastmathpass.FastFloatBinOpVisitor(RELAXED).visit_Function(function)
    fastmathpass.FastFloatCallVisitor(RELAXED).visit_Function(function)


def packed(builder: Any, kind: Any, fields: Sequence[Any]) -> Any:
    """A structure of an LLVM type, from its first fields."""
    whole = kind(ir.Undefined)
    for position, field in enumerate(fields):
        whole = builder.insert_value(whole, field, position)
    return whole


class ArrayFields:
    """Reads an array's fields. Numba's own proxy would copy it to the stack."""

    NAMES = "meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides"

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def __getattr__(self, name: str) -> Any:
        return self.builder.extract_value(self.value, self.NAMES.index(name))


@functools.cache
def size_of(data: Any) -> int:
    """Of an LLVM type. To tell it, llvmlite compiles a module."""
    return int(cpu_target.target_context.get_abi_sizeof(data))


def make_array(
    context: Any, builder: Any, kind: Any, data: Any, shape: Sequence[Any], strides: Any = None, owner: Any = None
) -> Any:
    """An array over `data`, in C order unless `strides` says otherwise. `owner` is its meminfo, if it has one."""
    element, extents = context.get_data_type(kind.dtype), ir.ArrayType(WORD, kind.ndim)
    size = WORD(size_of(element))
    if strides is None:
        strides = [size] if shape else []
        for extent in reversed(shape[1:]):
            strides.insert(0, builder.mul(strides[0], extent))
    count = functools.reduce(functools.partial(builder.mul, flags=["nsw"]), shape) if shape else WORD(1)
    fields = [BYTES(None) if owner is None else owner, BYTES(None), count, size]
    fields += [builder.bitcast(data, element.as_pointer()), packed(builder, extents, shape)]
    return packed(builder, context.get_value_type(kind), [*fields, packed(builder, extents, list(strides))])


def array_words(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    """The address, extents and strides of an array."""
    array = ArrayFields(builder, value)
    extents = [*cgutils.unpack_tuple(builder, array.shape), *cgutils.unpack_tuple(builder, array.strides)]
    return [builder.ptrtoint(array.data, WORD), *extents]

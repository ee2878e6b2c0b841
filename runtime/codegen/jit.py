"""Compiles emitted functions with Numba, each together with the routines that it calls.

Emitted code keeps promises that ordinary code does not, and this relies on them:
- an integer index is in range and not negative, so no access pays for wrapping around;
- `total += x` on a float variable is a plain sum, whose terms may be added in any order;
- a variable keeps one type, and no Python feature needs rewriting, so most of Numba's passes are left out.
Unless a function is `exact`, it may also fuse multiplications with additions and divide by reciprocals.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
from numba import types
from numba.core import cgutils, compiler, ir, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.cpu_options import FastMathOptions

from adjoin.runtime.codegen.host import annotated_result
from adjoin.runtime.codegen.linking import LinkingLower
from adjoin.runtime.codegen.loops import LoopHints
from adjoin.runtime.codegen.native import F, array_struct, native

RELAXED = {"arcp", "contract"}
LONG = 10_000  # statements of Numba's IR, of which an emitted line has about seven
ARITHMETIC = {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul", operator.truediv: "fdiv"}


class _Lower(LinkingLower):
    def pre_lower(self) -> None:
        super().pre_lower()
        _routines(self.library)[self.func_ir.func_id.func, tuple(self.fndesc.argtypes)] = self.fndesc
        self.hints = LoopHints(self.module, self.func_ir, self.fndesc.typemap)
        gives_arrays = self.context.data_model_manager[self.fndesc.restype].contains_nrt_meminfo()
        self.borrows = not self.flags.no_cpython_wrapper or self.context.enable_nrt and not gives_arrays
        self.labels = {id(block): label for label, block in self.blocks.items()}
        # The function of its own comes first, and its routines are lowered into the same library.
        size = sum(len(block.body) for block in self.blocks.values())
        self.in_a_long_function = self.library.__dict__.setdefault("_adjoin_size", size) > LONG

    def lower_block(self, block: Any) -> None:
        self.label = self.labels[id(block)]
        super().lower_block(block)
        self.hints.jump(self.label, block.terminator, self.builder.block.terminator)

    def post_lower(self) -> None:
        super().post_lower()
        self.hints.finish()
        if self.flags.noalias and (self.hints.is_nested or self.in_a_long_function):
            # One compilation serves every call, and LLVM is slow on huge functions.
            self.function.attributes.add("noinline")

    def lower_assign(self, kind: Any, statement: Any) -> Any:
        """The caller keeps its arrays alive, and gets none back. So their references need no counting."""
        value = super().lower_assign(kind, statement)
        if isinstance(statement.value, ir.Arg) and isinstance(kind, types.Array) and self.borrows:
            self.decref(kind, value)
            array = array_struct(self.context, self.builder, kind, value)
            array.meminfo = cgutils.get_null_value(array.meminfo.type)
            return array._getvalue()
        return value

    def _access(self, make: Callable[[], Any]) -> Any:
        instructions = self.builder.block.instructions
        count = len(instructions)
        result = make()
        self.hints.access(self.label, instructions[count:])
        return result

    def _element(self, array: Any, index: Any) -> Any:
        """The address of `array[index]`, or None if that is not one element."""
        kind, index_kind = self.typeof(array.name), self.typeof(index.name)
        several = isinstance(index_kind, types.BaseTuple)
        kinds = list(index_kind) if several else [index_kind]
        if not isinstance(kind, types.Array) or len(kinds) != kind.ndim or not kinds:
            return None
        if not all(isinstance(each, types.Integer) for each in kinds):
            return None
        value = self.loadvar(index.name)
        indices = cgutils.unpack_tuple(self.builder, value, len(kinds)) if several else [value]
        struct = array_struct(self.context, self.builder, kind, self.loadvar(array.name))
        if kind.layout != "C":
            return cgutils.get_item_pointer(self.context, self.builder, kind, struct, indices)
        offset = indices[0]
        for extent, position in zip(cgutils.unpack_tuple(self.builder, struct.shape)[1:], indices[1:]):
            offset = self.builder.add(self.builder.mul(offset, extent, flags=["nsw"]), position, flags=["nsw"])
        return self.builder.gep(struct.data, [offset], inbounds=True)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        address = self._element(target, index)
        if address is None:
            return super().lower_setitem(target, index, value, signature)
        dtype = self.typeof(target.name).dtype
        item = self.context.cast(self.builder, self.loadvar(value.name), self.typeof(value.name), dtype)
        return self._access(lambda: self.context.pack_value(self.builder, dtype, item, address))

    def lower_expr(self, result: Any, expr: Any) -> Any:
        if expr.op in ("getitem", "static_getitem"):
            index = expr.index if expr.op == "getitem" else expr.index_var
            if index is not None and (address := self._element(expr.value, index)) is not None:
                dtype = self.typeof(expr.value.name).dtype
                item = self._access(lambda: self.context.unpack_value(self.builder, dtype, address))
                return self.context.cast(self.builder, item, dtype, result)
        elif expr.op == "binop" and expr.fn in ARITHMETIC and isinstance(result, types.Float):
            # Most of what is emitted, and Numba is slow to look each one up.
            if self.typeof(expr.lhs.name) == self.typeof(expr.rhs.name) == result:
                return getattr(self.builder, ARITHMETIC[expr.fn])(
                    self.loadvar(expr.lhs.name), self.loadvar(expr.rhs.name)
                )
        elif expr.op == "inplace_binop" and expr.fn in (operator.iadd, operator.isub):
            same = self.typeof(expr.lhs.name) == self.typeof(expr.rhs.name) == result
            if same and isinstance(result, types.Float) and not expr.lhs.is_temp:
                self.hints.sum(self.label)
                add = self.builder.fadd if expr.fn is operator.iadd else self.builder.fsub
                return add(self.loadvar(expr.lhs.name), self.loadvar(expr.rhs.name), flags=["reassoc", "nsz"])
        return super().lower_expr(result, expr)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "adjoin_lowering"
    lowering_class = _Lower


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = PassManager("adjoin")
        for stage in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.GenericRewrites,
            typed_passes.NopythonTypeInference,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            _Lowering,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(stage)
        manager.finalize()
        return [manager]


def _routines(library: Any) -> dict[Any, Any]:
    """The functions that have been lowered into a library, or are being lowered, by function and argument types."""
    routines: dict[Any, Any] = vars(library).setdefault("_adjoin_routines", {})
    return routines


def routine(*, exact: bool = False, disjoint: bool = False) -> Callable[[F], F]:
    """Compile a function into each compiled function that calls it. Its result's Numba type must be annotated.

    `disjoint` promises that no array that it writes overlaps another argument, and that it allocates nothing.
    """

    def decorate(function: F) -> F:
        def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
            return context.call_internal(builder, lowered(context, function, signature), signature, args)

        vars(function).update(exact=exact, disjoint=disjoint)
        return native(lambda *args: annotated_result(function), codegen)(function)

    return decorate


def lowered(context: Any, function: Any, signature: Any) -> Any:
    """The description of a routine, which is compiled into the current library if it is not there yet."""
    library, key = context.active_code_library, (function, tuple(signature.args))
    if key not in _routines(library):
        lower_into(library, function, signature.args, signature.return_type)
    return _routines(library)[key]


def lower_into(library: Any, function: Any, args: Sequence[Any], result: Any, wrapped: bool = False) -> Any:
    """Gives Numba's account of the compilation. A function that is `wrapped` can be called from Python."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cfunc_wrapper = True
    flags.no_cpython_wrapper, flags.release_gil = not wrapped, wrapped
    flags.error_model, flags.fastmath = "numpy", FastMathOptions(False if function.exact else RELAXED)
    flags.noalias, flags.nrt = function.disjoint, not function.disjoint
    target = numba.core.registry.cpu_target
    return compiler.compile_extra(
        *(target.typing_context, target.target_context, function, args, result),
        flags=flags,
        locals={},
        library=library,
        pipeline_class=_Pipeline,
    )

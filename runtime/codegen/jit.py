"""Compiles emitted functions with Numba, each together with the routines that it calls.

Emitted code keeps promises that ordinary code does not, and this relies on them:
- an integer index is in range and not negative, so no access pays for wrapping around;
- `total += x` on a float variable is a plain sum, whose terms may be added in any order;
- a variable keeps one type, and no Python feature needs rewriting, so Numba's passes are left out between reading the
  bytecode and lowering it.
Unless a function is `exact`, it may also fuse multiplications with additions and divide by reciprocals.
"""

import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import (
    bytecode,
    cgutils,
    compiler,
    funcdesc,
    imputils,
    interpreter,
    ir,
    itanium_mangler,
    targetconfig,
)
from numba.core.cpu_options import FastMathOptions
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from adjoin.runtime.codegen import operations, status
from adjoin.runtime.codegen.host import annotated_result
from adjoin.runtime.codegen.inference import Callee, Typing
from adjoin.runtime.codegen.linking import LinkingLower
from adjoin.runtime.codegen.loops import LoopHints
from adjoin.runtime.codegen.native import BYTES, NATIVE, RELAXED, Builder, F, call_emitted, native, packed, relax

LONG = 3_500  # statements of Numba's IR, of which an emitted line has about four
TIGHT = 400  # likewise
NAMES = Callee, types.Function, types.Module, types.NumberClass, types.TypeRef, types.NoneType, types.StringLiteral
EXTREMES = "llvm.maximum", "llvm.minimum"
SUMS = {operator.iadd: "fadd", operator.isub: "fsub"}


class _Reader(interpreter.Interpreter):
    def post_process(self, peepholes: Any, function: Any) -> Any:
        """Of what Numba mends after reading the bytecode, emitted code has only long tuples."""
        return interpreter.peep_hole_list_to_tuple(function)


class _Lower(LinkingLower):
    def __init__(self, context: Any, library: Any, description: Any, typing: Typing, module: Any) -> None:
        """A routine goes into its caller's `module`."""
        self.typing, self.is_routine, self.genlower = typing, module is not None, None
        gives_arrays = context.data_model_manager[typing.result].contains_nrt_meminfo()
        # The caller keeps its arrays alive. So unless it can get one back, their references need no counting.
        self.borrows = not gives_arrays or not targetconfig.ConfigStack().top().no_cpython_wrapper
        super().__init__(context, library, description, typing.function)
        if self.is_routine:
            self.module = module

    def is_new(self, value: Any) -> bool:
        if type(value) is ir.Arg:
            return not self.borrows
        if type(value) is ir.Expr and value.op == "call":
            callee = getattr(self.typeof(value.func.name), "typing_key", None)
            return not hasattr(callee, NATIVE) or getattr(callee, NATIVE).allocates
        return type(value) is not ir.Expr or value in self.typing.signatures

    def setup_function(self, description: Any) -> None:
        """As Numba's, but without naming each part of each argument, which is slow."""
        prototype = self.call_conv.get_function_type(description.restype, description.argtypes)
        self.function = llvm.Function(self.module, prototype, description.llvm_func_name)
        self.function.linkage = "internal" if self.is_routine else ""
        for argument in self.function.args if description.noalias else self.function.args[:2]:
            if isinstance(argument.type, llvm.PointerType):
                argument.add_attribute("captures(none)")
                argument.add_attribute("noalias")
        self.entry_block = self.function.append_basic_block("entry")
        self.builder = Builder(self.entry_block)
        self.call_helper = self.call_conv.init_call_helper(self.builder)
        _routines(self.module)[self.func_ir.func_id.func, description.argtypes] = description

    def pre_lower(self) -> None:
        super().pre_lower()
        self.hints = LoopHints(self.module, self.func_ir, self.graph, self.fndesc.typemap)
        ends = (block.terminator for block in self.blocks.values())
        returned = [end.value.name for end in ends if type(end) is ir.Return]
        self.lasting = self.lifetimes.handed_to([*self.in_memory, *returned])
        # The function of its own comes first.
        size = sum(map(len, self.reads.values()))
        self.in_a_long_function = vars(self.module).setdefault("_adjoin_size", size) > LONG

    def post_lower(self) -> None:
        super().post_lower()
        self.hints.finish()
        if self.flags.noalias and (self.hints.is_nested or self.in_a_long_function):
            # One compilation serves every call, and LLVM is slow on huge functions.
            self.function.attributes.add("noinline")
        # For a short row, a loop is quicker than a call of memcpy. llvmlite's `add` knows no such attribute.
        set.update(self.function.attributes, [f'"no-builtin-{name}"' for name in ("memcpy", "memmove", "memset")])
        if self.flags.fastmath:
            relax(self.function)

    def enter(self, label: int) -> None:
        """A routine or subroutine that has no loops may be called from a hot one."""
        super().enter(label)
        size = self.hints.innermost_size(label)
        self.builder.is_hot = size is not None or self.flags.no_cpython_wrapper and not self.hints.loops
        self.builder.is_tight = size is not None and size <= TIGHT

    def lower_inst(self, statement: Any) -> None:
        if statement in self.typing.operations:
            self._operate(statement)
        elif type(statement) is ir.Jump:
            self.hints.jump(self.label, statement, self.builder.branch(self.blkmap[statement.target]))
        elif type(statement) is ir.Branch:
            targets = self.blkmap[statement.truebr], self.blkmap[statement.falsebr]
            self.hints.jump(
                self.label, statement, self.builder.cbranch(self._as(statement.cond, types.bool_), *targets)
            )
        else:
            super().lower_inst(statement)

    def lower_assign(self, kind: Any, statement: Any) -> Any:
        value, name = statement.value, statement.target.name
        if type(value) is ir.Expr:
            # A routine may be recursive, so its frame stays small.
            self.builder.is_private = name not in self.lasting and not self.is_routine
            return self.lower_expr(kind, value)
        if type(value) in (ir.Const, ir.Global):
            return self._constant(kind, value.value)
        if type(value) is ir.Arg and self.borrows and isinstance(kind, types.Array):
            array = self._cast(self.fnargs[value.index], self.fndesc.argtypes[value.index], kind)
            return self.builder.insert_value(array, BYTES(None), 0)
        return super().lower_assign(kind, statement)

    def _constant(self, kind: Any, value: Any) -> Any:
        if isinstance(kind, NAMES):
            return self.context.get_dummy_value()
        if kind is types.int64 and type(value) is int or kind is types.float64 and type(value) is float:
            return (llvm.DoubleType() if kind is types.float64 else llvm.IntType(64))(value)
        if isinstance(kind, types.BaseTuple):
            return packed(self.builder, self.context.get_value_type(kind), list(map(self._constant, kind, value)))
        return self.context.get_constant_generic(self.builder, kind, value)

    def lower_expr(self, result: Any, expr: Any) -> Any:
        typing = self.typing
        if expr in typing.operations:
            return self._cast(self._operate(expr), typing.operations[expr][0].signature.return_type, result)
        if expr in typing.constants:
            return self._constant(result, typing.constants[expr])
        if expr in typing.callees:
            signature = typing.signatures[expr]
            value = self._lower_call_normal(typing.callees[expr], expr, signature)
            return self._cast(self.context.get_dummy_value() if value is None else value, signature.return_type, result)
        if (part := self._part(expr)) is not None:
            value = self._cast(self.builder.extract_value(self.loadvar(expr.value.name), part[0]), part[1], result)
            self.incref(result, value)
            return value
        return super().lower_expr(result, expr)

    def _part(self, expr: Any) -> tuple[int, Any] | None:
        """If an expression takes a field of a structure, its position and type."""
        if expr.op not in ("pair_first", "pair_second", "static_getitem", "getattr"):
            return None
        whole = self.typeof(expr.value.name)
        if expr.op == "static_getitem":
            return expr.index, whole[expr.index]
        if expr.op != "getattr":
            return (0, whole.first_type) if expr.op == "pair_first" else (1, whole.second_type)
        if isinstance(whole, (types.Array, types.Complex)) and expr.attr in ("shape", "real", "imag"):
            model = self.context.data_model_manager[whole]
            return (
                (model.get_field_position(expr.attr), model.get_type(expr.attr)) if expr.attr in model._fields else None
            )
        return None

    def _operate(self, node: Any) -> Any:
        (signature, codegen), operands = self.typing.operations[node]
        args = list(map(self._as, operands, signature.args))
        if type(node) is ir.Expr and node.op == "inplace_binop" and node.fn in SUMS and not node.lhs.is_temp:
            if isinstance(signature.return_type, types.Float) and self.typeof(node.rhs.name) == signature.return_type:
                self.hints.sum(self.label)
                return getattr(self.builder, SUMS[node.fn])(*args, flags=["reassoc", "nsz"])
        instructions = self.builder.block.instructions
        count = len(instructions)
        value = codegen(self.context, self.builder, signature, args)
        if codegen in (operations.load, operations.store):
            self.hints.access(self.label, instructions[count:])
        elif any(isinstance(x, llvm.CallInstr) and x.callee.name.startswith(EXTREMES) for x in instructions[count:]):
            self.hints.sum(self.label)
        return self.context.get_dummy_value() if value is None else value

    def _as(self, variable: Any, kind: Any) -> Any:
        return self._cast(self.loadvar(variable.name), self.typeof(variable.name), kind)

    def _cast(self, value: Any, source: Any, target: Any) -> Any:
        return value if source is target else self.context.cast(self.builder, value, source, target)


def _routines(module: Any) -> dict[Any, Any]:
    """The functions that have been lowered into a module, or are being lowered, by function and argument types."""
    routines: dict[Any, Any] = vars(module).setdefault("_adjoin_routines", {})
    return routines


def routine(*, exact: bool = False, disjoint: bool = False) -> Callable[[F], F]:
    """Compile a function into each compiled function that calls it. Its result's Numba type must be annotated.

    `disjoint` promises that no array that it writes overlaps another argument, and that it allocates nothing.
    """

    def decorate(function: F) -> F:
        def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
            return call_emitted(context, builder, lowered(context, builder, function, signature), signature, args)

        vars(function).update(exact=exact, disjoint=disjoint)
        return native(lambda *args: annotated_result(function), codegen)(function)

    return decorate


def lowered(context: Any, builder: Any, function: Any, signature: Any) -> Any:
    """The LLVM function of a routine, which is lowered into the builder's module if it is not there yet."""
    module, args = builder.module, tuple(signature.args)
    if (function, args) not in _routines(module):
        _lower(context.active_code_library, module, function, args, signature.return_type, wrapped=False)
        status.advance(function)
    return module.globals[_routines(module)[function, args].llvm_func_name]


def lower_into(library: Any, function: Any, args: Sequence[Any], result: Any, wrapped: bool = False) -> Any:
    """Gives Numba's lowering of a function of its own. One that is `wrapped` can be called from Python."""
    context = _target()
    with context.push_code_library(library):
        lower = _lower(library, None, function, tuple(args), result, wrapped)
        lower.emit_environment_object()
        context.post_lowering(lower.module, library)
        library.add_ir_module(lower.module)
        if wrapped:
            lower.create_cpython_wrapper(release_gil=True)
    return lower


def _target() -> Any:
    """Numba's context, with only the tables that `operations` needs. It loads the others if a look-up fails."""
    context = cpu_target.target_context
    rtsys.initialize(context)
    for name in ("numba.core.boxing", "numba.cpython.numbers", "numba.cpython.tupleobj", "numba.np.arrayobj"):
        importlib.import_module(name)
    context.install_registry(imputils.builtin_registry)
    return context


@functools.cache
def _flags(exact: bool, disjoint: bool, wrapped: bool) -> Any:
    """What Numba compiles on behalf of a function inherits these."""
    flags = compiler.Flags()
    flags.no_cpython_wrapper = not wrapped
    flags.error_model, flags.fastmath = "numpy", FastMathOptions(False if exact else RELAXED)
    flags.noalias, flags.nrt = disjoint, not disjoint
    return flags


def _lower(library: Any, module: Any, function: Any, args: tuple[Any, ...], result: Any, wrapped: bool) -> _Lower:
    identity, flags = (
        bytecode.FunctionIdentity.from_function(function),
        _flags(function.exact, function.disjoint, wrapped),
    )
    with targetconfig.ConfigStack().enter(flags):
        typing = Typing(_Reader(identity).interpret(bytecode.ByteCode(identity)), args, result)
        description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            *(typing.function, typing.types, typing.result, typing.signatures),
            mangler=lambda name, args, abi_tags, uid: itanium_mangler.mangle(name, (), uid=uid),
            inline=False,
            noalias=function.disjoint,
            abi_tags=(),
        )
        # Numba's own `make_array` loads all of its tables, to look for subclasses of arrays.
        context = compiler._make_subtarget(cpu_target.target_context, flags).subtarget(
            make_array=cgutils.create_struct_proxy
        )
        lower = _Lower(context, library, description, typing, module)
        lower.lower_normal_function(description)
    return lower

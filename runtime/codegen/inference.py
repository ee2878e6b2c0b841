"""Types Numba's IR of an emitted function, and chooses the operation for each of its expressions.

A variable of emitted code keeps one type, which its first assignment gives. So one pass in the order of the text
nearly always does, where Numba's own inference solves constraints. What `operations` lacks, Numba resolves.
"""

import functools
import operator
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core import errors, ir
from numba.core.datamodel import models, register_default
from numba.core.registry import cpu_target
from numba.np.numpy_support import from_dtype

from adjoin.runtime.codegen.native import NATIVE
from adjoin.runtime.codegen.operations import Operation, find

SCALARS = {bool: types.boolean, float: types.float64, complex: types.complex128, type(None): types.none}
_operations: dict[tuple[Any, ...], Operation | None] = {}


class Callee(types.Dummy):
    """A function whose Numba type has not been needed."""

    def __init__(self, function: Any) -> None:
        self.typing_key = function
        super().__init__(f"Callee({function!r} at {id(function)})")


register_default(Callee)(models.OpaqueModel)


def _numba() -> Any:
    """Numba's typing context, with all of its tables. Loading them takes longer than a short function's compilation."""
    cpu_target.target_context.refresh()
    return cpu_target.typing_context


@functools.cache
def _type_of_name(thing: Any) -> Any:
    """Of a module, a class or a function."""
    if isinstance(thing, ModuleType):
        return types.Module(thing)
    if isinstance(thing, type) and issubclass(thing, (np.number, np.bool_)):
        return types.NumberClass(from_dtype(np.dtype(thing)))
    if isinstance(thing, types.Type):
        return types.NumberClass(thing) if isinstance(thing, (types.Number, types.Boolean)) else types.TypeRef(thing)
    return getattr(thing, NATIVE).type if hasattr(thing, NATIVE) else Callee(thing)


def _type_of(value: Any) -> Any:
    if type(value) in SCALARS:
        return SCALARS[type(value)]
    if type(value) is int and abs(value) < 2**63:
        return types.int64
    if type(value) is tuple:
        return types.BaseTuple.from_types([_type_of(item) for item in value])
    if type(value) is str:
        return types.literal(value)
    if callable(value) or isinstance(value, ModuleType):
        return _type_of_name(value)
    kind = _numba().resolve_value_type(value)
    return kind.copy(readonly=True) if isinstance(kind, types.Array) else kind


def _numbas_type(kind: Any) -> Any:
    return _numba().resolve_value_type(kind.typing_key) if isinstance(kind, Callee) else kind


class Typing:
    """`types` is by variable. Each expression or store has one of `operations`, or else one of Numba's `signatures`."""

    def __init__(self, function: Any, args: Sequence[Any], result: Any) -> None:
        """A `result` of None is inferred."""
        self.function, self.args = function, args
        self.types: dict[str, Any] = {f"arg.{name}": kind for name, kind in zip(function.arg_names, args)}
        self.operations: dict[Any, tuple[Operation, Sequence[Any]]] = {}  # with their operands
        self.signatures: dict[Any, Any] = {}
        self.callees: dict[Any, Any] = {}  # the Numba types of what the calls among `signatures` call
        self.constants: dict[Any, Any] = {}  # the values of expressions that name a module's attribute
        blocks = [block for _, block in sorted(function.blocks.items())]
        for block in blocks:
            _simplify_raise(function, block)
        self._settle([statement for block in blocks for statement in block.body])
        returned = [block.terminator.value.name for block in blocks if type(block.terminator) is ir.Return]
        kinds = [self.types[name] for name in returned] or [types.none]
        self.result = functools.reduce(_unified, kinds) if result is None else result
        self.types.update(dict.fromkeys(returned, self.result))

    def _settle(self, statements: Sequence[Any]) -> None:
        """Another pass follows if a type has widened, or a variable is read above its first assignment."""
        known = self.types
        while True:
            count, has_widened, missing = len(known), False, None
            for statement in statements:
                try:
                    if type(statement) is ir.Assign:
                        kind = self._value(statement.value)
                        if (before := known.setdefault(statement.target.name, kind)) is not kind:
                            known[statement.target.name] = kind = _unified(before, kind)
                            has_widened |= kind != before
                    elif type(statement) is ir.SetItem:
                        self._apply(statement, operator.setitem, [statement.target, statement.index, statement.value])
                except _Untyped as error:
                    missing = missing or errors.TypingError(f"{error} is never assigned", loc=statement.loc)
            if not has_widened and missing is None:
                return
            if not has_widened and missing is not None and len(known) == count:
                raise missing

    def _kinds(self, variables: Sequence[Any]) -> list[Any]:
        try:
            return [self.types[variable.name] for variable in variables]
        except KeyError as error:
            raise _Untyped(error.args[0]) from None

    def _value(self, value: Any) -> Any:
        if type(value) is ir.Expr:
            return self._expression(value)
        if type(value) is ir.Var:
            return self._kinds([value])[0]
        return self.args[value.index] if type(value) is ir.Arg else _type_of(value.value)

    def _expression(self, expr: Any) -> Any:
        match expr.op:
            case "binop":
                return self._apply(expr, expr.fn, [expr.lhs, expr.rhs])
            case "inplace_binop":
                is_mutable = self._kinds([expr.lhs])[0].mutable
                return self._apply(expr, expr.fn if is_mutable else expr.immutable_fn, [expr.lhs, expr.rhs])
            case "getitem":
                return self._apply(expr, operator.getitem, [expr.value, expr.index])
            case "call":
                return self._call(expr)
            case "unary":
                return self._apply(expr, expr.fn, [expr.value])
            case "getiter" | "iternext":
                return self._apply(expr, expr.op, [expr.value])
            case "build_tuple":
                return _tuple_of(*self._kinds(expr.items))
            case "getattr" | "pair_first" | "pair_second" | "static_getitem" | "exhaust_iter" | "cast":
                return self._part(expr, *self._kinds([expr.value]))
        raise errors.UnsupportedError(f"emitted code has no {expr.op}", loc=expr.loc)

    def _part(self, expr: Any, whole: Any) -> Any:
        match expr.op:
            case "getattr" if isinstance(whole, types.Module):
                self.constants[expr] = getattr(whole.pymod, expr.attr)
                return _type_of(self.constants[expr])
            case "getattr" if isinstance(whole, types.Array) and expr.attr == "shape":
                return _tuple_of(*[types.int64] * whole.ndim)
            case "getattr" if isinstance(whole, types.Complex) and expr.attr in ("real", "imag"):
                return whole.underlying_float
            case "getattr":
                return _found(_numba().resolve_getattr(whole, expr.attr), expr, [whole])
            case "pair_first":
                return whole.first_type
            case "pair_second":
                return whole.second_type
            case "static_getitem":  # only in unpacking a tuple
                return whole[expr.index]
        return whole

    def _call(self, expr: Any) -> Any:
        if expr.vararg is not None:  # CPython passes more than 30 arguments as a tuple
            expr.args, expr.vararg = [*expr.args, *self.function.get_definition(expr.vararg).items], None
        [kind] = self._kinds([expr.func])
        callee = kind.instance_type if isinstance(kind, types.NumberClass) else getattr(kind, "typing_key", None)
        if callee is not None and not expr.kws and (result := self._direct(expr, callee, expr.args)) is not None:
            return result
        self.callees[expr] = kind = _numbas_type(kind)
        keywords = {name: self._kinds([variable])[0] for name, variable in expr.kws}
        return self._resolved(expr, kind, expr.args, keywords)

    def _apply(self, node: Any, callee: Any, operands: Sequence[Any]) -> Any:
        if (result := self._direct(node, callee, operands)) is not None:
            return result
        return self._resolved(node, callee if isinstance(callee, str) else _numbas_type(Callee(callee)), operands, {})

    def _direct(self, node: Any, callee: Any, operands: Sequence[Any]) -> Any:
        kinds = self._kinds(operands)
        key = callee, *[kind._code for kind in kinds]  # types are slow to hash
        if key not in _operations:
            _operations[key] = find(callee, kinds)
        if (operation := _operations[key]) is None:
            self.operations.pop(node, None)
            return None
        self.operations[node] = operation, operands
        return operation.signature.return_type

    def _resolved(self, node: Any, callee: Any, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        kinds = tuple(self._kinds(operands))
        self.signatures[node] = _found(_numba().resolve_function_type(callee, kinds, keywords), node, kinds)
        return self.signatures[node].return_type


class _Untyped(Exception):
    """Has the name of a variable that has no type yet."""


@functools.cache
def _tuple_of(*kinds: Any) -> Any:
    return types.UniTuple(kinds[0], len(kinds)) if len(set(kinds)) == 1 else types.Tuple(kinds)


def _found(answer: Any, node: Any, kinds: Sequence[Any]) -> Any:
    if answer is None:
        raise errors.TypingError(f"Numba has no {node} for {', '.join(map(str, kinds))}", loc=node.loc)
    return answer


def _unified(first: Any, second: Any) -> Any:
    if (kind := cpu_target.typing_context.unify_pairs(first, second)) is None:
        raise errors.TypingError(f"a variable has both {first} and {second}")
    return kind


def _simplify_raise(function: Any, block: Any) -> None:
    """The exception has constant arguments, so it is made by the interpreter, and not by a call here."""
    if type(last := block.terminator) is ir.Raise:
        found = function.infer_constant(last.exception)
        error, args = (found[0], tuple(found[1])) if isinstance(found, tuple) else (found, None)
        rest = [each for each in block.body[:-1] if getattr(each, "target", None) != last.exception]
        block.body = [*rest, ir.StaticRaise(error, args, last.loc)]

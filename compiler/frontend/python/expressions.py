"""Evaluates expressions to abstract values."""

import ast
import builtins
import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst
import numpy as np

from adjoin.compiler.base.code import call_code, template
from adjoin.compiler.base.errors import Unsupported, refusal
from adjoin.compiler.frontend.python import (
    attributes,
    containers,
    identity,
    iteration,
    numba_typing,
    operators,
    python_calls,
    sets,
    statements,
    text,
)
from adjoin.compiler.frontend.state import control, unions
from adjoin.compiler.frontend.state.numba_frames import absolute_index, is_typed_by_numba
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    Choice,
    Closure,
    Frame,
    Number,
    Object,
    Super,
    Unordered,
    is_dict,
    number,
)
from adjoin.compiler.ir.nodes import Const, Value, constant
from adjoin.compiler.ir.types import BOOL
from adjoin.compiler.signature import numba_functions

OPERATOR_NAMES = {
    **{"Add": "add", "Subtract": "sub", "Multiply": "mul", "Divide": "truediv", "FloorDivide": "floordiv"},
    **{"Modulo": "mod", "Power": "pow", "MatrixMultiply": "matmul", "LeftShift": "lshift", "RightShift": "rshift"},
    **{"BitAnd": "and", "BitOr": "or", "BitXor": "xor", "Minus": "neg", "Plus": "pos", "BitInvert": "invert"},
    **{
        "Equal": "eq",
        "NotEqual": "ne",
        "LessThan": "lt",
        "LessThanEqual": "le",
        "GreaterThan": "gt",
        "GreaterThanEqual": "ge",
    },
}
KEYWORD_CONSTANTS = {"None": None, "True": True, "False": False}
_literal = functools.lru_cache(maxsize=4096)(ast.literal_eval)


def operator_name(node: cst.CSTNode) -> str:
    return OPERATOR_NAMES[type(node).__name__.removesuffix("Assign")]


def evaluate(t: Tracer, node: cst.BaseExpression) -> Any:
    if (rule := _RULES.get(type(node))) is None:
        t.at(node)
        raise Unsupported(f"this kind of expression ({type(node).__name__}) is not supported")
    return rule(t, node)


def condition(t: Tracer, node: cst.BaseExpression) -> Value:
    """The truth of an expression: `a and b` is then a condition whatever a and b are."""
    if type(node) is cst.BooleanOperation:
        first, is_and = condition(t, node.left), isinstance(node.operator, cst.And)
        arms = [lambda: number(condition(t, node.right), True), lambda: not is_and]
        return t.scalar(control.branch(t, first, *(arms if is_and else arms[::-1])), BOOL)
    return operators.truth(t, evaluate(t, node))


def identifier(t: Tracer, node: cst.Name) -> str:
    """The name as Python sees it: mangled if it is private to a class."""
    if not (name := node.value).startswith("__"):
        return name
    owner = t.frame.syntax.source.owner.lstrip("_") if t.frame.syntax else ""
    return f"_{owner}{name}" if owner and not name.endswith("__") else name


def lookup(t: Tracer, name: str) -> Any:
    frame: Frame | None = t.frame
    while frame is not None:
        if (value := t.peek(frame, name)) is not UNBOUND:
            return t.known(value, UnboundLocalError, f"cannot access local variable {name!r}")
        is_outermost = frame.parent is None or frame.parent.syntax is not frame.syntax
        if is_outermost and frame.syntax is not None and name in frame.syntax.assigned:
            t.fail(UnboundLocalError, f"cannot access local variable {name!r}")
        frame = frame.parent
    function, code = t.frame.actual, t.frame.actual.__code__
    if name in code.co_varnames or name in code.co_cellvars:
        if name not in function.__globals__:
            t.fail(UnboundLocalError, f"cannot access local variable {name!r}")
    if name in code.co_freevars:
        position = code.co_freevars.index(name)
        try:
            contents = function.__closure__[position].cell_contents
        except ValueError:
            raise refusal(t.site, f"the variable {name!r} has no value yet", "Assign it before the call.") from None
        return _outer(t, name, f".__closure__[{position}].cell_contents", contents)
    if (id(function.__globals__), name) in t.heap.volatile:
        return python_calls.read_global(t, name)
    if name in function.__globals__:
        if _is_frozen(t, function.__globals__[name]):
            return _outer(t, name, f".__globals__[{name!r}]", function.__globals__[name])
        return t.inputs.global_(function, name)
    t.inputs.member(function, f".__globals__.__contains__({name!r})", name, False)
    return getattr(builtins, name) if hasattr(builtins, name) else t.fail(NameError, f"name {name!r} is not defined")


def _is_frozen(t: Tracer, value: Any) -> bool:
    return is_typed_by_numba(t) and t.frame.actual in t.inputs.dispatchers and isinstance(value, numba_functions.DATA)


def _outer(t: Tracer, name: str, steps: str, value: Any) -> Any:
    if _is_frozen(t, value):
        return t.inputs.frozen(t.frame.actual, steps, name, value)
    return t.inputs.member(t.frame.actual, steps, name, value)


def _name(t: Tracer, node: cst.Name) -> Any:
    return KEYWORD_CONSTANTS[node.value] if node.value in KEYWORD_CONSTANTS else lookup(t, identifier(t, node))


def _string(t: Tracer, node: cst.BaseString) -> Any:
    if isinstance(node, cst.SimpleString):
        return _literal(node.value)
    if isinstance(node, cst.ConcatenatedString):
        return text.make(t, template("{} + {}"), [_string(t, node.left), _string(t, node.right)])
    assert isinstance(node, cst.FormattedString)
    return _formatted(t, node, node.parts)


def _formatted(t: Tracer, node: cst.FormattedString, parts: Sequence[cst.BaseFormattedStringContent]) -> Any:
    pattern, values = "", []
    for part in parts:
        if isinstance(part, cst.FormattedStringText):
            # The space keeps a final quote or backslash from ending the literal.
            pattern += ast.literal_eval(f"{node.prefix.replace('f', '')}{node.quote}{part.value} {node.quote}")[:-1]
        elif isinstance(part, cst.FormattedStringExpression):
            conversion = part.conversion or ("r" if part.equal and not part.format_spec else "")
            if part.equal:
                pattern += "{}"
                values.append(cst.Module([]).code_for_node(part.expression) + cst.Module([]).code_for_node(part.equal))
            field = f"!{conversion}" if conversion else ""
            values.append(evaluate(t, part.expression))
            if part.format_spec:
                field += ":{}"
                values.append(_formatted(t, node, part.format_spec))
            pattern += "{" + field + "}"
    return text.make(t, call_code(values, callee=template("{}.format")), [pattern, *values])


def elements(t: Tracer, nodes: Sequence[cst.BaseElement]) -> list[Any]:
    found = []
    for node in nodes:
        value = evaluate(t, node.value)
        found += iteration.items(t, value) if type(node) is cst.StarredElement else [value]
    return found


def _list(t: Tracer, node: cst.List) -> Object:
    """What is unpacked into a list may have any length."""
    count = next(
        (k for k, each in enumerate(node.elements) if isinstance(each, cst.StarredElement)), len(node.elements)
    )
    result = t.new_list(elements(t, node.elements[:count]))
    for each in node.elements[count:]:
        add = iteration.fill if isinstance(each, cst.StarredElement) else containers.append
        add(t, result, evaluate(t, each.value))
    return result


def _dict(t: Tracer, node: cst.Dict) -> Object:
    def source(element: cst.BaseDictElement) -> Any:
        if isinstance(element, cst.DictElement):
            return ((evaluate(t, element.key), evaluate(t, element.value)),)
        return value if is_dict(value := evaluate(t, element.value)) else mapping(t, value)

    if not node.elements:
        return containers.empty_dict(t)
    return t.new(dict, containers.entries_of(t, map(source, node.elements)))


def mapping(t: Tracer, value: Any) -> dict[Any, Any]:
    if is_dict(value) and not containers.is_ordered(t, value):
        return {Unordered(key): containers.get(t, value, key) for key in containers.keys(t, value)}
    return {key: operators.get_item(t, value, key) for key in iteration.items(t, value)}


def _unary(t: Tracer, node: cst.UnaryOperation) -> Any:
    if isinstance(node.operator, cst.Not):
        return number(t.b.apply("not", condition(t, node.expression)), True)
    if is_typed_by_numba(t):
        return numba_typing.settled(t, *_fused(t, node))
    return operators.unary(t, operator_name(node.operator), evaluate(t, node.expression))


def _binary(t: Tracer, node: cst.BinaryOperation) -> Any:
    if is_typed_by_numba(t):
        return numba_typing.settled(t, *_fused(t, node))
    return operators.binary(t, operator_name(node.operator), evaluate(t, node.left), evaluate(t, node.right))


def _operands(node: cst.BaseExpression) -> list[cst.BaseExpression]:
    if isinstance(node, cst.BinaryOperation):
        return [node.left, node.right]
    if isinstance(node, cst.Comparison):
        link, *others = node.comparisons
        return [node.left, link.comparator] if not others and type(link.operator).__name__ in OPERATOR_NAMES else []
    return [node.expression] if isinstance(node, cst.UnaryOperation) and not isinstance(node.operator, cst.Not) else []


def _operator_of(node: Any) -> str:
    return operator_name(node.comparisons[0].operator if isinstance(node, cst.Comparison) else node.operator)


def _is_literal(node: cst.BaseExpression) -> bool:
    operands = _operands(node)
    return all(map(_is_literal, operands)) if operands else isinstance(node, cst.BaseNumber)


def _fused(t: Tracer, node: Any) -> tuple[Any, np.dtype[Any] | None]:
    """An expression as `numba_typing.fused` gives it. Python has folded one of literals before Numba sees it."""
    if not (operands := _operands(node)):
        return evaluate(t, node), None
    if _is_literal(node):
        with contextlib.suppress(ArithmeticError):
            return _folded(node), None
    return numba_typing.fused(t, _operator_of(node), [_fused(t, each) for each in operands])


def _folded(node: Any) -> Any:
    if not (operands := _operands(node)):
        return node.evaluated_value
    return getattr(operator, f"__{_operator_of(node)}__")(*map(_folded, operands))


def _short_circuit(t: Tracer, first: Any, is_and: bool, second: Callable[[], Any]) -> Any:
    known = isinstance(first, Number) and first.ir.type is BOOL
    arms = [
        second,
        lambda: number(constant(not is_and, BOOL), first.weak) if known else first if is_and else t.definite(first),
    ]
    return _chosen(t, control.branch(t, operators.truth(t, first), *(arms if is_and else arms[::-1])))


def _chosen(t: Tracer, value: Any) -> Any:
    return t.known(value, TypeError, "")


def _boolean(t: Tracer, node: cst.BooleanOperation) -> Any:
    return _short_circuit(
        t, evaluate(t, node.left), isinstance(node.operator, cst.And), lambda: evaluate(t, node.right)
    )


def _comparison(t: Tracer, node: cst.Comparison) -> Any:
    def chain(left: Any, links: Sequence[cst.ComparisonTarget]) -> Any:
        kind, right = links[0].operator, evaluate(t, links[0].comparator)
        if type(kind) in (cst.Is, cst.IsNot, cst.In, cst.NotIn):
            result = (
                identity.identical(t, left, right)
                if isinstance(kind, (cst.Is, cst.IsNot))
                else operators.contains(t, right, left)
            )
            if isinstance(kind, (cst.IsNot, cst.NotIn)):
                result = number(t.b.apply("not", operators.truth(t, result)), True)
        elif is_typed_by_numba(t):
            result = numba_typing.operate(t, operator_name(kind), left, right)
        else:
            result = operators.binary(t, operator_name(kind), left, right)
        return _short_circuit(t, result, True, lambda: chain(right, links[1:])) if links[1:] else result

    if is_typed_by_numba(t) and _operands(node):
        return numba_typing.settled(t, *_fused(t, node))
    return chain(evaluate(t, node.left), node.comparisons)


def _conditional(t: Tracer, node: cst.IfExp) -> Any:
    def run() -> Any:
        test = condition(t, node.test)
        value = control.branch(t, test, lambda: evaluate(t, node.body), lambda: evaluate(t, node.orelse))
        return value if isinstance(test, Const) else _chosen(t, value)

    return unions.narrowed(t, node.test, run)


def _walrus(t: Tracer, node: cst.NamedExpr) -> Any:
    value, frame = evaluate(t, node.value), t.frame
    while frame.cls is iteration.Lazy and frame.parent is not None:
        frame = frame.parent
    with t.within(frame):
        statements.assign(t, node.target, value)
    return value


def _attribute(t: Tracer, node: cst.Attribute) -> Any:
    value = evaluate(t, node.value)
    t.at(node.attr)
    return attributes.get(t, value, identifier(t, node.attr))


def index(t: Tracer, node: cst.Subscript) -> Any:
    items = []
    for element in node.slice:
        if isinstance(part := element.slice, cst.Slice):
            items.append(slice(*(each and evaluate(t, each) for each in (part.lower, part.upper, part.step))))
        elif isinstance(part, cst.Index):
            value = evaluate(t, part.value)
            items += iteration.items(t, value) if part.star else [value]
    only = node.slice[0]
    single = len(node.slice) == 1 and not isinstance(only.comma, cst.Comma) and not getattr(only.slice, "star", None)
    t.at(node)
    return items[0] if single else tuple(items)


def _subscript(t: Tracer, node: cst.Subscript) -> Any:
    container = evaluate(t, node.value)
    return operators.get_item(t, container, absolute_index(t, container, index(t, node)))


def arguments(t: Tracer, node: cst.Call) -> tuple[list[Any], dict[str, Any]]:
    args, keywords = list[Any](), dict[str, Any]()
    for arg in node.args:
        value = evaluate(t, arg.value)
        if arg.star == "**" or arg.keyword:
            keywords.update({identifier(t, arg.keyword): value} if arg.keyword else mapping(t, value))
        else:
            args += iteration.items(t, value) if arg.star else [value]
    t.at(node.func.attr if type(node.func) is cst.Attribute else node)
    return args, keywords


def _typed_arguments(t: Tracer, node: cst.Call, typed: "numba_typing.Call") -> tuple[list[Any], dict[str, Any]]:
    if not isinstance(typed.function, np.ufunc) or any(arg.star or arg.keyword for arg in node.args):
        return typed.arguments(*arguments(t, node))
    operands = [_fused(t, arg.value) for arg in node.args]
    t.at(node)
    return typed.inputs(operands), {}


def evaluate_call(t: Tracer, node: cst.Call, unused: bool = False) -> Any:
    """`unused` says that the call is a statement of its own."""

    def call(owner: Any, name: str | None) -> Any:
        if not is_typed_by_numba(t):
            return python_calls.trace_or_fall_back(t, node, owner, name, lambda: arguments(t, node), unused)
        typed = numba_typing.Call(t, owner, name)
        result = python_calls.trace_or_fall_back(t, node, owner, name, lambda: _typed_arguments(t, node, typed), unused)
        return typed.result(result)

    if type(method := node.func) is not cst.Attribute:
        function = evaluate(t, node.func)
        t.at(node)
        return call(function, None)

    def on(owner: Any) -> Any:
        t.at(method.attr)
        return call(owner, identifier(t, method.attr))

    # The method is chosen with its object, so that it never meets one of another class.
    owner = evaluate(t, method.value)
    return control.for_options(t, owner, on) if isinstance(owner, Choice) else on(owner)


def implicit_super(t: Tracer) -> Super:
    assert t.frame.syntax is not None
    parameters = t.frame.syntax.node.params
    return Super(lookup(t, "__class__"), _name(t, [*parameters.posonly_params, *parameters.params][0].name))


def closure(t: Tracer, node: cst.FunctionDef | cst.Lambda) -> Closure:
    assert t.frame.syntax is not None
    params = (*node.params.posonly_params, *node.params.params, *node.params.kwonly_params)
    defaults = tuple((identifier(t, each.name), evaluate(t, each.default)) for each in params if each.default)
    return Closure(t.frame.syntax.source.syntax(node), t.frame, defaults)


_RULES: dict[type, Callable[[Tracer, Any], Any]] = {
    cst.Name: _name,
    **dict.fromkeys((cst.Integer, cst.Float, cst.Imaginary), lambda t, node: _literal(node.value)),
    **dict.fromkeys((cst.SimpleString, cst.ConcatenatedString, cst.FormattedString), _string),
    cst.Ellipsis: lambda t, node: ...,
    cst.Tuple: lambda t, node: tuple(elements(t, node.elements)),
    cst.List: _list,
    cst.Set: lambda t, node: sets.make(t, tuple(elements(t, node.elements))),
    cst.SetComp: lambda t, node: sets.make(t, iteration.generator(t, node)),
    cst.Dict: _dict,
    cst.GeneratorExp: lambda t, node: iteration.generator(t, node),
    cst.ListComp: lambda t, node: iteration.to_list(t, iteration.generator(t, node)),
    cst.DictComp: lambda t, node: iteration.to_dict(t, iteration.generator(t, node)),
    cst.UnaryOperation: _unary,
    cst.BinaryOperation: _binary,
    cst.BooleanOperation: _boolean,
    cst.Comparison: _comparison,
    cst.IfExp: _conditional,
    cst.NamedExpr: _walrus,
    cst.Attribute: _attribute,
    cst.Subscript: _subscript,
    cst.Call: evaluate_call,
    cst.Lambda: closure,
}

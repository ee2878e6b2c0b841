"""Rewrites one function, so that each step at which CPython could compute on a number calls one of `hooks`.

Assumes the LibCST tree of a `def` or a lambda. Guarantees the same order of evaluation, the same variables, and each
expression on the line where it was. Functions that it defines are left as they are, and rewritten if they are called.

| CPython computes on a number in | Rewritten as |
| --- | --- |
| operators, comparisons and tests of truth | a hook for each; a chain of comparisons keeps its form, on `Link`s |
| calls and decorators | `callee(f)(...)`, so the call is still made from the user's frame |
| attributes and items, which run descriptors and special methods | `attribute` and `item`; as targets, on a proxy |
| loops, unpacking, `*`, `**` and `yield from`, which make numbers of an array's elements | `iterate`, `unpacked` |
| `with` and `raise` | `managed`, `raised` |
| `class`, which calls a metaclass and its hooks | `ClassMaker` |
| f-strings | `str.format` |
| keys of dicts and sets, and `match`, which compare | `keyed`, `matched` |
"""

from collections.abc import Sequence
from typing import Any

import libcst as cst

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.record.python.twins import HOOKS

BINARY: dict[type, str] = {
    cst.Add: "add",
    cst.Subtract: "sub",
    cst.Multiply: "mul",
    cst.Divide: "truediv",
    cst.FloorDivide: "floordiv",
    cst.Modulo: "mod",
    cst.Power: "pow",
    cst.MatrixMultiply: "matmul",
    cst.LeftShift: "lshift",
    cst.RightShift: "rshift",
    cst.BitAnd: "and_",
    cst.BitOr: "or_",
    cst.BitXor: "xor",
}
AUGMENTED = {f"{kind.__name__}Assign": f"i{name.rstrip('_')}" for kind, name in BINARY.items()}
UNARY = {cst.Minus: "neg", cst.Plus: "pos", cst.BitInvert: "invert"}
COMPARISONS: dict[type, str] = {
    cst.LessThan: "lt",
    cst.LessThanEqual: "le",
    cst.GreaterThan: "gt",
    cst.GreaterThanEqual: "ge",
    cst.Equal: "eq",
    cst.NotEqual: "ne",
    cst.In: "is_in",
    cst.NotIn: "is_not_in",
}
DEEPEST = 40  # Python nests 200 parentheses at most, so the further terms of a sum are a chain of methods
LITERALS = cst.BaseNumber, cst.SimpleString, cst.Ellipsis
UNTOUCHED = cst.Import, cst.ImportFrom, cst.Annotation, cst.MatchPattern, cst.BaseParenthesizableWhitespace
PARENTHESES: dict[str, Any] = {"lpar": [cst.LeftParen()], "rpar": [cst.RightParen()]}
Expression = cst.BaseExpression


def _hook(name: str) -> Expression:
    return cst.Attribute(cst.SimpleString(repr(HOOKS)), cst.Name(name))


def _argument(node: Expression, *spaces: Any) -> cst.Arg:
    """`spaces` stood between it and the next, and may hold line breaks."""
    if not node.lpar and isinstance(node, (cst.Tuple, cst.Yield, cst.GeneratorExp)):
        node = node.with_changes(**PARENTHESES)
    return cst.Arg(node, comma=cst.Comma(*spaces)) if spaces else cst.Arg(node)


class _HookCall(cst.Call):
    def _safe_to_use_with_word_operator(self, position: Any) -> bool:
        """It begins with a quote and ends with a parenthesis, so it needs no space beside a keyword."""
        return True


def _call(name: str, *args: Expression | cst.Arg, like: Expression | None = None) -> cst.Call:
    """It has the parentheses of what it is `like`."""
    around: dict[str, Any] = {} if like is None else {"lpar": like.lpar, "rpar": like.rpar}
    return _HookCall(_hook(name), [x if isinstance(x, cst.Arg) else _argument(x) for x in args], **around)


def _is_literal(node: cst.CSTNode) -> bool:
    if isinstance(node, cst.UnaryOperation):
        return _is_literal(node.expression)
    return isinstance(node, LITERALS) or isinstance(node, cst.Name) and node.value in ("True", "False", "None")


def _tested(node: Expression) -> Expression:
    is_flag = isinstance(node, cst.Name) and node.value == "__debug__" or _is_literal(node)
    return node if is_flag else _call("tested", node)


def _pattern(target: cst.CSTNode) -> Any:
    """How deep an assignment unpacks: a tuple for a sequence of targets, "*" for a starred one, and else None."""
    if not isinstance(target, (cst.Tuple, cst.List)):
        return None
    return tuple("*" if isinstance(x, cst.StarredElement) else _pattern(x.value) for x in target.elements)


def _literal(value: Any) -> Expression:
    return cst.SimpleString(repr(value)) if isinstance(value, str) else cst.parse_expression(repr(value))


class Rewriter(cst.CSTTransformer):
    """`owner` is the class whose private names the function uses."""

    def __init__(self, root: cst.CSTNode, owner: str) -> None:
        super().__init__()
        self.root, self.owners = root, [owner]
        self.targets: set[int] = set()
        self.untouched: set[int] = set()
        self.depths: dict[int, int] = {}  # of each operator, among those to its left
        self.pieces: set[int] = set()  # of longer strings

    def on_visit(self, node: cst.CSTNode) -> bool:
        if id(node) in self.untouched or isinstance(node, UNTOUCHED):
            self.untouched.add(id(node))
            return False
        if isinstance(node, (cst.FunctionDef, cst.Lambda)):
            parts = [node.params, *getattr(node, "decorators", ())] if node is self.root else [node.body]
            self.untouched.update(map(id, parts))
        elif isinstance(node, (cst.AssignTarget, cst.AugAssign, cst.AnnAssign, cst.For, cst.CompFor, cst.Del)):
            self._note_target(node.target)
        elif isinstance(node, cst.WithItem) and node.asname:
            self._note_target(node.asname.name)
        elif isinstance(node, cst.ClassDef):
            self.owners.append(node.name.value)
        elif isinstance(node, cst.ConcatenatedString):
            self.pieces.update((id(node.left), id(node.right)))
        if isinstance(node, (cst.For, cst.CompFor, cst.With)) and node.asynchronous:
            raise Unsupported("`async for` and `async with` are not recorded")
        return True

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        return original_node if id(original_node) in self.untouched else super().on_leave(original_node, updated_node)

    def on_visit_attribute(self, node: cst.CSTNode, attribute: str) -> None:
        """Looking for a method of each attribute of each node takes a third of LibCST's time."""

    def on_leave_attribute(self, original_node: cst.CSTNode, attribute: str) -> None:
        pass

    def _note_target(self, target: cst.CSTNode) -> None:
        self.targets.add(id(target))
        if isinstance(target, (cst.Tuple, cst.List)):
            for element in target.elements:
                self.targets.add(id(element))
                self._note_target(element.value)

    def leave_ClassDef(self, original_node: cst.ClassDef, updated_node: cst.ClassDef) -> cst.ClassDef:
        self.owners.pop()
        maker = cst.Arg(_call("ClassMaker", *updated_node.keywords), cst.Name("metaclass"))
        return updated_node.with_changes(keywords=[maker])

    # Operators

    def leave_BinaryOperation(self, original_node: Any, updated_node: Any) -> Any:
        node, operator = updated_node, updated_node.operator
        if _is_literal(node.left) and _is_literal(node.right):
            return node
        name, spaces = BINARY[type(operator)], (operator.whitespace_before, operator.whitespace_after)
        depth = self.depths[id(original_node)] = self.depths.get(id(original_node.left), 0) + 1
        if depth <= DEEPEST:
            return _call(name, _argument(node.left, *spaces), node.right, like=node)
        left = _call("Link", node.left) if depth == DEEPEST + 1 else cst.ensure_type(node.left, cst.Attribute).value
        left = left if depth == DEEPEST + 1 else left.with_changes(lpar=node.left.lpar, rpar=node.left.rpar)
        step = cst.Call(cst.Attribute(left, cst.Name("then")), [_argument(_hook(name), *spaces), _argument(node.right)])
        return cst.Attribute(step, cst.Name("value"), lpar=node.lpar, rpar=node.rpar)

    def leave_UnaryOperation(self, original_node: Any, updated_node: cst.UnaryOperation) -> Expression:
        node = updated_node
        if _is_literal(node):
            return node
        if isinstance(node.operator, cst.Not):
            return node.with_changes(expression=_tested(node.expression))
        call = _call(UNARY[type(node.operator)], node.expression, like=node)
        return call.with_changes(whitespace_before_args=node.operator.whitespace_after)

    def leave_Comparison(self, original_node: Any, updated_node: Any) -> Any:
        node, (first, *others) = updated_node, updated_node.comparisons
        known = [type(each.operator) in COMPARISONS for each in node.comparisons]
        if not any(known):
            return node
        if not others:
            left = _argument(node.left, first.operator.whitespace_before, first.operator.whitespace_after)
            return _call(COMPARISONS[type(first.operator)], left, first.comparator, like=node)
        if not all(known):
            raise Unsupported("a chain of comparisons that has `is` among others is not recorded")
        links = [each.with_changes(comparator=_call("Link", each.comparator)) for each in node.comparisons]
        return node.with_changes(left=_call("Link", node.left), comparisons=links)

    def leave_BooleanOperation(self, original_node: Any, updated_node: cst.BooleanOperation) -> Expression:
        left = self._condition(original_node.left, updated_node.left)
        return _call("chosen", updated_node.with_changes(left=left, lpar=[], rpar=[]), like=updated_node)

    def _condition(self, original: Expression, updated: Expression) -> Expression:
        if isinstance(original, cst.BooleanOperation):  # only its truth is wanted
            inner = cst.ensure_type(cst.ensure_type(updated, cst.Call).args[0].value, cst.BooleanOperation)
            right = self._condition(original.right, inner.right)
            return inner.with_changes(right=right, lpar=updated.lpar, rpar=updated.rpar)
        is_negation = isinstance(original, cst.UnaryOperation) and isinstance(original.operator, cst.Not)
        return updated if is_negation or isinstance(original, cst.Comparison) else _tested(updated)

    def _leave_test(self, original_node: Any, updated_node: Any) -> Any:
        return updated_node.with_changes(test=self._condition(original_node.test, updated_node.test))

    leave_If = leave_While = leave_IfExp = leave_Assert = leave_CompIf = _leave_test

    # Calls, attributes and items

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> Expression:
        function = updated_node.func
        if isinstance(original_node.func, cst.Attribute):
            return updated_node.with_changes(func=function.with_changes(func=_hook("method")))
        return updated_node.with_changes(func=_call("callee", function))

    def leave_Decorator(self, original_node: Any, updated_node: cst.Decorator) -> cst.Decorator:
        return updated_node.with_changes(decorator=_call("callee", updated_node.decorator))

    def leave_Raise(self, original_node: Any, updated_node: cst.Raise) -> cst.Raise:
        node = updated_node
        return node if node.exc is None else node.with_changes(exc=_call("raised", node.exc))

    def leave_Arg(self, original_node: Any, updated_node: cst.Arg) -> cst.Arg:
        if not updated_node.star:
            return updated_node
        return updated_node.with_changes(
            value=_call("iterate" if updated_node.star == "*" else "mapping", updated_node.value)
        )

    def leave_Attribute(self, original_node: Any, updated_node: cst.Attribute) -> Expression:
        node, name, owner = updated_node, updated_node.attr.value, self.owners[-1].lstrip("_")
        if id(original_node) in self.targets:
            return node.with_changes(value=_call("members", node.value))
        if owner and name.startswith("__") and not name.endswith("__"):
            name = f"_{owner}{name}"
        value = _argument(node.value, node.dot.whitespace_before, node.dot.whitespace_after)
        return _call("attribute", value, _literal(name), like=node)

    def leave_Subscript(self, original_node: Any, updated_node: cst.Subscript) -> Expression:
        node, (first, *others) = updated_node, updated_node.slice
        if id(original_node) in self.targets:
            return node.with_changes(value=_call("Items", node.value))
        owner = _argument(node.value, node.whitespace_after_value)
        if others or isinstance(first.comma, cst.Comma) or not isinstance(first.slice, cst.Index) or first.slice.star:
            key = _argument(cst.Subscript(_hook("KEY"), node.slice, node.lbracket, node.rbracket))
        else:
            owner = _argument(node.value, node.whitespace_after_value, node.lbracket.whitespace_after)
            key = _argument(first.slice.value, node.rbracket.whitespace_before)
        return _call("item", owner, key, like=node)

    # Assignments and iteration

    def leave_AugAssign(self, original_node: Any, updated_node: Any) -> Any:
        node, operator = updated_node, updated_node.operator
        if not isinstance(node.target, cst.Name):
            return node  # the proxy gives an operand that knows what to do
        old = _argument(cst.Name(node.target.value), operator.whitespace_before, operator.whitespace_after)
        value = _call(AUGMENTED[type(operator).__name__], old, node.value)
        return cst.Assign([cst.AssignTarget(node.target)], value, node.semicolon)

    def leave_Assign(self, original_node: Any, updated_node: cst.Assign) -> cst.Assign:
        node, patterns = updated_node, tuple(_pattern(each.target) for each in updated_node.targets)
        if all(pattern is None for pattern in patterns):
            return node
        if len(patterns) == 1:
            return node.with_changes(value=self._unpacked(node.value, patterns[0]))
        targets = [cst.Element(_argument(each.target).value) for each in node.targets]
        value = self._unpacked(_call("repeated", node.value, cst.Integer(str(len(patterns)))), patterns)
        return node.with_changes(targets=[cst.AssignTarget(cst.Tuple(targets))], value=value)

    def _unpacked(self, value: Expression, pattern: tuple[Any, ...]) -> Expression:
        if any(isinstance(each, tuple) for each in pattern):
            return _call("unpacked", value, _literal(pattern))
        return value if isinstance(value, cst.Tuple) else _call("iterate", value)

    def _leave_loop(self, original_node: Any, updated_node: Any) -> Any:
        if (pattern := _pattern(updated_node.target)) is None:
            return updated_node.with_changes(iter=_call("iterate", updated_node.iter))
        return updated_node.with_changes(iter=_call("each_unpacked", updated_node.iter, _literal(pattern)))

    leave_For = leave_CompFor = _leave_loop

    def leave_StarredElement(self, original_node: Any, updated_node: cst.StarredElement) -> cst.StarredElement:
        if id(original_node) in self.targets:
            return updated_node
        return updated_node.with_changes(value=_call("iterate", updated_node.value))

    def leave_Index(self, original_node: Any, updated_node: cst.Index) -> cst.Index:
        return (
            updated_node.with_changes(value=_call("iterate", updated_node.value)) if updated_node.star else updated_node
        )

    def leave_StarredDictElement(self, original_node: Any, updated_node: Any) -> Any:
        return updated_node.with_changes(value=_call("mapping", updated_node.value))

    def leave_Yield(self, original_node: Any, updated_node: cst.Yield) -> Expression:
        if not isinstance(source := updated_node.value, cst.From):
            return updated_node
        return updated_node.with_changes(value=source.with_changes(item=_call("iterate", source.item)))

    def leave_WithItem(self, original_node: Any, updated_node: cst.WithItem) -> cst.WithItem:
        pattern = updated_node.asname and _pattern(updated_node.asname.name)
        return updated_node.with_changes(
            item=_call("managed", updated_node.item, *([_literal(pattern)] if pattern else []))
        )

    # Comparisons that no operator shows

    def _leave_keyed(self, original_node: Any, updated_node: Any) -> Any:
        key = updated_node.key
        return updated_node if _is_literal(key) else updated_node.with_changes(key=_call("keyed", key))

    leave_DictElement = leave_DictComp = _leave_keyed

    def _leave_set(self, original_node: Any, updated_node: Any) -> Any:
        node = updated_node
        items: Expression
        brackets = (
            cst.LeftSquareBracket(node.lbrace.whitespace_after),
            cst.RightSquareBracket(node.rbrace.whitespace_before),
        )
        if isinstance(node, cst.SetComp):
            items = cst.ListComp(node.elt, node.for_in, *brackets)
        elif all(_is_literal(each.value) for each in node.elements):
            return node
        else:
            items = cst.List(node.elements, *brackets)
        return _call("set_of", items, like=node)

    leave_Set = leave_SetComp = _leave_set

    def leave_Match(self, original_node: Any, updated_node: cst.Match) -> cst.Match:
        cases = [x.with_changes(guard=_tested(x.guard)) if x.guard else x for x in updated_node.cases]
        return updated_node.with_changes(subject=_call("matched", updated_node.subject), cases=cases)

    # Text

    def _leave_string(self, original_node: Any, updated_node: Any) -> Any:
        """Pieces that stand side by side are formatted one by one, and joined."""
        if id(original_node) in self.pieces:
            return updated_node
        pieces, spaces = _pieces(updated_node)
        if not any(isinstance(piece, cst.FormattedString) for piece in pieces):
            return updated_node
        texts = [_formatted(old, new) for old, new in zip(_pieces(original_node)[0], pieces)]
        args = [_argument(text, cst.SimpleWhitespace(""), space) for text, space in zip(texts, spaces)]
        return _call("joined", *args, texts[-1], like=updated_node)

    leave_FormattedString = leave_ConcatenatedString = _leave_string


def _pieces(node: Any) -> tuple[list[Any], list[Any]]:
    """Of a string, with the white space between them."""
    if not isinstance(node, cst.ConcatenatedString):
        return [node], []
    pieces, spaces = _pieces(node.right)
    return [node.left, *pieces], [node.whitespace_between, *spaces]


def _formatted(original: Any, updated: Any) -> Any:
    if not isinstance(updated, cst.FormattedString):
        return updated
    values: list[Expression] = []
    template = _template(original.parts, updated.parts, values)
    start = updated.start.replace("f", "").replace("F", "")
    return _call("formatted", cst.SimpleString(f"{start}{template}{updated.end}"), *values)


def _template(original: Sequence[Any], updated: Sequence[Any], values: list[Expression]) -> str:
    """The parts of an f-string as `str.format` takes them. The expressions go to `values`."""
    text = ""
    for old, part in zip(original, updated):
        if isinstance(part, cst.FormattedStringText):
            text += part.value
            continue
        conversion = part.conversion
        field = f"{len(values)}"
        values.append(part.expression)
        if part.equal:
            shown = old.with_changes(conversion=None, format_spec=None)
            text += f"{{{len(values)}}}"
            values.append(_literal(cst.Module([]).code_for_node(shown)[1:-1]))
            conversion = conversion or ("r" if part.format_spec is None else None)
        field += f"!{conversion}" if conversion else ""
        field += "" if part.format_spec is None else f":{_template(old.format_spec, part.format_spec, values)}"
        text += f"{{{field}}}"
    return text

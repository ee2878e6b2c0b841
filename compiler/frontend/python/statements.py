"""Executes statements on the tracer's state.

`break`, `continue` and `return` set flags of the frame, and what follows them runs only where no flag is set. So the
IR has no jumps, only a loop's test of whether to go on.
"""

import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import libcst as cst
from libcst.helpers import get_full_name_for_node_or_raise

from adjoin.compiler.analysis.check_order import Own
from adjoin.compiler.base.code import call_code, concatenate
from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.parsing.syntax import Statement, always_leaves, changes_of, statements
from adjoin.compiler.frontend.python import (
    attributes,
    calls,
    containers,
    early_writes,
    exceptions,
    expressions,
    generators,
    iteration,
    numba_typing,
    operators,
    patterns,
    python_calls,
    stepped_generators,
    text,
)
from adjoin.compiler.frontend.state import array_classes, control, unions, variable_names
from adjoin.compiler.frontend.state.control import Body
from adjoin.compiler.frontend.state.numba_frames import is_typed_by_numba
from adjoin.compiler.frontend.state.tracer import Diverges, Tracer
from adjoin.compiler.frontend.state.values import UNBOUND, UNUSED, Array, Frame, Key, Raised, kind_of, number
from adjoin.compiler.ir.nodes import FALSE, FOREVER, TRUE, ZERO, Loop
from adjoin.compiler.ir.types import BOOL
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.structures import is_trusted

ADVICE = {"ClassDef": "Define the class outside the function."}


def run(t: Tracer, block: Sequence[Statement]) -> None:
    for position, node in enumerate(block):
        if (skipped := control.flag(t, Key.SKIP, t.frame)) is not FALSE:
            return None if skipped is TRUE else control.unless(t, Key.SKIP, t.frame, lambda: run(t, block[position:]))
        t.at(node)
        array_classes.note_sharing(t)
        if type(node) is cst.If:  # `isinstance` is slow on LibCST's classes
            arms = statements(node.body), statements(node.orelse)
            # What follows an arm that leaves belongs to the other one, and then needs no flag.
            leaves = [always_leaves(arm) for arm in arms]
            rest = block[position + 1 :] if any(leaves) else ()
            first, second = ([*arm, *(() if left else rest)] for arm, left in zip(arms, leaves))
            unions.narrowed(t, node.test, lambda: _branch(t, node, first, second))
            if any(leaves):
                return
        elif type(node) is not cst.Match and stepped_generators.suspends(t, node):
            stepped_generators.execute(t, node)
        elif (rule := _RULES.get(type(node))) is not None:
            early_writes.after_statement(t, lambda: rule(t, node))
            array_classes.note_sharing(t)
        else:
            name = type(node).__name__
            keyword = {"TryStar": "except*", "TypeAlias": "type"}.get(name, name.lower().removesuffix("def"))
            raise Unsupported(f"`{keyword}` statements are not supported", ADVICE.get(name, ""))


def _branch(t: Tracer, node: cst.If, first: Sequence[Statement], second: Sequence[Statement]) -> None:
    test = expressions.condition(t, node.test)
    t.at(node)
    control.branch(t, test, lambda: run(t, first), lambda: run(t, second))


def assign(t: Tracer, target: cst.BaseExpression, value: Any) -> None:
    if isinstance(target, cst.Name):
        name = expressions.identifier(t, target)
        value = numba_typing.as_declared(t, name, value)
        if not t.frame.library and not variable_names.is_borrowed(value, t.site):
            variable_names.name(value, name, t.state)
        if t.frame.syntax and name in t.frame.syntax.globals and t.frame.cls is not iteration.Lazy:
            return python_calls.assign_global(t, name, value)
        frame = _home(t, name)
        t.set(name, value) if frame is t.frame else t.write(frame, name, value)
    elif isinstance(target, (cst.Tuple, cst.List)):
        star = next((k for k, each in enumerate(target.elements) if isinstance(each, cst.StarredElement)), None)
        if star is None:
            items = iteration.unpack(t, value, len(target.elements))
        else:
            items = iteration.items(t, value)
            if (end := len(items) - (len(target.elements) - star - 1)) < star:
                t.fail(ValueError, "not enough values to unpack")
            items[star:end] = [t.new_list(items[star:end])]
        for element, item in zip(target.elements, items):
            assign(t, element.value, item)
    elif isinstance(target, cst.Subscript):
        operators.set_item(t, expressions.evaluate(t, target.value), expressions.index(t, target), value)
    else:
        assert isinstance(target, cst.Attribute)
        attributes.put(t, expressions.evaluate(t, target.value), expressions.identifier(t, target.attr), value)


def _home(t: Tracer, name: str) -> Frame:
    """The frame that an assignment to this name changes."""
    frame: Frame | None = t.frame
    syntax = t.frame.syntax
    if syntax is None or t.frame.cls is iteration.Lazy or name not in syntax.nonlocals | syntax.globals:
        return t.frame
    while frame is not None and t.peek(frame, name) is UNBOUND:
        frame = frame.parent
    if frame is None or name in syntax.globals:
        raise Unsupported(
            f"this assigns to {name}, which lives outside the differentiated code", "Return the value instead."
        )
    return frame


def _value(t: Tracer, node: cst.BaseExpression) -> Any:
    """A `yield` may end its generator, which only a whole statement can take account of."""
    return generators.produce(t, node) if isinstance(node, cst.Yield) else expressions.evaluate(t, node)


def _expression(t: Tracer, node: cst.Expr) -> None:
    if isinstance(node.value, cst.Call):
        expressions.evaluate_call(t, node.value, unused=True)
    else:
        _value(t, node.value)


def _assign(t: Tracer, node: cst.Assign) -> None:
    value = _value(t, node.value)
    for target in node.targets:
        control.unless(t, Key.SKIP, t.frame, lambda: assign(t, target.target, value))


def _annotated(t: Tracer, node: cst.AnnAssign) -> None:
    if node.value is not None:
        assign(t, node.target, expressions.evaluate(t, node.value))


def _augmented(t: Tracer, node: cst.AugAssign) -> None:
    def updated(old: Any) -> Any:
        value = expressions.evaluate(t, node.value)
        t.at(node)
        array_classes.require_own(t, old, isinstance(node.target, cst.Name))
        in_place = numba_typing.in_place if is_typed_by_numba(t) else operators.in_place
        return in_place(t, expressions.operator_name(node.operator), old, value)

    if isinstance(target := node.target, cst.Name):
        return assign(t, target, updated(expressions.evaluate(t, target)))
    assert isinstance(target, (cst.Subscript, cst.Attribute))
    owner = expressions.evaluate(t, target.value)
    key = expressions.index(t, target) if isinstance(target, cst.Subscript) else expressions.identifier(t, target.attr)
    get, put = (
        (operators.get_item, operators.set_item)
        if isinstance(target, cst.Subscript)
        else (attributes.get, attributes.put)
    )
    old = get(t, owner, key)
    if array_classes.may_be_cupys(t, owner) and isinstance(old, Array) and not old.ndim:
        old = number(t.b.load(old.ir, []), False)  # it is put back, so CuPy and NumPy agree
    new = updated(old)
    # An array that a structure holds has changed in place; putting it back would count as changing the structure.
    has_setitem = put is operators.set_item and attributes.has_user_class(owner)
    if new is not old or isinstance(owner, Array) or has_setitem:
        put(t, owner, key, new)


def jump(t: Tracer, *flags: Hashable) -> None:
    for key in flags:
        t.set(key, True)


def _return(t: Tracer, node: cst.Return) -> None:
    value = expressions.evaluate(t, node.value) if node.value else None
    if t.caller is None and not t.frame.library and not t.derivative.nesting:
        t.inputs.interface.return_site = t.site
    leave(t, value)


def leave(t: Tracer, value: Any) -> None:
    assert t.frame.syntax is not None
    kept = t.frame.syntax.shared
    t.state[t.frame] = {k: UNUSED if isinstance(k, str) and k not in kept else v for k, v in t.state[t.frame].items()}
    t.set(Key.RESULT, value)
    jump(t, Key.SKIP, Key.BREAK, Key.DONE)


def _body(t: Tracer, node: cst.For | cst.While) -> Body:
    assert t.frame.syntax is not None
    names = frozenset(
        expressions.identifier(t, cst.Name(name)) for name in t.frame.syntax.live[node] if name.isidentifier()
    )
    return Body(t.frame, names, node, generators.is_eager(t), changes_of(node))


def end_loop(t: Tracer) -> None:
    """Of the jumps, only `return` reaches past a loop."""
    done = t.state[t.frame][Key.DONE]
    t.set(Key.SKIP, done)
    t.set(Key.BREAK, done)


def after_loop(t: Tracer, node: cst.For | cst.While, completed: Any) -> None:
    end_loop(t)
    if node.orelse:
        control.branch(t, t.scalar(completed, BOOL), lambda: run(t, statements(node.orelse)), lambda: None)


def _for(t: Tracer, node: cst.For) -> None:
    def step(item: Any) -> None:
        t.at(node)
        assign(t, node.target, item)
        run(t, statements(node.body))

    iterable = expressions.evaluate(t, node.iter)
    t.at(node)
    iteration.for_each(t, iterable, step, _body(t, node))
    after_loop(t, node, number(t.b.apply("not", control.flag(t, Key.BREAK, t.frame)), True))


def _while(t: Tracer, node: cst.While) -> None:
    ended = Key.ENDED, node

    def step(_: Any) -> None:
        t.at(node)
        test = expressions.condition(t, node.test)
        flags = [Key.BREAK, ended] if node.orelse else [Key.BREAK]
        control.branch(t, test, lambda: run(t, statements(node.body)), lambda: jump(t, *flags))

    t.set(ended, False)
    control.loop(t, ZERO, FOREVER, step, _body(t, node), Loop())
    # A loop around this one would have to carry the flag, and be traced again for it.
    t.state[t.frame] = contents = dict(t.state[t.frame])
    after_loop(t, node, contents.pop(ended))


def throw(t: Tracer, cls: Any, args: Sequence[Any], keywords: dict[str, Any]) -> NoReturn:
    if isinstance(cls, Raised):
        count = len(cls.values) - len(cls.keywords)
        throw(t, cls.cls, cls.values[1:count], dict(zip(cls.keywords, cls.values[count:])))
    if not isinstance(cls, type) or not issubclass(cls, Exception):
        raise Unsupported(f"{kind_of(cls)} cannot be raised", "Write `raise SomeError(...)`.")
    if exceptions.leaves_a_generator(t, cls):
        exceptions.stop_generator(t)
    t.intercept(cls, args, keywords)
    if not t.frame.library:
        early_writes.before_raising(t)
    if (
        (cls.__module__ == "builtins" or cls is AdjoinError and t.frame.library)
        and not keywords
        and len(args) == 1
        and isinstance(args[0], str)
    ):
        t.fail(cls, args[0]) if t.frame.library else t.b.check([], cls, Own(args[0]))
    else:
        text.host_call(t, "raise", concatenate("raise ", call_code(args, keywords)), [cls, *args, *keywords.values()])
    raise Diverges


def _raise(t: Tracer, node: cst.Raise) -> None:
    if node.exc is None:
        throw(t, t.exceptions.handling or t.fail(RuntimeError, "No active exception to reraise"), (), {})
    if isinstance(node.exc, cst.Call):
        throw(t, expressions.evaluate(t, node.exc.func), *expressions.arguments(t, node.exc))
    throw(t, expressions.evaluate(t, node.exc), (), {})


def _assert(t: Tracer, node: cst.Assert) -> None:
    def fails() -> None:
        throw(t, AssertionError, [expressions.evaluate(t, node.msg) if node.msg else ""], {})

    if __debug__:
        control.branch(t, expressions.condition(t, node.test), lambda: None, fails)


def _define(t: Tracer, node: cst.FunctionDef) -> None:
    decorators = [expressions.evaluate(t, each.decorator) for each in node.decorators]
    value: Any = expressions.closure(t, node)
    for decorator in reversed(decorators):
        value = calls.call(t, decorator, value)
    assign(t, node.name, value)


def _delete(t: Tracer, node: cst.Del) -> None:
    for target in (
        [each.value for each in node.target.elements] if isinstance(node.target, cst.Tuple) else [node.target]
    ):
        if isinstance(target, cst.Subscript):
            containers.delete(t, expressions.evaluate(t, target.value), expressions.index(t, target))
        else:
            assign(t, target, UNBOUND)


def _import(t: Tracer, node: cst.Import | cst.ImportFrom) -> None:
    def module(name: str) -> Any:
        try:
            found = importlib.import_module(name, t.frame.actual.__globals__.get("__package__"))
        except ImportError as error:
            t.fail(type(error), str(error))
        return found if is_trusted(found) else t.inputs.imported(found)

    for alias in () if isinstance(node.names, cst.ImportStar) else node.names:
        name = get_full_name_for_node_or_raise(alias.name)
        if isinstance(node, cst.ImportFrom):
            source = "." * len(node.relative) + (get_full_name_for_node_or_raise(node.module) if node.module else "")
            value = attributes.get(t, module(source), name)
        else:
            value = module(name)
            name = name.partition(".")[0]
            value = value if alias.asname else module(name)
        assign(t, alias.asname.name if alias.asname else cst.Name(name), value)


_RULES: dict[type, Callable[[Tracer, Any], object]] = {
    cst.Expr: _expression,
    cst.Assign: _assign,
    cst.AnnAssign: _annotated,
    cst.AugAssign: _augmented,
    cst.For: _for,
    cst.While: _while,
    cst.Break: lambda t, node: jump(t, Key.SKIP, Key.BREAK),
    cst.Continue: lambda t, node: jump(t, Key.SKIP),
    cst.Return: _return,
    cst.Raise: _raise,
    cst.Assert: _assert,
    cst.FunctionDef: _define,
    cst.Del: _delete,
    cst.Import: _import,
    cst.ImportFrom: _import,
    cst.With: lambda t, node: exceptions.run_with(t, node),
    cst.Try: lambda t, node: exceptions.run_try(t, node),
    cst.Match: lambda t, node: patterns.run_match(t, node),
    **dict.fromkeys((cst.Pass, cst.Global, cst.Nonlocal), lambda t, node: None),
}

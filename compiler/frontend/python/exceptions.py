"""`try` and `with`.

An exception that is certain once a `try` is entered goes to its handler while tracing. Compiled code cannot catch, so
one that depends on run-time values, and that a handler would catch, becomes a refusal at the moment that it happens.
"""

import contextlib
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import libcst as cst
import numpy as np

from adjoin.compiler.base.code import VALUE
from adjoin.compiler.base.errors import Unsupported, refusal
from adjoin.compiler.frontend.parsing import source
from adjoin.compiler.frontend.parsing.syntax import SCOPES, descendants
from adjoin.compiler.frontend.parsing.syntax import statements as statements_of
from adjoin.compiler.frontend.python import (
    attributes,
    calls,
    cleanups,
    expressions,
    generators,
    iteration,
    python_calls,
    statements,
)
from adjoin.compiler.frontend.state import control
from adjoin.compiler.frontend.state.contexts import TryBlock
from adjoin.compiler.frontend.state.natives import Native, native
from adjoin.compiler.frontend.state.result_kinds import ObjectResult
from adjoin.compiler.frontend.state.tracer import Caught, Diverges, Tracer
from adjoin.compiler.frontend.state.values import UNBOUND, Bound, Choice, Key, Object, Opaque, is_static, kind_of
from adjoin.compiler.ir.types import BOOL
from adjoin.runtime.interpreted import DIGITS

Action = Callable[[], object]
T = TypeVar("T")
STOPPED = "generator raised StopIteration"


def _classes(value: Any) -> tuple[type, ...]:
    if isinstance(value, tuple):
        return tuple(cls for each in value for cls in _classes(each))
    if not isinstance(value, type) or not issubclass(value, BaseException):
        raise Unsupported(f"{kind_of(value)} cannot be caught", "Name exception classes.")
    return (value,)


def _try(t: Tracer, body: Action, own: TryBlock) -> Caught | None:
    """Run `body`. Gives the exception if the block caught it; one that `cleans` gets any that passes."""
    try:
        with t.under((*t.exceptions.try_blocks, own)):
            body()
    except Caught as caught:
        if caught.try_block is not own and not own.cleans:
            raise
        return caught
    return None


class _Generator(TryBlock):
    """Not among the tracer's handlers, so that it changes nothing for code that does not raise StopIteration."""

    def catches(self, error: type) -> bool:
        return issubclass(error, StopIteration)


def in_generator(t: Tracer, body: Callable[[], T]) -> T:
    """Python does not let a StopIteration out of a generator."""
    results = list[T]()
    if _try(t, lambda: results.append(body()), _Generator((), t.b.block, False)):
        t.fail(RuntimeError, STOPPED)
    return results[0]


def leaves_a_generator(t: Tracer, error: type) -> bool:
    return isinstance(t.catcher(error), _Generator)


def stop_generator(t: Tracer) -> NoReturn:
    """Raise what a StopIteration becomes, past the handlers inside the generator."""
    try_blocks = t.exceptions.try_blocks
    position = next(k for k, each in enumerate(try_blocks) if each is t.catcher(StopIteration))
    with t.under(try_blocks[:position]):
        t.fail(RuntimeError, STOPPED)


def _finally(
    t: Tracer,
    body: Action,
    run: Callable[[Caught | None], object],
    defer: Callable[[], cleanups.Deferred] | None = None,
) -> None:
    """Clean up however the body is left. For an exception that nothing catches, the interpreter does, by `defer`."""
    clean_up = cleanups.CleanUp(t, defer, run)
    clean_up.enter()
    try:
        caught = _try(t, body, TryBlock((), t.b.block, cleans=True))
    except Diverges:
        clean_up.never_leaves()
        raise
    jumps = {key: t.state[t.frame][key] for key in (Key.SKIP, Key.BREAK, Key.DONE, Key.RESULT)}
    control.clear_jumps(t, t.frame)
    clean_up.leave(caught)
    t.state[t.frame] = {**t.state[t.frame], **jumps}  # type: ignore[dict-item]
    if caught is not None:
        raise caught


def run_try(t: Tracer, node: cst.Try) -> None:
    if (last := node.finalbody) is None:
        return _handle(t, node)
    outside_loops = descendants(last, (*SCOPES, cst.For, cst.While))
    if any(isinstance(each, (cst.Return, cst.Yield)) for each in descendants(last, SCOPES)) or any(
        isinstance(each, (cst.Break, cst.Continue)) for each in outside_loops
    ):
        raise Unsupported("this `finally` block jumps, which would swallow an exception", "Jump after it.")
    _finally(
        t,
        lambda: _handle(t, node),
        lambda _: statements.run(t, statements_of(last.body)),
        lambda: cleanups.of_finally(t, node),
    )


def _handle(t: Tracer, node: cst.Try) -> None:
    kinds = [_classes(expressions.evaluate(t, each.type) if each.type else BaseException) for each in node.handlers]
    own = TryBlock(sum(kinds, ()), t.b.block, cleans=False)
    caught = _try(t, lambda: statements.run(t, statements_of(node.body)), own)
    if caught is None:
        return statements.run(t, statements_of(node.orelse))
    handler = next(each for each, classes in zip(node.handlers, kinds) if issubclass(caught.raised.cls, classes))
    if handler.name is not None:
        statements.assign(t, handler.name.name, caught.raised)
    with t.in_handler(caught.raised):
        statements.run(t, statements_of(handler.body))
    if handler.name is not None:
        statements.assign(t, handler.name.name, UNBOUND)


class Manager:
    """The class of the standard context managers. Each has a "value" to bind and the classes that it "suppresses"."""


class GeneratorManager:
    """The class of what `contextmanager` makes. Each has a "generator", and says whether it has "yielded"."""


@native(contextlib.nullcontext)
def _null(t: Tracer, enter_result: Any = None) -> Object:
    return t.new(Manager, {"value": enter_result, "suppresses": ()})


@native(contextlib.suppress)
def _suppress(t: Tracer, *classes: Any) -> Object:
    return t.new(Manager, {"value": None, "suppresses": _classes(classes)})


@native(np.errstate)
def _errstate(t: Tracer, **settings: Any) -> Object:
    """Only to silence what compiled code never reports."""
    if not is_static(chosen := tuple(settings.values())) or not set(chosen) <= {"ignore", "warn", None}:
        # It is not left to the interpreter, whose setting compiled code would not follow.
        raise refusal(t.site, "floating-point errors cannot be made to raise", "Test the result with np.isfinite.")
    return _null(t)


@native(np.seterr)
def _seterr(t: Tracer, *args: Any, **settings: Any) -> Object:
    """The interpreter's state is set, for its own calls and for the caller."""
    t.heap.raises |= any(
        isinstance(each, (str, Choice)) and each not in ("ignore", "warn") for each in (*args, *settings.values())
    )
    before = python_calls.call(t, np.seterr, args, settings, guess=python_calls.OBJECT)
    digits = ObjectResult(DIGITS)
    return t.new(dict, {key: python_calls.apply(t, operator.getitem, before, key, guess=digits) for key in np.geterr()})


@native(contextlib.contextmanager)
def _contextmanager(t: Tracer, function: Any) -> Bound:
    return Bound(Native(_manage), (function,))


def _manage(t: Tracer, function: Any, /, *args: Any, **keywords: Any) -> Object:
    generator = calls.call(t, function, *args, **keywords)
    if iteration.kind_of_iterator(t, generator) != "function":
        raise Unsupported("contextmanager needs a generator function")
    return t.new(GeneratorManager, {"generator": generator, "yielded": False})


@native(contextlib._GeneratorContextManager)
def _decorated_outside(t: Tracer, function: Any, args: tuple[Any, ...], keywords: Object) -> Object:
    """The wrapper that `contextmanager` made is traced like any other, up to this call."""
    return _manage(t, function, *args, **expressions.mapping(t, keywords))


def run_with(t: Tracer, node: cst.With) -> None:
    def nest(items: Sequence[cst.WithItem]) -> None:
        def body(value: Any) -> None:
            if items[0].asname is not None:
                statements.assign(t, items[0].asname.name, value)
            nest(items[1:]) if items[1:] else statements.run(t, statements_of(node.body))

        manager = expressions.evaluate(t, items[0].item)
        t.at(node)
        _managed(t, manager, body)

    nest(node.items)


def _managed(t: Tracer, manager: Any, body: Callable[[Any], None]) -> None:
    def entry(key: str) -> Any:
        return t.known(t.peek(manager, key), TypeError, "")

    def once(value: Any) -> None:
        t.check(RuntimeError, "generator didn't stop", t.scalar(entry("yielded"), BOOL))
        t.write(manager, "yielded", True)
        body(value)

    manager, site = t.definite(manager), t.site
    if isinstance(manager, Choice):
        control.for_options(t, manager, lambda option: _managed(t, option, body))
    elif attributes.class_of(manager) is Manager:
        _try(t, lambda: body(entry("value")), TryBlock(_classes(entry("suppresses")), t.b.block, cleans=False))
    elif attributes.class_of(manager) is GeneratorManager:
        _finally(t, lambda: generators.drive(t, entry("generator"), once, None), lambda _: None)
        t.check(RuntimeError, "generator didn't yield", t.b.apply("not", t.scalar(entry("yielded"), BOOL)))
    elif isinstance(manager, Opaque):
        entered = python_calls.enter(t, manager)
        _finally(t, lambda: body(entered), lambda _: python_calls.leave(t, manager))
    elif not attributes.has_user_class(manager):
        raise Unsupported(f"{kind_of(manager)} is not supported as a context manager")
    else:
        if _may_swallow(getattr(manager.cls, "__exit__", None)):
            reason = f"the __exit__ of {kind_of(manager)} returns a value, so it could swallow an exception"
            raise Unsupported(reason, "Return nothing, or False.")
        enter, leave = (attributes.get(t, manager, name) for name in ("__enter__", "__exit__"))
        value = calls.call(t, enter)

        def clean_up(caught: Caught | None) -> None:
            t.move_to(site)
            calls.call(t, leave, *((caught.raised.cls, caught.raised) if caught else (None, None)), None)

        _finally(t, lambda: body(value), clean_up, lambda: (VALUE, [manager]))


def _may_swallow(method: Any) -> bool:
    if not isinstance(method, types.FunctionType):
        return method is not None
    body = source.syntax_of(method).node.body
    if not isinstance(body, cst.BaseSuite):
        return True
    results = (each.value for each in descendants(body, SCOPES) if isinstance(each, cst.Return) and each.value)
    return not all(isinstance(each, cst.Name) and each.value in ("None", "False") for each in results)

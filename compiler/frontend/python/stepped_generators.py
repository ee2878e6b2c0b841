"""Iterators that are asked for one item at a time, as `next` does.

A generator then keeps its variables in its frame, with the `yield` at which it stopped. To resume it is to trace what
follows that `yield`, up to the next one, which leaves the frame as a `return` would.
"""

import functools
from collections.abc import Sequence
from typing import Any

import libcst as cst

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.parsing.syntax import SCOPES, Source, Statement, blocks_of, descendants
from adjoin.compiler.frontend.parsing.syntax import statements as statements_of
from adjoin.compiler.frontend.python import exceptions, expressions, iteration, operators, python_calls, statements
from adjoin.compiler.frontend.state import control
from adjoin.compiler.frontend.state.control import Body
from adjoin.compiler.frontend.state.natives import native
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    UNUSED,
    Choice,
    Frame,
    Key,
    Object,
    Opaque,
    kind_of,
    number,
    same,
)
from adjoin.compiler.ir.nodes import FALSE, FOREVER, ZERO, Loop
from adjoin.compiler.library.numpy.flat_iterator import FlatIterator
from adjoin.compiler.library.python import iterators
from adjoin.runtime import interpreted

START, END = "start", "end"
FIRST = "__first_iterable__"


def is_stepped(t: Tracer, iterator: Object) -> bool:
    """Whether items have been taken from it one by one, or must be because it is used again after a loop."""
    return t.peek(iterator, "started") is not False or not t.heap.stepped.isdisjoint(iterator.places)


@native(iterators.advance)
def advance(t: Tracer, iterator: Any) -> Any:
    """The next item in a tuple, or None."""
    if isinstance(iterator := t.definite(iterator), Opaque):
        return python_calls.advance(t, iterator, lambda item: None if item is interpreted.END else (item,))
    if isinstance(iterator, Object) and iterator.cls is FlatIterator:
        iterator = iteration.source(t, iterator)
    if (kind := iteration.kind_of_iterator(t, iterator)) in (None, "product", "indices"):
        raise Unsupported(f"items cannot be taken one at a time from {kind_of(iterator)}", "Use a `for` loop.")
    kind, args = iteration.take(t, iterator, spend=False)
    t.write(iterator, "started", True)
    if kind == "function":
        frame = t.known(args[0], TypeError, "")
        return _step(t, frame, statements_of(frame.syntax.node.body))
    if kind == "generator":
        node, frame, first = (t.known(each, TypeError, "") for each in args)
        t.set(FIRST, first, frame)
        return _step(t, frame, [_as_loops(node, frame.syntax.source)])
    position = t.known(t.peek(iterator, "position"), TypeError, "")

    def pull(source: Any) -> Any:
        if isinstance(source, Choice):
            return control.for_options(t, source, pull)
        if iteration.kind_of_iterator(t, source):
            return advance(t, source)
        if isinstance(source, Opaque):
            raise Unsupported(f"items cannot be taken one at a time from {kind_of(source)} here", "Make a list of it.")
        steps, at = iteration.walk(t, source), t.integer(position)
        steps.reverse ^= kind == "reversed"
        more = t.b.apply("lt", at, t.b.count(steps.start, steps.stop))
        return control.branch(t, more, lambda: (steps.nth(t, at),), lambda: None)

    def row(sources: Sequence[Any], found: tuple[Any, ...]) -> Any:
        if not sources:
            t.write(iterator, "position", operators.binary(t, "add", position, 1))
            return (found if kind in ("zip", "enumerate") else found[0],)
        item = pull(sources[0])
        return control.branch(
            t, operators.truth(t, item), lambda: row(sources[1:], found + t.definite(item)), lambda: None
        )

    if kind == "zip" and args[0]:
        raise Unsupported("items cannot be taken one at a time from a strict zip", "Use a `for` loop.")
    if kind == "zip":
        return row(args[1:], ()) if args[1:] else None
    return row(args[:1], (operators.binary(t, "add", args[1], position),) if kind == "enumerate" else ())


@functools.cache
def _as_loops(node: cst.GeneratorExp, source: Source) -> Statement:
    """The statement that a generator expression is short for."""

    def placed(statement: Statement) -> Statement:
        source.numbers[statement] = source.numbers[node]
        return statement

    def suite(statement: Any) -> cst.BaseSuite:
        return (cst.SimpleStatementSuite if isinstance(statement, cst.Expr) else cst.IndentedBlock)([statement])

    def loop(clause: cst.CompFor, iterable: cst.BaseExpression) -> Statement:
        inner = clause.inner_for_in
        body = loop(inner, inner.iter) if inner else placed(cst.Expr(cst.Yield(node.elt)))
        for test in reversed(clause.ifs):
            body = placed(cst.If(test.test, suite(body)))
        return placed(cst.For(clause.target, iterable, suite(body)))

    return loop(node.for_in, cst.Name(FIRST))


def _step(t: Tracer, frame: Frame, block: Sequence[Statement]) -> Any:
    def resume(place: Any) -> None:
        if same(place, START):
            exceptions.in_generator(t, lambda: statements.run(t, block))
        elif not same(place, END):
            exceptions.in_generator(t, lambda: _resume(t, block, place))

    if t.kin(frame):
        raise Unsupported("which generator this is is known only at run time", "Step each one in its own branch.")
    place = t.known(t.peek(frame, Key.PLACE), TypeError, "")
    site = t.site
    with t.in_call(frame):
        t.set(Key.PLACE, END)
        t.set(Key.YIELDED, None)
        if isinstance(place, Choice):
            control.for_options(t, place, resume)
        else:
            resume(place)
    t.move_to(site)
    found = t.peek(frame, Key.YIELDED)
    t.set(Key.YIELDED, UNUSED, frame)
    control.clear_jumps(t, frame)
    return t.known(found, TypeError, "")


@functools.cache
def _yields(node: cst.CSTNode) -> frozenset[cst.Yield]:
    return frozenset(each for each in descendants(node, SCOPES) if isinstance(each, cst.Yield))


def suspends(t: Tracer, node: Statement) -> bool:
    """Whether this statement may stop a generator that is being stepped."""
    return t.peek(t.frame, Key.PLACE) is not UNBOUND and bool(_yields(node))


def _resume(t: Tracer, block: Sequence[Statement], place: cst.Yield) -> None:
    position, node = next((k, each) for k, each in enumerate(block) if place in _yields(each))
    if isinstance(node, cst.Expr):
        if isinstance(place.value, cst.From):
            _delegate(t, place)
    else:
        inners = enumerate(blocks_of(node))
        which, inner = next((k, each) for k, each in inners if any(place in _yields(line) for line in each))
        _resume(t, inner, place)
        if isinstance(node, (cst.For, cst.While)) and which == 0:
            t.set(Key.SKIP, False)
            _repeat(t, node)
    statements.run(t, block[position + 1 :])


def execute(t: Tracer, node: Statement) -> None:
    """A loop or a `yield` that `suspends`."""
    if isinstance(node, (cst.For, cst.While)):
        if isinstance(node, cst.For):
            t.set((Key.ITERATOR, node), iteration.iterator_of(t, expressions.evaluate(t, node.iter)))
        _repeat(t, node)
    elif not isinstance(node, cst.Expr) or not isinstance(place := node.value, cst.Yield):
        raise Unsupported(
            "a generator that is stepped with next() can have `yield` only as a statement, outside `try` and `with`"
        )
    elif isinstance(place.value, cst.From):
        t.set((Key.ITERATOR, place), iteration.iterator_of(t, expressions.evaluate(t, place.value.item)))
        _delegate(t, place)
    else:
        _suspend(t, place, (expressions.evaluate(t, place.value) if place.value else None,))


def _suspend(t: Tracer, place: cst.Yield, found: Any) -> None:
    t.set(Key.PLACE, place)
    t.set(Key.YIELDED, found)
    statements.jump(t, Key.SKIP, Key.BREAK, Key.DONE)


def _next_of(t: Tracer, node: cst.CSTNode) -> Any:
    return advance(t, t.known(t.peek(t.frame, (Key.ITERATOR, node)), TypeError, ""))


def _delegate(t: Tracer, place: cst.Yield) -> None:
    found = _next_of(t, place)
    control.branch(t, operators.truth(t, found), lambda: _suspend(t, place, t.definite(found)), lambda: None)


def _repeat(t: Tracer, node: cst.For | cst.While) -> None:
    ended, body = (Key.ENDED, node), Body(t.frame, None, node)

    def step(_: Any) -> None:
        def proceed() -> None:
            if isinstance(node, cst.For):
                statements.assign(t, node.target, t.definite(found)[0])
            statements.run(t, statements_of(node.body))

        t.at(node)
        found = _next_of(t, node) if isinstance(node, cst.For) else number(expressions.condition(t, node.test), True)
        control.branch(t, operators.truth(t, found), proceed, lambda: statements.jump(t, Key.BREAK, ended))

    t.set(ended, False)
    # Most such loops yield in every iteration, and then none is left to run.
    for _ in range(control.MOST_UNROLLED):
        control.unrolled(t, [None], step, body)
        if control.flag(t, Key.BREAK, t.frame) is not FALSE:
            break
    control.unless(t, Key.BREAK, t.frame, lambda: control.loop(t, ZERO, FOREVER, step, body, Loop()))
    statements.after_loop(t, node, t.state[t.frame][ended])

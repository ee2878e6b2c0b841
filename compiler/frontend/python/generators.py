"""Generator functions in loops. Control is inverted: the generator's body is traced, and each `yield` runs the loop's.

A generator that is asked for one item at a time is in `stepped_generators`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import libcst as cst

from adjoin.compiler.base.errors import Site, Unsupported
from adjoin.compiler.frontend.python import calls, exceptions, expressions, iteration, statements, stepped_generators
from adjoin.compiler.frontend.state import control
from adjoin.compiler.frontend.state.contexts import TryBlock
from adjoin.compiler.frontend.state.control import Body
from adjoin.compiler.frontend.state.tracer import Caught, Tracer
from adjoin.compiler.frontend.state.values import UNBOUND, Frame, Key, Object
from adjoin.runtime.errors import AdjoinError

ABANDONED = "this generator is left unfinished inside `try` or `with`, so when it cleans up is not known"


@dataclass(eq=False)
class Consumer:
    """What takes a generator's items, and the tracer's position there. Without a `body` it is a `with` statement."""

    run: Callable[[Any], object]
    body: Body | None
    frame: Frame
    site: Site | None
    caller: Site | None
    try_blocks: tuple[TryBlock, ...]


def make(t: Tracer, frame: Frame, variables: dict[str, Any]) -> Object:
    t.state[frame] = {**t.state[frame], **variables, Key.PLACE: stepped_generators.START}  # type: ignore[dict-item]
    return iteration.lazy(t, "function", frame)


def drive(t: Tracer, generator: Object, run: Callable[[Any], object], body: Body | None) -> None:
    """Run a generator that has not started. A `break` or a `return` in the body ends it."""
    if body is not None:
        body.tidy(t)
    consumer = Consumer(run, body, t.frame, t.site, t.caller, t.exceptions.try_blocks)
    if body is None:  # `contextmanager` lets its block's StopIteration pass
        _enter(t, generator, consumer)
    else:
        exceptions.in_generator(t, lambda: _enter(t, generator, consumer))


def _enter(t: Tracer, generator: Object, consumer: Consumer) -> Any:
    frame = t.known(iteration.take(t, generator)[1][0], TypeError, "")
    variables: dict[Any, Any] = {key: value for key, value in t.state[frame].items() if isinstance(key, str)}
    # As an argument, the consumer keeps calls that have different ones from being taken for one recursion.
    return calls.enter(t, frame.syntax, frame.parent or replace(frame, serial=0), variables | {Key.CONSUMER: consumer})


def is_eager(t: Tracer) -> bool:
    """Whether this frame is a generator whose consumer wants short loops unrolled."""
    consumer = t.peek(t.frame, Key.CONSUMER)
    return consumer is not UNBOUND and consumer.body is not None and consumer.body.eager


def produce(t: Tracer, node: cst.Yield) -> Any:
    """Gives the value of the `yield` expression."""
    if (consumer := t.peek(t.frame, Key.CONSUMER)) is UNBOUND:
        raise Unsupported("the value of a `yield` is used in a generator that is stepped with next()")
    if not isinstance(node.value, cst.From):
        return _hand_over(t, consumer, expressions.evaluate(t, node.value) if node.value else None)
    source = iteration.source(t, expressions.evaluate(t, node.value.item))
    if iteration.kind_of_iterator(t, source) == "function" and not stepped_generators.is_stepped(t, source):
        if consumer.body is not None:
            control.clear_jumps(t, consumer.body.frame)
        result = _enter(t, source, consumer)
        _stop_with(t, consumer)
        return result
    frame = t.frame
    iteration.for_each(t, source, lambda item: _hand_over(t, consumer, item), Body(frame, None, node, is_eager(t)))
    statements.end_loop(t)
    return None


def _hand_over(t: Tracer, consumer: Consumer, item: Any) -> None:
    body, site, try_blocks = consumer.body, t.site, t.exceptions.try_blocks
    cleans = any(each.cleans or each.catches(GeneratorExit) for each in try_blocks[len(consumer.try_blocks) :])
    t.move_to(consumer.site)
    if body is not None:
        # A loop's exceptions pass the generator by, where those of a `with` block are thrown into it.
        try_blocks = consumer.try_blocks
        control.clear_jumps(t, body.frame)
    try:
        with t.within(consumer.frame), t.called_from(consumer.caller), t.under(try_blocks):
            consumer.run(item)
    except Caught:
        if cleans and body is not None:
            raise Unsupported(ABANDONED) from None
        raise
    t.move_to(site)
    if body is not None:
        t.set(Key.SKIP, False, body.frame)
        body.tidy(t)
        if cleans:
            t.check(AdjoinError, ABANDONED, control.flag(t, Key.BREAK, body.frame))
    _stop_with(t, consumer)


def _stop_with(t: Tracer, consumer: Consumer) -> None:
    if consumer.body is not None:
        stopped = control.flag(t, Key.BREAK, consumer.body.frame)
        control.branch(t, stopped, lambda: statements.leave(t, None), lambda: None)

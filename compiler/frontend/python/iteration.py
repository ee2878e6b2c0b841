"""Iteration: ranges, arrays, containers, comprehensions, and the builtins that wrap them."""

import enum
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import libcst as cst

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.arrays import layout
from adjoin.compiler.frontend.parsing.syntax import has_lambda
from adjoin.compiler.frontend.python import (
    attributes,
    calls,
    containers,
    exceptions,
    expressions,
    generators,
    operators,
    python_calls,
    sets,
    statements,
    stepped_generators,
)
from adjoin.compiler.frontend.state import array_classes, control, dict_order, standins, typed_items
from adjoin.compiler.frontend.state.control import Body
from adjoin.compiler.frontend.state.heap_objects import Retrace
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    Array,
    Choice,
    Frame,
    Items,
    Key,
    Number,
    Object,
    Opaque,
    Range,
    is_dict,
    is_list,
    is_number,
    kind_of,
    number,
)
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import identity
from adjoin.compiler.ir.nodes import ONE, TRUE, ZERO, Const, Loop, Role, Value, constant
from adjoin.compiler.library.python import iterators
from adjoin.compiler.passes.order import THREADS
from adjoin.runtime.errors import AdjoinError


class Lazy:
    """The class of iterators. Each has a "kind" and its "args".

    One that a loop has run over is "spent". One that is stepped has "started", and may count its "position".
    """


def lazy(t: Tracer, kind: str, *args: Any) -> Object:
    return t.new(Lazy, {"kind": kind, "args": args, "spent": False, "started": False, "position": 0})


def kind_of_iterator(t: Tracer, value: Any) -> Any:
    """None for anything else."""
    return t.known(t.peek(value, "kind"), TypeError, "") if type(value) is Object and value.cls is Lazy else None


def source(t: Tracer, value: Any) -> Any:
    """What the user's `__iter__` gives, or the value itself."""
    if not attributes.has_user_class(value) or (method := attributes.of_class(t, value, "__iter__")) is UNBOUND:
        return value
    if attributes.has_user_class(found := calls.call(t, method)):
        raise Unsupported("an iterator with its own __next__ is not supported", "Write __iter__ as a generator.")
    return found


def iterator_of(t: Tracer, value: Any) -> Any:
    if is_number(value := source(t, t.definite(value))):
        t.fail(TypeError, "a number is not iterable")
    if isinstance(value, Array) and not value.ndim:
        t.fail(TypeError, "iteration over a 0-d array")
    if isinstance(value, Opaque):
        return python_calls.apply(t, iter, value, guess=python_calls.OBJECT)
    return value if kind_of_iterator(t, value) else lazy(t, "iter", value)


def is_stream(t: Tracer, value: Any) -> bool:
    """Whether its items have to be taken one after another, as they are needed."""
    if not (kind := kind_of_iterator(t, value)):
        return t.settings.allows_unions and isinstance(value, Choice)
    if kind == "function" or kind != "iter" and stepped_generators.is_stepped(t, value):
        return True
    args = t.known(t.peek(value, "args"), TypeError, "")
    chained = args[2] if kind == "generator" and isinstance(args[2], tuple) else ()
    return not t.heap.stepped.isdisjoint(value.places) or any(is_stream(t, each) for each in (*args, *chained))


@dataclass
class Walk:
    """The items `item(i)` for i in a range. A `static` one is over items that are known one by one."""

    start: Value
    stop: Value
    item: Callable[[Value], Any]
    static: bool = False
    reverse: bool = False
    parallel: bool = False
    role: Role | None = None
    checks: tuple[Callable[[], None], ...] = ()  # to make before the next item is taken

    def nth(self, t: Tracer, count: Value) -> Any:
        return self.item(
            t.b.linear(affine(self.stop) - 1 - affine(count) if self.reverse else affine(self.start) + affine(count))
        )


def _over(t: Tracer, items: Sequence[Any]) -> Walk:
    return Walk(ZERO, constant(len(items)), lambda i: containers.nth(t, tuple(items), i), static=True)


def take(t: Tracer, iterator: Object, spend: bool = True) -> tuple[str, tuple[Any, ...]]:
    if t.peek(iterator, "spent") is not False:
        if not t.heap.stepped.issuperset(iterator.places):
            t.heap.stepped |= iterator.places
            raise Retrace
        raise Unsupported("this iterator may already have been used up", "Make a list of it first.")
    t.write(iterator, "spent", spend)
    return t.known(t.peek(iterator, "kind"), TypeError, ""), t.known(t.peek(iterator, "args"), TypeError, "")


def walk(t: Tracer, value: Any) -> Walk:
    b, value = t.b, source(t, t.definite(t.known(value, TypeError, "")))
    if isinstance(value, (Range, range)):
        return _range(t, value)
    if isinstance(value, Opaque):
        return Walk(ZERO, *python_calls.items(t, value))
    if isinstance(value, Array) and value.ndim:
        shape = t.shape(value)

        def row(i: Value) -> Any:
            if value.ndim == 1 and array_classes.may_be_cupys(t, value):
                return array_classes.element(t, layout.make_view(t, value, [i], [], []))
            if value.ndim == 1:
                return number(b.load(value.ir, [i]), False)
            return layout.make_view(t, value, [i, *[0] * (value.ndim - 1)], shape[1:], identity(value.ndim)[1:])

        return Walk(ZERO, shape[0], row)
    if is_list(value):
        length = containers.length(t, value)

        def unchanged() -> None:
            reason = "this list changes its length while it is being iterated over"
            t.check(AdjoinError, reason, b.apply("ne", containers.length(t, value), length))

        def item(i: Value) -> Any:
            return typed_items.as_read(t, value, containers.nth(t, containers.items_of(t, value), i))

        return Walk(ZERO, length, item, isinstance(containers.items_of(t, value), Items), checks=(unchanged,))
    if standins.is_model(value) and value.cls._is_sequence:
        return Walk(ZERO, t.integer(calls.call(t, len, value)), lambda i: operators.get_item(t, value, number(i, True)))
    if isinstance(value, Object) and value.cls is Lazy:
        return _lazy(t, value)
    if viewed := _viewed(t, value):
        if containers.may_lack_keys(t, viewed[0]) or not containers.is_ordered(t, viewed[0]):
            return _by_rank(t, *viewed)
        keys = _over(t, containers.keys(t, viewed[0]))
        before = t.state.get(viewed[0])

        def same_size() -> None:
            if t.state.get(viewed[0]) is before:
                return
            size = dict_order.count(t, _presence(t, viewed[0]).values())
            t.check(RuntimeError, "dictionary changed size during iteration", b.apply("ne", size, keys.stop))

        return replace(keys, item=lambda i: viewed[1](keys.item(i)), checks=(same_size,))
    if is_number(value) and t.catcher(TypeError):
        t.fail(TypeError, "a number is not iterable")
    if isinstance(value, frozenset):
        return _over(t, sets.in_order(t, value))
    if isinstance(value, (tuple, str, enum.EnumType)):
        return _over(t, tuple(value))
    raise Unsupported(f"{kind_of(value)} cannot be iterated over")


def _viewed(t: Tracer, value: Any) -> tuple[Object, Callable[[Any], Any]] | None:
    """For a dict or a view of one: the dict, and what the item is for each key."""
    if is_dict(value):
        return value, lambda key: key
    if not isinstance(value, Object) or value.cls is not containers.DictView:
        return None
    entries, part = (t.known(t.peek(value, name), TypeError, "") for name in ("dict", "part"))
    return entries, lambda key: (key, operators.get_item(t, entries, key))[part]


def _presence(t: Tracer, thing: Object) -> dict[Hashable, Value]:
    return {key: operators.truth(t, containers.has_key(t, thing, key)) for key in containers.possible_keys(t, thing)}


def _by_rank(t: Tracer, thing: Object, item: Callable[[Any], Any]) -> Walk:
    """Over a dict whose keys, or their order, depend on the path."""
    present = _presence(t, thing)

    def among(i: Value, places: list[tuple[Hashable, Value]]) -> Any:
        (key, place), *rest = places
        return control.branch(t, t.b.apply("eq", i, place) if rest else TRUE, lambda: item(key), lambda: among(i, rest))

    def nth(i: Value) -> Any:
        return t.known(among(i, list(dict_order.places(t, thing, present).items())), TypeError, "")

    return Walk(ZERO, dict_order.count(t, present.values()), nth)


def _range(t: Tracer, value: Range | range) -> Walk:
    b, parallel = t.b, isinstance(value, Range) and value.parallel
    start, stop, step = map(t.integer, (value.start, value.stop, value.step))
    threads = (
        t.settings.stages.device or THREADS.name not in t.settings.stages.disabled
    )  # without them, the tape's stack is quicker
    role = Role.GRID if isinstance(value, Range) and value.promised and threads else None
    if step is ONE:
        return Walk(start, stop, lambda i: number(i, True), parallel=parallel, role=role)
    if step is constant(-1):
        return Walk(b.linear(affine(stop) + 1), b.linear(affine(start) + 1), lambda i: number(i, True), reverse=True)
    t.check(ValueError, "range() arg 3 must not be zero", b.apply("eq", step, ZERO))
    toward = b.apply("select", b.apply("gt", step, ZERO), constant(-1), ONE)
    count = b.apply("floordiv", b.linear(affine(stop) - affine(start) + affine(step) + affine(toward)), step)
    return Walk(
        ZERO,
        count,
        lambda k: number(b.linear(affine(start) + affine(b.apply("mul", k, step))), True),
        parallel=parallel,
        role=role,
    )


def _lazy(t: Tracer, iterator: Object) -> Walk:
    b = t.b
    if kind_of_iterator(t, iterator) in ("generator", "product", "indices") or is_stream(t, iterator):
        return walk(t, to_list(t, iterator))
    kind, args = take(t, iterator)
    if kind == "iter":
        inner, taken = walk(t, args[0]), t.integer(t.known(t.peek(iterator, "position"), TypeError, ""))
        if inner.reverse:
            return replace(inner, stop=b.linear(affine(inner.stop) - affine(taken)))
        return inner if taken is ZERO else replace(inner, start=b.linear(affine(inner.start) + affine(taken)))
    if kind == "reversed":
        inner = walk(t, args[0])
        if args[1:]:
            reason = "this list has become shorter since it was reversed"
            t.check(AdjoinError, reason, b.apply("lt", inner.stop, stop := t.integer(args[1])))
            inner = replace(inner, stop=stop)
        return replace(inner, reverse=not inner.reverse, parallel=False)
    if kind == "enumerate":
        inner, first = walk(t, args[0]), affine(t.integer(args[1]))
        return Walk(
            ZERO,
            b.count(inner.start, inner.stop),
            lambda k: (number(b.linear(affine(k) + first), True), inner.nth(t, k)),
            inner.static,
            checks=inner.checks,
        )
    strict, *sources = args
    inners = [walk(t, source) for source in sources]
    counts = [t.extents.resolve(b.count(inner.start, inner.stop)) for inner in inners] or [ZERO]
    count = next((each for each, inner in zip(counts, inners) if inner.static), counts[0])
    static = any(inner.static for inner in inners)
    for other in counts:
        if strict and not t.extents.are_equal(count, other):
            t.check(ValueError, "zip() arguments have different lengths", b.apply("ne", count, other))
        elif not t.extents.are_equal(count, other):
            count = b.apply("min", count, other)
    if static and not isinstance(count := t.extents.resolve(count), Const):
        count = constant(t.static(Number(count, True)))
    return Walk(
        ZERO,
        count,
        lambda k: tuple(inner.nth(t, k) for inner in inners),
        static,
        checks=sum((x.checks for x in inners), ()),
    )


def for_each(t: Tracer, iterable: Any, run: Callable[[Any], object], body: Body) -> None:
    if t.settings.allows_unions and isinstance(iterable := t.definite(iterable), Choice):
        control.for_options(t, iterable, lambda option: for_each(t, option, run, body))
        return None
    sort = kind_of_iterator(t, iterable := source(t, t.definite(iterable)))
    if isinstance(iterable, Opaque):
        return python_calls.for_each(t, iterable, run, body)
    if is_stream(t, iterable) and (sort in ("iter", "zip", "enumerate") or stepped_generators.is_stepped(t, iterable)):
        return generators.drive(t, calls.call(t, iterators.drain, iterable), run, body)
    if sort == "function":
        return generators.drive(t, iterable, run, body)
    if sort == "generator":
        node, frame, first = take(t, iterable)[1]
        return _generate(t, node, node.for_in, first, frame, run, body)
    if sort in ("product", "indices"):
        sources = take(t, iterable)[1]

        def level(chosen: tuple[Any, ...]) -> None:
            if len(chosen) == len(sources):
                run(chosen)
            else:
                for_each(
                    t,
                    sources[len(chosen)],
                    lambda item: level((*chosen, item)),
                    replace(body, place=(body.place, len(chosen))),
                )

        return level(()) if sources else control.unrolled(t, [()], run, body)
    if viewed := _viewed(t, iterable):
        entries, item = viewed
        if not containers.is_ordered(t, entries):

            def visit(key: Hashable) -> None:
                run(item(key))  # traced for each key, since the values may differ in type

            turns = _by_rank(t, entries, visit)
            return control.loop(t, ZERO, turns.stop, turns.item, body, Loop())
        if containers.may_lack_keys(t, entries):

            def if_present(entry: tuple[Any, Value]) -> None:
                control.branch(t, entry[1], lambda: run(item(entry[0])), lambda: None)

            return control.unrolled(t, _presence(t, entries).items(), if_present, body)
    steps = walk(t, iterable)

    def step(item: Any) -> None:
        run(item)
        for check in steps.checks:
            control.branch(t, control.flag(t, Key.BREAK, body.frame), lambda: None, check)

    kind = Loop(steps.reverse, False, steps.parallel, steps.role)
    control.loop(t, steps.start, steps.stop, lambda i: step(steps.item(i)), body, kind, steps.static)


def generator(t: Tracer, node: cst.BaseComp) -> Object:
    """Only the first iterable is evaluated now, as in Python."""
    first = source(t, expressions.evaluate(t, node.for_in.iter))
    frame = t.new_frame(t.frame, parent=t.frame, cls=Lazy)
    t.set(Key.PLACE, stepped_generators.START, frame)
    return lazy(t, "generator", node, frame, first)


def _generate(
    t: Tracer, node: Any, clause: cst.CompFor, iterable: Any, outer: Frame, run: Callable[[Any], object], body: Body
) -> None:
    consumer = t.frame
    # A frame for each item keeps the loops from carrying its variables, but a lambda must see them change.
    late = has_lambda(node)

    def computed(part: Callable[[], Any]) -> Any:
        return exceptions.in_generator(t, part) if isinstance(node, cst.GeneratorExp) else part()

    def passes(frame: Frame, tests: Sequence[cst.CompIf]) -> None:
        with t.within(frame):
            if tests:
                condition = computed(lambda: expressions.condition(t, tests[0].test))
                control.branch(t, condition, lambda: passes(frame, tests[1:]), lambda: None)
                return
            if (inner := clause.inner_for_in) is not None:
                found = computed(lambda: expressions.evaluate(t, inner.iter))
            elif isinstance(node, cst.DictComp):
                found = expressions.evaluate(t, node.key), expressions.evaluate(t, node.value)
            else:
                found = computed(lambda: expressions.evaluate(t, node.elt))
        with t.within(consumer):
            run(found) if inner is None else _generate(t, node, inner, found, frame, run, body)

    def step(item: Any) -> None:
        frame = outer if late else t.new_frame(outer, parent=outer)
        with t.within(frame):
            statements.assign(t, clause.target, item)
        passes(frame, clause.ifs)

    for_each(t, iterable, step, replace(body, place=(body.place, clause)))


def to_list(t: Tracer, iterable: Any) -> Object:
    fill(t, result := t.new_list(()), iterable)
    return result


def to_dict(t: Tracer, pairs: Any) -> Object:
    result, body = containers.empty_dict(t), Body(t.new_frame(t.frame), None, dict, eager=True)

    def add(pair: tuple[Any, Any]) -> None:
        key, value = pair
        typed_items.note_key(t, result, key)
        operators.set_item(t, result, containers.key_of(t, key) if is_dict(result) else key, value)

    for_each(t, pairs, add, body)
    return result


def fill(t: Tracer, target: Object, iterable: Any) -> None:
    body = Body(t.new_frame(t.frame), None, list, eager=True)
    for_each(t, iterable, lambda item: containers.append(t, target, item), body)


def items(t: Tracer, iterable: Any) -> list[Any]:
    """All of the items, whose number has to be known."""
    if t.settings.allows_unions and isinstance(iterable, Choice):
        iterable = control.for_options(t, iterable, lambda option: tuple(items(t, option)))
    steps = walk(t, iterable)
    count = t.static(number(t.extents.resolve(t.b.count(steps.start, steps.stop)), True))
    return [steps.nth(t, constant(k)) for k in range(count)]


def unpack(t: Tracer, iterable: Any, count: int) -> list[Any]:
    if t.settings.allows_unions and isinstance(iterable, Choice):
        return list(control.for_options(t, iterable, lambda option: tuple(unpack(t, option, count))))
    steps = walk(t, iterable)
    length = t.b.count(steps.start, steps.stop)
    if not t.extents.are_equal(length, constant(count)):
        t.check(ValueError, f"expected {count} values to unpack", t.b.apply("ne", length, constant(count)))
    return [steps.nth(t, constant(k)) for k in range(count)]

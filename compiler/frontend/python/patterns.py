"""The `match` statement. A pattern is tested as a whole before any of its names is bound, as in CPython."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import libcst as cst

from adjoin.compiler.frontend.parsing.syntax import statements as statements_of
from adjoin.compiler.frontend.python import attributes, calls, containers, expressions, identity, operators, statements
from adjoin.compiler.frontend.state import control, unions
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Choice, Maybe, Range, is_dict, is_list, number
from adjoin.compiler.ir.nodes import FALSE, TRUE, Value
from adjoin.compiler.ir.types import BOOL

MATCH_THEMSELVES = bool, int, float, str, bytes, tuple, list, dict, set, frozenset
Part = tuple[Callable[[], Any], Any, Callable[[], Any]]  # whether it is there, its pattern, and how to get it


def run_match(t: Tracer, node: cst.Match) -> None:
    def first_of(cases: Sequence[cst.MatchCase], subject: Any) -> None:
        def rest() -> None:
            first_of(cases[1:], subject)

        def matched() -> None:
            _bind(t, case.pattern, subject)
            guard = expressions.condition(t, case.guard) if case.guard else TRUE
            control.branch(t, guard, lambda: statements.run(t, statements_of(case.body)), rest)

        if cases:
            t.at((case := cases[0]).pattern)
            control.branch(t, _test(t, case.pattern, subject), matched, rest)

    def run() -> None:
        _each_way(t, expressions.evaluate(t, node.subject), lambda subject: first_of(node.cases, subject))

    unions.narrowed(t, node.subject, run)


def _each_way(t: Tracer, value: Any, run: Callable[[Any], Any]) -> Any:
    if isinstance(value, Maybe):
        return control.branch(t, value.present, lambda: _each_way(t, value.value, run), lambda: run(None))
    return control.for_options(t, value, run) if isinstance(value, Choice) else run(value)


def _both(t: Tracer, first: Value, second: Callable[[], Value]) -> Value:
    return t.scalar(control.branch(t, first, lambda: number(second(), True), lambda: False), BOOL)


def _test(t: Tracer, pattern: Any, value: Any) -> Value:
    if pattern is None or isinstance(pattern, (cst.MatchStar, cst.Name)):
        return TRUE
    if isinstance(pattern, cst.MatchAs):
        return _test(t, pattern.pattern, value)
    if isinstance(value, (Choice, Maybe)):
        return t.scalar(_each_way(t, value, lambda option: number(_test(t, pattern, option), True)), BOOL)
    if isinstance(pattern, cst.MatchSingleton):
        return operators.truth(t, identity.identical(t, value, expressions.evaluate(t, pattern.value)))
    if isinstance(pattern, cst.MatchValue):
        return operators.truth(t, _equal(t, value, expressions.evaluate(t, pattern.value)))
    if isinstance(pattern, cst.MatchOr):
        missed: Value = TRUE
        for each in pattern.patterns:
            missed = _both(t, missed, lambda: t.b.apply("not", _test(t, each.pattern, value)))
        return t.b.apply("not", missed)

    def remaining(parts: Sequence[Part]) -> Value:
        if not parts:
            return TRUE
        present, inner, get = parts[0]
        fits = _both(t, operators.truth(t, present()), lambda: _test(t, inner, get()))
        return _both(t, fits, lambda: remaining(parts[1:]))

    return _both(t, _has_form(t, pattern, value), lambda: remaining(list(_parts(t, pattern, value))))


def _equal(t: Tracer, value: Any, constant: Any) -> Any:
    """A container or an instance is not a number, whatever `==` would refuse to make of the pair."""
    plain = attributes.has_user_class(value) and attributes.class_of(value).__eq__ is object.__eq__
    container = isinstance(value, tuple) or is_list(value) or is_dict(value)
    if (plain or container) and isinstance(constant, (int, float, complex)):
        return False
    return operators.binary(t, "eq", value, constant)


def _has_form(t: Tracer, pattern: Any, value: Any) -> Value:
    if isinstance(pattern, cst.MatchClass):
        return operators.truth(t, calls.call(t, isinstance, value, expressions.evaluate(t, pattern.cls)))
    if isinstance(pattern, cst.MatchMapping):
        return TRUE if is_dict(value) else FALSE
    if not (isinstance(value, (tuple, Range, range)) or is_list(value)):
        return FALSE
    stars = sum(isinstance(each, cst.MatchStar) for each in pattern.patterns)
    length = calls.call(t, len, value)
    return operators.truth(t, operators.binary(t, "ge" if stars else "eq", length, len(pattern.patterns) - stars))


def _parts(t: Tracer, pattern: Any, value: Any) -> Iterator[Part]:
    """The patterns inside one whose form the value has."""

    def attribute(name: str, inner: Any) -> Part:
        return lambda: calls.call(t, hasattr, value, name), inner, lambda: attributes.get(t, value, name)

    def item(key: Any, inner: Any) -> Part:
        def get() -> Any:
            found = operators.get_item(t, value, key)
            return calls.call(t, list, found) if isinstance(key, slice) else found

        return lambda: not is_dict(value) or operators.contains(t, value, key), inner, get

    if isinstance(pattern, cst.MatchClass):
        cls = expressions.evaluate(t, pattern.cls)
        names = getattr(cls, "__match_args__", ())
        if not names and len(pattern.patterns) == 1 and issubclass(cls, MATCH_THEMSELVES):
            yield lambda: True, pattern.patterns[0].value, lambda: value
        elif len(pattern.patterns) > len(names):
            t.fail(TypeError, f"{cls.__name__}() accepts {len(names)} positional sub-patterns")
        yield from (attribute(name, each.value) for name, each in zip(names, pattern.patterns))
        yield from (attribute(each.key.value, each.pattern) for each in pattern.kwds)
    elif isinstance(pattern, cst.MatchMapping):
        keys = [expressions.evaluate(t, each.key) for each in pattern.elements]
        yield from (item(key, each.pattern) for key, each in zip(keys, pattern.elements))
        if pattern.rest is not None:

            def rest() -> Any:
                others = containers.make_dict(t, value)
                for key in keys:
                    containers.delete(t, others, key)
                return others

            yield lambda: True, pattern.rest, rest
    else:
        count, shift = len(pattern.patterns), 0
        for position, each in enumerate(pattern.patterns):
            if isinstance(each, cst.MatchStar):
                shift = count
                yield item(slice(position, position + 1 - count or None), each)
            else:
                yield item(position - shift, each.value)


def _bind(t: Tracer, pattern: Any, value: Any) -> None:
    """The value is known to match."""

    def first_that_fits(patterns: Sequence[Any], value: Any) -> None:
        if patterns:
            test = _test(t, patterns[0], value)
            control.branch(t, test, lambda: _bind(t, patterns[0], value), lambda: first_that_fits(patterns[1:], value))

    if isinstance(pattern, (cst.MatchAs, cst.MatchStar, cst.Name)):
        _bind(t, getattr(pattern, "pattern", None), value)
        if (name := pattern if isinstance(pattern, cst.Name) else pattern.name) is not None:
            statements.assign(t, name, value)
    elif isinstance(pattern, cst.MatchOr):
        first_that_fits([each.pattern for each in pattern.patterns], value)
    elif isinstance(pattern, (cst.MatchSequence, cst.MatchMapping, cst.MatchClass)):
        if isinstance(value, (Choice, Maybe)):
            _each_way(t, value, lambda option: first_that_fits([pattern], option))
        else:
            for _, inner, get in _parts(t, pattern, value):
                _bind(t, inner, get())

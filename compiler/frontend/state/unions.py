"""Operations on values whose type is known only at run time: each is traced once for every option.

Such values arise only in a trace that `allows_unions`, which is made when the others are refused.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import libcst as cst
import numpy as np

from adjoin.compiler.frontend.parsing.syntax import descendants
from adjoin.compiler.frontend.state import control, widening
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    Array,
    Choice,
    Maybe,
    assemble,
    is_number,
    is_weak,
    number,
    parts,
    type_of,
)
from adjoin.compiler.ir.types import INT, scalar_type

F = TypeVar("F", bound=Callable[..., Any])


def _first(value: Any) -> Any:
    if isinstance(value, Choice) or isinstance(value, Maybe) and isinstance(value.value, Choice):
        return value
    return next(filter(None, map(_first, value)), None) if isinstance(value, tuple) else None


def _replaced(value: Any, choice: Any, option: Any) -> Any:
    if isinstance(value, tuple) and (found := parts(value)) is not None:
        return assemble(found[0], [_replaced(each, choice, option) for each in value])
    return option if value is choice else value


def is_open(t: Tracer, values: tuple[Any, ...]) -> bool:
    return t.settings.allows_unions and _first(values) is not None


def spread(t: Tracer, values: tuple[Any, ...], run: Callable[..., Any]) -> Any:
    """`run(*values)`, with no Choice among the values or in their tuples."""
    if not is_open(t, values):
        return run(*values)
    choice = _first(values)

    def given(option: Any) -> Any:
        return spread(t, _replaced(values, choice, option), run)

    if isinstance(choice, Maybe):
        return control.for_options(t, Choice(t.b.cast(choice.present, INT), (choice.absent, choice.value)), given)
    return control.for_options(t, choice, given)


def distributed(operation: F) -> F:
    @functools.wraps(operation)
    def run(t: Tracer, *values: Any) -> Any:
        return spread(t, values, functools.partial(operation, t)) if t.settings.allows_unions else operation(t, *values)

    return cast(F, run)


def narrowed(t: Tracer, test: cst.BaseExpression, run: Callable[[], Any]) -> Any:
    """Run what depends on a test once for each option of the variables in it, so that the arms know their types."""
    if not t.settings.allows_unions:
        return run()
    frame, read = t.frame, dict.fromkeys(each.value for each in descendants(test) if isinstance(each, cst.Name))
    names = [name for name in read if isinstance(t.peek(frame, name), Choice)]

    def given(*options: Any) -> Any:
        for name, option in zip(names, options):
            t.set(name, option, frame)
        return run()

    return spread(t, tuple(t.peek(frame, name) for name in names), given)


def common(t: Tracer, value: Any) -> Any:
    """A result, in which numbers or arrays whose type depends on the path have the type that holds them all."""
    if isinstance(value, Maybe):
        return dataclasses.replace(value, value=common(t, value.value))
    if isinstance(value, tuple) and (found := parts(value)) is not None:
        return assemble(found[0], [common(t, each) for each in value])
    if not isinstance(value, Choice):
        return widening.plain(value)
    ranks = {each.ndim if isinstance(each, Array) else "number" if is_number(each) else None for each in value.options}
    if ranks == {0, "number"} and t.settings.stages.device:  # an element and a sum, which are alike in CuPy
        ranks = {"number"}
    if len(ranks) > 1 or None in ranks:
        return value
    type = scalar_type(np.result_type(*(type_of(each).dtype for each in value.options)))
    weak = all(map(is_weak, value.options))

    def converted(option: Any) -> Any:
        if not isinstance(option, Array):
            return number(t.scalar(option, type), weak)
        if ranks == {"number"}:
            return number(t.b.cast(t.b.load(option.ir, []), type), False)
        return Array(t.b.map(option.ir.shape, lambda index: t.b.cast(t.b.load(option.ir, index), type)), option.order)

    return control.for_options(t, value, converted)

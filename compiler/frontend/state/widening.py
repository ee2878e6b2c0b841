"""Numbers whose type depends on the path taken, such as a total that starts from the integer 0.

Where paths join, such a number is `Widened`: it is kept in the type that holds all of its `kinds`, which is quick, and
right for most arithmetic. Code that could tell the difference calls `observe`. The function is then traced again, and
the joins that it came from are exact: they give a Choice. Arrays of different dtypes always do.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from adjoin.compiler.base.errors import Site, Unsupported
from adjoin.compiler.frontend.state import heap_objects
from adjoin.compiler.frontend.state.values import Array, Number, is_number, is_weak, number, type_of
from adjoin.compiler.ir.nodes import Value
from adjoin.compiler.ir.types import BOOL, FLOAT, INT, Type

if TYPE_CHECKING:
    from adjoin.compiler.frontend.state.tracer import Tracer

Kind = tuple[Type, bool]  # a number's type, and whether it is weak
Joins = frozenset[Site | None]
# These give a real number the same value whether or not it is held as a complex one.
ALIKE_ON_REALS = {np.add, np.subtract, np.multiply, np.divide, np.negative, np.positive, np.absolute, np.conjugate}
ALIKE_ON_REALS |= {np.equal, np.not_equal, np.exp, np.isnan, np.isinf, np.isfinite}
ALIKE_ON_BOOLEANS = {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.equal, np.not_equal, np.multiply}
MOST_COMBINATIONS = 64


@dataclass(frozen=True)
class Widened(Number):
    kinds: frozenset[Kind]
    joins: Joins


def sort_of(kind: Kind) -> Type | Kind:
    """Weakness alone sets no numbers apart but booleans: Python's count as integers, and NumPy's do not."""
    return kind if kind[0] is BOOL else kind[0]


def widened(ir: Value, weak: bool, kinds: frozenset[Kind], joins: Joins) -> Any:
    if len(set(map(sort_of, kinds))) < 2:
        return number(ir, weak)
    return Widened(ir, weak, kinds, joins)


def kinds_of(value: Any) -> frozenset[Kind]:
    return value.kinds if isinstance(value, Widened) else frozenset([(type_of(value), is_weak(value))])


def joins_of(values: Iterable[Any]) -> Joins:
    return frozenset(join for value in values if isinstance(value, Widened) for join in value.joins)


def plain(value: Any) -> Any:
    """The number in the type that it is kept in."""
    return number(value.ir, value.weak) if isinstance(value, Widened) else value


def make_exact(t: Tracer, joins: Joins) -> NoReturn:
    if joins <= t.heap.exact_joins:
        raise Unsupported("the type of this depends on the path taken", "Give it one type on every path.")
    t.heap.exact_joins |= joins
    raise heap_objects.Retrace


def observe_dtype(t: Tracer, value: Any) -> None:
    if len({type for type, _ in kinds_of(value)}) > 1:
        observe(t, value)


def observe(t: Tracer, *values: Any) -> None:
    """What comes next depends on the types of these values."""
    if joins := joins_of(values):
        make_exact(t, joins)


def alternatives(values: Sequence[Any]) -> list[tuple[Any, ...]]:
    """The values, once for each combination of their kinds. The numbers in them serve only for their types."""

    def options(value: Any) -> list[Any]:
        if not isinstance(value, Widened):
            return [value]
        return [type.dtype.type(1).item() if weak else type.dtype.type(1) for type, weak in value.kinds]

    return list(itertools.islice(itertools.product(*map(options, values)), MOST_COMBINATIONS + 1))


def agreed(t: Tracer, question: Callable[..., Any], *values: Any) -> Any:
    """The answer to a question about the types of values, which observes them unless all of their kinds agree."""
    combinations = alternatives(values)
    answers = {question(*each) for each in combinations}
    if len(answers) > 1 or len(combinations) > MOST_COMBINATIONS:
        observe(t, *values)
    return answers.pop()


def loses_digits(value: Any, type: Type) -> bool:
    """Whether keeping a number in this type would change it."""
    if not is_number(value) or type_of(value) is type:
        return False
    if isinstance(value, Number):
        return any(own.real is FLOAT and type.real is not FLOAT for own, _ in kinds_of(value) - _known(value))
    with np.errstate(all="ignore"):
        return value == value and bool(type.dtype.type(value).item() != value)


def _known(value: Number) -> frozenset[Kind]:
    """What a widened number already holds in its own type."""
    return value.kinds - {(value.ir.type, value.weak)} if isinstance(value, Widened) else frozenset()


def computed(
    t: Tracer, ufunc: np.ufunc, operands: Sequence[Any], kind_of: Callable[..., Kind | None], run: Callable[..., Any]
) -> Any:
    """`run` of the operands as they are kept, if the result is the one that each of their kinds would give.

    `kind_of` gives the kind that the operation computes in, or None if it is not defined for such operands.
    """
    kept = [plain(each) for each in operands]
    own, found = kind_of(kept), {kind_of(each) for each in alternatives(operands)}
    kinds = frozenset(kind for kind in found if kind is not None)
    if own is None or None in found or not all(_is_alike(ufunc, kind, own[0]) for kind in kinds):
        observe(t, *operands)
    result = run(kept)
    if len({type for type, _ in kinds}) == 1 or type_of(result).element is BOOL:
        return result
    if isinstance(result, Array) or own is None or type_of(result) is not own[0]:
        return result if ufunc is np.absolute and is_number(result) else observe(t, *operands)
    return widened(t.scalar(result), is_weak(result), kinds, joins_of(operands))


def _is_alike(ufunc: np.ufunc, kind: Kind, kept: Type) -> bool:
    type, weak = kind
    if type is kept or type is INT and kept is BOOL and ufunc in ALIKE_ON_BOOLEANS:
        return True
    if type is INT and ufunc in (np.remainder, np.floor_divide):  # these need every digit
        return False
    if kept.is_complex and not type.is_complex and ufunc not in ALIKE_ON_REALS:
        return False
    # A narrower type would round or wrap.
    return kept.inexact and (type is INT or weak or type.real is kept.real)

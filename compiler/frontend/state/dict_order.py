"""The order of a dict's keys. Each key has a `Rank` entry: an integer above those of the keys that came before it.

Ranks merge like any number where paths meet. So the order is known if they are all constants, and is computed
at run time if they are not.
"""

from collections.abc import Hashable, Iterable
from typing import Any

from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Maybe, Object, Rank, number, same
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.nodes import ONE, ZERO, Value


def rank(t: Tracer, thing: Object, key: Hashable) -> Any:
    """Of a key that the dict may have. It means nothing on the paths where the dict does not."""
    found = t.peek(thing, Rank(key))
    return found.value if isinstance(found, Maybe) else found


def are_known(t: Tracer, thing: Object, keys: Iterable[Hashable]) -> bool:
    return all(isinstance(rank(t, thing, key), int) for key in keys)


def _integer(t: Tracer, value: Any) -> Value:
    return t.integer(t.known(value, TypeError, ""))


def above(t: Tracer, ranks: Iterable[Any]) -> Any:
    ranks = list(ranks)
    highest = t.integer(max((each for each in ranks if isinstance(each, int)), default=-1))
    for each in ranks:
        highest = highest if isinstance(each, int) else t.b.apply("max", highest, _integer(t, each))
    return number(t.b.linear(affine(highest) + 1), True)


def shifted(t: Tracer, value: Any, by: Any) -> Any:
    return number(t.b.linear(affine(_integer(t, value)) + affine(t.integer(by))), True)


def enter(t: Tracer, thing: Object, key: Hashable, present: Any, others: Iterable[Hashable]) -> None:
    """The key goes to the end, unless it is `present`."""
    last = above(t, (rank(t, thing, other) for other in others if other != key))
    if present is not False and not (isinstance(old := rank(t, thing, key), int) and same(old, last)):
        last = number(t.b.apply("select", t.scalar(present), _integer(t, old), t.integer(last)), True)
    t.write(thing, Rank(key), last)


def count(t: Tracer, flags: Iterable[Value]) -> Value:
    return t.b.linear(sum((affine(t.b.apply("select", flag, ONE, ZERO)) for flag in flags), affine(ZERO)))


def places(t: Tracer, thing: Object, present: dict[Hashable, Value]) -> dict[Hashable, Value]:
    """How many keys come before each one: -1 where the dict does not have it."""
    b, ranks = t.b, {key: _integer(t, rank(t, thing, key)) for key in present}

    def place(key: Hashable) -> Value:
        earlier = (b.apply("and", flag, b.apply("lt", ranks[other], ranks[key])) for other, flag in present.items())
        return b.apply("select", present[key], count(t, earlier), t.integer(-1))

    return {key: place(key) for key in present}

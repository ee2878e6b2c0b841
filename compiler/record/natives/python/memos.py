"""`functools.lru_cache`. What it has kept carries no derivative, so it is passed by where there could be one."""

import functools
import weakref
from typing import Any

from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.python.operators import SIMPLE
from adjoin.compiler.record.python.reach import is_inert, may_read, reaches
from adjoin.compiler.record.registry import handles
from adjoin.compiler.record.state import ACTIVE, IDLE, Recording
from adjoin.runtime.structures import is_trusted

CACHE = type(functools.cache(len))
# One for each recording, since a recursion would take exponential time with none.
_memos = weakref.WeakKeyDictionary[Recording, dict[tuple[Any, ...], Any]]()


@handles(CACHE.__call__)
def _memoised(cache: Any, /, *args: Any, **keywords: Any) -> Any:
    tape, function = ACTIVE.tape, cache.__wrapped__
    if tape is IDLE or is_trusted(function) and is_inert(tape, [args, keywords]):
        return cache(*args, **keywords)
    memo, given = _memos.setdefault(tape, {}), (*args, *keywords.values())
    if (key := (cache, *keywords, *map(_by_identity, given))) in memo:
        return memo[key][0]
    if not reaches(tape, function, args, keywords):
        misses, result = cache.cache_info().misses, cache(*args, **keywords)
        # The thorough search is made only once the function has run unseen.
        if cache.cache_info().misses == misses or not may_read(tape, function, args, keywords):
            return result
    memo[key] = callee(function)(*args, **keywords), given  # which keeps their ids from being used again
    return memo[key][0]


def _by_identity(argument: Any) -> Any:
    """Numbers that are merely equal may have other derivatives."""
    return (argument,) if type(argument) in SIMPLE else id(argument)


@handles(CACHE.cache_clear)
def _forget(cache: Any) -> None:
    memo = _memos.get(ACTIVE.tape, {})
    for key in [key for key in memo if key[0] is cache]:
        del memo[key]
    cache.cache_clear()

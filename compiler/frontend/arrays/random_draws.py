"""Foresees what a random draw will give, by making it with a generator of our own.

That spares the first call a compilation, and lets noise keep the shape of the array that it is added to.
"""

import random
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.frontend.state.result_kinds import Kind, decode_kind
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array, Items, Key, is_list, is_number, is_static, is_weak, type_of
from adjoin.compiler.ir.nodes import Value
from adjoin.runtime.interpreted import kind_of

GENERATORS: dict[str, Callable[[], Any]] = {
    "Generator": np.random.default_rng,
    "RandomState": np.random.RandomState,
    "Random": random.Random,
}


def foresee(
    t: Tracer, family: str, name: str, function: Any, args: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Kind | None, list[Value]]:
    """The kind of result, and its extents if each is one of the arguments. Each integer is tried as another."""
    integers, results = dict[int, Any](), list[Any]()

    def example(value: Any) -> Any:
        if isinstance(value, Array):
            return np.ones((1,) * value.ndim, value.dtype)
        if is_list(value) and isinstance(items := t.peek(value, Key.ITEMS), Items):
            return list(map(example, items))
        if isinstance(value, tuple):
            return tuple(map(example, value))
        if not is_number(value) or is_static(value) and not isinstance(value, int):
            return value
        one = type_of(value).dtype.type(1)
        if one.dtype.kind == "i":
            integers[int(one := one + 1 + len(integers))] = value
            one += len(results)
        return one.item() if is_weak(value) else one

    if family not in GENERATORS:
        return None, []
    draw: Any = getattr(GENERATORS[family](), name, function)
    try:
        with warnings.catch_warnings(action="ignore"):
            for _ in range(2):
                integers.clear()
                results.append(draw(*map(example, args), **{key: example(x) for key, x in keywords.items()}))
    except Exception:  # it is no draw, or these numbers do not suit it: the real call will tell
        return None, []
    return decode_kind(kind_of(results[0])), _extents(t, results, integers)


def _extents(t: Tracer, results: Sequence[Any], integers: dict[int, Any]) -> list[Value]:
    """The second result was drawn with each integer one larger, which tells them from the length of a list."""
    first, second = (x.shape if isinstance(x, np.ndarray) else () for x in results)
    follows = all(n in integers and m == n + 1 for n, m in zip(first, second))
    return [t.integer(integers[n]) for n in first] if follows else []

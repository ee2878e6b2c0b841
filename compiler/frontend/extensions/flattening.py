"""`adjoin.flatten`, and the function that it returns, in traced code."""

from typing import Any

from adjoin.compiler.frontend.extensions import trees
from adjoin.compiler.frontend.extensions.nested import as_real
from adjoin.compiler.frontend.python import calls
from adjoin.compiler.frontend.state.natives import native
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array, Bound, Number
from adjoin.compiler.ir.nodes import Value
from adjoin.compiler.library.base import core
from adjoin.compiler.library.python import flatten
from adjoin.compiler.signature import pytree


def _real(values: list[Value]) -> dict[int, Array | Number]:
    return {k: Array(x) if x.type.is_array else Number(x, False) for k, x in enumerate(values) if x.type.inexact}


@native(core.flattened)
@native(pytree.flatten)
def _flatten(t: Tracer, x: Any) -> Any:
    values = list[Value]()
    tree = trees.flatten(t, as_real(t, x), values, strict=False)
    vector = calls.call(t, flatten.joined, tuple(_real(values).values()))
    return vector, Bound(pytree.unflatten, (trees.build(t, tree, values),))


@native(pytree.unflatten)
def _unflatten(t: Tracer, like: Any, vector: Any) -> Any:
    b, values = t.b, list[Value]()
    tree = trees.flatten(t, like, values, strict=False)
    real = _real(values)
    for k, piece in zip(real, calls.call(t, flatten.split, vector, tuple(real.values()))):
        old = values[k]

        def element(index: list[Value]) -> Value:
            return b.cast(b.load(piece.ir, index), old.type.element)

        values[k] = b.map(old.shape, element) if old.type.is_array else element([])
    return trees.build(t, tree, values)

"""`adjoin.vmap` in traced code. The batch is a loop of the library's, so every transform passes through it."""

import contextlib
from collections.abc import Iterator
from typing import Any

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.extensions import trees
from adjoin.compiler.frontend.python import attributes, calls, iteration
from adjoin.compiler.frontend.state.natives import Native, native_nesting
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array, Bound, Closure, Number, Object, is_list, is_static, number
from adjoin.compiler.ir.nodes import ZERO, Value
from adjoin.compiler.library.base import core
from adjoin.compiler.library.base.registry import Nesting
from adjoin.compiler.library.python import batches
from adjoin.compiler.signature import axes
from adjoin.compiler.signature.interface import Slot, Tree, mapped
from adjoin.runtime.errors import AdjoinError


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    """A misuse is told at the user's line."""
    try:
        yield
    except AdjoinError as error:
        reason, _, cure = str(error).partition("\n")
        raise Unsupported(reason, cure) from None


def _children(tree: Any) -> dict[Any, Any] | None:
    return tree.children if isinstance(tree, Tree) else None


def _written_axes(t: Tracer, given: Any) -> Any:
    """As Python's own structure."""
    if isinstance(given, tuple) or is_list(given):
        items = iteration.items(t, given)
        return {key: _written_axes(t, x) for key, x in zip(getattr(given, "_fields", range(len(items))), items)}
    if isinstance(given, Object):
        return {key: _written_axes(t, x) for key, x in t.contents(given).items() if isinstance(key, (str, int))}
    return t.static(given)


@native_nesting("vmap")
def _vmap(t: Tracer, function: Any, in_axes: Any = 0, out_axes: Any = 0, *, backend: Any = None) -> Bound:
    """Like an inner derivative, it runs on the back end of the code around it."""
    written = {"in_axes": _written_axes(t, in_axes), "out_axes": _written_axes(t, out_axes)}
    with _refusing():
        both = [axes.frozen(x, lambda x: x if isinstance(x, dict) else None, name) for name, x in written.items()]
    value = attributes.get(t, calls.call(t, core.differentiate, function), "value")
    return Bound(Nesting("vmapped"), (value, *both))


@native_nesting("vmapped")
def _vmapped(t: Tracer, method: Any, in_axes: Any, out_axes: Any, /, *args: Any, **keywords: Any) -> Any:
    """The method leaves its arguments as they are."""
    batch = _Batch(t, method, t.static(in_axes), args, keywords)
    stacks = calls.call(t, batches.stacked, Native(batch.results_of), number(batch.count, True), axes.UNEQUAL_RESULTS)
    with _refusing():
        found = [each for each in axes.of_results(batch.result, t.static(out_axes), _children) if type(each[1]) is Slot]
        places = {
            slot.position: axis and axes.checked(axis, stacks[slot.position].ndim, f"result{axes.spelled(path)}")
            for path, slot, axis in found
        }

    def finished(slot: Slot) -> Any:
        if (axis := places[slot.position]) is None:
            return calls.call(t, batches.shared, stacks[slot.position], axes.NOT_SHARED)
        return calls.call(t, batches.placed, stacks[slot.position], axis)

    return trees.build(t, _with_slots(batch.result, finished), [])


def _with_slots(tree: Any, value_of: Any) -> Any:
    """A structure that `trees.build` makes with these values in place of its slots."""
    if isinstance(tree, Tree):
        children = {key: _with_slots(child, value_of) for key, child in tree.children.items()}
        return Tree(tree.cls, children, dtype=tree.dtype)
    return value_of(tree) if isinstance(tree, Slot) else tree


class _Batch:
    """The arguments of one call. Those that have no mapped part are handed on as they are."""

    def __init__(
        self, t: Tracer, method: Any, in_axes: axes.Axes, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        self.method, self.positions, self.given = method, len(args), dict[Any, Any](enumerate(args)) | keywords
        self.leaves: list[Value] = []
        self.axes: dict[int, int] = {}  # by position among the leaves
        self.result: Any = None
        self.is_traced = False
        shared = {k for k in range(len(args)) if all(x is None for path, x in in_axes if path[:1] in ((), (k,)))}
        self.trees = {
            key: trees.flatten(t, x, self.leaves, strict=False) for key, x in self.given.items() if key not in shared
        }
        positional = Tree(tuple, {k: self.trees.get(k) for k in range(len(args))})
        own = tuple((path[:1] if path[:1] and path[0] in shared else path, axis) for path, axis in in_axes)
        named = Tree(dict, {key: self.trees[key] for key in keywords})
        with _refusing():
            for path, leaf, axis in (
                *axes.mapped(positional, own, _children),
                *axes.mapped(named, axes.KEYWORDS, _children),
            ):
                if isinstance(leaf, Slot):
                    rank = (leaf.type.rank or 0) if leaf.kind == "array" else 0
                    self.axes[leaf.position] = axes.checked(axis, rank, axes.argument(path))
                elif not (is_static(leaf) or isinstance(leaf, (Closure, Bound))):
                    raise AdjoinError(f"{axes.argument(path)} is no NumPy array, so vmap cannot map over it")
            if not self.axes:
                raise AdjoinError(axes.NO_BATCH)
        self.count, *others = (t.extents.resolve(self.leaves[k].shape[axis]) for k, axis in self.axes.items())
        for extent in others:
            t.check(ValueError, axes.UNEQUAL_SIZES, t.b.apply("ne", extent, self.count))
        t.check(ValueError, axes.NO_MEMBERS, t.b.apply("eq", self.count, ZERO))

    def results_of(self, t: Tracer, k: Any) -> tuple[Any, ...]:
        def part(slot: Slot) -> Any:
            whole = trees.build(t, slot, self.leaves)
            axis = self.axes.get(slot.position)
            return whole if axis is None else calls.call(t, batches.member, whole, axis, k)

        given = self.given | {key: trees.build(t, _with_slots(tree, part), []) for key, tree in self.trees.items()}
        args, values = [given.pop(position) for position in range(self.positions)], list[Value]()
        result = trees.flatten(t, calls.call(t, self.method, *args, **given), values)
        if self.is_traced and _outline(result) != _outline(self.result):
            raise Unsupported("the members of this batch give results of different types", "Convert them to one.")
        self.result, self.is_traced = result, True
        return tuple(Array(x) if x.type.is_array else Number(x, False) for x in values)


def _outline(tree: Any) -> Any:
    return mapped(tree, lambda slot: slot.type.dense)

"""Turns the additions that a parallel nest scatters into a nest that gathers them, so that they need no atomics.

The adjoint of a stencil adds at `i - 1`, `i` and `i + 1`, and that of a sum over pairs at `i` and `j`. The new nest
runs over the elements that are added to. For each way in which one is reached, it computes again what the iteration
that reaches it would add. Assumes that loops are marked by `parallelise`.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import only_adds, written_groups
from adjoin.compiler.analysis.parallel_loops import is_closed, is_known_before, is_wide, loops_around
from adjoin.compiler.ir.affine import Affine, affine, never_negative
from adjoin.compiler.ir.nodes import (
    ONE,
    Access,
    Block,
    Check,
    Const,
    Function,
    If,
    Load,
    Loop,
    Op,
    Role,
    Store,
    Value,
    applied,
    constant,
)
from adjoin.compiler.ir.rewrite import Rewriter


class Path(NamedTuple):
    """An index that is `loop`'s plus `offset`. A loop over `tiles` adds its own index times the `width` of a tile."""

    loop: Loop
    offset: int
    tiles: Loop | None = None
    width: Value = ONE


Way = tuple[Path, ...]  # one for each axis that moves
MOST_WAYS = 32
Gather = dict[Way, list[Store]]  # the additions that one new nest makes


def scatter_to_gather(function: Function) -> Function:
    return _Pull(Memory(function)).run(function)


def _moving_axes(store: Store) -> list[int]:
    return [axis for axis, index in enumerate(store.indices) if not isinstance(index, Const)]


def _way(store: Store, nest: Loop) -> Way | None:
    loops, way = {loop.index: loop for loop in loops_around(store.block, nest) if not loop.exits}, []
    for axis in _moving_axes(store):
        if (path := _path(affine(store.indices[axis]), loops, nest)) is None:
            return None
        way.append(path)
        loops = {index: loop for index, loop in loops.items() if loop not in (path.loop, path.tiles)}
    return tuple(way)


def _path(form: Affine, loops: dict[Value, Loop], nest: Loop) -> Path | None:
    for low in (atom for atom, factor in form.terms if factor == 1 and atom in loops):
        if not (rest := [term for term in form.terms if term[0] is not low]):
            return Path(loops[low], form.offset)
        atom, factor = rest[0]
        pair = applied(atom, "mul") if factor == 1 else None
        for high, width in (pair, pair[::-1]) if pair else [(atom, constant(factor))]:
            if len(rest) == 1 and high in loops and high is not low and is_known_before(width, nest):
                if never_negative(affine(low)) and never_negative(affine(width) - affine(low) - 1):
                    return Path(loops[low], form.offset, loops[high], width)
    return None


def _has_other_column(store: Store, load: Load) -> bool:
    fixed = (pair for pair in zip(store.indices, load.indices) if all(isinstance(index, Const) for index in pair))
    return store.array is load.array and any(one is not other for one, other in fixed)


def _extents(store: Store) -> list[Value]:
    return [store.array.shape[axis] for axis in _moving_axes(store)]


def _loops(way: Way) -> frozenset[Loop]:
    return frozenset(loop for path in way for loop in (path.loop, path.tiles) if loop)


def _is_product(ways: dict[Store, Way], nest: Loop) -> bool:
    """Whether a row or a column of a grid adds to each element, and the elements have as many axes as the grid."""
    grids = ({loop for loop in loops_around(store.block, nest) if loop.role is Role.GRID} for store in ways)
    return all(
        grid & _loops(way) and grid - _loops(way) and len(way) >= len(grid) for grid, way in zip(grids, ways.values())
    )


class _Pull(Rewriter):
    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.memory, self.done = memory, set[Op]()

    def visit(self, op: Op) -> None:
        if isinstance(op, Loop) and is_wide(op) and is_closed(op) and not any(isinstance(x, Check) for x in op.walk()):
            for gather in self._plan(op):
                self._gather(op, gather)
        if op not in self.done:
            super().visit(op)

    def _plan(self, nest: Loop) -> list[Gather]:
        """Additions that the same loops lead to share a gather, and so whatever it computes again."""
        found: dict[frozenset[Loop], Gather] = {}
        followers: list[dict[Store, Way]] = []

        def take(ways: dict[Store, Way], key: frozenset[Loop]) -> None:
            if all(self._slice(nest, [store]) is not None for store in ways):
                for store, way in ways.items():
                    found.setdefault(key, {}).setdefault(way, []).append(store)

        for group in filter(only_adds, written_groups(nest, self.memory)):
            stores = [op for op in group if isinstance(op, Store) and op not in self.done]
            ways = {store: way for store in stores if (way := _way(store, nest))}
            if len({(op.array, *_moving_axes(op)) for op in stores}) != 1 or len(ways) < len(stores):
                continue
            if not is_known_before(stores[0].array, nest) or len(set(ways.values())) > MOST_WAYS:
                continue
            # The nest's own loop must lead to an element, or few threads would do the work of many.
            own = [way for way in ways.values() if nest in _loops(way)]
            if own and len(own) < len(ways):  # the sums over pairs that a thread has to itself stay where they are
                ways = {store: way for store, way in ways.items() if way != own[0]}
            elif len(set(own)) < 2 and not _is_product(ways, nest):
                if not own:
                    followers.append(ways)
                continue
            take(ways, _loops(next(iter(ways.values()))))
        for ways in followers:
            if len(keys := set(map(_loops, ways.values()))) == 1 and (key := keys.pop()) in found:
                take(ways, key)
        return list(found.values())

    def _slice(self, nest: Loop, stores: Sequence[Store]) -> set[Op] | None:
        """The operations that the stores need, if they can be run before the nest."""
        path = {block.owner for store in stores for block in store.block.outward() if block.depth > nest.block.depth}
        pending = [arg for store in stores for arg in store.args]
        pending += [arg for op in path if op for arg in op.args[: 1 + isinstance(op, Loop)]]
        if any(isinstance(op, Loop) and op.exits for op in path):
            return None
        needed = set[Op]()
        while pending:
            op = (value := pending.pop()).op
            if is_known_before(value, nest) or op in needed or op is None and value is value.block.params[0]:
                continue
            if op is None or op in path or not all(self._can_repeat(each, nest) for each in op.walk()):
                return None
            needed.add(op)
            pending += op.captures()
        return needed

    def _can_repeat(self, op: Op, nest: Loop) -> bool:
        if not isinstance(op, Load):  # a store is left out, which no load that is repeated can tell
            return op.pure or isinstance(op, (If, Loop, Store))
        writes = [x for x in nest.walk() if isinstance(x, Store) and self.memory.may_alias(x.array, op.array)]
        writes = [x for x in writes if not _has_other_column(x, op)]
        # Then the element is this iteration's alone, and has not been written yet.
        first = all(self.memory.start[x] > self.memory.start[op] and x.indices == op.indices for x in writes)
        return is_known_before(op.array, nest) and (not writes or first and self._once_each(op, nest))

    def _once_each(self, access: Access, nest: Loop) -> bool:
        atoms = [affine(index).atoms for index in access.indices]
        return all([loop.index] in atoms for loop in loops_around(access.block, nest))

    def _gather(self, nest: Loop, gather: Gather) -> None:
        b, stores = self.b, [store for each in gather.values() for store in each]

        def target(store: Store, place: Sequence[Value]) -> tuple[Value, ...]:
            moving = dict(zip(_moving_axes(store), place))
            return self[store.array], *(moving.get(axis, index) for axis, index in enumerate(store.indices))

        def element(place: list[Value]) -> None:
            targets = {target(store, place): store for store in stores}
            totals = {key: b.alloc([], key[0].type.dtype, zeroed=True) for key in targets}
            for way, own in gather.items():
                pinned = {}
                for path, index in zip(way, place):
                    rest = affine(index) - path.offset
                    if path.tiles:
                        pinned[path.tiles] = b.apply("floordiv", b.linear(rest), self[path.width])
                        rest -= affine(b.apply("mul", pinned[path.tiles], self[path.width]))
                    pinned[path.loop] = b.linear(rest)
                sinks = {store: totals[target(store, place)] for store in own}
                _Repeat(self, self._slice(nest, own) or set(), pinned, sinks).step(nest)
            b.site = nest.site
            for key, store in targets.items():

                def add() -> list[Value]:
                    b.store(key[0], key[1:], b.load(totals[key], []), add=True)
                    return []

                b.branch(b.all_of(b.apply("lt", *pair) for pair in zip(place, self.all(_extents(store)))), add)

        axes = zip(*(self.all(_extents(store)) for store in stores))
        b.nest([functools.reduce(functools.partial(b.apply, "max"), dict.fromkeys(axis)) for axis in axes], element)
        self.done.update(stores)


class _Repeat(Rewriter):
    """Copies what leads to the `sinks` of a nest, with some of its loops held at one index."""

    def __init__(self, outer: Rewriter, needed: set[Op], pinned: dict[Loop, Value], sinks: dict[Store, Value]) -> None:
        super().__init__(outer.b)
        self.values, self.needed, self.pinned, self.sinks = dict(outer.values), needed, pinned, sinks
        self.path = {block.owner for store in sinks for block in store.block.outward()}

    def _within(self, block: Block, index: Sequence[Value] = ()) -> list[Value]:
        self.values.update(zip(block.params, index))
        for op in self._wanted(block):
            self.step(op)
        return []

    def _wanted(self, block: Block) -> Iterator[Op]:
        return (op for op in block.ops if op in self.needed or op in self.path or op in self.sinks)

    def visit(self, op: Op) -> None:
        b = self.b
        if isinstance(op, Store):
            if op in self.sinks:
                b.store(self.sinks[op], [], self[op.value], add=True)
        elif op not in self.path:
            super().visit(op)
        elif not isinstance(op, Loop):
            b.branch(self[op.args[0]], lambda: self._within(op.body), lambda: self._within(op.blocks[1]))
        elif (index := self.pinned.get(op)) is None:
            b.loop(self[op.start], self[op.stop], [], lambda i, _: self._within(op.body, [i]))
        else:
            gaps = affine(index) - affine(self[op.start]), affine(self[op.stop]) - affine(index) - 1
            b.branch(b.all_of(map(b.at_least_zero, gaps)), lambda: self._within(op.body, [index]))

"""Recognises matrix products in nests of loops: `out[rows, columns] += left[rows, k] * right[k, columns]`.

A slice's elements count from its start, so that `a[k, i:]` is read at `[k, i + j]`. A nest is therefore described in
*coordinates*, such as `i + j`, each of which takes the place of one loop's index and goes by its name. Their range is
a box, of which one inequality between two of them may cut off a triangle.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import is_initial, only_adds
from adjoin.compiler.analysis.reductions import Users
from adjoin.compiler.ir.affine import Affine, affine, comparison, differ
from adjoin.compiler.ir.nodes import Access, If, Load, Loop, Op, Scalar, Store, Value, applied
from adjoin.compiler.ir.types import INT

FEWEST_TRIPS = 16  # of a loop whose length is a constant


@dataclass(frozen=True)
class Factor:
    value: Value
    divides: bool = False


@dataclass
class Side:
    """One operand: the product of `factors`. Its `main` load moves with its own coordinates and the summed one."""

    own: list[Value]
    factors: list[Factor]
    loads: list[Load]
    main: Load


@dataclass
class Nest:
    """Loops that are each directly in the last. A coordinate is a loop's index plus its shift."""

    loops: list[Loop]
    shifts: dict[Value, Affine]

    def in_coordinates(self, form: Affine) -> Affine:
        for loop in reversed(self.loops):
            form = form.substitute(loop.index, affine(loop.index) - self.shifts[loop.index])
        return form

    def bounds(self, loop: Loop) -> tuple[Affine, Affine]:
        start, stop = (self.in_coordinates(affine(bound) + self.shifts[loop.index]) for bound in loop.args[:2])
        return start, stop

    def moving(self, form: Affine) -> list[Value]:
        return [atom for atom in form.atoms if self.loops[0].body.defines(atom)]

    def coordinates(self, accesses: Iterable[Access]) -> list[Value]:
        """Those that the accesses move with, in the order of their axes."""
        forms = (self.in_coordinates(affine(index)) for op in accesses for index in op.indices)
        return list(dict.fromkeys(atom for form in forms for atom in self.moving(form)))


@dataclass
class Contraction:
    """The sum of a term over one loop of a nest. It has the points of `box` at which `triangle` is not negative."""

    nest: Nest
    summed: Loop
    sides: tuple[Side, Side]
    is_negative: bool
    box: dict[Value, tuple[Affine, Affine]]
    triangle: Affine | None


def contractions(op: Op, memory: Memory, users: Users) -> list[Contraction]:
    """All that a store or an addition to a loop's total adds, if that is made of products only.

    Their factors may be read before the outermost loop, and their sums added once the summed loop is over.
    """
    owners = [block.owner for block in op.block.outward() if block.owner is not None][::-1]
    nested = owners[next((k for k, owner in enumerate(owners) if owner.repeats), len(owners)) :]
    loops = [loop for loop in nested if isinstance(loop, Loop) and _is_plain(loop)]
    if len(loops) < max(len(nested), 3) or (added := _added(op, users)) is None:
        return []
    if added[0].type.dtype.kind != "f" or not _stores_as_many(loops):
        return []
    terms = list(_terms(*added, loops[-1]))
    loads = [_loads(term, loops) for term, _ in terms]
    if None in loads:
        return []
    everything = [load for each in loads for load in each or ()]
    if (nest := _nest(loops, everything)) is None or not all(is_initial(x, loops[0], memory) for x in everything):
        return []
    candidates = [x for x in loops if _can_wait(op, x, nest, memory)] if isinstance(op, Store) else loops[-1:]
    for summed in candidates:
        found = [_contraction(nest, summed, *term) for term in terms]
        if all(found):
            return list(filter(None, found))
    return []


def _is_plain(loop: Loop) -> bool:
    trips = (affine(loop.stop) - affine(loop.start)).constant
    return not loop.exits and loop.role is None and (trips is None or trips >= FEWEST_TRIPS)


def _added(op: Op, users: Users) -> tuple[Value, bool] | None:
    """What is added to memory, or to a total that the loop does nothing else with; and whether it is negated."""
    if isinstance(op, Store):
        return (op.value, False) if op.add else None
    if not isinstance(op, Scalar) or op.name not in ("add", "sub") or not isinstance(loop := op.block.owner, Loop):
        return None
    for _, total, following, _ in loop.carried():
        if following is op.result and len(users[total]) == len(users[following]) == 1:
            if op.args[0] is total:
                return op.args[1], op.name == "sub"
            if op.args[1] is total and op.name == "add":
                return op.args[0], False
    return None


def _stores_as_many(loops: list[Loop]) -> bool:
    """Whether the nest fills an array with as many axes as the product has, which is then not much more to keep."""
    body = loops[0].body
    stores = (op for op in body.walk() if isinstance(op, Store) and not body.defines(op.array))
    return any(sum(map(body.defines, op.indices)) >= len(loops) - 1 for op in stores)


def _terms(value: Value, is_negative: bool, innermost: Loop) -> Iterator[tuple[Value, bool]]:
    if value.block is innermost.body and (args := applied(value, "add", "sub")):
        yield from _terms(args[0], is_negative, innermost)
        yield from _terms(args[1], is_negative != bool(applied(value, "sub")), innermost)
    elif args := applied(value, "neg"):
        yield from _terms(args[0], not is_negative, innermost)
    else:
        yield value, is_negative


def unguarded(value: Value, innermost: Loop) -> Value:
    """A load that was hoisted is made only if its loop runs. Inside the loop, it has been."""
    if isinstance(op := value.op, If) and (slack := comparison(op.args[0])) is not None:
        if slack == affine(innermost.stop) - affine(innermost.start) - 1:
            return op.body.yields[op.results.index(value)]
    return value


def _loads(value: Value, loops: list[Loop]) -> list[Load] | None:
    """The loads in the nest that a number is computed from, if nothing else that it needs changes there."""
    found, pending, seen = list[Load](), [value], set[Value]()
    for each in pending:
        if each in seen or not loops[0].body.defines(each):
            continue
        seen.add(each)
        if (inside := unguarded(each, loops[-1])) is not each:
            pending.append(inside)
        elif isinstance(each.op, Load):
            found.append(each.op)
        elif isinstance(each.op, Scalar) and each.type is not INT:
            pending += each.op.args
        else:
            return None
    return found


def _nest(loops: list[Loop], loads: list[Load]) -> Nest | None:
    """The coordinates in which each index of the loads is one of them plus a constant."""
    nest, indices = Nest(loops, {}), {loop.index for loop in loops}
    for form in (affine(index) for load in loads for index in load.indices):
        if moving := nest.moving(form):
            *outer, last = sorted(moving, key=lambda atom: atom.block.depth)
            shift = sum((affine(atom) * form.coefficient(atom) for atom in outer), Affine())
            if not indices.issuperset(moving) or form.coefficient(last) != 1:
                return None
            if nest.shifts.setdefault(last, shift) != shift:
                return None
    return nest if len(nest.shifts) == len(loops) else None


def _can_wait(store: Store, loop: Loop, nest: Nest, memory: Memory) -> bool:
    """Whether each iteration adds to the same elements, and nothing looks at those before the loop is over."""
    moving = nest.coordinates([store])
    if loop.index in moving or loop.body.defines(store.array) or not nest.shifts.keys() >= set(moving):
        return False
    fixed = [k for k, index in enumerate(store.indices) if not any(map(loop.body.defines, affine(index).atoms))]

    def is_harmless(op: Op) -> bool:
        if not isinstance(op, Access):
            return bool(op.blocks) or not (memory.reads(op) | memory.writes(op)) & memory.buffers(store.array)
        if op.array is not store.array:
            return not memory.may_alias(op.array, store.array)
        return only_adds([op]) or differ([op.indices[k] for k in fixed], [store.indices[k] for k in fixed])

    return all(map(is_harmless, loop.body.walk()))


def _contraction(nest: Nest, summed: Loop, term: Value, is_negative: bool) -> Contraction | None:
    def loads(factor: Factor) -> list[Load]:
        return _loads(factor.value, nest.loops) or []

    def own(factor: Factor) -> set[Value]:
        return set(nest.coordinates(loads(factor))) - {summed.index}

    kept = [loop.index for loop in nest.loops if loop is not summed]
    factors, pending = list[Factor](), [Factor(term)]
    for factor in pending:
        if len(own(factor)) < len(kept):
            factors.append(factor)
        elif not factor.divides and (args := applied(factor.value, "mul", "div")):
            pending += [Factor(args[0]), Factor(args[1], bool(applied(factor.value, "div")))]
        else:
            return None
    rows = max((own(factor) for factor in factors if kept[0] in own(factor)), key=len, default=set())
    left = [factor for factor in factors if own(factor) <= rows]
    right = [factor for factor in factors if factor not in left]
    if any(own(factor) & rows for factor in right):
        return None
    sides = []
    for axes, members in (([x for x in kept if x in rows], left), ([x for x in kept if x not in rows], right)):
        read = [load for factor in members for load in loads(factor)]
        main = next((x for x in read if set(nest.coordinates([x])) == {*axes, summed.index}), None)
        if main is None or not axes:
            return None
        sides.append(Side(axes, members, read, main))
    domain = _domain(nest)
    return domain and Contraction(nest, summed, (sides[0], sides[1]), is_negative, *domain)


def _domain(nest: Nest) -> tuple[dict[Value, tuple[Affine, Affine]], Affine | None] | None:
    """The box and the triangle."""
    box, triangle = dict[Value, tuple[Affine, Affine]](), None
    for loop in nest.loops:
        start, stop = nest.bounds(loop)
        if moving := nest.moving(start) + nest.moving(stop):
            outer = moving[0]
            if len(moving) > 1 or triangle or len(nest.loops) > 3 or outer not in box:
                return None
            first, last = box[outer]
            if start.coefficient(outer) == 1:
                triangle = affine(loop.index) - start
                start = start.substitute(outer, first)
            elif stop.coefficient(outer) == 1:
                triangle = stop - affine(loop.index) - 1
                stop = stop.substitute(outer, last - 1)
            else:
                return None
        box[loop.index] = start, stop
    return box, triangle

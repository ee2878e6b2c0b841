"""Recognises matrix products in nests of loops: `out[rows, columns] += left[rows, k] * right[k, columns]`.

A slice's elements count from its start, so that `a[k, i:]` is read at `[k, i + j]`. A nest is therefore described in
*coordinates*, such as `i + j`, each of which takes the place of one loop's index and goes by its name. Their range is
a box, of which one inequality between two of them may cut off a triangle.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import is_initial, only_adds
from adjoin.compiler.analysis.reductions import Users
from adjoin.compiler.ir.affine import Affine, affine, comparison, differ
from adjoin.compiler.ir.nodes import Access, If, Load, Loop, Op, Scalar, Store, Value
from adjoin.compiler.ir.types import INT

FEWEST_TRIPS = 16  # of a loop whose length is a constant, or of any if its nest is in another loop
DEEPEST = 10  # of the expression for a term


@dataclass
class Read:
    """A load, with indices that are forms of the nest's."""

    load: Load
    indices: list[Affine]


@dataclass
class Applied:
    op: Scalar
    args: list["Expression"]


Expression = Read | Applied | Value  # the last is from outside the nest


@dataclass(eq=False)
class Factor:
    expression: Expression
    divides: bool = False


@dataclass
class Side:
    """One operand: the product of `factors`. Its `main` load moves with its own coordinates and the summed one."""

    own: list[Value]
    factors: list[Factor]
    reads: list[Read]
    main: Read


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

    def coordinates(self, indices: Iterable[Affine]) -> list[Value]:
        """Those that some indices move with, in their order."""
        return list(dict.fromkeys(atom for form in indices for atom in self.moving(self.in_coordinates(form))))


@dataclass
class Contraction:
    """The sum of a term over one loop of a nest. It has the points of `box` at which `triangle` is not negative."""

    nest: Nest
    summed: Loop
    sides: tuple[Side, Side]
    is_negative: bool
    box: dict[Value, tuple[Affine, Affine]]
    triangle: Affine | None


def contractions(op: Op, memory: Memory, users: Users, typical: Callable[[Value], float]) -> list[Contraction]:
    """All that a store or an addition to a loop's total adds, if that is made of products only.

    Their factors may be read before the nest, and their sums added once the summed loop is over. A nest in another
    loop may be run often on tiny matrices, so it is taken only if the `typical` values of its bounds are far apart.
    """
    owners = [block.owner for block in op.block.outward() if block.owner is not None][::-1]
    is_serial = all(isinstance(owner, If) or isinstance(owner, Loop) and owner.role is None for owner in owners)
    if not is_serial or (added := _added(op, users)) is None or added[0].type.dtype.kind != "f":
        return []
    for depth in range(len(owners) - 2):
        loops = [loop for loop in owners[depth:] if isinstance(loop, Loop) and _is_plain(loop)]
        if len(loops) < len(owners) - depth or not _stores_as_many(loops):
            continue
        is_outermost = not any(owner.repeats for owner in owners[:depth])
        if is_outermost or all(typical(loop.stop) - typical(loop.start) >= FEWEST_TRIPS for loop in loops):
            if found := _in_nest(op, added, loops, memory):
                return found
    return []


def _in_nest(op: Op, added: tuple[Value, bool], loops: list[Loop], memory: Memory) -> list[Contraction]:
    if (expression := _expression(added[0], loops[0], loops[-1], {}, memory, DEEPEST)) is None:
        return []
    reads = _reads(expression)
    if (nest := _nest(loops, reads)) is None or not all(is_initial(read.load, loops[0], memory) for read in reads):
        return []
    for summed in [x for x in loops if _can_wait(op, x, nest, memory)] if isinstance(op, Store) else loops[-1:]:
        found = [_contraction(nest, summed, *term) for term in _terms(expression, added[1])]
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
        if following is op.result and len(users.get(total, ())) == len(users[following]) == 1:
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


def _expression(
    value: Value, outermost: Loop, innermost: Loop, renamed: dict[Value, Affine], memory: Memory, depth: int
) -> Expression | None:
    """How a number in the innermost loop follows from loads, if nothing else that it needs changes in the nest."""
    op = value.op
    if not outermost.body.defines(value):
        return value
    if not depth or value.type is INT:
        return None
    if isinstance(op, If) and comparison(op.args[0]) == affine(innermost.stop) - affine(innermost.start) - 1:
        hoisted = op.body.yields[op.results.index(value)]  # it is loaded only if the loop runs
        return _expression(hoisted, outermost, innermost, renamed, memory, depth - 1)
    if isinstance(op, Scalar):
        args = [_expression(arg, outermost, innermost, renamed, memory, depth - 1) for arg in op.args]
        return Applied(op, list(filter(None, args))) if all(args) else None
    if not isinstance(op, Load):
        return None
    indices = [affine(index) for index in op.indices]
    for index, form in renamed.items():
        indices = [each.substitute(index, form) for each in indices]
    if not outermost.body.defines(op.array):
        return Read(op, indices)
    if (store := _filler(op, memory)) is None or not isinstance(loop := store.block.owner, Loop):
        return None
    return _expression(store.value, outermost, loop, {loop.index: indices[0]}, memory, depth - 1)


def _filler(load: Load, memory: Memory) -> Store | None:
    """The only store to a temporary vector, such as a scaled row, if its loop has filled that before the load."""
    array = load.array
    match memory.writers.get(array) if array not in memory.escaping else None:
        case [Store(add=False) as store] if store.array is array and isinstance(loop := store.block.owner, Loop):
            is_filled = store.indices == [loop.index] and loop.spans(array.shape[0]) and loop.block is array.block
            return store if is_filled and memory.end[loop] < memory.start[load] else None
    return None


def _reads(expression: Expression) -> list[Read]:
    if isinstance(expression, Applied):
        return [read for arg in expression.args for read in _reads(arg)]
    return [expression] if isinstance(expression, Read) else []


def _axes(expression: Expression, nest: Nest) -> set[Value]:
    return set(nest.coordinates(index for read in _reads(expression) for index in read.indices))


def _terms(whole: Expression, is_negative: bool) -> Iterator[tuple[Expression, bool]]:
    if isinstance(whole, Applied) and whole.op.name in ("add", "sub", "neg"):
        *first, last = whole.args
        for arg in first:
            yield from _terms(arg, is_negative)
        yield from _terms(last, is_negative != (whole.op.name != "add"))
    else:
        yield whole, is_negative


def _nest(loops: list[Loop], reads: list[Read]) -> Nest | None:
    """The coordinates in which each index of the loads is one of them plus a constant."""
    nest, indices = Nest(loops, {}), {loop.index for loop in loops}
    for form in (index for read in reads for index in read.indices):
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
    moving = nest.coordinates(map(affine, store.indices))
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


def _contraction(nest: Nest, summed: Loop, term: Expression, is_negative: bool) -> Contraction | None:
    def own(factor: Factor) -> set[Value]:
        return _axes(factor.expression, nest) - {summed.index}

    kept = [loop.index for loop in nest.loops if loop is not summed]
    factors, pending = list[Factor](), [Factor(term)]
    for factor in pending:
        if len(own(factor)) < len(kept):
            factors.append(factor)
        elif isinstance(whole := factor.expression, Applied) and whole.op.name in ("mul", "div") and not factor.divides:
            pending += [Factor(whole.args[0]), Factor(whole.args[1], whole.op.name == "div")]
        else:
            return None
    rows = max((own(factor) for factor in factors if kept[0] in own(factor)), key=len, default=set())
    left = [factor for factor in factors if own(factor) <= rows]
    right = [factor for factor in factors if factor not in left]
    if any(own(factor) & rows for factor in right):
        return None
    sides = []
    for axes, members in (([x for x in kept if x in rows], left), ([x for x in kept if x not in rows], right)):
        reads = [read for factor in members for read in _reads(factor.expression)]
        main = next((read for read in reads if _axes(read, nest) == {*axes, summed.index}), None)
        if main is None or not axes:
            return None
        sides.append(Side(axes, members, reads, main))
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

"""Computes the elements of a Map where they are read, so that its array is never made; then makes loops of the rest.

Assumes that views are folded into indices. A Map moves only past writes that cannot change what it reads, so an
assignment whose two sides overlap keeps NumPy's meaning. After `lower_maps` no Map is left.
"""

from collections.abc import Iterator

from adjoin.compiler.analysis.alias import Memory, read_arrays, written_arrays
from adjoin.compiler.ir.affine import affine, never_negative
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import (
    Call,
    Check,
    Function,
    Linear,
    Load,
    Loop,
    Map,
    Op,
    Push,
    Recur,
    Scalar,
    Store,
    Value,
    applied,
)
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.optimise.dead import remove_dead

# A Map of so few operations is computed again at each of so many places.
MOST_REPEATED_OPS, MOST_PLACES = 3, 4


def fuse(function: Function) -> Function:
    while any(isinstance(op, Map) for op in function.body.walk()) and (fused := _Plan(function).choose()):
        function = remove_dead(_Fuse(fused).run(function))
    return function


def lower_maps(function: Function) -> Function:
    return _Lower().run(function)


class _Plan:
    def __init__(self, function: Function) -> None:
        self.memory, self.users = Memory(function), users(function)
        self.maps = [op for op in self.memory.start if isinstance(op, Map)]
        self.recurs = [op for op in self.memory.start if isinstance(op, Recur)]
        self.landings: dict[Op, list[Load]] = {}  # where each fused Map ends up
        self.repeated = set[Op]()

    def choose(self) -> set[Op]:
        """Assignments in place come last, when all that they read can be seen in one Map."""
        for in_place in (False, True):
            for op in reversed(self.maps):
                self._consider(op, in_place)
            if self.landings:
                break
        return set(self.landings)

    def _consider(self, op: Map, in_place: bool) -> None:
        loads = [use for use in self.users.get(op.result, ()) if isinstance(use, Load)]
        if not loads or len(loads) < len(self.users[op.result]) or op.result.type.dtype != op.body.yields[0].type.dtype:
            return
        if any(isinstance(each, (Check, Call, Recur, Push)) for each in op.walk()):
            return
        if not all(map(op.body.defines, self.memory.writes(op))):
            return
        hosts = [next((outer for outer in _between(op, load) if outer in self.landings), None) for load in loads]
        if any(host in self.repeated for host in hosts) or in_place and any(hosts):
            return
        cost = sum(_cost(each) for each in op.body.walk())
        once_each = all(_visits_once(op, load) for load in loads)
        few = len(loads) == 1 or cost <= MOST_REPEATED_OPS and len(loads) <= MOST_PLACES
        if cost and not (once_each and few):
            return
        landings = [each for load, host in zip(loads, hosts) for each in (self.landings[host] if host else [load])]
        if all(self._can_move(op, load, in_place) for load in landings):
            self.landings[op] = landings
            if len(loads) > 1 or not once_each:
                self.repeated.add(op)

    def _can_move(self, op: Map, load: Load, in_place: bool) -> bool:
        memory = self.memory
        last = max([memory.start[load], *(memory.end[outer] for outer in _between(op, load) if outer.repeats)])
        if any(memory.end[op] < memory.start[recur] <= last for recur in self.recurs):
            return False
        for read in op.walk():
            for array in read_arrays(read):
                for write in (each for buffer in memory.buffers(array) for each in memory.writers.get(buffer, ())):
                    between = memory.end[op] < memory.start[write] <= last
                    if between and any(memory.may_alias(array, target) for target in written_arrays(write)):
                        if not (in_place and self._harmless(op, load, read, write)):
                            return False
        return True

    def _harmless(self, op: Map, load: Load, read: Op, write: Op) -> bool:
        """Whether, in a parallel assignment, `read` sees only the element that is about to be written, or none."""
        if not isinstance(read, Load) or not isinstance(write, Store) or read.array is not write.array:
            return False
        nest = [outer for outer in _between(op, load) if outer.repeats]
        if write.block is not load.block or self.memory.start[write] < self.memory.start[load]:
            return False
        if not all(isinstance(outer, Loop) and outer.parallel for outer in nest):
            return False
        same = True
        for source, target in zip(read.indices, write.indices):
            form = affine(source)
            for param, index in zip(op.body.params, load.indices):
                form = form.substitute(param, affine(index))
            gap = form - affine(target)
            fixed = not any(outer.body.defines(atom) for atom in (*form.atoms, *gap.atoms) for outer in (op, *nest))
            if fixed and (never_negative(gap - 1) or never_negative(-gap - 1)):
                return True
            same &= gap.constant == 0
        return same


def _between(op: Op, inner: Op) -> Iterator[Op]:
    """The operations around `inner` that are not around `op`, from the inside."""
    for block in inner.block.outward():
        if block is op.block or block.owner is None:
            return
        yield block.owner


def _visits_once(op: Map, load: Load) -> bool:
    atoms = {atom for index in load.indices for atom in affine(index).atoms}
    for outer in _between(op, load):
        indices = outer.body.params if isinstance(outer, Map) else outer.body.params[:1]
        if outer.repeats and not (indices and atoms.issuperset(indices)):
            return False
    return True


def _cost(op: Op) -> int:
    if isinstance(op, Scalar):
        return PRIMITIVES[op.name].cost
    if isinstance(op, Load) and _gathers(op):  # which may miss the cache, and reverses to a scatter
        return MOST_REPEATED_OPS + 1
    return 0 if isinstance(op, Linear) else 1 if isinstance(op, Load) else MOST_REPEATED_OPS + 1


def _gathers(load: Load) -> bool:
    """Itself, or through a Map that may yet be fused into it."""
    source = load.array.op.body.ops if isinstance(load.array.op, Map) else []
    return any(_is_looked_up(index) for op in (load, *source) if isinstance(op, Load) for index in op.indices)


def _is_looked_up(index: Value) -> bool:
    """Whether it is read from an array, for each element of the Map that uses it."""
    found = ((applied(atom, "wrap") or [atom])[0] for atom in affine(index).atoms)
    return any(isinstance(x.op, Load) and isinstance(x.block.owner, Map) for each in found for x in affine(each).atoms)


class _Fuse(Rewriter):
    def __init__(self, fused: set[Op]) -> None:
        super().__init__()
        self.fused = fused

    def visit(self, op: Op) -> None:
        if isinstance(op, Load) and (source := op.array.op) in self.fused and source is not None:
            self.bind(op.results, self.enter(source.body, self.all(op.indices)))
            if isinstance(self[op.result].op, Scalar):
                self[op.result].offer_name(op.array.name)
            self.b.site = op.site
        elif op not in self.fused:
            super().visit(op)


class _Lower(Rewriter):
    def visit(self, op: Op) -> None:
        if not isinstance(op, Map):
            return super().visit(op)

        def fill(index: list[Value]) -> None:
            element = self.enter(op.body, index)[0]
            self.b.site = op.site
            self.b.store(array, index, element)

        array = self.b.alloc(self.all(op.args), op.result.type.dtype)
        self.b.nest(array.shape, fill)
        self.bind(op.results, [array])

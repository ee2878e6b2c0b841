"""Offers `record` other places to read a forward value from than the tape: arrays that never change again.

One is the array that a costly value is put in anyway. Another is a copy, made before a nest of loops, of what the nest
reads of an array that is later overwritten: it serves all the loads of a stencil, and each iteration that reads the
same row. The copies are added to the forward sweep; those that are not chosen are dead code.
"""

from dataclasses import dataclass

from adjoin.compiler.analysis.alias import Memory, written_arrays
from adjoin.compiler.analysis.dependence import is_final
from adjoin.compiler.analysis.parallel_loops import Kernels
from adjoin.compiler.derive.adjoint import Sweeps
from adjoin.compiler.ir.affine import Affine, affine, differ
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import Check, If, Load, Loop, Recur, Scalar, Store, Value
from adjoin.compiler.ir.primitives import COSTLY, PRIMITIVES

WIDEST_MARGIN = 8  # a nest that leaves out no more of each axis is given a copy of the whole array


@dataclass
class Home:
    array: Value
    indices: list[Affine]


def find_homes(sweeps: Sweeps, memory: Memory, kernels: Kernels) -> dict[Value, Home]:
    """No array that a kernel makes outlives it, so a home is made outside them."""
    homes, copies = {}, _Copies(memory, kernels)
    forward = set(sweeps.mirror.values())
    for op in memory.start:
        if isinstance(op, Store) and op in sweeps.initialising and not op.add and _keeps_costly_value(op, memory):
            if not kernels.device and not kernels[op.array.block]:
                homes[op.value] = Home(op.array, [affine(index) for index in op.indices])
        elif isinstance(op, Load) and op.block in forward and not is_final(op, memory):
            if (home := copies.home(op) or copies.covering_home(op)) is not None:
                homes[op.result] = home
    return homes


def _keeps_costly_value(store: Store, memory: Memory) -> bool:
    source = store.value.op
    costly = isinstance(source, Scalar) and source.block is store.block and PRIMITIVES[source.name].cost >= COSTLY
    early = all(atom.serial < store.value.serial for index in store.indices for atom in affine(index).atoms)
    return costly and early and memory.writers[store.array] == [store]


def _is_within_margin(excess: Affine) -> bool:
    return not excess.terms and excess.offset <= WIDEST_MARGIN


class _Copies:
    def __init__(self, memory: Memory, kernels: Kernels) -> None:
        self.memory, self.kernels = memory, kernels
        self.made: dict[object, Value] = {}

    def home(self, load: Load) -> Home | None:
        nest: list[Loop] = []
        for block in load.block.outward():
            if not isinstance(loop := block.owner, Loop) or not self._is_steady(load, [*nest, loop]):
                break
            nest.append(loop)
        if not nest or self.kernels[nest[-1].block]:
            return None
        forms, anchor = [affine(index) for index in load.indices], nest[-1]
        along = [next((loop for loop in nest if form.coefficient(loop.index)), None) for form in forms]
        spans = zip(along, load.array.shape)
        if along and all(x and _is_within_margin(affine(n) - affine(x.stop) + affine(x.start)) for x, n in spans):
            return Home(self._whole(load.array, anchor), forms)
        spanned = [loop for loop in along if loop]
        if len(spanned) == len(nest) or any(isinstance(op, Check) for op in anchor.walk()):
            return None
        return Home(self._part(load, nest, spanned), [affine(loop.index) - affine(loop.start) for loop in spanned])

    def covering_home(self, load: Load) -> Home | None:
        """For any index and under any test: a whole copy, where the loops that only read it take longer than that."""
        array, nest = load.array, list[Loop]()
        for block in load.block.outward():
            if not isinstance(op := block.owner, (Loop, If)) or array.block.depth >= block.depth:
                break
            if self.memory.writes(op) & self.memory.buffers(array):
                break
            nest += [op] if isinstance(op, Loop) else []
        if len(nest) < 2 or self.kernels[nest[-1].block]:
            return None
        trips = [affine(loop.stop) - affine(loop.start) for loop in nest if not loop.exits]
        for extent in map(affine, array.shape):
            fitting = [each for each in (Affine(), *trips) if _is_within_margin(extent - each)]
            if not fitting:
                return None
            trips = [each for each in trips if each is not fitting[0]]
        return Home(self._whole(array, nest[-1]), [affine(index) for index in load.indices])

    def _is_steady(self, load: Load, nest: list[Loop]) -> bool:
        """Whether the load reads a box that is known before the nest, and sees each element as it was then."""
        outer, indices = nest[-1], {loop.index for loop in nest}
        moving = [[atom for atom in affine(index).atoms if outer.body.defines(atom)] for index in load.indices]
        used = [atom for atoms in moving for atom in atoms]
        if any(len(atoms) > 1 for atoms in moving) or len(set(used)) < len(used) or not indices.issuperset(used):
            return False
        if outer.exits or any(map(outer.body.defines, (load.array, *(x for loop in nest for x in loop.args[:2])))):
            return False
        fixed = [axis for axis, atoms in enumerate(moving) if not atoms]
        for op in outer.walk():
            if isinstance(op, Recur) or any(self.memory.may_alias(load.array, array) for array in written_arrays(op)):
                if not isinstance(op, Store) or op.array is not load.array:
                    return False
                elsewhere = differ([op.indices[k] for k in fixed], [load.indices[k] for k in fixed])
                later = op.block is load.block and self.memory.start[op] > self.memory.start[load]
                if not elsewhere and not (later and op.indices == load.indices and len(used) == len(nest)):
                    return False
        return True

    def _whole(self, array: Value, anchor: Loop) -> Value:
        """Nests share a copy until the array is written."""
        memory, buffers = self.memory, self.memory.buffers(array)
        before = (op for op in anchor.block.ops[: anchor.block.ops.index(anchor)] if op in memory.start)
        key = array, anchor.block, sum(bool(memory.writes(op) & buffers) for op in before)
        if key not in self.made:
            with Builder.before(anchor) as b:
                self.made[key] = b.copy(array)
            self.made[key].name = f"{array.name}_then" if array.name else ""
        return self.made[key]

    def _part(self, load: Load, nest: list[Loop], spanned: list[Loop]) -> Value:
        key = nest[-1], load.array, *load.indices
        if key not in self.made:
            with Builder.before(nest[-1]) as b:
                copy = self.made[key] = b.alloc(
                    [b.count(loop.start, loop.stop) for loop in spanned], load.array.type.dtype
                )

                def element(index: list[Value]) -> None:
                    forms = [affine(each) for each in load.indices]
                    for loop, k in zip(spanned, index):
                        forms = [form.substitute(loop.index, affine(loop.start) + affine(k)) for form in forms]
                    b.store(copy, index, b.load(load.array, forms))

                def fill() -> list[Value]:
                    b.nest(copy.shape, element)
                    return []

                # The indices are known to be in range only if the load runs.
                gaps = (affine(loop.stop) - affine(loop.start) - 1 for loop in nest if loop not in spanned)
                b.branch(b.all_of(map(b.at_least_zero, gaps)), fill)
            copy.name = f"{load.array.name}_then" if load.array.name else ""
        return self.made[key]

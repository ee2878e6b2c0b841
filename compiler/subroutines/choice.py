"""Chooses the regions of a traced function that become subroutines.

A call is taken out if the program is large, or if much of it is copies of that call. What is still too long
after that is cut into sections. Guarantees of each region that is chosen what `Subroutine` promises, and that the
caller can allocate the arrays that it gives.
"""

import collections
import functools
import itertools
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from adjoin.compiler.analysis.alias import Memory, written_arrays
from adjoin.compiler.analysis.dependence import commutes
from adjoin.compiler.analysis.parallel_loops import only_reduces
from adjoin.compiler.base.errors import Site, callers
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import Alloc, Block, Const, Dim, Function, If, Load, Loop, Map, Op, Value
from adjoin.compiler.ir.subroutines import Enter, Leave, is_indexing
from adjoin.compiler.subroutines.regions import Region, is_movable, last_uses, marked_calls, survey


@dataclass
class Sizes:
    """In operations, without indexing. An inlined call is faster: it fuses with its caller, and keeps less."""

    marked: int = 40  # the tracer marks no call that is smaller
    scalar: int = 100  # nor is a call without loops taken out, unless it has so many
    large_program: int = 1200
    saved: int = 500  # in a smaller one, a call is taken out only if sharing it saves so many
    longest: int = 500  # of a function in a large program, beside its calls
    shortest: int = 150  # of the parts that it is cut into
    call: int = 4
    bytecode: int = 10_000  # bytes, of some 150 lines: a function that reaches so much is traced once in a loop


SIZES = Sizes()


@dataclass(eq=False)
class Group:
    """Regions with one pattern. `outputs` has the numbers of the values that are used after any of them.

    The subroutine is made from the `model`.
    """

    regions: list[Region]
    outputs: list[int]
    model: Region | None = None


@dataclass
class _Piece:
    """Operations that no cut may part. One that is `fixed` cannot be in a subroutine."""

    start: int
    stop: int
    size: int
    fixed: bool


def _counts(op: Op) -> bool:
    return not (is_indexing(op) or isinstance(op, (Dim, Enter, Leave)))


def size_of(ops: Iterator[Op]) -> int:
    return sum(map(_counts, ops))


def is_large(ops: Iterator[Op]) -> bool:
    """Whether a call that made these is to be marked."""
    return size_of(itertools.islice(filter(_counts, ops), SIZES.marked)) == SIZES.marked


def is_large_program(function: Function) -> bool:
    return size_of(function.body.walk()) >= SIZES.large_program


def is_worth_a_look(function: Function) -> bool:
    """A quick test, which most small programs fail."""
    calls = collections.Counter(op.function for op in function.body.walk() if isinstance(op, Enter))
    is_shared = max(calls.values(), default=0) > 1
    return is_shared and size_of(function.body.walk()) > SIZES.saved or is_large_program(function)


class Choice:
    """`chosen` has the regions that start with each operation, from the outermost, and `groups` the group of each.

    No region holds only part of a set of operations in `together`. With `keeps_series`, the loops that could be
    checkpointed stay where they are.
    """

    def __init__(self, function: Function, together: Sequence[Collection[Op | None]], keeps_series: bool) -> None:
        self.memory, self.users, self.last_uses = Memory(function), users(function), last_uses(function)
        self.keeps_series = keeps_series
        self.is_large = is_large_program(function)
        self.pinned: dict[Op, list[Collection[Op | None]]] = {}
        for ops in together:
            for op in filter(None, ops):
                self.pinned.setdefault(op, []).append(ops)
        blocks = [function.body, *(block for op in self.memory.start for block in op.blocks)]
        self.calls = {block: marked_calls(block) for block in blocks}
        self.groups: dict[Region, Group] = {}
        self._group([region for calls in self.calls.values() for region in calls.values()])
        self.sections: dict[object, Group] = {}
        self.chosen: dict[Op, list[Region]] = {}
        self._plan(function.body, 0, len(function.body.ops), 1)

    def outputs(self, region: Region) -> list[Value]:
        own = list(region.own)
        return [own[number] for number in self.groups[region].outputs]

    def _group(self, regions: list[Region]) -> None:
        alike: dict[object, list[Region]] = {}
        for region in regions:
            alike.setdefault(survey(region, self.pinned).pattern, []).append(region)
        for members in alike.values():
            outputs = {region.own[value] for region in members for value in self._escaping(region)}
            self.groups |= dict.fromkeys(members, Group(members, sorted(outputs)))

    def _escaping(self, region: Region) -> set[Value]:
        """What is used later, or what that is computed from, if the caller computes it again."""
        results = (value for op in region.ops for value in op.results)
        pending = [value for value in results if self.last_uses.get(value, -1) >= region.stop]
        found = set[Value]()
        for value in pending:
            if value.op is not None and value in region.own and region.is_repeated(value.op):
                pending += value.op.args
            elif value in region.own:
                found.add(value)
        return found

    # What may be taken out

    def _is_possible(self, region: Region) -> bool:
        ops = set(region.walk())
        if not ops or not all(map(is_movable, ops)):
            return False
        if not all(ops.issuperset(group) for op in ops.intersection(self.pinned) for group in self.pinned[op]):
            return False
        if self.keeps_series and not any(block.owner in self.series for block in region.block.outward()):
            return False
        given = [value for value in region.inputs if value.type.is_array]
        # The shadows of long sums in single precision are widened, which no call would see.
        if any(array.type.dtype.char in "fF" for array in given):
            return False
        written = self.memory.union({array for op in ops for array in written_arrays(op)})
        for first, second in itertools.combinations(given, 2):
            matters = first.type.inexact or not written.isdisjoint(self.memory.buffers(first))
            if matters and self.memory.may_alias(first, second):
                return False
        return self._can_allocate(region, [value for value in self.outputs(region) if value.type.is_array])

    @functools.cached_property
    def series(self) -> set[Op]:
        """The outermost loops of which each, if anything is, will be checkpointed whole."""

        def has_steps(op: Op) -> bool:
            return isinstance(op, Loop) and any(x.repeats for x in op.body.walk()) and not self._is_a_pass(op)

        loops = (op for op in self.memory.function.body.unlooped() if has_steps(op))
        return {loop for loop in loops if not any(map(has_steps, loop.body.walk()))}

    def _is_a_pass(self, loop: Loop) -> bool:
        return only_reduces(loop, self.users) and commutes(loop, self.memory)

    def _can_allocate(self, region: Region, arrays: list[Value]) -> bool:
        """Whether each of these is new, has no other name afterwards, and has a shape that is known before."""
        buffers = [buffer for array in arrays for buffer in self.memory.buffers(array)]
        if len(set(buffers)) < len(buffers) or not all(buffer in region.own for buffer in buffers):
            return False
        if any(extent in region.own for array in arrays for extent in array.shape):
            return False
        return all(isinstance(array.op, (Alloc, Map, Loop, If)) and self.memory.buffers(array) for array in arrays)

    def _is_open(self, op: Op) -> bool:
        """Whether a call in its blocks costs no more than elsewhere. A loop over data would lose its threads."""
        if not isinstance(op, Loop):
            return isinstance(op, If)
        if op.role is not None or op.parallel:
            return False
        return self.is_large or not self._is_a_pass(op)

    # What is taken out

    def _plan(self, block: Block, start: int, stop: int, copies: int) -> int:
        """Chooses among these operations, of which the program has so many `copies`. Gives the size that is left."""
        pieces, position = [], start
        while position < stop:
            op = block.ops[position]
            if region := self.calls[block].get(position):
                size = self._plan_call(region, copies)
                piece = _Piece(position, region.stop + 1, size, not all(map(is_movable, region.walk())))
            else:
                size = size_of(op.walk())
                if self._is_open(op):
                    size = 1 + sum(self._plan(inner, 0, len(inner.ops), copies) for inner in op.blocks)
                piece = _Piece(position, position + 1, size, not all(map(is_movable, op.walk())))
            pieces.append(piece)
            position = piece.stop
        total = sum(piece.size for piece in pieces)
        if self.is_large and total > SIZES.longest:
            loads = {op for op in block.ops[start:stop] if self._loads_a_constant(op)}
            for is_fixed, run in itertools.groupby(pieces, lambda piece: piece.fixed):
                total -= 0 if is_fixed else self._cut(block, list(run), loads)
        return total

    def _loads_a_constant(self, op: Op) -> bool:
        """As of one of a model's parameters, which many sections read."""
        is_fixed = isinstance(op, Load) and all(isinstance(index, Const) for index in op.indices)
        return is_fixed and op.args[0] in self.memory.function.body.params and op.args[0] not in self.memory.writers

    def _plan_call(self, region: Region, copies: int) -> int:
        group = self.groups[region]
        is_possible = self._is_possible(region)
        if not (is_possible and group.model):
            for value in self.outputs(region):  # its sections must give what any caller wants
                self.last_uses[value] = max(self.last_uses.get(value, -1), region.stop)
            sections = len(self.sections)
            size = self._plan(region.block, region.start, region.stop, len(group.regions))
            least = SIZES.marked if any(op.repeats for op in region.walk()) else SIZES.scalar
            saved = size * (len(group.regions) - copies)
            is_wanted = size >= least and (self.is_large or saved >= SIZES.saved)
            if not (is_possible and (is_wanted or len(self.sections) > sections)):
                return size
            group.model = region
        self._choose(region)
        return SIZES.call

    def _choose(self, region: Region) -> None:
        self.chosen.setdefault(region.block.ops[region.start], []).insert(0, region)

    def _cut(self, block: Block, pieces: list[_Piece], loads: set[Op]) -> int:
        """Makes sections of these. Gives by how much that shortens their function."""
        size = sum(piece.size for piece in pieces)
        if size > SIZES.longest and (cut := self._best_cut(block, pieces, loads)):
            return self._cut(block, pieces[:cut], loads) + self._cut(block, pieces[cut:], loads)
        if size < SIZES.marked or len(pieces) == 1:
            return 0
        site = _outer_site(block.ops[pieces[0].start], block.ops[pieces[-1].stop - 1])
        results = (value for op in block.ops[pieces[0].start : pieces[-1].stop] for value in op.results)
        first = next((f"from_{value.name}" for value in results if _is_assigned(value)), "part")
        name = f"{site.function if site else ''}_{first}"
        region = Region(block, pieces[0].start, pieces[-1].stop, name, site, {}, loads)
        self._group([region])
        if not self._is_possible(region):
            return 0
        # A function that cannot be a subroutine itself has the same sections at each of its calls.
        own = self.groups[region]
        group = self.groups[region] = self.sections.setdefault((region.pattern, *own.outputs), own)
        group.model = group.model or region
        group.regions += [region] if group is not own else []
        self._choose(region)
        return size - SIZES.call

    def _best_cut(self, block: Block, pieces: list[_Piece], loads: set[Op]) -> int:
        """Between two lines, where the fewest values pass. The text breaks ties, so an edit moves few cuts."""
        total, before, ends = sum(piece.size for piece in pieces), 0, list[int]()
        candidates = []
        for number, piece in enumerate(pieces):
            op = block.ops[piece.start]
            ends = [end for end in ends if end >= piece.start]
            is_roomy = min(before, total - before) >= SIZES.shortest
            if number and is_roomy and not isinstance(op, Dim) and op.site != block.ops[piece.start - 1].site:
                candidates.append((len(ends), zlib.crc32(op.site.text.encode() if op.site else b""), number))
            made = (each for each in block.ops[piece.start : piece.stop] if not is_indexing(each) and each not in loads)
            ends += [self.last_uses.get(value, -1) for each in made for value in each.results]
            before += piece.size
        return min(candidates)[-1] if candidates else 0


def _is_assigned(value: Value) -> bool:
    """Whether its line gives it its name, rather than a parameter of some helper."""
    return bool(value.is_named and value.op and value.op.site and value.op.site.text.startswith(f"{value.name} "))


def _outer_site(first: Op, last: Op) -> Site | None:
    """The line of `first` in the innermost function that holds both."""
    pairs = list(zip(callers(first.site), callers(last.site)))
    return next((one for one, other in pairs if one != other), pairs[-1][0] if pairs else None)

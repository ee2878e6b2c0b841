"""A run of one block's operations as a candidate for a subroutine: what goes in, what comes out, and its pattern.

Assumes a traced function. Two regions with one pattern do the same with their inputs, so one subroutine serves both.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from adjoin.compiler.base.errors import Located, Site
from adjoin.compiler.ir.nodes import (
    Access,
    Alloc,
    Block,
    Call,
    Check,
    Const,
    Dim,
    Function,
    If,
    Linear,
    Loop,
    Map,
    Op,
    Reshape,
    Scalar,
    Value,
    View,
)
from adjoin.compiler.ir.subroutines import Enter, Leave, is_indexing

# Lists of arrays, recursion and inner derivatives tie operations together by labels, which no call may come between.
MOVABLE = Scalar, Linear, Access, Dim, View, Reshape, Alloc, Map, Loop, If, Check, Enter, Leave


def is_movable(op: Op) -> bool:
    """Whether a subroutine may hold it."""
    return bool(op.callee.recipe) if isinstance(op, Call) else isinstance(op, MOVABLE)


@dataclass(eq=False)
class Region:
    """The operations of `block` from `start` up to `stop`. `names` has what the source calls its inputs there.

    `inputs` has the values from outside that it uses. `own` has what it defines, but for the indexing that follows from
    the inputs alone, which `derived` has. Regions with one `pattern` have these in the same order. It makes the
    `loads` again, rather than be given their values or hand them on.
    """

    block: Block
    start: int
    stop: int
    name: str
    site: Site | None
    names: Mapping[Value, str] = field(default_factory=dict)
    loads: Collection[Op] = ()
    inputs: list[Value] = field(default_factory=list)
    own: dict[Value, int] = field(default_factory=dict)
    derived: set[Value] = field(default_factory=set)
    pattern: object = None

    @property
    def ops(self) -> list[Op]:
        return self.block.ops[self.start : self.stop]

    def is_repeated(self, op: Op | None) -> bool:
        """Whether the caller makes this operation again after the call, from what that gives."""
        return is_indexing(op) or op in self.loads

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield from op.walk() if op.blocks else (op,)


def marked_calls(block: Block) -> dict[int, Region]:
    """The block's inlined calls, by the position of their first mark."""
    found, entered = {}, []
    for position, op in enumerate(block.ops):
        if isinstance(op, Enter):
            entered.append((position, op))
        elif isinstance(op, Leave) and entered:
            start, enter = entered.pop()
            names = dict(zip(reversed(enter.args), reversed(enter.names)))
            names = {arg: names[arg] for arg in enter.args}
            found[start] = Region(block, start + 1, position, enter.function, enter.site, names)
    return found


def last_uses(function: Function) -> dict[Value, int]:
    """For each value that is used, the position in its own block of the last operation that needs it."""
    found: dict[Value, int] = {}
    current: dict[Block, int] = {}

    def note(values: list[Value]) -> None:
        for value in values:
            if value.block in current:
                found[value] = current[value.block]

    def scan(block: Block) -> None:
        for position, op in enumerate(block.ops):
            current[block] = position
            if not isinstance(op, Enter):
                note(op.args)
            for nested in op.blocks:
                scan(nested)
        current[block] = len(block.ops)
        note(block.yields)

    scan(function.body)
    return found


def survey(region: Region, pinned: Mapping[Op, object]) -> Region:
    """Fills in its inputs, its values and its pattern. Which operations are `pinned` is part of that."""
    region.pattern = _Survey(region, pinned).pattern()
    return region


class _Survey:
    def __init__(self, region: Region, pinned: Mapping[Op, object]) -> None:
        self.region, self.pinned = region, pinned
        self.steps: list[object] = []
        self.outer: dict[Value, object] = {}  # how the pattern refers to each input, and to what is derived
        self.formulas: dict[object, int] = {}

    def pattern(self) -> object:
        self._scan(self.region.ops)
        return self.region.name, tuple(self.steps), tuple(self.formulas)

    def _reference(self, value: Value) -> object:
        region = self.region
        if (number := region.own.get(value)) is not None:
            return number
        if isinstance(value, Const):
            return value
        if value not in self.outer:
            op = value.op
            if op is not None and (is_indexing(op) or op in region.loads):
                region.derived.add(value)
                formula: object = type(op), op.attributes(), value.type, *map(self._reference, op.args)
            else:
                region.inputs.append(value)
                formula = len(region.inputs), value.type, *map(self._reference, value.shape)
            self.outer[value] = -1 - self.formulas.setdefault(formula, len(self.formulas))
        return self.outer[value]

    def _define(self, values: list[Value]) -> None:
        for value in values:
            self.region.own[value] = len(self.region.own)
            self.steps.append(value.type)
            known = (
                extent for extent in value.shape if not (isinstance(extent.op, Dim) and extent.op.args[0] is value)
            )
            self.steps += map(self._reference, known)

    def _scan(self, ops: list[Op]) -> None:
        own = self.region.own
        for op in ops:
            if isinstance(op, (Enter, Leave)):
                continue
            if is_indexing(op) and not any(arg in own for arg in op.args):
                continue  # it is described where it is used, wherever it was computed
            line = op.site and (op.site.file, op.site.line)
            self.steps.append((type(op), _attributes(op), line, op in self.pinned, *map(self._reference, op.args)))
            for block in op.blocks:
                self._define(block.params)
                self._scan(block.ops)
                self.steps.append(tuple(map(self._reference, block.yields)))
            self._define(op.results)


def _attributes(op: Op) -> object:
    if isinstance(op, Check) and isinstance(op.message, Located):
        return op.error, op.message.reason
    if isinstance(op, Call):
        return op.callee.recipe or op.callee, op.outputs
    return op.attributes()

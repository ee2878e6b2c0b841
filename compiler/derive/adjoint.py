"""Reverse mode: the forward sweep, then each block again backward, moving cotangents from results to arguments.

Assumes that no Map or Push is left. The reverse sweep is first written as if it could see every value of the forward
sweep; `record` then decides which are stored and which recomputed. It reads the user's arrays but never writes them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from adjoin.compiler.analysis.alias import Memory, written_arrays
from adjoin.compiler.derive import checkpoints
from adjoin.compiler.derive.accumulators import is_long
from adjoin.compiler.derive.activity import Activity
from adjoin.compiler.derive.checkpoints import Budget
from adjoin.compiler.derive.early_reversal import EarlyReversal
from adjoin.compiler.derive.partials import partial
from adjoin.compiler.derive.shadows import INERT, Shadowing, derivative_name, rule_for
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.builder import Builder, Carry
from adjoin.compiler.ir.contents import is_buffer, origin
from adjoin.compiler.ir.nodes import (
    TAPE,
    Alloc,
    Block,
    Call,
    Const,
    Description,
    Function,
    If,
    Label,
    Load,
    Loop,
    Op,
    Pullback,
    Recur,
    Recursion,
    Reshape,
    Rewind,
    Scalar,
    Store,
    Value,
    constant,
    filler,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.subroutines import Invoke, Subroutine, Versions
from adjoin.compiler.ir.types import INT


@dataclass
class Sweeps:
    """A function whose reverse blocks use the values of the forward blocks that they `mirror`.

    The blocks in `turns` hold their own reverse, after their forward operations.
    """

    function: Function
    mirror: dict[Block, Block] = field(default_factory=dict)
    turns: set[Block] = field(default_factory=set)
    primal: set[Op] = field(default_factory=set)  # the operations that the forward sweep has for its own sake
    initialising: set[Op] = field(default_factory=set)  # the stores that fill a new array


def pullback(
    function: Function, wrt: Sequence[int], outputs: Sequence[int], budget: Budget | None, versions: Versions
) -> Sweeps:
    """Ends in a Pullback, from a cotangent for each of `outputs` to a new array or a scalar for each of `wrt`."""
    self = Reverse(Forward(function, wrt, outputs), budget, versions, repeatable=True)
    b, top = self.b, self.sweeps.function.body
    with b.inside(repeats=True) as body:
        b.add(Rewind(TAPE), [])
        results = [top.yields[k] for k in outputs]
        self.block(top, [(result, b.param(result.type.dense, derivative_name(result))) for result in results])
        body.yields = [self.gradient(top.params[k]) for k in wrt]
        for param in top.params:
            self.reset(param)
    b.add(Pullback(), top.yields, blocks=[body])
    top.yields = []
    return self.sweeps


def gradient(
    function: Function,
    wrt: Sequence[int],
    output: int,
    kept: Sequence[int],
    merge: bool,
    budget: Budget | None,
    versions: Versions,
) -> Sweeps:
    """Returns the `kept` results, and then the gradients of one result. `merge` allows an `EarlyReversal`."""
    self = Reverse(Forward(function, wrt, [output]), budget, versions, repeatable=False)
    top = self.sweeps.function.body
    self.early = EarlyReversal(self.sweeps.function, self.activity) if merge else None
    self.block(top, [(top.yields[output], None)])
    top.yields = [*(top.yields[k] for k in kept), *(self.gradient(top.params[k]) for k in wrt)]
    return self.sweeps


class Forward(Shadowing):
    """Adds what only the forward sweep can know: where control flow took each shadow, and what calls were given.

    The final contents of the `updated` inputs are outputs too.
    """

    def __init__(
        self, function: Function, wrt: Sequence[int], outputs: Sequence[int], updated: Sequence[int] = ()
    ) -> None:
        self.function, self.wrt, self.outputs, self.updated = function, wrt, outputs, updated
        self.activity = activity = self.activity_of(function)
        super().__init__(lambda value: value.type.is_array and value in activity and origin(value) in activity.shared)
        self.memory = Memory(function)
        self.snapshots: dict[Op, list[Value]] = {}

    def activity_of(self, function: Function) -> Activity:
        params, results = function.body.params, function.body.yields
        outputs = [*(results[k] for k in self.outputs), *(params[k] for k in self.updated)]
        return Activity(function, [params[k] for k in self.wrt], outputs)

    def is_overwritten(self, op: Op, array: Value) -> bool:
        """Whether it may change between this operation and its reverse."""
        return self.memory.overwritten_after(op, array)

    def visit(self, op: Op) -> None:
        super().visit(op)
        if type(op) is Call and self.activity.touches(op):
            call = next(each for each in reversed(self.b.block.ops) if isinstance(each, Call))
            changes = [arg.type.is_array and self.is_overwritten(op, arg) for arg in op.args]
            self.snapshots[call] = [self.b.copy(arg) if changed else arg for arg, changed in zip(call.args, changes)]

    def allocate(self, op: Alloc) -> Value:
        return self.b.alloc(self.all(op.args), op.result.type.dtype, zeroed=True)


class Reverse:
    def __init__(self, forward: Forward, budget: Budget | None, versions: Versions, repeatable: bool) -> None:
        function = forward.run(forward.function)
        self.activity, self.repeatable, self.snapshots = forward.activity_of(function), repeatable, forward.snapshots
        self.sweeps = Sweeps(function, primal=set(function.body.walk()))
        self.budget, self.memory, self.versions = budget, Memory(function) if budget else None, versions
        self.overwritten: dict[Subroutine, set[int]] = {}  # its arguments that change after any call
        self.early: EarlyReversal | None = None
        self.b = Builder()
        self.b.block = function.body
        self.cotangents: dict[Value, Value] = {}
        self.shadows = {forward[old]: new for old, [new] in forward.companions.items()}
        self.from_forward = set(self.shadows)
        self.calls: dict[Label, tuple[Recursion, Label]] = {}
        self.first = Value(INT, function.body).serial  # values from here on belong to the reverse sweep
        for op in (op for op in forward.memory.start if isinstance(op, Invoke)):
            changing = (k for k, arg in enumerate(op.args) if arg.type.is_array and forward.is_overwritten(op, arg))
            self.overwritten.setdefault(op.callee, set()).update(changing)

    def gradient(self, value: Value) -> Value:
        if not value.type.is_array:
            return self.cotangents.get(value, filler(value.type))
        self.allocate([value], always=True)
        return self.b.copy(self.shadow(value)) if self.repeatable and value in self.from_forward else self.shadow(value)

    def reset(self, buffer: Value) -> None:
        """A shadow that the forward sweep made must be zero again for the next reverse sweep."""
        if buffer in self.from_forward:
            self.b.clear(self.shadow(buffer))

    # Cotangents and shadows

    def give(self, value: Value, cotangent: Value | None) -> None:
        if cotangent is None or value not in self.activity:
            return
        if value.type.is_array:
            self.b.assign(self.shadow(value), cotangent, add=True)
        else:
            if value in self.cotangents and value.name and not isinstance(cotangent.op, Scalar):
                cotangent.offer_name(Description(f"{derivative_name(value)}_term"))
            self.cotangents[value] = self.b.apply("add", self.cotangents.get(value, filler(value.type)), cotangent)

    def take(self, value: Value) -> Value:
        cotangent = self.cotangents.pop(value, filler(value.type))
        if cotangent.serial > self.first:
            cotangent.offer_name(derivative_name(value))
        return cotangent

    def shadow(self, array: Value) -> Value:
        if isinstance(array, Const):
            return array
        if array.op is None or array is origin(array):
            return self.shadows[array]
        return Rewriter(self.b).copy(array.op, [self.shadow(array.op.args[0]), *array.op.args[1:]])[0]

    def allocate(self, values: Sequence[Value], block: Block | None = None, always: bool = False) -> None:
        """Make the shadows of `block`'s own buffers just before their first use."""
        for root in (origin(value) for value in values if value.type.is_array):
            if root not in self.shadows and (
                always or root.block is block and is_buffer(root) and root in self.activity
            ):
                self.shadows[root] = self.b.alloc(root.shape, root.type.dtype, zeroed=True)
                self.shadows[root].name = derivative_name(root)

    def captured(self, op: Op) -> list[Value]:
        """The active scalars from outside that a region uses."""
        used = dict.fromkeys(value for block in op.blocks for each in block.walk() for value in self.operands(each))
        used |= dict.fromkeys(value for block in op.blocks for value in block.yields)
        return [v for v in used if 0 <= v.block.depth <= op.block.depth and not v.type.is_array and v in self.activity]

    def operands(self, op: Op) -> list[Value]:
        outer = self.calls.get(op.label) if isinstance(op, Recur) else None
        return [*op.args, *outer[0].captures()] if outer else op.operands()

    def total(self, value: Value, loop: Loop) -> Value:
        """The cotangent so far of a value that a loop adds to. In single precision a long sum would lose digits."""
        return self.b.cast(self.take(value), value.type.double if is_long(loop) else value.type)

    @contextmanager
    def adding(self, values: Sequence[Value], totals: list[Value]) -> Iterator[None]:
        """What the code within gives to the values is added to their totals, in place."""
        self.cotangents.update((x, total) for x, total in zip(values, totals) if total.type is x.type)
        yield
        for k, (value, total) in enumerate(zip(values, totals)):
            term = self.take(value)
            totals[k] = term if total.type is value.type else self.b.apply("add", total, self.b.cast(term, total.type))

    def settle(self, values: Sequence[Value], totals: Sequence[Value]) -> None:
        self.cotangents.update((value, self.b.cast(total, value.type)) for value, total in zip(values, totals))

    def scalars(self, values: Sequence[Value]) -> list[int]:
        return [k for k, value in enumerate(values) if not value.type.is_array and value in self.activity]

    # Blocks and operations

    def block(self, block: Block, seeds: Sequence[tuple[Value, Value | None]]) -> None:
        """Reverse a block into the builder's, which may be that block itself. A seed of None is 1."""
        b, ops, own = self.b, list(block.ops), self.b.block is block
        self.sweeps.initialising.update(_initialising_stores(block))
        late = self.early.of(block) if own and self.early else []
        if own:
            self.sweeps.turns.add(block)
            if self.early and late:
                self.early.take_out(block, late)
        else:
            self.sweeps.mirror[b.block] = block
        if own and block.owner is None:
            b.add(Rewind(TAPE), [])
        factors = Builder.at_end_of(block)
        self.allocate([value for value, _ in seeds], block)
        for value, seed in seeds:
            if seed is None and value.type.is_array and value in self.activity:
                b.store(self.shadow(value), [], constant(1, value.type.element), add=True)
            else:
                self.give(value, seed or constant(1, value.type.element))
        for op in reversed(ops):
            factors.site = op.site
            b.site = op.site and replace(op.site, reverse=True)
            if isinstance(op, Scalar):
                self.scalar(op, factors)
                continue
            self.allocate(op.captures(), block)
            for value in op.captures() if op.repeats else ():
                if isinstance(value.op, Reshape) and value in self.activity:
                    self.shadow(value)  # now, since a loop that reshapes an array cannot be a kernel
            if op in late and op.blocks:
                self.reverse_early(op)
            else:
                rule_for(REVERSE_RULES, op)(self, op)
        block.ops += [op for op in late if not op.blocks]

    def reverse_early(self, op: Op) -> None:
        """Put a region here, with its reverse at the end of its own blocks."""
        b, outer, positions = self.b, self.captured(op), self.scalars(op.results)
        seeds = [self.take(op.results[k]) for k in positions]
        before = [self.total(value, op) if isinstance(op, Loop) else self.take(value) for value in outer]
        initial = [op.args[2 + k] for k in positions] if isinstance(op, Loop) else []
        for block in op.blocks:
            with b.inside(block):
                totals = list(before)
                if isinstance(op, Loop):
                    totals = [b.param(total.type, derivative_name(x)) for x, total in zip(outer, before)]
                with self.adding(outer, totals):
                    self.block(block, [(block.yields[k], seed) for k, seed in zip(positions, seeds)])
                block.yields += totals
        op.args += before if isinstance(op, Loop) else []
        op.results += [Value(total.type, b.block, op, derivative_name(x)) for x, total in zip(outer, before)]
        b.put_back(op)
        self.settle(outer, op.results[len(op.results) - len(outer) :])
        for value, seed in zip(initial, seeds):
            self.give(value, seed)

    def scalar(self, op: Scalar, factors: Builder) -> None:
        """The partials are put in the forward block, so that `record` may store them in place of their operands."""
        if op.result in self.cotangents:
            cotangent = self.take(op.result)
            if op.name == "mul" and op.args[0] is op.args[1] and not op.result.type.is_complex:
                twice = factors.apply("mul", constant(2, op.result.type), op.args[0])
                return self.give(op.args[0], self.b.apply("chain", cotangent, twice))
            for position, arg in enumerate(op.args):
                if arg in self.activity and (rule := partial(factors, op, position)):
                    self.give(arg, rule.reverse(self.b, cotangent))

    def load(self, op: Load) -> None:
        if op.result in self.cotangents:
            self.b.store(self.shadow(op.array), op.indices, self.take(op.result), add=True)

    def store(self, op: Store) -> None:
        if op.array not in self.activity:
            return
        shadow = self.shadow(op.array)
        self.give(op.value, self.b.load(shadow, op.indices))
        if not op.add and op not in self.sweeps.initialising:
            self.b.store(shadow, op.indices, filler(op.value.type))

    def alloc(self, op: Alloc) -> None:
        if self.repeatable:
            self.reset(op.result)

    def inert(self, op: Op) -> None:
        """It computes no real number. If it names an array, the shadow is named alike."""

    def call(self, op: Call) -> None:
        if not self.activity.touches(op):
            return
        assert op.callee.vjp is not None
        saved, count = self.snapshots[op], len(op.inputs)
        cotangents = [self.shadow(array) if array in self.activity else None for array in op.filled]
        cotangents += [self.cotangents.pop(result, None) for result in op.results]
        wanted = [arg in self.activity for arg in op.inputs]
        found = op.callee.vjp(self.b, saved[:count], [*saved[count:], *op.results], cotangents, wanted)
        for arg, cotangent in zip(op.inputs, found, strict=True):
            self.give(arg, cotangent)

    def invoke(self, op: Invoke) -> None:
        """The forward sweep calls one half of a pair, and the reverse sweep the other."""
        if not self.activity.touches(op):
            return
        active = [arg for arg in op.args if arg in self.activity]
        positions = self.activity.positions([*op.args, *op.results])
        forward, reverse = self.versions.pair(op.callee, positions, tuple(sorted(self.overwritten[op.callee])))
        values = [*op.args, *(self.shadow(arg) for arg in active if arg.type.is_array)]
        values += [self.take(result) for result in op.results if result in self.activity]
        op.callee, op.args = forward, forward.arguments(values)
        numbers = [arg for arg in active if not arg.type.is_array]
        cotangents = self.b.add(Invoke(reverse), reverse.arguments(values), [arg.type for arg in numbers]).results
        for arg, cotangent in zip(numbers, cotangents):
            self.give(arg, cotangent)

    def branch(self, op: If) -> None:
        outer, positions = self.captured(op), self.scalars(op.results)
        seeds, before = [self.take(op.results[k]) for k in positions], [self.take(value) for value in outer]
        blocks = []
        for block in op.blocks:
            with self.b.inside() as mirrored:
                self.cotangents.update(zip(outer, before))
                self.block(block, [(block.yields[k], seed) for k, seed in zip(positions, seeds)])
                mirrored.yields = [self.take(value) for value in outer]
            blocks.append(mirrored)
        self.cotangents.update(zip(outer, self.b.add(If(), op.args, [value.type for value in outer], blocks).results))

    def checkpointed(self, op: Loop) -> bool:
        """Whether the loop has been reversed in segments."""
        carried, b = self.scalars(op.body.params[1:]), self.b
        matters = carried or any(array in self.activity for each in op.walk() for array in written_arrays(each))
        if not (self.budget and self.memory and matters and (segment := checkpoints.segment_of(op, self.memory))):
            return False
        finals, active = (
            {k: self.take(op.results[k]) for k in carried},
            [x for x in segment.captures if x in self.activity],
        )
        shadows = {x: self.shadow(x) if x.type.is_array else b.alloc([], x.type.dtype, zeroed=True) for x in active}
        steps = b.count(*_visited(op))
        found = checkpoints.Reversal(b, segment, self.memory, self.budget).run(steps, finals, shadows)
        for k, cotangent in found.items():
            self.give(op.args[2 + k], cotangent)
        for value in (x for x in active if not x.type.is_array):
            self.give(value, b.load(shadows[value], []))
        return True

    def loop(self, op: Loop) -> None:
        if self.checkpointed(op):
            return
        carried = [op.carried()[k] for k in self.scalars(op.body.params[1:])]
        outer, rotated = self.captured(op), self.rotated(op)
        split = len(carried), len(carried) + len(outer)

        def body(_: Value, values: list[Value]) -> list[Value]:
            totals = values[split[0] : split[1]]
            self.shadows.update(zip((following for _, following, _ in rotated), values[split[1] :]))
            with self.adding(outer, totals):
                self.block(op.body, [(following, seed) for (_, _, following, _), seed in zip(carried, values)])
            cotangents = [self.take(param) for _, param, _, _ in carried]
            return [*cotangents, *totals, *(self.shadows[param] for param, _, _ in rotated)]

        carries = [Carry(self.take(end), end.type, derivative_name(end)) for _, _, _, end in carried]
        carries += [
            Carry(total, total.type, derivative_name(x)) for x, total in zip(outer, [self.total(x, op) for x in outer])
        ]
        carries += [
            Carry(self.shadows[end], p.type, derivative_name(each), range(len(p.shape))) for p, each, end in rotated
        ]
        results = self.b.loop(*_visited(op), carries, body, Loop(reverse=not op.reverse, role=op.role))
        self.settle(outer, results[split[0] : split[1]])
        for (initial, *_), cotangent in zip(carried, results):
            self.give(initial, cotangent)
        # The shadows are back where they started, so their first names need not outlive the forward loop.
        first = {param: initial for initial, param, _, _ in op.carried()}
        for (param, _, _), shadow in zip(rotated, results[split[1] :]):
            if is_buffer(initial := first[param]) and initial.block is op.block:
                self.shadows[initial] = shadow

    def rotated(self, op: Loop) -> list[tuple[Value, Value, Value]]:
        """(parameter, next value, result) of the active arrays that the loop only permutes: that can be undone."""
        found = [(param, following, end) for _, param, following, end in op.carried() if param in self.shadows]
        while len(kept := [each for each in found if each[1] in {param for param, _, _ in found}]) < len(found):
            found = kept
        return found if len({following for _, following, _ in found}) == len(found) else []

    def recursion(self, op: Recursion | Recur) -> None:
        if isinstance(op, Recursion):
            self.calls[op.label] = op, Label(f"{op.label.name}_reverse")
        defined, label = self.calls[op.label]
        body, outer = defined.body, self.captured(defined)
        given, returned = self.scalars(body.params), self.scalars(body.yields)
        seeds, blocks = [self.take(op.results[k]) for k in returned], []
        inner = [*(body.params[k] for k in given), *outer]
        if op is defined:
            cotangents, self.cotangents = self.cotangents, {}
            with self.b.inside(repeats=True) as mirrored:
                self.block(body, [(body.yields[k], self.b.param(body.yields[k].type, "d_result")) for k in returned])
                mirrored.yields = [self.take(value) for value in inner]
            self.cotangents, blocks = cotangents, [mirrored]
        results = self.b.add(type(op)(label), seeds, [value.type for value in inner], blocks).results
        for value, cotangent in zip((*(op.args[k] for k in given), *outer), results):
            self.give(value, cotangent)


REVERSE_RULES: dict[type[Op], Callable[[Reverse, Any], None]] = {
    Load: Reverse.load,
    Store: Reverse.store,
    Alloc: Reverse.alloc,
    Call: Reverse.call,
    Invoke: Reverse.invoke,
    Loop: Reverse.loop,
    If: Reverse.branch,
    Recursion: Reverse.recursion,
    Recur: Reverse.recursion,
    **dict.fromkeys(INERT, Reverse.inert),
}


def _initialising_stores(block: Block) -> Iterator[Op]:
    """The stores that fill a new array. Nothing comes before them, so they need not clear its shadow."""
    untouched = set[Value]()
    for op in block.ops:
        for array in untouched.intersection(op.captures()) if untouched else ():
            untouched.remove(array)
            use, *others = (each for each in op.walk() if array in each.operands())
            around = (each.owner for each in use.block.outward() if each.depth > block.depth)
            if (
                isinstance(use, Store)
                and not others
                and all(isinstance(loop, Loop) and loop.parallel for loop in around)
            ):
                yield use
        if isinstance(op, Alloc):
            untouched.add(op.result)


def _visited(op: Loop) -> tuple[Value, Value]:
    """The range of indices that a loop ran over. One that can end early is made to carry how far it came."""
    if not op.exits:
        return op.start, op.stop
    following = Builder.at_end_of(op.body).linear(affine(op.index) + (not op.reverse))
    reached = op.carry(op.stop if op.reverse else op.start, Value(INT, op.body, name="reached"), following)
    return (reached, op.stop) if op.reverse else (op.start, reached)

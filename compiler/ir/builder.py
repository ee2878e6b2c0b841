"""Builds IR, simplifying as it goes: folding, common subexpressions, views into indices, repeated loads.

Every pass that copies a function through a Builder therefore also tidies it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from adjoin.compiler.base import limits
from adjoin.compiler.base.errors import Site
from adjoin.compiler.ir import fold
from adjoin.compiler.ir.affine import Affine, affine, consequences, never_negative
from adjoin.compiler.ir.contents import Contents
from adjoin.compiler.ir.nodes import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Alloc,
    Block,
    Call,
    Check,
    Const,
    Dim,
    Function,
    If,
    Linear,
    Load,
    Loop,
    Map,
    Op,
    Reshape,
    Role,
    Scalar,
    Store,
    Value,
    View,
    applied,
    constant,
    filler,
)
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.subroutines import Enter, Leave, is_indexing
from adjoin.compiler.ir.types import BOOL, INT, Type, array_type
from adjoin.runtime.codegen import status

Index = Value | Affine | int
Moves = Sequence[Sequence[int]]
AnOp = TypeVar("AnOp", bound=Op)
MOST_SPECULATED = 4  # operations in the branches of an `if` that becomes a select


@dataclass
class Carry:
    """A value that a loop carries. `varying` lists the axes along which an array's extent may change."""

    initial: Value
    type: Type
    name: str = ""
    varying: Sequence[int] = ()
    never_negative: bool = False


class Builder:
    def __init__(self, name: str = "", tracing: bool = False, most: int | None = None) -> None:
        self._tracing, self._most = tracing, most or (limits.MOST_TRACED if tracing else limits.MOST_DERIVED)
        self.steps = self.allowed = 0
        self.hides_comparisons = False  # whether real numbers are compared behind `stop`
        self.function = Function(name)
        self.block = self.function.body
        self.site: Site | None = None
        self.facts: dict[Value, list[Affine]] = {}
        self._known: dict[Any, Value] = {}
        self._undo: list[Callable[[], object]] = []
        self._contents, self._loops = Contents(), 0

    def spend(self) -> None:
        """Count one step towards the limit on size."""
        self.steps += 1
        if not self.steps % 64:
            status.advance()
        if self.steps > self._most:
            raise limits.too_large(self.site, self._tracing, self._most)

    def allow(self, steps: int) -> None:
        """Raise the limit by so many."""
        self._most += steps
        self.allowed += steps

    # Scopes

    @contextmanager
    def inside(self, block: Block | None = None, repeats: bool = False) -> Iterator[Block]:
        """Build into a nested block, a new one by default. Nothing learnt there outlives it."""
        if self._tracing and self.block.depth >= limits.DEEPEST_BLOCKS:
            raise limits.too_deep(self.site, "branches and loops", limits.DEEPEST_BLOCKS)
        if self._tracing and self._loops > 2 * limits.DEEPEST_LOOPS:  # passes may yet take some away, but not half
            raise limits.too_deep(self.site, "loops", limits.DEEPEST_LOOPS)
        outer = self.block, self._undo, self._contents, self.site, self._loops
        self._loops += repeats
        self.block, self._undo = block or Block(self.block), []
        self._contents = Contents() if repeats or block is not None else self._contents.branch()
        try:
            yield self.block
        finally:
            for undo in reversed(self._undo):
                undo()
            self.block, self._undo, self._contents, self.site, self._loops = outer

    @contextmanager
    def apart(self) -> Iterator[Block]:
        """Build into a nested block in which nothing is known of what is around it, so that it holds anywhere."""
        outer = self._known, self.facts
        self._known, self.facts = {}, {}
        try:
            with self.inside(repeats=True) as block:
                yield block
        finally:
            self._known, self.facts = outer

    @property
    def is_in_a_loop(self) -> bool:
        return self._loops > 0

    def mark(self) -> tuple[int, int]:
        self._contents.forget_stores()
        return len(self.block.ops), len(self._undo)

    def roll_back(self, mark: tuple[int, int]) -> None:
        """Take back what was added to this block since `mark`, but for the extents of new inputs."""
        ops = self.block.ops
        ops[mark[0] :] = [
            op for op in ops[mark[0] :] if isinstance(op, Dim) and op.args[0] in self.function.body.params
        ]
        while len(self._undo) > mark[1]:
            self._undo.pop()()
        self._contents = Contents()

    def end_call(self, mark: tuple[int, int], enter: Enter, args: Iterable[Value]) -> None:
        """Mark what was added since `mark` as a call, and forget all but its integers: the next must come out alike."""
        ops = self.block.ops
        while len(self._undo) > mark[1]:
            self._undo.pop()()
        for op in ops[mark[0] :]:
            if is_indexing(op) and _key(op, op.args, op.result.type) not in self._known:
                self.share(op.result)
        self._contents = Contents()
        self.add(enter, args)
        ops.insert(mark[0], ops.pop())
        self.add(Leave(), [])

    def add(self, op: AnOp, args: Iterable[Value], types: Iterable[Type] = (), blocks: Sequence[Block] = ()) -> AnOp:
        """Append an operation just as it is."""
        self.spend()
        op.args, op.block, op.site = list(args), self.block, self.site
        op.results = [Value(type, self.block, op) for type in types]
        op.blocks = blocks
        for block in blocks:
            block.owner = op
        self.block.ops.append(op)
        if blocks or isinstance(op, Call) or not (op.pure or isinstance(op, (Load, Store, Alloc))):
            self._contents.disturb(op)
        return op

    def put_back(self, op: Op) -> None:
        """Append a region that was taken out of this block."""
        self.block.ops.append(op)
        self._contents.disturb(op)

    def _shared(self, op: Op, args: Sequence[Value], type: Type) -> tuple[Value, bool]:
        """The result of a pure operation, and whether it had to be added."""
        key = _key(op, args, type)
        if key in self._known:
            return self._known[key], False
        return self._remember(key, self.add(op, args, [type]).result), True

    def share(self, result: Value) -> None:
        """Let an operation that was added as it is serve for later ones that are equal to it."""
        assert result.op is not None
        self._remember(_key(result.op, result.op.args, result.type), result)

    def _remember(self, key: Any, value: Value) -> Value:
        self._known[key] = value
        self._undo.append(lambda: self._known.pop(key))
        return value

    @classmethod
    def at_end_of(cls, block: Block) -> "Builder":
        """A builder that appends to a finished block, and shares its scalar operations."""
        b = cls()
        b.block = block
        for op in block.ops:
            if isinstance(op, (Scalar, Linear)):
                b._known[_key(op, op.args, op.result.type)] = op.result
        return b

    @classmethod
    @contextmanager
    def inserting(cls, block: Block, position: int, site: Site | None) -> Iterator["Builder"]:
        """A builder that inserts into a finished block."""
        b, rest = cls(), block.ops[position:]
        b.block, b.site = block, site
        del block.ops[position:]
        yield b
        block.ops += rest

    @classmethod
    def before(cls, op: Op) -> AbstractContextManager["Builder"]:
        return cls.inserting(op.block, op.block.ops.index(op), op.site)

    @classmethod
    def after(cls, op: Op) -> AbstractContextManager["Builder"]:
        return cls.inserting(op.block, op.block.ops.index(op) + 1, op.site)

    def param(self, type: Type, name: str = "", block: Block | None = None) -> Value:
        block = block or self.block
        value = Value(type, block, name=name)
        block.params.append(value)
        current, self.block = self.block, block
        self.measure(value)
        self.block = current
        return value

    def measure(self, array: Value, known: Sequence[Value | None] = ()) -> Value:
        """Give a new reference its shape, reading at run time the extents that are not `known`."""
        shape = []
        for axis in range(array.type.rank or 0):
            extent = known[axis] if known else None
            if extent is None:
                extent = self.add(Dim(axis), [array], [INT]).result
                extent.facts = (affine(extent),)
            shape.append(extent)
        array.shape = tuple(shape)
        return array

    # Scalars

    def learn(self, condition: Value, truth: bool) -> None:
        """Take a condition to have this truth value, for the rest of this block."""
        for form in consequences(condition, truth, self.facts):
            if form.terms:
                facts = self.facts.setdefault(form.terms[-1][0], [])
                facts.append(form)
                self._undo.append(facts.pop)
        pending = [(condition, truth)]
        for value, holds in pending:
            pending += [(arg, not holds) for arg in applied(value, "not") or ()]
            pending += [(arg, holds) for arg in applied(value, "and" if holds else "or") or ()]
            if holds and not self.holds(value):
                self._remember((If, value), TRUE)

    def holds(self, condition: Value) -> bool:
        return (If, condition) in self._known

    def proves(self, form: Index) -> bool:
        return never_negative(affine(form), self.facts)

    def linear(self, index: Index) -> Value:
        if isinstance(index, Value):
            return index
        form = affine(index)
        if not form.terms:
            return constant(form.offset)
        if form.offset == 0 and len(form.terms) == 1 and form.terms[0][1] == 1:
            return form.terms[0][0]
        factors = tuple(constant(factor).value for _, factor in form.terms)
        return self._shared(Linear(factors, constant(form.offset).value), form.atoms, INT)[0]

    def apply(self, name: str, *operands: Value, type: Type | None = None) -> Value:
        args = list(operands)
        if self.hides_comparisons and name in ("lt", "le", "gt", "ge", "eq", "ne", "sign"):
            args = [self.apply("stop", x) if x.type.inexact and not isinstance(x, Const) else x for x in args]
        type = type or PRIMITIVES[name].result(args[-1].type if name == "select" else args[0].type)
        if (folded := fold.fold(self, name, args, type)) is not None:
            return folded
        key = Scalar, (name,), type, *args  # as `_key` gives it, for the commonest operation
        if key in self._known:
            return self._known[key]
        result = self._remember(key, self.add(Scalar(name), args, [type]).results[0])
        if type is INT:
            result.facts = fold.bounds(self, name, args, result)
        return result

    def cast(self, value: Value, type: Type) -> Value:
        if value.type is type:
            return value
        if type is BOOL:
            return self.apply("ne", value, filler(value.type))
        if value.type.is_complex and not type.is_complex:
            value = self.apply("real", value)
        return self.apply("cast", value, type=type)

    def at_least_zero(self, form: Affine) -> Value:
        """The condition `form >= 0`, written without minus signs."""
        left = Affine(tuple(term for term in form.terms if term[1] > 0))
        right = left - form
        if not left.terms:
            return self.apply("lt", self.linear(right - right.offset), constant(1 - right.offset))
        if right.offset > 0:
            return self.apply("gt", self.linear(left), self.linear(right - 1))
        return self.apply("ge", self.linear(left), self.linear(right))

    def count(self, start: Index, stop: Index) -> Value:
        return self.apply("max", self.linear(affine(stop) - affine(start)), ZERO)

    def check(self, conditions: Iterable[Value], error: type[Exception], message: str) -> None:
        """Raise if all of the conditions hold."""
        args = [condition for condition in dict.fromkeys(conditions) if condition is not TRUE]
        key = Check, *args
        if FALSE in args or key in self._known:
            return
        self.add(Check(error, message), args)
        self._remember(key, TRUE)
        if len(args) == 1:
            self.learn(args[0], False)

    # Memory

    def alloc(
        self, shape: Sequence[Index], dtype: Any, zeroed: bool = False, tape: int | None = None, space: str = ""
    ) -> Value:
        extents = [self.linear(extent) for extent in shape]
        return self.measure(
            self.add(Alloc(zeroed, tape, space), extents, [array_type(dtype, len(extents))]).result, extents
        )

    def locate(self, array: Value, indices: Sequence[Index]) -> tuple[Value, list[Value]]:
        """The same element, as an element of an array that is not a View."""
        if not isinstance(op := array.op, View):
            return array, [self.linear(index) for index in indices]
        forms = [affine(start) for start in op.origin]
        for index, move in zip(indices, op.moves):
            forms = [form + affine(index) * step for form, step in zip(forms, move)]
        return op.args[0], [self.linear(form) for form in forms]

    def view(self, array: Value, origin: Sequence[Index], shape: Sequence[Index], moves: Moves) -> Value:
        base, start = self.locate(array, origin)
        if isinstance(array.op, View):
            inner = array.op.moves
            moves = [[sum(a * row[k] for a, row in zip(move, inner)) for k in range(len(start))] for move in moves]
        extents, steps = [self.linear(extent) for extent in shape], tuple(map(tuple, moves))
        skipped = len(start) - len(steps)
        aligned = skipped >= 0 and steps == identity(len(start))[skipped:]
        whole = [
            start[skipped + k] is ZERO and extents[k] is base.shape[skipped + k] for k in range(aligned * len(steps))
        ]
        if aligned and not skipped and all(whole):
            return base
        type = array_type(
            base.type.dtype, len(steps), base.type.contiguous and aligned and all(whole[1:]) and bool(steps)
        )
        return self.measure(self._shared(View(steps), [base, *start, *extents], type)[0], extents)

    def reshape(self, array: Value, shape: Sequence[Index]) -> Value:
        extents = [self.linear(extent) for extent in shape]
        if isinstance(array.op, View) and _only_adds_axes(array.op):
            array = array.op.args[0]
        if isinstance(array.op, Reshape):
            array = array.op.args[0]
        if tuple(extents) == array.shape and array.type.contiguous:
            return array
        return self.measure(
            self._shared(Reshape(), [array, *extents], array_type(array.type.dtype, len(extents)))[0], extents
        )

    def load(self, array: Value, indices: Sequence[Index]) -> Value:
        base, index = self.locate(array, indices)
        if isinstance(base, Const):
            return filler(base.type.element)
        if (value := self._contents.value(base, index)) is None:
            value = self._contents.loaded(self.add(Load(), [base, *index], [base.type.element]), self.facts)
        return value

    def store(
        self, array: Value, indices: Sequence[Index], value: Value, add: bool = False, atomic: bool = False
    ) -> None:
        base, index = self.locate(array, indices)
        old, earlier = self._contents.value(base, index), self._contents.unread_store(base, index)
        if isinstance(base, Const) or (isinstance(value, Const) and not value.value if add else value is old):
            return
        if earlier is not None and old is not None and not atomic:
            self.block.ops.remove(earlier)
            value, add = self.apply("add", old, value) if add else value, False
        elif not add and old is not None and isinstance(old.op, Load) and value.type.inexact:
            total, difference = applied(value, "add"), applied(value, "sub")
            if total and old in total:
                value, add = total[total[0] is old], True
            elif difference and difference[0] is old:
                value, add = self.apply("neg", difference[1]), True
        self._contents.stored(self.add(Store(add, atomic), [base, *index, value]), self.facts)

    # Regions

    def map(self, shape: Sequence[Index], element: Callable[[list[Value]], Value], dtype: Any = None) -> Value:
        extents = [self.linear(extent) for extent in shape]
        with self.inside(repeats=True) as body:
            body.yields = [element([self.index(ZERO, self._unclamped(ZERO, extent)) for extent in extents])]
        type = array_type(body.yields[0].type.dtype if dtype is None else dtype, len(extents))
        return self.measure(self.add(Map(), extents, [type], [body]).result, extents)

    def index(self, start: Value, stop: Value) -> Value:
        index = self.param(INT)
        index.facts = affine(index) - affine(start), affine(stop) - affine(index) - 1
        return index

    def _unclamped(self, start: Value, stop: Value) -> Value:
        """`range(max(n, 0))` is `range(n)`."""
        for atom, factor in affine(stop).terms:
            if factor == 1 and (args := applied(atom, "max")):
                if self.proves(affine(start) - affine(stop).substitute(atom, affine(args[1]))):
                    return self.linear(affine(stop).substitute(atom, affine(args[0])))
        return stop

    def loop(
        self,
        start: Index,
        stop: Index,
        carried: Sequence[Carry | Value],
        body: Callable[[Value, list[Value]], Sequence[Value]],
        kind: Loop | None = None,
        always: bool = False,
    ) -> list[Value]:
        """`body(index, values)` gives the next values. `kind` has the attributes of the loop.

        Unless `always`, a loop that runs at most once is replaced by its body.
        """
        op = Loop(*kind.attributes()) if kind else Loop()
        carries = [each if isinstance(each, Carry) else Carry(each, each.type, each.name) for each in carried]
        initial = [carry.initial for carry in carries]
        first = self.linear(start)
        last = self._unclamped(first, self.linear(stop))
        trips = (affine(last) - affine(first)).constant
        if trips is not None and trips <= 1 and not always and op.role is not Role.BLOCKS:
            return list(body(first, initial))[: len(initial)] if trips == 1 else initial
        with self.inside(repeats=True) as block:
            index = self.index(first, last)
            block.params += [self._carried(Value(carry.type, block), carry) for carry in carries]
            block.yields = list(body(index, block.params[1:]))
        if op.exits and block.yields[-1] is TRUE:
            op.exits = False
            block.yields.pop()
        self.add(op, [first, last, *initial], [carry.type for carry in carries], [block])
        return [self._carried(result, carry) for result, carry in zip(op.results, carries)]

    def _carried(self, value: Value, carry: Carry) -> Value:
        value.name, value.facts = carry.name, (affine(value),) if carry.never_negative else ()
        shape = carry.initial.shape
        return self.measure(value, [None if axis in carry.varying else shape[axis] for axis in range(len(shape))])

    def nest(self, shape: Sequence[Index], body: Callable[[list[Value]], object], parallel: bool = True) -> None:
        """Run `body` on every index of an array of this shape."""

        def level(indices: list[Value]) -> list[Value]:
            if len(indices) == len(shape):
                body(indices)
                return []
            return self.loop(0, shape[len(indices)], [], lambda i, _: level([*indices, i]), Loop(parallel=parallel))

        level([])

    def copy(self, array: Value) -> Value:
        result = self.alloc(array.shape, array.type.dtype)
        self.assign(result, array)
        return result

    def assign(self, target: Value, source: Value, add: bool = False) -> None:
        """Copy or add an array into another of the same shape, which it does not overlap."""
        axes = list(range(len(target.shape)))
        if isinstance(view := target.op, View):  # in the order of its memory
            axes.sort(key=lambda axis: [not step for step in view.moves[axis]])

        def element(ordered: list[Value]) -> None:
            index = [ordered[axes.index(axis)] for axis in range(len(axes))]
            self.store(target, index, self.load(source, index), add)

        self.nest([target.shape[axis] for axis in axes], element)

    def clear(self, array: Value) -> None:
        self.nest(array.shape, lambda index: self.store(array, index, filler(array.type.element)))

    def largest(self, counts: Value) -> Value:
        """Of an array of integers that are not negative."""

        def level(index: list[Value], most: Value) -> list[Value]:
            if len(index) == len(counts.shape):
                return [self.apply("max", most, self.load(counts, index))]
            return self.loop(0, counts.shape[len(index)], [most], lambda i, so_far: level([*index, i], so_far[0]))

        return level([], ZERO)[0]

    @contextmanager
    def where(self, condition: Value) -> Iterator[None]:
        """Build an `if` that has no `else` and no results."""
        with self.arm(condition, True) as block:
            yield
        self.join(condition, block, Block(self.block))

    @contextmanager
    def arm(self, condition: Value, truth: bool) -> Iterator[Block]:
        """Build one block of an `if`; `join` takes both."""
        with self.inside() as block:
            self.learn(condition, truth)
            yield block

    def branch(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]] = tuple
    ) -> list[Value]:
        if isinstance(condition, Const):
            return list((then if condition.value else otherwise)())
        with self.arm(condition, True) as first:
            first.yields = list(then())
        with self.arm(condition, False) as second:
            second.yields = list(otherwise())
        return self.join(condition, first, second)

    def join(self, condition: Value, first: Block, second: Block) -> list[Value]:
        ops, pairs = first.ops + second.ops, list(zip(first.yields, second.yields, strict=True))
        cheap = [op for op in ops if isinstance(op, Linear) or isinstance(op, Scalar) and PRIMITIVES[op.name].cost < 2]
        if len(cheap) == len(ops) <= MOST_SPECULATED and all(a is b or not a.type.is_array for a, b in pairs):
            for op in ops:
                op.result.facts = ()  # they may rest on the condition
            self.splice(first)
            self.splice(second)
            return [a if a is b else self.apply("select", condition, a, b) for a, b in pairs]
        results = {(a, b): a for a, b in pairs if a is b}
        for a, b in pairs:
            if a is not b and not a.type.is_array and a.block is not first and b.block is not second:
                results[a, b] = self.apply("select", condition, a, b)
        merged = list(dict.fromkeys(pair for pair in pairs if pair not in results))
        first.yields, second.yields = [a for a, _ in merged], [b for _, b in merged]
        op = self.add(If(), [condition], [common_type(a, b) for a, b in merged], [first, second])
        for result, (a, b) in zip(op.results, merged):
            self.measure(result, [x if x is y else None for x, y in zip(a.shape, b.shape)])
        results.update(zip(merged, op.results))
        return [results[pair] for pair in pairs]

    def splice(self, block: Block) -> None:
        """Move the operations of a block that was built just inside this one to here."""

        def lift(inner: Block) -> None:
            inner.depth -= 1
            for op in inner.ops:
                for nested in op.blocks:
                    lift(nested)

        for op in block.ops:
            op.block = self.block
            for result in op.results:
                result.block = self.block
            if isinstance(op, (Scalar, Linear)) and (key := _key(op, op.args, op.result.type)) not in self._known:
                self._remember(key, op.result)
            for nested in op.blocks:
                nested.parent = self.block
                lift(nested)
            self.block.ops.append(op)
            if not op.pure:
                self._contents.disturb(op)

    def power(self, x: Value, n: int) -> Value:
        """By squaring, for n of 1 or more."""
        if n == 1:
            return x
        square = self.apply("mul", half := self.power(x, n // 2), half)
        return self.apply("mul", square, x) if n % 2 else square

    def all_of(self, conditions: Iterable[Value]) -> Value:
        result: Value = TRUE
        for condition in conditions:
            result = self.apply("and", result, condition)
        return result

    def product(self, factors: Iterable[Value]) -> Value:
        result: Value = ONE
        for factor in factors:
            result = self.apply("mul", result, factor)
        return result


def _key(op: Op, args: Sequence[Value], type: Type) -> Any:
    return op.__class__, op.attributes(), type, *args


def _only_adds_axes(view: View) -> bool:
    """Whether a view is the whole of a contiguous array, with further axes of length 1."""
    base = view.args[0]
    long = [(move, extent) for move, extent in zip(view.moves, view.result.shape) if any(move) or extent is not ONE]
    is_whole = long == list(zip(identity(len(base.shape)), base.shape))
    return is_whole and base.type.contiguous and all(start is ZERO for start in view.origin)


def identity(rank: int) -> tuple[tuple[int, ...], ...]:
    """The moves of a view that changes nothing."""
    return tuple(tuple(int(row == column) for column in range(rank)) for row in range(rank))


def common_type(first: Value, second: Value) -> Type:
    return first.type if first.type.accepts(second.type) else second.type


def zeros_like(b: Builder, like: Value) -> Value:
    return b.alloc(like.shape, like.type.dtype, zeroed=True) if like.type.is_array else filler(like.type)

"""Out of SSA: which values are written inside expressions, and which variable holds each of the others.

Values that control flow hands on share a variable wherever their lives do not overlap, so that most moves vanish.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from adjoin.compiler.analysis.alias import Memory, written_arrays
from adjoin.compiler.ir.affine import affine, comparison
from adjoin.compiler.ir.contents import origin
from adjoin.compiler.ir.naming import extent_name
from adjoin.compiler.ir.nodes import (
    Barrier,
    Block,
    Const,
    Dim,
    Function,
    If,
    Linear,
    Load,
    Loop,
    Op,
    Place,
    Pop,
    Recur,
    Reshape,
    Scalar,
    Store,
    Value,
    View,
    applied,
)
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.types import BOOL
from adjoin.compiler.signature.names import Names

WIDEST = 104  # an expression that would take more columns is split
MOST_PASSED = 6  # a load is written after fewer stores than this
MOST_TWINS = 32  # variables of the same name that a value tries to share
INDEX_NAMES = "ijklmnpqrs"


def is_free(value: Value) -> bool:
    """Arithmetic and comparisons of indices are written out wherever they are used."""
    simple = isinstance(value.op, Linear) or comparison(value) is not None
    if not simple or value.is_named or value.op is None:
        return False
    return len(value.op.args) <= 3 and not any(map(_is_count, value.op.args))


def _is_count(value: Value) -> bool:
    return (source := applied(value, "cast")) is not None and source[0].type is BOOL


def atoms(value: Value) -> list[Value]:
    """The value, or if it is written out, what it is written from."""
    return [atom for arg in value.op.args for atom in atoms(arg)] if value.op and is_free(value) else [value]


def _own_width(op: Op) -> int:
    """Roughly, the columns that an operation adds to those of its operands."""
    spelling = PRIMITIVES[op.name].spelling if isinstance(op, Scalar) else ""
    return 2 + (len(spelling) + 1) * spelling[-1:].isalnum()


def _is_only_added(value: Value, user: Op | Block | None) -> bool:
    """`d_x[i] += ...` says as much as a variable for the cotangent would."""
    return isinstance(user, Store) and user.add and user.value is value and bool(user.site and user.site.reverse)


def used_parameters(function: Function) -> list[int]:
    """The positions of those that the emitted function reads. What an extent is known to equal is not written."""
    used = set(function.body.yields)
    ops = list(function.body.walk())
    used.update(value for op in ops for block in op.blocks for value in block.yields)
    for op in reversed(ops):
        if not op.pure or not used.isdisjoint(op.results):
            used.update(op.args[:1] if isinstance(op, Dim) else op.args)
    return [k for k, param in enumerate(function.body.params) if param in used]


def leaving(loop: Loop) -> tuple[If, int] | None:
    """The `if` that ends a loop's body and which of its blocks leaves the loop, if that alone decides it."""
    last = loop.body.ops[-1] if loop.body.ops else None
    if loop.exits and isinstance(last, If):
        go, condition = loop.body.yields[-1], last.args[0]
        if go is condition or applied(go, "not") == [condition]:
            return last, int(go is condition)
    return None


class Variables:
    """For one emitted function. `called` gives the arguments of an operation that is written as a call, else None."""

    def __init__(
        self,
        params: Sequence[Value],
        ops: Sequence[Op],
        results: Sequence[Value],
        called: Callable[[Op], list[Value] | None],
        sums: dict[Op, Value],
        names: Names,
        memory: Memory,
    ) -> None:
        self.params, self.called, self.sums, self.memory = set(params), called, sums, memory
        self.inlined, self.unused = set[Value](), set[Op]()
        self._uses = Counter[Value]()
        self._user: dict[Value, Op | Block | None] = {}
        self._order: list[Value] = list(params)
        self._moves: list[tuple[int, Value, Value]] = []
        # A set of variables is an integer with a bit for each: thousands may be live at once.
        self._members: dict[Value, int] = {}  # that share a leader's variable
        self._clashes: dict[Value, int] = {}  # that are live where one of those is defined
        self._leaders: dict[Value, Value] = {}
        self._use(results, None)
        self._count(ops)
        self._inline(ops, None)
        self._live(ops, self._leaves(results))
        self._clash(params, 0)
        self._names = self._assign(names)

    def __getitem__(self, value: Value) -> str:
        return self._names[self._leader(value)]

    def is_inline(self, value: Value) -> bool:
        return value in self.inlined or is_free(value) and value not in self.params

    def is_used(self, value: Value) -> bool:
        return self._uses[value] > 0

    def is_used_once(self, value: Value) -> bool:
        return self._uses[value] == 1

    def yields(self, block: Block) -> list[Value]:
        loop = block.owner
        return block.yields[:-1] if isinstance(loop, Loop) and leaving(loop) else block.yields

    def _args(self, op: Op) -> list[Value]:
        given = self.called(op)
        return op.args[:1] if isinstance(op, Dim) else op.args if given is None else given

    def _blocks(self, op: Op) -> Sequence[Block]:
        return op.blocks if self.called(op) is None else ()

    def _count(self, ops: Sequence[Op]) -> None:
        for op in reversed(ops):
            if op.pure and op.results and (is_free(op.result) or not any(self._uses[each] for each in op.results)):
                self.unused.add(op)
                continue
            for block in self._blocks(op):
                self._use(self.yields(block), block)
                self._count(block.ops)
            self._use(self._args(op), op)

    def _use(self, values: Iterable[Value], user: Op | Block | None) -> None:
        for value in values:
            self._uses[value] += 1
            self._user[value] = user
            if value.op is not None and self.is_inline(value):
                self._uses.update(atoms(value) * 2)

    def _inline(self, ops: Sequence[Op], block: Block | None) -> None:
        widths: dict[Value, int] = {}
        for op in ops:
            if isinstance(op, (Scalar, Load, Dim, Linear, View, Reshape, Place)) and op not in self.unused:
                user = self._user.get(op.result)
                here = user is block or isinstance(user, Op) and user.block is op.block and self.called(user) is None
                width = _own_width(op) + sum(widths.get(arg, len(arg.name or "i - 1") + 1) for arg in op.args)
                simple = (not op.result.is_named or _is_only_added(op.result, user)) and op not in self.sums
                is_whole = isinstance(user, Block) or isinstance(user, Store) and user.value is op.result
                if self._uses[op.result] == 1 and here and simple and (width <= WIDEST or is_whole):
                    widths[op.result] = width
        # Backward, to know where each expression is evaluated: a load must not move past a write or under a condition.
        writes, seen = list[Op](), dict[Op | Block | None, tuple[int, bool]]({block: (0, False)})
        for op in reversed(ops):
            value = op.results[0] if op.results else None
            if value is not None and value in widths and (user := self._user.get(value)) in seen:
                position, lazy = seen[user]
                lazy |= isinstance(user, Scalar) and user.name in ("select", "and", "or") and user.args[0] is not value
                if (
                    not isinstance(op, Load)
                    or not lazy
                    and self._outlasts(op, writes[position : position + MOST_PASSED])
                ):
                    self.inlined.add(value)
                    seen[op] = position, lazy
                    continue
            if any(written_arrays(each) or isinstance(each, (Recur, Barrier)) for each in op.walk()):
                writes.append(op)
            seen[op] = len(writes), False
            for nested in self._blocks(op):
                self._inline(nested.ops, nested)

    def _outlasts(self, load: Load, writes: Sequence[Op]) -> bool:
        stores = [op for op in writes if isinstance(op, Store) and not self.memory.may_alias(op.array, load.array)]
        return len(stores) == len(writes) < MOST_PASSED

    def _bits(self, values: Iterable[Value]) -> int:
        found = 0
        for value in values:
            found |= self._members.setdefault(value, 1 << len(self._members))
        return found

    def _leaves(self, values: Iterable[Value]) -> int:
        """The variables that these values' expressions read."""
        found = 0
        for value in values:
            if value.op is not None and self.is_inline(value):
                found |= self._leaves(self._args(value.op))
            elif not isinstance(value, Const):
                found |= self._bits([value])
        return found

    def _clash(self, defined: Sequence[Value], live: int) -> None:
        live |= self._bits(defined)
        for value in defined:
            self._clashes[value] = self._clashes.get(value, 0) | live

    def _reads(self, op: Op) -> int:
        """The variables from outside a region that it reads."""
        found = 0
        for block in self._blocks(op):
            found |= self._leaves(self.yields(block))
            for each in reversed(block.ops):
                found &= ~self._bits(each.results)
                if each not in self.unused:
                    found |= self._leaves(self._args(each)) | self._reads(each)
            found &= ~self._bits(block.params)
        return found

    def _live(self, ops: Sequence[Op], live: int) -> int:
        for op in reversed(ops):
            if op in self.unused or op.results and op.result in self.inlined:
                continue
            self._order += op.results
            self._clash(op.results, live)
            live &= ~self._bits(op.results)
            if op in self.sums:
                self._moves.append((0, self.sums[op], op.result))
            if isinstance(op, Loop):
                self._moves += [(2, initial, result) for initial, _, _, result in op.carried()]
            if isinstance(op, Loop) and self._blocks(op):
                live |= self._reads(op)
                self._order += op.body.params
                self._clash(op.body.params, live)
                # The range is read after the carried variables have been assigned.
                self._clash(op.body.params, self._leaves([op.start, op.stop]))
                for _, param, following, result in op.carried():
                    self._moves += [(-1, param, result), (1, following, param)]
                self._live(op.body.ops, live | self._leaves(self.yields(op.body)))
            elif isinstance(op, If):
                self._moves += [
                    (1, value, result) for block in op.blocks for value, result in zip(block.yields, op.results)
                ]
                first, second = (self._live(block.ops, live | self._leaves(block.yields)) for block in op.blocks)
                live = first | second
            live |= self._leaves(self._args(op))
        return live

    def _leader(self, value: Value) -> Value:
        while (following := self._leaders.get(value)) is not None:
            self._leaders[value] = self._leaders.get(following, following)  # halves the way for the next time
            value = following
        return value

    def _merge(self, first: Value, second: Value, forced: bool = False) -> bool:
        first, second = self._leader(first), self._leader(second)
        if first is second:
            return True
        if first.type is not second.type or first not in self._clashes or second not in self._clashes:
            return False
        members, clashes = self._members, self._clashes
        if not forced and (clashes[first] & members[second] or clashes[second] & members[first]):
            return False
        self._leaders[first] = second
        members[second] |= members[first]
        clashes[second] |= clashes.pop(first)
        return True

    def _assign(self, names: Names) -> dict[Value, str]:
        for priority, source, target in sorted(self._moves, key=lambda move: move[0]):
            self._merge(source, target, forced=priority < 0)
        groups: dict[Value, list[Value]] = {}
        ranks = {value: value.serial for value in self._order}
        # Values of one name are numbered as they were when they were pushed.
        popped = (value for value in sorted(ranks, key=ranks.__getitem__) if isinstance(value.op, Pop))
        for _, (*run,) in itertools.groupby(popped, lambda value: value.block):
            ranks.update(zip(run, (value.serial for value in reversed(run))))
        for value in sorted(ranks, key=lambda value: (value not in self.params, ranks[value])):
            groups.setdefault(self._leader(value), []).append(value)
        self._names = assigned = dict[Value, str]()
        by_wish: dict[str, list[Value]] = {}
        for leader, members in groups.items():
            handed_on = (each for each in members if each.op is None and each not in self.params)
            named = [each for each in (*handed_on, *members) if each.name]
            wish = max(named, key=lambda each: each.is_named).name if named else self._describe(members[0])
            # Scalars of one name share a variable where they can, as they did in the source.
            # But one that is never read might overwrite its twin, in a statement that fetches both.
            is_idle = isinstance(leader.op, (Pop, Load)) and not self.is_used(leader)
            shares = not leader.type.is_array and bool(wish) and not is_idle
            twins = by_wish.get(wish, [])[-MOST_TWINS:] if shares else []
            twin = next((each for each in twins if self._merge(leader, each)), None)
            if twin is None:
                assigned[leader] = names.fresh("step" if wish == "_" else wish)
                by_wish.setdefault(wish, []).extend([leader] * shares)
        return assigned

    def _describe(self, value: Value) -> str:
        """A name for a value that the user did not name."""

        def known(value: Value) -> str:
            return self._names.get(self._leader(value), value.name)

        op, loop = value.op, value.block.owner
        if isinstance(op, Dim) and known(op.args[0]):
            return extent_name(known(op.args[0]), op)
        if isinstance(op, Load) and (array := known(op.array) or origin(op.array).name):
            array = array.partition("_tape")[0]
            parts = [known(form.atoms[-1]) if form.terms else str(form.offset) for form in map(affine, op.indices)]
            return f"{array}_{''.join(parts) if all(0 < len(part) < 3 for part in parts) else 'at'}"
        if op is None and isinstance(loop, Loop) and value is loop.index:
            around = [block.owner for block in loop.block.outward() if isinstance(block.owner, Loop)]
            inside = [each for each in loop.walk() if isinstance(each, Loop)]
            taken = {known(each.index) for each in (*around, *inside)}
            return next((name for name in INDEX_NAMES if name not in taken), "i")
        return "work" if value.type.is_array else ""

"""Finds, in Numba's IR of a function, which variables need memory, and where the arrays that they hold are released.

Assumes that the function has no `try` and is no generator.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numba.core import ir

Reads = dict[int, list[tuple[Any, list[str]]]]  # by label, each statement with the variables that it reads


def _collect(parts: Iterable[Any], names: list[str]) -> None:
    for part in parts:
        if type(part) is ir.Var:
            names.append(part.name)
        elif type(part) is ir.Expr:
            _collect(part._kws.values(), names)
        elif type(part) in (list, tuple):
            _collect(part, names)


def reads_of(blocks: Any) -> Reads:
    """In the order in which they are lowered, and without Numba's own `del`s."""
    found: Reads = {}
    for label, block in sorted(blocks.items()):
        found[label] = []
        for statement in block.body:
            names: list[str] = []
            _collect([statement.value] if type(statement) is ir.Assign else vars(statement).values(), names)
            if type(statement) is not ir.Del:
                found[label].append((statement, names))
    return found


def _spans(graph: Any) -> dict[int, range]:
    """A block dominates those whose span starts within its own."""
    tree, spans, starts = graph.dominator_tree(), {}, dict[int, int]()
    pending = [graph.entry_point()]
    while pending:
        if (label := pending[-1]) in starts:
            spans[pending.pop()] = range(starts[label], len(starts))
        else:
            starts[label] = len(starts)
            pending += tree[label]
    return spans


def in_memory(reads: Reads, graph: Any) -> set[str]:
    """All variables but those that are assigned once, ahead of every use. LLVM is slow to find that out."""
    spans, homes, found = _spans(graph), dict[str, int](), set[str]()
    for label, statements in reads.items():
        for statement, names in statements:
            for name in names:
                home = homes.get(name)
                if home is None or home != label and spans[label].start not in spans[home]:
                    found.add(name)
            if type(statement) is ir.Assign:
                if statement.target.name in homes:
                    found.add(statement.target.name)
                homes[statement.target.name] = label
    return found


def _reached(starts: Iterable[str], edges: dict[str, list[str]]) -> set[str]:
    found, pending = set[str](), list(starts)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += edges.get(name, ())
    return found


class Lifetimes:
    """An *owner* is a variable that holds counted references, from its assignment until its last use.

    `counted` has the variables whose types can hold any. `is_new` tells whether a value may have one that its
    operands do not. Sets of owners are kept as the bits of an integer.
    """

    def __init__(self, reads: Reads, graph: Any, counted: set[str], is_new: Callable[[Any], bool]) -> None:
        self.owners: list[str] = []
        self._bits: dict[str, int] = {}  # by variable, the owners that its use keeps alive
        self._entering: dict[int, int] = defaultdict(int)
        self._dying: dict[Any, int] = {}
        self._replacing = set[Any]()
        self._operands = defaultdict[str, list[str]](list)  # by variable, those from which it may get a reference
        self._find_owners(reads, counted, is_new)
        self._own = {name: self._bits[name] for name in self.owners}
        if self.owners:
            self._find_deaths(reads, graph)

    def owns(self, name: str) -> bool:
        return name in self._own

    def handed_to(self, names: Iterable[str]) -> set[str]:
        """The variables whose references may end up in these."""
        return _reached(names, self._operands)

    def dead_at(self, label: int) -> list[str]:
        """The owners that are alive on some way into a block, and not in it."""
        return list(self._names(self._entering[label]))

    def dead_after(self, statement: Any) -> list[str]:
        return list(self._names(self._dying.get(statement, 0)))

    def is_replaced(self, statement: Any) -> bool:
        """Whether the owner that a statement assigns is alive before it."""
        return statement in self._replacing

    def _names(self, bits: int) -> Iterator[str]:
        while bits:
            position = bits.bit_length() - 1
            bits ^= 1 << position
            yield self.owners[position]

    def _find_owners(self, reads: Reads, counted: set[str], is_new: Callable[[Any], bool]) -> None:
        """What Python's stack holds across a conditional expression is only another name, unless it is then kept."""
        new, kept = list[str](), list[str]()
        users, sources = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for statements in reads.values():
            for statement, names in statements:
                if type(statement) is ir.Assign and (target := statement.target.name) in counted:
                    for name in counted.intersection(names):
                        users[name].append(target)
                        self._operands[target].append(name)
                    if type(statement.value) is ir.Var:
                        sources[target] += names
                    elif is_new(statement.value):
                        new.append(target)
                    if type(statement.value) is not ir.Var or not target.startswith("$phi"):
                        kept.append(target)
        holders = _reached(new, users)
        self.owners = sorted(holders & _reached(kept, sources))
        self._bits = {name: 1 << position for position, name in enumerate(self.owners)}
        aliases = {name: sources[name] for name in holders.difference(self.owners)}
        for name in aliases:
            self._bits[name] = sum(self._bits.get(each, 0) for each in _reached([name], aliases) - aliases.keys())

    def _effects(self, statement: Any, names: list[str]) -> tuple[int, int]:
        """The owners that a statement uses, and the one that it assigns."""
        used = 0
        for name in names:
            used |= self._bits.get(name, 0)
        return used, self._own.get(statement.target.name, 0) if type(statement) is ir.Assign else 0

    def _find_deaths(self, reads: Reads, graph: Any) -> None:
        effects = {}
        for label, statements in reversed(reads.items()):
            every = [(statement, *self._effects(statement, names)) for statement, names in reversed(statements)]
            effects[label] = [each for each in every if each[1] or each[2]]
            self._replacing.update(statement for statement, used, assigned in every if used & assigned)
        successors = {label: [each for each, _ in graph.successors(label)] for label in reads}
        before, after = dict.fromkeys(reads, 0), dict.fromkeys(reads, 0)
        changed = True
        while changed:
            changed = False
            for label, steps in effects.items():
                for successor in successors[label]:
                    after[label] |= before[successor]
                live = after[label]
                for statement, used, assigned in steps:
                    self._dying[statement] = (used | assigned) & ~live
                    live = live & ~assigned | used
                changed |= live != before[label]
                before[label] = live
        for label in reads:
            for successor in successors[label]:
                self._entering[successor] |= after[label] & ~before[successor]

"""What the text of a function tells: its statements, its lines, and which variables outlive each loop."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import libcst as cst

Statement = cst.BaseSmallStatement | cst.BaseCompoundStatement
SCOPES = cst.FunctionDef, cst.Lambda, cst.GeneratorExp, cst.ListComp, cst.SetComp, cst.DictComp
BINDERS = {cst.Parameters, cst.AssignTarget, cst.AugAssign, cst.AnnAssign, cst.For, cst.NamedExpr, cst.Del}
BINDERS |= {cst.FunctionDef, cst.AsName, cst.MatchAs, cst.MatchStar, cst.ImportAlias}
TRIVIA = "whitespace", "lpar", "rpar", "comma", "semicolon", "leading_lines", "trailing", "header", "footer", "operator"


@dataclass(eq=False)
class Source:
    """The file that a parsed function is in. `owner` is the class whose private names it mangles."""

    file: str
    lines: Sequence[str]
    find_numbers: Callable[[], dict[cst.CSTNode, int]]
    owner: str
    _functions: dict[cst.CSTNode, "Syntax"] = field(default_factory=dict)

    @functools.cached_property
    def numbers(self) -> dict[cst.CSTNode, int]:
        """Each node's line. Those of the library's functions are never asked for."""
        return self.find_numbers()

    def syntax(self, node: cst.FunctionDef | cst.Lambda) -> "Syntax":
        if node not in self._functions:
            self._functions[node] = Syntax(node, self)
        return self._functions[node]


@functools.cache
def _fields(kind: type) -> list[str]:
    """The fields that can hold code. An attribute's name and an argument's keyword are not variables."""
    names = (each.name for each in dataclasses.fields(kind))
    return [name for name in names if not name.startswith(TRIVIA) and name not in ("attr", "keyword")]


def descendants(node: cst.CSTNode, stop: tuple[type, ...] = ()) -> Iterator[cst.CSTNode]:
    """A node and all below it, but not below a node of a `stop` type. Much faster than a LibCST visitor."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        # `isinstance` is slow on LibCST's classes, which are abstract base classes.
        for name in () if type(node) in stop else _fields(type(node)):
            child = getattr(node, name)
            if isinstance(child, (tuple, list)):
                pending += child
            elif cst.CSTNode in type(child).__mro__:
                pending.append(child)


@functools.lru_cache(maxsize=4096)
def statements(suite: cst.BaseSuite | cst.Else | cst.If | None) -> Sequence[Statement]:
    if suite is None or isinstance(suite, cst.If):
        return [suite] if suite else []
    found: list[Statement] = []
    for line in (suite.body if isinstance(suite, cst.Else) else suite).body:
        found += line.body if isinstance(line, cst.SimpleStatementLine) else [line]  # type: ignore[list-item]
    return found


@functools.lru_cache(maxsize=1024)
def has_lambda(node: cst.CSTNode) -> bool:
    return any(type(each) is cst.Lambda for each in descendants(node))


def blocks_of(node: Statement) -> list[Sequence[Statement]]:
    """The blocks of a branch, a loop or a `match`."""
    if isinstance(node, cst.Match):
        return [statements(case.body) for case in node.cases]
    assert isinstance(node, (cst.If, cst.For, cst.While))
    return [statements(node.body), statements(node.orelse)]


def always_leaves(block: Sequence[Statement]) -> bool:
    """Whether control never reaches the end of these statements."""
    last = block[-1] if block else None
    if type(last) is cst.If:
        return always_leaves(statements(last.body)) and always_leaves(statements(last.orelse))
    return type(last) in (cst.Return, cst.Break, cst.Continue)


def _bound_by(node: cst.CSTNode) -> list[str]:
    """The names that a node makes local to its function."""
    if type(node) not in BINDERS:  # quicker than the patterns
        return []
    match node:
        case cst.Parameters():
            every = *node.posonly_params, *node.params, node.star_arg, *node.kwonly_params, node.star_kwarg
            return [each.name.value for each in every if isinstance(each, cst.Param)]
        case cst.AssignTarget() | cst.AugAssign() | cst.AnnAssign() | cst.For() | cst.NamedExpr() | cst.Del():
            return _names_in(node.target)
        case cst.FunctionDef() | cst.AsName() | cst.MatchAs() | cst.MatchStar():
            return _names_in(node.name)
        case cst.ImportAlias(asname=None):
            return [node.evaluated_name.partition(".")[0]]
    return []


def _names_in(target: cst.CSTNode | None) -> list[str]:
    if isinstance(target, (cst.Tuple, cst.List)):
        return [name for each in target.elements for name in _names_in(each.value)]
    return [target.value] if isinstance(target, cst.Name) else []


class Changes(NamedTuple):
    """What a loop's text may do: assign variables, update them as with `+=`, and leave early."""

    assigned: frozenset[str] = frozenset()
    updated: frozenset[str] = frozenset()
    leaves: bool = False


@functools.lru_cache(maxsize=1024)
def changes_of(loop: cst.For | cst.While) -> Changes:
    nodes = list(descendants(loop.body, SCOPES))
    assigned = (name for each in nodes if type(each) is cst.AssignTarget for name in _bound_by(each))
    updated = (name for each in nodes if type(each) is cst.AugAssign for name in _bound_by(each))
    breaks = any(type(each) is cst.Break for each in descendants(loop.body, (*SCOPES, cst.For, cst.While)))
    return Changes(frozenset(assigned), frozenset(updated), breaks or type(loop) is cst.While)


class Syntax:
    def __init__(self, node: cst.FunctionDef | cst.Lambda, source: Source) -> None:
        self.node, self.source = node, source
        self.name = node.name.value if isinstance(node, cst.FunctionDef) else "<lambda>"
        own = list(descendants(node.body, SCOPES))
        self.is_generator = any(type(each) is cst.Yield for each in own)
        self.nonlocals = {item.name.value for each in own if type(each) is cst.Nonlocal for item in each.names}
        self.globals = {item.name.value for each in own if type(each) is cst.Global for item in each.names}
        bound = {name for each in (node.params, *own) for name in _bound_by(each)}
        # Names that hide those of the scopes around it, even before they are bound.
        self.assigned = bound - self.nonlocals - self.globals
        self._reads: dict[cst.CSTNode, frozenset[str]] = {}
        self._exposures: dict[cst.CSTNode, frozenset[str]] = {}
        late = [each for each in descendants(node.body) if type(each) in SCOPES[:3]]
        last = [each for each in own if type(each) is cst.Finally]
        # The variables that a nested function, a generator or a `finally` block may read at any time.
        self.shared = frozenset[str]().union(*map(self.reads, [*late, *last]))
        self.has_closures = bool(late)
        self.live: dict[cst.CSTNode, frozenset[str]] = {}  # for each loop, what its head or what follows may read
        if isinstance(node, cst.FunctionDef):
            self._liveness(statements(node.body), frozenset(), frozenset())

    def reads(self, node: cst.CSTNode) -> frozenset[str]:
        if node not in self._reads:
            self._reads[node] = frozenset(each.value for each in descendants(node) if type(each) is cst.Name)
        return self._reads[node]

    def _liveness(self, block: Sequence[Statement], live: frozenset[str], around: frozenset[str]) -> frozenset[str]:
        """`around` is what is live where `break` and `continue` lead."""
        for node in reversed(block):
            if isinstance(node, cst.If):
                arms = (self._liveness(statements(arm), live, around) for arm in (node.body, node.orelse))
                live = self.reads(node.test).union(*arms)
            elif isinstance(node, (cst.For, cst.While)):
                head = live | self._liveness(statements(node.orelse), live, around)
                head |= self._exposed(node)
                self._liveness(statements(node.body), head, head)
                self.live[node] = head | self.shared
                live = head | self.reads(node.iter) if isinstance(node, cst.For) else head
            elif isinstance(node, cst.Assign):
                for target in reversed(node.targets):
                    live = self._before(target.target, live)
                live |= self.reads(node.value)
            elif isinstance(node, (cst.Break, cst.Continue)):
                live = around
            elif isinstance(node, cst.With):
                live = self._interrupted(node.body, live, around, live) | self.reads(node)
            elif isinstance(node, cst.Try):
                live = self._liveness(statements(node.finalbody.body if node.finalbody else None), live, around)
                handlers = (self._liveness(statements(each.body), live, around) for each in node.handlers)
                handled = self.reads(node).union(*handlers)
                rest = self._liveness(statements(node.orelse), live, around)
                live = self._interrupted(node.body, rest, around, handled)
            elif isinstance(node, cst.Match):
                live = live.union(self.reads(node), *(self._liveness(each, live, around) for each in blocks_of(node)))
            else:
                live |= self.reads(node)
        return live

    def _exposed(self, loop: cst.For | cst.While) -> frozenset[str]:
        """What an iteration may read before assigning it. Kept, or a nest of loops would take exponential time."""
        if loop not in self._exposures:
            inside = self._liveness(statements(loop.body), frozenset(), frozenset())
            self._exposures[loop] = (
                self._before(loop.target, inside) if isinstance(loop, cst.For) else inside | self.reads(loop.test)
            )
        return self._exposures[loop]

    def _interrupted(
        self, suite: cst.BaseSuite, live: frozenset[str], around: frozenset[str], handled: frozenset[str]
    ) -> frozenset[str]:
        """An exception may leave this block at any point, for a place where `handled` is live."""
        live = self._liveness(statements(suite), live, around)
        for each in descendants(suite, SCOPES):
            if each in self.live:
                self.live[each] |= handled
        return live | handled

    def _before(self, target: cst.BaseExpression, live: frozenset[str]) -> frozenset[str]:
        if isinstance(target, cst.Name):
            return live - {target.value}
        if isinstance(target, (cst.Tuple, cst.List)):
            for element in reversed(target.elements):
                live = self._before(element.value, live)
            return live
        return live | self.reads(target)

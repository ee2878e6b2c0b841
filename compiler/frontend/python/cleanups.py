"""`finally` and `__exit__` for an exception that leaves compiled code, which cannot catch it.

A clean-up that has effects outside is also left with the interpreter while its block runs, with the values that it
reads. If the block may change those, an exception becomes a refusal, which says that the clean-up was not run.
"""

import ast
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import libcst as cst

from adjoin.compiler.analysis.check_order import is_own
from adjoin.compiler.base.code import Code, template
from adjoin.compiler.base.errors import Unsupported, describe
from adjoin.compiler.frontend.parsing.syntax import descendants
from adjoin.compiler.frontend.python import captured_state, early_writes, expressions, text
from adjoin.compiler.frontend.state.heap_objects import Retrace
from adjoin.compiler.frontend.state.tracer import Caught, Diverges, State, Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    UNUSED,
    Array,
    Cell,
    Frame,
    Key,
    Maybe,
    Number,
    Object,
    Vector,
    is_static,
    parts,
    same,
)
from adjoin.compiler.ir.contents import surely_apart
from adjoin.compiler.ir.nodes import Call, Callee, Foreign, Op, Store, Value

# Code for a context manager whose `__exit__` cleans up, and the value for each placeholder in it.
Deferred = tuple[Code, Sequence[Any]]
LOST = "an exception left this block, and its clean-up was not run, since that reads what the block changes"
CURE = "Clean up outside the differentiated function, or with variables that the block does not change."


def of_finally(t: Tracer, node: cst.Try) -> Deferred:
    assert t.frame.syntax is not None
    (statement,) = ast.parse(cst.Module([node]).code).body
    assert isinstance(statement, ast.Try)
    last, statement.finalbody = ast.Module(statement.finalbody, []), []
    names = {each.id for each in ast.walk(last) if isinstance(each, ast.Name)}
    attributes = {each.attr for each in ast.walk(last) if isinstance(each, ast.Attribute)}
    changed = {x.id for x in ast.walk(statement) if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Load)}
    for each in descendants(t.frame.syntax.node):
        changed.update(item.name.value for item in (each.names if isinstance(each, cst.Nonlocal) else ()))
    declared = sorted(names & t.frame.syntax.globals)
    is_private = any(expressions.identifier(t, cst.Name(name)) != name for name in names | attributes)
    if is_private or "super" in names or (names & changed).difference(declared):
        raise Unsupported(LOST)
    own = [name for name in sorted(names) if _is_variable(t, name)]
    function = ast.parse(f"def clean_up({', '.join(own)}): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body = [ast.Global(declared), *last.body] if declared else last.body
    values = tuple(expressions.lookup(t, name) for name in own)
    return template("interpreted.Finally({}, {}.__globals__, {})"), [ast.unparse(function), t.frame.actual, values]


def _is_variable(t: Tracer, name: str) -> bool:
    """Whether it is not a global, and has a value here."""
    frame: Frame | None = t.frame
    while frame is not None:
        value = t.peek(frame, name)
        if value is UNUSED or isinstance(value, Maybe) and value.absent is UNBOUND:
            raise Unsupported(LOST)
        if value is not UNBOUND:
            return True
        frame = frame.parent
    return name in t.frame.actual.__code__.co_freevars


class CleanUp:
    """Of one block. The first trace only finds out whether it has effects, and whether what it reads is changed."""

    def __init__(self, t: Tracer, defer: Callable[[], Deferred] | None, run: Callable[[Caught | None], object]) -> None:
        self.t, self.site, self.defer, self.run = t, t.site, defer, run
        self.matters = (
            defer is not None and t.settings.observed is not None and t.cuda.thread is None and not t.frame.library
        )
        self.matters &= not t.derivative.has_custom_rule
        self.is_deferred = self.matters and self.site in t.heap.clean_ups
        self.values: Sequence[Any] = ()

    def enter(self) -> None:
        t = self.t
        if self.is_deferred:
            spelling = text.Spelling(t)
            spelling.copies = spelling.outlives = True
            code = self._manager(spelling)
            self._call("defer", template("interpreted.defer({})").fill([code]), spelling)
        self.before, self.block, self.start = dict(t.state), t.b.block, len(t.b.block.ops)

    def _manager(self, spelling: text.Spelling) -> Code | str:
        if self.defer and self.t.heap.clean_ups[self.site]:
            try:
                code, self.values = self.defer()
                return spelling.fill(code, self.values)
            except Unsupported:
                self._plan(False)
        return f"interpreted.Lost({describe(self.site, LOST, CURE)!r})"

    def _call(self, name: str, line: Code | str, spelling: text.Spelling) -> None:
        self.t.inputs.interface.dynamic = True
        callee = Callee(name, spelling.params, [line], effects=True, foreign=Foreign("", ""))
        self.t.b.add(Call(callee), spelling.args)

    def _plan(self, can_run: bool) -> None:
        self.t.heap.clean_ups[self.site] = can_run
        raise Retrace

    def leave(self, caught: Caught | None) -> None:
        t = self.t
        self._check_values()
        if self.is_deferred:
            self._call("dismiss", "interpreted.dismiss()", text.Spelling(t))
        point = early_writes.Point(t)
        try:
            self.run(caught)
        finally:
            self._notice(point)

    def never_leaves(self) -> None:
        """The block always raises, so the clean-up is traced only to see what it does."""
        t = self.t
        self._check_values()
        if self.matters and not self.is_deferred:
            t.state = dict(self.before)
            with t.b.inside():
                point = early_writes.Point(t)
                try:
                    with contextlib.suppress(Caught, Unsupported):
                        self.run(None)
                except Diverges:  # its exception replaces the block's
                    self._plan(True)
                self._notice(point)

    def _notice(self, point: "early_writes.Point") -> None:
        """What the clean-up has done since this point."""
        if not self.matters:
            return
        t = self.t
        changes = point.changes() if t.inputs.in_place is None else {}
        for owner in changes:
            if _can_be_interpreted(t, owner):
                captured_state.leave_to_the_interpreter(t, owner)
        if (changes or any(point.written())) and t.heap.clean_ups.get(self.site) is not False:
            self._plan(False)  # the interpreter would change the original, where compiled code has a copy
        ops = (each for op in point.block.ops[point.start :] for each in op.walk())
        if not self.is_deferred and any(map(_must_run, ops)):
            self._plan(True)

    def _check_values(self) -> None:
        t, ops = self.t, self.block.ops[self.start :]
        written = [each.array for op in ops for each in op.walk() if isinstance(each, Store)] if self.values else []
        for part in _reached(t, tuple(self.values), self.before, set()):
            if isinstance(part, Object):
                old, new = self.before.get(part, {}), t.state.get(part, {})
                changes = any(not same(old.get(key), new.get(key)) for key in {*old, *new} - {Key.KEPT, Key.FROZEN})
            else:
                changes = not all(surely_apart(part, array) for array in written)
            if changes:
                self._plan(False)


def _must_run(op: Op) -> bool:
    """Whether it has an effect, or raises an exception of the user's, which would replace the one under way."""
    return is_own(op) or isinstance(op, Call) and (op.callee.lasts or op.callee.name == "raise")


def _can_be_interpreted(t: Tracer, owner: Object) -> bool:
    """Whether it has been given nothing that may have a derivative, and no call may have been made without it."""
    values = captured_state.changed(t, owner, {}).values()
    if not all(is_static(value) or isinstance(value, Number) and not value.ir.type.inexact for value in values):
        return False
    ops = (each for block in t.b.block.outward() for op in block.ops for each in op.walk())
    return not any(isinstance(op, Call) and op.callee.foreign and op.callee.foreign.why for op in ops)


def _reached(t: Tracer, value: Any, state: State, seen: set[Object]) -> Iterator[Object | Value]:
    """The objects and the arrays in a value."""
    inner: Sequence[Any] = ()
    if isinstance(value, Array):
        yield value.ir
    elif isinstance(value, Vector):
        yield from value.columns
    elif isinstance(value, Cell):
        inner = value.columns
    elif isinstance(value, Maybe):
        inner = [value.value]
    elif isinstance(value, Object) and value not in seen:
        seen.add(value)
        yield value
        inner = list(state.get(value, {}).values())
    elif (found := parts(value)) is not None:
        inner = found[1]
    for each in inner:
        yield from _reached(t, each, state, seen)

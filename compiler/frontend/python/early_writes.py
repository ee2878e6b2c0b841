"""Keeps the interpreter told of changes to captured objects, for the case that an exception ends the run.

It is told after each statement. In a loop that would be slow, so there it is told only before a `raise`, and any other
exception becomes a refusal.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from adjoin.compiler.analysis.alias import written_arrays
from adjoin.compiler.base.code import Code, template
from adjoin.compiler.base.errors import Unsupported, describe
from adjoin.compiler.frontend.python import captured_state, text
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Key, Object
from adjoin.compiler.ir.contents import origin
from adjoin.compiler.ir.nodes import Call, Callee, Foreign, Op
from adjoin.compiler.signature.interface import Leaf

LOST = "an exception ended the call, and what this statement had changed in a captured object is lost"
CURE = "Change the object outside the loop, or keep its numbers in an array."
Changes = dict[Object, dict[Hashable, Any]]


class Point:
    """Tells what has been changed since this point of the trace."""

    def __init__(self, t: Tracer) -> None:
        self.t, self.site, self.block, self.start = t, t.site, t.b.block, len(t.b.block.ops)
        self.before = dict(t.state) if t.inputs.interface.written_objects else {}

    def written(self) -> Iterator[Leaf]:
        """The captured arrays, and the long lists that are arrays here."""
        leaves = self.t.inputs.leaves
        ops = (each for op in self.block.ops[self.start :] for each in op.walk())
        arrays = dict.fromkeys(origin(array) for op in ops for array in written_arrays(op))
        return (leaves[array] for array in arrays if array in leaves and leaves[array].origin.is_lasting)

    def changes(self) -> Changes:
        t, found = self.t, Changes()
        lists = {id(leaf.example) for leaf in self.written() if type(leaf.example) is list}
        if not lists and not t.inputs.interface.written_objects:
            return found
        for owner in (each for each in list(t.inputs.objects) if each.origin and each.origin.is_lasting):
            entries = captured_state.changed(t, owner, self.before)
            if id(owner.actual) in lists:
                entries[Key.ITEMS] = t.peek(owner, Key.ITEMS)
            if entries:
                found[owner] = entries
        return found


def after_statement(t: Tracer, statement: Callable[[], object]) -> None:
    if t.frame.library or t.b.is_in_a_loop or not _can_save(t):
        statement()
        return
    point = Point(t)
    statement()
    _save(t, point.changes())


def around_loop(t: Tracer, loop: Callable[[], object]) -> None:
    if t.b.is_in_a_loop or not _can_save(t):
        loop()
        return
    point = Point(t)
    loop()
    if changes := point.changes():
        in_place = any(type(leaf.example) is list for leaf in point.written())  # which a `raise` cannot tell
        line = f"interpreted.unsaved({describe(point.site, LOST, CURE)!r}, {in_place})"
        warning = _tell(t, line, text.Spelling(t))
        point.block.ops.remove(warning)
        point.block.ops.insert(point.start, warning)
        _save(t, changes)
        if in_place:
            _tell(t, "interpreted.unsaved('', True)", text.Spelling(t))


def before_raising(t: Tracer) -> None:
    if t.b.is_in_a_loop and _can_save(t):
        point = Point(t)
        point.before = {}
        _save(t, point.changes())


def _can_save(t: Tracer) -> bool:
    is_plain = t.settings.observed is not None and t.cuda.thread is None and t.inputs.in_place is None
    return is_plain and not (t.derivative.has_custom_rule or t.derivative.nesting)


def _save(t: Tracer, changes: Changes) -> None:
    if not changes:
        return
    spelling, owners, found = text.Spelling(t), list[Any](), list[captured_state.Change]()
    spelling.copies = spelling.outlives = True
    line: Code | str
    try:
        for owner, entries in changes.items():
            for key, value in entries.items():
                owners.append(t.inputs.handle_of(owner))
                found.append(_change(t, owner, key, value))
        line = spelling.fill(template("interpreted.save({}, {})"), [tuple(owners), tuple(found)])
    except Unsupported:
        spelling, line = text.Spelling(t), f"interpreted.unsaved({describe(t.site, LOST, CURE)!r}, True)"
    _tell(t, line, spelling)


def _change(t: Tracer, owner: Object, key: Hashable, value: Any) -> "captured_state.Change":
    if key is Key.ITEMS:
        return slice(None), True, t.new_list(value)
    return captured_state.changes_of(t, owner, key, value)[0]


def _tell(t: Tracer, line: Code | str, spelling: "text.Spelling") -> Op:
    t.inputs.interface.dynamic = True
    callee = Callee("save", spelling.params, [line], effects=True, foreign=Foreign("", ""))
    return t.b.add(Call(callee), spelling.args)

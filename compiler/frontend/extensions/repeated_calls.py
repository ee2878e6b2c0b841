"""Traces a large function once for all the calls of it that a loop makes, as RK4 does of a right-hand side.

From its second call in a block, the function is traced on stand-ins for its numbers and arrays, like those that a loop
carries, and with nothing known of its surroundings. Each call whose arguments have the same structure then gets a copy
of that IR. Whatever cannot be described so is traced call by call.
"""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from adjoin.compiler.base.errors import Site, Unsupported, callers, chained
from adjoin.compiler.frontend.parsing.syntax import Source, Syntax
from adjoin.compiler.frontend.state import integers, widening
from adjoin.compiler.frontend.state.contexts import NumbaContext
from adjoin.compiler.frontend.state.heap_objects import Arrays
from adjoin.compiler.frontend.state.numba_frames import in_numba
from adjoin.compiler.frontend.state.tracer import Diverges, State, Tracer
from adjoin.compiler.frontend.state.values import (
    NUMBERS,
    Array,
    Dynamic,
    Frame,
    Number,
    Object,
    assemble,
    number,
    parts,
)
from adjoin.compiler.ir.nodes import Block, Const, Copied, Dim, Reshape, Value, View
from adjoin.compiler.ir.rewrite import Relocator
from adjoin.compiler.ir.types import INT
from adjoin.compiler.subroutines.regions import is_movable
from adjoin.runtime.errors import AdjoinError

Variables = dict[str, Any]
Run = Callable[[Variables], Any]
QUICKER = 8  # than tracing an operation is copying one


class _Unfit(Exception):
    """A value, or what a call did, is not of the kinds that a copy can stand for."""


@dataclass
class _Trace:
    """`block` has a parameter for each of the call's holes. `state` has the contents of what it made or changed."""

    block: Block
    site: Site | None
    objects: list[Object]
    result: Any
    state: State


@dataclass
class Repeats:
    """What one tracer remembers. `last` has the block in which each large function was last called."""

    last: dict[Syntax, Block] = field(default_factory=dict)
    traces: dict[Syntax, dict[Hashable, _Trace]] = field(default_factory=dict)
    sources: set[Source] = field(default_factory=set)  # of all the functions that have been called
    unfit: set[Syntax] = field(default_factory=set)

    def call(self, t: Tracer, syntax: Syntax, around: Frame, variables: Variables, run: Run) -> Any:
        is_repeated = self.last.get(syntax) in t.b.block.outward()
        if not (is_repeated or syntax in self.traces) or syntax in self.unfit or not _is_plain(t, around):
            return run(variables)
        try:
            given = _Given(t, around, variables)
        except _Unfit:
            return run(variables)
        known = self.traces.setdefault(syntax, {})
        if given.key not in known and is_repeated:
            before, site = t.state, t.site
            try:
                known[given.key] = _trace_apart(t, given, variables, run)
            except (_Unfit, Unsupported, AdjoinError, Diverges):
                self.unfit.add(syntax)
            finally:
                t.state = before
                t.move_to(site)
        return _copy(t, known[given.key], given) if given.key in known else run(variables)


def _is_plain(t: Tracer, around: Frame) -> bool:
    """Whether nothing but its arguments, and the objects from outside, bears on how a call is traced here."""
    heap, derivative = t.heap, t.derivative
    if around.serial or not t.b.is_in_a_loop or t.exceptions.try_blocks or t.exceptions.handling:
        return False
    if t.settings.allows_unions or heap.groups or heap.numbered or heap.arrays(t) != Arrays():
        return False
    return not (derivative.nesting or derivative.has_custom_rule or t.cuda.thread) and t.numba == NumbaContext()


class _Given:
    """All that a call can reach. `key` is its structure, `holes` has its IR values, and `objects` what can change."""

    def __init__(self, t: Tracer, around: Frame, variables: Variables) -> None:
        self.t = t
        self.holes: dict[Value, int] = {}
        self.sizes: list[Value] = []  # integers that follow from the inputs, and so are computed again
        self.objects: dict[Object, int] = {}
        self.key: tuple[Hashable, ...] = (around.actual, in_numba(t), self._entries(variables))
        changed = [owner for owner, contents in t.state.items() if owner.origin and contents]
        self.key += tuple(map(self._describe, changed))

    def _entries(self, contents: Mapping[Any, Any]) -> Hashable:
        return tuple((key, self._describe(value)) for key, value in contents.items())

    def _describe(self, value: Any) -> Hashable:
        if type(value) in (Number, widening.Widened):
            return *(x for x in vars(value).values() if x is not value.ir), self._number(value.ir)
        if isinstance(value, Array):
            return value.order, self._array(value.ir)
        if isinstance(value, Object) and not isinstance(value, Frame):
            return self._object(value)
        if (found := parts(value)) is not None:
            return found[0], *map(self._describe, found[1])
        if isinstance(value, Dynamic):
            raise _Unfit
        return (type(value), repr(value)) if isinstance(value, (str, *NUMBERS)) else _Identity(value)

    def _number(self, ir: Value) -> Hashable:
        if isinstance(ir, Const) or ir in self.t.inputs.leaves:
            return ir
        if (text := self.t.extents.spelling(ir)) is not None:
            self.sizes.append(ir)
            return text
        bound = integers.bound(self.t, ir) if ir.type is INT else None
        return self.holes.setdefault(ir, len(self.holes)), ir.type, bound

    def _array(self, ir: Value) -> Hashable:
        if isinstance(ir, Const) or ir in self.t.inputs.leaves:
            return ir
        shape = tuple(map(self.t.extents.spelling, ir.shape))
        if None in shape or isinstance(ir.op, (View, Reshape)):
            raise _Unfit
        return self.holes.setdefault(ir, len(self.holes)), ir.type, shape

    def _object(self, thing: Object) -> Hashable:
        if thing in self.objects:
            return self.objects[thing]
        self.objects[thing] = len(self.objects)
        kin = thing.tokens if self.t.kin(thing) else None
        return thing if thing.origin else thing.cls, kin, self._entries(self.t.state.get(thing, {}))


class _Identity:
    """A constant that is equal only to itself."""

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.thing is self.thing


def _mapped(value: Any, of_ir: Callable[[Value], Value], of_object: Callable[[Object], Object]) -> Any:
    if type(value) is Number:
        return number(of_ir(value.ir), value.weak)
    if type(value) is widening.Widened:
        return widening.widened(of_ir(value.ir), value.weak, value.kinds, value.joins)
    if isinstance(value, Array):
        return Array(of_ir(value.ir), value.order)
    if isinstance(value, Object) and not isinstance(value, Frame):
        return of_object(value)
    if (found := parts(value)) is not None:
        new = [_mapped(part, of_ir, of_object) for part in found[1]]
        return value if all(a is b for a, b in zip(new, found[1])) else assemble(found[0], new)
    if isinstance(value, Dynamic):
        raise _Unfit
    return value


def _trace_apart(t: Tracer, given: _Given, variables: Variables, run: Run) -> _Trace:
    with t.b.apart() as block:
        stand_ins = {ir: t.extents.again(ir) for ir in given.sizes}
        for ir in given.holes:
            stand_ins[ir] = param = Value(ir.type, block)
            param.shape = tuple(map(t.extents.again, ir.shape))
            block.params.append(param)
            if ir.type is INT:
                t.bounds[param] = integers.bound(t, ir)

        def with_stand_ins(contents: Mapping[Any, Any]) -> dict[Any, Any]:
            return {key: _mapped(x, lambda ir: stand_ins.get(ir, ir), lambda x: x) for key, x in contents.items()}

        entered = t.state | {thing: with_stand_ins(t.state.get(thing, {})) for thing in given.objects}
        t.state = dict(entered)
        result = run(with_stand_ins(variables))
    trace = _Trace(block, t.site, list(given.objects), result, {})
    _note_outcome(t, trace, entered)
    return trace


def _note_outcome(t: Tracer, trace: _Trace, entered: State) -> None:
    """Fills in the trace's state, and makes sure that it depends on nothing but its parameters and the inputs."""

    def visible(ir: Value) -> Value:
        root = ir.op.args[0] if isinstance(ir.op, Dim) else ir
        if ir.block.depth < trace.block.depth and not isinstance(ir, Const) and root not in t.inputs.leaves:
            raise _Unfit
        return ir

    def keep(thing: Object) -> Object:
        is_changed = t.state.get(thing) is not entered.get(thing)
        if thing not in trace.state and is_changed:
            is_known = thing.origin is not None or thing in trace.objects
            if isinstance(thing, Frame) or t.kin(thing) or not is_known and (thing.copy or thing in entered):
                raise _Unfit
            trace.state[thing] = t.state[thing]
            for entry in t.state[thing].values():
                _mapped(entry, visible, keep)
        return thing

    for op in trace.block.walk():
        if not is_movable(op) and type(op) is not Copied:
            raise _Unfit
        for operand in op.operands():
            visible(operand)
    _mapped(trace.result, visible, keep)
    for thing in list(t.state):
        if thing in entered or thing.origin is not None:
            keep(thing)


def _copy(t: Tracer, trace: _Trace, given: _Given) -> Any:
    b, site, depth = t.b, t.site, len(callers(trace.site))
    copier = Relocator(b, lambda old: chained(callers(old)[depth:], site))
    copier.keeps_marks = True
    steps = b.steps
    copier.enter(trace.block, list(given.holes))
    b.steps = steps + (b.steps - steps) // QUICKER
    t.move_to(site)
    objects = dict(zip(trace.objects, given.objects))

    def of_ir(old: Value) -> Value:
        new = copier[old]
        if old in t.bounds and not isinstance(new, Const):
            t.bounds[new] = min(t.bounds[old], integers.bound(t, new))
        return new

    def of_object(old: Object) -> Object:
        if old not in objects and old.origin is None:
            objects[old] = t.register(dataclasses.replace(old, tokens=frozenset(), name=""), {})
        return objects.get(old, old)

    for old, contents in trace.state.items():
        t.state[of_object(old)] = {key: _mapped(entry, of_ir, of_object) for key, entry in contents.items()}
    return _mapped(trace.result, of_ir, of_object)

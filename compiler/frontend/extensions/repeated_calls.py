"""Traces a large function once for all its calls in a loop: RK4's four, and those of each new trace of the loop.

The function is traced apart, on stand-ins for its numbers and arrays like those that a loop carries, and with nothing
known of its surroundings. Each call whose arguments have the same structure gets a copy of that IR. Whatever cannot be
described so is traced call by call.
"""

import dataclasses
import types
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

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
    is_weak,
    number,
    parts,
)
from adjoin.compiler.ir.nodes import Block, Const, Copied, Dim, Reshape, Value, View, constant
from adjoin.compiler.ir.rewrite import Relocator
from adjoin.compiler.ir.types import FLOAT, INT
from adjoin.compiler.subroutines.choice import SIZES
from adjoin.compiler.subroutines.regions import is_movable
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.structures import is_trusted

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
    weak: list[bool]  # of the real numbers that it was given
    result: Any
    state: State
    is_indifferent: bool = True  # whether it would be the same with NumPy's numbers in place of Python's

    def serves(self, given: "_Given") -> bool:
        is_stronger = all(own or not other for own, other in zip(self.weak, given.weak))
        return self.weak == given.weak or self.is_indifferent and is_stronger


@dataclass
class Repeats:
    """What one tracer remembers. `last` has the block in which each large function was last called."""

    last: dict[Syntax, Block] = field(default_factory=dict)
    traces: dict[Syntax, dict[Hashable, _Trace]] = field(default_factory=dict)
    sources: set[Source] = field(default_factory=set)  # of all the functions that have been called
    unfit: set[Syntax] = field(default_factory=set)
    is_apart: bool = False  # whether the current call is inside one that is traced apart

    def call(self, t: Tracer, syntax: Syntax, around: Frame, variables: Variables, run: Run) -> Any:
        if syntax in self.unfit or not _is_plain(t, around):
            return run(variables)
        is_repeated = syntax in self.last and self.last[syntax] in t.b.block.outward()
        is_wanted = is_repeated or not self.is_apart and _reaches_much(around.actual)
        if not is_wanted and syntax not in self.traces:
            return run(variables)
        try:
            given = _Given(t, around, variables)
        except _Unfit:
            return run(variables)
        known = self.traces.setdefault(syntax, {})
        trace = known.get(given.key)
        if trace is None or not trace.serves(given):
            if not is_wanted or (trace := self._trace(t, syntax, given, run)) is None:
                return run(variables)
            known[_Given(t, around, variables).key] = trace  # it may have found extents to be equal
        return _copy(t, trace, given)

    def _trace(self, t: Tracer, syntax: Syntax, given: "_Given", run: Run) -> _Trace | None:
        before = t.state, t.site, self.is_apart
        self.is_apart = True
        try:
            return _trace_apart(t, given, run)
        except (_Unfit, Unsupported, AdjoinError, Diverges):
            self.unfit.add(syntax)
            return None
        finally:
            t.state, site, self.is_apart = before
            t.move_to(site)


def _reaches_much(function: types.FunctionType) -> bool:
    """Whether it and the user's functions that it names are long, as far as their bytecode tells."""
    reached, size = [function], 0
    for each in reached:
        if (size := size + len(each.__code__.co_code)) >= SIZES.bytecode:
            return True
        named = (each.__globals__.get(name) for name in each.__code__.co_names)
        reached += [x for x in named if isinstance(x, types.FunctionType) and not is_trusted(x) and x not in reached]
    return False


def _is_plain(t: Tracer, around: Frame) -> bool:
    """Whether nothing but its arguments, and the objects from outside, bears on how a call is traced here."""
    heap, derivative = t.heap, t.derivative
    if around.serial or not t.b.is_in_a_loop or t.exceptions.try_blocks or t.exceptions.handling:
        return False
    if t.settings.allows_unions or heap.groups or heap.numbered or heap.arrays(t) != Arrays():
        return False
    return not (derivative.nesting or derivative.has_custom_rule or t.cuda.thread) and t.numba == NumbaContext()


class _Given:
    """All that a call can reach. `key` is its structure, `holes` has its IR values, and `objects` what can change.

    A real constant is a hole too, since a loop's first trace sees the initial values of what it carries.
    """

    def __init__(self, t: Tracer, around: Frame, variables: Variables) -> None:
        self.t = t
        self.holes: dict[Value, int] = {}
        self.sizes: list[Value] = []  # integers that follow from the inputs, and so are computed again
        self.objects: dict[Object, int] = {}
        self.weak: list[bool] = []
        self.constants: dict[Value, Value] = {}  # by the hole that stands for each
        self.state: State = {}  # of the objects, with those holes
        self.variables = self._with_holes(variables)
        self.key: tuple[Hashable, ...] = (around.actual, in_numba(t), self._entries(self.variables))
        changed = [owner for owner, contents in t.state.items() if owner.origin and contents]
        self.key += tuple(map(self._describe, changed))

    def _with_holes(self, contents: Mapping[Any, Any]) -> dict[Any, Any]:
        found = dict(contents)
        for key, value in contents.items():
            if type(value) in (float, np.float64):
                found[key] = Number(Value(FLOAT, self.t.b.block), is_weak(value))
                self.constants[found[key].ir] = constant(value, FLOAT)
        return found

    def _entries(self, contents: Mapping[Any, Any]) -> Hashable:
        return tuple((key, self._describe(value)) for key, value in contents.items())

    def _describe(self, value: Any) -> Hashable:
        if type(value) is Number and value.ir.type is FLOAT:
            self.weak.append(value.weak)
            return self._number(value.ir)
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
        kind: type = type(value)
        return (kind, repr(value)) if isinstance(value, (str, *NUMBERS)) else _Identity(value)

    def _number(self, ir: Value) -> Hashable:
        if isinstance(ir, Const) or ir in self.t.inputs.leaves and not ir.type.inexact:
            return ir
        if (text := self.t.extents.spelling(ir)) is not None:
            self.sizes.append(ir)
            return text
        bound = integers.bound(self.t, ir) if ir.type is INT else None
        return self.holes.setdefault(ir, len(self.holes)), ir.type, bound

    def _array(self, ir: Value) -> Hashable:
        leaf = self.t.inputs.leaves.get(ir)
        # The tracer has to know which array it is if writes to it last, or if its bytes are in another order.
        if isinstance(ir, Const) or leaf and (leaf.origin.is_lasting or not np.asarray(leaf.example).dtype.isnative):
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
        self.state[thing] = self._with_holes(self.t.state.get(thing, {}))
        return thing if thing.origin else thing.cls, kin, self._entries(self.state[thing])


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


def _trace_apart(t: Tracer, given: _Given, run: Run) -> _Trace:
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

        entered = t.state | {thing: with_stand_ins(contents) for thing, contents in given.state.items()}
        t.state = dict(entered)
        result = run(with_stand_ins(given.variables))
    trace = _Trace(block, t.site, list(given.objects), given.weak, result, {})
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
                trace.is_indifferent &= _is_strong(entry)
        return thing

    for op in trace.block.walk():
        if not is_movable(op) and type(op) is not Copied:
            raise _Unfit
        for operand in op.operands():
            trace.is_indifferent &= visible(operand).type.dtype.char not in "fF"
    trace.is_indifferent &= _is_strong(trace.result) and not t.inputs.interface.sees_types
    _mapped(trace.result, visible, keep)
    for thing in list(t.state):
        if thing in entered or thing.origin is not None:
            keep(thing)


def _is_strong(value: Any) -> bool:
    """Whether it has no number of Python's that might have come from a real one, and so could be NumPy's."""
    if isinstance(value, Number):
        return not value.weak or value.ir.type is INT
    return (found := parts(value)) is None or all(map(_is_strong, found[1]))


def _copy(t: Tracer, trace: _Trace, given: _Given) -> Any:
    b, site, depth = t.b, t.site, len(callers(trace.site))
    copier = Relocator(b, lambda old: chained(callers(old)[depth:], site))
    copier.keeps_marks = True
    steps = b.steps
    copier.enter(trace.block, [given.constants.get(hole, hole) for hole in given.holes])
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

"""Recursive calls. One that constants bring to an end is inlined; any other makes the function a Recursion.

What the function changes outside itself is handed in and back as further arguments and results.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from adjoin.compiler.base import limits
from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.parsing.syntax import Syntax
from adjoin.compiler.frontend.state.contexts import Activation
from adjoin.compiler.frontend.state.merge import Merger, Slot
from adjoin.compiler.frontend.state.templates import EMPTY, Among, Clash, Copy, Empty, Hole, Template, holes
from adjoin.compiler.frontend.state.tracer import Diverges, State, Tracer
from adjoin.compiler.frontend.state.values import UNUSED, Frame, same
from adjoin.compiler.frontend.state.variable_names import name_entry
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.nodes import ZERO, Block, Label, Op, Recur, Recursion, Value, constant
from adjoin.compiler.ir.types import INT

MOST_INLINED, DEEPEST, MOST_TRACES = 3, 40, 24
DEEPEST_AT_RUN_TIME = 5000  # whatever Python allows: compiled frames must fit the thread's own stack
Variables = dict[str, Any]


class _Recurs(Exception):
    """The call that `activation` stands for has to be traced as a Recursion."""

    def __init__(self, activation: Activation) -> None:
        self.activation = activation


def activate(t: Tracer, syntax: Syntax, around: Frame, variables: Variables, run: Callable[[Variables], Any]) -> Any:
    earlier = [
        each
        for each in t.activations
        if each.syntax is syntax
        and (each.around is around or each.around.actual is around.actual and not around.serial)
    ]
    alike = [each for each in earlier if _fit_together(t, each.variables, variables)]
    for each in alike:
        if each.recur and not each.handlers.issuperset(t.handlers):
            raise Unsupported(f"{syntax.name} calls itself inside `try`", "Test for the condition with `if` instead.")
        if each.recur:
            return each.recur(variables)
    if alike and (alike[-1].block is not t.b.block or len(alike) > MOST_INLINED):
        raise _Recurs(alike[0])
    if len(earlier) > DEEPEST:
        raise Unsupported(f"{syntax.name} calls itself with ever new kinds of arguments")
    if len(t.activations) >= limits.DEEPEST_CALLS:
        raise limits.too_deep(t.site, "calls", limits.DEEPEST_CALLS)
    b = t.b
    own = Activation(syntax, around, variables, b.block, frozenset(t.handlers))
    state, site, mark = dict(t.state), t.site, b.mark()
    t.activations.append(own)
    try:
        return run(variables)
    except _Recurs as signal:
        if signal.activation is not own:
            raise
        b.roll_back(mark)
        t.state, t.site = state, site
        region = _Region(t, Merger(t), Label(syntax.name.strip("<>")), dict.fromkeys(variables, EMPTY))
        own.recur = region.recur
        return region.define(variables, run)
    finally:
        t.activations.pop()


def _fit_together(t: Tracer, first: Variables, second: Variables) -> bool:
    """Whether two calls' arguments differ in nothing but numbers and arrays."""
    merger = Merger(t)
    joined = (
        merger.widen(merger.widen(EMPTY, first[key], t.state), second[key], t.state)
        for key in first
        if not same(first[key], second[key])
    )
    return not any(_is_clash(each) for each in joined)


def _is_clash(template: Template) -> bool:
    return isinstance(template, (Clash, Copy, Among)) or any(map(_is_clash, getattr(template, "parts", ())))


class _Again(Exception):
    """A call or a result did not fit the templates."""


@dataclass
class _Region:
    t: Tracer
    merger: Merger
    label: Label
    params: dict[str, Template]
    result: Template = EMPTY
    changed: dict[Slot, Template] = field(default_factory=dict)
    returns: bool = False
    depth: Value = ZERO
    before: State = field(default_factory=dict)

    def _widen(self, variables: Variables | None, result: Any = UNUSED) -> None:
        t, merger = self.t, self.merger
        old = self.params, self.result, self.changed
        slots = {
            slot: merger.widen(EMPTY, before, self.before) for slot, before, _ in merger.changed(self.before, t.state)
        }
        self.changed = {
            slot: merger.widen(each, t.peek(*slot), t.state) for slot, each in (slots | self.changed).items()
        }
        if variables is not None:
            self.params = {key: merger.widen(each, variables[key], t.state) for key, each in self.params.items()}
        self.result = merger.widen(self.result, result, t.state)
        if old != (self.params, self.result, self.changed):
            raise _Again

    def _flatten(self, templates: dict[str, Template], values: Variables) -> list[Value]:
        own = [ir for key, each in templates.items() for ir in self.merger.flatten(each, values[key], self.t.state)]
        return [*own, *self.merger.flatten_state(self.changed, self.t.state)]

    def _holes(self, *templates: Template) -> list[Hole]:
        return [hole for each in (*templates, *self.changed.values()) for hole in holes(each)]

    def _finish(self, op: Op, args: list[Value], blocks: list[Block]) -> Any:
        t, merger = self.t, self.merger
        results = t.b.add(op, args, [hole.type for hole in self._holes(self.result)], blocks).results
        values = iter([t.b.measure(result) for result in results])
        if not self.returns:
            raise Diverges
        value = merger.build(self.result, values, t.state)
        for (owner, key), template in self.changed.items():
            t.state[owner] = {**t.state.get(owner, {}), key: merger.build(template, values, t.state)}
        return t.known(value, TypeError, "")

    def recur(self, variables: Variables) -> Any:
        self._widen(variables)
        deeper = self.t.b.linear(affine(self.depth) + 1)
        return self._finish(Recur(self.label), [deeper, *self._flatten(self.params, variables)], [])

    def define(self, variables: Variables, run: Callable[[Variables], Any]) -> Any:
        t, b, merger, site = self.t, self.t.b, self.merger, self.t.site
        self.before = dict(t.state)
        self.params = {key: merger.widen(EMPTY, value, t.state) for key, value in variables.items()}
        for _ in range(MOST_TRACES):
            t.state, t.serial, t.site = dict(self.before), merger.serial, site
            args = self._flatten(self.params, variables)
            try:
                with b.inside(repeats=True) as body:
                    body.yields = self._trace(run)
            except _Again:
                continue
            t.state, t.site = dict(self.before), site
            return self._finish(Recursion(self.label), [ZERO, *args], [body])
        raise Unsupported(f"the types of {self.label.name}'s arguments and results do not settle")

    def _trace(self, run: Callable[[Variables], Any]) -> list[Value]:
        t, b, merger = self.t, self.t.b, self.merger
        self.depth = b.param(INT, "depth")
        values = iter([b.param(hole.type) for hole in self._holes(*self.params.values())])
        variables = {key: merger.build(each, values, t.state) for key, each in self.params.items()}
        for (owner, key), template in self.changed.items():
            t.state[owner] = {**t.state.get(owner, {}), key: merger.build(template, values, t.state)}
            name_entry(owner, key, t.state[owner][key], t.state)
        limit = constant(min(t.settings.recursion_limit, DEEPEST_AT_RUN_TIME))
        t.check(RecursionError, "maximum recursion depth exceeded", b.apply("ge", self.depth, limit))
        try:
            result = run(variables)
        except Diverges:
            return merger.flatten(self.result, UNUSED, t.state) + [
                ir for each in self.changed.values() for ir in merger.flatten(each, UNUSED, t.state)
            ]
        first, self.returns = not self.returns, True
        self._widen(None, result)
        if first or isinstance(self.result, Empty):
            raise _Again
        return self._flatten({"": self.result}, {"": result})

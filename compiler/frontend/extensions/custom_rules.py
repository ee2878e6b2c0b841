"""Calls of functions that the user has given rules.

The value is computed with no derivative, and a call that `optimise.markers` later drops ties it to the arguments. The
rules are traced here, to functions that the transforms inline, so they are differentiated like any code. Where only
one of the two is given, the other is its transpose.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.base.errors import Site, Unsupported, refusal
from adjoin.compiler.derive.boxed_stack import box_stack
from adjoin.compiler.frontend.arrays import indexing, view_or_copy
from adjoin.compiler.frontend.extensions import trees
from adjoin.compiler.frontend.python import calls, python_calls
from adjoin.compiler.frontend.state.numba_frames import calling
from adjoin.compiler.frontend.state.tracer import Diverges, Tracer
from adjoin.compiler.frontend.state.values import Array, Object, Opaque, kind_of
from adjoin.compiler.ir.builder import Builder, zeros_like
from adjoin.compiler.ir.contents import origin, surely_apart
from adjoin.compiler.ir.extract import Inliner, extract, stand_in
from adjoin.compiler.ir.nodes import TIE, TRUE, Call, Callee, Copied, Function, Op, Pullback, Value
from adjoin.compiler.passes.order import BEFORE, DEAD
from adjoin.compiler.passes.stages import Stages
from adjoin.compiler.signature.interface import Guard, Origin, Tree, real_part
from adjoin.compiler.signature.user_rules import RULES, Rules
from adjoin.runtime import foreign


def find(t: Tracer, function: Any) -> int | None:
    """The position of a function's rules. Functions of one code share what is compiled, so it notes which this is."""
    actual, found = function.actual if isinstance(function, Object) else function, None
    for position, rules in enumerate(RULES):
        same = rules.function is actual
        place = function.origin if isinstance(function, Object) else t.inputs.origins.get(id(function))
        if place and (same or getattr(rules.function, "__code__", rules) is getattr(actual, "__code__", None)):
            t.inputs.interface.guards.append(
                Guard(Origin(f"({place.path} is __rules__[{position}].function)", "", True), same)
            )
        found = position if same else found
    return found


def call(t: Tracer, position: int, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    rules, b, site = RULES[position], t.b, t.site
    args, inputs = _positional(rules, args, keywords), list[Value]()
    given = trees.flatten(t, args, inputs, strict=False)
    if not all(isinstance(args[k], Array) for k in rules.writes):
        raise Unsupported("an argument that the rule says is written is not an array", "Correct `writes`.")
    copies = [_mapped(b, x, "stop") if x.type.inexact else _mapped(b, x) for x in inputs]
    stopped, originals, first = trees.build(t, given, copies), dict(zip(copies, inputs)), len(b.block.ops)
    inputs = [_mapped(b, x) if x.type.is_array and (rules.writes or not x.type.contiguous) else x for x in inputs]
    key = (site, position)
    failure = t.settings.fallbacks.get(key)
    with t.in_primal():
        run = functools.partial(python_calls.call, failure=failure) if failure else calls.without_rules
        result = python_calls.with_fallback(t, key, lambda: run(t, function, stopped, {}))
    values = list[Value]()
    whole = result
    if rules.writes:
        written = tuple(stopped[k] for k in rules.writes)
        whole = written if result is None else (*written, result)
    tree = trees.flatten(t, whole, values, strict=False)
    t.move_to(site)
    _require_plain(t, tree)
    sources = [_sources(value, originals, b.block.ops[first:]) for value in values]
    tie = _Tie(t.settings.stages, site, kind_of(function), inputs, [k for k, x in enumerate(values) if x.type.inexact])
    # A rule that calls its own function needs the rules again for each order, and twice if it is transposed.
    if t.derivative.rule_depth < t.derivative.order * (1 if rules.vjp and rules.jvp else 2):
        for mode in ("vjp", "jvp") if t.derivative.reverses or not rules.jvp else ("jvp",):
            if getattr(rules, mode) is not None:
                rule = t.inputs.capture(getattr(rules, mode), Origin(f"__rules__[{position}].{mode}", "rule", True))
                tie.trace(t, mode, rule, (given, inputs), (tree, values))
    t.move_to(site)
    outputs = [b.alloc(values[k].shape, values[k].type.dtype) for k in tie.outputs]
    b.add(
        Call(Callee(TIE, jvp=tie.jvp, vjp=tie.vjp), len(outputs)),
        [*inputs, *tie.captured, *(_boxed(b, values[k]) for k in tie.outputs), *outputs],
    )
    for k, array in zip(tie.outputs, outputs):
        values[k] = array if values[k].type.is_array else b.load(array, [])
    for value, arrays in list(zip(values, sources))[len(rules.writes) :]:
        for array in arrays:
            b.add(
                Copied(f"{kind_of(function)} has a rule, and may return an array that is not new"), [value, array, TRUE]
            )
    whole = trees.build(t, tree, values)
    for k, final in zip(rules.writes, whole if rules.writes else ()):
        indexing.assign(t, args[k], final)
    return whole if not rules.writes else None if result is None else whole[-1]


def _require_plain(t: Tracer, tree: Any, whole: bool = True) -> None:
    """A rule is applied to NumPy's numbers and arrays. Other objects may come with them, as a factorisation does."""
    if isinstance(tree, Opaque):
        python_calls.apply(
            t, foreign.require_differentiable, tree, whole, t.site and t.site.short, guess=python_calls.UNUSED
        )
    for child in tree.children.values() if isinstance(tree, Tree) else ():
        _require_plain(t, child, whole=False)


def _sources(result: Value, originals: dict[Value, Value], ops: Sequence[Op]) -> list[Value]:
    """The arrays that a result of the plain function may share memory with. `ops` are that function's."""
    if not result.type.is_array:
        return []
    inner = [each for op in ops for each in op.walk()]
    root = origin(result)
    # The front end itself may have made a copy where the function gives a view, or the interpreter an array it knows.
    doubtful = any(isinstance(op, Copied) and origin(op.args[0]) is root for op in inner)
    arrays = {copy: x for copy, x in originals.items() if x.type.is_array}
    found = [
        x
        for copy, x in arrays.items()
        if doubtful and x.type.dtype == result.type.dtype or not surely_apart(result, copy)
    ]
    is_captured = root not in originals and (root.op is None or root.op not in inner)
    return [*found, root] if is_captured else found


def _positional(rules: Rules, args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
    try:
        bound = inspect.signature(rules.function).bind(*args, **keywords) if keywords else None
    except ValueError:
        bound = None
    except TypeError as error:
        raise Unsupported(f"{kind_of(rules.function)} does not take these arguments: {error}") from None
    if keywords and (bound is None or bound.kwargs):
        raise Unsupported("a function with a rule is called with keywords that have no position", "Pass them in order.")
    return tuple(bound.args if bound else args)


def _mapped(b: Builder, value: Value, *primitive: str) -> Value:
    """A copy of a number or an array, with the primitive applied if there is one."""

    def element(x: Value) -> Value:
        return b.apply(primitive[0], x) if primitive else x

    if not value.type.is_array:
        return element(value)
    return b.map(value.shape, lambda index: element(b.load(value, index)), value.type.dtype)


def _boxed(b: Builder, value: Value) -> Value:
    return value if value.type.is_array else b.map([], lambda _: value)


@dataclass
class _Rule:
    """Its function takes the real inputs, the outputs and the given derivatives, and then the tie's `captured` ones."""

    function: Function
    captured: range


class _Tie:
    """The call takes the inputs, what the rules capture, and the outputs' values. All of its outputs are arrays."""

    def __init__(self, stages: Stages, site: Site | None, name: str, inputs: list[Value], outputs: list[int]) -> None:
        self.stages, self.site, self.name, self.outputs = stages, site, name, outputs
        self.real, self.count = [k for k, x in enumerate(inputs) if x.type.inexact], len(inputs)
        self.captured = list[Value]()
        self.rules: dict[str, _Rule] = {}
        self.scalars = list[bool]()  # which of the outputs are numbers to the rules

    def trace(
        self, t: Tracer, mode: str, rule: Any, given: tuple[Any, list[Value]], got: tuple[Any, list[Value]]
    ) -> None:
        b, state = t.b, dict(t.state)
        self.scalars = [not got[1][k].type.is_array for k in self.outputs]
        (source, sources), (target, targets) = (got, given) if mode == "vjp" else (given, got)
        with (
            b.inside(repeats=True) as block,
            t.in_rule(),
            calling(t, numba=False),
        ):
            args, value, seeds = (
                trees.build(t, tree, [stand_in(b, x) if x.type.inexact else x for x in leaves])
                for tree, leaves in (given, got, (real_part(source), sources))
            )
            likes = {k: x for k, x in enumerate(targets) if x.type.inexact}
            try:
                found = calls.call(t, rule, args, value, seeds)
                if mode == "vjp" and len(given[0].children) == 1 and not isinstance(found, (tuple, Object)):
                    found = (found,)
                block.yields = trees.parts_like(
                    t, target, found, likes, f"result of the {mode} rule", none_is_zero=True
                )
            except Diverges:
                block.yields = [zeros_like(b, like) for like in likes.values()]
        t.state, (function, captured) = state, extract(block)
        if not Memory(function).writers.keys().isdisjoint(function.body.params):
            raise Unsupported(f"the {mode} rule of {self.name} writes to what it is given", "Have it work on a copy.")
        function = self.stages.optimise(view_or_copy.settle(function), BEFORE)
        t.inputs.interface.rule_calls += [
            op for op in function.body.walk() if isinstance(op, Call) and op.callee.foreign
        ]
        first = self.count + len(self.captured)
        self.rules[mode] = _Rule(function, range(first, first + len(captured)))
        self.captured += captured

    def jvp(self, b: Builder, inputs: Sequence[Value], outputs: Sequence[Value], tangents: Sequence[Any]) -> list[Any]:
        self._check([x is not None for x in tangents])
        seeds = [tangents[k] or zeros_like(b, inputs[k]) for k in self.real]
        return [_boxed(b, x) for x in self._apply(b, "jvp", inputs, outputs, seeds)]

    def vjp(
        self,
        b: Builder,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        cotangents: Sequence[Any],
        wanted: Sequence[bool],
    ) -> list[Any]:
        self._check(wanted)
        seeds = self._unboxed(b, [d or zeros_like(b, y) for d, y in zip(cotangents, outputs)])
        found = dict(zip(self.real, self._apply(b, "vjp", inputs, outputs, seeds)))
        return [found.get(k) for k in range(len(inputs))]

    def _check(self, active: Sequence[bool]) -> None:
        if any(active[self.count + len(self.captured) :]):
            reason = f"{self.name} has a rule, but also depends on differentiated data that is not among its arguments"
            raise refusal(self.site, reason, "Pass that data as an argument.")
        if not self.rules:
            raise refusal(
                self.site, f"a rule calls {self.name} on a derivative, so it has no transpose", "Give it both rules."
            )

    def _unboxed(self, b: Builder, arrays: Sequence[Value]) -> list[Value]:
        return [b.load(x, []) if is_number else x for x, is_number in zip(arrays, self.scalars)]

    def _apply(
        self, b: Builder, mode: str, inputs: Sequence[Value], outputs: Sequence[Value], seeds: list[Value]
    ) -> list[Value]:
        rule, inliner = self.rules.get(mode) or next(iter(self.rules.values())), Inliner(b)
        x, y = [inputs[k] for k in self.real], self._unboxed(b, outputs)
        captured, dense = [inputs[k] for k in rule.captured], _contiguous(b)
        if mode in self.rules:
            return inliner.call(rule.function.body, [*map(dense, [*x, *y, *seeds]), *captured])
        # The other rule is linear in its derivatives, so its pullback at zero is its transpose.
        zeros, first = [zeros_like(b, like) for like in (y if mode == "jvp" else x)], len(x) + len(y)
        derived = self.stages.pullback(rule.function, range(first, first + len(zeros)), range(len(seeds)))
        body = box_stack(self.stages.optimise(derived, [DEAD])).body
        reverse = body.ops.pop(next(k for k, op in enumerate(body.ops) if isinstance(op, Pullback)))
        inliner.call(body, [*map(dense, [*x, *y]), *zeros, *captured])
        return inliner.call(reverse.body, list(map(dense, seeds)))


def _contiguous(b: Builder) -> Callable[[Value], Value]:
    return lambda value: b.copy(value) if value.type.is_array and not value.type.contiguous else value


def caller_for(t: Tracer, function: Any) -> Callable[[Sequence[Any], dict[str, Any]], Any] | None:
    position = find(t, function)
    return None if position is None else functools.partial(call, t, position, function)

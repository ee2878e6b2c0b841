"""Lets a solver's step control see how a function depends on the differentiated data that it has captured.

The function is traced once, into a block of its own, and is then inlined on copies of what it captures, which carry no
derivative and meet no event. Those that vary are given one fixed direction in which every number moves.
"""

import functools
from collections.abc import Sequence
from typing import Any

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.arrays import view_or_copy
from adjoin.compiler.frontend.extensions import trees
from adjoin.compiler.frontend.extensions.effects import Effects
from adjoin.compiler.frontend.extensions.nudges import share_of
from adjoin.compiler.frontend.extensions.switches import piece_number
from adjoin.compiler.frontend.python import calls
from adjoin.compiler.frontend.state.natives import Native, native
from adjoin.compiler.frontend.state.numba_frames import calling
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array, number
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.contents import surely_apart
from adjoin.compiler.ir.extract import Inliner, extract, stand_in
from adjoin.compiler.ir.nodes import Function, Op, Scalar, Unbox, Value, constant, filler
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import FLOAT
from adjoin.compiler.library.base import core
from adjoin.compiler.passes.order import BEFORE, DEAD

ONE, NOUGHT = constant(1, FLOAT), constant(0, FLOAT)
SOLVER_STEPS, MOST_SOLVERS = 10_000, 6  # a solver's own code does not count against the limit on a trace
EFFECTS = "the function that this solver calls changes something outside it", "Have it only return its result."


@native(core.probes)
def _probes(t: Tracer, function: Any, examples: Any, order: int, has_kinks: bool) -> Any:
    t.inputs.interface.approximates = True
    if t.b.allowed < MOST_SOLVERS * SOLVER_STEPS:
        t.b.allow(SOLVER_STEPS)
    probe = _Probe(t, function, examples)
    stages, first = t.settings.stages, len(probe.function.body.params) - len(probe.captured)
    wrt = [0, *(first + k for k in probe.directions)]
    series = stages.forward(probe.function, wrt, [0], [0], order)
    if not any(map(_is_chain, probe.function.body.walk())):
        series = _PlainProducts().run(series)
    numbering = piece_number(probe.function, has_kinks)
    return (
        Native(functools.partial(probe.series, stages.optimise(series, [DEAD]))),
        Native(probe.tangent),
        numbering and Native(functools.partial(probe.piece, stages.optimise(numbering, [DEAD]))),
    )


class _Probe:
    """`function` takes the distance, the other arguments and then `captured`. `directions` has those that may vary."""

    def __init__(self, t: Tracer, function: Any, examples: Any) -> None:
        self.function, given = _extracted(t, function, examples)
        self.captured = [
            _elementwise(t.b, x, lambda y, _: t.b.apply("stop", y)) if x.type.inexact else x for x in given
        ]
        self.directions = {k: _direction(t.b, x, k) for k, x in enumerate(given) if _may_vary(t, x)}

    def series(self, derived: Function, t: Tracer, *args: Any) -> Any:
        given = [NOUGHT, *_leaves(t, args), *self.captured, ONE, *self.directions.values()]
        return tuple(_value(x) for x in Inliner(t.b).call(derived.body, given))

    def tangent(self, t: Tracer, *args: Any) -> Any:
        derived = t.settings.stages.optimise(t.settings.stages.forward(self.function, [0], [0], [], 1), [DEAD])
        [found] = Inliner(t.b).call(derived.body, [NOUGHT, *_leaves(t, args), *self.captured, ONE])
        return _value(found)

    def piece(self, numbering: Function, t: Tracer, distance: Any, *args: Any) -> Any:
        b, step, captured = t.b, t.scalar(distance, FLOAT), list(self.captured)

        def moved(direction: Value, x: Value, index: Sequence[Value]) -> Value:
            along = b.load(direction, index) if direction.type.is_array else direction
            return b.apply("add", x, b.apply("mul", b.cast(step, x.type), along))

        for k, direction in self.directions.items() if step is not NOUGHT else ():
            captured[k] = _elementwise(b, captured[k], functools.partial(moved, direction))
        [found] = Inliner(b).call(numbering.body, [step, *_leaves(t, args), *captured])
        return _value(found)


def _is_chain(op: Op) -> bool:
    return isinstance(op, Scalar) and op.name == "chain"


class _PlainProducts(Rewriter):
    """Tests for zero would double the time of a matrix product. Only a computed factor is likely to be infinite."""

    def visit(self, op: Op) -> None:
        if not _is_chain(op):
            return super().visit(op)
        b, product = self.b, self.b.apply("mul", *self.all(op.args))
        if any(isinstance(arg.op, Scalar) for arg in op.args) and not product.type.is_complex:
            product = b.apply("select", b.apply("isnan", product), filler(product.type), product)
        self.bind(op.results, [product])


def _extracted(t: Tracer, function: Any, examples: Any) -> tuple[Function, list[Value]]:
    leaves = list[Value]()
    tree = trees.flatten(t, (0.0, *examples), leaves)
    state, site = t.state, t.site
    t.state = dict(state)
    with (
        t.in_inner_derivative(0 if t.derivative.order else 1, False),
        t.b.inside(repeats=True) as block,
        calling(t, numba=False),
    ):
        args = trees.build(t, tree, [stand_in(t.b, leaf) for leaf in leaves])
        trees.flatten(t, calls.call(t, function, *args), block.yields)
        effects = Effects(t, block, state, ())
    t.state = state
    t.move_to(site)
    if any(isinstance(op, Unbox) and op.label in t.boxes.values() for op in block.walk()):
        reason = "the function that this solver calls reads a list of arrays whose length is not a constant"
        raise Unsupported(reason, "Stack the arrays.")
    extracted, captured = extract(block)
    writers, params = Memory(extracted).writers, extracted.body.params[len(leaves) :]
    written = [array for array, param in zip(captured, params) if param in writers]
    # A work array of real numbers is harmless, since the probes have their own. One of integers would count calls.
    others = [(x, y) for x in written for y in captured if y.type.is_array and y is not x]
    if effects.changes or not all(x.type.inexact for x in written) or not all(surely_apart(*pair) for pair in others):
        raise Unsupported(*EFFECTS)
    return t.settings.stages.optimise(view_or_copy.settle(extracted), BEFORE), captured


def _leaves(t: Tracer, args: Any) -> list[Value]:
    leaves = list[Value]()
    trees.flatten(t, args, leaves)
    return leaves


def _value(ir: Value) -> Any:
    return Array(ir, "?") if ir.type.is_array else number(ir, False)


def _may_vary(t: Tracer, value: Value) -> bool:
    """Any array may, since differentiated data can be written to it."""
    leaf = t.inputs.leaves.get(value)
    return value.type.inexact and (leaf is None or leaf.active or value.type.is_array)


def _elementwise(b: Builder, value: Value, function: Any) -> Value:
    """`function` takes an element and its index."""
    if value.type.is_array:
        return b.map(value.shape, lambda index: function(b.load(value, index), index), value.type.dtype)
    found: Value = function(value, [])
    return found


def _direction(b: Builder, value: Value, position: int) -> Value:
    """Each number moves by about its size, or by about 1 if it is smaller."""

    def element(x: Value, index: Sequence[Value]) -> Value:
        real = b.apply("real", x) if x.type.is_complex else x
        size = b.apply("maximum", b.cast(b.apply("abs", b.apply("stop", real)), FLOAT), ONE)
        step = b.cast(b.apply("mul", size, share_of(b, position, index)), x.type)
        if x.type.is_complex:
            step = b.apply("mul", step, constant(0.8 + 0.6j, x.type))
        return b.apply("select", b.apply("varies", x), step, filler(x.type))

    return _elementwise(b, value, element)

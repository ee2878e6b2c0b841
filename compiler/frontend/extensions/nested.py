"""Derivatives that the traced code itself takes, such as `g.grad(x)`.

The inner call is traced into a block of its own, made a function, differentiated and inlined. What it captures is a
constant to that derivative and an ordinary value to those around it, so the levels cannot be confused.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.derive.boxed_stack import box_stack
from adjoin.compiler.frontend.arrays import view_or_copy
from adjoin.compiler.frontend.extensions import trees
from adjoin.compiler.frontend.extensions.effects import Effects
from adjoin.compiler.frontend.extensions.nudges import nudged
from adjoin.compiler.frontend.python import calls, iteration
from adjoin.compiler.frontend.state.inputs import without_derivative
from adjoin.compiler.frontend.state.natives import Native, native, native_nesting
from adjoin.compiler.frontend.state.numba_frames import calling
from adjoin.compiler.frontend.state.tracer import Diverges, Tracer
from adjoin.compiler.frontend.state.values import (
    Array,
    Bound,
    Derivable,
    Items,
    Key,
    Number,
    Opaque,
    is_list,
    is_number,
    is_weak,
    type_of,
)
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.contents import surely_apart
from adjoin.compiler.ir.extract import Inliner, extract, stand_in
from adjoin.compiler.ir.nodes import Block, Function, Label, Pullback, Unbox, Value
from adjoin.compiler.ir.types import BOOL, FLOAT
from adjoin.compiler.library.base import core
from adjoin.compiler.library.base.registry import Nesting
from adjoin.compiler.library.python import holomorphic as holomorphy
from adjoin.compiler.passes.order import BEFORE, BETWEEN, DEAD
from adjoin.compiler.signature.interface import Slot, Tree, mapped, real_part, slots
from adjoin.compiler.signature.request import DIRECTED, FORWARD, MODES, SECOND, Options, checked_order
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.foreign import holds_reals

DEEPEST = 12


@native(core.differentiate)
@native_nesting("differentiate")
def _differentiate(
    t: Tracer,
    function: Any = None,
    wrt: Any = None,
    *,
    aux: Any = False,
    backend: Any = "auto",
    holomorphic: Any = False,
) -> Any:
    """An inner derivative runs on the back end of the outer one."""
    if function is None:
        return Bound(Native(_differentiate), (), (("wrt", wrt), ("aux", aux), ("holomorphic", holomorphic)))
    return Bound(Derivable(Options.of(t.static(wrt), t.static(aux), False, t.static(holomorphic))), (function,))


@native(core.derivative)
@native_nesting("derivative")
def _derivative(t: Tracer, function: Any, x: Any, direction: Any, order: Any, **options: Any) -> Any:
    found = _Inner(t, _differentiate(t, function, **options), "taylor", (x,), {}, order).taylor(direction, order)
    return (found[0][-1], found[1]) if options.get("aux") else found[-1]


def _register(mode: str) -> None:
    method = Nesting(f"Differentiable.{mode}")

    def run(t: Tracer, owner: Any, /, *args: Any, **keywords: Any) -> Any:
        if mode in ("grad", "value_and_grad") and calls.derivable(t, owner)[1].holomorphic:
            return _Inner(t, owner, "jacobian", args, keywords).holomorphic_gradient(mode)
        return getattr(_Inner(t, owner, mode, args, keywords, int(mode != "value")), mode)()

    def along(t: Tracer, owner: Any, args: Any, *rest: Any, **named: Any) -> Any:
        if not isinstance(args, tuple) and not is_list(args):
            raise Unsupported(f"{mode} takes the arguments as one tuple", f"Write {mode}((x,), ...).")
        order = named.get("order", rest[1] if rest[1:] else 1)
        return getattr(_Inner(t, owner, mode, iteration.items(t, args), {}, order), mode)(*rest, **named)

    def shorthand(t: Tracer, function: Any, **options: Any) -> Bound:
        return Bound(method, (_differentiate(t, function, **options),))

    native_nesting(method.name)(along if mode in DIRECTED else run)
    native_nesting(mode)(shorthand)


for _mode in MODES:
    _register(_mode)


def _copy(t: Tracer, value: Value) -> Value:
    if not value.type.is_array:
        return value
    return t.b.map(value.shape, lambda index: t.b.load(value, index), value.type.dtype)


def as_real(t: Tracer, value: Any) -> Any:
    """Integers that `wrt` names directly are taken as real."""
    if is_number(value) and type_of(value).dtype.kind in "iu":
        return Number(t.scalar(value, FLOAT), is_weak(value))
    if isinstance(value, Array) and value.dtype.kind in "iu":
        return calls.call(t, np.asarray, value, float)
    numbers = _numbers_in(t, value)
    # As for an argument of the outermost function, this is given up if it is refused.
    if numbers and not all(type_of(x).inexact for x in numbers):
        if t.inputs.real_lists.setdefault(t.site.short if t.site else "", True):
            return t.new_list([as_real(t, item) for item in t.peek(value, Key.ITEMS)])
    return value


def _numbers_in(t: Tracer, value: Any) -> list[Any]:
    """Those of a vector or a matrix that is written as lists. Anything else has none."""
    if not is_list(value) or not isinstance(items := t.peek(value, Key.ITEMS), Items):
        return []
    rows = [[item] if is_number(item) and type_of(item) is not BOOL else _numbers_in(t, item) for item in items]
    return [number for row in rows for number in row] if all(rows) else []


def _unread(t: Tracer, tree: Any) -> Any:
    """The structure of an argument, in which real numbers that could have no derivative must not be read."""
    if isinstance(tree, Tree):
        return Tree(tree.cls, {key: _unread(t, child) for key, child in tree.children.items()}, dtype=tree.dtype)
    if isinstance(tree, Opaque) and holds_reals(example := t.inputs.example_of(tree)):
        return without_derivative(example, "a part of this derivative's argument")
    return tree


class _Inner:
    """One call of a method. Making it traces the function; the method of the same name then gives the answer."""

    def __init__(
        self, t: Tracer, owner: Any, mode: str, args: Sequence[Any], keywords: dict[str, Any], order: Any = 1
    ) -> None:
        self.t, self.stages, self.reverses = t, t.settings.stages, mode not in FORWARD
        function, self.options = calls.derivable(t, owner)
        if mode == "value":
            self.options = Options((), False, False)
        names, arguments = calls.parameter_names(function), dict[Any, Any](enumerate(args)) | keywords
        if self.options.sparse and mode in ("jacobian", "hessian"):
            raise Unsupported("a sparse Jacobian cannot be taken inside differentiated code", "Leave out sparsity.")
        try:
            self.order = 2 if mode in SECOND else checked_order(t.static(order))
            extra = [str(k) for k in range(len(names), len(args))]
            every = [*names, *extra, *(key for key in keywords if key not in names)]
            wanted = () if mode == "value" else self.options.resolve(every, "it")
        except AdjoinError as error:
            raise Unsupported(str(error), "Give another.") from None
        keys = [name if name in keywords else [*names, *extra].index(name) for name in wanted]
        if any(key not in arguments for key in keys):
            raise Unsupported("an argument that wrt names is left to its default", "Pass it.")
        self.leaves: list[Value] = []
        wrt = [trees.flatten(t, as_real(t, arguments[key]), self.leaves, strict=False) for key in keys]
        self.wrt = real_part(wrt[0] if self.options.single else Tree(tuple, dict(enumerate(wrt))))
        self.inputs = {k: leaf for k, leaf in enumerate(self.leaves) if leaf.type.inexact}
        self.active = range(len(self.inputs))

        def call() -> Any:
            fresh = [stand_in(t.b, leaf) if k in self.inputs else leaf for k, leaf in enumerate(self.leaves)]
            given: dict[Any, Any] = arguments | {
                key: trees.build(t, _unread(t, tree), fresh) for key, tree in zip(keys, wrt)
            }
            try:
                return calls.call(t, function, *(given.pop(k) for k in range(len(args))), **given)
            except Diverges:
                return 0.0

        block, result = self._trace(call, (function, *arguments.values()))
        self.result, self.aux = trees.checked_result(result, mode, self.options.aux, wrt, self.options.holomorphic)
        self.outputs = [slot.position for slot in slots(self.result) if slot.type.inexact]
        self._extract(block, copy_all=mode == "vjp")

    def _trace(self, call: Callable[[], Any], arguments: Any) -> tuple[Block, Any]:
        t = self.t
        if t.derivative.nesting == DEEPEST:
            raise Unsupported(f"derivatives are nested more than {DEEPEST} deep", "Use taylor for high orders.")
        state, site = t.state, t.site
        t.state = dict(state)
        with (
            t.in_inner_derivative(self.order, self.reverses),
            t.b.inside(repeats=True) as block,
            calling(t, numba=False),
        ):
            result = trees.flatten(t, call(), block.yields)
            self.effects = Effects(t, block, state, arguments)
        t.state, t.site = state, site
        if any(isinstance(op, Unbox) and op.label in t.boxes.values() for op in block.walk()):
            reason = "this derivative, and the code around it, both use lists of arrays whose length is not a constant"
            raise Unsupported(reason, "Stack the arrays of one of them.")
        return block, result

    def _extract(self, block: Block, copy_all: bool) -> None:
        t, (function, captured) = self.t, extract(block)
        writers, params = Memory(function).writers, function.body.params[len(self.inputs) :]
        written = {value: param for value, param in zip(captured, params) if param in writers}
        for array, param in written.items():
            if array not in self.effects.protected:
                self.effects.arrays[array] = len(function.body.yields)
                function.body.yields.append(param)
            if not all(other is array or surely_apart(array, other) for other in captured if other.type.is_array):
                reason = "this derivative writes to an array that may share memory with another"
                raise Unsupported(reason, "Pass it a copy.")
        self.kept = range(len(function.body.yields))
        self.function = self.stages.optimise(view_or_copy.settle(function), BEFORE)
        point = nudged(t, self.function, list(self.inputs.values()), self.outputs, self.order)
        self.args = [_copy(t, x) for x in point]
        self.args += [_copy(t, x) if copy_all or x in written else x for x in captured]

    # Running

    def _run(self, function: Function, *more: Value) -> list[Value]:
        function = self.stages.optimise(function, [DEAD])
        found = [_copy(self.t, each) for each in Inliner(self.t.b).call(function.body, [*self.args, *more])]
        self.effects.apply(found)
        return found

    def _built(self, tree: Any, positions: Sequence[int], values: Sequence[Value]) -> Any:
        return trees.build(self.t, tree, dict(zip(positions, values)))

    def _with_aux(self, first: Any, values: Sequence[Value]) -> Any:
        return (first, self._built(self.aux, self.kept, values)) if self.options.aux else first

    def _directions(self, given: Any) -> list[Value]:
        return trees.parts_like(self.t, self.wrt, given, self.inputs, "direction")

    # The methods

    def value(self) -> Any:
        return self._built(self.result, self.kept, self._run(self.function))

    def value_and_grad(self) -> Any:
        found = self._run(self.stages.gradient(self.function, self.active, self.outputs[0], self.kept))
        value = self._with_aux(self._built(self.result, self.kept, found), found)
        return value, self._built(self.wrt, list(self.inputs), found[len(self.kept) :])

    def grad(self) -> Any:
        value, gradient = self.value_and_grad()
        return (gradient, value[1]) if self.options.aux else gradient

    def taylor(self, direction: Any, order: Any) -> Any:
        order = self.order
        derived = self.stages.forward(self.function, self.active, self.outputs, self.kept, max(order, 1))
        found, tree = self._run(derived, *self._directions(direction)), real_part(self.result)
        higher = (self._built(tree, self.outputs, found[len(self.kept) + k :: order]) for k in range(order))
        return self._with_aux((self._built(self.result, self.kept, found), *higher), found)

    def jvp(self, tangent: Any) -> Any:
        found = self.taylor(tangent, 1)
        return (*found[0], found[1]) if self.options.aux else found

    def hvp(self, v: Any) -> Any:
        derived = self.stages.hvp(self.function, self.active, self.outputs[0], self.kept)
        found = self._run(derived, *self._directions(v))
        return self._with_aux(self._built(self.wrt, list(self.inputs), found[len(self.kept) :]), found)

    def vjp(self) -> Any:
        t = self.t
        # The stack may hold other sweeps by the time that the pullback is called.
        derived = box_stack(
            self.stages.optimise(self.stages.pullback(self.function, self.active, self.outputs), [DEAD])
        )
        op = next(op for op in derived.body.ops if isinstance(op, Pullback))
        reverse, captured = extract(op.body)
        derived.body.ops.remove(op)
        derived.body.yields = [*op.args, *captured]
        forward = Inliner(t.b)
        found = forward.call(derived.body, self.args)
        values = [_copy(t, each) for each in found[: len(self.kept)]]
        self.effects.apply(values)
        held = [*(found[k] for k in self.outputs), *found[len(self.kept) :]]
        wrapped = tuple(Array(x) if x.type.is_array else Number(x, False) for x in held)
        pullback = Bound(Native(functools.partial(self._pull, reverse, forward.labels)), (wrapped,))
        aux = [self._built(self.aux, self.kept, values)] if self.options.aux else []
        return self._built(self.result, self.kept, values), pullback, *aux

    def _pull(self, reverse: Function, labels: dict[Label, Label], t: Tracer, held: Any, cotangent: Any) -> Any:
        values = [each.ir if isinstance(each, Array) else t.scalar(each) for each in held]
        seeds = trees.parts_like(t, self.result, cotangent, dict(zip(self.outputs, values)), "cotangent")
        found = Inliner(t.b, labels).call(reverse.body, [*seeds, *values[len(self.outputs) :]])
        return self._built(self.wrt, list(self.inputs), [_copy(t, each) for each in found])

    def jacobian(self) -> Any:
        is_real = isinstance(self.result, Slot) and self.result.type is self.result.type.real
        if is_real and self.outputs and not self.options.holomorphic:
            return self.grad()
        return self._with_aux(*self._jacobian())

    def _jacobian(self) -> tuple[Any, list[Value]]:
        derived = self.stages.forward(self.function, self.active, self.outputs, self.kept, 1)
        return self._blocks(derived, real_part(self.result), self.outputs)

    def holomorphic_gradient(self, mode: str) -> Any:
        if not isinstance(self.result, Slot) or self.result.type.rank or not self.outputs:
            raise Unsupported("a gradient needs a scalar result", "Use jacobian.")
        gradient, found = self._jacobian()
        if mode == "grad":
            return self._with_aux(gradient, found)
        return self._with_aux(self._built(self.result, self.kept, found), found), gradient

    def hessian(self) -> Any:
        derived = self.stages.hvp(self.function, self.active, self.outputs[0], self.kept)
        return self._with_aux(*self._blocks(derived, self.wrt, list(self.inputs)))

    def _blocks(self, derived: Function, rows: Any, positions: Sequence[int]) -> tuple[Any, list[Value]]:
        """All of the columns in one batch, and the results of its run. A holomorphic one has as many more to check."""
        b, starts, total = self.t.b, dict[int, Affine](), Affine()
        for k, leaf in self.inputs.items():
            starts[k], total = total, total + affine(b.product(leaf.shape))

        def lane(k: int, index: Sequence[Value]) -> Value:
            shape = self.inputs[k].shape
            steps = (affine(b.product([i, *shape[axis + 1 :]])) for axis, i in enumerate(index))
            return b.linear(sum(steps, starts[k]))

        def unit(k: int, at: Sequence[Value]) -> Value:
            own, type = lane(k, at[:-1]), self.inputs[k].type.element
            steps = [own, b.linear(affine(own) + total)] if type.is_complex else [own]
            parts = [b.cast(b.apply("eq", step, at[-1], type=BOOL), type.real) for step in steps]
            return b.apply("complex", *parts) if type.is_complex else parts[0]

        turned = [k for k, x in self.inputs.items() if x.type.is_complex]
        width = total * 2 if turned else total
        units = [b.map([*x.shape, width], functools.partial(unit, k)) for k, x in self.inputs.items()]
        derived = self.stages.batched(self.stages.optimise(derived, BETWEEN), len(units), len(positions), None)
        found = self._run(derived, *units, b.linear(width))
        lanes, blocks = dict(zip(positions, found[len(self.kept) :])), list[Value]()
        for whole in lanes.values():
            for k in turned:
                bounds = (
                    Number(b.linear(x), True) for x in (starts[k], affine(b.product(self.inputs[k].shape)), total)
                )
                calls.call(self.t, holomorphy.require, Array(whole), *bounds)

        def block(row: Slot, column: Slot) -> Slot:
            whole, k = lanes[row.position], column.position
            rank, shape = len(whole.shape) - 1, [*whole.shape[:-1], *self.inputs[k].shape]

            def element(at: Sequence[Value]) -> Value:
                number = b.load(whole, [*at[:rank], lane(k, at[rank:])])
                return number if number.type.is_complex else b.cast(number, column.type.element)

            blocks.append(b.map(shape, element) if shape else element([]))
            return Slot(len(blocks) - 1, "array" if shape else "strong", blocks[-1].type)

        tree = mapped(rows, lambda row: mapped(self.wrt, lambda column: block(row, column)))
        return trees.build(self.t, tree, blocks), found

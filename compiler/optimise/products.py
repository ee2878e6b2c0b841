"""Gives BLAS the matrix products that a nest of loops computes by elements, rows or columns.

Assumes a function that has been through BEFORE, and runs before any transform: the derivatives of a product are then
products too. Each is computed ahead of its nest, which reads it in place of the summed loop. An operand that is not a
plain block of an array is copied, with zeros outside its triangle. Only the order of sums and of factors changes.
"""

import math
from collections.abc import Callable, Sequence

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.check_order import is_noticed
from adjoin.compiler.analysis.contractions import Applied, Contraction, Expression, Nest, Read, Side, contractions
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import (
    ZERO,
    Access,
    Alloc,
    Call,
    Callee,
    Check,
    Description,
    Function,
    If,
    Loop,
    Op,
    Scalar,
    Store,
    Value,
    View,
    constant,
    filler,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.optimise.dead import remove_dead
from adjoin.compiler.optimise.scratch import localise

Point = dict[Value, Affine]  # a value for each of some coordinates
Box = dict[Value, tuple[Affine, Affine]]
Operands = Sequence[Value | None]


def call_blas(function: Function, typical: Callable[[Value], float] = lambda value: math.nan) -> Function:
    """`typical` gives an integer's value in the example, or NaN."""
    deep: list[Op] = [op for op in function.body.walk() if op.block.depth > 2 and isinstance(op, (Store, Scalar))]
    if not deep:
        return function
    memory, uses = Memory(function), users(function)
    found = {op: terms for op in deep if (terms := contractions(op, memory, uses, typical))}
    found = {op: terms for op, terms in found.items() if _can_check_first(terms[0].nest.loops[0], memory)}
    if not found:
        return function
    tidied = Rewriter().run(_Products(found).run(function))  # the summed loops carry nothing now
    return localise(remove_dead(tidied))


def _can_check_first(nest: Loop, memory: Memory) -> bool:
    """The operands are read ahead, so the checks of their indices must be made ahead, and nobody may notice."""
    ops = list(nest.walk())
    checks = [op for op in ops if isinstance(op, Check)]
    if not all(op.pure or isinstance(op, (Access, Alloc, Check, If, Loop)) for op in ops):
        return False
    if checks and any(is_noticed(op, memory) for op in ops):
        return False
    return all(_follows_from_indices(check, nest) for check in checks)


def _follows_from_indices(check: Check, nest: Loop) -> bool:
    owners = [block.owner for block in check.block.outward() if block.depth > nest.block.depth]
    loops = [op for op in owners if isinstance(op, Loop) and not op.exits]
    if owners != loops or len(loops) > 2:
        return False
    pending = [*check.args, *(bound for loop in loops for bound in loop.args[:2])]
    for value in pending:
        if nest.body.defines(value) and all(value is not loop.index for loop in loops):
            if value.op is None or not value.op.pure or value.type.is_array:
                return False
            pending += value.op.args
    return True


class _Products(Rewriter):
    def __init__(self, found: dict[Op, list[Contraction]]) -> None:
        super().__init__()
        self.found = found
        self.made: dict[int, tuple[Value, Box]] = {}  # each contraction's result, and the ranges of its axes
        self.checked = set[Op]()

    def visit(self, op: Op) -> None:
        if op in self.found:
            return self.bind(op.results, [self[_total(op)]] if op.results else [])
        if op in self.checked:
            return
        if not isinstance(op, Loop):
            return super().visit(op)
        if ahead := [(at, term) for at, terms in self.found.items() for term in terms if term.nest.loops[0] is op]:
            self._check(op)
            for at, term in ahead:
                self.b.site = at.site
                self.made[id(term)] = self._product(term)
            self.b.site = op.site
        super().visit(op)
        for at, terms in self.found.items():
            if terms[0].summed is op:
                self.b.site = at.site
                self._add_to_memory(at, terms) if isinstance(at, Store) else self._add_to_total(at, terms)

    def _check(self, nest: Loop) -> None:
        """A copy of the nest that does nothing but its checks."""
        copier = Rewriter(self.b)
        copier.values = dict(self.values)

        def body(loop: Loop, index: Value) -> list[Value]:
            copier.bind([loop.index], [index])
            for op in loop.body.ops:
                if isinstance(op, Loop):
                    copy(op)
                elif isinstance(op, Check) or op.pure and all(is_known(arg) for arg in op.args):
                    copier.step(op)
            return []

        def is_known(value: Value) -> bool:
            return value in copier.values or not nest.body.defines(value)

        def copy(loop: Loop) -> None:
            if any(isinstance(op, Check) for op in loop.walk()):
                self.b.loop(copier[loop.start], copier[loop.stop], [], lambda index, _: body(loop, index))

        copy(nest)
        self.checked.update(op for op in nest.walk() if isinstance(op, Check))

    # Before the nest

    def _at(self, form: Affine, point: Point) -> Affine:
        terms = (point.get(atom, affine(self[atom])) * factor for atom, factor in form.terms)
        return sum(terms, Affine((), form.offset))

    def _narrowed(self, coordinate: Value, box: Box, triangle: Affine, other: Point) -> tuple[Affine, Affine]:
        """The part of a coordinate's range that is in the triangle, given the other coordinate."""
        b, (start, stop) = self.b, box[coordinate]
        slack = self._at(triangle, other | {coordinate: Affine()})
        if triangle.coefficient(coordinate) > 0:
            return affine(b.apply("max", b.linear(start), b.linear(-slack))), stop
        return start, affine(b.apply("min", b.linear(stop), b.linear(slack + 1)))

    def _box(self, term: Contraction) -> Box:
        """Ranges in which the operands may be read: the loops did so, and their indices have been checked."""
        b, k = self.b, term.summed.index
        box = {x: (self.form(start), self.form(stop)) for x, (start, stop) in term.box.items()}
        if term.triangle:
            outer, inner = (x for x in box if term.triangle.coefficient(x))
            if inner is not k:  # a sum of no terms is still an element
                farthest = box[inner][1] - 1 if term.triangle.coefficient(inner) > 0 else box[inner][0]
                box[outer] = self._narrowed(outer, box, term.triangle, {inner: farthest})
        lowest, highest = {x: start for x, (start, _) in box.items()}, {x: stop - 1 for x, (_, stop) in box.items()}

        def is_in_range(read: Read) -> bool:
            forms = [term.nest.in_coordinates(index) for index in read.indices]
            rooms = [affine(n) - 1 - self._at(x, highest) for x, n in zip(forms, self[read.load.array].shape)]
            return all(map(b.proves, [*rooms, *(self._at(x, lowest) for x in forms)]))

        if not all(is_in_range(read) for side in term.sides for read in side.reads):
            runs = b.all_of(b.at_least_zero(highest[x] - lowest[x]) for x in box if x is not k)
            box[k] = lowest[k], lowest[k] + affine(b.apply("select", runs, b.count(*box[k]), ZERO))
        return box

    def _product(self, term: Contraction) -> tuple[Value, Box]:
        b, box, k = self.b, self._box(term), term.summed.index
        left, right = (self._operand(term, side, box) for side in term.sides)
        cut: list[Value] = []
        if term.triangle:
            axes = term.sides[0].own[0], term.sides[1].own[0], k
            corner = self._at(term.triangle, {x: start for x, (start, _) in box.items()})
            cut = [*(constant(term.triangle.coefficient(x)) for x in axes), b.linear(corner)]
        product = _multiplied(b, left, _transposed(b, right), cut, is_derivative=False)
        product.name = Description("product")
        ranges = {x: box[x] for side in term.sides for x in side.own}
        return b.reshape(product, [b.count(*each) for each in ranges.values()]), ranges

    def _operand(self, term: Contraction, side: Side, box: Box) -> Value:
        """A matrix whose columns are for the summed coordinate."""
        b, k = self.b, term.summed.index
        axes = [*side.own, k]
        triangle = term.triangle if term.triangle and set(term.nest.moving(term.triangle)) <= set(axes) else None
        if not triangle and (view := self._block(term.nest, side, axes, box)):
            return view
        is_turned = term.nest.coordinates(side.main.indices)[0] is k  # the copy keeps the order of memory
        axes = [k, *side.own] if is_turned else axes
        copy = b.alloc([b.count(*box[x]) for x in axes], side.main.load.result.type.dtype, zeroed=bool(triangle))
        copy.name = Description(f"{side.main.load.array.name or 'operand'}_factor")

        def limits(x: Value, point: Point) -> tuple[Affine, Affine]:
            return self._narrowed(x, box, triangle, point) if triangle and point else box[x]

        def fill(point: Point) -> None:
            value: Value = constant(1, copy.type.element)
            for factor in side.factors:
                found = self._value(factor.expression, term.nest, point)
                value = b.apply("div" if factor.divides else "mul", value, found)
            b.store(copy, [point[x] - box[x][0] for x in axes], value)

        self._over(axes, limits, {}, fill, {x: box[x][0] for x in axes})
        rows, length = b.product(b.count(*box[x]) for x in side.own), b.count(*box[k])
        return _transposed(b, b.reshape(copy, [length, rows])) if is_turned else b.reshape(copy, [rows, length])

    def _block(self, nest: Nest, side: Side, axes: list[Value], box: Box) -> Value | None:
        """The operand as a view, if it is a block of a matrix that BLAS can read where it is."""
        load, forms = side.main.load, [nest.in_coordinates(index) for index in side.main.indices]
        moves = [[form.coefficient(x) for form in forms] for x in axes]
        is_plain = [(factor.expression, factor.divides) for factor in side.factors] == [(side.main, False)]
        if not is_plain or not load.array.type.contiguous or len(axes) > 2:
            return None
        if any(sum(move) != 1 for move in moves) or not any(move[-1] for move in moves):
            return None
        origin = [self._at(form, {x: box[x][0] for x in axes}) for form in forms]
        return self.b.view(self[load.array], origin, [self.b.count(*box[x]) for x in axes], moves)

    def _value(self, expression: Expression, nest: Nest, point: Point) -> Value:
        if isinstance(expression, Read):
            indices = [self._at(nest.in_coordinates(index), point) for index in expression.indices]
            return self.b.load(self[expression.load.array], indices)
        if isinstance(expression, Applied):
            return self.copy(expression.op, [self._value(arg, nest, point) for arg in expression.args])[0]
        return self[expression]

    def _over(
        self,
        axes: Sequence[Value],
        limits: Callable[[Value, Point], tuple[Affine, Affine]],
        point: Point,
        body: Callable[[Point], None],
        origin: Point,
    ) -> list[Value]:
        """Runs `body` at each point. The loops count from `origin`, so that they are seen to span what they fill."""
        if not axes:
            body(point)
            return []
        x, (start, stop), zero = axes[0], limits(axes[0], point), origin.get(axes[0], Affine())

        def inner(index: Value, _: list[Value]) -> list[Value]:
            return self._over(axes[1:], limits, point | {x: affine(index) + zero}, body, origin)

        return self.b.loop(start - zero, stop - zero, [], inner, Loop(parallel=True))

    # In place of the summed loop

    def _point(self, term: Contraction) -> Point:
        """The coordinates of the loops around the summed one."""
        around = term.nest.loops[: term.nest.loops.index(term.summed)]
        return {loop.index: self.form(affine(loop.index) + term.nest.shifts[loop.index]) for loop in around}

    def _sum(self, terms: list[Contraction], point: Point, total: Value) -> Value:
        for term in terms:
            product, ranges = self.made[id(term)]
            element = self.b.load(product, [point[x] - start for x, (start, _) in ranges.items()])
            total = self.b.apply("sub" if term.is_negative else "add", total, element)
        return total

    def _add_to_total(self, op: Op, terms: list[Contraction]) -> None:
        [result] = (result for _, total, _, result in terms[0].summed.carried() if total is _total(op))
        self.bind([result], [self._sum(terms, self._point(terms[0]), self[result])])

    def _add_to_memory(self, store: Store, terms: list[Contraction]) -> None:
        b, nest, summed, box = self.b, terms[0].nest, terms[0].summed, terms[0].box
        inner = {loop.index: loop for loop in nest.loops[nest.loops.index(summed) + 1 :]}

        def limits(x: Value, point: Point) -> tuple[Affine, Affine]:
            pairs = zip(nest.bounds(inner[x]), box[x])
            start, stop = (self._at(widest if own.coefficient(summed.index) else own, point) for own, widest in pairs)
            return start, stop

        def add(point: Point) -> None:
            index = [self._at(nest.in_coordinates(affine(x)), point) for x in store.indices]
            b.store(self[store.array], index, self._sum(terms, point, filler(store.value.type)), add=True)

        # The store's indices were checked only for loops that run.
        runs = b.at_least_zero(affine(self[summed.stop]) - affine(self[summed.start]) - 1)
        b.branch(runs, lambda: self._over(list(inner), limits, self._point(terms[0]), add, {}))


def _total(addition: Op) -> Value:
    return next(arg for arg in addition.args if arg in addition.block.params)


# The products, and their rules. A `cut` is empty, or the last four arguments of `triangular_matmul`.


def _transposed(b: Builder, matrix: Value) -> Value:
    return b.view(matrix, [0, 0], matrix.shape[::-1], [[0, 1], [1, 0]])


def _multiplied(b: Builder, left: Value, right: Value, cut: Sequence[Value], is_derivative: bool = True) -> Value:
    name = "chain_" * is_derivative + "triangular_" * bool(cut) + "matmul"
    out = b.alloc([left.shape[0], right.shape[1]], left.type.dtype)
    b.add(Call(Callee(name, jvp=_jvp, vjp=_vjp, series=_series), 1), [left, right, *cut, out])
    return out


def _series(b: Builder, inputs: Sequence[Operands], outputs: object) -> Operands:
    cut, total = [x for x in inputs[0][2:] if x], None
    for (left, *_), (_, right, *_) in zip(inputs[::-1], inputs):
        if left and right:
            term = _multiplied(b, left, right, cut)
            if total:
                b.assign(total, term, add=True)
            total = total or term
    return [total]


def _jvp(b: Builder, inputs: Operands, outputs: Operands, tangents: Operands) -> Operands:
    return _series(b, [inputs, tangents], [outputs])


def _vjp(b: Builder, inputs: list[Value], outputs: Operands, cotangents: list[Value], wanted: list[bool]) -> Operands:
    left, right, *cut = inputs

    def like(operand: Value, first: Value, second: Value, axes: tuple[int, int, int]) -> Value:
        """A product in the order of the operand's memory. `axes` are those of the first product that it has."""
        is_turned = isinstance(operand.op, View) and operand.op.moves[0][-1] != 0
        if is_turned:
            first, second, axes = _transposed(b, second), _transposed(b, first), (axes[1], axes[0], axes[2])
        product = _multiplied(b, first, second, cut and [cut[axis] for axis in (*axes, 3)])
        return _transposed(b, product) if is_turned else product

    d_left = like(left, cotangents[0], _transposed(b, right), (0, 2, 1)) if wanted[0] else None
    d_right = like(right, _transposed(b, left), cotangents[0], (2, 1, 0)) if wanted[1] else None
    return [d_left, d_right, *[None] * len(cut)]

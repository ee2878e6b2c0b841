"""Makes a function tell which inputs each of its real numbers may depend on, whatever those numbers are.

Assumes a function that has been through BEFORE and has no subroutines. The new one takes the old inputs and then a
graph of `runtime.sparsity.patterns`, and returns the nodes of the outputs. It has no effects, and reads no real input.

What is known, as `knowledge` has it, is computed as before. In place of any other value stands:

| Value | Stand-in |
| --- | --- |
| an active real number | its node |
| a truth value | NO, MAYBE or YES |
| an array | an array of nodes; if it is shapeless, one node for its whole family |

Both arms of an open branch run, and add to what they would overwrite. The body of an open loop runs once, on nodes
that it then widens. An index that is not known stands for its whole axis.
"""

import functools
from collections.abc import Callable, Collection, Sequence

from adjoin.compiler.base.errors import Located, refusal
from adjoin.compiler.derive.activity import Activity
from adjoin.compiler.derive.boxed_stack import box_stack
from adjoin.compiler.derive.sparsity.graph import Graph, Place
from adjoin.compiler.derive.sparsity.knowledge import Knowledge
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.builder import Carry
from adjoin.compiler.ir.nodes import (
    ZERO,
    Alloc,
    Block,
    Box,
    Call,
    Check,
    Const,
    Dim,
    Function,
    If,
    Linear,
    Load,
    Loop,
    Op,
    Recursion,
    Reshape,
    Scalar,
    Store,
    Unbox,
    Value,
    View,
    constant,
    filler,
)
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import BOOL, INT, Type, array_type
from adjoin.runtime.errors import AdjoinError

NO, MAYBE, YES = constant(0), constant(1), constant(2)
# The primitives whose partial derivatives are constant piece by piece.
LINEAR = {"cast", "select", "graft", "add", "sub", "neg", "mod", "fmod", "abs", "copysign", "nextafter"}
LINEAR |= {"maximum", "minimum", "real", "imag", "conj", "complex"}
PRODUCTS = {"mul": [(0, 1)], "chain": [(0, 1)], "div": [(0, 1), (1, 1)]}  # the pairs with a second derivative
MATRIX_PRODUCTS = "matmul", "chain_matmul"
STACKED = "getrs", "trsm", "potrf", "syevd", "gesdd", "geqrf"  # routines that take each matrix of a stack by itself
GIVE_IT = "Give the pattern as a sparse matrix."
UNEQUAL = f'real data decides the size of an array here, so sparsity="auto" finds no pattern. {GIVE_IT}'


def dependences(
    function: Function, wrt: Sequence[int], outputs: Sequence[int], constants: Collection[int], is_second: bool
) -> Function:
    """`constants` are real inputs to take as known. For a second derivative it notes products, and returns nothing."""
    function = box_stack(function)
    transform = _Dependences(function, wrt, [function.body.yields[k] for k in outputs], constants, is_second)
    found = transform.run(function)
    found.observed = frozenset()
    return found


class _Dependences(Rewriter):
    def __init__(
        self, function: Function, wrt: Sequence[int], outputs: list[Value], constants: Collection[int], is_second: bool
    ) -> None:
        super().__init__()
        self.wrt, self.outputs, self.is_second = [function.body.params[k] for k in wrt], outputs, is_second
        self.activity, self.known = Activity(function, self.wrt, outputs), Knowledge(function, constants)
        self.cells: dict[Value, Value] = {}  # the node of each shapeless family
        self.unboxed = {op.label: op.results for op in function.body.walk() if isinstance(op, Unbox)}

    # Stand-ins

    def is_active(self, value: Value) -> bool:
        return not self.known.knows(value) and value in self.activity

    def has_stand_in(self, value: Value) -> bool:
        if value.type.is_array:
            return not self.known.is_shapeless(value)
        return self.known.knows(value) or value.type is BOOL or self.is_active(value)

    def type_of(self, value: Value) -> Type:
        if self.known.knows(value):
            return value.type
        return INT if value.type.rank is None else array_type(INT.dtype, value.type.rank, value.type.contiguous)

    def node(self, value: Value) -> Value:
        """Of a number, or for all of an array."""
        if not self.is_active(value):
            return ZERO
        return self.read(value, [None] * len(value.shape)) if value.type.is_array else self[value]

    def truth(self, value: Value) -> Value:
        return self.b.apply("select", self[value], YES, NO) if self.known.knows(value) else self[value]

    def handed(self, source: Value, target: Value) -> Value:
        """What stands for a value when it is handed on to another."""
        if target.type.is_array:
            return filler(self.type_of(target)) if isinstance(source, Const) else self[source]
        if self.known.knows(target):
            return self[source]
        return self.truth(source) if target.type is BOOL else self.node(source)

    def lose(self, values: Sequence[Value], node: Value = ZERO) -> None:
        """Binds numbers of which nothing is known but their node."""
        for value in values:
            if not value.type.is_array:
                self.values[value] = MAYBE if value.type is BOOL else node

    def place(self, indices: Sequence[Value]) -> Place:
        return [self[index] if self.known.knows(index) else None for index in indices]

    def read(self, array: Value, place: Place) -> Value:
        if not self.is_active(array):
            return ZERO
        if self.known.is_shapeless(array):
            return self.cells[self.known.node(array)]
        return self.graph.gathered(self[array], place)

    def write(self, array: Value, place: Place, node: Value, replaces: bool = False) -> None:
        b, graph, nodes = self.b, self.graph, self[array]
        if not self.is_active(array):
            return
        if self.known.is_shapeless(array):
            graph.widen(self.cells[self.known.node(array)], node)
        elif self.known.is_growing(array):
            graph.each(nodes, place, lambda at: graph.widen(b.load(nodes, at), node))
        elif replaces:
            graph.each(nodes, place, lambda at: b.store(nodes, at, node))
        else:
            graph.each(nodes, place, lambda at: b.store(nodes, at, graph.union(b.load(nodes, at), node)))

    def allocated(
        self, array: Value, shape: Sequence[Value], node: Callable[[list[Value]], Value] | None = None
    ) -> Value:
        if self.is_active(array) and self.known.is_growing(array):
            return self.graph.array(shape, lambda index: self.graph.fresh(node(index) if node else ZERO))
        return self.graph.array(shape, node) if node else self.b.alloc(shape, INT.dtype, zeroed=True)

    # The ends of the function

    def parameters(self, block: Block) -> list[Value]:
        params = super().parameters(block)
        self.graph, self.inputs = Graph(self.b), dict(zip(block.params, params))
        return params

    def begin(self, function: Function) -> None:
        b, known, firsts, count = self.b, self.known, dict[Value, Affine](), Affine((), 1)
        for param in self.wrt:
            firsts[param], count = count, count + affine(b.product(self[param].shape))
        families = {known.node(x): None for op in function.body.walk() for x in op.results if x in known.shared}
        for family in (*families, *map(known.node, self.inputs)):
            if known.is_shapeless(family) and family not in self.cells:
                self.cells[family] = self.graph.fresh()
        for param, given in self.inputs.items():
            if known.knows(param):
                continue
            own = functools.partial(self._own_node, firsts[param], given.shape) if param in firsts else None
            if not param.type.is_array:
                self.lose([param], own([]) if own else ZERO)
            elif not known.is_shapeless(param):
                self.values[param] = self.allocated(param, given.shape, own)
            elif own:
                b.nest(given.shape, lambda at: self.write(param, at, own(at)), parallel=False)

    def _own_node(self, first: Affine, shape: Sequence[Value], index: Sequence[Value]) -> Value:
        steps = (affine(self.b.product([i, *shape[axis + 1 :]])) for axis, i in enumerate(index))
        return self.b.linear(sum(steps, first))

    def rest(self, block: Block, start: int) -> list[Value]:
        super().rest(block, start)
        return [] if self.is_second else [self._result(value) for value in self.outputs]

    def _result(self, value: Value) -> Value:
        if not value.type.is_array:
            return self.node(value)
        if self.is_active(value) and self.has_stand_in(value):
            return self[value]
        if not self.known.knows(*value.shape):
            reason = 'real data decides the size of this result, so sparsity="auto" finds no pattern'
            raise refusal(value.op.site if value.op else None, reason, "Give it a fixed size.")
        node = self.node(value)
        return self.graph.array(self.all(value.shape), lambda _: node)

    # Operations

    def visit(self, op: Op) -> None:
        known = self.known
        match op:
            case Scalar() if not known.knows(op.result):
                self.values[op.result] = self._truth_of(op) if op.result.type is BOOL else self._node_of(op)
            case Load() if known.knows(op.result):
                self.bind(op.results, [self.graph.load(self[op.array], self.all(op.indices))])
            case Load():
                self.lose(
                    op.results, self.read(op.array, self.place(op.indices)) if self.is_active(op.result) else ZERO
                )
            case Store() if known.knows(op.array):
                array = self[op.array]
                self.graph.each(array, self.all(op.indices), lambda at: self.b.store(array, at, self[op.value], op.add))
            case Store():
                replaces = not op.add and known.knows(*op.indices) and not known.open_around(op, op.array)
                self.write(op.array, self.place(op.indices), self.node(op.value), replaces)
            case Check() if known.open_around(op) or not known.knows(*op.args):
                pass
            case Dim() | Linear() if not known.knows(op.result):
                pass
            case Dim() if known.is_shapeless(op.args[0]):
                self.bind(op.results, [self.inputs[op.args[0]].shape[op.axis]])
            case Alloc() | View() | Reshape():
                self._array(op)
            case Box() | Unbox():
                self._boxed(op)
            case If():
                self._open_branch(op) if op in known.open else self._branch(op)
            case Loop():
                self._open_loop(op) if op in known.open else self._loop(op)
            case Call() if not known.is_plain(op):
                self._call(op)
            case Recursion() if not known.is_plain(op):
                self._recursion(op)
            case Recursion():
                plain = Rewriter(self.b)
                plain.values = self.values
                plain.visit(op)
            case _:
                super().visit(op)

    def _node_of(self, op: Scalar) -> Value:
        if not self.is_active(op.result):
            return ZERO
        nodes = [self.node(x) if partial else ZERO for x, partial in zip(op.args, PRIMITIVES[op.name].partials)]
        if op.name == "select":
            return self._either(self.truth(op.args[0]), op.result, nodes[1], nodes[2])
        total = self.graph.union(*nodes)
        if self.is_second and (op.name not in LINEAR or op.name == "abs" and op.args[0].type.is_complex):
            for first, second in [(nodes[i], nodes[j]) for i, j in PRODUCTS.get(op.name, ())] or [(total, total)]:
                self.graph.product(first, second)
        return total

    def _truth_of(self, op: Scalar) -> Value:
        if any(arg.type is not BOOL for arg in op.args) or op.name not in ("and", "or", "not", "select"):
            return MAYBE
        first, *others = map(self.truth, op.args)
        if op.name == "select":
            return self._either(first, op.result, *others)
        if op.name == "not":
            return self.b.linear(affine(YES) - affine(first))
        return self.b.apply("min" if op.name == "and" else "max", first, *others)

    def _either(self, truth: Value, like: Value, first: Value, second: Value) -> Value:
        """The stand-in for a choice between two numbers."""
        b = self.b
        is_yes, is_no = b.apply("eq", truth, YES), b.apply("eq", truth, NO)
        if like.type is not BOOL:
            return self.graph.union(b.apply("select", is_no, ZERO, first), b.apply("select", is_yes, ZERO, second))
        both = b.apply("select", b.apply("eq", first, second), first, MAYBE)
        return b.apply("select", is_yes, first, b.apply("select", is_no, second, both))

    def _array(self, op: Alloc | View | Reshape) -> None:
        if self.known.is_shapeless(op.result):
            if isinstance(op, Alloc) and op.result not in self.known.shared:
                self.cells[op.result] = self.graph.fresh()
        elif isinstance(op, Alloc):
            shape, is_known = self.all(op.args), self.known.knows(op.result)
            made = self.b.alloc(shape, op.result.type.dtype, True) if is_known else self.allocated(op.result, shape)
            self.bind(op.results, [made])
        else:
            args = [self.handed(op.args[0], op.args[0]), *self.all(op.args[1:])]
            if isinstance(op, View):
                args = self.graph.view_arguments(op, args)
            elif self.known.open_around(op):
                self._require_equal(self.b.product(args[0].shape), self.b.product(args[1:]))
            self.bind(op.results, self.copy(op, args))

    def _require_equal(self, one: Value, other: Value) -> None:
        self.b.check([self.b.apply("ne", one, other)], AdjoinError, Located(self.b.site, UNEQUAL, ""))

    def _boxed(self, op: Box | Unbox) -> None:
        if isinstance(op, Box):
            pairs = zip(op.args, self.unboxed.get(op.label, ()))
            arrays = [self.handed(x, target) for x, target in pairs if self.has_stand_in(target)]
            self.bind(op.results, self.b.add(Box(op.label), arrays, [INT]).results if arrays else [ZERO])
        elif kept := [x for x in op.results if self.has_stand_in(x)]:
            results = self.b.add(Unbox(op.label), self.all(op.args), map(self.type_of, kept)).results
            self.bind(kept, map(self.b.measure, results))

    # Control flow

    def _arm(self, block: Block, results: Sequence[Value]) -> list[Value]:
        self.block(block)
        return [self.handed(x, target) for x, target in zip(block.yields, results) if self.has_stand_in(target)]

    def _branch(self, op: If) -> None:
        first, second = (functools.partial(self._arm, block, op.results) for block in op.blocks)
        self.bind(filter(self.has_stand_in, op.results), self.b.branch(self[op.args[0]], first, second))

    def _open_branch(self, op: If) -> None:
        b, truth, kept = self.b, self.truth(op.args[0]), list(filter(self.has_stand_in, op.results))
        arms = []
        for block, never in zip(op.blocks, (NO, YES)):
            arm = functools.partial(self._arm, block, op.results)
            if any(x.type.is_array for x in kept):
                arms.append(arm())
            else:
                arms.append(b.branch(b.apply("ne", truth, never), arm, lambda: [ZERO] * len(kept)))
        b.site = op.site
        for result, first, second in zip(kept, *arms):
            if not result.type.is_array:
                self.values[result] = self._either(truth, result, first, second)
                continue
            sources = [x for x in (first, second) if not isinstance(x, Const)]
            self.values[result] = self.allocated(result, sources[0].shape) if sources else first
            for source in sources:
                self._join(result, source)

    def _join(self, target: Value, source: Value) -> None:
        """The old array may be the one whose nodes are in `source`. Then a write to either is one to both."""
        b, nodes = self.b, self[target]
        for own, extent in zip(nodes.shape, source.shape):
            self._require_equal(own, extent)

        def element(index: list[Value]) -> None:
            pair = b.load(nodes, index), b.load(source, index)
            self.graph.widen(*pair)
            if target in self.known.written:
                self.graph.widen(*reversed(pair))

        if self.is_active(target):
            b.nest(nodes.shape, element, parallel=False)

    def _loop(self, op: Loop) -> None:
        kept = [each for each in op.carried() if self.has_stand_in(each[1])]

        def body(index: Value, values: list[Value]) -> list[Value]:
            self.bind([op.index, *(param for _, param, _, _ in kept)], [index, *values])
            self.block(op.body)
            following = [self.handed(x, param) for _, param, x, _ in kept]
            return [*following, *self.all(op.body.yields[len(op.results) :])]

        carries = []
        for initial, param, _, _ in kept:
            varying = [axis for axis, extent in enumerate(param.shape) if extent.block is param.block]
            carries.append(Carry(self.handed(initial, param), self.type_of(param), param.name, varying))
        results = self.b.loop(self[op.start], self[op.stop], carries, body, Loop(op.reverse, op.exits))
        self.bind([result for *_, result in kept], results)

    def _open_loop(self, op: Loop) -> None:
        kept = [each for each in op.carried() if self.has_stand_in(each[1])]
        for initial, param, _, _ in kept:
            if not param.type.is_array:
                self.lose([param], self.graph.fresh(self.node(initial)) if param.type.inexact else ZERO)
            elif isinstance(initial, Const):
                self.values[param] = filler(self.type_of(param))
            else:
                self.values[param] = self.allocated(param, self[initial].shape)
                self._join(param, self[initial])

        def body(index: Value, _: object = None) -> list[Value]:
            self.values[op.index] = index
            self.block(op.body)
            self.b.site = op.site
            for initial, param, following, _ in kept:
                if not param.type.is_array and param.type.inexact:
                    self.graph.widen(self[param], self.node(following))
                elif param.type.is_array and isinstance(initial, Const):  # the body does not read it
                    self.values[param] = self.handed(following, param)
                elif param.type.is_array and not isinstance(following, Const):
                    self._join(param, self[following])
            return []

        if self.known.counts_through(op):
            self.b.loop(self[op.start], self[op.stop], [], body)
        else:
            body(ZERO)
        self.values.update((result, self[param]) for _, param, _, result in kept)

    # What is not looked into

    def _couple(self, op: Op, inputs: Sequence[Value], written: Sequence[Value], stack: Sequence[Value] = ()) -> None:
        """All that is written depends on all that is read, in one matrix of a stack."""

        def place(array: Value) -> Place:
            return [*stack, *[None] * (len(array.shape) - len(stack))]

        total: Value = ZERO
        if any(map(self.is_active, [*written, *op.results])):
            total = self.graph.union(*(self.read(x, place(x)) if x.type.is_array else self.node(x) for x in inputs))
        if self.is_second:
            self.graph.product(total, total)
        for array in written:
            self.write(array, place(array), total)
        self.lose(op.results, total)

    def _recursion(self, op: Recursion) -> None:
        outer = op.captures()
        arrays = [x for x in (*outer, *op.results) if x.type.is_array]
        self._couple(op, outer, [x for x in arrays if x in op.results or x in self.known.written])

    def _call(self, op: Call) -> None:
        name = "" if op.callee.body else op.callee.name
        is_shaped = all(self.has_stand_in(x) for x in op.args if x.type.is_array)
        if name not in (*MATRIX_PRODUCTS, *STACKED) or not is_shaped or not self.activity.touches(op):
            return self._couple(op, op.inputs, op.filled)
        each = (
            self._matrix_product
            if name in MATRIX_PRODUCTS
            else lambda op, at: self._couple(op, op.inputs, op.filled, at)
        )
        self.b.nest(self[op.args[0]].shape[:-2], lambda stack: each(op, stack), parallel=False)
        self.lose(op.results)

    def _matrix_product(self, op: Call, stack: list[Value]) -> None:
        b, graph, (left, right, out) = self.b, self.graph, op.args
        height, width = self[out].shape[-2:]
        rows = graph.array([height], lambda at: self.read(left, [*stack, *at, None]))
        columns = graph.array([width], lambda at: self.read(right, [*stack, None, *at]))

        def element(at: list[Value]) -> None:
            self.write(out, [*stack, *at], graph.union(b.load(rows, at[:1]), b.load(columns, at[1:])))

        def term(at: list[Value]) -> None:
            graph.product(self.read(left, [*stack, None, *at]), self.read(right, [*stack, *at, None]))

        b.nest([height, width], element, parallel=False)
        if self.is_second and self.is_active(left) and self.is_active(right):
            b.nest(self[left].shape[-1:], term, parallel=False)

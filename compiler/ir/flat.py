"""A function as nested tuples, in which a value is its number. Equal functions give equal tuples."""

from collections.abc import Iterable
from typing import Any

from adjoin.compiler.ir.affine import Affine
from adjoin.compiler.ir.nodes import Block, Const, Function, Op, Value

Flat = tuple[Any, ...]


def flatten(function: Function) -> Flat:
    blocks = [function.body, *(block for op in function.body.walk() for block in op.blocks)]
    values = [value for block in blocks for value in (*block.params, *(x for op in block.ops for x in op.results))]
    # An extent that nothing needed may have been removed as dead, and still stands in a shape.
    values += [extent for value in values for extent in value.shape if not isinstance(extent, Const)]
    numbers = {value: k for k, value in enumerate(sorted(set(values), key=lambda value: value.serial))}

    def refer(values: Iterable[Value]) -> Flat:
        return tuple([numbers.get(value, value) for value in values])

    def of_value(value: Value) -> Flat:
        facts = [fact for fact in value.facts if all(atom in numbers for atom in fact.atoms)]
        forms = [(refer(fact.atoms), tuple(factor for _, factor in fact.terms), fact.offset) for fact in facts]
        return value.type, value.name, refer(value.shape), tuple(forms)

    def of_op(op: Op) -> Flat:
        return type(op), op.attributes(), op.site, refer(op.args), refer(op.results), tuple(map(of_block, op.blocks))

    def of_block(block: Block) -> Flat:
        return refer(block.params), tuple(map(of_op, block.ops)), refer(block.yields)

    return function.name, tuple(sorted(function.observed)), tuple(map(of_value, numbers)), of_block(function.body)


def build(flat: Flat) -> Function:
    name, observed, described, body = flat
    function = Function(name, observed=frozenset(observed))
    values = [Value(type, function.body, name=own) for type, own, _, _ in described]

    def find(references: Iterable[Any]) -> list[Value]:
        return [values[each] if type(each) is int else each for each in references]

    def fill(block: Block, params: Flat, ops: Flat, yields: Flat) -> Block:
        block.params, block.yields = find(params), find(yields)
        for param in block.params:
            param.block = block
        for cls, attributes, site, args, results, nested in ops:
            op = cls(*attributes)
            op.block, op.site, op.args, op.results = block, site, find(args), find(results)
            op.blocks = [fill(Block(block), *each) for each in nested]
            for inner in op.blocks:
                inner.owner = op
            for result in op.results:
                result.block, result.op = block, op
            block.ops.append(op)
        return block

    fill(function.body, *body)
    for value, (_, _, shape, facts) in zip(values, described):
        value.shape = tuple(find(shape))
        value.facts = tuple(Affine(tuple(zip(find(atoms), factors)), offset) for atoms, factors, offset in facts)
    return function

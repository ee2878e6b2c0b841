"""Checks that a function is well formed: scopes, links and types. Tests run it after every pass."""

from adjoin.compiler.ir.nodes import (
    Access,
    Alloc,
    Block,
    Check,
    Const,
    Function,
    If,
    Linear,
    Loop,
    Map,
    Op,
    Scalar,
    Store,
    Value,
    View,
    flows,
)
from adjoin.compiler.ir.printer import show
from adjoin.compiler.ir.types import BOOL, INT


class InvalidIR(Exception):
    """A fault of the compiler, not of the program that it was given."""


def verify(function: Function) -> None:
    def require(condition: bool, what: str, where: object) -> None:
        if not condition:
            raise InvalidIR(f"{what}: {where}\n{show(function)}")

    def check(block: Block, visible: set[Value]) -> None:
        def use(values: list[Value], where: object) -> None:
            for value in values:
                require(isinstance(value, Const) or value in visible, f"{value} is not in scope", where)

        def define(values: list[Value], op: Op | None) -> None:
            for value in values:
                require(value.block is block and value.op is op, f"{value} has wrong links", op)
                require(len(value.shape) == (value.type.rank or 0), f"{value} has no shape", op)
            visible.update(values)

        define(block.params, None)
        for op in block.ops:
            require(op.block is block, "wrong parent", op)
            use(op.args, op)
            require(_well_typed(op), "wrong types", op)
            for nested in op.blocks:
                require((nested.owner, nested.parent, nested.depth) == (op, block, block.depth + 1), "wrong links", op)
                check(nested, set(visible))
            define(op.results, op)
        use(block.yields, "yield")

    check(function.body, set())
    for source, target in flows(function):
        require(target.type.accepts(source.type), f"{source} does not fit", target)


def _well_typed(op: Op) -> bool:
    types = [arg.type for arg in op.args]
    match op:
        case Scalar():
            same = types[1:] if op.name == "select" else types[:1] if op.name == "powi" else types
            return len(set(same)) == 1 and not types[0].is_array
        case Access():
            stored = not isinstance(op, Store) or op.value.type is op.array.type.element
            complete = len(types) == 1 + (types[0].rank or 0) + isinstance(op, Store)
            return stored and complete and not isinstance(op.array.op, View) and {i.type for i in op.indices} <= {INT}
        case Linear() | Alloc() | Map():
            return set(types) <= {INT}
        case Check() | If():
            return set(types) <= {BOOL} and all(len(block.yields) == len(op.results) for block in op.blocks)
        case Loop():
            sizes = {len(types) - 2, len(op.body.params) - 1, len(op.body.yields) - op.exits, len(op.results)}
            return (
                types[:2] == [INT, INT] and len(sizes) == 1 and not (op.exits and op.body.yields[-1].type is not BOOL)
            )
    return True

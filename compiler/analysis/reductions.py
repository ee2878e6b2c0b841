"""Recognises the values that a loop only adds to."""

from collections.abc import Mapping, Sequence

from adjoin.compiler.ir.nodes import If, Linear, Loop, Op, Scalar, Value, filler

Users = Mapping[Value, Sequence[Op | None]]


def additions(loop: Loop, position: int, users: Users, names: Sequence[str] = ("add", "sub")) -> dict[Op, Value] | None:
    """If a carried value is only a running total: its additions, each with the operand that is the total so far.

    `names` has the primitives that count as adding.
    """
    _, param, following, _ = loop.carried()[position]
    totals, found = {param}, dict[Op, Value]()

    def is_total(value: Value) -> bool:
        """Whether this is the parameter plus terms. Notes the values on the way."""
        op = value.op
        if value in totals or op is None or not loop.body.defines(value):
            return value in totals
        if isinstance(op, Scalar) and op.name in names:
            total = next((arg for arg in op.args[: 1 + (op.name != "sub")] if is_total(arg)), None)
            fits = total is not None
            found.update({op: total} if total else {})
        elif isinstance(op, Linear):
            fits = "add" in names and any(k == 1 and is_total(arg) for arg, k in zip(op.args, op.coefficients))
        elif isinstance(op, Scalar):
            fits = op.name == "select" and all(map(is_total, op.args[1:]))
        elif isinstance(op, If):
            fits = all(is_total(block.yields[op.results.index(value)]) for block in op.blocks)
        else:
            k = op.results.index(value)
            fits = isinstance(op, Loop) and is_total(op.args[2 + k]) and additions(op, k, users, names) is not None
        if fits:
            totals.add(value)
        return fits

    def only_passes_on(use: Op | None, value: Value) -> bool:
        if isinstance(use, Scalar) and use.name == "select":
            return use.result in totals and use.args[0] is not value
        if isinstance(use, (Scalar, Linear)):
            return use.result in totals and sum(arg in totals for arg in use.args) == 1
        if use is loop:
            return value is following and loop.body.yields.count(value) == 1
        if isinstance(use, Loop):
            return value not in (*use.args[:2], *use.body.yields) and all(
                end in totals for first, _, _, end in use.carried() if first is value
            )
        return (
            isinstance(use, If)
            and value not in use.args
            and all(end in totals for b in use.blocks for x, end in zip(b.yields, use.results) if x is value)
        )

    if param.type.is_array or not is_total(following):
        return None
    return found if all(only_passes_on(use, value) for value in totals for use in users.get(value, ())) else None


def only_sums_within(outer: Loop, inner: Sequence[Loop], users: Users) -> bool:
    """Whether all that these loops carry are totals, to which only iterations of the `inner` ones add."""
    if any(additions(loop, k, users) is None for loop in (outer, *inner) for k in range(len(loop.results))):
        return False
    firsts = {end: first for loop in inner for first, _, _, end in loop.carried()}
    reached = set[Value]()

    def is_total(value: Value) -> bool:
        reached.add(value)
        if value in firsts:
            return is_total(firsts[value])
        op = value.op
        if isinstance(op, Linear) and not op.offset or isinstance(op, Scalar) and op.name in ("add", "sub"):
            return all(map(is_total, op.args))
        return value in outer.body.params[1:] or value is filler(value.type)

    if not all(map(is_total, outer.body.yields)) or not reached.issuperset(firsts):
        return False
    return all(len(users[value]) == 1 for value in reached if value.op and value.block is outer.body)

"""What a failing check must keep its place against, since the user could tell which came first."""

from adjoin.compiler.analysis.alias import Memory, written_arrays
from adjoin.compiler.ir.nodes import Call, Check, Op
from adjoin.compiler.ir.subroutines import Invoke


class Own(str):
    """The message of a `raise` or an `assert` that the user wrote. Passes hand a check's message on as it is."""


def is_own(op: Op) -> bool:
    return isinstance(op, Check) and isinstance(op.message, Own)


def may_raise(op: Op) -> bool:
    return isinstance(op, Check) or isinstance(op, Invoke) and op.callee.summary.raises


def raises_own(op: Op) -> bool:
    return is_own(op) or isinstance(op, Invoke) and op.callee.summary.raises_own


def is_noticed(op: Op, memory: Memory) -> bool:
    """Whether it raises the user's own exception, or does something that outlasts an exception."""
    if raises_own(op) or isinstance(op, Call) and op.callee.effects:
        return True
    function = memory.function
    observed = {function.body.params[position] for position in function.observed}
    return bool(observed) and not observed.isdisjoint(memory.union(written_arrays(op)))

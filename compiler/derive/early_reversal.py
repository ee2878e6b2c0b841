"""Finds the loops and branches that can be reversed as soon as they run, and so need no tape.

Such a region only adds terms to the result: its cotangent is known before it runs, and nothing else waits for its
value. It is taken out of the forward sweep, and each of its iterations is run and reversed at the region's place in
the reverse sweep.
"""

from collections.abc import Sequence

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.check_order import is_noticed, is_own, may_raise
from adjoin.compiler.analysis.reductions import additions
from adjoin.compiler.derive.activity import Activity
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import Block, Call, Check, Function, If, Linear, Loop, Op, Recur, Recursion, Scalar
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.subroutines import Invoke
from adjoin.runtime.errors import AdjoinError

LINEAR = "add", "sub", "neg", "cast", "mul", "div"


class EarlyReversal:
    def __init__(self, function: Function, active: Activity) -> None:
        self.memory, self.users, self.active = Memory(function), users(function), active

    def of(self, block: Block) -> list[Op]:
        """In order: the block's own such regions, and the arithmetic that leads from them to its yields."""
        found = set[Op]()
        for op in reversed(block.ops):
            if isinstance(op, (Loop, If)) and any(result in self.active for result in op.results):
                if self._is_independent(op) and (later := self._consumers(op)) is not None:
                    found |= {op, *later}
        return [op for op in block.ops if op in found]

    def take_out(self, block: Block, late: Sequence[Op]) -> None:
        """Where the user could tell that a region fails late, a copy stays, of which only the checks will be left."""
        ops = list(block.ops)
        block.ops.clear()
        for position, op in enumerate(ops):
            if op not in late:
                block.ops.append(op)
            elif self._must_fail_first(op, ops[position + 1 :]):
                copier = Rewriter()
                copier.b = Builder.at_end_of(block)
                copier.step(op)

    def _must_fail_first(self, op: Op, following: Sequence[Op]) -> bool:
        checks = [each for each in op.walk() if isinstance(each, Check)]
        comes_first = any(is_own(check) or check.error is AdjoinError for check in checks)
        later = (each for other in following for each in other.walk())
        return bool(checks) and any(is_noticed(x, self.memory) or comes_first and may_raise(x) for x in later)

    def _is_independent(self, op: Loop | If) -> bool:
        memory, nested = self.memory, list(op.walk())
        if any(
            isinstance(each, (Recursion, Recur, Invoke)) or isinstance(each, Call) and each.callee.effects
            for each in nested
        ):
            return False
        if any(result.type.is_array for result in op.results) or isinstance(op, Loop) and op.exits:
            return False
        if any(buffer.block.depth <= op.block.depth or buffer in memory.escaping for buffer in memory.writes(op)):
            return False
        # What it reads must still be there when the rest of its block has run.
        end = memory.end[op.block.owner] if op.block.owner else len(memory.start)
        for buffer in memory.reads(op):
            if any(memory.end[op] < memory.start[write] <= end for write in memory.writers.get(buffer, ())):
                return False
        carried = enumerate(op.body.params[1:]) if isinstance(op, Loop) else ()
        return all(
            param not in self.active or isinstance(op, Loop) and additions(op, k, self.users) is not None
            for k, param in carried
        )

    def _consumers(self, op: Op) -> set[Op] | None:
        """The operations that use the region's results, if no partial derivative depends on those."""
        found, waiting, pending = set[Op](), set(op.results), list(op.results)
        while pending:
            for use in self.users.get(pending.pop(), ()):
                if use is op.block.owner or use in found:
                    continue
                is_sum = isinstance(use, Linear) or isinstance(use, Scalar) and use.name in LINEAR
                if use is None or not is_sum or use.block is not op.block:
                    return None
                found.add(use)
                waiting.add(use.result)
                pending.append(use.result)
        for use in found:
            name = getattr(use, "name", "")
            factor = use.args[0 if name == "mul" and use.args[1] in waiting else -1]
            if name in ("mul", "div") and (factor in waiting or factor in self.active):
                return None
        return found

"""Settles each `Copied`: the front end made a copy where NumPy may have made a view.

That is harmless unless one of the two is written and the other then read. Such a program is refused, at compile time
or, if sharing depends on sizes, at run time. Afterwards no Copied is left.

A `Duplicate` is refused if it is written, and its source may be the very array that another was made from. A `Shared`
array is also refused, at run time, if the interpreter changes it and the copy is then read.
"""

import itertools
import sys
from dataclasses import dataclass

from adjoin.compiler.analysis.alias import Memory, read_arrays
from adjoin.compiler.base.errors import Located, describe
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.contents import is_buffer, origin
from adjoin.compiler.ir.nodes import TRUE, Box, Call, Callee, Copied, Duplicate, Foreign, Function, Op, Value, constant
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.runtime.errors import AdjoinError

CURE = "It is then changed in place. Say which is meant: with .copy(), .astype() or a contiguous array."
DEEP_CURE = "Its copy is then changed in place. Copy the arrays one by one, with .copy()."


@dataclass(eq=False)
class Shared(Copied):
    """A result that the interpreter still holds. The last argument is its call's token, for `interpreted.fill`."""

    position: int = 0


def settle(function: Function) -> Function:
    if not any(isinstance(op, Copied) for op in function.body.walk()):
        return function
    return _Settle(function).run(function)


class _Settle(Rewriter):
    keeps_marks = True

    def __init__(self, function: Function) -> None:
        super().__init__(Builder(most=sys.maxsize))  # the trace has had its own limit
        self.memory = memory = Memory(function)
        self.readers: dict[Value, list[Op]] = {}
        for op in memory.start:
            for buffer in memory.union(read_arrays(op)):
                self.readers.setdefault(buffer, []).append(op)
        self.seen = memory.union([*function.body.yields, *(function.body.params[k] for k in function.observed)])
        self.at_risk: dict[Op, list[Shared]] = {}  # what each call of the interpreter may make stale
        for op in memory.start:
            for call in self._between(op) if isinstance(op, Shared) else ():
                self.at_risk.setdefault(call, []).append(op)  # type: ignore[arg-type]

    def visit(self, op: Op) -> None:
        if not isinstance(op, Copied):
            super().visit(op)
            for shared in self.at_risk.get(op, ()):
                self._verify(shared, op)
            return
        if isinstance(op, Duplicate):
            if not self.memory.buffers(op.args[0]).isdisjoint(self.memory.writers) and self._may_have_a_twin(op):
                raise AdjoinError(describe(op.site, op.reason, DEEP_CURE))
        elif self._can_tell(op):
            message = Located(op.site, op.reason, CURE)
            if op.args[2] is TRUE:
                raise AdjoinError(str(message))
            self.b.check([self[op.args[2]]], AdjoinError, message)

    def _between(self, op: Shared) -> list[Op]:
        """The calls that may reach the array in the interpreter, and after which its copy may be read.

        A loop stands for the calls in it, since comparing a large array in each iteration would take long.
        """
        memory, (copy,) = self.memory, self.memory.buffers(op.args[0])
        reads = [memory.start[each] for each in self.readers.get(copy, ())]
        later = (each for each in op.block.walk() if memory.start[each] > memory.start[op])
        calls = (
            each for each in later if isinstance(each, Call) and each.callee.foreign and each.callee.foreign.recalls
        )
        found = dict[Op, None]()
        for call in calls:
            if copy in self.seen or memory.horizon(call, copy) <= max(reads, default=-1):
                inner = itertools.takewhile(lambda block: block is not op.block, call.block.outward())
                loops = [block.owner for block in inner if block.owner and block.owner.repeats]
                found[loops[-1] if loops else call] = None
        return list(found)

    def _verify(self, shared: Shared, call: Op) -> None:
        reason = f"this changes an array that compiled code was given at {shared.site.short if shared.site else '?'}"
        message = describe(call.site, reason, "Copy it there, or ask for it again after this line.")
        body = [f"interpreted.verify(token, position, {message!r})"]
        callee = Callee("verify", ["token", "position"], body, effects=True, repeatable=True, foreign=Foreign("", ""))
        self.b.add(Call(callee), [self[shared.args[3]], constant(shared.position)])

    def _may_have_a_twin(self, op: Duplicate) -> bool:
        memory, one = self.memory, op.original
        for each in memory.start:
            if isinstance(each, Duplicate) and each.label is op.label and each is not op:
                other = each.original
                two_views = one is not other and is_buffer(origin(one)) and is_buffer(origin(other))
                if one.type.rank == other.type.rank and not two_views and memory.may_alias(one, other):
                    return True
        if not op.repeated:
            return False
        # The items of a list differ if each was made where it was put in, and was put in once.
        boxed = [(origin(x), box.block) for box in memory.start if isinstance(box, Box) for x in box.args]
        items = [(x, block) for x, block in boxed if memory.buffers(x) & memory.buffers(one)]
        return len(dict(items)) < len(items) or not all(is_buffer(x) and x.block is block for x, block in items)

    def _can_tell(self, op: Copied) -> bool:
        memory = self.memory
        for copy in memory.buffers(op.args[0]):
            for source in memory.buffers(op.args[1]):
                after = memory.horizon(op, source)
                read_later = source in self.seen or any(
                    memory.start[each] >= after for each in self.readers.get(source, ())
                )
                if copy in memory.writers and (read_later or not op.writable):
                    return True
                writes = [each for each in memory.writers.get(source, ()) if memory.start[each] >= after]
                if writes and (op.kept or copy in self.seen or copy in memory.escaping):
                    return True
                reads = [memory.start[each] for each in self.readers.get(copy, ())]
                later = (each for each in writes if memory.start[each] > memory.start[op])
                if any(memory.horizon(each, copy) <= read for each in later for read in reads):
                    return True
        return False

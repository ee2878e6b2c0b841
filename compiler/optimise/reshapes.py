"""Gives an array of zeros the shape in which it is first written, if that is through a Reshape.

The shadows around a product of a stack and one matrix are such arrays. `scratch` can then see that they are filled.
Assumes that no Map is left.
"""

from dataclasses import dataclass

from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import Alloc, Function, Loop, Op, Reshape, Value
from adjoin.compiler.ir.rewrite import Rewriter


@dataclass
class _Plan:
    """`earlier` are the array's Reshapes that come before the nest that first uses it."""

    alloc: Alloc
    shape: tuple[Value, ...]
    earlier: list[Op]


def allocate_reshaped(function: Function) -> Function:
    reshapes = [op for op in function.body.walk() if isinstance(op, Reshape)]
    allocs = dict.fromkeys(x for op in reshapes if isinstance(x := op.args[0].op, Alloc) and x.zeroed)
    uses, plans = users(function) if allocs else {}, dict[Op, list[_Plan]]()
    for alloc in allocs:
        names = [alloc.result, *(op.result for op in reshapes if op.args[0] is alloc.result)]
        others = {use for name in names for use in uses.get(name, ()) if not isinstance(use, Reshape)}
        before = list[Op]()
        for op in alloc.block.ops:
            if found := others.intersection(op.walk()):
                shape, *more = {arg.shape for use in found if use for arg in use.operands() if arg in names}
                if isinstance(op, Loop) and not more and _fits(alloc.result.shape, shape, before):
                    earlier = [each for each in before if isinstance(each, Reshape) and each.result in names]
                    plans.setdefault(op, []).append(_Plan(alloc, shape, list(earlier)))
                break
            before.append(op)
    return _Reshaped(plans).run(function) if plans else function


def _fits(old: tuple[Value, ...], new: tuple[Value, ...], before: list[Op]) -> bool:
    """Whether another shape is known to have as many elements. A Reshape in a loop may never run."""
    return old != new and any((x.args[0].shape, x.result.shape) == (old, new) for x in before if isinstance(x, Reshape))


class _Reshaped(Rewriter):
    def __init__(self, plans: dict[Op, list[_Plan]]) -> None:
        super().__init__()
        self.plans = plans
        self.moved = {op for each in plans.values() for plan in each for op in (plan.alloc, *plan.earlier)}

    def visit(self, op: Op) -> None:
        if op in self.moved:
            return
        for plan in self.plans.get(op, ()):
            array = self.b.alloc(self.all(plan.shape), plan.alloc.result.type.dtype, True, plan.alloc.tape)
            for each in (plan.alloc, *plan.earlier):
                self.bind(each.results, [array])
        super().visit(op)
        for plan in self.plans.get(op, ()):
            for each in (plan.alloc, *plan.earlier):
                self.bind(each.results, [self.b.reshape(self[each.result], self.all(each.result.shape))])

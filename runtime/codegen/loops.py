"""Tells LLVM what emitted code knows of its loops, through metadata on Numba's output."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.ir import Const
from numba.core.ir_utils import get_definition, guard

from adjoin.runtime.codegen import operations
from adjoin.runtime.codegen.native import call_c, native

WHOLE_WIDTHS = 4, 8, 16  # so many lanes are one vector, of several registers if need be, and then no loop is left


@native(lambda steps: steps, lambda context, builder, signature, args: args[0])
def independent(steps: range) -> range:
    """Marks a loop in which no iteration touches an element that another one writes."""
    return steps


@native(lambda width: operations.STEPS, operations.steps)
def lanes(width: int) -> range:
    """The directions of a batch. They are independent, and are to be vectorised however few they are."""
    return range(width)


@native(lambda count: operations.STEPS, operations.steps)
def unrolled(count: int) -> range:
    """A few iterations, which are to be written out one after another."""
    return range(count)


def _assume(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    call_c(builder, "llvm.assume", ir.VoidType(), *args)
    return context.get_dummy_value()


@native(lambda condition: types.none, _assume)
def assume(condition: bool) -> None:
    """Tells LLVM what the compiler has proved. Only with a constant width can it vectorise a loop over short rows."""


class _Distinct(ir.MDValue):
    """A node that equals no other, which llvmlite has no class for."""

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


def _distinct(module: Any, operands: Sequence[Any] = ()) -> Any:
    return _Distinct(module, operands, name=str(len(module.metadata)))


def _step(blocks: Any, header: int) -> Any:
    """What takes a `for` loop's next index. In a long loop the header has only the bytecode's prefix for a far jump."""
    block = blocks[header]
    if len(block.body) == 1 and len(targets := block.terminator.get_targets()) == 1:
        block = blocks[targets[0]]
    return next(block.find_exprs("iternext"), None)


def _constant(function: Any, variable: Any) -> Any:
    definition = guard(get_definition, function, variable)
    return definition.value if isinstance(definition, Const) else None


class LoopHints:
    """For one function. Its lowering reports each element access, sum and jump with the label of its block."""

    def __init__(self, module: Any, function: Any, graph: Any, typemap: Any) -> None:
        self.module, self.loops = module, graph.loops()
        calls = (expr for block in function.blocks.values() for expr in block.find_exprs("call"))
        called = [(call, getattr(typemap[call.func.name], "typing_key", None)) for call in calls]
        marks = {call.loc.line: callee for call, callee in called if callee in (independent, lanes, unrolled)}
        widths = {call.loc.line: _constant(function, call.args[0]) for call, callee in called if callee is lanes}
        steps = {header: _step(function.blocks, header) for header in self.loops}
        self.marks = {header: marks.get(step.loc.line) for header, step in steps.items() if step}
        self.widths = {header: widths.get(step.loc.line) for header, step in steps.items() if step}
        self.groups = {header: _distinct(module) for header, mark in self.marks.items() if mark in (independent, lanes)}
        plain = [loop for loop in self.loops.values() if loop.body & self.loops.keys() == {loop.header}]
        self.sizes = {loop.header: sum(len(function.blocks[label].body) for label in loop.body) for loop in plain}
        self.is_nested = len(plain) < len(self.loops)
        self.summing, self.edges = Counter[int](), list[tuple[int, Any]]()
        inward = sorted(self.loops.values(), key=lambda loop: -len(loop.body))
        self.innermost = {label: loop.header for loop in inward for label in loop.body}

    def innermost_size(self, label: int) -> int | None:
        """The statements of the loop that a block is in, if that has no other loop in it."""
        return self.sizes.get(self.innermost.get(label))

    def access(self, label: int, instructions: Sequence[Any]) -> None:
        if group := self.groups.get(self.innermost.get(label)):
            for instruction in instructions:
                if isinstance(instruction, (ir.LoadInstr, ir.StoreInstr)):
                    instruction.set_metadata("llvm.access.group", group)

    def sum(self, label: int) -> None:
        self.summing[self.innermost.get(label) or 0] += 1

    def jump(self, label: int, statement: Any, instruction: Any) -> None:
        headers = (target for target in statement.get_targets() if target in self.loops)
        self.edges += [(header, instruction) for header in headers if label in self.loops[header].body]

    def finish(self) -> None:
        """Unrolled copies of a loop cost compile time, and leave short loops to scalar code. Few sums need two."""
        add, nodes = self.module.add_metadata, {}
        for header in self.loops:
            hints = [add(["llvm.loop.unroll.runtime.disable"])]
            hints.append(add(["llvm.loop.interleave.count", ir.IntType(32)(2 if 0 < self.summing[header] < 4 else 1)]))
            hints += [add(["llvm.loop.parallel_accesses", self.groups[header]])] if header in self.groups else []
            # Unrolled, it would be scalar code. LLVM warns if it is asked to vectorise an outer loop.
            if self.marks.get(header) is lanes and header in self.sizes:
                hints = [
                    add(["llvm.loop.unroll.disable"]),
                    add(["llvm.loop.vectorize.enable", ir.IntType(1)(1)]),
                    *hints[1:],
                ]
                if (width := self.widths[header]) in WHOLE_WIDTHS:
                    hints.append(add(["llvm.loop.vectorize.width", ir.IntType(32)(width)]))
            if self.marks.get(header) is unrolled:
                hints = [add(["llvm.loop.unroll.full"])]
            nodes[header] = _distinct(self.module)
            nodes[header].operands = (nodes[header], *hints)
        for header, instruction in self.edges:
            instruction.set_metadata("llvm.loop", nodes[header])

"""Splits a function between the host, which keeps control flow and allocation, and kernels, which touch all memory.

Assumes the output of `finish`, with loops marked by `parallelise`. Each wide loop that a kernel can run becomes one,
and so does each stretch of other work. A number that comes from memory stays on the device, in a cell of one element.
The host fetches it, and so waits for the device, only to decide a branch, a range or a size by it. Whether a
kernel's check has failed it asks only then, before an effect that could be seen, and at the end.
"""

import functools
from collections.abc import Sequence

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.idioms import idiom
from adjoin.compiler.analysis.parallel_loops import is_closed, is_wide
from adjoin.compiler.ir.builder import Carry
from adjoin.compiler.ir.flow import flows, reach, users
from adjoin.compiler.ir.nodes import (
    Access,
    Block,
    Call,
    Callee,
    Const,
    Function,
    If,
    Label,
    Linear,
    Load,
    Loop,
    Op,
    Pop,
    Push,
    Recur,
    Recursion,
    Scalar,
    Value,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.types import INT, Type, array_type
from adjoin.compiler.parallel.kernels import Failures, Kernel, call
from adjoin.compiler.parallel.nests import runs_in_parallel

TRANSFORMS = "fft", "ifft", "rfft", "irfft"
MOST_REPEATED = 12  # so few operations on cells are done again by each kernel that needs them, to save a launch


def offload(functions: list[Function], memory: Memory) -> list[Function]:
    """`memory` is that of the functions as one, since a pullback pops what its forward sweep pushed."""
    whole, edges = memory.function, list(flows(memory.function))
    for op in memory.start:
        edges += [(x, result) for result in op.results for x in (op.captures() if op.blocks else op.args)]
    in_memory = (x for op in memory.start for x in op.results if any(isinstance(y, Load) for y in op.walk()))
    remote = reach(in_memory, [(a, b) for a, b in edges if not a.type.is_array])
    remote = {value for value in remote if value.type.inexact} | _tallies(memory.function) & remote
    ends = {
        op.label: op.body.params if op.blocks else op.results
        for op in whole.body.walk()
        if isinstance(op, (Pop, Recursion))
    }

    def split(function: Function) -> Function:
        """Only a first try shows whether the kernels have checks, and so need a flag."""
        first = _Offload(function, memory, remote, ends, False)
        result = first.run(function)
        return _Offload(function, memory, remote, ends, True).run(function) if first.failures.checks else result

    return list(map(split, functions))


def _tallies(function: Function) -> set[Value]:
    """The integers that are only added up and handed on, as counts of events are. The host never needs those."""
    edges, needed = list(flows(function)), list[Value]()
    for op in function.body.walk():
        if isinstance(op, Linear):
            edges += [(arg, op.result) for arg in op.args]
        else:
            needed += op.args[:2] if isinstance(op, Loop) else op.args
    sources = reach(needed, [(target, source) for source, target in edges])
    return {target for _, target in edges if target.type is INT and target not in sources}


class _Offload(Rewriter):
    """An old number is in `values` while the host has it, in `cells` if the device does, or else still `waiting`."""

    def __init__(
        self, function: Function, memory: Memory, remote: set[Value], ends: dict[Label, list[Value]], flagged: bool
    ) -> None:
        super().__init__()
        self.memory, self.users, self.remote, self.ends = memory, users(function), remote, ends
        self.cells: dict[Value, Value] = {}
        self.waiting: list[Op] = []
        self.launched = set[Op | None]()
        self.flagged, self.failures = flagged, Failures()
        self.reports = 0  # how many points so far need every earlier check to have passed
        self.inputs = memory.union(function.body.params)

    # Checks

    def begin(self, function: Function) -> None:
        if self.flagged:
            self.failures.flag = self.b.alloc([1], INT.dtype, zeroed=True)
            self.failures.flag.name = "failure"

    def _report(self) -> None:
        self.reports += 1
        self.failures.report(self.b)

    def _report_before_writing(self, op: Op) -> None:
        """A routine does not look at the flag, and must leave no junk in the user's arrays."""
        if self.memory.writes(op) & self.inputs:
            self._report()

    # Where numbers are

    def _is_here(self, value: Value) -> bool:
        return isinstance(value, Const) or value in self.values

    def _travels_in_cell(self, target: Value) -> bool:
        return not target.type.is_array and target in self.remote

    def _type(self, target: Value) -> Type:
        return array_type(target.type.dtype, 1) if self._travels_in_cell(target) else target.type

    def _on_host(self, value: Value) -> Value:
        if not self._is_here(value):
            cell = self._in_cell(value)
            self._report()
            self.bind([value], call(self.b, "fetch", [cell], value.type))
        return self[value]

    def _in_cell(self, value: Value) -> Value:
        if value not in self.cells and self._is_here(value):
            return call(self.b, "cell", [self[value]], array_type(value.type.dtype, 1))[0]
        if value not in self.cells:
            self._flush()
        return self.cells[value]

    def _send(self, values: Sequence[Value], targets: Sequence[Value]) -> list[Value]:
        return [(self._in_cell if self._travels_in_cell(end) else self._on_host)(x) for x, end in zip(values, targets)]

    def _receive(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        for before, after in zip(old, new, strict=True):
            after.name = after.name or ("" if isinstance(after, Const) else before.name)
            (self.cells if self._travels_in_cell(before) else self.values)[before] = after

    # Kernels

    def _kernel(self) -> Kernel:
        def outside(value: Value) -> Value:
            if self._is_here(value):
                return self[value]
            if value in self.cells:
                return self.b.load(self.cells[value], [0])
            assert value.op is not None
            return self.copy(value.op, [outside(arg) for arg in value.op.args])[0]

        return Kernel(self.b, self.memory, self.users, outside, self.failures)

    def _flush(self) -> None:
        ops, self.waiting, site = self.waiting, [], self.b.site
        self.launched.update(each for op in ops for each in op.walk())
        needed = [x for op in ops for x in op.results if not self.launched.issuperset(self.users.get(x, ()))]
        if needed or not all(op.pure for op in ops):
            cells = {value: self.b.alloc([1], value.type.dtype) for value in needed}
            for value, cell in cells.items():
                cell.name = value.name
            self._kernel().serial(ops, cells)
            self.cells.update(cells)
        self.b.site = site

    def _sizes(self, op: Op) -> list[Value]:
        """What the host must know to launch this: the sizes of its arrays, and the ranges that threads share."""
        sized = (
            each for each in op.walk() if isinstance(each, Loop) and each.parallel and is_wide(op) or _allocates(each)
        )
        bounds = (x for each in sized for x in (each.args if _allocates(each) else each.args[:2]))
        atoms = (
            atom
            for x in bounds
            for atom in (x.op.args if isinstance(x.op, Linear) and x.block.depth > op.block.depth else [x])
        )
        return [atom for atom in atoms if atom.block.depth <= op.block.depth]

    def _parallel(self, loop: Loop) -> None:
        if len(self.waiting) > MOST_REPEATED or not all(op.pure for op in self.waiting):
            self._flush()
        if (whole := idiom(loop)) is not None:
            self._report_before_writing(loop)
            self.b.add(Call(whole[0], 1), self.all(whole[1]))
        else:
            self.cells.update(zip(loop.results, self._kernel().parallel(loop)))
        self.launched.update(loop.walk())

    # Blocks

    def rest(self, block: Block, start: int) -> list[Value]:
        for op in block.ops[start:]:
            self.step(op)
        self._flush()
        self._report()
        return [self[x] if self._is_here(x) else self.cells[x] for x in block.yields]

    def _body(self, block: Block, targets: Sequence[Value]) -> list[Value]:
        """What is fetched in a block is not known outside it."""
        known, reports, unread = dict(self.values), self.reports, set(self.failures.unread)
        for op in block.ops:
            self.step(op)
        self._flush()
        yields = [*self._send(block.yields, targets), *map(self._on_host, block.yields[len(targets) :])]
        # The next iteration may come to a report first, and a recursion is a function of its own.
        if block.owner and block.owner.repeats and self.reports > reports or isinstance(block.owner, Recursion):
            self._report()
        self.values = known
        self.failures.unread |= unread  # the block may not run
        return yields

    def visit(self, op: Op) -> None:
        on_device = isinstance(op, Access) or not all(map(self._is_here, op.captures()))
        if op.blocks and is_closed(op):
            on_device |= any(isinstance(each, Access) for each in op.walk())
            parallel = runs_in_parallel(op, self.memory)
            if on_device and (parallel or not any(runs_in_parallel(each, self.memory) for each in op.walk())):
                for size in self._sizes(op):
                    self._on_host(size)
                return self._parallel(op) if isinstance(op, Loop) and parallel else self.waiting.append(op)
        elif on_device and isinstance(op, (Access, Scalar, Linear)):
            return self.waiting.append(op)
        if op.blocks or isinstance(op, (Call, Recur)):
            self._flush()
        if isinstance(op, (Recursion, Recur)):
            self._report()
        if isinstance(op, Loop):
            self._loop(op)
        elif isinstance(op, If):
            self._branch(op)
        elif isinstance(op, (Push, Pop, Recursion, Recur)):
            self._labelled(op, self.ends.get(op.label, op.args))
        elif isinstance(op, Call):
            self._call(op)
        else:
            self.bind(op.results, self.copy(op, [self._on_host(arg) for arg in op.args]))
        self.launched.add(op)

    def _branch(self, op: If) -> None:
        condition, after = self._on_host(op.args[0]), set[int]()
        before = set(self.failures.unread)

        def arm(block: Block) -> list[Value]:
            self.failures.unread = set(before)
            yields = self._body(block, op.results)
            after.update(self.failures.unread)
            return yields

        first, second = (functools.partial(arm, block) for block in op.blocks)
        self._receive(op.results, self.b.branch(condition, first, second))
        self.failures.unread = after

    def _loop(self, op: Loop) -> None:
        params = op.body.params[1:]
        carries = [
            Carry(new, self._type(param), param.name, [0])
            if self._travels_in_cell(param)
            else self.carry(old, param, new)
            for old, param, new in zip(op.args[2:], params, self._send(op.args[2:], params))
        ]

        def body(index: Value, values: list[Value]) -> list[Value]:
            self.bind([op.index], [index])
            self._receive(params, values)
            return self._body(op.body, params)

        results = self.b.loop(
            self._on_host(op.start), self._on_host(op.stop), carries, body, Loop(op.reverse, op.exits)
        )
        for param, old, new in zip(params, op.results, results):
            (self.cells if self._travels_in_cell(param) else self.values)[old] = new

    def _labelled(self, op: Op, targets: Sequence[Value]) -> None:
        b, args, blocks = self.b, self._send(op.args, targets), []
        if isinstance(op, Recursion):
            with b.inside(repeats=True) as body:
                self._receive(op.body.params, [b.param(self._type(param)) for param in op.body.params])
                body.yields = self._body(op.body, op.results)
            blocks.append(body)
        types = [self._type(result) for result in op.results]
        self._receive(
            op.results, [b.measure(x) for x in b.add(type(op)(*op.attributes()), args, types, blocks).results]
        )

    def _call(self, op: Call) -> None:
        """The device runtime has the routines of BLAS, LAPACK and the FFT. The interpreter works on copies."""
        b, args, callee = self.b, [self._on_host(arg) for arg in op.args], op.callee
        there = not callee.body or callee.name in TRANSFORMS and not callee.foreign
        if op.results or not there:
            self._report()
        else:
            self._report_before_writing(op)
        given = [x if there or not x.type.is_array else call(b, "to_host", [x], x.type.dense)[0] for x in args]
        new = Call(Callee(callee.name, words=callee.words) if there else callee, op.outputs)
        self.bind(op.results, b.add(new, given, [result.type for result in op.results]).results)
        for array, copy in zip(args[len(op.inputs) :] * (not there), given[len(op.inputs) :]):
            call(b, "copy_to", [*call(b, "to_device", [copy], copy.type), array], outputs=1)


def _allocates(op: Op) -> bool:
    return bool(op.results) and op.result.type.is_array

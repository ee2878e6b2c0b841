"""Makes the loops of a reverse sweep fit for vector instructions.

A loop whose iterations commute runs forward. The adjoint of a stencil adds to neighbouring elements, so that each
iteration waits for the last one's stores; afterwards it carries those terms along, and adds to each element once.
"""

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.analysis.dependence import commutes, in_other_rows, only_adds, written_groups
from adjoin.compiler.analysis.reductions import additions
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.builder import Carry
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import Access, Call, Check, Function, Loop, Op, Pop, Push, Recur, Store, Value, filler
from adjoin.compiler.ir.rewrite import Rewriter

WIDEST_STENCIL = 8
Row = tuple[Value, int, tuple[Affine, ...]]  # an array, the axis that the loop runs along, the index less its offset


def run_forward(function: Function) -> Function:
    memory, uses = Memory(function), users(function)
    for loop in memory.start:
        if isinstance(loop, Loop) and loop.reverse and _commutes(loop, memory):
            loop.reverse = any(additions(loop, k, uses) is None for k in range(len(loop.results)))
    return function


def gather(function: Function) -> Function:
    gatherer = _Gather(Memory(function))
    is_wanted = any(isinstance(op, Loop) and gatherer.rows(op) for op in function.body.walk())
    return gatherer.run(function) if is_wanted else function


def _commutes(loop: Loop, memory: Memory) -> bool:
    ordered = loop.exits or any(isinstance(op, (Push, Pop, Call, Recur, Check)) for op in loop.walk())
    return not ordered and commutes(loop, memory)


def _can_wait(store: Store, accesses: list[Access], loop: Loop) -> bool:
    """Whether this is an addition in every iteration, to a row that the loop does nothing but add to."""
    others = (op for op in accesses if not only_adds([op]))
    return store.add and store.block is loop.body and all(in_other_rows(loop, store, op) for op in others)


class _Gather(Rewriter):
    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.memory = memory
        self.held: dict[Op, list[Value]] = {}

    def rows(self, loop: Loop) -> dict[Row, dict[int, list[Store]]]:
        """The additions along each row by their offsets, for rows that get more than one."""
        rows: dict[Row, dict[int, list[Store]]] = {}
        if (
            loop.reverse
            or loop.exits
            or any(op.repeats or isinstance(op, (Call, Recur, Check)) for op in loop.body.walk())
        ):
            return rows
        for accesses in written_groups(loop, self.memory):
            for op in (op for op in accesses if isinstance(op, Store) and _can_wait(op, accesses, loop)):
                forms = [affine(index) for index in op.indices]
                moving = [(k, atom) for k, form in enumerate(forms) for atom in form.atoms if atom.block is loop.body]
                if [atom for _, atom in moving] == [loop.index] and op.array.block is not loop.body:
                    axis = moving[0][0]
                    offset, forms[axis] = forms[axis].offset, forms[axis] - forms[axis].offset
                    stores = rows.setdefault((op.array, axis, tuple(forms)), {}).setdefault(offset, [])
                    if op not in stores and forms[axis].coefficient(loop.index) == 1:
                        stores.append(op)
        return {row: at for row, at in rows.items() if all(at.values()) and 0 < max(at) - min(at) <= WIDEST_STENCIL}

    def visit(self, op: Op) -> None:
        if op in self.held:
            self.held[op].append(self[op.args[-1]])
        elif isinstance(op, Loop) and (rows := self.rows(op)):
            self._pipeline(op, rows)
        else:
            super().visit(op)

    def _add(self, row: Row, offset: int, value: Value) -> None:
        array, axis, forms = row
        self.b.store(self[array], [self.form(form) + offset * (k == axis) for k, form in enumerate(forms)], value, True)

    def _pipeline(self, loop: Loop, rows: dict[Row, dict[int, list[Store]]]) -> None:
        b = self.b
        ahead = [(row, offset) for row, at in rows.items() for offset in range(min(at) + 1, max(at) + 1)]

        def body(values: list[Value]) -> list[Value]:
            terms = {(row, offset): list[Value]() for row, at in rows.items() for offset in range(min(at), max(at) + 1)}
            self.held.update({op: terms[row, offset] for row, at in rows.items() for offset in at for op in at[offset]})
            self.block(loop.body)
            # What was one element ahead in the last iteration is at this offset now.
            earlier, totals = dict(zip(ahead, values)), {}
            for row, offset in sorted(terms, key=lambda place: -place[1]):
                total: Value = filler(row[0].type.element)
                for term in (*terms[row, offset], earlier.get((row, offset + 1), total)):
                    total = b.apply("add", total, term)
                totals[row, offset] = total
            # Named, so that they are written before the stores: LLVM can then vectorise the recurrence.
            for row, total in ((place[0], totals[place]) for place in ahead if totals[place].op):
                total.offer_name(f"{self[row[0]].name}_next")
            for row, at in rows.items():
                self._add(row, min(at), totals[row, min(at)])
            return [totals[place] for place in ahead]

        def flush() -> list[Value]:
            self.values[loop.index] = b.linear(affine(self[loop.stop]) - 1)
            for (row, offset), value in zip(ahead, results[len(loop.results) :]):
                self._add(row, offset, value)
            return []

        arrays = [self[row[0]] for row, _ in ahead]
        carries = [Carry(filler(each.type.element), each.type.element, f"{each.name}_ahead") for each in arrays]
        results = self.loop(loop, extra=carries, around=body)
        self.bind(loop.results, results[: len(loop.results)])
        b.branch(b.at_least_zero(affine(self[loop.stop]) - affine(self[loop.start]) - 1), flush)

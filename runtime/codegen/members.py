"""The compiled loop of `vmap`: it calls one member's machine code, by its address, for some members of a batch.

Each thread runs it with a tape and spare arrays of its own. A *stack* is a C-ordered array with a row for each member.
"""

from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils

from adjoin.runtime.codegen.interrupts import allow_interrupt
from adjoin.runtime.codegen.native import BYTES, WORD, ArrayFields, call_emitted, make_array, native
from adjoin.runtime.codegen.units import compiled


def row_type(stack: Any) -> Any:
    """The Numba type of a row, from that of its stack."""
    return stack.dtype if stack.ndim == 1 else types.Array(stack.dtype, stack.ndim - 1, "C")


class _Row:
    def __init__(self, context: Any, builder: Any, kind: Any, stack: Any, row: Any) -> None:
        fields = ArrayFields(builder, stack)
        self.context, self.builder, self.kind = context, builder, row_type(kind)
        self.shape, self.size = cgutils.unpack_tuple(builder, fields.shape)[1:], fields.itemsize
        for extent in self.shape:
            self.size = builder.mul(self.size, extent)
        self.data = builder.gep(builder.bitcast(fields.data, BYTES), [builder.mul(row, self.size)])

    def _place(self) -> Any:
        return self.builder.bitcast(self.data, self.context.get_data_type(self.kind).as_pointer())

    def read(self, spare: Any) -> Any:
        """An array is first copied to the spare one, unless that is empty."""
        builder = self.builder
        if not self.shape:
            return self.context.unpack_value(builder, self.kind, self._place())
        fields = ArrayFields(builder, spare)
        with builder.if_then(is_copied := cgutils.is_not_null(builder, fields.nitems)):
            cgutils.raw_memcpy(builder, fields.data, self.data, self.size, 1)
        return make_array(
            self.context, builder, self.kind, builder.select(is_copied, fields.data, self.data), self.shape
        )

    def write(self, value: Any) -> Any:
        """Gives whether the value has the row's shape. An array is new, and is freed."""
        builder, fits = self.builder, cgutils.true_bit
        if not self.shape:
            self.context.pack_value(builder, self.kind, value, self._place())
            return fits
        fields = ArrayFields(builder, value)
        for extent, wanted in zip(cgutils.unpack_tuple(builder, fields.shape), self.shape):
            fits = builder.and_(fits, builder.icmp_signed("==", extent, wanted))
        with builder.if_then(fits):
            cgutils.raw_memcpy(builder, self.data, fields.data, self.size, 1)
        self.context.nrt.decref(builder, self.kind, value)
        return fits


def _run_member(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    address, rows, position, stacks, spares, k, outputs, tapes = args
    _, _, _, stack_kinds, _, _, output_kinds, tape_kinds = signature.args
    stacks, spares, outputs, tapes = (cgutils.unpack_tuple(builder, x) for x in (stacks, spares, outputs, tapes))
    rows, first = ArrayFields(builder, rows).data, builder.mul(position, WORD(len(stacks)))
    leaves = []
    for column, (kind, stack, spare) in enumerate(zip(stack_kinds, stacks, spares)):
        row = builder.load(builder.gep(rows, [builder.add(first, WORD(column))]))
        leaves.append(_Row(context, builder, kind, stack, row).read(spare))
    results = [row_type(kind) for kind in output_kinds]
    result = results[0] if len(results) == 1 else types.BaseTuple.from_types(results)
    own = result(*map(row_type, stack_kinds), *tape_kinds)
    callee = builder.inttoptr(address, context.call_conv.get_function_type(result, own.args).as_pointer())
    ends = [kind.ends(builder, tape) for kind, tape in zip(tape_kinds, tapes)]
    found, fits = call_emitted(context, builder, callee, own, [*leaves, *tapes]), cgutils.true_bit
    for kind, output, value in zip(
        output_kinds, outputs, cgutils.unpack_tuple(builder, found) if results[1:] else [found]
    ):
        fits = builder.and_(fits, _Row(context, builder, kind, output, k).write(value))
    for kind, tape, before in zip(tape_kinds, tapes, ends):
        kind.take_back(context, builder, tape, before)
    return fits


@native(lambda *args: types.boolean, _run_member)
def run_member(*args: Any) -> bool:
    raise NotImplementedError("only compiled code calls machine code by its address")


@compiled()
def run_members(
    address: int, start: int, stop: int, rows: Any, stacks: Any, spares: Any, outputs: Any, tapes: Any, done: Any
) -> None:
    """Member `start + j` takes row `rows[j, n]` of stack n, and is `done` once it has filled its row of each output.

    `spares` has the bytes for a copy of each leaf that the code writes to, and `tapes` a tape if it takes one.
    """
    for k in range(start, stop):
        allow_interrupt()
        done[k] = run_member(address, rows, k - start, stacks, spares, k, outputs, tapes)

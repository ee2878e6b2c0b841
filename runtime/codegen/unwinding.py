"""Frees a compiled function's arrays when an exception leaves it, which Numba does not do."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils, compiler, lowering, typed_passes
from numba.core.compiler_machinery import register_pass

from adjoin.runtime.codegen.native import BYTES, WORD

OWNER = types.MemInfoPointer(types.voidptr)
RETURNS = callconv.RETCODE_OK, callconv.RETCODE_NONE
MAY_LEAK = "numba_exception_output"  # on a path with this mark, Numba's optimiser lets reference counts go wrong


class UnwindingLower(lowering.Lower):
    """Keeps the references that variables hold in a table on the stack, and releases those on each failing return.

    Releasing the variables themselves would take a phi node for each of them, with an edge for each check.
    """

    def pre_lower(self) -> None:
        super().pre_lower()
        with self.builder.goto_entry_block():
            self.table = self.builder.alloca(BYTES, size=WORD(0))  # sized at the end
        self.entries: dict[str, list[int]] = {}
        self.spare, self.count = list[int](), 0

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        super().storevar(value, name, argidx)
        if not self.context.enable_nrt:
            return
        owners = [owner for _, owner in self.context.nrt.get_meminfos(self.builder, self.typeof(name), value)]
        for entry, owner in zip(self._entries(name, len(owners)), owners):
            self._set(entry, self.builder.bitcast(owner, BYTES))

    def delvar(self, name: str) -> None:
        super().delvar(name)
        if not self.context.enable_nrt:
            return
        if name not in self.entries:  # it is assigned further down in a loop
            kind = self.typeof(name)
            empty = self.context.get_constant_null(kind)
            self._entries(name, len(self.context.nrt.get_meminfos(self.builder, kind, empty)))
        for entry in self.entries[name]:
            self._set(entry, BYTES(None))
        if name in self._blk_local_varmap:
            self.spare += self.entries.pop(name)

    def _entries(self, name: str, count: int) -> list[int]:
        """Variables that live within one block take turns at the same entries."""
        entries = self.entries.setdefault(name, [])
        while len(entries) < count:
            if name in self._blk_local_varmap and self.spare:
                entries.append(self.spare.pop())
            else:
                entries.append(self.count)
                self.count += 1
        return entries

    def _set(self, entry: int, owner: Any) -> None:
        self.builder.store(owner, self.builder.gep(self.table, [WORD(entry)]))

    def post_lower(self) -> None:
        super().post_lower()
        self.table.operands = (WORD(self.count),)
        failing = [block for block in self.function.blocks if _fails(block.terminator)]
        if not failing or not self.count:
            return
        builder = ir.IRBuilder()
        builder.position_after(self.table)
        cgutils.memset(builder, self.table, WORD(self.count * self.context.get_abi_sizeof(BYTES)), 0)
        builder.position_at_end(unwind := self.function.append_basic_block("unwind"))
        code = builder.phi(callconv.errcode_t)
        for block in failing:
            code.add_incoming(block.instructions.pop().return_value, block)
            block.terminator = None
            ir.IRBuilder(block).branch(unwind)
        for block in self.function.blocks:
            for instruction in block.instructions:
                instruction.metadata.pop(MAY_LEAK, None)
        with cgutils.for_range(builder, WORD(self.count)) as loop:
            self.context.nrt.decref(builder, OWNER, builder.load(builder.gep(self.table, [loop.index])))
        builder.ret(code)


def _fails(terminator: Any) -> bool:
    return isinstance(terminator, ir.Ret) and not any(terminator.return_value == code for code in RETURNS)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "adjoin_unwinding_lowering"
    lowering_class = UnwindingLower


class UnwindingCompiler(compiler.CompilerBase):
    """Numba's usual pipeline, with this lowering."""

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        usual = typed_passes.NativeLowering
        manager.passes = [(_Lowering if stage is usual else stage, name) for stage, name in manager.passes]
        manager.finalize()
        return [manager]

"""Lowers variables, and frees their arrays however the function ends. Numba leaks them when an exception leaves it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils, compiler, lowering, typed_passes
from numba.core import ir as numba_ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler_machinery import register_pass

from adjoin.runtime.codegen.lifetimes import Lifetimes, in_memory, reads_of
from adjoin.runtime.codegen.native import BYTES, WORD, helper

OWNER = types.MemInfoPointer(types.voidptr)
MAY_LEAK = "numba_exception_output"  # on a path with this mark, Numba's optimiser lets reference counts go wrong


class UnwindingLower(lowering.Lower):
    """Keeps the references that variables own in a table on the stack, and releases what is left there on returning.

    Releasing the variables themselves would take a phi node for each of them, with an edge for each check.
    An entry is null unless its variable is alive.
    """

    def init(self) -> None:
        self.graph = compute_cfg_from_blocks(self.func_ir.blocks)
        self.reads = reads_of({label: self.func_ir.blocks[label] for label in self.graph.nodes()})
        self.in_memory = in_memory(self.reads, self.graph)
        self.counted = self._counted()
        self.lifetimes = Lifetimes(self.reads, self.graph, self.counted, self.is_new)
        self.blocks = {label: self.func_ir.blocks[label] for label in self.reads}
        self.values: dict[str, Any] = {}  # of the variables that are not in memory
        self.loaded: dict[str, Any] = {}  # of the others, as far as the current block has read or written them
        self.is_borrowing = False

    def _counted(self) -> set[str]:
        if not self.context.enable_nrt:
            return set()
        typemap, models = self.fndesc.typemap, self.context.data_model_manager
        kinds = {id(kind): kind for kind in typemap.values()}
        counted = {key for key, kind in kinds.items() if models[kind].contains_nrt_meminfo()}
        return {name for name, kind in typemap.items() if id(kind) in counted}

    def is_new(self, value: Any) -> bool:
        """Whether the right side of an assignment may hold a counted reference that its operands do not."""
        return True

    def pre_lower(self) -> None:
        super().pre_lower()
        self.table = self.builder.alloca(BYTES, size=WORD(0))  # sized at the end
        self.entries: dict[str, list[Any]] = {}
        self.count = 0
        for name in self.lifetimes.owners:
            count = len(self._references(name, self.context.get_constant_null(self.typeof(name))))
            self.entries[name] = [self.builder.gep(self.table, [WORD(self.count + k)]) for k in range(count)]
            self.count += count

    def _references(self, name: str, value: Any) -> list[Any]:
        if isinstance(kind := self.typeof(name), types.Array):
            return [self.builder.extract_value(value, 0)]
        return [owner for _, owner in self.context.nrt.get_meminfos(self.builder, kind, value)]

    def lower_function_body(self) -> Any:
        self.blkmap.update({label: self.function.append_basic_block(f"B{label}") for label in self.reads})
        self.pre_lower()
        entry = self.builder.block
        for label, statements in self.reads.items():
            self.enter(label)
            if type(statements[-1][0]) is not numba_ir.StaticRaise:
                self._release(self.lifetimes.dead_at(label))
            for statement, _ in statements:
                self.loc = statement.loc
                self._lower(statement)
        self.post_lower()
        return entry

    def enter(self, label: int) -> None:
        self.label = label
        self.builder.position_at_end(self.blkmap[label])
        self.loaded.clear()

    def _lower(self, statement: Any) -> None:
        dead = self.lifetimes.dead_after(statement) if self.count else []
        if type(statement) is numba_ir.Assign:
            self._assign(statement, dead)
        elif type(statement) is numba_ir.Return:
            self.incref(self.typeof(statement.value.name), self.loadvar(statement.value.name))
            self.lower_inst(statement)
        else:
            self.lower_inst(statement)
        if not statement.is_terminator:
            self._release(dead)

    def _assign(self, statement: Any, dead: list[str]) -> None:
        """A variable that is copied at its last use hands on its references, and is then taken out of `dead`."""
        name, source = statement.target.name, statement.value
        owns = self.lifetimes.owns(name)
        moves = owns and type(source) is numba_ir.Var and source.name in dead and source.name != name
        # A call of `objmode` takes references to its arguments, even if it gives only numbers.
        self.is_borrowing = moves or not owns and name in self.counted
        value = self.lower_assign(self.typeof(name), statement)
        self.is_borrowing = False
        self.storevar(value, name)
        if moves:
            dead.remove(source.name)
            for entry in self.entries[source.name]:
                self.builder.store(BYTES(None), entry)
        if owns:
            self._release([name] if self.lifetimes.is_replaced(statement) else [])
            for entry, reference in zip(self.entries[name], self._references(name, value)):
                self.builder.store(self.builder.bitcast(reference, BYTES), entry)

    def _release(self, names: list[str]) -> None:
        for name in names:
            for entry in self.entries[name]:
                self.context.nrt.decref(self.builder, OWNER, self.builder.load(entry))
                self.builder.store(BYTES(None), entry)

    def incref(self, kind: Any, value: Any) -> None:
        if not self.is_borrowing:
            super().incref(kind, value)

    def getvar(self, name: str) -> Any:
        if name not in self.varmap:
            self.varmap[name] = cgutils.alloca_once(self.builder, self.context.get_value_type(self.typeof(name)))
        return self.varmap[name]

    def loadvar(self, name: str) -> Any:
        if name not in self.in_memory:
            return self.values[name]
        if name not in self.loaded:
            self.loaded[name] = self.builder.load(self.getvar(name))
        return self.loaded[name]

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self.in_memory:
            self.builder.store(value, self.getvar(name))
            self.loaded[name] = value
        else:
            self.values[name] = value

    def post_lower(self) -> None:
        super().post_lower()
        if not self.count:
            return
        self.table.operands = (WORD(self.count),)
        exits = [block for block in self.function.blocks if isinstance(block.terminator, ir.Ret)]
        builder = ir.IRBuilder()
        builder.position_after(self.table)
        cgutils.memset(builder, self.table, WORD(self.count * self.context.address_size // 8), 0)
        if not exits:
            return
        builder.position_at_end(unwind := self.function.append_basic_block("unwind"))
        code = builder.phi(callconv.errcode_t)
        for block in exits:
            code.add_incoming(block.instructions.pop().return_value, block)
            block.terminator = None
            ir.IRBuilder(block).branch(unwind)
            for instruction in block.instructions:
                instruction.metadata.pop(MAY_LEAK, None)
        builder.call(_release_all(self.context, self.module), [self.table, WORD(self.count)])
        builder.ret(code)


def _release_all(context: Any, module: Any) -> Any:
    """A function of a table and its length. Inlined and unrolled, it would bring the phi nodes back."""

    def build(builder: Any, table: Any, count: Any) -> None:
        with cgutils.for_range(builder, count) as loop:
            reference = builder.load(builder.gep(table, [loop.index]))
            with builder.if_then(cgutils.is_not_null(builder, reference)):
                context.nrt.decref(builder, OWNER, reference)

    prototype = ir.FunctionType(ir.VoidType(), [BYTES.as_pointer(), WORD])
    return helper(module, "release", prototype, build, "noinline", "optsize")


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

"""Runs a kernel's own LLVM IR on the host, so its arithmetic has the types that it has on a GPU.

Each thread runs until its next barrier, in a fixed order. Where a barrier is missing, the two orders disagree, or one
reads the NaNs that each block's shared memory starts with. libdevice is replaced by NumPy and SciPy.
"""

import ctypes
import functools
import itertools
import pkgutil
import re

import llvmlite.binding as llvm
import numpy as np
import scheduling
from numba.cuda.cudadrv import nvvm

from adjoin.runtime.maths.overrides import LIBDEVICE, OVERRIDES, PREDICATES

SHARED_BYTES = 48 * 1024
REGISTERS = [f"{name}.{axis}" for name in ("tid", "ctaid", "ntid", "nctaid") for axis in "xyz"]
REGISTERS += ["dynamic_size", "warpsize", "laneid", "lanemask_lt"]
MEANINGS = LIBDEVICE | {symbol: OVERRIDES[name].host for name in PREDICATES for symbol in OVERRIDES[name].libdevice}
C_TYPES = {"float": ctypes.c_float, "double": ctypes.c_double, "i32": ctypes.c_int32, "i64": ctypes.c_int64}

registers = np.zeros(len(REGISTERS), np.int32)


def callback(function):
    """Of 32-bit integers. NVVM's barriers give nothing, which C's calling convention does not mind."""
    kinds = [ctypes.c_int32] * function.__code__.co_argcount
    return ctypes.CFUNCTYPE(ctypes.c_int32, *kinds)(function)


CALLBACKS = {
    "nvvm.barrier0": callback(lambda: len(scheduling.wait("barrier"))),
    "nvvm.barrier0.popc": callback(lambda x: sum(scheduling.wait("count", None, x != 0).values())),
    "nvvm.barrier0.or": callback(lambda x: any(scheduling.wait("or", None, x).values())),
    "nvvm.barrier0.and": callback(lambda x: all(scheduling.wait("and", None, x).values())),
    "nvvm.bar.warp.sync": callback(lambda mask: len(scheduling.wait("sync", mask))),
    "shuffle": callback(lambda mask, mode, x, operand: scheduling.shuffle(int(registers[-2]), mask, mode, x, operand)),
    "vote": callback(scheduling.vote),
    "active_lanes": callback(scheduling.active_lanes),
    "__nv_ffs": callback(lambda x: (x & -x).bit_length()),
}

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
for _name, _callback in CALLBACKS.items():
    llvm.add_symbol(_name, ctypes.cast(_callback, ctypes.c_void_p).value)

INTRINSICS = "".join(
    f"""define i32 @nvvm.read.ptx.sreg.{name}() {{
        %value = load volatile i32, ptr inttoptr (i64 {registers[k:].ctypes.data} to ptr)
        ret i32 %value
    }}\n"""
    for k, name in enumerate(REGISTERS)
) + "".join(
    f"""define {kind} @nvvm.atomic.load.add.{suffix}.p0{suffix}(ptr %cell, {kind} %value) {{
        %old = atomicrmw fadd ptr %cell, {kind} %value monotonic
        ret {kind} %old
    }}\n"""
    for kind, suffix in (("float", "f32"), ("double", "f64"))
)
INTRINSICS += """
declare i32 @shuffle(i32, i32, i32, i32)
define {i32, i1} @nvvm.shfl.sync.i32(i32 %mask, i32 %mode, i32 %value, i32 %operand, i32 %clamp) {
    %found = call i32 @shuffle(i32 %mask, i32 %mode, i32 %value, i32 %operand)
    %both = insertvalue {i32, i1} zeroinitializer, i32 %found, 0
    ret {i32, i1} %both
}
declare i32 @vote(i32, i32, i32)
define {i32, i1} @nvvm.vote.sync(i32 %mask, i32 %mode, i1 %predicate) {
    %wide = zext i1 %predicate to i32
    %ballot = call i32 @vote(i32 %mask, i32 %mode, i32 %wide)
    %truth = icmp ne i32 %ballot, 0
    %first = insertvalue {i32, i1} zeroinitializer, i32 %ballot, 0
    %both = insertvalue {i32, i1} %first, i1 %truth, 1
    ret {i32, i1} %both
}
define i32 @__nv_ffsll(i64 %bits) {
    %zeros = call i64 @llvm.cttz.i64(i64 %bits, i1 false)
    %next = add i64 %zeros, 1
    %position = urem i64 %next, 65
    %narrow = trunc i64 %position to i32
    ret i32 %narrow
}
"""
ASSEMBLY = {
    "%dynamic_smem_size": "nvvm.read.ptx.sreg.dynamic_size",
    "%lanemask_lt": "nvvm.read.ptx.sreg.lanemask_lt",
    "activemask": "active_lanes",
}


def target_machine():
    return llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)


@functools.cache
def shared_memory(name):
    return np.empty(SHARED_BYTES, np.uint8)


@functools.cache
def libdevice(name, result, *parameters):
    """Cached, since the callback must outlive the code that calls it."""
    meaning, convert = pkgutil.resolve_name(MEANINGS[name]), int if result.startswith("i") else float
    kinds = [C_TYPES[kind] for kind in parameters]

    def call(*args):
        return convert(meaning(*(np.dtype(kind).type(arg) for kind, arg in zip(kinds, args))))

    return ctypes.CFUNCTYPE(C_TYPES[result], *kinds)(call)


def c_arguments(x):
    """As Numba flattens a value."""
    if isinstance(x, np.ndarray):
        return map(ctypes.c_int64, (0, 0, x.size, x.itemsize, x.ctypes.data, *x.shape, *x.strides))
    parts = (np.real(x), np.imag(x)) if np.iscomplexobj(x) else (x,)
    return [np.ctypeslib.as_ctypes_type(np.asarray(part).dtype)(np.asarray(part).item()) for part in parts]


def positions(extents, descending):
    return [zyx[::-1] for zyx in itertools.product(*map(range, extents[::-1]))][:: -1 if descending else 1]


class Program:
    def __init__(self, texts, entry):
        self.entry, self.shared = entry, {}
        self.module, *callees = (llvm.parse_assembly(self._for_host(text)) for text in texts)
        for callee in callees:
            self.module.link_in(callee)
        # These fold `np.float32(0.5)`. Combining instructions would also narrow some arithmetic in float64.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_aggressive_dce_pass()
        passes.run(self.module, llvm.create_pass_builder(target_machine(), llvm.create_pipeline_tuning_options(0)))

    def _for_host(self, text):
        def external(match):
            name, dynamic, kind = match.groups()
            self.shared[name] = shared_memory("dynamic" if dynamic else name)
            return f'@"{name}" = external addrspace(3) global {kind}'

        text = re.sub(r"(?m)^target .*", "", nvvm.llvm_replace(text)).replace("llvm.nvvm.", "nvvm.")
        for word, function in ASSEMBLY.items():
            text = re.sub(rf'asm sideeffect ".*{word}.*;", "=r"', f"@{function}", text) + f"\ndeclare i32 @{function}()"
        text = re.sub(r'@"(\w+)" = (external )?addrspace\(3\) global (\[.*\])(?: undef)?', external, text)
        return text

    def float64(self):
        lines = str(self.module).splitlines()
        return tuple(
            line.strip() for line in lines if line.startswith(" ") and re.search(r"(?<![%@.\w])double\b", line)
        )

    @functools.cached_property
    def engine(self):
        self.module.link_in(llvm.parse_assembly(INTRINSICS))
        for function in self.module.functions:
            name, kind = function.name, function.global_value_type
            if name.startswith("__nv_") and name[5:] in MEANINGS:
                kinds = map(str, (kind.get_function_return(), *kind.get_function_parameters()))
                llvm.add_symbol(name, ctypes.cast(libdevice(name[5:], *kinds), ctypes.c_void_p).value)
            elif function.is_declaration and not name.startswith("llvm.") and name not in CALLBACKS:
                raise LookupError(f"the replay has no stand-in for {name}")
        for name, memory in self.shared.items():
            llvm.add_symbol(name, memory.ctypes.data)
        engine = llvm.create_mcjit_compiler(self.module, target_machine())
        engine.finalize_object()
        return engine

    def run(self, snapshot, descending):
        """The arguments as the kernel leaves them."""
        args = snapshot.arguments()
        flat = [part for x in args for part in c_arguments(x)]
        kernel = ctypes.PYFUNCTYPE(None, *map(type, flat))(self.engine.get_function_address(self.entry))
        registers[6:-2] = *snapshot.threads, *snapshot.blocks, snapshot.shared, scheduling.WARP
        threads = positions(snapshot.threads, False)

        def enter(rank):
            lane = rank % scheduling.WARP
            registers[:3], registers[-2:] = threads[rank], (lane, (1 << lane) - 1)

        for registers[3:6] in positions(snapshot.blocks, descending):
            for memory in self.shared.values():
                memory.fill(0xFF)
            scheduling.run_block(range(len(threads))[:: -1 if descending else 1], enter, lambda: _run(kernel, flat))
        return args


def _run(kernel, args):
    with np.errstate(all="ignore"):
        kernel(*args)

"""Runs a kernel's own LLVM IR on the host, so its arithmetic has the types that it has on a GPU.

Each thread runs until its next barrier, in a fixed order. Where a barrier is missing, the two orders disagree, or one
reads the NaNs that each block's shared memory starts with. libdevice is replaced by NumPy and SciPy.
"""

import ctypes
import functools
import itertools
import pkgutil
import re

import greenlet
import llvmlite.binding as llvm
import numpy as np
from numba.cuda.cudadrv import nvvm

from adjoin.runtime.maths.overrides import LIBDEVICE, OVERRIDES, PREDICATES

SHARED_BYTES = 48 * 1024
REGISTERS = [f"{name}.{axis}" for name in ("tid", "ctaid", "ntid", "nctaid") for axis in "xyz"] + ["dynamic_size"]
MEANINGS = LIBDEVICE | {symbol: OVERRIDES[name].host for name in PREDICATES for symbol in OVERRIDES[name].libdevice}
C_TYPES = {"float": ctypes.c_float, "double": ctypes.c_double, "i32": ctypes.c_int32, "i64": ctypes.c_int64}

registers = np.zeros(len(REGISTERS), np.int32)
barrier = ctypes.CFUNCTYPE(None)(lambda: greenlet.getcurrent().parent.switch())

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
llvm.add_symbol("nvvm.barrier0", ctypes.cast(barrier, ctypes.c_void_p).value)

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
        text = re.sub(r'asm sideeffect ".*%dynamic_smem_size;", "=r"', "@nvvm.read.ptx.sreg.dynamic_size", text)
        text = re.sub(r'@"(\w+)" = (external )?addrspace\(3\) global (\[.*\])(?: undef)?', external, text)
        return f"{text}\ndeclare i32 @nvvm.read.ptx.sreg.dynamic_size()"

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
            elif function.is_declaration and not name.startswith("llvm.") and name != "nvvm.barrier0":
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
        registers[6:] = *snapshot.threads, *snapshot.blocks, snapshot.shared
        for registers[3:6] in positions(snapshot.blocks, descending):
            for memory in self.shared.values():
                memory.fill(0xFF)
            threads = {position: greenlet.greenlet(_run) for position in positions(snapshot.threads, descending)}
            while threads:
                for registers[:3], thread in threads.items():
                    thread.switch(kernel, flat)
                threads = {position: thread for position, thread in threads.items() if not thread.dead}
        return args


def _run(kernel, args):
    with np.errstate(all="ignore"):
        kernel(*args)

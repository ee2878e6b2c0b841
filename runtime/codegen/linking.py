"""Makes machine code that belongs to no one module, and loads it for one.

What differs between modules, the code reads from a table of addresses: the subroutines and host functions that it
calls, and the exceptions that it raises, with their messages and lines. A *link* says how to find one of those. Each
loading has its own table, so modules that share a function's code still raise their own errors.
"""

import ctypes
import functools
import itertools
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir
from numba.core import callconv
from numba.core import ir as numba_ir
from numba.core.runtime import rtsys

from adjoin.runtime.codegen.contents import Contents
from adjoin.runtime.codegen.native import BYTES, UNMASKED
from adjoin.runtime.codegen.optimiser import OptimisingLibrary
from adjoin.runtime.codegen.unwinding import UnwindingLower

# Every symbol starts with this. Loading writes a number of the same length over it, so no two loadings share a name.
PREFIX = "adjoin_6f1c9e4b27d3a850_"
Link = tuple[Callable[..., int], tuple[int, ...], tuple[Any, ...]]  # a function, of these things and these details
_loadings = itertools.count()
_kept: list[object] = []  # what has an address in machine code, which LLVM never frees


@dataclass(frozen=True)
class Object:
    """The machine code of a function, and what is needed to load it."""

    code: bytes
    links: Sequence[Link]
    setups: Sequence[Callable[[], None]]  # which tell LLVM where BLAS and the like are
    result: Any  # its Numba type
    constants: Sequence[object]  # that the wrapper for Python reads


class ObjectLibrary(OptimisingLibrary):
    """Takes one function with its routines, and gives an object file in place of running code."""

    def __init__(self, context: Any, contents: Contents, unmasked: bool) -> None:
        super().__init__(context.codegen(), contents.things[0].__name__)
        self.contents, self.links = contents, dict[Link, int]()
        setattr(self, UNMASKED, unmasked)

    def emit(self, exports: dict[str, str]) -> bytes:
        """`exports` has, by their present names, those that a `Loading` is to know some symbols by."""
        for symbol in self._definitions():
            if symbol.name in exports:
                symbol.name = PREFIX + exports[symbol.name]
            elif symbol.linkage == binding.Linkage.external:
                symbol.linkage = "internal"  # so a routine that was inlined is not compiled again
        self.finalize()
        code: bytes = self._codegen._tm.emit_object(self._final_module)
        return code

    def _definitions(self) -> list[Any]:
        module = self._final_module
        return [symbol for symbol in (*module.functions, *module.global_variables) if not symbol.is_declaration]

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._verify_declare_only_symbols()
        self.contents.is_complete &= not self._dynamic_globals
        # Numba's names have serial numbers, which mean other functions in another process.
        for symbol in self._definitions():
            if not symbol.name.startswith((PREFIX, "llvm.")):
                symbol.linkage = "private"
        self._finalized = True


class Loading:
    """An object in this process, for the `things` of one module. It must not run until its `table` is filled."""

    def __init__(self, stored: Object, things: Sequence[Any]) -> None:
        self.stored, self.prefix = stored, f"adjoin_{next(_loadings):016x}_"
        self.links = [(find, (*(things[k] for k in positions), *details)) for find, positions, details in stored.links]
        self.table = kept((ctypes.c_void_p * len(self.links))())

    def place(self, context: Any) -> None:
        """Objects share pages of memory if all are placed before an address is asked of any."""
        rtsys.initialize(context)  # machine code needs Numba's allocator, but not its compiler, which is slow to set up
        for setup in self.stored.setups:
            setup()
        binding.add_symbol(f"{self.prefix}links", ctypes.addressof(self.table))
        code = self.stored.code.replace(PREFIX.encode(), self.prefix.encode())
        self._engine = context.codegen()._engine._ee
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))

    def address(self, export: str) -> int:
        return int(self._engine.get_global_value_address(self.prefix + export))


def kept(thing: Any) -> Any:
    _kept.append(thing)
    return thing


def linked(context: Any, builder: Any, find: Callable[..., int], things: Sequence[Any], *details: Any) -> Any:
    """The address that `find(*things, *details)` gives when the code is loaded. Details must not vary by module."""
    library = context.active_code_library
    if not isinstance(library, ObjectLibrary):  # it is the user's, and with this address Numba will not cache it
        return context.add_dynamic_addr(builder, find(*things, *details), info="adjoin")
    link = find, tuple(map(library.contents.position, things)), details
    row = library.links.setdefault(link, len(library.links))
    if (table := builder.module.globals.get(f"{PREFIX}links")) is None:
        table = ir.GlobalVariable(builder.module, ir.ArrayType(BYTES, 0), f"{PREFIX}links")
        table.global_constant = True
    return builder.load(builder.gep(table, [ir.IntType(32)(0), ir.IntType(32)(row)]))


class LinkingLower(UnwindingLower):
    """Lowers each `raise` as a link, which names its line and message by their places in the bytecode."""

    def pre_lower(self) -> None:
        super().pre_lower()
        statements = [each for block in self.blocks.values() for each in block.body]
        values = [each.value for each in statements if isinstance(each, numba_ir.Assign)]
        strings = sum(isinstance(each, numba_ir.Const) and isinstance(each.value, str) for each in values)
        if strings > sum(len(each.exc_args or ()) for each in statements if isinstance(each, numba_ir.StaticRaise)):
            self._keep_from_disk()  # a key has no strings

    def _keep_from_disk(self) -> None:
        if isinstance(self.library, ObjectLibrary):
            self.library.contents.is_complete = False

    @functools.cached_property
    def _offsets(self) -> dict[int, int]:
        return {line: start for start, _, line in reversed([*self.func_ir.func_id.code.co_lines()])}

    def lower_static_raise(self, statement: Any) -> None:
        function, args = self.func_ir.func_id.func, statement.exc_args or ()
        constants = function.__code__.co_consts
        if statement.exc_class is None or not all(isinstance(arg, str) and arg in constants for arg in args):
            self._keep_from_disk()
            return super().lower_static_raise(statement)  # type: ignore[no-any-return]
        details = self._offsets[self.loc.line], tuple(map(constants.index, args))
        record = linked(self.context, self.builder, _exception_record, [function, statement.exc_class], *details)
        place = self.call_conv._get_excinfo_argument(self.function)
        self.builder.store(self.builder.bitcast(record, place.type.pointee), place)
        self.builder.ret(callconv.RETCODE_USEREXC)


class _ExceptionRecord(ctypes.Structure):
    """Numba's `excinfo_t`. It unpickles the data once for each address and digest."""

    _fields_ = [
        ("data", ctypes.c_char_p),
        ("size", ctypes.c_int32),
        ("digest", ctypes.c_char_p),
        ("unwrap", ctypes.c_void_p),
        ("dynamic", ctypes.c_int32),
    ]


class _Raise:
    """Its pickle loads as what Numba raises, which is worked out only then."""

    def __init__(self, *link: Any) -> None:
        self.link, self.number = link, len(_kept)
        kept(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _exception, (self.number,)


def _exception_record(function: Any, error: type, offset: int, args: Sequence[int]) -> int:
    data = pickle.dumps(_Raise(function.__code__, error, offset, args))
    return ctypes.addressof(kept(_ExceptionRecord(data, len(data), bytes(20))))


def _exception(number: int) -> tuple[Any, ...]:
    code, error, offset, args = _kept[number].link  # type: ignore[attr-defined]
    line = next(line for _, end, line in code.co_lines() if offset < end)
    return error, tuple(code.co_consts[k] for k in args), (code.co_name, code.co_filename, line)

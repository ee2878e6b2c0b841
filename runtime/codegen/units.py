"""The emitted functions that are compiled by themselves: those that Python calls, and subroutines.

Each has machine code for every signature, masked or not, which is found on disk by its contents or else compiled.
A caller's code depends only on the types that its subroutines take and give, so an edit compiles only what it changed.
"""

import ctypes
import sys
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

from numba import _dynfunc, config
from numba.core import compiler, sigutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment
from numba.core.registry import CPUDispatcher, cpu_target

from adjoin import collector
from adjoin.runtime.codegen import linking, status, stored
from adjoin.runtime.codegen.contents import LINKED, Contents
from adjoin.runtime.codegen.host import annotated_result
from adjoin.runtime.codegen.jit import lower_into
from adjoin.runtime.codegen.linking import Loading, Object, ObjectLibrary, linked
from adjoin.runtime.codegen.native import UNMASKED, F, call_emitted, native

Types = tuple[Any, ...]
Unit = tuple[Any, Types, bool]  # a function, the types of its arguments, and whether it is unmasked
_loaded: dict[Unit, Loading] = {}


def _compile(contents: Contents, args: Types, unmasked: bool) -> Object:
    function = contents.things[0]
    library, wrapped = ObjectLibrary(cpu_target.target_context, contents, unmasked), not hasattr(function, LINKED)
    result = lower_into(library, function, args, None if wrapped else annotated_result(function), wrapped)
    names = result.fndesc
    exports = {names.llvm_func_name: "function"}
    if wrapped:
        exports |= {names.llvm_cpython_wrapper_name: "wrapper", names.env_name: "environment"}
    code = library.emit(exports)
    constants = list(result.env.consts)
    return Object(code, list(library.links), list(library._reload_init), names.restype, constants)


def _find(function: Any, args: Types, unmasked: bool) -> Loading:
    contents, machine = Contents(function), cpu_target.target_context.codegen().magic_tuple()
    file = stored.file_for(function, contents.key, (args, unmasked, machine))
    if (code := file.read() if file and contents.is_complete else None) is None:
        with collector.paused():
            code = _compile(contents, args, unmasked)
        if file and contents.is_complete:
            file.write(code)
    status.advance(*(each for each in _emitted(contents) if each is function or not hasattr(each, LINKED)))
    return Loading(code, contents.things)


def _emitted(contents: Contents) -> list[Any]:
    """Its functions that have machine code."""
    return [thing for thing in contents.things if hasattr(thing, "exact")]


def _count(function: Any) -> int:
    """Of the functions that it leads to."""
    found, units = {function}, [function]
    for unit in units:
        new = set(_emitted(Contents(unit))) - found
        found |= new
        units += [each for each in new if hasattr(each, LINKED)]
    return len(found)


def _load(wanted: Unit) -> Loading:
    """Together with the subroutines that it leads to. If that is interrupted, none of them counts as loaded."""
    loadings, pending = dict[Unit, Loading](), [wanted]
    with status.task(wanted[0].__name__.strip("_"), lambda: _count(wanted[0])):
        status.stage("machine code")
        while pending:
            if (unit := pending.pop()) not in _loaded and unit not in loadings:
                loadings[unit] = _find(*unit)
                pending += [callee for find, callee in loadings[unit].links if find is _subroutine_address]
    for loading in loadings.values():
        loading.place(cpu_target.target_context)
    every = ChainMap(loadings, _loaded)
    for loading in loadings.values():
        for row, (find, args) in enumerate(loading.links):
            loading.table[row] = every[args].address("function") if find is _subroutine_address else find(*args)
    _loaded.update(loadings)
    return _loaded[wanted]


def _subroutine_address(function: Any, args: Types, unmasked: bool) -> int:
    return _load((function, args, unmasked)).address("function")


def _call(context: Any, builder: Any, address: Any, signature: Any, args: Sequence[Any]) -> Any:
    convention = context.call_conv
    callee = builder.bitcast(address, convention.get_function_type(signature.return_type, signature.args).as_pointer())
    return call_emitted(context, builder, callee, signature, args)


class _Dispatcher(CPUDispatcher):
    """Numba's choice among signatures, with machine code from here."""

    unmasked = False

    @global_compiler_lock
    def compile(self, wanted: Any) -> Any:
        args = tuple(sigutils.normalize_signature(wanted)[0])
        if args not in self.overloads:
            self._add(args, _load((self.py_func, args, self.unmasked)))
        return self.overloads[args].entry_point

    @global_compiler_lock
    def machine_code(self, args: Types) -> tuple[int, Any]:
        """The address of the code for these types, which has Numba's convention, and the type of its result."""
        loading = _load((self.py_func, args, self.unmasked))
        return loading.address("function"), loading.stored.result

    def _add(self, args: Types, loading: Loading) -> None:
        code, address_of = loading.stored, loading.address
        environment, signature = linking.kept(Environment({})), code.result(*args)
        environment.consts[:] = code.constants
        ctypes.c_void_p.from_address(address_of("environment")).value = id(environment)
        entry = _dynfunc.make_function(sys.modules[__name__], self.__name__, "", address_of("wrapper"), environment, ())

        def from_numba(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
            """With this address in it, Numba will not cache the caller."""
            address = context.add_dynamic_addr(builder, address_of("function"), info="adjoin")
            return _call(context, builder, address, signature, args)

        self.targetctx.insert_func_defn([(from_numba, entry, args)])
        self.add_overload(compiler.compile_result(signature=signature, entry_point=entry, objectmode=False))


def compiled(*, exact: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function that Python calls."""

    def decorate(function: Callable[..., Any]) -> Any:
        vars(function).update(exact=exact, disjoint=False)
        return function if config.DISABLE_JIT else _Dispatcher(function, targetoptions={"nopython": True})

    return decorate


def unmasked(dispatcher: Any) -> Any:
    """A compiled function over again, with each `chain` a plain product. Neither is compiled until it is called."""
    if not isinstance(dispatcher, _Dispatcher):
        return dispatcher
    twin = _Dispatcher(dispatcher.py_func, targetoptions={"nopython": True})
    twin.unmasked = True
    return twin


def subroutine(*, exact: bool = False) -> Callable[[F], F]:
    """Compile a function by itself, for compiled functions to call. Its result's Numba type must be annotated."""

    def decorate(function: F) -> F:
        def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
            details = tuple(signature.args), getattr(context.active_code_library, UNMASKED, False)
            address = linked(context, builder, _subroutine_address, [function], *details)
            return _call(context, builder, address, signature, args)

        vars(function).update({LINKED: "subroutine"}, exact=exact, disjoint=False)
        return native(lambda *args: annotated_result(function), codegen)(function)

    return decorate

"""Calls of code that cannot be read and has no rule. If it can reach differentiated data, then whatever real numbers it
returns or writes are lost: they are refused, should they affect the result.
"""

import ctypes
import functools
import io
import itertools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.record.operations import bare, is_inexact, is_tracked, is_writable, renewed
from adjoin.compiler.record.python.reach import (
    MOST_FAR,
    file_name,
    holds,
    is_inert,
    is_library_class,
    note_text,
    reachable,
    reaches,
)
from adjoin.compiler.record.registry import unread
from adjoin.compiler.record.state import ACTIVE, IDLE, Recording
from adjoin.compiler.record.tape.entries import Like, Lost
from adjoin.compiler.record.tape.memory import INEXACT, RULE_CURE
from adjoin.runtime.interpreted import family
from adjoin.runtime.structures import is_trusted

# The ways out of the process: whole packages, and the functions of others whose names begin so.
OUTSIDE = "subprocess _posixsubprocess _socket socket _ssl _sqlite3 sqlite3 http mpi4py zmq".split()
FILES = "posix nt os pathlib shutil tempfile".split()
CHANGES = *"mk make rm remove unlink rename replace copy move touch link symlink ch trunc ftrunc".split(), "put"
PROCESSES = "system", "fork", "exec", "spawn", "posix_spawn", "popen", "kill", "copy", "move", "rename"
WRITERS = "save", "dump", "write", "tofile", "to_csv", "to_netcdf", "to_hdf", "to_pickle", "to_parquet", "to_excel"
CYTHON_FUNCTIONS = "cython_function_or_method", "fused_cython_function"  # each version has classes of its own
LARGEST_STATUS = 1 << 16
IMMUTABLE_TYPE = 1 << 8  # the flag of a class that is written in C


def definer(function: Any) -> Any:
    """The class of a method that is written in C, or else the function itself."""
    if type(function) is types.BuiltinFunctionType and isinstance(function.__self__, type):
        return function.__self__
    return getattr(function, "__objclass__", function)


def package_of(function: Any) -> str:
    module = getattr(definer(function), "__module__", None) or type(function).__module__
    return str(module).partition(".")[0]


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", getattr(function, "__name__", f"a {type(function).__name__}"))
    module = getattr(getattr(function, "__objclass__", function), "__module__", None)
    return f"{module}.{name}" if module and module != "builtins" else str(name)


def acts_outside(function: Any) -> bool:
    """Whether a library's function may do what cannot be undone, as writing to a file."""
    name, package = str(getattr(function, "__name__", "")), package_of(function)
    if package in FILES and name.startswith(CHANGES) or name.startswith(WRITERS) and name != "dumps":
        return True
    return passes_files_on(function)


def passes_files_on(function: Any) -> bool:
    """Whether what has been written to any file may then be elsewhere."""
    name, package = str(getattr(function, "__name__", "")), package_of(function)
    return package in OUTSIDE or package in FILES and name.startswith(PROCESSES)


def note_effect(tape: Recording) -> None:
    if tape is not IDLE:
        tape.effect = tape.effect or tape.stack()
    if tape.is_rerun:
        tape.refuse("this call has effects, so the function cannot be run again to confirm its derivative")


class Unknown:
    """Calls the function. `callee` gives what records a function, for those that it is given to call back."""

    def __init__(self, function: Any, callee: Callable[[Any], Any], why: str = "") -> None:
        self.function, self.callee, self.why = function, callee, why
        self.by_address = family(function) == "native" and type(function).__name__ != "fortran"
        is_known = is_trusted(definer(function)) or type(function).__name__ == "fortran"
        self.is_foreign = self.by_address or not (is_known or is_library_class(type(function)) and _is_object(function))
        self.has_effects, self.passes_files_on = self.by_address or acts_outside(function), passes_files_on(function)

    @unread
    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        tape, function = ACTIVE.tape, self.function
        if self.has_effects and not any(isinstance(x, (io.StringIO, io.BytesIO)) for x in args):
            note_effect(tape)
        tape.has_leaked |= self.passes_files_on and bool(tape.fed)
        is_fed = bool(tape.fed) and package_of(function) in tape.fed
        roots = [function, *args, *keywords.values(), *(tape.exposed if self.by_address else ())]
        if not (is_fed or self.by_address) and is_inert(tape, roots if _is_object(function) else roots[1:]):
            result = function(*args, **keywords)
        else:
            call = _Call(tape, self, roots, is_fed)
            result = function(*map(call.watched, args), **{key: call.watched(x) for key, x in keywords.items()})
            result = call.finished(result, (*args, *keywords.values())) if call.is_reached else result
        if self.is_foreign and result is None and self._changes_hidden_state(args):
            note_effect(tape)
        return result

    def _changes_hidden_state(self, args: tuple[Any, ...]) -> bool:
        """Of a call that returns nothing, and so is made for what it changes."""
        if getattr(self.function, "__name__", "") == "__init__":
            return False
        return bool(args) and _is_native_object(args[0]) or not any(isinstance(x, np.ndarray) for x in args)


def _is_object(function: Any) -> bool:
    """Whether a callable may hold data of its own."""
    return not isinstance(function, (type, types.BuiltinFunctionType, types.MethodDescriptorType)) and (
        type(function).__name__ not in ("wrapper_descriptor", *CYTHON_FUNCTIONS)
    )


class _Call:
    def __init__(self, tape: Recording, native: Unknown, roots: list[Any], is_fed: bool) -> None:
        self.tape, self.native, self.roots = tape, native, roots
        self.before = list(itertools.islice(reachable(roots), MOST_FAR))
        self.is_reached = is_fed or len(self.before) == MOST_FAR or any(holds(tape, x) for x in self.before)
        arrays = [bare(x) for x in self.before if isinstance(x, np.ndarray)]
        arrays += [np.asarray(x) for x in self.before if isinstance(x, memoryview)]
        self.arrays = [(x, x.copy()) for x in arrays if is_writable(x) and not x.dtype.hasobject]
        for array in arrays:
            tape.will_write(array)
            if self.is_reached or native.is_foreign:
                tape.expose(array)
        self.roots_before = {id(tape.root(x)) for x in arrays}
        self.known = set(map(id, self.before)) | self.roots_before

    def watched(self, value: Any) -> Any:
        """A callback is recorded. What it is given may depend on whatever the native code has seen."""
        is_callback = issubclass(type(value), (types.FunctionType, types.MethodType, functools.partial))  # no proxy
        if not is_callback or is_trusted(value) and is_inert(self.tape, [value]):
            return value

        @functools.wraps(value)
        def callback(*args: Any, **keywords: Any) -> Any:
            if ACTIVE.tape is not self.tape:  # it was kept for later, or for another thread
                return value(*args, **keywords)
            args = tuple(map(self._lost, args)) if self.is_reached else args
            result = self.native.callee(value)(*args, **keywords)
            self.is_reached = self.is_reached or reaches(self.tape, result, args)
            return result

        return callback

    def finished(self, result: Any, args: tuple[Any, ...]) -> Any:
        tape, native = self.tape, self.native
        for array, old in self.arrays:
            if array.tobytes() != old.tobytes() or self._may_be_output(array, args, result):
                self._overwritten(array)
        self._note_leak()
        selves = {id(native.function), *map(id, args[:1])}
        if type(result) is int and abs(result) > LARGEST_STATUS:  # a checksum, by which a memo may know the data
            tape.edges.note_always(tape)
        if native.is_foreign and _is_status(result):
            tape.fed.add(package_of(native.function))
        for each in self.before:
            if _is_native_object(each) and (_is_status(result) or native.by_address or id(each) in selves):
                tape.holders[id(each)] = each
        result = self._lost(result)
        for each in itertools.islice(reachable(self.roots), MOST_FAR):  # it may have kept what it computed
            self._lose_if_new(each)
        return result

    def _note_leak(self) -> None:
        """Data that went to a file comes back from that file. If it went anywhere else, any text may have it."""
        streams = [x for x in self.before if isinstance(x, io.IOBase)]
        names = {file_name(x) for x in streams if not isinstance(x, (io.StringIO, io.BytesIO))}
        if self.native.has_effects and (not streams or None in names or self.native.passes_files_on):
            self.tape.has_leaked = True
        elif self.native.has_effects:
            self.tape.fed.update(filter(None, names))
            self.tape.digits.add("")  # text is now worth a look

    def _may_be_output(self, array: Any, args: tuple[Any, ...], result: Any) -> bool:
        """It may have been given the numbers that it had, if only because its memory has served before."""
        tape, native = self.tape, self.native
        if native.by_address:
            return True
        root, results = tape.root(array), result if isinstance(result, tuple) else [result]
        if not any(isinstance(x, np.ndarray) and tape.root(x) is root for x in args) or acts_outside(native.function):
            return False
        if tape.holds(array):
            return result is None or native.is_foreign and _is_status(result)
        return _is_status(result) or any(isinstance(x, np.ndarray) and tape.root(x) is root for x in results)

    def _reason(self) -> str:
        why = self.native.why or "it is native code that adjoin has no rule for"
        return f"the result depends on differentiated data through {name_of(self.native.function)}, but {why}"

    def _overwritten(self, array: Any) -> None:
        for part in [array[name] for name in array.dtype.names] if array.dtype.names else [array]:
            if is_inexact(part):
                node = self.tape.append(Lost(part.shape, self.tape.stack(), self._reason(), RULE_CURE))
                self.tape.wrote(part, ..., node, Like(part.shape, False))

    def _lost(self, value: Any) -> Any:
        if isinstance(value, INEXACT) and id(value) not in self.known and not is_tracked(self.tape, value):
            return self.tape.lose(renewed(value), self._reason())  # it may be a constant that others use, such as NaN
        for each in itertools.islice(reachable([value]), MOST_FAR):
            self._lose_if_new(each)
        return value

    def _lose_if_new(self, value: Any) -> None:
        tape = self.tape
        if id(value) in self.known:
            return
        is_old_memory = isinstance(value, np.ndarray) and id(tape.root(value)) in self.roots_before
        self.known.add(id(value))
        self.before.append(value)
        if isinstance(value, np.ndarray):
            if not is_old_memory:
                self._overwritten(bare(value))
                if value.dtype.kind in "SU":
                    note_text(tape, str(value.tolist()))
        elif isinstance(value, INEXACT):
            if id(value) not in tape.numbers:
                tape.lose(value, self._reason())
        elif isinstance(value, (str, bytes, bytearray)):
            note_text(tape, value)
        elif _is_native_object(value):
            tape.holders[id(value)] = value


def _is_status(result: Any) -> bool:
    return result is None or type(result) is int


def _is_native_object(value: Any) -> bool:
    """Whether it may have numbers in it that Python cannot see."""
    cls = type(value)
    if isinstance(value, (ctypes.Array, ctypes.Structure, ctypes._SimpleCData, ctypes._Pointer)):
        return True
    if cls.__module__ in ("builtins", "numpy", "numpy.dtypes", "weakref", "collections", "re"):
        return cls is bytearray or cls.__name__ == "PyCapsule"
    bases = (base for base in cls.__mro__ if base.__module__ not in ("builtins", "numpy", "collections"))
    is_routine = callable(value) and (
        hasattr(cls, "__get__") or hasattr(value, "__name__") or cls.__name__ == "fortran"
    )
    return not (is_routine or cls is functools.partial) and any(map(is_written_in_c, bases))


def is_written_in_c(cls: type) -> bool:
    return bool(cls.__flags__ & IMMUTABLE_TYPE) or isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)

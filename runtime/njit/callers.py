"""What the user's own `@njit` code needs to call a derivative: a type for the callee, and a tape."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model, unbox

from adjoin.runtime.codegen.host import call_python
from adjoin.runtime.codegen.native import fail_if, native
from adjoin.runtime.codegen.unwinding import UnwindingCompiler
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.tape import Tape, TapeType

OUTSIDE = "Call it outside the @njit function, or inside `with numba.objmode`."
_callees: dict[tuple[Any, ...], Any] = {}  # for good, since machine code refers to their constants
_tapes: dict[int, Tape] = {}  # by thread, so that one that an exception left open is closed by the next call


class Callee(types.Callable, types.Opaque):
    """Like a Numba dispatcher, it is known at compile time, and is compiled for the arguments of each call."""

    def __init__(self, function: Any) -> None:
        self.function, self.overloads = function, dict[tuple[Any, ...], Any]()
        super().__init__(f"adjoin({function!r} at {hash(function):#x})")

    def __init_subclass__(cls) -> None:
        register_model(cls)(models.OpaqueModel)
        unbox(cls)(lambda kind, thing, c: NativeValue(c.context.get_dummy_value()))

    @property
    def key(self) -> Any:
        return self.function

    def dispatcher(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """A Numba function that takes arguments of these types."""
        raise NotImplementedError

    def get_call_type(self, context: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if (key := (self.function, tuple(args), tuple(keywords.items()))) not in _callees:
            _callees[key] = self.dispatcher(args, keywords)
        callee = types.Dispatcher(_callees[key])
        signature = callee.get_call_type(context, args, keywords)
        self.overloads[signature.args, signature.pysig] = callee.get_impl_key(signature)
        return signature

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, signature: Any) -> Any:
        return self.overloads[signature.args, signature.pysig]


class Script:
    """The text of a function for Numba to compile, and its globals."""

    def __init__(self, scope: Mapping[str, Any]) -> None:
        self.scope = {name: thing for name, thing in scope.items() if not name.startswith("__")}

    def known(self, thing: Any) -> str:
        """A global name for it, which no parameter or leaf has."""
        self.scope[name := f"__{len(self.scope)}__"] = thing
        return name

    def run(self, kernel: Any, args: Sequence[str], results: Sequence[str], taped: bool) -> list[str]:
        given = [*args, f"{self.known(_open_tape)}()"] if taped else args
        line = f"{', '.join(results) or '_'} = {self.known(kernel)}({', '.join(given)})"
        return [line, f"{self.known(_close_tape)}()"] if taped else [line]

    def compiled(self, parameters: Sequence[str], lines: Sequence[str]) -> Any:
        start = [f"def __call__({', '.join(parameters)}):", f"{self.known(_keep_out_of_caches)}()"]
        exec("\n    ".join([*start, *lines]), self.scope)
        return numba.njit(self.scope["__call__"], pipeline_class=UnwindingCompiler)


def _open_tape() -> int:
    _close_tape()
    _tapes[threading.get_ident()] = tape = Tape.open()
    return tape.address


def _close_tape() -> int:
    if (tape := _tapes.pop(threading.get_ident(), None)) is not None:
        tape.close()
    return 0


def _in_python(function: Any, result: Any) -> None:
    def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        return call_python(
            context, builder, lambda api: api.unserialize(api.serialize_object(function)), [], types.intp
        )

    native(lambda: result, codegen)(function)


_in_python(_open_tape, TapeType())
_in_python(_close_tape, types.intp)


def _address(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    address = context.add_dynamic_addr(builder, id(_tapes), info="adjoin")
    fail_if(context, builder, cgutils.is_null(builder, address), AdjoinError, "")  # a use, or it would be dropped
    return context.get_dummy_value()


@native(lambda: types.none, _address)
def _keep_out_of_caches() -> None:
    """Numba declines to cache code that holds an address. No other process could load this code."""

"""Lets `@njit` code call the public functions of an emitted file.

A gradient whose arguments have just the types that it was written for is called directly. Any other call goes to the
function itself in the interpreter, with its checks, and so does one that meets a singular point or other shapes.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.typing.templates import infer_global
from numba.np.numpy_support import as_dtype

from adjoin.runtime.codegen import threads
from adjoin.runtime.codegen.arrays import reshape
from adjoin.runtime.codegen.native import F
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.njit.callers import OUTSIDE, Callee, Script

# The Numba type of a result, None, or a tuple of these. That of a named tuple starts with the name of its class.
Structure = Any
_calls: list[Callable[..., Any]] = []  # known by their numbers, since Numba pickles what `objmode` refers to


@dataclass(frozen=True)
class Direct:
    """How to call the `sweeps` without the interpreter. The texts are over the parameters and the module's constants.

    `takes` has the type of each number and array, and they are given all but the `unused`. `results` has the positions
    of what the function returns, and `counts` of the counts of events. `fixed` tests what the types tell, and `when`
    what only a run can.
    """

    sweeps: Any
    takes: Mapping[str, Any]
    results: Sequence[int]
    unused: Sequence[int] = ()
    counts: Sequence[int] = ()
    when: str = "True"
    fixed: Callable[..., object] = lambda *args: None


def jittable(gives: Structure = None, direct: Direct | None = None, refused: str = "") -> Callable[[F], F]:
    """`refused` says what the function gives, if Numba's code can have no such thing."""

    def decorate(function: F) -> F:
        vars(function).update(gives=gives, direct=direct, refused=refused)
        infer_global(function, _Entry(function))
        return function

    return decorate


@dataclass
class _Unknown:
    """An argument of which only the type is known."""

    kind: Any


def _interpret(number: int, *args: Any) -> Any:
    return _calls[number](*args)


def _stand_in(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return tuple.__new__(getattr(kind, "instance_class", tuple), map(_stand_in, kind))
    return None if kind == types.none else _Unknown(types.unliteral(kind))


def _classes(values: Any) -> Iterator[type]:
    for value in (each for each in values if isinstance(each, tuple)):
        yield from (type(value), *_classes(value))


def _fits(value: Any, wanted: Any) -> bool:
    kind = value.kind if isinstance(value, _Unknown) else numba.typeof(value)
    if isinstance(wanted, types.Array):
        return isinstance(kind, types.Array) and (kind.dtype, kind.ndim) == (wanted.dtype, wanted.ndim)
    return bool(kind == wanted or wanted == types.float64 and isinstance(kind, types.Integer))


def _converted(value: Any, kind: Any) -> Any:
    """Numba takes an object's type on trust."""
    if isinstance(kind, types.BaseTuple):
        items = (_converted(item, each) for item, each in zip(value, kind, strict=True))
        return tuple.__new__(getattr(kind, "instance_class", tuple), items)
    if kind == types.none:
        return None
    if np.ndim(value) != getattr(kind, "ndim", 0):
        raise AdjoinError(f"a result has {np.ndim(value)} axes, where @njit code expected a {kind}")
    array = np.asarray(value, as_dtype(getattr(kind, "dtype", kind)), order="C")
    return array if isinstance(kind, types.Array) else array[()]


class _Entry(Callee):
    def dispatcher(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        function, script = self.function, Script(inspect.unwrap(self.function).__globals__)
        if function.refused:
            raise AdjoinError(f"{function.__name__} gives {function.refused}, which @njit code cannot take.\n{OUTSIDE}")
        positional = [f"__argument_{k}__" for k in range(len(args))]
        try:
            bound = inspect.signature(function).bind(
                *map(_stand_in, args), **{k: _stand_in(x) for k, x in keywords.items()}
            )
        except TypeError as error:
            raise AdjoinError(f"this call from @njit code does not fit {function.__name__}: {error}") from None
        bound.apply_defaults()
        result = self._type(function.gives, [*_classes(bound.arguments.values()), *script.scope.values()])

        def interpreted(*given: Any) -> Any:
            with threads.alone():  # they are the caller's to use
                return _converted(function(*given[: len(args)], **dict(zip(keywords, given[len(args) :]))), result)

        parameters, lines = [*positional, *keywords], list[str]()
        if self._is_direct(bound.arguments, script.scope):
            given = inspect.signature(function).bind(*positional, **{key: key for key in keywords}).arguments
            named = (f"{key} = {given.get(key) or script.known(x)}" for key, x in bound.arguments.items())
            lines = [*named, *self._direct(script, result)]
        lines += [
            f"with {script.known(numba.objmode)}(__result__={script.known(result)}):",
            f"    __result__ = {script.known(_interpret)}({len(_calls)}, {', '.join(parameters)})",
        ]
        _calls.append(interpreted)
        return script.compiled(parameters, [*lines, "return __result__"])

    def _type(self, structure: Structure, classes: Sequence[Any]) -> Any:
        if not isinstance(structure, tuple):
            return structure or types.none
        if not structure or not isinstance(name := structure[0], str):
            return types.BaseTuple.from_types([self._type(each, classes) for each in structure])
        if (cls := next((x for x in classes if isinstance(x, type) and x.__name__ == name), None)) is None:
            raise AdjoinError(f"{self.function.__name__} was written for an argument that is a {name}")
        return types.BaseTuple.from_types([self._type(each, classes) for each in structure[1:]], cls)

    def _is_direct(self, arguments: Mapping[str, Any], scope: Mapping[str, Any]) -> bool:
        if (direct := self.function.direct) is not None:
            # What is amiss is for the function's own checks to say.
            with contextlib.suppress(AdjoinError, AttributeError, LookupError, TypeError, ValueError):
                direct.fixed(*arguments.values())
                for value in arguments.values():
                    if not isinstance(value, (_Unknown, tuple)):
                        numba.typeof(value)  # a default must be one that Numba can hold
                return all(_fits(eval(path, {**scope, **arguments}), kind) for path, kind in direct.takes.items())
        return False

    def _direct(self, script: Script, result: Any) -> list[str]:
        direct, known = self.function.direct, script.known
        kernel = direct.sweeps if hasattr(direct.sweeps, "py_func") else direct.sweeps.__wrapped__
        names = [f"__result_{k}__" for k in range(max([*direct.results, *direct.counts]) + 1)]
        wanted = (names[k] for k in direct.results)

        def read(path: str, kind: Any) -> str:
            if isinstance(kind, types.Array):
                return f"{known(reshape)}({known(np.ascontiguousarray)}({path}), {path}.shape)"
            return f"{known(as_dtype(kind).type)}({path})"

        def built(kind: Any) -> str:
            if not isinstance(kind, types.BaseTuple):
                return "None" if kind == types.none else next(wanted)
            items = "".join(f"{built(each)}, " for each in kind)
            return f"{known(kind.instance_class) if isinstance(kind, types.BaseNamedTuple) else ''}({items})"

        args = [read(path, kind) for k, (path, kind) in enumerate(direct.takes.items()) if k not in direct.unused]
        lines = script.run(kernel, args, names, taped=kernel.py_func.__code__.co_argcount > len(args))
        lines += [f"if not ({' or '.join(names[k] for k in direct.counts) or False}):", f"    return {built(result)}"]
        return [f"if {direct.when}:", *(f"    {line}" for line in lines)]

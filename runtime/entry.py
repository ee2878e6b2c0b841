"""What an emitted module's entry functions use to check their arguments and to build their results.

A check that fails raises Mismatch, before anything has run. Each `path` is the argument as a message names it.
"""

import contextvars
import enum
import inspect
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from adjoin.runtime.borrowed import for_reading, is_immutable
from adjoin.runtime.errors import AdjoinError, Mismatch
from adjoin.runtime.foreign import has_own_arithmetic, unmasked
from adjoin.runtime.packing import joined as joined
from adjoin.runtime.packing import key_order as key_order
from adjoin.runtime.packing import places as places
from adjoin.runtime.placement import is_device_array, outline
from adjoin.runtime.structures import class_of as class_of
from adjoin.runtime.structures import has_fields, is_trusted
from adjoin.runtime.tables import table as table
from adjoin.runtime.tape import Tape
from adjoin.runtime.tracebacks import Origins as Origins

tape = Tape.open
Array = NDArray[Any]
PLAIN = {bool, int, float, complex, *np.sctypeDict.values()}
SPELLED = {bool, int, float, str, type(None)}
COMPILED = {f"numba.{name}" for name in ("core.registry", "core.ccallback", "np.ufunc.dufunc", "np.ufunc.gufunc")}
LARGE = 1 << 16  # elements
MODERATE = 1 << 48  # sums of integers below this need no test for overflow
_ordinary = weakref.WeakSet[type]()  # the classes whose name is all that `describe` tells of an instance


def _mismatch(path: str, expected: str, value: object) -> NoReturn:
    raise Mismatch(f"this derivative was written for {path} being {expected}, but it is {describe(value)}")


def is_literal(value: object) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(is_literal, value))  # type: ignore[call-overload]
    if isinstance(value, (slice, range)):
        return is_literal((value.start, value.stop, value.step))
    if isinstance(value, (int, float, complex, np.number)):
        return is_plain(value)
    is_simple = value is None or value is ... or isinstance(value, (str, bytes, np.generic, np.dtype))
    return is_simple and not isinstance(value, enum.Enum)


def is_plain(number: object) -> bool:
    """Whether a number computes as Python's or NumPy's do, as one of a subclass may not."""
    return type(number) in PLAIN or not has_own_arithmetic(type(number))


def describe(value: Any) -> str:
    """All that emitted code may rely on of a value, short of its numbers."""
    if type(value) in SPELLED:
        return repr(value)
    if type(value) in _ordinary:
        return f"a {type(value).__name__}"
    if isinstance(value, np.ndarray):
        kind = "array" if type(value) is np.ndarray else type(value).__name__
        return f"a {value.ndim}-D {kind} of {value.dtype}"
    if type(value) in (tuple, list):
        return f"a {type(value).__name__} of {len(value)}"
    if type(value) is dict:
        return f"a dict of {list(value)}"
    if isinstance(value, frozenset):
        return f"a set of {sorted(map(repr, value))}"
    if is_literal(value) or isinstance(value, enum.Enum):
        return repr(value)
    if type(value).__module__ in COMPILED:
        return _describe_compiled(value)
    # Any object with `__get__` counts as a routine.
    if inspect.isroutine(value) and hasattr(value, "__name__") or isinstance(value, (type, types.ModuleType, np.ufunc)):
        return str(getattr(value, "__qualname__", value.__name__))
    if is_device_array(value):
        return f"a {value.ndim}-D device array of {value.dtype}"
    if not hasattr(type(value), "__get__") and not isinstance(value, slice):
        _ordinary.add(type(value))
    return f"a {type(value).__name__}"


def _describe_compiled(function: Any) -> str:
    """With what was declared, and the options that bear on its meaning."""
    if hasattr(function, "gufunc_builder"):
        builder = function.gufunc_builder
        return f"{function.__name__} for {builder.signature} {builder._sigs if function._frozen else ''}"
    if hasattr(function, "native_name"):
        return ", ".join([function.__qualname__, str(function._sig), *map(str, function._compiler.locals.items())])
    if hasattr(function, "ufunc"):
        return f"{function.__name__} for {function.types}" if function._frozen else str(function.__name__)
    declared = [] if function._can_compile else list(map(str, function.nopython_signatures))
    options = [
        f"{key}={x}" for key in ("parallel", "error_model", "forceobj") if (x := function.targetoptions.get(key))
    ]
    return ", ".join([function.__qualname__, *declared, *options, *map(str, function.locals.items())])


def small(*arrays: Array) -> None:
    for array in arrays:
        if array.size >= LARGE:
            raise Mismatch("this derivative was written for small arrays, and uses no threads")


def fixed(value: object, path: str, description: str) -> None:
    if describe(value) != description:
        _mismatch(path, description, value)


def identity(value: Any) -> str:
    """Tells a function or a class from others, in any process, also when its file is run as a script."""
    name = getattr(value, "__qualname__", getattr(value, "__name__", None))
    if name is None or isinstance(value, (np.ufunc, types.ModuleType)):
        return describe(value)
    home = getattr(value, "__module__", None) or ""
    if home in ("__main__", "__mp_main__"):
        home = os.path.basename(getattr(sys.modules[home], "__file__", home)).removesuffix(".py")
    home = home.partition(".")[0] if is_trusted(value) else home.rpartition(".")[2]
    if "<" in name and isinstance(value, types.FunctionType):
        line, column = max((line or 0, column or 0) for _, line, _, column in value.__code__.co_positions())
        name += f" that ends at {line}:{column}"
    return f"{home}.{name}"


def callee(value: object, path: str, name: str) -> None:
    if identity(value) != name:
        raise Mismatch(f"this derivative was written for {path} being {name}, but it is {identity(value)}")


def unchanged(value: Any, path: str, original: Any) -> None:
    """For numbers that a function among the arguments has captured."""
    if not isinstance(value, (list, np.ndarray, np.generic, float, int, complex)) or not (
        np.asarray(value).dtype == np.asarray(original).dtype and np.array_equal(value, original, equal_nan=True)
    ):
        raise Mismatch(f"this derivative was written for another value of {path}. Pass that as an argument.")


def arguments(args: Any, method: str = "jvp") -> Sequence[Any]:
    if not isinstance(args, (tuple, list)):
        raise AdjoinError(f"{method} takes the arguments as one tuple: {method}((x, y), ...)")
    return args


def order(value: Any, highest: int | None = None) -> int:
    """The order of a Taylor expansion. `highest` is the one that an emitted file was written for."""
    if not isinstance(value, (int, np.integer)) or isinstance(value, bool) or value < 0:
        raise AdjoinError(f"the order must be an integer that is 0 or more, not {value!r}")
    if highest is not None and value > highest:
        raise AdjoinError(f"this derivative was written for orders up to {highest}. Emit it with --order {value}.")
    return int(value)


def float_class(value: object) -> type:
    return np.float64 if isinstance(value, np.generic) else float


def require(holds: bool, condition: str) -> None:
    if not holds:
        raise Mismatch(f"this derivative was written for arguments with {condition}")


def exactly(value: object, path: str, kind: str) -> None:
    """For code in which Python's numbers and NumPy's behave differently."""
    if type(value).__name__ != kind:
        _mismatch(path, f"a {kind}", value)


def real(value: Any, path: str) -> np.float64:
    if type(value) is not float and type(value) is not np.float64:
        if not isinstance(value, (float, int, np.integer)) or isinstance(value, bool) or not is_plain(value):
            _mismatch(path, "a float", value)
    return np.float64(value)


def real_and_class(value: Any, path: str) -> tuple[np.float64, type]:
    return real(value, path), float_class(value)


def integer(value: Any, path: str) -> int:
    if not isinstance(value, (int, np.integer)) or isinstance(value, bool) or not is_plain(value):
        _mismatch(path, "an integer", value)
    if not -(2**63) <= value < 2**63:
        raise AdjoinError(f"{path} does not fit in 64 bits")
    return int(value)


def whole(value: Any, path: str, moderate: bool = True) -> int:
    """An integer that is not a narrow one of NumPy's, which would wrap sooner."""
    if type(value) is not int:
        wide = value.dtype == np.int64 if isinstance(value, np.integer) else isinstance(value, int)
        if not wide or isinstance(value, bool) or not is_plain(value):
            _mismatch(path, "an int or an int64", value)
    limit = MODERATE if moderate else 1 << 63
    if not -limit <= value < limit:
        _mismatch(path, f"an integer of at most {limit.bit_length() - 1} bits", value)
    return int(value)


def scalar(value: Any, path: str, dtype: str) -> Any:
    if type(value) is bool and dtype == "bool":
        return np.True_ if value else np.False_
    if not isinstance(value, (bool, complex, np.generic)) or np.asarray(value).dtype != dtype or not is_plain(value):
        _mismatch(path, f"a {dtype}", value)
    return np.dtype(dtype).type(value)


def order_of(value: Any) -> str:
    flags = outline(value).flags
    return "C" if flags.c_contiguous else "F" if flags.f_contiguous else "?"


def check_array(value: Any, path: str, dtype: str, rank: int, order: str, real: bool) -> None:
    """What is asked of an array wherever it is."""
    fits = value.dtype.newbyteorder("=") == dtype or real and value.dtype.kind in "iu" and dtype == "float64"
    if value.ndim != rank or not fits:
        _mismatch(path, f"a {rank}-D array of {dtype}", value)
    if order and order != order_of(value):
        raise Mismatch(f"this derivative reshapes {path}, and was written for another memory order")


def array(
    value: Any, path: str, dtype: str, rank: int, order: str = "", copy: bool = False, real: bool = False
) -> Array:
    """The argument as a C-ordered array that compiled code can take. With `real`, integers will do for floats."""
    if type(value) not in (np.ndarray, np.memmap) or value.ndim != rank:
        _mismatch(path, f"a {rank}-D array of {dtype}", value)
    flags, same = value.flags, value.dtype == dtype
    if not same or order and not (order == "C" and flags.c_contiguous):
        check_array(value, path, dtype, rank, order, real)
    if copy and same and type(value) is np.ndarray:
        return value.copy()
    if copy or not (same and flags.c_contiguous and flags.aligned):
        return np.array(value, dtype, order="C")
    return value if flags.writeable and type(value) is np.ndarray else for_reading(value)


def may_change(value: Any) -> bool:
    """Whether a pullback needs a copy of this argument."""
    return type(value) is np.ndarray and value.base is None or not is_immutable(value)


def items(value: Any, path: str, dtype: str, kinds: Sequence[str]) -> Array:
    """A list of numbers, whose classes have one of these names, as an array."""
    if type(value) is not list or not all(kind.__name__ in kinds for kind in set(map(type, value))):
        _mismatch(path, f"a list of {kinds[0]}", value)
    return np.array(value, dtype)


def distinct(*things: Any) -> bool:
    return len(set(map(id, things))) == len(things)


def separate(written: Mapping[str, str], things: Mapping[str, Any]) -> None:
    """Refuse arguments that are, or overlap, one that is written. `written` says where, for each of those."""
    if all(type(thing) is np.ndarray and thing.base is None for thing in things.values()):
        if distinct(*things.values()):
            return
    things = {path: outline(thing) for path, thing in things.items()}
    views = {path for path, thing in things.items() if isinstance(thing, np.ndarray) and thing.base is not None}
    if not views and distinct(*things.values()):
        return
    for path, where in written.items():
        one = things[path]
        for other_path, other in things.items():
            arrays = (
                isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and (path in views or other_path in views)
            )
            if other_path != path and (
                one is other or arrays and np.may_share_memory(one, other) and np.shares_memory(one, other)
            ):
                raise AdjoinError(f"{where}\n{path} shares its memory with {other_path}. Pass a copy of one of them.")


def part(value: Any, path: str, steps: Sequence[Any]) -> tuple[Any, str]:
    """What these keys, positions and attributes lead to, and its path."""
    try:
        for step in steps:
            keyed = isinstance(value, Mapping) or isinstance(step, int) or has_fields(value)
            value, path = (value[step], f"{path}[{step!r}]") if keyed else (getattr(value, step), f"{path}.{step}")
    except (LookupError, AttributeError, TypeError, ValueError):
        raise AdjoinError(f"{path} is {describe(value)}, which is not the structure that it must have") from None
    return value, path


def check_derivative(value: Any, path: str, given: Any, like: Any) -> None:
    """`given` is `value` as an array."""
    unmasked(value, path)
    if given.dtype.kind not in "iuf" + like.dtype.kind or given.shape != like.shape:
        cure = "\nLeave out the tuple around it." if type(value) is tuple and given.shape == (1, *like.shape) else ""
        raise AdjoinError(
            f"{path} must be numbers of shape {like.shape}, but it is {describe(value)} of shape {given.shape}{cure}"
        )


def derivative(whole: Any, name: str, steps: Sequence[Any], like: Any, copy: bool = False) -> Any:
    """The part of a tangent or a cotangent that belongs to the number or array `like`."""
    value, path = part(whole, name, steps)
    if type(value) is type(like) and type(value) in (float, np.float64, np.float32):
        return np.array(value)
    if type(value) is not np.ndarray and is_device_array(value):
        raise AdjoinError(f"{path} is on the GPU, but the arguments are on the host. Keep all arrays in one place.")
    try:
        given = np.asarray(value)
    except ValueError:
        raise AdjoinError(f"{path} must be numbers of shape {np.shape(like)}, but it is ragged") from None
    like = np.asarray(like)
    check_derivative(value, path, given, like)
    return for_reading(given.astype(like.dtype, order="C", copy=copy or not given.flags.aligned))


def count(whole: Any, name: str, length: int, steps: Sequence[Any] = ()) -> None:
    value, path = part(whole, name, steps)
    if not issubclass(class_of(value), (tuple, list)) or len(value) != length:
        raise AdjoinError(f"{path} must be a tuple or list of {length}, but it is {describe(value)}")


def strong(value: Any, dtype: str) -> Any:
    return np.dtype(dtype).type(value)


def weak(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def instance(cls: Any, /, **values: Any) -> Any:
    """An instance with these fields, made without `__init__`."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, values.values())
    result = cls.__new__(cls)
    for name, value in values.items():
        object.__setattr__(result, name, value)
    return result


def records(kind: str, layout: Any, fields: Sequence[Any]) -> Any:
    """A structured array or a record, whose class has the name `kind`. A field that is given None is zero."""
    dtype = np.lib.format.descr_to_dtype(layout)
    given = {name: field for name, field in zip(dtype.names or (), fields) if field is not None}
    if not given:
        return None
    name, first = next(iter(given.items()))
    result = np.zeros(np.shape(first)[: np.ndim(first) - dtype[name].ndim], dtype)
    for name, field in given.items():
        result[name] = field
    result = result.view(np.recarray) if kind in ("recarray", "record") else result
    return result[()] if kind in ("void", "record") else result


def ordered(entries: dict[Any, Any], ranks: tuple[Any, ...]) -> dict[Any, Any]:
    return dict(entry for _, entry in sorted(zip(map(int, ranks), entries.items()), key=lambda pair: pair[0]))


def like(original: Any, /, **values: Any) -> Any:
    return instance(class_of(original), **values)


def quiet() -> Any:
    """Uncompiled code is as silent about NaN and overflow as compiled code."""
    return np.errstate(all="ignore")


class Pullback:
    """One call at a time, since the calls share a tape."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._lock = function, threading.Lock()
        self._context = contextvars.copy_context()  # which has what the interpreter holds for it

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        with self._lock:
            return self._context.run(self._function, *args, **keywords)

    def __deepcopy__(self, memo: object = None) -> "Pullback":
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        cure = "Send the function and its arguments, and call vjp in the other process."
        raise AdjoinError(f"a pullback cannot be pickled, since its tape refers to this process's memory.\n{cure}")


def messages(*handles: int) -> Any:
    """Around a sweep that communicates."""
    from adjoin.runtime import mpi  # which imports mpi4py

    return mpi.sweep(*handles)


def pullback(function: Callable[..., Any], *kept: object) -> Callable[..., Any]:
    """`kept` is the function's tape and the memory that it refers to."""
    for each in kept:
        if isinstance(each, Tape):
            each.check()
    weakref.finalize(run := Pullback(function), _release, kept).atexit = False
    return run


def _release(kept: Sequence[object]) -> None:
    for each in kept:
        if isinstance(each, Tape):
            each.close()

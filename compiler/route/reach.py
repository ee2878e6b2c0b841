"""What code might use if it ran, judged without running it: by the names that it mentions, and where those lead."""

import contextlib
import functools
import inspect
import itertools
import re
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from adjoin.runtime import interpreted
from adjoin.runtime.placement import is_device_array
from adjoin.runtime.structures import is_trusted

MOST_THINGS, MOST_ITEMS = 3000, 50  # in all, and of one container
SIMPLE = bool, int, float, complex, str, bytes, types.NoneType, np.ndarray, np.generic
# Libraries whose calls act outside the process's Python objects, and names that do in any library.
OUTSIDE = set(
    "_ctypes _thread asyncio cffi concurrent ctypes h5py http matplotlib mpi4py multiprocessing netCDF4 queue rich"
    " shutil socket sqlite3 subprocess tempfile threading urllib wandb".split()
)
ACTS = re.compile(
    r"p?print(_\w+)?|input|write\w*|save\w*|dump|tofile|to_(csv|json|pickle|parquet|hdf|netcdf|zarr|excel|sql)"
    r"|debug|info|warn|warning|error|exception|critical|plot|memmap|open_memmap"
    r"|mkdir|makedirs|rmdir|touch|unlink|rename|chdir|system|popen|kill"
)
AMBIGUOUS = {"log": "logging", "remove": "os", "replace": "os"}  # names that act only beside these modules


class Reach:
    """The `things` and the `names` that the roots lead to. The insides of libraries are left out."""

    def __init__(self, roots: Iterable[Any], names: Iterable[str] = ()) -> None:
        self.things: dict[int, Any] = {}
        self.names = set(names)
        self._spaces: list[Mapping[str, Any]] = []  # of modules, classes and instances
        pending = deque(roots)
        while pending and self.is_whole():
            thing = pending.popleft()
            if not isinstance(thing, SIMPLE) and id(thing) not in self.things:
                self.things[id(thing)] = thing
                pending += self._parts(thing)
            if not pending:  # a name that was met later may pick a member of what was met earlier
                members = (space[name] for space in self._spaces for name in space.keys() & self.names)
                pending += (x for x in members if not isinstance(x, SIMPLE) and id(x) not in self.things)

    def is_whole(self) -> bool:
        return len(self.things) < MOST_THINGS

    def _parts(self, thing: Any) -> Iterable[Any]:
        if isinstance(thing, types.ModuleType):
            self._spaces.append(vars(thing))
            return ()
        if isinstance(thing, (list, tuple, set, frozenset, deque, dict)):
            return itertools.islice(thing.values() if isinstance(thing, dict) else thing, MOST_ITEMS)
        if isinstance(thing, functools.partial):
            return thing.func, thing.args, thing.keywords
        if isinstance(thing, property):
            return thing.fget, thing.fset
        if isinstance(thing, types.FunctionType):
            return () if is_trusted(thing) else self._used_by(thing)
        if isinstance(thing, type):
            own = [vars(base) for base in thing.__mro__ if not is_trusted(base)]
            self._spaces += own
            return [x for members in own for name, x in members.items() if name.endswith("__") and callable(x)]
        if not is_trusted(type(thing)) or isinstance(thing, types.SimpleNamespace):
            self._spaces.append(getattr(thing, "__dict__", {}))
            return [type(thing)]
        return [getattr(thing, name) for name in ("__self__", "__func__", "__wrapped__") if _has(thing, name)]

    def _used_by(self, function: types.FunctionType) -> Iterator[Any]:
        names = set(_names_in(function.__code__))
        self.names |= names
        yield from (function.__globals__[name] for name in names if name in function.__globals__)
        yield from (sys.modules[name] for name in names if name in sys.modules and name not in function.__globals__)
        yield function.__defaults__
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                yield cell.cell_contents

    def may_act(self) -> bool:
        """Whether it may do what cannot be taken back. Changes to Python's objects and random draws can be."""
        homes = {_home(thing) for thing in self.things.values()}
        if not self.is_whole() or homes & OUTSIDE or any(ACTS.fullmatch(name) for name in self.names):
            return True
        if any(name in self.names and home in homes for name, home in AMBIGUOUS.items()):
            return True
        return any(isinstance(thing, Iterator) or _is_unknown(thing) for thing in self.things.values())


def _has(thing: Any, name: str) -> bool:
    """Without asking the `__getattr__` of a lazy object."""
    return inspect.getattr_static(thing, name, None) is not None


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def _home(thing: Any) -> str:
    if isinstance(thing, types.ModuleType):
        return thing.__name__.partition(".")[0]
    owner = thing if isinstance(thing, (type, types.FunctionType, types.BuiltinFunctionType)) else type(thing)
    return str(owner.__module__).partition(".")[0]


def _is_unknown(thing: Any) -> bool:
    """Native code of another package, or a library's function that is named for an effect."""
    is_native = isinstance(thing, types.BuiltinFunctionType) or type(thing).__name__ == "cython_function_or_method"
    if (is_native or isinstance(thing, types.FunctionType)) and is_trusted(thing):
        is_of_files = _home(thing) in ("posix", "nt") and thing.__name__ in AMBIGUOUS
        return is_of_files or ACTS.fullmatch(thing.__name__) is not None
    # A method has no module of its own, and is judged by its object.
    return is_native and thing.__module__ is not None or interpreted.family(thing) == "native"


def needs_the_compiler(roots: Iterable[Any]) -> bool:
    """Whether they lead to a communicator, a kernel or a device array, which only compiled code can differentiate."""
    if not any(name in sys.modules for name in ("mpi4py.MPI", "numba.cuda", "cupy")):
        return False
    return any(
        interpreted.is_communicator(thing) or is_device_array(thing) or is_kernel_class(type(thing))
        for thing in Reach(roots).things.values()
    )


def is_kernel_class(cls: object) -> bool:
    """Of what `cuda.jit` gives, also in the simulator."""
    is_numbas = isinstance(cls, type) and str(cls.__module__).startswith("numba.cuda")
    return is_numbas and getattr(cls, "__name__", "").endswith(("Dispatcher", "Kernel", "LaunchConfiguration"))

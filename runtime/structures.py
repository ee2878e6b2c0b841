"""What counts as a structure, and how to walk and copy one."""

import copy
import enum
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from adjoin.runtime.placement import derived, is_array, is_device_array, outline, strided, zeros_like

T = TypeVar("T")
# Of other packages, those that models use around their arithmetic, and that no one would want traced.
_AROUND = "h5py jax loguru matplotlib mpi4py netCDF4 pandas rich sklearn torch tqdm wandb xarray yaml".split()
LIBRARIES = {"numpy", "numba", "scipy", "cupy", "cupyx", "adjoin", *_AROUND, *sys.stdlib_module_names} - {
    "__main__",
    "test",
}
_TYPED: dict[str, type] = {"numba.typed.typedlist": list, "numba.typed.typeddict": dict}


def is_trusted(thing: object) -> bool:
    """Whether a module, class or function is a library's, so that it neither changes nor is traced."""
    module = thing if isinstance(thing, types.ModuleType) else sys.modules.get(getattr(thing, "__module__", None) or "")
    if module is None or (top := module.__name__.partition(".")[0]) not in LIBRARIES:
        return False
    # A user's file may be named like a standard module.
    file: str = getattr(module, "__file__", None) or sys.base_prefix
    return top not in sys.stdlib_module_names or file.startswith(sys.base_prefix)


@functools.cache
def _plain_class(kind: Any) -> type:
    members: dict[str, Any] = {name: method.py_func for name, method in kind.jit_methods.items()}
    members |= {name: staticmethod(method.py_func) for name, method in kind.jit_static_methods.items()}
    members |= {
        name: property(*(pair[k].py_func for k in ("get", "set") if k in pair)) for name, pair in kind.jit_props.items()
    }
    numbers = {name: np.dtype(str(each)) for name, each in kind.struct.items() if str(each) in np.sctypeDict}
    return type(
        kind.class_name, (), members | {"__module__": members["__init__"].__module__, "_number_fields_": numbers}
    )


def stand_in(cls: type) -> type:
    """For a Numba jitclass, a plain class with the same methods; any other class as it is."""
    return _plain_class(vars(cls)["class_type"]) if type(cls).__name__ == "JitClassType" else cls


def _is_jitted(value: object) -> bool:
    return type(value).__module__ == "numba.experimental.jitclass.boxing"


def is_typed(value: object) -> bool:
    """Whether this is one of Numba's typed lists and dicts."""
    return type(value).__module__ in _TYPED


def has_fields(value: object) -> bool:
    """Whether this is a structured array or a record of one."""
    return isinstance(value, (np.ndarray, np.void)) and value.dtype.names is not None


def is_keyed(value: object) -> bool:
    """Whether a structure's entries are reached by subscripts, and not as attributes."""
    return type(value) in (dict, list, tuple) or is_typed(value) or has_fields(value)


def class_of(value: Any) -> type:
    """The plain class that stands for a value's own."""
    if _is_jitted(value):
        return _plain_class(value._numba_type_.class_type)
    return _TYPED.get(type(value).__module__, type(value))


def is_instance(value: object) -> bool:
    """Whether this is an object of the user's that is nothing but its fields."""
    if isinstance(value, types.SimpleNamespace) or _is_jitted(value):
        return True
    plain = all(not is_trusted(cls) or cls.__module__ in ("abc", "typing") for cls in type(value).__mro__[:-1])
    return (
        plain and not isinstance(value, (type, enum.Enum)) and type(value) is not object and not is_device_array(value)
    )


def fields(value: Any) -> list[str]:
    """The names of an instance's own attributes."""
    if _is_jitted(value):
        return list(value._numba_type_.struct)
    return [*getattr(value, "__dict__", ()), *(name for name in slots(type(value)) if hasattr(value, name))]


def slots(cls: type) -> list[str]:
    members = (pair for base in cls.__mro__ for pair in vars(base).items())
    return [name for name, x in members if isinstance(x, types.MemberDescriptorType) and not name.startswith("__")]


def children(value: Any) -> dict[Any, Any] | None:
    """A structure's entries by key, position or name; None for a leaf."""
    if type(value) is dict:
        return dict(value)
    if type(value) is list or isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value))
    if isinstance(value, (float, int, np.ndarray, np.generic, str)):
        return {name: value[name] for name in value.dtype.names} if has_fields(value) else None  # type: ignore[union-attr, index]
    if is_typed(value):
        return dict(value if class_of(value) is dict else enumerate(value))
    return {name: getattr(value, name) for name in fields(value)} if is_instance(value) else None


def blank(value: Any) -> Any:
    """A structure of the same kind, for `set_child` to fill. It must not be a tuple."""
    if is_typed(value):
        return value.copy() if len(value) else value
    if has_fields(value):
        return value.copy()
    cls: Any = class_of(value)
    return copy.copy(value) if cls in (dict, list) else cls.__new__(cls)


def set_child(owner: Any, key: Any, value: Any) -> None:
    """Frozen dataclasses are written to as well."""
    if isinstance(owner, (dict, list)) or is_keyed(owner):
        owner[key] = value
    else:
        object.__setattr__(owner, key, value)


def store(owners: Sequence[Any], changes: Sequence[tuple[Any, bool, Any]]) -> None:
    """Each change has a key, whether its owner is to have such an entry, and the value."""
    for owner, (key, present, value) in zip(owners, changes):
        if present:
            set_child(owner, key, value)
        elif isinstance(owner, dict):
            owner.pop(key, None)
        elif key in fields(owner):
            object.__delattr__(owner, key)


def numbers_in(value: Any) -> list[Any] | None:
    """The numbers of a vector, a matrix or the like that is written as lists. None for anything else."""
    if type(value) is not list or not value:
        return None
    if all(type(item) in (int, float, np.float64, np.float32) or isinstance(item, np.integer) for item in value):
        return value
    rows = [numbers_in(item) if item is not value else None for item in value]
    return None if None in rows else [number for row in rows for number in row or ()]


def is_real_list(value: Any) -> bool:
    """Whether this is written as lists and has a float, so that its whole numbers are taken as real too."""
    return any(isinstance(number, (float, np.float32)) for number in numbers_in(value) or ())


def as_floats(value: Any) -> Any:
    """For what `numbers_in` takes."""
    if isinstance(value, list):
        return [as_floats(item) for item in value]
    return value if isinstance(value, (float, np.float32)) else float(value)


def is_real(value: Any) -> bool:
    """Whether this is a number or an array that can have a derivative."""
    return isinstance(value, (float, complex, np.inexact)) or is_array(value) and value.dtype.kind in "fc"


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy with `function` of each leaf, in which what was one object or array is still one."""
    copies: dict[int, Any] = {}
    alive = []  # a jitclass makes a new array object each time that it is asked, and an id must not be used again

    def visit(value: Any) -> Any:
        entries = children(value)
        if id(value) in copies:
            return copies[id(value)]
        alive.append(value)
        if entries is None:
            return copies.setdefault(id(value), function(value)) if is_array(value) else function(value)
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(visit, value))
        result = copies[id(value)] = blank(value)
        for key, child in entries.items():
            set_child(result, key, visit(child))
        return result

    return visit(value)


def overlapping(arrays: list[Any]) -> list[list[Any]]:
    """The groups of two or more of these arrays that share memory."""
    outlines = list(map(outline, arrays))
    originals = {id(each): array for each, array in zip(outlines, arrays)}
    return [[originals[id(each)] for each in group] for group in _overlapping(outlines)]


def _overlapping(arrays: list[Any]) -> list[list[Any]]:
    groups: list[list[Any]] = []
    owners = [array for array in arrays if array.base is None]
    for array in (*owners, *(array for array in arrays if array.base is not None)):
        touched = [
            g
            for g in groups
            if array.base is not None and any(np.may_share_memory(array, x) and np.shares_memory(array, x) for x in g)
        ]
        groups = [g for g in groups if not any(g is each for each in touched)] if touched else groups
        groups.append([*(x for group in touched for x in group), array])
    return [group for group in groups if len(group) > 1]


def span(group: list[Any]) -> tuple[Any, list[tuple[int, tuple[int, ...], tuple[int, ...]]]]:
    """A flat array over all the memory of a group, and each one's offset, shape and strides in its elements."""
    outlines = list(map(outline, group))
    size, bounds = outlines[0].itemsize, [np.lib.array_utils.byte_bounds(array) for array in outlines]
    low, high = min(low for low, _ in bounds), max(high for _, high in bounds)
    first = group[[start for start, _ in bounds].index(low)]
    corner = (*(slice(None, None, -1 if stride < 0 else 1) for stride in first.strides), ...)
    places = [(x.ctypes.data - low, x.shape, x.strides) for x in outlines]
    if any(x.dtype != first.dtype for x in group) or any(
        n % size for start, _, steps in places for n in (start, *steps)
    ):
        raise ValueError("they overlap as different types")
    flat = strided(first, corner, ((high - low) // size,), (size,))
    return flat, [(start // size, shape, tuple(n // size for n in steps)) for start, shape, steps in places]


def shadow(value: T) -> T:
    """Make the shadow of an argument, for `autodiff`.

    Parameters
    ----------
    value
        Numbers and arrays, in any tuples, lists, dicts and instances.

    Returns
    -------
    shadow
        The same structure, with zero for each real number. Other leaves are kept, and arrays overlap as they did.

    Examples
    --------
    >>> adjoin.shadow({"u": np.ones(2), "name": "tank"})
    {'u': array([0., 0.]), 'name': 'tank'}
    """
    arrays: dict[int, Any] = {}
    map_leaves(
        lambda leaf: arrays.setdefault(id(leaf), leaf) if is_array(leaf) and is_real(leaf) else leaf,
        value,
    )
    shared = {}
    for group in overlapping(list(arrays.values())):
        flat, places = span(group)
        memory = zeros_like(flat)
        for array, (offset, shape, _) in zip(group, places):
            shared[id(array)] = strided(memory, slice(offset, None), shape, array.strides)

    def zero(leaf: Any) -> Any:
        if not is_real(leaf):
            return leaf
        return type(leaf)(0) if not is_array(leaf) else shared[id(leaf)] if id(leaf) in shared else zeros_like(leaf)

    result: T = map_leaves(zero, value)
    _clear_whole_numbers(result, set())
    return result


def _clear_whole_numbers(value: Any, seen: set[int], real: bool = False) -> None:
    if id(value) in seen or (entries := children(value)) is None:
        return
    seen.add(id(value))
    real = real or is_real_list(value)
    for key, child in entries.items():
        if real and isinstance(child, (int, np.integer)):
            value[key] = 0.0
        else:
            _clear_whole_numbers(child, seen, real)


def stop_gradient(x: T) -> T:
    """Treat a value as a constant.

    Parameters
    ----------
    x
        A number, an array, or a structure of them.

    Returns
    -------
    copy
        It carries no derivative.

    Examples
    --------
    >>> adjoin.grad(lambda x: x * adjoin.stop_gradient(x))(3.0)
    3.0
    """
    result: T = map_leaves(lambda leaf: derived(leaf, lambda _, x: x.copy(order="K")) if is_array(leaf) else leaf, x)
    return result


def custom_root(residual: Callable[[Any], Any], guess: Any, solve: Callable[[Callable[[Any], Any], Any], T]) -> T:
    """Find a root in any way, and differentiate it by the implicit function theorem.

    The root has derivatives of every order in whatever `residual` captures. One that is not regular is refused.

    Parameters
    ----------
    residual
        A function of the unknowns that is zero at the root. It gives as many numbers as it takes.
    guess
        Where `solve` starts. It is never differentiated.
    solve
        Finds the root: a number, an array or a structure of them. It is never differentiated.

    Returns
    -------
    root
        `solve(residual, guess)`.

    Examples
    --------
    >>> from scipy.optimize import toms748
    >>> def cube_root(a):
    ...     return adjoin.custom_root(lambda x: x**3 - a, 1.0, lambda f, _: toms748(f, 0.0, 10.0))
    >>> round(1 / adjoin.grad(cube_root)(8.0))
    12
    """
    return solve(residual, guess)

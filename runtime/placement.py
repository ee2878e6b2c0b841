"""Arrays, wherever they are. Only work on a device array's contents loads the CUDA runtime."""

import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_numba_array(x: object) -> bool:
    """Numba's device arrays, and its simulator's."""
    return hasattr(type(x), "__cuda_ndarray__")


def is_cupy_array(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_device_array(x: object) -> bool:
    return is_cupy_array(x) or is_numba_array(x)


def is_array(x: object) -> bool:
    return isinstance(x, np.ndarray) or is_device_array(x)


def outline(x: Any) -> NDArray[Any]:
    """A NumPy array with the address, shape and strides of `x`. Reading a device array's would crash the process."""
    if type(x) is np.ndarray or not is_device_array(x):
        return x  # type: ignore[no-any-return]
    if not x.size:
        return np.empty(x.shape, x.dtype)
    interface = getattr(x, "__cuda_array_interface__", None) or x.__array_interface__  # the simulator has the latter
    layout = {"shape": tuple(x.shape), "strides": tuple(x.strides), "typestr": x.dtype.str, "data": interface["data"]}
    return np.asarray(types.SimpleNamespace(__array_interface__=layout | {"version": 3}))


def _transfer() -> Any:
    return importlib.import_module("adjoin.runtime.device.transfer")


def derived(x: Any, make: Callable[[Any, Any], Any]) -> Any:
    """`make(xp, x)` as the kind of array that `x` is, where `xp` is NumPy or CuPy."""
    return _transfer().derived(x, make) if is_device_array(x) else make(np, x)


def zeros_like(x: Any) -> Any:
    return derived(x, lambda xp, x: xp.zeros_like(x))


def strided(x: Any, corner: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """A view of the memory of `x` that starts where `x[corner]` does."""
    return derived(x, lambda xp, x: xp.lib.stride_tricks.as_strided(x[corner], shape, strides))


def on_host(x: Any) -> Any:
    """A device array as a NumPy array, or as a scalar if it has no axes; anything else as it is."""
    return _transfer().to_host(x)[()] if is_device_array(x) else x


def host_copy(x: Any) -> NDArray[Any]:
    """Of what NumPy can make an array of, or of one of CuPy's arrays."""
    return x.get() if is_cupy_array(x) else np.array(x)


def assign(target: Any, value: Any, add: bool = False) -> None:
    """`target[...] = value`, or with `add` the sum of the two."""
    if is_device_array(target):
        target, value = _transfer().resident(target), _transfer().resident(value) if is_array(value) else value
    else:
        value = on_host(value)
    if add and is_cupy_array(value) and value.dtype == target.dtype:
        target += value  # with no third array
    else:
        target[...] = value + target if add else value

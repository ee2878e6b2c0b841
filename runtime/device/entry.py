"""`runtime.entry` for CUDA modules: arguments become device memory, and results the kind of array that came in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from adjoin.runtime import entry as host
from adjoin.runtime.device.machine import allocating, current
from adjoin.runtime.device.transfer import fetch, resident, to_host
from adjoin.runtime.entry import *  # noqa: F403
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.placement import assign, is_array, is_device_array, is_numba_array


@allocating  # type: ignore[no-redef]
def array(value: Any, path: str, dtype: str, rank: int, order: str = "", copy: bool = False, real: bool = False) -> Any:
    """A host or device array as C-ordered device memory."""
    if not is_device_array(value):
        return resident(host.array(value, path, dtype, rank, order, copy and current().xp is np, real))
    host.check_array(value, path, dtype, rank, order, real)
    return resident(value).astype(dtype, order="C", copy=copy)


def items(value: Any, path: str, dtype: str, kinds: Sequence[str]) -> Any:  # type: ignore[no-redef]
    return resident(host.items(value, path, dtype, kinds))


@allocating  # type: ignore[no-redef]
def derivative(whole: Any, name: str, steps: Sequence[Any], like: Any, copy: bool = False) -> Any:
    """Device memory if `like` is an array, and a host array with no axes if it is a number."""
    value, path = host.part(whole, name, steps)
    if not is_array(like):
        return host.derivative(to_host(value) if is_device_array(value) else value, path, (), like, copy)
    if not is_device_array(value):
        model = np.broadcast_to(np.zeros((), like.dtype), like.shape)
        return resident(host.derivative(value, path, (), model, copy and current().xp is np))
    host.check_derivative(value, path, value, like)
    return resident(value).astype(like.dtype, order="C", copy=copy)


def write_back(target: Any, array: Any) -> None:
    """Copy device memory into a user's array."""
    assign(target, array)


def number(x: Any) -> Any:
    """A host number, or an array of one element, as a NumPy scalar."""
    return fetch(x) if is_array(x) else np.asarray(x)[()]


def form(x: Any, rank: int) -> Any:
    """Zeros on the host with the shape and type of a value, which is not fetched. A number may be in a cell."""
    zero = np.zeros((), x.dtype if is_array(x) else np.result_type(x))
    return np.broadcast_to(zero, x.shape if rank else ())


def array_module() -> Any:
    """CuPy, or NumPy in the simulator."""
    return current().xp


@dataclass(frozen=True)
class Home:
    """Gives results as the kind of array that the arguments were."""

    kind: Literal["numpy", "cupy", "numba"]

    def array(self, x: Any) -> Any:
        if self.kind == "numpy":
            return to_host(x) if is_device_array(x) else x
        return resident(x) if self.kind == "cupy" else current().as_numba(resident(x))

    @allocating
    def scalar(self, x: Any, dtype: Any) -> Any:
        """As CuPy's own reductions, it stays on the device, so that the host need not wait for it."""
        if self.kind != "cupy":
            return np.dtype(dtype).type(number(x))
        return resident(x).reshape(()).astype(dtype) if is_array(x) else current().xp.full((), x, dtype)


def home(**arrays: Any) -> Home:
    there = [name for name, each in arrays.items() if is_device_array(each)]
    here = [name for name, each in arrays.items() if name not in there and is_array(each)]
    if here and there:
        raise AdjoinError(
            f"{there[0]} is on the GPU, but {here[0]} is on the host. "
            f"Keep all arrays in one place: move {here[0]} with cupy.asarray or numba.cuda.to_device."
        )
    return Home("numpy" if not there else "numba" if is_numba_array(arrays[there[0]]) else "cupy")

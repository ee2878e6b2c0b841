"""Hand-written CUDA kernels, their launches, and what CuPy and Numba offer for device arrays.

Neither library is imported here: code that uses one has loaded it. All arrays of such a function live on the device, so
moving one there or back is a copy. CuPy's functions are read as NumPy's or SciPy's of the same name.
"""

import contextlib
import functools
import importlib
import math
import operator
import pkgutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adjoin.compiler import library
from adjoin.compiler.base.errors import Unsupported, refusal
from adjoin.compiler.frontend.arrays import indexing
from adjoin.compiler.frontend.python import calls, iteration
from adjoin.compiler.frontend.state import array_classes, control
from adjoin.compiler.frontend.state.contexts import CudaContext, Thread
from adjoin.compiler.frontend.state.natives import Native, native_method
from adjoin.compiler.frontend.state.numba_frames import calling
from adjoin.compiler.frontend.state.tracer import Diverges, Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    Array,
    Bound,
    Kernel,
    Number,
    as_dtype,
    is_number,
    is_weak,
    kind_of,
    number,
    type_of,
)
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.contents import origin
from adjoin.compiler.ir.cooperation import MOST_THREADS, WARP_SIZE, Warp
from adjoin.compiler.ir.nodes import ONE, ZERO, Barrier, Call, Check, Const, Recursion, Value, constant
from adjoin.compiler.ir.types import INT
from adjoin.compiler.library.base import core
from adjoin.compiler.parallel.launches import launch
from adjoin.compiler.parallel.thread_code import ThreadCode, declare_shared, rank_in_block
from adjoin.compiler.signature.interface import Origin
from adjoin.runtime.maths.overrides import LIBDEVICE
from adjoin.runtime.placement import is_device_array

FORALL_THREADS = 128


@dataclass(frozen=True, eq=False)
class Namespace:
    """`cuda.shared` and the like, by its path in `numba.cuda`."""

    path: str


STREAM = Namespace("Stream")


# Launches


def configured(t: Tracer, kernel: Kernel, settings: Any) -> Any:
    """`kernel[grid, block, stream, bytes]`. All launches run in order, which is one way that streams may."""
    if not isinstance(settings, tuple) or not 2 <= len(settings) <= 4:
        raise Unsupported("a kernel is launched as kernel[blocks, threads](...)", "Give it both sizes.")
    return Bound(Native(_launch), (kernel.function, *settings[:2], settings[3] if settings[3:] else 0))


def call(t: Tracer, kernel: Kernel, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """A device function, or a kernel that was given its sizes before the function was called."""
    if t.cuda.thread is not None:
        return calls.call(t, kernel.function, *args, **keywords)
    sizes = []
    for name in kernel.sizes:
        given, path = getattr(kernel.actual, name, None), kernel.origin.global_(f".{name}", name)
        if given is None:
            raise Unsupported(
                "this kernel is called with no launch configuration", "Write kernel[blocks, threads](...)."
            )
        places = (Origin(f"{path.path}[{k}]", f"{name}_{'xyz'[k]}", True) for k in range(len(given)))
        sizes.append(tuple(_size(t, *each) for each in zip(given, places, (None, 1, 1))))
    name = "sharedmem" if hasattr(kernel.actual, "sharedmem") else "dynshared_size"
    room = _size(t, getattr(kernel.actual, name), kernel.origin.global_(f".{name}", "shared_bytes"), 0)
    return _launch(t, kernel.function, *sizes, room, *args, **keywords)


def _size(t: Tracer, extent: int, place: Origin, unused: int | None) -> Any:
    """A size that is not used is a constant, and any other serves every launch."""
    if extent == unused:
        return t.inputs.capture(extent, place, constant=True)
    return number(t.inputs.leaf(extent, place, INT, False), True)


def _extents(t: Tracer, given: Any) -> list[Value]:
    extents = [t.integer(each) for each in ([given] if is_number(given) else iteration.items(t, given))]
    if not 1 <= len(extents) <= 3:
        raise Unsupported("a grid or a block has one, two or three axes", "Give it so many sizes.")
    for extent in extents:
        t.check(ValueError, "the sizes of a launch must be positive", t.b.apply("lt", extent, ONE))
    return [*extents, ONE, ONE][:3]


def _launch(t: Tracer, function: Any, grid: Any, block: Any, shared: Any, /, *args: Any) -> None:
    if t.cuda.thread is not None:
        raise Unsupported("a kernel is launched from a kernel", "Call a device function instead.")
    t.inputs.use_device("this launches a CUDA kernel")
    b, state, site, grid, size = t.b, dict(t.state), t.site, _extents(t, grid), _extents(t, block)
    t.check(
        ValueError,
        f"a block has at most {MOST_THREADS} threads",
        b.apply("gt", b.product(size), constant(MOST_THREADS)),
    )
    room = {n: b.apply("floordiv", b.apply("max", t.integer(shared), ZERO), constant(n)) for n in (1, 2, 4, 8, 16)}
    with b.inside(repeats=True) as body:
        for extent in (*grid, *size):
            b.index(ZERO, extent)
        kernel = CudaContext({**t.cuda.twins, **MATH}, Thread(body, grid, size, room))
        with contextlib.suppress(Diverges), t.in_cuda(kernel), calling(t, numba=True):
            calls.call(t, function, *args)
    if op := next((op for op in body.walk() if isinstance(op, (Call, Recursion))), None):
        raise refusal(op.site, "this cannot be part of a kernel's derivative", "Leave it out, or do it on the host.")
    # Numba does not check a kernel's divisions, and a check would make the host wait for the launch.
    for check in [op for op in body.walk() if isinstance(op, Check) and op.error is ZeroDivisionError]:
        check.block.ops.remove(check)
    t.state = state
    t.move_to(site)
    code = ThreadCode(body, grid, size)
    if code.has(Warp) and (fixed := _fixed_block(t, size)) is not None:
        return _launch(t, function, tuple(number(x, True) for x in grid), fixed, shared, *args)
    launch(b, code, t.settings.stages.device)


def _fixed_block(t: Tracer, size: list[Value]) -> tuple[int, ...] | None:
    """If it is given by arguments. Code for a known size can tell which warps are whole, and is far shorter."""
    given = [extent for extent in size if not isinstance(extent, Const)]
    if not given or not all(extent in t.inputs.leaves for extent in given):
        return None
    fixed = tuple(map(t.extents.fix, size))
    return None if None in fixed else fixed


def _forall(t: Tracer, function: Any, ntasks: Any, tpb: Any = 0, stream: Any = 0, sharedmem: Any = 0) -> Any:
    def run(t: Tracer, *args: Any) -> None:
        count, threads = t.integer(ntasks), t.static(tpb) or FORALL_THREADS
        blocks = number(t.b.apply("floordiv", t.b.linear(affine(count) + threads - 1), constant(threads)), True)
        control.branch(
            t,
            t.b.apply("ne", count, ZERO),
            lambda: _launch(t, function, blocks, threads, sharedmem, *args),
            lambda: None,
        )

    return Native(run)


# Inside a kernel


def running_thread(t: Tracer) -> Thread:
    if t.cuda.thread is None:
        raise Unsupported("this has a meaning only inside a kernel", "Launch one: kernel[blocks, threads](...).")
    return t.cuda.thread


def _position(t: Tracer, name: str, axis: int) -> Any:
    thread = running_thread(t)
    places = {"blockIdx": thread.block.params[:3], "threadIdx": thread.block.params[3:6]}
    extents = {"blockIdx": thread.grid, "gridDim": thread.grid, "threadIdx": thread.size, "blockDim": thread.size}
    extent = extents[name][axis]
    return number(extent if name not in places else ZERO if extent is ONE else places[name][axis], True)


def lane(t: Tracer) -> Value:
    thread = running_thread(t)
    return t.b.apply("mod", rank_in_block(t.b, thread.block.params[3:6], thread.size), constant(WARP_SIZE))


def _per_axis(t: Tracer, axes: Any, element: Callable[[int], Value]) -> Any:
    if (count := t.static(axes)) not in (1, 2, 3):
        raise Unsupported("a grid has one, two or three axes", "Ask for so many.")
    found = tuple(number(element(axis), True) for axis in range(count))
    return found if count > 1 else found[0]


def _grid(t: Tracer, ndim: Any) -> Any:
    def index(axis: int) -> Value:
        block, size, thread = (t.scalar(_position(t, name, axis)) for name in ("blockIdx", "blockDim", "threadIdx"))
        return t.b.apply("add", t.b.apply("mul", block, size), thread)

    return _per_axis(t, ndim, index)


def _grid_size(t: Tracer, ndim: Any) -> Any:
    return _per_axis(t, ndim, lambda axis: t.b.apply("mul", running_thread(t).grid[axis], running_thread(t).size[axis]))


def _fixed_shape(t: Tracer, shape: Any) -> list[Value]:
    running_thread(t)
    return [constant(extent) for extent in t.static((shape,) if is_number(shape) else shape)]


def _shared_array(t: Tracer, shape: Any, dtype: Any) -> Array:
    extents, thread, element = _fixed_shape(t, shape), running_thread(t), as_dtype(dtype)

    def declared(extents: list[Value]) -> Array:
        return Array(declare_shared(thread.block, extents, element))

    if extents != [ZERO]:
        return declared(extents)
    thread.dynamic = thread.dynamic or declared([thread.room[element.itemsize]])
    if thread.dynamic.dtype != element:
        raise Unsupported("dynamic shared memory is used as two types", "Give one of the arrays a constant size.")
    return thread.dynamic


def _local_array(t: Tracer, shape: Any, dtype: Any) -> Array:
    return Array(t.b.alloc(_fixed_shape(t, shape), as_dtype(dtype)))


def _barrier(t: Tracer) -> None:
    running_thread(t)
    t.b.add(Barrier(), [])


def _libdevice(t: Tracer, name: str, *args: Any) -> Any:
    """Numba converts the arguments to the function's own float type."""
    dtype = np.float64 if f"{name}f" in LIBDEVICE or f"{name}f" in COMPOSED else np.float32
    given = [calls.call(t, core.convert, arg, dtype) for arg in args]
    return (
        COMPOSED[name](t, *given) if name in COMPOSED else calls.call(t, pkgutil.resolve_name(LIBDEVICE[name]), *given)
    )


def _fma(t: Tracer, a: Any, b: Any, c: Any) -> Any:
    return calls.call(t, operator.add, calls.call(t, operator.mul, a, b), c)


def _half_turns(t: Tracer, function: Any, x: Any) -> Any:
    return calls.call(t, function, calls.call(t, operator.mul, x, math.pi))


# The functions of libdevice that NumPy and SciPy lack.
COMPOSED: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda t, x: calls.call(t, np.reciprocal, calls.call(t, np.sqrt, x)),
    "rcbrt": lambda t, x: calls.call(t, np.reciprocal, calls.call(t, np.cbrt, x)),
    "sincos": lambda t, x: (calls.call(t, np.sin, x), calls.call(t, np.cos, x)),
    "sinpi": lambda t, x: _half_turns(t, np.sin, x),
    "cospi": lambda t, x: _half_turns(t, np.cos, x),
    "fma": _fma,
}
COMPOSED |= {f"{name}f": function for name, function in COMPOSED.items()}


def _math(function: Any, single: str, t: Tracer, *args: Any) -> Any:
    """In a kernel, the functions of `math` keep to float32."""
    strong = {type_of(arg).dtype for arg in args if is_number(arg) and not is_weak(arg) and type_of(arg).inexact}
    if strong == {np.dtype(np.float32)} and (function is not math.log or len(args) == 1):
        return _libdevice(t, single, *args)
    with t.in_cuda(CudaContext(thread=t.cuda.thread)):  # without the twins, which would lead back here
        return calls.call(t, function, *args)


MATH = {
    id(function): Native(functools.partial(_math, function, single))
    for name, function in vars(math).items()
    if (single := f"{'t' * (name == 'gamma')}{name}f") in LIBDEVICE and name not in ("floor", "ceil", "trunc", "ldexp")
}


# On the host


def _copied(t: Tracer, array: Any, target: Any = None) -> Any:
    if target is None:
        return calls.call(t, np.array, array, order="C")
    indexing.assign(t, target, calls.call(t, np.asarray, array))
    return target


def _to_host(t: Tracer, array: Any, target: Any = None) -> Any:
    if target is not None:
        return _copied(t, array, target)
    return array_classes.note_class(t, _copied(t, array), np.ndarray)


def _of_numba(t: Tracer, array: Any) -> Any:
    """NumPy's functions bring such an array to the host."""
    module = sys.modules["numba.cuda"].devicearray
    t.cuda.classes.update([getattr(module, "FakeCUDAArray", None) or module.DeviceNDArray, np.ndarray])
    return array


def _array_module(t: Tracer, *args: Any) -> Any:
    cupy = sys.modules["cupy"]
    options = [array_classes.of_array(t, each) for each in args if isinstance(each, Array)]
    if {cupy.ndarray} in options:
        return cupy
    if any(array_classes.may_be_array(t, each) for each in args):
        options.append({cupy.ndarray})
    return array_classes.agreed(t, lambda cls: cupy if cls is cupy.ndarray else np, {np.ndarray}.union(*options))


def _as_device_array(
    t: Tracer, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, blocking: Any = False
) -> Any:
    """CuPy's `asarray` copies from the host, and an array that was made here may stand for either kind."""
    array = calls.call(t, np.asarray, a, dtype, order, copy=copy)
    if isinstance(a, Array) and array_classes.of_array(t, a) == {array_classes.cupy_class()}:
        return array
    leaf, cupys = t.inputs.leaves.get(origin(array.ir)), array_classes.cupy_class()
    if is_number(a):
        return array_classes.note_class(t, array_classes.note_view(t, a, array), cupys)
    if array is not a or leaf is not None and is_device_array(leaf.example):
        return array
    moved = _copied(t, array)
    if leaf is None and t.cuda.known.get(origin(array.ir)) is not np.ndarray:
        moved = calls.call(t, core.maybe_shared, moved, array, "whether this is a copy depends on where the array is")
    return array_classes.note_class(t, moved, cupys)


native_method(np.ndarray, "copy_to_host")(lambda t, array, ary=None, stream=0: _to_host(t, array, ary))
native_method(np.ndarray, "copy_to_device")(lambda t, array, ary, stream=0: _copied(t, ary, array) and None)
native_method(np.ndarray, "get")(lambda t, array: _to_host(t, array))

# By their paths in numba.cuda.
NUMBA: dict[str, Callable[..., Any]] = {
    "grid": _grid,
    "gridsize": _grid_size,
    "syncthreads": _barrier,
    "shared.array": _shared_array,
    "local.array": _local_array,
    "const.array_like": lambda t, ary: calls.call(t, np.asarray, ary),
    "fma": _fma,
    "selp": lambda t, test, a, b: calls.call(t, core.primitive, "select", test, a, b),
    "cbrt": lambda t, x: calls.call(t, math.cbrt, x),
    "synchronize": lambda t: None,
    "stream": lambda t: STREAM,
    "default_stream": lambda t: STREAM,
    "Stream.synchronize": lambda t: None,
    "to_device": lambda t, obj, stream=0, *, to=None: _of_numba(t, _copied(t, obj, to)),
    "as_cuda_array": lambda t, obj, sync=True: _of_numba(t, obj),
    "device_array": lambda t, shape, dtype=np.float64, *, stream=0: _of_numba(t, calls.call(t, np.empty, shape, dtype)),
    "device_array_like": lambda t, ary, stream=0: _of_numba(t, calls.call(t, np.empty, t.shape_tuple(ary), ary.dtype)),
    **{
        f"libdevice.{name}": functools.partial(lambda name, t, *args: _libdevice(t, name, *args), name)
        for name in (*LIBDEVICE, *COMPOSED)
    },
}
POSITIONS = "threadIdx", "blockIdx", "blockDim", "gridDim"
NAMESPACES = {path: Namespace(path) for path in POSITIONS}
NATIVES: dict[str, Native] = {}


def provide(functions: dict[str, Callable[..., Any]]) -> None:
    """Gives a meaning to functions of numba.cuda, by their paths there."""
    NATIVES.update((path, Native(function)) for path, function in functions.items())
    owners = (path.partition(".")[0] for path in functions if "." in path)
    NAMESPACES.update((owner, Namespace(owner)) for owner in owners)


provide(NUMBA)
CUPY = {
    "asarray": Native(_as_device_array),
    "asnumpy": Native(lambda t, a, stream=None, *, out=None, blocking=True: _to_host(t, a, out)),
    "get_array_module": Native(_array_module),
}
# CuPy's modules, and those whose functions they port.
PORTS = {f"cupy{part}": f"numpy{part}" for part in ("", ".linalg", ".fft")}
PORTS |= {f"cupyx.scipy.{part}": f"scipy.{part}" for part in ("special", "linalg", "fft", "signal", "ndimage", "stats")}


def for_the_interpreter(t: Tracer, function: Any, args: Sequence[Any], failure: Unsupported | None) -> Any:
    """NumPy's or SciPy's function for CuPy's, where there is one: it takes an array of any class, as a copy."""
    if not array_classes.is_cupys(function) or not any(isinstance(each, (Array, Number)) for each in args):
        return function
    twin = t.cuda.twins.get(id(function))
    if isinstance(twin, Native):
        raise failure or Unsupported(f"adjoin has no rule for CuPy's {kind_of(function)}")
    return twin or function


def member(t: Tracer, owner: Any, name: str) -> Any:
    """An attribute of `numba.cuda` or of a part of it, or UNBOUND. The simulator has most only while a kernel runs."""
    if isinstance(owner, Kernel) and name in ("forall", "py_func"):
        return owner.function if name == "py_func" else Bound(Native(_forall), (owner.function,))
    if type(owner).__module__.startswith("numba.cuda") and type(owner).__name__.lower() == "stream":
        owner = STREAM
    if not isinstance(owner, Namespace) and owner is not sys.modules.get("numba.cuda", UNBOUND):
        return UNBOUND
    path = f"{owner.path}.{name}" if isinstance(owner, Namespace) else name
    if path[:-2] in POSITIONS and name in ("x", "y", "z"):
        return _position(t, path[:-2], "xyz".index(name))
    if path == "warpsize":
        return WARP_SIZE
    if path == "laneid":
        return number(lane(t), True)
    if path not in NAMESPACES and path not in NATIVES:
        raise Unsupported(f"adjoin has no rule for cuda.{path}", "docs/cuda.md lists what kernels may use.")
    return NAMESPACES.get(path) or NATIVES[path]


def twins() -> dict[int, Any]:
    """What stands for each function of CuPy and of `numba.cuda`, by its id, for code that imports them by name."""
    found: dict[int, Any] = {}
    for port in [name for name in PORTS if name in sys.modules]:
        ours = importlib.import_module(PORTS[port])
        library.load()
        for name, function in vars(sys.modules[port]).items():
            twin = CUPY.get(name) or vars(ours).get(name)
            if twin is not None and twin is not function and not name.startswith("_") and callable(function):
                found[id(function)] = twin
    module: Any = sys.modules.get("numba.cuda")
    if module is not None:
        for path, twin in (NAMESPACES | NATIVES).items():
            thing = functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), module)
            found |= {} if thing is None else {id(thing): twin}
    return found

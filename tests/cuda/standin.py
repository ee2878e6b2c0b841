"""A strict stand-in for CuPy, over NumPy's memory.

It gives the tests their numbers; `tests/idle_gpu` checks the host's code on real CuPy.

It has only the names that the tests use. As CuPy does, it refuses to mix with host arrays or to become one unasked, and
gives arrays with no axes for scalars. It also counts the calls that would make the host wait, and fills `empty` with
junk.
"""

import contextlib
import ctypes
import functools
import math
import threading
import types

import numpy as np
import scipy.linalg
import scipy.special

from adjoin.runtime.device import cuda, machine

SYNCS = types.SimpleNamespace(count=0)
STATE = threading.local()
DEVICE = types.SimpleNamespace(id=0, attributes={"MultiProcessorCount": 132}, mem_info=(2**36, 2**36))
DEVICE.cublas_handle = DEVICE.cusolver_handle = 0
STREAM = types.SimpleNamespace(ptr=0, is_capturing=lambda: False)
MODULES = {}

UFUNCS = """abs absolute add arcsin arcsinh arctan2 arctanh ceil conj copysign cos cosh divide exp expm1 floor fmax fmin
    fmod hypot isfinite isinf isnan log log1p matmul maximum minimum multiply power rint sign sin sinh sqrt square
    subtract tan tanh"""
FUNCTIONS = """all any arange argmax argmin argsort asfortranarray broadcast_to concatenate copy cumprod cumsum diag
    diagonal diff dot eye full imag linspace max mean min ndim ones ones_like prod ravel real repeat reshape shape size
    sort stack sum swapaxes take tile trace tril triu vdot vstack where zeros zeros_like"""
METHODS = """all any argmax argmin argsort astype conj copy cumprod cumsum diagonal dot fill flatten max mean min prod
    ravel repeat reshape sum swapaxes take trace view"""
SHARED = "bool_ complex64 complex128 dtype e float32 float64 inf int32 int64 nan newaxis pi"
LINALG = "cholesky det eigh eigvalsh norm qr solve svd"
FFT = "fft ifft irfft rfft"
SPECIAL = "erf erfc gamma gammaln logsumexp"


def synchronising(function):
    def counted(*args, **keywords):
        SYNCS.count += 1
        return function(*args, **keywords)

    return counted


def unwrapped(x):
    if isinstance(x, np.ndarray):
        raise TypeError(f"Unsupported type {type(x)}")
    if type(x) in (tuple, list):
        return type(x)(map(unwrapped, x))
    return x._data if isinstance(x, ndarray) else x


def wrapped(x):
    if isinstance(x, (tuple, list)):
        return tuple(map(wrapped, x))
    return ndarray(np.asarray(x)) if isinstance(x, (np.ndarray, np.generic)) else x


def on_device(function, *args, **keywords):
    if "where" in keywords or "initial" in keywords:
        raise TypeError(f"CuPy's {function.__name__} takes neither where nor initial")
    with np.errstate(all="ignore"):
        result = function(*unwrapped(args), **{name: unwrapped(value) for name, value in keywords.items()})
    same = [x for x in (*args, keywords.get("out")) if isinstance(x, ndarray) and x._data is result]
    return same[0] if same else wrapped(result)


def _index(key):
    """Index arrays may be on either side. With an ellipsis, one element is a view too."""
    parts = [x._data if isinstance(x, ndarray) else x for x in (key if isinstance(key, tuple) else (key,))]
    return (*parts, *[...] * all(x is not ... for x in parts))


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __module__ = "cupy"
    __slots__ = ("_data", "__weakref__")
    __hash__ = None
    device = DEVICE

    def __init__(self, data):
        self._data = data

    def __array__(self, *args, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, function, method, *args, **keywords):
        if "out" in keywords:
            (keywords["out"],) = keywords["out"]
        if any(isinstance(arg, list) for arg in args):
            raise TypeError("Unsupported type <class 'list'>")
        return on_device(getattr(function, method), *args, **keywords)

    def __array_function__(self, function, kinds, args, keywords):
        own = getattr(MODULES.get(function.__module__.replace("numpy", "cupy")), function.__name__, None)
        return NotImplemented if own is None else own(*args, **keywords)

    @property
    def __cuda_array_interface__(self):
        return self._data.__array_interface__ | {"stream": 1}

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self._data.ctypes.data)

    @property
    def _c_contiguous(self):
        return self._data.flags.c_contiguous

    @property
    def flags(self):
        flags = self._data.flags
        return types.SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    def __getitem__(self, key):
        return ndarray(self._data[_index(key)])

    def __setitem__(self, key, value):
        if isinstance(value, (list, tuple)):
            raise TypeError(f"Unsupported type {type(value)}")
        self._data[_index(key)] = unwrapped(value)

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[k] for k in range(len(self)))

    def __repr__(self):
        return repr(self._data)

    @synchronising
    def get(self):
        return self._data.copy()


def _method(host):
    return lambda *args, **keywords: on_device(host, *args, **keywords)


def _attribute(name):
    return property(
        lambda self: wrapped(value) if isinstance(value := getattr(self._data, name), np.ndarray) else value,
        lambda self, value: setattr(self._data, name, unwrapped(value)),
    )


for _name in "T mT real imag base dtype itemsize nbytes ndim shape size strides".split():
    setattr(ndarray, _name, _attribute(_name))
for _name in METHODS.split():
    setattr(ndarray, _name, _method(getattr(np.ndarray, _name)))
for _name in "item tolist __bool__ __complex__ __float__ __int__".split():
    setattr(ndarray, _name, synchronising(lambda self, _name=_name: getattr(self._data, _name)()))


class ufunc:
    """As with CuPy's, an instance has a prefix to its name, and no `__module__`."""

    __module__ = "cupy"

    def __init__(self, host):
        self._host, self.__name__ = host, f"cupy_{host.__name__}"

    def __getattribute__(self, name):
        if name == "__module__":
            raise AttributeError(name)
        return super().__getattribute__(name)

    def __call__(self, *args, **keywords):
        if any(isinstance(arg, (list, tuple)) for arg in args):
            raise TypeError("Unsupported type <class 'list'>")
        return on_device(self._host, *args, **keywords)

    def at(self, *args):
        return on_device(self._host.at, *args)


@functools.cache
def _ported(host):
    """Cached, so that two names of one function stay one function."""
    if isinstance(host, np.ufunc):
        return ufunc(host)

    def function(*args, **keywords):
        return on_device(host, *args, **keywords)

    function.__name__ = function.__qualname__ = host.__name__
    return function


def _module(name, host=None, ported="", **members):
    module = MODULES[name] = types.ModuleType(name)
    members = {each: _ported(getattr(host, each)) for each in ported.split()} | members
    for member in members.values():
        if isinstance(member, types.FunctionType):
            member.__module__ = name
    vars(module).update(members)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(MODULES[parent], child, module)
    return module


def _contents(x):
    """Numba's device arrays are taken as they are; host data is copied."""
    return x._data if isinstance(x, ndarray) else x._ary if hasattr(x, "__cuda_ndarray__") else np.array(x)


def asarray(a, dtype=None, order=None):
    data = np.asarray(_contents(a), dtype, order)
    return a if isinstance(a, ndarray) and data is a._data else ndarray(data)


def array(obj, dtype=None, copy=True, order="K"):
    return ndarray(np.array(_contents(obj), dtype, copy=copy or None, order=order))


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def get_array_module(*args):
    return MODULES["cupy"] if any(isinstance(arg, ndarray) for arg in args) else np


def empty(shape, dtype=float, order="C"):
    data = np.empty(shape, dtype, order)
    data[...] = {"f": np.nan, "c": complex(np.nan, np.nan), "b": True}.get(data.dtype.kind, 123)
    return ndarray(data)


def empty_like(prototype, dtype=None):
    return empty(prototype.shape, dtype or prototype.dtype)


def as_strided(x, shape=None, strides=None):
    return ndarray(np.lib.stride_tricks.as_strided(x._data, shape, strides))


@contextlib.contextmanager
def errstate(*, linalg):
    before, STATE.linalg = getattr(STATE, "linalg", "ignore"), linalg
    try:
        yield
    finally:
        STATE.linalg = before


def cholesky(a):
    """CuPy reports a failure only under `errstate`."""
    try:
        return on_device(np.linalg.cholesky, a)
    except np.linalg.LinAlgError:
        if getattr(STATE, "linalg", "ignore") == "raise":
            raise
        return empty_like(a)


def irfft(a, n=None, axis=-1, norm=None):
    """cuFFT's result is undefined unless the terms that are their own conjugates are real."""
    result = on_device(np.fft.irfft, a, n, axis, norm)
    own = [0] if result.shape[axis] % 2 else [0, result.shape[axis] // 2]
    return empty_like(result) if np.take(a._data.imag, [k for k in own if k < a.shape[axis]], axis).any() else result


def _at(address, dtype, *shape):
    """The array in Fortran's order that a library is given the address of."""
    memory = (ctypes.c_char * (math.prod(shape) * np.dtype(dtype).itemsize)).from_address(int(address))
    return np.ndarray(shape, dtype, memory, order="F")


def getrf(dtype, handle, m, n, a, lda, workspace, pivots, info):
    matrix = _at(a, dtype, lda, n)[:m]
    matrix[...], rows, _at(info, np.int32, 1)[0] = scipy.linalg.get_lapack_funcs("getrf", [matrix])(matrix)
    _at(pivots, np.int32, min(m, n))[...] = rows + 1


def getrs(dtype, handle, trans, n, count, a, lda, pivots, b, ldb, info):
    x, rows = _at(b, dtype, ldb, count)[:n], _at(pivots, np.int32, n) - 1
    x[...] = scipy.linalg.get_lapack_funcs("getrs", [x])(_at(a, dtype, lda, n)[:n], rows, x, trans=trans)[0]


def getrf_batched(dtype, handle, n, matrices, lda, pivots, info, batch):
    for k, a in enumerate(_at(matrices, np.uintp, batch)):
        getrf(dtype, handle, n, n, a, lda, None, pivots + 4 * n * k, info + 4 * k)


def getrs_batched(dtype, handle, trans, n, count, matrices, lda, pivots, sides, ldb, info, batch):
    for k, (a, b) in enumerate(zip(_at(matrices, np.uintp, batch), _at(sides, np.uintp, batch))):
        getrs(dtype, handle, trans, n, count, a, lda, pivots + 4 * n * k, b, ldb, info)


def _typed(**routines):
    """Each routine under its name for each type."""
    types = zip("sdcz", "fdFD")
    return {f"{letter}{name}": functools.partial(f, dtype) for letter, dtype in types for name, f in routines.items()}


def solve_triangular(a, b, trans=0, lower=False):
    if a.shape[:-2] != b.shape[: a.ndim - 2]:
        raise ValueError("incompatible batch count")
    x = empty_like(b)
    for i in np.ndindex(a.shape[:-2]):
        x[i] = on_device(scipy.linalg.solve_triangular, a[i], b[i], trans, lower, check_finite=False)
    return x


_own = {function.__name__: function for function in (ndarray, ufunc, array, asarray, asnumpy, empty, empty_like)}
_own["get_array_module"] = get_array_module
_module("cupy", np, f"{UFUNCS} {FUNCTIONS}", **_own, **{name: getattr(np, name) for name in SHARED.split()})
_module("cupy.linalg", np.linalg, LINALG, cholesky=cholesky)
_module("cupy.fft", np.fft, FFT, irfft=irfft)
_module("cupy.cuda", Device=lambda: DEVICE, get_current_stream=lambda: STREAM)
_module(
    "cupy.cuda.cublas", CUBLAS_OP_N=0, CUBLAS_OP_T=1, **_typed(getrfBatched=getrf_batched, getrsBatched=getrs_batched)
)
_module("cupy.cuda.cusolver", **_typed(getrf=getrf, getrs=getrs, getrf_bufferSize=lambda *args: 1))
_module("cupy.cuda.runtime", getDevice=lambda: DEVICE.id)
_module("cupy.lib")
_module("cupy.lib.stride_tricks", as_strided=as_strided)
_module("cupyx", errstate=errstate)
_module("cupyx.scipy")
_module("cupyx.scipy.linalg", solve_triangular=solve_triangular)
_module("cupyx.scipy.special", scipy.special, SPECIAL)


class Machine(machine.Gpu):
    """The runtime's code for a GPU, but for where it would call the driver."""

    def __init__(self, blocks, threads):
        super().__init__()
        self.blocks, self.threads = blocks, threads

    def run(self, kernel, blocks, threads, shared, args):
        machine.simulate(kernel, blocks, threads, shared, unwrapped(args))

    def clear(self, memory):
        memory.fill(0)

    def copy(self, source, target):
        assert (source.shape, source.dtype) == (target.shape, target.dtype)
        target[...] = source

    def view(self, base, offset, shape, strides):
        corner = np.lib.stride_tricks.as_strided(base._data, (2,), (offset,))[1:]
        return as_strided(ndarray(corner), shape, strides)

    def captured(self, steps):
        return types.SimpleNamespace(launch=lambda: [work(*args) for work, args in steps])

    def as_numba(self, memory):
        return cuda.devicearray.FakeCUDAArray(unwrapped(memory))

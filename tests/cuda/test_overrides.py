"""Every scalar override, compiled, against NumPy and SciPy."""

import itertools
import pkgutil

import numpy as np
import pytest
from numba.cuda import libdevicefuncs

from adjoin.compiler.frontend.arrays.arithmetic import PRIMITIVE_NAMES
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.runtime import device
from adjoin.runtime.maths.overrides import LIBDEVICE, OVERRIDES, available

BINARY = """arctan2 chain copysign divide floor_divide fmod hypot join larger left_shift logaddexp maximum minimum
    nextafter power product remainder right_shift smaller wrap zeta""".split()
FINITE = [0.0, -0.0, 1e-6, 0.1, 0.4999, 0.5, 0.9, 1.0, 2.0, 3.7, 7.0, 25.0, -0.3, -1.0, -1.5, -2.0, -6.2, -20.5]
REALS = [*FINITE, 1e30, -1e30, np.inf, -np.inf, np.nan]
INTEGERS = [0, 1, -1, 2, 3, -7, 13, 63, 64, 2**62, 2**63 - 1, -(2**63)]
COMPLEX = [complex(x, y) for x in (0.0, 0.3, -0.8, 2.0, -3.0, 1e-4) for y in (0.0, -0.0, 0.6, -2.5)] + [30 + 1j]
SAMPLES = {"b": [False, True], "i": INTEGERS, "f": REALS, "c": COMPLEX}

# Where the comparison holds, for functions that promise less or whose libdevice version has less.
DOMAINS = {
    "zeta": lambda s, x: (s > 1) & (s < 100) & (abs(x) < 100) & ((x > 0) | (s == np.floor(s)) & (x % 1 != 0.5)),
    "wrap": lambda index, size: (abs(index // 2) < 2**60) & (abs(size // 2) < 2**60),
    "chain": lambda derivative, partial: np.isfinite(derivative),
    "power": lambda x, y: (x.dtype.kind != "c") | (abs(y) < 10),
    **dict.fromkeys(("gamma", "lgamma", "rgamma", "i0", "i1"), lambda x: ~(abs(x) > 100)),
    **dict.fromkeys(("j0", "j1", "y0", "y1"), lambda x: abs(x) < 100),
}


def calling_all(names):
    """One kernel, since each takes a while to compile. Every result goes to an array of its own."""
    lines = [f"def every(x, y, {', '.join(f'{name}_' for name in names)}):", "    i = cuda.grid(1)"]
    lines += [f"    {name}_[i] = {name}(x[i]{', y[i]' * (name in BINARY)})" for name in names]
    exec("\n".join(lines), scope := {name: getattr(device, name) for name in (*names, "cuda")})
    return device.kernel(scope["every"])


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "complex64", "int64", "bool"])
def test_compiled_overrides_are_numpys(kernels, dtype):
    kind = np.dtype(dtype).kind
    names = [name for name in OVERRIDES if available(name, kind)]
    x, y = np.array(list(itertools.product(SAMPLES[kind], repeat=2)), dtype).T.copy()
    operands = {name: (x, y) if name in BINARY else (x,) for name in names}
    with np.errstate(all="ignore"):
        expected = [np.array(list(map(getattr(device, name), *operands[name]))) for name in names]
    found = kernels.run_compiled(calling_all(names), len(x), 1, x, y, *map(np.zeros_like, expected))[2:]

    single = dtype in ("float32", "complex64")
    assert not (single and kernels.float64())
    if kind == "f":
        assert kernels.libdevice() == {
            f"__nv_{each.libdevice[single]}" for each in OVERRIDES.values() if each.libdevice
        }
    for name, ours, theirs in zip(names, found, expected):
        assert theirs.dtype.kind in "bi" or np.finfo(theirs.dtype).bits == np.finfo(dtype).bits, name
        with np.errstate(all="ignore"):
            inside = DOMAINS[name](*operands[name]) if name in DOMAINS else ...
        if theirs.dtype.kind in "bi":
            np.testing.assert_array_equal(ours[inside], theirs[inside], name)
        else:
            rtol, atol = (2e-5, 1e-30) if single else (1e-12, 1e-300)
            np.testing.assert_allclose(ours[inside], theirs[inside], rtol, atol, err_msg=name)


def test_an_integer_does_not_widen_a_float32(kernels):
    @device.kernel
    def cube(x, n):
        x[0] = device.power(x[0], n) + device.maximum(x[0], 0)

    assert kernels.run_compiled(cube, 1, 1, np.float32([2]), 3)[0] == 10
    assert kernels.libdevice() == {"__nv_powf"} and not kernels.float64()


def test_every_primitive_that_is_a_function_has_an_override():
    spellings = {name: each.spelling.rpartition(".")[2] for name, each in PRIMITIVES.items()}
    syntax = {"cast", "select", "first", "not", "and", "or", "neg", "abs", "real", "imag"}
    syntax.add("varies")  # which is answered before any code is written
    syntax.add("tile_window")  # which only a CPU's loops have
    functions = {
        name: spelling for name, spelling in spellings.items() if spelling.isidentifier() and spelling not in syntax
    }
    assert set(functions.values()) <= set(OVERRIDES) <= set(dir(device))
    uses = [
        (functions[name], kind) for row in PRIMITIVE_NAMES.values() for kind, name in row.items() if name in functions
    ]
    assert [use for use in uses if not available(*use)] == []


def test_a_function_that_the_device_lacks_still_runs_on_the_host():
    assert not available("kv", "f") and not available("erf", "c") and available("erfcx", "f")
    assert device.kv(np.float32(0.5), np.float32(1)) == pytest.approx(np.sqrt(np.pi / 2) / np.e)


def test_the_libdevice_table_names_real_functions():
    unwrapped = {f"cyl_bessel_i{order}{suffix}" for order in "01" for suffix in ("", "f")}
    assert {name for name in LIBDEVICE if f"__nv_{name}" not in libdevicefuncs.functions} == unwrapped
    assert all(isinstance(pkgutil.resolve_name(host), np.ufunc) for host in LIBDEVICE.values())
    assert LIBDEVICE["sin"] == LIBDEVICE["sinf"] == LIBDEVICE["fast_sinf"] == "numpy.sin"

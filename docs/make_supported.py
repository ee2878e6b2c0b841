"""Writes supported.md from the compiler's rule tables. Run it after adding to the library."""

import importlib
import inspect
import textwrap
from pathlib import Path

import numpy as np
import scipy.stats

from adjoin.compiler.frontend import trace
from adjoin.compiler.frontend.arrays.arithmetic import PRIMITIVE_NAMES
from adjoin.compiler.library.base.registry import ATTRIBUTES, FUNCTIONS, KERNELS, METHODS, lookup
from adjoin.compiler.library.numpy import ufuncs

PAGE = Path(__file__).with_name("supported.md")
SCIENTIFIC = """numpy numpy.linalg numpy.fft numpy.lib.scimath numpy.polynomial.polynomial numpy.polynomial.chebyshev
    numpy.polynomial.legendre numpy.polynomial.hermite numpy.polynomial.hermite_e numpy.polynomial.laguerre
    numpy.lib.stride_tricks scipy.special scipy.linalg scipy.fft scipy.ndimage scipy.signal scipy.integrate
    scipy.interpolate scipy.optimize scipy.sparse scipy.sparse.linalg scipy.spatial.distance scipy.stats""".split()
OTHERS = "builtins math cmath operator functools itertools heapq bisect copy dataclasses types warnings".split()
# Names that only some versions of Python have, or that only some versions of NumPy keep as aliases.
LEFT_OUT = {"math.fma", "math.sumprod", "copy.replace", "numpy.row_stack", "numpy.trapz", "numpy.in1d"}
# What the library's signatures do not show, since these take **keywords.
PASSED_ON = {f"nan{name}": getattr(np, name) for name in ("sum", "prod", "cumsum", "cumprod")}
MORE_KEYWORDS = {"pad": ["constant_values", "end_values", "stat_length", "reflect_type"]}
OPENING = """\
# Supported functions

<!-- Written by docs/make_supported.py. -->

What is listed here is compiled, in forward and in reverse mode. Functions are recognised as objects, so it does not
matter how they were imported. A function that calls others, or that is refused below, is [recorded](recording.md)
where the back end allows.

## Differences from NumPy and SciPy

- A keyword that is not listed is refused, never ignored. Some values of a listed keyword may be refused too.
- A ufunc that NumPy would compute in float16 is refused. `np.vectorize` with `otypes=[object]` gives float64.
- NumPy's warnings, such as that of an empty mean, are not given inside a loop or on CUDA.
- Every sort is stable, whatever `kind` says, and `unique_values` sorts too. On each side of `kth`, `partition` and
  `argpartition` may leave another order than NumPy's.
- In a full `svd` or `qr`, the columns that only complete a basis have NaN derivatives, except a single real one.
- Special functions refuse complex arguments. `polygamma` and the hypergeometric ones refuse a parameter that carries a
  derivative.
- With `overwrite_*`, reading an array that LAPACK has used as scratch space is refused. `workers` starts no thread.
- In `scipy.linalg`, only `solve`, `inv`, `det`, `cholesky`, `eig`, `eigvals`, `svd`, `svdvals`, `pinv`, `norm` and
  `expm` take stacks. `lu` and `lu_factor` take square matrices. The residue of `lstsq` for a vector cannot be read.
- `scipy.linalg.eigh` also calls SciPy, to give its vectors the same signs, except on CUDA. `np.linalg.eigh` is quicker.
  `eigh_tridiagonal` works on the full matrix for all the vectors, for higher derivatives of all the values, and on
  CUDA.
- `sqrtm` refuses a matrix with an eigenvalue that is negative or zero. `logm` and `fractional_matrix_power` refuse
  a singular matrix, and a real one with a negative eigenvalue. They and the matrix equations are refused on CUDA.
- A singular Sylvester or Lyapunov equation is refused. The Riccati solvers call SciPy for their value.
- `scipy.ndimage` has no rule for a result of integers. `fftconvolve` refuses an empty array.
- Far in a tail, where SciPy's `isf`, `logcdf` or `skewnorm` loses its digits, adjoin's value keeps them. With a shape
  that is not valid it is always NaN.
- A distribution that is frozen inside the function has only the methods that are listed.
- `multivariate_normal` refuses `allow_singular`.
- A root's derivative comes from the implicit function theorem, so your function is called a few more times than by
  SciPy. `root` has only the method `hybr`. Complex roots are refused. [Solvers](solvers.md) has the limits of the
  minimisers, the fitters and the interpolators.
- A sparse matrix from outside the function is a constant: it cannot be in `wrt` or be returned. One that is made from a
  differentiated dense array stores every entry. `LinearOperator`, callbacks, sparse right-hand sides and CUDA are
  refused.
- An iterative solver that does not converge gives NaN derivatives.
- `cdist` and `pdist` have the metrics `euclidean`, `sqeuclidean` and `cityblock`.
"""


def supported(namespace):
    """By name: the library's function for it, or None for a ufunc."""
    module = importlib.import_module(namespace)
    trace.load_functions()
    exported = module.__all__ if namespace.startswith("scipy") else vars(module)
    known = {key: function for key, (_, function) in FUNCTIONS.items()}
    known |= dict.fromkeys(map(id, (*PRIMITIVE_NAMES, *KERNELS)))
    return {
        name: known[id(thing)]
        for name, thing in sorted(vars(module).items())
        if id(thing) in known and name[0] != "_" and name in exported and f"{namespace}.{name}" not in LEFT_OUT
    }


def keywords(function):
    """The optional parameters. Those that the front end reads for itself are not known."""
    parameters = inspect.signature(function).parameters.values() if inspect.isfunction(function) else ()
    named = (each for each in parameters if each.kind is not each.POSITIONAL_ONLY and each.name[0] != "_")
    return [each.name for each in named if each.default is not each.empty]


def listing(names, lead=""):
    return textwrap.fill(lead + ", ".join(f"`{name}`" for name in names) + ".", 120)


def distributions(names):
    """Those with the same methods share a row."""
    rows = {}
    for name in names:
        rows.setdefault(", ".join(members(type(getattr(scipy.stats, name)), METHODS)), []).append(f"`{name}`")
    return tabulated("Methods, also when frozen", rows)


def table(functions):
    """Functions with the same keywords share a row."""
    rows = {}
    for name, function in functions.items():
        words = keywords(lookup(PASSED_ON[name]) if name in PASSED_ON else function) + MORE_KEYWORDS.get(name, [])
        rows.setdefault(", ".join(words), []).append(f"`{name}`")
    return tabulated("Optional keywords", rows)


def tabulated(heading, rows):
    lines = [f"| {', '.join(names)} | {words or 'none'} |" for words, names in rows.items()]
    return "\n".join([f"| Name | {heading} |", "| --- | --- |", *lines])


def members(owner, registry):
    return {name: registry[cls, name] for cls, name in sorted(registry, key=lambda key: key[1]) if cls is owner}


def page():
    parts = [OPENING.rstrip()]
    for namespace in SCIENTIFIC:
        found = supported(namespace)
        parts.append(f"## `{namespace}`")
        if elementwise := [name for name, function in found.items() if function is None]:
            parts.append(listing(elementwise, "Ufuncs: "))
        if classes := [name for name in found if namespace == "numpy" and vars(np)[name] in np.ScalarType]:
            parts.append(listing(classes, "Conversions: "))
        functions = {name: x for name, x in found.items() if name not in (*elementwise, *classes)}
        parts.append(distributions(functions) if namespace == "scipy.stats" else table(functions))
        if namespace == "numpy":
            indexed = [name for name, thing in vars(np).items() if (type(thing), "__getitem__") in METHODS]
            parts.append(listing(sorted(indexed), "Objects that are indexed: "))
    parts += ["## Ufuncs", listing(keywords(ufuncs.with_options), "Every ufunc takes the keywords ")]
    methods = members(np.ufunc, METHODS) | {"outer": ufuncs.with_options}
    parts += ["Binary ufuncs have these methods:", table(methods)]
    attributes = sorted(["dtype", "ndim", "shape", *members(np.ndarray, ATTRIBUTES)])
    parts += ["## Arrays", listing(attributes, "Attributes: "), table(members(np.ndarray, METHODS))]
    parts.append("## Python and Numba")
    parts += [listing(supported(namespace), f"**{namespace}**: ") for namespace in OTHERS]
    parts.append(
        "**numba**: `jit`, `njit`, `prange`, `vectorize`, `guvectorize`, `stencil`, `cfunc`, `carray`, `farray`,\n"
        "`literally`, `literal_unroll`, `typed.List`, `typed.Dict`, and number types such as `float64` as conversions."
    )
    parts += [listing(members(cls, METHODS), f"Methods of **{cls.__name__}**: ") for cls in (list, tuple, dict)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

"""Where the library's stand-ins for objects of NumPy and SciPy meet the user's code."""

import functools
import re
import sys
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.state.values import Conflict, Object
from adjoin.compiler.library.base.registry import ATTRIBUTES, METHODS, MODELS, lookup
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.signature.interface import Origin
from adjoin.runtime.structures import is_trusted

if TYPE_CHECKING:
    from adjoin.compiler.frontend.state.inputs import Inputs

CONVERSIONS = np.array, np.asarray, np.ascontiguousarray, np.ravel
NUMERICAL = tuple(f"adjoin.compiler.library.{name}." for name in ("numpy", "linalg", "scipy"))


def is_traced(cls: type) -> bool:
    """Whether the methods of a class are inlined."""
    return not is_trusted(cls) or issubclass(cls, Model)


def require_plain_tuple(cls: Any) -> None:
    """A traced tuple is an instance of its class, and the compiler itself goes through it."""
    for name in ("__iter__", "__len__"):
        if getattr(cls, name) is not getattr(tuple, name):
            raise Unsupported(f"{cls.__name__} is a tuple with its own {name}, which is not supported")


def is_model(value: Any) -> bool:
    return isinstance(value, Object) and issubclass(value.cls, Model)


def needs_arrays(function: Any) -> bool:
    """Whether it is one of the library's functions for NumPy and SciPy, which know no other models than their own."""
    return isinstance(function, np.ufunc) or str(getattr(lookup(function), "__module__", "")).startswith(NUMERICAL)


def is_converted(function: Any, args: Sequence[Any]) -> bool:
    """Whether this call makes a plain array of a model."""
    if not args or not is_model(args[0]):
        return False
    return hasattr(args[0].cls, "__array__") and any(function is each for each in CONVERSIONS)


def of_communicator(name: str) -> tuple[Any, bool] | None:
    """The library's function for an attribute, and whether that is a method."""
    key = sys.modules["mpi4py.MPI"].Intracomm, name
    return (METHODS[key], True) if key in METHODS else (ATTRIBUTES[key], False) if key in ATTRIBUTES else None


def is_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def sparse_input(inputs: "Inputs", value: Any, origin: Origin, active: bool) -> Any:
    """A sparse matrix from outside. Its triplets are inputs, so another pattern needs no other code."""
    from adjoin.compiler.library.scipy.sparse.matrix import OPEN_FORMATS, SparseMatrix

    if active:
        reason = f"{origin.name} is a sparse matrix, which has no gradient of its own"
        return Conflict(reason, "Pass it outside wrt, or pass its entries as an array and build it in the function.")
    if value.ndim != 2 or value.dtype.kind == "b":
        return Conflict(f"{origin.name} is a {value.ndim}-D sparse array of {value.dtype}, which is not supported")

    def part(found: Any, steps: str, name: str) -> Any:
        return inputs.capture(found, Origin(origin.path + steps, f"{origin.name}_{name}", origin.captured))

    coo, is_open = value.tocoo(copy=False), value.format in OPEN_FORMATS
    row, col = ".tocoo(copy=False).row", ".tocoo(copy=False).col"
    fields: dict[Hashable, Any] = {
        "_data": part(value.data, ".data", "data") if is_open else part(coo.data, ".tocoo().data", "data"),
        "_row": part(coo.row, ".indices" if value.format == "csc" else row, "row"),
        "_col": part(coo.col, ".indices" if value.format == "csr" else col, "col"),
        "shape": part(value.shape, ".shape", "shape"),
        "_format": value.format,
        "_is_matrix": isinstance(value, sys.modules["scipy.sparse"].spmatrix),
        "_exact": is_open,
        "_padded": False,
        "_order": None,
        "_starts": part(value.indptr, ".indptr", "starts") if value.format in ("csr", "csc") else None,
    }
    return inputs.modelled(value, SparseMatrix, fields, origin)


def model_input(inputs: "Inputs", value: Any, origin: Origin) -> Object | None:
    """An object from outside that the library has a model of, such as a spline. Its arrays are inputs."""
    if type(value) not in MODELS:
        return None

    def part(steps: str, constant: bool = False) -> Any:
        place = Origin(origin.path + steps, "_".join([origin.name, *re.findall("[a-z0-9]+", steps)]), origin.captured)
        return inputs.capture(eval(f"value{steps}", {"value": value}), place, constant=constant)

    inputs.require_class(value, origin)
    found = MODELS[type(value)](part, functools.partial(part, constant=True))
    return None if found is None else inputs.modelled(value, found[0], found[1], origin)

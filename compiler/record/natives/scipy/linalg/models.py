"""A routine gives the values, and a model of it their derivatives."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.record.equations import constant, lost, opaque
from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.operations import is_inexact, renewed
from adjoin.compiler.record.registry import stands_in, unread
from adjoin.compiler.record.state import plain

# Options that change only how the result is reached, or which of the results are returned.
IMMATERIAL = re.compile(r"overwrite.*|check_finite|l.?work|size_.work|.*driver|balanced|disp|blocksize|subset_by.*")
LOST: Any = object()  # for a result that a model says nothing of. None is for one that has no derivative


@functools.cache
def _parameters(function: Any) -> list[str]:
    if type(function).__name__ == "fortran":  # as in `x,info = dgetrs(lu,piv,b,[trans,overwrite_b])`
        return re.findall(r"\w+", function.__doc__.partition("(")[2].partition(")")[0])
    return list(inspect.signature(function).parameters)


@unread
def _options(function: Any, model: Any, named: dict[str, Any]) -> dict[str, Any] | None:
    """None if the model lacks one that matters."""
    wanted = {key: x for key, x in named.items() if key in _parameters(model) or not IMMATERIAL.fullmatch(key)}
    return wanted if wanted.keys() <= set(_parameters(model)) else None


def _grafted(value: Any, surrogate: Any) -> Any:
    if surrogate is None or not is_inexact(value):
        return value
    if surrogate is LOST:
        return lost(value, "the result depends on a part of a factorisation that adjoin has no rule for")
    return graft(plain(renewed, value), surrogate)


def models(*functions: Any, unless: Any = lambda **options: False) -> Callable[[Any], Any]:
    """The model takes the routine's results and its arguments by name. SciPy loops over stacks."""

    def register(model: Any) -> Any:
        for function in functions:
            _stand_in(getattr(function, "__wrapped__", function), model, unless)
        return model

    return register


def _stand_in(function: Any, model: Any, unless: Any) -> None:
    @stands_in(function)
    def call(*args: Any, **keywords: Any) -> Any:
        named = dict(zip(plain(_parameters, function), args)) | keywords
        for key, x in named.items():
            if isinstance(x, list) or hasattr(x, "__array__") and not np.isscalar(x):
                named[key] = np.asarray(x)
        if (options := _options(function, model, named)) is None or unless(**options):
            return opaque(function, *args, **keywords)
        # It may overwrite a contiguous array, and return that.
        given = {key: constant(x) if isinstance(x, np.ndarray) and x.flags.forc else x for key, x in named.items()}
        found = plain(function, **given)
        is_many, surrogates = isinstance(found, tuple), model(found, **options)
        results, surrogates = (list(found), surrogates) if is_many else ([found], [surrogates])
        for k, (value, surrogate) in enumerate(zip(results, surrogates)):
            results[k] = _grafted(value, surrogate)
        for k, value in enumerate(found if is_many else [found]):
            for key in named:
                if given[key] is value and isinstance(value, np.ndarray):
                    named[key][...] = results[k]
                    results[k] = named[key]
        return tuple(results) if is_many else results[0]

"""Functions that call the user's function on each element or line, and take the type of its first result."""

import re
from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import axis_index, in_range, size_of
from adjoin.compiler.library.base.core import allocate, at, dtype_of, put, refuse, same_extent, static, stretched
from adjoin.compiler.library.base.registry import implements

CORE = r"\((?:\w+(?:,\w+)*)?\)"
SIGNATURE = rf"^{CORE}(?:,{CORE})*->{CORE}(?:,{CORE})*$"
EMPTY = "cannot call `vectorize` on size 0 inputs unless `otypes` is set"


@implements(np.vectorize)
def vectorize(
    pyfunc: Any = None,
    otypes: Any = None,
    doc: Any = None,
    excluded: Any = None,
    cache: Any = False,
    signature: Any = None,
) -> Any:
    if pyfunc is None:
        return lambda function: vectorize(function, otypes, doc, excluded, cache, signature)
    options = otypes, () if excluded is None else excluded, cache, signature
    return lambda *args, **keywords: call_vectorized(pyfunc, options, *args, **keywords)


def call_vectorized(pyfunc: Any, options: Any, /, *args: Any, **keywords: Any) -> Any:
    """The front end turns an `np.vectorize` from outside into this, too."""
    otypes, excluded, cache, signature = static(options)
    dtypes = None if otypes is None else tuple([_number_type(each) for each in otypes])
    places = tuple([k for k in range(len(args)) if k not in excluded])
    names = tuple([name for name in keywords if name not in excluded])
    operands = tuple([args[k] for k in places] + [keywords[name] for name in names])

    def function(*values: Any) -> Any:
        given = [values[places.index(k)] if k in places else args[k] for k in range(len(args))]
        named = {
            name: values[len(places) + names.index(name)] if name in names else keywords[name] for name in keywords
        }
        return pyfunc(*given, **named)

    if signature is not None:
        return _over_cores(function, operands, dtypes, signature)
    return _over_elements(function, operands, dtypes, cache) if operands else function()


def _number_type(otype: Any) -> Any:
    """An array of Python's real numbers computes as one of floats does."""
    dtype = np.dtype(np.float64 if np.dtype(otype).kind == "O" else otype)
    if dtype.kind not in "biufc":
        refuse("np.vectorize is supported only with numbers as its results", "Give otypes=[float].")
    return dtype


def _several(results: Any) -> Any:
    return results if isinstance(results, tuple) else (results,)


def _over_elements(function: Any, operands: Any, dtypes: Any, cache: Any) -> Any:
    # NumPy takes what is neither a number nor a sequence for a single element.
    given = tuple([np.asarray(x) if isinstance(x, (list, tuple, range, np.flatiter)) else x for x in operands])
    shape = np.broadcast_shapes(*[x.shape for x in given if isinstance(x, np.ndarray)])
    wide = tuple([stretched(x, shape) if isinstance(x, np.ndarray) else x for x in given])

    def call_at(index: Any) -> Any:
        elements = [at(x, index) if isinstance(x, np.ndarray) else x for x in wide]
        return function(*[x.item() if isinstance(x, np.generic) else x for x in elements])

    if dtypes is not None:
        return _filled(tuple([allocate(shape, dtype) for dtype in dtypes]), shape, call_at, False)
    if size_of(shape) == 0:
        raise ValueError(EMPTY)

    def filled_like(first: Any) -> Any:
        outputs = tuple([allocate(shape, dtype_of(each)) for each in first])
        if cache:
            _store(outputs, (0,) * len(shape), first)
        return _filled(outputs, shape, call_at, cache)

    # This call gets NumPy's numbers, and the others get Python's.
    return _for_each_type(filled_like, _several(function(*[_first_element(x) for x in wide])))


def _first_element(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return at(x, (0,) * x.ndim)
    return np.asarray(x)[()] if isinstance(x, (int, float, complex)) else x


def _filled(outputs: Any, shape: Any, call_at: Any, has_first: Any) -> Any:
    for index in np.ndindex(shape):
        if not has_first or sum(index) > 0:
            _store(outputs, index, _several(call_at(index)))
    return outputs[0] if len(outputs) == 1 else outputs


def _store(outputs: Any, index: Any, results: Any) -> None:
    if len(results) != len(outputs):
        raise ValueError("wrong number of outputs from the vectorised function")
    for output, result in zip(outputs, results):
        if output.ndim > len(index):
            output[index] = result
        elif np.ndim(result):
            raise ValueError("setting an array element with a sequence")
        elif np.iscomplexobj(result) and output.dtype.kind in "iuf":
            refuse("a complex result is stored in an array of real numbers", "Give otypes=[complex].")
        else:
            put(output, index, in_range(result, output.dtype))


def _dimension_names(signature: Any) -> Any:
    """For the inputs and for the outputs: the names of each one's last axes."""
    text = re.sub(r"\s+", "", signature)
    if not re.findall(SIGNATURE, text):
        raise ValueError("not a valid gufunc signature")
    sides = [re.findall(CORE, side) for side in text.split("->")]
    return tuple([tuple([tuple(re.findall(r"\w+", core)) for core in side]) for side in sides])


def _with_extents(known: Any, arrays: Any, cores: Any) -> Any:
    """The extents by name, with those of these arrays' last axes."""
    extents = dict(known)
    for array, names in zip(arrays, cores):
        if array.ndim < len(names):
            raise ValueError("an argument does not have enough dimensions for its core dimensions")
        for name, extent in zip(names, array.shape[array.ndim - len(names) :]):
            extents[name] = same_extent(extents.get(name, extent), extent, "inconsistent size for a core dimension")
    return extents


def _over_cores(function: Any, operands: Any, dtypes: Any, signature: Any) -> Any:
    inputs, outputs = _dimension_names(signature)
    if len(operands) != len(inputs):
        raise TypeError("wrong number of positional arguments")
    arrays = tuple([np.asarray(x) for x in operands])
    extents = _with_extents({}, arrays, inputs)
    shape = np.broadcast_shapes(*[x.shape[: x.ndim - len(names)] for x, names in zip(arrays, inputs)])
    wide = tuple([stretched(x, shape + x.shape[x.ndim - len(names) :]) for x, names in zip(arrays, inputs)])

    def call_at(index: Any) -> Any:
        return function(*[x[index] for x in wide])

    def blank(extents: Any, dtypes: Any) -> Any:
        shapes = [shape + tuple([extents[name] for name in names]) for names in outputs]
        return tuple([allocate(each, dtype) for each, dtype in zip(shapes, dtypes)])

    def filled_like(first: Any) -> Any:
        if len(first) != len(outputs):
            raise ValueError("wrong number of outputs from the vectorised function")
        values = tuple([np.asarray(each) for each in first])
        results = blank(_with_extents(extents, values, outputs), dtypes or [each.dtype for each in values])
        _store(results, (0,) * len(shape), first)
        return _filled(results, shape, call_at, True)

    if dtypes is not None and all([name in extents for names in outputs for name in names]):
        return _filled(blank(extents, dtypes), shape, call_at, False)
    if size_of(shape) == 0:
        raise ValueError(EMPTY)
    return _for_each_type(filled_like, _several(call_at((0,) * len(shape))))


def _for_each_type(use: Any, value: Any) -> Any:
    """A call of one of the library's own functions is traced once for each type that its arguments may have."""
    return use(value)


@implements(np.apply_along_axis, c_ordered=True)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    axis, lines = axis_index(axis, np.ndim(arr)), np.moveaxis(arr, axis, -1)
    outer = lines.shape[:-1]
    if size_of(outer) == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")

    def call_at(index: Any) -> Any:
        return (np.asarray(func1d(lines[index], *args, **kwargs)),)

    def filled_like(first: Any) -> Any:
        results = allocate(outer + first.shape, first.dtype)
        _store((results,), (0,) * len(outer), (first,))
        _filled((results,), outer, call_at, True)
        own = tuple(range(first.ndim))
        return np.moveaxis(results, [len(outer) + k for k in own], [axis + k for k in own])

    return _for_each_type(filled_like, call_at((0,) * len(outer))[0])

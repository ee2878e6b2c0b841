"""The methods of arrays, and NumPy's C functions that move elements or multiply matrices."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy._core import _methods, multiarray

from adjoin.compiler.record import operations
from adjoin.compiler.record.compiled import compiled
from adjoin.compiler.record.natives.numpy.conversion import as_array, followed, note_stored, prepared, store
from adjoin.compiler.record.operations import bare, is_inexact, is_tracked
from adjoin.compiler.record.python.attributes import set_on_array
from adjoin.compiler.record.python.calls import callee, usual
from adjoin.compiler.record.python.operators import BINARY
from adjoin.compiler.record.python.reach import is_inert, note_text
from adjoin.compiler.record.registry import handles, harmless, reads, stands_in, unread
from adjoin.compiler.record.state import ACTIVE, plain

ndarray = np.ndarray


def of_numpy(*names: str) -> list[Any]:
    """What NumPy calls for these once no class has overridden them."""
    return [getattr(function := getattr(np, name), "_implementation", function) for name in names]


def methods(names: str, cls: type = ndarray) -> list[Any]:
    return [vars(cls)[name] for name in names.split()]


harmless(
    *methods("all any argmax argmin argpartition argsort nonzero searchsorted setflags __bool__ __int__ __index__"),
    *methods(
        "view getfield diagonal squeeze swapaxes transpose __len__ __array_finalize__ __array_namespace__ __new__"
    ),
    *of_numpy(*"can_cast empty_like lexsort may_share_memory min_scalar_type result_type shares_memory".split()),
    *of_numpy(*"zeros empty promote_types iscomplexobj isrealobj isscalar".split()),
    *(ndarray, np.dtype, np.finfo, np.iinfo, multiarray.count_nonzero, multiarray.normalize_axis_index, np.frompyfunc),
    *(np.errstate, np.errstate.__enter__, np.errstate.__exit__),
)


@unread
def graft(value: Any, surrogate: Any) -> Any:
    """A new number or array, with the derivative of another."""
    return operations.grafted(ACTIVE.tape, value, as_array(surrogate)) if is_inexact(value) else value


def _question(function: Any) -> None:
    """All code asks these of plain arrays, again and again."""

    @handles(function)
    def ask(a: Any, *args: Any, **keywords: Any) -> Any:
        return (function if type(a) in operations.PLAIN else usual(function))(a, *args, **keywords)


def _viewer(function: Any) -> None:
    """It gives views, once it has arrays."""

    @handles(function)
    def view(array: Any, *args: Any, **keywords: Any) -> Any:
        return function(array if isinstance(array, ndarray) else callee(np.asarray)(array), *args, **keywords)


_viewer(*of_numpy("broadcast_to"))
handles(np.broadcast)(
    lambda *args: np.broadcast(*[x if isinstance(x, ndarray) else callee(np.asarray)(x) for x in args])
)
for _function in of_numpy("shape", "ndim", "size", "any", "all", "argmax", "argmin"):
    _question(_function)


# Shapes and order


def _reshaper(native: Any, order_position: int | None) -> None:
    @handles(native)
    def reshape(array: Any, /, *args: Any, **keywords: Any) -> Any:
        tape, source = ACTIVE.tape, bare(array)
        result = native(array, *args, **keywords)
        if not tape.holds(source) or tape.root(result) is tape.root(source):
            return result
        order = args[0] if order_position is not None and args else keywords.get("order")
        if not is_inexact(source):
            return followed(tape, callee(np.ascontiguousarray)(source).reshape(result.shape), result)
        if order in (None, "C", "F"):
            return operations.reshaped(tape, source, result, order or "C")
        return operations.moved(tape, lambda tags: native(_laid_out(tags, source), *args, **keywords), [source], result)


def _laid_out(tags: Any, like: Any) -> Any:
    made = np.empty_like(like, float)
    made[...] = tags
    return made


_reshaper(ndarray.reshape, None)
_reshaper(ndarray.ravel, 0)
_reshaper(ndarray.flatten, 0)


@handles(set_on_array)
def _set_on_array(array: Any, member: Any, value: Any) -> None:
    tape, name = ACTIVE.tape, member.__name__
    if name == "flat":
        callee(np.put)(bare(array), np.arange(array.size), value)
    elif name in ("real", "imag"):
        store(member.__get__(array), ..., value)
    else:
        if name != "shape" and tape.holds(array) and ndarray.base.__get__(array) is None:
            tape.refuse(f"the {name} of a differentiated array is assigned to", "Take a view instead.")
        tape.will_write(array)  # entries keep this very object
        member.__set__(array, value)


def _address(descriptor: Any, array: Any) -> Any:
    ACTIVE.tape.exposed.append(array)
    ACTIVE.tape.expose(array)
    return descriptor.__get__(array)


for _descriptor in methods("ctypes __array_interface__"):
    reads(_descriptor)(functools.partial(_address, _descriptor))


def _speller(native: Any) -> None:
    @handles(native)
    def spell(value: Any, /, *args: Any, **keywords: Any) -> Any:
        text = native(value, *args, **keywords)
        return text if is_inert(ACTIVE.tape, [bare(value)]) else note_text(ACTIVE.tape, text)


for _native in [*methods("tobytes __repr__ __str__ __format__"), *methods("tobytes __format__", np.generic)]:
    _speller(_native)


# Moving elements


@unread
def moves(function: Callable[..., Any], *sources: Any) -> Any:
    """`function(*sources)`, a new array each of whose elements is zero or a copy of one of theirs."""
    tape = ACTIVE.tape
    given = [x if isinstance(x, ndarray) else as_array(x) for x in sources]
    result, arrays = plain(function, *given), list(map(bare, given))
    dtype = getattr(result, "dtype", np.dtype(object))
    if dtype.kind in "fc":
        return operations.moved(tape, function, arrays, result)
    if dtype.names:
        for name in dtype.names:
            note_stored(tape, bare(result)[name], ..., moves(function, *(x[name] for x in arrays)))
    elif dtype.hasobject and any(is_inexact(x) and is_tracked(tape, x) for x in arrays):
        return plain(function, *(callee(np.asarray)(x, object) for x in arrays))
    return result


def _delivered(result: Any, out: Any) -> Any:
    if out is None:
        return result
    np.asarray(out)[...] = result
    return out


@stands_in(ndarray.take)
def _take(array: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    return _delivered(moves(lambda x: ndarray.take(x, indices, axis, None, mode), array), out)


@stands_in(ndarray.repeat)
def _repeat(array: Any, repeats: Any, axis: Any = None) -> Any:
    return moves(lambda x: ndarray.repeat(x, repeats, axis), array)


@stands_in(ndarray.compress)
def _compress(array: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return _delivered(moves(lambda x: ndarray.compress(x, condition, axis), array), out)


@stands_in(ndarray.choose)
def _choose(array: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    return _delivered(moves(lambda *xs: ndarray.choose(array, xs, mode=mode), *choices), out)


def _rewritten(array: Any, change: Callable[..., Any], values: Any) -> None:
    """`change(array, values)` overwrites some elements."""

    def changed(old: Any, new: Any) -> Any:
        change(result := old.copy(), new)
        return result

    target = np.asarray(array)
    target[...] = moves(changed, target, values)


@stands_in(ndarray.put)
def _put(array: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
    _rewritten(array, lambda x, new: x.put(indices, new, mode), values)


@stands_in(*of_numpy("putmask"))
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    _rewritten(a, lambda x, new: np.putmask(x, mask, new), values)


@stands_in(multiarray._place)
def _place(array: Any, mask: Any, values: Any) -> None:
    _rewritten(array, lambda x, new: np.place(x, mask, new), values)


@stands_in(ndarray.sort)
def _sort(array: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> None:
    target = np.asarray(array)
    target[...] = np.take_along_axis(target, target.argsort(axis, "stable", order), axis)


@stands_in(ndarray.partition)
def _partition(array: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None) -> None:
    target = np.asarray(array)
    target[...] = np.take_along_axis(target, target.argpartition(kth, axis, kind, order), axis)


@handles(ndarray.fill)
def _fill(array: Any, value: Any) -> None:
    ndarray.fill(array, value) if array.dtype.hasobject else store(array, ..., value)


@handles(*of_numpy("copyto"))
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = bare(dst), as_array(src)
    np.copyto(np.empty(0, target.dtype), source if type(source) is not ndarray else np.empty(0, source.dtype), casting)
    if where is True:
        return store(target, ..., source)
    mask = np.broadcast_to(np.asarray(where, bool), target.shape)
    if type(source) is ndarray:
        source = operations.item(ACTIVE.tape, np.broadcast_to(source, target.shape), mask)
    return store(target, mask, source)


@handles(*of_numpy("where"))
def _where(condition: Any, /, *choices: Any) -> Any:
    tape, condition = ACTIVE.tape, as_array(condition)
    if is_tracked(tape, condition):
        tape.edges.compared(tape, condition, 0.0, is_order=False)
    x, y = map(as_array, choices) if choices else (None, None)
    result: Any = np.where(condition, x, y) if choices else np.where(condition)
    if not choices or result.dtype.kind in "biu":
        return result
    if is_inexact(result):
        return operations.elementwise(tape, "select", (np.asarray(condition, bool), x, y), result)
    return moves(lambda x, y: np.where(condition, x, y), x, y)


@handles(*of_numpy("concatenate"))
def _concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, **keywords: Any) -> Any:
    tape = ACTIVE.tape
    given = [x if isinstance(x, ndarray) else callee(np.asarray)(x) for x in prepared(arrays, None)]
    if out is not None:
        keywords["dtype"] = out.dtype
    result, start = np.concatenate._implementation(given, axis, **keywords), 0  # type: ignore[attr-defined]
    for part in map(bare, given):
        part = callee(ndarray.ravel)(part) if axis is None else part
        stop = start + part.shape[axis or 0]
        if tape.holds(part) or part.dtype.kind in "OSU":
            note_stored(tape, bare(result), (*[slice(None)] * ((axis or 0) % result.ndim), slice(start, stop)), part)
        start = stop
    return callee(_delivered)(result, out)


# Sums and products


def _sum_of_plain(a: Any, axis: Any, keepdims: Any) -> Any:
    return operations.summed(ACTIVE.tape, a, axis, np.add.reduce(a, axis, keepdims=keepdims))


def _summer(native: Any, python: Any) -> None:
    @handles(native)
    def total(a: Any, axis: Any = None, *args: Any, **keywords: Any) -> Any:
        if type(a) is ndarray and a.dtype.kind in "fc" and not args and keywords.keys() <= {"keepdims"}:
            return _sum_of_plain(a, axis, keywords.get("keepdims", False))
        return python(a, axis, *args, **keywords)


_summer(ndarray.sum, lambda *args, **keywords: callee(vars(_methods)["_sum"])(*args, **keywords))
_summer(of_numpy("sum")[0], lambda *args, **keywords: usual(of_numpy("sum")[0])(*args, **keywords))


@handles(*of_numpy("mean"))
def _mean(a: Any, axis: Any = None, *args: Any, **keywords: Any) -> Any:
    """Reading NumPy's own text takes far longer."""
    if type(a) is ndarray and a.dtype.char == "d" and a.size and not args and keywords.keys() <= {"keepdims"}:
        total = _sum_of_plain(a, axis, keywords.get("keepdims", False))
        return BINARY["truediv"](total, a.size // total.size)
    return usual(of_numpy("mean")[0])(a, axis, *args, **keywords)


for _name, _python in {
    "prod": "prod",
    "max": "amax",
    "min": "amin",
    "mean": "mean",
    "var": "var",
    "std": "std",
}.items():
    stands_in(vars(ndarray)[_name])(getattr(_methods, f"_{_python}"))
stands_in(ndarray.clip)(vars(_methods)["_clip"])


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    def accumulate(array: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return ufunc.accumulate(array.ravel() if axis is None or not array.ndim else array, axis or 0, dtype, out)

    return accumulate


stands_in(ndarray.cumsum)(_running(np.add))
stands_in(ndarray.cumprod)(_running(np.multiply))


@stands_in(ndarray.trace)
def _trace(array: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    return np.add.reduce(ndarray.diagonal(array, offset, axis1, axis2), -1, dtype, out)


@stands_in(ndarray.conj, ndarray.conjugate)
def _conjugate(array: Any, out: Any = None) -> Any:
    return np.conjugate(array, out) if out is not None or array.dtype.kind in "cO" else array


def decimal_step(decimals: int) -> float:
    return 10.0 ** -min(max(int(decimals), -300), 300)


@handles(ndarray.round)
def _round(array: Any, /, decimals: int = 0, out: Any = None) -> Any:
    result = plain(ndarray.round, array, decimals)
    ACTIVE.tape.edges.rounded(ACTIVE.tape, bare(array), decimal_step(decimals))
    return result if out is None else callee(_delivered)(result, out)


@handles(ndarray.dot, *of_numpy("dot"))
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    x, y = as_array(a), as_array(b)
    if (
        type(x) is ndarray
        and type(y) is ndarray
        and x.ndim
        and 0 < y.ndim <= 2
        and "O" not in (x.dtype.kind, y.dtype.kind)
    ):
        given = [each if isinstance(each, ndarray) else array for each, array in ((a, x), (b, y))]
        if type(result := np.dot._implementation(*given)) is ndarray or not isinstance(result, ndarray):  # type: ignore[attr-defined]
            result = operations.product(ACTIVE.tape, x, y, result)
        else:
            result = graft(result, _dot(x, y))
    else:
        result = callee(_general_dot)(x, y)
    return result if out is None else callee(_delivered)(result, out)


def _general_dot(a: Any, b: Any) -> Any:
    if not np.ndim(a) or not np.ndim(b):
        return np.multiply(np.asarray(a), np.asarray(b))
    return np.matmul(a, b) if b.ndim <= 2 else np.tensordot(a, b, (-1, -2))


@stands_in(*of_numpy("inner"))
def _inner(a: Any, b: Any, /) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    return np.dot(a, b if b.ndim < 2 else b.mT)


@stands_in(*of_numpy("vdot"))
def _vdot(a: Any, b: Any, /) -> Any:
    return np.dot(np.asarray(a).ravel().conj(), np.asarray(b).ravel())


@stands_in(*of_numpy("bincount"))
def _bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    total = np.zeros(len(plain(np.bincount, x, None, minlength)))
    np.add.at(total, np.asarray(x, np.intp), weights)
    return total


@stands_in(np.arange)
def _arange(*args: Any, **keywords: Any) -> Any:
    result = plain(np.arange, *args, **keywords)
    named = dict(zip(("start", "stop", "step") if len(args) + ("stop" in keywords) > 1 else ("stop",), args)) | keywords
    return graft(result, named.get("start", 0) + (named.get("step") or 1) * np.arange(len(result)))


@handles(multiarray.interp, multiarray.interp_complex)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    ends = {name: as_array(end) for name, end in (("left", left), ("right", right)) if end is not None}
    return compiled(np.interp, [as_array(x), as_array(xp), as_array(fp)], ends)


@handles(*of_numpy("sinc"))
def _sinc(x: Any) -> Any:
    """NumPy's own text takes a shortcut at zero."""
    return compiled(np.sinc, [as_array(x)], {})


@handles(*of_numpy("isclose"))
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    tape, result = ACTIVE.tape, plain(np.isclose._implementation, a, b, rtol, atol, equal_nan)  # type: ignore[attr-defined]
    x, y = as_array(a), as_array(b)
    if (is_tracked(tape, x) or is_tracked(tape, y)) and np.any(result):
        tape.edges.note(tape, x, y, np.where(np.asarray(result) & np.isfinite(y), atol + rtol * abs(y), np.nan))
    return result


# The flat iterator, and NumPy's numbers, work through an array


@handles(np.flatiter.__getitem__)
def _flat_item(flat: Any, key: Any) -> Any:
    array, result = flat.base, flat[key]  # which also rewinds it
    if not ACTIVE.tape.holds(array):
        return result
    return _at_position(array, key) if isinstance(key, (int, np.integer)) else moves(lambda x: x.flat[key], array)


def _at_position(array: Any, position: Any) -> Any:
    return operations.item(ACTIVE.tape, bare(array), np.unravel_index(position % array.size, array.shape))


@handles(np.flatiter.__setitem__)
def _set_flat_item(flat: Any, key: Any, value: Any) -> None:
    array = flat.base
    if isinstance(key, (int, np.integer)) and -array.size <= key < array.size:
        store(array, np.unravel_index(key % array.size, array.shape), value)
    else:
        callee(_rewritten)(array, lambda x, new: x.flat.__setitem__(key, new), value)


@handles(np.flatiter.__next__)
def _next_flat(flat: Any) -> Any:
    position = flat.index
    next(flat)
    return _at_position(flat.base, position)


handles(np.flatiter.copy)(lambda flat: callee(ndarray.flatten)(flat.base))
handles(np.flatiter.__array__)(lambda flat, *args, **keywords: callee(ndarray.ravel)(bare(flat.base)))
harmless(np.flatiter.__iter__, np.flatiter.__len__)
harmless(*methods("__iter__ __next__ __enter__ __exit__ __getitem__ __len__ iternext reset close", np.nditer))


@handles(np.nditer)
def _nditer(
    op: Any, flags: Any = None, op_flags: Any = None, op_dtypes: Any = None, *args: Any, **keywords: Any
) -> Any:
    """Its items are views of the operands, unless it works on copies, to which writes would go unseen."""
    is_many = isinstance(op, (tuple, list))
    given: Any = [
        x if x is None or isinstance(x, ndarray) else callee(np.asarray)(x) for x in (op if is_many else [op])
    ]
    if "buffered" in (flags or ()) or "copy" in str(op_flags):
        if "write" in str(op_flags) or any(x is None for x in given) or not is_inert(ACTIVE.tape, given):
            ACTIVE.tape.refuse("an `nditer` with buffers or copies cannot be followed", "Leave out those flags.")
    return np.nditer(given if is_many else given[0], flags, op_flags, op_dtypes, *args, **keywords)


handles(np.nditer.__setitem__)(lambda iterator, position, value: store(iterator[position], ..., value))


def _through_array(name: str) -> None:
    native = vars(np.generic)[name]

    @handles(native)
    def call(number: Any, /, *args: Any, **keywords: Any) -> Any:
        if is_inert(ACTIVE.tape, [number, *args, *keywords.values()]):
            return native(number, *args, **keywords)
        result = callee(vars(ndarray)[name])(callee(np.asarray)(number), *args, **keywords)
        is_number = type(result) is ndarray and not result.ndim and name not in ("__array__", "__getitem__")
        return operations.item(ACTIVE.tape, result, ()) if is_number else result


for _name in vars(np.generic).keys() & vars(ndarray).keys():
    if (
        _name in "__getitem__ __array__ __copy__ __deepcopy__".split()
        or not _name.startswith("__")
        and _name != "tobytes"
    ):
        if callable(vars(np.generic)[_name]):
            _through_array(_name)
reads(vars(np.generic)["flat"])(lambda number: callee(np.asarray)(number).flat)

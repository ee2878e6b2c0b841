"""Arrays made of another's elements over again: tiled, repeated, rolled and padded."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import as_shape, as_tuple, axis_index, only, replaced, size_of
from adjoin.compiler.library.base.core import Index, allocate, at, build, indices, primitive, put, refuse, stretched
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.numpy.selection import along, confined
from adjoin.compiler.library.numpy.shapes import LARGEST_SIZE, check_size

MODE_KEYWORDS = (
    ("constant_values", ("constant",)),
    ("end_values", ("linear_ramp",)),
    ("stat_length", ("maximum", "minimum", "mean", "median")),
    ("reflect_type", ("reflect", "symmetric")),
)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    counts = as_shape(reps)
    a = np.array(A, copy=None, ndmin=len(counts))
    pairs = tuple(zip((1,) * (a.ndim - len(counts)) + counts, a.shape))
    tiles = build(tuple([extent for pair in pairs for extent in pair]), lambda index: at(a, index[1::2]), a.dtype)
    return tiles.reshape(tuple([size_of(pair) for pair in pairs]))


@implements(np.repeat, method="repeat", c_ordered=True)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = along(np.atleast_1d(a), axis)
    length = a.shape[axis]
    if np.isscalar(repeats):
        (count,) = as_shape(repeats)
        runs = build(replaced(a.shape, axis, length, count), lambda index: at(a, replaced(index, axis + 1)), a.dtype)
        return runs.reshape(replaced(a.shape, axis, length * count))
    counts = stretched(confined(repeats, 0, "raise"), (length,))
    # The sum in floating point cannot overflow.
    if np.any(counts < 0) or np.sum(counts, dtype=np.float64) > LARGEST_SIZE:
        raise ValueError("repeats must not be negative, or too large")
    sources, filled = allocate((max(int(np.sum(counts)), 0),), np.int64), 0
    for position, count in enumerate(counts):
        for k in range(count):
            put(sources, (filled + k,), position)
        filled += int(count)
    shape = replaced(a.shape, axis, len(sources))
    return build(shape, lambda index: at(a, replaced(index, axis, at(sources, (index[axis],)))), a.dtype)


@implements(np.resize, c_ordered=True)
def resize(a: Any, new_shape: Any) -> Any:
    values, shape = along(a, None)[0], as_shape(new_shape)
    size = len(values)
    check_size(shape)
    return build((size_of(shape),), lambda k: at(values, (k[0] % size,)) if size else 0, values.dtype).reshape(shape)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        return roll(along(a, None)[0], shift, 0).reshape(a.shape)
    shifts, axes = as_tuple(shift), as_tuple(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError("shift and axis cannot be broadcast together")
    totals = (0,) * a.ndim
    for k in tuple(range(len(shifts) if len(axes) == 1 else len(axes))):
        each = axis_index(axes[k % len(axes)], a.ndim)
        totals = replaced(totals, each, (totals[each] + int(shifts[k % len(shifts)])) % max(a.shape[each], 1))

    def source(index: Index) -> Index:
        return tuple([primitive("wrap", k - total, extent) for k, total, extent in zip(index, totals, a.shape)])

    return build(a.shape, lambda index: at(a, source(index)), a.dtype)


def _pairs(values: Any, rank: int) -> Any:
    """A value for each side of each axis, from one, a pair, or a pair for each axis."""
    if np.ndim(values) == 0:
        return ((values, values),) * rank
    rows = tuple(values)
    rows = (rows,) if np.ndim(rows[0]) == 0 else tuple([tuple(row) for row in rows])
    if len(rows) not in (1, rank) or any([len(row) not in (1, 2) for row in rows]):
        raise ValueError("the values for padding cannot be broadcast to a pair for each axis")
    return tuple([(row[0], row[-1]) for row in rows]) * (rank if len(rows) == 1 else 1)


def _period(length: Any, mode: Any) -> Any:
    return max(length if mode == "wrap" else 2 * length if mode == "symmetric" else 2 * length - 2, 1)


def _source(position: Any, length: Any, mode: Any) -> Any:
    """The element that a position, which may be outside an axis, is a copy of."""
    if mode == "edge":
        return max(min(position, length - 1), 0)
    phase = position % _period(length, mode)
    return phase if mode == "wrap" else min(phase, 2 * length - phase - (1 if mode == "symmetric" else 2))


def padded_by_copies(a: Any, shape: Index, starts: Index, mode: Any) -> Any:
    # A table for each axis keeps division out of the inner loop.
    tables = tuple(
        [
            build((padded,), lambda k: _source(k[0] - start, length, mode))
            for padded, start, length in zip(shape, starts, a.shape)
        ]
    )
    return build(shape, lambda index: at(a, tuple([at(table, (k,)) for table, k in zip(tables, index)])), a.dtype)


def _odd_margin(lines: Any, positions: Any, mode: Any) -> Any:
    """Each reflection is through the point at an end, so a period adds twice the rise from end to end."""
    length = lines.shape[-1]
    period, first, last = _period(length, mode), lines[..., :1], lines[..., -1:]
    copied = lines[..., build(positions.shape, lambda k: _source(at(positions, k), length, mode))]
    return np.where(positions % period < length, copied, 2 * last - copied) + positions // period * 2 * (last - first)


def _margin(lines: Any, side: int, width: Any, mode: Any, option: Any) -> Any:
    """What goes before the last axis, for side 0, or after it."""
    length = lines.shape[-1]
    if mode == "constant":
        return option
    if mode in ("reflect", "symmetric"):
        return _odd_margin(lines, np.arange(width) + (length if side else -width), mode)
    inward = lines[..., ::-1] if side else lines
    if mode == "linear_ramp":
        ramp = option + (inward[..., :1] - option) / max(width, 1) * np.arange(width)
        return (np.floor(ramp) if lines.dtype.kind in "iu" else ramp)[..., :: -1 if side else 1]
    if option is not None and option < 0:
        raise ValueError("stat_length cannot be negative")
    statistic: Any = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}[mode]
    value = statistic(inward[..., :option], axis=-1, keepdims=True)
    return np.rint(value) if lines.dtype.kind in "iu" and value.dtype.kind == "f" else value


def _option(mode: Any, keywords: Any) -> Any:
    """The value of the one keyword that a mode takes, or None."""
    if not isinstance(mode, str):
        refuse("np.pad is not supported with a function as its mode", "Use one of the named modes.")
    if mode not in ("edge", "wrap", "empty") and not any([mode in modes for _, modes in MODE_KEYWORDS]):
        raise ValueError("this mode of padding is not supported")
    option = None
    for name in keywords:
        if not any([name == own and mode in modes for own, modes in MODE_KEYWORDS]):
            raise ValueError("unsupported keyword arguments for this mode of padding")
        option = keywords[name]
    return option


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **keywords: Any) -> Any:
    a, option = np.asarray(array), _option(mode, keywords)
    if isinstance(pad_width, dict):
        given = {axis_index(axis, a.ndim): _pairs(width, 1)[0] for axis, width in pad_width.items()}
        pad_width = tuple([given.get(axis, (0, 0)) for axis in range(a.ndim)])
    widths = tuple([as_shape(pair) for pair in _pairs(pad_width, a.ndim)])
    for before, after in widths:
        check_size((float(before) + after,))
    starts = tuple([before for before, _ in widths])
    shape = as_shape([before + length + after for length, (before, after) in zip(a.shape, widths)])
    for length, padded in () if mode in ("constant", "empty") else zip(a.shape, shape):
        if length == 0 and padded > 0:
            raise ValueError("can't extend an empty axis using modes other than 'constant' or 'empty'")
    if mode in ("edge", "wrap", "reflect", "symmetric"):
        only("reflect_type", option, None, "even", "odd")
        if option != "odd":
            return padded_by_copies(a, shape, starts, mode)
    result = allocate(shape, a.dtype, True)
    for index in indices(a.shape):
        put(result, tuple([start + k for start, k in zip(starts, index)]), at(a, index))
    if mode == "empty" or mode == "constant" and option is None:
        return result
    option = 0 if option is None and mode == "linear_ramp" else option
    options = ((None, None),) * a.ndim if option is None or isinstance(option, str) else _pairs(option, a.ndim)
    inside = tuple([slice(start, start + length) for start, length in zip(starts, a.shape)])
    # Each axis is padded in turn, together with the margins of those before it.
    for axis in tuple(range(a.ndim)):
        lines = np.moveaxis(result[(..., *inside[axis + 1 :])], axis, -1)
        for side, cut in enumerate((slice(inside[axis].start), slice(inside[axis].stop, None))):
            lines[..., cut] = _margin(lines[..., inside[axis]], side, widths[axis][side], mode, options[axis][side])
    return result

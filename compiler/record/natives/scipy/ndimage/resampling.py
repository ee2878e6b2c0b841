"""The compiled routines beneath `scipy.ndimage`'s geometric transforms, in the image and in the coordinates."""

from typing import Any

import numpy as np
from scipy.ndimage import _nd_image

from adjoin.compiler.record.equations import constant, opaque
from adjoin.compiler.record.registry import stands_in
from adjoin.compiler.record.splines import basis, combined, written

NAME = "a resampled image"
NEAREST, WRAP, REFLECT, MIRROR, CONSTANT, GRID_WRAP, GRID_CONSTANT = range(7)


@stands_in(_nd_image.spline_filter1d)
def _prefilter(image: Any, order: int, axis: int, output: Any, mode: int) -> None:
    matrix = np.eye(image.shape[axis])
    _nd_image.spline_filter1d(matrix, order, 1, matrix, mode)
    formula = np.moveaxis(np.moveaxis(image, axis, -1) @ matrix, -1, axis)
    written(_nd_image.spline_filter1d, (image, order, axis, output, mode), 3, formula, NAME)


def _inside(index: Any, size: int, mode: int) -> Any:
    """Where the image has the sample that belongs at each index. At `size` it has the constant."""
    if mode == GRID_CONSTANT:
        return np.where((index < 0) | (index >= size), size, index)
    if mode in (NEAREST, GRID_WRAP):
        return np.clip(index, 0, size - 1) if mode == NEAREST else index % size
    period = 2 * size if mode == REFLECT else max(2 * size - 2, 1)
    index = index % period
    return np.where(index < size, index, period - index - (mode == REFLECT))


def _sampled(image: Any, coordinates: Any, order: int, mode: int, cval: Any, padding: int) -> Any:
    stencils, is_outside = [], False
    for x, size in zip(coordinates, image.shape):
        x = np.ravel(x) + float(padding)
        place = np.nan_to_num(constant(x))
        is_beyond = (place < 0) | (place > size - 1)
        is_outside = is_outside | is_beyond & (mode == CONSTANT)
        if mode == WRAP and size > 1:
            x = x - np.where(is_beyond, (size - 1) * np.floor(place / (size - 1)), 0)
        x = x + (0.0 if order % 2 else 0.5)
        left = np.floor(np.nan_to_num(constant(x)))
        if order == 1 and mode == CONSTANT:  # at the last sample, only the slope on the inside exists
            left = np.minimum(left, size - 2)
        index, weights = basis(np.arange(2.0 * order + 2) - order, order, x - left, left=order)
        stencils.append((_inside(left.astype(int)[:, None] + index - order // 2, size, mode), weights))
    if mode == GRID_CONSTANT:
        image = np.pad(image.astype(float), (0, 1), constant_values=cval)
    return np.where(is_outside, cval, combined(image, stencils))


@stands_in(_nd_image.geometric_transform)
def _transform(*args: Any) -> None:
    image, mapping, coordinates, matrix, offset, output, *options = args
    if mapping is not None:
        opaque(_nd_image.geometric_transform, *args)
        return
    if coordinates is None:
        coordinates = matrix @ np.indices(output.shape).reshape(output.ndim, -1) + offset[:, None]
    written(_nd_image.geometric_transform, args, 5, _sampled(image, coordinates, *options[:4]), NAME)


@stands_in(_nd_image.zoom_shift)
def _zoom_shift(*args: Any) -> None:
    image, zoom, shift, output, *options, has_cells = args
    x, margin = np.indices(output.shape).reshape(output.ndim, -1), 0.5 if has_cells else 0.0
    x = x if shift is None else x + shift[:, None]
    x = x if zoom is None else (x + margin) * zoom[:, None] - margin
    written(_nd_image.zoom_shift, args, 3, _sampled(image, x, *options), NAME)

"""What step control knows of a function: its value, and its derivatives along one direction of the differentiated data.

These are its *lanes*. A solution may be flat where its derivatives are not, so a mesh has to resolve them all. And no
fixed mesh has the derivative of a jump that moves, so jumps are found and tested.
"""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import elementwise, highest_order, primitive

HUGE = 1e150
HALVINGS = 40  # to find a switch
SHIFT = 1e-7  # along the direction, which takes a switch that moves well out of its bracket
LEAST_JUMP = 1e-5  # beside the function's size


def lane_count() -> Any:
    return max(highest_order(), 1) + 1


def varies(x: Any) -> Any:
    """Whether a number may depend on differentiated data."""
    return primitive("varies", x)


def tame(slopes: Any) -> Any:
    """A derivative that is infinite or NaN says nothing about the size of a step."""
    return elementwise(lambda x: primitive("select", abs(x) < HUGE, x, 0.0), slopes)


def narrowed(is_past: Any, low: Any, high: Any, halvings: Any) -> Any:
    """A bracket of a point at which `is_past` becomes true."""
    for _ in range(halvings):
        middle = (low + high) / 2
        if is_past(middle):
            high = middle
        else:
            low = middle
    return low, high


def jump_across(lanes_at: Any, piece_at: Any, low: Any, high: Any, like: Any) -> Any:
    """The change of the lanes over a switch's bracket, and whether the switch moves. What is no jump counts as zero."""
    change, size, flip = np.zeros(like.shape), np.abs(like), 0.0
    for side in range(2):
        x, sign = (low, -1.0) if side == 0 else (high, 1.0)
        lanes = lanes_at(x)
        change += sign * lanes
        size[:] = np.maximum(size, np.abs(lanes))
        flip += sign * (piece_at(x, SHIFT) - piece_at(x, 0.0))
    return np.where(np.abs(change) > LEAST_JUMP * size, np.abs(change), 0.0), flip != 0

"""The check of a holomorphic Jacobian that traced code takes."""

from typing import Any

import numpy as np

from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.jacobians import NOT_HOLOMORPHIC
from adjoin.runtime.structures import stop_gradient


def require(lanes: Any, start: int, count: int, turn: int) -> None:
    """Along the last axis, so many derivatives follow real axes. Those `turn` further on follow the imaginary ones."""
    real = stop_gradient(lanes[..., start : start + count])
    imaginary = stop_gradient(lanes[..., turn + start : turn + start + count])
    precision, sizes = np.finfo(lanes.dtype).eps, np.abs(real)
    largest = np.max(np.where(np.isfinite(sizes), sizes, 0), initial=0)
    if np.any(np.abs(imaginary - 1j * real) > precision**0.5 * (sizes + precision**0.25 * largest)):
        raise AdjoinError(NOT_HOLOMORPHIC)

"""The loop of `@numba.guvectorize`."""

from typing import Any

import numpy as np


def for_each_index(visit: Any, shape: Any) -> None:
    for index in np.ndindex(shape):
        visit(index)

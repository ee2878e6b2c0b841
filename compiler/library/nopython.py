"""The operations that Numba defines in another way than Python and NumPy do."""

from typing import Any

import numpy as np


def integer_power(base: Any, exponent: Any) -> Any:
    """The result is an integer even if the exponent is negative."""
    if exponent >= 0:
        return base**exponent
    if base == 0:
        raise ZeroDivisionError("0 cannot be raised to a negative power")
    return base**-exponent if base == 1 or base == -1 else 0


def update_in_order(operation: Any, target: Any, source: Any) -> None:
    """`target += source` and the like. Where the two overlap, later elements see what was written to earlier ones."""
    source = np.broadcast_to(source, target.shape)
    if target.ndim == 1:
        for k in range(len(target)):
            target[k] = operation(target[k], source[k])
    else:
        for k in range(len(target)):
            update_in_order(operation, target[k], source[k])

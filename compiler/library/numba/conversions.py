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


def in_order(ufunc: Any, out: Any, *inputs: Any) -> Any:
    """A ufunc whose later elements see what it has written to earlier ones."""
    inputs = tuple([np.broadcast_to(x, out.shape) for x in inputs])
    for k in range(len(out)):
        if out.ndim == 1:
            out[k] = ufunc(*[x[k] for x in inputs])
        else:
            in_order(ufunc, out[k], *[x[k] for x in inputs])
    return out


def on_doubles(ufunc: Any, /, *numbers: Any) -> Any:
    """A call of the C function that is behind a ufunc's loop for float64."""
    return float(ufunc(*[np.float64(x) for x in numbers]))

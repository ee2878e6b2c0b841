"""The gradient of a holomorphic function, from two reverse sweeps that check each other."""

from typing import Any

import numpy as np

from adjoin.compiler.signature import pytree
from adjoin.runtime import entry, jacobians
from adjoin.runtime.errors import AdjoinError


def gradient(value: Any, pullback: Any) -> Any:
    """The complex derivative, from what `vjp` gives."""
    if not isinstance(value, (float, complex, np.inexact, np.ndarray)) or np.ndim(value):
        raise AdjoinError(f"a gradient needs a scalar result, and this is {entry.describe(value)}.\nUse jacobian.")
    whole = pullback(1.0)
    of_real = pytree.leaves(whole)
    of_imaginary = pytree.leaves(pullback(1j)) if np.iscomplexobj(value) else {k: 0 * x for k, x in of_real.items()}
    found = {}
    for path, first in of_real.items():
        second = of_imaginary[path]
        if np.iscomplexobj(first):
            jacobians.require_holomorphic(second, 1j * first, abs(first), np.result_type(first, value))
        # A cotangent is dL/dx + i dL/dy, so these are the derivatives of the two parts along the real axis.
        found[path] = first.real + 1j * second.real
    return pytree.replaced(whole, found)

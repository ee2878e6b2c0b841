"""`np.emath`: the result is complex if any element is outside the real function's domain."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.registry import implements


def _as_complex(x: Any) -> Any:
    return x.astype(np.complex64 if x.dtype.char in "fbBhH" else np.complex128)


def _continued(function: Any, is_outside: Any) -> Any:
    def apply(x: Any) -> Any:
        x = np.asarray(x)
        if x.dtype.kind != "c" and np.any(is_outside(x)):
            return function(_as_complex(x))
        return function(x)

    return apply


for _name in ("sqrt", "log", "log2", "log10"):
    implements(getattr(np.emath, _name))(_continued(getattr(np, _name), lambda x: x < 0))
for _name in ("arcsin", "arccos", "arctanh"):
    implements(getattr(np.emath, _name))(_continued(getattr(np, _name), lambda x: np.abs(x) > 1))


@implements(np.emath.logn)
def logn(n: Any, x: Any) -> Any:
    return np.emath.log(x) / np.emath.log(n)


@implements(np.emath.power)
def power(x: Any, p: Any) -> Any:
    p = np.asarray(p)
    if p.dtype.kind == "i" and np.any(p < 0):
        return power(x, p * 1.0)
    return _continued(lambda base: np.power(base, p), lambda base: base < 0)(x)

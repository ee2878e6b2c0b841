"""Schur forms, and Sylvester's equation for them.

The Schur form itself is never differentiated, so repeated eigenvalues and Jordan blocks do no harm.
"""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import Routine, allocate, invoke, on_device, refuse
from adjoin.compiler.library.base.matrices import constant


def on_the_host_only() -> None:
    if on_device():
        refuse("matrix equations, logarithms and fractional powers are not supported on CUDA")


GEES = Routine("gees", returns=(bool,))


def schur_form(a: Any) -> Any:
    """Constants `t` and `u`, where `a` is `u @ t @ adjoint(u)`. A real `t` has a 2 x 2 block for each complex pair."""
    on_the_host_only()
    t, u = allocate(a.shape, a.dtype), allocate(a.shape, a.dtype)
    (failed,) = invoke(GEES, (constant(a),), (t, u))
    if failed:
        raise np.linalg.LinAlgError("Schur form not found. Possibly ill-conditioned.")
    return t.mT, u.mT


def _trsyl_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    left, is_left_adjoint, right, is_right_adjoint = inputs[:4]
    return triangular_sylvester(left, is_left_adjoint, right, is_right_adjoint, tangents[4])[0].mT, None


def _trsyl_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    left, is_left_adjoint, right, is_right_adjoint = inputs[:4]
    d_c, _ = triangular_sylvester(left, not is_left_adjoint, right, not is_right_adjoint, cotangents[0].mT)
    return None, None, None, None, d_c


def _trsyl_series(inputs: Any, outputs: Any) -> Any:
    return (None, None) if inputs[-1][4] is None else _trsyl_jvp(inputs[0], None, inputs[-1])


TRSYL = Routine("trsyl", _trsyl_jvp, _trsyl_vjp, returns=(bool,), series=_trsyl_series)


def triangular_sylvester(left: Any, is_left_adjoint: Any, right: Any, is_right_adjoint: Any, c: Any) -> Any:
    """The `y` with `left @ y + y @ right == c`, for constant Schur forms or their adjoints, and whether it failed."""
    y = allocate(c.shape[::-1], c.dtype)
    (failed,) = invoke(TRSYL, (left, is_left_adjoint, right, is_right_adjoint, c), (y,))
    return y.mT, failed

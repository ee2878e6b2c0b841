"""Derivatives of a number or an array that is already known, from an equation whose Jacobian is easy to invert."""

from typing import Any

from adjoin.compiler.library.base.core import elementwise, highest_order, primitive


def variation(a: Any) -> Any:
    """Zeros, with the derivatives of `a`."""
    return elementwise(lambda x: primitive("graft", 0, x), a)


def solving(found: Any, residual: Any, solve: Any) -> Any:
    """The constant `found`, with the derivatives that keep `residual` at zero.

    `solve` inverts the residual's Jacobian at `found`. Each step of the chord method makes one more order right.
    """
    x = found
    for _ in range(highest_order()):
        x = x - solve(variation(residual(x)))
    return x

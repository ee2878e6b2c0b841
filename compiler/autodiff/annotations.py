"""How `autodiff` is told the mode, and the role of each argument."""

import enum
from dataclasses import dataclass
from typing import Any


class Mode(enum.Enum):
    """The mode of `autodiff`: `Forward` carries tangents from the arguments, and `Reverse` adjoints back to them.

    Examples
    --------
    >>> adjoin.autodiff(adjoin.Forward, np.square, adjoin.Duplicated(2.0, 1.0))
    np.float64(4.0)
    """

    Forward = "jvp"
    Reverse = "vjp"


Forward, Reverse = Mode.Forward, Mode.Reverse


@dataclass(frozen=True, eq=False)
class Const:
    """An argument of `autodiff` that is not differentiated. A bare argument means the same.

    Parameters
    ----------
    value
        The argument.

    Examples
    --------
    >>> adjoin.autodiff(adjoin.Reverse, np.multiply, adjoin.Active(2.0), adjoin.Const(3.0))
    (3.0, None)
    """

    value: Any


@dataclass(frozen=True, eq=False)
class Active:
    """In reverse mode, an argument of `autodiff` whose derivative is returned.

    Parameters
    ----------
    value
        The argument.

    Examples
    --------
    >>> adjoin.autodiff(adjoin.Reverse, np.square, adjoin.Active(3.0))
    (6.0,)
    """

    value: Any


@dataclass(frozen=True, eq=False)
class Duplicated:
    """An argument of `autodiff` with a shadow, which holds its derivative.

    Parameters
    ----------
    value
        The argument.
    shadow
        An object of the same structure. Forward, it holds the tangent. In reverse it holds on entry the adjoint of the
        argument's final contents, and on exit that of its initial contents: so an input's shadow is added to.

    Examples
    --------
    >>> x, d_x = np.array([1.0, 2.0]), np.zeros(2)
    >>> _ = adjoin.autodiff(adjoin.Reverse, lambda x: x @ x, adjoin.Duplicated(x, d_x))
    >>> d_x
    array([2., 4.])
    """

    value: Any
    shadow: Any


@dataclass(frozen=True, eq=False)
class BatchDuplicated:
    """An argument of `autodiff` with several shadows, whose derivatives are computed in one pass.

    Parameters
    ----------
    value
        The argument.
    shadows : tuple
        Each is as for `Duplicated`.

    Examples
    --------
    >>> adjoin.autodiff(adjoin.Forward, lambda x: x * x, adjoin.BatchDuplicated(2.0, (1.0, 2.0)))
    (4.0, 8.0)
    """

    value: Any
    shadows: Any

"""`grad`, `jacobian` and the like: each is short for a method of what `differentiate` returns."""

from collections.abc import Callable
from typing import Any, ParamSpec

from adjoin.compiler.api import Differentiable
from adjoin.compiler.library.base.registry import nests

P = ParamSpec("P")


@nests
def grad(function: Callable[P, Any], **options: Any) -> Callable[P, Any]:
    """Short for `differentiate(function, **options).grad`.

    Parameters
    ----------
    function : callable
        The function to differentiate.
    **options
        As for `differentiate`.

    Returns
    -------
    callable
        It takes the function's arguments, and gives the gradient.

    Examples
    --------
    >>> adjoin.grad(lambda x: x**3)(2.0)
    12.0
    """
    return Differentiable(function, **options).grad


@nests
def value_and_grad(function: Callable[P, Any], **options: Any) -> Callable[P, Any]:
    """Short for `differentiate(function, **options).value_and_grad`.

    Parameters
    ----------
    function : callable
        The function to differentiate.
    **options
        As for `differentiate`.

    Returns
    -------
    callable
        It takes the function's arguments, and gives the value and the gradient.

    Examples
    --------
    >>> adjoin.value_and_grad(lambda x: x**3)(2.0)
    (8.0, 12.0)
    """
    return Differentiable(function, **options).value_and_grad


@nests
def jacobian(function: Callable[P, Any], **options: Any) -> Callable[P, Any]:
    """Short for `differentiate(function, **options).jacobian`.

    Parameters
    ----------
    function : callable
        The function to differentiate.
    **options
        As for `differentiate`.

    Returns
    -------
    callable
        It takes the function's arguments, and gives the Jacobian.

    Examples
    --------
    >>> adjoin.jacobian(lambda x: x * x)(np.array([1.0, 2.0]))
    array([[2., 0.],
           [0., 4.]])
    """
    return Differentiable(function, **options).jacobian


@nests
def hessian(function: Callable[P, Any], **options: Any) -> Callable[P, Any]:
    """Short for `differentiate(function, **options).hessian`.

    Parameters
    ----------
    function : callable
        The function to differentiate.
    **options
        As for `differentiate`.

    Returns
    -------
    callable
        It takes the function's arguments, and gives the Hessian.

    Examples
    --------
    >>> adjoin.hessian(lambda x: x[0] * x[1])(np.ones(2))
    array([[0., 1.],
           [1., 0.]])
    """
    return Differentiable(function, **options).hessian


@nests
def derivative(function: Callable[..., Any], x: Any, direction: Any, order: int, **options: Any) -> Any:
    """A higher derivative along one direction: the last entry of `taylor`.

    Parameters
    ----------
    function : callable
        A function of one argument.
    x, direction
        The point and the direction, which have the same structure.
    order : int
        The order of the derivative.
    **options
        As for `differentiate`.

    Returns
    -------
    derivative
        It has the structure of the function's result.

    Examples
    --------
    >>> adjoin.derivative(lambda x: x**4, 1.0, 1.0, 3)
    24.0
    """
    if isinstance(function, Differentiable):
        options.setdefault("backend", function._backend)
    found = Differentiable(function, **options).taylor((x,), direction, order)
    return (found[0][-1], found[1]) if options.get("aux") else found[-1]

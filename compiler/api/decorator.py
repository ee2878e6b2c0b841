"""`differentiate`."""

import functools
from collections.abc import Callable
from typing import Any, overload

from adjoin.compiler.api import Differentiable, P, R, Wrt, check_backend, refuse_options
from adjoin.compiler.library.base.registry import nests


class _ClassMethod(classmethod):  # type: ignore[type-arg]
    """Python's own does not bind the methods of the object that it holds."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self.__func__.__get__(owner or type(instance))


@overload
def differentiate(
    function: Callable[P, R],
    wrt: Wrt = None,
    *,
    aux: bool = False,
    backend: str = "auto",
    sparsity: Any = None,
    memory: int | str | None = None,
    progress: bool = False,
    holomorphic: bool = False,
) -> Differentiable[P, R]: ...
@overload
def differentiate(
    *,
    wrt: Wrt = None,
    aux: bool = False,
    backend: str = "auto",
    sparsity: Any = None,
    memory: int | str | None = None,
    progress: bool = False,
    holomorphic: bool = False,
) -> Callable[[Callable[P, R]], Differentiable[P, R]]: ...
@nests
def differentiate(
    function: Any = None,
    wrt: Wrt = None,
    *,
    aux: bool = False,
    backend: str = "auto",
    sparsity: Any = None,
    memory: int | str | None = None,
    progress: bool = False,
    holomorphic: bool = False,
    **unknown: Any,
) -> Any:
    """Give a function methods for its derivatives: `grad`, `vjp`, `jvp`, `jacobian`, `hessian`, `taylor` and more.

    Parameters
    ----------
    function : callable
        A function, lambda, method, `functools.partial` or Numba function. Without one, this gives a decorator.
    wrt : str, int or tuple of them, optional
        The parameters to differentiate, by name or position; by default the first. A tuple makes gradients tuples.
    aux : bool
        Whether the function returns `(result, aux)`, of which only the result is differentiated.
    backend : {"auto", "cpu", "cuda", "python", "record"}
        "auto" compiles the whole function where it can. Otherwise it records the function: Python runs it, and only
        parts are compiled. "record" always does that, and "cpu" and "cuda" never. "python" is "auto" with no machine
        code.
    sparsity : scipy.sparse matrix or "auto", optional
        The pattern of the Jacobian or the Hessian, which are then sparse. "auto" finds it from the program.
    memory : int or str, optional
        A bound on what reverse mode keeps, such as "2GB". Long loops are then checkpointed.
    progress : bool
        Whether to show a bar for each pass over a long loop.
    holomorphic : bool
        Whether `jacobian` and `grad` give the complex derivative. They check that the function has one.

    Returns
    -------
    Differentiable
        It can be called like the function.

    Examples
    --------
    >>> @adjoin.differentiate(wrt="k")
    ... def energy(x, k):
    ...     return k * np.sum(x**2)
    >>> energy.grad(np.array([1.0, 2.0]), 3.0)
    5.0
    """
    refuse_options(unknown)
    check_backend(backend)
    options: dict[str, Any] = dict(aux=aux, backend=backend, sparsity=sparsity, memory=memory, progress=progress)
    options["holomorphic"] = holomorphic
    if function is None:
        return functools.partial(differentiate, wrt=wrt, **options)
    if isinstance(function, (staticmethod, classmethod)):
        inner = Differentiable(function.__func__, wrt, **options)
        return staticmethod(inner) if isinstance(function, staticmethod) else _ClassMethod(inner)
    return Differentiable(function, wrt, **options)

"""`differentiate`, and the object that it returns."""

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, overload

from adjoin.compiler.dispatch import Dispatcher
from adjoin.compiler.request import BACKENDS, MODES, Request
from adjoin.runtime.errors import AdjoinError

P, R = ParamSpec("P"), TypeVar("R")
Wrt = str | int | Sequence[str | int] | None


class Differentiable(Generic[P, R]):
    """A function with its derivatives as methods. None of them changes its arguments."""

    _differentiable = True

    def __init__(self, function: Callable[P, R], wrt: Wrt = None, *, aux: bool = False, backend: str = "auto") -> None:
        if not callable(function):
            raise AdjoinError(f"differentiate needs a function, not {function!r}. Give options by keyword: wrt=...")
        if backend not in BACKENDS:
            raise AdjoinError(f"backend must be one of {', '.join(map(repr, BACKENDS))}, not {backend!r}")
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        try:
            self._signature = inspect.signature(getattr(function, "py_func", function))
        except ValueError:
            raise AdjoinError(f"the parameters of {function!r} are not known. Wrap it: lambda x: ...") from None
        self._name = _name_of(function)
        self._single = not isinstance(wrt, (tuple, list))
        self._wrt = self._resolve([wrt] if wrt is None or isinstance(wrt, (str, int)) else wrt)
        self._aux, self._backend = aux, backend
        kinds = {each.kind for each in self._signature.parameters.values()}
        plain = kinds <= {inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD}
        self._count = len(self._signature.parameters) if plain else -1
        self._instance: tuple[Any, ...] = ()
        self._dispatchers: dict[str, Dispatcher] = {}

    def _resolve(self, wrt: Sequence[str | int | None]) -> tuple[str, ...]:
        names = list(self._signature.parameters)
        counted = names[1:] if names[:1] == ["self"] and names[1:] else names
        found = []
        for item in wrt:
            if item not in names and not (
                isinstance(item or 0, int) and -len(counted) <= int(item or 0) < len(counted)
            ):
                raise AdjoinError(f"wrt={item!r}, but the parameters of {self._name} are: {', '.join(names) or 'none'}")
            found.append(item if isinstance(item, str) else counted[item or 0])
        if not found or len(set(found)) < len(found):
            raise AdjoinError("wrt must name at least one parameter, and none twice")
        return tuple(found)

    def __get__(self, instance: object, owner: type | None = None) -> "Differentiable[..., R]":
        if instance is None:
            return self
        bound = copy.copy(self)
        bound._instance = (instance,)
        return bound

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*self._instance, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<differentiable {self._name}, wrt {', '.join(self._wrt)}>"

    def _options(self) -> dict[str, Any]:
        return {"wrt": self._wrt[0] if self._single else self._wrt, "aux": self._aux, "backend": self._backend}

    def _request(self, mode: str) -> Request:
        if mode not in MODES:
            raise AdjoinError(f"the mode must be one of {', '.join(MODES)}, not {mode!r}")
        options = self._wrt, self._single, self._aux, self._backend != "python"
        return Request(self.__wrapped__, self._name, self._signature, mode, *options)

    def _dispatcher(self, mode: str) -> Dispatcher:
        if mode not in self._dispatchers:
            self._dispatchers[mode] = Dispatcher(self._request(mode))
        return self._dispatchers[mode]

    def _arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        """One value for each parameter."""
        args = (*self._instance, *args) if self._instance else args
        if len(args) == self._count and not kwargs:
            return args
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def grad(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """The gradient of a scalar result."""
        return self._dispatcher("grad")(self._arguments(args, kwargs))

    def value_and_grad(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """The scalar result, and its gradient."""
        return self._dispatcher("value_and_grad")(self._arguments(args, kwargs))

    def vjp(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """The result, and a function from a cotangent of it to the gradient, which can be called again and again."""
        return self._dispatcher("vjp")(self._arguments(args, kwargs))

    def jvp(self, args: Sequence[Any], tangent: Any) -> Any:
        """The result at a tuple of arguments, and its derivative along a tangent of the `wrt` ones."""
        if not isinstance(args, (tuple, list)):
            raise AdjoinError("jvp takes the arguments as one tuple: jvp((x, y), tangent)")
        return self._dispatcher("jvp")(self._arguments(args, {}), tangent)

    def source(self, mode: str, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """The text of the module that the method `mode` runs for such arguments."""
        return self._dispatcher(mode).compile(self._arguments(args, kwargs)).text


def _name_of(function: Any) -> str:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return name if name.isidentifier() else "function"


@overload
def differentiate(
    function: Callable[P, R], wrt: Wrt = None, *, aux: bool = False, backend: str = "auto"
) -> Differentiable[P, R]: ...
@overload
def differentiate(
    *, wrt: Wrt = None, aux: bool = False, backend: str = "auto"
) -> Callable[[Callable[P, R]], Differentiable[P, R]]: ...
def differentiate(function: Any = None, wrt: Wrt = None, *, aux: bool = False, backend: str = "auto") -> Any:
    """Give a function the methods `grad`, `value_and_grad`, `vjp`, `jvp` and `source`.

    `wrt` is a parameter's name or position, or a tuple of them; by default the first. With `aux` the function returns
    `(result, aux)`. `backend="python"` runs the generated source without compiling it.
    """
    decorate = functools.partial(Differentiable, wrt=wrt, aux=aux, backend=backend)
    return decorate if function is None else decorate(function)


def grad(function: Callable[P, Any], **options: Any) -> Callable[P, Any]:
    """Short for `differentiate(function, **options).grad`."""
    return Differentiable(function, **options).grad


def value_and_grad(function: Callable[P, Any], **options: Any) -> Callable[P, Any]:
    """Short for `differentiate(function, **options).value_and_grad`."""
    return Differentiable(function, **options).value_and_grad

"""One call of a function on another library's arrays, as a map from a list of NumPy arrays to a list of them."""

import abc
import functools
import sys
import types
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from adjoin.compiler.api import Differentiable
from adjoin.compiler.route.router import Router
from adjoin.compiler.signature import pytree
from adjoin.runtime import entry, structures
from adjoin.runtime.errors import AdjoinError

Arrays = Sequence[NDArray[Any]]


def differentiable(function: Callable[..., Any], options: dict[str, Any]) -> Differentiable[..., Any]:
    """The other library decides which arguments need a gradient, so `wrt` has no meaning."""
    if "wrt" in options:
        raise AdjoinError("a bridge takes no wrt: it gives a gradient for every array that is asked for one")
    if isinstance(function, Differentiable):
        options = function._options() | {"wrt": None} | options
        return Differentiable(function.__wrapped__, **options)
    return Differentiable(function, **options)


class Bridge(abc.ABC):
    """Stands for a function, and is bound, copied and pickled as a function is."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._derivable = differentiable(function, options)
        self._recipe: tuple[Any, ...] = function, options

    @abc.abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where a decorator took the function's place."""
        path: str = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for name in path.split("."):
            found = getattr(found, name, None)
        return path if found is self else (type(self), self._recipe)

    def _split(self, args: Any, kwargs: Any, is_input: Callable[[Any], bool]) -> tuple["Call", list[Any]]:
        """The call, and the other library's arrays among its arguments."""
        arguments = tuple(self._derivable._arguments(args, kwargs))
        found = pytree.leaves(arguments, is_input)
        return Call(self._derivable, arguments, list(found)), list(found.values())


def _is_numeric(value: Any) -> bool:
    return isinstance(value, (int, float, complex, np.number, np.bool_, np.ndarray))


class Call:
    """It has the paths of the other library's arrays, and keeps none of them. Those without axes become numbers."""

    def __init__(
        self, function: Differentiable[..., Any], arguments: tuple[Any, ...], paths: list[pytree.Path]
    ) -> None:
        self.paths, self._others = paths, pytree.replaced(arguments, dict.fromkeys(paths))
        self.request = function._request("vjp", len(arguments))

    def _arguments(self, arrays: Arrays) -> Any:
        return pytree.replaced(self._others, {path: x[()] for path, x in zip(self.paths, arrays)})

    def plain(self, arrays: Arrays) -> "Result":
        return Result(self.request.call(structures.stop_gradient(self._arguments(arrays))), self.request.aux)

    def vjp(self, arrays: Arrays, wanted: Sequence[bool]) -> tuple["Result", Callable[[Arrays], list[Any]]]:
        """The pullback takes a cotangent for each of the result's arrays, and gives None for an input not wanted."""
        positions = sorted({path[0] for path, needed in zip(self.paths, wanted) if needed})
        names = list(self.request.signature.parameters)
        request = replace(self.request, wrt=tuple(names[k] for k in positions), single=False)
        value, pullback, *aux = Router(request)(self._arguments(arrays))
        result = Result((value, *aux) if request.aux else value, request.aux)

        def pull(cotangents: Arrays) -> list[Any]:
            seeds = result.rebuilt(cotangents)
            gradients = dict(zip(positions, pullback(seeds[0] if request.aux else seeds)))
            return [
                np.asarray(entry.part(gradients, "the gradient", path)[0]) if needed else None
                for path, needed in zip(self.paths, wanted)
            ]

        return result, pull


class Result:
    """What the function returned, with its numbers as `arrays`. Those of `aux` are `constant`."""

    def __init__(self, value: Any, aux: bool) -> None:
        found = pytree.leaves(value, _is_numeric)
        self.paths, self.arrays = list(found), [np.asarray(x) for x in found.values()]
        self.constant = [aux and path[0] == 1 or not structures.is_real(x) for path, x in found.items()]
        self._others = pytree.replaced(value, dict.fromkeys(found))

    def rebuilt(self, arrays: Sequence[Any]) -> Any:
        return pytree.replaced(self._others, dict(zip(self.paths, arrays)))

"""Which of the library's functions stands for which of NumPy's, SciPy's or Python's. Found by object, never by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[int, tuple[Any, Any]] = {}
METHODS: dict[tuple[type, str], Any] = {}
ATTRIBUTES: dict[tuple[type, str], Any] = {}
KERNELS: dict[np.ufunc, Any] = {}
TWINS: dict[int, type] = {}  # by id, the classes that one of the library's stands for
C_ORDERED = set[Any]()
MODELS: dict[type, Any] = {}
RECORDS = set[type]()  # classes of SciPy's whose instances hold the user's data, which is read as globals are


@dataclass(frozen=True)
class Nesting:
    """A derivative inside traced code, by the name of the public function or method that takes it."""

    name: str


def nests(function: F) -> F:
    """Marks one of adjoin's public functions or methods, which the front end implements but cannot import."""
    FUNCTIONS[id(function)] = function, Nesting(function.__qualname__)
    return function


def lookup(target: object) -> Any:
    return FUNCTIONS.get(id(target), (None, None))[1]


def implements(*targets: Any, method: str | tuple[str, ...] = (), c_ordered: bool = False) -> Callable[[F], F]:
    """`method` names the array methods that it also is. A `c_ordered` result ignores its arguments' layout."""

    def register(function: F) -> F:
        FUNCTIONS.update({id(target): (target, function) for target in targets})
        METHODS.update({(np.ndarray, name): function for name in ([method] if isinstance(method, str) else method)})
        if c_ordered:
            C_ORDERED.add(function)
        return function

    return register


def models(*classes: type) -> Callable[[F], F]:
    """For instances of exactly these classes that are made outside the traced code, and are constants to it.

    The function returns a `Model` and its fields, or None if the instance is of a kind that has none. It is given two
    that read the instance by steps such as ".x": one gives an input, and the other a value that is compiled in.
    """

    def register(function: F) -> F:
        MODELS.update(dict.fromkeys(classes, function))
        return function

    return register


def method_of(owner: type, *names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        METHODS.update({(owner, name): function for name in names})
        return function

    return register


def attribute(name: str) -> Callable[[F], F]:
    """An attribute of arrays and numbers."""

    def register(function: F) -> F:
        ATTRIBUTES[np.ndarray, name] = function
        return function

    return register


def kernel(*ufuncs: np.ufunc) -> Callable[[F], F]:
    """What a ufunc does to one element. The operands come as NumPy scalars of the types that the ufunc resolves."""

    def register(function: F) -> F:
        KERNELS.update(dict.fromkeys(ufuncs, function))
        return function

    return register

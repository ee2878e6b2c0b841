"""Functions that the front end implements itself, on abstract values. Each takes the tracer first."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from adjoin.compiler.library.base.registry import FUNCTIONS, METHODS, F, Nesting


@dataclass(frozen=True)
class Native:
    run: Callable[..., Any]


def native(*targets: Any) -> Callable[[F], F]:
    def register(function: F) -> F:
        FUNCTIONS.update({id(target): (target, Native(function)) for target in targets})
        return function

    return register


def native_method(owner: type, name: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        METHODS[owner, name] = Native(function)
        return function

    return register


NESTINGS: dict[Nesting, Native] = {}


def native_nesting(name: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        NESTINGS[Nesting(name)] = Native(function)
        return function

    return register

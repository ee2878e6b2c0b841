"""What recorded code calls in place of a function that it must not, or cannot, read. Found by object, never by name."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
Handler = Callable[..., Any]

HANDLERS: dict[int, tuple[Any, Handler]] = {}
STAND_INS: dict[int, tuple[Any, Handler]] = {}
ATTRIBUTES: dict[int, tuple[Any, Handler]] = {}
CLAIMS: list[Callable[[Any], Handler | None]] = []


def _registers(table: dict[int, tuple[Any, Handler]], targets: tuple[Any, ...]) -> Callable[[F], F]:
    def register(function: F) -> F:
        table.update({id(target): (target, function) for target in targets})
        return function

    return register


def handles(*targets: Any) -> Callable[[F], F]:
    """The function makes every such call, and tells the tape itself. A method's target is its class's descriptor."""
    return _registers(HANDLERS, targets)


def stands_in(*targets: Any) -> Callable[[F], F]:
    """The function is recorded in place of the target, wherever that could meet differentiated data."""
    return _registers(STAND_INS, targets)


def reads(*descriptors: Any) -> Callable[[F], F]:
    """The function gets an attribute that is implemented in C, from its owner."""
    return _registers(ATTRIBUTES, descriptors)


def harmless(*targets: Any) -> None:
    """These run as they are: they only move references, or give nothing that has a derivative."""
    HANDLERS.update({id(target): (target, target) for target in targets})


def unread(function: F) -> F:
    """One of adjoin's own, which recorded code may call, and which tells the tape all that it needs."""
    harmless(function)
    return function


def claims(function: Callable[[Any], Handler | None]) -> Callable[[Any], Handler | None]:
    """The function gives the handler for any callable of its kind, and None for all others."""
    CLAIMS.append(function)
    return function

"""`vjp_rule` and `jvp_rule`: derivatives that the user gives."""

import functools
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from adjoin.runtime.entry import identity
from adjoin.runtime.errors import AdjoinError

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Rules:
    """`writes` has the positions of the arguments that the function changes."""

    function: Any
    writes: tuple[int, ...]
    vjp: Any = None
    jvp: Any = None


RULES: list[Rules] = []
LISTENERS: list[Callable[[], object]] = []  # told of each new rule, since code that was compiled without it is stale


def vjp_rule(function: Callable[..., Any], *, writes: int | Sequence[int] = ()) -> Callable[[F], F]:
    """Give a function its derivative in reverse mode.

    Parameters
    ----------
    function : callable
        The function that the rule is for. adjoin then does not look inside it.
    writes : int or sequence of int
        The positions of the arrays that it writes to. The rule's `args` has them as they were before, and its `value`
        is the tuple of them as they are after, followed by the result unless that is None.

    Returns
    -------
    decorator
        For `rule(args, value, cotangent)`, which returns a gradient or None for each argument.

    Examples
    --------
    >>> def square(x):
    ...     return x * x
    >>> @adjoin.vjp_rule(square)
    ... def _(args, value, cotangent):
    ...     return (2 * args[0] * cotangent,)
    >>> adjoin.grad(lambda x: square(x) + x)(3.0)
    7.0
    """
    return functools.partial(_register, function, writes, "vjp")


def jvp_rule(function: Callable[..., Any], *, writes: int | Sequence[int] = ()) -> Callable[[F], F]:
    """Give a function its derivative in forward mode.

    Parameters
    ----------
    function, writes
        As for `vjp_rule`.

    Returns
    -------
    decorator
        For `rule(args, value, tangents)`, which returns the tangent of the value.

    Examples
    --------
    >>> def square(x):
    ...     return x * x
    >>> @adjoin.jvp_rule(square)
    ... def _(args, value, tangents):
    ...     return 2 * args[0] * tangents[0]
    >>> adjoin.grad(lambda x: square(x) + x)(3.0)
    7.0
    """
    return functools.partial(_register, function, writes, "jvp")


def _register(function: Any, writes: int | Sequence[int], mode: str, rule: F) -> F:
    if not callable(function) or not callable(rule):
        raise AdjoinError(f"a rule is written as @adjoin.{mode}_rule(function) above def _(args, value, ...)")
    if isinstance(function, (types.MethodType, functools.partial)):
        raise AdjoinError("a bound method or a partial cannot have a rule. Give it to the function that it calls.")
    plain = function.__wrapped__ if hasattr(function, "_differentiable") else getattr(function, "py_func", function)
    positions = (writes,) if isinstance(writes, int) else tuple(writes)
    if (rules := next((each for each in RULES if each.function is plain), None)) is None:
        RULES.append(rules := Rules(plain, positions))
    elif rules.writes != positions:
        raise AdjoinError(f"the other rule of {identity(plain)} has writes={rules.writes}")
    setattr(rules, mode, rule)
    for listener in LISTENERS:
        listener()
    return rule


def summary() -> list[Any]:
    """Which rules there are, in terms that another process would use too."""
    return [(identity(each.function), each.writes, each.vjp is None, each.jvp is None) for each in RULES]

"""Attributes of a function that the traced code has defined, such as `terminal` of an event of `solve_ivp`.

Such a function is a value with no identity. So an assignment replaces it in the variables that hold it, and is refused
if anything else might hold it too.
"""

from dataclasses import replace
from typing import Any

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import UNBOUND, Choice, Closure, Maybe, Vector, parts


def put(t: Tracer, function: Closure, name: str, value: Any) -> None:
    holders = [
        (owner, key, held)
        for owner, contents in t.state.items()
        for key, held in contents.items()
        if _may_hold(held, function)
    ]
    is_simple = all(held is function and owner in (t.frame, function.frame) for owner, _, held in holders)
    if not is_simple or value is UNBOUND or name.startswith("__"):
        cure = "Set its attributes right after its definition."
        raise Unsupported(f"`.{name}` of this function cannot be assigned to here", cure)
    changed = replace(function, attributes=tuple((dict(function.attributes) | {name: value}).items()))
    for owner, key, _ in holders:
        t.write(owner, key, changed)


def _may_hold(value: Any, function: Closure) -> bool:
    """One from the same definition that has other attributes is from another run of it."""
    if isinstance(value, Closure) and value.syntax is function.syntax and value.frame is function.frame:
        if dict(value.attributes).keys() == dict(function.attributes).keys():
            return True
    if isinstance(value, (Choice, Maybe, Vector)):
        return any(_may_hold(each, function) for each in vars(value).values())
    found = parts(value)
    return found is not None and any(_may_hold(each, function) for each in found[1])

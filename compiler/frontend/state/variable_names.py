"""Gives IR values the names of the user's variables, and of the fields and keys that lead to them."""

from collections.abc import Hashable, Mapping
from typing import Any

from adjoin.compiler.base.errors import Site
from adjoin.compiler.frontend.state.values import Array, Frame, Key, Maybe, Number, Object, Vector
from adjoin.compiler.ir.nodes import Description, If, Loop, Scalar
from adjoin.compiler.ir.types import INT

State = Mapping[Object, Mapping[Any, Any]]
FLAGS: dict[Hashable, str] = {Key.SKIP: "skipping", Key.BREAK: "stopped", Key.DONE: "returned"}
LONGEST_TUPLE = 16  # the items of a longer one go without names


def name(value: Any, text: str, state: State) -> None:
    """Name what a variable holds: `s.eta` becomes `s_eta`. A name that is there already stays."""
    value = value.value if isinstance(value, Maybe) else value
    if not text:
        return
    if isinstance(value, (Number, Array)):
        value.ir.offer_name(text)
    elif isinstance(value, Vector):
        if isinstance(value.length.op, (Loop, If)):
            value.length.offer_name(Description(f"{text}_length"))
        for column in value.columns:
            column.offer_name(text)
    elif isinstance(value, tuple) and len(value) <= LONGEST_TUPLE:
        # Most tuples are unpacked later, to better names.
        for key, item in zip(getattr(value, "_fields", range(len(value))), value):
            name(item, Description(f"{text}_{key}"), state)
    elif isinstance(value, Object) and not isinstance(value, Frame) and not value.name and value.origin is None:
        value.name = text
        for key, entry in state.get(value, {}).items():
            name_entry(value, key, entry, state)


def name_entry(owner: Object, key: Hashable, value: Any, state: State) -> None:
    """Of an object, a dict, a list or a frame."""
    if isinstance(owner, Frame):
        text = key if isinstance(key, str) else FLAGS.get(key, "")
        if owner.library:
            text = Description(f"_{text}") if text and isinstance(value, (Number, Array)) else ""
        elif key is Key.RESULT and owner.syntax:
            text = Description(owner.syntax.name.strip("<_>"))
        return name(value, text, state)
    prefix = owner.origin.variable if owner.origin else owner.name
    if isinstance(key, str) and prefix:
        name(value, f"{prefix}_{key}", state)
    elif key is Key.ITEMS:
        name(value, prefix, state)


def name_argument(value: Any, function: str, parameter: str, state: State) -> None:
    """A helper's word for an array says less than the caller's, which may yet come."""
    if isinstance(value, Array):
        parameter = Description(parameter if len(parameter) > 2 else f"{function.strip('<_>')}_{parameter}")
    if parameter != "self" or function not in ("__init__", "__post_init__", "__new__"):
        name(value, parameter, state)


def is_borrowed(value: Any, line: Site | None) -> bool:
    """Whether a helper's line only reads an integer that its caller computed, as `n = len(x)` does."""
    if not isinstance(value, Number) or value.ir.type is not INT or not isinstance(op := value.ir.op, Scalar):
        return False
    site = op.site
    while site and line and site.function != line.function:
        site = site.caller
    return site is None

"""Python text for the constants and structures of an entry function."""

import enum
from typing import Any

import numpy as np

from adjoin.compiler.backend.expressions import tuple_text
from adjoin.compiler.backend.module import Module, quoted
from adjoin.compiler.spelling import keyword_text
from adjoin.runtime import structures
from adjoin.runtime.entry import is_literal, literal


def constant_text(module: Module, value: Any) -> str:
    if isinstance(value, np.ndarray):
        items = ", ".join(literal(x) for x in value.ravel().tolist())
        text = f"{module.use('np.array')}([{items}], {quoted(value.dtype.name)})"
        return text if value.ndim == 1 else f"{text}.reshape({value.shape})"
    if type(value) in (list, tuple) and not is_literal(value):
        items = [constant_text(module, item) for item in value]  # type: ignore[assignment]
        return f"[{', '.join(items)}]" if isinstance(value, list) else tuple_text(items)
    if isinstance(value, enum.Enum) and module.standalone:
        return f"{module.external(type(value))}[{quoted(value.name)}]"
    if not is_literal(value):
        return module.external(value)
    if "np." in (text := literal(value)):
        module.use("np")
    return text


def default_text(module: Module, value: Any) -> str:
    """A parameter's default, which may be any structure."""
    if is_literal(value) or (children := structures.children(value)) is None:
        return constant_text(module, value)
    return structure_text(module, type(value), {key: default_text(module, x) for key, x in children.items()})


def structure_text(module: Module, cls: type, children: dict[Any, str], like: str | None = None) -> str:
    if cls in (tuple, list):
        return tuple_text(children.values()) if cls is tuple else f"[{', '.join(children.values())}]"
    if cls is dict:
        return "{" + ", ".join(f"{constant_text(module, key)}: {child}" for key, child in children.items()) + "}"
    fields = ", ".join([like or module.external(cls), *(keyword_text(key, child) for key, child in children.items())])
    return f"{module.entry}.{'like' if like else 'instance'}({fields})"

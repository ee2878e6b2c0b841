"""Python text for the constants and structures of an entry function."""

import enum
from typing import Any

import numpy as np

from adjoin.compiler.backend.expressions import tuple_text
from adjoin.compiler.backend.module import Module, quoted
from adjoin.compiler.base.spelling import keyword_text, literal
from adjoin.runtime import structures, tables
from adjoin.runtime.entry import PLAIN, is_literal

MOST_LITERALS = 1000  # of one array, beyond which it goes to the data file


def _table_text(module: Module, value: Any) -> str | None:
    """For a large array, or a long list of one kind of number."""
    if type(value) is list and len(value) > MOST_LITERALS and len(kinds := set(map(type, value))) == 1:
        if kinds <= PLAIN and (text := _table_text(module, np.array(value))):
            return f"[*{text}]" if isinstance(value[0], np.generic) else f"{text}.tolist()"
    if not isinstance(value, np.ndarray) or value.size <= MOST_LITERALS or value.dtype.kind not in "biufc":
        return None
    array = np.array(value, value.dtype.name, order="C")
    module.tables[key := tables.key_of(array)] = array
    if not module.data_file:
        return None
    return f"{module.entry}.table(__file__, {quoted(module.data_file)}, {quoted(key)})"


def constant_text(module: Module, value: Any) -> str:
    if stored := _table_text(module, value):
        return stored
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
    if stored := _table_text(module, value):
        return stored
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

"""Python text for the user's names and keys, which may be any text, and must never be taken for code."""

import keyword
import math
import re
import unicodedata
from typing import Any

import numpy as np

from adjoin.compiler.site import Unsupported

# The compiler recognises the steps of a path by such names, so the user's own never appear as they are.
RESERVED = re.compile(r"__\w+__")


def is_name(text: str) -> bool:
    """Whether Python would read this as the very same name."""
    plain = text.isidentifier() and not keyword.iskeyword(text) and not RESERVED.search(text)
    return plain and unicodedata.normalize("NFKC", text) == text


def key_text(key: Any) -> str:
    """An expression that is equal to a key. It has no `np` or `float` in it, which a parameter could hide."""
    if isinstance(key, (np.number, np.bool_)):
        key = key.item()
    if isinstance(key, (str, bytes)):
        text = str.__repr__(key) if isinstance(key, str) else bytes.__repr__(key)
        text = f'"{text[1:-1]}"' if isinstance(key, str) and key.isidentifier() else text
        return RESERVED.sub(lambda found: found[0].replace("_", r"\x5f"), text)
    if isinstance(key, tuple):
        return f"({''.join(f'{key_text(item)}, ' for item in key).removesuffix(', ' if key[1:] else ' ')})"
    if key is None or isinstance(key, bool):
        return repr(key)
    if isinstance(key, int):
        return int.__repr__(key)
    if isinstance(key, float) and not math.isnan(key):
        return float.__repr__(key).replace("inf", "1e999")
    if isinstance(key, complex) and np.isfinite(key):
        return complex.__repr__(key)
    if isinstance(key, frozenset):
        return f"frozenset({key_text(tuple(sorted(key, key=repr)))})"
    raise Unsupported(f"{key!r} is not supported as a key", "Use a string, a number or a tuple of them.")


def attribute_step(name: str) -> str:
    """What follows an expression to give its attribute."""
    return f".{name}" if is_name(name) else f".__getattribute__({key_text(name)})"


def keyword_text(name: str, value: str) -> str:
    """A keyword argument of a call."""
    return f"{name}={value}" if is_name(name) else f"**{{{key_text(name)}: {value}}}"

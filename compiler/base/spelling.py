"""Python text for the user's names, keys and constants, which may be any text, and must never be taken for code.

All of it is written by `literal`, or is a name that `is_name` has passed.
"""

import json
import keyword
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from adjoin.compiler.base.errors import Unsupported

# The compiler recognises the steps of a path by such names, so the user's own never appear as they are.
RESERVED = re.compile(r"__\w+__")
LONGEST_DECIMAL = 2000  # in bits; Python limits the digits that it converts


def is_name(text: str) -> bool:
    """Whether Python would read this as the very same name."""
    plain = text.isidentifier() and not keyword.iskeyword(text) and not RESERVED.search(text)
    return plain and unicodedata.normalize("NFKC", text) == text


def literal(value: Any) -> str:
    """An expression for text or a constant. It may use `np`, and builtins for what has no literal of its own."""
    if isinstance(value, np.dtype):
        return f"np.{value!r}" if value.kind == "V" else f"np.dtype({literal(value.str)})"
    if isinstance(value, (np.number, np.bool_)) and value.dtype.char not in "gGm":
        # Not by `repr`, which depends on NumPy's print options.
        return f"np.{value.dtype.type.__name__}({literal(value.item())})"
    if type(value) is np.str_ or type(value) is np.bytes_:
        return f"np.{type(value).__name__}({literal(value.item())})"
    # The base's own methods, since a subclass may print itself in any way.
    if isinstance(value, str):
        text = str.__str__(value)
        return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text)
    if isinstance(value, bytes):
        return bytes.__repr__(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return int.__repr__(value) if int.bit_length(value) < LONGEST_DECIMAL else hex(value)
    if isinstance(value, float):
        return float.__repr__(value) if math.isfinite(value) else f'float("{float.__repr__(value)}")'
    if isinstance(value, complex):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if type(value) is tuple:
        return _tuple(map(literal, value))
    if type(value) is frozenset:
        return f"frozenset([{', '.join(sorted(map(literal, value)))}])"
    if type(value) in (slice, range):
        return f"{type(value).__name__}{literal((value.start, value.stop, value.step))}"
    if value is None or value is ... or isinstance(value, bool) or type(value) in np.sctypeDict.values():
        return repr(value)
    raise Unsupported(f"a {type(value).__name__} cannot be written as a constant")


def _tuple(items: Iterable[str]) -> str:
    texts = list(items)
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def key_text(key: Any) -> str:
    """An expression that is equal to a key, for a path. It has no name in it, which a parameter could hide."""
    if isinstance(key, (np.number, np.bool_, np.str_, np.bytes_)):
        key = key.item()
    if isinstance(key, (str, bytes)):
        return RESERVED.sub(lambda found: found[0].replace("_", r"\x5f"), literal(key))
    if isinstance(key, tuple):
        return _tuple(map(key_text, key))
    if isinstance(key, float) and math.isinf(key):
        return "1e999" if key > 0 else "-1e999"
    if key is None or isinstance(key, int) or isinstance(key, float) and not math.isnan(key):
        return literal(key)
    if isinstance(key, complex) and np.isfinite(key):
        return f"({literal(key.real)} + {literal(key.imag)}j)"
    if isinstance(key, frozenset):
        return f"frozenset({_tuple(sorted(map(key_text, key)))})"
    raise Unsupported(f"{key!r} is not supported as a key", "Use a string, a number or a tuple of them.")


def attribute_step(name: str) -> str:
    """What follows an expression to give its attribute."""
    return f".{name}" if is_name(name) else f".__getattribute__({key_text(name)})"


def keyword_text(name: str, value: str) -> str:
    """A keyword argument of a call."""
    return f"{name}={value}" if is_name(name) else f"**{{{key_text(name)}: {value}}}"

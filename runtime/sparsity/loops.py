"""Runs a loop over integer arrays in the interpreter while that is quicker than to load its machine code."""

from typing import Any

SHORT = 30_000  # steps


def for_work(function: Any, steps: int) -> Any:
    """Of a function under `@compiled`."""
    return getattr(function, "py_func", function) if steps < SHORT else function

"""SciPy's `overwrite_*` keywords. They take effect where the argument has the type and the layout that LAPACK needs."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import is_c_ordered, maybe_shared


def _is_taken(given: Any, dtype: Any, by_rows: bool) -> Any:
    if not isinstance(given, np.ndarray) or given.dtype != dtype or given.ndim not in (1, 2):
        return False
    return is_c_ordered(given if by_rows or given.ndim == 1 else given.T)


def written_over(given: Any, allowed: Any, result: Any, by_rows: bool = False) -> Any:
    """The result, in the argument's memory if SciPy puts it there."""
    if allowed and _is_taken(given, result.dtype, by_rows) and given.ndim == result.ndim:
        given[...] = result
        return given
    return result


def used_up(given: Any, allowed: Any, dtype: Any, by_rows: bool = False, when: Any = True) -> None:
    """SciPy leaves LAPACK's scratch work in the argument, so a program that reads it again is refused.

    `when` may be known only at run time.
    """
    if allowed and _is_taken(given, dtype, by_rows):
        scratch = maybe_shared(
            given.copy(), given, "SciPy is allowed to overwrite this array, which is read again", when
        )
        scratch[...] = 0

"""Keeps Python's garbage collector from walking new modules and a compiler's growing graphs again and again."""

import contextlib
import gc
from collections.abc import Iterator

MOST_UNEXAMINED = 1_000_000  # objects
_unexamined = 0
_has_frozen = False  # whether the program has frozen objects of its own


@contextlib.contextmanager
def paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            _catch_up()
            gc.enable()


def _catch_up() -> None:
    """What was made meanwhile would be walked once in each generation. So it goes to the oldest, up to a limit."""
    global _unexamined, _has_frozen
    _has_frozen = _has_frozen or gc.get_freeze_count() > 0  # which walks all of them
    if _has_frozen:
        return
    _unexamined += gc.get_count()[0]
    if _unexamined > MOST_UNEXAMINED:
        _unexamined = 0
        gc.collect()
    else:
        gc.freeze()
        gc.unfreeze()
